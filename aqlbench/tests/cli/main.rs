//! The real binary, driven as a user would. `AQL_TEST_AGENT` chooses the agent; the default is `cpu`.

mod amd_kernels;
mod compare;
mod decode;
mod devices;
mod doctor;
mod files;
mod inspect;
mod kernels;
mod measuring;
mod nvidia;
mod saved;
mod simulated;

use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

fn agent() -> String {
    env::var("AQL_TEST_AGENT").unwrap_or_else(|_| "cpu".into())
}

/// A folder to run `aqlbench` in.
struct Shell(TempDir);

impl Shell {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// The command `line`, on the agent under test unless it says where to look.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_aqlbench"));
        command.current_dir(&self.0).args(line.split_whitespace());
        if !line.contains("--agent") && !line.starts_with("devices") {
            command.args(["--agent", &agent()]);
        }
        command
    }

    /// Runs `line`, which must exit with `code`, and returns its stdout and stderr.
    #[track_caller]
    fn exits(&self, code: i32, line: &str) -> (String, String) {
        let output = self.command(line).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert_eq!(
            output.status.code(),
            Some(code),
            "aqlbench {line}\n{out}\n{err}"
        );
        (out, err)
    }

    #[track_caller]
    fn text(&self, line: &str) -> String {
        self.exits(0, line).0
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }

    /// Runs `line`, which must exit with `code` and name `cause`.
    #[track_caller]
    fn fails(&self, code: i32, line: &str, cause: &str) {
        let (_, message) = self.exits(code, line);
        assert!(
            message.contains(cause),
            "aqlbench {line}\nno `{cause}` in: {message}"
        );
    }
}

/// `key` of each element of the array `list`.
fn column(list: &Value, key: &str) -> Vec<Value> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|element| element[key].clone())
        .collect()
}

#[test]
fn wrong_usage_exits_with_2() {
    for (line, cause) in [
        ("frobnicate", "unrecognized subcommand"),
        ("--agent tpu", "`cpu`, `amd[:N]` or `cuda[:N]`"),
        ("inspect", "<FILE>"),
        ("inspect builtin --plot a.svg", "times nothing"),
        ("run", "<FILE>"),
        ("run builtin empty --workgroup 1", "--grid"),
        ("run builtin empty --grid 0 --workgroup 1", "positive"),
        (
            "run builtin empty --grid 1,1,1,1 --workgroup 1",
            "one to three",
        ),
        (
            "run builtin empty --grid 1 --workgroup 1 --arg 7",
            "TYPE:VALUE",
        ),
        ("latency --dispatches 0", "--dispatches"),
        ("latency --producers 0", "--producers"),
        ("latency --batch 1,x", "--batch"),
        ("latency --wait nap", "spin, sleep"),
        ("latency --rate nan", "--rate"),
        ("latency --rate 10 --idle 1ms", "cannot be used with"),
        ("latency --rate 10 --sweep idle", "no idle time"),
        ("latency --idle 5", "unit"),
        ("latency --idle 10s --duration 50ms", "would outlast"),
        ("latency --grid 1", "<FILE>"),
        ("latency --plot saved.json", ".svg"),
        ("latency --threshold 5", "--baseline"),
        ("throughput --sweep idle", "only `latency`"),
        ("decode --tokens 513", "--tokens"),
        ("decode --launches --graphviz a.dot", "cannot be used with"),
        ("devices --topology . --agent cpu", "takes no --agent"),
    ] {
        Shell::new().fails(2, line, cause);
    }
}

#[test]
fn a_missing_agent_is_an_error_and_never_a_fall_back() {
    for command in ["", "devices", "latency", "throughput", "syscalls"] {
        let (output, message) =
            Shell::new().exits(1, &format!("{command} --agent amd:4000 --json"));
        assert_eq!(output, "");
        assert!(message.contains("amd:4000"), "{message}");
    }
}

#[test]
fn every_command_says_why_it_passed_over_a_gpu() {
    for line in [
        "run builtin empty --grid 1 --workgroup 1",
        "latency --dispatches 1 --warmup 0",
        "throughput --dispatches 1 --warmup 0",
        "syscalls --dispatches 1",
        "compare --only stream/ring --rounds 1",
        "",
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_aqlbench"));
        let hidden = ["ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"].map(|name| (name, ""));
        let output = command.args(line.split_whitespace()).envs(hidden).output();
        let message = String::from_utf8(output.unwrap().stderr).unwrap();
        for kind in ["amd", "cuda"] {
            let reason = format!("using cpu, as there is no usable `{kind}");
            assert_eq!(message.matches(&reason).count(), 1, "{line}: {message}");
        }
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let shell = Shell::new();
    assert!(
        shell
            .command("inspect builtin")
            .stdout(writer)
            .status()
            .unwrap()
            .success()
    );
}
