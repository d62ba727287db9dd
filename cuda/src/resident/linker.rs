//! The resident block's code, together with the kernels that resident queues have asked for.

use crate::driver::{Handle, output};
use crate::error::Error;
use crate::gpu::{Gpu, Module};
use crate::kernel::{
    CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, Kernel,
};
use crate::program::Loader;
use crate::ptx::limits::{GROUP_ALIGN, GROUP_BYTES};
use crate::ptx::paste;
use crate::threads::lock;
use crate::warm_up::reserve_stack;
use aql_packets::DeviceAddress;
use std::sync::{Arc, Mutex};

/// The dynamic shared memory of the block.
pub(super) const SHARED_BYTES: u32 = GROUP_ALIGN + GROUP_BYTES;

/// An image is compiled afresh for each kernel that joins it. With no limit, the time to prepare
/// kernels would grow with the square of their number.
const KERNELS_IN_AN_IMAGE: usize = 16;

/// The block as the driver compiled it.
#[derive(Debug)]
pub(super) struct Image {
    pub(super) function: Handle,
    objects: Vec<DeviceAddress>,
    _module: Module,
}

impl Image {
    /// The driver waits for every running kernel.
    fn compile(gpu: &Arc<Gpu>, kernels: &[Kernel]) -> Result<Arc<Self>, Error> {
        let pasted = kernels
            .iter()
            .filter_map(|kernel| Some((kernel.object().get(), kernel.0.pasted().ok()?)));
        let (text, paused) = (paste::link(pasted), gpu.blocks.pause());
        let (module, driver) = (
            Module::load(&paused, gpu, |driver| driver.load(&text))?,
            gpu.enter()?,
        );
        // SAFETY: the module is loaded, and the pointer is to a local.
        let (function, frame) = unsafe {
            let function = driver.function(module.handle, "aql_processor")?;
            driver.cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                SHARED_BYTES as i32,
            )?;
            let frame = output(|bytes| {
                driver.cuFuncGetAttribute(bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function)
            })?;
            (function, frame as u32)
        };
        reserve_stack(gpu, frame)?;
        Ok(Arc::new(Self {
            function,
            objects: kernels.iter().map(Kernel::object).collect(),
            _module: module,
        }))
    }
}

/// Keeps the images that a device's resident queues start from. Kernels join the last.
#[derive(Debug, Default)]
pub(crate) struct Linker {
    images: Mutex<Vec<Arc<Image>>>,
    /// Held while one is compiled, so that no queue's thread waits for `images` that long.
    compiling: Mutex<()>,
}

impl Linker {
    /// Makes sure that there is an image, so that no packet ever waits for a load.
    pub(super) fn start(&self, gpu: &Arc<Gpu>) -> Result<(), Error> {
        let is_empty = || lock(&self.images).is_empty();
        if is_empty() {
            let _compiling = lock(&self.compiling);
            if is_empty() {
                let image = Image::compile(gpu, &[])?;
                lock(&self.images).push(image);
            }
        }
        Ok(())
    }

    /// The image that has the kernel with this object, or else any.
    pub(super) fn image(&self, object: DeviceAddress) -> Arc<Image> {
        let images = lock(&self.images);
        let found = images.iter().rfind(|image| image.objects.contains(&object));
        let image = found.or(images.last());
        image.expect("every resident queue calls `start`").clone()
    }

    /// Puts `kernel` in an image, or notes that it does not compile there.
    pub(super) fn add(
        &self,
        gpu: &Arc<Gpu>,
        loader: &Loader,
        kernel: &Kernel,
    ) -> Result<(), Error> {
        let linked = &kernel.0.linked;
        if linked.get().is_some() {
            return Ok(());
        }
        let _compiling = lock(&self.compiling);
        if linked.get().is_some() {
            return Ok(());
        }
        let last = self.image(DeviceAddress::NULL);
        let mut kernels = Vec::from_iter(
            last.objects
                .iter()
                .filter_map(|&object| loader.find(object)),
        );
        let replaces_last = kernels.len() < KERNELS_IN_AN_IMAGE;
        if !replaces_last {
            kernels.clear();
        }
        kernels.push(kernel.clone());
        let has_compiled = match Image::compile(gpu, &kernels) {
            Ok(image) => {
                let mut images = lock(&self.images);
                images.pop_if(|_| replaces_last);
                images.retain(|image| {
                    image
                        .objects
                        .iter()
                        .any(|&object| loader.find(object).is_some())
                });
                images.push(image);
                true
            }
            Err(error) if error.is_invalid_ptx() => false,
            Err(error) => return Err(error),
        };
        linked.get_or_init(|| has_compiled);
        Ok(())
    }
}
