//! Whether a launch's grid and arguments fit its kernel.

use super::Kernel;
use crate::backend::{Cooperation, Workgroups};
use crate::error::{LaunchProblem, Result};
use crate::kinds::Parameter;
use crate::launch::arguments::Value;
use crate::launch::{Arguments, Grid, Launch};
use crate::runtime::AgentId;
use aql_packets::{DeviceAddress, KernelDispatch};

impl Kernel {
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
        self.check_launch(launch)
    }

    /// The part of [`check`](Self::check) that is about `launch`.
    #[inline(always)]
    pub(crate) fn check_launch(&self, launch: Launch) -> Result<KernelDispatch> {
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
    pub(crate) fn check_packed(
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
}
