//! What every test starts from.

use aql::{Agent, AgentKind, Arguments, Completion, Grid, Kernel, Module, Queue, QueueBuilder};
use kfd_sim::{Gpu, Inside, Sim};
use std::fmt::{Debug, Display};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{env, panic, process, thread};

/// Outlasts the process, so that a wait which only its timeout would end fails the test.
pub(crate) const NEVER: Duration = Duration::from_secs(3600);
/// A timeout that is meant to pass.
pub(crate) const BRIEF: Duration = Duration::from_millis(30);
pub(crate) const ONE: Grid = Grid::linear(1, 1);

pub(crate) fn machine() -> Sim {
    Sim::new(Gpu::Gfx90a).timeout(Duration::from_secs(90))
}

/// Runs `body` on `sim`, where [`case`] gives it `number`.
#[track_caller]
pub(crate) fn run_case(sim: &Sim, number: usize, body: fn(Inside)) {
    let outcome = sim.clone().env("CASE", number.to_string()).test(body);
    assert!(outcome.passed(), "case {number}: {outcome}");
}

pub(crate) fn case() -> usize {
    env::var("CASE").unwrap().parse().unwrap()
}

pub(crate) fn open() -> aql::Result<Agent> {
    Agent::open(AgentKind::Amd)
}

/// The GPU, with the test kernels loaded.
pub(crate) struct Rig {
    pub(crate) agent: Agent,
    pub(crate) module: Module,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::on(open().unwrap())
    }

    pub(crate) fn on(agent: Agent) -> Self {
        // Unwinding would drop queues, which wait for a GPU that may be paused.
        panic::set_hook(Box::new(|failure| {
            eprintln!("{failure}");
            process::exit(101);
        }));
        let module = agent.load(&aql_kernels::program()).unwrap();
        Self { agent, module }
    }

    pub(crate) fn kernel(&self, name: &str) -> Kernel {
        self.module.kernel(name).unwrap()
    }

    pub(crate) fn builder(&self) -> QueueBuilder {
        self.agent.queue_builder().capacity(64).timeout(NEVER)
    }

    pub(crate) fn queue(&self) -> Queue {
        self.builder().build().unwrap()
    }

    /// Launches one work-item.
    pub(crate) fn launch(
        &self,
        queue: &mut Queue,
        name: &str,
        arguments: impl Arguments,
    ) -> aql::Result<Completion> {
        // SAFETY: one work-item of a test kernel touches one element; `store` is aimed at no memory.
        unsafe { queue.launch(&self.kernel(name), ONE, arguments) }
    }

    /// Shows that the GPU runs a kernel on its own memory.
    pub(crate) fn assert_works(&self) {
        let (mut queue, mut out) = (self.queue(), self.agent.buffer::<u32>(1).unwrap());
        self.launch(&mut queue, "fill", (&mut out, 7u32, 1u32))
            .unwrap();
        assert_eq!(out.to_vec().unwrap(), [7]);
    }
}

/// Asserts that `result` is an error whose text has all of `words`.
#[track_caller]
pub(crate) fn assert_says(result: Result<impl Debug, impl Display>, words: &[&str]) {
    let text = result.map_err(|error| error.to_string()).unwrap_err();
    for word in words {
        assert!(text.contains(word), "no `{word}` in: {text}");
    }
}

/// Polls only when woken, so that a lost wake-up hangs.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
