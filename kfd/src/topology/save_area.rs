//! The size of a queue's context save area, which the driver checks to the page.
//!
//! The arithmetic is that of `kfd_queue_ctx_save_restore_size`.

use super::shape::Shape;
use crate::sys::{PAGE, SaveAreaHeader};

const SMALL_REGISTER_FILE: u32 = 0x4_0000;
/// Scalar and hardware registers of one compute unit.
const OTHER_REGISTERS: u32 = 0x5000;

/// The size of one compute unit's vector registers.
pub(super) fn vector_register_bytes(shape: &Shape) -> u32 {
    match shape.target.version() {
        (9, 0, 8 | 10) | (9, 4 | 5, _) => 0x8_0000,
        (11, 0, 0 | 1) | (11, 5, 1) | (12, 0, _) => 0x6_0000,
        _ => SMALL_REGISTER_FILE,
    }
}

/// The sizes of the memory into which a queue's waves are saved when it is preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaveArea {
    context: u32,
    control_stack: u32,
    debug: u32,
    xccs: u32,
}

impl SaveArea {
    /// `published` is the driver's own `cwsr_size` and `ctl_stack_size`.
    pub(crate) fn new(shape: &Shape, published: Option<(u32, u32)>) -> Self {
        let mut area = Self::compute(shape, vector_register_bytes(shape));
        if let Some(sizes) = published {
            (area.context, area.control_stack) = sizes;
        }
        area
    }

    pub(crate) fn with_small_register_file(shape: &Shape) -> Self {
        Self::compute(shape, SMALL_REGISTER_FILE)
    }

    fn compute(shape: &Shape, vector_registers: u32) -> Self {
        let pages = |bytes: u32| bytes.next_multiple_of(PAGE as u32);
        let units = shape.compute_units;
        let (waves, stack_per_wave) = match shape.target.major() {
            9 => ((40 * units).min(512 * shape.engines), 8),
            _ => (32 * units, 12),
        };
        let mut control_stack =
            pages(size_of::<SaveAreaHeader>() as u32 + 8 + waves * stack_per_wave);
        if shape.target.major() == 10 {
            control_stack = control_stack.min(0x7000);
        }
        let group_memory = match shape.target.version() {
            (9, 5, _) => shape.group_memory,
            _ => 0x1_0000,
        };
        let per_unit = vector_registers + group_memory + OTHER_REGISTERS;
        Self {
            context: control_stack + pages(units * per_unit),
            control_stack,
            debug: (32 * waves).next_multiple_of(64),
            xccs: shape.xccs,
        }
    }

    /// Bytes for one XCC, control stack included: sysfs's `cwsr_size`.
    pub fn cwsr_size(&self) -> u32 {
        self.context
    }

    /// Bytes of control stack for one XCC: sysfs's `ctl_stack_size`.
    pub fn ctl_stack_size(&self) -> u32 {
        self.control_stack
    }

    /// Bytes of the whole mapping: every XCC's part, then the debugger's.
    pub fn total_size(&self) -> usize {
        ((self.context + self.debug) as usize * self.xccs as usize).next_multiple_of(PAGE)
    }

    /// Each XCC's header and where it goes. `errors` says where the driver reports queue errors.
    pub(crate) fn headers(
        self,
        errors: SaveAreaHeader,
    ) -> impl Iterator<Item = (usize, SaveAreaHeader)> {
        (0..self.xccs).map(move |xcc| {
            let header = SaveAreaHeader {
                debug_offset: (self.xccs - xcc) * self.context,
                debug_size: self.debug * self.xccs,
                ..errors
            };
            ((xcc * self.context) as usize, header)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_the_drivers() {
        for (version, units, xccs, engines, stack, context, debug, total) in [
            (90010, 104, 1, 8, 0x9000, 0x3C9_1000, 0x20000, 0x3CB_1000),
            (90402, 304, 8, 4, 0x3000, 0x162_1000, 0xBE00, 0xB16_7000),
            (90500, 256, 8, 4, 0x3000, 0x15A_3000, 0xA000, 0xAD6_8000),
            (100300, 80, 1, 4, 0x7000, 0x1A9_7000, 0x14000, 0x1AA_B000),
            (110000, 96, 1, 6, 0xA000, 0x2BE_A000, 0x18000, 0x2C0_2000),
            (110501, 40, 1, 2, 0x4000, 0x124_C000, 0xA000, 0x125_6000),
            (120001, 64, 1, 4, 0x7000, 0x1D4_7000, 0x10000, 0x1D5_7000),
        ] {
            let area = SaveArea::new(&Shape::example(version, units, xccs, engines), None);
            let found = (
                area.control_stack,
                area.context,
                area.debug,
                area.total_size(),
            );
            assert_eq!(found, (stack, context, debug, total), "{version}");
        }
    }

    #[test]
    fn published_sizes_win_but_the_debug_area_is_still_added() {
        let area = SaveArea::new(&Shape::example(110501, 40, 1, 2), Some((0x10_0000, 0x2000)));
        assert_eq!(
            (area.ctl_stack_size(), area.total_size()),
            (0x2000, 0x10_A000)
        );
    }

    #[test]
    fn every_header_points_at_the_one_debug_area() {
        let area = SaveArea::new(&Shape::example(90402, 304, 8, 4), None);
        let ends = area.headers(SaveAreaHeader::default());
        let ends = ends.map(|(at, header)| (at + header.debug_offset as usize, header.debug_size));
        assert_eq!(ends.collect::<Vec<_>>(), [(8 * 0x162_1000, 8 * 0xBE00); 8]);
    }
}
