// The memory that the parts of the processor share with the host and with each other.
// src/layout.rs holds the host's side of it.
#pragma once
#include "ptx.h"

constexpr u32 THREADS = 1024;
constexpr u32 MAX_ARGUMENT_BYTES = 4096;
// Dispatches of one queue that may be fetched and unfinished.
constexpr u32 JOBS = 256;
constexpr u32 MAX_BLOCKS = 512, SHARES = JOBS * MAX_BLOCKS;

// Hardware barriers. Between the first two, threads find their place in a job that may not run
// yet. The rest go to the workgroups that a block runs side by side.
enum : u32 { JOB_START, GATE, JOB_END, FIRST_GROUP_BARRIER, BARRIERS = 16 };

// ---- Host memory ----

enum : u32 { INVALID = 1, DISPATCH = 2, BARRIER_AND = 3, BARRIER_OR = 5, BARRIER_BIT = 1 << 8 };

// What every word of a free slot holds. As a header it is INVALID.
constexpr u32 POISON = 0xA5C30000 | INVALID;

struct Signal {
    u64 kind, value, mailbox, event, start, end;
};

// Not an address: all that the fetcher needs to know of a kernel.
struct KernelObject {
    u32 index : 16, argument_chunks : 9, synchronises : 1, stays_home : 1, : 5;
    u32 group_chunks : 16, magic : 16;
};
constexpr u32 KERNEL_MAGIC = 0xA91C;

union alignas(16) Packet {
    u32 words[16];
    u32x4 chunks[4];
    struct {
        unsigned short header, dimensions, workgroup[4];
        u32 grid[3], private_bytes, group_bytes;
        KernelObject kernel;
        const u32x4 *arguments;
        u64 reserved;
        Signal *completion;
    };
    struct {
        u64 first_word;
        Signal *dependencies[5];
    };
};
static_assert(sizeof(Packet) == 64);

// The host changes a seat's order to attach or detach a queue or to end the processor.
enum : u32 { SERVE = 1, LEAVE = 2 };
enum Fault : u32 { NO_FAULT, BAD_TYPE, BAD_KERNEL, BAD_SIZE, BAD_GROUP_MEMORY, BAD_ARGUMENTS };

struct Queue {
    Packet *ring;
    // Signals known to hold 1 whenever a packet names them, which saves reading them.
    Signal *pool, *pool_end;
    u32 capacity, timestamps;
};

// A queue's place at the processor. Each part has its own cache line and one writer.
struct Seat {
    alignas(128) u64 doorbell;
    u32 order;
    alignas(128) Queue queue;
    alignas(128) u64 write_index;
    alignas(128) u64 read_index;
    alignas(128) u64 finished; // every packet before this has completed
    u64 clock;                 // when `obeyed` was written
    u32 obeyed, fault;
};
static_assert(sizeof(Seat) == 640);

// ---- Device memory ----

// A dispatch, worked out for the blocks that run it. workgroups.ptx and src/ptx/rewrite.rs know
// its offsets.
struct alignas(16) Launch {
    u32 size[3], kernel;
    u32 groups[3], total_groups;
    u32 grid[3], stride; // the step from one workgroup of a team to its next
    u32 dimensions, dynamic_bytes, team_threads, linear;
    u32 teams, group_bytes, shares, first_share;
    u32 argument_chunks, timestamps;
    Signal *completion;
};
static_assert(sizeof(Launch) == 96);
constexpr u32 NO_KERNEL = ~0u;

struct alignas(128) Job {
    Launch launch;
    u32x4 arguments[MAX_ARGUMENT_BYTES / 16];
};

struct alignas(32) Progress {
    u32 shares_left;
    u64 start, end;
};

// A queue's work on its way to the workers. A job is cut into shares, at most one for each worker,
// and the queue's shares go to the workers in rotation.
struct Board {
    alignas(256) u32 shares_done;
    // These two are for all seats, and only the first board's are used.
    alignas(256) u32 departures;
    alignas(256) u32 last_activity; // in nanoseconds
    alignas(256) Progress progress[JOBS];
    Job jobs[JOBS];
    u64 shares[SHARES];
};
static_assert(sizeof(Board) == 2138880);

// A share is one word, so that a worker cannot see half of it.
struct Share {
    u32 after; // what `shares_done` must reach first
    u32 job : 8, lap : 24;
};
DEVICE u32 lap_of(u32 share) { return share / SHARES + 1; }

struct Chip {
    Seat *seats;
    Board *boards;
    u32 seat_count, group_bytes;
};

DEVICE u32 workers(const Chip &chip) { return blocks() - chip.seat_count; }

// ---- Shared memory ----

// Rows are padded so that each lane can read its own without a bank conflict.
struct Fetched {
    Packet packet;
    u32x4 padding;
};

struct Pending {
    Signal *completion;
    u32 ordered;
};

// What the warps of a seat's block tell each other. Counters wrap.
struct Home {
    Queue queue;
    u64 read_index;
    u32 base;               // turns a count of packets into an index of the present queue
    u32 freeable;           // packets, from the fetcher
    u32 freed, finished;    // packets, from the retirer
    u32 issued, retired;    // jobs
    u32 crew_busy, leaving;
    u32 doze;               // nanoseconds between polls, from the retirer
    u32 dealt, after;       // shares, private to the fetcher
    u32 reaction, misses;   // see hold_back
    u32 last_shape[16];     // of the launch that the crew waits in; zero if it does not
    Fetched fetched[WARP];
    Pending pending[JOBS];
};

// A job that the block is to run, and what goes with it.
struct Stage {
    Job job;
    u32 *shares_done;
    Progress *progress;
    u32 seat, rank, after;
    u32 gate;     // how many threads meet there: the teams, its keeper and a crew's finisher
    u32 admitted; // whether the gate let it run
    u64 started;
};

// A worker runs one while its scout fills the other. A seat's crew uses only the first.
SHARED Stage stages[2];
SHARED Home home;
extern SHARED __attribute__((aligned(128))) char group_memory[];

// In a seat's block, all warps but the fetcher and the retirer.
constexpr u32 CREW_THREADS = THREADS - 2 * WARP;

DEVICE Packet *slot_of(u32 packet) {
    return &home.queue.ring[(home.base + packet) & (home.queue.capacity - 1)];
}
