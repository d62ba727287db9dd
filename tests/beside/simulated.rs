//! Unmodified HIP and ROCr beside us, on simulated AMD GPUs.

use crate::hip::{self, call};
use crate::rig::Rig;
use aql::{Agent, AgentKind, Error, Selector};
use kfd_sim::{Gpu, Interface, Rule, Sim};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::{env, ptr};

fn machine(gpu: Gpu) -> Sim {
    let rocm = env::var("ROCR_PREFIX").expect("set ROCR_PREFIX to where HIP 6.3.3 is");
    let sim = Sim::new(gpu).env("AQL_TEST_AGENT", "amd");
    sim.env("LD_LIBRARY_PATH", format!("{rocm}/lib"))
}

fn passes(sim: Sim, names: &[&str]) {
    let mut tests = Command::new(env::current_exe().unwrap());
    tests.args(["--ignored", "--test-threads=1"]).args(names);
    let outcome = sim.output(&mut tests).unwrap();
    assert!(outcome.assert_clean().report().dispatches > 0);
}

#[test]
#[ignore = "needs HIP 6.3.3"]
fn hip_starts_first() {
    // None of these faults takes the GPU with it.
    let faults = ["faults::a_trap", "faults::an_abandoned", "releasing::"];
    let names = [&["turns::", "wrapping::", "guest::"][..], &faults].concat();
    passes(machine(Gpu::Gfx942), &names);
}

#[test]
#[ignore = "needs HIP 6.3.3"]
fn we_start_first() {
    let sim = machine(Gpu::Gfx90a).env("AQL_TEST_FIRST", "1");
    passes(sim, &["turns::our_graph", "guest::"]);
}

#[test]
#[ignore = "needs HIP 6.3.3"]
fn a_page_fault_does_not_abort_a_program_that_hears_of_it() {
    let outcome = machine(Gpu::Gfx942).test(|_| {
        crate::faults::a_page_fault_is_an_error_from_our_wait();
        // ROCr would have aborted by the end of this.
        std::thread::sleep(std::time::Duration::from_secs(11));
    });
    assert!(
        !outcome
            .assert_clean()
            .stderr
            .contains("Memory access fault")
    );
}

#[test]
#[ignore = "needs HIP 6.3.3"]
fn a_page_fault_is_heard_of_through_a_queue_on_another_gpu() {
    let outcome = machine(Gpu::Gfx942).gpu(Gpu::Gfx942).test(|_| {
        let rig = Rig::new();
        let peer = Agent::open(Selector::nth(AgentKind::Amd, 1)).unwrap();
        let (mut queue, mut follower) = (rig.queue(), peer.queue().unwrap());
        queue.share_with(&peer).unwrap();
        let gate = rig.hold(&mut queue);
        let faulted = rig.launch(&mut queue, "store", 1, (0x1234_5000_u64, 1u32));
        follower.after([faulted]).unwrap();
        drop(gate);
        follower.wait_idle().unwrap_err();
        faulted.wait().unwrap_err();
        std::thread::sleep(std::time::Duration::from_secs(11));
    });
    outcome.assert_clean();
}

#[test]
#[ignore = "needs HIP 6.3.3"]
fn a_page_fault_aborts_a_program_that_would_wait_in_hip_for_ever() {
    // ROCr tries to dump core through the debugger's ioctl.
    let outcome = machine(Gpu::Gfx942).waive(Rule::Unmodelled).test(|_| {
        let rig = Rig::new();
        let (mut queue, mut stream) = (rig.queue(), rig.stream());
        let gate = rig.hold(&mut queue);
        let faulted = rig.launch(&mut queue, "store", 1, (0x1234_5000_u64, 1u32));
        stream.after(faulted).unwrap();
        drop(gate);
        rig.their_outcome();
    });
    assert!(outcome.stderr.contains("Memory access fault"), "{outcome}");
    assert_eq!(outcome.status.signal(), Some(libc::SIGABRT), "{outcome}");
}

#[test]
#[ignore = "needs HIP 6.3.3"]
fn each_of_two_gpus_is_matched_and_takes_only_its_own_memory() {
    let outcome = machine(Gpu::Gfx942).gpu(Gpu::Gfx942).test(|_| {
        assert_eq!(hip::start(), 0);
        let agents = [1, 0].map(|n| Agent::open(Selector::nth(AgentKind::Amd, n)).unwrap());
        assert_eq!(agents.each_ref().map(hip::device_of), [1, 0]);
        for (agent, other) in [(&agents[0], &agents[1]), (&agents[1], &agents[0])] {
            let rig = Rig::on(agent.clone());
            let (mut x, mut queue, mut stream) = (rig.their_buffer(1), rig.queue(), rig.stream());
            // SAFETY: no buffer results.
            let refused = unsafe { other.wrap::<u32, _>(x.address(), 1, ()) }.unwrap_err();
            assert!(refused.to_string().contains("another GPU"), "{refused}");
            let counted = rig.launch(&mut queue, "count", 1, (&mut x,));
            stream.after(counted).unwrap();
            rig.their_step(x.address(), x.address(), 3);
            stream.before(&mut queue).unwrap().wait().unwrap();
            assert_eq!(x.to_vec().unwrap()[..2], [7, 4]);
        }
    });
    outcome.assert_clean();
}

#[test]
#[ignore = "needs HIP 6.3.3"]
fn the_default_stream_is_refused_while_it_is_another_gpus() {
    let outcome = machine(Gpu::Gfx942).gpu(Gpu::Gfx942).test(|_| {
        assert_eq!(hip::start(), 0);
        let agent = Agent::open(Selector::nth(AgentKind::Amd, 1)).unwrap();
        let names_the_cure = |error: Error| assert!(error.to_string().contains("hipSetDevice"));
        // SAFETY: the default stream lasts for good.
        let default = || unsafe { agent.stream(ptr::null_mut()) };
        names_the_cure(default().unwrap_err());
        call!(hipSetDevice(1 => i32));
        let (mut queue, mut stream) = (agent.queue().unwrap(), default().unwrap());
        let done = stream.before(&mut queue).unwrap();
        call!(hipSetDevice(0 => i32));
        names_the_cure(stream.before(&mut queue).unwrap_err());
        names_the_cure(stream.after(done).unwrap_err());
        queue.wait_idle().unwrap();
    });
    outcome.assert_clean();
}

/// The reset frees the signals that the first stream leaves for the next.
#[test]
#[ignore = "needs HIP 6.3.3"]
fn streams_work_after_hip_has_been_reset() {
    let outcome = machine(Gpu::Gfx942).test(|_| {
        let take_a_turn = |rig: &Rig| {
            let (mut queue, mut stream) = (rig.queue(), rig.stream());
            let passed = stream.before(&mut queue).unwrap();
            stream.after(passed).unwrap();
            rig.synchronize();
            drop(stream);
            rig.synchronize();
        };
        let rig = Rig::new();
        take_a_turn(&rig);
        call!(hipDeviceReset());
        // One of these takes the place of the signals, and looks like them after two hand-overs.
        let pages = [(); 2048].map(|()| rig.theirs.pinned_memory(4096).as_ptr::<[u64; 512]>());
        // SAFETY: the pages are never freed, and nothing else should touch them.
        unsafe {
            pages.iter().for_each(|page| page.write([2; 512]));
            take_a_turn(&Rig::on(rig.agent));
            assert!(pages.iter().all(|page| page.read() == [2; 512]));
        }
    });
    outcome.assert_clean();
}

#[test]
#[ignore = "needs HIP 6.3.3"]
fn we_work_after_rocrs_user_has_shut_it_down_and_in_a_forked_child() {
    let outcome = machine(Gpu::Gfx942).test(|_| {
        let works = |agent: &Agent| agent.buffer_from(&[7u32]).unwrap().to_vec().unwrap() == [7];
        call!(hsa_init());
        let agent = Agent::best().unwrap();
        assert_eq!(agent.kind(), AgentKind::Amd);
        call!(hsa_shut_down());
        assert!(works(&agent));
        agent.queue().unwrap().wait_idle().unwrap();
        // SAFETY: the child only opens an agent of its own, and ends without running destructors.
        unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                libc::_exit((!works(&Agent::open(AgentKind::Amd).unwrap())).into());
            }
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
    });
    outcome.assert_clean();
}

/// The troubleshooting page has this number.
#[test]
#[ignore = "needs HIP 6.3.3"]
fn hip_finds_no_device_if_it_comes_too_late() {
    let outcome = machine(Gpu::Gfx942).test(|_| {
        let agent = Agent::open(AgentKind::Amd).unwrap();
        let refusal = Agent::start_rocr().unwrap_err().to_string();
        assert!(refusal.contains("before the first GPU"), "{refusal}");
        let mut count = 0;
        let status = hip::status!(hipGetDeviceCount(&mut count => *mut i32));
        print!("{} {status}", hip::start());
        agent.queue().unwrap().wait_idle().unwrap();
    });
    assert_eq!(outcome.assert_clean().stdout, "100 100");
}

#[test]
#[ignore = "needs HIP 6.3.3"]
fn a_rocr_that_cannot_serve_is_refused_with_the_cure() {
    let body = |_| {
        Agent::start_rocr().unwrap();
        print!(
            "{}",
            Agent::open(Selector::nth(AgentKind::Amd, 1)).unwrap_err()
        );
    };
    let with = |second| machine(Gpu::Gfx942).gpu(second);
    for (sim, says) in [
        (
            with(Gpu::Gfx942).env("HSA_ENABLE_INTERRUPT", "0"),
            "unset HSA_ENABLE_INTERRUPT",
        ),
        (with(Gpu::Gfx950), "does not run this gfx950"),
        (
            with(Gpu::Gfx942).interface(Interface::Linux6_1),
            "run on after a trap; use Linux 6.5",
        ),
    ] {
        let outcome = sim.test(body);
        assert!(outcome.stdout.contains(says), "{outcome}");
    }
}
