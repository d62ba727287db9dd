//! The buffers and modules that recorded work keeps alive.

use super::arguments::{Arguments, for_each};
use crate::runtime::{Handle, Resource, ResourceId, Touches, Use};
use aql_queue::Access;
use indexmap::IndexMap;
use indexmap::map::Entry;
use rustc_hash::FxBuildHasher;

/// Every resource of some steps, once, with the number of its uses. Its order does not depend on
/// addresses, so a program submits the same barriers in every run.
#[derive(Default)]
pub(crate) struct HeldResources(IndexMap<ResourceId, Held, FxBuildHasher>);

struct Held {
    handle: Handle,
    /// How often it is used, by [`Access`].
    uses: [usize; 2],
}

impl HeldResources {
    pub(crate) fn hold(&mut self, handle: &Handle, access: Access) {
        let held = self.0.entry(handle.id()).or_insert_with(|| Held {
            handle: handle.clone(),
            uses: [0, 0],
        });
        held.uses[access as usize] += 1;
    }

    /// Undoes one [`hold`](Self::hold), and lets go of the resource after its last.
    pub(crate) fn release(&mut self, id: ResourceId, access: Access) {
        if let Entry::Occupied(mut held) = self.0.entry(id) {
            held.get_mut().uses[access as usize] -= 1;
            if held.get().uses == [0, 0] {
                held.swap_remove();
            }
        }
    }

    /// Whether one use writes the resource, and there is another.
    pub(crate) fn is_contended(&self, id: ResourceId) -> bool {
        self.0.get(&id).is_some_and(|Held { uses, .. }| {
            uses[Access::Write as usize] != 0 && uses.iter().sum::<usize>() > 1
        })
    }
}

/// Each resource comes once, with the most that any step does to it.
impl Touches for HeldResources {
    fn try_for_each<E>(
        &self,
        mut each: impl FnMut(&Resource, Use) -> Result<(), E>,
    ) -> Result<(), E> {
        self.0.values().try_for_each(|Held { handle, uses }| {
            let is_written = uses[Access::Write as usize] != 0;
            each(handle, if is_written { Use::Write } else { Use::Read })
        })
    }
}

/// A batch's resources, and which of them each step uses. Changing a step takes time in proportion
/// to that step's arguments.
#[derive(Default)]
pub(super) struct BatchResources {
    pub(super) held: HeldResources,
    /// The buffers of all steps, each step's side by side.
    touches: Vec<(ResourceId, Access)>,
    steps: Vec<StepTouches>,
}

/// A step's place in [`BatchResources::touches`].
#[derive(Clone, Copy, Default)]
struct StepTouches {
    start: usize,
    len: usize,
    /// How many there can be without moving.
    room: usize,
}

impl BatchResources {
    /// Adds a step that runs `code`, and has no buffers yet.
    pub(super) fn push_step(&mut self, code: &Handle) {
        self.held.hold(code, Access::Read);
        self.steps.push(StepTouches::default());
    }

    /// Makes the buffers among `arguments` those of `step`, and lets go of any that no step uses now.
    pub(super) fn set_buffers(&mut self, step: usize, arguments: &impl Arguments) {
        // The new ones come first, so that a buffer that stays is never let go.
        let mut len = 0;
        for_each_buffer(arguments, |buffer, access| {
            self.held.hold(buffer, access);
            len += 1;
        });
        let mut place = self.steps[step];
        for &(old, access) in &self.touches[place.start..][..place.len] {
            self.held.release(old, access);
        }
        if len > place.room {
            (place.start, place.room) = (self.touches.len(), len);
        }
        place.len = 0;
        for_each_buffer(arguments, |buffer, access| {
            match self.touches.get_mut(place.start + place.len) {
                Some(old) => *old = (buffer.id(), access),
                None => self.touches.push((buffer.id(), access)),
            }
            place.len += 1;
        });
        self.steps[step] = place;
    }

    pub(super) fn clear(&mut self) {
        self.held.0.clear();
        self.touches.clear();
        self.steps.clear();
    }
}

fn for_each_buffer(arguments: &impl Arguments, mut each: impl FnMut(&Handle, Access)) {
    for_each(arguments, |part| {
        if let Some((buffer, access)) = part.touches {
            each(buffer, access);
        }
    });
}
