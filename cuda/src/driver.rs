//! The entry points of the NVIDIA driver that this crate uses, found at run time.
//!
//! Public so that `aqlbench` can time CUDA's own launch path; no part of the stable interface.

#![allow(
    non_snake_case,
    missing_docs,
    clippy::missing_safety_doc,
    clippy::too_many_arguments
)]

use crate::error::Error;
use libloading::Library;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

const LIBRARY: &str = "libcuda.so.1";

pub(crate) const CUDA_ERROR_INVALID_VALUE: i32 = 1;
pub(crate) const CUDA_ERROR_OUT_OF_MEMORY: i32 = 2;
pub(crate) const CUDA_ERROR_OPERATING_SYSTEM: i32 = 304;
pub(crate) const CUDA_ERROR_NOT_READY: i32 = 600;
pub(crate) const CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED: i32 = 712;
pub(crate) const CU_EVENT_DISABLE_TIMING: u32 = 2;
pub(crate) const CU_LIMIT_STACK_SIZE: i32 = 0;

/// A context, module, function, stream, event, memory pool or graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[derive(Debug)]
#[repr(C)]
pub struct KernelNode {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub parameters: *mut *mut c_void,
    pub extra: *mut *mut c_void,
}

/// `CUlaunchConfig`.
#[derive(Debug)]
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(8))]
pub struct LaunchAttribute {
    pub id: u32,
    pub padding: u32,
    pub value: AttributeValue,
}

/// `CUlaunchAttributeValue`.
pub type AttributeValue = [u32; 16];

/// `CUgraphEdgeData`. The default has a node start when the one before has ended.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct EdgeData {
    pub from_port: u8,
    pub to_port: u8,
    pub kind: u8,
    pub reserved: [u8; 5],
}

const CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC: u8 = 1;
const CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC: u8 = 1;

impl EdgeData {
    /// A kernel starts when every block of the one before has run `griddepcontrol.launch_dependents`.
    pub const PROGRAMMATIC: Self = Self {
        from_port: CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
        to_port: 0,
        kind: CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC,
        reserved: [0; 5],
    };
}

/// `CUmemLocation`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Location {
    pub kind: u32,
    pub id: i32,
}

/// `CUmemPoolProps`.
#[derive(Debug, Default)]
#[repr(C)]
pub struct PoolProperties {
    pub allocation: u32,
    pub handles: u32,
    pub location: Location,
    pub rest: [u64; 9],
}

/// `CUmemAccessDesc`.
#[derive(Debug)]
#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: u32,
}

/// Declares the entry points. Each becomes a method that turns a failure into an [`Error`].
macro_rules! entry_points {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {
        /// The loaded driver.
        #[derive(Debug)]
        pub struct Driver {
            $($name: unsafe extern "C" fn($($kind),*) -> i32,)*
            describe: unsafe extern "C" fn(i32, *mut *const c_char) -> i32,
            _library: Library,
        }

        impl Driver {
            fn open() -> Result<Self, libloading::Error> {
                // SAFETY: the driver's initialisers may run at any time, and the signatures are
                // those of cuda.h. The library stays loaded as long as the pointers.
                unsafe {
                    let library = Library::new(LIBRARY)?;
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        describe: *library.get(b"cuGetErrorString")?,
                        _library: library,
                    })
                }
            }

            $(
                #[inline]
                pub unsafe fn $name(&self, $($argument: $kind),*) -> Result<(), Error> {
                    // SAFETY: the caller keeps the rules of this entry point.
                    match unsafe { (self.$name)($($argument),*) } {
                        0 => Ok(()),
                        code => Err(self.error(stringify!($name), code)),
                    }
                }
            )*
        }
    };
}

entry_points! {
    cuInit(flags: u32);
    cuDeviceGetCount(count: *mut i32);
    cuDeviceGet(device: *mut i32, ordinal: i32);
    cuDeviceGetName(name: *mut c_char, length: i32, device: i32);
    cuDeviceGetAttribute(value: *mut i32, attribute: i32, device: i32);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: i32);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
    cuDevicePrimaryCtxRelease_v2(device: i32);
    cuCtxCreate_v2(context: *mut Handle, flags: u32, device: i32);
    cuCtxDestroy_v2(context: Handle);
    cuCtxGetLimit(value: *mut usize, limit: i32);
    cuCtxSetLimit(limit: i32, value: usize);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxPopCurrent_v2(context: *mut Handle);
    cuStreamCreate(stream: *mut Handle, flags: u32);
    cuStreamDestroy_v2(stream: Handle);
    cuStreamQuery(stream: Handle);
    cuStreamSynchronize(stream: Handle);
    cuStreamIsCapturing(stream: Handle, status: *mut u32);
    cuThreadExchangeStreamCaptureMode(mode: *mut u32);
    cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    cuEventCreate(event: *mut Handle, flags: u32);
    cuEventDestroy_v2(event: Handle);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventQuery(event: Handle);
    cuEventSynchronize(event: Handle);
    cuMemPoolCreate(pool: *mut Handle, properties: *const PoolProperties);
    cuMemPoolDestroy(pool: Handle);
    cuMemPoolSetAccess(pool: Handle, access: *const Access, count: usize);
    cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, pool: Handle, stream: Handle);
    cuMemFreeAsync(address: u64, stream: Handle);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemHostAlloc(pointer: *mut *mut u8, bytes: usize, flags: u32);
    cuMemFreeHost(pointer: *mut u8);
    cuMemHostRegister_v2(pointer: *mut u8, bytes: usize, flags: u32);
    cuMemHostUnregister(pointer: *mut u8);
    cuMemHostGetDevicePointer_v2(address: *mut u64, pointer: *mut u8, flags: u32);
    cuPointerGetAttribute(value: *mut u64, attribute: u32, address: u64);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: Handle);
    cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: Handle);
    cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: Handle);
    cuMemsetD8Async(to: u64, value: u8, bytes: usize, stream: Handle);
    cuMemsetD32Async(to: u64, value: u32, words: usize, stream: Handle);
    cuModuleLoadDataEx(module: *mut Handle, image: *const c_char, count: u32, options: *const i32, values: *mut usize);
    cuModuleUnload(module: Handle);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuModuleGetGlobal_v2(address: *mut u64, bytes: *mut usize, module: Handle, name: *const c_char);
    cuModuleGetFunctionCount(count: *mut u32, module: Handle);
    cuModuleEnumerateFunctions(functions: *mut Handle, count: u32, module: Handle);
    cuFuncLoad(function: Handle);
    cuFuncGetName(name: *mut *const c_char, function: Handle);
    cuFuncGetParamInfo(function: Handle, index: usize, offset: *mut usize, size: *mut usize);
    cuFuncGetAttribute(value: *mut i32, attribute: i32, function: Handle);
    cuFuncSetAttribute(function: Handle, attribute: i32, value: i32);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut i32, function: Handle, threads: i32, shared: usize);
    cuLaunchKernel(function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void);
    cuLaunchKernelEx(config: *const LaunchConfig, function: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void);
    cuGraphCreate(graph: *mut Handle, flags: u32);
    cuGraphAddKernelNode(node: *mut Handle, graph: Handle, after: *const Handle, count: usize, launch: *const KernelNode);
    cuGraphAddDependencies_v2(graph: Handle, from: *const Handle, to: *const Handle, data: *const EdgeData, count: usize);
    cuGraphKernelNodeSetAttribute(node: Handle, attribute: u32, value: *const AttributeValue);
    cuGraphDestroy(graph: Handle);
    cuGraphExecKernelNodeSetParams(executable: Handle, node: Handle, launch: *const KernelNode);
    cuGraphExecDestroy(executable: Handle);
    cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    cuGraphUpload(executable: Handle, stream: Handle);
    cuGraphLaunch(executable: Handle, stream: Handle);
}

impl Driver {
    /// Loads and initialises the driver, once for the process.
    pub fn get() -> Result<&'static Self, Error> {
        static DRIVER: OnceLock<Result<Driver, Error>> = OnceLock::new();
        let load = || {
            let driver = Self::open().map_err(|cause| Error::NoDriver(cause.to_string()))?;
            // SAFETY: it takes no pointer.
            unsafe { driver.cuInit(0) }.map(|()| driver)
        };
        DRIVER.get_or_init(load).as_ref().map_err(Error::clone)
    }

    #[cold]
    fn error(&self, call: &'static str, code: i32) -> Error {
        let mut text = ptr::null();
        // SAFETY: on success the driver leaves a pointer to a static C string.
        let text = unsafe { ((self.describe)(code, &mut text) == 0).then(|| CStr::from_ptr(text)) };
        let description = text
            .and_then(|text| text.to_str().ok())
            .unwrap_or("unknown error");
        Error::Driver {
            call,
            code,
            description,
        }
    }
}

/// What `call` writes through the pointer that it is given.
pub fn output<T: Default>(call: impl FnOnce(*mut T) -> Result<(), Error>) -> Result<T, Error> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// Whether the work that a query asked about has finished.
pub(crate) fn finished(answer: Result<(), Error>) -> Result<bool, Error> {
    match answer {
        Err(error) if error.code() == Some(CUDA_ERROR_NOT_READY) => Ok(false),
        answer => answer.map(|()| true),
    }
}
