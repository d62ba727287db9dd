// Synchronisation of a whole grid.
#include <hip/hip_runtime.h>

#include <hip/hip_cooperative_groups.h>

namespace cg = cooperative_groups;

// Each round reads what another block wrote in the round before.
extern "C" __global__ void rotate_grid(int *cells, int rounds) {
    cg::grid_group grid = cg::this_grid();
    for (int round = 0; round < rounds; round++) {
        int next = cells[(grid.thread_rank() + blockDim.x) % grid.size()];
        grid.sync();
        cells[grid.thread_rank()] = next + 1;
        grid.sync();
    }
}
