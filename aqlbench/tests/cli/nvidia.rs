//! What is particular to NVIDIA GPUs, on a stand-in for their driver.

use cuda_stand_in::StandIn;
use serde_json::Value;

use crate::{Shell, column};

/// Runs `line` with `--json`. Gives the document, or else what went to stderr.
fn run(shell: &Shell, line: &str) -> Result<Value, String> {
    let mut command = shell.command(&format!("{line} --agent cuda --json"));
    let output = StandIn::install().under(&mut command).output().unwrap();
    match output.status.success() {
        true => Ok(serde_json::from_slice(&output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

#[test]
fn the_queue_is_resident_for_our_kernels_and_default_for_the_users_unless_one_is_named() {
    const OURS: &str = "latency --dispatches 3 --warmup 0";
    const USERS: &str = "run builtin empty --grid 1 --workgroup 1";
    let shell = Shell::new();
    for (line, option, kind) in [
        (OURS, "--save resident.json", "resident"),
        (OURS, "--queue default", "default"),
        (USERS, "", "default"),
        (USERS, "--queue resident", "resident"),
    ] {
        assert_eq!(
            run(&shell, &format!("{line} {option}")).unwrap()["queue"],
            kind
        );
    }
    let other = run(
        &shell,
        &format!("{OURS} --queue default --baseline resident.json"),
    );
    assert!(other.unwrap_err().contains("it used a resident queue"));
    let wide = run(
        &shell,
        "run builtin empty --grid 4096 --workgroup 64 --queue resident",
    );
    assert!(wide.unwrap_err().contains("launch it on a default queue"));
}

#[test]
fn ptx_runs_however_it_was_saved_and_other_files_are_refused_by_name() {
    let (shell, ptx) = (Shell::new(), aql_kernels::PTX);
    let marked = format!("\u{FEFF}{}", ptx.replace('\n', "\r\n"));
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let line = "run k fill --grid 2 --workgroup 2 --arg out:out:8 --arg u32:7 --arg u32:2";
    for file in [ptx.into(), marked.into_bytes(), utf16] {
        shell.write("k", file);
        shell.write("out", "");
        run(&shell, line).unwrap();
        assert_eq!(shell.read("out"), [7, 0, 0, 0, 7, 0, 0, 0]);
    }
    for (file, cause) in [
        (&b"__global__ void fill() {}"[..], "nvcc -ptx"),
        (b"\x7FELF of a host", "nvcc -cubin"),
        (b"\x50\xED\x55\xBA", "cut short"),
    ] {
        shell.write("k", file);
        let message = run(&shell, line).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn doctor_tests_both_kinds_of_queue() {
    let report = run(&Shell::new(), "doctor --faults").unwrap();
    assert_eq!(report["diagnosis"]["code"], "healthy");
    let steps = report["steps"].as_array().unwrap();
    assert!(steps.iter().any(|step| step["name"] == "resident-queue"));
    assert!(
        steps.iter().all(|step| step["status"] == "passed"),
        "{steps:#?}"
    );
}

#[test]
fn compare_sets_a_hand_over_beside_cudas_own() {
    let report = run(&Shell::new(), "compare --only handover --rounds 1").unwrap();
    let targets = report["targets"].as_array().unwrap();
    let judged = targets.iter().filter(|target| target["met"].is_boolean());
    let names: Vec<_> = judged.map(|target| &target["ours"]).collect();
    assert_eq!(names, ["handover/aql", "handover/aql-once"]);
}

#[test]
fn every_way_to_decode_gives_the_same_bits() {
    let line = "compare --only decode-fused/ --shape tiny --rounds 1 --queue default";
    let report = run(&Shell::new(), line).unwrap();
    let ways = [
        "aql-graph",
        "aql",
        "cuda",
        "cuda-graph",
        "cuda-graph-pdl",
        "cuda-graph-wide",
    ];
    let rows = ways.map(|way| format!("decode-fused/{way}"));
    let names = column(&report["rows"], "name");
    assert_eq!(names, rows, "{}", report["absent"]);
}

#[test]
fn decode_refuses_a_resident_queue() {
    let message = run(&Shell::new(), "decode --shape tiny --queue resident").unwrap_err();
    assert!(message.contains("leave out --queue"), "{message}");
}
