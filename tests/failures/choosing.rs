//! Finding the right GPU, and using no other.

use crate::rig::{Rig, assert_says, case, machine, open, run_case};
use aql::{Agent, AgentKind, Program};
use kfd_sim::{Gpu, Rule, Sim};

/// An integrated GPU, then two cards.
fn workstation() -> Sim {
    Sim::new(Gpu::Gfx1151).gpu(Gpu::Gfx1100).gpu(Gpu::Gfx1201)
}

/// Runs the empty kernel on each AMD GPU, and gives their targets.
fn usable_targets() -> Vec<String> {
    let run = |selector| {
        let rig = Rig::on(Agent::open(selector).unwrap());
        let done = rig.launch(&mut rig.queue(), "empty", ());
        done.unwrap().wait().unwrap();
        rig.agent.target().to_owned()
    };
    let all = Agent::list().into_iter();
    all.filter(|agent| agent.kind() == AgentKind::Amd)
        .map(run)
        .collect()
}

#[test]
fn the_card_is_preferred_and_only_it_is_used() {
    let outcome = workstation().test(|sim| {
        let agent = Agent::best().unwrap();
        assert!(agent.to_string().starts_with("amd:1 ("), "{agent}");
        assert_eq!(agent.target(), "gfx1100");
        let _made = (agent.host_buffer::<u8>(1).unwrap(), agent.queue().unwrap());
        let report = sim.report();
        // The other two are only kept awake.
        assert_eq!((report.calls["ACQUIRE_VM"], report.descriptors), (3, 4));
        assert_eq!((report.gpu_mappings, report.queues), (report.handles, 1));
    });
    outcome.assert_clean();
}

#[test]
fn a_container_gets_the_gpus_that_it_was_given() {
    let barred = workstation().hide(0).hide(1);
    let absent = workstation().hide(0).remove("/dev/dri/renderD129");
    // The driver still counts that GPU, but nothing can keep it awake.
    for sim in [barred, absent.waive(Rule::BringUp)] {
        let outcome = sim.env("ROCR_VISIBLE_DEVICES", "0").test(|_| {
            assert_eq!(usable_targets(), ["gfx1201"]);
            assert_says(
                Agent::open("amd:1".parse::<aql::Selector>().unwrap()),
                &["amd:0"],
            );
        });
        outcome.assert_clean();
    }
    let outcome = machine()
        .hide(0)
        .test(|_| assert_says(open(), &["--device /dev/dri"]));
    outcome.assert_clean();
}

#[test]
fn a_gpu_that_will_not_open_gives_way_to_the_next() {
    for errno in [libc::EACCES, libc::EINVAL, libc::ENOMEM, libc::ENODEV] {
        let sim = machine().gpu(Gpu::Gfx942);
        let outcome = sim.open_error("/dev/dri/renderD128", errno).test(|_| {
            for agent in [Agent::best().unwrap(), open().unwrap()] {
                let [reason] = agent.passed_over() else {
                    panic!("{:?}", agent.passed_over());
                };
                assert_says(Err::<(), _>(reason), &["amd:0", "renderD128"]);
                assert_eq!(agent.target(), "gfx942");
                Rig::on(agent).assert_works();
            }
            let first = Agent::open(aql::Selector::nth(AgentKind::Amd, 0));
            assert_says(first, &["renderD128"]);
        });
        outcome.assert_clean();
    }
}

#[test]
fn visibility_variables_as_people_type_them() {
    const ALL: &[&str] = &["gfx1151", "gfx1100", "gfx1201"];
    const CASES: [(&str, &[&str]); 10] = [
        ("ROCR_VISIBLE_DEVICES=0", &["gfx1151"]),
        ("ROCR_VISIBLE_DEVICES=2, 1,", &["gfx1201", "gfx1100"]),
        ("HIP_VISIBLE_DEVICES=\"1\"", &["gfx1100"]),
        ("CUDA_VISIBLE_DEVICES=2", &["gfx1201"]),
        (
            "ROCR_VISIBLE_DEVICES=1,2;HIP_VISIBLE_DEVICES=1",
            &["gfx1201"],
        ),
        ("ROCR_VISIBLE_DEVICES=1;HIP_VISIBLE_DEVICES=1", &[]),
        ("HIP_VISIBLE_DEVICES=-1", &[]),
        ("ROCR_VISIBLE_DEVICES=", &[]),
        ("HSA_OVERRIDE_GFX_VERSION=10.3.0", ALL),
        ("HSA_OVERRIDE_GFX_VERSION=", ALL),
    ];
    for (number, (typed, _)) in CASES.into_iter().enumerate() {
        let variables = typed.split(';').map(|pair| pair.split_once('=').unwrap());
        let sim = variables.fold(workstation(), |sim, (name, value)| sim.env(name, value));
        run_case(&sim, number, |_| {
            let (typed, expected) = CASES[case()];
            assert_eq!(usable_targets(), expected);
            if expected.is_empty() {
                let culprit = typed.rsplit(';').next().unwrap().split('=').next().unwrap();
                assert_says(open(), &[culprit, "unset it"]);
            }
        });
    }
}

#[test]
fn code_for_another_gpu_is_refused_with_both_targets() {
    let sim = Sim::new(Gpu::Gfx1151).env("HSA_OVERRIDE_GFX_VERSION", "11.0.0");
    let outcome = sim.test(|_| {
        let code = include_bytes!("../../codeobj/tests/fixtures/v5.hsaco");
        let loaded = open().unwrap().load(&Program::new().amdgpu(code));
        assert_says(loaded, &["gfx1151", "gfx1100"]);
    });
    outcome.assert_clean();
}
