//! The rows that run a [`Workload`]. Those of one workload must all give the same bits.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use anyhow::{Result, ensure};
use aql::{Agent, AgentKind};
use serde_json::json;

use super::contender::Contender;
use super::cuda::Cuda;
use super::{Field, large, worker};
use crate::decode::{self, Size};
use crate::measure::Distribution;
use crate::options::Global;
use crate::report::QueueKind;
use crate::workload::{Ours, Runner, Runtime, Turn, Way, Workload};

const AQL_GRAPH: (&str, Way<Ours>) = ("aql-graph", Ours::graph);
const CUDA_GRAPH: (&str, Way<Cuda>) = ("cuda-graph", Cuda::graph);

pub(super) fn enter(field: &mut Field, agent: &Agent, global: &Global, size: Size) -> Result<()> {
    let queue = || global.queue_of(agent, QueueKind::Default);
    let ours = |work: &Workload| Ours::new(agent, queue(), work);
    let cuda = |work: &Workload| Cuda::new(agent, work);
    for (section, is_fused) in [("decode/", false), ("decode-fused/", true)] {
        let group = Group::decode(section, size, is_fused);
        group.enter_ours(field, ours, &[AQL_GRAPH, ("aql", Ours::launches)])?;
        match agent.kind() {
            AgentKind::Cuda => {
                let dependent = ("cuda-graph-pdl", Cuda::dependent_launch_graph as _);
                let ways = [("cuda", Cuda::launches as _), CUDA_GRAPH, dependent];
                group.enter_peers(field, cuda, &ways);
            }
            AgentKind::Amd => group.enter_hip(field, || {
                worker::Decoder::start(agent, global, size, is_fused)
            }),
            _ => {}
        }
    }
    if agent.kind() == AgentKind::Cuda {
        let wide = [CUDA_GRAPH, ("cuda-graph-wide", Cuda::wide_graph)];
        for (group, peers) in [
            (Group::decode("decode-1b/", Size::Large, false), &wide[..1]),
            (Group::large("large/", large::BEYOND_L2), &wide),
            (Group::large("large-l2/", large::WITHIN_L2), &wide),
        ] {
            group.enter_ours(field, ours, &[AQL_GRAPH])?;
            group.enter_peers(field, cuda, peers);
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

    /// The full names of those of `ways` that are wanted.
    fn wanted<T: Copy>(&self, field: &Field, ways: &[(&str, T)]) -> Vec<(String, T)> {
        let named = (ways.iter()).map(|&(name, way)| (format!("{}{name}", self.section), way));
        named.filter(|(name, _)| field.wants_row(name)).collect()
    }

    /// The wanted rows of one runtime, which share its memory. If it cannot start, as on a small
    /// card, they are absent.
    fn rows<'a, R: Runtime + 'a>(
        self: &Rc<Self>,
        field: &mut Field,
        start: impl FnOnce(&Workload) -> Result<R>,
        ways: &[(&str, Way<R>)],
        is_peer: bool,
    ) -> Vec<(String, Result<Contender<'a>>)> {
        let ways = self.wanted(field, ways);
        let start = || Runner::new(start(&self.work)?, &self.work);
        let Some(runner) = (ways.first()).and_then(|(name, _)| field.try_peer(name, start)) else {
            return Vec::new();
        };
        let runner = Rc::new(RefCell::new(runner));
        let row = |(name, way): (String, _)| {
            let (recording, runner) = (runner.borrow_mut().record(way), runner.clone());
            let turn = recording.map(|recording| move || runner.borrow_mut().turn(&recording));
            (name.clone(), turn.map(|turn| self.row(name, is_peer, turn)))
        };
        ways.into_iter().map(row).collect()
    }

    fn enter_ours(
        self: &Rc<Self>,
        field: &mut Field,
        start: impl FnOnce(&Workload) -> Result<Ours>,
        ways: &[(&str, Way<Ours>)],
    ) -> Result<()> {
        for (name, row) in self.rows(field, start, ways, false) {
            field.enter([row.map_err(|error| error.context(name))?]);
        }
        Ok(())
    }

    /// A way that this GPU does not have is absent.
    fn enter_peers(
        self: &Rc<Self>,
        field: &mut Field,
        start: impl FnOnce(&Workload) -> Result<Cuda>,
        ways: &[(&str, Way<Cuda>)],
    ) {
        for (name, row) in self.rows(field, start, ways, true) {
            let row = field.try_peer(&name, || row);
            field.enter(row);
        }
    }

    fn enter_hip(
        self: &Rc<Self>,
        field: &mut Field,
        start: impl FnOnce() -> Result<worker::Decoder>,
    ) {
        let ways = self.wanted(field, &[("hip", false), ("hip-graph", true)]);
        let Some(decoder) = (ways.first()).and_then(|(name, _)| field.try_peer(name, start)) else {
            return;
        };
        let decoder = Rc::new(RefCell::new(decoder));
        field.enter(ways.into_iter().map(|(name, as_graph)| {
            let decoder = decoder.clone();
            self.row(name, true, move || decoder.borrow_mut().turn(as_graph))
        }));
    }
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
