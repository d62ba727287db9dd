//! A loaded kernel.

use crate::context::Current;
use crate::driver::{CUDA_ERROR_INVALID_VALUE, Handle, output};
use crate::error::{Error, PtxError};
use crate::gpu::Module;
use crate::ptx::limits::Reason;
use crate::ptx::paste::Pasted;
use crate::ptx::prologue::GridParameter;
use aql_packets::{DeviceAddress, KernelDispatch};
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fmt, hint, ptr};

/// The most work-items in a workgroup.
pub const MAX_WORKGROUP: u32 = 1024;
/// The most bytes of arguments that a kernel can take.
pub const MAX_ARGUMENT_SIZE: u32 = 32_764;

/// Kernel objects count up from here, and none is used twice. No address looks like one.
pub(crate) const FIRST_OBJECT: u64 = 0xA91C_0000_0000_0100;

const CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: i32 = 0;
const CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: i32 = 1;
pub(crate) const CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: i32 = 3;
const CU_FUNC_ATTRIBUTE_NUM_REGS: i32 = 4;
pub(crate) const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: i32 = 8;
/// Its height and depth follow.
const CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH: i32 = 11;
const CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: i32 = 14;
/// The first compute capability with clusters.
const CLUSTERS: u32 = 90;

/// What a kernel makes of a grid that is no multiple of its workgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ragged {
    /// It was written against `aql.h` or reads no id, so the last workgroup may be partial.
    Expected,
    /// It takes every workgroup to be whole, but its work-items seem not to depend on each other.
    /// Those beyond the grid do not run.
    Tolerated,
    /// Its work-items depend on each other, or it came as machine code and none can be kept back.
    Refused,
}

/// What a dispatch packet needs to know of a kernel. Clones are cheap.
#[derive(Clone)]
pub struct Kernel(pub(crate) Arc<Function>);

pub(crate) struct Function {
    pub(crate) handle: Handle,
    pub(crate) object: DeviceAddress,
    pub(crate) name: String,
    /// Without the one that the prologue adds.
    pub(crate) parameters: Vec<Range<u32>>,
    pub(crate) group_size: u32,
    /// The bytes of stack that each work-item needs.
    pub(crate) frame: u32,
    pub(crate) registers: u32,
    pub(crate) max_workgroup: u32,
    pub(crate) required_workgroup: Option<[u32; 3]>,
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) ragged: Ragged,
    pub(crate) has_prologue: bool,
    /// Whether it waits for the kernel before it by itself, and so may be launched early.
    pub(crate) waits: bool,
    /// Whether it may let the kernel after it start before it has ended.
    pub(crate) may_trigger: bool,
    pub(crate) may_print: bool,
    pub(crate) may_poll: bool,
    /// The most work-items of a launch that has ended quickly, since the last that may not have.
    pub(crate) brief_items: AtomicU64,
    pub(crate) may_use_globals: bool,
    /// Its file, if it can have a form for graphs.
    pub(crate) step_source: Option<Arc<str>>,
    /// That form, once a graph has needed it.
    pub(crate) step_form: OnceLock<Option<Box<StepForm>>>,
    pub(crate) problem: Option<PtxError>,
    /// Its form for the resident block. Made only once the device has had a resident queue.
    pub(crate) pasted: OnceLock<Result<Pasted, Reason>>,
    /// Whether a thread has been asked to set `pasted`.
    pub(crate) is_being_pasted: AtomicBool,
    /// Whether it compiled as part of the resident block, once that has been tried.
    pub(crate) linked: OnceLock<bool>,
    module: Arc<Module>,
}

/// A kernel as [`ptx::step`](crate::ptx::step) edits it. It is in a module of its own.
pub(crate) struct StepForm {
    pub(crate) function: Function,
    /// Whether it can be launched with spare blocks.
    pub(crate) can_be_free: bool,
}

impl Function {
    /// Finishes loading a kernel of `module`, and asks the driver about it. Left to its first
    /// launch, the loading would make that wait for every other queue's kernel.
    ///
    /// # Safety
    ///
    /// `handle` must be one of the module's functions.
    pub(crate) unsafe fn load(
        driver: &Current<'_>,
        module: &Arc<Module>,
        handle: Handle,
    ) -> Result<Self, Error> {
        static NEXT_OBJECT: AtomicU64 = AtomicU64::new(FIRST_OBJECT);
        let info = &module.gpu.info;
        let (mut name, mut parameters, mut cluster) = (ptr::null(), Vec::new(), [0; 3]);
        // SAFETY: the function is live, the pointers are to locals, and its name is a C string.
        unsafe {
            driver.cuFuncLoad(handle)?;
            driver.cuFuncGetName(&mut name, handle)?;
            let get = |which| {
                output(|value| driver.cuFuncGetAttribute(value, which, handle))
                    .map(|value| value as u32)
            };
            let group_size = get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
            let rest = info.group_size.saturating_sub(group_size) as i32;
            driver.cuFuncSetAttribute(
                handle,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                rest,
            )?;
            if info.capability >= CLUSTERS {
                driver.cuFuncSetAttribute(
                    handle,
                    CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                    1,
                )?;
                for (which, size) in (CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH..).zip(&mut cluster)
                {
                    *size = get(which)?;
                }
            }
            loop {
                let (mut offset, mut size) = (0, 0);
                match driver.cuFuncGetParamInfo(handle, parameters.len(), &mut offset, &mut size) {
                    Err(error) if error.code() == Some(CUDA_ERROR_INVALID_VALUE) => break,
                    answer => answer?,
                }
                parameters.push(offset as u32..(offset + size) as u32);
            }
            Ok(Self {
                handle,
                object: DeviceAddress::new(NEXT_OBJECT.fetch_add(1, Ordering::Relaxed)),
                name: CStr::from_ptr(name).to_string_lossy().into(),
                parameters,
                group_size,
                frame: get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
                registers: get(CU_FUNC_ATTRIBUTE_NUM_REGS)?,
                max_workgroup: get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
                required_workgroup: None,
                cluster: (cluster[0] != 0).then(|| cluster.map(|size| size.max(1))),
                ragged: Ragged::Refused,
                has_prologue: false,
                waits: false,
                may_trigger: true,
                may_print: true,
                may_poll: true,
                brief_items: AtomicU64::new(0),
                may_use_globals: true,
                step_source: None,
                step_form: OnceLock::new(),
                problem: None,
                pasted: OnceLock::new(),
                is_being_pasted: AtomicBool::new(false),
                linked: OnceLock::new(),
                module: module.clone(),
            })
        }
    }

    /// Its form for the resident block, or why it has none.
    pub(crate) fn pasted(&self) -> Result<&Pasted, Reason> {
        loop {
            match self.pasted.get() {
                Some(pasted) => return pasted.as_ref().map_err(|reason| *reason),
                // Only just after a load. A launch may not sleep.
                None if self.is_being_pasted.load(Ordering::Relaxed) => hint::spin_loop(),
                None => return Err("its device has no resident queue"),
            }
        }
    }
}

impl Kernel {
    /// Its name in the code.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The value for a packet's `kernel_object`. It stands for the kernel; it is not an address.
    pub fn object(&self) -> DeviceAddress {
        self.0.object
    }

    /// Where each parameter lies among the arguments.
    pub fn parameters(&self) -> &[Range<u32>] {
        &self.0.parameters
    }

    /// The size of the arguments. A resident queue reads them in aligned pieces of 16 bytes.
    pub fn argument_size(&self) -> u32 {
        self.0.parameters.last().map_or(0, |last| last.end)
    }

    /// The group memory that it declares, before any that a launch adds.
    pub fn group_size(&self) -> u32 {
        self.0.group_size
    }

    /// The most work-items that its launch bounds and its registers allow in a workgroup.
    pub fn max_workgroup_size(&self) -> u32 {
        self.0.max_workgroup
    }

    /// The only workgroup size that it runs with, if its PTX names one.
    pub fn required_workgroup_size(&self) -> Option<[u32; 3]> {
        self.0.required_workgroup
    }

    /// The workgroups in each of its clusters, if it was compiled for clusters of one size.
    pub fn required_cluster_size(&self) -> Option<[u32; 3]> {
        self.0.cluster
    }

    /// The most workgroups that a cooperative launch may have, if each has `size` work-items and the
    /// launch adds `group_memory` bytes.
    pub fn max_cooperative_workgroups(&self, size: u32, group_memory: u32) -> u32 {
        let bytes = self.group_size().saturating_add(group_memory);
        self.0
            .module
            .gpu
            .info
            .blocks_at_once(size, self.0.registers, bytes)
    }

    /// What it makes of a ragged grid.
    pub fn ragged(&self) -> Ragged {
        self.0.ragged
    }

    /// False only if it surely reaches no variable of its file, and no service such as `printf`. It is
    /// for the `aql` crate, and no part of the API.
    #[doc(hidden)]
    pub fn may_use_globals(&self) -> bool {
        self.0.may_use_globals
    }

    /// A pointer to each parameter that the driver knows of: those in `arguments`, and the prologue's.
    pub(crate) fn pointers(
        &self,
        arguments: *const u8,
        grid: &GridParameter,
    ) -> impl Iterator<Item = *mut c_void> {
        let own = self.parameters().iter();
        let own = own.map(move |bytes| arguments.wrapping_add(bytes.start as usize));
        let added = self.0.has_prologue.then_some(ptr::from_ref(grid).cast());
        own.chain(added).map(|pointer| pointer.cast_mut().cast())
    }

    /// Why it cannot run at all, if so. The other kernels of its file are not affected.
    pub fn problem(&self) -> Option<&PtxError> {
        self.0.problem.as_ref()
    }

    /// Says whether a resident queue can run `dispatch` of this kernel, once that
    /// [is prepared](Self::is_prepared). It only reads memory.
    ///
    /// # Errors
    ///
    /// The reason, such as "it uses `shfl.sync.idx.b32`". Until the device has had a resident queue,
    /// that is the reason for every kernel.
    #[inline]
    pub fn check_resident(&self, dispatch: &KernelDispatch) -> Result<(), &'static str> {
        self.0.pasted()?.needs.check(dispatch)?;
        match self.0.linked.get() {
            Some(false) => Err("it does not compile as part of the resident block"),
            _ => Ok(()),
        }
    }

    /// Whether a resident queue of its device has [prepared](crate::Queue::prepare) it, as one must
    /// before any runs it. It only reads memory.
    #[inline]
    pub fn is_prepared(&self) -> bool {
        self.0.linked.get() == Some(&true)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("name", &self.name())
            .field("object", &self.object())
            .field("parameters", &self.parameters())
            .finish_non_exhaustive()
    }
}
