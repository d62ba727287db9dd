//! The other end of [`Control`](crate::Control).

use super::call::{CALLS, CONTEXT_USERS, FAILURE, Failure};
use super::device::OTHER_CONTEXTS;
use super::graph::{EXECUTABLES, GRAPHS};
use super::memory::{POOLS, device_bytes_taken};
use super::module::MODULES;
use super::stream::{EVENTS, STREAMS};
use crate::memory::{self, Kind};
use crate::status::{Status, abort};
use std::ffi::{CStr, c_char};
use std::mem;
use std::sync::atomic::Ordering;

#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_fail(name: *const c_char, skipped: u64, code: i32) -> u64 {
    let failure = (code != 0).then(|| Failure {
        // SAFETY: `Control` passes a C string.
        name: unsafe { CStr::from_ptr(name) }.to_string_lossy().into(),
        skipped,
        status: Status(code),
    });
    let replaced = mem::replace(&mut *FAILURE.lock().unwrap(), failure);
    replaced.is_some().into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_calls(name: *const c_char, _: u64, _: i32) -> u64 {
    // SAFETY: `Control` passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    CALLS.lock().unwrap().get(&*name).copied().unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_held(what: *const c_char, _: u64, _: i32) -> u64 {
    // SAFETY: `Control` passes a C string.
    (match &*unsafe { CStr::from_ptr(what) }.to_string_lossy() {
        "device" => device_bytes_taken(),
        "pinned" => memory::held(Kind::Pinned),
        "registered" => memory::held(Kind::Registered),
        "modules" => MODULES.len(),
        "streams" => STREAMS.len(),
        "events" => EVENTS.len(),
        "graphs" => GRAPHS.len() + EXECUTABLES.len(),
        "pools" => POOLS.len(),
        "contexts" => CONTEXT_USERS.load(Ordering::SeqCst) as usize + OTHER_CONTEXTS.len(),
        other => abort(format!("it keeps no count of {other}")),
    }) as u64
}
