//! Memory that was dropped while a device could still touch it.

use super::lanes;
use super::resource::Resource;
use aql_queue::{Access, Lane, Stamp};
use std::collections::BTreeMap;
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Resources by the use that they wait for. A lane's stamps pass in order, so a sweep stops at the
/// first that has not, however many are behind it.
type Waiting = BTreeMap<Lane, BTreeMap<Stamp, Vec<Resource>>>;

/// Holds dropped resources until their work has finished. The agent sweeps it whenever it
/// allocates, loads or drops a queue, so that freeing never falls to a launch or a wait.
#[derive(Default)]
pub(super) struct DeferredFrees(Mutex<Waiting>);

impl DeferredFrees {
    /// Frees `resource` now if no work can touch it, and otherwise keeps it.
    pub(super) fn free(&self, resource: Resource) {
        if let Some((lane, stamp)) = resource.history.unfinished_use() {
            let mut waiting = self.lock();
            let on_lane = waiting.entry(lane).or_default();
            on_lane.entry(stamp).or_default().push(resource);
        }
    }

    /// Frees what no work can touch any more.
    pub(super) fn sweep(&self) {
        while let Some(resources) = self.take_passed() {
            // The lock is not held here, because dropping an import's owner may drop a buffer.
            resources.into_iter().for_each(|each| self.free(each));
        }
    }

    /// Takes out the resources of one stamp that has passed.
    fn take_passed(&self) -> Option<Vec<Resource>> {
        self.lock().iter_mut().find_map(|(&lane, on_lane)| {
            let first = on_lane.first_entry()?;
            lanes::has_passed(lane, *first.key()).then(|| first.remove())
        })
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for DeferredFrees {
    /// The agent's own queues have ended, so only a peer's can still be at work.
    fn drop(&mut self) {
        let by_lane = mem::take(&mut *self.lock()).into_values();
        for resource in by_lane.flat_map(BTreeMap::into_values).flatten() {
            let finishes = |(lane, stamp)| {
                lanes::with_track(lane, stamp, |track, index| {
                    track.wait_through(index, track.policy())
                })
                .is_ok()
            };
            if !resource.history.uses.conflicts(Access::Write).all(finishes) {
                mem::forget(resource);
            }
        }
    }
}
