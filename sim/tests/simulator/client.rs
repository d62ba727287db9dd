//! A raw client of `/dev/kfd`: bring-up, memory and events. Structures are arrays of 64-bit words.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::{making, unless};

pub(crate) const VRAM: u64 = 1 | WRITABLE;
pub(crate) const USERPTR: u64 = 4 | WRITABLE | COHERENT;
pub(crate) const HOST: u64 = 2 | WRITABLE | EXECUTABLE | COHERENT;
pub(crate) const COHERENT: u64 = 1 << 26;
pub(crate) const PUBLIC: u64 = 1 << 29;
pub(crate) const EXECUTABLE: u64 = 1 << 30;
pub(crate) const WRITABLE: u64 = 1 << 31;
pub(crate) const NODES: &str = "/sys/devices/virtual/kfd/kfd/topology/nodes";

/// Fails with an errno.
pub(crate) type Result<T = ()> = std::result::Result<T, i32>;

pub(crate) fn pair(low: u64, high: u64) -> u64 {
    low & 0xffff_ffff | high << 32
}

pub(crate) fn errno(error: std::io::Error) -> i32 {
    error.raw_os_error().unwrap()
}

pub(crate) fn ioctl<const N: usize>(
    fd: RawFd,
    family: u8,
    number: u64,
    mut words: [u64; N],
) -> Result<[u64; N]> {
    let request = 3 << 30 | (8 * N as u64) << 16 | u64::from(family) << 8 | number;
    // SAFETY: the request gives the array's size.
    match unsafe { libc::ioctl(fd, request, words.as_mut_ptr()) } {
        0 => Ok(words),
        _ => Err(errno(std::io::Error::last_os_error())),
    }
}

/// Maps part of a file over `address`, or anywhere if that is 0; anonymous memory if `fd` is -1.
pub(crate) fn mmap(address: u64, len: u64, fd: RawFd, offset: u64) -> Result<u64> {
    let kind = if fd < 0 {
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE
    } else {
        libc::MAP_SHARED
    };
    let flags = kind | if address == 0 { 0 } else { libc::MAP_FIXED };
    // SAFETY: callers replace only mappings of their own.
    match unsafe {
        libc::mmap(
            address as _,
            len as _,
            libc::PROT_READ | libc::PROT_WRITE,
            flags,
            fd,
            offset as _,
        )
    } {
        libc::MAP_FAILED => Err(errno(std::io::Error::last_os_error())),
        start => Ok(start as u64),
    }
}

pub(crate) fn anonymous(len: u64) -> u64 {
    mmap(0, len, -1, 0).unwrap()
}

pub(crate) fn munmap(address: u64, len: u64) {
    // SAFETY: callers unmap only mappings of their own.
    assert_eq!(unsafe { libc::munmap(address as _, len as _) }, 0);
}

pub(crate) fn quad(address: u64) -> &'static AtomicU64 {
    // SAFETY: callers pass aligned addresses in their mappings.
    unsafe { AtomicU64::from_ptr(address as _) }
}

pub(crate) fn word(address: u64) -> &'static AtomicU32 {
    // SAFETY: as for `quad`.
    unsafe { AtomicU32::from_ptr(address as _) }
}

pub(crate) fn get(address: u64) -> u64 {
    quad(address).load(SeqCst)
}

pub(crate) fn put(address: u64, quads: &[u64]) {
    (address..)
        .step_by(8)
        .zip(quads)
        .for_each(|(place, &value)| quad(place).store(value, SeqCst));
}

pub(crate) fn put_words(address: u64, words: &[u32]) {
    (address..)
        .step_by(4)
        .zip(words)
        .for_each(|(place, &value)| word(place).store(value, SeqCst));
}

pub(crate) fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "it never happened"
        );
        std::thread::sleep(Duration::from_micros(50));
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) handle: u64,
}

/// One GPU, brought up.
pub(crate) struct Client {
    pub(crate) kfd: File,
    pub(crate) render: File,
    pub(crate) gpu_id: u64,
    pub(crate) minor: u64,
    properties: String,
    pub(crate) event_page: u64,
    pub(crate) fault_event: u64,
    pub(crate) reset_event: u64,
}

impl Client {
    pub(crate) fn new() -> Self {
        let mut client = Self::acquire(1).unwrap();
        client.enable().unwrap();
        client
    }

    /// Takes the address space of a node's GPU.
    pub(crate) fn acquire(node: u32) -> Result<Self> {
        let read = |name| fs::read_to_string(format!("{NODES}/{node}/{name}")).map_err(errno);
        let open = |path: &str| {
            File::options()
                .read(true)
                .write(true)
                .open(path)
                .map_err(errno)
        };
        let (gpu_id, properties) = (read("gpu_id")?.trim().parse().unwrap(), read("properties")?);
        let render = open(&format!(
            "/dev/dri/renderD{}",
            property(&properties, "drm_render_minor")
        ))?;
        let kfd = open("/dev/kfd")?;
        let mut client = Self {
            kfd,
            render,
            gpu_id,
            minor: 0,
            properties,
            event_page: 0,
            fault_event: 0,
            reset_event: 0,
        };
        client.minor = client.call(0x01, [0])?[0] >> 32;
        if making("runtime enabled before the VM") {
            client.call(0x25, [0, 1])?;
        }
        client.call(0x15, [pair(client.render.as_raw_fd() as u64, gpu_id)])?;
        if !making("no memory policy") {
            client.call(0x04, [0, 0, pair(gpu_id, 1), 0])?;
        }
        Ok(client)
    }

    /// Does what a process does only once.
    pub(crate) fn enable(&mut self) -> Result {
        if self.minor >= 13 && !making("runtime enabled after a queue") {
            self.call(0x25, [0, unless("runtime mask 0", 0, 1)])?;
        }
        if making("event page late") {
            self.event(0)?;
        }
        let page = self.alloc(32768, HOST)?;
        self.event_page = page.address;
        self.fault_event = self.call(
            0x08,
            [
                unless("event page by address", page.address, page.handle),
                pair(0, 8),
                0,
                0,
            ],
        )?[3]
            & 0xffff_ffff;
        self.reset_event = self.event(3)?;
        Ok(())
    }

    pub(crate) fn property(&self, key: &str) -> u64 {
        property(&self.properties, key)
    }

    pub(crate) fn generation(&self) -> u64 {
        self.property("gfx_target_version") / 10_000
    }

    pub(crate) fn call<const N: usize>(&self, number: u64, words: [u64; N]) -> Result<[u64; N]> {
        ioctl(self.kfd.as_raw_fd(), b'K', number, words)
    }

    /// A buffer that no GPU has mapped yet. The CPU maps it if it is GTT or PUBLIC.
    pub(crate) fn unmapped(&self, size: u64, flags: u64) -> Result<Buffer> {
        let address = anonymous(size);
        let [_, _, handle, offset, _] =
            self.call(0x16, [address, size, 0, address, pair(self.gpu_id, flags)])?;
        if flags & (2 | PUBLIC) != 0 || making("CPU maps hidden VRAM") {
            let second = making("buffer mapped through a second open")
                .then(|| File::open("/dev/dri/renderD128").unwrap());
            let file = unless(
                "buffer mapped through kfd",
                &self.kfd,
                second.as_ref().unwrap_or(&self.render),
            );
            mmap(address, size, file.as_raw_fd(), offset)?;
        }
        Ok(Buffer {
            address,
            size,
            handle,
        })
    }

    pub(crate) fn map(&self, buffer: Buffer) -> Result<Buffer> {
        self.call(0x18, [buffer.handle, &raw const self.gpu_id as u64, 1])
            .map(|_| buffer)
    }

    pub(crate) fn unmap(&self, buffer: Buffer) -> Result {
        self.call(0x19, [buffer.handle, &raw const self.gpu_id as u64, 1])
            .map(drop)
    }

    pub(crate) fn alloc(&self, size: u64, flags: u64) -> Result<Buffer> {
        self.map(self.unmapped(size, flags)?)
    }

    /// The address of a new, mapped page.
    pub(crate) fn page(&self, flags: u64) -> u64 {
        self.alloc(4096, flags).unwrap().address
    }

    pub(crate) fn release(&self, buffer: Buffer) -> Result {
        if !making("freed while mapped") {
            self.unmap(buffer)?;
        }
        self.call(0x17, [buffer.handle])?;
        munmap(buffer.address, buffer.size);
        Ok(())
    }

    /// Signal events (kind 0) reset themselves.
    pub(crate) fn event(&self, kind: u64) -> Result<u64> {
        Ok(self.call(0x08, [0, pair(0, kind), (kind == 0).into(), 0])?[3] & 0xffff_ffff)
    }

    /// What the event has to say, or `None` after the timeout.
    pub(crate) fn wait(&self, event: u64, age: u64, milliseconds: u64) -> Result<Option<[u64; 6]>> {
        let mut entry = [age, 0, 0, 0, 0, event];
        let [_, _, result] = self.call(0x0c, [entry.as_mut_ptr() as u64, 1, milliseconds])?;
        Ok((result >> 32 == 0 || making("timeout read as success")).then_some(entry))
    }
}

fn property(properties: &str, key: &str) -> u64 {
    let value = properties
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    value.map_or(0, |value| value.parse().unwrap())
}
