//! How many workgroups of a kernel a GPU holds at once, which bounds a cooperative launch.

/// Whether a kernel can be launched cooperatively.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cooperation {
    Within(Residency),
    /// It cannot, for this reason.
    Refused(&'static str),
}

impl Default for Cooperation {
    fn default() -> Self {
        Self::Refused("only GPUs have cooperative launches")
    }
}

/// The room for one kernel. A unit is the part of the GPU within which a workgroup runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Residency {
    pub(crate) units: u32,
    /// Work-items in a wave.
    pub(crate) lanes: u32,
    /// The waves for which a unit has slots and registers.
    pub(crate) waves: u32,
    /// A unit's barriers. Each workgroup of several waves takes one.
    pub(crate) barriers: u32,
    /// A unit's bytes of group memory, and the size in which they are handed out.
    pub(crate) group_memory: u32,
    pub(crate) group_granule: u32,
    /// What shares out scratch, if the kernel uses any.
    pub(crate) scratch: Option<Engines>,
}

/// A GPU's shader engines. Some have a compute unit more than others, unless they divide evenly.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Engines {
    pub(crate) count: u32,
    pub(crate) compute_units: u32,
    pub(crate) scratch_waves_per_unit: u32,
}

impl Engines {
    /// The most waves that one engine gets, as ROCr's `calc_dispatch_groups` reckons: each round of a
    /// workgroup for every compute unit gives the larger engines one more than the rest.
    fn most_waves(&self, workgroups: u32, waves_each: u32) -> u32 {
        let (rounds, larger) = (
            workgroups / self.compute_units,
            self.compute_units % self.count,
        );
        let shared = (workgroups - rounds * larger).div_ceil(self.count);
        let most = shared + if larger > 0 { rounds } else { 0 };
        let slots = self.compute_units.div_ceil(self.count) * self.scratch_waves_per_unit;
        (most * waves_each).min(slots)
    }
}

impl Residency {
    /// How many workgroups of `items` work-items and `group_memory` bytes fit at once.
    pub(crate) fn workgroups(&self, items: u32, group_memory: u32) -> u32 {
        let waves = items.div_ceil(self.lanes).max(1);
        let granules = group_memory.div_ceil(self.group_granule);
        let by_memory = (self.group_memory / self.group_granule).checked_div(granules);
        let by_barriers = (waves > 1).then_some(self.barriers);
        let limits = [by_memory, by_barriers].into_iter().flatten();
        self.units * limits.fold(self.waves / waves, u32::min)
    }

    /// How many waves take scratch in the fullest engine, of `workgroups` that fit.
    pub(crate) fn scratch_waves(&self, workgroups: u32, items: u32) -> u32 {
        let waves = items.div_ceil(self.lanes);
        (self.scratch).map_or(0, |engines| engines.most_waves(workgroups, waves))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_with_more_compute_units_gets_more_workgroups() {
        for (compute_units, workgroups, waves_each, most) in [
            (304, 32, 16, 16),
            (304, 304, 1, 10),
            (304, 608, 1, 20),
            (304, 608, 16, 320),
            (304, 9727, 1, 320),
            (256, 608, 1, 19),
        ] {
            let engines = Engines {
                count: 32,
                compute_units,
                scratch_waves_per_unit: 32,
            };
            assert_eq!(
                engines.most_waves(workgroups, waves_each),
                most,
                "{workgroups}"
            );
        }
    }
}
