//! The submit sequence: reserve, arm, record, publish.

use super::agent::{Rig, newest_device, value};
use crate::launch::Null;
use crate::runtime::{Completion, Label};
use crate::{explore, race};

#[test]
fn exclusive_reuses_signals_and_arguments() {
    explore(2, || {
        let rig = Rig::new();
        let ((mut queue, device), mut sum) = (rig.queue(2), rig.buffer());
        let mut accepted = 0;
        race!(
            for amount in [1, 2, 4, 8] {
                accepted += rig
                    .add(&mut queue, &mut sum, Null, amount)
                    .map_or(0, |_| amount);
            },
            device.run(),
        );
        rig.finish();
        assert_eq!(value(&sum), accepted);
        accepted == 15
    });
}

#[test]
fn shared_reuses_signals_and_arguments() {
    explore(1, || {
        let rig = Rig::new();
        let ((queue, device), [mut a, mut b]) = (rig.shared_queue(2), [rig.buffer(), rig.buffer()]);
        rig.add(&queue, &mut a, Null, 1).unwrap();
        rig.add(&queue, &mut b, Null, 2).unwrap();
        let (mut has_a, mut has_b) = (false, false);
        race!(
            (0..2).for_each(|_| _ = device.step()),
            has_a = rig.add(&queue, &mut a, Null, 10).is_ok(),
            has_b = rig.add(&queue, &mut b, Null, 20).is_ok(),
        );
        rig.finish();
        assert_eq!(value(&a), if has_a { 11 } else { 1 });
        assert_eq!(value(&b), if has_b { 22 } else { 2 });
        has_a && has_b
    });
}

/// The model's memory fails a kernel that finds its buffer freed, and a free that races with it.
#[test]
fn a_dropped_buffer_outlasts_its_kernel() {
    explore(2, || {
        let rig = Rig::new();
        let ((mut queue, device), mut out) = (rig.queue(2), rig.buffer());
        let (mut input, mut was_running) = (Some(rig.buffer()), false);
        let done = rig.add(&mut queue, &mut out, input.as_ref().unwrap(), 1);
        race!(
            {
                drop(input.take());
                was_running = !done.as_ref().unwrap().poll().unwrap();
                rig.agent.free_finished();
            },
            device.run(),
        );
        rig.finish();
        assert_eq!(value(&out), 1);
        was_running
    });
}

/// The second launch takes over the first one's slot, and leaves other timestamps.
#[test]
fn a_trace_never_takes_later_timestamps_for_earlier_work() {
    explore(2, || {
        let rig = Rig::new();
        let mut queue = rig.options(1).profiling(true).build().unwrap();
        let (device, mut out, mut seen) = (newest_device(), rig.buffer(), None);
        let timing = |done: Completion| done.with_track(|track, index| Ok(track.timing(index)));
        let first = rig.add(&mut queue, &mut out, Null, 1).unwrap();
        device.run();
        let before: Option<(Label, [u64; 2])> = timing(first).unwrap().flatten();
        race!(seen = timing(first).unwrap().flatten(), {
            rig.add(&mut queue, &mut out, Null, 1).unwrap();
            device.run();
        });
        rig.finish();
        assert!(seen.is_none() || seen == before);
        seen.is_some()
    });
}
