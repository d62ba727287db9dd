//! The command line.

use std::process::{Command, Output};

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
