// Kernels whose hidden arguments can depend on where, and on which queue, they run.
#include "mini_hip.h"
#define HIDDEN(offset) ((const unsigned long *)__builtin_amdgcn_implicitarg_ptr())[offset / 8]
extern "C" __global__ void queue_pointer(unsigned long *out) {
    out[0] = HIDDEN(200);
    out[1] = (unsigned long)__builtin_amdgcn_queue_ptr();
}
extern "C" __global__ void grid_record(unsigned long *out) { out[0] = HIDDEN(88); }
