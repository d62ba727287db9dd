//! The other modules, on the NVIDIA agent over a stand-in for its driver.

use cuda_stand_in::StandIn;
use std::env;
use std::process::Command;

#[test]
fn the_nvidia_agent_passes_the_suite() {
    let mut tests = Command::new(env::current_exe().unwrap());
    for module in ["stand_in::", "simulated::", "cpu::"] {
        tests.args(["--skip", module]);
    }
    // One at a time, since a load waits for every kernel in the process.
    tests.arg("--test-threads=1");
    tests.envs([("AQL_TEST_AGENT", "cuda"), ("AQL_TEST_LAUNCHES", "2000")]);
    StandIn::install().assert_passes(&mut tests);
}
