//! One GPU, and the sizes that the driver derives from its properties.

use serde::{Deserialize, Serialize};

/// A GPU node of the topology.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    /// Its folder under `nodes/`.
    pub index: u32,
    /// What ioctls call it.
    pub gpu_id: u32,
    /// `drm_render_minor`.
    pub render_minor: u32,
    /// The PCI device id.
    pub device_id: u32,
    /// `gfx_target_version`: 90402 for gfx942.
    pub target: u32,
    /// Compute dies.
    pub xccs: u32,
    /// Compute units on all dies.
    pub compute_units: u32,
    /// Shader engines on all dies.
    pub shader_engines: u32,
    /// `max_slots_scratch_cu`.
    pub scratch_slots: u32,
    /// Bytes of LDS in a compute unit.
    pub lds: u32,
    /// General copy engines.
    pub sdma_engines: u32,
    /// Copy engines set aside for XGMI.
    pub xgmi_engines: u32,
    /// Queues on each copy engine.
    pub sdma_queues_per_engine: u32,
    /// The XGMI hive, or 0.
    pub hive: u64,
    /// Bytes of VRAM.
    pub vram: u64,
    /// Whether the CPU can reach all of VRAM.
    pub large_bar: bool,
    /// Whether it shares the CPU's memory.
    pub apu: bool,
    /// Whether its link to the host carries atomics.
    pub atomics: bool,
    /// Whether the device cgroup denies it.
    pub hidden: bool,
}

/// The sizes of a queue's context save area, for one die.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaveArea {
    /// `ctl_stack_size`.
    pub control_stack: u32,
    /// `cwsr_size`.
    pub context: u32,
    /// `debug_memory_size`.
    pub debug: u32,
}

impl Node {
    /// The generation: 9 for gfx942.
    pub fn major(&self) -> u32 {
        self.target / 10_000
    }

    /// Follows `kfd_queue_ctx_save_restore_size`; gfx950 follows libhsakmt, as 6.12 predates it.
    pub fn save_area(&self) -> SaveArea {
        const HEADER: u32 = 40;
        const SGPRS_AND_HWREGS: u32 = 0x4000 + 0x1000;
        let units = self.compute_units / self.xccs;
        let (waves, bytes_per_wave) = match self.target {
            ..100_100 => ((units * 40).min(self.shader_engines * 512), 8),
            _ => (units * 32, 12),
        };
        let vgprs = match self.target {
            90_008 | 90_010 | 90_402 | 90_500 => 0x80000,
            110_000 | 110_001 | 110_501 | 120_000 | 120_001 => 0x60000,
            _ => 0x40000,
        };
        let lds = if self.target == 90_500 {
            self.lds
        } else {
            0x10000
        };
        let mut control_stack = (HEADER + waves * bytes_per_wave + 8).next_multiple_of(4096);
        if self.major() == 10 {
            control_stack = control_stack.min(0x7000);
        }
        let data = (units * (vgprs + lds + SGPRS_AND_HWREGS)).next_multiple_of(4096);
        SaveArea {
            control_stack,
            context: control_stack + data,
            debug: (waves * 32).next_multiple_of(64),
        }
    }
}
