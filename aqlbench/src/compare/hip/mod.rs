//! Launches through HIP at its quickest: a module function, packed arguments, a stream of its own.

mod workload;

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use anyhow::Result;

pub(super) use self::workload::HipWorkload;
use super::burst::{DispatchPath, Operands, POLLS};
use super::foreign::{functions, open};

const STREAM_NON_BLOCKING: u32 = 1;
const HOST_MALLOC_COHERENT: u32 = 0x4000_0000;
const LAUNCH_PARAM_BUFFER_POINTER: usize = 1;
const LAUNCH_PARAM_BUFFER_SIZE: usize = 2;
const LAUNCH_PARAM_END: usize = 3;

type Handle = *mut c_void;

functions! {
    Api:
    hipSetDevice(ordinal: u32);
    hipSetDeviceFlags(flags: u32);
    hipMalloc(memory: &mut Handle, bytes: usize);
    hipHostMalloc(memory: &mut Handle, bytes: usize, flags: u32);
    hipMemcpy(to: *mut u32, from: u64, bytes: usize, kind: u32);
    hipStreamCreateWithFlags(stream: &mut Handle, flags: u32);
    hipStreamSynchronize(stream: Handle);
    hipStreamBeginCapture(stream: Handle, mode: u32);
    hipStreamEndCapture(stream: Handle, graph: &mut Handle);
    hipGraphInstantiateWithFlags(executable: &mut Handle, graph: Handle, flags: u64);
    hipGraphLaunch(executable: Handle, stream: Handle);
    hipModuleLoadData(module: &mut Handle, code: *const u8);
    hipModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char);
    hipModuleLaunchKernel(
        function: Handle, groups_x: u32, groups_y: u32, groups_z: u32, x: u32, y: u32, z: u32,
        group_bytes: u32, stream: Handle, arguments: *mut Handle, extra: &[usize; 5]
    );
}

/// A stream, and the module whose kernels it runs.
struct Stream {
    api: Api,
    handle: Handle,
    module: Handle,
}

/// A launch but for its arguments.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    function: Handle,
    groups: u32,
    threads: u32,
    group_memory: u32,
}

impl Stream {
    /// Starts HIP on the GPU that it counts as `ordinal`, for the rest of the process.
    fn start(ordinal: u32, code: &'static [u8]) -> Result<Self> {
        let api = Api::load(open(&[
            "libamdhip64.so.7",
            "libamdhip64.so.6",
            "libamdhip64.so",
        ])?)?;
        let [mut handle, mut module] = [null_mut(); 2];
        // SAFETY: each call has the arguments that hip_runtime_api.h asks for.
        unsafe {
            api.hipSetDevice(ordinal)?;
            api.hipStreamCreateWithFlags(&mut handle, STREAM_NON_BLOCKING)?;
            api.hipModuleLoadData(&mut module, code.as_ptr())?;
        }
        Ok(Self {
            api,
            handle,
            module,
        })
    }

    fn function(&self, name: &CStr) -> Result<Handle> {
        let mut function = null_mut();
        // SAFETY: the module is never unloaded.
        unsafe { (self.api).hipModuleGetFunction(&mut function, self.module, name.as_ptr()) }?;
        Ok(function)
    }

    /// # Safety
    ///
    /// The kernel must be sound to run with these packed `arguments`.
    #[inline(always)]
    unsafe fn launch<T>(&self, call: Call, arguments: &[T]) -> Result<()> {
        let bytes = size_of_val(arguments);
        let (arguments, bytes) = (arguments.as_ptr() as usize, &raw const bytes as usize);
        let extra = [
            LAUNCH_PARAM_BUFFER_POINTER,
            arguments,
            LAUNCH_PARAM_BUFFER_SIZE,
            bytes,
            LAUNCH_PARAM_END,
        ];
        // SAFETY: HIP copies the arguments before it returns, and the caller vouches for them.
        unsafe {
            self.api.hipModuleLaunchKernel(
                call.function,
                call.groups,
                1,
                1,
                call.threads,
                1,
                1,
                call.group_memory,
                self.handle,
                null_mut(),
                &extra,
            )
        }
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.api.hipStreamSynchronize(self.handle) }
    }
}

pub(super) struct Hip {
    stream: Stream,
    add: Handle,
    spin_until: Handle,
    operands: &'static Operands,
    address: u64,
}

impl Hip {
    pub(super) fn start(ordinal: u32, code: &'static [u8]) -> Result<Self> {
        let (stream, mut memory) = (Stream::start(ordinal, code)?, null_mut());
        // SAFETY: the operands are never freed. They are page-aligned, zeroed before use, and made
        // of atomics.
        let operands = unsafe {
            (stream.api).hipHostMalloc(&mut memory, size_of::<Operands>(), HOST_MALLOC_COHERENT)?;
            memory.cast::<Operands>().write_bytes(0, 1);
            &*memory.cast()
        };
        Ok(Self {
            add: stream.function(c"vector_add")?,
            spin_until: stream.function(c"spin_until")?,
            stream,
            operands,
            address: memory as u64,
        })
    }

    #[inline(always)]
    fn launch(&self, function: Handle, arguments: &[u64]) -> Result<()> {
        let call = Call {
            function,
            groups: 1,
            threads: 1,
            group_memory: 0,
        };
        // SAFETY: the arguments point only into the operands.
        unsafe { self.stream.launch(call, arguments) }
    }
}

impl DispatchPath for Hip {
    fn operands(&self) -> &Operands {
        self.operands
    }

    fn hold(&mut self) -> Result<()> {
        self.launch(
            self.spin_until,
            &[self.address + Operands::RELEASE_FLAG, POLLS.into()],
        )
    }

    fn submit(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|index| {
            self.launch(self.add, &Operands::add_arguments(self.address, index))
        })
    }

    fn drain(&mut self) -> Result<()> {
        self.stream.synchronize()
    }
}
