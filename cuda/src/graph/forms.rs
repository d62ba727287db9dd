//! Compiling kernels in their form for graphs. It is left until a graph needs them, so that loading
//! stays as quick as it can be.

use crate::error::Error;
use crate::gpu::{Gpu, Module};
use crate::kernel::{Function, Kernel, StepForm};
use crate::ptx::module::Module as Outline;
use crate::ptx::step;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Gives each of `kernels` its [`StepForm`] or none, with one load for each file.
pub(super) fn compile<'k>(
    gpu: &Arc<Gpu>,
    kernels: impl Iterator<Item = &'k Kernel>,
) -> Result<(), Error> {
    let mut files = HashMap::<_, (&str, HashMap<_, _>)>::new();
    for Kernel(function) in kernels.filter(|kernel| kernel.0.step_form.get().is_none()) {
        if let Some(ptx) = &function.step_source {
            let (_, wanted) = files.entry(ptx.as_ptr()).or_insert((ptx, HashMap::new()));
            wanted.insert(&*function.name, &**function);
        }
    }
    (files.into_values()).try_for_each(|(ptx, wanted)| compile_file(gpu, ptx, &wanted))
}

fn compile_file(gpu: &Arc<Gpu>, ptx: &str, wanted: &HashMap<&str, &Function>) -> Result<(), Error> {
    let outline = Outline::read(ptx).expect("it was read when it was loaded");
    let text = step::edit(
        &outline,
        gpu.info.capability,
        &HashSet::from_iter(wanted.keys().copied()),
    );
    let paused = gpu.blocks.pause();
    let module = match Module::load(&paused, gpu, |driver| driver.load(&text)) {
        Ok(module) => Some(Arc::new(module)),
        // They all run as they were loaded.
        Err(error) if error.is_invalid_ptx() => None,
        Err(error) => return Err(error),
    };
    let driver = gpu.enter()?;
    for kernel in &outline.kernels {
        let Some(loaded) = wanted.get(kernel.name) else {
            continue;
        };
        // SAFETY: the module is loaded, and the handle is that of one of its functions.
        let load = |module: &Arc<Module>| unsafe {
            Function::load(
                &driver,
                module,
                driver.function(module.handle, kernel.name)?,
            )
        };
        let function = module.as_ref().map(load).transpose()?;
        let is_as_good =
            |it: &Function| it.max_workgroup >= loaded.max_workgroup && it.frame <= loaded.frame;
        let form = function.filter(is_as_good).map(|function| StepForm {
            can_be_free: function.cluster.is_none() && !step::sees_spare_blocks(&outline, kernel),
            function,
        });
        loaded.step_form.get_or_init(|| form.map(Box::new));
    }
    Ok(())
}
