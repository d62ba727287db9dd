//! Takes turns among the workgroups of a dispatch.

use crate::{Dispatch, Memory, Progress, Stop, Workgroup};

/// The workgroups of one running dispatch.
///
/// They run one after another, until one sleeps. That one is waiting for something, perhaps for
/// another workgroup, so the next then starts beside it if there is room.
#[derive(Debug, Default)]
pub struct Grid {
    /// A workgroup's index here chooses its scratch slots. Finished ones are kept for reuse.
    places: Vec<Workgroup>,
    running: Vec<usize>,
    vacant: Vec<usize>,
    started: u64,
    turn: usize,
    halted: usize,
}

impl Grid {
    /// Forgets any earlier dispatch.
    pub fn reset(&mut self) {
        self.running.clear();
        self.vacant.clear();
        self.vacant.extend((0..self.places.len()).rev());
        (self.started, self.halted) = (0, 0);
    }

    /// Runs one workgroup for at most `steps` instructions. [`Progress::Done`] is the whole grid's.
    pub fn run<M: Memory>(
        &mut self,
        dispatch: &Dispatch,
        memory: &mut M,
        steps: u32,
    ) -> Result<Progress, Stop<M::Fault>> {
        if self.running.is_empty() && !self.start_another(dispatch) {
            return Ok(if self.halted > 0 {
                Progress::Halted
            } else {
                Progress::Done
            });
        }
        self.turn = (self.turn + 1) % self.running.len();
        match self.places[self.running[self.turn]].run(memory, steps)? {
            Progress::Done => self.vacant.push(self.running.swap_remove(self.turn)),
            Progress::Halted => {
                self.running.swap_remove(self.turn);
                self.halted += 1;
            }
            Progress::Slept => drop(self.start_another(dispatch)),
            progress => return Ok(progress),
        }
        let is_over =
            self.running.is_empty() && self.halted == 0 && self.started == dispatch.workgroups();
        Ok(if is_over {
            Progress::Done
        } else {
            Progress::Running
        })
    }

    fn start_another(&mut self, dispatch: &Dispatch) -> bool {
        let has_room =
            self.halted == 0 && (self.running.len() as u64) < dispatch.resident_workgroups();
        if !has_room || self.started == dispatch.workgroups() {
            return false;
        }
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.places.push(Workgroup::default());
            self.places.len() - 1
        });
        self.places[place].start_at(dispatch, self.started, place as u64);
        self.running.push(place);
        self.started += 1;
        true
    }
}
