//! `aqlbench compare`. Nothing here depends on how fast anything is.

use std::path::Path;

use kfd_sim::{Gpu, Processor, Sim, Trouble};
use serde_json::Value;

use crate::{Shell, column};

fn names(list: &Value, key: &str) -> Vec<String> {
    let text = |name: Value| name.as_str().unwrap().to_owned();
    column(list, key).into_iter().map(text).collect()
}

#[test]
fn every_row_is_measured_and_the_missing_peers_are_named() {
    let report = Shell::new().json(
        "compare --rounds 1 --agent cpu --only submit,roundtrip,stream,chain,decode,shared/2",
    );
    let expected = "submit/exclusive submit/shared submit/checked submit/replay submit/graph \
        submit/floor roundtrip/aql roundtrip/aql-add roundtrip/floor roundtrip/channel roundtrip/syscall \
        stream/aql stream/aql-10x stream/ring stream/rtrb stream/arrayqueue chain/aql chain/aql-graph \
        decode/aql-graph decode/aql decode-fused/aql-graph decode-fused/aql \
        shared/2/ring shared/2/arrayqueue shared/2/mutex";
    assert_eq!(names(&report["rows"], "name").join(" "), expected);
    assert!(
        column(&report["rows"], "p50_ns")
            .iter()
            .all(|time| time.as_f64() > Some(0.0))
    );
    assert_eq!(
        names(&report["absent"], "name"),
        ["submit/rocr", "submit/rocr-single", "submit/hip"]
    );
    let ratios = column(&report["targets"], "ratio");
    assert!(
        ratios.len() == 9 && ratios.iter().all(Value::is_f64),
        "{ratios:?}"
    );
}

#[test]
fn only_must_match_a_row() {
    let shell = Shell::new();
    shell.fails(2, "compare --only nothing", "matches no row");
    shell.fails(2, "compare --only submit/hipp", "matches no row");
    let line = "compare --rounds 1 --agent cpu --only stream/ring,steam,submit/hip";
    let (_, warnings) = shell.exits(0, line);
    assert_eq!(
        warnings,
        "warning: --only steam matches no row on this agent\n"
    );
}

/// Some rows, on the simulator, with libraries from `folder`.
fn simulate(only: &str, folder: &Path) -> Value {
    let shell = Shell::new();
    let line = format!("compare --rounds 1 --agent amd --shape tiny --json --only {only}");
    let mut command = shell.command(&line);
    let sim = Sim::new(Gpu::Gfx942).env("LD_LIBRARY_PATH", folder);
    serde_json::from_str(&sim.output(&mut command).unwrap().assert_clean().stdout).unwrap()
}

#[test]
fn a_peer_that_cannot_be_loaded_is_absent_with_the_reason() {
    let libraries = Shell::new();
    for name in [
        "hsa-runtime64.so.1",
        "amdhip64.so.7",
        "amdhip64.so.6",
        "amdhip64.so",
    ] {
        libraries.write(&format!("lib{name}"), "not a library");
    }
    let report = simulate("submit,syscalls", libraries.0.path());
    assert_eq!(names(&report["rows"], "name").len(), 6);
    let reasons = names(&report["absent"], "reason");
    assert!(
        reasons.len() == 4 && reasons.iter().all(|reason| reason.contains("cannot load")),
        "{reasons:?}"
    );
    for target in report["targets"].as_array().unwrap() {
        let is_measured = target["against"] == "submit/floor";
        assert_eq!(target["met"].is_boolean(), is_measured, "{target}");
    }
    assert!(report["start_up_syscalls"]["aql"].as_u64() > Some(0));
}

#[test]
fn dispatches_that_complete_without_running_fail_their_row() {
    let sim = Sim::new(Gpu::Gfx942).processor(Processor::Check);
    for (row, cause) in [
        ("submit/replay", "0 of 1000"),
        ("roundtrip/aql", "counted 0"),
        ("submit/graph", "0 of 1000"),
        ("chain", "wrong"),
        ("chain/aql-graph", "wrong"),
        ("decode/ --shape tiny", "logit 0 is wrong"),
    ] {
        let shell = Shell::new();
        let outcome = sim
            .output(&mut shell.command(&format!("compare --agent amd --only {row}")))
            .unwrap();
        assert!(
            outcome.status.code() == Some(1) && outcome.stderr.contains(cause),
            "{outcome}"
        );
    }
}

#[test]
fn our_rows_are_absent_only_if_the_work_is_too_large() {
    let (shell, sim) = (Shell::new(), || Sim::new(Gpu::Gfx942));
    let decode = |sim: Sim, options| {
        let line = format!("compare --agent amd --json --only decode/aql {options}");
        sim.output(&mut shell.command(&line)).unwrap()
    };
    for (sim, options) in [
        (sim().vram(1 << 30), "--shape 1b"),
        (
            sim().trouble(1, Trouble::Hang),
            "--shape tiny --timeout 500ms",
        ),
    ] {
        let outcome = decode(sim, options);
        let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
        let absent = &report["absent"];
        assert_eq!(names(absent, "name"), ["decode/aql-graph", "decode/aql"]);
        assert!(names(absent, "reason")[1].contains("--shape"), "{absent}");
    }
    let outcome = decode(sim().trouble(1, Trouble::Reset), "--shape tiny");
    let is_named = outcome.stderr.contains("error: decode/: cannot set up");
    assert!(outcome.status.code() == Some(1) && is_named, "{outcome}");
}

#[test]
#[ignore = "needs ROCr and HIP 6.3.3 in ROCR_PREFIX"]
fn rocr_and_hip_take_part() {
    let prefix = std::env::var_os("ROCR_PREFIX").expect("set ROCR_PREFIX");
    let report = simulate("submit,syscalls", &Path::new(&prefix).join("lib"));
    assert_eq!(report["absent"], Value::Array(vec![]));
    assert_eq!(
        names(&report["rows"], "name")[6..],
        ["submit/rocr", "submit/rocr-single", "submit/hip"]
    );
    let ratios = column(&report["targets"], "ratio");
    assert!(
        ratios.len() == 8 && ratios.iter().all(Value::is_f64),
        "{ratios:?}"
    );
}

#[test]
#[ignore = "needs ROCr and HIP 6.3.3 in ROCR_PREFIX"]
fn hip_decodes_to_the_same_bits() {
    let prefix = std::env::var_os("ROCR_PREFIX").expect("set ROCR_PREFIX");
    let report = simulate("decode-fused/", &Path::new(&prefix).join("lib"));
    let ways = ["aql-graph", "aql", "hip", "hip-graph"].map(|way| format!("decode-fused/{way}"));
    assert_eq!(names(&report["rows"], "name"), ways, "{}", report["absent"]);
}
