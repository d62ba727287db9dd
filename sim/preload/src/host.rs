//! Raw memory and clocks of the machine underneath.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{fs, ptr};

use bytemuck::Pod;

use crate::log::{Errno, Result};

pub(crate) const PAGE: u64 = 4096;
/// The rate of the simulated GPUs' clock.
pub(crate) const GPU_KHZ: u64 = 100_000;

/// Bytes that the program may be reading and writing too.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    start: u64,
    len: u64,
}

impl Span {
    /// # Safety
    /// The bytes must be mapped for as long as the span, or any part of it, is used.
    pub(crate) unsafe fn new(start: u64, len: u64) -> Self {
        Self { start, len }
    }

    pub(crate) fn start(self) -> u64 {
        self.start
    }

    pub(crate) fn len(self) -> u64 {
        self.len
    }

    pub(crate) fn range(self) -> Range<u64> {
        self.start..self.start + self.len
    }

    pub(crate) fn part(self, offset: u64, len: u64) -> Self {
        assert!(offset + len <= self.len);
        Self {
            start: self.start + offset,
            len,
        }
    }

    fn pointer(self, offset: u64, len: usize) -> *mut u8 {
        self.part(offset, len as u64).start as *mut u8
    }

    pub(crate) fn read_into(self, offset: u64, into: &mut [u8]) {
        // SAFETY: in bounds of mapped memory, which our own buffer is no part of.
        unsafe {
            self.pointer(offset, into.len())
                .copy_to_nonoverlapping(into.as_mut_ptr(), into.len())
        }
    }

    pub(crate) fn write_from(self, offset: u64, from: &[u8]) {
        // SAFETY: as for `read_into`.
        unsafe {
            self.pointer(offset, from.len())
                .copy_from_nonoverlapping(from.as_ptr(), from.len())
        }
    }

    pub(crate) fn copy_from(self, source: Self) {
        let len = source.len as usize;
        // SAFETY: both are in bounds of mapped memory.
        unsafe { self.pointer(0, len).copy_from(source.pointer(0, len), len) }
    }

    /// Whether it starts with `bytes`.
    pub(crate) fn holds(self, bytes: &[u8]) -> bool {
        // SAFETY: both are in bounds of mapped memory.
        unsafe {
            libc::memcmp(
                self.pointer(0, bytes.len()).cast(),
                bytes.as_ptr().cast(),
                bytes.len(),
            ) == 0
        }
    }

    pub(crate) fn read<T: Pod>(self, offset: u64) -> T {
        let mut value = T::zeroed();
        self.read_into(offset, bytemuck::bytes_of_mut(&mut value));
        value
    }

    pub(crate) fn write<T: Pod>(self, offset: u64, value: T) {
        self.write_from(offset, bytemuck::bytes_of(&value));
    }

    pub(crate) fn word(&self, offset: u64) -> &AtomicU32 {
        assert!((self.start + offset).is_multiple_of(4));
        // SAFETY: aligned, and in bounds of mapped memory.
        unsafe { AtomicU32::from_ptr(self.pointer(offset, 4).cast()) }
    }

    pub(crate) fn quad(&self, offset: u64) -> &AtomicU64 {
        assert!((self.start + offset).is_multiple_of(8));
        // SAFETY: aligned, and in bounds of mapped memory.
        unsafe { AtomicU64::from_ptr(self.pointer(offset, 8).cast()) }
    }
}

/// The memory that an ioctl's argument points at.
pub(crate) fn user(address: u64, len: u64) -> Result<Span> {
    require!(
        len == 0 || (PAGE..1 << 47).contains(&address),
        EFAULT,
        Arguments,
        "bad pointer {address:#x}"
    );
    // SAFETY: the caller of the ioctl vouches for its pointers; a wild one crashes the run.
    Ok(unsafe { Span::new(address, len) })
}

/// Zeroed shared memory, which costs nothing until touched and needs no descriptor.
#[derive(Debug)]
pub(crate) struct Pages(Span);

impl Pages {
    pub(crate) fn new(len: u64) -> Result<Self> {
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let start = unsafe { libc::mmap(ptr::null_mut(), len as usize, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Errno::last());
        }
        // SAFETY: mapped until `drop`; whoever keeps the span keeps the pages too.
        Ok(Self(unsafe { Span::new(start as u64, len) }))
    }

    /// Pages of all ones, as idle doorbells and event slots are.
    pub(crate) fn of_ones(len: u64) -> Result<Self> {
        let pages = Self::new(len)?;
        pages.0.write_from(0, &vec![0xff; len as usize]);
        Ok(pages)
    }

    pub(crate) fn span(&self) -> Span {
        self.0
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: our own mapping; the program's views of it are mappings of their own.
        unsafe { libc::munmap(self.0.start as _, self.0.len as usize) };
    }
}

/// What the CPU may do with every byte of a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protection {
    Unmapped,
    None,
    Read,
    Write,
}

pub(crate) fn protection(range: &Range<u64>) -> Protection {
    let maps = fs::read("/proc/self/maps").expect("the simulator needs /proc");
    let (mut next, mut least) = (range.start, Protection::Write);
    for line in String::from_utf8_lossy(&maps).lines() {
        let mut fields = line
            .split(['-', ' '])
            .map(|field| u64::from_str_radix(field, 16));
        let (Some(Ok(start)), Some(Ok(end))) = (fields.next(), fields.next()) else {
            continue;
        };
        if (start..end).contains(&next) {
            least = least.min(match line.split(' ').nth(1).map(str::as_bytes) {
                Some([_, b'w', ..]) => Protection::Write,
                Some([b'r', ..]) => Protection::Read,
                _ => Protection::None,
            });
            next = end;
            if next >= range.end {
                return least;
            }
        }
    }
    Protection::Unmapped
}

pub(crate) fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

pub(crate) fn nanoseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a live timespec.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The GPU's clock, which shares neither its rate nor its origin with any of the host's.
pub(crate) fn gpu_ticks() -> u64 {
    nanoseconds(libc::CLOCK_MONOTONIC_RAW) / (1_000_000 / GPU_KHZ) + (1 << 44)
}
