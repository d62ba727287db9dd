//! The contents of the files that a user names.

use std::fs::{self, File};
use std::ops::Deref;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;

/// Reads a file or a pipe, but not a device, which might never end.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        ensure!(
            !fs::metadata(path)?.file_type().is_char_device(),
            "it is a device, not a file"
        );
        Ok(fs::read(path)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The contents of a file of GPU code. A library can be gigabytes, of which one GPU needs a part, so
/// a plain file is mapped and not read.
pub(crate) fn map(path: &Path) -> Result<Box<dyn Deref<Target = [u8]>>> {
    if !path.is_file() {
        return Ok(Box::new(read(path)?));
    }
    // SAFETY: as with any program or library that is loaded, the user must not change the file
    // meanwhile. It is unmapped before a kernel runs.
    let mapped = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
    Ok(Box::new(mapped.with_context(|| {
        format!("cannot read {}", path.display())
    })?))
}
