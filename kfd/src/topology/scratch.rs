//! The size of a queue's scratch memory, and its encoding in the queue descriptor.
//!
//! Scratch has a slot for each wave that may use private memory at once, whatever the grid. With
//! fewer slots than the GPU has room for waves, further workgroups wait for one.

use super::shape::Shape;
use aql_packets::{DeviceAddress, QueueDescriptor};

/// Private sizes here are for waves of 64 lanes. One of 32 takes half as much.
const LANES: u32 = 64;
const GRANULE: u32 = 1024;
const MAX_WAVES: u32 = (1 << 12) - 1;
const MAX_WORKGROUP_SIZE: u32 = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scratch {
    shape: Shape,
    wave_size: u32,
    /// The slots of each shader engine.
    waves: u32,
}

/// How many bytes a queue's scratch should take at most.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ScratchBudget {
    /// The default. It is exceeded where a workgroup of the largest size would not fit.
    Usual(u64),
    /// The user's. It is exceeded only where the hardware can have no fewer slots.
    Chosen(u64),
}

impl Scratch {
    /// Room for `private_size` bytes a work-item, for as many waves as fit in `budget`. `None` if the
    /// GPU cannot address that much.
    pub(crate) fn new(shape: &Shape, private_size: u32, budget: ScratchBudget) -> Option<Self> {
        let (bytes, fewest_waves) = match budget {
            ScratchBudget::Usual(bytes) => (bytes, waves_for(shape, MAX_WORKGROUP_SIZE)),
            ScratchBudget::Chosen(bytes) => (bytes, fewest_waves(shape)),
        };
        (private_size <= Self::max_private_size(shape)).then(|| {
            let wave_size = (private_size * LANES).next_multiple_of(GRANULE);
            // An XCC's share must stay below 4 GiB.
            let share = u32::try_from(bytes / u64::from(shape.xccs)).unwrap_or(u32::MAX);
            let fit = share / shape.engines / wave_size.max(1);
            Self {
                shape: *shape,
                wave_size,
                waves: fit.clamp(fewest_waves, most_waves(shape)),
            }
        })
    }

    /// The same with about half the slots, if the hardware can have fewer.
    pub(crate) fn halved(self) -> Option<Self> {
        let waves = (self.waves / 2).max(fewest_waves(&self.shape));
        (waves < self.waves).then_some(Self { waves, ..self })
    }

    /// What the register holds, if an XCC's share has room for the largest workgroup on each engine.
    pub(crate) fn max_private_size(shape: &Shape) -> u32 {
        let granules = match shape.target.major() {
            12 => (1 << 16) - 1,
            _ => (1 << 13) - 1,
        };
        let slots = waves_for(shape, MAX_WORKGROUP_SIZE) * shape.engines;
        (u32::MAX / slots / GRANULE).min(granules) * GRANULE / LANES
    }

    pub(crate) fn private_size(&self) -> u32 {
        self.wave_size / LANES
    }

    pub(crate) fn waves(&self) -> u32 {
        self.waves
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes_per_xcc() as usize * self.shape.xccs as usize
    }

    fn bytes_per_xcc(&self) -> u32 {
        self.wave_size * self.waves * self.shape.engines
    }

    /// Fills in the scratch fields, for memory at `base`.
    pub(crate) fn describe(&self, base: DeviceAddress, descriptor: &mut QueueDescriptor) {
        let shape = &self.shape;
        // Words 1 and 3 of the buffer resource: swizzled 32-bit elements, indexed by lane.
        let (swizzle, format) = match shape.target.major() {
            9 => (1 << 31, 0x00EA_4FAC),
            10 => (1 << 31, 0x2181_4FAC),
            _ => (1 << 30, 0x2081_4FAC),
        };
        let (waves, wave_size) = if self.wave_size == 0 {
            (0, 0)
        } else if shape.target.major() < 11 {
            let resident = shape.compute_units * shape.xccs * shape.scratch_slots_per_unit;
            let waves = (self.waves * shape.engines).min(resident).min(MAX_WAVES);
            (waves - waves % shape.engines, self.wave_size / 1024)
        } else {
            (self.waves.min(MAX_WAVES), self.wave_size / 256)
        };
        let [low, high] = [base.get() as u32, (base.get() >> 32) as u32];
        descriptor.scratch_resource = [low, high | swizzle, self.bytes_per_xcc(), format];
        descriptor.scratch_ring_size = waves | wave_size << 12;
        descriptor.scratch = base;
        descriptor.scratch_size = self.bytes_per_xcc().into();
        descriptor.scratch_lane_size = self.private_size();
    }
}

/// The slots that `work_items` take in the narrowest waves. A workgroup runs on one engine, and never
/// starts if that has too few slots for it.
fn waves_for(shape: &Shape, work_items: u32) -> u32 {
    let narrowest = if shape.target.major() == 9 { 64 } else { 32 };
    (work_items / narrowest).min(most_waves(shape))
}

/// The fewest slots that an engine can have. From gfx10 on, ROCr's `calc_dispatch_groups` gives it room
/// for 256 work-items or 16 workgroups, whichever is less. That comes to 16 waves at most.
fn fewest_waves(shape: &Shape) -> u32 {
    if shape.target.major() == 9 {
        1
    } else {
        most_waves(shape).min(16)
    }
}

/// The waves that the fullest shader engine can hold. Every engine gets as many slots.
fn most_waves(shape: &Shape) -> u32 {
    shape.compute_units.div_ceil(shape.engines) * shape.scratch_slots_per_unit
}

#[cfg(test)]
mod tests {
    use super::ScratchBudget::{Chosen, Usual};
    use super::*;

    fn describe(shape: &Shape, private_size: u32, base: u64) -> (usize, QueueDescriptor) {
        let scratch = Scratch::new(shape, private_size, Usual(1 << 30)).unwrap();
        let mut descriptor = QueueDescriptor::new(DeviceAddress::NULL, 64);
        scratch.describe(DeviceAddress::new(base), &mut descriptor);
        (scratch.bytes(), descriptor)
    }

    #[test]
    fn each_generation_has_its_encoding() {
        #[rustfmt::skip]
        let generations = [
            (90010, 110, 1, 8, 18_350_080, 0x8000_7F12, 0x00EA_4FAC, 3520, 5),
            (90402, 304, 8, 4, 52_428_800, 0x8000_7F12, 0x00EA_4FAC, 1280, 5),
            (100300, 80, 1, 4, 13_107_200, 0x8000_7F12, 0x2181_4FAC, 2560, 5),
            (110000, 96, 1, 6, 15_728_640, 0x4000_7F12, 0x2081_4FAC, 512, 20),
            (120001, 64, 1, 4, 10_485_760, 0x4000_7F12, 0x2081_4FAC, 512, 20),
        ];
        for (version, units, xccs, engines, bytes, word1, word3, waves, wave_size) in generations {
            let shape = Shape::example(version, units, xccs, engines);
            let (size, found) = describe(&shape, 68, 0x7F12_3456_7000);
            assert_eq!(size, bytes, "{version}");
            let resource = [0x3456_7000, word1, bytes as u32 / xccs, word3];
            assert_eq!(found.scratch_resource, resource, "{version}");
            assert_eq!(
                found.scratch_ring_size,
                waves | wave_size << 12,
                "{version}"
            );
            assert_eq!(found.scratch_lane_size, 80);
        }
    }

    #[test]
    fn no_scratch_still_has_a_resource() {
        let (bytes, found) = describe(&Shape::example(110000, 96, 1, 6), 0, 0);
        assert_eq!((bytes, found.scratch_ring_size), (0, 0));
        assert_eq!(found.scratch_resource, [0, 0x4000_0000, 0, 0x2081_4FAC]);
    }

    #[test]
    fn large_slots_are_fewer_but_hold_a_workgroup_while_there_is_memory() {
        let (mi300, radeon) = (
            Shape::example(90402, 304, 8, 4),
            Shape::example(110000, 96, 1, 6),
        );
        // The register counts the waves of an XCC on gfx9, and those of an engine from gfx11 on.
        for (shape, private_size, bytes, waves) in [
            (&mi300, 16 << 10, 1 << 30, 4 * 32),
            (&mi300, 100_000, 32 * 16 * 6_400_000, 4 * 16),
            (&radeon, 16 << 10, (6 * 170) << 20, 170),
            (&radeon, 100_000, 6 * 32 * 6_400_000, 32),
        ] {
            let (size, found) = describe(shape, private_size, 0);
            assert_eq!((size, found.scratch_ring_size & MAX_WAVES), (bytes, waves));
        }
        let halves = std::iter::successors(Scratch::new(&mi300, 4096, Usual(u64::MAX)), |it| {
            it.halved()
        });
        assert_eq!(
            halves.map(|it| it.waves).collect::<Vec<_>>(),
            [320, 160, 80, 40, 20, 10, 5, 2, 1]
        );
    }

    #[test]
    fn a_chosen_budget_may_leave_less_than_a_workgroup() {
        for (shape, budget, waves, bytes) in [
            (Shape::example(90402, 304, 8, 4), 0, 1, 32 << 20),
            (Shape::example(90402, 304, 8, 4), 100 << 20, 3, 96 << 20),
            (Shape::example(110000, 96, 1, 6), 0, 16, 96 << 20),
        ] {
            let scratch = Scratch::new(&shape, 16 << 10, Chosen(budget)).unwrap();
            assert_eq!((scratch.waves(), scratch.bytes()), (waves, bytes));
        }
    }

    #[test]
    fn the_limit_is_the_register_or_four_gibibytes() {
        for (shape, limit) in [
            (Shape::example(90402, 304, 8, 4), 131_056),
            (Shape::example(110000, 96, 1, 6), 131_056),
            (Shape::example(120001, 64, 1, 4), 524_272),
        ] {
            assert_eq!(Scratch::max_private_size(&shape), limit);
            let largest = Scratch::new(&shape, limit, Usual(u64::MAX)).unwrap();
            assert!(largest.bytes() / shape.xccs as usize > 3 << 30);
            assert!(Scratch::new(&shape, limit + 1, Usual(u64::MAX)).is_none());
        }
    }
}
