//! The ratios that this library aims for, each between two figures of one run.

use std::collections::BTreeMap;

use aql::AgentKind;
use serde::Serialize;

use super::rings::PRODUCERS;
use crate::report::{QueueKind, table};

/// Costs by name: lower is better.
pub(super) type Figures = BTreeMap<String, f64>;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Goal {
    /// The other costs at least this many times as much as ours.
    Ahead(f64),
    /// Ours costs at most this many times as much as the other.
    Within(f64),
    /// Ours takes at most this many nanoseconds longer than the other.
    Adds(f64),
}
use Goal::{Adds, Ahead, Within};

/// Our figure, the other one, and the goal.
fn goals(kind: AgentKind, queue: QueueKind) -> Vec<(String, String, Goal)> {
    let on_this_agent: &[_] = match kind {
        AgentKind::Amd => &[
            ("submit/exclusive", "submit/rocr", Ahead(4.0)),
            ("submit/exclusive", "submit/rocr-single", Ahead(1.0)),
            ("submit/exclusive", "submit/floor", Within(1.5)),
            ("submit/shared", "submit/rocr", Ahead(1.0)),
            ("submit/checked", "submit/hip", Ahead(20.0)),
            ("submit/replay", "submit/rocr", Ahead(3.0)),
            ("submit/graph", "submit/rocr", Ahead(3.0)),
            ("syscalls/aql", "syscalls/rocr", Ahead(3.0)),
        ],
        AgentKind::Cpu => &[
            ("roundtrip/aql", "roundtrip/floor", Within(2.0)),
            ("roundtrip/aql", "roundtrip/channel", Ahead(1.0)),
            ("roundtrip/aql", "roundtrip/syscall", Ahead(15.0)),
        ],
        AgentKind::Cuda if queue == QueueKind::Resident => &[
            ("roundtrip/aql", "roundtrip/cuda", Ahead(2.2)),
            ("roundtrip/aql", "roundtrip/cuda-graph", Ahead(1.6)),
            ("roundtrip/aql", "roundtrip/floor", Within(1.5)),
            ("roundtrip/aql p99", "roundtrip/cuda p99", Ahead(1.0)),
            ("roundtrip/aql p99", "roundtrip/cuda-graph p99", Ahead(1.0)),
            ("roundtrip/aql-add", "roundtrip/cuda-add", Ahead(1.8)),
            (
                "roundtrip/aql-add-device",
                "roundtrip/cuda-add-device",
                Ahead(1.8),
            ),
            ("stream/aql", "stream/cuda", Ahead(20.0)),
            ("stream/aql", "stream/cuda-graph", Ahead(4.0)),
            ("stream/aql", "stream/cuda-graph-wide", Ahead(4.0)),
        ],
        _ => &[],
    };
    // Only an NVIDIA GPU has our rows among these.
    let on_default_queues = [
        ("roundtrip/aql-default", "roundtrip/cuda", Within(1.15)),
        ("handover/aql", "handover/cuda", Adds(10_000.0)),
        ("handover/aql-once", "handover/cuda-once", Adds(10_000.0)),
        ("kernels/aql", "kernels/cuda", Within(1.05)),
        ("bandwidth/aql", "bandwidth/cuda", Within(1.05)),
        ("copy/aql", "copy/cuda", Within(1.05)),
        ("load/aql", "load/cuda", Within(1.3)),
        ("load/aql-cached", "load/cuda-cached", Within(1.3)),
    ];
    let of_graphs: &[_] = match kind {
        AgentKind::Cuda => &[
            ("decode/aql-graph", "decode/cuda-graph", Ahead(1.5)),
            ("decode/aql-graph", "decode/cuda-graph-pdl", Ahead(1.3)),
            ("decode/aql", "decode/cuda", Ahead(1.1)),
            (
                "decode-fused/aql-graph",
                "decode-fused/cuda-graph",
                Ahead(1.18),
            ),
            ("decode-1b/aql-graph", "decode-1b/cuda-graph", Ahead(1.0)),
            ("large/aql-graph", "large/cuda-graph", Ahead(1.0)),
            ("large-l2/aql-graph", "large-l2/cuda-graph", Ahead(1.0)),
            ("chain/aql-graph", "chain/cuda-graph", Ahead(1.0)),
        ],
        _ => &[],
    };
    let on_any = [
        ("stream/aql-10x", "stream/aql", Within(1.1)),
        ("memory/aql-10x", "memory/aql", Within(1.01)),
        ("stream/ring", "stream/rtrb", Ahead(1.0)),
        ("stream/ring", "stream/arrayqueue", Ahead(4.0)),
    ];
    let shared = PRODUCERS.into_iter().flat_map(|count| {
        let name = move |queue| format!("shared/{count}/{queue}");
        ["arrayqueue", "mutex"].map(|other| (name("ring"), name(other), Ahead(1.0)))
    });
    let named = on_this_agent
        .iter()
        .chain(&on_default_queues)
        .chain(of_graphs)
        .chain(&on_any)
        .map(|&(ours, other, goal)| (ours.into(), other.into(), goal));
    named.chain(shared).collect()
}

/// An element of `targets` in the JSON. Without the other figure it has no ratio.
#[derive(Debug, Serialize)]
pub(super) struct Target {
    ours: String,
    against: String,
    goal: Goal,
    ratio: Option<f64>,
    met: Option<bool>,
    /// How much more ours costs, for a goal that is a difference.
    #[serde(skip_serializing_if = "Option::is_none")]
    added_ns: Option<f64>,
}

/// The targets for which our own figure was measured.
pub(super) fn judge(kind: AgentKind, queue: QueueKind, figures: &Figures) -> Vec<Target> {
    let judge = |(ours, against, goal): (String, String, Goal)| {
        let own = figures.get(&ours)?;
        let verdict = figures.get(&against).map(|other| match goal {
            Ahead(least) => (other / own, other / own >= least),
            Within(most) => (own / other, own / other <= most),
            Adds(most) => (own / other, own - other <= most),
        });
        let (ratio, met) = verdict.unzip();
        let added_ns = figures
            .get(&against)
            .filter(|_| matches!(goal, Adds(_)))
            .map(|other| own - other);
        Some(Target {
            ours,
            against,
            goal,
            ratio,
            met,
            added_ns,
        })
    };
    goals(kind, queue).into_iter().filter_map(judge).collect()
}

pub(super) fn tabulate(targets: &[Target]) -> String {
    let cells = |target: &Target| {
        let (goal, sense) = match target.goal {
            Ahead(least) => (format!("{least}x or more"), "cheaper than"),
            Within(most) => (format!("{most}x or less"), "the cost of"),
            Adds(most) => (format!("+{} µs or less", most / 1e3), "over"),
        };
        let ratio = match (target.added_ns, target.ratio) {
            (Some(added), _) => format!("{:+.1} µs", added / 1e3),
            (_, Some(ratio)) => format!("{ratio:.2}x"),
            _ => "-".into(),
        };
        let verdict = target
            .met
            .map_or("not measured", |met| if met { "met" } else { "MISSED" });
        [
            target.ours.clone(),
            ratio,
            format!("{sense} {}", target.against),
            goal,
            verdict.into(),
        ]
    };
    table(&["", ">ratio", "", "target", ""], targets.iter().map(cells))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ratio_is_the_right_way_up_and_an_absent_peer_is_no_pass() {
        let figures = [
            ("roundtrip/aql", 300.0),
            ("roundtrip/floor", 100.0),
            ("roundtrip/channel", 600.0),
        ];
        let targets = judge(
            AgentKind::Cpu,
            QueueKind::Default,
            &figures.map(|(name, cost)| (name.into(), cost)).into(),
        );
        let verdicts: Vec<_> = targets
            .iter()
            .map(|target| target.ratio.zip(target.met))
            .collect();
        assert_eq!(verdicts, [Some((3.0, false)), Some((2.0, true)), None]);
    }

    #[test]
    fn a_goal_that_is_a_difference_shows_the_difference() {
        for (ours, added, verdict) in [(14_500.0, "+9.5 µs", "met"), (16e3, "+11.0 µs", "MISSED")]
        {
            let figures = [("handover/aql".into(), ours), ("handover/cuda".into(), 5e3)].into();
            let text = tabulate(&judge(AgentKind::Cuda, QueueKind::Default, &figures));
            assert!(text.contains(added) && text.contains(verdict), "{text}");
        }
    }
}
