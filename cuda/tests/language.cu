// Plain CUDA that leans on each thing the translation has to redirect. clang builds it without
// CUDA's headers, so the few names that it needs are spelled out.
#ifdef __clang__
#include <__clang_cuda_builtin_vars.h>
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __noinline__ __attribute__((noinline))
#define __shfl_xor_sync(mask, value, lanes) __nvvm_shfl_sync_bfly_i32(mask, value, lanes, 31)
#endif

__constant__ unsigned weights[4] = {1, 10, 100, 1000};
__shared__ unsigned cells[1024];

__device__ __noinline__ unsigned item() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

__device__ __noinline__ unsigned neighbour(unsigned value) {
    cells[item()] = value;
    __syncthreads();
    return cells[(item() + 1) % (blockDim.x * blockDim.y * blockDim.z)];
}

// Functions that are not inlined, with ids, group memory, a barrier and constant memory.
extern "C" __global__ void rotate(const unsigned *__restrict__ in, unsigned *__restrict__ out) {
    unsigned group = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned i = group * blockDim.x * blockDim.y * blockDim.z + item();
    out[i] = neighbour(in[i]) * weights[i % 4];
}

// Threads that return before a barrier which the others of their warp go on to.
extern "C" __global__ void early_return(unsigned *out) {
    __shared__ unsigned even[512];
    if (threadIdx.x % 2) return;
    even[threadIdx.x / 2] = blockIdx.x + threadIdx.x;
    __syncthreads();
    if (threadIdx.x != 0) return;
    unsigned sum = 0;
    for (unsigned i = 0; 2 * i < blockDim.x; i++) sum += even[i];
    out[blockIdx.x] = sum;
}

struct Table {
    unsigned values[1000];
};

// Small, unaligned and large parameters, one of them indexed at run time.
extern "C" __global__ void by_value(unsigned char add, unsigned *out, unsigned short times, Table table) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = table.values[i % 1000] * times + add;
}

extern "C" __global__ void warp_sum(unsigned *out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, sum = i;
    for (unsigned lanes = 1; lanes < 32; lanes *= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    out[i] = sum;
}
