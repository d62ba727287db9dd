// The kernels of the tests, the examples and aqlbench. src/lib.rs says how to launch each.
#include "aql.h"

#define MAX_WORKGROUP 1024
#define TILE 16

// Asks for no size, so the kernel does not read its packet.
#define IS_FIRST_WORK_ITEM (aql_local_id(0) == 0 && aql_group_id(0) == 0)

AQL_KERNEL(empty) {}

AQL_KERNEL(vector_add, const f32 *a, const f32 *b, f32 *sum, u32 n) {
    u32 i = aql_global_id(0);
    if (i < n) sum[i] = a[i] + b[i];
}

// Adds neighbours at doubling distances, which suits a workgroup of any size and a partial one.
#define REDUCE(partial)                                                            \
    u32 i = aql_global_id(0), local = aql_local_id(0), size = aql_group_size(0);   \
    if (i < n) partial[local] = input[i];                                          \
    for (u32 step = 1; step < size; step *= 2) {                                   \
        aql_barrier();                                                             \
        if ((local & (2 * step - 1)) == 0 && local + step < size && i + step < n)  \
            partial[local] += partial[local + step];                               \
    }                                                                              \
    if (local == 0 && i < n) sums[aql_group_id(0)] = partial[0]

AQL_KERNEL(reduce, const u32 *input, u32 *sums, u32 n) {
    AQL_GROUP(u32, fixed, MAX_WORKGROUP);
    REDUCE(fixed);
}

AQL_KERNEL(reduce_dynamic, const u32 *input, u32 *sums, u32 n) {
    AQL_DYNAMIC_GROUP(u32, dynamic);
    REDUCE(dynamic);
}

// A workgroup is one row of TILE * TILE work-items and computes one tile of c.
AQL_KERNEL(matmul, const f32 *a, const f32 *b, f32 *c, u32 m, u32 n, u32 k) {
    AQL_GROUP(f32, tile_a, TILE * TILE);
    AQL_GROUP(f32, tile_b, TILE * TILE);
    u32 x = aql_local_id(0) % TILE, y = aql_local_id(0) / TILE % TILE;
    u32 column = aql_group_id(0) * TILE + x, row = aql_group_id(1) * TILE + y;
    f32 sum = 0;
    for (u32 t = 0; t < k; t += TILE) {
        tile_a[y * TILE + x] = row < m && t + x < k ? a[row * k + t + x] : 0;
        tile_b[y * TILE + x] = column < n && t + y < k ? b[(t + y) * n + column] : 0;
        aql_barrier();
        for (u32 j = 0; j < TILE; j++) sum += tile_a[y * TILE + j] * tile_b[j * TILE + x];
        aql_barrier();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

AQL_KERNEL(grid3d, u32 *out, u32 nx, u32 ny, u32 nz) {
    u32 x = aql_global_id(0), y = aql_global_id(1), z = aql_global_id(2);
    if (x < nx && y < ny && z < nz) out[(z * ny + y) * nx + x] = x | y << 10 | z << 20;
}

AQL_KERNEL(scratch, u32 *out, u32 n) {
    u32 i = aql_global_id(0);
    if (i >= n) return;
    volatile u32 cells[64]; // volatile keeps it out of registers
    for (u32 j = 0; j < 64; j++) cells[j] = i + j * j;
    out[i] = cells[i % 64] + cells[(7 * i + 3) % 64];
}

AQL_KERNEL(hidden, u32 *out) {
    if (!IS_FIRST_WORK_ITEM) return;
    struct aql_hidden launch = aql_hidden();
#pragma unroll
    for (u32 d = 0; d < 3; d++) {
        out[d] = launch.whole_groups[d];
        out[3 + d] = launch.group_size[d];
        out[6 + d] = launch.remainder[d];
    }
    out[9] = launch.dimensions;
}

AQL_GLOBAL const u32 primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
AQL_GLOBAL const u32 squares[8] = {0, 1, 4, 9, 16, 25, 36, 49};
// Not const, so the compiler cannot see through it: the loader has to relocate both pointers.
AQL_GLOBAL const u32 *rows[2] = {primes, squares};

AQL_KERNEL(table, u32 *out, u32 n) {
    u32 i = aql_global_id(0);
    if (i < n) out[i] = rows[i / 8 % 2][i % 8];
}

AQL_KERNEL(count, u32 *counter) { aql_atomic_add(counter, 1u); }

AQL_KERNEL(checksum, u64 *totals, u32 *seen, u64 id, u64 a, u64 b, u64 check) {
    if (!IS_FIRST_WORK_ITEM) return;
    if (check != (id + 1) * 0x9E3779B97F4A7C15ull + (a ^ (b << 32 | b >> 32))) {
        aql_atomic_add(&totals[2], 1ull);
        return;
    }
    aql_atomic_add(&totals[0], 1ull);
    aql_atomic_add(&totals[1], check);
    if (seen) aql_atomic_add(&seen[id], 1u);
}

AQL_KERNEL(fill, u32 *out, u32 value, u32 n) {
    u32 i = aql_global_id(0);
    if (i < n) out[i] = value;
}

AQL_KERNEL(scale_add, const u32 *x, u32 *y, u32 m, u32 c, u32 n) {
    u32 i = aql_global_id(0);
    if (i < n) y[i] = x[i] * m + c;
}

AQL_KERNEL(dense, const f32 *weights, const f32 *bias, const f32 *x, f32 *y, u32 inputs,
           u32 outputs, u32 relu) {
    u32 i = aql_global_id(0);
    if (i >= outputs) return;
    f32 sum = bias[i];
    for (u32 j = 0; j < inputs; j++) sum += weights[i * inputs + j] * x[j];
    y[i] = relu && sum < 0 ? 0 : sum;
}

AQL_GLOBAL u32 accumulator = 100;

AQL_KERNEL(global_add, u32 *out, u32 amount) {
    if (IS_FIRST_WORK_ITEM) *out = accumulator += amount;
}

AQL_KERNEL(spin_until, u32 *flag, u32 max_iterations) {
    for (u32 i = 0; i < max_iterations && aql_load_acquire(flag) == 0; i++) {}
}

AQL_KERNEL(store, u64 address, u32 value) { *(volatile u32 *)address = value; }

AQL_KERNEL(trap) { aql_trap(); }
