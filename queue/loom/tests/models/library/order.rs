//! One queue's work after another's.

use super::agent::{Rig, submit, value};
use crate::launch::Null;
use crate::{explore, race};

/// The writer's queue goes on for laps, and its last launch is never run. A reader that missed the
/// 0 of the signal that it waits for would wait for that one.
#[test]
fn a_reader_waits_for_its_writer_and_for_nothing_later() {
    explore(2, || {
        let rig = Rig::new();
        let ((mut first, writer), (mut second, reader)) = (rig.queue(1), rig.queue(2));
        let [mut x, mut y, mut other] = [(); 3].map(|()| rig.buffer());
        rig.add(&mut first, &mut x, Null, 5).unwrap();
        let mut read = None;
        race!(
            {
                read = rig.add(&mut second, &mut y, &x, 1).ok();
                reader.run();
            },
            for _ in 0..2 {
                writer.run();
                rig.add(&mut first, &mut other, Null, 1).unwrap();
            },
        );
        reader.run();
        assert!(read.unwrap().poll().unwrap(), "the 0 was missed");
        assert_eq!(value(&y), 6);
        rig.finish();
        second.ring().unwrap().write_index().get() == 2
    });
}

/// One thread may find that the other has put in the barrier that both need.
#[test]
fn threads_of_a_shared_queue_both_come_after_a_barrier() {
    explore(1, || {
        let rig = Rig::new();
        let ((mut first, _writer), (second, reader)) = (rig.queue(1), rig.shared_queue(4));
        let [mut x, mut y, mut z] = [(); 3].map(|()| rig.buffer());
        rig.add(&mut first, &mut x, Null, 5).unwrap();
        race!(
            rig.add(&second, &mut y, &x, 1).unwrap(),
            rig.add(&second, &mut z, &x, 2).unwrap(),
        );
        reader.run();
        rig.finish();
        assert_eq!([value(&y), value(&z)], [6, 7]);
        second.ring().unwrap().write_index().get() == 3
    });
}

/// One thread knows from the other that the writer has finished, and so puts in no barrier.
#[test]
fn work_that_needs_no_barrier_sees_the_output() {
    explore(1, || {
        let rig = Rig::new();
        let ((mut first, writer), (second, reader)) = (rig.queue(1), rig.shared_queue(4));
        let [mut x, mut y] = [(); 2].map(|()| rig.buffer());
        let written = rig.add(&mut first, &mut x, Null, 5).unwrap();
        race!(writer.run(), second.after([written]).unwrap(), {
            rig.add(&second, &mut y, &x, 1).unwrap();
            reader.run();
        },);
        rig.finish();
        assert_eq!(value(&y), 6);
        second.ring().unwrap().write_index().get() == 1
    });
}

/// The second and third may overlap each other, but whichever supersedes the first, neither may
/// start before it.
#[test]
fn racing_writers_both_wait_for_the_one_before() {
    explore(1, || {
        let rig = Rig::new();
        // A thread looks at the lanes in order, so the use to be superseded is on the last.
        let [(mut second, b), (mut third, c), (mut first, _a)] = [(); 3].map(|()| rig.queue(4));
        let mut x = rig.buffer();
        let batch = rig.batch(&mut x, 1);
        submit(&mut first, &batch).unwrap();
        race!(
            submit(&mut second, &batch).unwrap(),
            submit(&mut third, &batch).unwrap(),
        );
        let started = [b.step(), c.step()];
        assert_eq!(started, [false, false]);
        rig.finish();
        assert_eq!(value(&x), 3);
        true
    });
}
