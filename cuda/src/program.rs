//! Loading code, and finding a loaded kernel from a packet.

use crate::binary;
use crate::context::{Current, c_string};
use crate::driver::{CUDA_ERROR_INVALID_VALUE, Handle, output};
use crate::error::{Error, PtxError};
use crate::gpu::{Gpu, Module, Paused};
use crate::kernel::{Function, Kernel, Ragged};
use crate::memory::{DeviceMemory, Heap};
use crate::paster::{Contents, Paster};
use crate::ptx::module::Module as Outline;
use crate::ptx::prologue::{self, Edited};
use crate::ptx::step::MOST_ARGUMENT_BYTES;
use crate::threads::lock;
use crate::warm_up::{LARGEST_FRAME_AT_LOAD, WarmServices, reserve_stack};
use aql_packets::DeviceAddress;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

const CUDA_ERROR_INVALID_IMAGE: i32 = 200;
const CUDA_ERROR_NO_BINARY_FOR_GPU: i32 = 209;
const CUDA_ERROR_INVALID_SOURCE: i32 = 300;
const CUDA_ERROR_NOT_FOUND: i32 = 500;

/// The kernels of one file. Keep it until every dispatch of them has completed.
#[derive(Debug)]
pub struct Program {
    loader: Arc<Loader>,
    contents: Arc<Contents>,
}

/// The code that is loaded on a GPU.
#[derive(Debug)]
pub(crate) struct Loader {
    gpu: Arc<Gpu>,
    heap: Arc<Heap>,
    /// By kernel object.
    kernels: Mutex<HashMap<u64, Kernel>>,
    services: WarmServices,
    pub(crate) paster: Paster,
}

impl Loader {
    pub(crate) fn new(gpu: &Arc<Gpu>, heap: &Arc<Heap>) -> Arc<Self> {
        Arc::new(Self {
            gpu: gpu.clone(),
            heap: heap.clone(),
            kernels: Mutex::default(),
            services: WarmServices::default(),
            paster: Paster::default(),
        })
    }

    /// The kernel that a packet names.
    pub(crate) fn find(&self, object: DeviceAddress) -> Option<Kernel> {
        lock(&self.kernels).get(&object.get()).cloned()
    }

    pub(crate) fn load_ptx(self: &Arc<Self>, ptx: &str) -> Result<Program, Error> {
        // nvcc's libraries end the text with a zero, and some editors begin it with a mark.
        let ptx = ptx.trim_end_matches('\0').trim_start_matches('\u{FEFF}');
        let outline = Outline::read(ptx).ok_or_else(|| not_understood(ptx))?;
        let edited = prologue::add(&outline, self.gpu.info.capability);
        let paused = self.gpu.blocks.pause();
        let load = |text| Module::load(&paused, &self.gpu, |driver| driver.load(text));
        // The original may compile where the edit does not, and its errors are the user's own.
        let (module, edited) = match load(&edited.text) {
            Ok(module) => (module, Some(&edited)),
            Err(error) if error.is_invalid_ptx() => (load(ptx)?, None),
            Err(error) => return Err(error),
        };
        let module = Arc::new(module);
        let mut functions = self.functions(&paused, &module)?;
        self.warm_up(&paused, &functions, ptx.as_bytes());
        let (may_print, may_trigger) = (ptx.contains("vprintf"), ptx.contains("launch_dependents"));
        let places: HashMap<_, _> = outline
            .kernels
            .iter()
            .map(|kernel| kernel.name)
            .zip(0..)
            .collect();
        functions.sort_by_key(|function| places.get(&*function.name).copied());
        let source = Arc::from(ptx);
        for function in &mut functions {
            (function.may_print, function.may_trigger) = (may_print, may_trigger);
            if let Some(&place) = places.get(&*function.name) {
                describe(function, &outline, place, edited);
            }
            let has_room = (function.parameters.iter()).all(|it| it.end <= MOST_ARGUMENT_BYTES);
            // A second module would have its own copy of the variables.
            if function.waits && has_room && !function.may_use_globals {
                function.step_source = Some(Arc::clone(&source));
            }
        }
        self.finish(&module, functions, &outline.globals, Some(source))
    }

    pub(crate) fn load_binary(self: &Arc<Self>, image: &[u8]) -> Result<Program, Error> {
        let image = binary::Image::new(image)?;
        let (names, paused) = (image.variables()?, self.gpu.blocks.pause());
        // SAFETY: all that the headers point to was found to lie within the image.
        let module = Module::load(&paused, &self.gpu, |driver| unsafe {
            driver.load_image(image.bytes())
        });
        let module = Arc::new(module.map_err(|error| match error.code() {
            Some(CUDA_ERROR_NO_BINARY_FOR_GPU) => {
                Error::Binary("it has no code for this GPU; compile with its `-arch`, or load PTX")
            }
            Some(CUDA_ERROR_INVALID_IMAGE | CUDA_ERROR_INVALID_SOURCE) => {
                Error::Binary("the driver finds it invalid")
            }
            _ => error,
        })?);
        let mut functions = self.functions(&paused, &module)?;
        self.warm_up(&paused, &functions, image.bytes());
        functions.sort_by(|a, b| a.name.cmp(&b.name));
        self.finish(&module, functions, &names, None)
    }

    fn functions(
        &self,
        _paused: &Paused<'_>,
        module: &Arc<Module>,
    ) -> Result<Vec<Function>, Error> {
        let driver = self.gpu.enter()?;
        // SAFETY: the module is loaded, and there is room for each of its functions.
        unsafe {
            let count = output(|count| driver.cuModuleGetFunctionCount(count, module.handle))?;
            let mut handles = vec![Handle::default(); count as usize];
            if count > 0 {
                driver.cuModuleEnumerateFunctions(handles.as_mut_ptr(), count, module.handle)?;
            }
            let load = |handle| Function::load(&driver, module, handle);
            handles.into_iter().map(load).collect()
        }
    }

    /// A failure here, as for want of memory, is left to the launch of the kernel that it concerns.
    fn warm_up(&self, paused: &Paused<'_>, functions: &[Function], code: &[u8]) {
        let frames = functions.iter().map(|function| function.frame);
        let frame = frames.filter(|&frame| frame <= LARGEST_FRAME_AT_LOAD).max();
        let _ = reserve_stack(&self.gpu, frame.unwrap_or(0));
        let _ = self.services.add(paused, &self.gpu, code);
    }

    /// The variable called `name`, unless the compiler has left it out or it is only for debuggers.
    fn variable(
        &self,
        driver: &Current<'_>,
        module: &Arc<Module>,
        name: &str,
    ) -> Result<Option<DeviceMemory>, Error> {
        let (name, mut address, mut bytes) = (c_string(name)?, 0, 0);
        // SAFETY: the module is loaded, and the pointers are to locals.
        match unsafe {
            driver.cuModuleGetGlobal_v2(&mut address, &mut bytes, module.handle, name.as_ptr())
        } {
            Err(Error::Driver {
                code: CUDA_ERROR_NOT_FOUND | CUDA_ERROR_INVALID_VALUE,
                ..
            }) => Ok(None),
            found => found.map(|()| {
                Some(
                    self.heap
                        .variable(module, DeviceAddress::new(address), bytes),
                )
            }),
        }
    }

    fn finish(
        self: &Arc<Self>,
        module: &Arc<Module>,
        functions: Vec<Function>,
        variables: &[&str],
        ptx: Option<Arc<str>>,
    ) -> Result<Program, Error> {
        let (driver, mut globals) = (self.gpu.enter()?, Vec::new());
        for &name in variables {
            globals.extend(
                self.variable(&driver, module, name)?
                    .map(|memory| (name.into(), memory)),
            );
        }
        let kernels = functions
            .into_iter()
            .map(|function| Kernel(function.into()))
            .collect();
        let contents = Arc::new(Contents {
            kernels,
            globals,
            ptx,
        });
        self.paster.add(&contents);
        let usable = contents
            .kernels
            .iter()
            .filter(|kernel| kernel.problem().is_none());
        lock(&self.kernels).extend(usable.map(|kernel| (kernel.object().get(), kernel.clone())));
        Ok(Program {
            loader: self.clone(),
            contents,
        })
    }
}

fn not_understood(text: &str) -> PtxError {
    if !(text.contains(".version") && text.contains(".address_size 64")) {
        return PtxError::NotPtx;
    }
    let last_line = text.trim_end().lines().next_back().unwrap_or_default();
    PtxError::Malformed {
        problem: "it lacks a target, or a bracket or a statement is never closed",
        excerpt: last_line.trim().chars().take(80).collect(),
    }
}

/// Adds what only the text says of the kernel at `place` in it.
fn describe(function: &mut Function, outline: &Outline<'_>, place: usize, edited: Option<&Edited>) {
    let kernel = &outline.kernels[place];
    function.required_workgroup = kernel.required_workgroup;
    function.may_poll = outline.may_poll(kernel);
    function.may_use_globals = outline.may_use_globals(kernel);
    if let Some(edited) = edited {
        function.parameters.pop();
        (function.has_prologue, function.waits) = (true, edited.waits);
        if outline.expects_partial_workgroups(kernel) {
            function.ragged = Ragged::Expected;
        } else if outline.tolerates_ragged_grids(kernel) && function.group_size == 0 {
            function.ragged = match outline.is_uniform(kernel) {
                true => Ragged::Expected,
                false => Ragged::Tolerated,
            };
        }
    }
    let unsupported = match edited {
        _ if outline.used_by_callees(kernel).grid => {
            "the grid's size in a called function; ask for it in the kernel"
        }
        None if kernel.uses.grid => {
            "the grid's size in a file with a kernel that has no room for one more parameter"
        }
        _ => return,
    };
    function.problem = Some(PtxError::Unsupported {
        function: function.name.clone(),
        excerpt: "aql_grid_size".into(),
        feature: unsupported,
    });
}

impl Program {
    /// The kernels: in the order of the file for PTX, and otherwise by name.
    pub fn kernels(&self) -> &[Kernel] {
        &self.contents.kernels
    }

    /// The kernel of this name.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels().iter().find(|kernel| kernel.name() == name)
    }

    /// The `__device__` and `__constant__` variables, by name.
    pub fn globals(&self) -> impl Iterator<Item = (&str, &DeviceMemory)> {
        self.contents
            .globals
            .iter()
            .map(|(name, memory)| (&**name, memory))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.loader.paster.forget(&self.contents);
        let mut loaded = lock(&self.loader.kernels);
        for kernel in self.kernels() {
            loaded.remove(&kernel.object().get());
        }
    }
}
