//! The shape of a launch, and its options.

use aql_packets::{Header, PacketType, Scope};

/// How many work-items a launch has, and how they are grouped.
///
/// Sizes are in work-items, not workgroups. A grid need not be a multiple of its workgroup: the
/// last workgroup of a dimension is then partial. A workgroup larger than the grid is cut down to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    pub(super) dimensions: u16,
    pub(super) items: [usize; 3],
    pub(super) workgroup: [usize; 3],
}

impl Grid {
    /// One work-item.
    pub const SINGLE: Self = Self::linear(1, 1);

    /// `items` work-items in one dimension, in workgroups of `workgroup`.
    pub const fn linear(items: usize, workgroup: usize) -> Self {
        Self::new([items], [workgroup])
    }

    /// A grid of one, two or three dimensions.
    pub const fn new<const N: usize>(items: [usize; N], workgroup: [usize; N]) -> Self {
        const { assert!(1 <= N && N <= 3, "a grid has one to three dimensions") };
        let mut grid = Self {
            dimensions: N as u16,
            items: [1; 3],
            workgroup: [1; 3],
        };
        let mut axis = 0;
        while axis < N {
            grid.items[axis] = items[axis];
            grid.workgroup[axis] = workgroup[axis];
            axis += 1;
        }
        grid
    }

    /// The work-items along each axis; 1 along unused ones.
    pub const fn items(&self) -> [usize; 3] {
        self.items
    }

    /// A workgroup's work-items along each axis; 1 along unused ones.
    pub const fn workgroup(&self) -> [usize; 3] {
        self.workgroup
    }
}

/// A [`Grid`] with options. Wherever one is taken, a bare grid gives the safe defaults: in order,
/// and fenced against the whole system.
///
/// ```
/// use aql::{Grid, Launch, Scope};
///
/// let step = Launch::new(Grid::linear(4096, 256)).group_memory(1024).fences(Scope::Agent);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Launch {
    pub(super) grid: Grid,
    pub(super) header: Header,
    pub(super) group_memory: u32,
}

impl Launch {
    /// `grid` with the defaults.
    pub const fn new(grid: Grid) -> Self {
        Self {
            grid,
            header: Header::new(PacketType::KernelDispatch),
            group_memory: 0,
        }
    }

    /// Gives each workgroup `bytes` of group memory, after the kernel's own.
    pub const fn group_memory(mut self, bytes: u32) -> Self {
        self.group_memory = bytes;
        self
    }

    /// With `false`, lets the launch overlap earlier ones on its queue, even ones that use the same
    /// buffers.
    pub const fn barrier(mut self, barrier: bool) -> Self {
        self.header = self.header.with_barrier(barrier);
        self
    }

    /// Whose writes the kernel is sure to see. The host's and a copy's need [`Scope::System`].
    ///
    /// A queue widens this where the kernel would not otherwise see its own arguments.
    pub const fn acquire(mut self, scope: Scope) -> Self {
        self.header = self.header.with_acquire(scope);
        self
    }

    /// Who is sure to see the kernel's writes. The host and a copy need [`Scope::System`].
    pub const fn release(mut self, scope: Scope) -> Self {
        self.header = self.header.with_release(scope);
        self
    }

    /// Sets both [`acquire`](Self::acquire) and [`release`](Self::release).
    pub const fn fences(self, scope: Scope) -> Self {
        self.acquire(scope).release(scope)
    }
}

impl From<Grid> for Launch {
    #[inline(always)]
    fn from(grid: Grid) -> Self {
        Self::new(grid)
    }
}
