//! The entry points of AMD's runtime that a guest uses, found at run time.
//!
//! The numbers and layouts are those of `hsa.h` and `hsa_ext_amd.h`, which only ever add to them.

use crate::{Error, ErrorKind, Result};
use libloading::os::unix::{Library, RTLD_NOW};
use nix::libc::{self, RTLD_NOLOAD};
use std::ffi::c_void;
use std::path::Path;
use std::{env, ptr, slice};

/// Python's wheels bring a copy under the second name.
const NAMES: [&str; 2] = ["libhsa-runtime64.so.1", "libhsa-runtime64.so"];

const HSA_STATUS_SUCCESS: u32 = 0;
const HSA_STATUS_ERROR: u32 = 0x1000;
const HSA_AGENT_INFO_DEVICE: u32 = 17;
const HSA_AMD_AGENT_INFO_MEMORY_AVAIL: u32 = 0xA015;
const HSA_AMD_AGENT_INFO_DRIVER_UID: u32 = 0xA112;
const HSA_DEVICE_TYPE_GPU: u64 = 1;
const HSA_EXT_POINTER_TYPE_UNKNOWN: u32 = 0;
const HSA_EXT_POINTER_TYPE_HSA: u32 = 1;
const HSA_EXT_POINTER_TYPE_IPC: u32 = 4;
const HSA_EXT_POINTER_TYPE_RESERVED_ADDR: u32 = 5;
const HSA_AMD_GPU_MEMORY_FAULT_EVENT: u32 = 0;
const HSA_AMD_GPU_HW_EXCEPTION_EVENT: u32 = 1;

/// `hsa_agent_t`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub(super) struct Agent(u64);

/// The start of `hsa_amd_pointer_info_t`.
#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct PointerInfo {
    size: u32,
    kind: u32,
    pub(super) device_start: u64,
    pub(super) host_start: u64,
    pub(super) bytes: u64,
    user_data: u64,
    pub(super) owner: Agent,
}

/// The start of `hsa_amd_event_t`, for the events that are about a GPU.
#[repr(C)]
struct Event {
    kind: u32,
    agent: Agent,
}

type EachAgent = unsafe extern "C" fn(Agent, *mut c_void) -> u32;
type OnEvent = unsafe extern "C" fn(*const Event, *mut c_void) -> u32;
type Allocate = unsafe extern "C" fn(usize) -> *mut c_void;

/// The library, which stays loaded for good.
#[derive(Clone, Copy, Debug)]
pub(super) struct Api {
    init: unsafe extern "C" fn() -> u32,
    iterate_agents: unsafe extern "C" fn(EachAgent, *mut c_void) -> u32,
    agent_get_info: unsafe extern "C" fn(Agent, u32, *mut u64) -> u32,
    signal_create: unsafe extern "C" fn(i64, u32, *const Agent, *mut u64) -> u32,
    register_event_handler: unsafe extern "C" fn(OnEvent, *mut c_void) -> u32,
    pointer_info:
        unsafe extern "C" fn(u64, *mut PointerInfo, Allocate, *mut u32, *mut *mut Agent) -> u32,
}

/// Says whether the program will hear of the fault of the GPU with this id from somebody else.
pub(super) type FaultHandler = Box<dyn Fn(u32) -> bool + Send + Sync>;

impl Api {
    /// The copy that the process has loaded already.
    pub(super) fn loaded() -> Result<Option<Self>> {
        // SAFETY: this loads nothing, so it runs no code.
        let find = |name| unsafe { Library::open(Some(name), RTLD_NOW | RTLD_NOLOAD) }.ok();
        NAMES.into_iter().find_map(find).map(Self::of).transpose()
    }

    /// That copy, or else the one in `ROCM_PATH`, on the search path or in ROCm's usual folder.
    pub(super) fn load() -> Result<Self> {
        if let Some(api) = Self::loaded()? {
            return Ok(api);
        }
        // SAFETY: ROCr's initialisers are made to run in any process.
        let open = |folder: &Path| unsafe { Library::new(folder.join(NAMES[0])) };
        let library = match env::var_os("ROCM_PATH") {
            Some(rocm) => open(&Path::new(&rocm).join("lib")),
            None => open("".as_ref()).or_else(|_| open("/opt/rocm/lib".as_ref())),
        };
        Self::of(library.map_err(|error| {
            Error::new(ErrorKind::Unsupported, "load ROCr", error)
                .try_this("install ROCm, and name its folder in ROCM_PATH or LD_LIBRARY_PATH")
        })?)
    }

    fn of(library: Library) -> Result<Self> {
        let library = &*Box::leak(Box::new(library));
        // SAFETY: the signatures are those of the headers, and the library is never unloaded.
        let find = || unsafe {
            Ok(Self {
                init: *library.get(b"hsa_init")?,
                iterate_agents: *library.get(b"hsa_iterate_agents")?,
                agent_get_info: *library.get(b"hsa_agent_get_info")?,
                signal_create: *library.get(b"hsa_signal_create")?,
                register_event_handler: *library.get(b"hsa_amd_register_system_event_handler")?,
                pointer_info: *library.get(b"hsa_amd_pointer_info")?,
            })
        };
        find().map_err(|error: libloading::Error| super::unknown_version(error))
    }

    /// Starts the runtime, or counts one more user of it.
    pub(super) fn init(&self) -> Result<()> {
        // SAFETY: it takes nothing.
        check("hsa_init", unsafe { (self.init)() })
    }

    /// The driver's ids of the GPUs that it runs, if this process has started it. A forked child has
    /// a copy that lists them, but cannot ask the driver about them.
    pub(super) fn gpus(&self) -> Vec<u32> {
        unsafe extern "C" fn push(agent: Agent, agents: *mut c_void) -> u32 {
            // SAFETY: this is the vector below.
            unsafe { &mut *agents.cast::<Vec<Agent>>() }.push(agent);
            HSA_STATUS_SUCCESS
        }
        let mut agents = Vec::<Agent>::new();
        // SAFETY: the vector outlives the call, which lists nothing if the runtime has not started.
        unsafe { (self.iterate_agents)(push, (&raw mut agents).cast()) };
        let live_id = |agent| {
            let id = self.gpu_id(agent)?;
            self.info(agent, HSA_AMD_AGENT_INFO_MEMORY_AVAIL)
                .and(Some(id))
        };
        agents.into_iter().filter_map(live_id).collect()
    }

    /// The driver's id for `agent`, if that is a GPU.
    pub(super) fn gpu_id(&self, agent: Agent) -> Option<u32> {
        (self.info(agent, HSA_AGENT_INFO_DEVICE)? == HSA_DEVICE_TYPE_GPU).then_some(())?;
        Some(self.info(agent, HSA_AMD_AGENT_INFO_DRIVER_UID)? as u32)
    }

    pub(super) fn is_cpu(&self, agent: Agent) -> bool {
        self.info(agent, HSA_AGENT_INFO_DEVICE) == Some(0)
    }

    fn info(&self, agent: Agent, attribute: u32) -> Option<u64> {
        let mut value = 0;
        // SAFETY: the runtime checks the agent, and no attribute named here has over 8 bytes.
        let status = unsafe { (self.agent_get_info)(agent, attribute, &mut value) };
        (status == HSA_STATUS_SUCCESS).then_some(value)
    }

    /// The handle of a new signal that holds `value`, and is never destroyed.
    pub(super) fn create_signal(&self, value: i64) -> Result<u64> {
        let mut handle = 0;
        // SAFETY: there are no consumers, and the other pointer is to a local.
        let status = unsafe { (self.signal_create)(value, 0, ptr::null(), &mut handle) };
        check("hsa_signal_create", status).map(|()| handle)
    }

    /// Has the runtime's own thread ask `handler` about a page fault or a reset, before it aborts.
    pub(super) fn on_fault(&self, handler: FaultHandler) -> Result<()> {
        unsafe extern "C" fn on_event(event: *const Event, data: *mut c_void) -> u32 {
            // SAFETY: the runtime passes an event, and the data that was leaked below.
            let (kind, (api, handler)) =
                unsafe { ((*event).kind, &*data.cast::<(Api, FaultHandler)>()) };
            let is_handled = matches!(
                kind,
                HSA_AMD_GPU_MEMORY_FAULT_EVENT | HSA_AMD_GPU_HW_EXCEPTION_EVENT
            )
            // SAFETY: events of those kinds name an agent.
            && api.gpu_id(unsafe { (*event).agent }).is_some_and(handler);
            if is_handled {
                HSA_STATUS_SUCCESS
            } else {
                HSA_STATUS_ERROR
            }
        }
        let data = Box::into_raw(Box::new((*self, handler)));
        // SAFETY: the data is never freed.
        let status = unsafe { (self.register_event_handler)(on_event, data.cast()) };
        check("hsa_amd_register_system_event_handler", status)
    }

    /// The runtime's allocation that holds `address`, and the agents that can reach it.
    pub(super) fn allocation(&self, address: u64) -> Result<Option<(PointerInfo, Vec<Agent>)>> {
        let mut info = PointerInfo {
            size: size_of::<PointerInfo>() as u32,
            ..PointerInfo::default()
        };
        let (mut count, mut list) = (0, ptr::null_mut());
        // SAFETY: the address is only looked up. The list, if there is one, comes from `malloc`.
        let agents = unsafe {
            let status =
                (self.pointer_info)(address, &mut info, libc::malloc, &mut count, &mut list);
            check("hsa_amd_pointer_info", status)?;
            let agents = (!list.is_null()).then(|| slice::from_raw_parts(list, count as usize));
            let agents = agents.unwrap_or_default().to_vec();
            libc::free(list.cast());
            agents
        };
        Ok(is_allocation(info.kind)?.then_some((info, agents)))
    }
}

/// Whether ROCr's answer about a pointer of this kind describes an allocation.
fn is_allocation(kind: u32) -> Result<bool> {
    match kind {
        HSA_EXT_POINTER_TYPE_UNKNOWN | HSA_EXT_POINTER_TYPE_RESERVED_ADDR => Ok(false),
        HSA_EXT_POINTER_TYPE_HSA..=HSA_EXT_POINTER_TYPE_IPC => Ok(true),
        // For `HSA_EXT_POINTER_TYPE_HSA_VMEM` it gives the pointer itself as the start, but the size
        // of the whole mapping. Neither a length nor an overlap could be checked.
        _ => {
            let cause = "ROCr does not say where memory from hipMemMap or hipMallocAsync ends";
            Err(Error::new(ErrorKind::Unsupported, "wrap", cause)
                .try_this("allocate it with hipMalloc; in PyTorch, turn off expandable segments"))
        }
    }
}

fn check(call: &'static str, status: u32) -> Result<()> {
    if status == HSA_STATUS_SUCCESS {
        return Ok(());
    }
    let cause = format!("ROCr answered with status {status:#x}");
    Err(Error::new(ErrorKind::Os, call, cause).try_this("see whether `rocminfo` works"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mapped_virtual_memory_and_unknown_kinds_are_refused() {
        let answers = [0, 1, 2, 3, 4, 5].map(|kind| is_allocation(kind).unwrap());
        assert_eq!(answers, [false, true, true, true, true, false]);
        for kind in [6, 7] {
            let refusal = is_allocation(kind).unwrap_err().to_string();
            assert!(refusal.contains("with hipMalloc"), "{refusal}");
        }
    }
}
