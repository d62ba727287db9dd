//! Where the text that kernels print goes.

use super::lock;
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Standard,
    Error,
}

impl Stream {
    /// The device library sets the lowest bit of a message's first word for `stderr`.
    pub(super) fn of(control: u64) -> Self {
        if control & 1 == 0 {
            Self::Standard
        } else {
            Self::Error
        }
    }
}

/// The user's sink, which takes both streams, or else the process's own streams.
#[derive(Default)]
pub(super) struct Output(Mutex<Option<Box<dyn Write + Send>>>);

impl Output {
    pub(super) fn redirect(&self, sink: Box<dyn Write + Send>) {
        *lock(&self.0) = Some(sink);
    }

    /// Writes and flushes `text`, and says whether that worked.
    pub(super) fn write(&self, stream: Stream, text: &[u8]) -> bool {
        let deliver = |to: &mut dyn Write| to.write_all(text).and_then(|()| to.flush()).is_ok();
        match (&mut *lock(&self.0), stream) {
            // Kernels would wait for ever if the sink's panic ended the listener.
            (Some(sink), _) => catch_unwind(AssertUnwindSafe(|| deliver(sink))).unwrap_or(false),
            (None, Stream::Standard) => deliver(&mut *unlocked(&io::stdout())),
            (None, Stream::Error) => deliver(&mut *unlocked(&io::stderr())),
        }
    }

    /// Tells the reader, in a line of its own, that something is missing.
    pub(super) fn notice(&self, text: &str) {
        self.write(Stream::Error, format!("[aql: {text}]\n").as_bytes());
    }
}

/// A standard stream without Rust's lock, which the thread that waits for the kernel may be holding.
fn unlocked(stream: &impl AsRawFd) -> ManuallyDrop<File> {
    // SAFETY: the standard descriptors are open for the process's life, and this never closes one.
    ManuallyDrop::new(unsafe { File::from_raw_fd(stream.as_raw_fd()) })
}
