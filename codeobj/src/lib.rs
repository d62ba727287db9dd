//! AMDGPU code objects and offload bundles: bytes in, image and kernel table out.
//!
//! A [`Reader`] takes any of these:
//!
//! - a code object of version 4, 5 or 6, often named `.hsaco` or `.co`;
//! - clang offload bundles, plain or compressed (formats 1 to 3, zlib or zstd);
//! - a 64-bit host program or library that embeds such bundles, as HIP builds them.
//!
//! ```
//! use aql_codeobj::{Reader, Target};
//!
//! # let file = aql_kernels::AMDGPU;
//! let gpu: Target = "gfx90a:sramecc+:xnack-".parse()?;
//! let object = Reader::new(file).select(gpu)?.remove(0);
//!
//! let base = 0x7f00_0000_0000; // the GPU's address of `object.image_size()` executable bytes
//! let image = object.image(base)?; // copy this there
//!
//! let add = object.kernel("vector_add")?;
//! let kernel_object = base + add.descriptor_offset(); // for the dispatch packet
//! assert_eq!(add.parameters().len(), 4);
//! # Ok::<(), aql_codeobj::Error>(())
//! ```
//!
//! Of a plain bundle, [`Reader::select`] reads the table, each object's header and the one object that
//! it returns. So a large library is best mapped, not read.
//!
//! # Bad input
//!
//! No input causes a panic. Reading allocates at most [`Reader::DEFAULT_MEMORY_LIMIT`], or the limit
//! you set, plus 8 MiB of decoder state; an image is at most [`CodeObject::MAX_IMAGE_SIZE`]. Every
//! offset that this crate reports lies inside the image or the argument block that it refers to.
//! Machine code is not checked, and neither is a compressed bundle's hash.

#![forbid(unsafe_code)]

mod argument;
mod budget;
mod bundle;
mod code_object;
mod compression;
mod constants;
mod cursor;
mod demangle;
mod elf;
mod error;
mod extents;
mod fingerprint;
mod foreign;
mod global;
mod group_memory;
mod image;
mod kernel;
mod linkage;
mod metadata;
mod processor;
mod reader;
mod relocation;
mod target;
mod target_id;

pub use argument::{Hidden, HiddenArgument, HostService, Parameter, ParameterKind};
pub use code_object::CodeObject;
pub use demangle::demangle;
pub use error::Error;
pub use global::Global;
pub use kernel::Kernel;
pub use processor::Processor;
pub use reader::Reader;
pub use target::{Feature, Target};
