//! The MessagePack notes in which the compiler describes its kernels.

use object::LittleEndian as LE;
use object::elf::PT_NOTE;
use object::read::elf::ProgramHeader;
use serde::Deserialize;

use crate::budget::Budget;
use crate::elf;
use crate::error::{Result, excerpt, malformed};

const NT_AMDGPU_METADATA: u32 = 32;
const WHAT: &str = "the kernel metadata";

/// Real metadata nests five deep, and the decoder recurses.
const MAX_DEPTH: usize = 32;

/// A bound on the memory that one byte of MessagePack takes when decoded: a format can be
/// written in 1 byte and takes 16, in a vector that needs three times its size while it grows.
const MAX_EXPANSION: u64 = 48;

#[derive(Deserialize)]
struct Note<'a> {
    #[serde(rename = "amdhsa.kernels", borrow)]
    kernels: Vec<Kernel<'a>>,
    #[serde(rename = "amdhsa.printf", default, borrow)]
    formats: Vec<&'a [u8]>,
}

#[derive(Deserialize)]
pub(crate) struct Kernel<'a> {
    #[serde(rename = ".symbol")]
    pub(crate) symbol: &'a str,
    #[serde(rename = ".kernarg_segment_size")]
    pub(crate) kernarg_size: u32,
    #[serde(rename = ".kernarg_segment_align")]
    pub(crate) kernarg_align: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub(crate) max_workgroup_size: u32,
    #[serde(rename = ".reqd_workgroup_size", default)]
    pub(crate) required_workgroup_size: Option<[u32; 3]>,
    #[serde(rename = ".uniform_work_group_size", default)]
    pub(crate) uniform_workgroups: u32,
    #[serde(rename = ".uses_dynamic_stack", default)]
    pub(crate) dynamic_stack: bool,
    #[serde(rename = ".kind", default)]
    pub(crate) kind: &'a str,
    #[serde(rename = ".args", default, borrow)]
    pub(crate) arguments: Vec<Argument<'a>>,
}

#[derive(Deserialize)]
pub(crate) struct Argument<'a> {
    #[serde(rename = ".offset")]
    pub(crate) offset: u32,
    #[serde(rename = ".size")]
    pub(crate) size: u32,
    #[serde(rename = ".value_kind")]
    pub(crate) kind: &'a str,
    #[serde(rename = ".name", default)]
    pub(crate) name: Option<&'a str>,
    #[serde(rename = ".pointee_align", default)]
    pub(crate) pointee_align: Option<u32>,
}

/// Calls `visit` for each kernel, and returns the `printf` formats. A code object linked from
/// several files has a note for each.
pub(crate) fn for_each_kernel(
    segments: &[elf::Segment],
    file: &[u8],
    budget: &mut Budget,
    mut visit: impl FnMut(&Kernel<'_>, &mut Budget) -> Result<()>,
) -> Result<Vec<Vec<u8>>> {
    let (mut described, mut formats) = (false, Vec::new());
    for segment in segments.iter().filter(|s| s.p_type(LE) == PT_NOTE) {
        let notes = segment.notes(LE, file).map_err(malformed)?;
        budget.spend(WHAT, segment.p_filesz(LE) as usize)?;
        for note in notes.into_iter().flatten() {
            let note = note.map_err(malformed)?;
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                described = true;
                let note = decode(note.desc(), budget)?;
                for kernel in &note.kernels {
                    visit(kernel, budget)?;
                }
                for format in note.formats {
                    budget.spend(WHAT, format.len())?;
                    budget.push(WHAT, &mut formats, format.to_vec())?;
                }
            }
        }
    }
    if !described {
        return Err(malformed("the code object has no metadata note"));
    }
    Ok(formats)
}

fn decode<'a>(note: &'a [u8], budget: &mut Budget) -> Result<Note<'a>> {
    if note.len() as u64 > budget.left() / MAX_EXPANSION {
        return Err(budget.exceeded(WHAT));
    }
    let mut decoder = rmp_serde::Deserializer::from_read_ref(note);
    decoder.set_max_depth(MAX_DEPTH);
    let Note { kernels, formats } = Note::deserialize(&mut decoder)
        .map_err(|error| malformed(format_args!("{WHAT}: {}", excerpt(error.to_string()))))?;
    let arguments: usize = kernels.iter().map(|k| k.arguments.capacity()).sum();
    budget.spend(WHAT, kernels.capacity() * size_of::<Kernel>())?;
    budget.spend(WHAT, arguments * size_of::<Argument>())?;
    budget.spend(WHAT, formats.capacity() * size_of::<&[u8]>())?;
    Ok(Note { kernels, formats })
}
