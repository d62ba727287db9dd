//! The driver's contexts, and the streams in them.

use crate::driver::{CU_LIMIT_STACK_SIZE, Driver, Handle, output};
use crate::error::{Error, PtxError};
use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

const CU_STREAM_NON_BLOCKING: u32 = 1;
const CU_STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
const CU_JIT_ERROR_LOG_BUFFER: i32 = 5;
const CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: i32 = 6;

/// Keeps a context alive. What was made in it lasts until its last user lets go.
#[derive(Debug)]
pub struct Context {
    driver: &'static Driver,
    device: i32,
    handle: Handle,
    is_primary: bool,
}

/// The driver, while a context is current on this thread.
#[derive(Debug)]
pub struct Current<'c> {
    context: &'c Context,
    this_thread: PhantomData<*const ()>,
}

impl Context {
    /// Joins the primary context of the GPU with this ordinal, which all CUDA code shares.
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
                is_primary: true,
            })
        }
    }

    /// Another context on the same GPU, in which no kernel is to run.
    pub(crate) fn sibling(&self) -> Result<Self, Error> {
        let (driver, device) = (self.driver, self.device);
        // SAFETY: the pointers are to locals. The new context is current until it is popped.
        let handle = unsafe {
            let handle = output(|context| driver.cuCtxCreate_v2(context, 0, device))?;
            // The stacks of its kernels are most of the device memory that a context takes.
            let _ = driver.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 0);
            output(|popped| driver.cuCtxPopCurrent_v2(popped))?;
            handle
        };
        Ok(Self {
            driver,
            device,
            handle,
            is_primary: false,
        })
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
        let _ = unsafe {
            match self.is_primary {
                true => self.driver.cuDevicePrimaryCtxRelease_v2(self.device),
                false => self.driver.cuCtxDestroy_v2(self.handle),
            }
        };
    }
}

impl Current<'_> {
    /// A stream that waits for no other.
    pub fn stream(&self) -> Result<Handle, Error> {
        // SAFETY: the pointer is to a local.
        output(|stream| unsafe { self.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING) })
    }

    /// For the library's own threads. While any other thread captures a graph, many of their calls
    /// would otherwise fail, and ruin that capture.
    pub(crate) fn ignore_captures(&self) -> Result<(), Error> {
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local.
        unsafe { self.cuThreadExchangeStreamCaptureMode(&mut mode) }
    }

    /// Compiles and loads PTX. The driver waits for every kernel of the context.
    pub fn load(&self, ptx: &str) -> Result<Handle, Error> {
        // SAFETY: the text ends in a zero.
        unsafe { self.load_image(c_string(ptx)?.as_bytes_with_nul()) }
    }

    /// The same for code in any form.
    ///
    /// # Safety
    ///
    /// The driver is told no length, so `image` must be whole, and end in a zero if it is text.
    pub unsafe fn load_image(&self, image: &[u8]) -> Result<Handle, Error> {
        let mut log = [0_u8; 4096];
        // `CU_JIT_SPLIT_COMPILE` would halve the time. But in driver 580 its threads write to stderr, and
        // end the process if a kernel has too few registers.
        let options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().expose_provenance(), log.len() - 1];
        // SAFETY: the caller vouches for the image, and the options describe `log`.
        let loaded = output(|module| unsafe {
            let image = image.as_ptr().cast();
            self.cuModuleLoadDataEx(module, image, 2, options.as_ptr(), values.as_mut_ptr())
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
    CString::new(text).map_err(|_| PtxError::NotPtx.into())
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

/// A stream that waits for no other. Dropping it waits for nothing either.
#[derive(Debug)]
pub(crate) struct Stream {
    context: Arc<Context>,
    pub(crate) handle: Handle,
}

impl Stream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, Error> {
        let handle = context.enter()?.stream()?;
        Ok(Self {
            context: context.clone(),
            handle,
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let _ =
            (self.context.enter()).map(|driver| unsafe { driver.cuStreamDestroy_v2(self.handle) });
    }
}
