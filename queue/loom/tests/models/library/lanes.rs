//! A queue ends, and another takes over its lane, while other threads still name its work.

use super::agent::{Rig, newest_device, value};
use crate::error::Error;
use crate::launch::Null;
use crate::{explore, race};
use std::cell::Cell;

/// The new queue's launch has the index that the old one's had, and never runs.
#[test]
fn old_work_is_not_mistaken_for_new() {
    explore(2, || {
        let rig = Rig::new();
        let ((mut old, device), [mut x, mut y]) = (rig.queue(2), [rig.buffer(), rig.buffer()]);
        let done = rig.add(&mut old, &mut x, Null, 5).unwrap();
        let (mut old, mut new, mut finished) = (Some(old), None, false);
        race!(
            {
                device.run();
                device.run_when_awaited();
                old.take().unwrap().close().unwrap();
                let (queue, _) = new.insert(rig.queue(2));
                rig.add(queue, &mut y, Null, 1).unwrap();
            },
            {
                finished = done.poll().unwrap();
                assert!(!finished || value(&x) == 5);
                assert!(!finished || done.poll().unwrap(), "undone by reuse");
            },
        );
        assert!(done.poll().unwrap() && y.is_busy());
        rig.finish();
        finished
    });
}

/// The new queue takes the lane the moment that it is free. Its launch never runs.
#[test]
fn new_work_is_not_mistaken_for_old() {
    explore(2, || {
        let rig = Rig::new();
        let ((mut old, device), [mut x, mut y]) = (rig.queue(2), [rig.buffer(), rig.buffer()]);
        rig.add(&mut old, &mut x, Null, 5).unwrap();
        device.run();
        device.run_when_awaited();
        let (mut old, mut new, is_closed) = (Some(old), None, Cell::new(false));
        race!(
            is_closed.set(old.take().unwrap().close().is_ok()),
            new = Some((is_closed.get(), rig.queue(2).0)),
        );
        let (came_second, mut new) = new.unwrap();
        let done = rig.add(&mut new, &mut y, Null, 1).unwrap();
        assert!(!done.poll().unwrap());
        rig.finish();
        came_second
    });
}

#[test]
fn a_lost_write_is_never_read_as_done() {
    explore(3, || {
        let rig = Rig::new();
        let ((mut queue, device), mut x) = (rig.queue(2), rig.buffer());
        let done = rig.add(&mut queue, &mut x, Null, 5).unwrap();
        let (mut queue, mut has_failed) = (Some(queue), false);
        race!(
            {
                device.crash();
                drop(queue.take());
            },
            {
                has_failed = matches!(x.try_view(), Err(Error::Fault(_)));
                assert!(has_failed || x.try_view().is_err());
                assert!(matches!(done.poll(), Ok(false) | Err(Error::Fault(_))));
            },
        );
        has_failed
    });
}

/// The new queue has the failed one's lane if that was free in time. Its launch must not replace
/// the record of the lost write, nor run as if there were none.
#[test]
fn a_lost_write_outlasts_its_lane() {
    explore(1, || {
        let rig = Rig::new();
        let ((mut queue, device), mut x) = (rig.queue(2), rig.buffer());
        rig.add(&mut queue, &mut x, Null, 5).unwrap();
        let (mut queue, mut new, mut launched) = (Some(queue), None, None);
        race!(
            {
                device.crash();
                drop(queue.take());
            },
            {
                let (queue, _) = new.insert(rig.queue(2));
                launched = rig.add(queue, &mut x, Null, 1).ok();
            },
        );
        newest_device().run();
        assert!(launched.is_none_or(|done| done.poll().is_err()));
        assert!(matches!(x.try_view(), Err(Error::Fault(_))));
        rig.finish();
        launched.is_none()
    });
}
