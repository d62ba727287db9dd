//! A program loaded on an agent.

use crate::backend::{Code, Global, Image, KernelCopy};
use crate::error::{Error, Fault, FaultKind, Result};
use crate::launch::Kernel;
use crate::memory::checked_range;
use crate::names;
use crate::program::Program;
use crate::runtime::{Agent, Handle, WhenBusy};
use aql_packets::DeviceAddress;
use aql_queue::Access;
use bytemuck::Pod;
use std::collections::HashMap;
use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

/// A loaded [`Program`]. Its code stays loaded while it, a [`Kernel`] of it or a launch needs it.
/// An NVIDIA GPU may keep it and its variables until the agent next loads.
///
/// # Names
///
/// A kernel or a global goes by its symbol, or by its C++ name. Spaces do not count, and the
/// parameters, the template arguments and the namespace may be left out while only one fits:
/// `_ZN4blas5scaleIfEEvPT_i`, `blas::scale<float>(float*, int)`, `scale<float>` or `scale`.
///
/// Several source files of an AMD library may define the same name. Copies of a kernel that are known
/// to do the same count as one. Otherwise, and for every variable, add `@` and the number of the source
/// file, as in `level@1`, which always means that file's own copy. [`Error::Ambiguous`] lists the
/// choices, and `aqlbench inspect` each file's contents.
pub struct Module {
    image: Arc<dyn Image>,
    /// Tracks the launches that use `image`, and keeps it for them.
    code: Handle,
    kernels: Vec<(Arc<str>, Result<Kernel>)>,
    /// See [`Code::copies`].
    copies: Vec<(Arc<str>, Result<Kernel>)>,
    globals: Vec<Global>,
    /// For each global that the host has written whole or accepted, the count of lost launches at that time.
    rewritten: HashMap<DeviceAddress, u64>,
}

impl Agent {
    /// Loads the form of `program` that this agent runs. Each load has its own copy of the globals.
    ///
    /// ```
    /// let agent = aql::Agent::best()?;
    /// let module = agent.load(&aql_kernels::program())?;
    /// assert!(module.kernel_names().any(|name| name == "vector_add"));
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Program`] if `program` has no form for this agent, or that form is damaged or is for
    /// another GPU, and [`Error::OutOfMemory`] if it does not fit. A kernel that this agent cannot run
    /// does not fail the load: [`Module::kernel`] refuses it.
    pub fn load(&self, program: &Program<'_>) -> Result<Module> {
        self.free_finished();
        let Code {
            image,
            kernels,
            copies,
            globals,
        } = self.backend()?.load(program)?;
        let image: Arc<dyn Image> = image.into();
        let code = Handle::for_image(self, image.clone());
        let epoch = self.advance_code_epoch();
        let named = |name: Arc<str>, spec: Result<_, _>| {
            let kernel = spec.and_then(|spec| Kernel::new(name.clone(), spec, &code, epoch));
            (name, kernel.map_err(Error::Program))
        };
        let kernels = kernels.into_iter().map(|(name, spec)| named(name, spec));
        let kernels: Vec<_> = kernels.collect();
        let copies = copies.into_iter().map(|(name, copy)| match copy {
            KernelCopy::Listed(position) => (name, kernels[position].1.clone()),
            KernelCopy::Unlisted(spec) => named(name, spec.map(|spec| *spec)),
        });
        Ok(Module {
            copies: copies.collect(),
            kernels,
            image,
            code,
            globals,
            rewritten: HashMap::new(),
        })
    }

    /// Sends all that this agent's kernels print to `sink`, in place of the process's standard
    /// output and error. Each `printf` is one write and a flush, made before any wait for its launch
    /// returns. The sink is called from any thread, and must not itself use the agent.
    ///
    /// ```no_run
    /// let agent = aql::Agent::open(aql::AgentKind::Amd)?;
    /// agent.print_to(std::fs::File::create("kernels.log")?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless the agent is an AMD GPU.
    pub fn print_to(&self, sink: impl Write + Send + 'static) -> Result<()> {
        self.backend()?.print_to(Box::new(sink))
    }
}

impl Module {
    /// The kernel that goes by this [name](Self#names).
    ///
    /// This starts any host services that an AMD kernel lists. The first that lists hostcall, as
    /// those with `printf`, `assert` or `malloc` do, starts a thread that sleeps until it is called.
    ///
    /// ```
    /// # let module = aql::Agent::best()?.load(&aql_kernels::program())?;
    /// let add = module.kernel("vector_add")?;
    /// assert_eq!(add.parameters().len(), 4);
    /// assert!(matches!(module.kernel("vector_ad"), Err(aql::Error::NotFound { .. })));
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NotFound`] or [`Error::Ambiguous`] for the name, and [`Error::Program`] if the kernel
    /// needs something that this agent lacks. [`Error::OutOfMemory`] or [`Error::Exhausted`] if a
    /// service cannot be started.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let among = match names::split_copy(name) {
            (_, Some(_)) if !self.copies.is_empty() => &self.copies,
            _ => &self.kernels,
        };
        let (_, kernel) = find("kernel", name, among, |(name, _)| name)?;
        let kernel = kernel.clone()?;
        kernel.start_services()?;
        Ok(kernel)
    }

    /// The names of the kernels: their symbols, with the number of the source file where it takes one.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|(name, _)| &**name)
    }

    /// The names of the device globals.
    pub fn global_names(&self) -> impl Iterator<Item = &str> {
        self.globals.iter().map(|global| &*global.name)
    }

    /// Where the device global `name` is, and its size in bytes.
    ///
    /// # Errors
    ///
    /// [`Error::NotFound`] or [`Error::Ambiguous`] for the name.
    pub fn global(&self, name: &str) -> Result<(DeviceAddress, usize)> {
        self.find_global(name)
            .map(|global| (global.address, global.size))
    }

    /// Waits for the module's launches, then reads the global `name` from element `start` on.
    ///
    /// # Errors
    ///
    /// As [`write_global`](Self::write_global), for the name and the range. If one of the module's
    /// launches never finished, it may have been meant to write the global: that gives
    /// [`Error::Fault`] until it has been written whole, or [accepted](Self::accept_contents).
    pub fn read_global<T: Pod>(&self, name: &str, start: usize, to: &mut [T]) -> Result<()> {
        self.read(name, start, to, WhenBusy::Wait)
    }

    /// Like [`read_global`](Self::read_global), but says [`Error::Timeout`] after `timeout` in all.
    pub fn read_global_timeout<T: Pod>(
        &self,
        name: &str,
        start: usize,
        to: &mut [T],
        timeout: Duration,
    ) -> Result<()> {
        self.read(name, start, to, WhenBusy::WaitFor(timeout))
    }

    /// Waits for the module's launches, and then lets its globals be read as they are, although
    /// some launches never finished.
    pub fn accept_contents(&mut self) -> Result<()> {
        let lost = (self.code.host_access(Access::Write, WhenBusy::Wait)?).lost_launches();
        self.rewritten = self.globals.iter().map(|it| (it.address, lost)).collect();
        Ok(())
    }

    fn read<T: Pod>(&self, name: &str, start: usize, to: &mut [T], busy: WhenBusy) -> Result<()> {
        let global = self.find_global(name)?;
        let from = element::<T>(global, start, to.len())?;
        // Any launch may write a global, so this waits as a writer does.
        let access = self.code.host_access(Access::Write, busy)?;
        let made_up_for = self.rewritten.get(&global.address).copied().unwrap_or(0);
        if global.writable && access.lost_launches() > made_up_for {
            let why = "a launch that may write this global never finished; \
                       write the whole global, or call `Module::accept_contents`";
            return Err(Fault::new(FaultKind::Abandoned, None, why).into());
        }
        // SAFETY: the range lies within the global, and the module's launches have finished.
        unsafe { self.image.read(from, bytemuck::cast_slice_mut(to)) }
    }

    /// Waits for the module's launches, then writes the global `name` from element `start` on.
    ///
    /// HIP's `__device__`, `__constant__` and `__managed__` variables can all be written. So can a
    /// `const` one, which looks the same; but the compiler may have copied its value into the code.
    ///
    /// ```
    /// let mut module = aql::Agent::best()?.load(&aql_kernels::program())?;
    /// module.write_global("accumulator", 0, &[5_u32])?;
    /// let mut value = [0_u32];
    /// module.read_global("accumulator", 0, &mut value)?;
    /// assert_eq!(value, [5]);
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`read_global`](Self::read_global), and [`Error::Invalid`] for a constant of C or
    /// OpenCL.
    pub fn write_global<T: Pod>(&mut self, name: &str, start: usize, from: &[T]) -> Result<()> {
        let global = self.find_global(name)?;
        if !global.writable {
            return Err(Error::Invalid("the global is a constant"));
        }
        let to = element::<T>(global, start, from.len())?;
        let is_whole = size_of_val(from) == global.size;
        let access = self.code.host_access(Access::Write, WhenBusy::Wait)?;
        // SAFETY: the range lies within the global, and the module's launches have finished.
        unsafe { self.image.write(to, bytemuck::cast_slice(from)) }?;
        if is_whole {
            self.rewritten.insert(to, access.lost_launches());
        }
        Ok(())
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
    if let Some(exact) = items.iter().find(|item| **name_of(item) == *name) {
        return Ok(exact);
    }
    let name_at = |&position: &usize| name_of(&items[position]).clone();
    match &names::matches(name, items.iter().map(|item| &**name_of(item)))[..] {
        &[only] => Ok(&items[only]),
        [] => Err(Error::NotFound {
            what,
            name: name.into(),
            present: items.iter().map(&name_of).cloned().collect(),
        }),
        several => Err(Error::Ambiguous {
            what,
            name: name.into(),
            candidates: several.iter().map(name_at).collect(),
        }),
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("kernels", &self.kernel_names().collect::<Vec<_>>())
            .field("globals", &self.globals)
            .finish()
    }
}
