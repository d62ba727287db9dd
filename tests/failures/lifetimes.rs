//! Making and dropping things: in any order, from any thread, any number of times.

use crate::rig::{NEVER, ONE, Rig, machine, open};
use aql::Result;
use kfd_sim::Inside;
use std::any::Any;
use std::sync::Barrier;
use std::{fs, thread};

fn cycle(rig: &Rig) -> Result<()> {
    let (mut queue, mut copies) = (rig.builder().build()?, rig.builder().build_copy()?);
    let (mut device, mut host) = (rig.agent.buffer::<u32>(1)?, rig.agent.import(vec![0u32])?);
    rig.launch(&mut queue, "fill", (&mut device, 7u32, 1u32))?;
    copies.copy(&mut host, &device)?;
    assert_eq!(host.into_inner()?, [7]);
    open()?.signal(0).map(drop)
}

/// Reserved addresses, which the driver does not see, are those that nothing may access.
fn reserved_bytes() -> u64 {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let reserved = maps.lines().filter(|line| line.contains(" ---"));
    let size = |line: &str| {
        let mut ends = line.split([' ', '-']);
        let mut end = || u64::from_str_radix(ends.next().unwrap(), 16).unwrap();
        end().abs_diff(end())
    };
    reserved.map(size).sum()
}

#[test]
fn a_thousand_cycles_leak_nothing() {
    let outcome = machine().test(|sim| {
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let run = |cycles| {
            let rig = Rig::new();
            (0..cycles).try_for_each(|_| cycle(&rig)).unwrap();
        };
        run(1);
        let (before, reserved) = ((sim.report().live(), descriptors()), reserved_bytes());
        (0..20).for_each(|_| run(50));
        assert_eq!((sim.report().live(), descriptors()), before);
        // The C library's arenas are reserved too, and only ever shrink the figure.
        assert!(reserved_bytes() <= reserved);
    });
    outcome.assert_clean();
}

/// Drops five things in the order that `number` spells in the factorial base, while a kernel and a
/// copy that depends on it have yet to start. The GPU resumes when a queue has to wait for it.
fn drop_in_order(sim: Inside, mut number: usize) -> Result<()> {
    let rig = Rig::new();
    let (mut queue, mut copies) = (rig.queue(), rig.builder().build_copy()?);
    let (mut device, mut out) = (rig.agent.buffer::<u32>(1)?, rig.agent.host_buffer(1)?);
    let mut batch = rig.agent.batch();
    batch.push(&rig.kernel("fill"), ONE, (&mut device, 7u32, 1u32))?;
    sim.pause();
    // SAFETY: the kernel writes one element.
    unsafe { queue.submit(&batch) }?;
    let done = copies.copy(&mut out, &device)?;

    let agent = rig.agent.clone();
    let mut things: Vec<(bool, Box<dyn Any>)> = vec![
        (true, Box::new(queue)),
        (true, Box::new(copies)),
        (false, Box::new(device)),
        (false, Box::new(batch)),
        (false, Box::new(rig)),
    ];
    while let count @ 1.. = things.len() {
        let (waits, thing) = things.remove(number % count);
        number /= count;
        if waits {
            sim.resume();
        }
        drop(thing);
        // An allocation frees whatever is thought to be finished with.
        agent.host_buffer::<u8>(1)?;
    }
    done.wait_timeout(NEVER)?;
    assert_eq!(out.to_vec()?, [7]);
    Ok(())
}

#[test]
fn things_drop_in_any_order_with_work_in_flight() {
    let outcome = machine().test(|sim| {
        drop_in_order(sim, 0).unwrap();
        let before = sim.report().live();
        for order in 1..120 {
            drop_in_order(sim, order).unwrap();
            assert_eq!(sim.report().live(), before, "order {order}");
        }
    });
    outcome.assert_clean();
}

#[test]
fn threads_that_open_at_once_share_one_connection() {
    let outcome = machine().test(|_| {
        let start = Barrier::new(8);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    start.wait();
                    let rig = Rig::new();
                    (0..5).try_for_each(|_| cycle(&rig)).unwrap();
                });
            }
        });
    });
    let report = outcome.assert_clean().report();
    assert_eq!((report.calls["ACQUIRE_VM"], report.descriptors), (1, 2));
}

#[test]
fn a_batch_outlives_the_scratch_that_it_was_recorded_for() {
    let outcome = machine().test(|_| {
        let rig = Rig::new();
        let (mut queue, mut out) = (rig.queue(), rig.agent.buffer::<u32>(1).unwrap());
        let (mut batch, kernel) = (rig.agent.batch(), rig.kernel("scratch"));
        batch.push(&kernel, ONE, (&mut out, 1u32)).unwrap();
        queue.prepare(&kernel).unwrap();
        let mut larger = rig.builder().private_memory(1024).build().unwrap();
        drop((queue, kernel, rig));
        // SAFETY: the kernel writes one element.
        unsafe { larger.submit(&batch) }.unwrap();
        assert_eq!(out.to_vec().unwrap(), [9]);
    });
    outcome.assert_clean();
}
