//! What the data path's tests share.

use aql::packets::Barrier;
use aql::{Agent, Buffer, Completion, Grid, Kernel, Module, Queue, Signal, Slice, SliceMut};
use std::time::Duration;

/// Long enough for work that is not held back to have run, most of the time.
pub(crate) const A_WHILE: Duration = Duration::from_millis(20);

/// An agent with the test kernels loaded.
pub(crate) struct Rig {
    pub(crate) agent: Agent,
    pub(crate) module: Module,
    pub(crate) scale_add: Kernel,
    pub(crate) count: Kernel,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::on(crate::rig::open())
    }

    pub(crate) fn on(agent: Agent) -> Self {
        let module = agent.load(&aql_kernels::program()).unwrap();
        let [scale_add, count] = ["scale_add", "count"].map(|name| module.kernel(name).unwrap());
        Self {
            agent,
            module,
            scale_add,
            count,
        }
    }

    /// A queue with the smallest ring.
    pub(crate) fn small_queue(&self) -> Queue {
        self.agent.queue_builder().capacity(64).build().unwrap()
    }

    /// Launches `y = x * m + c`.
    pub(crate) fn scale_add<'a>(
        &self,
        queue: &mut Queue,
        x: impl Into<Slice<'a, u32>>,
        y: impl Into<SliceMut<'a, u32>>,
        [m, c]: [u32; 2],
    ) -> Completion {
        let (x, y) = (x.into(), y.into());
        let n = x.len();
        assert_eq!(n, y.len());
        // SAFETY: the kernel reads `n` elements of `x` and writes as many of `y`.
        unsafe { queue.launch(&self.scale_add, Grid::linear(n, 64), (x, y, m, c, n as u32)) }
            .unwrap()
    }

    /// Launches `counter[0] += 1`.
    pub(crate) fn count<M>(&self, queue: &mut Queue, counter: &mut Buffer<u32, M>) -> Completion {
        assert!(!counter.is_empty());
        // SAFETY: the kernel writes the first element.
        unsafe { queue.launch(&self.count, Grid::SINGLE, (counter,)) }.unwrap()
    }
}

/// Holds back a queue's later work, on the device, until it is opened or dropped.
pub(crate) struct Gate(&'static Signal);

impl Gate {
    pub(crate) fn close(queue: &mut Queue) -> Self {
        let signal = &*Box::leak(Box::new(queue.agent().signal(1).unwrap()));
        let mut barrier = Barrier::DRAIN;
        barrier.dependencies[0] = signal.address();
        // SAFETY: the packet reads only the signal, which is never freed.
        unsafe { queue.submit_packet(barrier) }.unwrap();
        Self(signal)
    }

    pub(crate) fn open(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.set(0).unwrap();
    }
}

/// Checks that `work` is being held back.
#[track_caller]
pub(crate) fn assert_held(work: Completion) {
    let waited = work.wait_timeout(A_WHILE);
    assert!(matches!(waited, Err(aql::Error::Timeout(_))), "{waited:?}");
}

/// `0, 1, 2` and so on, each put through `f`.
pub(crate) fn series(len: u32, f: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..len).map(f).collect()
}

/// Bytes that do not repeat at any power of two.
pub(crate) fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8 + 1).collect()
}
