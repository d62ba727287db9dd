//! What is particular to the NVIDIA agent. Run these one at a time, since some need the GPU to
//! themselves. `queues` and `resident` also run on the stand-in for the driver, with no GPU.

mod cases;
mod features;
mod graphs;
mod language;
mod queues;
mod resident;
mod rig;
mod stress;
mod unloading;

use cuda_stand_in::StandIn;
use std::env;
use std::process::Command;

fn on_the_stand_in(filter: &str, variables: &[(&str, &str)]) {
    let mut tests = Command::new(env::current_exe().unwrap());
    tests.args(["--ignored", "--test-threads=1", filter]);
    StandIn::install().assert_passes(tests.envs(variables.iter().copied()));
}

#[test]
fn default_queues_work_on_the_stand_in() {
    on_the_stand_in("queues::", &[]);
}

#[test]
fn resident_queues_work_on_the_stand_in() {
    on_the_stand_in("resident::", &[]);
}

#[test]
fn both_kinds_of_queue_work_with_launches_that_block() {
    on_the_stand_in("queues::globals", &[("CUDA_LAUNCH_BLOCKING", "1")]);
}
