//! Reading and writing memory from the host.
//!
//! Device memory goes through the copy engine, even where the CPU could reach it: reads over the
//! BAR are slow, and the cache in front of it (HDP) can hold stale data. The BAR serves for code,
//! so that loading needs no queue; when it is asked for; and when no copy queue is to be had.

use crate::memory::Allocation;
use crate::{CopyJob, CopyQueue, Error, ErrorKind, Gpu, Memory, MemoryKind, Result, lock};
use aql_doorbell::{Signal, fence};
use aql_packets::{DeviceAddress, SignalBlock};
use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

/// The CPU fills or empties one stage while the engine works on the other.
const STAGE: usize = 512 << 10;
const SIGNALS: usize = 2 * STAGE;
/// A clear needs no stage, but must fit the ring.
const CLEAR_STEP: usize = 256 << 20;
const RING_SIZE: usize = 16 << 10;
/// Far longer than any step takes, since the driver may pause a process's queues for seconds.
const PATIENCE: Duration = Duration::from_secs(30);

/// A GPU's own copy queue, and the host memory that it stages through.
#[derive(Debug)]
pub(crate) struct Transfers {
    queue: CopyQueue,
    staging: Allocation,
}

enum Transfer<'a> {
    Read(&'a mut [u8]),
    Write(&'a [u8]),
    Clear(usize),
}

impl Transfer<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Read(bytes) => bytes.len(),
            Self::Write(bytes) => bytes.len(),
            Self::Clear(size) => *size,
        }
    }

    /// The last byte that it puts in the memory, if it puts any.
    fn last_written(&self) -> Option<u8> {
        match self {
            Self::Read(_) => None,
            Self::Write(bytes) => bytes.last().copied(),
            Self::Clear(_) => Some(0),
        }
    }

    /// Does `part` of the transfer with the CPU.
    ///
    /// # Safety
    ///
    /// `memory` must be valid for that many bytes, and nothing else may be writing to them, or
    /// reading what this writes.
    unsafe fn by_cpu(&mut self, part: Range<usize>, memory: NonNull<u8>) {
        let (memory, count) = (memory.as_ptr(), part.len());
        // SAFETY: the caller's promise. An import may be the very bytes that are passed.
        unsafe {
            match self {
                Self::Read(bytes) => memory.copy_to(bytes[part].as_mut_ptr(), count),
                Self::Write(bytes) => memory.copy_from(bytes[part].as_ptr(), count),
                Self::Clear(_) => memory.write_bytes(0, count),
            }
        }
    }
}

impl Memory {
    /// Copies the bytes at `offset` into `bytes`. It does not wait for kernels.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: only `&mut self` or an unsafe promise lets the host write meanwhile.
        unsafe { self.transfer("read", offset, Transfer::Read(bytes)) }
    }

    /// Copies `bytes` to `offset`. A packet with a system-scope acquire then sees them; new code
    /// also needs [`ComputeQueue::invalidation`](crate::ComputeQueue::invalidation).
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: `&mut self` keeps other threads out.
        unsafe { self.write_shared(offset, bytes) }
    }

    /// [`write`](Self::write), for threads that divide one buffer between them.
    ///
    /// # Safety
    ///
    /// No other thread may read or write the same range meanwhile.
    pub unsafe fn write_shared(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer("write", offset, Transfer::Write(bytes)) }
    }

    pub(super) fn clear(&mut self) -> Result<()> {
        let size = self.size.next_multiple_of(4);
        // SAFETY: `&mut self` keeps other threads out, and allocations are whole pages.
        unsafe { self.route("allocate", 0, Transfer::Clear(size)) }
    }

    /// # Safety
    ///
    /// No other thread may be making an access that conflicts with this one.
    unsafe fn transfer(&self, name: &'static str, offset: usize, transfer: Transfer) -> Result<()> {
        let (count, size) = (transfer.len(), self.size);
        if offset > size || count > size - offset {
            let cause = format!("{count} bytes at offset {offset} are outside {size} bytes");
            return Err(Error::invalid(name, cause));
        }
        // SAFETY: the range was just checked; the rest is the caller's promise.
        unsafe { self.route(name, offset, transfer) }
    }

    /// # Safety
    ///
    /// As for [`Self::transfer`], and the range must lie inside the allocation.
    unsafe fn route(
        &self,
        name: &'static str,
        offset: usize,
        mut transfer: Transfer,
    ) -> Result<()> {
        self.gpu.space.driver().epoch.check(name)?;
        let (count, reading) = (transfer.len(), matches!(transfer, Transfer::Read(_)));
        if count == 0 {
            return Ok(());
        }
        let direct = match self.kind {
            MemoryKind::Host | MemoryKind::Visible => true,
            MemoryKind::Code => !reading,
            MemoryKind::Device | MemoryKind::Contiguous => false,
        };
        let host = match self.host {
            Some(host) if direct => host,
            host => match (self.by_engine(name, offset, &mut transfer), host) {
                (Err(error), Some(host)) if no_engine(&error) => host,
                (result, _) => return result,
            },
        };
        // SAFETY: the caller's promise covers the range, and so its last byte.
        unsafe {
            transfer.by_cpu(0..count, host.add(offset));
            if let Some(value) = transfer
                .last_written()
                .filter(|_| self.kind != MemoryKind::Host)
            {
                flush_writes(host.add(offset + count - 1), value);
            }
        }
        Ok(())
    }

    fn by_engine(&self, name: &'static str, offset: usize, transfer: &mut Transfer) -> Result<()> {
        self.gpu.space.check(name)?;
        let mut slot = lock(&self.gpu.transfers);
        let mut transfers = slot.take().map_or_else(|| Transfers::new(self.gpu), Ok)?;
        let result = transfers.run(self.address.offset(offset as u64), transfer);
        if result.is_ok() {
            *slot = Some(transfers);
        } else if transfers.queue.stop().is_err() {
            transfers.staging.abandon();
            self.allocation().into_iter().for_each(Allocation::abandon);
        }
        result
    }
}

/// All processes share a handful of copy queues.
fn no_engine(error: &Error) -> bool {
    let creating = error.operation() == <crate::sys::CreateQueue as crate::sys::Request>::NAME;
    error.kind() == ErrorKind::Unsupported || (error.kind() == ErrorKind::Exhausted && creating)
}

/// Pushes write-combined stores through to VRAM: PCIe lets no read pass an earlier write. These are
/// the steps that HIP takes after it has written a kernel's arguments there.
///
/// # Safety
///
/// `last` must be the last byte that this thread has just written, as `value`.
unsafe fn flush_writes(last: NonNull<u8>, value: u8) {
    fence::stores();
    // SAFETY: the caller's promise.
    unsafe {
        last.write_volatile(value);
        fence::all();
        last.read_volatile();
    }
}

impl Transfers {
    fn new(gpu: &'static Gpu) -> Result<Self> {
        let queue = CopyQueue::new(gpu, RING_SIZE)?;
        let size = SIGNALS + 2 * size_of::<SignalBlock>();
        let mut staging = Allocation::new(gpu.space, MemoryKind::Host, size)?;
        staging.put(SIGNALS, [SignalBlock::new(0); 2]);
        Ok(Self { queue, staging })
    }

    fn run(&mut self, device: DeviceAddress, transfer: &mut Transfer) -> Result<()> {
        let step = match transfer {
            Transfer::Clear(_) => CLEAR_STEP,
            _ => STAGE,
        };
        let total = transfer.len();
        let part = |index: usize| index * step..total.min((index + 1) * step);
        let parts = total.div_ceil(step);
        for index in 0..=parts {
            if index < parts {
                self.start(index % 2, part(index), device, transfer)?;
            }
            if let Some(earlier) = index.checked_sub(1) {
                self.finish(earlier % 2, part(earlier), transfer)?;
            }
        }
        Ok(())
    }

    fn start(
        &mut self,
        stage: usize,
        part: Range<usize>,
        device: DeviceAddress,
        transfer: &mut Transfer,
    ) -> Result<()> {
        let staged = self.staging.at::<u8>(stage * STAGE);
        let host = DeviceAddress::from_ptr(staged.as_ptr());
        let (device, bytes) = (device.offset(part.start as u64), part.len() as u64);
        let job = match transfer {
            Transfer::Read(_) => CopyJob::copy(host, device, bytes),
            Transfer::Clear(_) => CopyJob::fill(device, [0; 4], bytes),
            Transfer::Write(_) => {
                // SAFETY: a part fits a stage, and the stage's last job has finished.
                unsafe { transfer.by_cpu(part, staged) };
                CopyJob::copy(device, host, bytes)
            }
        };
        let signal = self.signal(stage);
        signal.set(1);
        let job = job
            .completing(DeviceAddress::from_ptr(signal))
            .interrupting();
        // SAFETY: `by_engine` keeps all three alive until the job is done or the queue is gone.
        let submitted = unsafe { self.queue.submit(&job) };
        submitted.map_err(|error| Error::new(ErrorKind::Timeout, "copy", error))
    }

    fn finish(&self, stage: usize, part: Range<usize>, transfer: &mut Transfer) -> Result<()> {
        self.queue.wait(self.signal(stage), PATIENCE)?;
        if let Transfer::Read(_) = transfer {
            // SAFETY: a part fits a stage, and the engine has finished writing it.
            unsafe { transfer.by_cpu(part, self.staging.at(stage * STAGE)) };
        }
        Ok(())
    }

    fn signal(&self, stage: usize) -> &Signal {
        // SAFETY: `new` put signals there, which live as long as `self`.
        unsafe {
            self.staging
                .at(SIGNALS + stage * size_of::<Signal>())
                .as_ref()
        }
    }
}
