//! The variables that a code object exports.

use object::LittleEndian as LE;
use object::elf::{SHN_ABS, STT_OBJECT};
use object::read::elf::Sym;

use crate::budget::Budget;
use crate::elf::Symbols;
use crate::error::{Result, excerpt, malformed};
use crate::image::Layout;

/// Clang gives every HIP source file a symbol with this prefix.
const HIP_MARKER: &str = "__hip_cuid_";
/// The suffix of the symbol that holds a `__managed__` variable's data.
const MANAGED_SUFFIX: &str = ".managed";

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

    /// Whether the host may write it: it lies in a writable segment, or is HIP's `__constant__`.
    /// The compiler may have copied the value of any other into the code.
    ///
    /// A HIP variable declared `const` looks the same as a `__constant__` one, and may have been
    /// copied too.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Whether it is the byte that marks a HIP source file, which no kernel uses.
    pub(crate) fn is_hip_marker(&self) -> bool {
        self.name.starts_with(HIP_MARKER)
    }

    /// Whether it is one of the empty objects behind `threadIdx.x` and its like, which unoptimised
    /// code refers to.
    fn is_hip_coordinate(&self) -> bool {
        const BUILT_IN: [&str; 4] = ["threadIdx", "blockIdx", "blockDim", "gridDim"];
        let name = self.name();
        self.size == 1 && (name.starts_with("_ZN17__HIP_Coordinates") || BUILT_IN.contains(&name))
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
    if globals.iter().any(Global::is_hip_marker) {
        for global in &mut globals {
            global.writable |= !global.is_hip_coordinate();
        }
    }
    Ok(globals)
}

/// A `__managed__` variable is a null pointer under its own name, and data under another. This makes
/// its name stand for the data, and calls `point` with the offsets of the pointer and of the data.
pub(crate) fn resolve_managed(
    globals: &mut [Global],
    mut point: impl FnMut(u64, u64) -> Result<()>,
) -> Result<()> {
    for data in 0..globals.len() {
        let name = globals[data].name.strip_suffix(MANAGED_SUFFIX);
        let pointer = name.and_then(|name| position(globals, name));
        if let Some(pointer) = pointer.filter(|&at| globals[at].size == size_of::<u64>() as u64) {
            let Global { offset, size, .. } = globals[data];
            point(globals[pointer].offset, offset)?;
            (globals[pointer].offset, globals[pointer].size) = (offset, size);
        }
    }
    Ok(())
}

/// Looks a name up in what [`parse`] returned.
pub(crate) fn find<'a>(globals: &'a [Global], name: &str) -> Option<&'a Global> {
    position(globals, name).map(|at| &globals[at])
}

fn position(globals: &[Global], name: &str) -> Option<usize> {
    globals.binary_search_by_key(&name, Global::name).ok()
}
