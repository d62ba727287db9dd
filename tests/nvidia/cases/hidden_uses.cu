// Kernels whose text does not plainly show what they need.
#include <cuda/ptx>
#include "case.h"

extern "C" __global__ void sum_by_inline_assembly(u32 *out) {
    __shared__ u32 sum;
    u32 item = cuda::ptx::get_sreg_tid_x();
    if (item == 0) sum = 0;
    __syncthreads();
    atomicAdd(&sum, 1);
    __syncthreads();
    if (item == 0) *out = sum;
}

__device__ __noinline__ u32 exchange(u32 value) { return __shfl_xor_sync(~0u, value, 16); }
__device__ __noinline__ u32 same(u32 value) { return value; }
__device__ u32 (*steps[2])(u32) = {exchange, same};

extern "C" __global__ void shuffle_by_pointer(u32 *out) {
    u32 other = steps[*out & 1](threadIdx.x + 240);
    __syncthreads();
    if (threadIdx.x == 0) *out = other;
}

// The resident block keeps constants at addresses of 64 bits.
__constant__ u32 table[4] = {5, 6, 7, 8};
extern "C" __global__ void short_address(u32 *out) {
    asm("{ .reg .b32 at; mov.u32 at, table; ld.const.u32 %0, [at+4]; }" : "=r"(*out));
}
