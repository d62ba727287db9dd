// One packet: checking it, running it and completing its signal.
#pragma once
#include "layout.h"

// What the host says of a kernel that it has linked in. All zero for any other.
struct Linked {
    u32 number : 24, argument_chunks : 7, synchronises : 1;
    // Its own group memory: as the packet counts it, and as it is laid out here.
    u32 counted_bytes : 16, own_bytes : 16;
};

DEVICE Linked look_up(u64 kernel) {
    u64 linked;
    // The host puts a comparison for each kernel in place of the comment.
    asm("{\n"
        ".reg .b64 %%aql_object, %%aql_linked;\n"
        ".reg .pred %%aql_found;\n"
        "mov.b64 %%aql_object, %1;\n"
        "mov.b64 %%aql_linked, 0;\n"
        "// AQL_LOOK_UP\n"
        "mov.b64 %0, %%aql_linked;\n"
        "}"
        : "=l"(linked) : "l"(kernel));
    return __builtin_bit_cast(Linked, linked);
}

// Must agree with `Needs::check` in src/ptx/limits.rs, which gives the reason for a refusal.
DEVICE Plan plan_dispatch(const Packet &packet, Linked linked) {
    u32 x = packet.workgroup[0], y = packet.workgroup[1], z = packet.workgroup[2];
    u32 width = packet.grid[0], height = packet.grid[1], depth = packet.grid[2];
    u32 team_threads = (x * y * z + WARP - 1) & -WARP, groups = 1;
    Plan plan = {REFUSED, linked.number, team_threads, 0, {1, 1, 1}, team_threads};
    // Zero wraps round. Sizes that pass cannot overflow below.
    u32 largest = max(max(max(x - 1, y - 1), max(z - 1, width - 1)), max(height - 1, depth - 1));
    if ((largest >= THREADS) | (team_threads > THREADS) | (packet.options != 0)) return plan;
    if ((width > x) | (height > y) | (depth > z)) {
        plan.groups[0] = small_quotient(width - 1, x) + 1;
        plan.groups[1] = small_quotient(height - 1, y) + 1;
        plan.groups[2] = small_quotient(depth - 1, z) + 1;
        groups = min(plan.groups[0] * plan.groups[1] * plan.groups[2], THREADS);
        plan.threads = groups * team_threads;
    }
    if (!(packet.group_bytes | linked.own_bytes | linked.synchronises) & (plan.threads == WARP)) {
        plan.kind = TINY;
        return plan;
    }
    u32 added = packet.group_bytes - min(packet.group_bytes, linked.counted_bytes);
    plan.team_bytes = (min(added, 2 * GROUP_BYTES) + linked.own_bytes + GROUP_ALIGN - 1) & -GROUP_ALIGN;
    bool fits = plan.threads <= THREADS && groups * plan.team_bytes <= GROUP_BYTES &&
                (!linked.synchronises || groups <= GROUP_BARRIERS);
    if (fits) plan.kind = WIDE;
    return plan;
}

// Fills in the rest of a job that has its packet. Called by one thread for each chunk of arguments.
DEVICE Kind prepare(Job &job, u32 chunk) {
    const Packet &packet = job.packet;
    u32 type = packet_type(packet);
    Linked linked = look_up(packet.kernel);
    u64 address = (u64)packet.arguments;
    bool has_arguments = !linked.argument_chunks | ((address != 0) & (address % 16 == 0));
    bool known = (type == DISPATCH) & (linked.number != 0) & has_arguments;
    // Asked for first, so that the plan is made while they cross the bus.
    u32x4 arguments = {};
    if (known && chunk < linked.argument_chunks) arguments = load_chunk(&packet.arguments[chunk]);
    Plan plan = plan_dispatch(packet, linked);
    if (!known) plan.kind = type == BARRIER_AND || type == BARRIER_OR ? WAIT : REFUSED;
    if (chunk == 0) job.plan = plan;
    job.arguments[chunk] = arguments;
    return plan.kind;
}

// Looks once at the signals that a barrier packet depends on. A barrier-OR of none is never ready.
DEVICE bool is_ready(const Packet &packet) {
    Signal *signal = lane() < 5 ? packet.dependencies[lane()] : nullptr;
    u32 met = ballot(signal && load_acquire(&signal->value) == 0), all = ballot(signal);
    sync_warp();
    return packet_type(packet) == BARRIER_AND ? met == all : met != 0;
}

// Runs the kernel as thread `item` of the job. Each workgroup is a team of whole warps.
DEVICE void run(const Job &job, u32 item) {
    const Packet &packet = job.packet;
    const Plan &plan = job.plan;
    u32 team = 0, group[3] = {};
    if (item >= plan.team_threads) {
        team = small_quotient(item, plan.team_threads);
        item -= team * plan.team_threads;
        u32 row = small_quotient(team, plan.groups[0]);
        group[0] = team - row * plan.groups[0];
        group[2] = small_quotient(row, plan.groups[1]);
        group[1] = row - group[2] * plan.groups[1];
    }
    u32 x = item, y = 0, z = 0;
    if ((packet.workgroup[1] | packet.workgroup[2]) != 1) {
        u32 row = small_quotient(item, packet.workgroup[0]);
        x = item - row * packet.workgroup[0];
        z = small_quotient(row, packet.workgroup[1]);
        y = row - z * packet.workgroup[1];
    }
    // Threads that only fill up the last warp are outside too.
    u32 inside = (x < packet.workgroup[0]) & (z < packet.workgroup[2]) &
                 (group[0] * packet.workgroup[0] + x < packet.grid[0]) &
                 (group[1] * packet.workgroup[1] + y < packet.grid[1]) &
                 (group[2] * packet.workgroup[2] + z < packet.grid[2]);
    u32 memory = (shared_address(group_memory) + GROUP_ALIGN - 1) & -GROUP_ALIGN;
    // The host puts the linked kernels in place of the comment.
    asm volatile("{\n"
                 ".reg .b32 %%aql_job, %%aql_kernel, %%aql_inside, %%aql_memory, %%aql_barrier;\n"
                 ".reg .b32 %%aql_tid_x, %%aql_tid_y, %%aql_tid_z;\n"
                 ".reg .b32 %%aql_ctaid_x, %%aql_ctaid_y, %%aql_ctaid_z;\n"
                 "mov.b32 %%aql_job, %0;\n"
                 "mov.b32 %%aql_kernel, %1;\n"
                 "mov.b32 %%aql_inside, %2;\n"
                 "mov.b32 %%aql_memory, %3;\n"
                 "mov.b32 %%aql_barrier, %4;\n"
                 "mov.b32 %%aql_tid_x, %5;\n"
                 "mov.b32 %%aql_tid_y, %6;\n"
                 "mov.b32 %%aql_tid_z, %7;\n"
                 "mov.b32 %%aql_ctaid_x, %8;\n"
                 "mov.b32 %%aql_ctaid_y, %9;\n"
                 "mov.b32 %%aql_ctaid_z, %10;\n"
                 "// AQL_KERNELS\n"
                 "}"
                 :: "r"(shared_address(&job)), "r"(plan.kernel), "r"(inside),
                    "r"(memory + team * plan.team_bytes), "r"(1 + team), "r"(x), "r"(y), "r"(z),
                    "r"(group[0]), "r"(group[1]), "r"(group[2])
                 : "memory");
    sync_warp();
}

// Called by one thread, after all of the job's have ended.
DEVICE void complete(const Queue &queue, Signal *signal, u64 started) {
    if (!signal) return;
    if (queue.timestamps) store(&signal->start, started), store(&signal->end, nanoseconds());
    fence();
    if (signal >= queue.pool && signal < queue.pool_end)
        store(&signal->value, 0);
    else
        decrement(&signal->value);
}
