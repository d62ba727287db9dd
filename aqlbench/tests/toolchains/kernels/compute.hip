// Ordinary HIP, written as for hipcc.
#include <hip/hip_runtime.h>

#include <hip/hip_bfloat16.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>

namespace cg = cooperative_groups;

__device__ unsigned global_id() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void saxpy(float a, const float *x, float *y, unsigned n) {
    for (unsigned i = global_id(); i < n; i += gridDim.x * blockDim.x) y[i] += a * x[i];
}

extern "C" __global__ void math(const float *in, float *out) {
    float x = in[global_id()], *row = out + 8 * global_id();
    row[0] = sinf(x);
    row[1] = expf(x);
    row[2] = logf(x);
    row[3] = powf(x, 1.5f);
    row[4] = tanhf(x);
    row[5] = rsqrtf(x);
    row[6] = atan2(double(x), 3.0);
    row[7] = exp(double(x)) / sqrt(double(x));
}

extern "C" __global__ void cosine(const float *in, float *out) { out[global_id()] = cos(double(in[global_id()])); }

extern "C" __global__ void halves(const float *in, float *out) {
    float x = in[global_id()], *row = out + 6 * global_id();
    __half h = __float2half(x), three = __float2half(3);
    __half2 pair = __hfma2(__halves2half2(h, three), __halves2half2(three, h), __floats2half2_rn(1, -2));
    row[0] = __half2float(__hadd(__hmul(h, three), h));
    row[1] = __half2float(__hdiv(h, __float2half(4)));
    row[2] = __low2float(pair);
    row[3] = __high2float(pair);
    row[4] = __half2float(__hgt(h, three) ? __hneg(h) : hfloor(h));
    row[5] = float(hip_bfloat16(x) * hip_bfloat16(2));
}

extern "C" __global__ void sum(const int *in, int *total) {
    __shared__ int of_wave[32];
    int value = in[global_id()];
    for (int step = warpSize / 2; step > 0; step /= 2) value += __shfl_down(value, step);
    if (threadIdx.x % warpSize == 0) of_wave[threadIdx.x / warpSize] = value;
    __syncthreads();
    if (threadIdx.x < blockDim.x / warpSize) atomicAdd(total, of_wave[threadIdx.x]);
}

extern "C" __global__ void swaps(const int *in, int *out) { out[global_id()] = __shfl_xor(in[global_id()], 5); }

extern "C" __global__ void tiles(const int *in, int *out) {
    cg::thread_block_tile<16> tile = cg::tiled_partition<16>(cg::this_thread_block());
    int value = in[global_id()];
    for (int step = tile.size() / 2; step > 0; step /= 2) value += tile.shfl_down(value, step);
    if (tile.thread_rank() == 0) out[global_id() / 16] = value;
}

__device__ int twice(int x) { return 2 * x; }
__device__ int square(int x) { return x * x; }
__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ int (*operations[])(int) = {twice, square, fibonacci};

extern "C" __global__ void indirect(int *out) { out[global_id()] = operations[global_id() % 3](global_id() % 8); }

struct Shape {
    __device__ virtual int area(int size) const = 0;
};
struct Square : Shape {
    __device__ int area(int size) const override { return size * size; }
};
struct Triangle : Shape {
    __device__ int area(int size) const override { return size * size / 2; }
};

extern "C" __global__ void areas(int *out) {
    Square square;
    Triangle triangle;
    const Shape *shapes[] = {&square, &triangle};
    out[global_id()] = shapes[global_id() % 2]->area(global_id());
}

__constant__ int weights[3] = {1, 10, 100};
__managed__ int bias = 5;

template <typename T> __global__ void stencil(const T *in, T *out) {
    extern __shared__ int window[];
    window[threadIdx.x] = in[global_id()];
    __syncthreads();
    T total = bias;
    for (int i = 0; i < 3; i++) total += weights[i] * window[(threadIdx.x + i) % blockDim.x];
    out[global_id()] = total;
}
template __global__ void stencil<int>(const int *, int *);
