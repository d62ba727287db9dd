//! `aqlbench compare`. Nothing here depends on how fast anything is.

use serde_json::Value;

use crate::{Shell, column};

fn names(list: &Value, key: &str) -> Vec<String> {
    let text = |name: Value| name.as_str().unwrap().to_owned();
    column(list, key).into_iter().map(text).collect()
}

#[test]
fn every_row_is_measured_and_the_missing_peers_are_named() {
    let report = Shell::new()
        .json("compare --rounds 1 --agent cpu --only submit,roundtrip,stream,chain,shared/2");
    let expected = "submit/exclusive submit/shared submit/checked submit/replay \
        roundtrip/aql roundtrip/aql-add roundtrip/floor roundtrip/channel roundtrip/syscall \
        stream/aql stream/aql-10x stream/ring stream/rtrb stream/arrayqueue chain/aql \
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
    Shell::new().fails(2, "compare --only nothing", "matches no row");
}

#[test]
#[ignore = "needs a simulated or real AMD GPU, and ROCr and HIP on the library path"]
fn rocr_and_hip_take_part() {
    let report = Shell::new().json("compare --rounds 1 --agent amd --only submit,syscalls");
    assert_eq!(report["absent"], Value::Array(vec![]));
    assert_eq!(
        names(&report["rows"], "name")[4..],
        ["submit/rocr", "submit/rocr-single", "submit/hip"]
    );
    let ratios = column(&report["targets"], "ratio");
    assert!(
        ratios.len() == 6 && ratios.iter().all(Value::is_f64),
        "{ratios:?}"
    );
}
