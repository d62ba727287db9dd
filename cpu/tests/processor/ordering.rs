//! What waits for what.

use crate::*;
use aql_packets::{Barrier, BarrierValue, Condition};
use aql_queue::Capacity;

const NULL: DeviceAddress = DeviceAddress::NULL;

#[test]
fn packets_run_round_a_small_ring_and_need_no_signal() {
    let mut rig = Rig::new();
    let counter = AtomicU32::new(0);
    let arguments = address(&counter);
    let packet = KernelDispatch {
        kernarg: address(&arguments),
        ..rig.load(Kernel::new(increment))
    };
    let options = QueueOptions::new().capacity(Capacity::new(16).unwrap());
    let queue = rig.processor.queue(options).unwrap();
    for round in 0..1000 {
        submit(
            &queue,
            KernelDispatch {
                grid: [1 + round % 4, 1, 1],
                ..packet
            },
        );
    }
    completes(rig.submit(&queue, Barrier::DRAIN));
    assert_eq!(counter.load(Ordering::Relaxed), 2500);
    assert_eq!(queue.ring().read_index().get(), 1001);
}

#[test]
fn only_the_barrier_bit_holds_a_packet_behind_a_running_one() {
    let mut rig = Rig::new();
    let ((straggle, gate), queue) = (rig.straggling(), rig.queue());
    let first = rig.submit(&queue, straggle);
    completes(rig.submit(&queue, Barrier::NOTHING));
    let ordered = rig.submit(&queue, Barrier::DRAIN);
    stays_pending(ordered);
    assert_eq!(first.value(), 1);
    gate.open();
    completes(ordered);
    assert_eq!(first.value(), 0);
}

#[test]
fn a_kernel_that_takes_every_helper_holds_up_no_other_queue() {
    let mut rig = Rig::new();
    let (gated, gate) = rig.gated();
    let empty = rig.load(Kernel::new(|_: &Workgroup| {}));
    let queue = rig.queue();
    let long = rig.submit(
        &queue,
        KernelDispatch {
            grid: [9, 1, 1],
            ..gated
        },
    );
    gate.await_arrivals(3);
    rig.run(KernelDispatch {
        grid: [100, 1, 1],
        ..empty
    })
    .unwrap();
    gate.open();
    completes(long);
}

#[test]
fn barrier_and_waits_for_every_signal_across_queues() {
    let mut rig = Rig::new();
    let (gated, gate) = rig.gated();
    let (upstream, downstream, host) = (rig.queue(), rig.queue(), rig.signal(1));
    let kernel = rig.submit(&upstream, gated);
    submit(
        &downstream,
        Barrier::all([NULL, address(host), NULL, NULL, address(kernel)]),
    );
    let behind = rig.submit(&downstream, Barrier::NOTHING);
    stays_pending(behind);
    host.set(0);
    stays_pending(behind);
    gate.open();
    completes(behind);
}

#[test]
fn barrier_or_waits_for_one_signal() {
    let rig = Rig::new();
    let (queue, never, soon) = (rig.queue(), rig.signal(1), rig.signal(1));
    let done = rig.submit(
        &queue,
        Barrier::any([NULL, address(never), address(soon), NULL, NULL]),
    );
    stays_pending(done);
    soon.set(0);
    completes(done);
}

#[test]
fn barrier_value_compares_the_masked_signal() {
    let rig = Rig::new();
    let queue = rig.queue();
    for (condition, unmet, met) in [
        (Condition::Equal, 4, 0x105),
        (Condition::NotEqual, 0x105, 6),
        (Condition::Less, 5, 0x104),
        (Condition::GreaterOrEqual, 0x104, 5),
    ] {
        let signal = rig.signal(unmet);
        let barrier = BarrierValue::new(address(signal), condition, 5);
        let done = rig.submit(
            &queue,
            BarrierValue {
                mask: 0xFF,
                ..barrier
            },
        );
        stays_pending(done);
        signal.set(met);
        completes(done);
    }
    rig.run(BarrierValue::new(NULL, Condition::Equal, 5))
        .unwrap();
}

#[test]
fn idle_queues_all_hear_their_doorbells_as_others_come_and_go() {
    let rig = Rig::new();
    let mut queues: Vec<_> = (0..8).map(|_| rig.queue()).collect();
    while !queues.is_empty() {
        thread::sleep(Duration::from_millis(5));
        for queue in &queues {
            completes(rig.submit(queue, Barrier::DRAIN));
        }
        queues.pop();
    }
}

#[test]
fn one_interrupt_wakes_every_sleeper_and_none_is_raised_unasked() {
    let rig = Rig::new();
    let (queue, event) = (rig.queue(), rig.processor.event());
    rig.submit(&queue, Barrier::DRAIN);
    completes(rig.submit(&queue, Barrier::DRAIN));
    assert_eq!(event.sleep(0, Duration::from_millis(5)), 0);

    let signal = rig.signal(1);
    signal.request_interrupt(event.interrupt());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!((event.sleep(0, PATIENCE), signal.value()), (1, 0)));
        }
        submit(
            &queue,
            Barrier {
                completion: address(signal),
                ..Barrier::DRAIN
            },
        );
    });
}

#[test]
fn stop_says_whether_the_kernel_ended_and_starts_nothing_more() {
    let mut rig = Rig::new();
    let (gated, gate) = rig.gated();
    let (running, blocked) = (rig.queue(), rig.queue());
    let abandoned = rig.submit(
        &running,
        KernelDispatch {
            grid: [9, 1, 1],
            ..gated
        },
    );
    let never = rig.submit(&blocked, Barrier::any([NULL; 5]));
    gate.await_arrivals(3);
    assert!(blocked.stop(PATIENCE));
    assert!(!running.stop(Duration::from_millis(5)));
    gate.open();
    assert!(running.stop(PATIENCE));
    assert_eq!(gate.arrived.load(Ordering::SeqCst), 3);
    assert_eq!((abandoned.value(), never.value()), (1, 1));
}

#[test]
fn a_queue_outlives_its_processor() {
    let mut rig = Rig::new();
    let (gated, gate) = rig.gated();
    let (queue, done) = (rig.queue(), rig.signal(1));
    gate.open();
    drop(rig.processor);
    submit(
        &queue,
        KernelDispatch {
            grid: [9, 1, 1],
            completion: address(done),
            ..gated
        },
    );
    completes(done);
    gate.await_arrivals(9);
}
