//! Has a C++ compiler compare our bindings with cuda.h, whose folder `CUDA_INCLUDE` names.
//!
//! Constants and entry points are read from the source, so that none can be left out.

use aql_cuda::driver::{
    Access, AttributeValue, EdgeData, KernelNode, LaunchAttribute, LaunchConfig, Location,
    PoolProperties,
};
use std::io::Write;
use std::mem::offset_of;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

/// With this definition, cuda.h declares each symbol under its own name and renames none.
const PRELUDE: &str = "
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cstddef>
#include <cstdint>
#include <type_traits>
using namespace std;
using u8 = uint8_t; using u16 = uint16_t; using u32 = uint32_t; using u64 = uint64_t;
using i32 = int32_t; using usize = size_t; using f32 = float; using c_char = char; using c_void = void;
struct Opaque; using Handle = Opaque *;

template <class T> concept Sized = requires { sizeof(T); };
// Integers of either sign stand for enums, and `void *` takes any pointer or address.
template <class Ours, class Theirs> constexpr bool fits() {
    if constexpr (is_void_v<Theirs>) return true;
    else if constexpr (!Sized<Ours> || !Sized<Theirs>) return Sized<Ours> == Sized<Theirs>;
    else if constexpr (is_pointer_v<Ours> && is_pointer_v<Theirs>)
        return fits<remove_pointer_t<Ours>, remove_pointer_t<Theirs>>();
    else if constexpr (is_class_v<Ours> || is_class_v<Theirs>)
        return is_same_v<remove_cv_t<Ours>, remove_cv_t<Theirs>>;
    else return sizeof(Ours) == sizeof(Theirs) && is_floating_point_v<Ours> == is_floating_point_v<Theirs>
        && (is_pointer_v<Ours> == is_pointer_v<Theirs> || is_same_v<Theirs, void *>);
}
template <class... Ours, class... Theirs> constexpr bool takes(void (*)(Ours...), CUresult (*)(Theirs...)) {
    return (fits<Ours, Theirs>() && ...);
}
";

fn sources(folder: &Path) -> String {
    let read = |entry: std::io::Result<fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => sources(&path),
        path => fs::read_to_string(path).unwrap(),
    };
    fs::read_dir(folder).unwrap().map(read).collect()
}

/// From a line such as `const CU_STREAM_NON_BLOCKING: u32 = 1;`.
fn constant(line: &str) -> Option<String> {
    let (name, rest) = line.split_once("const ")?.1.split_once(": ")?;
    let value = rest
        .split_once(" = ")?
        .1
        .split_once(';')?
        .0
        .replace('_', "");
    (name.starts_with("CU_") || name.starts_with("CUDA_"))
        .then(|| format!("static_assert(u64({name}) == {value});\n"))
}

/// From a line such as `cuDeviceGet(device: *mut i32, ordinal: i32);`.
fn entry_point(line: &str) -> Option<String> {
    let (name, parameters) = line.trim().strip_suffix(");")?.split_once('(')?;
    let in_c = |parameter: &str| {
        let base = parameter.rsplit(' ').next().unwrap();
        base.to_owned() + &"*".repeat(parameter.matches('*').count())
    };
    let types: Vec<_> = parameters.split_terminator(", ").map(in_c).collect();
    let ours = format!("(void (*)({}))nullptr", types.join(", "));
    (name.starts_with("cu") && !name.contains([' ', '.']))
        .then(|| format!("static_assert(takes({ours}, {name}));\n"))
}

/// Claims that each structure has the size of theirs, and each field the offset of theirs.
macro_rules! layouts {
    ($($ours:ident = $theirs:ident { $($field:ident: $name:ident),* })*) => {
        [$(
            format!("using {} = {};\n", stringify!($ours), stringify!($theirs)),
            format!("static_assert(sizeof({}) == {});\n", stringify!($ours), size_of::<$ours>()),
            $(format!(
                "static_assert(offsetof({}, {}) == {});\n",
                stringify!($ours), stringify!($name), offset_of!($ours, $field)
            ),)*
        )*].concat()
    };
}

fn structures() -> String {
    layouts! {
        KernelNode = CUDA_KERNEL_NODE_PARAMS_v1 {
            function: func, grid: gridDimX, block: blockDimX, shared: sharedMemBytes,
            parameters: kernelParams, extra: extra
        }
        LaunchConfig = CUlaunchConfig {
            grid: gridDimX, block: blockDimX, shared: sharedMemBytes, stream: hStream,
            attributes: attrs, attribute_count: numAttrs
        }
        LaunchAttribute = CUlaunchAttribute { id: id, value: value }
        AttributeValue = CUlaunchAttributeValue {}
        EdgeData = CUgraphEdgeData { from_port: from_port, to_port: to_port, kind: type }
        Location = CUmemLocation { kind: type, id: id }
        PoolProperties = CUmemPoolProps {
            allocation: allocType, handles: handleTypes, location: location
        }
        Access = CUmemAccessDesc { location: location, flags: flags }
    }
}

fn compile(claims: &str) -> Result<(), String> {
    let mut compiler = Command::new("clang++-22")
        .args(["-std=c++20", "-fsyntax-only", "-xc++", "-", "-isystem"])
        .arg(env::var_os("CUDA_INCLUDE").expect("CUDA_INCLUDE is not set"))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let source = [PRELUDE, &structures(), claims].concat();
    (compiler.stdin.take().unwrap().write_all(source.as_bytes())).unwrap();
    let output = compiler.wait_with_output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr).into_owned();
    output.status.success().then_some(()).ok_or(complaints)
}

#[test]
#[ignore = "needs clang and cuda.h"]
fn the_bindings_match_cuda_h() {
    let source = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let constants: Vec<_> = source.lines().filter_map(constant).collect();
    let entry_points: Vec<_> = source.lines().filter_map(entry_point).collect();
    assert!(entry_points.len() > 30, "the entry points were not found");
    if let Err(complaints) = compile(&[constants, entry_points].concat().concat()) {
        panic!("{complaints}");
    }
}

#[test]
#[ignore = "needs clang and cuda.h"]
fn a_wrong_binding_does_not() {
    for wrong in [
        constant("const CUDA_ERROR_NOT_READY: i32 = 601;"),
        entry_point("cuMemAlloc_v2(address: *mut u32, bytes: usize);"),
        entry_point("cuMemAlloc(address: *mut u64, bytes: usize);"),
        entry_point("cuStreamCreate(stream: Handle, flags: u32);"),
        entry_point("cuStreamQuery(stream: Handle, flags: u32);"),
    ] {
        let claim = wrong.unwrap();
        assert!(compile(&claim).is_err(), "{claim}");
    }
}
