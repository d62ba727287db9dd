// A workload launches kernels on `stream`. Each of its buffers starts as WORDS random words.
#include <cuda_runtime.h>

typedef unsigned u32;
constexpr int WORDS = 1 << 22;

#define WORKLOAD(name) extern "C" cudaError_t name(cudaStream_t stream, u32 *in, u32 *out, u32 *scratch)
