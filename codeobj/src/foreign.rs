//! Files that hold GPU code in a form that cannot be loaded, and what to do about each.

use crate::error::{Error, unsupported};

/// The section in which a host binary names its kpack archives.
pub(crate) const KPACK_SECTION: &[u8] = b".rocm_kpack_ref";

const SPIR_V: &str = "SPIR-V, which needs a compiler at run time; \
                      build with --offload-arch for the GPU itself, such as gfx942";
const STATIC_ARCHIVE: &str = "static archive; link it into a program or a shared library, \
                              or take an object out of it with `ar x`";
const KPACK: &str = "kpack archive; extract the code object for your GPU with ROCm's kpack tools";
const BITCODE: &str = "LLVM bitcode, as -fgpu-rdc leaves in an object file; link it first";

/// Why the file that starts with `bytes` is refused, if it is of a kind that people bring.
pub(crate) fn refusal(bytes: &[u8]) -> Option<Error> {
    Some(unsupported(match bytes.first_chunk()? {
        b"\x03\x02\x23\x07" | b"\x07\x23\x02\x03" => SPIR_V,
        _ if bytes.starts_with(b"!<arch>\n") || bytes.starts_with(b"!<thin>\n") => STATIC_ARCHIVE,
        b"KPAK" => KPACK,
        b"BC\xc0\xde" => BITCODE,
        _ => return None,
    }))
}

/// Why a host binary with a section of this name is refused, if it has no bundles to load.
pub(crate) fn section_refusal(name: &[u8]) -> Option<Error> {
    Some(unsupported(match name {
        KPACK_SECTION => {
            "library whose GPU code has been moved to a kpack archive; \
             extract the code object for your GPU with ROCm's kpack tools"
        }
        b".llvm.offloading" => BITCODE,
        _ if name.starts_with(b"__CLANG_OFFLOAD_BUNDLE__hip") => BITCODE,
        _ => return None,
    }))
}
