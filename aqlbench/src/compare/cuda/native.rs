//! CUDA's own launch path, through the driver API with nothing in between.

use std::ffi::c_void;
use std::ptr;

use anyhow::Result;
use aql::Agent;
use aql_cuda::driver::{EdgeData, Handle, KernelNode, output};
use aql_cuda::{Context, Current};

pub(super) const PAGE_WORDS: usize = 1024;

/// The primary context, with one module and one stream. By default the driver's waits spin.
pub(super) struct Native {
    pub(super) context: Context,
    pub(super) module: Handle,
    pub(super) stream: Handle,
}

/// A launch with nothing left to work out.
pub(crate) struct Call {
    node: KernelNode,
    _values: Box<[u64]>,
    _pointers: Box<[*const u64]>,
}

/// What the nodes of a graph wait for.
#[derive(Clone, Copy)]
pub(super) enum Edges<'a> {
    None,
    /// Each for the one before, as stream capture has it.
    Line,
    /// A line in which each starts when the one before says so, and waits for it by itself.
    Programmatic,
    /// Each for these earlier ones.
    Listed(&'a [Vec<usize>]),
}

impl Call {
    /// Each argument is the low bytes of one of `values`.
    pub(super) fn new(function: Handle, groups: u32, threads: u32, values: &[u64]) -> Self {
        let values = Box::<[u64]>::from(values);
        let pointers: Box<[_]> = values.iter().map(ptr::from_ref).collect();
        Self {
            node: KernelNode {
                function,
                grid: [groups, 1, 1],
                block: [threads, 1, 1],
                shared: 0,
                parameters: pointers.as_ptr().cast::<*mut c_void>().cast_mut(),
                extra: ptr::null_mut(),
            },
            _values: values,
            _pointers: pointers,
        }
    }

    /// With this many bytes of dynamic shared memory.
    pub(super) fn shared(mut self, bytes: u32) -> Self {
        self.node.shared = bytes;
        self
    }

    /// # Safety
    ///
    /// The stream must be live, and the kernel sound to run with these arguments.
    #[inline(always)]
    pub(super) unsafe fn launch(&self, driver: &Current, stream: Handle) -> Result<()> {
        let KernelNode {
            function,
            grid: [groups, ..],
            block: [threads, ..],
            shared,
            parameters,
            extra,
        } = self.node;
        // SAFETY: the caller vouches for the kernel, and the call keeps its arguments.
        Ok(unsafe {
            driver.cuLaunchKernel(
                function, groups, 1, 1, threads, 1, 1, shared, stream, parameters, extra,
            )
        }?)
    }
}

impl Native {
    pub(super) fn new(agent: &Agent, ptx: &str) -> Result<Self> {
        let context = Context::new(agent.selector().ordinal().unwrap_or(0))?;
        let driver = context.enter()?;
        let (module, stream) = (driver.load(ptx)?, driver.stream()?);
        drop(driver);
        Ok(Self {
            context,
            module,
            stream,
        })
    }

    /// Loads kernels for [`Edges::Programmatic`].
    pub(super) fn load_with_dependent_launch(&self, ptx: &str) -> Result<Handle> {
        Ok(self.context.enter()?.load(&with_dependent_launch(ptx))?)
    }

    pub(super) fn call(
        &self,
        name: &str,
        groups: u32,
        threads: u32,
        values: &[u64],
    ) -> Result<Call> {
        // SAFETY: the module is this context's.
        let function = unsafe { self.context.enter()?.function(self.module, name) }?;
        Ok(Call::new(function, groups, threads, values))
    }

    /// Device memory with `value` in each word, freed with the context.
    pub(super) fn device_words(&self, words: usize, value: u32) -> Result<u64> {
        let driver = self.context.enter()?;
        // SAFETY: the memory is new and this long.
        unsafe {
            let address = output(|at| driver.cuMemAlloc_v2(at, 4 * words))?;
            driver.cuMemsetD32Async(address, value, words, self.stream)?;
            Ok(driver.cuStreamSynchronize(self.stream).map(|()| address)?)
        }
    }

    /// A zeroed page of pinned memory, freed with the context.
    pub(super) fn host_page(&self) -> Result<*mut u32> {
        let mut page = ptr::null_mut();
        // SAFETY: on success the pointer is to that many bytes.
        unsafe {
            self.context
                .enter()?
                .cuMemHostAlloc(&mut page, 4 * PAGE_WORDS, 0)?;
            page.write_bytes(0, 4 * PAGE_WORDS);
        }
        Ok(page.cast())
    }

    pub(super) fn read(&self, address: u64, words: usize) -> Result<Vec<u32>> {
        let (driver, mut values) = (self.context.enter()?, vec![0_u32; words]);
        // SAFETY: the vector is this long, and the copy ends before it can be dropped.
        unsafe {
            driver.cuMemcpyDtoHAsync_v2(
                values.as_mut_ptr().cast(),
                address,
                4 * words,
                self.stream,
            )?;
            driver.cuStreamSynchronize(self.stream)?;
        }
        Ok(values)
    }

    #[inline(always)]
    pub(super) fn synchronize(&self, driver: &Current) -> Result<()> {
        // SAFETY: the stream is this context's.
        Ok(unsafe { driver.cuStreamSynchronize(self.stream) }?)
    }

    /// Builds, instantiates and uploads a graph with a node for each of `calls`.
    pub(super) fn graph<'c>(
        &self,
        calls: impl IntoIterator<Item = &'c Call>,
        edges: Edges,
    ) -> Result<Handle> {
        let driver = self.context.enter()?;
        // SAFETY: the handles are live, and each call has the arguments that its kernel takes.
        unsafe {
            let (graph, mut nodes) = (output(|graph| driver.cuGraphCreate(graph, 0))?, Vec::new());
            for (index, call) in calls.into_iter().enumerate() {
                let after: Vec<Handle> = match edges {
                    Edges::None | Edges::Programmatic => Vec::new(),
                    Edges::Line => nodes.last().copied().into_iter().collect(),
                    Edges::Listed(lists) => lists[index].iter().map(|&at| nodes[at]).collect(),
                };
                let first = after.first().map_or(ptr::null(), |_| after.as_ptr());
                nodes.push(output(|node| {
                    driver.cuGraphAddKernelNode(node, graph, first, after.len(), &call.node)
                })?);
            }
            if let Edges::Programmatic = edges {
                for pair in nodes.windows(2) {
                    let edge = EdgeData::PROGRAMMATIC;
                    driver.cuGraphAddDependencies_v2(graph, &pair[0], &pair[1], &edge, 1)?;
                }
            }
            let executable = output(|out| driver.cuGraphInstantiateWithFlags(out, graph, 0))?;
            Ok(driver
                .cuGraphUpload(executable, self.stream)
                .map(|()| executable)?)
        }
    }

    /// # Safety
    ///
    /// The kernel must be sound to run with the call's arguments.
    #[inline(always)]
    pub(super) unsafe fn launch(&self, driver: &Current, call: &Call) -> Result<()> {
        // SAFETY: the caller vouches for the kernel.
        unsafe { call.launch(driver, self.stream) }
    }
}

/// The kernels, each of which first releases the next and then waits for the last.
fn with_dependent_launch(ptx: &str) -> String {
    const FIRST: &str = "\n{ griddepcontrol.launch_dependents; griddepcontrol.wait;\n";
    ptx.replacen(".version 7.0", ".version 7.8", 1)
        .replacen(".target sm_70", ".target sm_90", 1)
        .replace("\n{\n", FIRST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_gets_the_wait_and_a_target_that_has_it() {
        for text in [crate::workload::PTX, aql_kernels::PTX].map(with_dependent_launch) {
            let count = |part| text.matches(part).count();
            assert_eq!(count("griddepcontrol.wait"), count(".entry "));
            assert_eq!([count(".version 7.8"), count(".target sm_90")], [1, 1]);
        }
    }
}
