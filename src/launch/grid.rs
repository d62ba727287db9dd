//! The shape of a launch, and its options.

use aql_packets::{Header, PacketType, Scope};

/// How many work-items a launch has, and how they are grouped.
///
/// | Constructor | Takes | Work-items that run |
/// |---|---|---|
/// | [`blocks`](Self::blocks) | workgroups, as `<<<count, size>>>` does | `count * size` |
/// | [`covering`](Self::covering) | work-items | those, rounded up to whole workgroups |
/// | [`linear`](Self::linear), [`new`](Self::new) | work-items | exactly those |
///
/// Use the first two for HIP, CUDA and Triton kernels.
///
/// # Ragged grids
///
/// A grid that is not a multiple of its workgroup is *ragged*. The work-items beyond it do not run,
/// so the last workgroup is partial, and a workgroup larger than the grid is cut down to it.
///
/// A kernel that [assumes whole workgroups](crate::Kernel::assumes_whole_workgroups) sees every
/// workgroup as whole, and their number rounded up. That is right if each work-item handles only the
/// element of its own index, or if the grid is one workgroup that was cut down. Otherwise, as in a
/// grid-stride loop over more elements than the grid has, those of the missing work-items are left
/// out. The launch is refused if such a kernel has group memory or a required workgroup size; on
/// NVIDIA, also if it exchanges values within a warp or came as machine code.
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

    /// `count` workgroups of `size` work-items in one dimension: HIP's and CUDA's `<<<count, size>>>`.
    ///
    /// ```
    /// assert_eq!(aql::Grid::blocks(4, 256).items(), [1024, 1, 1]);
    /// ```
    pub const fn blocks(count: usize, size: usize) -> Self {
        Self::linear(count.saturating_mul(size), size)
    }

    /// The fewest whole workgroups that cover `items`, in one to three dimensions. The kernel must
    /// check its own bounds.
    ///
    /// ```
    /// use aql::Grid;
    ///
    /// assert_eq!(Grid::covering([1000], [256]), Grid::blocks(4, 256));
    /// assert_eq!(Grid::covering([100, 30], [16, 16]).items(), [112, 32, 1]);
    /// ```
    pub const fn covering<const N: usize>(mut items: [usize; N], workgroup: [usize; N]) -> Self {
        let mut axis = 0;
        while axis < N {
            // This fails for a workgroup of 0 or on overflow, and the launch then refuses those sizes.
            if let Some(whole) = items[axis].checked_next_multiple_of(workgroup[axis]) {
                items[axis] = whole;
            }
            axis += 1;
        }
        Self::new(items, workgroup)
    }

    /// A grid of one, two or three dimensions, in work-items.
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

    /// Whether the last workgroup along some axis is partial. No size of the workgroup is 0.
    pub(super) fn is_ragged(&self) -> bool {
        (0..3).any(|axis| !self.items[axis].is_multiple_of(self.workgroup[axis]))
    }

    /// The number of workgroups, and the work-items in each. The grid is checked and not ragged.
    pub(super) fn count_and_size(&self) -> (usize, usize) {
        let size: usize = self.workgroup.iter().product();
        (self.items.iter().product::<usize>() / size, size)
    }

    /// The workgroup, cut down to the grid: HSA forbids a larger one. It has the same work-items.
    #[inline(always)]
    pub(super) fn cut_workgroup(&self) -> [usize; 3] {
        let ([x, y, z], [width, height, depth]) = (self.workgroup, self.items);
        [x.min(width), y.min(height), z.min(depth)]
    }
}

/// A [`Grid`] with options. Wherever one is taken, a bare grid gives the safe defaults: in order,
/// and fenced against the whole system.
///
/// ```
/// use aql::{Agent, Grid, Launch};
///
/// let agent = Agent::best()?;
/// let reduce = agent.load(&aql_kernels::program())?.kernel("reduce_dynamic")?;
/// let (input, mut sums) = (agent.buffer_from(&[1u32; 512])?, agent.buffer::<u32>(2)?);
/// let mut queue = agent.queue()?;
///
/// // In HIP, this is `<<<2, 256, 1024>>>`.
/// let launch = Launch::new(Grid::blocks(2, 256)).group_memory(1024);
/// // The kernel reads 512 elements, and writes a sum for each workgroup.
/// unsafe { queue.launch(&reduce, launch, (&input, &mut sums, 512u32)) }?;
/// assert_eq!(sums.to_vec()?, [256, 256]);
/// # Ok::<(), aql::Error>(())
/// ```
///
/// # Errors
///
/// Making one never fails. The call that takes it gives [`Error::Launch`](crate::Error::Launch) if
/// the grid or an option does not fit the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Launch {
    pub(crate) grid: Grid,
    pub(super) header: Header,
    pub(super) group_memory: u32,
    pub(crate) cooperative: bool,
    pub(super) cluster: Option<[u32; 3]>,
}

impl Launch {
    /// `grid` with the defaults.
    pub const fn new(grid: Grid) -> Self {
        Self {
            grid,
            header: Header::new(PacketType::KernelDispatch),
            group_memory: 0,
            cooperative: false,
            cluster: None,
        }
    }

    /// Gives each workgroup `bytes` of group memory, after the kernel's own.
    pub const fn group_memory(mut self, bytes: u32) -> Self {
        self.group_memory = bytes;
        self
    }

    /// With `true`, lets the kernel synchronise its whole grid, as `hipLaunchCooperativeKernel` and
    /// `cudaLaunchCooperativeKernel` do. The CPU agent cannot.
    ///
    /// The launch is refused unless all of its workgroups
    /// [fit on the GPU at once](crate::Kernel::max_cooperative_workgroups). Two such launches on
    /// different queues may each get a part of the GPU and wait for ever, so order them.
    pub const fn cooperative(mut self, cooperative: bool) -> Self {
        self.cooperative = cooperative;
        self
    }

    /// Runs the workgroups in clusters of `size` along each axis, which share their group memory.
    /// Only NVIDIA GPUs from Hopper on have them. A kernel that was compiled for one size of cluster
    /// gets it unasked.
    pub const fn cluster(mut self, size: [u32; 3]) -> Self {
        self.cluster = Some(size);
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
