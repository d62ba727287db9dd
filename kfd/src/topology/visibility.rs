//! The environment variables with which ROCm's users choose GPUs.

use std::fmt;

/// One variable's list of GPUs.
#[derive(Clone, Debug)]
pub(super) struct Mask {
    variable: &'static str,
    value: String,
}

/// `ROCR_VISIBLE_DEVICES` picks among the GPUs that the process can reach, supported or not.
/// `HIP_VISIBLE_DEVICES`, or else `CUDA_VISIBLE_DEVICES`, picks among the usable ones of those.
pub(super) fn masks(lookup: impl Fn(&str) -> Option<String>) -> [Option<Mask>; 2] {
    let mask = |variable| lookup(variable).map(|value| Mask { variable, value });
    [
        mask("ROCR_VISIBLE_DEVICES"),
        mask("HIP_VISIBLE_DEVICES").or_else(|| mask("CUDA_VISIBLE_DEVICES")),
    ]
}

impl Mask {
    /// The positions in `uuids` that the list names, in its order.
    ///
    /// As in ROCm, the list ends at the first entry that names no new GPU, so that an empty value
    /// or `-1` hides them all. Spaces, quotes that a container file passed on, and `all` are
    /// forgiven.
    pub(super) fn select(&self, uuids: &[Option<String>]) -> Vec<usize> {
        let mut chosen = Vec::new();
        for entry in self.value.to_ascii_lowercase().split(',') {
            let entry = entry.trim_matches(|c: char| c.is_whitespace() || "\"'".contains(c));
            if entry == "all" {
                return (0..uuids.len()).collect();
            }
            match position(entry, uuids) {
                Some(position) if !chosen.contains(&position) => chosen.push(position),
                _ => break,
            }
        }
        chosen
    }
}

/// An entry is an ordinal, or enough of a UUID to single out one GPU.
fn position(entry: &str, uuids: &[Option<String>]) -> Option<usize> {
    let Some(digits) = entry.strip_prefix("gpu-") else {
        return entry.parse().ok().filter(|&ordinal| ordinal < uuids.len());
    };
    let prefix = format!("GPU-{digits}");
    let mut matches =
        (0..uuids.len()).filter(|&at| uuids[at].as_ref().is_some_and(|id| id.starts_with(&prefix)));
    (matches.next()).filter(|_| !digits.is_empty() && matches.next().is_none())
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={:?}", self.variable, self.value)
    }
}
