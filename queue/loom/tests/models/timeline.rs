//! A timeline and a record of uses, each by itself. `library` has them as `aql` puts them together.

use crate::common::{Signals, at, drain, heap_ring, numbered};
use crate::{Memory, explore, race};
use aql_doorbell::Signal;
use aql_queue::{Access, Lane, PacketIndex, Produce, Stamp, Uses};

/// Gives `$model` a new ring's two ends and its signals, in every run.
macro_rules! explore_queue {
    ($preemptions:expr, $slots:expr, |$producer:pat, $consumer:pat, $signals:ident| $model:expr) => {
        $crate::explore($preemptions, move || {
            let mut ring = $crate::common::heap_ring($slots);
            let ends = ring.split();
            let $signals = $crate::common::Signals::new(ends.0.ring());
            let ($producer, $consumer) = ends;
            $model
        })
    };
}
pub(crate) use explore_queue;

/// The device's side of a kernel that writes `output`.
fn finish(signal: &Signal, output: &Memory) {
    output.write(1);
    _ = signal.complete();
}

/// Finishes packet 0 and frees its slot for a thread that thus passes none of `reclaim`'s fences.
fn finish_and_reclaim(signals: &Signals, output: &Memory) {
    finish(signals.signal(at(0)), output);
    signals.reclaim(1, |_, _| true);
}

/// Reads `output` if the host believes the kernel `done`, and passes that on.
fn read_if(done: bool, output: &Memory) -> bool {
    assert!(!done || output.read() == 1, "the kernel has not run");
    done
}

fn lane() -> Lane {
    Lane::all().next().unwrap()
}

#[test]
fn completion_shows_the_output_and_outlasts_reuse() {
    explore_queue!(3, 1, |mut producer, mut consumer, signals| {
        let (output, mut done) = (Memory::default(), false);
        signals.push(&mut producer, true);
        consumer.pop();
        race!(
            finish_and_reclaim(&signals, &output),
            signals.push(&mut producer, true),
            {
                done = read_if(signals.is_complete(at(0)), &output);
                assert!(signals.is_complete(at(0)) || !done, "undone by reuse");
            },
        );
        done && signals.published() == at(2)
    });
}

#[test]
fn retirement_by_another_thread_shows_the_output() {
    explore_queue!(3, 1, |mut producer, _, signals| {
        let (output, mut done) = (Memory::default(), false);
        signals.push(&mut producer, true);
        race!(
            finish(signals.signal(at(0)), &output),
            signals.retire(PacketIndex::MAX),
            done = read_if(signals.retired() > at(0), &output),
        );
        done
    });
}

#[test]
fn running_work_never_retires() {
    // Behind no raw packets, a lap of them, and more than a lap.
    for raw in [0, 2, 3] {
        explore_queue!(3, 2, |mut producer, mut consumer, signals| {
            for number in 0..raw {
                producer.submit(numbered(number)).unwrap();
                consumer.pop();
            }
            let mut launched = None;
            race!(
                launched = signals.push(&mut producer, true),
                assert!(signals.retire(PacketIndex::MAX) <= at(raw)),
            );
            launched == Some(at(raw))
        });
    }
}

/// Packet 1 may overlap packet 0. Its slot is then armed again for one that may not, which must
/// not be taken as proof that 0 has finished.
#[test]
fn frontier_covers_earlier_work_while_slots_are_reused() {
    explore_queue!(2, 2, |mut producer, mut consumer, signals| {
        let (output, mut done) = (Memory::default(), false);
        (0..2).for_each(|_| _ = signals.push(&mut producer, false));
        drain(&mut consumer);
        race!(
            {
                _ = signals.signal(at(1)).complete();
                finish_and_reclaim(&signals, &output);
            },
            if signals.bound() == at(4) {
                signals.arm(at(3), true);
            },
            {
                let mut frontier = signals.frontier(at(1)).unwrap();
                done = read_if(frontier.all(|index| signals.is_complete(index)), &output);
            },
        );
        done
    });
}

#[test]
fn watched_signal_is_not_armed_again() {
    explore_queue!(4, 1, |mut producer, mut consumer, signals| {
        signals.push(&mut producer, true);
        consumer.pop();
        _ = signals.signal(at(0)).complete();
        let (mut watched, mut reused) = (None, None);
        race!(
            watched = signals.watch(at(0), lane(), Stamp::new(1)),
            reused = signals.push(&mut producer, true),
        );
        assert!(watched.is_none() || reused.is_none(), "the 0 was missed");
        watched.is_some()
    });
}

/// The ring goes round until it could be back at the watched signal. Watching begins at any time.
#[test]
fn watched_signal_stays_0_while_spares_are_used() {
    explore(3, || {
        let mut ring = heap_ring(1);
        let (mut producer, mut consumer) = ring.split();
        let (signals, mut watched) = (Signals::with(producer.ring(), true), None);
        signals.push(&mut producer, true);
        let first = signals.signal(at(0));
        race!(
            if signals.make_watchable(at(0), lane(), |_, _| false) {
                watched = signals.watch(at(0), lane(), Stamp::new(1));
            },
            for index in 0..2 {
                consumer.pop();
                _ = signals.signal(at(index)).complete();
                signals.push(&mut producer, true).unwrap();
            },
        );
        assert!(watched.is_none() || first.value() == 0, "the 0 was missed");
        watched.is_some()
    });
}

/// A lap ends just as it is being watched, and its bank must not be set aside for a later one.
#[test]
fn watched_bank_is_not_set_aside() {
    explore(3, || {
        let mut ring = heap_ring(2);
        let (mut producer, mut consumer) = ring.split();
        let (signals, mut watched) = (Signals::with(producer.ring(), true), None);
        let mut run = |index| {
            consumer.pop();
            _ = signals.signal(at(index)).complete();
        };
        (0..2).for_each(|_| _ = signals.push(&mut producer, true));
        let second = signals.signal(at(1));
        run(0);
        signals.push(&mut producer, true).unwrap();
        assert!(signals.make_watchable(at(1), lane(), |_, _| false));
        race!(watched = signals.watch(at(1), lane(), Stamp::new(1)), {
            run(1);
            signals.retire(at(2));
            assert!(signals.make_watchable(at(2), lane(), |_, _| false));
        });
        for index in 2..5 {
            signals.push(&mut producer, true).unwrap();
            run(index);
        }
        signals.push(&mut producer, true).unwrap();
        assert!(watched.is_none() || second.value() == 0, "the 0 was missed");
        watched.is_some()
    });
}

/// A thread that sees later laps looks at the wrong signal for old work, and must find it finished.
#[test]
fn completion_shows_the_output_after_its_bank_is_forgotten() {
    explore(3, || {
        let mut ring = heap_ring(1);
        let (mut producer, mut consumer) = ring.split();
        let signals = Signals::with(producer.ring(), true);
        let (output, mut done) = (Memory::default(), false);
        signals.push(&mut producer, true);
        race!(done = read_if(signals.is_complete(at(0)), &output), {
            consumer.pop();
            finish(signals.signal(at(0)), &output);
            signals.push(&mut producer, true).unwrap();
            _ = signals.signal(at(1)).complete();
            signals.reclaim(1, |_, _| true);
        },);
        done
    });
}

/// One thread learns that the watcher is done, and another reuses the slot on its word.
#[test]
fn watcher_finishes_before_the_slot_is_reused() {
    explore_queue!(3, 1, |mut producer, mut consumer, signals| {
        signals.push(&mut producer, true);
        consumer.pop();
        signals.watch(at(0), lane(), Stamp::new(1)).unwrap();
        _ = signals.signal(at(0)).complete();
        // Loom never lets a load see a later store, so plain memory stands in for the signal.
        let (watched, mut reused) = (Memory::default(), false);
        let watcher = Signal::new(1, crate::common::INTERRUPT);
        race!(
            {
                watched.read();
                watcher.set(0);
            },
            signals.reclaim(1, |_, _| watcher.value() == 0),
            if (&mut producer).reserve_before(1, signals.bound()).is_ok() {
                watched.write(1);
                reused = true;
            },
        );
        reused
    });
}

/// A thread that finds a use on record must not mistake the signal's old 0 for its completion.
fn host_access(record: fn(&Uses, Lane, Stamp, Access)) {
    explore_queue!(3, 1, |mut producer, mut consumer, signals| {
        let (buffer, uses, mut done) = (Memory::default(), Uses::new(), false);
        race!(
            {
                signals.push(&mut producer, true);
                record(&uses, lane(), Stamp::new(1), Access::Write);
            },
            if consumer.pop().is_some() {
                finish(signals.signal(at(0)), &buffer);
            },
            if let Some((_, stamp)) = uses.conflicts(Access::Read).next() {
                done = read_if(signals.is_complete(at(stamp.get() - 1)), &buffer);
            },
        );
        done
    });
}

#[test]
fn host_access_waits_for_an_exclusive_use() {
    host_access(Uses::record_exclusive);
}

#[test]
fn host_access_waits_for_a_shared_use() {
    host_access(Uses::record_shared);
}

#[test]
fn racing_uses_keep_the_latest_of_every_lane() {
    explore(3, || {
        let (uses, other) = (Uses::new(), Lane::all().last().unwrap());
        race!(
            uses.record_shared(lane(), Stamp::new(2), Access::Read),
            uses.record_shared(lane(), Stamp::new(1), Access::Write),
            uses.record_exclusive(other, Stamp::new(3), Access::Read),
        );
        let conflicts = |access| uses.conflicts(access).map(|(_, stamp)| stamp.get());
        assert!(conflicts(Access::Write).eq([2, 3]) && conflicts(Access::Read).eq([1]));
        true
    });
}
