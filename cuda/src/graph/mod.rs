//! Graphs: many launches that one packet runs, as a graph of the driver's.
//!
//! The thread that changes a step only notes the change, with a version. A packet names the version
//! that it runs, and the queue's thread brings the driver's graph up to that before it launches it.

mod chain;
mod forms;
mod step;

pub use step::Step;

use crate::clock::Clock;
use crate::context::Current;
use crate::driver::Handle;
use crate::error::Error;
use crate::gpu::Gpu;
use crate::kernel::{FIRST_OBJECT, Kernel};
use crate::memory::{DeviceMemory, Heap};
use crate::threads::lock;
use aql_packets::{DeviceAddress, KernelDispatch};
use chain::{Chain, Times};
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use step::Link;

/// The kernel objects of a graph's packets. `reserved1` holds the graph's number and `kernarg` its
/// version. A timed packet has its step's position in `private_size`.
pub(crate) const RUN: DeviceAddress = DeviceAddress::new(FIRST_OBJECT - 3);
pub(crate) const TIMED: DeviceAddress = DeviceAddress::new(FIRST_OBJECT - 4);

/// The graphs that exist on a GPU, by number.
#[derive(Debug, Default)]
pub(crate) struct Graphs(Mutex<HashMap<u64, Arc<Shared>>>);

impl Graphs {
    /// The graph that a packet names.
    pub(crate) fn find(&self, packet: &KernelDispatch) -> Option<Arc<Shared>> {
        lock(&self.0).get(&packet.reserved1).cloned()
    }
}

/// Launches that a default queue runs for one packet. Keep it, and the programs of its kernels, until
/// every run has completed. Its packets must run one at a time, in the order in which they were made.
#[derive(Debug)]
pub struct Graph {
    graphs: Arc<Graphs>,
    number: u64,
    shared: Arc<Shared>,
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) may_print: bool,
    changes: Mutex<Changes>,
    /// Only queues' threads take this, and hold it while they call the driver.
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct Changes {
    latest: u64,
    /// By position, the versions of a step that the driver has not been given yet, oldest first.
    pending: HashMap<usize, VecDeque<(u64, Step)>>,
}

#[derive(Debug)]
struct State {
    links: Vec<Link>,
    chain: Chain,
    /// The links that `chain` has yet to be given.
    stale: Vec<usize>,
    /// Made for the first timed run since a change.
    timed: Option<(Chain, DeviceMemory)>,
    /// Those of the last timed run.
    spans: Vec<[u64; 2]>,
}

impl Graph {
    /// A graph of `steps`, each with its kernel.
    pub(crate) fn new(
        gpu: &Arc<Gpu>,
        heap: &Arc<Heap>,
        graphs: &Arc<Graphs>,
        steps: Vec<(Kernel, Step)>,
    ) -> Result<Self, Error> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        gpu.enter()?;
        forms::compile(gpu, steps.iter().map(|(kernel, _)| kernel))?;
        let mut links = Vec::with_capacity(steps.len());
        for (kernel, step) in steps {
            let link = Link::after(links.last_mut(), kernel, step);
            links.push(link);
        }
        let shared = Arc::new(Shared {
            may_print: links.iter().any(|link| link.kernel.0.may_print),
            changes: Mutex::default(),
            state: Mutex::new(State {
                chain: Chain::new(&gpu.context, heap, &links, None)?,
                links,
                stale: Vec::new(),
                timed: None,
                spans: Vec::new(),
            }),
        });
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        lock(&graphs.0).insert(number, shared.clone());
        Ok(Self {
            graphs: graphs.clone(),
            number,
            shared,
        })
    }

    /// The packet that runs all steps as they are now.
    pub fn packet(&self) -> KernelDispatch {
        KernelDispatch {
            kernel_object: RUN,
            reserved1: self.number,
            kernarg: DeviceAddress::new(lock(&self.shared.changes).latest),
            ..KernelDispatch::default()
        }
    }

    /// A profiling queue can take one of these for each step instead. The first runs all steps as they
    /// are now, and each one's signal gets the times of its step.
    pub fn timed_packet(&self, position: usize) -> KernelDispatch {
        KernelDispatch {
            kernel_object: TIMED,
            private_size: position as u32,
            ..self.packet()
        }
    }

    /// Replaces a step by one with the same kernel, options and barrier bit, for the packets that are
    /// made from now on. `is_idle` says that no earlier packet has yet to run.
    pub fn change(&self, position: usize, step: Step, is_idle: bool) {
        let Changes { latest, pending } = &mut *lock(&self.shared.changes);
        let versions = pending.entry(position).or_default();
        if is_idle {
            versions.clear();
        }
        *latest += 1;
        versions.push_back((*latest, step));
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        lock(&self.graphs.0).remove(&self.number);
    }
}

impl Changes {
    /// Takes out the steps as they were at `version`, where that differs from what was taken before.
    fn take(&mut self, version: u64) -> Vec<(usize, Step)> {
        let mut taken = Vec::new();
        self.pending.retain(|&position, versions| {
            let due = versions.partition_point(|&(made, _)| made <= version);
            taken.extend(
                versions
                    .drain(..due)
                    .next_back()
                    .map(|(_, step)| (position, step)),
            );
            !versions.is_empty()
        });
        taken
    }
}

impl Shared {
    /// Puts the run that `packet` asks for on `stream`.
    ///
    /// # Safety
    ///
    /// The stream must be live, and the steps sound to run.
    pub(crate) unsafe fn launch(
        &self,
        driver: &Current<'_>,
        stream: Handle,
        packet: &KernelDispatch,
    ) -> Result<(), Error> {
        let mut state = lock(&self.state);
        self.update(&mut state, driver, packet)?;
        // SAFETY: the caller vouches for both.
        unsafe { driver.cuGraphLaunch(state.chain.executable, stream) }
    }

    /// Like [`launch`](Self::launch), for a run whose steps write their times.
    ///
    /// # Safety
    ///
    /// As there. No other timed run may be in flight.
    pub(crate) unsafe fn launch_timed(
        &self,
        (gpu, heap, clock): (&Gpu, &Arc<Heap>, &Clock),
        stream: Handle,
        packet: &KernelDispatch,
    ) -> Result<(), Error> {
        let (driver, state) = (gpu.enter()?, &mut *lock(&self.state));
        self.update(state, &driver, packet)?;
        let (chain, _) = match &state.timed {
            Some(timed) => timed,
            None => {
                let times = heap.device_memory((state.links.len() + 1) * size_of::<Times>())?;
                let timing = Some((clock, times.address()));
                let chain = Chain::new(&gpu.context, heap, &state.links, timing)?;
                state.timed.insert((chain, times))
            }
        };
        state.spans.clear();
        // SAFETY: the caller vouches for both.
        unsafe { driver.cuGraphLaunch(chain.executable, stream) }
    }

    /// The start and the end of a step in the last timed run, which has finished.
    pub(crate) fn span(&self, position: usize) -> Result<[u64; 2], Error> {
        let state = &mut *lock(&self.state);
        if let (Some((_, memory)), []) = (&state.timed, &state.spans[..]) {
            let mut times = vec![Times::default(); state.links.len() + 1];
            memory.read(0, bytemuck::cast_slice_mut(&mut times))?;
            state.spans = chain::spans(&state.links, &times);
        }
        Ok(state.spans.get(position).copied().unwrap_or_default())
    }

    fn update(
        &self,
        state: &mut State,
        driver: &Current<'_>,
        packet: &KernelDispatch,
    ) -> Result<(), Error> {
        let changed = lock(&self.changes).take(packet.kernarg.get());
        for (position, step) in changed {
            (state.links[position].step, state.timed) = (step, None);
            state.stale.push(position);
        }
        // One that fails stays on the list, so that no later run goes without it.
        while let Some(&position) = state.stale.last() {
            state
                .chain
                .update(driver, position, &state.links[position])?;
            state.stale.pop();
        }
        Ok(())
    }
}
