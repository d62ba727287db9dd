//! What can go wrong.

use std::time::Duration;

/// Why a set-up step failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver's library could not be loaded.
    #[error(
        "cannot load the NVIDIA driver ({0}); install version 550 or later, or start the container with `--gpus all`"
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
    /// Memory or a stream of other CUDA code's cannot be used.
    #[error("{0}")]
    Foreign(&'static str),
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
    /// The text is not PTX that can be loaded.
    #[error(transparent)]
    Ptx(#[from] PtxError),
    /// The bytes are not a cubin or a fatbin that this GPU runs.
    #[error("cannot load the cubin or fatbin: {0}")]
    Binary(&'static str),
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
    /// The step had to wait for a kernel, which did not end.
    #[error("this step must wait for running kernels, and one has not ended in {0:?}")]
    Busy(Duration),
    /// A thread could not be started.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::ErrorKind),
    /// The GPU has faulted.
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl Error {
    /// Whether the driver has found fault with some PTX.
    pub(crate) fn is_invalid_ptx(&self) -> bool {
        const CUDA_ERROR_INVALID_PTX: i32 = 218;
        matches!(self, Self::Compile(_)) || self.code() == Some(CUDA_ERROR_INVALID_PTX)
    }

    /// The `CUresult`, if the driver gave one.
    pub(crate) fn code(&self) -> Option<i32> {
        match *self {
            Self::Driver { code, .. } => Some(code),
            _ => None,
        }
    }
}

/// Why some PTX cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PtxError {
    /// It lacks the header of 64-bit PTX.
    #[error("not 64-bit PTX text; compile with `nvcc -ptx` or `clang -S`")]
    NotPtx,
    /// It breaks the rules of the language.
    #[error("malformed PTX: {problem}, at `{excerpt}`")]
    Malformed {
        /// What is wrong.
        problem: &'static str,
        /// The start of the text at fault.
        excerpt: String,
    },
    /// A kernel uses something that cannot be provided.
    #[error("`{excerpt}` in {function}: there is no support for {feature}")]
    Unsupported {
        /// The kernel or function that uses it.
        function: String,
        /// The start of the text at fault.
        excerpt: String,
        /// What is not supported.
        feature: &'static str,
    },
}

/// Why a queue has stopped for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// A kernel faulted. Every queue of the device is dead.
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
    /// The driver refused what a packet asked for. Other queues carry on.
    #[error("the NVIDIA driver refused a packet: {description} (CUDA error {code})")]
    #[non_exhaustive]
    Refused {
        /// The `CUresult`.
        code: i32,
        /// The driver's words for it.
        description: &'static str,
    },
    /// A raw packet on a resident queue is not one that it can run. Other queues carry on.
    #[error("a resident queue cannot run the kernel: {0}; use a default queue")]
    NotResident(&'static str),
}
