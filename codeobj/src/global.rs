//! The variables that a code object exports.

use object::LittleEndian as LE;
use object::elf::{SHN_ABS, STT_OBJECT};
use object::read::elf::Sym;

use crate::budget::Budget;
use crate::elf::Symbols;
use crate::error::{Result, excerpt, malformed};
use crate::image::Layout;

/// A device global: a variable in the image that the host can find by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Global {
    name: String,
    offset: u64,
    size: u64,
    writable: bool,
}

impl Global {
    /// The symbol's name, mangled if the source is C++.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it starts in the image.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether it lies in a writable segment. The compiler may have copied the value of one that
    /// does not into the code.
    pub fn is_writable(&self) -> bool {
        self.writable
    }
}

/// Every exported data symbol, kernel descriptors included, sorted by name.
pub(crate) fn parse(
    symbols: &Symbols<'_>,
    layout: &Layout,
    budget: &mut Budget,
) -> Result<Vec<Global>> {
    let mut globals = Vec::new();
    for symbol in symbols
        .iter()
        .filter(|symbol| symbol.st_type() == STT_OBJECT)
    {
        if symbol.is_undefined(LE) || symbol.st_shndx(LE) == SHN_ABS {
            continue;
        }
        let name = symbols.symbol_name(LE, symbol).map_err(malformed)?;
        let bad = |why| malformed(format_args!("symbol `{}` {why}", excerpt(name)));
        let (offset, size) = (symbol.st_value(LE), symbol.st_size(LE));
        let segment = layout.segment(offset, size);
        let global = Global {
            name: budget.name(str::from_utf8(name).map_err(|_| bad("is not UTF-8"))?)?,
            offset,
            size,
            writable: segment
                .ok_or_else(|| bad("lies outside the image"))?
                .writable,
        };
        budget.push("the symbols", &mut globals, global)?;
    }
    globals.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(globals)
}

/// Looks a name up in what [`parse`] returned.
pub(crate) fn find<'a>(globals: &'a [Global], name: &str) -> Option<&'a Global> {
    let index = globals.binary_search_by_key(&name, Global::name).ok()?;
    Some(&globals[index])
}
