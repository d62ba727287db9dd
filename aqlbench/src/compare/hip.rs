//! Launches through HIP at its quickest: a module function, packed arguments, a stream of its own.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use anyhow::Result;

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
    hipHostMalloc(memory: &mut *mut Operands, bytes: usize, flags: u32);
    hipStreamCreateWithFlags(stream: &mut Handle, flags: u32);
    hipStreamSynchronize(stream: Handle);
    hipModuleLoadData(module: &mut Handle, code: *const u8);
    hipModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char);
    hipModuleLaunchKernel(
        function: Handle, groups_x: u32, groups_y: u32, groups_z: u32, x: u32, y: u32, z: u32,
        group_bytes: u32, stream: Handle, arguments: *mut Handle, extra: &[usize; 5]
    );
}

pub(super) struct Hip {
    api: Api,
    stream: Handle,
    add: Handle,
    spin_until: Handle,
    operands: &'static Operands,
    address: u64,
}

impl Hip {
    /// Starts HIP on the GPU that it counts as `ordinal`, for the rest of the process.
    pub(super) fn start(ordinal: u32, code: &'static [u8]) -> Result<Self> {
        let api = Api::load(open(&[
            "libamdhip64.so.7",
            "libamdhip64.so.6",
            "libamdhip64.so",
        ])?)?;
        let [mut stream, mut module, mut add, mut spin_until] = [null_mut(); 4];
        let mut operands = null_mut();
        // SAFETY: each call has the arguments that hip_runtime_api.h asks for, and nothing is ever
        // freed. The operands are page-aligned, zeroed before use, and made of atomics.
        unsafe {
            api.hipSetDevice(ordinal)?;
            api.hipHostMalloc(&mut operands, size_of::<Operands>(), HOST_MALLOC_COHERENT)?;
            operands.write_bytes(0, 1);
            api.hipStreamCreateWithFlags(&mut stream, STREAM_NON_BLOCKING)?;
            api.hipModuleLoadData(&mut module, code.as_ptr())?;
            api.hipModuleGetFunction(&mut add, module, c"vector_add".as_ptr())?;
            api.hipModuleGetFunction(&mut spin_until, module, c"spin_until".as_ptr())?;
            Ok(Self {
                api,
                stream,
                add,
                spin_until,
                operands: &*operands,
                address: operands as u64,
            })
        }
    }

    #[inline(always)]
    fn launch(&self, function: Handle, arguments: &[u64]) -> Result<()> {
        let bytes = size_of_val(arguments);
        let (arguments, bytes) = (arguments.as_ptr() as usize, &raw const bytes as usize);
        let extra = [
            LAUNCH_PARAM_BUFFER_POINTER,
            arguments,
            LAUNCH_PARAM_BUFFER_SIZE,
            bytes,
            LAUNCH_PARAM_END,
        ];
        // SAFETY: HIP copies the arguments before it returns, and they point only into the operands.
        unsafe {
            self.api.hipModuleLaunchKernel(
                function,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                self.stream,
                null_mut(),
                &extra,
            )
        }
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
        // SAFETY: the stream is live.
        unsafe { self.api.hipStreamSynchronize(self.stream) }
    }
}
