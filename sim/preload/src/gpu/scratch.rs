//! The scratch fields of `amd_queue_t`, after ROCr's `InitScratchSRD` and `FillComputeTmpRingSize`.

use std::ops::Range;

use kfd_sim_protocol::{Rule, Severity, Trace};

use super::compute::Descriptor;
use super::stop::{Stop, demand};
use super::vm::Access;
use crate::log;
use crate::process::Device;

/// From `compute_tmpring_size` to `scratch_wave64_lane_byte_size`.
const FIELDS: Range<usize> = 140 / 4..180 / 4;

/// Whether the scratch that firmware cached serves `private_size` bytes for each of a wave's `lanes`.
///
/// It may have fewer waves than the hardware has slots. But a workgroup runs on one shader engine,
/// and would wait for ever if that had fewer than its `group_waves`.
pub(super) fn suffices(
    device: &Device,
    queue: u32,
    [cached, live]: [&Descriptor; 2],
    private_size: u32,
    [lanes, group_waves]: [u64; 2],
) -> Result<bool, Stop> {
    let node = device.node;
    let [
        tmpring,
        base_low,
        word1,
        records,
        word3,
        location_low,
        location_high,
        _,
        _,
        lane_bytes,
    ] = cached[FIELDS].try_into().expect("ten words");
    let engines = u64::from(node.shader_engines / node.xccs);
    let (unit, size_bits, per_count, swizzle, format) = match node.major() {
        9 => (1024, 13, 1, 1 << 31, 0x00ea_4fac),
        10 => (1024, 13, 1, 1 << 31, 0x2181_4fac),
        11 => (256, 15, engines, 1 << 30, 0x2081_4fac),
        _ => (256, 18, engines, 1 << 30, 0x2081_4fac),
    };
    let waves = u64::from(tmpring & 0xfff) * per_count;
    let wave_bytes = u64::from(tmpring >> 12 & ((1 << size_bits) - 1)) * unit;
    // ROCr fills in the descriptor's constant bits after CREATE_QUEUE, which changes nothing.
    let changed = cached[FIELDS] != live[FIELDS] && (tmpring, live[FIELDS.start]) != (0, 0);
    demand!(
        !changed,
        Violation,
        Scratch,
        UNSUPPORTED,
        "queue {queue}: scratch changed while firmware had the queue mapped"
    );
    if waves == 0 || wave_bytes < u64::from(private_size) * lanes {
        log::finding(
            Rule::Scratch,
            Severity::Fault,
            format_args!(
                "queue {queue} stalls: its scratch is too small for {private_size} bytes a work-item"
            ),
        );
        return Ok(false);
    }

    let base = u64::from(word1 & 0xffff) << 32 | u64::from(base_low);
    let location = u64::from(location_high) << 32 | u64::from(location_low);
    let encoded = word1 & !0xffff == swizzle
        && word3 == format
        && wave_bytes == (u64::from(lane_bytes) * 64).next_multiple_of(unit);
    demand!(
        encoded,
        Violation,
        Scratch,
        UNSUPPORTED,
        "queue {queue}: scratch is not encoded for gfx{}: {:x?}",
        node.major(),
        &cached[FIELDS]
    );
    demand!(
        base == location && base % 256 == 0,
        Violation,
        Scratch,
        UNSUPPORTED,
        "queue {queue}: scratch is at both {base:#x} and {location:#x}"
    );
    // That waves wait for a slot is assumed here, as in the library. ROCr also sets USE_SCRATCH_ONCE
    // whenever it gives fewer slots than there can be waves.
    let covered = waves % engines == 0 && waves / engines >= group_waves;
    demand!(
        covered,
        Violation,
        Scratch,
        UNSUPPORTED,
        "queue {queue}: scratch has {waves} waves for {engines} engines, and a workgroup has {group_waves}"
    );
    let bytes = device.vm.rest(base, Access::Write)?.0.len();
    let (per_die, dies) = (waves * wave_bytes, u64::from(node.xccs));
    let backed = u64::from(records) >= per_die && bytes >= per_die * dies;
    demand!(
        backed,
        Violation,
        Scratch,
        UNSUPPORTED,
        "queue {queue}: {dies} dies need {per_die} bytes of scratch each; it claims {records} each and has {bytes}"
    );
    log::trace(|| Trace::Scratch {
        queue,
        private_size,
        bytes,
        descriptor: cached.to_vec(),
    });
    Ok(true)
}
