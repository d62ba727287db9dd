//! An ordinary user of CUDA's driver.

use crate::rig::Theirs;
use aql::{Agent, DeviceAddress};
use aql_cuda::driver::{Handle, output};
use aql_cuda::{Context, Current, Error};
use std::ffi::c_void;
use std::ptr;

pub(crate) struct Cuda {
    driver: Current<'static>,
    stream: Handle,
    module: Handle,
}

impl Cuda {
    pub(crate) fn new(agent: &Agent) -> Self {
        let context = Context::new(agent.selector().ordinal().unwrap()).unwrap();
        let driver = Box::leak(Box::new(context)).enter().unwrap();
        let module = driver.load(aql_kernels::PTX).unwrap();
        for kernel in ["fill", "scale_add", "spin_until"] {
            // SAFETY: the module is loaded. A kernel's first launch would wait for running ones.
            unsafe { driver.cuFuncLoad(driver.function(module, kernel).unwrap()) }.unwrap();
        }
        Self {
            stream: driver.stream().unwrap(),
            module,
            driver,
        }
    }
}

impl Theirs for Cuda {
    fn stream(&self) -> *mut c_void {
        self.stream.0 as _
    }

    fn device_memory(&self, bytes: usize) -> DeviceAddress {
        // SAFETY: the pointer is to a local.
        DeviceAddress::new(output(|at| unsafe { self.driver.cuMemAlloc_v2(at, bytes) }).unwrap())
    }

    fn pinned_memory(&self, bytes: usize) -> DeviceAddress {
        let mut at = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { self.driver.cuMemHostAlloc(&mut at, bytes, 0) }.unwrap();
        DeviceAddress::from_ptr(at)
    }

    fn launch(&self, kernel: &str, threads: u32, values: &[u64]) {
        let mut each = Vec::from_iter(values.iter().map(ptr::from_ref));
        let (each, extra) = (each.as_mut_ptr().cast(), ptr::null_mut());
        // SAFETY: the test kernels do what their descriptions say.
        unsafe {
            let kernel = self.driver.function(self.module, kernel).unwrap();
            (self.driver).cuLaunchKernel(
                kernel,
                1,
                1,
                1,
                threads,
                1,
                1,
                0,
                self.stream,
                each,
                extra,
            )
        }
        .unwrap();
    }

    fn query(&self) -> i32 {
        // SAFETY: the stream is live.
        match unsafe { self.driver.cuStreamQuery(self.stream) } {
            Ok(()) => 0,
            Err(Error::Driver { code, .. }) => code,
            Err(error) => panic!("{error}"),
        }
    }
}
