// A block sum over 100 elements, which needs one whole block of 256.
#include "case.h"
K {
    __shared__ u32 s[256];
    s[threadIdx.x] = ID < 100;
    __syncthreads();
    for (u32 half = blockDim.x / 2; half; half /= 2) {
        if (threadIdx.x < half) s[threadIdx.x] += s[threadIdx.x + half];
        __syncthreads();
    }
    if (threadIdx.x == 0) out[blockIdx.x] = s[0];
}
