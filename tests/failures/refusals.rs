//! Each call to the driver, failed in turn: a clear error or a retry, and nothing left behind.

use crate::rig::{Rig, assert_says, case, machine, open, run_case};
use aql::{Agent, Error, MemoryKind, Result};
use kfd_sim::{Inside, Interface};
use libc::{EINTR, EINVAL, ENOMEM};
use std::any::Any;
use std::env;

const ERRNOS: [(i32, &str); 3] = [(ENOMEM, "ENOMEM"), (EINVAL, "EINVAL"), (EINTR, "EINTR")];

/// A call to the driver: its name, and which of that name it is.
type Call = (String, u64);

/// The calls that `work` makes, but for sleeps, whose number varies.
fn calls_of<T>(sim: Inside, work: impl FnOnce() -> Result<T>) -> Vec<Call> {
    let before = sim.report().calls;
    let _kept = work().unwrap();
    let mut calls = Vec::new();
    for (name, total) in sim.report().calls {
        let count = total - before.get(&name).unwrap_or(&0);
        calls.extend((1..=count).map(|nth| (name.clone(), nth)));
    }
    calls.retain(|(name, _)| name != "WAIT_EVENTS");
    assert!(calls.len() >= 2, "{calls:?}");
    calls
}

/// Fails one call of `work`, and checks what comes of it. What `work` made is dropped.
fn refuse<T>(
    sim: Inside,
    (call, nth): &Call,
    (errno, name): (i32, &str),
    work: impl FnOnce() -> Result<T>,
) {
    println!("{call} {nth} fails with {name}");
    let earlier = sim.report().failed_calls.len();
    sim.fail_named(call, *nth, errno);
    let result = work();
    assert_eq!(sim.report().failed_calls.len(), earlier + 1);
    match result {
        Ok(_) => {}
        Err(error) if errno == EINTR => panic!("not retried: {error}"),
        Err(Error::OutOfMemory { requested, .. }) => assert!(errno == ENOMEM && requested > 0),
        Err(error) => assert_says(Err::<(), _>(error), &[call, name, "/dev/"]),
    }
}

/// Makes all that a process keeps for good: the GPU, its doorbells and its own copy queue.
fn bring_up() -> Result<(Agent, impl Sized)> {
    let agent = open()?;
    let made = (agent.buffer::<u8>(1)?, agent.copy_queue()?);
    Ok((agent, made))
}

/// What is kept for good is made only once, so each refusal needs a new process.
fn bringing_up_resumes(interface: Interface) {
    let sim = machine().interface(interface);
    let clean = sim.test(|sim| {
        for (name, nth) in calls_of(sim, bring_up) {
            println!("{name} {nth}");
        }
    });
    let live = format!("{:?}", clean.assert_clean().report().live());
    for call in clean.stdout.lines() {
        let sim = sim.clone().env("CALL", call).env("LIVE", &live);
        for number in 0..ERRNOS.len() {
            run_case(&sim, number, |sim| {
                let [call, live] = ["CALL", "LIVE"].map(|name| env::var(name).unwrap());
                let (name, nth) = call.split_once(' ').unwrap();
                refuse(
                    sim,
                    &(name.into(), nth.parse().unwrap()),
                    ERRNOS[case()],
                    bring_up,
                );
                bring_up().unwrap();
                assert_eq!(format!("{:?}", sim.report().live()), live);
            });
        }
    }
}

#[test]
fn bringing_up_resumes_after_any_refusal() {
    bringing_up_resumes(Interface::Linux6_12);
}

#[test]
fn bringing_up_resumes_after_any_refusal_on_linux_6_1() {
    bringing_up_resumes(Interface::Linux6_1);
}

type Make = fn(&Rig) -> Result<Box<dyn Any>>;

fn kept(made: impl Any) -> Result<Box<dyn Any>> {
    Ok(Box::new(made))
}

const SET_UP: &[Make] = &[
    |rig| kept(rig.agent.host_buffer::<u8>(1)?),
    |rig| kept(rig.agent.buffer_from(&[1u8; 5000])?),
    |rig| kept(rig.agent.buffer_in::<u8>(MemoryKind::ContiguousDevice, 1)?),
    |rig| kept(rig.agent.pool(256, 4)?),
    |rig| kept(rig.agent.load(&aql_kernels::program())?),
    |rig| kept(rig.builder().private_memory(64).profiling(true).build()?),
    |rig| kept(rig.builder().build_copy()?),
    |rig| kept(rig.agent.import(vec![0u32; 3000])?),
    |rig| {
        let buffer = rig.agent.buffer::<u8>(1)?;
        let imported = rig.agent.import_dma_buf::<u8>(buffer.export_dma_buf()?);
        kept((imported?, buffer))
    },
];

/// Runs `body` with each of [`SET_UP`], and what is alive between its runs.
fn with_each(sim: Inside, body: impl Fn(&Rig, Make, [usize; 6])) {
    let rig = Rig::new();
    rig.assert_works();
    for &make in SET_UP {
        make(&rig).unwrap();
        body(&rig, make, sim.report().live());
    }
    rig.assert_works();
}

#[test]
fn a_refused_set_up_leaves_nothing_behind() {
    for machine in [machine(), machine().small_bar()] {
        let outcome = machine.test(|sim| {
            with_each(sim, |rig, make, before| {
                for call in calls_of(sim, || make(rig)) {
                    for errno in ERRNOS {
                        refuse(sim, &call, errno, || make(rig));
                        assert_eq!(sim.report().live(), before);
                    }
                }
            });
        });
        outcome.assert_clean();
    }
}

#[test]
fn a_queue_whose_scratch_would_not_grow_can_try_again() {
    let outcome = machine().test(|sim| {
        let rig = Rig::new();
        let kernel = rig.kernel("scratch");
        let mut out = rig.agent.host_buffer::<u32>(1).unwrap();
        let small = || rig.builder().private_memory(16).build().unwrap();
        let mut first = small();
        for call in calls_of(sim, || first.prepare(&kernel)) {
            for errno in ERRNOS {
                let (before, mut queue) = (sim.report().handles, small());
                refuse(sim, &call, errno, || queue.prepare(&kernel));
                queue.prepare(&kernel).unwrap();
                out.write(0, &[0]).unwrap();
                rig.launch(&mut queue, "scratch", (&mut out, 1u32)).unwrap();
                assert_eq!(out.to_vec().unwrap(), [9]);
                drop(queue);
                assert_eq!(sim.report().handles - before, unreleased(&call, errno));
            }
        }
    });
    outcome.assert_clean();
}

/// How many buffers are left if `call` fails. What the driver still holds must not be reused.
fn unreleased((name, _): &Call, (errno, _): (i32, &str)) -> usize {
    usize::from(errno != EINTR && (name.starts_with("UNMAP") || name.starts_with("FREE")))
}

fn dropping(made: Box<dyn Any>) -> impl FnOnce() -> Result<()> {
    || {
        drop(made);
        Ok(())
    }
}

#[test]
fn a_refused_teardown_keeps_only_what_the_driver_would_not_release() {
    let outcome = machine().test(|sim| {
        with_each(sim, |rig, make, _| {
            let made = make(rig).unwrap();
            for call in calls_of(sim, dropping(made)) {
                for errno in ERRNOS {
                    let (before, made) = (sim.report(), make(rig).unwrap());
                    refuse(sim, &call, errno, dropping(made));
                    let after = sim.report();
                    match (&*call.0, errno.0) {
                        (_, EINTR) => assert_eq!(after.live(), before.live()),
                        ("DESTROY_QUEUE", _) => assert_eq!(after.queues, before.queues + 1),
                        _ => assert_eq!(after.handles - before.handles, unreleased(&call, errno)),
                    }
                }
            }
        });
    });
    outcome.assert_clean();
}

#[test]
fn an_unopenable_device_is_named_with_its_errno_and_cure() {
    const CASES: [(&str, i32, &[&str]); 5] = [
        (
            "/dev/kfd",
            libc::EACCES,
            &["EACCES", "group id", "`render`"],
        ),
        ("/dev/dri/renderD128", libc::EACCES, &["EACCES", "group id"]),
        ("/dev/kfd", libc::EPERM, &["EPERM", "--device /dev/kfd"]),
        ("/dev/kfd", EINVAL, &["EINVAL", "dmesg"]),
        ("/dev/kfd", ENOMEM, &["ENOMEM", "dmesg"]),
    ];
    for (number, (path, errno, _)) in CASES.into_iter().enumerate() {
        run_case(&machine().open_error(path, errno), number, |_| {
            let (path, errno, words) = CASES[case()];
            assert_says(open(), &[words, &[path]].concat());
            let blames_group = open().unwrap_err().to_string().contains("group id");
            assert_eq!(blames_group, errno == libc::EACCES);
        });
    }
}
