//! No file is lost, and no wrong file is read to its end.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use serde_json::Value;

use crate::Shell;

const COUNT: &str = "run builtin count --grid 1 --workgroup 1 --arg";
const QUICK: &str = "latency --dispatches 3 --warmup 0";
/// Only a refusal before the run lets a test with this end.
const ENDLESS: &str = "latency --duration 7days";

impl Shell {
    /// Runs `line` with `resource` limited. It must fail and name `cause`.
    #[track_caller]
    fn fails_within(&self, (resource, most): (Resource, u64), line: &str, cause: &str) {
        let mut command = self.command(&format!("{line} --agent cpu"));
        // SAFETY: `setrlimit` is one syscall, and so is safe between `fork` and `exec`.
        unsafe { command.pre_exec(move || Ok(setrlimit(resource, most, most)?)) };
        let output = command.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{line}: {message}");
        assert!(message.contains(cause), "{line}: {message}");
    }

    /// Has `sh` run `script`, in which `$0` is the tool. Says whether it ended well.
    fn script(&self, script: &str) -> bool {
        let mut sh = Command::new("sh");
        sh.args(["-c", script, env!("CARGO_BIN_EXE_aqlbench")]);
        sh.current_dir(&self.0).output().unwrap().status.success()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
        let mut names = Vec::from_iter(entries.map(Result::unwrap).map(name));
        names.sort();
        names
    }
}

#[test]
fn a_write_that_fails_halfway_leaves_every_old_file() {
    let (shell, old) = (Shell::new(), vec![7; 4000]);
    let names = ["large", "old.json", "old.svg", "small"];
    names[..3].iter().for_each(|name| shell.write(name, &old));
    shell.write("small", &old[..4]);
    let add = "run builtin vector_add --grid 1 --workgroup 1 --arg in:small";
    for line in [
        format!("{COUNT} inout:large"),
        format!("{add} out:small:8 inout:large u32:1"),
        format!("{QUICK} --plot old.svg"),
        format!("{QUICK} --save old.json"),
    ] {
        shell.fails_within((Resource::RLIMIT_FSIZE, 400), &line, "File too large");
    }
    assert!(names[..3].iter().all(|name| shell.read(name) == old));
    assert_eq!(shell.read("small"), old[..4]);
    assert_eq!(shell.names(), names);
}

#[test]
fn a_replaced_file_keeps_its_mode_and_the_links_to_it() {
    let shell = Shell::new();
    let path = |name| shell.0.path().join(name);
    shell.write("data/counter", 5_u32.to_le_bytes());
    fs::set_permissions(path("data/counter"), Permissions::from_mode(0o640)).unwrap();
    symlink("counter", path("data/link")).unwrap();
    symlink("data/new", path("dangling")).unwrap();
    shell.text(&format!("{COUNT} inout:data/link"));
    shell.text(&format!("{COUNT} out:dangling:4"));
    assert_eq!(shell.read("data/counter"), 6_u32.to_le_bytes());
    assert_eq!(shell.read("data/new"), 1_u32.to_le_bytes());
    let mode = fs::metadata(path("data/counter")).unwrap().permissions();
    assert_eq!(mode.mode() & 0o777, 0o640);
}

#[test]
#[ignore = "needs root, to make another user's file"]
fn a_file_that_another_member_of_its_group_replaces_stays_the_groups() {
    let shell = Shell::new();
    let path = shell.0.path().join("shared");
    shell.write("shared", [0; 4]);
    chown(&path, Some(1234), Some(555)).unwrap();
    let member = "setpriv --groups 555 --bounding-set -chown --inh-caps -chown";
    assert!(shell.script(&format!("{member} $0 {COUNT} inout:shared --agent cpu")));
    let now = fs::metadata(path).unwrap();
    assert_eq!((now.uid(), now.gid()), (0, 555));
}

#[test]
fn a_file_behind_stdin_is_replaced_whole_or_not_at_all() {
    let (shell, old) = (Shell::new(), vec![0; 4000]);
    shell.write("large", &old);
    let line = format!("$0 {COUNT} inout:/dev/stdin --agent cpu <large");
    assert!(!shell.script(&format!("ulimit -f 1; {line}")));
    assert_eq!(shell.read("large"), old);
    assert!(shell.script(&line));
    assert_eq!(shell.read("large"), [&[1], &old[1..]].concat());
}

#[test]
fn pipes_carry_input_and_output() {
    let shell = Shell::new();
    let line = "run builtin vector_add --grid 1 --workgroup 1 \
                --arg in:/dev/stdin in:two out:/dev/stderr:4 u32:1";
    shell.write("two", 2_f32.to_le_bytes());
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&1.5_f32.to_le_bytes()).unwrap();
    drop(writer);
    let output = shell.command(line).stdin(Stdio::from(reader)).output();
    assert_eq!(output.unwrap().stderr, 3.5_f32.to_le_bytes());
}

#[test]
fn an_unwritable_path_is_refused_before_the_run() {
    let shell = Shell::new();
    shell.write("folder.svg/file", "");
    let hang = "run builtin spin_until --grid 1 --workgroup 1 --timeout 7days --arg";
    for (line, cause) in [
        (format!("{ENDLESS} --plot no/a.svg"), "there is no folder"),
        (format!("{ENDLESS} --plot folder.svg"), "it is a folder"),
        (format!("{ENDLESS} --save new/"), "it is a folder"),
        (format!("{ENDLESS} --save /proc/a"), "must take a new file"),
        (format!("{hang} out:no/a:4 u32:0xffffffff"), "no folder"),
    ] {
        shell.fails(1, &line, cause);
    }
}

#[test]
fn no_output_replaces_another_or_an_input() {
    let shell = Shell::new();
    shell.write("kept.svg", "1234");
    symlink("kept.svg", shell.0.path().join("link")).unwrap();
    let add = "run builtin vector_add --grid 1 --workgroup 1 --arg in:link";
    for line in [
        format!("{COUNT} inout:kept.svg --save link"),
        format!("{add} out:new:4 out:./new:8 u32:1"),
        format!("{COUNT} out:new:4 --save new"),
        "run link k --grid 1 --workgroup 1 --arg out:kept.svg:4".into(),
        "inspect kept.svg --save kept.svg".into(),
        format!("{QUICK} --save new.svg --plot new.svg"),
        format!("{QUICK} --baseline link --plot kept.svg"),
    ] {
        shell.fails(1, &line, "names that file twice");
    }
    assert_eq!(shell.read("kept.svg"), b"1234");
    assert_eq!(shell.names(), ["kept.svg", "link"]);
    shell.text(&format!("{add} in:link out:kept.svg:4 u32:1"));
}

#[test]
fn a_log_behind_a_descriptor_is_added_to() {
    let shell = Shell::new();
    for to in ["/dev/stderr 2>>log", "/dev/fd/3 3>>log"] {
        shell.write("log", "before\n");
        assert!(shell.script(&format!("$0 inspect builtin --save {to}")));
        assert!(shell.read("log").starts_with(b"before\n{"), "{to}");
    }
}

#[test]
fn an_interrupted_run_replaces_nothing() {
    let shell = Shell::new();
    shell.write("kept", [0; 4]);
    let pipe = shell.0.path().join("pipe");
    mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let line = "run builtin vector_add --grid 1 --workgroup 1 \
                --arg in:kept out:kept:8 out:pipe:1000000 u32:1";
    let mut run = shell.command(line).stderr(Stdio::null()).spawn().unwrap();
    // The pipe opens once the first output has been drafted, and holds the tool up until it is read.
    let mut pipe = File::open(pipe).unwrap();
    kill(Pid::from_raw(run.id() as i32), Signal::SIGTERM).unwrap();
    std::io::copy(&mut pipe, &mut std::io::sink()).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(130));
    assert_eq!(shell.read("kept"), [0; 4]);
}

#[test]
fn an_unfit_baseline_is_refused_before_the_run() {
    let shell = Shell::new();
    shell.text(&format!("{QUICK} --save old.json"));
    for (options, cause) in [
        ("--rate 5", "rate = null"),
        ("--batch 2", "not in this run"),
        ("builtin empty --grid 1 --workgroup 1", "kernel = null"),
    ] {
        let line = format!("{ENDLESS} --baseline old.json {options}");
        shell.fails(1, &line, cause);
    }
}

#[test]
fn a_run_can_replace_its_own_baseline() {
    let shell = Shell::new();
    let first = shell.json(&format!("{QUICK} --save b.json"));
    let saved = || serde_json::from_slice::<Value>(&shell.read("b.json")).unwrap();
    assert_eq!(saved(), first);
    shell.text(&format!(
        "{QUICK} --baseline b.json --threshold 1e15 --save b.json"
    ));
    assert_eq!(saved()["baseline"]["rows"][0]["before"], first["p50_ns"]);
}

#[test]
fn a_name_need_not_be_utf8() {
    let (shell, name) = (Shell::new(), OsStr::from_bytes);
    let run = |line: &str, last| {
        assert!(
            shell
                .command(line)
                .args(last)
                .output()
                .unwrap()
                .status
                .success()
        )
    };
    let count = "run builtin count --grid 1 --workgroup 1";
    run(count, [name(b"--arg"), name(b"out:caf\xe9:4")]);
    run(count, [name(b"--arg"), name(b"inout:caf\xe9")]);
    run(QUICK, [name(b"--plot"), name(b"caf\xe9.svg")]);
    let read = |file| fs::read(shell.0.path().join(name(file))).unwrap();
    assert_eq!(read(b"caf\xe9"), 2_u32.to_le_bytes());
    assert!(read(b"caf\xe9.svg").starts_with(b"<svg"));
}

#[test]
fn a_large_wrong_file_is_refused_in_little_memory() {
    let shell = Shell::new();
    for (name, start, len) in [
        ("wrong", "", 1200 << 20),
        ("archive", "lib.so\0 .version ", 1000 << 20),
        ("long.ptx", ".version 8.0\n", 1200 << 20),
        ("huge", "", 1 << 42),
    ] {
        let mut sparse = File::create(shell.0.path().join(name)).unwrap();
        sparse.write_all(start.as_bytes()).unwrap();
        sparse.set_len(len).unwrap();
    }
    let array = format!("[{}0]", "0,".repeat(8 << 20));
    let ours = r#""tool":"aqlbench","format_version":1,"command":"latency""#;
    shell.write("array", &array);
    shell.write("foreign", format!(r#"{{"data":{array}}}"#));
    shell.write("bloated", format!(r#"{{{ours},"machine":{array}}}"#));
    for (line, cause) in [
        ("inspect wrong".into(), "cannot inspect wrong"),
        ("inspect archive".into(), "not PTX"),
        ("inspect long.ptx".into(), "larger than 1.00 GiB"),
        ("inspect huge".into(), "larger than 8.00 GiB"),
        ("inspect /dev/zero".into(), "it is a device"),
        (format!("{COUNT} in:huge"), "the agent has free"),
        ("latency --baseline wrong".into(), "larger than 64.00 MiB"),
        ("latency --baseline array".into(), "not the JSON"),
        ("latency --baseline foreign".into(), "did not write it"),
        ("latency --baseline bloated".into(), "over 1 MiB"),
    ] {
        shell.fails_within((Resource::RLIMIT_DATA, 200 << 20), &line, cause);
    }
}
