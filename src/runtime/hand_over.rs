//! What ordering a queue with another runtime's stream needs of the queue's track.

use super::agent::Agent;
use super::completion::Completion;
use super::lanes;
use super::track::Track;
use crate::backend::{Engine, RawStream};
use crate::error::{Error, Result};

impl Track {
    pub(crate) fn engine(&self) -> &dyn Engine {
        &*self.engine
    }
}

impl Completion {
    /// Whether the device is done with this work and all before it, finished or not.
    pub(crate) fn has_passed(self) -> bool {
        lanes::has_passed(self.lane, self.stamp)
    }

    /// Has the engine make `stream` wait for this work, as soon as it can.
    ///
    /// # Safety
    ///
    /// `stream` must be a live one on the device of `agent`.
    pub(crate) unsafe fn hold_back(self, agent: &Agent, stream: RawStream) -> Result<()> {
        let held = self.with_track(|track, index| {
            if track.agent() != agent {
                return Err(Error::OtherAgent);
            }
            track.engine.admit_stream()?;
            let mut is_held = Ok(false);
            let is_settled = || {
                if matches!(is_held, Ok(false)) {
                    let signal = track.timeline.signal(index);
                    is_held = match track.has_passed(index) {
                        true => Ok(true),
                        // SAFETY: the caller vouches for the stream.
                        false => unsafe { track.engine.hold_back(stream, signal) },
                    };
                }
                !matches!(is_held, Ok(false))
            };
            track.wait_until(track.policy(), is_settled, || {})?;
            is_held
        });
        held.map(drop)
    }
}
