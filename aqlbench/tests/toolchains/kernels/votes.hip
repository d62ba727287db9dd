// Apart from the rest, since clang cannot compile these library functions for RDNA at -O0.
#include <hip/hip_runtime.h>

extern "C" __global__ void votes(const int *in, int *out) {
    int value = in[threadIdx.x], *row = out + 2 * threadIdx.x;
    row[0] = __syncthreads_count(value % 3 == 0);
    row[1] = __syncthreads_or(value == 7);
}
