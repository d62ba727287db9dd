//! Writing files, each whole or not at all.

use std::collections::HashSet;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{ErrorKind, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{
    Access, AtFlags, CWD, Mode, OFlags, StatxAttributes, StatxFlags, access, fcntl_getfl, statx,
};
use tempfile::NamedTempFile;

use crate::measure::interrupt;

/// Fails if [`write`] is sure to for one of `outputs`, or would replace another of them or one of
/// `inputs`. It changes nothing.
pub(crate) fn check<'a>(
    outputs: impl IntoIterator<Item = &'a Path>,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    // Some of them may be outputs that are yet to be written.
    let real = |path| fs::canonicalize(path).or_else(|_| in_real_folder(path));
    let inputs = inputs.into_iter().map(real);
    let mut taken: HashSet<_> = inputs.filter_map(Result::ok).collect();
    for path in outputs {
        let mut check = || {
            if let Destination::Draft(draft) = Destination::open(path)? {
                ensure!(
                    taken.insert(draft.target),
                    "the command names that file twice"
                );
            }
            Ok(())
        };
        check().with_context(|| failed(path))?;
    }
    Ok(())
}

/// Gives each file its bytes. None is replaced until all of them are on the disk, nor if the user
/// has asked to stop by then.
pub(crate) fn write<'a>(
    files: impl IntoIterator<Item = Result<(&'a Path, Vec<u8>)>>,
) -> Result<()> {
    let mut drafts = Vec::new();
    for file in files {
        let (path, bytes) = file?;
        let mut fill = || {
            match Destination::open(path)? {
                Destination::Draft(draft) => drafts.push((path, draft.fill(&bytes)?)),
                Destination::Descriptor(mut file) => file.write_all(&bytes)?,
                Destination::Direct => fs::write(path, &bytes)?,
            }
            anyhow::Ok(())
        };
        fill().with_context(|| failed(path))?;
        interrupt::check()?;
    }
    for (path, Draft { file, target }) in drafts {
        let renamed = file.persist(target).map_err(|refused| refused.error);
        renamed.with_context(|| failed(path))?;
    }
    Ok(())
}

fn failed(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Where the bytes for a path go.
enum Destination {
    Draft(Draft),
    /// One that the tool was given to write to. Opening its file again would empty it.
    Descriptor(File),
    /// A device or a pipe. Replacing it would cut off whoever holds it.
    Direct,
}

impl Destination {
    fn open(path: &Path) -> Result<Self> {
        let old = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => Some(found?),
        };
        let ends_in_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if ends_in_slash || old.as_ref().is_some_and(Metadata::is_dir) {
            bail!("it is a folder");
        }
        let mut target = in_real_folder(path)?;
        while let Ok(link) = fs::read_link(&target) {
            if let Some(file) = writable_descriptor(&target) {
                return Ok(Self::Descriptor(file));
            }
            target = in_real_folder(&target.with_file_name(link))?;
        }
        if let Some(old) = &old {
            // Renaming would replace even a file that the user has protected.
            access(path, Access::WRITE_OK)?;
            if !old.is_file() {
                return Ok(Self::Direct);
            }
        }
        Draft::begin(target, old).map(Self::Draft)
    }
}

/// A copy of the descriptor that `link` stands for, if it is one that is open for writing.
fn writable_descriptor(link: &Path) -> Option<File> {
    let name = link.strip_prefix(fs::canonicalize("/dev/fd").ok()?).ok()?;
    // SAFETY: it is open, since its link was just read, and no other thread closes any of the
    // descriptors that the tool was started with.
    let descriptor = unsafe { BorrowedFd::borrow_raw(name.to_str()?.parse().ok()?) };
    let flags = fcntl_getfl(descriptor).ok()?;
    let file = descriptor.try_clone_to_owned().ok()?.into();
    (flags.intersects(OFlags::WRONLY | OFlags::RDWR)).then_some(file)
}

/// `path`, with the links in all but its last part followed.
fn in_real_folder(path: &Path) -> Result<PathBuf> {
    let path = path::absolute(path)?;
    let (folder, name) = (path.parent().zip(path.file_name())).context("it is a folder")?;
    let missing = || format!("there is no folder {}", folder.display());
    Ok(folder.canonicalize().with_context(missing)?.join(name))
}

/// A file's new contents, beside it under another name.
struct Draft {
    file: NamedTempFile,
    target: PathBuf,
}

impl Draft {
    /// `old` describes what is at `target` now.
    fn begin(target: PathBuf, old: Option<Metadata>) -> Result<Self> {
        let folder = target.parent().context("it is a folder")?;
        // Nobody may open a private file's draft before that has its mode.
        let mode = if old.is_some() { 0o600 } else { 0o666 };
        let file = tempfile::Builder::new()
            .prefix(".aqlbench-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)
            .context("its folder must take a new file")?;
        if let Some(old) = old {
            const CURE: &str = "so it cannot be replaced in one step; work on a copy";
            let (user, folder) = (file.as_file().metadata()?.uid(), folder.metadata()?);
            let is_sticky = Mode::from_raw_mode(folder.mode()).contains(Mode::SVTX);
            ensure!(
                !is_sticky || [0, old.uid(), folder.uid()].contains(&user),
                "it is another user's, in a shared folder, {CURE}"
            );
            let about = statx(CWD, &target, AtFlags::empty(), StatxFlags::empty())?;
            let is_mounted = about.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
            ensure!(!is_mounted, "it is mounted by itself, {CURE}");
            // Only root may give a file away, but any member may leave it to its group.
            let _ = fchown(&file, None, Some(old.gid()));
            let _ = fchown(&file, Some(old.uid()), None);
            file.as_file().set_permissions(old.permissions())?;
        }
        Ok(Self { file, target })
    }

    fn fill(self, bytes: &[u8]) -> Result<Self> {
        let mut file = self.file.as_file();
        file.write_all(bytes)?;
        file.sync_all()?;
        Ok(self)
    }
}
