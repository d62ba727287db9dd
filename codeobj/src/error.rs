//! Why a file could not be read or loaded.

use std::fmt::Display;

use crate::Target;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a file could not be read or loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are some other kind of file.
    #[error("not an AMDGPU code object, an offload bundle or a host binary that embeds one")]
    Unrecognized,

    /// The bundle or host binary holds no AMDGPU code object.
    #[error("the file holds no AMDGPU code object")]
    NoDeviceCode,

    /// The file is truncated or corrupt; the text says where.
    #[error("truncated or corrupt file: {0}")]
    Malformed(String),

    /// The file may be sound, but it uses something that this crate does not handle.
    #[error("unsupported {0}")]
    Unsupported(String),

    /// Going on would take more memory than is allowed or available.
    #[error("{what} would take more memory than is available within the limit of {limit} bytes")]
    #[non_exhaustive]
    TooLarge {
        /// What the memory was for.
        what: &'static str,
        /// The limit in force.
        limit: u64,
    },

    /// No code object in the file runs on the GPU.
    #[error(
        "the code is for {}, but the GPU is {gpu}; compile it for {}",
        list(found),
        gpu.processor()
    )]
    #[non_exhaustive]
    WrongTarget {
        /// What was asked for.
        gpu: Target,
        /// What the file has.
        found: Vec<Target>,
    },

    /// The code object has no kernel of this name.
    #[error("no kernel named `{name}`; the code object has {}", list(present))]
    #[non_exhaustive]
    UnknownKernel {
        /// What was asked for.
        name: String,
        /// The kernels that it has.
        present: Vec<String>,
    },

    /// The code object has no device global of this name.
    #[error(
        "no device global named `{name}`; the code object has {}",
        list(present)
    )]
    #[non_exhaustive]
    UnknownGlobal {
        /// What was asked for.
        name: String,
        /// The globals that it has.
        present: Vec<String>,
    },

    /// The code object refers to this symbol and does not define it.
    #[error("undefined symbol `{0}`; link the code object with whatever defines it")]
    UndefinedSymbol(String),

    /// The image cannot be placed at this address.
    #[error("an image that needs {align}-byte alignment does not fit at {base:#x}")]
    #[non_exhaustive]
    BadBase {
        /// The address given.
        base: u64,
        /// The alignment needed.
        align: u64,
    },

    /// The text is not a target id.
    #[error("`{0}` is not a known target, such as gfx1100 or gfx90a:sramecc+:xnack-")]
    UnknownTarget(String),
}

pub(crate) fn malformed(what: impl Display) -> Error {
    Error::Malformed(what.to_string())
}

pub(crate) fn unsupported(what: impl Display) -> Error {
    Error::Unsupported(what.to_string())
}

/// A name from the file, cut to a length that suits a message.
pub(crate) fn excerpt(name: impl AsRef<[u8]>) -> String {
    let name = name.as_ref();
    String::from_utf8_lossy(name.get(..1024).unwrap_or(name)).into_owned()
}

/// Joins the first few items: a library can have thousands of kernels.
fn list(items: &[impl Display]) -> String {
    const SHOWN: usize = 32;
    let shown: Vec<_> = items.iter().take(SHOWN).map(ToString::to_string).collect();
    match items.len() {
        0 => "none".to_owned(),
        1..=SHOWN => shown.join(", "),
        all => format!("{} and {} more", shown.join(", "), all - SHOWN),
    }
}
