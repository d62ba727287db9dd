//! Planted system calls are caught, and nothing else is.

use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, panic, thread};

use aql_syscalls::{Error, Probe, Threads, allocations, count, forbid};
use syscalls::{Sysno, syscall};

fn through_libc() {
    std::hint::black_box(std::os::unix::process::parent_id());
}

fn in_assembly() {
    // SAFETY: `getuid` has no arguments and no effect.
    unsafe { syscall!(Sysno::getuid) }.unwrap();
}

#[test]
fn calls_are_counted_by_name_and_phase() {
    let (value, report) = count(Threads::Caller, |probe| {
        in_assembly();
        for _ in 0..3 {
            probe.phase("quiet");
            probe.phase("busy");
            through_libc();
            through_libc();
            in_assembly();
        }
        7
    })
    .unwrap();
    assert_eq!(value, 7);
    assert_eq!(
        report.to_string(),
        "start: getuid 1\nquiet: none\nbusy: getppid 6, getuid 3\n"
    );
    assert_eq!(report.syscalls().get("getuid"), 4);
    assert!(report.phase("absent").is_none());
}

#[test]
fn markers_are_not_counted_even_when_they_map_memory() {
    let long = "x".repeat(40 << 20);
    let ((), report) = count(Threads::All, |probe| {
        probe.phase(&long);
        probe.phase("next");
    })
    .unwrap();
    assert_eq!((report.phases().len(), report.syscalls().total()), (2, 0));
}

#[test]
fn unknown_numbers_are_counted() {
    // SAFETY: no system call has these numbers.
    let unknown = |_: &Probe| unsafe { [libc::syscall(1000), libc::syscall(100_000)] };
    let (results, report) = count(Threads::Caller, unknown).unwrap();
    assert_eq!(results, [-1, -1]);
    assert_eq!(report.syscalls().to_string(), "syscall_1000 1, unknown 1");
}

#[test]
fn threads_are_selected() {
    for (threads, selected) in [
        (Threads::Caller, 11),
        (Threads::All, 111),
        (Threads::Chosen, 10),
    ] {
        let calls = |n| (0..n).for_each(|_| through_libc());
        let ((), report) = count(threads, |probe| {
            probe.phase("work");
            calls(1);
            thread::scope(|scope| {
                scope.spawn(|| {
                    probe.watch(|| calls(10)).unwrap();
                    calls(100);
                });
            });
        })
        .unwrap();
        assert_eq!(
            report["work"].syscalls().get("getppid"),
            selected,
            "{threads:?}"
        );
        assert_eq!(
            report["work"].elsewhere().get("getppid"),
            111 - selected,
            "{threads:?}"
        );
    }
}

#[test]
fn child_processes_are_counted() {
    let run = |_: &Probe| Command::new("/bin/sh").args(["-c", ":"]).status().unwrap();
    let (status, report) = count(Threads::All, run).unwrap();
    assert!(status.success());
    assert_eq!(report.syscalls().get("execve"), 1);
}

#[test]
fn a_thread_outside_the_harness_is_an_error_and_not_a_zero() {
    type Job = Box<dyn FnOnce() + Send>;
    let (jobs, inbox) = mpsc::channel::<Job>();
    let outsider = thread::spawn(move || inbox.recv().unwrap()());
    let (result, _) = count(Threads::Chosen, |probe| {
        // SAFETY: the only user of this reference is joined before the closure returns.
        let probe: &'static Probe = unsafe { &*std::ptr::from_ref(probe) };
        let job = || assert!(matches!(probe.watch(|| ()), Err(Error::ForeignThread)));
        jobs.send(Box::new(job)).unwrap();
        outsider.join()
    })
    .unwrap();
    result.unwrap();
}

#[test]
fn threads_that_outlive_the_harness_keep_working() {
    let (go, wait) = mpsc::channel();
    let late = move || wait.recv().map(|()| fs::read("/dev/null").unwrap());
    let (survivor, _) = count(Threads::All, |_| thread::spawn(late)).unwrap();
    go.send(()).unwrap();
    assert_eq!(survivor.join().unwrap(), Ok(vec![]));
}

#[test]
fn the_caller_is_left_unfiltered() {
    let filters = || {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        status
            .lines()
            .find(|line| line.starts_with("Seccomp_filters"))
            .unwrap()
            .to_owned()
    };
    let before = filters();
    let (inside, _) = count(Threads::Caller, |_| filters()).unwrap();
    assert_ne!(inside, before);
    assert_eq!(filters(), before);
}

#[test]
fn nesting_is_a_clear_error() {
    let (inner, _) = count(Threads::Caller, |_| forbid(|| ())).unwrap();
    assert!(inner.unwrap_err().to_string().contains("outer harness"));
}

#[test]
fn a_forbidden_call_is_named_and_does_not_happen() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("planted");
    let error = forbid(|| {
        drop(fs::File::create(&path));
        through_libc();
    });
    assert_eq!(
        error.unwrap_err().to_string(),
        "forbidden system call: openat"
    );
    assert!(!path.exists());
}

#[test]
fn code_that_cannot_bear_a_refusal_is_still_reported() {
    let error = forbid(|| thread::sleep(Duration::from_millis(1)))
        .unwrap_err()
        .to_string();
    assert!(error.contains("nanosleep; the code panicked"), "{error}");
    let error = forbid(|| vec![0_u8; 1 << 28]).map(drop).unwrap_err();
    assert_eq!(error.to_string(), "forbidden system call: mmap");
}

#[test]
fn a_ban_covers_one_thread_and_ends() {
    count(Threads::Caller, |probe| {
        let nested = probe.forbid(|| {
            probe.phase("markers are allowed");
            probe.watch(through_libc).unwrap();
        });
        assert!(matches!(nested, Err(Error::Forbidden { .. })));
        fs::read("/dev/null").unwrap();
        let (go, wait) = mpsc::sync_channel(1);
        let other = thread::spawn(move || {
            while wait.try_recv().is_err() {
                thread::yield_now();
            }
            fs::read("/dev/null")
        });
        let until_done = || {
            go.try_send(()).unwrap();
            while !other.is_finished() {
                std::hint::spin_loop();
            }
        };
        probe.forbid(until_done).unwrap();
        other.join().unwrap().unwrap();
    })
    .unwrap();
}

#[test]
fn a_panic_reaches_the_caller() {
    fn fail() {
        panic::resume_unwind(Box::new(5_u8))
    }
    let counted = panic::catch_unwind(|| count(Threads::Caller, |_| fail()));
    let forbidden = panic::catch_unwind(|| forbid(fail));
    assert_eq!(counted.unwrap_err().downcast_ref(), Some(&5_u8));
    assert_eq!(forbidden.unwrap_err().downcast_ref(), Some(&5_u8));
}

#[test]
fn allocations_need_the_allocator() {
    assert!(matches!(
        allocations(|| ()),
        Err(Error::AllocatorNotInstalled)
    ));
}
