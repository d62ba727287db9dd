//! User-mode queues: AQL for the compute units, SDMA for the copy engines.

pub(crate) mod compute;
mod copy;
mod copy_job;
mod options;

pub use compute::ComputeQueue;
pub use copy::CopyQueue;
pub use copy_job::CopyJob;
pub use options::{Priority, QueueOptions};

use crate::memory::{Allocation, Mapping};
use crate::sys::*;
use crate::{Error, ErrorKind, Gpu, Result, lock};
use aql_doorbell::Doorbell;
use aql_packets::DeviceAddress;
use nix::errno::Errno;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

/// A process's doorbells on one GPU, which can only be mapped whole.
pub(crate) const DOORBELL_BYTES: u64 = 2 * PAGE as u64;

/// The memory of a queue. The driver wants each buffer to be exactly one mapping.
#[derive(Debug)]
struct Buffers {
    ring: Allocation,
    /// One page, which holds the read and write index.
    control: Allocation,
    /// Whatever else the hardware uses while the queue exists.
    others: Vec<Allocation>,
    scratch: Mutex<Option<Allocation>>,
}

/// A queue that the driver knows, with the memory that must outlive it.
#[derive(Debug)]
struct HardwareQueue {
    gpu: &'static Gpu,
    id: u32,
    /// What came of destroying it. The driver may have given the id to another queue since.
    stopped: Mutex<Option<Result<()>>>,
    buffers: Buffers,
}

/// Where a queue is rung.
#[derive(Clone, Copy, Debug)]
struct Bell {
    doorbell: Doorbell,
    address: DeviceAddress,
    /// Its place among the process's doorbells, by which a wave knows its queue.
    index: usize,
}

impl HardwareQueue {
    /// `indices` holds the offsets of the write and read index in the control page.
    fn create(
        gpu: &'static Gpu,
        buffers: Buffers,
        indices: [usize; 2],
        request: CreateQueue,
    ) -> Result<(Self, Bell)> {
        let [write, read] = indices.map(|at| buffers.control.address().offset(at as u64).get());
        let mut request = CreateQueue {
            ring_base_address: buffers.ring.address().get(),
            ring_size: buffers.ring.size() as u32,
            write_pointer_address: write,
            read_pointer_address: read,
            gpu_id: gpu.node().gpu_id(),
            queue_percentage: KFD_MAX_QUEUE_PERCENTAGE,
            ..request
        };
        // SAFETY: the request points only into `buffers`, which outlive the queue.
        unsafe { gpu.space.driver().call_raw(&mut request) }
            .map_err(|error| explain(error, &request))?;
        let queue = Self {
            gpu,
            id: request.queue_id,
            stopped: Mutex::default(),
            buffers,
        };
        let word = map_doorbell(gpu, request.doorbell_offset)?;
        let bell = Bell {
            // SAFETY: doorbells are aligned, and a GPU never unmaps them.
            doorbell: unsafe { Doorbell::new(word) },
            address: DeviceAddress::from_ptr(word.as_ptr()),
            index: (request.doorbell_offset % DOORBELL_BYTES) as usize / size_of::<u64>(),
        };
        Ok((queue, bell))
    }

    /// Takes the queue off the hardware, without waiting for its work.
    fn stop(&self) -> Result<()> {
        let driver = self.gpu.space.driver();
        driver.epoch.check(DestroyQueue::NAME)?;
        let destroy = || {
            let destroyed = driver.call(DestroyQueue {
                queue_id: self.id,
                pad: 0,
            });
            if destroyed.is_err() {
                let Buffers {
                    ring,
                    control,
                    others,
                    scratch,
                } = &self.buffers;
                let all = [ring, control].into_iter().chain(others);
                all.chain(&*lock(scratch)).for_each(Allocation::abandon);
            }
            destroyed.map(drop)
        };
        lock(&self.stopped).get_or_insert_with(destroy).clone()
    }
}

impl Drop for HardwareQueue {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// The low bits of `offset` are the doorbell's place among the process's; the rest name the GPU.
fn map_doorbell(gpu: &Gpu, offset: u64) -> Result<NonNull<AtomicU64>> {
    let within = offset % DOORBELL_BYTES;
    let mut doorbells = lock(&gpu.doorbells);
    let mapping = match &mut *doorbells {
        Some(mapping) => mapping,
        none => {
            let mut mapping = Mapping::reserve(DOORBELL_BYTES as usize)?;
            (mapping.attach(gpu.space.driver().fd(), offset - within, true))
                .map_err(|error| error.at(KFD_PATH))?;
            none.insert(mapping)
        }
    };
    // SAFETY: `within` is less than the mapping's size.
    Ok(unsafe { mapping.start().add(within as usize) }.cast())
}

fn explain(error: Error, request: &CreateQueue) -> Error {
    let (kind, cause, cure) = match error.os_error() {
        Some(Errno::ENOSPC) => (
            ErrorKind::Exhausted,
            "the process has all the queues that it may on this GPU".into(),
            "share a queue between threads, or drop one",
        ),
        // `create_queue_cpsch` gives EPERM at the limit for the whole device.
        Some(Errno::ENOMEM | Errno::EPERM) => (
            ErrorKind::Exhausted,
            "the GPU has no queue or doorbell left".into(),
            "use fewer queues, or run fewer processes on this GPU",
        ),
        Some(Errno::EINVAL) => (
            ErrorKind::Os,
            format!(
                "the driver refused a queue with ring {:#x}, EOP buffer {:#x}, save area {:#x} \
                 and control stack {:#x} bytes",
                request.ring_size,
                request.eop_buffer_size,
                request.ctx_save_restore_size,
                request.ctl_stack_size,
            ),
            "report this with the kernel's version and the GPU's properties file",
        ),
        _ => return error,
    };
    error.because(kind, cause).try_this(cure)
}
