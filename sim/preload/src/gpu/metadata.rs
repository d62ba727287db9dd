//! Checks a dispatch against its kernel's metadata, which hardware never sees and compilers rely on.
//!
//! A loaded image still starts with its ELF header, note and dynamic symbols, so they are read
//! from there. A kernel in an image without them goes unchecked.

use bytemuck::Pod;
use serde::Deserialize;

use super::packet::Packet;
use super::vm::Vm;
use crate::host::Span;

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_NOTE: u32 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const NT_AMDGPU_METADATA: u32 = 32;
const EM_AMDGPU: u16 = 224;

#[derive(Deserialize)]
struct Note {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<Metadata>,
}

#[derive(Deserialize)]
pub(super) struct Metadata {
    #[serde(rename = ".symbol")]
    symbol: String,
    #[serde(rename = ".kernarg_segment_size", default)]
    pub(super) kernarg_size: u32,
    #[serde(rename = ".kernarg_segment_align")]
    kernarg_align: u64,
    #[serde(rename = ".max_flat_workgroup_size")]
    largest_workgroup: u64,
    #[serde(rename = ".uniform_work_group_size", default)]
    uniform_workgroups: u8,
    #[serde(rename = ".args", default)]
    arguments: Vec<Argument>,
}

#[derive(Deserialize)]
struct Argument {
    #[serde(rename = ".offset")]
    offset: usize,
    #[serde(rename = ".size")]
    size: usize,
    #[serde(rename = ".value_kind")]
    kind: Kind,
}

/// The hidden arguments whose value follows from the packet; the number is the axis.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(from = "String")]
enum Kind {
    BlockCount(usize),
    GroupSize(usize),
    Remainder(usize),
    GridDims,
    DynamicLdsSize,
    PrivateBase,
    SharedBase,
    QueuePtr,
    Other,
}

impl From<String> for Kind {
    fn from(name: String) -> Self {
        let name = name.strip_prefix("hidden_").unwrap_or_default();
        let axis = ["_x", "_y", "_z"]
            .iter()
            .enumerate()
            .find_map(|(axis, end)| Some((name.strip_suffix(end)?, axis)));
        match axis.unwrap_or((name, 0)) {
            ("block_count", axis) => Self::BlockCount(axis),
            ("group_size", axis) => Self::GroupSize(axis),
            ("remainder", axis) => Self::Remainder(axis),
            ("grid_dims", _) => Self::GridDims,
            ("dynamic_lds_size", _) => Self::DynamicLdsSize,
            ("private_base", _) => Self::PrivateBase,
            ("shared_base", _) => Self::SharedBase,
            ("queue_ptr", _) => Self::QueuePtr,
            _ => Self::Other,
        }
    }
}

/// Reads that stay inside an image.
struct Image(Span);

impl Image {
    fn get<T: Pod>(&self, offset: u64) -> Option<T> {
        (offset.checked_add(size_of::<T>() as u64)? <= self.0.len()).then(|| self.0.read(offset))
    }

    fn bytes(&self, offset: u64) -> impl Iterator<Item = u8> {
        (offset..).map_while(|offset| self.get(offset))
    }

    /// The type, address and size of each segment.
    fn segments(&self) -> impl Iterator<Item = (u32, u64, u64)> {
        let (table, count) = (
            self.get::<u64>(32).unwrap_or(0),
            self.get::<u16>(56).unwrap_or(0),
        );
        (0..count.into()).map_while(move |index: u64| {
            let [kind, _, address, _, _, size, _] =
                self.get::<[u64; 7]>(table.checked_add(index * 56)?)?;
            Some((kind as u32, address, size))
        })
    }

    fn symbol_at(&self, offset: u64) -> Option<Vec<u8>> {
        let (_, dynamic, size) = self.segments().find(|segment| segment.0 == PT_DYNAMIC)?;
        let entries =
            || (0..size / 16).map_while(|index| self.get::<[u64; 2]>(dynamic + index * 16));
        let table = |tag| {
            entries()
                .find(|entry| entry[0] == tag)
                .map(|entry| entry[1])
        };
        let (symbols, strings) = (table(DT_SYMTAB)?, table(DT_STRTAB)?);
        let symbols = (symbols..strings)
            .step_by(24)
            .map_while(|place| self.get::<[u64; 3]>(place));
        let name = symbols.into_iter().find(|symbol| symbol[1] == offset)?[0] & 0xffff_ffff;
        Some(
            self.bytes(strings + name)
                .take_while(|&byte| byte != 0)
                .collect(),
        )
    }

    fn note(&self) -> Option<Note> {
        let (_, mut place, size) = self.segments().find(|segment| segment.0 == PT_NOTE)?;
        let end = place.saturating_add(size);
        while place < end {
            let [name, len, kind] = self.get::<[u32; 3]>(place)?;
            let body = place + 12 + u64::from(name).next_multiple_of(4);
            if kind == NT_AMDGPU_METADATA {
                return rmp_serde::from_slice(
                    &self.bytes(body).take(len as usize).collect::<Vec<_>>(),
                )
                .ok();
            }
            place = body + u64::from(len).next_multiple_of(4);
        }
        None
    }
}

impl Metadata {
    /// That of the kernel whose descriptor is at `address`.
    pub(super) fn find(vm: &Vm, address: u64) -> Option<Self> {
        let (start, mapping) = vm.find(address)?;
        let (bytes, offset) = (mapping.bytes, address - start);
        let is_header = |&place: &u64| {
            bytes.read::<[u8; 4]>(place) == *b"\x7fELF"
                && bytes.read::<u16>(place + 18) == EM_AMDGPU
        };
        let base = (0..=offset / 256)
            .rev()
            .map(|step| step * 256)
            .take(1 << 18)
            .find(is_header)?;
        let image = Image(bytes.part(base, bytes.len() - base));
        let inside = |&(kind, start, size): &(u32, u64, u64)| {
            kind == PT_LOAD && (offset - base).wrapping_sub(start) < size
        };
        image.segments().find(inside)?;
        let Some(symbol) = image.symbol_at(offset - base) else {
            violation!(
                KernelObject,
                "the image around {address:#x} has no symbol there; segments load at p_vaddr, not p_offset"
            );
            return None;
        };
        image
            .note()?
            .kernels
            .into_iter()
            .find(|kernel| kernel.symbol.as_bytes() == symbol)
    }

    pub(super) fn check(&self, packet: &Packet, kernarg: &[u8], fixed_group_size: u32, queue: u64) {
        let name = &self.symbol;
        let (group, grid) = (
            packet.field::<[u16; 3]>(4).map(u64::from),
            packet.field::<[u32; 3]>(12).map(u64::from),
        );
        let fits = group.iter().product::<u64>() <= self.largest_workgroup;
        expect!(
            fits,
            Packet,
            "{name} was compiled for workgroups of at most {}, not {group:?}",
            self.largest_workgroup
        );
        let aligned = packet
            .field::<u64>(40)
            .is_multiple_of(self.kernarg_align.max(16));
        expect!(aligned, Packet, "the arguments of {name} are misaligned");
        // Such a kernel takes the count times the size for the whole grid, so they must cover it.
        let uniform = self.uniform_workgroups != 0;
        for argument in &self.arguments {
            let wanted = match argument.kind {
                Kind::BlockCount(axis) if uniform => grid[axis].div_ceil(group[axis]),
                Kind::Remainder(_) if uniform => 0,
                Kind::BlockCount(axis) => grid[axis] / group[axis],
                Kind::GroupSize(axis) => group[axis],
                Kind::Remainder(axis) => grid[axis] % group[axis],
                Kind::GridDims => packet.field::<u16>(2).into(),
                Kind::DynamicLdsSize => packet
                    .field::<u32>(28)
                    .saturating_sub(fixed_group_size)
                    .into(),
                Kind::SharedBase => 0x1_0000,
                Kind::PrivateBase => 0x2_0000,
                Kind::QueuePtr => queue,
                Kind::Other => continue,
            };
            let bytes = kernarg
                .iter()
                .skip(argument.offset)
                .take(argument.size.min(8));
            let found = bytes
                .rev()
                .fold(0, |value, &byte| value << 8 | u64::from(byte));
            expect!(
                found == wanted,
                HiddenArguments,
                "{name}: {:?} is {found}, but the packet implies {wanted}",
                argument.kind
            );
        }
    }
}
