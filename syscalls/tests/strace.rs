//! The harness and strace watch the same run, and must agree on every count.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs, thread};

use aql_syscalls::{Threads, count};

/// Set in the traced copy of this test, to the file that receives the harness's counts.
const REPORT: &str = "AQL_SYSCALLS_REPORT";

/// Files, memory, threads and sleep, between two calls that show up in the trace.
fn workload() {
    let _ = fs::File::open("/begin-of-workload");
    for size in 1..20 {
        fs::read("/proc/self/maps").unwrap();
        std::hint::black_box(vec![0_u8; size << 25]);
        thread::spawn(|| fs::metadata("/")).join().unwrap().unwrap();
        thread::sleep(std::time::Duration::from_micros(10));
    }
    let _ = fs::File::open("/end-of-workload");
}

#[test]
#[ignore = "needs strace"]
fn counts_agree_with_strace() {
    if let Some(path) = env::var_os(REPORT) {
        let ((), report) = count(Threads::Caller, |_| workload()).unwrap();
        let counts = report.syscalls();
        let counts: BTreeMap<_, _> = counts
            .iter()
            .map(|(call, n)| (call.to_string(), n))
            .collect();
        return fs::write(path, format!("{counts:?}")).unwrap();
    }

    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report");
    let traced = Command::new("strace")
        .args(["-ff", "-o"])
        .arg(folder.path().join("trace"))
        .arg(env::current_exe().unwrap())
        .arg("--ignored")
        .env(REPORT, &report)
        .output()
        .expect("strace is installed");
    assert!(traced.status.success(), "{traced:?}");

    let files = fs::read_dir(folder.path()).unwrap();
    let mut traces = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let trace = traces
        .find(|trace| trace.contains("/begin-of-workload"))
        .unwrap();
    let mut counts = BTreeMap::<_, u64>::new();
    for line in trace
        .lines()
        .skip_while(|line| !line.contains("/begin-of-workload"))
    {
        *counts.entry(line.split_once('(').unwrap().0).or_default() += 1;
        if line.contains("/end-of-workload") {
            break;
        }
    }
    assert!(counts.len() > 5, "{counts:?}");
    assert_eq!(fs::read_to_string(report).unwrap(), format!("{counts:?}"));
}
