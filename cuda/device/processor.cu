// The packet processor of a resident queue: one block that stays on the GPU.
//
// The first warp polls the ring. A lone packet that needs no other warp, it runs and completes by
// itself. For anything else it calls the block, which fetches up to JOBS packets at once and runs
// them in rounds: one wide dispatch, one barrier packet, or a warp each for tiny dispatches that
// may overlap.
//
// Every packet is read after a system-scope acquire and completed after a system-scope fence,
// whatever its header asks for. The block leaves in front of a packet that it cannot run.
#include "job.h"
#include "ring.h"

SHARED Offer offered;

// Has the whole block fetch and prepare the packets of an offer.
DEVICE void fetch(const Queue &queue, Offer offer) {
    u32 job = thread() / ARGUMENT_CHUNKS, chunk = thread() % ARGUMENT_CHUNKS;
    if (job < offer.count && chunk < 4)
        jobs[job].packet.chunks[chunk] = load_chunk(&slot_of(queue, offer.first + job).chunks[chunk]);
    sync_warp();
    if (job < offer.count) prepare(jobs[job], chunk);
    sync_block();
}

// How many jobs from `first` on, which is tiny, can run side by side.
DEVICE u32 side_by_side(u32 first, u32 count) {
    const Job &job = jobs[min(first + lane(), count - 1)];
    bool overlaps = job.plan.kind == TINY && !(job.packet.header & BARRIER_BIT);
    return leading(ballot(lane() == 0 || (first + lane() < count && overlaps)));
}

extern "C" __attribute__((global, launch_bounds(THREADS, 1))) void aql_processor(Queue queue) {
    // By way of a shuffle, from which the assembler learns that a branch on it keeps the warp together.
    u32 warp = from_lane(0, thread() / WARP);
    Cursor cursor = open_ring(queue);
    for (bool blocked = false;;) {
        Offer offer;
        bool alone = false;
        if (warp == 0) {
            offer = wait_for_packets(queue, cursor, blocked);
            if (offer.polled) {
                Kind kind = lane() < ARGUMENT_CHUNKS ? prepare(jobs[0], lane()) : REFUSED;
                alone = !ballot(kind == WIDE);
                sync_warp();
            }
            if (!alone && lane() == 0) offered = offer;
        }
        if (!alone) {
            sync_block();
            offer = offered;
            if (!offer.count) return;
            if (!offer.polled) fetch(queue, offer);
        }

        blocked = false;
        u32 freed_at = cycles();
        for (u32 first = 0; first < offer.count && !blocked;) {
            Kind kind = jobs[first].plan.kind;
            u32 count = kind == TINY && !alone ? side_by_side(first, offer.count) : 1;
            bool wide = kind == WIDE, takes_part = warp < count;
            const Job &job = jobs[takes_part ? first + warp : first];
            Signal *completion = job.packet.completion;
            u64 started = queue.timestamps ? nanoseconds() : 0;
            if (kind == REFUSED)
                blocked = cursor.leaving = true;
            else if (kind == WAIT)
                blocked = takes_part && !is_ready(job.packet);
            else if (wide ? warp * WARP < job.plan.threads : takes_part)
                run(job, wide ? thread() : lane());
            if (wide) sync_block();
            // Whoever has waited for the queue to drain counts on finding its ring empty.
            if (kind == WAIT && warp == 0 && ballot(completion && !blocked)) {
                cursor.next++;
                free_slots(queue, cursor);
                cursor.next--;
            }
            if (takes_part && !blocked && lane() == 0) complete(queue, completion, started);
            sync_warp();
            if (!wide && !alone) blocked = !sync_block(!blocked);
            if (!blocked) first += count, cursor.next += count;
            // The read index is all that the host sees of slow kernels that have no signal.
            if (!alone && warp == 0 && ballot(cycles() - freed_at > SLOW)) {
                free_slots(queue, cursor);
                freed_at = cycles();
            }
        }
    }
}
