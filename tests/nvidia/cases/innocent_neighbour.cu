// `k` is plain. Another kernel of the file is not, which must not count against it.
#include "case.h"
K { out[ID] = 1; }
extern "C" __global__ void other(u32 *out) { *out = __syncthreads_or(threadIdx.x); }
