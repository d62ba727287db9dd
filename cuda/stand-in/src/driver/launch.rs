//! Launches.

use super::call::{CALLS, entry_points};
use super::device::{MAX_BLOCK, MAX_GRID, MULTIPROCESSORS, grow_stacks};
use super::handles::Handle;
use super::module::{FUNCTIONS, Function};
use super::stream::STREAMS;
use crate::ptx::run::{Shape, run};
use crate::status::{Result, Status};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{env, slice};

const COOPERATIVE: u32 = 2;
const PROGRAMMATIC: u32 = 6;
// The keys of a launch's `extra` list.
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// A pointer to each parameter, or else a list that describes one block of them all.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Parameters {
    each: *const *const u8,
    extra: *const *const u8,
}

/// `CUlaunchConfig`.
#[repr(C)]
struct Config {
    shape: Shape,
    stream: Handle,
    /// Each has its id in word 0 and its value from word 2.
    attributes: *const [u32; 18],
    attribute_count: u32,
}

pub(super) struct Launch {
    function: Arc<Function>,
    shape: Shape,
    parameters: Vec<u8>,
}

impl Launch {
    /// # Safety
    ///
    /// `given` must be as `cuLaunchKernel` takes it.
    pub(super) unsafe fn new(function: Handle, shape: Shape, given: Parameters) -> Result<Self> {
        let function = FUNCTIONS.get(function);
        let within =
            |sizes: [u32; 3], most: [u32; 3]| (0..3).all(|d| (1..=most[d]).contains(&sizes[d]));
        Status::INVALID_VALUE.unless(
            within(shape.grid, MAX_GRID)
                && within(shape.block, MAX_BLOCK)
                && shape.threads() <= function.max_threads()
                && shape.shared <= function.max_dynamic_shared.load(Ordering::SeqCst),
        )?;
        let layout = &function.kernel.parameters;
        let mut parameters = vec![0; layout.last().map_or(0, |last| last.end)];
        // SAFETY: the caller vouches for the pointers.
        unsafe {
            if !given.each.is_null() {
                Status::INVALID_VALUE.unless(given.extra.is_null())?;
                for (index, place) in layout.iter().enumerate() {
                    let value = slice::from_raw_parts(*given.each.add(index), place.len());
                    parameters[place.clone()].copy_from_slice(value);
                }
            } else if !layout.is_empty() {
                Status::INVALID_VALUE.unless(!given.extra.is_null())?;
                let find = |key| {
                    let pairs = (0..).map(|pair| given.extra.add(2 * pair));
                    let mut pairs = pairs.take_while(|pair| !pair.read().is_null());
                    let pair = pairs.find(|pair| pair.read().addr() == key);
                    pair.map(|pair| *pair.add(1)).ok_or(Status::INVALID_VALUE)
                };
                let bytes = find(BUFFER_SIZE)?.cast::<usize>().read();
                Status::INVALID_VALUE.unless(bytes == parameters.len())?;
                parameters.copy_from_slice(slice::from_raw_parts(find(BUFFER_POINTER)?, bytes));
            }
        }
        function.load()?;
        grow_stacks(function.kernel.local_bytes as usize)?;
        Ok(Self {
            function,
            shape,
            parameters,
        })
    }

    fn start(self, stream: Handle) -> Result {
        let stream = STREAMS.get(stream);
        stream.push(move || self.run());
        match env::var_os("CUDA_LAUNCH_BLOCKING") {
            Some(_) => stream.end().wait(),
            None => Ok(()),
        }
    }

    pub(super) fn run(&self) -> Result {
        run(&self.function.kernel, self.shape, &self.parameters)
    }
}

entry_points! { Context:
    fn cuLaunchKernel(
        function: Handle,
        gx: u32, gy: u32, gz: u32,
        bx: u32, by: u32, bz: u32,
        shared: u32,
        stream: Handle,
        each: *const *const u8,
        extra: *const *const u8,
    ) {
        let shape = Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared };
        // SAFETY: these are the client's parameters.
        let launch = unsafe { Launch::new(function, shape, Parameters { each, extra }) }?;
        launch.start(stream)?;
    }

    fn cuLaunchKernelEx(
        config: &Config,
        function: Handle,
        each: *const *const u8,
        extra: *const *const u8,
    ) {
        let shape = config.shape;
        // SAFETY: these are the client's parameters.
        let launch = unsafe { Launch::new(function, shape, Parameters { each, extra }) }?;
        for index in 0..config.attribute_count as usize {
            // SAFETY: the client has this many attributes.
            let attribute = unsafe { *config.attributes.add(index) };
            if let [PROGRAMMATIC, _, 1, ..] = attribute {
                *CALLS.lock().unwrap().entry("early launch").or_default() += 1;
            }
            if let [COOPERATIVE, _, 1, ..] = attribute {
                let each = launch.function.blocks_per_multiprocessor(shape.threads(), shape.shared);
                let fits = shape.blocks() <= u64::from(each * MULTIPROCESSORS);
                Status::COOPERATIVE_TOO_LARGE.unless(fits)?;
            }
        }
        launch.start(config.stream)?;
    }
}
