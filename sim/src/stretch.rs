//! What the packets of a traced run asked of the GPU.

use std::fmt;

use crate::{Outcome, Trace};

const DISPATCH: u32 = 2;
const VRAM: u32 = 1;

/// The scope of an acquire or a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Fence {
    None,
    Agent,
    System,
}

/// The parts of an AQL packet that cost a GPU time. It prints as, for example,
/// `kernel(vram) barrier Agent/System signal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Demand {
    /// `None` unless it dispatches a kernel.
    pub arguments_in_vram: Option<bool>,
    pub barrier_bit: bool,
    pub acquire: Fence,
    pub release: Fence,
    pub signal: bool,
}

impl Demand {
    fn new(words: &[u32; 16], before: &[Trace]) -> Self {
        let quad = |at: usize| u64::from(words[at]) | u64::from(words[at + 1]) << 32;
        let fence = |shift: u32| match words[0] >> shift & 3 {
            0 => Fence::None,
            1 => Fence::Agent,
            _ => Fence::System,
        };
        let in_vram = before.iter().rev().find_map(|step| match *step {
            Trace::Alloc {
                address,
                size,
                flags,
                ..
            } if (address..address + size).contains(&quad(10)) => Some(flags & VRAM != 0),
            _ => None,
        });
        Self {
            arguments_in_vram: (words[0] & 0xFF == DISPATCH).then_some(in_vram == Some(true)),
            barrier_bit: words[0] >> 8 & 1 != 0,
            acquire: fence(9),
            release: fence(11),
            signal: quad(14) != 0,
        }
    }
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.arguments_in_vram {
            Some(true) => "kernel(vram)",
            Some(false) => "kernel(host)",
            None => "other",
        };
        let barrier = if self.barrier_bit { " barrier" } else { "" };
        let signal = if self.signal { " signal" } else { "" };
        write!(
            f,
            "{kind}{barrier} {:?}/{:?}{signal}",
            self.acquire, self.release
        )
    }
}

impl Outcome {
    /// The packets of each [stretch](crate::Inside::stretch) of a traced run, on all queues.
    pub fn stretches(&self) -> Vec<Vec<Demand>> {
        let mut parts = vec![Vec::new()];
        for (at, step) in self.trace.iter().enumerate() {
            match (step, parts.last_mut()) {
                (Trace::Mark, _) => parts.push(Vec::new()),
                (Trace::Packet { words, .. }, Some(part)) => {
                    part.push(Demand::new(words, &self.trace[..at]));
                }
                _ => {}
            }
        }
        parts.into_iter().skip(1).step_by(2).collect()
    }
}
