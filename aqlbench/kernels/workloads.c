// The kernels of aqlbench's workloads: batch-1 decode of a Llama-style model, and a large blend.
//
// They are ordinary kernels, which know nothing of graphs. Each is written for one workgroup size,
// so that none reads its packet. Only what never changes is `restrict`: on NVIDIA that allows a
// read-only load, which the assembler may move above the wait of a dependent launch.
#include "intrinsics.h"

#define HEAD 64
#define LANE (THREAD & 31)
#define WARP (THREAD >> 5)
#define LOWEST (-__builtin_inff())

struct state {
    int token, position;
};

INLINE f32 combine(bool is_max, f32 a, f32 b) { return is_max ? __builtin_fmaxf(a, b) : a + b; }

INLINE f32 warp_reduce(bool is_max, f32 v) {
    v = combine(is_max, v, shuffle_xor(v, 16));
    v = combine(is_max, v, shuffle_xor(v, 8));
    v = combine(is_max, v, shuffle_xor(v, 4));
    v = combine(is_max, v, shuffle_xor(v, 2));
    return combine(is_max, v, shuffle_xor(v, 1));
}

// `parts` is group memory for a value from each warp, and serves one call only.
INLINE f32 group_reduce(bool is_max, f32 v, f32 *parts, int threads) {
    v = warp_reduce(is_max, v);
    if (LANE == 0) parts[WARP] = v;
    aql_barrier();
    return warp_reduce(is_max, LANE < threads / 32 ? parts[LANE] : is_max ? LOWEST : 0);
}

INLINE f32 dot8(const f16 *weights, const f32 *x) {
    f16x8 w = *(const f16x8 *)weights;
    f32x4 a = *(const f32x4 *)x, b = *(const f32x4 *)(x + 4);
    return (f32)w[0] * a[0] + (f32)w[1] * a[1] + (f32)w[2] * a[2] + (f32)w[3] * a[3] +
           (f32)w[4] * b[0] + (f32)w[5] * b[1] + (f32)w[6] * b[2] + (f32)w[7] * b[3];
}

// One warp, one row.
INLINE f32 row_dot(const f16 *matrix, int row, const f32 *x, int n) {
    const f16 *weights = matrix + (u64)row * n;
    f32 sum = 0;
#pragma unroll 4
    for (int i = LANE * 8; i < n; i += 256) sum += dot8(weights + i, x + i);
    return warp_reduce(false, sum);
}

INLINE void normalise(f32 *out, const f32 *x, const f32 *gain, int n, f32 *parts, int threads) {
    f32 squares = 0;
#pragma unroll 4
    for (int i = THREAD; i < n; i += threads) squares += x[i] * x[i];
    squares = group_reduce(false, squares, parts, threads);
    f32 scale = fast_inverse_root(squares * fast_reciprocal(n) + 1e-5f);
#pragma unroll 4
    for (int i = THREAD; i < n; i += threads) out[i] = x[i] * scale * gain[i];
}

INLINE f32 silu(f32 x) { return x * fast_reciprocal(1 + fast_exp(-x)); }

// Takes elements i and i + 1 of q, k and v laid end to end. Rotates q and k, and caches k and v.
INLINE void rotate_and_store(int i, f32 a, f32 b, int position, f32 *q, f16 *keys, f16 *values,
                             int dim, int kv) {
    if (i < dim + kv) {
        // The base is 100,000.
        f32 angle = position * fast_exp2((i & (HEAD - 1)) * (-16.609640f / HEAD));
        f32 sin = fast_sin(angle), cos = fast_cos(angle), first = a * cos - b * sin;
        b = a * sin + b * cos, a = first;
    }
    if (i < dim) q[i] = a, q[i + 1] = b;
    else if (i < dim + kv) *(f16x2 *)(keys + position * kv + i - dim) = (f16x2){a, b};
    else *(f16x2 *)(values + position * kv + i - dim - kv) = (f16x2){a, b};
}

// These two take one workgroup of the exact size, or several of 512.
AQL_KERNEL(embed, f32 *x, const f16 *restrict table, const struct state *state, int dim) {
    int i = GROUP * 512 + THREAD;
    x[i] = table[(u64)state->token * dim + i];
}

AQL_KERNEL(rope, f32 *q, const f32 *k, const f32 *v, f16 *keys, f16 *values,
           const struct state *state, int dim, int kv) {
    int i = 2 * (GROUP * 512 + THREAD);
    const f32 *from = i < dim ? q + i : i < dim + kv ? k + i - dim : v + i - dim - kv;
    rotate_and_store(i, from[0], from[1], state->position, q, keys, values, dim, kv);
}

AQL_KERNEL(rmsnorm, f32 *out, const f32 *x, const f32 *restrict gain, int n) {
    AQL_GROUP(f32, parts, 32);
    normalise(out, x, gain, n, (f32 *)parts, 256);
}

AQL_KERNEL(matvec, f32 *y, const f16 *restrict matrix, const f32 *x, int n, int rows) {
    int row = GROUP * 4 + WARP;
    if (row >= rows) return;
    f32 sum = row_dot(matrix, row, x, n);
    if (LANE == 0) y[row] = sum;
}

// A workgroup of 256 for each head, with dynamic group memory for a score at each position.
AQL_KERNEL(attention, f32 *out, const f32 *q, const f16 *keys, const f16 *values,
           const struct state *state, int kv, u32 heads_per_key) {
    AQL_DYNAMIC_GROUP(f32, scores);
    AQL_GROUP(f32x4, query, HEAD / 4);
    AQL_GROUP(f32x2, partial, 8 * 32);
    AQL_GROUP(f32, parts, 2 * 32);
    int n = state->position + 1, start = GROUP / heads_per_key * HEAD;
    keys += start, values += start;
    if (THREAD < HEAD) ((f32 *)query)[THREAD] = q[GROUP * HEAD + THREAD];
    aql_barrier();
    f32 top = LOWEST, sum = 0;
#pragma nounroll
    for (int t = THREAD; t < n; t += 256) {
        f32 score = 0;
#pragma unroll 4
        for (int i = 0; i < HEAD; i += 8) score += dot8(keys + t * kv + i, (f32 *)query + i);
        top = __builtin_fmaxf(top, scores[t] = score * 0.125f);
    }
    top = group_reduce(true, top, (f32 *)parts, 256);
#pragma nounroll
    for (int t = THREAD; t < n; t += 256) sum += scores[t] = fast_exp(scores[t] - top);
    sum = group_reduce(false, sum, (f32 *)parts + 32, 256);
    f32x2 mixed = 0;
#pragma unroll 4
    for (int t = WARP; t < n; t += 8)
        mixed += scores[t] * __builtin_convertvector(((const f16x2 *)(values + t * kv))[LANE], f32x2);
    partial[THREAD] = mixed;
    aql_barrier();
    if (THREAD < HEAD) {
        f32 total = 0;
        for (int warp = 0; warp < 8; warp++) total += ((f32 *)partial)[warp * HEAD + THREAD];
        out[GROUP * HEAD + THREAD] = total * fast_reciprocal(sum);
    }
}

AQL_KERNEL(silu_mul, f32 *gate, const f32 *up, int n) {
    int i = GROUP * 256 + THREAD;
    if (i < n) gate[i] = silu(gate[i]) * up[i];
}

AQL_KERNEL(add, f32 *x, const f32 *y, int n) {
    int i = GROUP * 256 + THREAD;
    if (i < n) x[i] += y[i];
}

// Greedy sampling by one workgroup of 1,024. It advances the state, and tells the host.
AQL_KERNEL(argmax, struct state *state, int *chosen, const f32 *logits, int n) {
    AQL_GROUP(f32, parts, 32);
    AQL_GROUP(int, winner, 1);
    f32 best = LOWEST;
    int at = 0;
    if (THREAD == 0) *winner = n - 1;
#pragma unroll 4
    for (int i = THREAD * 4; i < n; i += 1024 * 4) {
        f32x4 v = *(const f32x4 *)(logits + i);
        for (int j = 0; j < 4; j++)
            if (v[j] > best) best = v[j], at = i + j;
    }
    if (group_reduce(true, best, (f32 *)parts, 1024) == best)
        __scoped_atomic_fetch_min(winner, at, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP);
    aql_barrier();
    if (THREAD == 0) {
        int token = *winner, position = state->position;
        *state = (struct state){token, position + 1};
        chosen[position] = token;
    }
}

// A fused layer is these three and attention. Two are compiled for each width of model.
AQL_KERNEL(matvec_add, f32 *y, const f16 *restrict matrix, const f32 *x, int n, int rows) {
    int row = GROUP * 8 + WARP;
    if (row >= rows) return;
    f32 sum = row_dot(matrix, row, x, n);
    if (LANE == 0) y[row] += sum;
}

#define NORMALISE_INTO(normal, dim, threads)                       \
    AQL_GROUP(f32, parts, 32);                                     \
    AQL_GROUP(f32x4, aligned, dim / 4);                            \
    f32 *normal = (f32 *)aligned;                                  \
    normalise(normal, x, gain, dim, (f32 *)parts, threads);        \
    aql_barrier()

#define FUSED(dim)                                                                                 \
    AQL_KERNEL(norm_qkv_rope_##dim, f32 *q, f16 *keys, f16 *values, const f16 *restrict matrix,    \
               const f32 *x, const f32 *restrict gain, const struct state *state, int kv) {        \
        NORMALISE_INTO(normal, dim, 128);                                                          \
        int i = 2 * (GROUP * 4 + WARP);                                                            \
        f32 a = row_dot(matrix, i, normal, dim), b = row_dot(matrix, i + 1, normal, dim);          \
        if (LANE == 0) rotate_and_store(i, a, b, state->position, q, keys, values, dim, kv);       \
    }                                                                                              \
    AQL_KERNEL(norm_glu_##dim, f32 *out, const f16 *restrict matrix, const f32 *x,                 \
               const f32 *restrict gain, int rows) {                                               \
        NORMALISE_INTO(normal, dim, 384);                                                          \
        int row = GROUP * 12 + WARP;                                                               \
        if (row >= rows) return;                                                                   \
        f32 gate = row_dot(matrix, row, normal, dim), up = row_dot(matrix, rows + row, normal, dim); \
        if (LANE == 0) out[row] = silu(gate) * up;                                                 \
    }
FUSED(128)
FUSED(576)
FUSED(2048)

// From -128 to 127.
INLINE f32 noise(u32 index) {
    u32 bits = (index + 1) * 0x9E3779B1u;
    bits = (bits ^ bits >> 15) * 0x85EBCA6Bu;
    return (int)((bits ^ bits >> 13) * 0xC2B2AE35u) >> 24;
}

// The rest take workgroups of 256, and a count of the elements of `out`.
AQL_KERNEL(seed_weights, f16x8 *out, f32 scale, u32 n) {
    u32 i = GROUP * 256 + THREAD;
    if (i >= n) return;
    f16x8 weights;
    for (int j = 0; j < 8; j++) weights[j] = noise(8 * i + j) * scale;
    out[i] = weights;
}

AQL_KERNEL(seed_gains, f32 *out, u32 n) {
    u32 i = GROUP * 256 + THREAD;
    if (i < n) out[i] = 1 + noise(i) / 1024;
}

AQL_KERNEL(fill, u32 *out, u32 value, u32 n) {
    u32 i = GROUP * 256 + THREAD;
    if (i < n) out[i] = value;
}

AQL_KERNEL(blend, u32x4 *out, const u32x4 *a, const u32x4 *b, u32 n) {
    u32 i = GROUP * 256 + THREAD;
    if (i < n) out[i] = 2 * a[i] + b[i];
}
