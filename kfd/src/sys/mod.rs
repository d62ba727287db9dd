//! The one place where ioctls are made.

mod abi;
mod define;
#[cfg(test)]
mod headers;

pub(crate) use abi::*;

use crate::fork::Epoch;
use crate::{Error, Result};
use bytemuck::Pod;
use nix::errno::Errno;
use nix::libc;
use std::cell::Cell;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

/// The page size of the driver's interface.
pub(crate) const PAGE: usize = 4096;
pub(crate) const KFD_PATH: &str = "/dev/kfd";

/// The argument of an ioctl, which also names it.
pub(crate) trait Request: Pod {
    const NAME: &str;
    const CODE: u64;
}

/// A request that cannot harm this process's memory, whatever its fields hold.
pub(crate) trait Plain: Request {}

/// An open `/dev/kfd`.
#[derive(Debug)]
pub(crate) struct Driver {
    file: File,
    pub(crate) epoch: Epoch,
}

impl Driver {
    pub(crate) fn new(file: File) -> Self {
        let epoch = Epoch::now();
        Self { file, epoch }
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Makes a request and returns the driver's answer.
    pub(crate) fn call<R: Plain>(&self, mut request: R) -> Result<R> {
        // SAFETY: `Plain` says that any such request is harmless.
        unsafe { self.call_raw(&mut request) }.map(|()| request)
    }

    /// Makes a request, whose outputs are written back even if it fails.
    ///
    /// # Safety
    ///
    /// Whatever the request points at must be valid for as long as the driver will use it.
    pub(crate) unsafe fn call_raw<R: Request>(&self, request: &mut R) -> Result<()> {
        // SAFETY: the caller's promise; nothing trails the request.
        unsafe { self.call_with_tail(request, 0) }
    }

    /// Makes a request that `tail` more bytes follow.
    ///
    /// # Safety
    ///
    /// As for [`Self::call_raw`], and `request` must be valid for reading and writing all of them.
    pub(crate) unsafe fn call_with_tail<R: Request>(
        &self,
        request: *mut R,
        tail: usize,
    ) -> Result<()> {
        self.epoch.check(R::NAME)?;
        record(R::NAME);
        let code = R::CODE + ((tail as u64) << nix::sys::ioctl::SIZESHIFT);
        loop {
            // SAFETY: `code` holds the size of what `request` points at; the rest is the caller's.
            let status = unsafe { libc::ioctl(self.file.as_raw_fd(), code as _, request) };
            match Errno::result(status) {
                Ok(_) => return Ok(()),
                // The driver leaves its progress in the request: pages mapped, time left to wait.
                Err(Errno::EINTR | Errno::EAGAIN) => {}
                Err(errno) => return Err(Error::os(R::NAME, errno).at(KFD_PATH)),
            }
        }
    }
}

thread_local! {
    static TRACE: Cell<Option<*mut Vec<&'static str>>> = const { Cell::new(None) };
}

fn record(request: &'static str) {
    if let Some(requests) = TRACE.get() {
        // SAFETY: `trace` keeps the list alive, and off limits, while it is installed.
        unsafe { (*requests).push(request) };
    }
}

/// Runs `work`, and lists the ioctls that this crate made for it on this thread, under their names
/// in `kfd_ioctl.h`. A nested call keeps its ioctls to itself.
///
/// ```no_run
/// let (kfd, ioctls) = aql_kfd::trace(aql_kfd::Kfd::open);
/// assert_eq!(ioctls, ["GET_VERSION", "SET_XNACK_MODE"]);
/// ```
pub fn trace<T>(work: impl FnOnce() -> T) -> (T, Vec<&'static str>) {
    struct Restore(Option<*mut Vec<&'static str>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            TRACE.set(self.0);
        }
    }

    let mut requests = Vec::new();
    let restore = Restore(TRACE.replace(Some(&raw mut requests)));
    let result = work();
    drop(restore);
    (result, requests)
}
