//! A GPU's primary context, which all CUDA code in the process shares.

use crate::Error;
use crate::driver::{Driver, Handle, output};
use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::ops::Deref;

const NON_BLOCKING: u32 = 1;
const JIT_ERROR_LOG: [i32; 2] = [5, 6];

/// Keeps the primary context alive. What was made in it lasts until its last user lets go.
#[derive(Debug)]
pub struct Context {
    driver: &'static Driver,
    device: i32,
    handle: Handle,
}

/// The driver, while a context is current on this thread.
#[derive(Debug)]
pub struct Current<'c> {
    context: &'c Context,
    this_thread: PhantomData<*const ()>,
}

impl Context {
    /// Joins the primary context of the GPU with this ordinal.
    pub fn new(ordinal: u32) -> Result<Self, Error> {
        let driver = Driver::get()?;
        // SAFETY: the pointers are to locals.
        unsafe {
            let device = output(|device| driver.cuDeviceGet(device, ordinal as i32))?;
            let handle = output(|context| driver.cuDevicePrimaryCtxRetain(context, device))?;
            Ok(Self {
                driver,
                device,
                handle,
            })
        }
    }

    /// Makes this the thread's context until the result is dropped.
    pub fn enter(&self) -> Result<Current<'_>, Error> {
        // SAFETY: the handle is live.
        unsafe { self.driver.cuCtxPushCurrent_v2(self.handle) }?;
        Ok(Current {
            context: self,
            this_thread: PhantomData,
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the context any more.
        let _ = unsafe { self.driver.cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

impl Current<'_> {
    /// A stream that waits for no other.
    pub fn stream(&self) -> Result<Handle, Error> {
        // SAFETY: the pointer is to a local.
        output(|stream| unsafe { self.cuStreamCreate(stream, NON_BLOCKING) })
    }

    /// Compiles and loads PTX. This may wait for every kernel of the context.
    pub fn load(&self, ptx: &str) -> Result<Handle, Error> {
        let (ptx, mut log) = (c_string(ptx)?, [0_u8; 4096]);
        let mut values = [log.as_mut_ptr().expose_provenance(), log.len() - 1];
        // SAFETY: the text ends in a zero, and the options describe `log`.
        let loaded = output(|module| unsafe {
            self.cuModuleLoadDataEx(
                module,
                ptx.as_ptr(),
                2,
                JIT_ERROR_LOG.as_ptr(),
                values.as_mut_ptr(),
            )
        });
        loaded.map_err(|error| match CStr::from_bytes_until_nul(&log) {
            Ok(log) if !log.is_empty() => Error::Compile(log.to_string_lossy().into()),
            _ => error,
        })
    }

    /// A kernel of `module`.
    ///
    /// # Safety
    ///
    /// The module must be loaded in this context.
    pub unsafe fn function(&self, module: Handle, name: &str) -> Result<Handle, Error> {
        let name = c_string(name)?;
        // SAFETY: the caller vouches for the module, and the name ends in a zero.
        output(|function| unsafe { self.cuModuleGetFunction(function, module, name.as_ptr()) })
    }
}

pub(crate) fn c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| crate::PtxError::NotPtx.into())
}

impl Deref for Current<'_> {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.context.driver
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: this undoes the push in `enter`, on the same thread.
        let _ = output(|popped| unsafe { self.cuCtxPopCurrent_v2(popped) });
    }
}
