// The warps that run kernels: all of a worker block, and the crew of a seat's block.
#pragma once
#include "retire.h"
#include "scout.h"

// The warp that reports a job done. Small jobs leave it free, so it is ready the moment they end.
constexpr u32 FINISHER = CREW_THREADS / WARP - 1;

// Runs a team thread's part of the block's share, if the gate lets it. `gate` is the number of
// threads that meet there, or 0 for the scout, which has been already.
DEVICE void run(const Launch &launch, u32 rank, u32 gate) {
    u32 team = 0, item = thread();
    if (item >= launch.team_threads) {
        team = small_quotient(item, launch.team_threads);
        item -= team * launch.team_threads;
    }
    u32 group = team * launch.shares + rank;
    if (group >= launch.total_groups) {
        if (gate) barrier_vote(GATE, gate, false);
        return;
    }

    u32 x = item, y = 0, z = 0;
    if (item >= launch.size[0]) {
        u32 row = small_quotient(item, launch.size[0]);
        z = small_quotient(row, launch.size[1]);
        y = row - z * launch.size[1];
        // Threads that only fill up the last warp lie outside every grid.
        x = z < launch.size[2] ? item - row * launch.size[0] : ~0u;
    }
    // The host puts the loaded kernels in place of the comment, each inside workgroups.ptx.
    asm volatile("{\n"
                 ".reg .b32 %%aql_job, %%aql_kernel, %%aql_next, %%aql_tid_x, %%aql_tid_yz;\n"
                 ".reg .b32 %%aql_group, %%aql_barrier, %%aql_gate;\n"
                 "mov.b32 %%aql_job, %0;\n"
                 "mov.b32 %%aql_kernel, %1;\n"
                 "mov.b32 %%aql_next, %2;\n"
                 "mov.b32 %%aql_tid_x, %3;\n"
                 "mov.b32 %%aql_tid_yz, %4;\n"
                 "mov.b32 %%aql_group, %5;\n"
                 "mov.b32 %%aql_barrier, %6;\n"
                 "mov.b32 %%aql_gate, %7;\n"
                 "// AQL_KERNELS\n"
                 "}"
                 :: "r"(shared_address(&launch)), "r"(launch.kernel), "r"(group), "r"(x),
                    "r"(y | z << 16), "r"(shared_address(group_memory) + team * launch.group_bytes),
                    "r"(FIRST_GROUP_BARRIER + team), "r"(gate)
                 : "memory");
}

// The release that makes a share's writes visible to whoever sees it counted.
DEVICE void finish_share(Stage &stage) {
    Progress *progress = stage.progress;
    // The shuffle keeps this before the barrier, where the next job does not wait for it.
    u32 me = from_lane(lane(), lane());
    bool timestamps = ballot(stage.job.launch.timestamps);
    u32 *counter = me ? &progress->shares_left : stage.shares_done;
    barrier_wait(JOB_END, THREADS);
    if (timestamps && observe(stage.admitted)) {
        min_gpu(&progress->start, stage.started);
        max_gpu(&progress->end, nanoseconds());
    }
    u32 admitted = stage.admitted;
    fence_gpu();
    if (me < 2) add_gpu(counter, me ? -admitted : admitted);
}

DEVICE void finish_at_home(Stage &stage, u32 threads) {
    Signal *signal = stage.job.launch.completion;
    bool timestamps = stage.job.launch.timestamps, pooled = in_pool(signal);
    bool leads = stage.admitted && lane() == 0;
    barrier_wait(JOB_END, threads);
    if (!leads) return;
    if (signal) {
        if (timestamps) stamp(signal, stage.started, nanoseconds());
        fence_sys();
        complete(signal, pooled);
    }
    announce(home.crew_busy, false);
}

DEVICE void work(const Chip &chip) {
    // The shuffle keeps the assembler from working this out again after each kernel.
    bool at_home = from_lane(0, block() < chip.seat_count), repeats = false;
    bool scouts = warp() == THREADS / WARP - 1, finishes = warp() == FINISHER;
    // Kept as a number, which is the only register of this loop that a kernel has to leave alone.
    u32 address = shared_address(&stages[0]);
    for (;;) {
        Stage &stage = *(Stage *)(__attribute__((address_space(3))) Stage *)(u64)address;
        const Launch &launch = stage.job.launch;
        if (scouts) find_share(chip, stage);
        sync_warp();
        if (at_home && !repeats) barrier_wait(JOB_START, CREW_THREADS + WARP); // see recall_crew
        if (!repeats) barrier_wait(JOB_START, at_home ? CREW_THREADS + WARP : THREADS);
        if (launch.kernel == NO_KERNEL) return;

        // Spare warps keep away from the gate, where they would slow the others' start.
        bool in_team = ballot(thread() < launch.teams * launch.team_threads);
        if ((!scouts || admit(chip, stage)) && in_team)
            run(launch, at_home ? 0 : stage.rank, scouts ? 0 : stage.gate);
        if (!at_home) {
            finishes ? finish_share(stage) : barrier_arrive(JOB_END, THREADS);
            address ^= shared_address(&stages[0]) ^ shared_address(&stages[1]);
        } else if (in_team || finishes) {
            u32 gate = stage.gate;
            if (!in_team) barrier_vote(GATE, gate, false);
            // The crew expects its last launch again, and goes straight back to the gate.
            repeats = ballot(stage.admitted);
            finishes ? finish_at_home(stage, gate - WARP) : barrier_arrive(JOB_END, gate - WARP);
        }
    }
}
