//! The kernels of `kernels/workloads.c`, for the CPU agent.

#![expect(clippy::too_many_arguments, reason = "they are those of the C kernels")]

use std::ops::Range;

use aql::Program;
use aql::cpu::{Global, Workgroup};
use half::f16;

const HEAD: usize = 64;
/// The fields of `struct state`.
const TOKEN: usize = 0;
const POSITION: usize = 1;

type Floats = Global<f32>;
type Halves = Global<u16>;
type Words = Global<u32>;

pub(super) fn add_to(program: Program<'_>) -> Program<'_> {
    let program = fused::<2048>(fused::<576>(fused::<128>(program)));
    program
        .cpu("embed", embed)
        .cpu("rope", rope)
        .cpu("rmsnorm", rmsnorm)
        .cpu("matvec", matvec::<false>)
        .cpu("attention", attention)
        .cpu("silu_mul", silu_mul)
        .cpu("add", add)
        .cpu("argmax", argmax)
        .cpu("matvec_add", matvec::<true>)
        .cpu("seed_weights", seed_weights)
        .cpu("seed_gains", seed_gains)
        .cpu("fill", fill)
        .cpu("blend", blend)
}

fn fused<const DIM: usize>(program: Program<'_>) -> Program<'_> {
    program
        .cpu(&format!("norm_qkv_rope_{DIM}"), norm_qkv_rope::<DIM>)
        .cpu(&format!("norm_glu_{DIM}"), norm_glu::<DIM>)
}

/// The number behind each seeded weight and gain, from -128 to 127.
#[inline]
pub(crate) fn noise(index: usize) -> f32 {
    let bits = (index as u32 + 1).wrapping_mul(0x9E37_79B1);
    let bits = (bits ^ bits >> 15).wrapping_mul(0x85EB_CA6B);
    ((bits ^ bits >> 13).wrapping_mul(0xC2B2_AE35) as i32 >> 24) as f32
}

/// The workgroup's ids below `n`, where each `width` work-items have one.
fn ids(group: &Workgroup, width: usize, n: u32) -> Range<usize> {
    let items = group.span(0);
    items.start / width..(items.end / width).min(n as usize)
}

fn widen(halves: Halves, index: usize) -> f32 {
    f16::from_bits(halves.get(index)).to_f32()
}

fn dot(halves: Halves, start: usize, x: &[f32]) -> f32 {
    let products = (start..).zip(x).map(|(at, x)| widen(halves, at) * x);
    products.sum()
}

fn read(floats: Floats, range: Range<usize>) -> Vec<f32> {
    range.map(|i| floats.get(i)).collect()
}

fn normalised(x: Floats, gain: Floats, n: usize) -> Vec<f32> {
    let squares: f32 = (0..n).map(|i| x.get(i).powi(2)).sum();
    let scale = (squares / n as f32 + 1e-5).sqrt().recip();
    (0..n).map(|i| x.get(i) * scale * gain.get(i)).collect()
}

fn silu(x: f32) -> f32 {
    x / (1.0 + (-x).exp())
}

fn rotate_and_store(
    i: usize,
    [mut a, mut b]: [f32; 2],
    state: Words,
    q: Floats,
    [keys, values]: [Halves; 2],
    dim: usize,
    kv: usize,
) {
    let position = state.get(POSITION) as usize;
    if i < dim + kv {
        let angle = position as f32 * 1e5_f32.powf(-((i % HEAD) as f32) / HEAD as f32);
        let (sin, cos) = angle.sin_cos();
        (a, b) = (a * cos - b * sin, a * sin + b * cos);
    }
    for (i, value) in [(i, a), (i + 1, b)] {
        let half = f16::from_f32(value).to_bits();
        match i.checked_sub(dim) {
            None => q.set(i, value),
            Some(i) if i < kv => keys.set(position * kv + i, half),
            Some(i) => values.set(position * kv + i - kv, half),
        }
    }
}

fn embed(group: &Workgroup, x: Floats, table: Halves, state: Words, dim: u32) {
    let row = state.get(TOKEN) as usize * dim as usize;
    group.span(0).for_each(|i| x.set(i, widen(table, row + i)));
}

fn rope(
    group: &Workgroup,
    q: Floats,
    k: Floats,
    v: Floats,
    keys: Halves,
    values: Halves,
    state: Words,
    dim: u32,
    kv: u32,
) {
    let (dim, kv) = (dim as usize, kv as usize);
    let get = |i: usize| match i.checked_sub(dim) {
        None => q.get(i),
        Some(i) if i < kv => k.get(i),
        Some(i) => v.get(i - kv),
    };
    for i in group.span(0).map(|id| 2 * id) {
        rotate_and_store(i, [get(i), get(i + 1)], state, q, [keys, values], dim, kv);
    }
}

fn rmsnorm(_: &Workgroup, out: Floats, x: Floats, gain: Floats, n: u32) {
    for (i, value) in normalised(x, gain, n as usize).into_iter().enumerate() {
        out.set(i, value);
    }
}

fn matvec<const ADDS: bool>(
    group: &Workgroup,
    y: Floats,
    matrix: Halves,
    x: Floats,
    n: u32,
    rows: u32,
) {
    let x = read(x, 0..n as usize);
    for row in ids(group, 32, rows) {
        let before = if ADDS { y.get(row) } else { 0.0 };
        y.set(row, before + dot(matrix, row * x.len(), &x));
    }
}

fn attention(
    group: &Workgroup,
    out: Floats,
    q: Floats,
    keys: Halves,
    values: Halves,
    state: Words,
    kv: u32,
    heads_per_key: u32,
) {
    let (head, start) = (group.id(0), group.id(0) / heads_per_key as usize * HEAD);
    let rows = (0..=state.get(POSITION) as usize).map(|t| t * kv as usize + start);
    let query = read(q, head * HEAD..(head + 1) * HEAD);
    let scores = Vec::from_iter(rows.clone().map(|row| dot(keys, row, &query) * 0.125));
    let top = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let shares = Vec::from_iter(scores.iter().map(|score| (score - top).exp()));
    let sum: f32 = shares.iter().sum();
    for i in 0..HEAD {
        let mixed = (rows.clone().zip(&shares)).map(|(row, share)| share * widen(values, row + i));
        out.set(head * HEAD + i, mixed.sum::<f32>() / sum);
    }
}

fn silu_mul(group: &Workgroup, gate: Floats, up: Floats, n: u32) {
    ids(group, 1, n).for_each(|i| gate.set(i, silu(gate.get(i)) * up.get(i)));
}

fn add(group: &Workgroup, x: Floats, y: Floats, n: u32) {
    ids(group, 1, n).for_each(|i| x.set(i, x.get(i) + y.get(i)));
}

fn argmax(_: &Workgroup, state: Words, chosen: Words, logits: Floats, n: u32) {
    let better = |best, i| match logits.get(i) > logits.get(best) {
        true => i,
        false => best,
    };
    let (token, position) = ((0..n as usize).fold(0, better), state.get(POSITION));
    state.set(TOKEN, token as u32);
    state.set(POSITION, position + 1);
    chosen.set(position as usize, token as u32);
}

fn norm_qkv_rope<const DIM: usize>(
    group: &Workgroup,
    q: Floats,
    keys: Halves,
    values: Halves,
    matrix: Halves,
    x: Floats,
    gain: Floats,
    state: Words,
    kv: u32,
) {
    let x = normalised(x, gain, DIM);
    for i in ids(group, 32, u32::MAX).map(|warp| 2 * warp) {
        let pair = [i, i + 1].map(|row| dot(matrix, row * DIM, &x));
        rotate_and_store(i, pair, state, q, [keys, values], DIM, kv as usize);
    }
}

fn norm_glu<const DIM: usize>(
    group: &Workgroup,
    out: Floats,
    matrix: Halves,
    x: Floats,
    gain: Floats,
    rows: u32,
) {
    let x = normalised(x, gain, DIM);
    for row in ids(group, 32, rows) {
        let [gate, up] = [row, rows as usize + row].map(|row| dot(matrix, row * DIM, &x));
        out.set(row, silu(gate) * up);
    }
}

fn seed_weights(group: &Workgroup, out: Halves, scale: f32, n: u32) {
    for i in ids(group, 1, n).flat_map(|id| 8 * id..8 * id + 8) {
        out.set(i, f16::from_f32(noise(i) * scale).to_bits());
    }
}

fn seed_gains(group: &Workgroup, out: Floats, n: u32) {
    ids(group, 1, n).for_each(|i| out.set(i, 1.0 + noise(i) / 1024.0));
}

fn fill(group: &Workgroup, out: Words, value: u32, n: u32) {
    ids(group, 1, n).for_each(|i| out.set(i, value));
}

fn blend(group: &Workgroup, out: Words, a: Words, b: Words, n: u32) {
    for i in ids(group, 1, n).flat_map(|id| 4 * id..4 * id + 4) {
        out.set(i, a.get(i).wrapping_mul(2).wrapping_add(b.get(i)));
    }
}
