//! What the driver would leave to a kernel's first launch.
//!
//! It enlarges the stacks, and sets up `printf`, `malloc` and `assert`, when a launch first needs
//! them. It then waits for every running kernel, and every other launch waits for it. A load waits
//! like that anyway, so it is done there.

use crate::context::Stream;
use crate::driver::{CU_LIMIT_STACK_SIZE, output};
use crate::error::Error;
use crate::gpu::{Gpu, Module, Paused};
use crate::threads::lock;
use memchr::memmem;
use std::ptr;
use std::sync::{Arc, Mutex};

/// Every work-item that the GPU can hold gets a stack, which makes 4 GiB of these on an H200. A
/// load reserves no larger, since the kernel may never be launched.
pub(crate) const LARGEST_FRAME_AT_LOAD: u32 = 16 << 10;

/// Each has a kernel in device/services.ptx.
const SERVICES: [&str; 3] = ["vprintf", "malloc", "__assertfail"];

/// Makes the stacks at least `frame` bytes, as a launch would. They are never made smaller.
pub(crate) fn reserve_stack(gpu: &Gpu, frame: u32) -> Result<(), Error> {
    static RESIZING: Mutex<()> = Mutex::new(());
    if frame == 0 {
        return Ok(());
    }
    let (driver, _resizing) = (gpu.enter()?, lock(&RESIZING));
    // SAFETY: the pointer is to a local.
    if output(|bytes| unsafe { driver.cuCtxGetLimit(bytes, CU_LIMIT_STACK_SIZE) })? < frame as usize
    {
        let _paused = gpu.blocks.pause();
        // SAFETY: it takes no pointer.
        unsafe { driver.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, frame as usize) }?;
    }
    Ok(())
}

/// The services that have been set up, each with the code that did it.
#[derive(Debug, Default)]
pub(crate) struct WarmServices(Mutex<[Option<Module>; SERVICES.len()]>);

impl WarmServices {
    /// Sets up those that `code`, in any form, names.
    pub(crate) fn add(
        &self,
        paused: &Paused<'_>,
        gpu: &Arc<Gpu>,
        code: &[u8],
    ) -> Result<(), Error> {
        for (name, warm) in SERVICES.into_iter().zip(&mut *lock(&self.0)) {
            if warm.is_some() || memmem::find(code, name.as_bytes()).is_none() {
                continue;
            }
            let text = include_str!("../device/services.ptx");
            let module = Module::load(paused, gpu, |driver| driver.load(text))?;
            let (driver, stream, mut zero) = (gpu.enter()?, Stream::new(&gpu.context)?, 0_u64);
            let mut parameters = [(&raw mut zero).cast()];
            let (each, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
            // SAFETY: the handles are live. The kernel takes one `u64`, and with this one only exits.
            unsafe {
                let kernel = driver.function(module.handle, &format!("uses_{name}"))?;
                driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream.handle, each, extra)?;
                driver.cuStreamSynchronize(stream.handle)?;
            }
            *warm = Some(module);
        }
        Ok(())
    }
}
