// The memory that the resident block shares with the host, and that its warps share.
// src/resident/layout.rs has the host's side, and src/ptx/limits.rs the limits.
#pragma once
#include "ptx.h"

// A launch must fit all of these at once, since all its workgroups run together.
constexpr u32 THREADS = 1024;
constexpr u32 GROUP_BYTES = 32 << 10, GROUP_ALIGN = 1024;
constexpr u32 GROUP_BARRIERS = 15; // the hardware's 16, less the block's own
constexpr u32 ARGUMENT_CHUNKS = 16;

// ---- Host memory ----

enum : u32 { INVALID = 1, DISPATCH = 2, BARRIER_AND = 3, BARRIER_OR = 5, BARRIER_BIT = 1 << 8 };

// What every word of a free slot holds. As a header it is INVALID.
constexpr u32 POISON = 0xA5C30000 | INVALID;

struct Signal {
    u64 kind, value, mailbox, event, start, end;
};

union alignas(16) Packet {
    u32 words[16];
    u32x4 chunks[4];
    struct {
        u16 header, dimensions, workgroup[4];
        u32 grid[3], private_bytes, group_bytes;
        u64 kernel;
        const u32x4 *arguments;
        u64 options;
        Signal *completion;
    };
    struct {
        u64 first_word;
        Signal *dependencies[5];
    };
};
static_assert(sizeof(Packet) == 64);

// Each index has its own cache line and one writer.
struct Indices {
    alignas(128) u64 doorbell;
    u32 leave; // set by the host to send the block away
    alignas(128) u64 write_index;
    alignas(128) u64 read_index;
};
static_assert(sizeof(Indices) == 384);

// The block's one parameter.
struct Queue {
    Indices *indices;
    Packet *ring;
    // Signals known to hold 1 whenever a packet names them, which saves reading them.
    Signal *pool, *pool_end;
    u64 first_packet;
    u32 capacity, timestamps;
    // In nanoseconds: how long the block stays after a packet, and how long at most.
    u32 idle_time, longest_stay;
};
static_assert(sizeof(Queue) == 56);

// ---- Shared memory ----

enum Kind : u32 {
    REFUSED, // left for the host to deal with
    WAIT,    // a barrier packet
    TINY,    // a dispatch that needs one warp and nothing else
    WIDE,    // any other dispatch
};

// What a packet takes to run.
struct alignas(16) Plan {
    Kind kind;
    u32 kernel;       // its number among those that are linked in
    u32 team_threads; // a workgroup, rounded up to whole warps
    u32 team_bytes;
    u32 groups[3], threads;
};

// A fetched packet. Kernels read it in place: src/ptx/paste.rs knows the offsets.
struct Job {
    Packet packet;
    Plan plan;
    u32x4 arguments[ARGUMENT_CHUNKS];
};
static_assert(sizeof(Job) == 352);

// As many as the block can fetch with one load from each thread.
constexpr u32 JOBS = THREADS / ARGUMENT_CHUNKS;

SHARED Job jobs[JOBS];
// GROUP_BYTES, after up to GROUP_ALIGN of padding.
extern SHARED __attribute__((aligned(16))) char group_memory[];

DEVICE u32 packet_type(const Packet &packet) { return packet.header & 0xFF; }

DEVICE Packet &slot_of(const Queue &queue, u32 index) {
    return queue.ring[index & (queue.capacity - 1)];
}
