//! Sleep against wake. A lost interrupt leaves a thread asleep for good, which loom reports.

use crate::common::{INTERRUPT, at};
use crate::race;
use crate::timeline::explore_queue;
use aql_doorbell::Interrupt;
use aql_queue::Timeline;
use loom::sync::{Condvar, Mutex};

/// The driver's event: its age counts interrupts, and a sleep ends once that is not the caller's.
#[derive(Default)]
struct Event {
    age: Mutex<u64>,
    aged: Condvar,
}

impl Event {
    /// The device's side.
    fn raise(&self, owed: Option<Interrupt>) {
        if let Some(interrupt) = owed {
            assert_eq!(interrupt, INTERRUPT);
            *self.age.lock().unwrap() += 1;
            self.aged.notify_all();
        }
    }

    fn sleep(&self, seen: u64) -> u64 {
        let mut age = self.age.lock().unwrap();
        while *age == seen {
            age = self.aged.wait(age).unwrap();
        }
        *age
    }

    /// The host's side. Returns whether it had to sleep.
    fn wait(&self, timeline: &Timeline, index: u64) -> bool {
        let (sleeper, mut age) = (timeline.sleeper(), 0);
        loop {
            sleeper.listen(at(index));
            if timeline.is_complete(at(index)) {
                return age != 0;
            }
            age = self.sleep(age);
        }
    }
}

#[test]
fn sleeper_is_woken() {
    explore_queue!(5, 1, |mut producer, _, signals| {
        let (event, mut slept) = (Event::default(), false);
        signals.push(&mut producer, true);
        race!(
            slept = event.wait(&signals, 0),
            event.raise(signals.signal(at(0)).complete()),
        );
        slept
    });
}

#[test]
fn two_sleepers_share_an_event() {
    explore_queue!(2, 2, |mut producer, _, signals| {
        let (event, mut first, mut second) = (Event::default(), false, false);
        (0..2).for_each(|_| _ = signals.push(&mut producer, true));
        race!(
            first = event.wait(&signals, 0),
            second = event.wait(&signals, 1),
            (0..2).for_each(|index| event.raise(signals.signal(at(index)).complete())),
        );
        first && second
    });
}

/// The second launch never completes, so only the first one's interrupt can end the sleep.
#[test]
fn sleeper_is_woken_though_its_slot_is_armed_again() {
    explore_queue!(3, 1, |mut producer, mut consumer, signals| {
        let (event, mut slept, mut reused) = (Event::default(), false, None);
        signals.push(&mut producer, true);
        consumer.pop();
        race!(
            slept = event.wait(&signals, 0),
            {
                // Completion in two steps. Unprompted, loom would not try the gap between them.
                let signal = signals.signal(at(0));
                signal.set(0);
                loom::thread::yield_now();
                event.raise(signal.interrupt_owed());
            },
            reused = signals.push(&mut producer, true),
        );
        slept && reused.is_some()
    });
}
