//! Running out of things, and sharing the process with another runtime.

use crate::rig::{Rig, assert_says, machine, open};
use aql::{Agent, AgentKind, Error, LaunchProblem, MemoryKind};
use kfd_sim::{Gpu, Inside};

/// Makes queues until one is refused with `words`, and shows that dropping one is the cure.
fn exhaust_queues(sim: Inside, rig: &Rig, most: usize, words: &[&str]) {
    let mut queues: Vec<_> = (0..most).map(|_| rig.queue()).collect();
    let before = sim.report().live();
    let refused = rig.agent.queue();
    assert!(matches!(refused, Err(Error::Exhausted(_))), "{refused:?}");
    assert_says(refused, words);
    assert_eq!(sim.report().live(), before);
    queues.pop();
    rig.queue().wait_idle().unwrap();
}

#[test]
fn running_out_of_the_drivers_queues() {
    let outcome = machine().queue_limit(3).test(|sim| {
        exhaust_queues(sim, &Rig::new(), 3, &["CREATE_QUEUE", "queue", "drop one"]);
    });
    outcome.assert_clean();
}

#[test]
fn running_out_of_the_librarys_queues() {
    let outcome = machine().test(|sim| {
        let cpu = Agent::open(AgentKind::Cpu).unwrap();
        let small = cpu.queue_builder().capacity(64);
        let _elsewhere: Vec<_> = (0..4).map(|_| small.build().unwrap()).collect();
        exhaust_queues(sim, &Rig::new(), 124, &["128 queues", "drop one"]);
    });
    outcome.assert_clean();
}

#[test]
fn running_out_of_doorbells_is_told_from_a_bad_size() {
    let outcome = machine().test(|sim| {
        let agent = open().unwrap();
        sim.fail_named("CREATE_QUEUE", 1, libc::ENOMEM);
        assert_says(agent.queue(), &["ENOMEM", "doorbell", "fewer processes"]);
        sim.fail_named("CREATE_QUEUE", 1, libc::EINVAL);
        assert_says(
            agent.queue(),
            &["EINVAL", "save area 0x3c91000", "stack 0x9000"],
        );
    });
    outcome.assert_clean();
}

#[test]
fn one_event_serves_any_number_of_queues_and_signals() {
    let outcome = machine().event_limit(1).test(|_| {
        let rig = Rig::new();
        let _signals: Vec<_> = (0..5000).map(|_| rig.agent.signal(1).unwrap()).collect();
        let _queues: Vec<_> = (0..8).map(|_| rig.queue()).collect();
        rig.assert_works();
    });
    outcome.assert_clean();

    let outcome = machine().event_limit(0).test(|_| {
        assert_says(open(), &["CREATE_EVENT", "ENOSPC", "events are taken"]);
    });
    outcome.assert_clean();
}

#[test]
fn running_out_of_device_memory_or_of_room_for_scratch() {
    let outcome = machine().vram(16 << 20).test(|_| {
        let rig = Rig::new();
        let refused = rig.agent.buffer::<u8>(32 << 20);
        assert!(matches!(
            refused,
            Err(Error::OutOfMemory {
                kind: MemoryKind::Device,
                requested: 0x200_0000,
                available: 1..=0x100_0000,
                ..
            })
        ));

        let (mut queue, mut out) = (rig.queue(), rig.agent.buffer::<u32>(1).unwrap());
        let hog: Vec<_> = std::iter::from_fn(|| rig.agent.buffer::<u8>(128 << 10).ok()).collect();
        let grown = queue.prepare(&rig.kernel("scratch"));
        assert!(matches!(grown, Err(Error::OutOfMemory { .. })), "{grown:?}");
        assert_says(grown, &["device memory for scratch", "free some"]);
        assert!(matches!(
            rig.launch(&mut queue, "scratch", (&mut out, 1u32)),
            Err(Error::Launch {
                problem: LaunchProblem::Unprepared,
                ..
            })
        ));
        queue.wait_idle().unwrap();
        drop(hog);
        rig.assert_works();

        // A budget that the GPU cannot meet ends in fewer waves.
        let mut queue = rig.builder().scratch_budget(u64::MAX).build().unwrap();
        queue.prepare(&rig.kernel("scratch")).unwrap();
        rig.launch(&mut queue, "scratch", (&mut out, 1u32)).unwrap();
        assert_eq!(out.to_vec().unwrap(), [9]);
    });
    outcome.assert_clean();
}

#[test]
#[ignore = "needs a vm.max_map_count of about a million at most"]
fn running_out_of_mappings_names_the_limit_and_pools() {
    let outcome = machine().test(|_| {
        let rig = Rig::new();
        let limit = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
        let pages = limit.trim().parse::<usize>().unwrap() + 2;
        assert!(
            pages < 2 << 20,
            "so many mappings would take too much memory"
        );
        let anonymous = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the range is new, and nothing but these calls ever uses it.
        let refused = unsafe {
            let start = libc::mmap(std::ptr::null_mut(), pages << 12, 0, anonymous, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            // Pages that differ from their neighbours are a mapping each.
            let split = |&page: &usize| {
                libc::mprotect(start.byte_add(page << 12), 4096, libc::PROT_READ) == 0
            };
            (1..pages).step_by(2).take_while(split).count();
            let refused = rig.agent.host_buffer::<u8>(4);
            libc::munmap(start, pages << 12);
            refused
        };
        assert!(matches!(refused, Err(Error::Exhausted(_))), "{refused:?}");
        assert_says(refused, &["vm.max_map_count", "pool"]);
        rig.assert_works();
    });
    outcome.assert_clean();
}

#[test]
fn a_buffer_too_large_to_copy_out_is_an_error() {
    const SIZE: u64 = 256 << 20;
    // This runs in a process of its own, which the limit ends with.
    let outcome = machine().test(|_| {
        let cpu = Agent::open(AgentKind::Cpu).unwrap();
        let buffer = cpu.buffer::<u8>(SIZE as usize).unwrap();
        let limit = libc::rlimit {
            rlim_cur: 2 * SIZE - 1,
            rlim_max: 2 * SIZE - 1,
        };
        // SAFETY: the call only reads `limit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_DATA, &limit) }, 0);
        let copied = buffer.to_vec().map(|bytes| bytes.len());
        assert!(
            matches!(
                copied,
                Err(Error::OutOfMemory {
                    requested: SIZE,
                    ..
                })
            ),
            "{copied:?}"
        );
    });
    outcome.assert_clean();
}

#[test]
fn rocr_in_the_process_is_named() {
    let outcome = machine().gpu(Gpu::Gfx1100).owned().test(|sim| {
        assert_says(open(), &["EBUSY", "ROCr", "separate processes"]);
        let before = sim.report().live();
        let fallback = Agent::best().unwrap();
        assert_ne!(fallback.kind(), AgentKind::Amd);
        assert!(fallback.passed_over()[0].to_string().contains("ROCr"));
        assert_eq!(sim.report().live(), before);
    });
    outcome.assert_clean();
}
