//! Dispatch makes no system call, and the proof of that can fail.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::Instant;

use aql::{Grid, Kernel, Queue, Wait};
use aql_syscalls::{Threads, count, forbid};
use kfd_sim::{Gpu, Sim};

const ONE: Grid = Grid::linear(1, 1);

fn spinning_queue() -> (Queue, Kernel) {
    let (agent, module) = crate::open();
    let queue = agent
        .queue_builder()
        .wait(Wait::Spin)
        .wait_when_full(true)
        .build();
    (queue.unwrap(), module.kernel("empty").unwrap())
}

/// Launches the empty kernel, calling `also` each time.
fn hot_loop(queue: &mut Queue, empty: &Kernel, dispatches: u64, also: impl Fn()) {
    for _ in 0..dispatches {
        // SAFETY: the kernel does nothing.
        unsafe { queue.launch(empty, ONE, ()) }.unwrap();
        also();
    }
}

#[test]
fn launching_makes_no_syscall_from_the_first_dispatch_on() {
    for gpu in Gpu::ALL {
        let outcome = Sim::new(gpu).test(|_| {
            let (mut queue, empty) = spinning_queue();
            forbid(|| hot_loop(&mut queue, &empty, 100, || {})).unwrap();
            queue.wait_idle().unwrap();
        });
        assert_eq!(outcome.assert_clean().report().dispatches, 100);
    }
}

#[test]
fn syscalls_over_all_threads_do_not_grow_with_dispatches() {
    let body = |_| {
        let counted = count(Threads::All, |probe| {
            probe.phase("set-up");
            let (mut queue, empty) = spinning_queue();
            let timed = [("few", 100), ("many", 20_000)].map(|(phase, dispatches)| {
                probe.phase(phase);
                let start = Instant::now();
                hot_loop(&mut queue, &empty, dispatches, || {});
                queue.wait_idle().unwrap();
                (phase, start.elapsed().as_secs())
            });
            probe.phase("teardown");
            timed
        });
        let (timed, report) = counted.unwrap();
        assert!(report["set-up"].syscalls().get("ioctl") > 10, "{report}");
        for (phase, seconds) in timed {
            // A spinning wait looks for a fault after each second without progress.
            assert!(report[phase].syscalls().total() <= seconds, "{report}");
        }
    };
    for gpu in Gpu::ALL {
        assert_eq!(
            Sim::new(gpu).test(body).assert_clean().report().dispatches,
            20_100
        );
    }
}

#[test]
fn an_ioctl_planted_in_the_hot_loop_is_caught() {
    let body = |_| {
        let (mut queue, empty) = spinning_queue();
        let kfd = File::open("/dev/kfd").unwrap();
        // SAFETY: GET_VERSION writes eight bytes.
        let planted = || _ = unsafe { libc::ioctl(kfd.as_raw_fd(), 0x8008_4b01, &mut 0u64) };

        let ((), report) =
            count(Threads::All, |_| hot_loop(&mut queue, &empty, 50, planted)).unwrap();
        assert_eq!(report.syscalls().get("ioctl"), 50, "{report}");
        let caught = forbid(|| hot_loop(&mut queue, &empty, 1, planted));
        assert_eq!(
            caught.unwrap_err().to_string(),
            "forbidden system call: ioctl"
        );
    };
    let outcome = Sim::new(Gpu::Gfx942).test(body);
    assert!(outcome.assert_clean().report().calls["GET_VERSION"] > 50);
}

#[test]
fn device_arguments_take_no_syscall() {
    let outcome = Sim::new(Gpu::Gfx942).test(|_| {
        let (agent, module) = crate::open();
        let options = agent.queue_builder().device_arguments(true);
        let (mut queue, count) = (options.build().unwrap(), module.kernel("count").unwrap());
        let (mut counter, mut batch) = (agent.buffer::<u32>(1).unwrap(), agent.batch());
        batch.push(&count, ONE, (&mut counter,)).unwrap();
        // SAFETY: the kernel adds 1 to the counter.
        let submitted = forbid(|| unsafe {
            queue
                .launch(&count, ONE, (&mut counter,))
                .and_then(|_| queue.submit(&batch))
        });
        submitted.unwrap().unwrap();
        assert_eq!(counter.to_vec().unwrap(), [2]);
    });
    outcome.assert_clean();
}
