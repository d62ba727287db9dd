//! What went wrong in set-up, and what to do about it.

use crate::{Fault, MemoryKind};
use nix::errno::Errno;
use std::path::{Path, PathBuf};
use std::{fmt, io};

/// The result of a set-up call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The causes that a program can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The machine has no AMD GPU.
    NoGpu,
    /// It has one, but the `amdgpu` driver is not loaded.
    DriverNotLoaded,
    /// The driver runs, but a device file is absent or barred, as in a container not given it.
    DeviceMissing,
    /// A device file belongs to a group that the process is not in.
    PermissionDenied {
        /// The file's numeric group id.
        group: Option<u32>,
    },
    /// The GPU is not one of gfx9 to gfx12.0, or the driver did not take it.
    UnsupportedGpu,
    /// The kernel is older than Linux 6.1.
    OldKernel,
    /// A visibility variable hides every GPU.
    Hidden,
    /// Another runtime has the driver in this process and cannot be joined, or it comes too late.
    RuntimeConflict,
    /// An allocation did not fit.
    OutOfMemory {
        /// What was asked for.
        kind: MemoryKind,
        /// How many bytes were asked for.
        requested: u64,
        /// An estimate of what was left, if one could be had.
        available: Option<u64>,
    },
    /// The driver ran out of queues, doorbells, events or memory of its own.
    Exhausted,
    /// This GPU, kernel or memory cannot do what was asked.
    Unsupported,
    /// An argument is out of range.
    InvalidInput,
    /// The GPU or queue is dead.
    Fault(Fault),
    /// The GPU did not finish in time.
    Timeout,
    /// Any other failure of a system call.
    Os,
}

/// A failed operation, with its path, errno and likely cure where there are such.
#[derive(Clone, Debug)]
pub struct Error(Box<Report>);

#[derive(Clone, Debug)]
struct Report {
    kind: ErrorKind,
    operation: &'static str,
    path: Option<PathBuf>,
    errno: Option<Errno>,
    cause: Option<String>,
    cure: Option<String>,
}

impl Error {
    /// The cause, for a program.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The step that failed; an ioctl goes by its name in `kfd_ioctl.h`.
    pub fn operation(&self) -> &'static str {
        self.0.operation
    }

    /// The file that the step used.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The error number from the kernel.
    pub fn errno(&self) -> Option<i32> {
        self.0.errno.map(|errno| errno as i32)
    }

    /// The cause in words, where more is known than the errno.
    pub fn cause(&self) -> Option<&str> {
        self.0.cause.as_deref()
    }

    /// What is likely to help.
    pub fn cure(&self) -> Option<&str> {
        self.0.cure.as_deref()
    }

    fn bare(kind: ErrorKind, operation: &'static str) -> Self {
        Self(Box::new(Report {
            kind,
            operation,
            path: None,
            errno: None,
            cause: None,
            cure: None,
        }))
    }

    pub(crate) fn new(kind: ErrorKind, operation: &'static str, cause: impl fmt::Display) -> Self {
        Self::bare(kind, operation).because(kind, cause)
    }

    pub(crate) fn invalid(operation: &'static str, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, operation, cause)
    }

    pub(crate) fn fault(operation: &'static str, fault: Fault) -> Self {
        Self::new(ErrorKind::Fault(fault), operation, fault).try_this(fault.cure())
    }

    pub(crate) fn os(operation: &'static str, errno: Errno) -> Self {
        let kind = match errno {
            Errno::ENOMEM | Errno::ENOSPC | Errno::EMFILE | Errno::ENFILE => ErrorKind::Exhausted,
            _ => ErrorKind::Os,
        };
        let mut error = Self::bare(kind, operation);
        error.0.errno = Some(errno);
        error.try_this("look for amdgpu's own message in the kernel log (dmesg)")
    }

    pub(crate) fn io(operation: &'static str, path: &Path, error: &io::Error) -> Self {
        let errno = error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw);
        Self::os(operation, errno).at(path)
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        self.0.errno == Some(errno)
    }

    pub(crate) fn os_error(&self) -> Option<Errno> {
        self.0.errno
    }

    pub(crate) fn during(mut self, operation: &'static str) -> Self {
        self.0.operation = operation;
        self
    }

    /// For an errno whose words would mislead.
    pub(crate) fn without_errno(mut self) -> Self {
        self.0.errno = None;
        self
    }

    pub(crate) fn at(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.path = Some(path.into());
        self
    }

    pub(crate) fn because(mut self, kind: ErrorKind, cause: impl fmt::Display) -> Self {
        self.0.kind = kind;
        self.0.cause = Some(cause.to_string());
        self
    }

    pub(crate) fn try_this(mut self, cure: impl Into<String>) -> Self {
        self.0.cure = Some(cure.into());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.operation())?;
        if let Some(path) = self.path() {
            write!(f, " on {}", path.display())?;
        }
        f.write_str(" failed")?;
        if let Some(errno) = self.0.errno {
            write!(f, " with {errno:?} ({})", errno.desc())?;
        }
        if let Some(cause) = self.cause() {
            write!(f, ": {cause}")?;
        }
        self.cure().map_or(Ok(()), |cure| write!(f, "; {cure}"))
    }
}

impl std::error::Error for Error {}
