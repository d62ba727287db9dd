//! How much of everything a GPU has.

use super::sysfs::Properties;
use super::target::Target;

/// The figures from which a queue's buffers are sized. Counts are for one XCC, or compute die.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) target: Target,
    pub(crate) xccs: u32,
    pub(crate) compute_units: u32,
    pub(crate) engines: u32,
    pub(crate) waves_per_unit: u32,
    pub(crate) scratch_slots_per_unit: u32,
    pub(crate) group_memory: u32,
}

impl Shape {
    /// `None` if a figure is absent or absurd. The bounds keep all arithmetic on them in range.
    pub(super) fn new(target: Target, properties: &Properties) -> Option<Self> {
        let bounded = |value: u32, most| (1..=most).contains(&value).then_some(value);
        let get = |key, most| bounded(properties.word(key), most);
        let xccs = bounded(properties.word("num_xcc").max(1), 8)?;
        let simds = get("simd_per_cu", 8)?;
        let arrays = get("simd_arrays_per_engine", 8)?;
        Some(Self {
            target,
            xccs,
            compute_units: bounded(properties.word("simd_count") / simds / xccs, 256)?,
            engines: bounded((get("array_count", 256)? / arrays).div_ceil(xccs), 32)?,
            waves_per_unit: get("max_waves_per_simd", 64)? * simds,
            scratch_slots_per_unit: get("max_slots_scratch_cu", 64)?,
            group_memory: get("lds_size_in_kb", 1024)? * 1024,
        })
    }
}

#[cfg(test)]
impl Shape {
    /// A GPU with the scratch slots and group memory that nearly all have.
    pub(crate) fn example(version: u32, all_units: u32, xccs: u32, engines: u32) -> Self {
        Self {
            target: Target::new(version),
            xccs,
            compute_units: all_units / xccs,
            engines,
            waves_per_unit: 32,
            scratch_slots_per_unit: 32,
            group_memory: if version == 90500 { 160 } else { 64 } * 1024,
        }
    }
}
