//! A loaded kernel: checking a launch against it, and laying out its arguments.

use super::arguments::{Value, for_each};
use super::{Arguments, Grid, Launch};
use crate::backend::hidden::Shape;
use crate::backend::{Cooperation, KernelSpec, Workgroups};
use crate::error::{Cause, Error, LaunchProblem, Result};
use crate::kinds::Parameter;
use crate::runtime::{AgentId, Handle, Label};
use aql_packets::{DeviceAddress, Header, KernelDispatch};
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
    /// OpenCL C 1.2 are. See [ragged grids](Grid#ragged-grids). AMD's code object version 4 does not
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

    #[inline(always)]
    pub(crate) fn code(&self) -> &Handle {
        &self.0.code
    }

    #[inline(always)]
    pub(crate) fn label(&self) -> Label {
        self.0.label
    }

    /// Checks all that does not depend on the queue, and returns the packet, less its addresses.
    #[inline(always)]
    pub(crate) fn check(
        &self,
        agent: AgentId,
        launch: Launch,
        arguments: &impl Arguments,
    ) -> Result<KernelDispatch> {
        if self.0.agent != agent {
            return Err(self.refuse(LaunchProblem::ForeignKernel));
        }
        self.check_arguments(arguments)?;
        self.check_shape(launch)
            .map_err(|problem| self.refuse(problem))
    }

    #[inline(always)]
    fn check_shape(&self, launch: Launch) -> Result<KernelDispatch, LaunchProblem> {
        let (spec, grid) = (&self.0.spec, launch.grid);
        // Once the sizes are in range, their product shows whether any is 0.
        let [width, height, depth] = grid.items;
        if width | height | depth > u32::MAX as usize
            || matches!((width * height).checked_mul(depth), None | Some(0))
        {
            return Err(LaunchProblem::Grid);
        }
        let ([x, y, z], limit) = (grid.workgroup, spec.max_workgroup_size);
        if x | y | z > u16::MAX.into() || !(1..=limit as usize).contains(&(x * y * z)) {
            return Err(LaunchProblem::Workgroup { limit });
        }
        let needed = u64::from(spec.group_size) + u64::from(launch.group_memory);
        let (workgroup, mut options) = (grid.cut_workgroup(), 0);
        if launch.cluster.is_some() && spec.rules.is_none() {
            let reason = "only NVIDIA GPUs have clusters";
            return Err(LaunchProblem::Cluster { reason });
        }
        if self.0.has_grid_rules {
            self.check_grid_rules(grid, needed != 0)?;
            if let Some(rules) = &spec.rules {
                // The rules for whole workgroups go by the size that was asked for.
                let judged = match self.assumes_whole_workgroups() {
                    true => grid.workgroup,
                    false => workgroup,
                };
                let [items, workgroup] =
                    [grid.items, judged].map(|[x, y, z]| [x as u32, y as u32, z as u32]);
                options = rules.options(items, workgroup, launch.cluster, launch.cooperative)?;
            }
        }
        let limit = self.0.group_limit;
        if needed > limit.into() {
            return Err(LaunchProblem::GroupMemory { needed, limit });
        }
        if launch.cooperative {
            self.check_residency(grid, launch.group_memory)?;
        }
        let [x, y, z] = workgroup;
        Ok(KernelDispatch {
            header: launch.header,
            dimensions: grid.dimensions,
            workgroup: [x as u16, y as u16, z as u16],
            reserved0: 0,
            grid: [width as u32, height as u32, depth as u32],
            private_size: spec.private_size,
            group_size: needed as u32,
            kernel_object: spec.object,
            kernarg: DeviceAddress::NULL,
            reserved1: options,
            completion: DeviceAddress::NULL,
        })
    }

    /// Checks that a resident queue can run `packet`, which is this kernel's.
    #[inline(always)]
    pub(crate) fn check_resident(&self, packet: KernelDispatch) -> Result<()> {
        match &self.0.spec.rules {
            Some(rules) => (rules.check_resident(packet)).map_err(|problem| self.refuse(problem)),
            None => Ok(()),
        }
    }

    /// Checks that the workgroups of `grid`, whose sizes are in range, can wait for each other.
    fn check_residency(&self, grid: Grid, group_memory: u32) -> Result<(), LaunchProblem> {
        let spec = &self.0.spec;
        if let (Cooperation::Refused(reason), None) = (spec.cooperation, &spec.rules) {
            return Err(LaunchProblem::NotCooperative { reason });
        } else if grid.is_ragged() {
            return Err(LaunchProblem::RaggedGrid);
        }
        let (workgroups, size) = grid.count_and_size();
        let limit = self.max_cooperative_workgroups(size as u32, group_memory);
        if workgroups > limit as usize {
            return Err(LaunchProblem::NotResident { workgroups, limit });
        }
        Ok(())
    }

    /// Checks what only some kernels ask of a grid, whose sizes are known to be in range.
    #[inline(always)]
    fn check_grid_rules(&self, grid: Grid, has_group_memory: bool) -> Result<(), LaunchProblem> {
        let (spec, [x, y, z]) = (&self.0.spec, grid.workgroup);
        let most = usize::from(u16::MAX);
        if spec.short_group_ids && (grid.items[1] > most * y || grid.items[2] > most * z) {
            return Err(LaunchProblem::Grid);
        }
        let whole = spec.workgroups == Workgroups::Whole;
        if let Some(required) = spec.required_workgroup {
            if required != [x as u32, y as u32, z as u32] {
                return Err(LaunchProblem::RequiredWorkgroup { required });
            }
            if grid.cut_workgroup() != grid.workgroup || whole && grid.is_ragged() {
                return Err(LaunchProblem::CutWorkgroup { required });
            }
        }
        if whole && has_group_memory && grid.is_ragged() {
            return Err(LaunchProblem::RaggedGrid);
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn check_arguments(&self, arguments: &impl Arguments) -> Result<()> {
        let (parameters, agent) = (self.parameters(), self.0.agent);
        let (mut position, mut given) = (0, 0);
        let checked = arguments.visit(
            #[inline(always)]
            |part| {
                let index = position;
                position += 1;
                if part
                    .touches
                    .is_some_and(|(buffer, _)| !buffer.reachable_from(agent))
                {
                    return Err(LaunchProblem::ForeignBuffer { index });
                }
                let size = match part.value {
                    Value::Bytes(bytes) => bytes.len(),
                    Value::Address(_) => size_of::<DeviceAddress>(),
                    Value::Nothing => return Ok(()),
                    Value::Packed(bytes) => return self.check_packed(bytes, &mut given),
                };
                given += 1;
                match parameters.get(given - 1) {
                    Some(&Parameter { size: expected, .. }) if expected as usize != size => {
                        let given = size;
                        Err(LaunchProblem::ArgumentSize {
                            index,
                            expected,
                            given,
                        })
                    }
                    _ => Ok(()),
                }
            },
        );
        let expected = parameters.len();
        match checked {
            Ok(()) if given == expected => Ok(()),
            Ok(()) => Err(self.refuse(LaunchProblem::ArgumentCount { expected, given })),
            Err(problem) => Err(self.refuse(problem)),
        }
    }

    /// Packed arguments stand for every parameter. They may end in a C struct's padding.
    #[inline(always)]
    fn check_packed(
        &self,
        bytes: &[u8],
        parameters_given: &mut usize,
    ) -> Result<(), LaunchProblem> {
        let (expected, given) = (self.0.packed_size, bytes.len());
        if *parameters_given != 0 || !(expected..=expected.next_multiple_of(8)).contains(&given) {
            return Err(LaunchProblem::PackedSize { expected, given });
        }
        *parameters_given = self.parameters().len();
        Ok(())
    }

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
    pub(super) fn packs_at(&self, align: usize) -> bool {
        let KernelSpec {
            argument_align,
            hidden,
            ..
        } = &self.0.spec;
        *argument_align as usize <= align && hidden.as_ref().is_none_or(|h| !h.depends_on_place())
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
