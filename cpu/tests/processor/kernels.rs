//! What a kernel sees.

use crate::*;
use aql_packets::AgentDispatch;
use bytemuck::{Pod, Zeroable};
use std::mem::offset_of;

#[test]
fn every_work_item_runs_once_in_any_shape() {
    let mut rig = Rig::new();
    let visit = rig.load(Kernel::new(|group: &Workgroup, out: Global<u32>| {
        for item in group.items() {
            let [x, y, z] = [0, 1, 2].map(|d| group.id(d) * group.full_size(d) + item.local_id(d));
            assert_eq!([x, y, z], [0, 1, 2].map(|d| item.global_id(d)));
            let place = (z * group.grid_size(1) + y) * group.grid_size(0) + x;
            out.atomic(place).fetch_add(1, Ordering::Relaxed);
        }
    }));
    for (dimensions, grid, workgroup) in [
        (1, [1, 1, 1], [1, 1, 1]),
        (1, [5, 1, 1], [1024, 1, 1]),
        (1, [100_003, 1, 1], [64, 1, 1]),
        (2, [33, 17, 1], [8, 4, 1]),
        (3, [13, 7, 11], [4, 3, 2]),
        (3, [1, 1, 9], [1, 1, 2]),
    ] {
        let items = grid.iter().product::<u32>() as usize;
        // The second run of a brief kernel takes another path than the first.
        let mut visits = vec![0u32; items + 1];
        let arguments = DeviceAddress::from_ptr(visits.as_mut_ptr());
        let packet = KernelDispatch {
            dimensions,
            grid,
            workgroup,
            kernarg: address(&arguments),
            ..visit
        };
        rig.run(packet).unwrap();
        rig.run(packet).unwrap();
        assert_eq!(visits.pop(), Some(0));
        assert!(visits.iter().all(|&visits| visits == 2), "{packet:?}");
    }
}

#[test]
fn workgroups_run_on_all_threads_at_once() {
    let mut rig = Rig::new();
    let (gated, gate) = rig.gated();
    let queue = rig.queue();
    let done = rig.submit(
        &queue,
        KernelDispatch {
            grid: [3, 1, 1],
            ..gated
        },
    );
    gate.await_arrivals(3);
    assert_eq!(done.value(), 1);
    gate.open();
    completes(done);
}

#[test]
fn parameters_are_laid_out_as_in_c() {
    #[repr(C)]
    struct Arguments(u8, u64, u16, [f32; 3], *mut f64);
    let kernel = Kernel::new(
        |_: &Workgroup, a: u8, b: u64, c: u16, d: [f32; 3], out: Global<f64>| {
            out.set(0, f64::from(a) + b as f64 + f64::from(c) + f64::from(d[2]));
        },
    );
    assert_eq!(kernel.parameters(), [0..1, 8..16, 16..18, 20..32, 32..40]);
    assert_eq!(kernel.parameters()[3].start, offset_of!(Arguments, 3));
    assert_eq!(kernel.argument_size(), size_of::<Arguments>());

    let mut sum = 0.0;
    let arguments = Arguments(1, 20, 300, [0.0, 0.0, 0.5], &raw mut sum);
    let mut rig = Rig::new();
    let packet = KernelDispatch {
        kernarg: address(&arguments),
        ..rig.load(kernel)
    };
    rig.run(packet).unwrap();
    assert_eq!(sum, 321.5);
}

#[test]
fn group_memory_is_private_to_a_workgroup_and_its_parts_are_disjoint() {
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C, align(16))]
    struct Wide([usize; 2]);
    let kernel = Kernel::new(|group: &Workgroup| {
        let id = group.id(0);
        let (bytes, words) = (group.memory::<u8>(3), group.memory::<u32>(4));
        let dynamic = group.dynamic_memory::<Wide>();
        bytes.fill(id as u8);
        words.fill(!(id as u32));
        dynamic.fill(Wide([id; 2]));
        thread::sleep(Duration::from_micros(100));
        assert_eq!(
            (&*bytes, &*words),
            (&[id as u8; 3][..], &[!(id as u32); 4][..])
        );
        assert_eq!(dynamic, [Wide([id; 2]); 4094]);
        assert_eq!(group.dynamic_memory::<u8>(), []);
    });
    let mut rig = Rig::new();
    let packet = KernelDispatch {
        grid: [50, 1, 1],
        group_size: aql_cpu::MAX_GROUP_MEMORY,
        ..rig.load(kernel.group_memory(20))
    };
    rig.run(packet).unwrap();
}

#[test]
fn kernels_loaded_together_share_globals_and_each_load_starts_afresh() {
    let double = Kernel::new(|group: &Workgroup| {
        let total = group.global::<u32>("total");
        total.set(0, 2 * total.get(0));
    });
    let declaring = double.clone().global("total", 5u32);
    let rig = Rig::new();
    for _ in 0..2 {
        let module = rig.processor.load([&double, &declaring]);
        for &kernel_object in module.kernel_objects() {
            rig.run(KernelDispatch {
                kernel_object,
                ..KernelDispatch::default()
            })
            .unwrap();
        }
        let (name, total, size) = module.globals().next().unwrap();
        // SAFETY: the module is alive and its kernels have finished.
        let total = unsafe { total.as_ptr::<u32>().read() };
        assert_eq!((name, total, size), ("total", 20, 4));
    }
}

#[test]
fn agent_dispatch_calls_the_registered_function() {
    let rig = Rig::new();
    rig.processor.register(0x8000, |[a, b, c, d]| a * b + c * d);
    let mut result = 0u64;
    let call = AgentDispatch::new(0x8000, [2, 3, 4, 5]);
    rig.run(call).unwrap();
    rig.run(AgentDispatch {
        result: DeviceAddress::from_ptr(&raw mut result),
        ..call
    })
    .unwrap();
    assert_eq!(result, 26);
}

#[test]
fn only_a_profiling_queue_writes_timestamps() {
    let mut rig = Rig::new();
    let nap = Duration::from_millis(2);
    let sleep = rig.load(Kernel::new(move |_: &Workgroup| thread::sleep(nap)));
    let (plain, options) = (rig.queue(), QueueOptions::new().profiling(true));
    let profiling = rig.processor.queue(options).unwrap();
    let now = || rig.processor.epoch().elapsed().as_nanos() as u64;
    for workgroups in [1, 4] {
        let packet = KernelDispatch {
            grid: [workgroups, 1, 1],
            ..sleep
        };
        let before = now();
        let signals = [&plain, &profiling].map(|queue| rig.submit(queue, packet));
        signals.into_iter().for_each(completes);
        let [start, end] = signals[1].timestamps();
        assert!(before <= start && start + nap.as_nanos() as u64 <= end && end <= now());
        assert_eq!(signals[0].timestamps(), [0, 0]);
    }
}
