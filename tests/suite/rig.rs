//! What the tests have in common.

use aql::packets::Barrier;
use aql::{
    Agent, AgentKind, Arguments, Buffer, Completion, DeviceAddress, Error, Grid, Kernel, Launch,
    LaunchProblem, Module, Queue, QueueBuilder, Result, Selector, Signal, Slice, SliceMut,
};
use std::fmt::Debug;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{array, env, thread};

/// The smallest ring there is, so that it soon wraps.
pub(crate) const RING: u32 = 64;

/// Long enough for a wait to fall asleep, or for work that should not run to do so.
pub(crate) const MOMENT: Duration = Duration::from_millis(20);

/// Opens the agent under test.
pub(crate) fn open() -> Agent {
    let name = env::var("AQL_TEST_AGENT").unwrap_or_else(|_| "cpu".into());
    if env::var_os("AQL_TEST_ROCR").is_some() {
        Agent::start_rocr().unwrap();
    }
    let opened = name.parse::<Selector>().and_then(Agent::open);
    opened.unwrap_or_else(|error| panic!("AQL_TEST_AGENT={name}: {error}"))
}

fn is_resident() -> bool {
    env::var_os("AQL_TEST_RESIDENT").is_some()
}

/// The agent under test, with the test kernels loaded.
pub(crate) struct Rig {
    pub(crate) agent: Agent,
    pub(crate) module: Module,
    /// The kernels that resident queues can launch, if the queues under test are such.
    prepared: Option<Mutex<Vec<DeviceAddress>>>,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::on(open())
    }

    pub(crate) fn on(agent: Agent) -> Self {
        let module = agent.load(&aql_kernels::program()).unwrap();
        let prepared = (is_resident() && agent.kind() == AgentKind::Cuda).then(Mutex::default);
        Self {
            agent,
            module,
            prepared,
        }
    }

    /// A test kernel, which any of the queues under test can launch.
    pub(crate) fn kernel(&self, name: &str) -> Kernel {
        let kernel = self.module.kernel(name).unwrap();
        if let Some(mut prepared) = self.prepared.as_ref().map(|list| list.lock().unwrap())
            && !prepared.contains(&kernel.object())
        {
            // After a fault this fails, and so will the launch.
            let _ = self
                .options()
                .build()
                .and_then(|mut queue| queue.prepare(&kernel));
            prepared.push(kernel.object());
        }
        kernel
    }

    /// Keeps the syscalls that preparing these kernels takes out of what follows.
    pub(crate) fn prepare(&self, names: &[&str]) {
        for name in names {
            self.kernel(name);
        }
    }

    /// The options of a small queue that waits when it is full.
    pub(crate) fn options(&self) -> QueueBuilder {
        let options = self.agent.queue_builder().resident(is_resident());
        options.capacity(RING).wait_when_full(true)
    }

    pub(crate) fn queue(&self) -> Queue {
        self.options().build().unwrap()
    }

    /// Launches a test kernel, whose description the arguments must fit.
    pub(crate) fn launch(
        &self,
        queue: &mut Queue,
        name: &str,
        launch: impl Into<Launch>,
        arguments: impl Arguments,
    ) -> Result<Completion> {
        // SAFETY: the test kernels do what their descriptions say.
        unsafe { queue.launch(&self.kernel(name), launch, arguments) }
    }

    /// Runs a test kernel to its end, on a queue of its own.
    pub(crate) fn run(
        &self,
        name: &str,
        launch: impl Into<Launch>,
        arguments: impl Arguments,
    ) -> Result<()> {
        let mut queue = self.queue();
        queue.prepare(&self.kernel(name))?;
        self.launch(&mut queue, name, launch, arguments)?.wait()
    }

    pub(crate) fn empty(&self, queue: &mut Queue) -> Result<Completion> {
        self.launch(queue, "empty", Grid::SINGLE, ())
    }

    pub(crate) fn fill<'b>(
        &self,
        queue: &mut Queue,
        out: impl Into<SliceMut<'b, u32>>,
        value: u32,
    ) -> Result<Completion> {
        let out = out.into();
        let n = out.len();
        self.launch(queue, "fill", over(n), (out, value, n as u32))
    }

    /// Sets `to` to the [`step`] of `from`.
    pub(crate) fn step<'b>(
        &self,
        queue: &mut Queue,
        from: impl Into<Slice<'b, u32>>,
        to: impl Into<SliceMut<'b, u32>>,
    ) -> Result<Completion> {
        let (from, to) = (from.into(), to.into());
        let n = to.len();
        self.launch(
            queue,
            "scale_add",
            over(n),
            (from, to, 3u32, 1u32, n as u32),
        )
    }

    /// Two buffers of `len` zeros to take [steps](Self::step) between.
    pub(crate) fn pair(&self, len: usize) -> [Buffer<u32>; 2] {
        array::from_fn(|_| self.agent.buffer(len).unwrap())
    }
}

/// What `steps` times [`Rig::step`] make of `value`. Any other order or number gives another.
pub(crate) fn step(value: u32, steps: u32) -> u32 {
    (0..steps).fold(value, |value, _| value.wrapping_mul(3).wrapping_add(1))
}

/// A grid for `n` elements.
pub(crate) fn over(n: usize) -> Grid {
    Grid::linear(n, 64)
}

/// The dependencies of a barrier packet.
pub(crate) fn dependencies(signals: &[&Signal]) -> [DeviceAddress; Barrier::DEPENDENCIES] {
    array::from_fn(|i| {
        signals
            .get(i)
            .map_or(DeviceAddress::NULL, |signal| signal.address())
    })
}

/// Holds back a queue's later work until it is opened, or dropped by a failing test.
pub(crate) struct Gate(Signal);

impl Gate {
    pub(crate) fn close(queue: &mut Queue) -> Self {
        let signal = queue.agent().signal(1).unwrap();
        // SAFETY: a signal's memory lasts as long as its agent.
        unsafe { queue.submit_packet(Barrier::all(dependencies(&[&signal]))) }.unwrap();
        Self(signal)
    }

    pub(crate) fn open(&self) {
        self.0.set(0).unwrap();
    }

    /// Runs `wait`, and opens the gate a moment after it has begun.
    pub(crate) fn open_during<T>(&self, wait: impl FnOnce() -> T) -> T {
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(MOMENT);
                self.open();
            });
            wait()
        })
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

/// Asserts that an expression is an error of the given pattern.
macro_rules! assert_error {
    ($result:expr, $($pattern:tt)+) => {
        match $result {
            Err($($pattern)+) => {}
            other => panic!("expected {}, got {other:?}", stringify!($($pattern)+)),
        }
    };
}
pub(crate) use assert_error;

/// Waits for the work of `queue`, and then for its slots, since the read index can lag behind. Only
/// the last may still be taken.
pub(crate) fn wait_for_slots(queue: &mut Queue) -> Result<()> {
    queue.wait_idle()?;
    let (ring, began) = (queue.ring()?, Instant::now());
    while ring.read_index().after(1) < ring.write_index() {
        assert!(
            began.elapsed() < Duration::from_secs(10),
            "the slots are kept"
        );
        thread::yield_now();
    }
    Ok(())
}

#[track_caller]
pub(crate) fn assert_pending(work: Completion) {
    assert_error!(work.wait_timeout(MOMENT), Error::Timeout(_));
}

/// Asserts that `result` is an error whose text has all of `words`.
#[track_caller]
pub(crate) fn assert_says<T: Debug>(result: Result<T>, words: &[&str]) {
    let text = result.unwrap_err().to_string();
    assert!(
        words.iter().all(|word| text.contains(word)),
        "{text:?} lacks one of {words:?}"
    );
}

/// Why a launch was refused.
#[track_caller]
pub(crate) fn problem<T: Debug>(result: Result<T>) -> LaunchProblem {
    match result {
        Err(Error::Launch { problem, .. }) => problem,
        other => panic!("expected a refused launch, got {other:?}"),
    }
}

/// Runs the calling test again in a new process, and there calls `body`.
pub(crate) fn in_own_process(body: impl FnOnce() -> Result<()>) -> Result<()> {
    const INSIDE: &str = "AQL_TEST_OWN_PROCESS";
    if env::var_os(INSIDE).is_some() {
        return body();
    }
    let mut test = Command::new(env::current_exe().unwrap());
    test.args(["--exact", thread::current().name().unwrap()]);
    let output = test.env(INSIDE, "1").output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    let passed = output.status.success() && stdout.contains(" 1 passed");
    assert!(passed, "{}\n{stdout}\n{stderr}", output.status);
    Ok(())
}
