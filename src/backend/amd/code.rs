//! Loading code objects on an AMD GPU.

use super::convert;
use super::kernel::Loader;
use super::services::{HostServices, Printer};
use super::symbols::Symbols;
use crate::backend::{self, Code, Global, Image, KernelCopy};
use crate::error::{Cause, Error, Result};
use crate::names::copy_name;
use crate::program::Program;
use aql_codeobj::{self as codeobj, CodeObject, Reader, Target};
use aql_kfd::{self as kfd, Gpu, MemoryKind};
use aql_packets::DeviceAddress;
use std::sync::Arc;

/// A program's image is one allocation.
struct Loaded {
    memory: kfd::Memory,
    /// Kept for the launches that print.
    printers: Vec<Arc<Printer>>,
}

impl Image for Loaded {
    unsafe fn read(&self, from: DeviceAddress, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for a range in a variable, and those lie in this memory.
        unsafe { backend::Memory::read(&self.memory, from, to) }
    }

    unsafe fn write(&self, to: DeviceAddress, from: &[u8]) -> Result<()> {
        // SAFETY: as in `read`.
        unsafe { backend::Memory::write(&self.memory, to, from) }
    }
}

fn refuse(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Program(Cause::new(error))
}

/// A host binary has an object for each source file. They share one allocation.
pub(super) fn load(
    gpu: &'static Gpu,
    services: &Arc<HostServices>,
    program: &Program<'_>,
) -> Result<Code> {
    let objects = select(gpu, program)?;
    // Allocations start on a page, so only a larger alignment needs padding.
    let room = |object: &CodeObject| {
        object
            .image_size()
            .saturating_add(object.image_align() - 4096)
    };
    let size = objects.iter().map(room).fold(0, u64::saturating_add);
    let memory = gpu.allocate(MemoryKind::Code, size as usize);
    let mut image = Loaded {
        memory: memory.map_err(convert)?,
        printers: Vec::new(),
    };
    let loader = Loader::new(gpu, services, program);

    let (mut kernels, mut copies, mut globals) = (Vec::new(), Vec::new(), Vec::new());
    let symbols = Symbols::of(&objects);
    let start = image.memory.address().get();
    let mut next = start;
    for object in &objects {
        let base = next.next_multiple_of(object.image_align());
        next = base + object.image_size();
        let bytes = object.image(base).map_err(refuse)?;
        image
            .memory
            .write((base - start) as usize, &bytes)
            .map_err(convert)?;

        let base = DeviceAddress::new(base);
        let printer = Printer::new(object.printf_formats());
        for kernel in object.kernels() {
            let spec = loader.describe(object, &printer, kernel, base);
            let copy = match symbols.kernel_name(object, kernel) {
                Some(name) => {
                    kernels.push((name, spec));
                    KernelCopy::Listed(kernels.len() - 1)
                }
                None => KernelCopy::Unlisted(spec.map(Box::new)),
            };
            copies.push((copy_name(kernel.name(), object.bundle_index()), copy));
        }
        image.printers.push(printer);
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
        copies,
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
