//! Loading code objects on an AMD GPU.

use super::convert;
use super::symbols::{Symbols, intern};
use crate::backend::{Code, Global, Hidden, KernelSpec, Workgroups};
use crate::error::{Cause, Error, Result};
use crate::kinds::Parameter;
use crate::program::Program;
use aql_codeobj::{self as codeobj, CodeObject, HostService, Reader, Target};
use aql_kfd::{Gpu, MemoryKind};
use aql_packets::{DeviceAddress, Scope};

const DEFAULT_STACK_SIZE: u32 = 1024;
/// The alignment of the library's argument blocks.
const ARGUMENT_ALIGN: u32 = 256;

fn refuse(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Program(Cause::new(error))
}

/// A host binary has an object for each source file. They share one allocation.
pub(super) fn load(gpu: &'static Gpu, program: &Program<'_>) -> Result<Code> {
    let objects = select(gpu, program)?;
    // Allocations start on a page, so only a larger alignment needs padding.
    let room = |object: &CodeObject| {
        object
            .image_size()
            .saturating_add(object.image_align() - 4096)
    };
    let size = objects.iter().map(room).fold(0, u64::saturating_add);
    let mut image = gpu
        .allocate(MemoryKind::Code, size as usize)
        .map_err(convert)?;

    let (mut kernels, mut globals) = (Vec::new(), Vec::new());
    let symbols = Symbols::of(&objects);
    let start = image.address().get();
    let mut next = start;
    for object in &objects {
        let base = next.next_multiple_of(object.image_align());
        next = base + object.image_size();
        let bytes = object.image(base).map_err(refuse)?;
        image
            .write((base - start) as usize, &bytes)
            .map_err(convert)?;

        let base = DeviceAddress::new(base);
        let specify = |kernel: &codeobj::Kernel| {
            let name = symbols.kernel_name(object, kernel)?;
            Some((name, spec(gpu, program, object, kernel, base)))
        };
        kernels.extend(object.kernels().iter().filter_map(specify));
        globals.extend(object.globals().iter().map(|global| Global {
            name: symbols.global_name(object, global),
            address: base.offset(global.offset()),
            size: global.size() as usize,
            writable: global.is_writable(),
        }));
    }
    Ok(Code {
        image: Box::new(image),
        kernels,
        globals,
    })
}

/// The objects of the first file made for this very GPU, or else of the first that runs on it.
fn select(gpu: &Gpu, program: &Program<'_>) -> Result<Vec<CodeObject>> {
    let node = gpu.node();
    let (major, minor, stepping) = node.target().version();
    let version = major * 10000 + minor * 100 + stepping;
    let target =
        Target::from_kfd(version, gpu.kfd().xnack(), node.has_sram_ecc()).ok_or_else(|| {
            refuse(format!(
                "no code object is known to run on {}",
                node.target()
            ))
        })?;

    let (mut generic, mut mismatch) = (None, None);
    for file in &program.amdgpu {
        match Reader::new(file).select(target) {
            Ok(objects) if objects[0].target().processor().is_generic() => {
                generic.get_or_insert(objects);
            }
            Ok(objects) => return Ok(objects),
            Err(error @ codeobj::Error::WrongTarget { .. }) => mismatch = Some(refuse(error)),
            Err(error) => return Err(refuse(error)),
        }
    }
    let missing = || refuse(format!("it has no AMDGPU code, which {target} needs"));
    generic.ok_or_else(|| mismatch.unwrap_or_else(missing))
}

fn spec(
    gpu: &Gpu,
    program: &Program<'_>,
    object: &CodeObject,
    kernel: &codeobj::Kernel,
    base: DeviceAddress,
) -> Result<KernelSpec, Cause> {
    let name = kernel.name();
    // A listed argument may go unused, but a constructor that exists is meant to run.
    let waivable = |service| service != HostService::Constructors;
    let needed = |&service: &HostService| !(program.assume_no_host_services && waivable(service));
    if let Some(service) = kernel.host_services().find(needed) {
        let cure = match waivable(service) {
            true => "; if it never uses it, say so with `Program::assume_no_host_services`",
            false => "",
        };
        let lack = format!("`{name}` may need {service}, a host service that aql lacks{cure}");
        return Err(Cause::new(lack));
    }
    if kernel.kernarg_align() > ARGUMENT_ALIGN {
        return Err(Cause::new(format!(
            "`{name}` needs its arguments aligned beyond {ARGUMENT_ALIGN} bytes"
        )));
    }

    let gfx12 = gpu.node().target().version().0 == 12;
    let stack = match kernel.uses_dynamic_stack() {
        true => program.stack_size.unwrap_or(DEFAULT_STACK_SIZE),
        false => 0,
    };
    let parameters = kernel.parameters().iter().map(|parameter| Parameter {
        kind: Some(parameter.kind()),
        name: parameter.name().map(intern),
        ..Parameter::new(parameter.offset(), parameter.size())
    });
    Ok(KernelSpec {
        object: base.offset(kernel.descriptor_offset()),
        parameters: parameters.collect(),
        argument_align: kernel.kernarg_align(),
        argument_size: kernel.kernarg_size(),
        hidden: (!kernel.hidden_arguments().is_empty()).then(|| hidden(gpu, kernel)),
        group_size: kernel.group_size(),
        uses_dynamic_group_memory: object.uses_dynamic_group_memory(kernel),
        uses_dynamic_stack: kernel.uses_dynamic_stack(),
        private_size: kernel.private_size().saturating_add(stack),
        max_workgroup_size: kernel.max_workgroup_size(),
        required_workgroup: kernel.required_workgroup_size(),
        workgroups: match kernel.needs_uniform_workgroups() {
            true => Workgroups::Whole,
            false => Workgroups::MayBePartial,
        },
        short_group_ids: gfx12,
        // Some kernels' `gmc_v12_0_get_vm_pte` lets the L2 cache keep even uncached host memory.
        argument_acquire: Some(if gfx12 { Scope::System } else { Scope::Agent }),
    })
}

fn hidden(gpu: &Gpu, kernel: &codeobj::Kernel) -> Hidden {
    use codeobj::Hidden::*;
    let [group_aperture, private_aperture] = gpu.apertures();
    let mut hidden = Hidden::default();
    for argument in kernel.hidden_arguments() {
        let at = argument.offset();
        match argument.kind() {
            BlockCount(axis) => hidden.block_count[axis] = Some(at),
            GroupSize(axis) => hidden.group_size[axis] = Some(at),
            Remainder(axis) => hidden.remainder[axis] = Some(at),
            GridDimensions => hidden.grid_dims = Some(at),
            DynamicGroupSize => hidden.dynamic_group_size = Some(at),
            QueueAddress => hidden.queue = Some(at),
            SharedBase => hidden.constants.push((at, group_aperture)),
            PrivateBase => hidden.constants.push((at, private_aperture)),
            // Global offsets and the services' addresses stay zero.
            _ => {}
        }
    }
    hidden
}
