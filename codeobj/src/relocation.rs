//! The places in an image that hold addresses.

use object::elf::{SHF_ALLOC, SHN_ABS, SHT_REL, SHT_RELR};
use object::read::elf::{Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, SymbolIndex};

use crate::budget::Budget;
use crate::elf::{Sections, Symbols};
use crate::error::{Error, Result, excerpt, malformed, unsupported};
use crate::image::Layout;

const R_AMDGPU_NONE: u32 = 0;
const R_AMDGPU_ABS32_LO: u32 = 1;
const R_AMDGPU_ABS32_HI: u32 = 2;
const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_ABS32: u32 = 6;
const R_AMDGPU_RELATIVE64: u32 = 13;

/// An address, or half of one, to be written into the image once its base is known.
#[derive(Clone)]
pub(crate) struct Relocation {
    offset: usize,
    value: u64,
    /// Whether `value` counts from the image's base.
    relative: bool,
    /// Which of the address's little-endian bytes are written.
    bytes: std::ops::Range<u8>,
}

impl Relocation {
    /// A pointer at `offset` in the image, to `target` in the image.
    pub(crate) fn pointer(offset: u64, target: u64) -> Self {
        Self {
            offset: offset as usize,
            value: target,
            relative: true,
            bytes: 0..8,
        }
    }

    pub(crate) fn apply(&self, image: &mut [u8], base: u64) {
        let address = self
            .value
            .wrapping_add(if self.relative { base } else { 0 });
        let bytes = &address.to_le_bytes()[self.bytes.start.into()..self.bytes.end.into()];
        image[self.offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// The dynamic relocations. Sections that are not loaded hold those the linker has already applied.
pub(crate) fn parse(
    sections: &Sections<'_>,
    file: &[u8],
    layout: &Layout,
    symbols: &Symbols<'_>,
    budget: &mut Budget,
) -> Result<Vec<Relocation>> {
    let mut relocations = Vec::new();
    let loaded = |flags: u64| flags & u64::from(SHF_ALLOC) != 0;
    for section in sections.iter().filter(|s| loaded(s.sh_flags(LE))) {
        if matches!(section.sh_type(LE), SHT_REL | SHT_RELR) {
            return Err(unsupported("packed relocations or ones without addends"));
        }
        let Some((entries, _)) = section.rela(LE, file).map_err(malformed)? else {
            continue;
        };
        budget.spend("the relocations", size_of_val(entries))?;
        for entry in entries {
            let kind = entry.r_type(LE, false);
            let bytes = match kind {
                R_AMDGPU_NONE => continue,
                R_AMDGPU_ABS32_LO | R_AMDGPU_ABS32 => 0..4,
                R_AMDGPU_ABS32_HI => 4..8,
                R_AMDGPU_ABS64 | R_AMDGPU_RELATIVE64 => 0..8,
                _ => return Err(unsupported(format!("relocation type {kind}"))),
            };
            let (symbol, relative) = match entry.symbol(LE, false) {
                _ if kind == R_AMDGPU_RELATIVE64 => (0, true),
                Some(index) => resolve(symbols, index)?,
                None => (0, false),
            };
            let offset = entry.r_offset(LE);
            if layout.segment(offset, bytes.len() as u64).is_none() {
                return Err(malformed("a relocation lies outside the image"));
            }
            let relocation = Relocation {
                offset: offset as usize,
                value: symbol.wrapping_add_signed(entry.r_addend(LE)),
                relative,
                bytes,
            };
            budget.push("the relocations", &mut relocations, relocation)?;
        }
    }
    Ok(relocations)
}

/// A symbol's value, and whether that counts from the image's base.
fn resolve(symbols: &Symbols<'_>, index: SymbolIndex) -> Result<(u64, bool)> {
    let symbol = symbols.symbol(index).map_err(malformed)?;
    if symbol.is_undefined(LE) {
        let name = symbols.symbol_name(LE, symbol).map_err(malformed)?;
        return Err(Error::UndefinedSymbol(excerpt(name)));
    }
    Ok((symbol.st_value(LE), symbol.st_shndx(LE) != SHN_ABS))
}
