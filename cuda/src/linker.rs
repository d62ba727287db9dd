//! The processor together with every loaded kernel, as the driver compiled them.

use crate::context::Current;
use crate::driver::{Handle, output};
use crate::layout::{MAX_BLOCKS, MAX_KERNELS, MAX_WORKGROUP};
use crate::ptx::{self, Translation};
use crate::{DeviceInfo, Error};
use std::collections::BTreeMap;

/// `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`.
const MAX_DYNAMIC_SHARED: i32 = 8;

/// Two blocks on a multiprocessor leave each thread 32 registers. A kernel that wants more than
/// this would lose more by spilling than it gains from the second block.
const LEAN_REGISTERS: u32 = 40;

#[derive(Debug, Default)]
pub(crate) struct Linker {
    /// By the index of their first kernel.
    units: BTreeMap<usize, Unit>,
    image: Option<Image>,
}

#[derive(Debug)]
pub(crate) struct Unit {
    pub(crate) code: Translation,
    /// The most that any of its kernels uses when CUDA launches it.
    pub(crate) registers: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Image {
    module: Handle,
    pub(crate) function: Handle,
    /// As many as the GPU holds at once.
    pub(crate) blocks: u32,
}

impl Linker {
    /// The first of `count` adjacent kernel indices that are free.
    pub(crate) fn vacancy(&self, count: usize) -> Result<usize, Error> {
        let mut free = 0;
        for (&first, unit) in &self.units {
            if first - free >= count.max(1) {
                break;
            }
            free = first + unit.code.kernels.len().max(1);
        }
        let full = Error::TooMany {
            what: "kernels",
            limit: MAX_KERNELS,
        };
        (free + count <= MAX_KERNELS).then_some(free).ok_or(full)
    }

    /// Adds kernels and rebuilds the image; on failure nothing changes. The processor must be away.
    pub(crate) fn add(
        &mut self,
        driver: &Current<'_>,
        info: &DeviceInfo,
        first: usize,
        unit: Unit,
    ) -> Result<(), Error> {
        self.units.insert(first, unit);
        self.build(driver, info)
            .map(drop)
            .inspect_err(|_| self.remove(first))
    }

    /// Gives the first indices to kernels that every image has.
    pub(crate) fn preload(&mut self, unit: Unit) {
        self.units.insert(0, unit);
    }

    /// Leaves kernels out of later images.
    pub(crate) fn remove(&mut self, first: usize) {
        self.units.remove(&first);
    }

    /// The image, built now if there is none. The processor must be away.
    pub(crate) fn image(
        &mut self,
        driver: &Current<'_>,
        info: &DeviceInfo,
    ) -> Result<Image, Error> {
        self.image.map_or_else(|| self.build(driver, info), Ok)
    }

    fn build(&mut self, driver: &Current<'_>, info: &DeviceInfo) -> Result<Image, Error> {
        let lean = self
            .units
            .values()
            .all(|unit| unit.registers <= LEAN_REGISTERS);
        let blocks = if lean {
            info.threads_per_multiprocessor / MAX_WORKGROUP
        } else {
            1
        };
        let units = self.units.iter().map(|(&first, unit)| (first, &unit.code));
        let module = driver.load(&ptx::link(units, blocks)?)?;
        // SAFETY: the module was just loaded, and the pointer is to a local.
        let image = (|| unsafe {
            let function = driver.function(module, "aql_processor")?;
            driver.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED, info.group_size as i32)?;
            let (threads, shared) = (MAX_WORKGROUP as i32, info.group_size as usize);
            let fit = output(|fit| {
                driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(fit, function, threads, shared)
            })?;
            let blocks = (blocks.min(fit as u32) * info.multiprocessors).min(MAX_BLOCKS);
            Ok(Image {
                module,
                function,
                blocks,
            })
        })();
        let unused = match image {
            Ok(image) => self.image.replace(image).map(|old| old.module),
            Err(_) => Some(module),
        };
        if let Some(module) = unused {
            // SAFETY: it is not running, and nothing refers to it any more.
            let _ = unsafe { driver.cuModuleUnload(module) };
        }
        image
    }
}
