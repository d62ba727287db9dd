//! What everything on an open GPU shares, and the calls that would make others wait.
//!
//! The driver loads and unloads a module only once every kernel of the context has ended, and an
//! unload that begins just as a kernel does holds up other threads' calls until then. So the resident
//! blocks are sent away for a load, and unloading is left to the next load, which waits anyway.

use crate::context::{Context, Current};
use crate::driver::Handle;
use crate::error::{Error, Fault};
use crate::info::DeviceInfo;
use aql_doorbell::Pace;
use std::mem;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long a set-up step waits for a kernel.
pub(crate) const SET_UP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long closing waits for modules to be unloaded, before it leaves that to go on behind it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// An open GPU: what every queue, program and allocation keeps alive.
#[derive(Debug)]
pub(crate) struct Gpu {
    pub(crate) info: DeviceInfo,
    pub(crate) context: Arc<Context>,
    pub(crate) blocks: Blocks,
    fault: OnceLock<Fault>,
    /// Modules that are still loaded, and have no owner.
    dropped: Mutex<Vec<Handle>>,
}

impl Gpu {
    pub(crate) fn open(info: DeviceInfo) -> Result<Arc<Self>, Error> {
        let context = Arc::new(Context::new(info.ordinal)?);
        let (blocks, fault, dropped) = Default::default();
        Ok(Arc::new(Self {
            info,
            context,
            blocks,
            fault,
            dropped,
        }))
    }

    /// The fault that has ended all work on the GPU, if one is known. This only reads memory.
    #[inline]
    pub(crate) fn fault(&self) -> Option<Fault> {
        self.fault.get().copied()
    }

    /// Records that the driver has reported a kernel's fault.
    pub(crate) fn fail(&self, error: &Error) -> Fault {
        *self.fault.get_or_init(|| match *error {
            Error::Driver {
                code, description, ..
            } => Fault::Device { code, description },
            _ => Fault::Device {
                code: 0,
                description: "unknown error",
            },
        })
    }

    /// The driver, for a set-up step.
    pub(crate) fn enter(&self) -> Result<Current<'_>, Error> {
        self.fault()
            .map_or_else(|| self.context.enter(), |fault| Err(fault.into()))
    }

    /// Unloads the modules that have been dropped, and says whether there were any. If there were,
    /// it waits for running kernels.
    pub(crate) fn unload_dropped(&self, driver: &Current<'_>) -> bool {
        let modules = mem::take(&mut *lock(&self.dropped));
        let paused = (!modules.is_empty()).then(|| self.blocks.pause());
        // SAFETY: they were on that list.
        unsafe { unload(driver, modules) };
        paused.is_some()
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let (modules, context) = (mem::take(&mut *lock(&self.dropped)), self.context.clone());
        // Other code in the process may have a kernel running.
        let unloader = spawn("aql-cuda-unload", move || {
            if let Ok(driver) = context.enter() {
                let _ = driver.ignore_captures();
                // SAFETY: they were on that list.
                unsafe { unload(&driver, modules) };
            }
        });
        let _ = unloader.and_then(|thread| wait_until(CLOSE_TIMEOUT, || thread.is_finished()));
    }
}

/// After a fault this fails, and nothing is lost.
///
/// # Safety
///
/// The modules must be loaded, and nothing may use them again.
unsafe fn unload(driver: &Current<'_>, modules: Vec<Handle>) {
    for module in modules {
        // SAFETY: the caller's promise.
        let _ = unsafe { driver.cuModuleUnload(module) };
    }
}

/// Loaded code. Dropping it never waits.
#[derive(Debug)]
pub(crate) struct Module {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) handle: Handle,
}

impl Module {
    /// Takes over what `load` loads. The caller has [paused](Blocks::pause) the resident blocks.
    pub(crate) fn load(
        _paused: &Paused<'_>,
        gpu: &Arc<Gpu>,
        load: impl FnOnce(&Current<'_>) -> Result<Handle, Error>,
    ) -> Result<Self, Error> {
        let driver = gpu.enter()?;
        gpu.unload_dropped(&driver);
        let handle = load(&driver)?;
        Ok(Self {
            gpu: gpu.clone(),
            handle,
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        lock(&self.gpu.dropped).push(self.handle);
    }
}

/// The resident blocks that are on the GPU.
#[derive(Debug, Default)]
pub(crate) struct Blocks(Mutex<Attendance>);

#[derive(Debug, Default)]
struct Attendance {
    pauses: usize,
    /// For each block, the address of the word that tells it to leave.
    present: Vec<usize>,
}

/// Keeps the resident blocks away.
#[derive(Debug)]
pub(crate) struct Paused<'b>(&'b Blocks);

/// Counts a block as present.
#[derive(Debug)]
pub(crate) struct Present<'b>(&'b Blocks, &'b AtomicU32);

impl Blocks {
    /// Tells every block to leave after its running kernel. None starts until the result is dropped.
    pub(crate) fn pause(&self) -> Paused<'_> {
        let mut attendance = lock(&self.0);
        attendance.pauses += 1;
        for &leave in &attendance.present {
            // SAFETY: a `Present` borrows the word, and takes it off the list under this lock.
            unsafe { AtomicU32::from_ptr(leave as *mut u32) }.store(1, Ordering::Release);
        }
        Paused(self)
    }

    /// Lets a block start, unless they are paused. It must leave once `leave` is not zero.
    pub(crate) fn admit<'b>(&'b self, leave: &'b AtomicU32) -> Option<Present<'b>> {
        let mut attendance = lock(&self.0);
        (attendance.pauses == 0).then(|| {
            leave.store(0, Ordering::Release);
            attendance.present.push(leave.as_ptr() as usize);
            Present(self, leave)
        })
    }

    pub(crate) fn any_present(&self) -> bool {
        !lock(&self.0).present.is_empty()
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).pauses -= 1;
    }
}

impl Drop for Present<'_> {
    fn drop(&mut self) {
        lock(&self.0.0)
            .present
            .retain(|&leave| leave != self.1.as_ptr() as usize);
    }
}

/// Every update under these locks is whole, so a panic elsewhere spoils nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let thread = thread::Builder::new().name(name.into());
    thread
        .spawn(work)
        .map_err(|error| Error::Thread(error.kind()))
}

/// Waits for a set-up step's condition.
pub(crate) fn wait_until(timeout: Duration, done: impl FnMut() -> bool) -> Result<(), Error> {
    const PACE: Pace = Pace {
        poll_time: Duration::from_micros(200),
        nap_divisor: 8,
        shortest_nap: Duration::from_micros(20),
        longest_nap: Duration::from_millis(5),
    };
    let start = Instant::now();
    PACE.wait_until(
        done,
        || start.elapsed(),
        |waited, nap, _| {
            if waited >= timeout {
                return Err(Error::Busy(timeout));
            }
            nap.into_iter().for_each(thread::sleep);
            Ok(())
        },
    )
}
