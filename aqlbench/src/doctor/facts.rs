//! What the machine says of itself, and what a refusal to open the GPU means.

use std::{env, fs};

use anyhow::Context;
use aql_kfd::{ErrorKind, Kfd, Node};
use serde_json::{Map, Value, json};

use super::patient::{self, Patient, Verdict, passed, tell};

const NODES: &str = "/sys/devices/virtual/kfd/kfd/topology/nodes";
/// Serial numbers have no place in a public report.
const PRIVATE: [&str; 2] = ["unique_id", "hive_id"];
const PARAMETERS: [&str; 5] = [
    "cwsr_enable",
    "mes",
    "noretry",
    "sched_policy",
    "vm_update_mode",
];
const VARIABLES: [&str; 5] = [
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "LD_PRELOAD",
];

fn read(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

/// An object of those `names` that `lookup` knows.
fn known(names: &[&str], lookup: impl Fn(&str) -> Option<String>) -> Value {
    let entries = names.iter().filter_map(|&name| Some((name, lookup(name)?)));
    entries.collect()
}

/// What can be had without the driver.
pub(super) fn system() -> Value {
    let status = read("/proc/self/status").unwrap_or_default();
    let ids = |key: &str| {
        let ids = status
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
        let mut ids: Vec<_> = ids.split_whitespace().collect();
        ids.dedup();
        Some(ids.join(","))
    };
    let parameter = |name: &str| read(&format!("/sys/module/amdgpu/parameters/{name}"));
    json!({
        "aqlbench": env!("CARGO_PKG_VERSION"),
        "linux": read("/proc/sys/kernel/osrelease"),
        "amdgpu_dkms": read("/sys/module/amdgpu/version"),
        "amdgpu_parameters": known(&PARAMETERS, parameter),
        "process": known(&["Uid", "Gid", "Groups"], ids),
        "environment": known(&VARIABLES, |name| env::var(name).ok()),
    })
}

fn properties(node: &Node, folder: &str) -> Map<String, Value> {
    let text = read(&format!("{NODES}/{}/{folder}/properties", node.index())).unwrap_or_default();
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    lines
        .filter(|(key, _)| !PRIVATE.contains(key))
        .filter_map(|(key, value)| Some((key.into(), value.parse::<u64>().ok()?.into())))
        .collect()
}

/// The first step: opens the driver, chooses the GPU and describes both.
pub(super) fn discover(patient: &Patient) -> Verdict {
    let kfd = Kfd::open()?;
    let (topology, (major, minor)) = (kfd.topology(), kfd.version());
    let gpus = (0..).zip(topology.gpus());
    let gpus = gpus.map(|(n, gpu)| (format!("amd:{n}"), gpu.target().to_string()));
    let skipped = topology.skipped().iter();
    let skipped = skipped.map(|node| (format!("node {}", node.index()), node.reason().to_string()));
    let driver = json!({
        "interface": format!("{major}.{minor}"),
        "xnack": kfd.xnack(),
        "gpus": gpus.collect::<Value>(),
        "skipped": skipped.collect::<Value>(),
    });
    tell("driver", driver);

    let best = topology.best()?;
    let chosen = patient
        .selector
        .ordinal()
        .map(|n| topology.gpus().get(n as usize));
    let node = chosen
        .unwrap_or(Some(best))
        .context("there is no such GPU")?;
    let save_area = node.save_area();
    let gpu = json!({
        "node": node.index(),
        "target": node.target().to_string(),
        "integrated": node.is_integrated(),
        "large_bar": node.has_large_bar(),
        "warning": node.warning(),
        "computed": {
            "compute_units": node.compute_units(),
            "xccs": node.xccs(),
            "cwsr_size": save_area.cwsr_size(),
            "ctl_stack_size": save_area.ctl_stack_size(),
            "save_area_bytes": save_area.total_size(),
            "max_private_size": node.max_private_size(),
        },
        "properties": properties(node, "."),
        "memory": properties(node, "mem_banks/0"),
        "link": properties(node, "io_links/0"),
    });
    tell("gpu", gpu);
    passed(format!("interface {major}.{minor}, {}", node.target()))
}

/// The second step: brings the GPU up.
pub(super) fn bring_up(patient: &Patient) -> Verdict {
    let agent = patient.open()?;
    let lacks = |feature: &aql::Feature| match agent.support(*feature) {
        aql::Support::Yes => None,
        aql::Support::No(reason) => Some((feature.name(), reason.to_string())),
    };
    let traps = patient::lacks_traps(&agent)?;
    let lacking = aql::Feature::ALL.iter().filter_map(lacks);
    let lacking: Value = lacking
        .chain(traps.map(|why| ("traps", why.into())))
        .collect();
    tell("limitations", lacking);
    passed(agent.to_string())
}

/// Tells the supervisor what `error` means, if it is one that the user can cure.
pub(super) fn diagnose(error: &anyhow::Error) {
    let refusal: Option<&aql_kfd::Error> = match error.downcast_ref() {
        Some(aql::Error::NoAgent { cause, .. }) => cause.downcast_ref(),
        _ => error.downcast_ref(),
    };
    let Some(refusal) = refusal else { return };
    let (code, group) = match refusal.kind() {
        ErrorKind::NoGpu => ("no_gpu", None),
        ErrorKind::DriverNotLoaded => ("driver_not_loaded", None),
        ErrorKind::DeviceMissing => ("device_missing", None),
        ErrorKind::PermissionDenied { group } => ("wrong_group", group),
        ErrorKind::UnsupportedGpu => ("unsupported_gpu", None),
        ErrorKind::OldKernel => ("old_kernel", None),
        ErrorKind::Hidden => ("hidden", None),
        ErrorKind::RuntimeConflict => ("runtime_conflict", None),
        _ => return,
    };
    let (path, cause) = (refusal.path(), refusal.cause().unwrap_or(code));
    let diagnosis = json!({
        "code": code,
        "cause": path.map_or(cause.into(), |path| format!("{}: {cause}", path.display())),
        "cure": refusal.cure(),
        "path": path,
        "errno": refusal.errno(),
        "group": group,
    });
    tell("diagnosis", diagnosis);
}

/// An object for people: a line for each key that has something to say, folded to fit a page.
pub(super) fn indented(object: &Value) -> String {
    const WIDTH: usize = 100;
    let mut lines = Vec::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        let words: Vec<_> = match value {
            Value::Null => continue,
            Value::Object(map) => map
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect(),
            Value::String(text) => vec![text.clone()],
            other => vec![other.to_string()],
        };
        let mut line = format!("  {key}:");
        for (position, word) in words.iter().enumerate() {
            if position > 0 && line.len() + word.len() >= WIDTH {
                lines.push(std::mem::replace(&mut line, "   ".into()));
            }
            line = format!("{line} {word}");
        }
        lines.extend((!words.is_empty()).then_some(line));
    }
    if lines.is_empty() {
        "  none".into()
    } else {
        lines.join("\n")
    }
}
