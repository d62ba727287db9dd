//! The kernels of `aql`'s tests, examples and benchmarks, ready to load.
//!
//! The source is `kernels.c`, written against `aql.h`; `build.sh` compiles it. `src/cpu.rs` has
//! the same kernels in Rust, for the CPU agent.
//!
//! `i` is a work-item's place in a one-dimensional grid. A kernel that takes a count needs at least
//! that many work-items and ignores the rest. Integer arithmetic wraps. Floating-point sums are
//! taken in index order with no fused multiply-add, so they equal the host's exactly. Matrices are
//! row-major.
//!
//! | Kernel | Does |
//! |---|---|
//! | `empty()` | Nothing |
//! | `vector_add(a: &[f32], b: &[f32], sum: &mut [f32], n: u32)` | `sum[i] = a[i] + b[i]` |
//! | `reduce(input: &[u32], sums: &mut [u32], n: u32)` | `sums[g]` is the sum of workgroup `g`'s inputs, added up in group memory |
//! | `reduce_dynamic(input: &[u32], sums: &mut [u32], n: u32)` | The same; launch it with 4 bytes of dynamic group memory for each work-item of a workgroup |
//! | `matmul(a: &[f32], b: &[f32], c: &mut [f32], m: u32, n: u32, k: u32)` | `c = a × b` in 16×16 tiles, where `a` is m×k and `b` is k×n. Workgroup `[256, 1]`, grid `[256 * n.div_ceil(16), m.div_ceil(16)]` |
//! | `grid3d(out: &mut [u32], nx: u32, ny: u32, nz: u32)` | `out[(z * ny + y) * nx + x] = x \| y << 10 \| z << 20` |
//! | `scratch(out: &mut [u32], n: u32)` | `out[i] = cell(i % 64) + cell((7 * i + 3) % 64)`, where `cell(j) = i + j * j` is kept in private memory |
//! | `hidden(out: &mut [u32; 10])` | Copies hidden arguments: whole workgroups x, y, z; workgroup size x, y, z; remainder x, y, z; dimensions |
//! | `table(out: &mut [u32], n: u32)` | `out[i] = TABLE[i % 16]`, read through relocated pointers; see [`TABLE`] |
//! | `count(counter: &mut u32)` | Each work-item adds 1, atomically |
//! | `checksum(totals: &mut [u64; 3], seen: &mut [u32], id: u64, a: u64, b: u64, check: u64)` | If `check` is [`checksum(id, a, b)`](checksum), adds 1 to `totals[0]`, `check` to `totals[1]` and, unless `seen` is null, 1 to `seen[id]`. If not, adds 1 to `totals[2]`. Atomically, once for a one-dimensional dispatch |
//! | `fill(out: &mut [u32], value: u32, n: u32)` | `out[i] = value` |
//! | `scale_add(x: &[u32], y: &mut [u32], m: u32, c: u32, n: u32)` | `y[i] = x[i] * m + c` |
//! | `dense(weights: &[f32], bias: &[f32], x: &[f32], y: &mut [f32], inputs: u32, outputs: u32, relu: u32)` | `y[i] = bias[i] + Σ weights[i * inputs + j] * x[j]`; negative results become 0 unless `relu` is 0 |
//! | `global_add(out: &mut u32, amount: u32)` | Adds `amount` to the `u32` device global `accumulator`, which starts at 100, and writes out the result. Once for a one-dimensional dispatch |
//! | `spin_until(flag: &u32, max_iterations: u32)` | Polls until `flag` is not 0, at most `max_iterations` times |
//! | `store(address: u64, value: u32)` | Writes to any address, to provoke a fault |
//! | `trap()` | Traps |

#![forbid(unsafe_code)]

mod cpu;

/// The kernels in every form, for any agent to [load](aql::Agent::load).
pub fn program() -> aql::Program<'static> {
    cpu::add_to(aql::Program::new().amdgpu(AMDGPU).ptx(PTX))
}

/// A compressed offload bundle with the kernels for every AMD GPU from gfx900 to gfx1201.
pub static AMDGPU: &[u8] = include_bytes!("../amdgpu.bundle");

/// Two more kernels for the same GPUs, which call the host as AMD's device library does. Each takes a
/// grid of one work-item.
///
/// | Kernel | Does |
/// |---|---|
/// | `print(message: &[u64], result: &mut i64, length: u32, then_trap: u32)` | Sends the `length` words of a [`printf_message`], writes out `printf`'s result, and traps if asked to |
/// | `host_call(words: &mut [u64; 2], service: u32)` | Makes one hostcall, whose answer replaces `words[0]` |
pub static AMDGPU_HOST_CALLS: &[u8] = include_bytes!("../host_calls.bundle");

/// A call of `printf` as HIP sends it to the host, for standard error if `is_error`. Each of
/// `arguments` is a number, or eight bytes of a string that ends in a zero.
pub fn printf_message(is_error: bool, format: &str, arguments: &[u64]) -> Vec<u64> {
    let mut text = format.as_bytes().to_vec();
    text.resize((text.len() + 1).next_multiple_of(8), 0);
    let text = text.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    let stream = [u64::from(is_error)].into_iter();
    stream
        .chain(text)
        .chain(arguments.iter().copied())
        .collect()
}

/// The kernels as PTX, for every NVIDIA GPU from Volta on.
pub static PTX: &str = include_str!("../kernels.ptx");

/// The values that the `table` kernel reads.
pub const TABLE: [u32; 16] = [2, 3, 5, 7, 11, 13, 17, 19, 0, 1, 4, 9, 16, 25, 36, 49];

/// The `check` argument by which the `checksum` kernel knows that `id`, `a` and `b` belong together.
pub const fn checksum(id: u64, a: u64, b: u64) -> u64 {
    id.wrapping_add(1)
        .wrapping_mul(0x9E37_79B9_7F4A_7C15)
        .wrapping_add(a ^ b.rotate_left(32))
}
