//! Writing files, each whole or not at all.

use std::fs::{self, Metadata, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{AccessFlags, access};
use tempfile::NamedTempFile;

/// Fails if [`write`] is sure to, and changes nothing.
pub(crate) fn check(path: &Path) -> Result<()> {
    Draft::begin(path).map(drop).with_context(|| failed(path))
}

/// Gives each file its bytes. None is replaced until all of them are on the disk.
pub(crate) fn write<'a>(
    files: impl IntoIterator<Item = Result<(&'a Path, Vec<u8>)>>,
) -> Result<()> {
    let mut drafts = Vec::new();
    for file in files {
        let (path, bytes) = file?;
        let fill = || match Draft::begin(path)? {
            Some(draft) => draft.fill(&bytes).map(Some),
            None => Ok(fs::write(path, &bytes).map(|()| None)?),
        };
        drafts.extend(
            fill()
                .with_context(|| failed(path))?
                .map(|draft| (path, draft)),
        );
    }
    for (path, Draft { file, target }) in drafts {
        file.persist(target).with_context(|| failed(path))?;
    }
    Ok(())
}

fn failed(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// A file's new contents, beside it under another name.
struct Draft {
    file: NamedTempFile,
    target: PathBuf,
}

impl Draft {
    /// `None` for a device or a pipe, which has no contents to lose and must not be replaced.
    fn begin(path: &Path) -> Result<Option<Self>> {
        let old = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => Some(found?),
        };
        let ends_in_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if ends_in_slash || old.as_ref().is_some_and(Metadata::is_dir) {
            bail!("it is a folder");
        }
        if let Some(old) = &old {
            // Renaming would replace even a file that the user has protected.
            access(path, AccessFlags::W_OK)?;
            if !old.is_file() {
                return Ok(None);
            }
        }
        let mut target = path::absolute(path)?;
        while let Ok(link) = fs::read_link(&target) {
            target = target.with_file_name(link);
        }
        let folder = target.parent().context("it is a folder")?;
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        let file = tempfile::Builder::new()
            .prefix(".aqlbench-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)
            .context("its folder must take a new file")?;
        if let Some(old) = old {
            // Only root may give a file away, and others have no need to.
            let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
            file.as_file().set_permissions(old.permissions())?;
        }
        Ok(Some(Self { file, target }))
    }

    fn fill(self, bytes: &[u8]) -> Result<Self> {
        let mut file = self.file.as_file();
        file.write_all(bytes)?;
        file.sync_all()?;
        Ok(self)
    }
}
