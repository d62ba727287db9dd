// An AQL packet processor as one kernel that stays on the GPU.
//
// The first blocks are seats, one for each queue; the others are workers.
//
//   ring --> fetcher --+--> crew (small dispatch on an idle queue) --------------> signal
//                      '--> board --> scout --> worker --> board --> retirer ----> signal
//
// Every arrow is a release that the next stage acquires, so by causality order a kernel sees all
// that the host wrote before the packet and all that earlier kernels wrote before a barrier bit.
// Every packet thus gets system scope, whatever its header asks for.
#include "fetch.h"
#include "work.h"

extern "C" __attribute__((global, launch_bounds(THREADS, 2))) void aql_processor(Chip chip) {
    bool seat = block() < chip.seat_count;
    if (thread() < __builtin_offsetof(Home, fetched) / 4) ((u32 *)&home)[thread()] = 0;
    if (thread() < WARP) next_share[thread()] = block() - chip.seat_count;
    last_seat = 0;
    barrier_wait(JOB_START, THREADS);

    if (!seat || warp() < CREW_THREADS / WARP)
        work(chip);
    else if (warp() == CREW_THREADS / WARP)
        retire(chip);
    else
        fetch(chip);
}
