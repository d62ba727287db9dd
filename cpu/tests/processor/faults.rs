//! What stops a queue.

use crate::*;
use aql_cpu::{Cause, MAX_GROUP_MEMORY};
use aql_packets::{AgentDispatch, Barrier, BarrierValue, Condition, IndirectBuffer};

fn cause(rig: &Rig, packet: impl Into<Packet>) -> Cause {
    rig.run(packet).unwrap_err().cause
}

#[test]
fn a_panic_on_any_thread_stops_its_queue_and_no_other() {
    let mut rig = Rig::new();
    let panics = rig.load(Kernel::new(|group: &Workgroup| {
        assert!(
            group.span(0).end < group.grid_size(0),
            "the last of {}",
            group.grid_size(0)
        );
    }));
    for workgroups in [1, 500] {
        let queue = rig.queue();
        submit(&queue, Barrier::DRAIN);
        let failed = rig.submit(
            &queue,
            KernelDispatch {
                grid: [workgroups, 1, 1],
                ..panics
            },
        );
        let behind = rig.submit(&queue, Barrier::DRAIN);
        until(|| queue.fault().is_some());
        let expected = format!("packet 1: the kernel panicked: the last of {workgroups}");
        assert_eq!(queue.fault().unwrap().to_string(), expected);
        stays_pending(behind);
        assert_eq!(failed.value(), 1);
        assert!(queue.stop(PATIENCE));
    }
    rig.run(Barrier::DRAIN).unwrap();
}

struct PanicsWhenDropped;

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        panic!("dropped");
    }
}

#[test]
fn a_panic_that_cannot_be_dropped_is_a_fault_like_any_other() {
    let mut rig = Rig::new();
    let packet = rig.load(Kernel::new(|_: &Workgroup| {
        std::panic::panic_any(PanicsWhenDropped)
    }));
    assert_eq!(cause(&rig, packet), Cause::Panic("no message".into()));
}

#[test]
fn a_panic_in_an_unloaded_kernels_drop_does_not_hide_running_workgroups() {
    let mut rig = Rig::new();
    let ((straggle, gate), queue) = (rig.straggling(), rig.queue());
    let captured = PanicsWhenDropped;
    let mut stale = rig.load(Kernel::new(move |_: &Workgroup| {
        _ = std::hint::black_box(&captured)
    }));
    stale.header = stale.header.with_barrier(false);
    completes(rig.submit(&queue, stale));
    // Only the queue's cache holds the kernel now, until it is next asked for.
    rig.modules.pop();
    submit(&queue, straggle);
    submit(&queue, stale);
    until(|| queue.fault().is_some());
    assert_eq!(
        queue.fault().unwrap().to_string(),
        "packet 2: the kernel panicked: dropped"
    );
    assert!(!queue.stop(Duration::from_millis(30)));
    gate.open();
    assert!(queue.stop(PATIENCE));
}

#[test]
fn a_kernel_that_asks_for_what_it_was_not_given_panics() {
    let mut rig = Rig::new();
    let greedy = Kernel::new(|group: &Workgroup| group.memory::<u32>(3).fill(0));
    let global = Kernel::new(|group: &Workgroup| group.global::<u64>("small").set(0, 0));
    for (kernel, message) in [
        (greedy.group_memory(8), "more than the 8 bytes"),
        (global.global("small", 0u32), "`small` of 8 bytes"),
        (Kernel::new(increment), "null pointer"),
    ] {
        let packet = KernelDispatch {
            kernarg: address(&0u64),
            ..rig.load(kernel)
        };
        let cause = cause(&rig, packet).to_string();
        assert!(cause.contains(message), "{cause}");
    }
}

#[test]
fn a_dispatch_of_an_impossible_shape_is_refused() {
    let mut rig = Rig::new();
    let empty = rig.load(Kernel::new(|_: &Workgroup| {}));
    for (dimensions, grid, workgroup) in [
        (0, [1; 3], [1; 3]),
        (4, [1; 3], [1; 3]),
        (1, [0, 1, 1], [1; 3]),
        (1, [1; 3], [0, 1, 1]),
        (1, [1, 2, 1], [1; 3]),
        (2, [1; 3], [1, 1, 2]),
        (2, [1; 3], [33, 32, 1]),
        (3, [u32::MAX; 3], [1; 3]),
    ] {
        let packet = KernelDispatch {
            dimensions,
            grid,
            workgroup,
            ..empty
        };
        assert_eq!(
            cause(&rig, packet),
            Cause::Shape {
                dimensions,
                grid,
                workgroup
            }
        );
    }
}

#[test]
fn a_dispatch_without_the_memory_for_its_kernel_is_refused() {
    let mut rig = Rig::new();
    let packet = rig.load(Kernel::new(increment).group_memory(16));
    assert_eq!(cause(&rig, packet), Cause::NoArguments);
    for given in [15, MAX_GROUP_MEMORY + 1] {
        let packet = KernelDispatch {
            group_size: given,
            ..packet
        };
        assert_eq!(
            cause(&rig, packet),
            Cause::GroupMemory { given, needed: 16 }
        );
    }
}

#[test]
fn a_null_foreign_or_unloaded_kernel_is_refused() {
    let (mut rig, other) = (Rig::new(), Rig::new());
    let empty = rig.load(Kernel::new(|_: &Workgroup| {}));
    let unknown = Cause::UnknownKernel(empty.kernel_object);
    assert_eq!(
        cause(&rig, KernelDispatch::default()),
        Cause::UnknownKernel(DeviceAddress::NULL)
    );
    assert_eq!(cause(&other, empty), unknown);

    let queue = rig.queue();
    completes(rig.submit(&queue, empty));
    rig.modules.clear();
    submit(&queue, empty);
    until(|| queue.fault().is_some());
    assert_eq!(queue.fault().unwrap().cause, unknown);
}

#[test]
fn other_malformed_packets_are_refused() {
    let rig = Rig::new();
    let odd = address(rig.signal(0)).offset(8);
    assert_eq!(
        cause(&rig, Barrier::all([odd; 5])),
        Cause::MisalignedSignal(odd)
    );
    assert_eq!(
        cause(&rig, AgentDispatch::new(7, [0; 4])),
        Cause::UnknownFunction(7)
    );
    let barrier = BarrierValue::new(DeviceAddress::NULL, Condition::Equal, 0);
    for packet in [
        Packet::INVALID,
        Packet::from_words([0x77; 8]),
        IndirectBuffer::new(odd, 1).unwrap().into(),
        BarrierValue {
            condition: 4,
            ..barrier
        }
        .into(),
    ] {
        assert!(matches!(cause(&rig, packet), Cause::Unsupported(_)));
    }
}
