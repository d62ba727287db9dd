//! Completions, and the ways to wait for them.

use crate::rig::{Gate, MOMENT, RING, Rig, assert_error, assert_pending, wait_for_slots};
use aql::{Error, Grid, Indirect, Result, Wait};
use std::thread;
use std::time::{Duration, Instant};

#[test]
fn a_wait_of_any_kind_ends_when_the_work_does() -> Result<()> {
    let rig = Rig::new();
    for (mode, interrupt) in [
        (Wait::Spin, false),
        (Wait::Sleep, false),
        (Wait::Sleep, true),
    ] {
        let mut queue = rig
            .options()
            .wait(mode)
            .always_interrupt(interrupt)
            .build()?;
        rig.empty(&mut queue)?.wait()?;
        let gate = Gate::close(&mut queue);
        let done = rig.empty(&mut queue)?;
        assert!(!done.poll()?);
        gate.open_during(|| done.wait().map(|()| assert!(done.poll().unwrap())))?;
    }
    Ok(())
}

#[test]
fn many_threads_sleep_at_once_on_several_queues() -> Result<()> {
    let rig = Rig::new();
    let mut queues = [(); 3].map(|()| rig.queue());
    let gates = queues.each_mut().map(Gate::close);
    let work = queues.each_mut().map(|queue| rig.empty(queue).unwrap());
    thread::scope(|scope| {
        let sleepers = work.map(|done| [(); 3].map(|()| scope.spawn(move || done.wait())));
        for (gate, sleepers) in gates.iter().zip(sleepers) {
            thread::sleep(MOMENT);
            assert!(!sleepers.iter().any(|sleeper| sleeper.is_finished()));
            gate.open();
            sleepers
                .into_iter()
                .try_for_each(|sleeper| sleeper.join().unwrap())?;
        }
        Ok(())
    })
}

#[test]
fn the_host_wakes_a_thread_that_sleeps_on_a_signal() -> Result<()> {
    let agent = crate::rig::open();
    let (queue, signal) = (agent.queue()?, agent.signal(1)?);
    thread::scope(|scope| {
        let sleeper = scope.spawn(|| queue.wait_for(&signal));
        thread::sleep(MOMENT);
        assert!(!sleeper.is_finished());
        signal.set(0)?;
        sleeper.join().unwrap()
    })
}

#[test]
fn a_hang_is_a_timeout_for_every_wait_and_the_queue_carries_on() -> Result<()> {
    let (rig, patience) = (Rig::new(), Duration::from_secs(60));
    for mode in [Wait::Spin, Wait::Sleep] {
        let mut queue = rig.options().wait(mode).timeout(MOMENT).build()?;
        let mut buffer = rig.agent.buffer::<u32>(1)?;
        let gate = Gate::close(&mut queue);
        let held = (Indirect(&mut buffer),);
        let done = rig.launch(&mut queue, "empty", Grid::SINGLE, held)?;
        let began = Instant::now();
        assert_error!(done.wait(), Error::Timeout(MOMENT));
        assert_error!(buffer.to_vec(), Error::Timeout(MOMENT));
        assert_error!(
            queue.wait_for(&rig.agent.signal(1)?),
            Error::Timeout(MOMENT)
        );
        assert_error!(queue.wait_idle(), Error::Timeout(MOMENT));
        let filling = (0..=RING).try_for_each(|_| rig.empty(&mut queue).map(drop));
        assert_error!(filling, Error::Timeout(MOMENT));
        assert!(began.elapsed() >= 5 * MOMENT);
        gate.open();
        done.wait_timeout(patience)?;
        while let Err(Error::Timeout(_)) = queue.wait_idle() {
            assert!(began.elapsed() < patience);
        }
        rig.empty(&mut queue)?.wait_timeout(patience)?;
    }
    Ok(())
}

#[test]
fn a_full_queue_says_so_or_waits_as_its_owner_chose() -> Result<()> {
    let rig = Rig::new();
    let mut refusing = rig.options().wait_when_full(false).build()?;
    let first = Gate::close(&mut refusing);
    let accepted = (0..2 * RING)
        .take_while(|_| rig.empty(&mut refusing).is_ok())
        .count();
    // The gate and a cache invalidation take slots too.
    assert!(
        (RING as usize - 3..=RING as usize).contains(&accepted),
        "{accepted}"
    );
    assert_error!(rig.empty(&mut refusing), Error::Full);
    first.open();
    wait_for_slots(&mut refusing)?;
    rig.empty(&mut refusing)?.wait()?;

    let mut waiting = rig.queue();
    let second = Gate::close(&mut waiting);
    second.open_during(|| (0..2 * RING).try_for_each(|_| rig.empty(&mut waiting).map(drop)))?;
    waiting.wait_idle()
}

#[test]
fn ignored_completions_wedge_nothing_and_old_ones_stay_true() -> Result<()> {
    let rig = Rig::new();
    let mut queue = rig.queue();
    let old: Vec<_> = (0..5 * RING)
        .map(|_| rig.empty(&mut queue))
        .collect::<Result<_>>()?;
    queue.wait_idle()?;
    // Their signals are armed again, for work that cannot finish.
    let gate = Gate::close(&mut queue);
    let new: Vec<_> = (0..RING - 2)
        .map(|_| rig.empty(&mut queue))
        .collect::<Result<_>>()?;
    assert!(
        old.iter()
            .all(|done| done.poll().unwrap() && done.wait().is_ok())
    );
    assert!(new.iter().all(|done| !done.poll().unwrap()));
    gate.open();
    queue.wait_idle()
}

#[test]
fn a_completion_is_not_confused_with_the_work_of_a_later_queue() -> Result<()> {
    let rig = Rig::new();
    let old = rig.empty(&mut rig.queue())?;
    let mut queue = rig.queue();
    let gate = Gate::close(&mut queue);
    let new = rig.empty(&mut queue)?;
    assert!(old.poll()?);
    assert_pending(new);
    gate.open();
    new.wait()
}

#[test]
fn dropping_a_queue_waits_for_its_work() -> Result<()> {
    let rig = Rig::new();
    let mut queue = rig.queue();
    let gate = Gate::close(&mut queue);
    let done = rig.empty(&mut queue)?;
    gate.open_during(|| drop(queue));
    assert!(done.poll()?);
    Ok(())
}
