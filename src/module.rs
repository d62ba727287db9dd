//! A program loaded on an agent.

use crate::backend::{Code, Global, Image};
use crate::error::{Error, Result};
use crate::launch::Kernel;
use crate::memory::checked_range;
use crate::program::Program;
use crate::runtime::{Agent, Handle, WhenBusy};
use aql_packets::DeviceAddress;
use aql_queue::Access;
use bytemuck::Pod;
use std::fmt;
use std::sync::Arc;

/// A loaded [`Program`]. Its code stays loaded while it, a [`Kernel`] of it or a launch needs it.
pub struct Module {
    image: Arc<dyn Image>,
    /// Tracks the launches that use `image`, and keeps it for them.
    code: Handle,
    kernels: Vec<(Arc<str>, Result<Kernel>)>,
    globals: Vec<Global>,
}

impl Agent {
    /// Loads the form of `program` that this agent runs.
    pub fn load(&self, program: &Program<'_>) -> Result<Module> {
        self.free_finished();
        let Code {
            image,
            kernels,
            globals,
        } = self.backend()?.load(program)?;
        let image: Arc<dyn Image> = image.into();
        let code = Handle::for_image(self, image.clone());
        let epoch = self.advance_code_epoch();
        let kernels = kernels.into_iter().map(|(name, spec)| {
            let kernel = spec.and_then(|spec| Kernel::new(name.clone(), spec, &code, epoch));
            (name, kernel.map_err(Error::Program))
        });
        Ok(Module {
            kernels: kernels.collect(),
            image,
            code,
            globals,
        })
    }
}

impl Module {
    /// The kernel called `name`.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        find("kernel", name, &self.kernels, |(name, _)| name)?
            .1
            .clone()
    }

    /// The names of the kernels.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|(name, _)| &**name)
    }

    /// The names of the device globals.
    pub fn global_names(&self) -> impl Iterator<Item = &str> {
        self.globals.iter().map(|global| &*global.name)
    }

    /// Where the device global `name` is, and its size in bytes.
    pub fn global(&self, name: &str) -> Result<(DeviceAddress, usize)> {
        self.find_global(name)
            .map(|global| (global.address, global.size))
    }

    /// Waits for the module's launches, then reads the global `name` from element `start` on.
    pub fn read_global<T: Pod>(&self, name: &str, start: usize, to: &mut [T]) -> Result<()> {
        let from = element::<T>(self.find_global(name)?, start, to.len())?;
        // Any launch may write a global, so this waits as a writer does.
        let _claim = self.code.claim(Access::Write, WhenBusy::Wait)?;
        // SAFETY: the range lies within the global, and the module's launches have finished.
        unsafe { self.image.read(from, bytemuck::cast_slice_mut(to)) }
    }

    /// Waits for the module's launches, then writes the global `name` from element `start` on.
    pub fn write_global<T: Pod>(&mut self, name: &str, start: usize, from: &[T]) -> Result<()> {
        let global = self.find_global(name)?;
        if !global.writable {
            return Err(Error::Invalid("the global is a constant"));
        }
        let to = element::<T>(global, start, from.len())?;
        let _claim = self.code.claim(Access::Write, WhenBusy::Wait)?;
        // SAFETY: the range lies within the global, and the module's launches have finished.
        unsafe { self.image.write(to, bytemuck::cast_slice(from)) }
    }

    fn find_global(&self, name: &str) -> Result<&Global> {
        find("global", name, &self.globals, |global| &global.name)
    }
}

/// The address of `count` elements from `start` on, if `global` has them.
fn element<T>(global: &Global, start: usize, count: usize) -> Result<DeviceAddress> {
    let len = global.size.checked_div(size_of::<T>()).unwrap_or(0);
    checked_range(start..start.saturating_add(count), len)?;
    Ok(global.address.offset((start * size_of::<T>()) as u64))
}

fn find<'a, T>(
    what: &'static str,
    name: &str,
    items: &'a [T],
    name_of: impl Fn(&T) -> &Arc<str>,
) -> Result<&'a T> {
    let found = items.iter().find(|item| **name_of(item) == *name);
    found.ok_or_else(|| Error::NotFound {
        what,
        name: name.into(),
        present: items.iter().map(name_of).cloned().collect(),
    })
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("kernels", &self.kernel_names().collect::<Vec<_>>())
            .field("globals", &self.globals)
            .finish()
    }
}
