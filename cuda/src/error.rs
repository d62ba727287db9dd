//! What can go wrong.

use crate::PtxError;
use std::time::Duration;

/// Why a set-up step failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver's library could not be loaded.
    #[error(
        "cannot load the NVIDIA driver ({0}); install it, or start the container with `--gpus all`"
    )]
    NoDriver(String),
    /// A call to the driver failed.
    #[error("{call} failed: {description} (CUDA error {code})")]
    #[non_exhaustive]
    Driver {
        /// The entry point.
        call: &'static str,
        /// Its `CUresult`.
        code: i32,
        /// The driver's words for it.
        description: &'static str,
    },
    /// The GPU cannot run the processor.
    #[error("{name} cannot run the packet processor: {reason}")]
    #[non_exhaustive]
    UnsupportedGpu {
        /// The GPU.
        name: String,
        /// What it lacks.
        reason: &'static str,
    },
    /// An allocation failed.
    #[error("out of {} memory: asked for {requested} bytes", if .available.is_some() { "device" } else { "pinned host" })]
    #[non_exhaustive]
    OutOfMemory {
        /// The bytes asked for.
        requested: usize,
        /// The bytes of device memory that are free; `None` for host memory.
        available: Option<usize>,
    },
    /// Host memory could not be imported.
    #[error("the NVIDIA driver cannot pin this memory: {0}")]
    Import(&'static str),
    /// An access would go outside its memory.
    #[error("{length} bytes at offset {offset} do not fit in {size}")]
    #[non_exhaustive]
    OutOfRange {
        /// Where it starts.
        offset: usize,
        /// How long it is.
        length: usize,
        /// The size of the memory.
        size: usize,
    },
    /// The PTX cannot be joined to the processor.
    #[error(transparent)]
    Ptx(#[from] PtxError),
    /// The driver's compiler refused the PTX.
    #[error("the NVIDIA driver cannot compile the PTX: {0}")]
    Compile(String),
    /// A fixed limit was reached.
    #[error("a GPU has room for at most {limit} {what}; drop some")]
    #[non_exhaustive]
    TooMany {
        /// What there are too many of.
        what: &'static str,
        /// How many there can be.
        limit: usize,
    },
    /// The step needs a moment in which no kernel runs.
    #[error("this step must wait for running kernels, and one has not ended in {0:?}")]
    Busy(Duration),
    /// The supervising thread could not be started.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::ErrorKind),
    /// The GPU has faulted.
    #[error(transparent)]
    Fault(#[from] Fault),
}

/// Why a queue has stopped for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// A kernel faulted, or the processor could not be started. Every queue of the device is dead.
    #[error("the GPU stopped: {description} (CUDA error {code})")]
    #[non_exhaustive]
    Device {
        /// The `CUresult`.
        code: i32,
        /// The driver's words for it.
        description: &'static str,
    },
    /// The queue met a packet that cannot be run. Other queues carry on.
    #[error("invalid packet: {0}")]
    Packet(&'static str),
}

impl Fault {
    /// Decodes `Fault` of device/layout.h.
    pub(crate) fn of_packet(code: u32) -> Option<Self> {
        Some(Self::Packet(match code {
            0 => return None,
            1 => "only kernel dispatch, barrier-AND and barrier-OR packets run on an NVIDIA GPU",
            2 => "its kernel object is not that of a loaded kernel",
            3 => "its grid or workgroup is empty or too large",
            4 => "it asks for too much group memory",
            _ => "its arguments are missing or not aligned to 16 bytes",
        }))
    }
}
