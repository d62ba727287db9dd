//! The driver: ioctls on `/dev/kfd`, after `kfd_chardev.c`.

pub(crate) mod abi;
mod dmabuf;
mod drm;
mod events;
mod memory;
mod mmap;
mod queue;
mod queue_buffers;
mod setup;
mod svm;
mod wait;

use bytemuck::Pod;
use kfd_sim_protocol::Interface;

pub(crate) use self::dmabuf::DmaBuf;
pub(crate) use self::events::Events;
pub(crate) use self::memory::{Buffer, Handle};
pub(crate) use self::mmap::{CpuMappings, Mmap};
pub(crate) use self::queue::{Engine, Queue};
pub(crate) use self::svm::Svm;
use crate::files::{File, Kind};
use crate::host::{self, Span};
use crate::log::{CONFIG, Errno, Result};
use crate::process::{self, Process, lock};

/// Whether the driver is Linux 6.1's.
fn old_driver() -> bool {
    CONFIG.interface == Interface::Linux6_1
}

/// An ioctl's argument, of the size that the request gives.
#[derive(Clone, Copy)]
struct Argument(Span);

impl Argument {
    /// Zero-extends a short structure, and copies it back whether or not `serve` succeeds.
    fn with<T: Pod>(self, serve: impl FnOnce(&mut T) -> Result) -> Result {
        let mut value = T::zeroed();
        let len = size_of::<T>().min(self.0.len() as usize);
        self.0
            .read_into(0, &mut bytemuck::bytes_of_mut(&mut value)[..len]);
        let before = value;
        let result = serve(&mut value);
        if bytemuck::bytes_of(&value) != bytemuck::bytes_of(&before) {
            self.0.write_from(0, &bytemuck::bytes_of(&value)[..len]);
        }
        result
    }

    fn serve<T: Pod>(self, serve: fn(&mut Process, &mut T) -> Result) -> Result {
        self.with(|value| serve(&mut lock(), value))
    }
}

type Handler = fn(Argument) -> Result;

/// The name and handler of a request, which the driver knows by its low byte alone.
fn kfd_request(number: u8) -> (&'static str, Handler) {
    let end = match CONFIG.interface {
        Interface::Linux6_1 => 0x24,
        Interface::Linux6_12 => 0x27,
        Interface::Current => 0x28,
    };
    match number {
        _ if number == 0 || number >= end => ("unknown", |_| Err(Errno(libc::ENOTTY))),
        0x01 => ("GET_VERSION", |a| a.serve(Process::version)),
        0x02 => ("CREATE_QUEUE", |a| a.serve(Process::create_queue)),
        0x03 => ("DESTROY_QUEUE", |a| a.serve(Process::destroy_queue)),
        0x04 => ("SET_MEMORY_POLICY", |a| a.serve(Process::set_memory_policy)),
        0x05 => ("GET_CLOCK_COUNTERS", |a| a.serve(Process::clock_counters)),
        0x07 => ("UPDATE_QUEUE", |a| a.serve(Process::update_queue)),
        0x08 => ("CREATE_EVENT", |a| a.serve(Process::create_event)),
        0x09 => ("DESTROY_EVENT", |a| {
            a.with(|a: &mut abi::Id| lock().events.destroy(a.id))
        }),
        0x0a => ("SET_EVENT", |a| {
            a.with(|a: &mut abi::Id| lock().events.set_from_cpu(a.id))
        }),
        0x0b => ("RESET_EVENT", |a| {
            a.with(|a: &mut abi::Id| lock().events.reset(a.id))
        }),
        0x0c => ("WAIT_EVENTS", |a| a.with(wait::wait_events)),
        0x11 => ("SET_SCRATCH_BACKING_VA", |a| {
            a.serve(Process::set_scratch_backing)
        }),
        0x12 => ("GET_TILE_CONFIG", |a| a.serve(Process::tile_config)),
        0x13 => ("SET_TRAP_HANDLER", |a| a.serve(Process::set_trap_handler)),
        0x14 => ("GET_PROCESS_APERTURES_NEW", |a| a.serve(Process::apertures)),
        0x15 => ("ACQUIRE_VM", |a| a.serve(Process::acquire_vm)),
        0x16 => ("ALLOC_MEMORY_OF_GPU", |a| a.serve(Process::alloc)),
        0x17 => ("FREE_MEMORY_OF_GPU", |a| a.serve(Process::free)),
        0x18 => ("MAP_MEMORY_TO_GPU", |a| a.serve(Process::map)),
        0x19 => ("UNMAP_MEMORY_FROM_GPU", |a| a.serve(Process::unmap)),
        0x1a => ("SET_CU_MASK", |a| a.serve(Process::set_cu_mask)),
        0x1c => ("GET_DMABUF_INFO", |a| a.serve(Process::dma_buf_info)),
        0x1d => ("IMPORT_DMABUF", |a| a.serve(Process::import_dma_buf)),
        0x20 => ("SVM", |a| lock().svm(a.0)),
        0x21 => ("SET_XNACK_MODE", |a| a.serve(Process::set_xnack_mode)),
        0x23 => ("AVAILABLE_MEMORY", |a| a.serve(Process::available_memory)),
        0x24 => ("EXPORT_DMABUF", |a| a.serve(Process::export_dma_buf)),
        0x25 => ("RUNTIME_ENABLE", |a| a.serve(Process::runtime_enable)),
        0x27 => ("CREATE_PROCESS", |_| lock().create_process()),
        _ => ("unmodelled", |_| Err(Errno(libc::ENOSYS))),
    }
}

pub(crate) fn ioctl(file: File, request: u32, address: u64) -> Result {
    let argument = || host::user(address, u64::from(request >> 16 & 0x3fff)).map(Argument);
    let [number, family, ..] = request.to_le_bytes();
    let result = match (file.kind, family, number) {
        (Kind::Kfd, ..) => {
            let (name, handler) = kfd_request(number);
            let result = process::call(name, || {
                require!(
                    !file.inherited(),
                    EBADF,
                    Lifetime,
                    "{name} on a /dev/kfd opened before fork"
                );
                handler(argument()?)
            });
            // `pqm_destroy_queue` forgets a queue even if the hardware would not let go of it.
            if name == "DESTROY_QUEUE" && matches!(result, Err(Errno(libc::ETIME | libc::EIO))) {
                handler(argument()?)?;
            }
            result
        }
        (Kind::Render(gpu), b'd', _) => process::call("DRM", || {
            drm::ioctl(&CONFIG.gpus[usize::from(gpu)], number, argument()?)
        }),
        (Kind::Heap, b'H', 0) => {
            process::call("DMA_HEAP_ALLOC", || argument()?.serve(Process::heap_alloc))
        }
        (Kind::DmaBuf, b'b', 0) => process::call("DMA_BUF_SYNC", || Ok(())),
        _ => Err(Errno(libc::ENOTTY)),
    };
    if result == Err(Errno(libc::ENOSYS)) {
        unmodelled!("ioctl {request:#x} on {:?}", file.kind);
    }
    result
}
