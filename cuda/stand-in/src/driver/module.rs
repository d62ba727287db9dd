//! Modules and their kernels.

use super::call::{CALLS, entry_points};
use super::device::{MAX_SHARED, MAX_THREADS, THREADS_PER_MULTIPROCESSOR, USUAL_SHARED};
use super::handles::{Handle, Table};
use crate::memory::{self, Kind};
use crate::ptx::code::{Kernel, Variable};
use crate::ptx::parse::parse;
use crate::status::{Result, Status, abort};
use crate::stream::wait_for_all;
use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::{ptr, slice};

const ERROR_LOG: i32 = 5;
const ERROR_LOG_BYTES: i32 = 6;
const MAX_DYNAMIC_SHARED: i32 = 8;

pub(super) static MODULES: Table<Module> = Table::new();
pub(super) static FUNCTIONS: Table<Function> = Table::new();

pub(super) struct Module {
    functions: Vec<Handle>,
    variables: Vec<Variable>,
}

pub(super) struct Function {
    name: CString,
    pub(super) kernel: Kernel,
    pub(super) max_dynamic_shared: AtomicU32,
    loaded: AtomicBool,
}

impl Function {
    pub(super) fn load(&self) -> Result {
        match self.loaded.swap(true, Ordering::SeqCst) {
            true => Ok(()),
            false => wait_for_all(),
        }
    }

    pub(super) fn max_threads(&self) -> u32 {
        self.kernel.max_threads.unwrap_or(MAX_THREADS)
    }

    pub(super) fn blocks_per_multiprocessor(&self, threads: u32, dynamic_shared: u32) -> u32 {
        let by_memory = MAX_SHARED / (self.kernel.shared_bytes + dynamic_shared).max(1);
        let by_threads = THREADS_PER_MULTIPROCESSOR / threads.max(1).next_multiple_of(32);
        by_memory.min(by_threads).min(32)
    }
}

/// Leaves `message` in the error log, if the options name one.
///
/// # Safety
///
/// The options must be as `cuModuleLoadDataEx` takes them.
unsafe fn log(message: &str, count: usize, options: *const i32, values: *const usize) {
    // SAFETY: there are `count` options and as many values, and the log is as long as they say.
    unsafe {
        let value = |option| {
            (0..count)
                .find(|&i| *options.add(i) == option)
                .map(|i| *values.add(i))
        };
        if let (Some(log), Some(room @ 1..)) = (value(ERROR_LOG), value(ERROR_LOG_BYTES)) {
            let (log, bytes) = (
                ptr::with_exposed_provenance_mut::<u8>(log),
                message.len().min(room - 1),
            );
            log.copy_from(message.as_ptr(), bytes);
            log.add(bytes).write(0);
        }
    }
}

entry_points! { Context:
    fn cuModuleLoadDataEx(
        module: &mut Handle,
        image: *const c_char,
        count: u32,
        options: *const i32,
        values: *const usize,
    ) {
        // SAFETY: text ends in a zero, and every binary format has one in its header.
        let text = unsafe { CStr::from_ptr(image) }.to_string_lossy();
        Status::INVALID_IMAGE.unless(text.contains(".version"))?;
        *CALLS.lock().unwrap().entry("byte of PTX").or_default() += text.len() as u64;
        let (kernels, variables) = parse(&text).map_err(|message| {
            // SAFETY: these are the client's options.
            unsafe { log(&message, count as usize, options, values) };
            Status::INVALID_PTX
        })?;
        wait_for_all()?;
        let functions = kernels.into_iter().map(|kernel| {
            FUNCTIONS.add(Function {
                name: CString::new(&*kernel.name).unwrap(),
                max_dynamic_shared: USUAL_SHARED.saturating_sub(kernel.shared_bytes).into(),
                loaded: false.into(),
                kernel,
            })
        });
        *module = MODULES.add(Module { functions: functions.collect(), variables });
    }

    fn cuModuleUnload(module: Handle) {
        wait_for_all()?;
        let module = MODULES.remove(module);
        for &function in &module.functions {
            FUNCTIONS.remove(function);
        }
        for variable in &module.variables {
            memory::release(Kind::Device, variable.address)?;
        }
    }

    fn cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char) {
        // SAFETY: the name is a C string.
        let (module, name) = (MODULES.get(module), unsafe { CStr::from_ptr(name) });
        let found = module.functions.iter().find(|&&each| *FUNCTIONS.get(each).name == *name);
        *function = *found.ok_or(Status::NOT_FOUND)?;
        FUNCTIONS.get(*function).load()?;
    }

    fn cuModuleGetGlobal_v2(address: &mut u64, bytes: &mut usize, module: Handle, name: *const c_char) {
        // SAFETY: the name is a C string.
        let (module, name) = (MODULES.get(module), unsafe { CStr::from_ptr(name) });
        let found = module.variables.iter().find(|each| each.name.as_bytes() == name.to_bytes());
        let variable = found.ok_or(Status::NOT_FOUND)?;
        (*address, *bytes) = (variable.address, variable.bytes);
    }

    fn cuModuleGetFunctionCount(count: &mut u32, module: Handle) {
        *count = MODULES.get(module).functions.len() as u32;
    }

    fn cuModuleEnumerateFunctions(functions: *mut Handle, count: u32, module: Handle) {
        let module = MODULES.get(module);
        Status::INVALID_VALUE.unless(count as usize == module.functions.len())?;
        // SAFETY: the client has room for `count` handles.
        let functions = unsafe { slice::from_raw_parts_mut(functions, count as usize) };
        functions.copy_from_slice(&module.functions);
        // The driver promises no order.
        functions.reverse();
    }

    fn cuFuncLoad(function: Handle) {
        FUNCTIONS.get(function).load()?;
    }

    fn cuFuncGetName(name: &mut *const c_char, function: Handle) {
        *name = FUNCTIONS.get(function).name.as_ptr();
    }

    fn cuFuncGetParamInfo(function: Handle, index: usize, offset: &mut usize, size: &mut usize) {
        let function = FUNCTIONS.get(function);
        let parameter = function.kernel.parameters.get(index).ok_or(Status::INVALID_VALUE)?;
        (*offset, *size) = (parameter.start, parameter.len());
    }

    fn cuFuncGetAttribute(value: &mut u32, attribute: i32, function: Handle) {
        let function = FUNCTIONS.get(function);
        *value = match attribute {
            0 => function.max_threads(),
            1 => function.kernel.shared_bytes,
            3 => function.kernel.local_bytes,
            // Registers.
            4 => 32,
            // The architectures of its PTX and of its machine code.
            5 | 6 => 90,
            MAX_DYNAMIC_SHARED => function.max_dynamic_shared.load(Ordering::SeqCst),
            // It needs no cluster.
            10..=13 => 0,
            other => abort(format!("function attribute {other} is not modelled")),
        };
    }

    fn cuFuncSetAttribute(function: Handle, attribute: i32, value: u32) {
        let function = FUNCTIONS.get(function);
        if attribute == MAX_DYNAMIC_SHARED {
            Status::INVALID_VALUE.unless(value <= MAX_SHARED - function.kernel.shared_bytes)?;
            function.max_dynamic_shared.store(value, Ordering::SeqCst);
        }
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: &mut u32,
        function: Handle,
        threads: u32,
        shared: usize,
    ) {
        *blocks = FUNCTIONS.get(function).blocks_per_multiprocessor(threads, shared as u32);
    }
}
