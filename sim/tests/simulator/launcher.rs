//! The command line.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1};
use nix::sys::signal::kill;
use nix::unistd::Pid;

fn launch(arguments: &str, command: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_kfd-sim"))
        .args(arguments.split(' '))
        .arg("--")
        .args(command)
        .output()
        .unwrap()
}

#[test]
fn a_command_sees_the_machine_and_keeps_its_status() {
    let script = format!(
        "grep gfx_target {}/2/properties; exit 3",
        crate::client::NODES
    );
    let output = launch(
        "--gpu gfx942 --gpu gfx1201 --interface 6.1",
        &["sh", "-c", &script],
    );
    assert_eq!(
        (output.status.code(), &*output.stdout),
        (Some(3), &b"gfx_target_version 120001\n"[..])
    );
}

#[test]
fn the_program_works_with_no_other_file_beside_it() {
    // Another process copies it, since a file that this one had open could be busy when it is run.
    let script = format!(
        r#"mkdir bin && cp "$0" bin && bin/kfd-sim --gpu gfx942 -- grep gfx_target {}/1/properties"#,
        crate::client::NODES
    );
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("sh")
        .args(["-c", &script, env!("CARGO_BIN_EXE_kfd-sim")])
        .current_dir(&folder)
        .env_remove("KFD_SIM_LIBRARY")
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"gfx_target_version 90402\n", "{output:?}");
}

#[test]
fn a_signal_reaches_the_command_and_nothing_is_left_behind() {
    // The command names the machine's folder, and then waits for input that never comes.
    let script = r#"dirname "${LD_PRELOAD%%:*}"; exec cat"#;
    for signal in [SIGTERM, SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGKILL] {
        let temporary = tempfile::tempdir().unwrap();
        let mut launcher = Command::new(env!("CARGO_BIN_EXE_kfd-sim"))
            .args(["--gpu", "gfx942", "--", "env", "--default-signal"])
            .args(["sh", "-c", script])
            .current_dir(&temporary)
            .env("TMPDIR", temporary.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let _input = launcher.stdin.take();
        let mut output = BufReader::new(launcher.stdout.take().unwrap());
        let mut machine = String::new();
        output.read_line(&mut machine).unwrap();
        let machine = Path::new(machine.trim_end());
        assert!(machine.exists());

        kill(Pid::from_raw(launcher.id() as i32), signal).unwrap();
        let status = launcher.wait().unwrap();
        // The output ends only once the command has.
        output.read_to_end(&mut Vec::new()).unwrap();
        if signal != SIGKILL {
            assert_eq!(status.code(), Some(128 + signal as i32));
            assert!(!machine.exists());
        }
    }
}

#[test]
fn bad_usage_says_what_is_wrong() {
    for (arguments, status, complaint) in [
        ("--gpu gfx803", 2, "gfx90a, gfx942"),
        ("--seed 1", 2, "--gpu"),
        ("--gpu gfx942 --fail 3", 2, "colon"),
        ("--gpu gfx942 --hide 1", 127, "no GPU 1"),
        ("--topology /nonexistent", 127, "/nonexistent/nodes"),
    ] {
        let output = launch(arguments, &["true"]);
        assert_eq!(output.status.code(), Some(status));
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(complaint),
            "{output:?}"
        );
    }
}

#[test]
fn a_violation_fails_a_command_that_succeeded() {
    if kfd_sim::Inside::get().is_some() {
        return crate::client::Client::new()
            .call(0x26, [0; 4])
            .map_or((), drop);
    }
    let (program, folder) = (
        std::env::current_exe().unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let report = folder.path().join("report.json");
    let command = [
        program.to_str().unwrap(),
        "--exact",
        "launcher::a_violation_fails_a_command_that_succeeded",
    ];
    assert_eq!(
        launch(
            &format!("--gpu gfx942 --report {}", report.display()),
            &command
        )
        .status
        .code(),
        Some(125)
    );
    assert!(
        std::fs::read_to_string(report)
            .unwrap()
            .contains("\"Unmodelled\"")
    );
    assert_eq!(
        launch("--gpu gfx942 --waive Unmodelled", &command)
            .status
            .code(),
        Some(0)
    );
}
