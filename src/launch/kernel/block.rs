//! Writing a checked launch's block of arguments.

use super::{Kernel, Loaded};
use crate::backend::hidden::Shape;
use crate::launch::arguments::{Value, for_each};
use crate::launch::{Arguments, Grid, Launch};
use aql_packets::{DeviceAddress, Header};

impl Kernel {
    /// Puts checked `arguments` in `block`, of [`argument_size`](Self::argument_size) bytes.
    #[inline(always)]
    pub(crate) fn write_parameters(&self, block: &mut [u8], arguments: &impl Arguments) {
        let Loaded {
            spec, packed_size, ..
        } = &*self.0;
        // The count of a tuple is known when compiling, so one check here spares one for each.
        let mut count = 0;
        for_each(
            arguments,
            #[inline(always)]
            |part| count += usize::from(matches!(part.value, Value::Bytes(_) | Value::Address(_))),
        );
        let Some(parameters) = spec.parameters.get(..count) else {
            return;
        };
        let mut offsets = parameters.iter().map(|it| it.offset as usize);
        let mut put = |offset: Option<usize>, bytes: &[u8]| {
            if let Some(place) = offset.and_then(|at| block.get_mut(at..at + bytes.len())) {
                place.copy_from_slice(bytes);
            }
        };
        for_each(
            arguments,
            #[inline(always)]
            |part| match part.value {
                Value::Bytes(bytes) => put(offsets.next(), bytes),
                Value::Address(address) => put(offsets.next(), &address.get().to_le_bytes()),
                Value::Packed(bytes) => put(Some(0), &bytes[..*packed_size]),
                Value::Nothing => {}
            },
        );
    }

    /// Whether its argument block has more to it than the parameters.
    #[inline(always)]
    pub(crate) fn has_hidden_part(&self) -> bool {
        self.0.has_hidden_part
    }

    /// Fills the rest of `block`, after the parameters, for a checked `launch`.
    #[inline(always)]
    pub(crate) fn write_hidden(&self, block: &mut [u8], launch: Launch) {
        // A fresh copy lets the compiler keep the launch in registers on the paths that skip this.
        let grid = Grid {
            dimensions: launch.grid.dimensions,
            ..Grid::new(launch.grid.items, launch.grid.workgroup)
        };
        self.describe_launch(block, grid, launch.group_memory, launch.cooperative);
    }

    fn describe_launch(
        &self,
        block: &mut [u8],
        grid: Grid,
        dynamic_group_size: u32,
        cooperative: bool,
    ) {
        block[self.0.packed_size..].fill(0);
        let Some(hidden) = &self.0.spec.hidden else {
            return;
        };
        let seen = match self.assumes_whole_workgroups() {
            true => Grid::covering(grid.items, grid.cut_workgroup()),
            false => Grid::new(grid.items, grid.cut_workgroup()),
        };
        let shape = Shape {
            dimensions: grid.dimensions,
            items: seen.items,
            workgroup: seen.workgroup,
            dynamic_group_size,
            cooperative,
        };
        hidden.write(block, &shape);
    }

    /// Whether its arguments can be copied as they are, to any multiple of `align`.
    pub(in crate::launch) fn packs_at(&self, align: usize) -> bool {
        self.0.spec.argument_align as usize <= align && !self.depends_on_place(true)
    }

    /// Whether [`write_place`](Self::write_place) has anything to write, for a launch of this kind.
    pub(crate) fn depends_on_place(&self, is_cooperative: bool) -> bool {
        (self.0.spec.hidden.as_ref()).is_some_and(|hidden| hidden.depends_on_place(is_cooperative))
    }

    /// Where its last parameter ends.
    pub(crate) fn packed_size(&self) -> usize {
        self.0.packed_size
    }

    /// `header`, with an acquire wide enough to see arguments that the host has just written.
    #[inline(always)]
    pub(crate) fn seeing_arguments(&self, header: Header) -> Header {
        match self.0.spec.argument_acquire {
            Some(least) if header.acquire() < least => header.with_acquire(least),
            _ => header,
        }
    }

    /// Tells a kernel that asks for it which queue it runs on, and where the device sees `block`.
    #[inline(always)]
    pub(crate) fn write_place(
        &self,
        block: &mut [u8],
        address: DeviceAddress,
        queue: DeviceAddress,
    ) {
        if let Some(hidden) = &self.0.spec.hidden {
            hidden.place(block, address, queue);
        }
    }
}
