//! The commands that measure. What is checked is counts and shapes, never speed.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Shell, agent, column};

const PHASES: [&str; 7] = [
    "open", "allocate", "load", "queue", "submit", "wait", "close",
];

fn measure(line: &str) -> Value {
    Shell::new().json(&format!("{line} --warmup 1ms"))
}

#[test]
fn no_command_gives_the_whole_tour() {
    let report = Shell::new().json("");
    assert!(agent().starts_with(report["agent"]["kind"].as_str().unwrap()));
    assert_eq!(report["vector_add"]["verified"], true);
    assert_eq!(
        column(&report["rows"], "name"),
        ["latency", "throughput", "throughput/batch=16"]
    );
    assert_eq!(column(&report["phases"], "name"), PHASES);
}

#[test]
fn latency_gives_a_whole_distribution() {
    let report = measure("latency --dispatches 50");
    assert_eq!([&report["dispatches"], &report["samples"]], [50, 50]);
    let times =
        ["min", "p50", "p99", "p999", "max"].map(|key| report[format!("{key}_ns")].as_f64());
    assert!(times[0] > Some(0.0) && times.is_sorted(), "{times:?}");
    let bins = column(&report["rows"][0]["histogram"], "count");
    assert_eq!(bins.iter().filter_map(Value::as_u64).sum::<u64>(), 50);
    assert_eq!(report["format_version"], 1);
    assert!(report["machine"]["timer_ns"].as_f64() > Some(0.0));

    let text = Shell::new().text("latency --dispatches 5 --warmup 0");
    assert!(
        ["Agent: ", "p99.9", "█", "Verified"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
fn throughput_is_dispatches_over_time_across_ring_wraps() {
    let report =
        measure("throughput --dispatches 3000 --producers 1,3 --batch 1,1500 --wait sleep");
    assert_eq!(column(&report["rows"], "dispatches"), [3000; 4]);
    let [rate, ns] = ["per_second", "elapsed_ns"].map(|key| report[key].as_f64().unwrap());
    assert!((rate * ns / 1e9 - 3000.0).abs() < 1e-3);
}

#[test]
fn dispatches_are_shared_out_in_whole_batches() {
    let report = measure("latency --dispatches 10 --batch 4 --producers 2,5 --wait sleep");
    assert_eq!(column(&report["rows"], "dispatches"), [12, 12]);
    assert_eq!(column(&report["rows"], "samples"), [3, 3]);
}

#[test]
fn every_sweep_runs_and_is_verified() {
    for (command, rows) in [("latency", 18), ("throughput", 12)] {
        let report = measure(&format!("{command} --sweep all --dispatches 2"));
        assert_eq!(column(&report["rows"], "verified"), vec![true; rows]);
    }
}

#[test]
fn pacing_is_kept_to() {
    let paced = measure("latency --rate 1000 --duration 20ms");
    assert_eq!(paced["samples"], 20);
    assert!(paced["elapsed_ns"].as_u64() >= Some(19_000_000));
    let idled = measure("latency --idle 10ms --dispatches 3");
    assert!(idled["elapsed_ns"].as_u64() >= Some(30_000_000));
}

#[test]
fn a_backlog_shows_at_a_fixed_rate() {
    // Every sample is due at once, so the last one has waited for all the others.
    let report = measure("latency --rate 1e9 --dispatches 100");
    let [median, least] = ["p50_ns", "min_ns"].map(|key| report[key].as_f64().unwrap());
    let longest = report["max_ns"].as_f64().unwrap();
    assert!(least < median && median <= longest);
    let mean = report["mean_ns"].as_f64().unwrap();
    assert!(
        100.0 * mean > report["elapsed_ns"].as_f64().unwrap(),
        "the samples overlap in time"
    );
}

#[test]
fn a_users_kernel_can_be_measured() {
    let kernel = "builtin fill --grid 64 --workgroup 64 --arg out:unused:256 u32:7 u32:64";
    for command in ["latency", "throughput"] {
        let report = measure(&format!(
            "{command} {kernel} --dispatches 8 --batch 1,4 --producers 1,2"
        ));
        assert_eq!(report["settings"]["kernel"]["name"], "fill");
        assert_eq!(column(&report["rows"], "dispatches"), [8; 4]);
        Shell::new().fails(
            1,
            &format!("{command} {kernel} u32:1 --producers 2"),
            "3 arguments",
        );
    }
}

#[test]
fn pinning_takes_only_an_allowed_cpu() {
    let here = nix::sched::sched_getcpu().unwrap();
    assert_eq!(
        measure(&format!("latency --dispatches 2 --pin {here}"))["pin"][0],
        here
    );
    let line = format!("latency --producers 2 --dispatches 2 --pin {here},99999");
    Shell::new().fails(1, &line, "cannot pin to CPU 99999");
}

#[test]
fn submitting_makes_no_syscall_and_set_up_does() {
    let report = Shell::new().json("syscalls --dispatches 3000");
    let phases = &report["phases"];
    assert_eq!(column(phases, "name"), PHASES);
    assert_eq!([&phases[4]["syscalls"], &report["allocations"]], [0, 0]);
    let by_name = phases[1]["by_name"]
        .as_object()
        .unwrap()
        .values()
        .filter_map(Value::as_u64);
    assert_eq!(phases[1]["syscalls"], by_name.sum::<u64>());
    assert_ne!(phases[1]["syscalls"], 0);
}

/// Sends Ctrl-C to `line` once it is ready for it, and waits for it to end.
fn interrupt(line: &str) -> std::process::Output {
    let handles_it = |child: &Child| {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let mask = status
            .lines()
            .find_map(|line| line.strip_prefix("SigCgt:"))
            .unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() >> (Signal::SIGALRM as u32 - 1) & 1 == 1
    };
    let shell = Shell::new();
    let mut child = shell
        .command(line)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let start = Instant::now();
    while !handles_it(&child) && child.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(5));
    }
    thread::sleep(Duration::from_millis(200));
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    while child.try_wait().unwrap().is_none() {
        if start.elapsed() > Duration::from_secs(60) {
            child.kill().unwrap();
        }
        thread::sleep(Duration::from_millis(5));
    }
    child.wait_with_output().unwrap()
}

#[test]
fn ctrl_c_ends_any_run_without_a_report() {
    let hang = "builtin spin_until --grid 1 --workgroup 1 --arg out:flag:4 u32:0xffffffff";
    for line in [
        "throughput --duration 1h --producers 2",
        "latency --idle 1h",
        "syscalls --dispatches 1000000000000",
        &format!("throughput {hang} --warmup 0 --timeout 1h --wait sleep --agent cpu"),
    ] {
        let output = interrupt(line);
        assert_eq!(
            (output.status.code(), output.stdout.len()),
            (Some(130), 0),
            "{line}"
        );
    }
}

#[test]
fn a_timetable_ends_with_the_duration() {
    let shell = Shell::new();
    let slow = shell.json("latency --duration 50ms --warmup 0 --rate 0.01");
    assert_eq!([&slow["samples"], &slow["unstarted"]], [1, 0]);

    let (report, message) = shell.exits(0, "latency --duration 50ms --rate 1e9 --json");
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let [taken, left] = ["samples", "unstarted"].map(|key| report[key].as_u64().unwrap());
    assert!(left > 0 && (taken + left).abs_diff(50_000_000) <= 1);
    assert!(message.contains("fell behind --rate"), "{message}");
}
