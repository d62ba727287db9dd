//! The arguments that the compiler adds behind a kernel's own.

/// A launch as the kernel is to see it. No size of the workgroup is 0.
pub(crate) struct Shape {
    pub(crate) dimensions: u16,
    pub(crate) items: [usize; 3],
    pub(crate) workgroup: [usize; 3],
    /// The group memory that the launch adds.
    pub(crate) dynamic_group_size: u32,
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
}

impl Hidden {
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
    }
}

#[inline(always)]
pub(crate) fn put<const N: usize>(block: &mut [u8], offset: Option<u32>, bytes: [u8; N]) {
    if let Some(place) = offset.and_then(|at| block.get_mut(at as usize..at as usize + N)) {
        place.copy_from_slice(&bytes);
    }
}
