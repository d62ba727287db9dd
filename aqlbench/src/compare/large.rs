//! A graph of kernels so large that launching them hardly matters. It shows whether what helps
//! small kernels does these any harm.

use anyhow::{Result, ensure};

use crate::workload::Argument::{Read, Write};
use crate::workload::{Step, Workload};

/// The bytes of each tensor that a step works on, in rising order.
pub(super) type Sizes = [usize; 4];

pub(super) const BEYOND_L2: Sizes = [4 << 20, 16 << 20, 64 << 20, 256 << 20];
/// All four tensors fit the 50 MB of an H100's.
pub(super) const WITHIN_L2: Sizes = [1 << 20, 2 << 20, 4 << 20, 6 << 20];

/// How often a pass goes through the sizes.
const SWEEPS: usize = 3;
const PASSES: usize = 16;
/// The words that are checked at each end of what each size adds to the last.
const WINDOW: usize = 256;
/// In every word of the tensor that no step writes.
const CONSTANT: u32 = 0x9E37_79B1;

/// For each size, two steps that are independent and a third that needs both.
pub(super) fn workload(sizes: Sizes) -> Workload {
    let (mut work, sizes) = (Workload::default(), sizes.map(|bytes| bytes / 4));
    let tensors @ [constant, x, p, q] = [(); 4].map(|()| work.on_device(sizes[3]));
    let three = |words: usize| {
        let [constant, x, p, q] = tensors.map(|tensor| tensor.part(0, words));
        [[p, x, constant], [q, constant, x], [x, p, q]]
            .map(|[out, a, b]| Step::for_each("blend", words / 4, &[Write(out), Read(a), Read(b)]))
    };
    let starts = [0].into_iter().chain(sizes);
    let ends = (starts.zip(sizes)).flat_map(|(start, end)| [start, end - WINDOW]);
    Workload {
        set_up: vec![Step::fill(constant, CONSTANT)],
        reset: [x, p, q].map(|tensor| Step::fill(tensor, 0)).into(),
        steps: sizes.repeat(SWEEPS).into_iter().flat_map(three).collect(),
        passes: PASSES,
        results: ends.map(|start| x.part(start, WINDOW)).collect(),
        ..work
    }
}

pub(super) fn check(sizes: Sizes, results: &[Vec<u32>]) -> Result<()> {
    let blend = |a: u32, b: u32| a.wrapping_mul(2).wrapping_add(b);
    for (index, windows) in results.chunks(2).enumerate() {
        // Each size from this one up covers these words.
        let rounds = 0..PASSES * SWEEPS * (sizes.len() - index);
        let wanted = rounds.fold(0, |x, _| blend(blend(x, CONSTANT), blend(CONSTANT, x)));
        ensure!(
            windows.iter().flatten().all(|&word| word == wanted),
            "the result is wrong within the first {} bytes",
            sizes[index]
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::workload::{Ours, Runtime};

    #[test]
    fn the_check_passes_the_graph_and_fails_it_without_one_step() {
        let sizes = [1 << 10, 2 << 10, 3 << 10, 5 << 10];
        let agent = aql::Agent::open(aql::AgentKind::Cpu).unwrap();
        let verdict = |work: Workload| {
            let mut runner = Ours::start(&agent, agent.queue_builder(), &Rc::new(work)).unwrap();
            let graph = runner.record(Ours::graph).unwrap();
            check(sizes, &runner.turn(&graph).unwrap().results).is_ok()
        };
        let mut short = workload(sizes);
        short.steps.remove(19);
        assert_eq!([workload(sizes), short].map(verdict), [true, false]);
    }
}
