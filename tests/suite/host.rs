//! What an agent takes of the host. Each test has its own process, to measure or to confine.

use crate::rig::{Gate, Rig, in_own_process, step};
use aql::{AgentKind, Result, Wait};
use std::time::{Duration, Instant};
use std::{mem, thread};

const SPELL: Duration = Duration::from_millis(500);

/// The processor time that all threads of the process have used.
fn process_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes only to `time`.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    assert_eq!(status, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Asserts that the process uses under 2% of a core in one of a few runs of `spell`. The first may
/// include the agent winding down, and any may be charged for the machine's interrupts.
#[track_caller]
fn assert_idle(kind: AgentKind, spell: impl Fn()) {
    // Eight NVIDIA queues and a wait take 500 naps a second, and in a virtual machine an unoptimised
    // build can spend 50 µs on each.
    let naps_are_dear = kind == AgentKind::Cuda && cfg!(debug_assertions);
    let limit = if naps_are_dear { 0.06 } else { 0.02 };
    let mut shares = Vec::new();
    while shares.last().is_none_or(|&share| share >= limit) {
        assert!(shares.len() < 8, "shares of a core: {shares:?}");
        let (used, began) = (process_time(), Instant::now());
        spell();
        shares.push((process_time() - used).div_duration_f64(began.elapsed()));
    }
}

#[test]
fn idle_queues_and_a_sleeping_wait_cost_next_to_nothing() -> Result<()> {
    in_own_process(|| {
        let rig = Rig::new();
        let mut queues = [(); 8].map(|()| rig.queue());
        for queue in &mut queues {
            rig.empty(queue)?.wait()?;
        }
        assert_idle(rig.agent.kind(), || thread::sleep(SPELL));

        let gate = Gate::close(&mut queues[0]);
        let held = rig.empty(&mut queues[0])?;
        assert_idle(rig.agent.kind(), || {
            assert!(held.wait_timeout(2 * SPELL).is_err())
        });
        gate.open();
        queues
            .iter_mut()
            .try_for_each(|queue| rig.empty(queue)?.wait())
    })
}

/// Confines this thread, and those that it starts, to the core that it is on.
fn keep_to_one_core() {
    // SAFETY: zeros are an empty set, and the calls touch nothing but that set.
    let status = unsafe {
        let mut cores = mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        libc::sched_setaffinity(0, size_of_val(&cores), &cores)
    };
    assert_eq!(
        (status, thread::available_parallelism().unwrap().get()),
        (0, 1)
    );
}

#[test]
fn one_core_is_enough_even_for_spinning_waits() -> Result<()> {
    in_own_process(|| {
        keep_to_one_core();
        let rig = Rig::new();
        for mode in [Wait::Spin, Wait::Sleep] {
            let [mut there, mut back] = [(); 2].map(|()| rig.options().wait(mode).build().unwrap());
            let [mut a, mut b] = rig.pair(200);
            for _ in 0..20 {
                rig.step(&mut there, &a, &mut b)?;
                rig.step(&mut back, &b, &mut a)?.wait()?;
            }
            assert_eq!(a.to_vec()?, [step(0, 40); 200]);
        }
        Ok(())
    })
}
