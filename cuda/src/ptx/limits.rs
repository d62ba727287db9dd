//! What fits in the resident block. device/layout.h has the same numbers.

use aql_packets::KernelDispatch;

/// Why something cannot run on a resident queue: a clause about the kernel, as in "it uses `x`".
pub(crate) type Reason = &'static str;

pub(crate) const THREADS: u32 = 1024;
/// What the register file leaves for each of the [`THREADS`].
pub(crate) const REGISTERS: u32 = 64;
pub(crate) const GROUP_BYTES: u32 = 32 << 10;
/// Each workgroup's memory starts at a multiple of this, as a block's does.
pub(crate) const GROUP_ALIGN: u32 = 1024;
const GROUP_BARRIERS: u128 = 15;
pub(super) const ARGUMENT_BYTES: u32 = 256;

/// What a kernel asks of the block, whatever its grid.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Needs {
    pub(super) argument_bytes: u32,
    /// Its own group memory as the driver counts it, and so as a packet does.
    pub(super) counted_bytes: u32,
    /// The same, as it is laid out here.
    pub(super) own_bytes: u32,
    pub(super) synchronises: bool,
}

impl Needs {
    /// Checks that all workgroups of `dispatch` can run at once, as kernels whose workgroups wait
    /// for each other need. `plan_dispatch` in device/job.h decides the same.
    pub(crate) fn check(self, dispatch: &KernelDispatch) -> Result<(), Reason> {
        let sizes = dispatch.workgroup.map(u32::from);
        let along = |axis: usize| u128::from(dispatch.grid[axis].div_ceil(sizes[axis].max(1)));
        let groups: u128 = (0..3).map(along).product();
        let team = sizes
            .map(u128::from)
            .iter()
            .product::<u128>()
            .next_multiple_of(32);
        let added = dispatch.group_size.saturating_sub(self.counted_bytes);
        let bytes =
            (u128::from(added) + u128::from(self.own_bytes)).next_multiple_of(GROUP_ALIGN.into());
        if dispatch.reserved1 != 0 {
            Err("it is launched cooperatively or in clusters")
        } else if groups.saturating_mul(team) > THREADS.into() {
            Err("its workgroups, each rounded up to 32, have more than 1024 work-items in all")
        } else if groups * bytes > GROUP_BYTES.into() {
            Err(
                "its workgroups, each rounded up to 1 KiB, have more than 32 KiB of group memory in all",
            )
        } else if self.synchronises && groups > GROUP_BARRIERS {
            Err("it has a barrier, and more than 15 workgroups")
        } else {
            Ok(())
        }
    }
}
