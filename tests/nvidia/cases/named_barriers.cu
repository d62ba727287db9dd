// Two halves of a block, each with a barrier of its own.
#include "case.h"
K {
    __shared__ u32 s[128];
    s[threadIdx.x] = ID;
    asm volatile("bar.sync %0, 64;" :: "r"(1 + threadIdx.x / 64) : "memory");
    out[ID] = s[threadIdx.x ^ 32];
}
