// Compiled for the host and for the GPU, which must agree on every operation and pair of inputs.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long u64;
typedef float float2 __attribute__((ext_vector_type(2)));
typedef u16 short2 __attribute__((ext_vector_type(2)));

#define OPERATIONS 96
#define AS(type, value) __builtin_bit_cast(type, value)
#define MIN __builtin_elementwise_min
#define MAX __builtin_elementwise_max
#define CASE(value) case __COUNTER__: return value;
#define REAL(value) case __COUNTER__: { double r = value; return r != r ? 1 : AS(u64, r); }
#define ORDER(a, b) CASE((a < b) | (a <= b) << 1 | (a == b) << 2 | (a != b) << 3 | (a > b) << 4 | (a >= b) << 5)

// A call, with a stack, that writes through a pointer which could lead anywhere.
__attribute__((noinline)) static void scatter(u8 *to, u64 value, u32 at) {
    __builtin_memcpy(to + at % 23, &value, 8);
}

static u64 evaluate(u32 operation, u64 a, u64 b) {
    u32 x = a, y = b, z = a >> 32;
    int i = x, j = y, k = z;
    long p = a, q = b;
    u16 s = x, t = y;
    float f = AS(float, x), g = AS(float, y), h = i % 1000 / 8.0f;
    double d = AS(double, a), e = AS(double, b);
    switch (operation) {
        CASE(x + y) CASE(x - y) CASE(x * y) CASE(x + y + z) CASE((x << 3) + y) CASE((x + y) << 5)
        CASE(a + b) CASE(a - b) CASE(a * b) CASE((u64)x * y + a) CASE((long)i * j) CASE((a << 2) + b)
        CASE(x / (y | 1)) CASE(x % (y | 1)) CASE(i / (j & ~1 | 2) + i / 7) CASE(a / (b | 1)) CASE(p % (q & ~1 | 2))
        CASE(x & y | z) CASE(x | y | z) CASE(x & y | ~x & z) CASE(~(x ^ y)) CASE((x ^ y) + z) CASE(a & ~b | b >> 9)
        CASE(x << y % 32) CASE(x >> y % 32) CASE(i >> y % 32) CASE(a << y % 64) CASE(a >> y % 64) CASE(p >> y % 64)
        CASE(x >> 5 & 0x3FF) CASE(i << 7 >> 20) CASE(__builtin_rotateright32(x, y)) CASE(__builtin_bswap64(a))
        CASE(__builtin_popcountl(a)) CASE(__builtin_clzl(a | 1) + __builtin_ctz(y | 1 << 30)) CASE(__builtin_bitreverse64(a))
        CASE(MIN(x, y) ^ MAX(i, j)) CASE(MIN(MIN(i, j), k)) CASE(MAX(MAX(x, y), z)) CASE(MAX(MIN(i, 99), -9)) CASE(MIN(p, q))
        CASE(__builtin_elementwise_add_sat(x, y)) CASE(__builtin_elementwise_sub_sat(i, j)) CASE(i < 0 ? -x : x)
        CASE((x & 0xFFFFFF) * (u64)(y & 0xFFFFFF)) CASE((i << 8 >> 8) * (j << 8 >> 8) + k)
        CASE((u16)(s * t + s)) CASE((short)s >> t % 16) CASE((u8)(x >> 8) + (signed char)(y >> 16)) CASE(x >> 16 | y << 16)
        CASE(AS(u32, AS(short2, x) * AS(short2, y) - AS(short2, z).yx))
        ORDER(x, y) ORDER(i, j) ORDER(a, b) ORDER(p, q) ORDER(s, t) ORDER(f, g) ORDER(d, e)
        REAL(f + g) REAL(f - g) REAL(-f * __builtin_fabsf(g)) REAL(f / g) REAL(__builtin_fmaf(f, g, h))
        REAL(__builtin_fmaf(f, 1.25f, g)) REAL(__builtin_sqrtf(f)) REAL(__builtin_fminf(h, 3) + __builtin_fmaxf(h, -2))
        REAL(__builtin_floorf(h) + 3 * __builtin_ceilf(h) + 5 * __builtin_truncf(h) + 7 * __builtin_rintf(h))
        REAL(__builtin_ldexpf(f, j % 300)) REAL(x < y ? -f : g) REAL(__builtin_copysignf(f, g))
        REAL((float)x) REAL((float)i) REAL((float)a) REAL((float)p) REAL((float)(u8)(x >> 8)) REAL((float)d) REAL(p)
        CASE((int)h) CASE((u32)(h * h)) CASE((long)(h * 1e12)) CASE(__builtin_isinf(f) + 2 * __builtin_isnormal(g))
        REAL(d + e) REAL(d * e) REAL(d / e) REAL(__builtin_fma(d, e, 0.1)) REAL(__builtin_floor(d))
        REAL(({ float2 v = (float2){f, g} * (float2){h, 2} + (float2){g, -h}; v.x - v.y; }))
        CASE(({ u32 cells[12] = {}; for (u32 n = 0; n < x % 9; n++) cells[(y + 5 * n) % 12] += z + n; cells[z % 12]; }))
        CASE(({ u8 bytes[32] = {}; scatter(bytes, a, y); bytes[z % 32] | (signed char)bytes[9] * 256; }))
        CASE(({ u32 n = 0; for (; x > 1 && n < 50; n++) x = x % 2 ? 3 * x + 1 : x / 2; n; }))
    }
    _Static_assert(__COUNTER__ <= OPERATIONS, "raise OPERATIONS here and in compiled.rs");
    return 0;
}

#ifdef __AMDGCN__
#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
#define SHARED static __attribute__((address_space(3), loader_uninitialized))
#define LANE __builtin_amdgcn_workitem_id_x()

// One pair for each lane gives vector instructions; one for each workgroup gives scalar ones.
#define EVALUATE(pair)                                                      \
    u32 operation = __builtin_amdgcn_workgroup_id_y();                      \
    out[operation * 256 + pair] = evaluate(operation, in[pair / 16], in[pair % 16])
KERNEL by_lane(const u64 *restrict in, u64 *restrict out) { EVALUATE(LANE); }
KERNEL by_group(const u64 *restrict in, u64 *restrict out) { EVALUATE(__builtin_amdgcn_workgroup_id_x()); }

static void barrier(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

#define ATOMICS(cell)                                                                     \
    __atomic_fetch_add(&cell[0], LANE, __ATOMIC_RELAXED);                                 \
    __atomic_fetch_max(&cell[1], LANE ^ 5, __ATOMIC_RELAXED);                             \
    __atomic_fetch_or(&cell[2], 1u << LANE % 20, __ATOMIC_RELAXED);                       \
    for (u32 old = 0; !__atomic_compare_exchange_n(&cell[3], &old, old + 3, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);)

// For one workgroup of 256.
KERNEL share(const u64 *in, u32 *out) {
    SHARED u32 words[256], cells[4];
    SHARED signed char bytes[256];
    words[LANE] = LANE * LANE, bytes[LANE] = LANE, cells[LANE % 4] = 0;
    barrier();
    ATOMICS(cells);
    ATOMICS(out);
    barrier();
    out[4 + LANE % 4] = cells[LANE % 4];
    out[8 + LANE] = words[LANE / 2] + 2 * words[LANE / 2 + 64] + bytes[255 - LANE] +
                    __builtin_amdgcn_ds_bpermute(4 * (LANE ^ 1), __builtin_amdgcn_mbcnt_hi(-1, __builtin_amdgcn_mbcnt_lo(-1, 0)));
}
#else
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **in) {
    for (u32 n = 0; n < OPERATIONS * 256; n++) {
        u64 result = evaluate(n / 256, strtoul(in[1 + n / 16 % 16], 0, 10), strtoul(in[1 + n % 16], 0, 10));
        fwrite(&result, 8, 1, stdout);
    }
}
#endif
