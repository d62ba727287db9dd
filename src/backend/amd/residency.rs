//! What a kernel takes of an AMD GPU's compute unit. The register counts are those of
//! `COMPUTE_PGM_RSRC1` in LLVM's AMDGPU usage guide.

use crate::backend::{Engines, Residency};
use aql_codeobj::Kernel;
use aql_kfd::Node;

/// The bit by which a kernel's workgroups may spread over a pair of compute units, from gfx10 on.
const PAIRED_UNITS: u32 = 1 << 29;
/// The scalar registers of a gfx9 SIMD, and those that each wave takes for the trap handler.
const SCALAR_REGISTERS: u32 = 800;
const TRAP_REGISTERS: u32 = 16;
const BARRIERS_PER_UNIT: u32 = 16;
const SCRATCH_WAVES_PER_UNIT: u32 = 32;

/// `private_size` includes any stack.
pub(super) fn of(node: &Node, kernel: &Kernel, private_size: u32) -> Residency {
    let (version, resources) = (node.target().version(), kernel.compute_resources());
    let lanes = if kernel.is_wave32() { 32 } else { 64 };
    let simds = if version.0 == 9 { 4 } else { 2 };

    // A lane's vector registers. The descriptor counts them in steps, and the hardware hands them
    // out in granules.
    let file = node.vector_register_bytes() / simds / lanes / 4;
    let (registers, step, granule) = match version {
        (9, 0, 10) | (9, 4.., _) => (file, 8, 8),
        // gfx908 has as many again, for accumulators alone.
        (9, ..) => (256, 4, 4),
        (10, 1, _) => (file, 256 / lanes, 256 / lanes),
        _ => (file, 256 / lanes, file / 64),
    };
    let vector = (((resources & 0x3F) + 1) * step).next_multiple_of(granule);
    let mut waves = (registers / vector).min(node.waves_per_compute_unit() / simds);
    if private_size > 0 {
        waves = waves.min(SCRATCH_WAVES_PER_UNIT / simds);
    }
    if version.0 == 9 {
        let scalar = (((resources >> 6 & 0xF) + 1) * 8).next_multiple_of(16);
        waves = waves.min(SCALAR_REGISTERS / (scalar + TRAP_REGISTERS));
    }

    let pair = if version.0 > 9 && resources & PAIRED_UNITS != 0 {
        2
    } else {
        1
    };
    Residency {
        units: node.compute_units() / pair,
        lanes,
        waves: waves * simds * pair,
        barriers: BARRIERS_PER_UNIT * pair,
        group_memory: node.max_group_size() * pair,
        group_granule: match version {
            (9, 5, _) => 1280,
            (9, ..) | (10, 1, _) => 512,
            _ => 1024,
        },
        scratch: (private_size > 0).then(|| Engines {
            count: node.shader_engines(),
            compute_units: node.compute_units(),
            scratch_waves_per_unit: SCRATCH_WAVES_PER_UNIT,
        }),
    }
}
