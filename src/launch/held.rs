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
pub(crate) struct HeldResources {
    resources: IndexMap<ResourceId, Held, FxBuildHasher>,
    /// The wrapped buffers, each of which keeps an owner, though several may have one resource.
    leases: IndexMap<ResourceId, Held, FxBuildHasher>,
}

struct Held {
    handle: Handle,
    /// How often it is used, by [`Access`].
    uses: [usize; 2],
}

/// What one [`hold`](HeldResources::hold) has taken.
#[derive(Clone, Copy)]
pub(crate) struct Hold {
    resource: ResourceId,
    lease: Option<ResourceId>,
    access: Access,
}

impl Hold {
    fn of(handle: &Handle, access: Access) -> Self {
        Self {
            resource: handle.id(),
            lease: handle.lease(),
            access,
        }
    }
}

fn count_in(entry: Entry<'_, ResourceId, Held>, access: Access, handle: impl FnOnce() -> Handle) {
    let held = entry.or_insert_with(|| Held {
        handle: handle(),
        uses: [0, 0],
    });
    held.uses[access as usize] += 1;
}

fn count_out(entry: Entry<'_, ResourceId, Held>, access: Access) {
    if let Entry::Occupied(mut held) = entry {
        held.get_mut().uses[access as usize] -= 1;
        if held.get().uses == [0, 0] {
            held.swap_remove();
        }
    }
}

impl HeldResources {
    pub(crate) fn hold(&mut self, handle: &Handle, access: Access) -> Hold {
        let hold = Hold::of(handle, access);
        count_in(self.resources.entry(hold.resource), access, || {
            handle.without_lease()
        });
        if let Some(lease) = hold.lease {
            count_in(self.leases.entry(lease), access, || handle.clone());
        }
        hold
    }

    /// Undoes one [`hold`](Self::hold), and lets go of the buffer after its last.
    pub(crate) fn release(&mut self, hold: Hold) {
        count_out(self.resources.entry(hold.resource), hold.access);
        if let Some(lease) = hold.lease {
            count_out(self.leases.entry(lease), hold.access);
        }
    }

    /// Whether one use writes the resource, and there is another.
    pub(crate) fn is_contended(&self, id: ResourceId) -> bool {
        self.resources.get(&id).is_some_and(|Held { uses, .. }| {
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
        self.resources
            .values()
            .try_for_each(|Held { handle, uses }| {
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
    touches: Vec<Hold>,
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
        for &old in &self.touches[place.start..][..place.len] {
            self.held.release(old);
        }
        if len > place.room {
            (place.start, place.room) = (self.touches.len(), len);
        }
        place.len = 0;
        for_each_buffer(arguments, |buffer, access| {
            match self.touches.get_mut(place.start + place.len) {
                Some(old) => *old = Hold::of(buffer, access),
                None => self.touches.push(Hold::of(buffer, access)),
            }
            place.len += 1;
        });
        self.steps[step] = place;
    }

    pub(super) fn clear(&mut self) {
        self.held.resources.clear();
        self.held.leases.clear();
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
