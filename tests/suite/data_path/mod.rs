//! The data path around a dispatch: memory, copies, dependencies, replay, futures and timestamps.

mod capabilities;
mod copies;
mod dependencies;
mod futures;
mod globals;
mod import;
mod memory;
mod replay;
mod simulated;
mod timestamps;

use crate::rig::{RING, Rig, over};
use aql::{Buffer, Completion, Grid, Queue, Slice, SliceMut};

impl Rig {
    /// A small queue that says when it is full.
    fn small_queue(&self) -> Queue {
        self.agent.queue_builder().capacity(RING).build().unwrap()
    }

    /// Launches `y = x * m + c`.
    fn scale_add<'a>(
        &self,
        queue: &mut Queue,
        x: impl Into<Slice<'a, u32>>,
        y: impl Into<SliceMut<'a, u32>>,
        [m, c]: [u32; 2],
    ) -> Completion {
        let (x, y) = (x.into(), y.into());
        let n = x.len().min(y.len());
        self.launch(queue, "scale_add", over(n), (x, y, m, c, n as u32))
            .unwrap()
    }

    /// Launches `counter[0] += 1`.
    fn count<M>(&self, queue: &mut Queue, counter: &mut Buffer<u32, M>) -> Completion {
        self.launch(queue, "count", Grid::SINGLE, (counter,))
            .unwrap()
    }
}

/// `0, 1, 2` and so on, each put through `f`.
fn series(len: u32, f: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..len).map(f).collect()
}

/// Bytes that do not repeat at any power of two.
fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8 + 1).collect()
}
