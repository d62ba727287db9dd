//! The device that runs kernels, and the root of everything else.

use super::address_book::AddressBook;
use super::deferred_frees::DeferredFrees;
use super::fork;
use super::reactor::Reactor;
use super::signal_pool::SignalPool;
use crate::backend::{self, Backend, Epoch, Memory};
use crate::error::{Error, Result};
use crate::feature::{Feature, Support};
use crate::kinds::{AgentKind, Budget, Limits, MemoryKind, Selector};
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// An open GPU, or the CPU acting as one.
///
/// Clones are the same agent. It stays open while anything made from it lives.
#[derive(Clone)]
pub struct Agent(Arc<Shared>);

struct Shared {
    id: AgentId,
    process: Epoch,
    /// How many programs have been loaded.
    code_epoch: AtomicU64,
    owned: ManuallyDrop<Owned>,
    passed_over: Vec<Error>,
}

/// What a forked child must not tear down, in the order in which the parent does.
struct Owned {
    deferred_frees: DeferredFrees,
    address_book: AddressBook,
    reactor: Reactor,
    signals: SignalPool,
    backend: Box<dyn Backend>,
}

/// Tells open agents apart, even two on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AgentId(u64);

impl Agent {
    /// Opens an AMD GPU, else an NVIDIA GPU, else the CPU. [`passed_over`](Self::passed_over) says
    /// why the better ones were not taken.
    ///
    /// ```
    /// let agent = aql::Agent::best()?;
    /// for reason in agent.passed_over() {
    ///     eprintln!("{reason}");
    /// }
    /// println!("running on {agent}");
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoAgent`] only if even the CPU agent cannot start its threads.
    pub fn best() -> Result<Self> {
        let mut passed_over = Vec::new();
        let gpus = [AgentKind::Amd, AgentKind::Cuda].into_iter();
        let gpu = open_first(gpus.flat_map(backend::by_preference), &mut passed_over);
        let backend = gpu.map_or_else(|| open(AgentKind::Cpu.into()), Ok)?;
        Self::new(backend, passed_over)
    }

    /// Opens the agent named, and never another in its place. A kind with no ordinal names the best
    /// of that kind that this process may open; if that one has faulted, the error says so.
    ///
    /// ```
    /// use aql::{Agent, AgentKind, Selector};
    ///
    /// let agent = Agent::open("cpu".parse::<Selector>()?)?;
    /// assert_eq!(agent.kind(), AgentKind::Cpu);
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoAgent`] if it is absent or cannot be used. The text says why, and what to do.
    pub fn open(wanted: impl Into<Selector>) -> Result<Self> {
        let (wanted, mut passed_over) = (wanted.into(), Vec::new());
        let candidates = match wanted.ordinal() {
            Some(_) => vec![wanted],
            None => backend::by_preference(wanted.kind()),
        };
        match open_first(candidates, &mut passed_over) {
            Some(backend) => match passed_over.iter().position(backend::has_died) {
                Some(dead) => Err(passed_over.remove(dead)),
                None => Self::new(backend, passed_over),
            },
            None => Err(passed_over.remove(0)),
        }
    }

    /// Starts ROCr, AMD's runtime, for a program that will use it or HIP after it has opened an AMD
    /// agent. They cannot start later. If they have started already, opening an agent joins them
    /// without this.
    ///
    /// It takes the copy that is loaded already, else the one in `ROCM_PATH`, else one on the library
    /// search path or in /opt/rocm.
    ///
    /// # Errors
    ///
    /// [`Error::Setup`] if there is no AMD GPU or no ROCr, or if an AMD agent was opened without it.
    pub fn start_rocr() -> Result<()> {
        backend::start_rocr()
    }

    /// The agents that this process can see, GPUs first. None is opened.
    pub fn list() -> Vec<Selector> {
        let gpus = [AgentKind::Amd, AgentKind::Cuda].into_iter();
        gpus.flat_map(|kind| (0..backend::count(kind)).map(move |n| Selector::nth(kind, n)))
            .chain([AgentKind::Cpu.into()])
            .collect()
    }

    fn new(backend: Box<dyn Backend>, passed_over: Vec<Error>) -> Result<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Ok(Self(Arc::new(Shared {
            id: AgentId(OPENED.fetch_add(1, Ordering::Relaxed)),
            process: fork::watch()?,
            code_epoch: AtomicU64::new(0),
            owned: ManuallyDrop::new(Owned {
                deferred_frees: DeferredFrees::default(),
                address_book: AddressBook::default(),
                reactor: Reactor::default(),
                signals: SignalPool::default(),
                backend,
            }),
            passed_over,
        })))
    }

    /// The kind of agent.
    pub fn kind(&self) -> AgentKind {
        self.selector().kind()
    }

    /// What [`open`](Self::open) takes to open this device.
    pub fn selector(&self) -> Selector {
        self.description().selector
    }

    /// The device's name, for people.
    pub fn name(&self) -> &str {
        &self.description().name
    }

    /// Where a GPU is, as in `0000:03:00.0`. `hipDeviceGetByPCIBusId` and `cudaDeviceGetByPCIBusId`
    /// turn this into their own number for it.
    pub fn pci_bus_id(&self) -> Option<String> {
        self.0.owned.backend.pci_bus_id()
    }

    /// The instruction set that it runs, such as `gfx942` or `sm_90`.
    pub fn target(&self) -> &str {
        &self.description().target
    }

    /// How many compute units, multiprocessors or threads run workgroups.
    pub fn compute_units(&self) -> u32 {
        self.description().compute_units
    }

    /// The most that one launch may ask for.
    pub fn limits(&self) -> Limits {
        self.description().limits
    }

    /// Whether the agent has `feature`, and if not, why.
    pub fn support(&self, feature: Feature) -> Support {
        match self.backend() {
            Ok(backend) => backend.support(feature),
            Err(error) => Support::No(error.to_string().into()),
        }
    }

    /// Sets how long the block of a [resident](crate::QueueBuilder::resident) queue stays on an
    /// NVIDIA GPU after its last packet; 1 ms at first.
    ///
    /// While it stays, other processes get only time slices, and CUDA calls that wait for the whole
    /// device wait for it, up to 100 ms. Once it has left, the next launch has to start it again, and
    /// still makes no syscall. Other queues and agents ignore this.
    pub fn set_idle_timeout(&self, timeout: std::time::Duration) -> Result<()> {
        self.backend()
            .map(|backend| backend.set_idle_timeout(timeout))
    }

    /// Why each agent that would have been preferred to this one could not be opened.
    pub fn passed_over(&self) -> &[Error] {
        &self.0.passed_over
    }

    /// Has the CPU agent call `function` for [`AgentDispatch`](aql_packets::AgentDispatch) packets
    /// with this `number`, which is 0x8000 or more. It takes the packet's arguments and returns its
    /// result.
    pub fn register_function(
        &self,
        number: u16,
        function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Result<()> {
        self.backend()?
            .register_function(number, Box::new(function))
    }

    /// How much memory of `kind` there is, after freeing what dropped buffers no longer need.
    pub fn budget(&self, kind: MemoryKind) -> Result<Budget> {
        self.free_finished();
        self.backend()?.budget(kind)
    }

    /// Zeroed, page-aligned memory.
    pub(crate) fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        let backend = match kind {
            MemoryKind::Host | MemoryKind::Device => self.backend(),
            MemoryKind::VisibleDevice => self.backend_with(Feature::VisibleDeviceMemory),
            MemoryKind::ContiguousDevice => self.backend_with(Feature::ContiguousMemory),
        }?;
        self.free_finished();
        // No address space is this large, and back ends may round up without overflow below it.
        if bytes >> 56 != 0 {
            return Err(Error::OutOfMemory {
                kind,
                requested: bytes as u64,
                available: backend.budget(kind)?.free,
                purpose: None,
            });
        }
        backend.allocate(bytes.max(1), kind)
    }

    /// Frees the dropped memory that no work can touch any more.
    pub(crate) fn free_finished(&self) {
        if !self.has_forked() {
            self.deferred_frees().sweep();
        }
    }

    /// How many programs have been loaded.
    pub(crate) fn code_epoch(&self) -> u64 {
        self.0.code_epoch.load(Ordering::Acquire)
    }

    /// Counts a program that has just been loaded, and returns the new count.
    pub(crate) fn advance_code_epoch(&self) -> u64 {
        self.0.code_epoch.fetch_add(1, Ordering::AcqRel) + 1
    }

    /// Whether this is a child of the process that opened the agent.
    #[inline]
    pub(crate) fn has_forked(&self) -> bool {
        self.0.process.is_inherited()
    }

    pub(crate) fn signal_pool(&self) -> &SignalPool {
        &self.0.owned.signals
    }

    pub(super) fn deferred_frees(&self) -> &DeferredFrees {
        &self.0.owned.deferred_frees
    }

    pub(super) fn address_book(&self) -> &AddressBook {
        &self.0.owned.address_book
    }

    pub(super) fn reactor(&self) -> &Reactor {
        &self.0.owned.reactor
    }

    #[inline]
    pub(crate) fn id(&self) -> AgentId {
        self.0.id
    }

    pub(crate) fn description(&self) -> &backend::Description {
        self.0.owned.backend.description()
    }

    /// The back end, unless it is the parent process's.
    pub(crate) fn backend(&self) -> Result<&dyn Backend> {
        if self.has_forked() {
            return Err(Error::Forked);
        }
        Ok(&*self.0.owned.backend)
    }

    /// The back end, if it has `feature`.
    pub(crate) fn backend_with(&self, feature: Feature) -> Result<&dyn Backend> {
        let backend = self.backend()?;
        match backend.support(feature) {
            Support::Yes => Ok(backend),
            Support::No(reason) => Err(Error::Unsupported { feature, reason }),
        }
    }
}

fn open(wanted: Selector) -> Result<Box<dyn Backend>> {
    backend::open(wanted).map_err(|cause| Error::NoAgent { wanted, cause })
}

/// The first of `candidates` that opens. The errors of those before it go to `passed_over`.
fn open_first(
    candidates: impl IntoIterator<Item = Selector>,
    passed_over: &mut Vec<Error>,
) -> Option<Box<dyn Backend>> {
    let mut opened = candidates.into_iter().map(open);
    opened.find_map(|opened| opened.map_err(|error| passed_over.push(error)).ok())
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.process.is_inherited() {
            // SAFETY: this is the field's last use.
            unsafe { ManuallyDrop::drop(&mut self.owned) };
        }
    }
}

/// Only clones are equal, not two agents opened on one device: buffers do not pass between those.
impl PartialEq for Agent {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Agent {}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({}, {})",
            self.selector(),
            self.name(),
            self.target()
        )
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Agent").field(self.description()).finish()
    }
}
