//! Rust functions as kernels.

use crate::{Global, Workgroup};
use bytemuck::Pod;
use std::alloc::Layout;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A type that a kernel can take: any [`Pod`] value, or a [`Global`] pointer.
pub trait Parameter: sealed::AnyBits {}

impl<T: Pod> Parameter for T {}
impl<T: Pod> Parameter for Global<T> {}

/// A function or closure that takes a [`&Workgroup`](Workgroup) and then up to 12 [`Parameter`]s,
/// whose types make the tuple `P`.
pub trait KernelFn<P>: sealed::Call<P> {}

impl<P, F: sealed::Call<P>> KernelFn<P> for F {}

/// A [`Kernel`], or a [`KernelFn`] that needs no options. `P` only tells the two apart.
pub trait IntoKernel<P> {
    /// The kernel.
    fn into_kernel(self) -> Kernel;
}

impl IntoKernel<Kernel> for Kernel {
    fn into_kernel(self) -> Kernel {
        self
    }
}

impl<P, F: KernelFn<P>> IntoKernel<fn(P)> for F {
    fn into_kernel(self) -> Kernel {
        Kernel::new(self)
    }
}

mod sealed {
    use super::{Global, Layout, Pod, Workgroup};

    /// A type for which any bytes are a value.
    pub trait AnyBits: Copy + 'static {}

    impl<T: Pod> AnyBits for T {}
    impl<T: Pod> AnyBits for Global<T> {}

    pub trait Call<P>: Send + Sync + 'static {
        const PARAMETERS: &[Layout];

        /// # Safety
        ///
        /// `arguments` must be readable as far as the parameters reach.
        unsafe fn call(&self, group: &Workgroup, arguments: *const u8);
    }
}

/// Puts a parameter after those that reach to `end`, as C lays out a structure.
#[inline(always)]
fn place(end: &mut usize, parameter: Layout) -> Range<usize> {
    let start = end.next_multiple_of(parameter.align());
    *end = start + parameter.size();
    start..*end
}

macro_rules! kernel_fn {
    () => { kernel_fn!(@one); };
    ($first:ident $($rest:ident)*) => {
        kernel_fn!(@one $first $($rest)*);
        kernel_fn!($($rest)*);
    };
    (@one $($P:ident)*) => {
        impl<Function, $($P: Parameter),*> sealed::Call<($($P,)*)> for Function
        where
            Function: Fn(&Workgroup, $($P),*) + Send + Sync + 'static,
        {
            const PARAMETERS: &[Layout] = &[$(Layout::new::<$P>()),*];

            #[inline(always)]
            #[allow(unused_variables, unused_mut, reason = "a kernel may have no parameters")]
            unsafe fn call(&self, group: &Workgroup, arguments: *const u8) {
                let mut end = 0;
                self(group, $({
                    let offset = place(&mut end, Layout::new::<$P>()).start;
                    // SAFETY: the caller says that the bytes are readable, and any make a value.
                    unsafe { arguments.add(offset).cast::<$P>().read_unaligned() }
                }),*);
            }
        }
    };
}

kernel_fn!(A B C D E F G H I J K L);

/// A [`KernelFn`] with its parameter types erased. It reads them from the workgroup's dispatch.
type Body = dyn Fn(&Workgroup) + Send + Sync;

/// A kernel for the CPU agent: a function that is called once for each workgroup.
///
/// The function loops over its work-items itself. Where a GPU kernel has a barrier, it ends one
/// loop and starts the next.
///
/// ```
/// use aql_cpu::{Global, Kernel, Workgroup};
///
/// /// Reverses each workgroup's part of `data`.
/// fn reverse(group: &Workgroup, data: Global<f32>) {
///     let tile = group.memory::<f32>(256);
///     for item in group.items() {
///         tile[item.index()] = data.get(item.global_id(0));
///     }
///     for item in group.items() {
///         data.set(item.global_id(0), tile[group.size(0) - 1 - item.index()]);
///     }
/// }
///
/// let kernel = Kernel::new(reverse).group_memory(256 * 4);
/// assert_eq!(kernel.argument_size(), 8);
/// ```
#[derive(Clone)]
pub struct Kernel {
    pub(crate) body: Arc<Body>,
    parameters: Vec<Range<usize>>,
    group_size: u32,
    pub(crate) globals: Vec<(String, Vec<u8>)>,
}

impl Kernel {
    /// The kernel that calls `function`. Its parameters are laid out as C would lay them out.
    pub fn new<P, F: KernelFn<P>>(function: F) -> Self {
        let mut end = 0;
        let parameters = F::PARAMETERS.iter().map(|&layout| place(&mut end, layout));
        Self {
            // SAFETY: only a dispatch makes a workgroup, and its submitter vouched for the
            // arguments that it gave this kernel.
            body: Arc::new(move |group| unsafe { function.call(group, group.arguments()) }),
            parameters: parameters.collect(),
            group_size: 0,
            globals: Vec::new(),
        }
    }

    /// Gives each workgroup `bytes` of fixed group memory, for [`Workgroup::memory`].
    #[must_use]
    pub fn group_memory(mut self, bytes: u32) -> Self {
        self.group_size = bytes;
        self
    }

    /// Declares a device global, for [`Workgroup::global`].
    ///
    /// Kernels that are loaded together share their globals, and each load starts afresh. Of two
    /// declarations of a name the larger counts, or else the first.
    #[must_use]
    pub fn global(mut self, name: impl Into<String>, initial: impl Pod) -> Self {
        let initial = bytemuck::bytes_of(&initial).to_vec();
        self.globals.push((name.into(), initial));
        self
    }

    /// The bytes that each parameter takes among the arguments.
    pub fn parameters(&self) -> &[Range<usize>] {
        &self.parameters
    }

    /// Where the last parameter ends.
    pub fn argument_size(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.end)
    }

    /// Bytes of fixed group memory.
    pub fn group_size(&self) -> u32 {
        self.group_size
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("parameters", &self.parameters)
            .field("group_size", &self.group_size)
            .finish_non_exhaustive()
    }
}
