//! Packets against the bytes that ROCr and HIP were seen to send.

use aql_packets::*;

fn dwords(packet: impl Into<Packet>) -> [u32; 16] {
    bytemuck::cast(packet.into())
}

#[test]
fn headers_match_those_of_amds_runtimes() {
    let dispatch = Header::new(PacketType::KernelDispatch);
    let agent_scope = dispatch
        .with_acquire(Scope::Agent)
        .with_release(Scope::Agent);
    assert_eq!(dispatch.bits(), 0x1502);
    assert_eq!(dispatch.with_barrier(false).bits(), 0x1402);
    assert_eq!(agent_scope.bits(), 0x0b02);
    assert_eq!(Barrier::DRAIN.header.bits(), 0x1503);
    assert_eq!(Packet::INVALID.header().bits(), 1);
}

#[test]
fn header_fields_read_back_independently() {
    let scopes = [Scope::None, Scope::Agent, Scope::System];
    for (acquire, release) in scopes.into_iter().flat_map(|a| scopes.map(|r| (a, r))) {
        for barrier in [false, true] {
            let header = Header::new(PacketType::BarrierOr)
                .with_release(release)
                .with_acquire(acquire)
                .with_barrier(barrier);
            assert_eq!(header.packet_type(), Some(PacketType::BarrierOr));
            let fields = (header.barrier(), header.acquire(), header.release());
            assert_eq!(fields, (barrier, acquire, release));
        }
    }
}

#[test]
fn an_indirect_buffer_matches_rocrs() {
    let commands = DeviceAddress::new(0x7f12_3456_7000);
    let packet = IndirectBuffer::new(commands, 7).unwrap();
    assert_eq!((packet.commands(), packet.dwords()), (commands, 7));
    let bare = Packet::from(packet).with_header(Header::relaxed(PacketType::Vendor));
    let expected = [
        0x0001_0000,
        0xc002_3f00,
        0x3456_7000,
        0x7f12,
        0x80_0007,
        0xa,
        0,
    ];
    assert_eq!(dwords(bare)[..7], expected);
}

#[test]
fn an_indirect_buffer_refuses_what_it_cannot_encode() {
    for (address, dwords) in [(0x1002, 1), (1 << 48, 1), (0x1000, 1 << 20)] {
        assert_eq!(
            IndirectBuffer::new(DeviceAddress::new(address), dwords),
            None
        );
    }
}

#[test]
fn every_type_decodes_to_itself() {
    let signal = DeviceAddress::new(0x40);
    let (all, any) = (Barrier::all([signal; 5]), Barrier::any([signal; 5]));
    let kernel = KernelDispatch::default();
    let call = AgentDispatch::new(0x8001, [1, 2, 3, 4]);
    let value = BarrierValue::new(signal, Condition::Less, 3);
    let indirect = IndirectBuffer::new(signal, 8).unwrap();
    for (packet, decoded) in [
        (Packet::from(kernel), Decoded::KernelDispatch(kernel)),
        (call.into(), Decoded::AgentDispatch(call)),
        (all.into(), Decoded::BarrierAnd(all)),
        (any.into(), Decoded::BarrierOr(any)),
        (value.into(), Decoded::BarrierValue(value)),
        (indirect.into(), Decoded::IndirectBuffer(indirect)),
        (Packet::INVALID, Decoded::Invalid),
        (Packet::from_words([0; 8]), Decoded::Unknown),
        (Packet::from_words([6; 8]), Decoded::Unknown),
    ] {
        assert_eq!(packet.decode(), decoded);
        assert_eq!(dwords(packet.with_completion(signal))[14..], [0x40, 0]);
    }
}

#[test]
fn a_value_barrier_masks_then_compares() {
    let met = |condition| {
        let mut packet = BarrierValue::new(DeviceAddress::NULL, condition, 2);
        packet.mask = 0xF;
        [0x11, 0x12, 0x13].map(|observed| packet.is_met_by(observed).unwrap())
    };
    assert_eq!(met(Condition::Equal), [false, true, false]);
    assert_eq!(met(Condition::NotEqual), [true, false, true]);
    assert_eq!(met(Condition::Less), [true, false, false]);
    assert_eq!(met(Condition::GreaterOrEqual), [false, true, true]);
}

#[test]
fn debug_spells_out_header_and_addresses() {
    let packet = Packet::from(KernelDispatch::default()).with_completion(DeviceAddress::new(0xc0));
    let text = format!("{packet:?}");
    assert!(
        text.contains("KernelDispatch(barrier, acquire System, release System)"),
        "{text}"
    );
    assert!(text.contains("completion: 0xc0"), "{text}");
}
