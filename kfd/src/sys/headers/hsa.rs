//! AQL packets, the queue descriptor and the signal, against ROCr's headers.

use super::Claims;
use aql_packets::*;
use bytemuck::Zeroable;
use std::mem::offset_of;

/// Does not compile unless every field is listed.
macro_rules! layout {
    ($claims:ident, $ours:ident = $theirs:literal { $($field:ident: $name:literal),* $(,)? }) => {{
        let $ours { $($field),* } = $ours::zeroed();
        let fields = [$(($name, offset_of!($ours, $field), size_of_val(&$field))),*];
        $claims.layout($theirs, size_of::<$ours>(), &fields);
        $claims.equal(concat!("_Alignof(", $theirs, ")"), align_of::<$ours>() as u64);
    }};
}

fn claims() -> Claims {
    Claims::about(&[
        "hsa/hsa.h",
        "hsa/hsa_ext_amd.h",
        "hsa/amd_hsa_queue.h",
        "hsa/amd_hsa_signal.h",
    ])
}

#[test]
#[ignore = "needs a C compiler and ROCr 6.3's headers"]
fn layouts_match_rocr() {
    let mut claims = claims();
    layout!(claims, KernelDispatch = "hsa_kernel_dispatch_packet_t" {
        header: "header", dimensions: "setup", workgroup: "workgroup_size_x..workgroup_size_z",
        reserved0: "reserved0", grid: "grid_size_x..grid_size_z",
        private_size: "private_segment_size", group_size: "group_segment_size",
        kernel_object: "kernel_object", kernarg: "kernarg_address", reserved1: "reserved2",
        completion: "completion_signal",
    });
    layout!(claims, AgentDispatch = "hsa_agent_dispatch_packet_t" {
        header: "header", function: "type", reserved0: "reserved0", result: "return_address",
        arguments: "arg", reserved1: "reserved2", completion: "completion_signal",
    });
    macro_rules! barrier {
        ($theirs:literal) => {
            layout!(
                claims,
                Barrier = $theirs {
                    header: "header",
                    reserved0: "reserved0..reserved1",
                    dependencies: "dep_signal",
                    reserved1: "reserved2",
                    completion: "completion_signal",
                }
            )
        };
    }
    barrier!("hsa_barrier_and_packet_t");
    barrier!("hsa_barrier_or_packet_t");
    layout!(claims, BarrierValue = "hsa_amd_barrier_value_packet_t" {
        header: "header.header", format: "header.AmdFormat..header.reserved",
        reserved0: "reserved0", signal: "signal", value: "value", mask: "mask", condition: "cond",
        reserved1: "reserved1..reserved3", completion: "completion_signal",
    });
    layout!(claims, SignalBlock = "amd_signal_t" {
        kind: "kind", value: "value", mailbox: "event_mailbox_ptr", event_id: "event_id",
        reserved0: "reserved1", start: "start_ts", end: "end_ts", queue: "queue_ptr",
        reserved1: "reserved3",
    });
    // `amd_queue_v2_t` of later releases moved the alternate index into this one's `reserved4`.
    layout!(claims, QueueDescriptor = "amd_queue_t" {
        queue_type: "hsa_queue.type", features: "hsa_queue.features",
        ring: "hsa_queue.base_address", doorbell_signal: "hsa_queue.doorbell_signal",
        capacity: "hsa_queue.size", reserved0: "hsa_queue.reserved1", id: "hsa_queue.id",
        caps: "caps", reserved1: "reserved1", write_index: "write_dispatch_id",
        group_aperture_high: "group_segment_aperture_base_hi",
        private_aperture_high: "private_segment_aperture_base_hi",
        max_cu_id: "max_cu_id", max_wave_id: "max_wave_id",
        reserved2: "max_legacy_doorbell_dispatch_id_plus_1..reserved2",
        read_index: "read_dispatch_id",
        read_index_offset: "read_dispatch_id_field_base_byte_offset",
        scratch_ring_size: "compute_tmpring_size", scratch_resource: "scratch_resource_descriptor",
        scratch: "scratch_backing_memory_location",
        scratch_size: "scratch_backing_memory_byte_size",
        scratch_lane_size: "scratch_wave64_lane_byte_size", properties: "queue_properties",
        scratch_last_index: "scratch_last_used_index", inactive_signal: "queue_inactive_signal",
        alternate_scratch_last_index: "reserved4",
        reserved3: "alt_scratch_last_used_index..reserved5",
    });
    claims.verify();
}

#[test]
#[ignore = "needs a C compiler and ROCr 6.3's headers"]
fn constants_match_rocr() {
    let mut claims = claims();
    let blank = Header::from_bits(0);
    let bits = |header: Header| u64::from(header.bits());
    let dimensions = KernelDispatch::default().dimensions;
    for (name, ours) in [
        ("sizeof(hsa_kernel_dispatch_packet_t)", Packet::SIZE as u64),
        (
            "HSA_PACKET_TYPE_INVALID << HSA_PACKET_HEADER_TYPE",
            bits(Header::INVALID),
        ),
        ("HSA_PACKET_TYPE_VENDOR_SPECIFIC", PacketType::Vendor as u64),
        (
            "HSA_PACKET_TYPE_KERNEL_DISPATCH",
            PacketType::KernelDispatch as u64,
        ),
        ("HSA_PACKET_TYPE_BARRIER_AND", PacketType::BarrierAnd as u64),
        (
            "HSA_PACKET_TYPE_AGENT_DISPATCH",
            PacketType::AgentDispatch as u64,
        ),
        ("HSA_PACKET_TYPE_BARRIER_OR", PacketType::BarrierOr as u64),
        (
            "1 << HSA_PACKET_HEADER_BARRIER",
            bits(blank.with_barrier(true)),
        ),
        (
            "1 << HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS",
            dimensions.into(),
        ),
        ("HSA_SIGNAL_CONDITION_EQ", Condition::Equal as u64),
        ("HSA_SIGNAL_CONDITION_NE", Condition::NotEqual as u64),
        ("HSA_SIGNAL_CONDITION_LT", Condition::Less as u64),
        ("HSA_SIGNAL_CONDITION_GTE", Condition::GreaterOrEqual as u64),
        (
            "HSA_AMD_PACKET_TYPE_BARRIER_VALUE",
            BarrierValue::FORMAT.into(),
        ),
        ("AMD_SIGNAL_KIND_USER", SignalBlock::USER as u64),
        ("AMD_SIGNAL_KIND_DOORBELL", SignalBlock::DOORBELL as u64),
        (
            "HSA_QUEUE_TYPE_MULTI",
            QueueDescriptor::MULTI_PRODUCER.into(),
        ),
        (
            "HSA_QUEUE_FEATURE_KERNEL_DISPATCH",
            QueueDescriptor::KERNEL_DISPATCH.into(),
        ),
        (
            "AMD_QUEUE_PROPERTIES_IS_PTR64",
            QueueDescriptor::POINTERS_64.into(),
        ),
        (
            "AMD_QUEUE_PROPERTIES_ENABLE_PROFILING",
            QueueDescriptor::PROFILING.into(),
        ),
    ] {
        claims.equal(name, ours);
    }
    for (name, scope) in [
        ("NONE", Scope::None),
        ("AGENT", Scope::Agent),
        ("SYSTEM", Scope::System),
    ] {
        let fences = [
            ("ACQUIRE", blank.with_acquire(scope)),
            ("RELEASE", blank.with_release(scope)),
        ];
        for (fence, header) in fences {
            let theirs =
                format!("HSA_FENCE_SCOPE_{name} << HSA_PACKET_HEADER_SC{fence}_FENCE_SCOPE");
            claims.equal(&theirs, bits(header));
        }
    }
    claims.verify();
}
