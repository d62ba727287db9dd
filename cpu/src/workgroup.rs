//! What a running kernel sees of its dispatch.

use crate::variable::Variables;
use crate::{Global, MAX_GROUP_MEMORY};
use aql_packets::KernelDispatch;
use bytemuck::{Pod, Zeroable};
use std::cell::Cell;
use std::ops::Range;
use std::{array, fmt};

/// The alignment of fixed and of dynamic group memory.
const ALIGN: usize = 64;

/// One thread's group memory, with room to align the dynamic part.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub(crate) struct GroupMemory([u8; MAX_GROUP_MEMORY as usize + ALIGN]);

/// One workgroup of a dispatch. A `dimension` is 0, 1 or 2, for x, y or z.
pub struct Workgroup<'d> {
    packet: &'d KernelDispatch,
    globals: &'d Variables,
    id: [u32; 3],
    fixed_size: usize,
    /// The parts of group memory that have not been handed out.
    fixed: Cell<&'d mut [u8]>,
    dynamic: Cell<&'d mut [u8]>,
}

impl<'d> Workgroup<'d> {
    /// Workgroup `id` of a packet that has passed its checks.
    #[inline]
    pub(crate) fn new(
        packet: &'d KernelDispatch,
        fixed_size: usize,
        globals: &'d Variables,
        id: [u32; 3],
        memory: &'d mut GroupMemory,
    ) -> Self {
        let (fixed, dynamic) = memory.0.split_at_mut(fixed_size.next_multiple_of(ALIGN));
        Self {
            packet,
            globals,
            id,
            fixed_size,
            fixed: Cell::new(&mut fixed[..fixed_size]),
            dynamic: Cell::new(&mut dynamic[..packet.group_size as usize - fixed_size]),
        }
    }

    #[inline]
    pub(crate) fn arguments(&self) -> *const u8 {
        self.packet.kernarg.as_ptr()
    }

    /// This workgroup's place among the others.
    #[inline]
    pub fn id(&self, dimension: usize) -> usize {
        self.id[dimension] as usize
    }

    /// How many work-items it has: [`full_size`](Self::full_size), or fewer at the grid's edge.
    #[inline]
    pub fn size(&self, dimension: usize) -> usize {
        self.span(dimension).len()
    }

    /// The workgroup size that the launch gave.
    #[inline]
    pub fn full_size(&self, dimension: usize) -> usize {
        self.packet.workgroup[dimension].into()
    }

    /// How many work-items the grid has.
    #[inline]
    pub fn grid_size(&self, dimension: usize) -> usize {
        self.packet.grid[dimension] as usize
    }

    /// How many dimensions the launch gave.
    #[inline]
    pub fn dimensions(&self) -> usize {
        self.packet.dimensions.into()
    }

    /// The global ids of its work-items. A loop over these is one that the compiler can vectorise.
    #[inline]
    pub fn span(&self, dimension: usize) -> Range<usize> {
        let start = self.id(dimension) * self.full_size(dimension);
        start..(start + self.full_size(dimension)).min(self.grid_size(dimension))
    }

    /// Its work-items, x fastest. The end of a loop over them is the workgroup's barrier.
    #[inline]
    pub fn items(&self) -> impl ExactSizeIterator<Item = WorkItem> + use<> {
        let origin = array::from_fn(|dimension| self.span(dimension).start);
        let size: [usize; 3] = array::from_fn(|dimension| self.size(dimension));
        let mut next = [0; 3];
        (0..size.iter().product()).map(move |index| {
            let local = next;
            next = match local {
                [x, y, z] if x + 1 < size[0] => [x + 1, y, z],
                [_, y, z] if y + 1 < size[1] => [0, y + 1, z],
                [_, _, z] => [0, 0, z + 1],
            };
            WorkItem {
                origin,
                local,
                index,
            }
        })
    }

    /// The next `count` elements of fixed group memory. They hold whatever was last left there.
    ///
    /// # Panics
    ///
    /// If the calls so far, with padding, need more than [`Kernel::group_memory`] gave.
    ///
    /// [`Kernel::group_memory`]: crate::Kernel::group_memory
    #[track_caller]
    pub fn memory<T: Pod>(&self, count: usize) -> &'d mut [T] {
        let mut free = self.fixed.take();
        let padding = free.as_ptr().align_offset(align_of::<T>());
        let bytes = count.saturating_mul(size_of::<T>());
        let Some(taken) = free.split_off_mut(..bytes.saturating_add(padding)) else {
            let declared = self.fixed_size;
            panic!("it uses more than the {declared} bytes of group memory that it declares");
        };
        self.fixed.set(free);
        bytemuck::cast_slice_mut(&mut taken[padding..])
    }

    /// The group memory that the launch added. The first call takes all of it.
    pub fn dynamic_memory<T: Pod>(&self) -> &'d mut [T] {
        bytemuck::pod_align_to_mut(self.dynamic.take()).1
    }

    /// The device global called `name`.
    ///
    /// # Panics
    ///
    /// If no kernel loaded with this one [declares](crate::Kernel::global) it as large as a `T`.
    #[track_caller]
    pub fn global<T: Pod>(&self, name: &str) -> Global<T> {
        let size = size_of::<T>();
        match self.globals.get(name) {
            Some(global) if global.size >= size => Global::new(global.address()),
            _ => panic!("there is no device global `{name}` of {size} bytes"),
        }
    }
}

impl fmt::Debug for Workgroup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workgroup")
            .field("id", &self.id)
            .field("packet", self.packet)
            .finish_non_exhaustive()
    }
}

/// One point of the grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkItem {
    origin: [usize; 3],
    local: [usize; 3],
    index: usize,
}

impl WorkItem {
    /// Its place in the grid.
    #[inline]
    pub fn global_id(&self, dimension: usize) -> usize {
        self.origin[dimension] + self.local[dimension]
    }

    /// Its place in its workgroup.
    #[inline]
    pub fn local_id(&self, dimension: usize) -> usize {
        self.local[dimension]
    }

    /// How many work-items of its workgroup come before it.
    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }
}
