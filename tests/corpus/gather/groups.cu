// Cooperative groups, from part of a warp up to the whole grid.
#include "workload.h"

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

namespace cg = cooperative_groups;

constexpr int THREADS = 256, BLOCKS = WORDS / THREADS;

#define KERNEL(name) extern "C" __global__ void name(const u32 *in, u32 *out, u32 *scratch)
#define ID (blockIdx.x * THREADS + threadIdx.x)

// A tile of several warps uses the shared memory that the driver reserves.
KERNEL(sum_tiles) {
    auto block = cg::this_thread_block();
    u32 wide = cg::reduce(cg::tiled_partition<128>(block), in[ID], cg::plus<u32>());
    out[ID] = wide + cg::inclusive_scan(cg::tiled_partition<8>(block), in[ID]);
}

KERNEL(sum_alike) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    auto alike = cg::labeled_partition(warp, in[ID] % 3);
    if (in[ID] % 3 == 0) return;
    out[ID] = cg::reduce(alike, in[ID], cg::plus<u32>()) + alike.thread_rank();
}

KERNEL(reverse_staged) {
    __shared__ u32 stage[THREADS];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, stage, in + blockIdx.x * THREADS, sizeof stage);
    cg::wait(block);
    out[ID] = stage[THREADS - 1 - threadIdx.x];
}

extern "C" __global__ __cluster_dims__(4) void read_neighbour(const u32 *in, u32 *out, u32 *) {
    __shared__ u32 own[THREADS];
    auto cluster = cg::this_cluster();
    own[threadIdx.x] = in[ID];
    cluster.sync();
    out[ID] = cluster.map_shared_rank(own, (cluster.block_rank() + 1) % 4)[threadIdx.x];
    cluster.sync();
}

KERNEL(reverse_grid) {
    auto grid = cg::this_grid();
    for (u32 i = ID; i < WORDS; i += grid.size()) scratch[i] = 3 * in[i];
    grid.sync();
    for (u32 i = ID; i < WORDS; i += grid.size()) out[i] = scratch[WORDS - 1 - i];
}

#define LAUNCH(kernel) (kernel<<<BLOCKS, THREADS, 0, stream>>>(in, out, scratch), cudaGetLastError())

WORKLOAD(tiles) { return LAUNCH(sum_tiles); }
WORKLOAD(coalesced) { return LAUNCH(sum_alike); }
WORKLOAD(staged) { return LAUNCH(reverse_staged); }
WORKLOAD(clusters) { return LAUNCH(read_neighbour); }

WORKLOAD(whole_grid) {
    void *arguments[] = {&in, &out, &scratch};
    return cudaLaunchCooperativeKernel(reverse_grid, 256, THREADS, arguments, 0, stream);
}
