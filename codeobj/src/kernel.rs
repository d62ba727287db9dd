//! One kernel: its descriptor and its metadata, checked against each other.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use crate::argument::ParameterKind;
use crate::budget::Budget;
use crate::error::{Result, excerpt, malformed};
use crate::extents::Extents;
use crate::image::Layout;
use crate::{Global, Hidden, HiddenArgument, HostService, Parameter, argument, global, metadata};

/// What a kernel's name gains to become the symbol of its descriptor.
pub(crate) const DESCRIPTOR_SUFFIX: &str = ".kd";

pub(crate) const DESCRIPTOR_SIZE: usize = 64;
const ENTRY_ALIGN: u64 = 256;
const MIN_KERNARG_ALIGN: u32 = 16;

// Bits of the descriptor's `kernel_code_properties`.
const DISPATCH_POINTER: u16 = 1 << 1;
const WAVE32: u16 = 1 << 10;
const DYNAMIC_STACK: u16 = 1 << 11;

/// The fields of LLVM's `kernel_descriptor_t` that matter to the host.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Descriptor {
    group_size: u32,
    private_size: u32,
    kernarg_size: u32,
    entry_distance: i64,
    /// The three `compute_pgm_rsrc` words: registers, float modes and the like.
    resources: [u8; 12],
    properties: u16,
    preloaded_arguments: u16,
}

impl Descriptor {
    fn decode(bytes: &[u8; DESCRIPTOR_SIZE]) -> Self {
        fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
            std::array::from_fn(|i| bytes[offset + i])
        }
        Self {
            group_size: u32::from_le_bytes(field(bytes, 0)),
            private_size: u32::from_le_bytes(field(bytes, 4)),
            kernarg_size: u32::from_le_bytes(field(bytes, 8)),
            entry_distance: i64::from_le_bytes(field(bytes, 16)),
            resources: field(bytes, 44),
            properties: u16::from_le_bytes(field(bytes, 56)),
            preloaded_arguments: u16::from_le_bytes(field(bytes, 58)),
        }
    }
}

/// What a launch has to know about a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    name: String,
    descriptor_offset: u64,
    descriptor: Descriptor,
    code: Range<u64>,
    kernarg_size: u32,
    kernarg_align: u32,
    max_workgroup_size: u32,
    required_workgroup_size: Option<[u32; 3]>,
    uniform_workgroups: bool,
    dynamic_stack: bool,
    parameters: Vec<Parameter>,
    hidden: Vec<HiddenArgument>,
    pub(crate) needs_constructors: bool,
}

impl Kernel {
    pub(crate) fn parse(
        metadata: &metadata::Kernel<'_>,
        symbols: &[Global],
        layout: &Layout,
        extents: &Extents,
        file: &[u8],
        budget: &mut Budget,
    ) -> Result<Self> {
        let symbol = metadata.symbol;
        let name = symbol.strip_suffix(DESCRIPTOR_SUFFIX).unwrap_or(symbol);
        let bad = |why| malformed(format_args!("kernel `{}` {why}", excerpt(name)));

        let offset = global::find(symbols, symbol).map(Global::offset);
        let offset = offset.ok_or_else(|| bad("has no exported descriptor"))?;
        let descriptor = match layout.read(file, offset) {
            Some(bytes) if offset.is_multiple_of(DESCRIPTOR_SIZE as u64) => {
                Descriptor::decode(bytes)
            }
            _ => return Err(bad("has a misplaced descriptor")),
        };
        let entry = offset.wrapping_add_signed(descriptor.entry_distance);
        let text = layout.segment(entry, 4);
        let text = text.filter(|text| text.executable && entry.is_multiple_of(ENTRY_ALIGN));
        let text = text.ok_or_else(|| bad("has a misplaced entry point"))?;
        let end = extents.find(entry).unwrap_or_else(|gap| gap).end;
        let kernarg_align = metadata.kernarg_align.max(MIN_KERNARG_ALIGN);
        if !kernarg_align.is_power_of_two() {
            return Err(bad("has an impossible argument alignment"));
        }

        let (parameters, hidden) = argument::parse(metadata, budget)?;
        Ok(Self {
            name: budget.name(name)?,
            descriptor_offset: offset,
            code: entry..end.min(text.image.end),
            // The descriptor may leave its size at 0.
            kernarg_size: metadata.kernarg_size.max(descriptor.kernarg_size),
            kernarg_align,
            max_workgroup_size: metadata.max_workgroup_size,
            required_workgroup_size: metadata.required_workgroup_size.filter(|&s| s != [0; 3]),
            uniform_workgroups: metadata.uniform_workgroups != 0,
            dynamic_stack: metadata.dynamic_stack || descriptor.properties & DYNAMIC_STACK != 0,
            descriptor,
            parameters,
            hidden,
            needs_constructors: false,
        })
    }

    /// Hashes all but the kernel's name and code. Gives `None` if what the kernel does also depends on
    /// its code object's metadata.
    pub(crate) fn hash_description(&self, hasher: &mut impl Hasher) -> Option<()> {
        let Descriptor {
            group_size,
            private_size,
            resources,
            properties,
            preloaded_arguments,
            ..
        } = self.descriptor;
        (group_size, private_size, self.dynamic_stack).hash(hasher);
        (resources, properties, preloaded_arguments).hash(hasher);
        (self.kernarg_size, &self.parameters, &self.hidden).hash(hasher);
        (self.max_workgroup_size, self.required_workgroup_size).hash(hasher);
        self.uniform_workgroups.hash(hasher);
        // Buffered `printf` keeps its formats in the code object's metadata.
        let prints = self.host_services().any(|it| it == HostService::Printf);
        (!prints).then_some(())
    }

    /// Whether an argument tells it the size or the place of dynamic group memory.
    pub(crate) fn lists_dynamic_group_memory(&self) -> bool {
        let is_size = |it: &HiddenArgument| it.kind() == Hidden::DynamicGroupSize;
        let is_place = |it: &Parameter| matches!(it.kind(), ParameterKind::GroupPointer { .. });
        self.hidden.iter().any(is_size) || self.parameters.iter().any(is_place)
    }

    /// The symbol's name, mangled if the source is C++.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where its descriptor is in the image. Add the image's base for a packet's `kernel_object`.
    pub fn descriptor_offset(&self) -> u64 {
        self.descriptor_offset
    }

    /// Where its own machine code is in the image. If its symbol has no size, as in some assembly,
    /// the range goes on to the next symbol that has one.
    pub fn code(&self) -> Range<u64> {
        self.code.clone()
    }

    /// The size of its argument block in bytes, hidden arguments included.
    pub fn kernarg_size(&self) -> u32 {
        self.kernarg_size
    }

    /// The alignment of its argument block: a power of two, and at least 16.
    pub fn kernarg_align(&self) -> u32 {
        self.kernarg_align
    }

    /// Bytes of group memory for each workgroup, before any that a launch adds.
    pub fn group_size(&self) -> u32 {
        self.descriptor.group_size
    }

    /// Bytes of private memory for each work-item, before any dynamic stack.
    pub fn private_size(&self) -> u32 {
        self.descriptor.private_size
    }

    /// Whether it needs more than [`private_size`](Self::private_size), by an amount that the
    /// compiler could not tell: it recurses, calls through a pointer or uses `alloca`.
    ///
    /// For version 4 the compiler also adds a guess to the private size, and may not say at all.
    pub fn uses_dynamic_stack(&self) -> bool {
        self.dynamic_stack
    }

    /// Whether it runs in waves of 32 work-items instead of 64.
    pub fn is_wave32(&self) -> bool {
        self.descriptor.properties & WAVE32 != 0
    }

    /// Its descriptor's `COMPUTE_PGM_RSRC1`, which says how many registers a wave takes.
    pub fn compute_resources(&self) -> u32 {
        u32::from_le_bytes(self.descriptor.resources.as_chunks().0[1])
    }

    /// Whether it is given the address of its dispatch packet, whose ring slot then has to stay
    /// unchanged until the kernel has finished.
    pub fn reads_dispatch_packet(&self) -> bool {
        self.descriptor.properties & DISPATCH_POINTER != 0
    }

    /// The most work-items that a workgroup may have.
    pub fn max_workgroup_size(&self) -> u32 {
        self.max_workgroup_size
    }

    /// The one workgroup size that it was compiled for, if there is one.
    pub fn required_workgroup_size(&self) -> Option<[u32; 3]> {
        self.required_workgroup_size
    }

    /// Whether the compiler assumed that the grid is a multiple of the workgroup, as it does for
    /// HIP. Version 4 does not say.
    pub fn needs_uniform_workgroups(&self) -> bool {
        self.uniform_workgroups
    }

    /// The parameters that its source declares, in order. None overlaps another argument.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// The hidden arguments that it may read. The rest of the argument block should be zero.
    pub fn hidden_arguments(&self) -> &[HiddenArgument] {
        &self.hidden
    }

    /// The services that it may expect of the host.
    pub fn host_services(&self) -> impl Iterator<Item = HostService> {
        let listed = self.hidden.iter().filter_map(|hidden| match hidden.kind() {
            Hidden::Service(service) => Some(service),
            _ => None,
        });
        listed.chain(self.needs_constructors.then_some(HostService::Constructors))
    }
}
