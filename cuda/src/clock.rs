//! Reading the GPU's clock, which only a kernel can do.

use crate::context::{Current, Stream};
use crate::driver::{Handle, KernelNode};
use crate::error::Error;
use crate::gpu::{Gpu, Module};
use crate::memory::{Heap, HostMemory};
use crate::threads::{SET_UP_TIMEOUT, lock, wait_until};
use aql_packets::DeviceAddress;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

#[derive(Debug)]
pub(crate) struct Clock {
    write_time: Handle,
    /// Where a reading arrives, and the stream that sends it.
    reading: Mutex<(HostMemory, Stream)>,
    _module: Module,
}

impl Clock {
    pub(crate) fn new(gpu: &Arc<Gpu>, heap: &Arc<Heap>) -> Result<Self, Error> {
        let load = |driver: &Current<'_>| driver.load(include_str!("../device/clock.ptx"));
        let module = Module::load(&gpu.blocks.pause(), gpu, load)?;
        Ok(Self {
            // SAFETY: the module is loaded.
            write_time: unsafe { gpu.enter()?.function(module.handle, "write_time") }?,
            reading: Mutex::new((
                heap.host_memory(size_of::<u64>())?,
                Stream::new(&gpu.context)?,
            )),
            _module: module,
        })
    }

    /// Has the GPU write its time in nanoseconds to `word`, when `stream` gets that far.
    ///
    /// # Safety
    ///
    /// The stream must be live, and the word aligned and mapped until then.
    pub(crate) unsafe fn write(
        &self,
        driver: &Current<'_>,
        stream: Handle,
        word: DeviceAddress,
    ) -> Result<(), Error> {
        let mut parameters = [ptr::from_ref(&word).cast_mut().cast()];
        let (each, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the kernel takes one address, and writes only there.
        unsafe { driver.cuLaunchKernel(self.write_time, 1, 1, 1, 1, 1, 1, 0, stream, each, extra) }
    }

    /// Calls `then` with the node of a graph that does what [`write`](Self::write) does.
    pub(crate) fn with_node<T>(
        &self,
        word: DeviceAddress,
        then: impl FnOnce(&KernelNode) -> T,
    ) -> T {
        then(&KernelNode {
            function: self.write_time,
            grid: [1; 3],
            block: [1; 3],
            shared: 0,
            parameters: [ptr::from_ref(&word).cast_mut().cast()].as_mut_ptr(),
            extra: ptr::null_mut(),
        })
    }

    /// One moment by both clocks: of a few readings, the one that the host saw soonest.
    pub(crate) fn read(&self, driver: &Current<'_>) -> Result<(u64, Instant), Error> {
        let (memory, stream) = &*lock(&self.reading);
        // SAFETY: the memory is aligned, and both sides only access it whole.
        let (word, began) = (
            unsafe { AtomicU64::from_ptr(memory.as_ptr().cast()) },
            Instant::now(),
        );
        let sample = || {
            word.store(0, Ordering::Release);
            // SAFETY: both last as long as the clock.
            unsafe { self.write(driver, stream.handle, memory.address()) }?;
            wait_until(SET_UP_TIMEOUT, || word.load(Ordering::Acquire) != 0)?;
            Ok::<_, Error>((word.load(Ordering::Acquire), Instant::now()))
        };
        let mut samples = [sample()?, sample()?, sample()?, sample()?];
        samples.sort_by_key(|&(gpu, host)| (host - began).as_nanos() as i128 - i128::from(gpu));
        Ok(samples[0])
    }
}
