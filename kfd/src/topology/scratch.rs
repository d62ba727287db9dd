//! The size of a queue's scratch memory, and its encoding in the queue descriptor.
//!
//! Scratch backs the private memory of every wave that the GPU can hold at once, whatever the grid.

use super::shape::Shape;
use aql_packets::{DeviceAddress, QueueDescriptor};

/// Sizing for 64-lane waves also covers 32-lane ones.
const LANES: u32 = 64;
const GRANULE: u32 = 1024;
const MAX_WAVE_SIZE: u32 = ((1 << 13) - 1) * GRANULE;
const MAX_WAVES: u32 = (1 << 12) - 1;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scratch {
    shape: Shape,
    wave_size: u32,
}

impl Scratch {
    /// Room for `private_size` bytes a work-item, unless that is more than the GPU can address.
    pub(crate) fn new(shape: &Shape, private_size: u32) -> Option<Self> {
        (private_size <= Self::max_private_size(shape)).then(|| Self {
            shape: *shape,
            wave_size: (private_size * LANES).next_multiple_of(GRANULE),
        })
    }

    /// An XCC's share must stay below 4 GiB.
    pub(crate) fn max_private_size(shape: &Shape) -> u32 {
        (u32::MAX / slots(shape)).min(MAX_WAVE_SIZE) / GRANULE * GRANULE / LANES
    }

    pub(crate) fn private_size(&self) -> u32 {
        self.wave_size / LANES
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes_per_xcc() as usize * self.shape.xccs as usize
    }

    fn bytes_per_xcc(&self) -> u32 {
        self.wave_size * slots(&self.shape)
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
            let waves = slots(shape).min(resident).min(MAX_WAVES);
            (waves - waves % shape.engines, self.wave_size / 1024)
        } else {
            (
                (slots(shape) / shape.engines).min(MAX_WAVES),
                self.wave_size / 256,
            )
        };
        let [low, high] = [base.get() as u32, (base.get() >> 32) as u32];
        descriptor.scratch_resource = [low, high | swizzle, self.bytes_per_xcc(), format];
        descriptor.scratch_ring_size = waves | wave_size << 12;
        descriptor.scratch = base;
        descriptor.scratch_size = self.bytes_per_xcc().into();
        descriptor.scratch_lane_size = self.private_size();
    }
}

/// Waves in one XCC. Every shader engine gets as many as the fullest.
fn slots(shape: &Shape) -> u32 {
    shape.compute_units.next_multiple_of(shape.engines) * shape.scratch_slots_per_unit
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(shape: &Shape, private_size: u32, base: u64) -> (usize, QueueDescriptor) {
        let scratch = Scratch::new(shape, private_size).unwrap();
        let mut descriptor = QueueDescriptor::new(DeviceAddress::NULL, 64);
        scratch.describe(DeviceAddress::new(base), &mut descriptor);
        (scratch.bytes(), descriptor)
    }

    #[test]
    fn each_generation_has_its_encoding() {
        for (version, units, xccs, engines, bytes, word1, word3, waves, wave_size) in [
            (
                90010,
                110,
                1,
                8,
                18_350_080,
                0x8000_7F12,
                0x00EA_4FAC,
                3520,
                5,
            ),
            (
                90402,
                304,
                8,
                4,
                52_428_800,
                0x8000_7F12,
                0x00EA_4FAC,
                1280,
                5,
            ),
            (
                100300,
                80,
                1,
                4,
                13_107_200,
                0x8000_7F12,
                0x2181_4FAC,
                2560,
                5,
            ),
            (
                110000,
                96,
                1,
                6,
                15_728_640,
                0x4000_7F12,
                0x2081_4FAC,
                512,
                20,
            ),
            (
                120001,
                64,
                1,
                4,
                10_485_760,
                0x4000_7F12,
                0x2081_4FAC,
                512,
                20,
            ),
        ] {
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
    fn the_limit_is_the_register_or_four_gibibytes() {
        let (small, large) = (
            Shape::example(100306, 2, 1, 1),
            Shape::example(110000, 96, 1, 6),
        );
        assert_eq!(Scratch::max_private_size(&small), 131_056);
        let limit = Scratch::max_private_size(&large);
        assert_eq!(describe(&large, limit, 0).0, (1 << 32) - (1 << 20));
        assert!(Scratch::new(&large, limit + 1).is_none());
    }
}
