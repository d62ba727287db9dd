//! The rows that run a [`Workload`]. Those of one workload must all give the same bits.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use aql::{Agent, AgentKind};
use serde_json::json;

use super::contender::Contender;
use super::cuda::Cuda;
use super::{Field, large, unless_broken, worker};
use crate::decode::{self, Size};
use crate::measure::Distribution;
use crate::options::Global;
use crate::report::QueueKind;
use crate::workload::{Ours, Runner, Runtime, Turn, Way, Workload};

/// The sections whose model `--shape` chooses, and whether its kernels are fused.
pub(super) const MODELS: [(&str, bool); 2] = [("decode/", false), ("decode-fused/", true)];

const AQL_GRAPH: (&str, Way<Ours>) = ("aql-graph", Ours::graph);
const CUDA: (&str, Way<Cuda>) = ("cuda", Cuda::launches);
const CUDA_GRAPH: (&str, Way<Cuda>) = ("cuda-graph", Cuda::graph);
const CUDA_PDL: (&str, Way<Cuda>) = ("cuda-graph-pdl", Cuda::dependent_launch_graph);
const CUDA_WIDE: (&str, Way<Cuda>) = ("cuda-graph-wide", Cuda::wide_graph);

pub(super) fn enter(field: &mut Field, agent: &Agent, global: &Global, size: Size) -> Result<()> {
    for (section, is_fused) in MODELS {
        let group = Group::decode(section, size, is_fused);
        let ours = || decode::start(agent, global, &group.work);
        group.enter_ours(field, ours, &[AQL_GRAPH, ("aql", Ours::launches)])?;
        match agent.kind() {
            AgentKind::Cuda => {
                group.enter_cuda(field, agent, &[CUDA, CUDA_GRAPH, CUDA_PDL, CUDA_WIDE])
            }
            AgentKind::Amd => group.enter_hip(field, || {
                worker::Decoder::start(agent, global, size, is_fused)
            }),
            _ => {}
        }
    }
    if agent.kind() == AgentKind::Cuda {
        for (group, other) in [
            (Group::decode("decode-1b/", Size::Large, false), CUDA_PDL),
            (Group::large("large/", large::BEYOND_L2), CUDA_WIDE),
            (Group::large("large-l2/", large::WITHIN_L2), CUDA_WIDE),
        ] {
            let queue = global.queue_of(agent, QueueKind::Default);
            group.enter_ours(
                field,
                || Ours::start(agent, queue, &group.work),
                &[AQL_GRAPH],
            )?;
            group.enter_cuda(field, agent, &[CUDA_GRAPH, other]);
        }
    }
    Ok(())
}

type Check = dyn Fn(&[Vec<u32>]) -> Result<()>;

/// A workload, and what its rows are held to.
struct Group {
    section: &'static str,
    work: Rc<Workload>,
    check: Box<Check>,
    /// The row that had the first turn, and its results, which passed the check.
    first: OnceCell<(String, Vec<Vec<u32>>)>,
}

impl Group {
    fn new(section: &'static str, work: Rc<Workload>, check: Box<Check>) -> Rc<Self> {
        Rc::new(Self {
            section,
            work,
            check,
            first: OnceCell::new(),
        })
    }

    fn decode(section: &'static str, size: Size, is_fused: bool) -> Rc<Self> {
        let check = move |results: &[_]| decode::check(&size.shape(), results).map(drop);
        let work = decode::workload(size.shape(), is_fused);
        Self::new(section, work.into(), Box::new(check))
    }

    fn large(section: &'static str, sizes: large::Sizes) -> Rc<Self> {
        let work = Rc::new(large::workload(sizes));
        let check = move |results: &[_]| large::check(sizes, results);
        Self::new(section, work, Box::new(check))
    }

    fn judge(&self, row: &str, results: Vec<Vec<u32>>) -> Result<()> {
        if let Some((first, expected)) = self.first.get() {
            ensure!(
                results == *expected,
                "the result is wrong: its bits are not those of the first turn of {first}"
            );
            return Ok(());
        }
        (self.check)(&results)?;
        self.first.get_or_init(|| (row.into(), results));
        Ok(())
    }

    fn row<'a>(
        self: &Rc<Self>,
        name: String,
        is_peer: bool,
        mut turn: impl FnMut() -> Result<Turn> + 'a,
    ) -> Contender<'a> {
        let (group, row) = (self.clone(), name.clone());
        let turn = move |distribution: &mut Distribution| {
            let Turn { times, results } = turn()?;
            times.iter().for_each(|&time| distribution.record(time, 1));
            group.judge(&row, results)
        };
        match is_peer {
            true => Contender::peer(name, turn),
            false => Contender::ours(name, turn),
        }
        .with(json!({ "steps": self.work.steps.len() }))
    }

    /// The full names of those of `ways` that are wanted, if any is.
    fn wanted<T: Copy>(&self, field: &Field, ways: &[(&str, T)]) -> Option<Vec<(String, T)>> {
        let named = (ways.iter()).map(|&(name, way)| (format!("{}{name}", self.section), way));
        let wanted = Vec::from_iter(named.filter(|(name, _)| field.wants_row(name)));
        (!wanted.is_empty()).then_some(wanted)
    }

    fn enter_ours(
        self: &Rc<Self>,
        field: &mut Field,
        start: impl FnOnce() -> Result<Runner<Ours>>,
        ways: &[(&str, Way<Ours>)],
    ) -> Result<()> {
        let Some(ways) = self.wanted(field, ways) else {
            return Ok(());
        };
        let started = unless_broken(start()).context(self.section)?;
        if let Some(runner) = share(field, &ways, started) {
            for (name, way) in ways {
                let turn = turns(&runner, way).with_context(|| name.clone())?;
                field.enter([self.row(name, false, turn)]);
            }
        }
        Ok(())
    }

    /// A way that this GPU does not have is absent.
    fn enter_cuda(self: &Rc<Self>, field: &mut Field, agent: &Agent, ways: &[(&str, Way<Cuda>)]) {
        let start = || Runner::new(Cuda::new(agent, &self.work)?, &self.work);
        if let Some(ways) = self.wanted(field, ways)
            && let Some(runner) = share(field, &ways, start())
        {
            for (name, way) in ways {
                let turn = field.or_absent([&*name], turns(&runner, way));
                field.enter(turn.map(|turn| self.row(name, true, turn)));
            }
        }
    }

    fn enter_hip(
        self: &Rc<Self>,
        field: &mut Field,
        start: impl FnOnce() -> Result<worker::Decoder>,
    ) {
        if let Some(ways) = self.wanted(field, &[("hip", false), ("hip-graph", true)])
            && let Some(decoder) = share(field, &ways, start())
        {
            field.enter(ways.into_iter().map(|(name, as_graph)| {
                let decoder = decoder.clone();
                self.row(name, true, move || decoder.borrow_mut().turn(as_graph))
            }));
        }
    }
}

/// A runtime for all of `ways`, which share its memory. If it has not started, they are absent.
fn share<T, W>(
    field: &mut Field,
    ways: &[(String, W)],
    started: Result<T>,
) -> Option<Rc<RefCell<T>>> {
    let names = ways.iter().map(|(name, _)| &**name);
    Some(Rc::new(field.or_absent(names, started)?.into()))
}

/// Records the steps in one `way`, and gives what takes a turn with them.
fn turns<R: Runtime>(
    runner: &Rc<RefCell<Runner<R>>>,
    way: Way<R>,
) -> Result<impl FnMut() -> Result<Turn> + use<R>> {
    let (recording, runner) = (runner.borrow_mut().record(way)?, runner.clone());
    Ok(move || runner.borrow_mut().turn(&recording))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_result_is_checked_and_every_other_must_have_its_bits() {
        let check = |results: &[Vec<u32>]| {
            ensure!(results[0][0] > 0, "too small");
            Ok(())
        };
        let group = Group::new("g/", Rc::default(), Box::new(check));
        let verdict = |row, word| (group.judge(row, vec![vec![word]])).map_err(|e| e.to_string());
        assert_eq!(verdict("g/a", 0), Err("too small".into()));
        assert_eq!([verdict("g/a", 2), verdict("g/b", 2)], [Ok(()), Ok(())]);
        assert!(verdict("g/b", 3).unwrap_err().ends_with("turn of g/a"));
    }
}
