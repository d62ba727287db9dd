// The last warp of a worker, which finds the block's next share. Each lane watches one board.
#pragma once
#include "layout.h"

// An acquire empties the multiprocessor's L1 cache, which a running kernel may be using. So a scout
// acquires only this many times after it has seen something change, and otherwise just looks.
constexpr u32 EAGER_POLLS = 16;

SHARED u32 next_share[WARP], last_seat;

// The seats that have a share for this worker. Lanes that name one get it in `share`.
DEVICE u32 offers(const Chip &chip, bool acquire, Share &share) {
    u32 next = next_share[lane()];
    const u64 *entry = &chip.boards[lane()].shares[next % SHARES];
    u64 word = 0;
    if (lane() < chip.seat_count)
        word = acquire ? load_ordered_gpu(entry) : load_relaxed_gpu(entry);
    share = __builtin_bit_cast(Share, word);
    return ballot(share.lap == lap_of(next));
}

// Those of `seats` whose share need not wait.
DEVICE u32 runnable(const Chip &chip, u32 seats, Share share) {
    return ballot(seats >> lane() & 1 &&
                  reached(load_relaxed_gpu(&chip.boards[lane()].shares_done), share.after));
}

DEVICE void copy_job(Job &to, const Job &from) {
    u32x4 *target = (u32x4 *)&to;
    const u32x4 *source = (const u32x4 *)&from;
    target[lane()] = load_chunk(&source[lane()]);
    sync_warp();
    u32 chunks = sizeof(Launch) / 16 + to.launch.argument_chunks;
#pragma nounroll
    for (u32 chunk = WARP + lane(); chunk < chunks; chunk += WARP)
        target[chunk] = load_chunk(&source[chunk]);
}

// Waits for a share, whether or not it may start yet, and puts it on the stage.
DEVICE void find_share(const Chip &chip, Stage &stage) {
    Share share;
    u32 seats;
    for (u32 quiet = 0;; quiet++) {
        seats = offers(chip, quiet < EAGER_POLLS, share);
        if (seats && quiet >= EAGER_POLLS) seats = offers(chip, true, share);
        if (seats) break;
        if (quiet % 64 == 63 &&
            from_lane(0, load_relaxed_gpu(&chip.boards[0].departures)) == chip.seat_count) {
            stage.job.launch.kernel = NO_KERNEL;
            return;
        }
        if (quiet > 4096) nap(200);
    }
    if (seats & (seats - 1)) {
        // Seats take turns, starting after the last one served.
        if (u32 ready = runnable(chip, seats, share)) seats = ready;
        if (u32 later = seats & ~first_lanes(last_seat + 1)) seats = later;
    }
    u32 seat = lowest(seats);
    Board &board = chip.boards[seat];
    sync_warp();
    copy_job(stage.job, board.jobs[from_lane(seat, share.job)]);
    if (lane() != seat) return;
    stage.shares_done = &board.shares_done;
    stage.progress = &board.progress[share.job];
    stage.seat = last_seat = seat;
    stage.rank = next_share[seat] - stage.job.launch.first_share;
    stage.after = share.after;
    stage.gate = min(stage.job.launch.teams * stage.job.launch.team_threads + WARP, THREADS);
    stage.admitted = true;
}

// Opens the gate once the staged share may start. If another seat's can start first, it sends the
// block back instead: that one might be what other workers are waiting for.
DEVICE bool admit(const Chip &chip, Stage &stage) {
    const u32 *shares_done = stage.shares_done;
    bool timestamps = stage.job.launch.timestamps;
    u32 gate = stage.gate, after = stage.after, seen = after;
    for (;;) {
#pragma nounroll
        for (u32 polls = 0; polls < EAGER_POLLS; polls++) {
            seen = load_ordered_gpu(shares_done);
            if (!ballot(reached(seen, after))) continue;
            if (timestamps) stage.started = nanoseconds();
            barrier_vote(GATE, gate, true);
            if (lane() == stage.seat) next_share[lane()] += workers(chip);
            return true;
        }
#pragma nounroll
        for (u32 polls = 0; polls == 0 || !ballot(load_relaxed_gpu(shares_done) != seen); polls++) {
            if (polls % EAGER_POLLS) continue;
            Share share;
            u32 others = offers(chip, false, share) & ~(1 << stage.seat);
            if (runnable(chip, others, share)) {
                stage.admitted = false;
                return barrier_vote(GATE, gate, false);
            }
        }
    }
}
