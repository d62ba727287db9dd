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
    /// The GPU's shader engines, which share out scratch, if the kernel uses any.
    pub(crate) scratch_engines: Option<u32>,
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
        (self.scratch_engines).map_or(0, |engines| workgroups.div_ceil(engines) * waves)
    }
}
