// The warp of a seat that writes to the host: completion signals, freed slots and the read index.
// A system-scope fence takes about a microsecond, so nobody on a kernel's path waits for these.
#pragma once
#include "layout.h"

// Slots are freed in bulk, or once no packet has come for this many nanoseconds.
constexpr u32 LULL = 8'000;

// Every poll of host memory in flight, whichever seat's, adds to a system-scope fence. So while
// another queue is at work, one that has been quiet for DORMANT leaves DOZE between its polls.
constexpr u32 DORMANT = 2'000'000, DOZE = 30'000, HEARTBEAT = 100'000;

DEVICE bool in_pool(Signal *signal) {
    return signal >= home.queue.pool && signal < home.queue.pool_end;
}

// The caller has fenced.
DEVICE void complete(Signal *signal, bool pooled) {
    if (pooled)
        store_relaxed_sys(&signal->value, 0ull);
    else
        decrement_sys(&signal->value);
}

DEVICE void stamp(Signal *signal, u64 start, u64 end) {
    store_relaxed_sys(&signal->start, start);
    store_relaxed_sys(&signal->end, end);
}

// Which of the oldest 32 jobs have finished, besides those that have been signalled. One with the
// barrier bit counts only once all before it do.
DEVICE u32 finished_jobs(Board &board, u32 retired, u32 issued, u32 signalled) {
    u32 job = (retired + lane()) % JOBS;
    bool live = lane() < issued - retired && !(signalled >> lane() & 1);
    bool done = live && load_ordered_gpu(&board.progress[job].shares_left) == 0;
    u32 unfinished = ballot(live && !done);
    u32 held = ballot(live && home.pending[job].ordered && unfinished & first_lanes(lane()));
    return ballot(done) & first_lanes(lowest(held));
}

// Completes each lane's signal, if it has one. A fence goes before each with the barrier bit, so
// that the host sees them fall in order.
DEVICE void complete_in_order(Signal *signal, bool ordered) {
    bool pooled = in_pool(signal);
    u32 barriers = ballot(ordered);
    for (u32 left = ballot(signal); left;) {
        u32 round = left & first_lanes(lowest(barriers & ~(left ^ (left - 1))));
        fence_sys();
        if (round >> lane() & 1) complete(signal, pooled);
        sync_warp();
        left &= ~round;
    }
}

DEVICE void poison(u32 from, u32 to) {
    for (u32 index = from + lane() / 4; !reached(index, to); index += WARP / 4) {
        asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1, %1, %1, %1};"
                     :: "l"(&slot_of(index)->chunks[lane() % 4]), "r"(POISON) : "memory");
    }
}

DEVICE void retire(const Chip &chip) {
    Seat &seat = chip.seats[block()];
    Board &board = chip.boards[block()];
    u32 retired = 0, signalled = 0, seen = 0, seen_at = nanoseconds(), beat_at = 0;
    u32 *last_activity = &chip.boards[0].last_activity;
    while (!from_lane(0, observe(home.leaving))) {
        // In this order: whatever the fetcher has consumed, it has issued or given to the crew.
        u32 freeable = from_lane(0, observe(home.freeable));
        u32 issued = from_lane(0, observe(home.issued));
        bool idle = issued == retired && !from_lane(0, observe(home.crew_busy));
        sync_warp();
        u32 now = from_lane(0, nanoseconds());
        if (freeable != seen) {
            seen = freeable, seen_at = now;
            mention(home.doze, 0);
            if (now - beat_at > HEARTBEAT) store_relaxed_gpu(last_activity, beat_at = now);
        } else if (now - seen_at > DORMANT) {
            seen_at = now - DORMANT;
            bool others = now + HEARTBEAT - load_relaxed_gpu(last_activity) < 3 * HEARTBEAT;
            mention(home.doze, others ? DOZE : 0);
        }
        bool lull = now - seen_at > LULL;

        u32 ready = issued == retired ? 0 : finished_jobs(board, retired, issued, signalled);
        u32 freed = home.freed, backlog = freeable - freed;
        bool frees = backlog && (lull || backlog >= min(home.queue.capacity / 4, 256));
        bool rests = idle && lull && home.finished != freeable;
        if (!ready && !frees && !rests) {
                        if (issued == retired) nap(100);
            continue;
        }

        u32 job = (retired + lane()) % JOBS;
        Signal *signal = ready >> lane() & 1 ? home.pending[job].completion : nullptr;
        if (signal && home.queue.timestamps) {
            u64 start = load_relaxed_gpu(&board.progress[job].start);
            u64 end = load_relaxed_gpu(&board.progress[job].end);
            // A barrier has no shares to time it.
            if (!end) start = end = nanoseconds();
            stamp(signal, start, end);
        }
        if (frees) poison(freed, freeable);
        sync_warp();
        complete_in_order(signal, ready >> lane() & 1 && home.pending[job].ordered);
        if (!ballot(signal) && (frees || rests)) fence_sys();

        signalled |= ready;
        u32 oldest = lowest(~signalled);
        retired += oldest;
        signalled = (u64)signalled >> oldest;
        sync_warp();
        if (lane() == 0) {
            if (frees) store_relaxed_sys(&seat.read_index, home.read_index += backlog);
            if (rests) store_relaxed_sys(&seat.finished, home.read_index);
            announce(home.retired, retired);
            if (frees) mention(home.freed, freeable);
            if (rests) announce(home.finished, freeable);
        }
        sync_warp();
    }
}
