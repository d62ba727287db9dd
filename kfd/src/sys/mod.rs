//! The one place where ioctls are made.

mod abi;
mod define;
#[cfg(test)]
mod headers;
mod trace;

pub(crate) use abi::*;
pub use trace::{Ioctl, observe, trace};

use crate::fork::Epoch;
use crate::{Error, Result};
use bytemuck::Pod;
use nix::errno::Errno;
use nix::libc;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use trace::record;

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
        record(Ioctl::Started(R::NAME));
        let code = R::CODE + ((tail as u64) << nix::sys::ioctl::SIZESHIFT);
        let result = loop {
            // SAFETY: `code` holds the size of what `request` points at; the rest is the caller's.
            let status = unsafe { libc::ioctl(self.file.as_raw_fd(), code as _, request) };
            match Errno::result(status) {
                // The driver leaves its progress in the request: pages mapped, time left to wait.
                Err(Errno::EINTR | Errno::EAGAIN) => {}
                result => break result,
            }
        };
        record(Ioctl::Ended(result.err().map(|errno| errno as i32)));
        (result.map(drop)).map_err(|errno| Error::os(R::NAME, errno).at(KFD_PATH))
    }
}
