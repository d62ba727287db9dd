//! `aqlbench devices`: the agents of this machine, or the AMD GPUs of a captured one.

use std::path::{Path, PathBuf};

use anyhow::Result;
use aql::{Agent, AgentKind, Feature, Selector, Support};
use aql_kfd::{Kfd, Node, Topology};
use serde_json::{Map, Value, json};

use crate::options::{Global, Usage};
use crate::report::{Report, keys, table};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Read this copy of /sys/class/kfd/kfd/topology, the folder holding nodes/, and open no device
    #[arg(long, value_name = "DIR")]
    topology: Option<PathBuf>,
}

/// What is known of one agent: what sysfs says, and what it says itself if it was opened.
struct Entry<'t> {
    selector: Selector,
    node: Option<&'t Node>,
    opened: Option<aql::Result<Agent>>,
}

pub(crate) fn run(options: &Options, global: &Global, report: &mut Report) -> Result<()> {
    match (&options.topology, global.agent) {
        (Some(_), Some(_)) => Err(Usage(
            "--topology opens no device, so it takes no --agent".into(),
        ))?,
        (Some(folder), None) => captured(folder, report),
        (None, _) => present(global, report),
    }
}

fn captured(folder: &Path, report: &mut Report) -> Result<()> {
    let topology = Topology::read(folder)?;
    let entry = |(ordinal, node)| Entry {
        selector: Selector::nth(AgentKind::Amd, ordinal),
        node: Some(node),
        opened: None,
    };
    show(
        &(0..).zip(topology.gpus()).map(entry).collect::<Vec<_>>(),
        Some(&topology),
        report,
    );
    Ok(())
}

fn present(global: &Global, report: &mut Report) -> Result<()> {
    let selectors = match global.agent {
        Some(wanted) => vec![Agent::open(wanted)?.selector()],
        None => Agent::list(),
    };
    let wants_amd = global
        .agent
        .is_none_or(|wanted| wanted.kind() == AgentKind::Amd);
    let topology = wants_amd
        .then(Kfd::open)
        .and_then(Result::ok)
        .map(Kfd::topology);
    let entry = |&selector: &Selector| {
        let ordinal = selector
            .ordinal()
            .filter(|_| selector.kind() == AgentKind::Amd);
        let node = topology
            .zip(ordinal)
            .and_then(|(all, n)| all.gpus().get(n as usize));
        Entry {
            selector,
            node,
            opened: Some(Agent::open(selector)),
        }
    };
    show(
        &selectors.iter().map(entry).collect::<Vec<_>>(),
        topology,
        report,
    );

    let is_absent = |&kind: &AgentKind| selectors.iter().all(|found| found.kind() != kind);
    let kinds = [AgentKind::Amd, AgentKind::Cuda]
        .into_iter()
        .filter(|_| global.agent.is_none());
    let mut absent = Vec::new();
    for kind in kinds.filter(is_absent) {
        if let Err(reason) = Agent::open(kind) {
            report.text(reason.to_string());
            absent.push(json!({ "kind": kind.name(), "reason": reason.to_string() }));
        }
    }
    report.json(json!({ "absent": absent }));
    Ok(())
}

fn show(entries: &[Entry<'_>], topology: Option<&Topology>, report: &mut Report) {
    let agents: Vec<_> = entries.iter().map(Entry::describe).collect();
    let columns = [
        "selector",
        "name",
        "target",
        "compute_units",
        "node",
        "save_area_bytes",
    ];
    let header = [
        "agent",
        "name",
        "target",
        ">compute units",
        ">node",
        ">save area bytes",
    ];
    let shown = if entries.iter().any(|entry| entry.node.is_some()) {
        6
    } else {
        4
    };
    let cells = |agent: &Map<_, _>| -> Vec<_> {
        columns[..shown]
            .iter()
            .map(|&key| agent.get(key).map_or("-".into(), plain))
            .collect()
    };
    report.text(match agents.len() {
        0 => "No usable GPU.".into(),
        _ => table(&header[..shown], agents.iter().map(cells)),
    });
    entries
        .iter()
        .filter_map(Entry::details)
        .for_each(|details| report.text(details));

    let mut skipped = Vec::new();
    for node in topology.iter().flat_map(|topology| topology.skipped()) {
        report.text(format!("Skipped node {}: {}", node.index(), node.reason()));
        skipped.push(json!({ "node": node.index(), "reason": node.reason().to_string() }));
    }
    report.json(json!({ "agents": agents, "skipped": skipped }));
}

fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

impl Entry<'_> {
    fn describe(&self) -> Map<String, Value> {
        let selector = self.selector;
        let identity = json!({ "kind": selector.kind().name(), "selector": selector.to_string() });
        let opened = self.opened.as_ref().map(|opened| match opened {
            Ok(agent) => agent_json(agent),
            Err(error) => json!({ "error": error.to_string() }),
        });
        [Some(identity), opened, self.node.map(node_json)]
            .into_iter()
            .flatten()
            .flat_map(keys)
            .collect()
    }

    /// A paragraph on what the agent can do, or on why it cannot be opened.
    fn details(&self) -> Option<String> {
        let abilities = self.opened.as_ref().map(|opened| match opened {
            Ok(agent) => {
                let cells = |&feature: &Feature| match agent.support(feature) {
                    Support::Yes => [feature.to_string(), "yes".into()],
                    Support::No(reason) => [feature.to_string(), format!("no: {reason}")],
                };
                table(
                    &[&self.selector.to_string(), ""],
                    Feature::ALL.iter().map(cells),
                )
            }
            Err(error) => error.to_string(),
        });
        let warning = self.node.and_then(Node::warning);
        let warning = warning.map(|warning| format!("Warning for {}: {warning}", self.selector));
        abilities
            .into_iter()
            .chain(warning)
            .reduce(|first, second| format!("{first}\n{second}"))
    }
}

fn agent_json(agent: &Agent) -> Value {
    let capability = |&feature: &Feature| {
        let answer = match agent.support(feature) {
            Support::Yes => json!({ "supported": true }),
            Support::No(reason) => json!({ "supported": false, "reason": &*reason }),
        };
        (feature.name(), answer)
    };
    let limits = agent.limits();
    json!({
        "name": agent.name(),
        "target": agent.target(),
        "compute_units": agent.compute_units(),
        "limits": {
            "workgroup_size": limits.workgroup_size,
            "group_memory": limits.group_memory,
            "private_memory": limits.private_memory,
        },
        "capabilities": Feature::ALL.iter().map(capability).collect::<Value>(),
    })
}

fn node_json(node: &Node) -> Value {
    let save_area = node.save_area();
    json!({
        "node": node.index(),
        "target": node.target().to_string(),
        "compute_units": node.compute_units(),
        "xccs": node.xccs(),
        "memory_bytes": node.memory_size(),
        "integrated": node.is_integrated(),
        "uuid": node.uuid(),
        "cwsr_size": save_area.cwsr_size(),
        "ctl_stack_size": save_area.ctl_stack_size(),
        "save_area_bytes": save_area.total_size(),
        "warning": node.warning(),
    })
}
