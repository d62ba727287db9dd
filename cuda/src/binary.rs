//! Cubins and fatbins: checking that they are whole, and finding the names of their variables.
//!
//! The driver takes them with no length, and has no call that lists variables.

#![forbid(unsafe_code)]

use crate::error::Error;
use object::LittleEndian;
use object::elf::{EM_CUDA, FileHeader64, STT_OBJECT};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader};

const FATBIN_MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
/// The type of some variables' symbols in a cubin.
const STT_CUDA_OBJECT: u8 = 13;

const DAMAGED: Error = Error::Binary("it is cut short or damaged");

/// A copy of a file that is aligned, since the driver reads it by words, and has one more zero at its
/// end, since CuPy takes a cubin for a C string and saves it without its last byte.
pub(crate) struct Image {
    padded: Vec<u8>,
    start: usize,
}

impl Image {
    pub(crate) fn new(file: &[u8]) -> Result<Self, Error> {
        let header = FileHeader64::<LittleEndian>::parse(file);
        let is_cubin = header.is_ok_and(|header| header.e_machine(LittleEndian) == EM_CUDA);
        if !is_cubin && !file.starts_with(&FATBIN_MAGIC) {
            return Err(Error::Binary(
                "it is neither; compile with `nvcc -cubin` or `nvcc -fatbin`",
            ));
        }
        let mut padded = Vec::<u8>::with_capacity(file.len() + 8);
        let start = padded.as_ptr().addr().wrapping_neg() % 8;
        padded.resize(start, 0);
        padded.extend_from_slice(file);
        padded.push(0);
        Ok(Self { padded, start })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.padded[self.start..]
    }

    /// The names that may be its variables. Those of a compressed part are not among them.
    pub(crate) fn variables(&self) -> Result<Vec<&str>, Error> {
        let image = self.bytes();
        if !image.starts_with(&FATBIN_MAGIC) {
            return variables_of_cubin(image).ok_or(DAMAGED);
        }
        let parts = parts_of_fatbin(image).ok_or(DAMAGED)?.into_iter();
        let mut names: Vec<_> = parts.filter_map(variables_of_cubin).flatten().collect();
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }
}

fn variables_of_cubin(image: &[u8]) -> Option<Vec<&str>> {
    let file = ElfFile64::<LittleEndian>::parse(image).ok()?;
    for segment in file.elf_program_headers() {
        segment.data(LittleEndian, image).ok()?;
    }
    // Sections of NVIDIA's own types may have a size and no bytes.
    let sections = file.elf_section_table().iter();
    for section in
        sections.filter(|section| section.sh_type(LittleEndian) < object::elf::SHT_LOPROC)
    {
        section.data(LittleEndian, image).ok()?;
    }
    let symbols = file.elf_symbol_table();
    let objects = symbols
        .iter()
        .filter(|symbol| matches!(symbol.st_type(), STT_OBJECT | STT_CUDA_OBJECT));
    let names = objects
        .filter_map(|symbol| str::from_utf8(symbols.symbol_name(LittleEndian, symbol).ok()?).ok());
    Some(names.filter(|name| !name.starts_with('.')).collect())
}

/// The file's header and each part's have the length of what follows them at byte 8.
fn parts_of_fatbin(image: &[u8]) -> Option<Vec<&[u8]>> {
    fn split(bytes: &[u8], header: usize) -> Option<(&[u8], &[u8])> {
        let length = u64::from_le_bytes(*bytes.get(..header)?.get(8..)?.first_chunk()?);
        bytes[header..].split_at_checked(length.try_into().ok()?)
    }
    let header = u16::from_le_bytes(*image.get(6..)?.first_chunk()?);
    let (mut rest, mut parts) = (split(image, header.into())?.0, Vec::new());
    while !rest.is_empty() {
        let header = u32::from_le_bytes(*rest.get(4..)?.first_chunk()?);
        let (part, after) = split(rest, header as usize)?;
        parts.push(part);
        rest = after;
    }
    Some(parts)
}
