//! Every option of a launch, and every kind of argument.

use crate::rig::{Gate, RING, Rig, over, step};
use aql::{
    ArgumentList, DeviceAddress, Grid, Indirect, Launch, Null, Packed, Pod, Result, Scope, Zeroable,
};
use aql_kernels::checksum;

#[test]
fn launches_run_in_order_with_no_wait_between_them() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], mut queue) = (rig.pair(200), rig.queue());
    for _ in 0..RING {
        rig.step(&mut queue, &a, &mut b)?;
        rig.step(&mut queue, &b, &mut a)?;
    }
    assert_eq!(a.to_vec()?, [step(0, 2 * RING); 200]);
    Ok(())
}

#[test]
fn launches_without_the_barrier_bit_all_run() -> Result<()> {
    let rig = Rig::new();
    let (mut counter, mut queue) = (rig.agent.buffer::<u32>(1)?, rig.queue());
    let overlapping = Launch::new(Grid::linear(128, 64)).barrier(false);
    for _ in 0..2 * RING {
        rig.launch(&mut queue, "count", overlapping, (&mut counter,))?;
    }
    assert_eq!(counter.to_vec()?, [2 * RING * 128]);
    Ok(())
}

#[test]
fn a_chain_needs_system_fences_only_at_its_ends() -> Result<()> {
    let rig = Rig::new();
    let (input, [mut a, mut b]) = (rig.agent.host_buffer_from(&[5u32; 100])?, rig.pair(100));
    let (mut output, mut queue) = (rig.agent.host_buffer::<u32>(100)?, rig.queue());
    let inner = Launch::new(over(100)).fences(Scope::Agent);
    let (first, last) = (inner.acquire(Scope::System), inner.release(Scope::System));
    let (m, c, n) = (3u32, 1u32, 100u32);
    rig.launch(&mut queue, "scale_add", first, (&input, &mut a, m, c, n))?;
    rig.launch(&mut queue, "empty", inner.fences(Scope::None), ())?;
    rig.launch(&mut queue, "scale_add", inner, (&a, &mut b, m, c, n))?;
    rig.launch(&mut queue, "scale_add", last, (&b, &mut output, m, c, n))?;
    assert_eq!(*output.view()?, [step(5, 3); 100]);
    Ok(())
}

#[test]
fn options_reach_the_packet() -> Result<()> {
    let rig = Rig::new();
    let (reduce, mut block) = (rig.kernel("reduce"), [0; 1024]);
    let launch = Launch::new(Grid::new([70, 9], [16, 4])).group_memory(100);
    let launch = launch
        .barrier(false)
        .acquire(Scope::Agent)
        .release(Scope::None);
    let packet = reduce.packet(launch, (Null, Null, 0u32), &mut block)?;
    let header = packet.header;
    assert_eq!(
        (header.barrier(), header.acquire(), header.release()),
        (false, Scope::Agent, Scope::None)
    );
    assert_eq!(
        (packet.dimensions, packet.grid, packet.workgroup),
        (2, [70, 9, 1], [16, 4, 1])
    );
    assert_eq!((reduce.group_size(), packet.group_size), (4096, 4196));
    Ok(())
}

#[test]
fn the_largest_workgroup_and_all_group_memory_can_be_used() -> Result<()> {
    let rig = Rig::new();
    let size = rig.kernel("reduce_dynamic").max_workgroup_size() as usize;
    let input = rig.agent.buffer_from(&vec![2u32; size])?;
    let mut sum = rig.agent.buffer::<u32>(1)?;
    let launch =
        Launch::new(Grid::linear(size, size)).group_memory(rig.agent.limits().group_memory);
    rig.run("reduce_dynamic", launch, (&input, &mut sum, size as u32))?;
    assert_eq!(sum.to_vec()?, [2 * size as u32]);
    Ok(())
}

#[test]
fn sub_ranges_of_one_buffer() -> Result<()> {
    let rig = Rig::new();
    let (mut buffer, mut queue) = (rig.agent.buffer::<u32>(10)?, rig.queue());
    rig.fill(&mut queue, buffer.slice_mut(1..4)?, 2)?;
    let (left, right) = buffer.split_at_mut(5)?;
    rig.step(&mut queue, left.as_slice().slice(2..)?, right.slice(1..4)?)?;
    assert_eq!(buffer.to_vec()?, [0, 2, 2, 2, 0, 0, 7, 7, 1, 0]);

    let (left, mut right) = buffer.split_at_mut(5)?;
    rig.run("scale_add", over(5), (left, &mut right, 10u32, 0u32, 5u32))?;
    assert_eq!(buffer.to_vec()?[5..], [0, 20, 20, 20, 0]);
    Ok(())
}

#[test]
fn null_and_values_of_any_plain_type() -> Result<()> {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Halves {
        low: u32,
        high: u32,
    }
    let rig = Rig::new();
    let mut totals = rig.agent.buffer::<u64>(3)?;
    let check = checksum(9, 2 << 32 | 1, 1.5f64.to_bits());
    let (id, a) = (9u64.to_le_bytes(), Halves { low: 1, high: 2 });
    rig.run(
        "checksum",
        Grid::SINGLE,
        (&mut totals, Null, id, a, 1.5f64, check),
    )?;
    assert_eq!(totals.to_vec()?, [1, check, 0]);
    Ok(())
}

#[test]
fn a_list_built_at_run_time() -> Result<()> {
    let rig = Rig::new();
    let (mut totals, check) = (rig.agent.buffer::<u64>(3)?, checksum(1, 2, 3));
    let mut list = ArgumentList::new();
    list.buffer(&mut totals).value(DeviceAddress::NULL);
    for value in [1, 2, 3, check] {
        list.bytes(&value.to_le_bytes());
    }
    rig.run("checksum", Grid::SINGLE, &list)?;
    assert_eq!(totals.to_vec()?, [1, check, 0]);
    Ok(())
}

#[test]
fn packed_bytes_with_the_buffer_that_they_point_to() -> Result<()> {
    let rig = Rig::new();
    let (mut out, mut queue) = (rig.agent.buffer::<u32>(4)?, rig.queue());
    let fill = rig.kernel("fill");
    let layout: Vec<_> = fill
        .parameters()
        .iter()
        .map(|p| (p.offset, p.size))
        .collect();
    assert_eq!(layout, [(0, 8), (8, 4), (12, 4)]);
    let bytes = [out.address().get(), 3 << 32 | 7]
        .map(u64::to_le_bytes)
        .concat();

    let gate = Gate::close(&mut queue);
    rig.launch(
        &mut queue,
        "fill",
        over(3),
        (Packed(&bytes), Indirect(&mut out)),
    )?;
    drop(bytes);
    assert!(out.is_busy());
    assert_eq!(gate.open_during(|| out.to_vec())?, [7, 7, 7, 0]);
    Ok(())
}

#[test]
fn ranged_reads_and_writes_of_both_kinds_of_buffer() -> Result<()> {
    let rig = Rig::new();
    let (mut device, mut host) = (
        rig.agent.buffer::<u32>(2000)?,
        rig.agent.host_buffer::<u32>(2000)?,
    );
    let (mut queue, mut part) = (rig.queue(), [9; 4]);
    device.write(1023, &[1, 2])?;
    rig.step(
        &mut queue,
        device.slice(1000..1030)?,
        host.slice_mut(1000..1030)?,
    )?;
    host.read(1022, &mut part)?;
    assert_eq!(part, [1, 4, 7, 1]);
    host.write(1999, &[5])?;
    rig.step(&mut queue, host.slice(1998..)?, device.slice_mut(1998..)?)?;
    device.read(1996, &mut part)?;
    assert_eq!(part, [0, 0, 1, 16]);
    Ok(())
}

#[test]
fn a_live_queue_runs_code_loaded_after_it_and_each_load_has_its_own_globals() -> Result<()> {
    let mut rig = Rig::new();
    let (mut out, mut queue) = (rig.agent.buffer::<u32>(1)?, rig.queue());
    for amount in 1..4u32 {
        rig.launch(&mut queue, "global_add", Grid::SINGLE, (&mut out, amount))?;
        rig.launch(&mut queue, "global_add", Grid::SINGLE, (&mut out, amount))?;
        assert_eq!(out.to_vec()?, [100 + 2 * amount]);
        rig.module = rig.agent.load(&aql_kernels::program())?;
    }
    Ok(())
}

#[test]
fn scratch_is_prepared_behind_running_work_or_given_at_the_start() -> Result<()> {
    let rig = Rig::new();
    let (scratch, mut grown) = (rig.kernel("scratch"), rig.queue());
    let gate = Gate::close(&mut grown);
    let earlier = rig.empty(&mut grown)?;
    gate.open_during(|| grown.prepare(&scratch))?;
    let given = rig
        .options()
        .private_memory(scratch.private_size())
        .build()?;
    for mut queue in [grown, given] {
        let mut out = rig.agent.buffer::<u32>(2)?;
        rig.launch(&mut queue, "scratch", over(2), (&mut out, 2u32))?;
        assert_eq!(out.to_vec()?, [9, 103]);
    }
    earlier.wait()
}

#[test]
fn a_workgroup_larger_than_the_grid_is_cut_down_to_it() {
    let empty = Rig::new().kernel("empty");
    let packet = empty
        .packet(Grid::new([10, 9], [64, 4]), (), &mut [0; 512])
        .unwrap();
    assert_eq!((packet.grid, packet.workgroup), ([10, 9, 1], [10, 4, 1]));
}
