//! Kernels in the forms that different agents run.

use aql_cpu as cpu;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

/// One set of kernels in any of the forms that agents run. [`Agent::load`](crate::Agent::load)
/// takes the form it needs and ignores the rest. Nothing is checked until then, so no method here fails.
///
/// ```
/// use aql::cpu::{Global, Workgroup};
/// use aql::{Agent, Program};
///
/// fn fill(group: &Workgroup, out: Global<u32>, value: u32, n: u32) {
///     for i in group.span(0).filter(|&i| i < n as usize) {
///         out.set(i, value);
///     }
/// }
///
/// # let (code_object, ptx) = (aql_kernels::AMDGPU, aql_kernels::PTX);
/// let program = Program::new().amdgpu(code_object).ptx(ptx).cpu("fill", fill);
/// let fill = Agent::best()?.load(&program)?.kernel("fill")?;
/// # Ok::<(), aql::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Program<'a> {
    pub(crate) amdgpu: Vec<&'a [u8]>,
    pub(crate) ptx: Option<&'a str>,
    pub(crate) cubin: Option<&'a [u8]>,
    pub(crate) cpu: BTreeMap<Arc<str>, cpu::Kernel>,
    pub(crate) assume_no_host_services: bool,
    pub(crate) stack_size: Option<u32>,
}

impl<'a> Program<'a> {
    /// A program in no form yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an AMDGPU code object, a bundle of them, or a host binary that embeds bundles. Of all
    /// that are added, the object that best fits the GPU is loaded.
    ///
    /// Map a large library into memory instead of reading it: of an uncompressed one, loading touches
    /// only the tables and the objects for this GPU.
    pub fn amdgpu(mut self, bytes: &'a [u8]) -> Self {
        self.amdgpu.push(bytes);
        self
    }

    /// Sets the PTX for NVIDIA GPUs.
    pub fn ptx(mut self, text: &'a str) -> Self {
        self.ptx = Some(text);
        self
    }

    /// Sets a cubin or a fatbin for NVIDIA GPUs, to be loaded if there is no PTX. Its kernels run
    /// only on default queues, and only in whole workgroups.
    pub fn cubin(mut self, bytes: &'a [u8]) -> Self {
        self.cubin = Some(bytes);
        self
    }

    /// Adds the CPU agent's kernel `name`, in place of any earlier one: a [function](cpu::KernelFn),
    /// or a [`cpu::Kernel`] that gives one group memory or device globals.
    pub fn cpu<P>(mut self, name: &str, kernel: impl cpu::IntoKernel<P>) -> Self {
        self.cpu.insert(name.into(), kernel.into_kernel());
        self
    }

    /// Gives AMD kernels null pointers in place of the host services that they list, so that no
    /// thread or buffer is made for them, and accepts those whose services this GPU cannot provide.
    ///
    /// HIP's compiler lists services for many kernels that never use them. One that does use
    /// `printf`, `assert` or `malloc` will fault, and one that synchronises its grid may hang.
    pub fn assume_no_host_services(mut self) -> Self {
        self.assume_no_host_services = true;
        self
    }

    /// Sets the bytes of stack that each work-item gets, beyond its fixed private memory, in
    /// kernels that recurse or call through pointers. The default is 1,024.
    pub fn stack_size(mut self, bytes: u32) -> Self {
        self.stack_size = Some(bytes);
        self
    }
}

impl fmt::Debug for Program<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amdgpu: Vec<_> = self.amdgpu.iter().map(|bytes| bytes.len()).collect();
        f.debug_struct("Program")
            .field("amdgpu_bytes", &amdgpu)
            .field("ptx_bytes", &self.ptx.map(str::len))
            .field("cubin_bytes", &self.cubin.map(<[u8]>::len))
            .field("cpu", &self.cpu.keys())
            .finish_non_exhaustive()
    }
}
