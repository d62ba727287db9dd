//! An open GPU.

use crate::clock::Clock;
use crate::error::{Error, Fault};
use crate::gpu::Gpu;
use crate::graph::{Graph, Step};
use crate::info::DeviceInfo;
use crate::memory::{Budget, DeviceMemory, Heap, HostMemory};
use crate::program::{Loader, Program};
use crate::queue::{Queue, QueueOptions};
use crate::resident::Residents;
use crate::serve::{Places, Services};
use crate::threads::{SET_UP_TIMEOUT, lock, wait_until};
use crate::transfer::Transfers;
use crate::work::NOT_LOADED;
use aql_packets::DeviceAddress;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A GPU, in the primary context that all CUDA code in the process shares. It closes when all that
/// was made from it is dropped.
#[derive(Clone, Debug)]
pub struct Device {
    services: Arc<Services>,
    residents: Arc<Residents>,
}

impl Device {
    /// Opens the GPU with this [ordinal](DeviceInfo::ordinal).
    pub fn open(ordinal: u32) -> Result<Self, Error> {
        let info = DeviceInfo::query(ordinal)?;
        if info.capability < 70 {
            let reason = "it needs compute capability 7.0 (Volta) or later";
            return Err(Error::UnsupportedGpu {
                name: info.name,
                reason,
            });
        }
        let gpu = Gpu::open(info)?;
        let heap = Heap::new(&gpu)?;
        let services = Arc::new(Services {
            loader: Loader::new(&gpu, &heap),
            clock: Clock::new(&gpu, &heap)?,
            graphs: Arc::default(),
            queues: Places::default(),
            connections: Places::default(),
            heap,
            gpu,
        });
        Ok(Self {
            services,
            residents: Arc::default(),
        })
    }

    /// What the driver says of the GPU.
    pub fn info(&self) -> &DeviceInfo {
        &self.services.gpu.info
    }

    /// Loads PTX text. As for any CUDA program, the driver first waits for running kernels.
    pub fn load(&self, ptx: &str) -> Result<Program, Error> {
        self.services.loader.load_ptx(ptx)
    }

    /// Loads a cubin or a fatbin, as [`load`](Self::load) does PTX. Its kernels run only on default
    /// queues, and only in whole workgroups.
    ///
    /// # Errors
    ///
    /// [`Error::Binary`] if it is neither, is cut short, or has no code for this GPU.
    pub fn load_binary(&self, image: &[u8]) -> Result<Program, Error> {
        self.services.loader.load_binary(image)
    }

    /// Makes a queue, with a thread of its own.
    pub fn queue(&self, options: QueueOptions) -> Result<Queue, Error> {
        Queue::start(&self.services, &self.residents, options)
    }

    /// Makes a graph of `steps`, whose shapes and arguments must fit their kernels. It is for the `aql`
    /// crate, and no part of the API.
    #[doc(hidden)]
    pub fn graph(&self, steps: Vec<Step>) -> Result<Graph, Error> {
        let Services {
            gpu,
            heap,
            loader,
            graphs,
            ..
        } = &*self.services;
        let with_kernel = |step: Step| Some((loader.find(step.dispatch().kernel_object)?, step));
        let steps = steps.into_iter().map(with_kernel).collect::<Option<_>>();
        Graph::new(gpu, heap, graphs, steps.ok_or(Fault::Packet(NOT_LOADED))?)
    }

    /// The packets that copy and fill.
    pub fn transfers(&self) -> Transfers {
        Transfers::new()
    }

    /// Allocates zeroed host memory.
    pub fn host_memory(&self, len: usize) -> Result<HostMemory, Error> {
        self.services.heap.host_memory(len)
    }

    /// Allocates zeroed device memory.
    pub fn device_memory(&self, len: usize) -> Result<DeviceMemory, Error> {
        self.services.heap.device_memory(len)
    }

    /// Pins `len` bytes at `pointer` and maps them for the GPU, with no copy. Dropping the result
    /// unpins them at once.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until the result is dropped.
    pub unsafe fn import(&self, pointer: NonNull<u8>, len: usize) -> Result<HostMemory, Error> {
        // SAFETY: the caller keeps the memory.
        unsafe { self.services.heap.import(pointer, len) }
    }

    /// The whole of the driver's allocation that holds `pointer`, and where the GPU sees `pointer`,
    /// which for pinned memory may be the host's. Dropping the result frees nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Foreign`] unless it is this GPU's memory, or host memory that it reaches.
    ///
    /// # Safety
    ///
    /// The result may be read and written only where the memory is still allocated, and in ways that
    /// race with none of its other users.
    pub unsafe fn foreign(&self, pointer: u64) -> Result<(DeviceMemory, DeviceAddress), Error> {
        self.services.heap.foreign(pointer)
    }

    /// The GPU's free and total memory.
    pub fn budget(&self) -> Result<Budget, Error> {
        self.services.heap.budget()
    }

    /// Sets how long a resident queue's block stays after its last packet; 1 ms at first.
    pub fn set_idle_timeout(&self, timeout: Duration) {
        *lock(&self.residents.idle_timeout) = timeout;
    }

    /// Waits for the kernels that resident blocks are running, and sends the blocks away until
    /// there is a packet for them.
    pub fn park(&self) -> Result<(), Error> {
        let _paused = self.services.gpu.blocks.pause();
        wait_until(SET_UP_TIMEOUT, || !self.is_resident())
    }

    /// Whether some resident queue's block is on the GPU now.
    pub fn is_resident(&self) -> bool {
        self.services.gpu.blocks.any_present()
    }

    /// One moment, by the GPU's clock in nanoseconds and by the host's. The host's is late by one
    /// write across the bus.
    pub fn clock(&self) -> Result<(u64, Instant), Error> {
        self.services.clock.read(&self.services.gpu.enter()?)
    }
}
