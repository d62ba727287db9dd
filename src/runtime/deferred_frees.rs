//! Memory that was dropped while a device could still touch it.

use super::lanes;
use super::resource::Resource;
use aql_queue::Access;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Holds dropped resources until their work has finished. The agent sweeps it whenever it
/// allocates, loads or drops a queue, so that freeing never falls to a launch or a wait.
#[derive(Default)]
pub(super) struct DeferredFrees(Mutex<Vec<Arc<Resource>>>);

impl DeferredFrees {
    pub(super) fn defer(&self, resource: Arc<Resource>) {
        let mut deferred = self.lock();
        if !deferred
            .last()
            .is_some_and(|last| Arc::ptr_eq(last, &resource))
        {
            deferred.push(resource);
        }
    }

    /// Frees what no work can touch any more.
    pub(super) fn sweep(&self) {
        let is_free = |resource: &mut Arc<Resource>| resource.is_free_for(Access::Write);
        let free: Vec<_> = self.lock().extract_if(.., is_free).collect();
        // Only now that the lock is released: freeing one resource may defer another.
        drop(free);
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Arc<Resource>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for DeferredFrees {
    /// The agent's own queues have ended, so only a peer's can still be at work.
    fn drop(&mut self) {
        for resource in self.lock().drain(..) {
            let finished = resource.uses.conflicts(Access::Write).all(|(lane, stamp)| {
                lanes::with_track(lane, stamp, |track, index| track.wait_through(index)).is_ok()
            });
            if !finished {
                mem::forget(resource);
            }
        }
    }
}
