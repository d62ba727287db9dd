//! The commands on a simulated AMD GPU, which holds them to the driver's rules.

use kfd_sim::{Gpu, Processor, Sim};
use serde_json::Value;

use crate::{Shell, column};

#[track_caller]
fn json(sim: &Sim, line: &str) -> Value {
    let shell = Shell::new();
    let outcome = sim.output(&mut shell.command(&format!("{line} --json --agent amd")));
    serde_json::from_str(&outcome.unwrap().assert_clean().stdout).unwrap()
}

#[test]
fn the_tour_runs_on_a_small_bar_card_with_no_syscall_to_submit() {
    let report = json(&Sim::new(Gpu::Gfx90a).small_bar(), "");
    assert_eq!(report["agent"]["target"], "gfx90a");
    assert!(report["machine"]["preload"].is_string());
    let phases = &report["phases"];
    assert!(phases[0]["by_name"]["ioctl"].as_u64() > Some(0), "{phases}");
    assert_eq!(phases[4]["syscalls"], 0);
}

#[test]
fn every_sweep_keeps_the_rules() {
    for command in ["latency", "throughput"] {
        let line = format!("{command} --sweep all --batch 1,3 --dispatches 6 --warmup 0");
        let report = json(&Sim::new(Gpu::Gfx942), &line);
        assert!(
            column(&report["rows"], "dispatches")
                .iter()
                .all(|made| made == 6)
        );
    }
}

#[test]
fn arguments_can_be_swept_into_vram() {
    let line = "throughput --sweep device-arguments --dispatches 6 --warmup 0";
    let report = json(&Sim::new(Gpu::Gfx942), line);
    assert_eq!(
        column(&report["rows"], "name"),
        ["throughput", "throughput/device_arguments=on"]
    );
    let shell = Shell::new();
    // Only a refusal before the first row lets this end.
    let mut command =
        shell.command("latency --sweep device-arguments --duration 7days --agent amd");
    let outcome = Sim::new(Gpu::Gfx90a)
        .small_bar()
        .output(&mut command)
        .unwrap();
    assert!(
        !outcome.status.success() && outcome.stderr.contains("BAR"),
        "{outcome}"
    );
}

#[test]
fn an_open_gpu_has_both_its_node_and_its_capabilities() {
    let gpu = &json(&Sim::new(Gpu::Gfx1201), "devices")["agents"][0];
    assert_eq!([&gpu["kind"], &gpu["target"]], ["amd", "gfx1201"]);
    assert!(gpu["save_area_bytes"].is_u64() && gpu["capabilities"].is_object());
}

#[test]
fn a_device_that_completes_packets_without_running_them_is_found_out() {
    let (sim, shell) = (
        Sim::new(Gpu::Gfx942).processor(Processor::Check),
        Shell::new(),
    );
    for command in [
        "",
        "latency --dispatches 5",
        "throughput --dispatches 5",
        "syscalls --dispatches 5",
    ] {
        let outcome = sim
            .output(&mut shell.command(&format!("{command} --agent amd")))
            .unwrap();
        let named = ["verification failed", "is wrong"]
            .iter()
            .any(|cause| outcome.stderr.contains(cause));
        assert!(outcome.status.code() == Some(1) && named, "{outcome}");
    }
}
