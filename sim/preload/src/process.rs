//! Everything that the driver and the GPUs know of this process, behind one lock.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once};
use std::thread::Thread;

use kfd_sim_protocol::{Failure, Node, Processor, Record, Report, Request, Rule, Severity, Trace};

use crate::driver::{Buffer, CpuMappings, DmaBuf, Events, Handle, Queue, Svm};
use crate::files::{self, Kind};
use crate::gpu::{Caches, Vm};
use crate::host::Pages;
use crate::interpose::inside;
use crate::log::{self, CONFIG, Errno, Result};

/// One GPU as this process has it: the driver's `kfd_process_device`.
pub(crate) struct Device {
    pub(crate) node: &'static Node,
    /// The render file given to ACQUIRE_VM.
    pub(crate) render_file: Option<u32>,
    pub(crate) has_memory_policy: bool,
    pub(crate) trap_handler: Option<kfd_sim_isa::TrapHandler>,
    pub(crate) doorbells: Option<Arc<Pages>>,
    pub(crate) vm: Vm,
    pub(crate) caches: Caches,
    /// Its queues were evicted for good, by a page fault or a reset.
    pub(crate) dead: bool,
}

/// How the GPUs behave just now.
pub(crate) struct Mood {
    pub(crate) processor: Processor,
    pub(crate) paused: bool,
    pub(crate) hung: bool,
    random: u64,
}

impl Mood {
    /// A seeded choice below `bound` (SplitMix64); always 0 on a calm machine.
    pub(crate) fn choose(&mut self, bound: usize) -> usize {
        if CONFIG.calm || bound < 2 {
            return 0;
        }
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ self.random >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed >> 32) as usize % bound
    }
}

pub(crate) struct Process {
    /// The GPUs that are not hidden.
    pub(crate) devices: Vec<Device>,
    pub(crate) buffers: BTreeMap<Handle, Buffer>,
    /// By the id of their file.
    pub(crate) dma_bufs: BTreeMap<u32, DmaBuf>,
    pub(crate) cpu_mappings: CpuMappings,
    pub(crate) svm: Svm,
    pub(crate) events: Events,
    pub(crate) queues: BTreeMap<u32, Queue>,
    pub(crate) runtime_enabled: bool,
    pub(crate) xnack: bool,
    /// Another runtime holds what a process has only one of.
    pub(crate) owned: bool,
    /// CREATE_PROCESS made this a secondary context.
    pub(crate) secondary: bool,
    pub(crate) mood: Mood,
    /// The running totals of the report.
    pub(crate) totals: Report,
    pub(crate) gpu_thread: Option<Thread>,
    failures: Vec<Failure>,
}

pub(crate) struct Shared {
    pub(crate) process: Mutex<Process>,
    /// Notified when an event with a sleeper is set.
    pub(crate) woken: Condvar,
    /// How many of the program's threads want the lock; the GPU thread gives way to them.
    pub(crate) contenders: AtomicUsize,
}

/// Null until first needed, and again in a forked child, which so leaves its parent's lock behind.
static SHARED: AtomicPtr<Shared> = AtomicPtr::new(ptr::null_mut());

pub(crate) fn exists() -> bool {
    !SHARED.load(SeqCst).is_null()
}

pub(crate) fn shared() -> &'static Shared {
    static HOOKS: Once = Once::new();
    if !exists() {
        // SAFETY: both are plain functions of a library that is never unloaded.
        HOOKS.call_once(|| unsafe {
            libc::pthread_atfork(None, None, Some(in_child));
            libc::atexit(at_exit);
        });
        let process = Mutex::new(Process::new());
        let new = Shared {
            process,
            woken: Condvar::new(),
            contenders: AtomicUsize::new(0),
        };
        _ = SHARED.compare_exchange(
            ptr::null_mut(),
            Box::into_raw(Box::new(new)),
            SeqCst,
            SeqCst,
        );
    }
    // SAFETY: set just above if not before, and never freed.
    unsafe { &*SHARED.load(SeqCst) }
}

pub(crate) fn lock() -> MutexGuard<'static, Process> {
    let shared = shared();
    shared.contenders.fetch_add(1, SeqCst);
    let process = shared.process.lock().expect("the simulator panicked");
    shared.contenders.fetch_sub(1, SeqCst);
    process
}

extern "C" fn in_child() {
    SHARED.store(ptr::null_mut(), SeqCst);
    files::forked();
}

extern "C" fn at_exit() {
    if exists() {
        inside(|| {
            let process = lock();
            process.check_doorbell_pages();
            process.events.check_faults_were_seen();
            log::append(&Record::Report(process.report()));
        });
    }
}

/// Counts and traces a call to a device node, and makes it unless it is to fail.
pub(crate) fn call<T>(name: &str, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let admitted = lock().admit(name);
    let result = admitted.and_then(|()| make());
    let errno = result.as_ref().err().map_or(0, |errno| errno.0);
    log::trace(|| Trace::Call {
        name: name.into(),
        errno,
    });
    result
}

impl Process {
    fn new() -> Self {
        let device = |node| Device {
            node,
            render_file: None,
            has_memory_policy: false,
            trap_handler: None,
            doorbells: None,
            vm: Vm::default(),
            caches: Caches::default(),
            dead: false,
        };
        Self {
            devices: CONFIG
                .gpus
                .iter()
                .filter(|node| !node.hidden)
                .map(device)
                .collect(),
            buffers: BTreeMap::new(),
            dma_bufs: BTreeMap::new(),
            cpu_mappings: CpuMappings::default(),
            svm: Svm::default(),
            events: Events::default(),
            queues: BTreeMap::new(),
            runtime_enabled: false,
            xnack: false,
            owned: CONFIG.owned,
            secondary: false,
            mood: Mood {
                processor: CONFIG.processor,
                paused: false,
                hung: false,
                random: CONFIG.seed,
            },
            totals: Report::default(),
            gpu_thread: None,
            failures: CONFIG.failures.clone(),
        }
    }

    /// The place in `devices` of the GPU that ioctls call `gpu_id`.
    pub(crate) fn device(&self, gpu_id: u32) -> Result<usize> {
        let found = self
            .devices
            .iter()
            .position(|device| device.node.gpu_id == gpu_id);
        found.ok_or_else(|| refusal!(EINVAL, Arguments, "no GPU has gpu_id {gpu_id}"))
    }

    /// As `device`, for a call that binds the GPU and fails with `errno` if it has no VM yet.
    pub(crate) fn bind(&self, gpu_id: u32, errno: i32) -> Result<usize> {
        let gpu = self.device(gpu_id)?;
        if self.devices[gpu].render_file.is_none() {
            log::finding(
                Rule::BringUp,
                Severity::Refused(errno),
                format_args!("GPU {gpu_id} is used before ACQUIRE_VM"),
            );
            return Err(Errno(errno));
        }
        Ok(gpu)
    }

    fn admit(&mut self, name: &str) -> Result {
        *self.totals.calls.entry(name.into()).or_default() += 1;
        let mut result = Ok(());
        self.failures.retain_mut(|failure| {
            if failure.name.as_ref().is_none_or(|only| only == name) {
                failure.nth = failure.nth.saturating_sub(1);
                if failure.nth == 0 {
                    result = Err(Errno(failure.errno));
                    return false;
                }
            }
            true
        });
        if let Err(Errno(errno)) = result {
            log::finding(
                Rule::Injected,
                Severity::Refused(errno),
                format_args!("{name}"),
            );
            self.totals.failed_calls.push(name.into());
        }
        result
    }

    pub(crate) fn control(&mut self, request: Request) -> Report {
        match request {
            Request::Report => {}
            Request::Mark => crate::log::trace(|| kfd_sim_protocol::Trace::Mark),
            Request::Pause => self.mood.paused = true,
            Request::Resume => (self.mood.paused, self.mood.hung) = (false, false),
            Request::Processor(processor) => self.mood.processor = processor,
            Request::Fail(Some(failure)) => self.failures.push(failure),
            Request::Fail(None) => self.failures.clear(),
            Request::Inject(trouble) => {
                for gpu in 0..self.devices.len() {
                    if self.devices[gpu].has_memory_policy {
                        self.inject(gpu, trouble);
                    }
                }
            }
        }
        self.gpu_thread.iter().for_each(Thread::unpark);
        self.report()
    }

    fn report(&self) -> Report {
        Report {
            handles: self.buffers.len(),
            gpu_mappings: self
                .devices
                .iter()
                .map(|device| device.vm.buffers.len())
                .sum(),
            cpu_mappings: self.cpu_mappings.len(),
            events: self.events.len(),
            queues: self.queues.len(),
            descriptors: files::open()
                .filter(|file| file.kind != Kind::Denied)
                .count(),
            findings: log::FINDINGS.load(SeqCst),
            ..self.totals.clone()
        }
    }
}
