//! A loaded kernel, and what it needs of a queue.

mod block;
mod checks;

use super::{Arguments, Launch};
use crate::backend::{Cooperation, KernelSpec, Workgroups};
use crate::error::{Cause, Error, LaunchProblem, Result};
use crate::kinds::Parameter;
use crate::runtime::{AgentId, Handle, Label};
use aql_packets::{DeviceAddress, KernelDispatch};
use std::fmt;
use std::sync::Arc;

/// The most argument bytes that a kernel may take, hidden ones included.
const MAX_ARGUMENT_SIZE: u32 = 64 * 1024;

/// What a queue must have been set up for before it can run a kernel.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    pub(crate) argument_size: u32,
    /// Bytes of scratch for each work-item, counted as if waves had 64.
    pub(crate) private_size: u32,
    /// [`Kernel::scratch_waves`] of a launch. It is checked separately, because `prepare` cannot add waves.
    pub(crate) scratch_waves: u32,
    /// The agent's count of loaded programs when this code was loaded.
    pub(crate) code_epoch: u64,
}

impl Needs {
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            argument_size: self.argument_size.max(other.argument_size),
            private_size: self.private_size.max(other.private_size),
            scratch_waves: self.scratch_waves.max(other.scratch_waves),
            code_epoch: self.code_epoch.max(other.code_epoch),
        }
    }
}

/// A kernel of a loaded [`Module`](crate::Module), whose code it keeps loaded. Clones are cheap.
#[derive(Clone)]
pub struct Kernel(Arc<Loaded>);

struct Loaded {
    spec: KernelSpec,
    agent: AgentId,
    code: Handle,
    code_epoch: u64,
    /// Where the last parameter ends.
    packed_size: usize,
    group_limit: u32,
    /// What it needs of a queue, as [`Needs::private_size`].
    scratch_size: u32,
    /// Whether [`Kernel::check_grid_rules`] has anything to check.
    has_grid_rules: bool,
    has_hidden_part: bool,
    label: Label,
    name: Arc<str>,
}

impl Kernel {
    pub(crate) fn new(
        name: Arc<str>,
        mut spec: KernelSpec,
        code: &Handle,
        code_epoch: u64,
    ) -> Result<Self, Cause> {
        let ends = spec
            .parameters
            .iter()
            .map(|p| p.offset.saturating_add(p.size));
        let packed_size = ends.max().unwrap_or(0);
        spec.argument_size = spec.argument_size.max(packed_size);
        if spec.argument_size > MAX_ARGUMENT_SIZE {
            let size = spec.argument_size;
            return Err(Cause::new(format!(
                "`{name}` takes {size} bytes of arguments, and the limit is {MAX_ARGUMENT_SIZE}"
            )));
        }
        let limits = code.agent().limits();
        spec.max_workgroup_size = spec.max_workgroup_size.min(limits.workgroup_size);
        Ok(Self(Arc::new(Loaded {
            has_grid_rules: spec.short_group_ids
                || spec.rules.is_some()
                || spec.required_workgroup.is_some()
                || spec.workgroups != Workgroups::MayBePartial,
            has_hidden_part: spec.argument_size > packed_size || spec.hidden.is_some(),
            scratch_size: spec.private_size.div_ceil(1 + u32::from(spec.half_waves)),
            spec,
            agent: code.agent().id(),
            code: code.clone(),
            code_epoch,
            packed_size: packed_size as usize,
            group_limit: limits.group_memory,
            label: Label::of(&name),
            name,
        })))
    }

    /// Its name, as [`Module::kernel_names`](crate::Module::kernel_names) has it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The kernel's own parameters, in order.
    pub fn parameters(&self) -> &[Parameter] {
        &self.0.spec.parameters
    }

    /// The bytes in its argument block, hidden arguments included.
    #[inline(always)]
    pub fn argument_size(&self) -> usize {
        self.0.spec.argument_size as usize
    }

    /// The alignment that its argument block needs: a power of two from 16 to 256.
    pub fn argument_align(&self) -> usize {
        self.0.spec.argument_align.next_power_of_two().max(16) as usize
    }

    /// What a dispatch packet names it by, as `kernel_object`.
    pub fn object(&self) -> DeviceAddress {
        self.0.spec.object
    }

    /// The bytes of group memory that it always takes. A launch's own come after them.
    pub fn group_size(&self) -> u32 {
        self.0.spec.group_size
    }

    /// The bytes of private memory that each work-item takes.
    pub fn private_size(&self) -> u32 {
        self.0.spec.private_size
    }

    /// Whether it expects [`Launch::group_memory`]. This is a hint: where an AMD kernel's metadata is
    /// silent, as Triton's is, it is read off the machine code. Other agents give `false`.
    pub fn uses_dynamic_group_memory(&self) -> bool {
        self.0.spec.uses_dynamic_group_memory
    }

    /// Whether its need of stack is unknown, because it recurses or calls through a pointer, so that
    /// it depends on [`Program::stack_size`](crate::Program::stack_size). Only AMD kernels say.
    pub fn uses_dynamic_stack(&self) -> bool {
        self.0.spec.uses_dynamic_stack
    }

    /// The most work-items that its workgroups may have.
    pub fn max_workgroup_size(&self) -> u32 {
        self.0.spec.max_workgroup_size
    }

    /// The only workgroup size that it runs with, if it was compiled for one.
    pub fn required_workgroup_size(&self) -> Option<[u32; 3]> {
        self.0.spec.required_workgroup
    }

    /// Whether it was compiled on the assumption that every workgroup is whole, as HIP, CUDA and
    /// OpenCL C 1.2 are. See [ragged grids](crate::Grid#ragged-grids). AMD's code object version 4 does not
    /// record this, and gives `false`.
    pub fn assumes_whole_workgroups(&self) -> bool {
        self.0.spec.workgroups != Workgroups::MayBePartial
    }

    /// The most workgroups that a [cooperative](Launch::cooperative) launch may have, if each has
    /// `size` work-items and the launch adds `group_memory` bytes. It is 0 where there can be none.
    ///
    /// For a kernel with private memory, the queue's
    /// [scratch budget](crate::QueueBuilder::scratch_budget) must also allow that many waves.
    pub fn max_cooperative_workgroups(&self, size: u32, group_memory: u32) -> u32 {
        if let Some(rules) = &self.0.spec.rules {
            return rules.max_cooperative_workgroups(size, group_memory);
        }
        match self.0.spec.cooperation {
            Cooperation::Within(room) => {
                room.workgroups(size, self.group_size().saturating_add(group_memory))
            }
            Cooperation::Refused(_) => 0,
        }
    }

    /// Checks a launch, lays out its arguments in `block` and returns its packet, for raw
    /// submission. The caller sets `kernarg` to where the device sees `block`, which must be
    /// [aligned](Self::argument_align), and keeps this kernel until the packet has completed.
    ///
    /// Nothing is tracked, a hidden pointer to the queue is left null, and a cooperative launch is
    /// refused.
    ///
    /// ```
    /// # use aql::{Agent, Grid, Null};
    /// let fill = Agent::best()?.load(&aql_kernels::program())?.kernel("fill")?;
    /// let mut block = vec![0; fill.argument_size()];
    /// let packet = fill.packet(Grid::blocks(4, 64), (Null, 7u32, 0u32), &mut block)?;
    /// assert_eq!((packet.grid, block[8]), ([256, 1, 1], 7));
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Launch`] if the launch or the arguments do not fit the kernel, and
    /// [`Error::OutOfRange`] if `block` is shorter than [`argument_size`](Self::argument_size).
    pub fn packet(
        &self,
        launch: impl Into<Launch>,
        arguments: impl Arguments,
        block: &mut [u8],
    ) -> Result<KernelDispatch> {
        let launch = launch.into();
        if launch.cooperative {
            let reason = "a raw packet's arguments have no address yet";
            return Err(self.refuse(LaunchProblem::NotCooperative { reason }));
        }
        let packet = self.check(self.0.agent, launch, &arguments)?;
        let range = crate::memory::checked_range(..self.argument_size(), block.len())?;
        let block = &mut block[range];
        self.write_parameters(block, &arguments);
        self.write_hidden(block, launch);
        Ok(packet)
    }

    /// Starts the host services that it lists. No launch may come before this.
    pub(crate) fn start_services(&self) -> Result<()> {
        match &self.0.spec.hidden {
            Some(hidden) if hidden.services.is_some() => {
                self.0.code.agent().backend()?;
                hidden.start_services()
            }
            _ => Ok(()),
        }
    }

    /// Refuses a kernel with more private memory than any queue of its agent can provide.
    pub(crate) fn check_private_size(&self) -> Result<()> {
        let (needed, limit) = (
            self.private_size(),
            self.0.code.agent().limits().private_memory,
        );
        let limit = limit << u32::from(self.0.spec.half_waves);
        if needed > limit {
            return Err(self.refuse(LaunchProblem::PrivateMemory { needed, limit }));
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn needs(&self) -> Needs {
        Needs {
            argument_size: self.0.spec.argument_size,
            private_size: self.0.scratch_size,
            scratch_waves: 0,
            code_epoch: self.0.code_epoch,
        }
    }

    /// What a checked `launch` that is recorded now will need of its queue.
    pub(crate) fn needs_for(&self, launch: Launch) -> Needs {
        Needs {
            scratch_waves: self.scratch_waves(launch),
            ..self.needs()
        }
    }

    /// How many waves of each shader engine must have scratch at once, for a checked `launch`.
    #[inline(always)]
    pub(crate) fn scratch_waves(&self, launch: Launch) -> u32 {
        if self.0.scratch_size == 0 {
            return 0;
        }
        let size = launch.grid.cut_workgroup().iter().product::<usize>() as u32;
        match &self.0.spec.cooperation {
            Cooperation::Within(room) if launch.cooperative => {
                room.scratch_waves(launch.grid.count_and_size().0 as u32, size)
            }
            _ if self.0.spec.half_waves => size.div_ceil(32),
            _ => size.div_ceil(64),
        }
    }

    /// Whether it may reach something that its arguments do not name.
    pub(crate) fn may_use_globals(&self) -> bool {
        self.0.spec.may_use_globals
    }

    #[inline(always)]
    pub(crate) fn code(&self) -> &Handle {
        &self.0.code
    }

    #[inline(always)]
    pub(crate) fn label(&self) -> Label {
        self.0.label
    }

    #[cold]
    pub(crate) fn refuse(&self, problem: LaunchProblem) -> Error {
        let kernel = self.0.name.clone();
        Error::Launch { kernel, problem }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel")
            .field(&self.0.name)
            .field(&self.0.spec)
            .finish()
    }
}
