// The PTX instructions that C++ has no words for.
#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

#define DEVICE __attribute__((device, always_inline)) static inline
#define SHARED __attribute__((shared))

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = ~0u;

// load_ORDER_SCOPE and store_ORDER_SCOPE. `sys` reaches the host, `gpu` the other blocks.
#define ACCESS(name, order, space, type, suffix, reg)                                             \
    DEVICE type load_##name(const type *from) {                                                   \
        type value;                                                                               \
        asm volatile("ld." order(acquire) space suffix " %0, [%1];"                               \
                     : "=" reg(value) : "l"(from) : "memory");                                    \
        return value;                                                                             \
    }                                                                                             \
    DEVICE void store_##name(type *to, type value) {                                              \
        asm volatile("st." order(release) space suffix " [%0], %1;"                               \
                     :: "l"(to), reg(value) : "memory");                                          \
    }
#define RELAXED(order) "relaxed"
#define ORDERED(order) #order
#define ACCESSES(scope, type, suffix, reg)                                                        \
    ACCESS(relaxed_##scope, RELAXED, "." #scope ".global", type, suffix, reg)                     \
    ACCESS(ordered_##scope, ORDERED, "." #scope ".global", type, suffix, reg)
ACCESSES(sys, u32, ".u32", "r")
ACCESSES(sys, u64, ".u64", "l")
ACCESSES(gpu, u32, ".u32", "r")
ACCESSES(gpu, u64, ".u64", "l")

// Sixteen bytes of global memory that an earlier acquire has made visible.
DEVICE u32x4 load_chunk(const void *from) {
    u32 x, y, z, w;
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(from) : "memory");
    return {x, y, z, w};
}

DEVICE u32 shared_address(const void *pointer) {
    return (u32)(u64)(const __attribute__((address_space(3))) void *)pointer;
}

// Acquire and release between the warps of a block, through a word of shared memory.
DEVICE u32 observe(const u32 &word) {
    u32 value;
    asm volatile("ld.acquire.cta.shared.u32 %0, [%1];"
                 : "=r"(value) : "r"(shared_address(&word)) : "memory");
    return value;
}
DEVICE void announce(u32 &word, u32 value) {
    asm volatile("st.release.cta.shared.u32 [%0], %1;"
                 :: "r"(shared_address(&word)), "r"(value) : "memory");
}
// For a word that vouches for no other memory, or that follows a fence.
DEVICE void mention(u32 &word, u32 value) {
    asm volatile("st.relaxed.cta.shared.u32 [%0], %1;"
                 :: "r"(shared_address(&word)), "r"(value) : "memory");
}

DEVICE void fence_gpu() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
DEVICE void fence_sys() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

DEVICE void add_gpu(u32 *word, u32 value) {
    asm volatile("red.relaxed.gpu.global.add.u32 [%0], %1;" :: "l"(word), "r"(value) : "memory");
}
DEVICE void min_gpu(u64 *word, u64 value) {
    asm volatile("red.relaxed.gpu.global.min.u64 [%0], %1;" :: "l"(word), "l"(value) : "memory");
}
DEVICE void max_gpu(u64 *word, u64 value) {
    asm volatile("red.relaxed.gpu.global.max.u64 [%0], %1;" :: "l"(word), "l"(value) : "memory");
}
DEVICE void decrement_sys(u64 *word) {
    asm volatile("red.relaxed.sys.global.add.u64 [%0], -1;" :: "l"(word) : "memory");
}

DEVICE void barrier_wait(u32 id, u32 threads) {
    asm volatile("barrier.sync.aligned %0, %1;" :: "r"(id), "r"(threads) : "memory");
}
DEVICE void barrier_arrive(u32 id, u32 threads) {
    asm volatile("barrier.arrive.aligned %0, %1;" :: "r"(id), "r"(threads) : "memory");
}

// Waits, and returns whether any thread voted yes.
DEVICE bool barrier_vote(u32 id, u32 threads, bool vote) {
    u32 any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; barrier.red.or.aligned.pred p, %1, %2, p;"
                 "  selp.u32 %0, 1, 0, p; }"
                 : "=r"(any) : "r"(id), "r"(threads), "r"((u32)vote) : "memory");
    return any;
}

// Also orders the lanes' memory accesses, so that one lane's acquire or release serves them all.
DEVICE void sync_warp() { __nvvm_bar_warp_sync(ALL_LANES); }
DEVICE u32 ballot(bool vote) { return __nvvm_vote_ballot_sync(ALL_LANES, vote); }
DEVICE u32 from_lane(u32 lane, u32 value) {
    return __nvvm_shfl_sync_idx_i32(ALL_LANES, value, lane, WARP - 1);
}

// Volatile, or the compiler would keep all that derives from it in the few registers there are.
DEVICE u32 thread() {
    u32 id;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(id));
    __builtin_assume(id < 1024);
    return id;
}
DEVICE u32 lane() { return thread() % WARP; }
// By way of a shuffle, from which the assembler learns that a branch on it keeps the warp together.
DEVICE u32 warp() { return from_lane(0, thread() / WARP); }
DEVICE u32 block() { return __nvvm_read_ptx_sreg_ctaid_x(); }
DEVICE u32 blocks() { return __nvvm_read_ptx_sreg_nctaid_x(); }

DEVICE u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}
DEVICE u32 cycles() { return __nvvm_read_ptx_sreg_clock(); }
DEVICE void nap(u32 nanoseconds) { asm volatile("nanosleep.u32 %0;" :: "r"(nanoseconds)); }

DEVICE u32 min(u32 a, u32 b) { return a < b ? a : b; }
DEVICE u32 max(u32 a, u32 b) { return a > b ? a : b; }
DEVICE u32 lowest(u32 lanes) { return __builtin_ctzg(lanes, (int)WARP); }
DEVICE u32 highest(u32 lanes) { return WARP - 1 - __builtin_clz(lanes); }
// The mask of the first `count` lanes, up to all 32.
DEVICE u32 first_lanes(u32 count) { return (u32)((1ull << count) - 1); }
// Whether a wrapping counter has got as far as `goal`.
DEVICE bool reached(u32 counter, u32 goal) { return (int)(counter - goal) >= 0; }

// Exact for operands up to 2^16, and several times faster than an integer division.
DEVICE u32 small_quotient(u32 dividend, u32 divisor) {
    return (u32)(((float)dividend + 0.5f) * __nvvm_rcp_approx_ftz_f((float)divisor));
}

// The sum of `value` over this lane and all below it.
DEVICE u32 running_sum(u32 value) {
#pragma unroll
    for (u32 distance = 1; distance < WARP; distance *= 2) {
        u32 below = __nvvm_shfl_sync_up_i32(ALL_LANES, value, distance, 0);
        if (lane() >= distance) value += below;
    }
    return value;
}
