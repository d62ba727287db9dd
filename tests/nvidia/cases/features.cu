// What takes more than a plain launch.
#include <cassert>
#include <cooperative_groups.h>
#include <cstdio>
#include "case.h"
namespace cg = cooperative_groups;

__device__ u32 level = 7;
__constant__ u32 gain = 10;

#define KERNEL extern "C" __global__ void

KERNEL amplify(u32 *out) { *out = level * gain; }

KERNEL rank_in_cluster(u32 *out) { out[ID] = cg::this_cluster().block_rank(); }

KERNEL reverse(u32 *out, u32 *scratch) {
    scratch[ID] = ID;
    cg::this_grid().sync();
    out[ID] = scratch[gridDim.x * blockDim.x - 1 - ID];
}

KERNEL say(u32 value) { printf("the kernel says %u\n", value); }

KERNEL insist(u32 value) { assert(value == 42); }

struct Large {
    u32 words[5000];
};
KERNEL last_word(u32 *out, Large large) { *out = large.words[4999]; }

KERNEL allocate(u32 value) {
    volatile u32 *word = (u32 *)malloc(4);
    *word = value;
    free((void *)word);
}

// Lets the next kernel start, and then runs until the host sets the flag, or for 5 s or so.
KERNEL trigger_and_stay(volatile u32 *flag) {
    cudaTriggerProgrammaticLaunchCompletion();
    for (u32 turn = 0; turn < 250000 && !*flag; turn++) __nanosleep(20000);
}
