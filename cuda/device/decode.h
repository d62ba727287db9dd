// From a dispatch packet to a job.
#pragma once
#include "layout.h"

DEVICE u32 packet_type(const Packet &packet) { return packet.header & 0xFF; }

DEVICE u32 groups_along(u32 grid, u32 size) { return grid <= size ? 1 : (grid - 1) / size + 1; }

DEVICE u32 group_bytes(const Packet &packet) {
    return max(packet.group_bytes, packet.kernel.group_chunks * 16);
}

DEVICE u32 team_threads(const Packet &packet) {
    return (packet.workgroup[0] * packet.workgroup[1] * packet.workgroup[2] + WARP - 1) & -WARP;
}

DEVICE u64 total_groups(const Packet &packet) {
    u64 plane = (u64)groups_along(packet.grid[0], packet.workgroup[0]) *
                groups_along(packet.grid[1], packet.workgroup[1]);
    return plane >> 31 ? plane : plane * groups_along(packet.grid[2], packet.workgroup[2]);
}

DEVICE bool lacks_arguments(const Packet &packet) {
    u64 address = (u64)packet.arguments;
    return (packet.kernel.argument_chunks != 0) & ((address == 0) | (address % 16 != 0));
}

// Why a dispatch cannot run. If it can, `groups` is the number of its workgroups.
DEVICE Fault check(const Packet &packet, const Chip &chip, u32 &groups) {
    u64 items = (u64)((u32)packet.workgroup[0] * packet.workgroup[1]) * packet.workgroup[2];
    if (packet.kernel.magic != KERNEL_MAGIC ||
        packet.kernel.argument_chunks > MAX_ARGUMENT_BYTES / 16)
        return BAD_KERNEL;
    if (items - 1 >= THREADS || !packet.grid[0] || !packet.grid[1] || !packet.grid[2])
        return BAD_SIZE;
    if (group_bytes(packet) > chip.group_bytes) return BAD_GROUP_MEMORY;
    if (lacks_arguments(packet)) return BAD_ARGUMENTS;
    u64 total = total_groups(packet);
    groups = total;
    return total >> 31 ? BAD_SIZE : NO_FAULT;
}

// Lays a checked dispatch out over `shares` blocks of `threads` threads. Each block splits into
// teams of whole warps, and a team runs one workgroup after another.
DEVICE void plan(Launch &launch, const Packet &packet, const Chip &chip, u32 groups, u32 threads,
                 u32 shares, u32 first_share) {
    u32 bytes = (group_bytes(packet) + 127) & -128, teams = 1;
    if (groups > shares) {
        teams = small_quotient(threads, team_threads(packet));
        if (packet.kernel.synchronises) teams = min(teams, BARRIERS - FIRST_GROUP_BARRIER);
        if (bytes) teams = min(teams, small_quotient(chip.group_bytes, bytes));
    }
    u32 x = packet.workgroup[0], y = packet.workgroup[1], z = packet.workgroup[2];
    u32 linear = (y | z | packet.grid[1] | packet.grid[2]) == 1;
    u32x4 *chunks = (u32x4 *)&launch;
    chunks[0] = {x, y, z, packet.kernel.index};
    chunks[1] = linear ? u32x4{groups, 1, 1, groups}
                       : u32x4{groups_along(packet.grid[0], x), groups_along(packet.grid[1], y),
                               groups_along(packet.grid[2], z), groups};
    chunks[2] = {packet.grid[0], packet.grid[1], packet.grid[2], teams * shares};
    chunks[3] = {packet.dimensions & 3u, group_bytes(packet) - packet.kernel.group_chunks * 16,
                 team_threads(packet), linear};
    chunks[4] = {teams, bytes, shares, first_share};
    chunks[5] = {packet.kernel.argument_chunks, home.queue.timestamps, packet.words[14],
                 packet.words[15]};
}
