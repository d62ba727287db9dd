//! The kernels of `kernels.c`, for the CPU agent.

use aql::Program;
use aql::cpu::{Global, Kernel, Workgroup};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::{array, hint};

const MAX_WORKGROUP: usize = 1024;
const TILE: usize = 16;

/// Adds every kernel to `program`.
pub(crate) fn add_to(program: Program<'_>) -> Program<'_> {
    let tiles = 2 * size_of::<[f32; TILE * TILE]>();
    let partials = size_of::<[u32; MAX_WORKGROUP]>();
    program
        .cpu("empty", empty)
        .cpu("vector_add", vector_add)
        .cpu("reduce", Kernel::new(reduce).group_memory(partials as u32))
        .cpu("reduce_dynamic", reduce_dynamic)
        .cpu("matmul", Kernel::new(matmul).group_memory(tiles as u32))
        .cpu("grid3d", grid3d)
        .cpu("scratch", scratch)
        .cpu("hidden", hidden)
        .cpu("table", table_kernel())
        .cpu("count", count)
        .cpu("checksum", checksum)
        .cpu("fill", fill)
        .cpu("scale_add", scale_add)
        .cpu("dense", dense)
        .cpu(
            "global_add",
            Kernel::new(global_add).global("accumulator", 100u32),
        )
        .cpu("spin_until", spin_until)
        .cpu("store", store)
        .cpu("trap", trap)
}

/// The workgroup's global ids that are below `n`.
fn below(group: &Workgroup, n: u32) -> Range<usize> {
    let ids = group.span(0);
    ids.start..ids.end.min(n as usize)
}

fn empty(_: &Workgroup) {}

fn vector_add(group: &Workgroup, a: Global<f32>, b: Global<f32>, sum: Global<f32>, n: u32) {
    for i in below(group, n) {
        sum.set(i, a.get(i) + b.get(i));
    }
}

fn reduce(group: &Workgroup, input: Global<u32>, sums: Global<u32>, n: u32) {
    reduce_in(group.memory(MAX_WORKGROUP), group, input, sums, n);
}

fn reduce_dynamic(group: &Workgroup, input: Global<u32>, sums: Global<u32>, n: u32) {
    reduce_in(group.dynamic_memory(), group, input, sums, n);
}

fn reduce_in(
    partial: &mut [u32],
    group: &Workgroup,
    input: Global<u32>,
    sums: Global<u32>,
    n: u32,
) {
    let size = below(group, n).len();
    for (local, i) in below(group, n).enumerate() {
        partial[local] = input.get(i);
    }
    let mut step = 1;
    while step < size {
        for local in (0..size - step).step_by(2 * step) {
            partial[local] = partial[local].wrapping_add(partial[local + step]);
        }
        step *= 2;
    }
    if size != 0 {
        sums.set(group.id(0), partial[0]);
    }
}

fn matmul(
    group: &Workgroup,
    a: Global<f32>,
    b: Global<f32>,
    c: Global<f32>,
    m: u32,
    n: u32,
    k: u32,
) {
    let [m, n, k] = [m, n, k].map(|size| size as usize);
    let [tile_a, tile_b] = [(); 2].map(|()| group.memory::<[f32; TILE]>(TILE));
    let (left, top) = (group.id(0) * TILE, group.id(1) * TILE);
    let items = || (0..TILE * TILE).map(|item| (item % TILE, item / TILE));
    let padded =
        |matrix: Global<f32>, rows, columns, row, column| match row < rows && column < columns {
            true => matrix.get(row * columns + column),
            false => 0.0,
        };
    // What a GPU keeps in a register across barriers is an array here, one for each work-item.
    let mut sums = [[0.0; TILE]; TILE];
    for t in (0..k).step_by(TILE) {
        for (x, y) in items() {
            tile_a[y][x] = padded(a, m, k, top + y, t + x);
            tile_b[y][x] = padded(b, k, n, t + y, left + x);
        }
        for (x, y) in items() {
            sums[y][x] = (0..TILE).fold(sums[y][x], |sum, j| sum + tile_a[y][j] * tile_b[j][x]);
        }
    }
    for (x, y) in items().filter(|(x, y)| top + y < m && left + x < n) {
        c.set((top + y) * n + left + x, sums[y][x]);
    }
}

fn grid3d(group: &Workgroup, out: Global<u32>, nx: u32, ny: u32, nz: u32) {
    for item in group.items() {
        let [x, y, z] = [0, 1, 2].map(|dimension| item.global_id(dimension) as u32);
        if x < nx && y < ny && z < nz {
            out.set(((z * ny + y) * nx + x) as usize, x | y << 10 | z << 20);
        }
    }
}

fn scratch(group: &Workgroup, out: Global<u32>, n: u32) {
    for i in below(group, n) {
        let cells: [u32; 64] = hint::black_box(array::from_fn(|j| (i + j * j) as u32));
        out.set(i, cells[i % 64].wrapping_add(cells[(7 * i + 3) % 64]));
    }
}

fn hidden(group: &Workgroup, out: Global<u32>) {
    if (0..3).any(|dimension| group.id(dimension) != 0) {
        return;
    }
    for dimension in 0..3 {
        let (grid, size) = (group.grid_size(dimension), group.full_size(dimension));
        out.set(dimension, (grid / size) as u32);
        out.set(3 + dimension, size as u32);
        out.set(6 + dimension, (grid % size) as u32);
    }
    out.set(9, group.dimensions() as u32);
}

fn table_kernel() -> Kernel {
    let [primes, squares] =
        [0, 8].map(|start| array::from_fn::<_, 8, _>(|i| crate::TABLE[start + i]));
    Kernel::new(table)
        .global("primes", primes)
        .global("squares", squares)
}

fn table(group: &Workgroup, out: Global<u32>, n: u32) {
    let rows = ["primes", "squares"].map(|name| group.global::<u32>(name));
    for i in below(group, n) {
        out.set(i, rows[i / 8 % 2].get(i % 8));
    }
}

fn count(group: &Workgroup, counter: Global<u32>) {
    for _ in group.items() {
        counter.atomic(0).fetch_add(1, Relaxed);
    }
}

fn checksum(
    group: &Workgroup,
    totals: Global<u64>,
    seen: Global<u32>,
    id: u64,
    a: u64,
    b: u64,
    check: u64,
) {
    if group.id(0) != 0 {
        return;
    }
    if check != crate::checksum(id, a, b) {
        totals.atomic(2).fetch_add(1, Relaxed);
        return;
    }
    totals.atomic(0).fetch_add(1, Relaxed);
    totals.atomic(1).fetch_add(check, Relaxed);
    if !seen.is_null() {
        seen.atomic(id as usize).fetch_add(1, Relaxed);
    }
}

fn fill(group: &Workgroup, out: Global<u32>, value: u32, n: u32) {
    for i in below(group, n) {
        out.set(i, value);
    }
}

fn scale_add(group: &Workgroup, x: Global<u32>, y: Global<u32>, m: u32, c: u32, n: u32) {
    for i in below(group, n) {
        y.set(i, x.get(i).wrapping_mul(m).wrapping_add(c));
    }
}

#[expect(clippy::too_many_arguments, reason = "they are those of the C kernel")]
fn dense(
    group: &Workgroup,
    weights: Global<f32>,
    bias: Global<f32>,
    x: Global<f32>,
    y: Global<f32>,
    inputs: u32,
    outputs: u32,
    relu: u32,
) {
    let inputs = inputs as usize;
    for i in below(group, outputs) {
        let products = (0..inputs).map(|j| weights.get(i * inputs + j) * x.get(j));
        let sum = products.fold(bias.get(i), |sum, product| sum + product);
        y.set(i, if relu != 0 && sum < 0.0 { 0.0 } else { sum });
    }
}

fn global_add(group: &Workgroup, out: Global<u32>, amount: u32) {
    if group.id(0) == 0 {
        let accumulator = group.global::<u32>("accumulator");
        accumulator.set(0, accumulator.get(0).wrapping_add(amount));
        out.set(0, accumulator.get(0));
    }
}

fn spin_until(_: &Workgroup, flag: Global<u32>, max_iterations: u32) {
    for _ in (0..max_iterations).take_while(|_| flag.atomic(0).load(Acquire) == 0) {
        hint::spin_loop();
    }
}

/// A plain store to a bad address would end the process, so this one has Linux check it.
fn store(_: &Workgroup, address: u64, value: u32) {
    let memory = File::options().write(true).open("/proc/self/mem");
    if let Err(error) = memory.and_then(|file| file.write_all_at(&value.to_ne_bytes(), address)) {
        panic!("cannot store to {address:#x}: {error}");
    }
}

fn trap(_: &Workgroup) {
    panic!("trap");
}
