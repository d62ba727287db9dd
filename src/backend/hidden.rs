//! The arguments that the compiler adds behind a kernel's own.

use crate::error::Result;
use aql_packets::DeviceAddress;
use std::fmt::Debug;
use std::sync::OnceLock;

/// The size of the record in which a cooperative launch's workgroups meet: the device library's
/// `mg_info`. All of it is zero but the number of workgroups.
pub(crate) const GRID_RECORD_SIZE: u32 = 48;
const GRID_RECORD_WORKGROUPS: u32 = 40;

/// The host services that a kernel lists.
pub(crate) trait Services: Debug + Send + Sync {
    /// Starts those that are not running, and gives the offset and value of each argument.
    fn start(&self) -> Result<Vec<(u32, DeviceAddress)>>;
}

/// A launch as the kernel is to see it. No size of the workgroup is 0.
pub(crate) struct Shape {
    pub(crate) dimensions: u16,
    pub(crate) items: [usize; 3],
    pub(crate) workgroup: [usize; 3],
    /// The group memory that the launch adds.
    pub(crate) dynamic_group_size: u32,
    pub(crate) cooperative: bool,
}

/// Where a kernel expects each hidden argument that changes from launch to launch, as offsets into
/// its argument block. Those that it does not list are `None`.
#[derive(Debug, Default)]
pub(crate) struct Hidden {
    /// `u32`s: whole workgroups along each axis.
    pub(crate) block_count: [Option<u32>; 3],
    /// `u16`s: a whole workgroup's size.
    pub(crate) group_size: [Option<u32>; 3],
    /// `u16`s: the partial workgroup's size, or 0.
    pub(crate) remainder: [Option<u32>; 3],
    /// A `u16`.
    pub(crate) grid_dims: Option<u32>,
    /// A `u32`: the group memory that the launch adds.
    pub(crate) dynamic_group_size: Option<u32>,
    /// A `u64`: the queue descriptor.
    pub(crate) queue: Option<u32>,
    /// Offsets and values of `u32`s that never change. All else is zero.
    pub(crate) constants: Vec<(u32, u32)>,
    pub(crate) grid_record: Option<GridRecord>,
    pub(crate) services: Option<Box<dyn Services>>,
    /// What `services` gave, once they have been started.
    pub(crate) addresses: OnceLock<Vec<(u32, DeviceAddress)>>,
}

/// Each cooperative launch has its record in its own argument block, behind the arguments.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GridRecord {
    /// The `u64` that points to it, and is null in any other launch.
    pub(crate) pointer: u32,
    pub(crate) offset: u32,
}

impl Hidden {
    /// Call this before the first [`write`](Self::write).
    pub(crate) fn start_services(&self) -> Result<()> {
        if let (Some(services), None) = (&self.services, self.addresses.get()) {
            let addresses = services.start()?;
            self.addresses.get_or_init(|| addresses);
        }
        Ok(())
    }

    /// Whether [`place`](Self::place) has anything to write, for a launch of this kind.
    pub(crate) fn depends_on_place(&self, is_cooperative: bool) -> bool {
        self.queue.is_some() || (is_cooperative && self.grid_record.is_some())
    }

    /// Completes a written `block`, which the device sees at `address`, for a launch on `queue`.
    #[inline(always)]
    pub(crate) fn place(&self, block: &mut [u8], address: DeviceAddress, queue: DeviceAddress) {
        put(block, self.queue, queue.get().to_le_bytes());
        if let Some(GridRecord { pointer, offset }) = self.grid_record {
            let workgroups = block.get((offset + GRID_RECORD_WORKGROUPS) as usize..);
            if workgroups.is_some_and(|bytes| !bytes.starts_with(&[0; 4])) {
                put(
                    block,
                    Some(pointer),
                    address.offset(offset.into()).get().to_le_bytes(),
                );
            }
        }
    }

    /// Fills in a zeroed `block`. An offset outside it is skipped.
    pub(crate) fn write(&self, block: &mut [u8], shape: &Shape) {
        for axis in 0..3 {
            let (items, group) = (shape.items[axis], shape.workgroup[axis]);
            let (count, remainder) = ((items / group) as u32, (items % group) as u16);
            put(block, self.block_count[axis], count.to_le_bytes());
            put(block, self.group_size[axis], (group as u16).to_le_bytes());
            put(block, self.remainder[axis], remainder.to_le_bytes());
        }
        put(block, self.grid_dims, shape.dimensions.to_le_bytes());
        let dynamic = shape.dynamic_group_size.to_le_bytes();
        put(block, self.dynamic_group_size, dynamic);
        for &(offset, value) in &self.constants {
            put(block, Some(offset), value.to_le_bytes());
        }
        for &(offset, address) in self.addresses.get().into_iter().flatten() {
            put(block, Some(offset), address.get().to_le_bytes());
        }
        if let Some(record) = self.grid_record.filter(|_| shape.cooperative) {
            let along = |axis: usize| shape.items[axis].div_ceil(shape.workgroup[axis]);
            let workgroups = (0..3).map(along).product::<usize>() as u32;
            put(
                block,
                Some(record.offset + GRID_RECORD_WORKGROUPS),
                workgroups.to_le_bytes(),
            );
        }
    }
}

#[inline(always)]
fn put<const N: usize>(block: &mut [u8], offset: Option<u32>, bytes: [u8; N]) {
    if let Some(place) = offset.and_then(|at| block.get_mut(at as usize..at as usize + N)) {
        place.copy_from_slice(&bytes);
    }
}
