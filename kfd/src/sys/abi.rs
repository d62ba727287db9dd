//! The parts of Linux's `kfd_ioctl.h` and `kfd_sysfs.h` that this crate uses.
//!
//! The driver picks a request by its number alone and copies as many bytes as the request's size
//! says, so these layouts also work on kernels that knew shorter ones.

use super::define::{constants, requests, structures};

requests! {
    plain GET_VERSION = request_code_read(0x01, GetVersion);
    raw CREATE_QUEUE = request_code_readwrite(0x02, CreateQueue);
    plain DESTROY_QUEUE = request_code_readwrite(0x03, DestroyQueue);
    plain SET_MEMORY_POLICY = request_code_write(0x04, SetMemoryPolicy);
    plain GET_CLOCK_COUNTERS = request_code_readwrite(0x05, GetClockCounters);
    raw UPDATE_QUEUE = request_code_write(0x07, UpdateQueue);
    plain CREATE_EVENT = request_code_readwrite(0x08, CreateEvent);
    plain DESTROY_EVENT = request_code_write(0x09, DestroyEvent);
    plain SET_EVENT = request_code_write(0x0A, SetEvent);
    raw WAIT_EVENTS = request_code_readwrite(0x0C, WaitEvents);
    raw SET_TRAP_HANDLER = request_code_write(0x13, SetTrapHandler);
    raw GET_PROCESS_APERTURES_NEW = request_code_readwrite(0x14, GetApertures);
    plain ACQUIRE_VM = request_code_write(0x15, AcquireVm);
    raw ALLOC_MEMORY_OF_GPU = request_code_readwrite(0x16, AllocMemory);
    raw FREE_MEMORY_OF_GPU = request_code_write(0x17, FreeMemory);
    raw MAP_MEMORY_TO_GPU = request_code_readwrite(0x18, MapMemory);
    raw UNMAP_MEMORY_FROM_GPU = request_code_readwrite(0x19, UnmapMemory);
    plain IMPORT_DMABUF = request_code_readwrite(0x1D, ImportDmabuf);
    raw SVM = request_code_readwrite(0x20, Svm);
    plain SET_XNACK_MODE = request_code_readwrite(0x21, SetXnackMode);
    plain AVAILABLE_MEMORY = request_code_readwrite(0x23, AvailableMemory);
    plain EXPORT_DMABUF = request_code_readwrite(0x24, ExportDmabuf);
    plain RUNTIME_ENABLE = request_code_readwrite(0x25, RuntimeEnable);
}

constants! {
    KFD_IOCTL_MAJOR_VERSION: u32 = 1;

    KFD_IOC_QUEUE_TYPE_SDMA: u32 = 1;
    KFD_IOC_QUEUE_TYPE_COMPUTE_AQL: u32 = 2;
    KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID: u32 = 4;
    KFD_MAX_QUEUE_PERCENTAGE: u32 = 100;
    KFD_MAX_QUEUE_PRIORITY: u32 = 15;

    KFD_IOC_CACHE_POLICY_COHERENT: u32 = 0;
    KFD_IOC_CACHE_POLICY_NONCOHERENT: u32 = 1;
    KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK: u32 = 1;

    KFD_IOC_EVENT_SIGNAL: u32 = 0;
    KFD_IOC_EVENT_HW_EXCEPTION: u32 = 3;
    KFD_IOC_EVENT_MEMORY: u32 = 8;
    KFD_IOC_WAIT_RESULT_COMPLETE: u32 = 0;
    KFD_SIGNAL_EVENT_LIMIT: u32 = 4096;
    KFD_HW_EXCEPTION_ECC: u32 = 1;
    KFD_MEM_ERR_NO_RAS: u32 = 0;
    KFD_MEM_ERR_GPU_HANG: u32 = 3;

    KFD_IOC_ALLOC_MEM_FLAGS_VRAM: u32 = 1 << 0;
    KFD_IOC_ALLOC_MEM_FLAGS_GTT: u32 = 1 << 1;
    KFD_IOC_ALLOC_MEM_FLAGS_USERPTR: u32 = 1 << 2;
    KFD_IOC_ALLOC_MEM_FLAGS_CONTIGUOUS: u32 = 1 << 23;
    KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED: u32 = 1 << 25;
    KFD_IOC_ALLOC_MEM_FLAGS_COHERENT: u32 = 1 << 26;
    KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE: u32 = 1 << 28;
    KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC: u32 = 1 << 29;
    KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE: u32 = 1 << 30;
    KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE: u32 = 1 << 31;

    KFD_IOCTL_SVM_OP_SET_ATTR: u32 = 0;
    KFD_IOCTL_SVM_ATTR_PREFETCH_LOC: u32 = 1;
    KFD_IOCTL_SVM_ATTR_ACCESS: u32 = 2;
    KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE: u32 = 3;
    KFD_IOCTL_SVM_LOCATION_SYSMEM: u32 = 0;

    EC_QUEUE_WAVE_ABORT: u32 = 1;
    EC_QUEUE_WAVE_TRAP: u32 = 2;
    EC_QUEUE_WAVE_MATH_ERROR: u32 = 3;
    EC_QUEUE_WAVE_ILLEGAL_INSTRUCTION: u32 = 4;
    EC_QUEUE_WAVE_MEMORY_VIOLATION: u32 = 5;
    EC_QUEUE_WAVE_APERTURE_VIOLATION: u32 = 6;
    EC_QUEUE_PACKET_DISPATCH_DIM_INVALID: u32 = 16;
    EC_QUEUE_PACKET_DISPATCH_GROUP_SEGMENT_SIZE_INVALID: u32 = 17;
    EC_QUEUE_PACKET_DISPATCH_CODE_INVALID: u32 = 18;
    EC_QUEUE_PACKET_UNSUPPORTED: u32 = 20;
    EC_QUEUE_PACKET_DISPATCH_WORK_GROUP_SIZE_INVALID: u32 = 21;
    EC_QUEUE_PACKET_DISPATCH_REGISTER_INVALID: u32 = 22;
    EC_QUEUE_PACKET_VENDOR_UNSUPPORTED: u32 = 23;

    HSA_CAP_DOORBELL_TYPE_TOTALBITS_MASK: u32 = 0x3000;
    HSA_CAP_DOORBELL_TYPE_TOTALBITS_SHIFT: u32 = 12;
    HSA_CAP_DOORBELL_TYPE_2_0: u32 = 2;
    HSA_CAP_SRAM_EDCSUPPORTED: u32 = 1 << 26;
    HSA_CAP_SVMAPI_SUPPORTED: u32 = 1 << 27;
    HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED: u32 = 1 << 29;
    HSA_MEM_HEAP_TYPE_FB_PUBLIC: u32 = 1;
}

structures! {
    GetVersion = "kfd_ioctl_get_version_args" { major_version: u32, minor_version: u32 }
    SetXnackMode = "kfd_ioctl_set_xnack_mode_args" { xnack_enabled: i32 }
    GetApertures = "kfd_ioctl_get_process_apertures_new_args" {
        kfd_process_device_apertures_ptr: u64, num_of_nodes: u32, pad: u32,
    }
    Apertures = "kfd_process_device_apertures" {
        lds_base: u64, lds_limit: u64,
        scratch_base: u64, scratch_limit: u64,
        gpuvm_base: u64, gpuvm_limit: u64,
        gpu_id: u32, pad: u32,
    }
    AcquireVm = "kfd_ioctl_acquire_vm_args" { drm_fd: u32, gpu_id: u32 }
    SetMemoryPolicy = "kfd_ioctl_set_memory_policy_args" {
        alternate_aperture_base: u64, alternate_aperture_size: u64,
        gpu_id: u32, default_policy: u32, alternate_policy: u32, pad: u32,
    }
    RuntimeEnable = "kfd_ioctl_runtime_enable_args" {
        r_debug: u64, mode_mask: u32, capabilities_mask: u32,
    }
    SetTrapHandler = "kfd_ioctl_set_trap_handler_args" {
        tba_addr: u64, tma_addr: u64, gpu_id: u32, pad: u32,
    }
    GetClockCounters = "kfd_ioctl_get_clock_counters_args" {
        gpu_clock_counter: u64, cpu_clock_counter: u64,
        system_clock_counter: u64, system_clock_freq: u64,
        gpu_id: u32, pad: u32,
    }

    AllocMemory = "kfd_ioctl_alloc_memory_of_gpu_args" {
        va_addr: u64, size: u64, handle: u64, mmap_offset: u64, gpu_id: u32, flags: u32,
    }
    FreeMemory = "kfd_ioctl_free_memory_of_gpu_args" { handle: u64 }
    MapMemory = "kfd_ioctl_map_memory_to_gpu_args" {
        handle: u64, device_ids_array_ptr: u64, n_devices: u32, n_success: u32,
    }
    UnmapMemory = "kfd_ioctl_unmap_memory_from_gpu_args" {
        handle: u64, device_ids_array_ptr: u64, n_devices: u32, n_success: u32,
    }
    AvailableMemory = "kfd_ioctl_get_available_memory_args" {
        available: u64, gpu_id: u32, pad: u32,
    }
    ImportDmabuf = "kfd_ioctl_import_dmabuf_args" {
        va_addr: u64, handle: u64, gpu_id: u32, dmabuf_fd: u32,
    }
    ExportDmabuf = "kfd_ioctl_export_dmabuf_args" { handle: u64, flags: u32, dmabuf_fd: u32 }
    Svm = "kfd_ioctl_svm_args" { start_addr: u64, size: u64, op: u32, nattr: u32 }
    SvmAttribute = "kfd_ioctl_svm_attribute" { kind("type"): u32, value: u32 }

    CreateQueue = "kfd_ioctl_create_queue_args" {
        ring_base_address: u64, write_pointer_address: u64, read_pointer_address: u64,
        doorbell_offset: u64, ring_size: u32, gpu_id: u32,
        queue_type: u32, queue_percentage: u32, queue_priority: u32, queue_id: u32,
        eop_buffer_address: u64, eop_buffer_size: u64,
        ctx_save_restore_address: u64, ctx_save_restore_size: u32, ctl_stack_size: u32,
        sdma_engine_id: u32, pad: u32,
    }
    UpdateQueue = "kfd_ioctl_update_queue_args" {
        ring_base_address: u64, queue_id: u32, ring_size: u32,
        queue_percentage: u32, queue_priority: u32,
    }
    DestroyQueue = "kfd_ioctl_destroy_queue_args" { queue_id: u32, pad: u32 }
    SaveAreaHeader = "kfd_context_save_area_header" {
        wave_state: [u32; 4], debug_offset: u32, debug_size: u32,
        err_payload_addr: u64, err_event_id: u32, reserved1: u32,
    }

    CreateEvent = "kfd_ioctl_create_event_args" {
        event_page_offset: u64, event_trigger_data: u32, event_type: u32,
        auto_reset: u32, node_id: u32, event_id: u32, event_slot_index: u32,
    }
    DestroyEvent = "kfd_ioctl_destroy_event_args" { event_id: u32, pad: u32 }
    SetEvent = "kfd_ioctl_set_event_args" { event_id: u32, pad: u32 }
    WaitEvents = "kfd_ioctl_wait_events_args" {
        events_ptr: u64, num_events: u32, wait_for_all: u32, timeout: u32, wait_result: u32,
    }
    EventData = "kfd_event_data" {
        payload("memory_exception_data"): [u64; 4], kfd_event_data_ext: u64,
        event_id: u32, pad: u32,
    }
    SignalEventData = "kfd_hsa_signal_event_data" { last_event_age: u64 }
    MemoryException = "kfd_hsa_memory_exception_data" {
        not_present("failure.NotPresent"): u32, read_only("failure.ReadOnly"): u32,
        no_execute("failure.NoExecute"): u32, imprecise("failure.imprecise"): u32,
        va: u64, gpu_id: u32, error_type("ErrorType"): u32,
    }
    HardwareException = "kfd_hsa_hw_exception_data" {
        reset_type: u32, reset_cause: u32, memory_lost: u32, gpu_id: u32,
    }
}
