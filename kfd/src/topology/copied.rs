//! What can be wrong with a copy of a topology, where the driver and its log are not to blame.

use super::sysfs::{self, Properties};
use crate::{Error, ErrorKind, Result};
use std::path::Path;

const COPY_AGAIN: &str = "copy all of /sys/class/kfd/kfd/topology again, with `cp -r`";

/// Every machine has a node, if only for its CPU.
pub(super) fn check_folder(folder: &Path) -> Result<()> {
    let nodes = folder.join("nodes");
    let listed = sysfs::numbered(&nodes).map_err(|error| {
        let kind = error.kind();
        (error.because(kind, "this is not a topology folder"))
            .try_this("name a copy of /sys/class/kfd/kfd/topology, the folder that holds nodes/")
    })?;
    if listed.is_empty() {
        return Err(incomplete("it has no node").at(nodes));
    }
    Ok(())
}

/// Refuses a file that begins as the driver's does, and lacks the line that the driver ends it with.
pub(super) fn check_properties(properties: &Properties) -> Result<()> {
    const FIRST_KEY: &str = "cpu_cores_count";
    const LAST_KEY: &str = "max_engine_clk_ccompute";
    let text = &properties.0;
    let is_the_drivers = text.starts_with(FIRST_KEY) || FIRST_KEY.starts_with(text);
    if is_the_drivers && properties.get(LAST_KEY).is_none() {
        return Err(incomplete("the node's `properties` file is cut short"));
    }
    Ok(())
}

/// `reason` for skipping a node, with the cure that fits a copy if one of its files was not read.
pub(super) fn explain(reason: Error) -> Error {
    match (reason.kind(), reason.os_error()) {
        (kind, Some(_)) => (reason.because(kind, "the copy is incomplete")).try_this(COPY_AGAIN),
        _ => reason,
    }
}

fn incomplete(detail: &str) -> Error {
    let cause = format!("the copy is incomplete, since {detail}");
    Error::new(ErrorKind::InvalidInput, "discovery", cause).try_this(COPY_AGAIN)
}
