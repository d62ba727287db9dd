//! What a kernel's argument block holds: the caller's parameters, then what the runtime adds.

use std::fmt;

use crate::budget::Budget;
use crate::error::{Result, excerpt, malformed, unsupported};
use crate::metadata;

/// A parameter that the kernel's source declares.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    name: Option<String>,
    offset: u32,
    size: u32,
    kind: ParameterKind,
}

/// What a [`Parameter`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParameterKind {
    /// A number or a structure, copied into the block.
    Value,
    /// An address in device or host memory.
    Buffer,
    /// An offset into dynamic group memory: OpenCL's `local` pointer.
    GroupPointer {
        /// The alignment that the offset needs.
        align: u32,
    },
    /// The address of an OpenCL image, sampler, pipe or device queue.
    Handle,
}

impl Parameter {
    /// Its name in the source, if the compiler kept that.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Where it starts in the argument block.
    pub fn offset(&self) -> u32 {
        self.offset
    }

    /// Its size in bytes.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// What it takes.
    pub fn kind(&self) -> ParameterKind {
        self.kind
    }
}

/// An argument that the compiler added and that whoever launches the kernel fills in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HiddenArgument {
    offset: u32,
    kind: Hidden,
}

impl HiddenArgument {
    /// Where it starts in the argument block.
    pub fn offset(self) -> u32 {
        self.offset
    }

    /// Its size in bytes, which its kind decides.
    pub fn size(self) -> u32 {
        match self.kind {
            Hidden::GroupSize(_) | Hidden::Remainder(_) | Hidden::GridDimensions => 2,
            Hidden::BlockCount(_) | Hidden::DynamicGroupSize => 4,
            Hidden::PrivateBase | Hidden::SharedBase => 4,
            Hidden::GlobalOffset(_) | Hidden::QueueAddress | Hidden::Service(_) => 8,
        }
    }

    /// What it holds.
    pub fn kind(self) -> Hidden {
        self.kind
    }
}

/// What a [`HiddenArgument`] holds. An axis is 0, 1 or 2 for x, y or z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Hidden {
    /// `u32`: whole workgroups along the axis, so the grid size over the workgroup size, rounded down.
    BlockCount(usize),
    /// `u16`: the workgroup size along the axis.
    GroupSize(usize),
    /// `u16`: the size of the partial last workgroup along the axis, or 0.
    Remainder(usize),
    /// `u64`: OpenCL's global offset along the axis, usually 0.
    GlobalOffset(usize),
    /// `u16`: how many dimensions the grid has.
    GridDimensions,
    /// `u32`: bytes of dynamic group memory.
    DynamicGroupSize,
    /// `u32`: the high half of the private aperture's base, as in the queue descriptor.
    PrivateBase,
    /// `u32`: the high half of the group aperture's base, as in the queue descriptor.
    SharedBase,
    /// `u64`: the address of the queue descriptor.
    QueueAddress,
    /// `u64`: the address through which the kernel reaches a service.
    Service(HostService),
}

/// Something that a kernel may expect of a language runtime on the host.
///
/// Being listed does not prove use: compilers list a service whenever they cannot rule it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HostService {
    /// Calls to the host, which HIP's `printf`, `assert` and `malloc` make.
    Hostcall,
    /// OpenCL's `printf` buffer.
    Printf,
    /// The heap behind `malloc` on the device.
    Heap,
    /// The queue for kernels that launch kernels.
    DefaultQueue,
    /// The completion of kernels that kernels launch.
    CompletionAction,
    /// Synchronisation of cooperative grids.
    MultigridSync,
    /// Running the code object's global constructors before any other kernel.
    Constructors,
}

impl fmt::Display for HostService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hostcall => "hostcall",
            Self::Printf => "printf",
            Self::Heap => "device heap",
            Self::DefaultQueue => "device-side queue",
            Self::CompletionAction => "device-side completion",
            Self::MultigridSync => "grid synchronisation",
            Self::Constructors => "global constructors",
        })
    }
}

/// Sorts a kernel's arguments into the two kinds, checking that each lies inside the block.
pub(crate) fn parse(
    kernel: &metadata::Kernel<'_>,
    budget: &mut Budget,
) -> Result<(Vec<Parameter>, Vec<HiddenArgument>)> {
    let (mut parameters, mut hidden) = (Vec::new(), Vec::new());
    let mut end = 0;
    for argument in &kernel.arguments {
        let (offset, size) = (argument.offset, argument.size);
        let which = || {
            let (kind, symbol) = (excerpt(argument.kind), excerpt(kernel.symbol));
            format!("`{kind}` argument at offset {offset} of `{symbol}`")
        };
        let bad = |why| malformed(format_args!("the {} {why}", which()));
        end = match offset.checked_add(size) {
            Some(next) if offset >= end && next <= kernel.kernarg_size => next,
            _ => return Err(bad("overlaps another or lies outside the argument block")),
        };
        match argument.kind.strip_prefix("hidden_") {
            Some("none") => {}
            Some(name) => {
                let kind = hidden_kind(name).ok_or_else(|| unsupported(which()))?;
                let argument = HiddenArgument { offset, kind };
                if argument.size() != size {
                    return Err(bad("has the wrong size"));
                }
                budget.push("the arguments", &mut hidden, argument)?;
            }
            None => {
                let parameter = Parameter {
                    name: argument.name.map(|name| budget.name(name)).transpose()?,
                    offset,
                    size,
                    kind: parameter_kind(argument).ok_or_else(|| unsupported(which()))?,
                };
                budget.push("the arguments", &mut parameters, parameter)?;
            }
        }
    }
    Ok((parameters, hidden))
}

fn parameter_kind(argument: &metadata::Argument<'_>) -> Option<ParameterKind> {
    let align = argument.pointee_align.unwrap_or(1);
    Some(match argument.kind {
        "by_value" => ParameterKind::Value,
        "global_buffer" => ParameterKind::Buffer,
        "dynamic_shared_pointer" if align.is_power_of_two() => {
            ParameterKind::GroupPointer { align }
        }
        "image" | "sampler" | "pipe" | "queue" => ParameterKind::Handle,
        _ => return None,
    })
}

fn hidden_kind(name: &str) -> Option<Hidden> {
    let with_axis = ["_x", "_y", "_z"]
        .iter()
        .enumerate()
        .find_map(|(axis, suffix)| Some((name.strip_suffix(suffix)?, Some(axis))));
    Some(match with_axis.unwrap_or((name, None)) {
        ("block_count", Some(axis)) => Hidden::BlockCount(axis),
        ("group_size", Some(axis)) => Hidden::GroupSize(axis),
        ("remainder", Some(axis)) => Hidden::Remainder(axis),
        ("global_offset", Some(axis)) => Hidden::GlobalOffset(axis),
        ("grid_dims", None) => Hidden::GridDimensions,
        ("dynamic_lds_size", None) => Hidden::DynamicGroupSize,
        ("private_base", None) => Hidden::PrivateBase,
        ("shared_base", None) => Hidden::SharedBase,
        ("queue_ptr", None) => Hidden::QueueAddress,
        ("hostcall_buffer", None) => Hidden::Service(HostService::Hostcall),
        ("printf_buffer", None) => Hidden::Service(HostService::Printf),
        ("heap_v1", None) => Hidden::Service(HostService::Heap),
        ("default_queue", None) => Hidden::Service(HostService::DefaultQueue),
        ("completion_action", None) => Hidden::Service(HostService::CompletionAction),
        ("multigrid_sync_arg", None) => Hidden::Service(HostService::MultigridSync),
        _ => return None,
    })
}
