// The PTX instructions that C++ has no words for.
#pragma once

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

#define DEVICE __attribute__((device, always_inline)) static inline
#define SHARED __attribute__((shared))

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = ~0u;

// ---- Host memory ----

// An acquire also empties the multiprocessor's L1 cache, so kernels then see what others wrote.
DEVICE u32 load_acquire(const u32 *from) {
    u32 value;
    asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
    return value;
}
DEVICE u64 load_acquire(const u64 *from) {
    u64 value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

// Sixteen bytes that an earlier acquire has made visible.
DEVICE u32x4 load_chunk(const u32x4 *from) {
    u32 x, y, z, w;
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(from) : "memory");
    return {x, y, z, w};
}

DEVICE void store(u64 *to, u64 value) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" :: "l"(to), "l"(value) : "memory");
}
DEVICE void fill_chunk(u32x4 *to, u32 word) {
    asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1, %1, %1, %1};"
                 :: "l"(to), "r"(word) : "memory");
}
DEVICE void decrement(u64 *word) {
    asm volatile("red.relaxed.sys.global.add.u64 [%0], -1;" :: "l"(word) : "memory");
}
DEVICE void fence() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

// ---- The block ----

DEVICE u32 shared_address(const void *pointer) {
    return (u32)(u64)(const __attribute__((address_space(3))) void *)pointer;
}

// Waits for the whole block, and returns whether every thread voted yes.
DEVICE bool sync_block(bool vote = true) {
    u32 all;
    asm volatile("{ .reg .pred vote; setp.ne.u32 vote, %1, 0;"
                 "  barrier.red.and.aligned.pred vote, 0, vote; selp.u32 %0, 1, 0, vote; }"
                 : "=r"(all) : "r"((u32)vote) : "memory");
    return all;
}

// Also orders the lanes' memory accesses, so that one lane's acquire or fence serves them all.
DEVICE void sync_warp() { __nvvm_bar_warp_sync(ALL_LANES); }
DEVICE u32 ballot(bool vote) { return __nvvm_vote_ballot_sync(ALL_LANES, vote); }
DEVICE u32 from_lane(u32 lane, u32 value) {
    return __nvvm_shfl_sync_idx_i32(ALL_LANES, value, lane, WARP - 1);
}

DEVICE u32 thread() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE u32 lane() { return thread() % WARP; }

DEVICE u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}
DEVICE u32 cycles() { return __nvvm_read_ptx_sreg_clock(); }

// ---- Arithmetic ----

DEVICE u32 min(u32 a, u32 b) { return a < b ? a : b; }
DEVICE u32 max(u32 a, u32 b) { return a > b ? a : b; }
// How many lanes come before the first one that is not in `lanes`.
DEVICE u32 leading(u32 lanes) { return __builtin_popcount(lanes & ~(lanes + 1)); }
// Whether a wrapping counter has got as far as `goal`.
DEVICE bool reached(u32 counter, u32 goal) { return (int)(counter - goal) >= 0; }

// Exact for operands up to 2^16, and several times faster than an integer division.
DEVICE u32 small_quotient(u32 dividend, u32 divisor) {
    return (u32)(((float)dividend + 0.5f) * __nvvm_rcp_approx_ftz_f((float)divisor));
}
