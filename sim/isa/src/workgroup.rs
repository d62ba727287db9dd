//! Takes turns among the waves of a workgroup.

use crate::memory::Port;
use crate::wave::{Machine, POISON, State, Trouble, Wave};
use crate::{Dispatch, Memory, Progress, Stop};

/// Instructions that a wave runs before the next has its turn. Long turns let a wave run far
/// ahead, which is what shows a missing barrier.
const TURN: u32 = 1000;

/// The waves and LDS of one running workgroup.
#[derive(Debug, Default)]
pub struct Workgroup {
    dispatch: Option<Dispatch>,
    /// Only the first `count` are in use; the rest keep their allocations.
    waves: Vec<Wave>,
    count: usize,
    turn: usize,
    lds: Vec<u8>,
}

impl Workgroup {
    /// Becomes workgroup `index` of `dispatch`, counting along x first.
    pub fn start(&mut self, dispatch: &Dispatch, index: u64) {
        self.start_at(dispatch, index, 0);
    }

    /// The same, with the scratch slots of `place` among the workgroups that run side by side.
    pub(crate) fn start_at(&mut self, dispatch: &Dispatch, index: u64, place: u64) {
        self.count = dispatch.start(index, place, &mut self.waves);
        self.lds.clear();
        self.lds.resize(dispatch.lds_bytes, POISON as u8);
        self.dispatch = Some(*dispatch);
    }

    /// Runs at most `steps` instructions.
    pub fn run<M: Memory>(
        &mut self,
        memory: &mut M,
        mut steps: u32,
    ) -> Result<Progress, Stop<M::Fault>> {
        let mut port = Port(memory, None);
        let Some(dispatch) = &self.dispatch else {
            return Ok(Progress::Done);
        };
        let waves = &mut self.waves[..self.count];
        loop {
            let alive = || waves.iter().filter(|wave| wave.state != State::Ended);
            if alive().next().is_none() {
                return Ok(Progress::Done);
            } else if alive().all(|wave| wave.state == State::AtBarrier) {
                let waiting = waves
                    .iter_mut()
                    .filter(|wave| wave.state == State::AtBarrier);
                waiting.for_each(|wave| wave.state = State::Running);
            } else if !alive().any(Wave::can_run) {
                return Ok(Progress::Halted);
            } else if steps == 0 {
                return Ok(Progress::Running);
            }

            self.turn = (self.turn + 1) % waves.len();
            let wave = &mut waves[self.turn];
            let (lds, current) = (&mut self.lds[..], (0, 0, None));
            let mut machine = Machine {
                wave,
                lds,
                dispatch,
                memory: &mut port,
                current,
            };
            let rest = steps.saturating_sub(TURN);
            while steps > rest && machine.wave.can_run() {
                steps -= 1;
                match machine.step() {
                    Ok(None) => {}
                    Ok(Some(progress)) => return Ok(progress),
                    Err(trouble) => {
                        let (pc, word, _) = machine.current;
                        return Err(match (port.1, trouble) {
                            (Some(fault), _) => Stop::Fault(fault),
                            (_, Trouble::Violation(rule)) => {
                                Stop::Violation(format!("{rule}, at pc {pc:#x}"))
                            }
                            _ => Stop::UnknownOpcode { pc, word },
                        });
                    }
                }
            }
        }
    }
}
