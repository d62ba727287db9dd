// The warp of a seat that reads the ring. Each read across PCIe takes over a microsecond, so it
// makes few, wide ones: one for a lone packet and one for its arguments, or as many for 32.
#pragma once
#include "decode.h"

// A dispatch of up to this many threads is quicker on the seat's own block than spread out.
constexpr u32 SMALL_DISPATCH = 512;

DEVICE const Packet &own_packet() { return home.fetched[lane()].packet; }

// Lanes from 16 up read the doorbell and the order, in the request that the others use for a slot.
constexpr u32 DOORBELL_LANE = 16, ORDER_LANE = 18;
DEVICE const u32 *seat_word(const Seat &seat) { return (const u32 *)&seat + lane() % 4; }

// Reads the next slot whole. The host writes each word of a slot once a lap, so a word that is not
// poison is this lap's, in whatever order the words were read; the header's acquire then covers the
// arguments. A packet that happens to contain the poison is left to the doorbell.
DEVICE u32 poll(const Seat &seat, u32 index, u32 &count) {
    bool poisoned = index - from_lane(0, observe(home.freed)) < home.queue.capacity;
    bool in_slot = lane() < DOORBELL_LANE;
    u32 word = load_ordered_sys(in_slot ? &slot_of(index)->words[lane()] : seat_word(seat));
    bool missing = word == POISON || (lane() == 0 && (word & 0xFF) == INVALID);
    count = poisoned && !ballot(in_slot && missing);
    if (in_slot) home.fetched[0].packet.words[lane()] = word;
    return word;
}

// Reads packets that an earlier look at the doorbell has published, and the doorbell again.
DEVICE u32 fetch_published(const Seat &seat, u32 index, u32 count) {
    u32x4 chunks[4] = {};
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
        u32 packet = i * 8 + lane() / 4;
        if (packet < count) chunks[i] = load_chunk(&slot_of(index + packet)->chunks[lane() % 4]);
    }
    u32 word = load_ordered_sys(seat_word(seat));
#pragma unroll
    for (u32 i = 0; i < 4; i++)
        home.fetched[i * 8 + lane() / 4].packet.chunks[lane() % 4] = chunks[i];
    return word;
}

// Copies the arguments of the first `count` packets, where the lane's own has `chunks` chunks, to
// the jobs from `first` on.
DEVICE void copy_arguments(Job *jobs, u32 first, u32 count, u32 chunks) {
    u32 shift = 0;
    while (ballot(chunks > 1u << shift)) shift++;
    if (!ballot(chunks)) return;
    for (u32 base = 0; base < count << shift; base += 3 * WARP) {
        u32x4 data[3] = {};
        bool wanted[3];
#pragma unroll
        for (u32 i = 0; i < 3; i++) {
            u32 at = base + i * WARP + lane(), packet = at >> shift, chunk = at - (packet << shift);
            wanted[i] = (chunk < from_lane(packet, chunks)) & (packet < count);
            if (wanted[i]) data[i] = load_chunk(&home.fetched[packet].packet.arguments[chunk]);
        }
#pragma unroll
        for (u32 i = 0; i < 3; i++) {
            u32 at = base + i * WARP + lane(), packet = at >> shift, chunk = at - (packet << shift);
            if (wanted[i]) jobs[(first + packet) % JOBS].arguments[chunk] = data[i];
        }
    }
}

// Whether every packet consumed so far has completed.
DEVICE bool idle() {
    bool idle = from_lane(0, !observe(home.crew_busy) && observe(home.retired) == home.issued);
    sync_warp();
    return idle;
}

// The words of a dispatch packet that come before its arguments and signal.
constexpr u32 SHAPE_WORDS = 10;

// Calls the crew back, from the gate if it waits there. Then nobody reads the stage until the
// fetcher has been to JOB_START once more.
DEVICE void recall_crew() {
    stages[0].admitted = false;
    if (ballot(home.last_shape[0])) barrier_vote(GATE, stages[0].gate, false);
    barrier_wait(JOB_START, CREW_THREADS + WARP);
}

// Sends the crew to the gate with the first packet. False if that is no dispatch for it.
DEVICE bool brief_crew(const Chip &chip) {
    const Packet &packet = home.fetched[0].packet;
    u32 groups;
    if (packet_type(packet) != DISPATCH || check(packet, chip, groups)) return false;
    u32 limit = groups == 1 ? CREW_THREADS : SMALL_DISPATCH;
    if (groups > limit || groups * team_threads(packet) > limit) return false;
    recall_crew();
    plan(stages[0].job.launch, packet, chip, groups, CREW_THREADS, 1, 0);
    sync_warp();
    const Launch &launch = stages[0].job.launch;
    stages[0].gate = min(launch.teams * launch.team_threads + WARP, CREW_THREADS) + WARP;
    stages[0].admitted = true;
    barrier_wait(JOB_START, CREW_THREADS + WARP);
    if (lane() < SHAPE_WORDS) home.last_shape[lane()] = packet.words[lane()];
    return true;
}

// Has the seat's own warps run and signal the first packet, the shortest way there is. The queue
// is idle. A launch of the same kernel and size as their last finds them waiting inside it.
DEVICE bool run_at_home(const Chip &chip) {
    const Packet &packet = home.fetched[0].packet;
    u32 word = lane() % 16, chunks = packet.kernel.argument_chunks;
    const u32x4 *arguments = packet.arguments;
    Signal *completion = packet.completion;
    bool timestamps = home.queue.timestamps;
    bool differs = (word < SHAPE_WORDS) & (packet.words[word] != home.last_shape[word]);
    if (ballot(differs | !packet.header | lacks_arguments(packet)) && !brief_crew(chip))
        return false;

    stages[0].job.launch.completion = completion;
    stages[0].job.launch.timestamps = timestamps;
    mention(home.crew_busy, true);
#pragma nounroll
    for (u32 chunk = lane(); chunk < chunks; chunk += WARP)
        stages[0].job.arguments[chunk] = load_chunk(&arguments[chunk]);
    if (timestamps) stages[0].started = nanoseconds();
    sync_warp();
    barrier_vote(GATE, stages[0].gate, true);
    return true;
}

// A system-scope fence waits for the polls in flight, and a poll sent right behind a signal reaches
// the host before it can have answered. Either costs a whole trip across the bus. So after a lone
// packet the fetcher holds back, for a short kernel's run and then for the host's reaction.
constexpr u32 SHORT_RUN = 12000, SLOWEST_REACTION = 2000; // in cycles
DEVICE void hold_back() {
    // The wait creeps down while the first poll finds the next packet, and jumps when only the
    // second does.
    u32 reaction = home.reaction, misses = home.misses;
    if (misses == 0) reaction -= min(reaction, 4);
    if (misses == 1) reaction = min(reaction + 96, SLOWEST_REACTION);
    sync_warp();
    home.reaction = reaction, home.misses = 0;
    for (u32 start = cycles(); ballot(observe(home.crew_busy));)
        if (ballot(cycles() - start > SHORT_RUN)) return;
    for (u32 start = cycles(); ballot(cycles() - start < reaction);) {}
}

DEVICE bool is_barrier(const Packet &packet) {
    return packet_type(packet) == BARRIER_AND || packet_type(packet) == BARRIER_OR;
}

// A barrier-OR of nothing waits for ever.
DEVICE bool must_wait(const Packet &packet) {
    u32 any = packet_type(packet) == BARRIER_OR;
#pragma unroll
    for (u32 word = 2; word < 12; word++) any |= packet.words[word];
    return any;
}

// Looks once at the signals that the first packet, a barrier, depends on.
DEVICE bool dependencies_met() {
    const Packet &packet = home.fetched[0].packet;
    if (packet.header & BARRIER_BIT && !idle()) return false;
    Signal *signal = lane() < 5 ? packet.dependencies[lane()] : nullptr;
    u32 met = ballot(signal && load_ordered_sys(&signal->value) == 0), all = ballot(signal);
    sync_warp();
    return packet_type(packet) == BARRIER_AND ? met == all : met != 0;
}

// Puts a share on the board for each worker that a packet needs. Until this point no worker looks.
DEVICE void deal(Board &board, u32 count, u32 shares, u32 first_share) {
    u32 job = (home.issued + lane()) % JOBS;
    // An old `after` must not fall half a wrap behind.
    bool ordered = own_packet().header & BARRIER_BIT || first_share - home.after > 1u << 30;
    u32 barriers = ballot(lane() < count && ordered), mine = barriers & first_lanes(lane() + 1);
    u32 after = from_lane(highest(mine | 1), first_share);
    if (!mine) after = home.after;
    if (lane() < count) {
        board.progress[job] = {shares, ~0ull, 0};
        home.pending[job] = {own_packet().completion, ordered};
    }
    if (barriers)
        while (observe(home.crew_busy)) {}
    sync_warp();
    fence_gpu();

    auto put = [&](u32 share, u32 after, u32 job) {
        u64 word = __builtin_bit_cast(u64, Share{after, job, lap_of(share)});
        store_relaxed_gpu(&board.shares[share % SHARES], word);
    };
    if (shares == 1) put(first_share, after, job);
    for (u32 wide = ballot(shares > 1); wide; wide &= wide - 1) {
        u32 from = lowest(wide), first = from_lane(from, first_share);
        u32 all = from_lane(from, shares);
        u32 its_after = from_lane(from, after), its_job = from_lane(from, job);
#pragma nounroll
        for (u32 share = lane(); share < all; share += WARP) put(first + share, its_after, its_job);
    }
    sync_warp();
    if (lane() == count - 1) {
        home.after = after;
        home.dealt = first_share + shares;
        announce(home.issued, home.issued + count);
    }
    sync_warp();
}

// Issues as many of the fetched packets to the workers as can go now, one for each lane.
DEVICE u32 issue(const Chip &chip, u32 count) {
    const Packet &packet = own_packet();
    u32 groups = 0;
    Fault fault = NO_FAULT;
    bool dispatch = packet_type(packet) == DISPATCH, waits = false;
    if (lane() < count) {
        fault = dispatch ? check(packet, chip, groups) : is_barrier(packet) ? NO_FAULT : BAD_TYPE;
        waits = !fault && (dispatch ? packet.kernel.stays_home : must_wait(packet));
    }
    if (lane() == 0 && fault) store_relaxed_sys(&chip.seats[block()].fault, (u32)fault);
    u32 stops = ballot(fault || waits);
    if (ballot(waits && !dispatch) & 1 && dependencies_met()) stops &= ~1u;
    count = min(count, lowest(stops));
    if (!count) return 0;
    sync_warp();

    Board &board = chip.boards[block()];
    dispatch &= lane() < count;
    u32 shares = dispatch ? min(groups, workers(chip)) : 0;
    u32 first_share = home.dealt + running_sum(shares) - shares;
    if (dispatch)
        plan(board.jobs[(home.issued + lane()) % JOBS].launch, packet, chip, groups, THREADS,
             shares, first_share);
    copy_arguments(board.jobs, home.issued, count, dispatch ? packet.kernel.argument_chunks : 0);
    deal(board, count, shares, first_share);
    return count;
}

// Waits until the board has room for a packet from each lane, and returns how many jobs it holds.
DEVICE u32 wait_for_room() {
    for (;; nap(100)) {
        u32 jobs = home.issued - from_lane(0, observe(home.retired));
        if (jobs <= JOBS - WARP) return jobs;
    }
}

// Runs the seat's queue until the order changes and all that was consumed has completed.
DEVICE void serve(const Chip &chip, u32 order) {
    const Seat &seat = chip.seats[block()];
    u32 consumed = home.freed, published = consumed;
    for (;;) {
        // A full board needs no more packets, and the retirer's fences are quicker without reads.
        u32 unretired = wait_for_room();
        bool was_idle = !unretired && idle();
        if (u32 doze = observe(home.doze)) nap(doze);
        u32 count = reached(consumed, published) ? 0 : min(published - consumed, WARP);
        u32 word = count ? fetch_published(seat, consumed, count) : poll(seat, consumed, count);
        published = from_lane(DOORBELL_LANE, word) + 1 - home.base;
        bool stopping = from_lane(ORDER_LANE, word) != order;
        sync_warp();
        if (count && !stopping) {
            bool alone = count == 1 || home.fetched[0].packet.kernel.stays_home;
            if (alone && (was_idle || idle()) && run_at_home(chip)) {
                if (reached(++consumed, published)) hold_back();
            } else {
                consumed += issue(chip, count);
            }
        }
        if (!count && lane() == 0) home.misses++;
        // The read index must not pass the write index, which a polled packet can be ahead of.
        u32 freeable = reached(published, consumed) ? consumed : published;
        sync_warp();
        if (lane() == 0 && freeable != home.freeable) announce(home.freeable, freeable);
        if (stopping && from_lane(0, observe(home.finished)) == consumed) return;
    }
}

// Any read of host memory can hold up another seat's fence, so a vacant seat seldom looks.
constexpr u32 VACANT_NAP = 200'000;

// Follows the host's orders until it is told to leave.
DEVICE void fetch(const Chip &chip) {
    Seat &seat = chip.seats[block()];
    for (u32 obeyed = LEAVE;;) {
        u32 order = from_lane(0, load_ordered_sys(&seat.order));
        if (order & LEAVE) break;
        if (order == obeyed) {
            nap(VACANT_NAP);
            continue;
        }
        obeyed = order;
        if (lane() == 0) {
            store_relaxed_sys(&seat.clock, nanoseconds());
            store_ordered_sys(&seat.obeyed, order);
            if (order & SERVE) {
                home.queue = seat.queue;
                home.read_index = load_relaxed_sys(&seat.read_index);
                home.base = home.read_index - home.freed;
            }
        }
        sync_warp();
        if (order & SERVE) serve(chip, order);
    }
    recall_crew();
    if (lane() == 0) {
        stages[0].job.launch.kernel = NO_KERNEL;
        announce(home.leaving, true);
        add_gpu(&chip.boards[0].departures, 1);
    }
    sync_warp();
    barrier_wait(JOB_START, CREW_THREADS + WARP);
}
