//! OpenCL's buffered `printf`.

use crate::rig::{assert_says, compile, load, run, simulated};
use aql::{Agent, Grid, Module};
use std::io::Read;

/// The kernels, and a way to get what has been printed since the last look.
fn printing() -> (Agent, Module, impl FnMut() -> String) {
    let (agent, module) = load(&compile(
        "buffered.cl -w -cl-std=CL2.0 -fvisibility=protected",
    ));
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut reader = file.reopen().unwrap();
    agent.print_to(file).unwrap();
    (agent, module, move || {
        let mut text = String::new();
        reader.read_to_string(&mut text).map(|_| text).unwrap()
    })
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn every_kind_of_wait_delivers_its_launchs_output_while_later_ones_run() {
    simulated(|_| {
        let (agent, module, mut printed) = printing();
        let [say, later] = ["say", "say_later"].map(|name| module.kernel(name).unwrap());
        let (mut queue, go) = (agent.queue().unwrap(), agent.signal(0).unwrap());
        let mut unused = agent.host_buffer::<u8>(1).unwrap();
        for kind in 0..3 {
            go.set(0).unwrap();
            // SAFETY: the kernels only print, and read the signal's value.
            let first = unsafe {
                let first = queue
                    .launch(&say, Grid::SINGLE, (kind, aql::Indirect(&mut unused)))
                    .unwrap();
                queue
                    .launch(&later, Grid::SINGLE, (go.address().get() + 8, 9))
                    .unwrap();
                first
            };
            match kind {
                0 => first.wait().unwrap(),
                1 => while !first.poll().unwrap() {},
                _ => drop(unused.to_vec().unwrap()),
            }
            assert_eq!(printed(), format!("{kind}\n"));
            go.set(1).unwrap();
            queue.wait_idle().unwrap();
            assert_eq!(printed(), "9\n");
        }
        // SAFETY: as above.
        unsafe { queue.launch(&say, Grid::SINGLE, (5,)) }.unwrap();
        drop((module, say, later, queue));
        assert_eq!(printed(), "5\n");
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_full_buffer_says_so_and_is_used_again() {
    /// All that a record prints: those between the elements of four vectors.
    const COMMAS: usize = 4 * 15;
    simulated(|_| {
        let (agent, module, mut printed) = printing();
        let flood = module.kernel("flood").unwrap();
        run(&agent, &flood, Grid::SINGLE, (20_000,)).unwrap();
        let cut = printed();
        let notice = cut.trim_start_matches(',');
        assert!(
            cut.len() - notice.len() > 16_000 * COMMAS
                && notice.contains("was full, so the output was cut"),
            "{notice}"
        );
        // Together these are more than the buffer holds.
        for _ in 0..3 {
            run(&agent, &flood, Grid::SINGLE, (7000,)).unwrap();
            assert!(printed() == ",".repeat(7000 * COMMAS));
        }
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_record_that_is_never_finished_is_reported_and_passed_over() {
    simulated(|_| {
        let (agent, module, mut printed) = printing();
        let [say, abandon] = ["say", "abandon"].map(|name| module.kernel(name).unwrap());
        let mut batch = agent.batch();
        batch.push(&abandon, Grid::SINGLE, ()).unwrap();
        batch.push(&say, Grid::SINGLE, (7,)).unwrap();
        // SAFETY: the kernels only print.
        unsafe { agent.queue().unwrap().submit(&batch) }
            .unwrap()
            .wait()
            .unwrap();
        assert!(printed().ends_with("some output is missing]\n7\n"));
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn arguments_beyond_the_format_are_ignored() {
    simulated(|_| {
        let (agent, module, mut printed) = printing();
        let say_less = module.kernel("say_less").unwrap();
        run(&agent, &say_less, Grid::blocks(1, 2), (7,)).unwrap();
        assert_eq!(printed(), "7\n7\n");
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn strings_of_whole_words_end_where_they_should() {
    simulated(|_| {
        let (agent, module, mut printed) = printing();
        let say_words = module.kernel("say_words").unwrap();
        run(&agent, &say_words, Grid::SINGLE, ()).unwrap();
        let expected = "rows=100 columns=200\nabcd hello 1 wxyz\naxis 1,2,3\nplane 1,2,3\n";
        assert_eq!(printed(), expected);
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn linked_files_whose_formats_collide_are_refused() {
    simulated(|_| {
        let linked = compile("buffered.cl neighbour.cl -w -cl-std=CL2.0 -fvisibility=protected");
        let (_, module) = load(&linked);
        for name in ["say", "say_otherwise"] {
            assert_says(module.kernel(name), &["colliding ids", "as one file"]);
        }
    });
}
