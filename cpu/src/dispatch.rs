//! A kernel dispatch packet, checked and cut into workgroups.

use crate::fault::contain;
use crate::module::Loaded;
use crate::workgroup::GroupMemory;
use crate::{Cause, MAX_GROUP_MEMORY, MAX_WORKGROUP, Workgroup};
use aql_packets::KernelDispatch;
use std::array;
use std::ops::Range;

/// A packet that its kernel can run. Its workgroups are numbered from 0, x fastest.
#[derive(Clone, Copy)]
pub(crate) struct Dispatch {
    packet: KernelDispatch,
    /// The number of workgroups in each dimension, and in all.
    counts: [u32; 3],
    pub(crate) workgroups: u64,
}

impl Dispatch {
    #[inline]
    pub(crate) fn check(packet: KernelDispatch, loaded: &Loaded) -> Result<Self, Cause> {
        let (given, needed) = (packet.group_size, loaded.kernel.group_size());
        if !(needed..=MAX_GROUP_MEMORY).contains(&given) {
            return Err(Cause::GroupMemory { given, needed });
        }
        if packet.kernarg.is_null() && !loaded.kernel.parameters().is_empty() {
            return Err(Cause::NoArguments);
        }
        Self::divide(packet).ok_or(Cause::Shape {
            dimensions: packet.dimensions,
            grid: packet.grid,
            workgroup: packet.workgroup,
        })
    }

    #[inline]
    fn divide(packet: KernelDispatch) -> Option<Self> {
        let (grid, workgroup) = (packet.grid, packet.workgroup.map(u32::from));
        let dimensions = usize::from(packet.dimensions);
        let items: u64 = packet.workgroup.into_iter().map(u64::from).product();
        let is_sound = (1..=3).contains(&dimensions)
            && (dimensions..3).all(|unused| grid[unused] == 1 && workgroup[unused] == 1)
            && (1..=MAX_WORKGROUP.into()).contains(&items)
            && !grid.contains(&0);
        if !is_sound {
            return None;
        }
        // Division is slow enough to show in the round trip of a single workgroup.
        let counts = array::from_fn(|d| match grid[d] <= workgroup[d] {
            true => 1,
            false => grid[d].div_ceil(workgroup[d]),
        });
        let [x, y, z] = counts.map(u64::from);
        Some(Self {
            packet,
            counts,
            workgroups: (x * y).checked_mul(z)?,
        })
    }

    /// Runs `workgroups` one after another.
    #[inline]
    pub(crate) fn run(
        &self,
        loaded: &Loaded,
        workgroups: Range<u64>,
        memory: &mut GroupMemory,
    ) -> Result<(), Cause> {
        contain(|| {
            for number in workgroups {
                (loaded.kernel.body)(&Workgroup::new(
                    &self.packet,
                    loaded.kernel.group_size() as usize,
                    &loaded.globals,
                    self.id(number),
                    memory,
                ));
            }
        })
    }

    #[inline]
    fn id(&self, number: u64) -> [u32; 3] {
        let [x, y, _] = self.counts.map(u64::from);
        if number < x {
            return [number as u32, 0, 0];
        }
        [number % x, number / x % y, number / x / y].map(|id| id as u32)
    }
}
