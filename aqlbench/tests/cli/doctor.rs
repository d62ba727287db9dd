//! `aqlbench doctor`, on simulated machines in every state of health.

use std::process::Command;

use kfd_sim::{Gpu, Interface, Processor, Rule, Sim, Trouble};
use serde_json::{Value, json};

use crate::Shell;

const KFD: &str = "/sys/devices/virtual/kfd";

/// Calm, because a wake-up for nothing would pass for an interrupt.
fn machine() -> Sim {
    Sim::new(Gpu::Gfx90a).calm()
}

#[track_caller]
fn text(sim: &Sim, options: &str, code: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_aqlbench"));
    command.arg("doctor").args(options.split_whitespace());
    if !options.contains("--patience") {
        // The machine may be busy.
        command.args(["--patience=30s", "--deadline=2min"]);
    }
    let outcome = sim.output(&mut command).unwrap();
    let ended = (outcome.status.code(), outcome.violations().count());
    assert_eq!(ended, (Some(code), 0), "{outcome}");
    outcome.stdout
}

#[track_caller]
fn report(sim: &Sim, options: &str, code: i32) -> Value {
    serde_json::from_str(&text(sim, &format!("{options} --json"), code)).unwrap()
}

/// The steps that ended so.
fn steps<'r>(report: &'r Value, status: &str) -> Vec<&'r Value> {
    let all = report["steps"].as_array().unwrap().iter();
    all.filter(|step| step["status"] == status).collect()
}

fn names<'r>(report: &'r Value, status: &str) -> Vec<&'r Value> {
    steps(report, status)
        .iter()
        .map(|step| &step["name"])
        .collect()
}

#[test]
fn each_reason_for_no_usable_gpu_has_its_own_cure() {
    let driverless = |sim: Sim| sim.remove("/dev/kfd").remove(KFD);
    let untaken = machine().remove(&format!("{KFD}/kfd/topology/nodes/1"));
    let denied = |path| machine().open_error(path, nix::libc::EACCES);
    // The simulator's device files are links to /dev/null, which belongs to root.
    let group = "to the group `render`";
    for (sim, code, cure) in [
        (driverless(Sim::default()), "no_gpu", "pass the GPU through"),
        (Sim::default(), "no_gpu", "pass the GPU through"),
        (
            driverless(machine()),
            "driver_not_loaded",
            "modprobe amdgpu",
        ),
        (
            machine().remove("/dev/kfd"),
            "device_missing",
            "--device /dev/kfd",
        ),
        (
            machine().remove("/dev/dri"),
            "device_missing",
            "--device /dev/dri",
        ),
        (machine().hide(0), "device_missing", "--device /dev/dri"),
        (denied("/dev/kfd"), "wrong_group", group),
        (denied("/dev/dri/renderD128"), "wrong_group", group),
        (untaken, "unsupported_gpu", "dmesg"),
        (machine().claim_minor(6), "old_kernel", "Linux 6.1"),
        (
            machine().env("HIP_VISIBLE_DEVICES", "1"),
            "hidden",
            "unset it",
        ),
        (machine().owned(), "runtime_conflict", "separate processes"),
    ] {
        let diagnosis = &report(&sim, "", 1)["diagnosis"];
        assert_eq!(diagnosis["code"], code, "{diagnosis}");
        assert!(diagnosis["cure"].to_string().contains(cure), "{diagnosis}");
    }
    let printed = text(&denied("/dev/kfd"), "", 1);
    assert!(
        printed.contains("Diagnosis: /dev/kfd: it belongs to group id"),
        "{printed}"
    );
    assert!(printed.contains(group), "{printed}");
}

#[test]
fn a_healthy_gpu_passes_every_step_and_is_described() {
    let sim = Sim::new(Gpu::Gfx1151).gpu(Gpu::Gfx942).calm();
    let report = report(&sim, "--faults", 0);
    assert_eq!(json!(steps(&report, "passed")), report["steps"]);
    assert_eq!(report["diagnosis"]["code"], "healthy");
    assert_eq!(report["driver"]["interface"], "1.17");
    assert!(report["system"]["linux"].is_string());

    let gpu = &report["gpu"];
    assert_eq!(gpu["target"], "gfx942");
    assert_eq!(gpu["computed"]["save_area_bytes"], 0xB16_7000);
    assert_eq!(gpu["properties"]["num_xcc"], 8);
    assert!(gpu["link"]["flags"].is_u64() && gpu["properties"]["unique_id"].is_null());
}

#[test]
fn firmware_that_misses_a_late_mailbox_is_found_out() {
    for interface in [Interface::Linux6_1, Interface::Linux6_12] {
        let report = report(&machine().early_mailbox().interface(interface), "", 0);
        assert_eq!(names(&report, "warning"), ["late-mailbox"]);
        assert!(names(&report, "skipped").contains(&&json!("page-fault")));
    }
}

#[test]
fn firmware_whose_acquires_leave_stale_data_is_found_out() {
    let sim = machine().narrow_acquires().waive(Rule::Fence);
    let report = report(&sim, "", 1);
    let failed = steps(&report, "failed");
    for (name, detail) in [("graph-fences", "run 2"), ("vram-arguments", "element ")] {
        let step = failed.iter().find(|step| step["name"] == name);
        assert!(
            step.is_some_and(|it| it["detail"].to_string().contains(detail)),
            "{name}: {report:#}"
        );
    }
}

#[test]
fn wrong_answers_fail_their_steps_and_the_rest_still_run() {
    let report = report(&machine().processor(Processor::Check), "", 1);
    let failed = names(&report, "failed");
    for name in [
        "host-memory",
        "ring-laps",
        "scratch",
        "copy-engine",
        "code-reload",
        "visible-memory",
        "vram-arguments",
        "graph-fences",
        "few-waves",
        "printf",
    ] {
        assert!(failed.contains(&&json!(name)), "{name}: {report:#}");
    }
    assert!(names(&report, "passed").contains(&&json!("timestamps")));
}

#[test]
fn a_refused_ioctl_is_shown_with_those_before_it() {
    let sim = machine().fail_named("CREATE_QUEUE", 1, nix::libc::EINVAL);
    let printed = text(&sim, "", 1);
    for expected in [
        "ioctl ACQUIRE_VM: ok",
        "ioctl CREATE_QUEUE: EINVAL",
        "needs `queue`",
        "cwsr_size=63508480",
        "Diagnosis: `queue` is the first step",
    ] {
        assert!(printed.contains(expected), "no {expected} in:\n{printed}");
    }
}

#[test]
fn a_hung_gpu_is_a_timeout() {
    let report = report(&machine().trouble(1, Trouble::Hang), "--patience 1s", 1);
    let detail = "empty-kernel: the device had not finished after 1s";
    assert_eq!(report["failures"], json!([detail]));
}

#[test]
fn a_step_that_hangs_is_killed_and_still_reported() {
    let report = report(
        &machine().trouble(1, Trouble::Hang),
        "--patience 30s --deadline 5s",
        1,
    );
    assert_eq!(names(&report, "hung"), ["empty-kernel"], "{report:#}");
    let ioctls = steps(&report, "hung")[0]["ioctls"].to_string();
    assert!(ioctls.contains("CREATE_QUEUE"), "{ioctls}");
}

#[test]
fn a_step_that_crashes_is_still_reported() {
    // A thread that spins for a hung GPU soon uses up a second, and gets SIGKILL.
    let mut command = Command::new("sh");
    command.args([
        "-c",
        "ulimit -t 1; exec \"$0\" doctor --json --patience 30s --deadline 5min",
    ]);
    let sim = machine().trouble(1, Trouble::Hang);
    let outcome = sim
        .output(command.arg(env!("CARGO_BIN_EXE_aqlbench")))
        .unwrap();
    let report = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(names(&report, "crashed"), ["empty-kernel"], "{outcome}");
    assert_eq!(report["diagnosis"]["code"], "self_test_failed");
}

#[test]
fn only_amd_gpus_are_examined() {
    Shell::new().fails(2, "doctor --agent cpu", "examines GPUs");
}
