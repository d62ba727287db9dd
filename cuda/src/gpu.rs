//! What everything on an open GPU shares, and the calls that would make others wait.
//!
//! The driver loads a module only once every kernel of the context has ended. So the resident blocks
//! are sent away for a load.

use crate::context::{Context, Current};
use crate::driver::Handle;
use crate::error::{Error, Fault};
use crate::info::DeviceInfo;
use crate::threads::lock;
use crate::unloader::Unloader;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

/// Enough for an unload that no kernel holds up.
const RETRY_TIMEOUT: Duration = Duration::from_millis(100);

/// An open GPU: what every queue, program and allocation keeps alive.
#[derive(Debug)]
pub(crate) struct Gpu {
    pub(crate) info: DeviceInfo,
    pub(crate) context: Arc<Context>,
    pub(crate) blocks: Blocks,
    fault: OnceLock<Fault>,
    unloader: Unloader,
}

impl Gpu {
    pub(crate) fn open(info: DeviceInfo) -> Result<Arc<Self>, Error> {
        let context = Arc::new(Context::new(info.ordinal)?);
        let (blocks, fault) = Default::default();
        Ok(Arc::new(Self {
            info,
            unloader: Unloader::new(&context),
            context,
            blocks,
            fault,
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

    /// Calls `allocate`, and if that fails while a thread is unloading, once more after a short wait.
    pub(crate) fn with_retry<T, E>(&self, allocate: impl Fn() -> Result<T, E>) -> Result<T, E> {
        let was_idle = self.unloader.is_idle();
        allocate().or_else(|error| {
            if was_idle {
                return Err(error);
            }
            let _paused = self.blocks.pause();
            self.unloader.wait_for_threads(RETRY_TIMEOUT);
            allocate()
        })
    }
}

/// Loaded code. Dropping it never waits.
#[derive(Debug)]
pub(crate) struct Module {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) handle: Handle,
    /// The size of those of its variables that have been found.
    pub(crate) variable_bytes: AtomicUsize,
}

impl Module {
    /// Takes over what `load` loads. The caller has [paused](Blocks::pause) the resident blocks.
    pub(crate) fn load(
        _paused: &Paused<'_>,
        gpu: &Arc<Gpu>,
        load: impl FnOnce(&Current<'_>) -> Result<Handle, Error>,
    ) -> Result<Self, Error> {
        let driver = gpu.enter()?;
        gpu.unloader.unload(&driver);
        let handle = load(&driver)?;
        Ok(Self {
            gpu: gpu.clone(),
            handle,
            variable_bytes: AtomicUsize::new(0),
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: it is loaded in this context, and its one owner is letting go.
        unsafe { (self.gpu.unloader).add(self.handle, *self.variable_bytes.get_mut()) };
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
