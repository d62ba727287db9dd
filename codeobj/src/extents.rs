//! Where a code object's functions and variables start and end.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{STT_FUNC, STT_OBJECT};
use object::read::elf::Sym;

use crate::budget::Budget;
use crate::elf::Symbols;
use crate::error::Error;

/// The symbols that have a size, exported or not, in ascending order.
#[derive(Clone)]
pub(crate) struct Extents(Vec<Range<u64>>);

impl Extents {
    pub(crate) fn parse(tables: [&Symbols<'_>; 2], budget: &mut Budget) -> Result<Self, Error> {
        let mut extents = Vec::new();
        for symbol in tables.into_iter().flat_map(Symbols::iter) {
            let (start, size) = (symbol.st_value(LE), symbol.st_size(LE));
            if matches!(symbol.st_type(), STT_FUNC | STT_OBJECT) && size > 0 {
                let extent = start..start.saturating_add(size);
                budget.push("the symbols", &mut extents, extent)?;
            }
        }
        extents.sort_unstable_by_key(|extent| (extent.start, extent.end));
        Ok(Self(extents))
    }

    /// The symbol that holds `offset`, or else the gap between symbols that does.
    pub(crate) fn find(&self, offset: u64) -> Result<Range<u64>, Range<u64>> {
        let after = self.0.partition_point(|extent| extent.start <= offset);
        let next = self.0.get(after).map_or(u64::MAX, |next| next.start);
        match self.0[..after].last() {
            Some(extent) if extent.contains(&offset) => Ok(extent.clone()),
            before => Err(before.map_or(0, |extent| extent.end)..next),
        }
    }
}
