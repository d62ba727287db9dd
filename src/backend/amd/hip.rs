//! HIP's streams, through the copy of HIP that the program has loaded.

use super::{convert, pci_bus_id};
use crate::backend::{RawStream, SignalStream};
use crate::error::{Cause, Error, Result};
use aql_doorbell::{Interrupt, Signal};
use aql_kfd::Gpu;
use aql_packets::DeviceAddress;
use libloading::os::unix::{Library, RTLD_NOW};
use std::ffi::{CString, c_char, c_void};
use std::{ptr, slice};

/// Python's wheels bring a copy under the last name.
const NAMES: [&str; 3] = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"];

/// `hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent`.
const SHARED_WITH_ALL: u32 = 0x4000_0003;
/// `hipStreamWaitValueEq`.
const EQUAL: u32 = 1;
/// `HIP_POINTER_ATTRIBUTE_BUFFER_ID`.
const BUFFER_ID: u32 = 7;
/// Null and `hipStreamLegacy`, which name a stream of the calling thread's current device.
const DEFAULT: [usize; 2] = [0, 1];
/// `hipStreamPerThread`, which names another stream on each thread.
const PER_THREAD: usize = 2;
const SIGNALS_IN_A_PAGE: usize = 64;

pub(super) struct HipStream {
    gpu: &'static Gpu,
    stream: RawStream,
    /// HIP's number for the GPU, if the stream is a default one.
    device: Option<i32>,
    current_device: unsafe extern "C" fn(*mut i32) -> u32,
    device_at: unsafe extern "C" fn(*mut i32, *const c_char) -> u32,
    pointer_attribute: unsafe extern "C" fn(*mut u64, u32, DeviceAddress) -> u32,
    host_malloc: unsafe extern "C" fn(*mut *mut Signal, usize, u32) -> u32,
    is_capturing: unsafe extern "C" fn(*mut c_void, *mut u32) -> u32,
    write_value: unsafe extern "C" fn(*mut c_void, DeviceAddress, u64, u32) -> u32,
    wait_value: unsafe extern "C" fn(*mut c_void, DeviceAddress, u64, u32, u64) -> u32,
    _library: Library,
}

impl HipStream {
    /// # Safety
    ///
    /// `stream` must stay live until the result is dropped.
    pub(super) unsafe fn new(gpu: &'static Gpu, stream: RawStream) -> Result<Self> {
        if stream.get().addr() == PER_THREAD {
            return Err(Error::Invalid(
                "`hipStreamPerThread` is another stream on each thread; create one and pass that",
            ));
        }
        // SAFETY: this loads nothing, so it runs no code.
        let find = |name| unsafe { Library::open(Some(name), RTLD_NOW | libc::RTLD_NOLOAD) }.ok();
        let library = NAMES.into_iter().find_map(find).ok_or(Error::Invalid(
            "this process has not loaded HIP 6 or 7, so that is none of its streams",
        ))?;
        let missing = |error| Error::Setup(Cause::new(error));
        // SAFETY: the signatures are those of hip_runtime_api.h, and the library is kept with them.
        let mut this = unsafe {
            Self {
                gpu,
                stream,
                device: None,
                current_device: *library.get(b"hipGetDevice").map_err(missing)?,
                device_at: *library.get(b"hipDeviceGetByPCIBusId").map_err(missing)?,
                pointer_attribute: *library.get(b"hipPointerGetAttribute").map_err(missing)?,
                host_malloc: *library.get(b"hipHostMalloc").map_err(missing)?,
                is_capturing: *library.get(b"hipStreamIsCapturing").map_err(missing)?,
                write_value: *library.get(b"hipStreamWriteValue64").map_err(missing)?,
                wait_value: *library.get(b"hipStreamWaitValue64").map_err(missing)?,
                _library: library,
            }
        };
        if DEFAULT.contains(&stream.get().addr()) {
            let id = CString::new(pci_bus_id(gpu.node())).expect("it has only digits and stops");
            // SAFETY: both pointers are to locals.
            check("hipDeviceGetByPCIBusId", unsafe {
                (this.device_at)(this.device.insert(0), id.as_ptr())
            })?;
        }
        this.check_device().map(|()| this)
    }

    fn check_device(&self) -> Result<()> {
        let (Some(ours), mut current) = (self.device, 0) else {
            return Ok(());
        };
        // SAFETY: the pointer is to a local.
        check("hipGetDevice", unsafe {
            (self.current_device)(&mut current)
        })?;
        (current == ours).then_some(()).ok_or(Error::Invalid(
            "this thread's default stream is another GPU's; call hipSetDevice, or create a stream",
        ))
    }

    /// The stream, unless it is another GPU's just now, or is only recording what it is given.
    fn running(&self) -> Result<*mut c_void> {
        self.check_device()?;
        let (stream, mut status) = (self.stream.get(), 0);
        // SAFETY: the stream is live, and the other pointer is to a local.
        check("hipStreamIsCapturing", unsafe {
            (self.is_capturing)(stream, &mut status)
        })?;
        (status == 0).then_some(stream).ok_or(Error::Invalid(
            "the stream is capturing a graph, which cannot hold a queue's work; end the capture first",
        ))
    }
}

// SAFETY: HIP runs each as a kernel in the stream.
unsafe impl SignalStream for HipStream {
    fn signals(&self) -> Result<&'static [Signal]> {
        let (mut page, bytes) = (ptr::null_mut(), SIGNALS_IN_A_PAGE * size_of::<Signal>());
        // SAFETY: the memory is new, aligned to a page and this large. We never free it, since
        // `hipHostFree` waits for all of HIP's streams.
        unsafe {
            let status = (self.host_malloc)(&mut page, bytes, SHARED_WITH_ALL);
            check("hipHostMalloc", status)?;
            // This fails if HIP runs on another ROCr than the one that we have joined.
            self.gpu.foreign(page as u64).map_err(convert)?;
            (0..SIGNALS_IN_A_PAGE)
                .for_each(|at| page.add(at).write(Signal::new(0, Interrupt::NONE)));
            Ok(slice::from_raw_parts(page, SIGNALS_IN_A_PAGE))
        }
    }

    fn allocation(&self, word: DeviceAddress) -> Result<u64> {
        let mut id = 0;
        // SAFETY: the address is only looked up, and the id has at most 8 bytes.
        let status = unsafe { (self.pointer_attribute)(&mut id, BUFFER_ID, word) };
        check("hipPointerGetAttribute", status).map(|()| id)
    }

    fn write(&self, word: DeviceAddress, value: u64) -> Result<()> {
        // SAFETY: the stream is live, and HIP checks that the word is its own.
        let status = unsafe { (self.write_value)(self.running()?, word, value, 0) };
        check("hipStreamWriteValue64", status)
    }

    fn wait_until_clear(&self, word: DeviceAddress, bits: u64) -> Result<()> {
        // SAFETY: as for `write`.
        let status = unsafe { (self.wait_value)(self.running()?, word, 0, EQUAL, bits) };
        check("hipStreamWaitValue64", status)
    }
}

fn check(call: &str, status: u32) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(Error::Setup(Cause::new(format!(
            "{call} failed with HIP error {status}"
        )))),
    }
}
