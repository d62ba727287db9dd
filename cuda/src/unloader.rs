//! Unloading the modules that have been dropped.
//!
//! An unload waits for every kernel of the context, and one that begins just as a kernel does holds up
//! other threads' calls until then. So it is left to the next load, which waits anyway, unless the
//! modules hold too much memory for that.

use crate::context::{Context, Current};
use crate::driver::Handle;
use crate::threads::{lock, spawn, wait_until};
use std::mem;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

/// Once dropped modules have this many bytes of variables, a thread unloads them.
const TOO_MANY_BYTES: usize = 32 << 20;
/// How long closing waits for modules to be unloaded, before it leaves that to go on behind it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Unloader {
    context: Arc<Context>,
    dropped: Mutex<Dropped>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// Modules that are still loaded, and that nothing uses.
#[derive(Debug, Default)]
struct Dropped {
    modules: Vec<Handle>,
    variable_bytes: usize,
}

impl Dropped {
    /// After a fault this fails, and nothing is lost.
    fn unload(self, driver: &Current<'_>) {
        for module in self.modules {
            // SAFETY: whoever added it has let go.
            let _ = unsafe { driver.cuModuleUnload(module) };
        }
    }
}

impl Unloader {
    pub(crate) fn new(context: &Arc<Context>) -> Self {
        Self {
            context: context.clone(),
            dropped: Mutex::default(),
            threads: Mutex::default(),
        }
    }

    /// Takes over `module`. This waits for nothing.
    ///
    /// # Safety
    ///
    /// It must be loaded in this context, and nothing may use it again.
    pub(crate) unsafe fn add(&self, module: Handle, variable_bytes: usize) {
        let mut dropped = lock(&self.dropped);
        dropped.modules.push(module);
        dropped.variable_bytes += variable_bytes;
        if dropped.variable_bytes >= TOO_MANY_BYTES {
            self.unload_on_a_thread(mem::take(&mut dropped));
        }
    }

    /// Returns when all that it was given are gone. If there are any, that waits for running kernels.
    pub(crate) fn unload(&self, driver: &Current<'_>) {
        let dropped = mem::take(&mut *lock(&self.dropped));
        dropped.unload(driver);
        self.wait_for_threads(Duration::MAX);
    }

    /// Whether no thread is unloading.
    pub(crate) fn is_idle(&self) -> bool {
        lock(&self.threads).iter().all(JoinHandle::is_finished)
    }

    pub(crate) fn wait_for_threads(&self, timeout: Duration) {
        let _ = wait_until(timeout, || self.is_idle());
    }

    /// If no thread starts, they go with the context.
    fn unload_on_a_thread(&self, dropped: Dropped) {
        let (context, mut threads) = (self.context.clone(), lock(&self.threads));
        threads.retain(|thread| !thread.is_finished());
        threads.extend(spawn("aql-cuda-unload", move || {
            if let Ok(driver) = context.enter() {
                let _ = driver.ignore_captures();
                dropped.unload(&driver);
            }
        }));
    }
}

impl Drop for Unloader {
    fn drop(&mut self) {
        // Other code in the process may have a kernel running.
        self.unload_on_a_thread(mem::take(&mut lock(&self.dropped)));
        self.wait_for_threads(CLOSE_TIMEOUT);
    }
}
