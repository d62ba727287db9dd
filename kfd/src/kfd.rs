//! The process's connection to the driver, and the bringing up of each GPU.
//!
//! What the driver is told here belongs to the address space and cannot be taken back, not even by
//! closing `/dev/kfd`. So each step's result is kept for good, and a failed bring-up resumes.

use crate::diagnose::open_device;
use crate::event::{Event, EventPage, FaultEvents, Wakeup};
use crate::fork::PerProcess;
use crate::memory::{AddressSpace, acquire_vm};
use crate::rocr::Rocr;
use crate::sys::*;
use crate::trap::TrapHandler;
use crate::{Error, ErrorKind, Gpu, Node, Result, Topology, lock};
use nix::errno::Errno;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

/// The driver's interface in Linux 6.1.
const OLDEST_MINOR: u32 = 11;
const RUNTIME_ENABLE_MINOR: u32 = 13;
const EVENT_AGE_MINOR: u32 = 14;

/// The open driver. A process has one, which is never closed.
#[derive(Debug)]
pub struct Kfd {
    pub(crate) driver: Driver,
    minor: u32,
    xnack: AtomicBool,
    topology: Topology,
    /// Set before the first GPU is brought up, or never.
    rocr: OnceLock<Rocr>,
    progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    spaces: Vec<&'static AddressSpace>,
    runtime_enabled: bool,
    event_page: Option<EventPage>,
    fault_events: Option<&'static FaultEvents>,
    gpus: Vec<&'static Gpu>,
}

impl Kfd {
    /// Opens `/dev/kfd` and reads the topology, or returns the result of an earlier success.
    ///
    /// Ioctls: `GET_VERSION`, and `SET_XNACK_MODE` as a query.
    pub fn open() -> Result<&'static Self> {
        static OPEN: PerProcess<Mutex<Option<&'static Kfd>>> = PerProcess::new();
        let mut open = lock(OPEN.get()?);
        match *open {
            Some(kfd) => Ok(kfd),
            None => Ok(*open.insert(forever(Self::connect()?))),
        }
    }

    fn connect() -> Result<Self> {
        let driver = Driver::new(open_device(KFD_PATH.as_ref())?);
        let version = driver.call(GetVersion::default())?;
        let (major, minor) = (version.major_version, version.minor_version);
        if major != KFD_IOCTL_MAJOR_VERSION || minor < OLDEST_MINOR {
            let cause = format!("the driver's interface is {major}.{minor}, not 1.11 or above");
            let error = Error::new(ErrorKind::OldKernel, GetVersion::NAME, cause);
            return Err(error.at(KFD_PATH).try_this("use Linux 6.1 or later"));
        }
        Ok(Self {
            xnack: query_xnack(&driver).into(),
            driver,
            minor,
            rocr: OnceLock::new(),
            topology: Topology::system()?,
            progress: Mutex::default(),
        })
    }

    /// The driver's interface version, major and minor: (1, 17) in Linux 6.12.
    pub fn version(&self) -> (u32, u32) {
        (KFD_IOCTL_MAJOR_VERSION, self.minor)
    }

    /// Whether GPUs retry page faults, which a code object's `xnack` feature must match.
    pub fn xnack(&self) -> bool {
        self.xnack.load(Ordering::Relaxed)
    }

    /// Loads and starts ROCr, for a program that will use it or HIP later. ROCr cannot start once a
    /// GPU has been [brought up](Self::gpu) without it. One that is running is joined anyway.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::RuntimeConflict`] if it is too late, and [`ErrorKind::Unsupported`] if ROCr is
    /// not installed.
    pub fn start_rocr(&self) -> Result<()> {
        const NAME: &str = "start ROCr";
        self.driver.epoch.check(NAME)?;
        let progress = lock(&self.progress);
        if self.rocr().is_some() {
            return Ok(());
        } else if !progress.spaces.is_empty() {
            let cause = "this process has already opened a GPU without it";
            let error = Error::new(ErrorKind::RuntimeConflict, NAME, cause);
            return Err(error.try_this("start it before the first GPU is opened"));
        }
        Rocr::start().map(|rocr| self.join(rocr))
    }

    fn join(&self, rocr: Rocr) {
        self.rocr.get_or_init(|| rocr);
        // It sets the mode as it starts.
        (self.xnack).store(query_xnack(&self.driver), Ordering::Relaxed);
    }

    /// The runtime whose guest we are.
    pub(crate) fn rocr(&self) -> Option<&Rocr> {
        self.rocr.get()
    }

    /// The GPUs that this process can see, as they and the environment were when it was opened.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Brings up one of the [topology](Self::topology)'s GPUs, or returns it if it is up.
    ///
    /// | Ioctl | Why |
    /// |---|---|
    /// | `GET_PROCESS_APERTURES_NEW` | Where group and private memory appear |
    /// | `ACQUIRE_VM` | The render node's GPU address space becomes the process's |
    /// | `SET_MEMORY_POLICY` | Sets up those apertures, and keeps the GPU awake |
    /// | `RUNTIME_ENABLE` | Has queue errors reported; once, where the driver can |
    /// | `ALLOC_MEMORY_OF_GPU`, `MAP_MEMORY_TO_GPU` | The page through which GPUs set events |
    /// | `CREATE_EVENT` | Once each for page faults and resets, and one to sleep on |
    /// | `SET_TRAP_HANDLER` | After one more allocation, so that a [trap](crate::Feature::Traps) is reported |
    ///
    /// The first call also acquires the other GPUs that the driver would touch anyway: those from
    /// gfx11 on, which then stay awake, and all of them before Linux 6.5 or with XNACK on.
    ///
    /// If ROCr is running in the process by then, it has done most of this. Its address spaces, event
    /// page and trap handler are used, and only the events for page faults and resets are made.
    pub fn gpu(&'static self, node: &Node) -> Result<&'static Gpu> {
        self.driver.epoch.check("open a GPU")?;
        let node = (self.topology.gpus().iter().find(|known| *known == node))
            .ok_or_else(|| Error::invalid("open a GPU", "the node is from another topology"))?;
        let progress = &mut *lock(&self.progress);
        if let Some(gpu) = progress.gpus.iter().find(|gpu| gpu.node() == node) {
            return Ok(gpu);
        }

        if progress.spaces.is_empty() && self.rocr().is_none() {
            Rocr::running()?
                .into_iter()
                .for_each(|rocr| self.join(rocr));
        }
        let space = self.space(progress, node).map_err(conflict)?;
        let gpu = forever(match self.rocr() {
            Some(rocr) => self.bring_up_as_guest(progress, space, rocr)?,
            None => self.bring_up(progress, space)?,
        });
        progress.gpus.push(gpu);
        Ok(gpu)
    }

    fn bring_up(
        &'static self,
        progress: &mut Progress,
        space: &'static AddressSpace,
    ) -> Result<Gpu> {
        let node = space.node;
        self.set_memory_policy(node.gpu_id())?;
        if progress.gpus.is_empty() {
            self.claim_others(progress, node);
        }
        if !progress.runtime_enabled && self.reports_queue_errors() {
            self.enable_runtime()?;
            progress.runtime_enabled = true;
        }

        let page = match &mut progress.event_page {
            Some(page) => page,
            none => none.insert(EventPage::new(space)?),
        };
        page.map_to(node)?;
        let create = |kind| page.create(&self.driver, kind);
        let faults = self.watch_faults(&mut progress.fault_events, space, create)?;
        let wakeup = Wakeup::new(&self.driver, page, self.minor >= EVENT_AGE_MINOR)?;
        let trap_handler = TrapHandler::install(space)?;
        Ok(Gpu::new(space, faults, wakeup, Some(trap_handler)))
    }

    fn bring_up_as_guest(
        &'static self,
        progress: &mut Progress,
        space: &'static AddressSpace,
        rocr: &Rocr,
    ) -> Result<Gpu> {
        rocr.check_stops_traps(space.node, self.reports_queue_errors())?;
        let create = |kind| Event::new(&self.driver, kind, 0);
        let faults = self.watch_faults(&mut progress.fault_events, space, create)?;
        let ages = self.minor >= EVENT_AGE_MINOR;
        let wakeup = Wakeup::on(&self.driver, rocr.interrupt()?, ages);
        rocr.watch(space.node.gpu_id());
        Ok(Gpu::new(space, faults, wakeup, None))
    }

    /// Has the process's fault events watch `space`, and has `create` make them if need be.
    fn watch_faults(
        &'static self,
        events: &mut Option<&'static FaultEvents>,
        space: &'static AddressSpace,
        create: impl FnMut(u32) -> Result<Event>,
    ) -> Result<&'static FaultEvents> {
        let events = match events {
            Some(events) => *events,
            none => *none.insert(forever(FaultEvents::new(&self.driver, create)?)),
        };
        events.watch(space).map(|()| events)
    }

    fn space(
        &'static self,
        progress: &mut Progress,
        node: &'static Node,
    ) -> Result<&'static AddressSpace> {
        if let Some(space) = progress.spaces.iter().find(|space| space.node == node) {
            return Ok(space);
        }
        let space = forever(AddressSpace::acquire(self, node)?);
        progress.spaces.push(space);
        Ok(space)
    }

    /// Whether the kernel would follow a null pointer for a GPU that the process has not acquired.
    ///
    /// `restore_process_queues_cpsch` does after any eviction, until the debugger interface gave it
    /// a check. With XNACK on, so does `svm_range_unmap_from_gpus`. Otherwise unused GPUs are best
    /// left alone, since a shortage of their memory would evict this process's queues everywhere.
    fn needs_every_space(&self) -> bool {
        self.minor < RUNTIME_ENABLE_MINOR || self.xnack()
    }

    /// libhsakmt claims every GPU, hidden or not, and in places the driver relies on that. This
    /// claims those that it must. One that refuses cannot be helped.
    fn claim_others(&'static self, progress: &mut Progress, except: &Node) {
        for (gpu_id, target, render_node) in self.topology.others(except) {
            // `runtime_enable` sends a command to the scheduler (MES) of every gfx11 or later GPU
            // without waking it, and `kfd_process_dequeue_from_device` does again at exit.
            let keep_awake = target.major() >= 11 && self.reports_queue_errors();
            if !keep_awake && !self.needs_every_space() {
                continue;
            }
            let usable = (self.topology.gpus().iter()).find(|node| node.gpu_id() == gpu_id);
            let acquired = match usable {
                Some(node) => self.space(progress, node).is_ok(),
                // The driver keeps the file open.
                None => acquire_vm(&self.driver, gpu_id, &render_node).is_ok(),
            };
            if acquired && keep_awake {
                let _ = self.set_memory_policy(gpu_id);
            }
        }
    }

    fn set_memory_policy(&self, gpu_id: u32) -> Result<()> {
        let request = SetMemoryPolicy {
            gpu_id,
            default_policy: KFD_IOC_CACHE_POLICY_NONCOHERENT,
            alternate_policy: KFD_IOC_CACHE_POLICY_COHERENT,
            ..Default::default()
        };
        self.driver.call(request).map(drop)
    }

    /// Otherwise firmware reports them itself, in the queue's inactive signal.
    pub(crate) fn reports_queue_errors(&self) -> bool {
        self.minor >= RUNTIME_ENABLE_MINOR && self.topology.supports_exceptions()
    }

    fn enable_runtime(&self) -> Result<()> {
        let request = RuntimeEnable {
            mode_mask: KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK,
            ..Default::default()
        };
        self.driver.call(request).map(drop).map_err(conflict)
    }
}

/// A kernel built without shared virtual memory refuses even to answer.
fn query_xnack(driver: &Driver) -> bool {
    let mode = driver.call(SetXnackMode { xnack_enabled: -1 });
    mode.is_ok_and(|mode| mode.xnack_enabled > 0)
}

fn forever<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Explains the refusal of a step that only one runtime in a process may take.
fn conflict(error: Error) -> Error {
    if !error.is(Errno::EBUSY) && !error.is(Errno::EEXIST) {
        return error;
    }
    let cause = "another runtime has the driver in this process, and only ROCr, as a shared library \
                 that has finished starting, can be joined";
    (error.because(ErrorKind::RuntimeConflict, cause))
        .try_this("use that runtime and this library in separate processes")
}
