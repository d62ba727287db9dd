//! An ordinary user of HIP. The runtime's package has no headers, so the calls are declared here.

use crate::rig::Theirs;
use aql::{Agent, DeviceAddress};
use aql_codeobj::{Reader, Target};
use libloading::Library;
use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::LazyLock;

pub(crate) static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: HIP's initialisers are made to run in any process.
    unsafe { Library::new("libamdhip64.so.6") }.unwrap()
});

/// Calls a function of HIP's or ROCr's with arguments of the types given, and gives its status.
macro_rules! status {
    ($name:ident($($value:expr => $kind:ty),*)) => {
        // SAFETY: each use gives the types of the header, and valid arguments.
        unsafe {
            type Function = unsafe extern "C" fn($($kind),*) -> i32;
            $crate::hip::LIBRARY.get::<Function>(stringify!($name).as_bytes()).unwrap()($($value),*)
        }
    };
}
macro_rules! call {
    ($name:ident $arguments:tt) => {
        assert_eq!($crate::hip::status!($name $arguments), 0, stringify!($name))
    };
}
pub(crate) use {call, status};

pub(crate) fn start() -> i32 {
    status!(hipInit(0 => u32))
}

/// HIP's number for the agent's GPU.
pub(crate) fn device_of(agent: &Agent) -> i32 {
    let (id, mut device) = (CString::new(agent.pci_bus_id().unwrap()).unwrap(), -1);
    call!(hipDeviceGetByPCIBusId(&mut device => *mut i32, id.as_ptr() => *const i8));
    device
}

pub(crate) struct Hip {
    stream: usize,
    module: usize,
}

impl Hip {
    pub(crate) fn new(agent: &Agent) -> Self {
        let target: Target = agent.target().parse().unwrap();
        let code = Reader::new(aql_kernels::AMDGPU).select(target).unwrap();
        let (code, mut stream, mut module) = (code.leak()[0].as_bytes().as_ptr(), 0, 0);
        let device = device_of(agent);
        call!(hipSetDevice(device => i32));
        call!(hipStreamCreate(&mut stream => *mut usize));
        call!(hipModuleLoadData(&mut module => *mut usize, code => *const u8));
        Self { stream, module }
    }
}

impl Theirs for Hip {
    fn stream(&self) -> *mut c_void {
        self.stream as _
    }

    fn device_memory(&self, bytes: usize) -> DeviceAddress {
        let mut at = 0;
        call!(hipMalloc(&mut at => *mut u64, bytes => usize));
        DeviceAddress::new(at)
    }

    fn pinned_memory(&self, bytes: usize) -> DeviceAddress {
        const COHERENT: u32 = 0x4000_0000;
        let mut at = 0;
        call!(hipHostMalloc(&mut at => *mut u64, bytes => usize, COHERENT => u32));
        DeviceAddress::new(at)
    }

    fn launch(&self, kernel: &str, threads: u32, values: &[u64]) {
        let (name, mut function) = (CString::new(kernel).unwrap(), 0);
        let each = Vec::from_iter(values.iter().map(ptr::from_ref));
        call!(hipModuleGetFunction(
            &mut function => *mut usize, self.module => usize, name.as_ptr() => *const i8
        ));
        call!(hipModuleLaunchKernel(
            function => usize, 1 => u32, 1 => u32, 1 => u32, threads => u32, 1 => u32, 1 => u32,
            0 => u32, self.stream => usize, each.as_ptr() => *const *const u64, 0 => usize
        ));
    }

    fn query(&self) -> i32 {
        status!(hipStreamQuery(self.stream => usize))
    }
}
