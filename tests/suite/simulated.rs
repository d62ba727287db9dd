//! The rest of this suite again, on simulated AMD GPUs.

use kfd_sim::{Gpu, Interface, Outcome, Rule, Sim};
use std::env;
use std::process::Command;

/// Runs this program's other tests, or those of them that `arguments` choose.
fn run(sim: Sim, arguments: &[&str]) -> Outcome {
    let mut suite = Command::new(env::current_exe().unwrap());
    suite.args([
        "--skip",
        "simulated::",
        "--skip",
        "stand_in::",
        "--skip",
        "cpu::",
    ]);
    let sim = sim
        .env("AQL_TEST_AGENT", "amd")
        .env("AQL_TEST_LAUNCHES", "5000");
    sim.output(suite.args(arguments)).unwrap()
}

fn passes_on(sim: Sim, arguments: &[&str]) {
    let outcome = run(sim, arguments);
    assert!(outcome.assert_clean().report().dispatches > 0);
}

#[test]
fn gfx942() {
    passes_on(Sim::new(Gpu::Gfx942), &["--include-ignored"]);
}

#[test]
fn gfx90a_with_a_small_bar_under_linux_6_1() {
    let sim = Sim::new(Gpu::Gfx90a).small_bar().seed(1);
    passes_on(sim.interface(Interface::Linux6_1), &["--include-ignored"]);
}

#[test]
fn gfx950_under_the_current_driver() {
    passes_on(
        Sim::new(Gpu::Gfx950).interface(Interface::Current).seed(2),
        &[],
    );
}

#[test]
#[ignore = "needs ROCr 6.3.3"]
fn gfx942_as_a_guest_of_rocr() {
    let rocm = env::var("ROCR_PREFIX").expect("set ROCR_PREFIX to where ROCr 6.3.3 is");
    let sim = Sim::new(Gpu::Gfx942).env("ROCM_PATH", rocm);
    passes_on(sim.env("AQL_TEST_ROCR", "1"), &["--include-ignored"]);
}

#[test]
fn the_other_profiles_with_the_empty_kernel() {
    for gpu in Gpu::ALL.into_iter().filter(|gpu| !gpu.executes()) {
        passes_on(Sim::new(gpu), &["packets::", "waiting::"]);
    }
}

/// These profiles run only the empty kernel. So each kernel's test, alone in a process, must
/// either pass or get as far as launching another kernel without breaking a rule.
#[test]
fn the_other_profiles_up_to_the_first_real_kernel() {
    let listing = run(Sim::default(), &["--list", "kernels::"]).stdout;
    let tests: Vec<_> = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .collect();
    for gpu in Gpu::ALL.into_iter().filter(|gpu| !gpu.executes()) {
        let mut dispatches = 0;
        for test in &tests {
            let outcome = run(Sim::new(gpu), &["--exact", test]);
            let stopped = outcome.violations().next().is_some_and(|first| {
                first.rule == Rule::Unmodelled && first.detail.ends_with("only the empty kernel")
            });
            assert!(stopped || outcome.passed(), "{test}: {outcome}");
            dispatches += outcome
                .reports
                .iter()
                .map(|report| report.dispatches)
                .sum::<u64>();
        }
        assert!(dispatches > 0, "nothing reached {gpu}");
    }
}
