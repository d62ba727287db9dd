//! Describing an AMD kernel to the library: its arguments, its limits and its needs of the host.

use super::residency;
use super::services::{HostServices, Listed, Printer};
use super::symbols::intern;
use crate::backend::hidden::{GRID_RECORD_SIZE, GridRecord};
use crate::backend::{Cooperation, Hidden, KernelSpec, Workgroups};
use crate::error::Cause;
use crate::kinds::Parameter;
use crate::program::Program;
use aql_codeobj::{self as codeobj, CodeObject, HostService, Kernel};
use aql_kfd::{Feature, Gpu};
use aql_packets::{DeviceAddress, Scope};
use std::cell::OnceCell;
use std::sync::Arc;

/// The bytes of stack that HIP gives a work-item by default.
const DEFAULT_STACK_SIZE: u32 = 1024;
/// The alignment of the library's argument blocks.
const ARGUMENT_ALIGN: u32 = 256;

const WAIVER: &str = "if it never does, use `Program::assume_no_host_services`";

/// What the kernels of one program share.
pub(super) struct Loader<'a> {
    gpu: &'static Gpu,
    services: &'a Arc<HostServices>,
    program: &'a Program<'a>,
    /// Why kernels cannot use atomics on host memory, once that has been asked.
    no_atomics: OnceCell<Option<&'static str>>,
}

impl<'a> Loader<'a> {
    pub(super) fn new(
        gpu: &'static Gpu,
        services: &'a Arc<HostServices>,
        program: &'a Program<'a>,
    ) -> Self {
        Self {
            gpu,
            services,
            program,
            no_atomics: OnceCell::new(),
        }
    }

    /// Describes `kernel` of `object`, which is loaded at `base`, or says why it cannot run.
    pub(super) fn describe(
        &self,
        object: &CodeObject,
        printer: &Arc<Printer>,
        kernel: &Kernel,
        base: DeviceAddress,
    ) -> Result<KernelSpec, Cause> {
        if let Some(obstacle) = self.obstacle(object, printer, kernel) {
            return Err(Cause::new(format!("`{}` {obstacle}", kernel.name())));
        }
        let gfx12 = self.gpu.node().target().version().0 == 12;
        let stack = match kernel.uses_dynamic_stack() {
            true => self.program.stack_size.unwrap_or(DEFAULT_STACK_SIZE),
            false => 0,
        };
        let private_size = kernel.private_size().saturating_add(stack);
        let parameters = kernel.parameters().iter().map(|parameter| Parameter {
            kind: Some(parameter.kind()),
            name: parameter.name().map(intern),
            ..Parameter::new(parameter.offset(), parameter.size())
        });
        let hidden = self.hidden(printer, kernel);
        let record_end =
            (hidden.grid_record).map(|record| record.offset.saturating_add(GRID_RECORD_SIZE));
        Ok(KernelSpec {
            rules: None,
            object: base.offset(kernel.descriptor_offset()),
            parameters: parameters.collect(),
            argument_align: kernel.kernarg_align(),
            argument_size: record_end.unwrap_or(kernel.kernarg_size()),
            hidden: (!kernel.hidden_arguments().is_empty()).then_some(hidden),
            group_size: kernel.group_size(),
            uses_dynamic_group_memory: object.uses_dynamic_group_memory(kernel),
            uses_dynamic_stack: kernel.uses_dynamic_stack(),
            may_use_globals: object.may_use_globals(kernel)
                || lists(kernel, HostService::Printf)
                || lists(kernel, HostService::Hostcall),
            private_size,
            half_waves: kernel.is_wave32(),
            cooperation: self.cooperation(kernel, private_size),
            max_workgroup_size: kernel.max_workgroup_size(),
            required_workgroup: kernel.required_workgroup_size(),
            workgroups: match kernel.needs_uniform_workgroups() {
                true => Workgroups::Whole,
                false => Workgroups::MayBePartial,
            },
            short_group_ids: gfx12,
            // In some versions of Linux, `gmc_v12_0_get_vm_pte` lets the L2 cache of gfx12 keep even
            // uncached host memory, where the arguments are.
            argument_acquire: Some(if gfx12 { Scope::System } else { Scope::Agent }),
        })
    }

    /// Why `kernel` cannot run here, as words that follow its name.
    fn obstacle(&self, object: &CodeObject, printer: &Printer, kernel: &Kernel) -> Option<String> {
        if kernel.kernarg_align() > ARGUMENT_ALIGN {
            return Some(format!(
                "needs its arguments aligned beyond {ARGUMENT_ALIGN} bytes"
            ));
        } else if lists(kernel, HostService::Constructors) {
            return Some("needs global constructors, a host service that aql lacks".into());
        } else if self.program.assume_no_host_services {
            return None;
        } else if printer.has_colliding_formats && lists(kernel, HostService::Printf) {
            return Some(format!(
                "may use printf, but its code object was linked from files whose printf formats have \
                 colliding ids; compile them as one file or load them apart, or {WAIVER}"
            ));
        }
        let mut atomic_services = [HostService::Hostcall, HostService::Printf].into_iter();
        if let Some(service) = atomic_services.find(|&service| lists(kernel, service))
            && let Some(reason) = self.no_atomics()
        {
            return Some(format!("may use {service}, but {reason}; {WAIVER}"));
        }
        (self.synchronises_by_gws() && object.uses_global_wave_sync(kernel)).then(|| {
            let target = self.gpu.node().target();
            format!(
                "may synchronise its grid, which on {target} takes global wave sync (GWS), and aql does \
                 not set that up; split the kernel where it synchronises, or {WAIVER}"
            )
        })
    }

    fn cooperation(&self, kernel: &Kernel, private_size: u32) -> Cooperation {
        if self.program.assume_no_host_services {
            Cooperation::Refused("it was loaded with `Program::assume_no_host_services`")
        } else if lists(kernel, HostService::MultigridSync)
            && let Some(reason) = self.no_atomics()
        {
            Cooperation::Refused(reason)
        } else {
            Cooperation::Within(residency::of(self.gpu.node(), kernel, private_size))
        }
    }

    fn no_atomics(&self) -> Option<&'static str> {
        *self
            .no_atomics
            .get_or_init(|| self.gpu.lacks(Feature::HostAtomics))
    }

    /// Whether a grid barrier uses the GPU's global wave sync. Later GPUs count arrivals in memory.
    fn synchronises_by_gws(&self) -> bool {
        matches!(self.gpu.node().target().version(), (9, 0, _) | (10, ..))
    }

    fn hidden(&self, printer: &Arc<Printer>, kernel: &Kernel) -> Hidden {
        use codeobj::Hidden::*;
        let [group_aperture, private_aperture] = self.gpu.apertures();
        let withheld = self.program.assume_no_host_services;
        let (mut hidden, mut services) = (Hidden::default(), Vec::new());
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
                Service(service) => services.push((at, service)),
                // Global offsets stay zero.
                _ => {}
            }
        }
        let grid_sync = services
            .iter()
            .find(|(_, service)| *service == HostService::MultigridSync);
        hidden.grid_record = grid_sync
            .filter(|_| !withheld)
            .map(|&(pointer, _)| GridRecord {
                pointer,
                offset: kernel.kernarg_size().saturating_add(7) & !7,
            });
        if !services.is_empty() {
            let (host, printer) = (self.services.clone(), printer.clone());
            hidden.services = Some(Box::new(Listed {
                host,
                printer,
                services,
                withheld,
            }));
        }
        hidden
    }
}

fn lists(kernel: &Kernel, service: HostService) -> bool {
    kernel.host_services().any(|listed| listed == service)
}
