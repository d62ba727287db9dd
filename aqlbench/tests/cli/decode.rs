//! `aqlbench decode`. The tool checks the logits itself, so a run that ends well had them right.

use kfd_sim::{Gpu, Processor, Sim};
use serde_json::Value;

use crate::Shell;

/// What the tiny model says on any agent.
const CHOSEN: [u32; 3] = [14, 6, 17];

#[test]
fn every_way_chooses_the_same_tokens() {
    for (options, steps) in [
        ("", 32),
        ("--launches", 32),
        ("--fused", 14),
        ("--fused --launches", 14),
    ] {
        let report = Shell::new().json(&format!("decode --shape tiny {options}"));
        assert_eq!(report["chosen"], Value::from(CHOSEN), "{options}");
        assert_eq!(report["steps"], steps);
        assert_eq!(report["rows"][0]["samples"], 3);
    }
}

#[test]
fn the_plan_is_drawn_and_a_baseline_must_be_of_the_same_model() {
    let shell = Shell::new();
    shell.text("decode --shape tiny --tokens 1 --graphviz plan.dot --save a.json");
    let plan = String::from_utf8(shell.read("plan.dot")).unwrap();
    assert!(plan.starts_with("digraph") && plan.contains("attention"));
    let other = "decode --shape tiny --tokens 1 --fused --baseline a.json";
    shell.fails(1, other, "fused = false");
    shell.fails(1, "decode --graphviz b --save b", "twice");
    shell.fails(1, "decode --graphviz a.json --baseline a.json", "twice");
}

#[test]
fn the_simulator_chooses_them_too() {
    for (gpu, options) in [(Gpu::Gfx942, ""), (Gpu::Gfx90a, "--fused")] {
        let (shell, line) = (Shell::new(), "decode --shape tiny --agent amd --json");
        let outcome = Sim::new(gpu).output(&mut shell.command(&format!("{line} {options}")));
        let report: Value = serde_json::from_str(&outcome.unwrap().assert_clean().stdout).unwrap();
        assert_eq!(report["chosen"], Value::from(CHOSEN));
    }
}

#[test]
fn kernels_that_complete_without_running_give_a_wrong_logit() {
    let (sim, shell) = (Sim::new(Gpu::Gfx942), Shell::new());
    let mut command = shell.command("decode --shape tiny --agent amd");
    let outcome = sim
        .processor(Processor::Check)
        .output(&mut command)
        .unwrap();
    let is_named = outcome.stderr.contains("logit 0 is wrong");
    assert!(outcome.status.code() == Some(1) && is_named, "{outcome}");
}
