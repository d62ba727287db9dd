//! Programs and kernels on an NVIDIA GPU.

use super::memory::offset;
use crate::backend::{Code, Global, Image, KernelSpec, LaunchRules, Memory, Workgroups};
use crate::error::{Cause, LaunchProblem, Result};
use crate::kinds::Parameter;
use aql_cuda::{DeviceInfo, DeviceMemory, Kernel, Ragged};
use aql_packets::{DeviceAddress, KernelDispatch};

const DEEPEST_WORKGROUP: u32 = 64;
const LARGEST_CLUSTER: u32 = 16;
/// The first compute capability with clusters.
const CLUSTERS: u32 = 90;

pub(super) fn describe(program: aql_cuda::Program, gpu: &DeviceInfo) -> Code {
    let kernels = program.kernels().iter();
    let globals = program.globals().map(|(name, memory)| Global {
        name: name.into(),
        address: memory.address(),
        size: memory.size(),
        writable: true,
    });
    Code {
        copies: Vec::new(),
        kernels: kernels
            .map(|kernel| (kernel.name().into(), spec(kernel, gpu)))
            .collect(),
        globals: globals.collect(),
        image: Box::new(program),
    }
}

fn spec(kernel: &Kernel, gpu: &DeviceInfo) -> Result<KernelSpec, Cause> {
    if let Some(problem) = kernel.problem() {
        return Err(Cause::new(problem.clone()));
    }
    let parameters = kernel.parameters().iter();
    Ok(KernelSpec {
        object: kernel.object(),
        parameters: parameters
            .map(|bytes| Parameter::new(bytes.start, bytes.len() as u32))
            .collect(),
        argument_size: kernel.argument_size(),
        group_size: kernel.group_size(),
        max_workgroup_size: kernel.max_workgroup_size(),
        required_workgroup: kernel.required_workgroup_size(),
        workgroups: match kernel.ragged() {
            Ragged::Expected => Workgroups::MayBePartial,
            _ => Workgroups::Whole,
        },
        short_group_ids: true,
        may_use_globals: kernel.may_use_globals(),
        rules: Some(Box::new(Rules {
            kernel: kernel.clone(),
            has_clusters: gpu.capability >= CLUSTERS,
        })),
        ..KernelSpec::default()
    })
}

#[derive(Debug)]
struct Rules {
    kernel: Kernel,
    has_clusters: bool,
}

impl Rules {
    /// Checks the clusters of a launch of `groups` workgroups.
    fn check_cluster(&self, size: [u32; 3], groups: [u32; 3]) -> Result<(), &'static str> {
        let members = size.into_iter().fold(1, u32::saturating_mul);
        if !self.has_clusters {
            Err("this GPU has none")
        } else if self
            .kernel
            .required_cluster_size()
            .is_some_and(|own| own != size)
        {
            Err("the kernel was compiled for another size")
        } else if !(1..=LARGEST_CLUSTER).contains(&members) {
            Err("a cluster has 1 to 16 workgroups")
        } else if (0..3).any(|axis| !groups[axis].is_multiple_of(size[axis])) {
            Err("the workgroups along each axis must make whole clusters")
        } else {
            Ok(())
        }
    }
}

impl LaunchRules for Rules {
    fn options(
        &self,
        items: [u32; 3],
        workgroup: [u32; 3],
        cluster: Option<[u32; 3]>,
        cooperative: bool,
    ) -> Result<u64, LaunchProblem> {
        let is_ragged = || (0..3).any(|axis| !items[axis].is_multiple_of(workgroup[axis]));
        if workgroup[2] > DEEPEST_WORKGROUP {
            return Err(LaunchProblem::WorkgroupDepth {
                limit: DEEPEST_WORKGROUP,
            });
        } else if items[0] > i32::MAX as u32 {
            // CUDA's limit, and the most whose work-items all have an index of 32 bits.
            let limit = ((1 << 32) / u64::from(workgroup[0])).min(i32::MAX as u64) as u32;
            if items[0].div_ceil(workgroup[0]) > limit {
                return Err(LaunchProblem::Workgroups { limit });
            }
        }
        if self.kernel.ragged() == Ragged::Refused && is_ragged() {
            return Err(LaunchProblem::RaggedGrid);
        }
        if let Some(size) = cluster.or(self.kernel.required_cluster_size()) {
            let groups = [0, 1, 2].map(|axis| items[axis].div_ceil(workgroup[axis]));
            (self.check_cluster(size, groups))
                .map_err(|reason| LaunchProblem::Cluster { reason })?;
        }
        let [x, y, z] = cluster.unwrap_or_default().map(|size| size as u8);
        Ok(u32::from_le_bytes([x, y, z, cooperative.into()]).into())
    }

    fn max_cooperative_workgroups(&self, size: u32, group_memory: u32) -> u32 {
        self.kernel.max_cooperative_workgroups(size, group_memory)
    }

    fn check_resident(&self, packet: KernelDispatch) -> Result<(), LaunchProblem> {
        (self.kernel.check_resident(&packet))
            .map_err(|reason| LaunchProblem::NeedsDefaultQueue { reason })?;
        match self.kernel.is_prepared() {
            true => Ok(()),
            false => Err(LaunchProblem::Unprepared),
        }
    }
}

impl Image for aql_cuda::Program {
    unsafe fn read(&self, from: DeviceAddress, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise holds for the variable too.
        variable(self, from).map_or(Ok(()), |memory| unsafe { Memory::read(memory, from, to) })
    }

    unsafe fn write(&self, to: DeviceAddress, from: &[u8]) -> Result<()> {
        // SAFETY: as in `read`.
        variable(self, to).map_or(Ok(()), |memory| unsafe { Memory::write(memory, to, from) })
    }
}

/// The variable that `address` is in; none only for an empty access at the end of one.
fn variable(program: &aql_cuda::Program, address: DeviceAddress) -> Option<&DeviceMemory> {
    let mut variables = program.globals().map(|(_, memory)| memory);
    variables.find(|memory| offset(memory, address) < memory.size())
}
