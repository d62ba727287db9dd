// How the block's first warp follows the ring. Every read across PCIe takes over a microsecond.
#pragma once
#include "layout.h"

// Slots are freed in bulk, or once no packet has come for this many nanoseconds.
constexpr u32 LULL = 8'000;
// They are also freed before a barrier's signal, and between kernels that have taken this many cycles.
constexpr u32 SLOW = 1 << 20;
constexpr u32 SLOWEST_REACTION = 2000; // in cycles

// The same in every lane. Indices and times wrap.
struct Cursor {
    u32 next, published, freed;
    u32 began, busy_at, next_when_busy;
    u32 reaction, misses; // see hold_back
    bool has_polled, leaving;
};

// What there is to run.
struct Offer {
    u32 first, count; // no packets: the block is to leave
    u32 polled;       // whether the one packet is in jobs[0] already
};

DEVICE Cursor open_ring(const Queue &queue) {
    u32 first = queue.first_packet, now = from_lane(0, nanoseconds());
    return {first, first, first, now, now, first, 0, 0, false, false};
}

// The read index must not pass the write index, which a polled packet can be ahead of.
DEVICE u32 freeable(const Cursor &cursor) {
    return (reached(cursor.published, cursor.next) ? cursor.next : cursor.published) - cursor.freed;
}

DEVICE void free_slots(const Queue &queue, Cursor &cursor) {
    u32 count = freeable(cursor);
#pragma nounroll
    for (u32 slot = lane() / 4; slot < count; slot += WARP / 4)
        fill_chunk(&slot_of(queue, cursor.freed + slot).chunks[lane() % 4], POISON);
    cursor.freed += count;
    sync_warp();
    fence();
    u32 in_this_stay = cursor.freed - (u32)queue.first_packet;
    if (lane() == 0) store(&queue.indices->read_index, queue.first_packet + in_this_stay);
}

// Reads the next slot, the doorbell and the order to leave in one request, and returns whether the
// slot holds a packet. The host writes each word of a slot once a lap, so a word that is not poison
// is this lap's, in whatever order the words were read; the header's acquire then covers the
// arguments. A packet that happens to contain the poison is left to the doorbell.
DEVICE bool poll(const Queue &queue, Cursor &cursor) {
    constexpr u32 DOORBELL_LANE = 16, LEAVE_LANE = 18;
    bool in_slot = lane() < DOORBELL_LANE;
    u32 word = load_acquire(in_slot ? &slot_of(queue, cursor.next).words[lane()]
                                    : (const u32 *)queue.indices + lane() % 4);
    if (in_slot) jobs[0].packet.words[lane()] = word;
    bool missing = word == POISON || (lane() == 0 && (word & 0xFF) == INVALID);
    bool whole = !ballot(in_slot && missing);
    cursor.published = from_lane(DOORBELL_LANE, word) + 1;
    cursor.leaving |= from_lane(LEAVE_LANE, word);
    cursor.has_polled = true;
    sync_warp();
    return whole && cursor.next - cursor.freed < queue.capacity;
}

// A poll sent right behind a signal reaches the host before it can have answered, and costs a whole
// trip across the bus. So the warp waits for the host's reaction first. The wait creeps down while
// the first poll finds the next packet, and jumps when only the second does.
DEVICE void hold_back(Cursor &cursor, u32 since) {
    if (cursor.misses == 0) cursor.reaction -= min(cursor.reaction, 4);
    if (cursor.misses == 1) cursor.reaction = min(cursor.reaction + 96, SLOWEST_REACTION);
    cursor.misses = 0;
    while (ballot(cycles() - since < cursor.reaction)) {}
}

// Waits until there are packets or it is time to leave. `blocked` says that the next packet is a
// barrier which was not ready.
DEVICE Offer wait_for_packets(const Queue &queue, Cursor &cursor, bool blocked) {
    for (u32 since = cycles();; cursor.misses++) {
        u32 now = from_lane(0, nanoseconds());
        bool has_run = cursor.next != cursor.next_when_busy;
        if (has_run) cursor.busy_at = now, cursor.next_when_busy = cursor.next;
        u32 idle = now - cursor.busy_at, backlog = freeable(cursor);
        cursor.leaving |= cursor.has_polled &&
                          (idle > queue.idle_time || now - cursor.began > queue.longest_stay);
        // Until the doorbell covers all that has run, the next block would run some of it again.
        bool leaves = cursor.leaving && reached(cursor.published, cursor.next);
        if (backlog && (leaves || idle > LULL || backlog >= min(queue.capacity / 4, 256)))
            free_slots(queue, cursor);
        if (leaves) return {};

        if (blocked || reached(cursor.next, cursor.published)) {
            if (has_run) hold_back(cursor, since);
            bool whole = poll(queue, cursor);
            if (cursor.leaving) continue;
            if (whole && reached(cursor.next + 1, cursor.published)) return {cursor.next, 1, true};
            if (reached(cursor.next, cursor.published)) continue;
        }
        return {cursor.next, min(cursor.published - cursor.next, JOBS), false};
    }
}
