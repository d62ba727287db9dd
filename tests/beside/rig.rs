//! An agent, and the other runtime on the same GPU.

use aql::{
    Agent, AgentKind, Arguments, Buffer, Completion, DeviceAddress, Grid, Module, Queue, Selector,
    Stream,
};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

/// The elements of each buffer, and the work-items of each launch.
pub(crate) const N: u32 = 64;
/// Long enough for work that should not run to do so.
pub(crate) const MOMENT: Duration = Duration::from_millis(50);

/// The other runtime, with one stream and the test kernels. It frees nothing.
pub(crate) trait Theirs {
    fn stream(&self) -> *mut c_void;
    fn device_memory(&self, bytes: usize) -> DeviceAddress;
    fn pinned_memory(&self, bytes: usize) -> DeviceAddress;
    /// Launches one workgroup. Each argument is the low bytes of one of `values`.
    fn launch(&self, kernel: &str, threads: u32, values: &[u64]);
    /// 0 if the stream is idle, 600 if it is not, and else the error.
    fn query(&self) -> i32;
}

pub(crate) struct Rig {
    pub(crate) agent: Agent,
    pub(crate) module: Module,
    pub(crate) theirs: Box<dyn Theirs>,
}

/// A word in pinned memory, on which a kernel spins until this is dropped.
pub(crate) struct Gate(&'static AtomicU32);

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.store(1, Ordering::Release);
    }
}

impl Rig {
    pub(crate) fn new() -> Self {
        let name = env::var("AQL_TEST_AGENT").expect("set AQL_TEST_AGENT to amd or cuda");
        let wanted: Selector = name.parse().unwrap();
        if wanted.kind() == AgentKind::Amd {
            match env::var_os("AQL_TEST_FIRST") {
                Some(_) => Agent::start_rocr().unwrap(),
                None => assert_eq!(crate::hip::start(), 0),
            }
        }
        Self::on(Agent::open(wanted).unwrap())
    }

    pub(crate) fn on(agent: Agent) -> Self {
        let theirs: Box<dyn Theirs> = match agent.kind() {
            #[cfg(feature = "cuda")]
            AgentKind::Cuda => Box::new(crate::cuda::Cuda::new(&agent)),
            _ => Box::new(crate::hip::Hip::new(&agent)),
        };
        let module = agent.load(&aql_kernels::program()).unwrap();
        Self {
            agent,
            module,
            theirs,
        }
    }

    pub(crate) fn stream(&self) -> Stream {
        // SAFETY: it is on this GPU, and never destroyed.
        unsafe { self.agent.stream(self.theirs.stream()) }.unwrap()
    }

    /// A queue whose ring soon wraps.
    pub(crate) fn queue(&self) -> Queue {
        let options = self.agent.queue_builder().capacity(64);
        options.wait_when_full(true).build().unwrap()
    }

    pub(crate) fn wrap(&self, at: DeviceAddress, len: u32) -> Buffer<u32> {
        // SAFETY: their memory is never freed, and each test orders its uses.
        unsafe { self.agent.wrap(at, len as usize, ()) }.unwrap()
    }

    /// Their device memory, with `value` in each element.
    pub(crate) fn their_buffer(&self, value: u32) -> Buffer<u32> {
        let at = self.theirs.device_memory(4 * N as usize);
        self.theirs
            .launch("fill", N, &[at.get(), value.into(), N.into()]);
        self.synchronize();
        self.wrap(at, N)
    }

    pub(crate) fn launch(
        &self,
        queue: &mut Queue,
        kernel: &str,
        threads: u32,
        arguments: impl Arguments,
    ) -> Completion {
        let kernel = self.module.kernel(kernel).unwrap();
        // SAFETY: the test kernels do what their descriptions say.
        unsafe { queue.launch(&kernel, Grid::blocks(1, threads as _), arguments) }.unwrap()
    }

    /// Has them launch `to = from * factor + 1`.
    pub(crate) fn their_step(&self, from: DeviceAddress, to: DeviceAddress, factor: u32) {
        let values = [from.get(), to.get(), factor.into(), 1, N.into()];
        self.theirs.launch("scale_add", N, &values);
    }

    fn gate(&self) -> (Gate, DeviceAddress) {
        let at = self.theirs.pinned_memory(4);
        // SAFETY: the word is never freed, and only read by the GPU.
        let word = unsafe { AtomicU32::from_ptr(at.as_ptr()) };
        word.store(0, Ordering::Release);
        (Gate(word), at)
    }

    pub(crate) fn hold_their_stream(&self) -> Gate {
        let (gate, at) = self.gate();
        (self.theirs).launch("spin_until", 1, &[at.get(), u32::MAX.into()]);
        gate
    }

    pub(crate) fn hold(&self, queue: &mut Queue) -> Gate {
        let (gate, at) = self.gate();
        self.launch(queue, "spin_until", 1, (at.get(), u32::MAX));
        gate
    }

    pub(crate) fn assert_their_stream_waits(&self) {
        thread::sleep(MOMENT);
        assert_eq!(self.theirs.query(), 600);
    }

    /// Waits until their stream is idle or has failed, and gives its status.
    pub(crate) fn their_outcome(&self) -> i32 {
        let start = Instant::now();
        while self.theirs.query() == 600 {
            assert!(start.elapsed().as_secs() < 30, "their stream still waits");
            thread::sleep(Duration::from_millis(1));
        }
        self.theirs.query()
    }

    pub(crate) fn synchronize(&self) {
        assert_eq!(self.their_outcome(), 0);
    }
}
