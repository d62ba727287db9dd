//! Ranges of the process's addresses.
//!
//! The driver never picks a GPU address. Using the CPU's, and keeping them reserved even for memory
//! that the CPU cannot touch, gives one address space in which nothing collides.

use crate::fork::Epoch;
use crate::sys::PAGE;
use crate::{Error, ErrorKind, Result};
use aql_packets::DeviceAddress;
use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};
use std::ffi::c_void;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

/// Aligning to this lets the GPU use its large pages.
const LARGE_PAGE: usize = 2 << 20;

#[derive(Debug)]
pub(crate) struct Mapping {
    /// The whole reservation. A guard page at its end makes a kernel's overrun fault.
    base: NonNull<c_void>,
    length: usize,
    start: NonNull<c_void>,
    size: NonZeroUsize,
    epoch: Epoch,
}

// SAFETY: it owns a range of addresses, and never accesses what is there.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Reserves `size` bytes, rounded up to at least one page.
    pub(crate) fn reserve(size: usize) -> Result<Self> {
        let failed = |errno| explain_limit(Error::os("mmap", errno).try_this("check `ulimit -v`"));
        let alignment = if size < LARGE_PAGE { PAGE } else { LARGE_PAGE };
        let size = size
            .max(1)
            .checked_next_multiple_of(PAGE)
            .and_then(NonZeroUsize::new);
        let (size, length) = (size.zip(size.and_then(|size| size.checked_add(alignment))))
            .ok_or_else(|| failed(Errno::ENOMEM))?;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: the kernel picks addresses that are not in use.
        let base = unsafe { mman::mmap_anonymous(None, length, ProtFlags::PROT_NONE, flags) };
        let base = base.map_err(failed)?;
        let padding = base.addr().get().wrapping_neg() % alignment;
        Ok(Self {
            base,
            length: length.get(),
            // SAFETY: the padding is less than the `alignment` bytes that were added.
            start: unsafe { base.byte_add(padding) },
            size,
            epoch: Epoch::now(),
        })
    }

    /// Puts the device memory at `offset` in `file` over the reservation.
    pub(crate) fn attach(&mut self, file: BorrowedFd, offset: u64, accessible: bool) -> Result<()> {
        let protection = match accessible {
            true => ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
            false => ProtFlags::PROT_NONE,
        };
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED;
        // A doorbell's offset has its top bits set: the driver wants the bit pattern.
        let (at, offset) = (Some(self.start.addr()), offset as i64);
        // SAFETY: only this reservation is replaced, and nothing is in it yet.
        while let Err(errno) = unsafe { mman::mmap(at, self.size, protection, flags, file, offset) }
        {
            if errno != Errno::EINTR {
                return Err(explain_limit(Error::os("mmap", errno)));
            }
        }
        // SAFETY: the advice changes nothing in this process. A child would otherwise keep the
        // memory alive, and could write to the parent's queues.
        unsafe { mman::madvise(self.base, self.length, MmapAdvise::MADV_DONTFORK) }
            .map_err(|errno| explain_limit(Error::os("madvise", errno)))
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start.cast()
    }

    pub(crate) fn address(&self) -> DeviceAddress {
        DeviceAddress::from_ptr(self.start.as_ptr())
    }

    pub(crate) fn size(&self) -> usize {
        self.size.get()
    }
}

/// Says so if `error` comes of the limit on a process's mappings, which has no errno of its own.
pub(super) fn explain_limit(error: Error) -> Error {
    /// What the failed call had mapped has been given back by now.
    const SLACK: usize = 8;
    let reached = || {
        let limit = fs::read_to_string("/proc/sys/vm/max_map_count").ok()?;
        let limit: usize = limit.trim().parse().ok()?;
        let mappings = BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n');
        (mappings.map_while(io::Result::ok).count() + SLACK >= limit).then_some(limit)
    };
    match (error.is(Errno::ENOMEM) || error.is(Errno::EAGAIN)).then(reached) {
        Some(Some(limit)) => {
            let cause =
                format!("the process has the {limit} mappings that vm.max_map_count allows");
            (error.because(ErrorKind::Exhausted, cause).without_errno())
                .try_this("take small buffers from a pool, which is one allocation, or raise that limit with sysctl")
        }
        _ => error,
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if !self.epoch.is_inherited() {
            // SAFETY: the range is this value's own, and its users are gone.
            let _ = unsafe { mman::munmap(self.base, self.length) };
        }
    }
}
