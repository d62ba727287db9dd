// Every case is a kernel `k` of two zeroed buffers. ../cases.rs has its shape and its right answer.
typedef unsigned u32;
#define K extern "C" __global__ void k(u32 *out, u32 *scratch)
#define ID (blockIdx.x * blockDim.x + threadIdx.x)
