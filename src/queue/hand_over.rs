//! What ordering a queue with another runtime's stream needs of the queue.

use super::exclusive::Queue;
use super::generic::Submit;
use crate::error::Result;
use crate::runtime::{Completion, Label, Resource, Track, Use};
use aql_packets::Packet;

/// What follows the work of `queue`.
pub(crate) fn track_of(queue: &impl Submit) -> &Track {
    queue.state().track()
}

/// Submits the packet that `with_packet` passes on, which is given the queue's track.
///
/// # Safety
///
/// The packet must be sound to run, and start only when all earlier work has finished.
pub(crate) unsafe fn submit_ordered(
    mut queue: impl Submit,
    with_packet: impl FnOnce(&Track, &mut dyn FnMut(Packet) -> Result<()>) -> Result<()>,
) -> Result<Completion> {
    let (state, producer) = queue.parts();
    state.owner.alive()?;
    let (mut submitter, mut submitted) = (state.submitter(producer), None);
    let nothing: [(&Resource, Use); 0] = [];
    with_packet(state.track(), &mut |packet| {
        submitted = Some(submitter.submit(1, Label::BARRIER, true, &nothing, |_| packet)?);
        Ok(())
    })?;
    Ok(submitted.expect("an engine that succeeds has submitted its packet"))
}

impl Queue {
    /// Stops a queue of the library's own without waiting. Unlike a drop, this does not count as
    /// telling the program of a fault.
    pub(crate) fn end_quietly(mut self) {
        _ = self.state.owner.close(|_, _| Ok(()));
    }
}
