//! A dispatch packet's shape and options, in the driver's terms.

use crate::driver::{AttributeValue, LaunchAttribute};
use aql_packets::KernelDispatch;

const CU_LAUNCH_ATTRIBUTE_COOPERATIVE: u32 = 2;
const CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: u32 = 4;

/// The most workgroups along each axis of a grid.
pub(crate) const LARGEST_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

/// Whether some work-items of the last workgroups lie beyond the grid.
pub(crate) fn is_ragged(dispatch: &KernelDispatch) -> bool {
    (0..3).any(|axis| !dispatch.grid[axis].is_multiple_of(dispatch.workgroup[axis].into()))
}

/// The workgroups along each axis, whose sizes are not 0.
pub(crate) fn blocks(dispatch: &KernelDispatch) -> [u32; 3] {
    [0, 1, 2].map(|axis| dispatch.grid[axis].div_ceil(dispatch.workgroup[axis].into()))
}

pub(crate) fn items(dispatch: &KernelDispatch) -> u64 {
    (dispatch.grid.map(u64::from).into_iter()).fold(1, u64::saturating_mul)
}

pub(crate) fn is_cooperative(dispatch: &KernelDispatch) -> bool {
    dispatch.reserved1.to_le_bytes()[3] != 0
}

/// The launch attributes that the packet asks for, at most two.
pub(crate) fn attributes(dispatch: &KernelDispatch) -> impl Iterator<Item = LaunchAttribute> {
    let [x, y, z, cooperative, ..] = dispatch.reserved1.to_le_bytes().map(u32::from);
    let cluster = attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [x, y, z]);
    (cluster.into_iter()).chain(attribute(
        CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
        [cooperative, 0, 0],
    ))
}

/// The attribute with this value, unless that starts with 0, which is its default.
pub(crate) fn attribute(id: u32, words: [u32; 3]) -> Option<LaunchAttribute> {
    let mut value = AttributeValue::default();
    value[..3].copy_from_slice(&words);
    (words[0] != 0).then_some(LaunchAttribute {
        id,
        padding: 0,
        value,
    })
}
