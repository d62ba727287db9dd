//! Clang's offload bundle: a table of files, one for each target.

use std::borrow::Cow;

use crate::budget::Budget;
use crate::cursor::{take, take_size};
use crate::error::{Error, Result, malformed};
use crate::{compression, elf, foreign};

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

/// Calls `visit` with the entries of each bundle in turn. A bare code object is a bundle of one.
pub(crate) fn for_each(
    file: &[u8],
    budget: &mut Budget,
    mut visit: impl FnMut(&[&[u8]], &mut Budget) -> Result<()>,
) -> Result<()> {
    if elf::is_code_object(file) {
        return visit(&[file], budget);
    }
    let mut rest = elf::embedded_bundles(file)?;
    if !rest.starts_with(MAGIC) && !rest.starts_with(compression::MAGIC) {
        return Err(foreign::refusal(rest).unwrap_or(Error::Unrecognized));
    }
    while !rest.is_empty() {
        let plain = match rest.starts_with(compression::MAGIC) {
            true => Cow::Owned(compression::decompress(&mut rest, budget)?),
            false => Cow::Borrowed(rest),
        };
        let (entries, length) = read_table(&plain, budget)?;
        visit(&entries, budget)?;
        if let Cow::Borrowed(plain) = plain {
            rest = &plain[length..];
        }
        // The linker aligns each bundle with zeros.
        rest = &rest[rest.iter().take_while(|&&byte| byte == 0).count()..];
    }
    Ok(())
}

/// The entries of the plain bundle that `bytes` starts with, and the length of that bundle.
fn read_table<'a>(bytes: &'a [u8], budget: &mut Budget) -> Result<(Vec<&'a [u8]>, usize)> {
    let table = bytes.strip_prefix(MAGIC);
    let mut table = table.ok_or_else(|| malformed("expected the start of a bundle"))?;
    let mut entries = Vec::new();
    let mut length = 0;
    for _ in 0..take_size::<8>(&mut table)? {
        let offset = take_size::<8>(&mut table)?;
        let size = take_size::<8>(&mut table)?;
        // The id names the target, but the code object's own header is what counts.
        let id_length = take_size::<8>(&mut table)?;
        take(&mut table, id_length)?;

        let entry = bytes.get(offset..).and_then(|tail| tail.get(..size));
        let entry = entry.ok_or_else(|| malformed("an entry lies outside its bundle"))?;
        length = length.max(offset + size);
        if !entry.is_empty() {
            budget.push("the bundle's table", &mut entries, entry)?;
        }
    }
    Ok((entries, length.max(bytes.len() - table.len())))
}
