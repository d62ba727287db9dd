//! The argument structures of `linux/kfd_ioctl.h`.

use bytemuck::{Pod, Zeroable};

macro_rules! structures {
    ($($name:ident { $($field:ident: $type:ty),+ })+) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        pub(crate) struct $name { $(pub(crate) $field: $type),+ }
    )+};
}

structures! {
    Version { major: u32, minor: u32 }
    Id { id: u32, pad: u32 }
    GpuValue { value: u64, gpu_id: u32, pad: u32 }
    TileConfig { tables: [u64; 2], counts: [u32; 2], gpu_id: u32, layout: [u32; 3] }
    CreateQueue {
        ring_base_address: u64, write_pointer_address: u64, read_pointer_address: u64,
        doorbell_offset: u64, ring_size: u32, gpu_id: u32, queue_type: u32, queue_percentage: u32,
        queue_priority: u32, queue_id: u32, eop_buffer_address: u64, eop_buffer_size: u64,
        ctx_save_restore_address: u64, ctx_save_restore_size: u32, ctl_stack_size: u32,
        sdma_engine_id: u32, metadata_ring_size: u32
    }
    UpdateQueue { ring_base_address: u64, queue_id: u32, ring_size: u32, percentage: u32, priority: u32 }
    CuMask { queue_id: u32, bits: u32, pointer: u64 }
    MemoryPolicy { base: u64, size: u64, gpu_id: u32, default: u32, alternate: u32, flags: u32 }
    ClockCounters { gpu: u64, cpu: u64, system: u64, system_frequency: u64, gpu_id: u32, pad: u32 }
    GetApertures { pointer: u64, count: u32, pad: u32 }
    Apertures { lds: [u64; 2], scratch: [u64; 2], gpuvm: [u64; 2], gpu_id: u32, pad: u32 }
    CreateEvent {
        page_offset: u64, trigger_data: u32, kind: u32, auto_reset: u32, node_id: u32, id: u32,
        slot_index: u32
    }
    EventData { payload: [u64; 4], extension: u64, id: u32, pad: u32 }
    WaitEvents { pointer: u64, count: u32, all: u32, timeout: u32, result: u32 }
    TrapHandler { code: u64, data: u64, gpu_id: u32, pad: u32 }
    AcquireVm { drm_fd: i32, gpu_id: u32 }
    Alloc { address: u64, size: u64, handle: u64, mmap_offset: u64, gpu_id: u32, flags: u32 }
    Map { handle: u64, gpu_ids: u64, count: u32, done: u32 }
    DmaBufInfo { size: u64, metadata: u64, metadata_size: u32, gpu_id: u32, flags: u32, fd: i32 }
    ImportDmaBuf { address: u64, handle: u64, gpu_id: u32, fd: i32 }
    ExportDmaBuf { handle: u64, flags: i32, fd: i32 }
    Svm { start: u64, size: u64, operation: u32, count: u32 }
    RuntimeEnable { r_debug: u64, mode_mask: u32, capabilities_mask: u32 }
    HeapAlloc { len: u64, fd: i32, fd_flags: i32, heap_flags: u64 }
}

/// `KFD_IOC_ALLOC_MEM_FLAGS_*`.
pub(crate) mod flag {
    pub(crate) const VRAM: u32 = 1 << 0;
    pub(crate) const GTT: u32 = 1 << 1;
    pub(crate) const USERPTR: u32 = 1 << 2;
    pub(crate) const DOORBELL: u32 = 1 << 3;
    pub(crate) const MMIO_REMAP: u32 = 1 << 4;
    pub(crate) const CONTIGUOUS: u32 = 1 << 23;
    pub(crate) const EXT_COHERENT: u32 = 1 << 24;
    pub(crate) const UNCACHED: u32 = 1 << 25;
    pub(crate) const COHERENT: u32 = 1 << 26;
    pub(crate) const AQL_QUEUE_MEM: u32 = 1 << 27;
    pub(crate) const PUBLIC: u32 = 1 << 29;
    pub(crate) const EXECUTABLE: u32 = 1 << 30;
    pub(crate) const WRITABLE: u32 = 1 << 31;
    /// Any of these keeps a buffer out of the GPU's L2 cache.
    pub(crate) const FINE_GRAINED: u32 = COHERENT | EXT_COHERENT | UNCACHED;
}

/// The layout of an offset into `/dev/kfd`, from `kfd_priv.h`.
pub(crate) mod offset {
    pub(crate) const TYPE: u64 = 3 << 62;
    pub(crate) const DOORBELL: u64 = 3 << 62;
    pub(crate) const EVENTS: u64 = 2 << 62;
    pub(crate) const MMIO: u64 = 0;
    pub(crate) const GPU_ID_SHIFT: u32 = 46;
}

/// `kfd_doorbell_process_slice`: 1024 doorbells of 8 bytes.
pub(crate) const DOORBELL_BYTES: u64 = 8192;
