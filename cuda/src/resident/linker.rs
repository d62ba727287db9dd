//! The resident block's code, together with the kernels that resident queues have asked for.

use crate::driver::Handle;
use crate::error::Error;
use crate::gpu::{Gpu, Module, lock};
use crate::kernel::{CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, Kernel};
use crate::program::Loader;
use crate::ptx::limits::{GROUP_ALIGN, GROUP_BYTES};
use crate::ptx::paste;
use aql_packets::DeviceAddress;
use std::sync::{Arc, Mutex};

/// The dynamic shared memory of the block.
pub(super) const SHARED_BYTES: u32 = GROUP_ALIGN + GROUP_BYTES;

/// The block as the driver compiled it.
#[derive(Debug)]
pub(super) struct Image {
    pub(super) function: Handle,
    objects: Vec<DeviceAddress>,
    _module: Module,
}

/// Keeps the latest image, which all of a device's resident queues start from.
#[derive(Debug, Default)]
pub(crate) struct Linker(Mutex<Option<Arc<Image>>>);

impl Linker {
    /// An image that has `wanted` in it. If the latest does not, this compiles one that has, and
    /// that has the others which are still loaded.
    pub(super) fn image(
        &self,
        gpu: &Arc<Gpu>,
        loader: &Loader,
        wanted: Option<&Kernel>,
    ) -> Result<Arc<Image>, Error> {
        let mut latest = lock(&self.0);
        let has_it = |image: &&Arc<Image>| {
            wanted.is_none_or(|kernel| image.objects.contains(&kernel.object()))
        };
        if let Some(image) = latest.as_ref().filter(has_it) {
            return Ok(image.clone());
        }
        let earlier = latest.iter().flat_map(|image| &image.objects);
        let kernels: Vec<_> = earlier
            .filter_map(|&object| loader.find(object))
            .chain(wanted.cloned())
            .collect();
        let pasted = kernels
            .iter()
            .filter_map(|kernel| Some((kernel.object().get(), kernel.0.pasted().ok()?)));
        let (text, paused) = (paste::link(pasted), gpu.blocks.pause());
        let (module, driver) = (
            Module::load(&paused, gpu, |driver| driver.load(&text))?,
            gpu.enter()?,
        );
        // SAFETY: the module is loaded.
        let function = unsafe {
            let function = driver.function(module.handle, "aql_processor")?;
            driver.cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                SHARED_BYTES as i32,
            )?;
            function
        };
        let objects = kernels.iter().map(Kernel::object).collect();
        Ok(latest
            .insert(Arc::new(Image {
                function,
                objects,
                _module: module,
            }))
            .clone())
    }
}
