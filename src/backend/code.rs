//! What a back end says of a program that it has loaded.

use super::hidden::Hidden;
use super::residency::Cooperation;
use crate::error::{Cause, LaunchProblem, Result};
use crate::kinds::Parameter;
use aql_packets::{DeviceAddress, KernelDispatch, Scope};
use std::fmt::Debug;
use std::sync::Arc;

/// A loaded program.
pub(crate) struct Code {
    pub(crate) image: Box<dyn Image>,
    /// Each kernel by name, or why it cannot run here, which is reported when it is asked for.
    pub(crate) kernels: Vec<(Arc<str>, Result<KernelSpec, Cause>)>,
    /// Where source files have numbers: each file's own copy of each kernel, under its numbered name.
    pub(crate) copies: Vec<(Arc<str>, KernelCopy)>,
    pub(crate) globals: Vec<Global>,
}

/// One source file's copy of a kernel.
pub(crate) enum KernelCopy {
    /// It is at this position in [`Code::kernels`].
    Listed(usize),
    /// Another file's copy counts as the same, and is listed in its place.
    Unlisted(Result<Box<KernelSpec>, Cause>),
}

/// A variable of a loaded program.
#[derive(Debug)]
pub(crate) struct Global {
    pub(crate) name: Arc<str>,
    pub(crate) address: DeviceAddress,
    pub(crate) size: usize,
    pub(crate) writable: bool,
}

/// A program's code and variables on the device, given up on drop.
pub(crate) trait Image: Send + Sync {
    /// Copies out the bytes at `from`.
    ///
    /// # Safety
    ///
    /// They must lie within one of the program's variables, and nobody may be writing them.
    unsafe fn read(&self, from: DeviceAddress, to: &mut [u8]) -> Result<()>;

    /// Copies bytes in at `to`, so that any later launch sees them.
    ///
    /// # Safety
    ///
    /// They must lie within one of the program's variables, and nobody may be using them.
    unsafe fn write(&self, to: DeviceAddress, from: &[u8]) -> Result<()>;
}

/// What a kernel was compiled to expect of a grid that is no multiple of its workgroup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Workgroups {
    /// It knows that the last workgroup may be partial, and is told by how much.
    #[default]
    MayBePartial,
    /// It takes every workgroup to be whole, and is told so. Work-items beyond the grid still do
    /// not run, so the launch is refused if there are signs that the others depend on them.
    Whole,
}

/// What a back end says of a kernel.
#[derive(Debug, Default)]
pub(crate) struct KernelSpec {
    /// The packet's `kernel_object`.
    pub(crate) object: DeviceAddress,
    pub(crate) parameters: Vec<Parameter>,
    /// The whole argument block; whatever follows the parameters is zeroed.
    pub(crate) argument_size: u32,
    /// At most 256. Blocks get 16 unasked.
    pub(crate) argument_align: u32,
    pub(crate) hidden: Option<Hidden>,
    pub(crate) group_size: u32,
    pub(crate) uses_dynamic_group_memory: bool,
    pub(crate) uses_dynamic_stack: bool,
    /// False only if it surely reaches no variable of its module, and no host service.
    pub(crate) may_use_globals: bool,
    /// For each work-item, with any stack.
    pub(crate) private_size: u32,
    /// Whether its waves are half as wide as those that a queue's scratch is measured in.
    pub(crate) half_waves: bool,
    pub(crate) cooperation: Cooperation,
    /// Where there are any, they decide on cooperative launches too.
    pub(crate) rules: Option<Box<dyn LaunchRules>>,
    pub(crate) max_workgroup_size: u32,
    pub(crate) required_workgroup: Option<[u32; 3]>,
    pub(crate) workgroups: Workgroups,
    /// Whether a workgroup's id has only 16 bits along y and z.
    pub(crate) short_group_ids: bool,
    /// The least acquire after which no cache holds an argument block's earlier contents.
    pub(crate) argument_acquire: Option<Scope>,
}

/// The checks of a packet processor that is software, and has limits and options of its own. They
/// are part of a launch, so they only read memory.
pub(crate) trait LaunchRules: Debug + Send + Sync {
    /// Checks a grid, none of whose sizes is 0, and gives the packet's `reserved1` for the options.
    fn options(
        &self,
        items: [u32; 3],
        workgroup: [u32; 3],
        cluster: Option<[u32; 3]>,
        cooperative: bool,
    ) -> Result<u64, LaunchProblem>;

    /// As [`Kernel::max_cooperative_workgroups`](crate::Kernel::max_cooperative_workgroups).
    fn max_cooperative_workgroups(&self, size: u32, group_memory: u32) -> u32;

    /// Checks that a resident queue can run `packet`.
    fn check_resident(&self, packet: KernelDispatch) -> Result<(), LaunchProblem>;
}
