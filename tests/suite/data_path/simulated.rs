//! What needs a machine of a given shape, or a look at the driver's side. Each test brings its own.

use super::capabilities::{check_every_answer, from_heap, round_trip};
use super::futures::block_on;
use super::{pattern, series};
use crate::rig::{Gate, MOMENT, Rig, assert_pending};
use aql::{Agent, AgentKind, Error, FaultKind, Feature, Grid, Launch, MemoryKind, Scope, Selector};
use kfd_sim::{Gpu, Interface, Place, Sim, Trace, Trouble};
use memmap2::MmapMut;
use std::time::Instant;

fn gpu(ordinal: u32) -> Agent {
    Agent::open(Selector::nth(AgentKind::Amd, ordinal)).unwrap()
}

fn on_gfx942(body: fn(kfd_sim::Inside)) {
    Sim::new(Gpu::Gfx942).test(body).assert_clean();
}

#[test]
fn every_answer_is_true_on_every_machine() {
    let old = |gpu| Sim::new(gpu).interface(Interface::Linux6_1);
    let new = Sim::new(Gpu::Gfx950).interface(Interface::Current);
    let odd = [
        old(Gpu::Gfx90a),
        old(Gpu::Gfx1030).small_bar(),
        new,
        Sim::new(Gpu::Gfx1100).no_atomics(),
    ];
    for machine in Gpu::ALL.map(Sim::new).into_iter().chain(odd) {
        machine
            .test(|_| check_every_answer(&gpu(0), None))
            .assert_clean();
    }
}

#[test]
fn a_peer_reaches_device_memory_exactly_where_the_bar_covers_it() {
    let pair = Sim::new(Gpu::Gfx1100).gpu(Gpu::Gfx1201);
    for machine in [pair.clone(), pair.small_bar()] {
        let outcome = machine.test(|_| {
            let (agent, owner) = (gpu(0), gpu(1));
            check_every_answer(&agent, Some(&owner));
            let mut theirs = owner.buffer(4096).unwrap();
            match (
                owner.support(Feature::VisibleDeviceMemory).is_yes(),
                theirs.share_with(&agent),
            ) {
                (true, Ok(())) => round_trip(&agent, &mut theirs).unwrap(),
                (
                    false,
                    Err(Error::Unsupported {
                        feature: Feature::PeerAccess,
                        ..
                    }),
                ) => {}
                other => panic!("{other:?}"),
            }
        });
        outcome.assert_clean();
    }
}

#[test]
fn importing_copies_nothing() {
    on_gfx942(|sim| {
        let (agent, before) = (gpu(0), sim.report());
        let _imported = agent.import(vec![0_u8; 1 << 20]).unwrap();
        let after = sim.report();
        assert!(
            after.usage(Place::Userptr).live_bytes
                >= before.usage(Place::Userptr).live_bytes + (1 << 20)
        );
        for place in [Place::Vram, Place::Gtt] {
            assert_eq!(after.usage(place), before.usage(place));
        }
    });
}

#[test]
fn read_only_memory_is_refused_with_the_reason() {
    on_gfx942(|_| {
        let pages = MmapMut::map_anon(4096).unwrap().make_read_only().unwrap();
        // SAFETY: the pages outlive the result, and nothing writes them.
        let error = unsafe { gpu(0).import_borrowed((&raw const *pages).cast_mut()) }.unwrap_err();
        assert!(error.to_string().contains("read-only"), "{error}");
    });
}

#[test]
fn a_refused_import_gives_its_owner_back() {
    on_gfx942(|sim| {
        let agent = gpu(0);
        sim.fail_named("MAP_MEMORY_TO_GPU", 1, libc::ENOMEM);
        let bytes = agent.import(pattern(5000)).unwrap_err().into_inner();
        assert_eq!(bytes, pattern(5000));
        round_trip(&agent, &mut agent.import(bytes).unwrap()).unwrap();
    });
}

#[test]
fn a_dma_buf_is_the_same_memory_on_another_gpu_and_outlives_its_buffer() {
    let outcome = Sim::new(Gpu::Gfx942).gpu(Gpu::Gfx90a).test(|_| {
        let (exporter, rig) = (gpu(0), Rig::on(gpu(1)));
        let (mut queue, original) = (rig.small_queue(), exporter.buffer_from(&[41_u32]).unwrap());
        let mut imported = rig
            .agent
            .import_dma_buf(original.export_dma_buf().unwrap())
            .unwrap();
        rig.count(&mut queue, &mut imported).wait().unwrap();
        assert_eq!(original.to_vec().unwrap(), [42]);
        drop(original);
        rig.count(&mut queue, &mut imported);
        assert_eq!(imported.to_vec().unwrap()[0], 43);
    });
    outcome.assert_clean();
}

#[test]
fn a_block_of_cma_is_imported_and_other_things_are_refused() {
    on_gfx942(|_| {
        let agent = gpu(0);
        let mut frame = agent
            .import_dma_buf(from_heap("linux,cma", 3 * 4096).unwrap())
            .unwrap();
        assert_eq!(frame.len(), 3 * 4096);
        round_trip(&agent, &mut frame).unwrap();

        let file = tempfile::tempfile().unwrap();
        file.set_len(4096).unwrap();
        let error = agent.import_dma_buf::<u8>(file).unwrap_err();
        assert!(error.to_string().contains("not a dma-buf"), "{error}");
        let pooled = agent.pool(4, 2).unwrap().take::<u8>(4).unwrap();
        assert!(matches!(pooled.export_dma_buf(), Err(Error::Invalid(_))));
    });
}

#[test]
fn contiguous_memory_and_prefetch_are_asked_of_the_driver() {
    on_gfx942(|sim| {
        let rig = Rig::on(gpu(0));
        rig.agent
            .buffer_in::<u8>(MemoryKind::ContiguousDevice, 1 << 20)
            .unwrap();
        assert_eq!(sim.report().usage(Place::Vram).contiguous, 1);

        let mut movable = rig.agent.import_movable(vec![0_u32; 1 << 18]).unwrap();
        let before = sim.report().prefetched_bytes;
        movable.prefetch(..1 << 16).unwrap();
        assert_eq!((sim.report().prefetched_bytes - before) >> 18, 1);
        assert!(matches!(
            movable.prefetch(..1 << 19),
            Err(Error::OutOfRange { .. })
        ));
        let mut queue = rig.small_queue();
        rig.count(&mut queue, &mut movable);
        assert_eq!(movable.into_inner().unwrap()[0], 1);
    });
}

#[test]
fn the_budget_follows_allocations_and_everything_returns_on_drop() {
    const MIB: u64 = 1 << 20;
    let outcome = Sim::new(Gpu::Gfx942).vram(1024 * MIB).test(|sim| {
        let rig = Rig::on(gpu(0));
        let (agent, mut queue) = (&rig.agent, rig.small_queue());
        let free = || agent.budget(MemoryKind::Device).unwrap().free;
        // The first device buffer brings the copy queue that clears it, which stays.
        drop(agent.buffer::<u8>(1).unwrap());
        let gate = Gate::close(&mut queue);
        let (before, live) = (free(), sim.report().live());
        assert_eq!(agent.budget(MemoryKind::Device).unwrap().total, 1024 * MIB);

        let mut busy = agent.buffer(2 * MIB as usize).unwrap();
        let done = rig.count(&mut queue, &mut busy);
        drop(busy);
        assert_eq!(free(), before - 8 * MIB);
        let error = agent.buffer::<u8>(before as usize).unwrap_err();
        let text = format!(
            "out of device memory: asked for {before} bytes, {} available",
            free()
        );
        assert_eq!(error.to_string(), text);
        gate.open();
        done.wait().unwrap();

        let contiguous = agent
            .buffer_in::<u8>(MemoryKind::ContiguousDevice, 4096)
            .unwrap();
        let shared = agent
            .import_dma_buf::<u8>(contiguous.export_dma_buf().unwrap())
            .unwrap();
        drop((
            contiguous,
            shared,
            agent.pool(4096, 8).unwrap(),
            agent.import(vec![1]).unwrap(),
        ));
        assert_eq!((free(), sim.report().live()), (before, live));
    });
    outcome.assert_clean();
}

#[test]
fn two_gpus_share_buffers_and_wait_for_each_other() {
    let outcome = Sim::new(Gpu::Gfx942).gpu(Gpu::Gfx942).test(|_| {
        let (near, far) = (Rig::on(gpu(0)), Rig::on(gpu(1)));
        assert!(far.agent.support(Feature::PeerAccess).is_yes());
        let (mut first, mut second) = (near.small_queue(), far.small_queue());
        let mut copies = far.agent.copy_queue().unwrap();
        let (x, mut y) = (
            near.agent.buffer_from(&series(64, |i| i)).unwrap(),
            near.agent.buffer(64).unwrap(),
        );
        let [mut read, mut copied] = [(); 2].map(|()| far.agent.buffer(64).unwrap());

        let gate = Gate::close(&mut first);
        let written = near.scale_add(&mut first, &x, &mut y, [2, 0]);
        assert!(matches!(second.after([written]), Err(Error::OtherAgent)));
        assert!(matches!(
            copies.copy(&mut copied, &y),
            Err(Error::OtherAgent)
        ));
        first.share_with(&far.agent).unwrap();
        y.share_with(&far.agent).unwrap();
        assert_pending(far.scale_add(&mut second, &y, &mut read, [1, 1]));
        assert_pending(copies.copy(&mut copied, &y).unwrap());
        gate.open();
        assert_eq!(read.to_vec().unwrap(), series(64, |i| 2 * i + 1));
        assert_eq!(copied.to_vec().unwrap(), series(64, |i| 2 * i));
    });
    outcome.assert_clean();
}

#[test]
fn a_replay_is_fenced_at_its_ends_and_rings_once() {
    let outcome = Sim::new(Gpu::Gfx942).trace().test(|_| {
        let rig = Rig::on(gpu(0));
        let (mut batch, mut counter) =
            (rig.agent.batch(), rig.agent.host_buffer::<u32>(1).unwrap());
        for _ in 0..3 {
            batch
                .push(
                    &rig.kernel("count"),
                    Launch::new(Grid::SINGLE).fences(Scope::Agent),
                    (&mut counter,),
                )
                .unwrap();
        }
        // SAFETY: the kernel writes one element.
        unsafe { rig.small_queue().submit(&batch) }.unwrap();
        assert_eq!(*counter.view().unwrap(), [3]);
    });
    let steps = outcome
        .assert_clean()
        .trace
        .iter()
        .filter_map(|step| match *step {
            Trace::Packet {
                queue,
                index,
                words,
            } if words[0] as u8 == 2 => {
                let header = aql::packets::Header::from_bits(words[0] as u16);
                Some(((queue, index), [header.acquire(), header.release()]))
            }
            _ => None,
        });
    let (places, fences): (Vec<_>, Vec<_>) = steps.unzip();
    assert_eq!(
        fences.concat(),
        [
            Scope::System,
            Scope::Agent,
            Scope::Agent,
            Scope::Agent,
            Scope::Agent,
            Scope::System
        ]
    );
    let rung_midway = |step: &Trace| matches!(*step, Trace::Doorbell { queue, value, .. } if places[..2].contains(&(queue, value)));
    assert!(!outcome.trace.iter().any(rung_midway));
}

#[test]
fn a_pending_future_sleeps_in_the_driver_and_a_reset_wakes_it() {
    on_gfx942(|sim| {
        let mut queue = gpu(0).queue().unwrap();
        let _gate = Gate::close(&mut queue);
        let sleeps = || sim.report().calls.get("WAIT_EVENTS").copied().unwrap_or(0);
        let (before, started) = (sleeps(), Instant::now());
        let (output, polls) = block_on(queue.barrier().unwrap(), || {
            while sleeps() < before + 20 {
                std::thread::sleep(MOMENT);
            }
            // A sleep lasts a millisecond at least, and one look for faults follows it.
            assert!(u128::from(sleeps() - before) <= 2 * started.elapsed().as_millis() + 10);
            sim.inject(Trouble::Reset);
        });
        assert!(
            matches!(&output, Err(Error::Fault(fault)) if fault.kind() == FaultKind::Reset),
            "{output:?}"
        );
        assert_eq!(polls, 2);
    });
}
