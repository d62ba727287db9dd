//! SDMA queues.

use super::{Buffers, CopyJob, HardwareQueue};
use crate::memory::Allocation;
use crate::sys::*;
use crate::{Fault, Feature, Gpu, MemoryKind, Result};
use aql_doorbell::{Doorbell, Signal};
use aql_packets::sdma::Engine;
use aql_queue::SubmitError;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

/// Holds the commands for a single copy of 292 GiB.
const RING_SIZE: usize = 2 << 20;
const WORD: u64 = size_of::<u32>() as u64;
// Places in the control page, on cache lines of their own.
const WRITE_POINTER: usize = 0;
const READ_POINTER: usize = 128;
const ENGINE_CHOICE_MINOR: u32 = 17;

/// A ring of commands for one of the GPU's copy engines, which work beside the compute units.
///
/// Jobs run in order. Dropping the queue stops it without waiting for them.
#[derive(Debug)]
pub struct CopyQueue {
    hardware: HardwareQueue,
    doorbell: Doorbell,
    engine: Engine,
    shortest_submission: u64,
    _placeholder: Option<HardwareQueue>,
}

impl Gpu {
    /// Creates a copy queue. A GPU has only about a dozen, for all processes.
    ///
    /// Ioctls: `ALLOC_MEMORY_OF_GPU` and `MAP_MEMORY_TO_GPU` for the ring and for its two pointers;
    /// then `CREATE_QUEUE`.
    pub fn copy_queue(&'static self) -> Result<CopyQueue> {
        CopyQueue::new(self, RING_SIZE)
    }
}

impl CopyQueue {
    pub(crate) fn new(gpu: &'static Gpu, ring_size: usize) -> Result<Self> {
        gpu.space.check("create a copy queue")?;
        gpu.require(Feature::CopyQueues, "create a copy queue")?;
        let create = |ring_size, queue_type, sdma_engine_id| {
            let buffers = Buffers {
                ring: Allocation::new(gpu.space, MemoryKind::Host, ring_size)?,
                control: Allocation::new(gpu.space, MemoryKind::Host, PAGE)?,
                others: Vec::new(),
                scratch: None.into(),
            };
            let request = CreateQueue {
                queue_type,
                queue_priority: KFD_MAX_QUEUE_PRIORITY,
                sdma_engine_id,
                ..Default::default()
            };
            HardwareQueue::create(gpu, buffers, [WRITE_POINTER, READ_POINTER], request)
        };
        let any_engine = |ring_size| create(ring_size, KFD_IOC_QUEUE_TYPE_SDMA, 0);

        // ROCr lets gfx90a's first engine do only uploads, because of an erratum. Where the second
        // cannot be asked for, the driver deals engines out in turn, so an idle queue goes first.
        let target = gpu.node().target().version();
        let (placeholder, (hardware, bell)) = if target != (9, 0, 10) {
            (None, any_engine(ring_size)?)
        } else if gpu.kfd().version().1 >= ENGINE_CHOICE_MINOR {
            (
                None,
                create(ring_size, KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID, 1)?,
            )
        } else {
            (Some(any_engine(PAGE)?.0), any_engine(ring_size)?)
        };
        Ok(Self {
            hardware,
            doorbell: bell.doorbell,
            engine: match target {
                (9, ..) => Engine::Gfx9,
                (10 | 11, ..) => Engine::Gfx10,
                _ => Engine::Gfx12,
            },
            shortest_submission: if matches!(target, (9, 0, ..=4 | 12)) {
                64
            } else {
                0
            },
            _placeholder: placeholder,
        })
    }

    /// Whether [`submit`](Self::submit) would take `job` now.
    pub fn has_room(&self, job: &CopyJob<'_>) -> bool {
        self.fault() != Some(Fault::Forked) && self.lay_out(job, None).is_ok()
    }

    /// Submits all of `job` and rings the doorbell, or submits nothing. It makes no syscall, takes
    /// no lock and allocates nothing.
    ///
    /// # Safety
    ///
    /// - Every range and signal in the job must be mapped to this GPU and stay so until the job is
    ///   done, and nothing else may use what it writes.
    /// - One thread at a time may submit, not after [`stop`](Self::stop) nor in a forked child.
    pub unsafe fn submit(&self, job: &CopyJob<'_>) -> Result<(), SubmitError> {
        let ring = &self.hardware.buffers.ring;
        let count = ring.size() / WORD as usize;
        // SAFETY: the ring is mapped while `self` lives, and atomics may be shared with a GPU.
        let words = unsafe { std::slice::from_raw_parts(ring.at(0).as_ptr(), count) };
        let end = self.lay_out(job, Some(words))? * WORD;
        self.pointer(WRITE_POINTER).store(end, Ordering::Release);
        self.doorbell.ring(end);
        Ok(())
    }

    /// Where `job` would end. It is written too, if the ring's `words` are given.
    fn lay_out(&self, job: &CopyJob, words: Option<&[AtomicU32]>) -> Result<u64, SubmitError> {
        let [start, fetched] =
            [WRITE_POINTER, READ_POINTER].map(|at| self.pointer(at).load(Ordering::Acquire) / WORD);
        let size = self.hardware.buffers.ring.size() as u64 / WORD;
        let mut cursor = Cursor {
            words,
            size,
            position: start,
            fetched,
        };
        let interrupt = self.hardware.gpu.interrupt();
        let encoded = job.encode(self.engine, interrupt, |command| cursor.push(command));
        match encoded.and_then(|()| cursor.pad_to(start + self.shortest_submission)) {
            Some(()) => Ok(cursor.position),
            None if fetched == start => Err(SubmitError::TooLarge),
            None => Err(SubmitError::Full),
        }
    }

    /// Both pointers count bytes, and never wrap.
    fn pointer(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the control page is mapped while `self` lives; callers rule out a forked child.
        unsafe { self.hardware.buffers.control.at(offset).as_ref() }
    }

    /// The fault that has killed the GPU, if any thread has noticed one. Makes no syscall.
    pub fn fault(&self) -> Option<Fault> {
        self.hardware.gpu.fault()
    }

    /// Waits until `signal` is 0. It spins briefly, then sleeps. A fault or a timeout is an error.
    pub fn wait(&self, signal: &Signal, timeout: Duration) -> Result<()> {
        self.hardware.gpu.wait(signal, timeout, || self.fault())
    }

    /// Stops the queue for good, as dropping it does. After an error the engine may still be
    /// running, and all that its jobs point at should be leaked.
    ///
    /// Ioctl: `DESTROY_QUEUE`.
    pub fn stop(&self) -> Result<()> {
        self.hardware.stop()
    }
}

/// Writes commands into the free part of a ring. The engine sees none until they are published.
struct Cursor<'a> {
    /// `None` to only measure.
    words: Option<&'a [AtomicU32]>,
    size: u64,
    position: u64,
    fetched: u64,
}

impl Cursor<'_> {
    /// A command is never split over the ring's end.
    fn push(&mut self, command: &[u32]) -> Option<()> {
        let lap_end = (self.position + 1).next_multiple_of(self.size);
        if self.position + command.len() as u64 > lap_end {
            self.pad_to(lap_end)?;
        }
        command.iter().try_for_each(|&word| self.put(word))
    }

    fn pad_to(&mut self, end: u64) -> Option<()> {
        (self.position..end).try_for_each(|_| self.put(0))
    }

    /// One word stays free, since the engine would take a full ring for an empty one.
    fn put(&mut self, word: u32) -> Option<()> {
        (self.position + 1 < self.fetched + self.size).then(|| {
            if let Some(words) = self.words {
                words[(self.position & (self.size - 1)) as usize].store(word, Ordering::Relaxed);
            }
            self.position += 1;
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_wrap_whole_and_spare_what_is_unread() {
        let words = [9; 8].map(AtomicU32::new);
        let mut cursor = Cursor {
            words: Some(&words),
            size: 8,
            position: 14,
            fetched: 12,
        };
        assert_eq!(cursor.push(&[1, 2, 3]), Some(()));
        assert_eq!(cursor.position, 19);
        assert_eq!(cursor.push(&[4]), None);
        assert_eq!(words.map(AtomicU32::into_inner), [1, 2, 3, 9, 9, 9, 0, 0]);
    }
}
