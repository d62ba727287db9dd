//! The other modules, on the NVIDIA agent over a stand-in for its driver.

use cuda_stand_in::StandIn;
use std::env;
use std::process::Command;

fn suite() -> Command {
    let mut tests = Command::new(env::current_exe().unwrap());
    for module in ["stand_in::", "simulated::", "cpu::"] {
        tests.args(["--skip", module]);
    }
    // One at a time, since a load waits for every kernel in the process.
    tests.arg("--test-threads=1");
    tests.envs([("AQL_TEST_AGENT", "cuda"), ("AQL_TEST_LAUNCHES", "2000")]);
    tests
}

#[test]
fn the_nvidia_agent_passes_the_suite() {
    StandIn::install().assert_passes(&mut suite());
}

/// The block is interpreted too, which takes milliseconds for each launch. So this takes only
/// the modules with few launches, less their tests that make thousands.
#[test]
fn its_resident_queues_pass_the_short_tests() {
    let mut tests = suite();
    tests.args([
        "bad_input::",
        "closing::",
        "data_path::",
        "faults::",
        "tracking::",
        "waiting::",
    ]);
    for long in [
        "a_long_batch",
        "the_ring_wraps",
        "ten_thousand",
        "several_laps",
        "ignored_completions",
    ] {
        tests.args(["--skip", long]);
    }
    StandIn::install().assert_passes(tests.env("AQL_TEST_RESIDENT", "1"));
}
