//! Runs the examples, which check their own results: on this machine's best agent, and on the
//! simulator.

use aql::Agent;
use kfd_sim::{Gpu, Sim};

macro_rules! lessons {
    ($($name:ident: $path:literal,)*) => {
        $(#[path = $path] mod $name;)*

        mod here {
            $(#[test] fn $name() { super::$name::main().unwrap() })*
        }

        mod simulated {
            $(#[test] fn $name() { super::simulate(|_| super::$name::main().unwrap()) })*
        }
    };
}

lessons! {
    first_dispatch: "../examples/01_first_dispatch.rs",
    the_trick: "../examples/02_the_trick.rs",
    syscalls: "../examples/03_syscalls.rs",
    many_producers: "../examples/05_many_producers.rs",
    dependencies: "../examples/06_dependencies.rs",
    zero_copy: "../examples/07_zero_copy.rs",
    prefetch: "../examples/08_prefetch.rs",
    replay_async: "../examples/09_replay_async.rs",
    graph: "../examples/10_graph.rs",
}

#[path = "../examples/04_ioctls.rs"]
mod ioctls;

#[path = "../examples/pipeline.rs"]
#[expect(dead_code, reason = "its `main` would read the test's command line")]
mod pipeline;

fn simulate(body: fn(kfd_sim::Inside)) {
    Sim::new(Gpu::Gfx942).test(body).assert_clean();
}

#[test]
fn every_ioctl_is_explained_on_every_simulated_gpu() {
    for gpu in Gpu::ALL {
        let outcome = Sim::new(gpu).test(|_| ioctls::main().unwrap());
        let printed = &outcome.assert_clean().stdout;
        assert!(
            printed.contains("CREATE_QUEUE") && !printed.contains("kfd_ioctl.h"),
            "{printed}"
        );
    }
}

/// The last tile is shorter than the others.
fn stream_a_small_file() {
    for lockstep in [false, true] {
        pipeline::run(&Agent::best().unwrap(), 20_000, lockstep).unwrap();
    }
}

#[test]
fn the_pipeline_runs_here() {
    stream_a_small_file();
}

#[test]
fn the_pipeline_runs_simulated() {
    simulate(|_| stream_a_small_file());
}
