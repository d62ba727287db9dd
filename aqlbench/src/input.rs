//! Reading the files that a user names.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use memmap2::Mmap;

/// The largest file that is taken for some purpose.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit {
    pub(crate) bytes: u64,
    /// Completes "it is larger than 64 MiB, …".
    pub(crate) reason: &'static str,
}

impl Limit {
    pub(crate) const CODE: Self = Self {
        bytes: 8 << 30,
        reason: "the limit for GPU code",
    };

    const PTX: Self = Self {
        bytes: 1 << 30,
        reason: "the limit for PTX",
    };

    fn check(self, len: u64) -> Result<()> {
        let (bytes, reason) = (HumanBytes(self.bytes), self.reason);
        ensure!(len <= self.bytes, "it is larger than {bytes}, {reason}");
        Ok(())
    }
}

/// The contents of a file or a pipe. They are mapped, so only the parts that are looked at cost time
/// and memory: a library can be gigabytes, and a wrong file shows in its first bytes.
pub(crate) fn map(path: &Path, limit: Limit) -> Result<Mmap> {
    let map = || {
        let mut file = File::open(path)?;
        let found = file.metadata()?;
        ensure!(
            !found.file_type().is_char_device(),
            "it is a device, not a file"
        );
        // A pipe has no length and cannot be mapped. Nor can what is in /proc.
        if !found.is_file() || found.len() == 0 {
            const COPYING: &str = "a pipe is copied to TMPDIR first";
            ensure!(!found.is_dir(), "it is a folder");
            let mut copy = tempfile::tempfile().context(COPYING)?;
            io::copy(&mut file.take(limit.bytes.saturating_add(1)), &mut copy).context(COPYING)?;
            file = copy;
        }
        limit.check(file.metadata()?.len())?;
        // SAFETY: as with any program or library that is loaded, the user must not change the file
        // meanwhile. It is unmapped before a kernel runs, and our own output replaces files whole.
        Ok(unsafe { Mmap::map(&file) }?)
    };
    map().with_context(|| format!("cannot read {}", path.display()))
}

/// A byte order mark, as editors and PowerShell write, overrides the encoding.
pub(crate) fn text(file: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(file).0
}

/// Enough of the [`text`] to tell a wrong file by.
pub(crate) fn start_of_text(file: &[u8]) -> Cow<'_, str> {
    text(&file[..file.len().min(1 << 20)])
}

/// The text of `file`, if it is PTX. Any other file shows by its start, and is not read to its end.
pub(crate) fn ptx(file: &[u8]) -> Result<Option<Cow<'_, str>>> {
    let start = start_of_text(file);
    let mut words = start.split_whitespace().take_while(|it| !it.contains('\0'));
    if !words.any(|word| word == ".version") {
        return Ok(None);
    }
    Limit::PTX.check(file.len() as u64)?;
    Ok(Some(text(file)))
}
