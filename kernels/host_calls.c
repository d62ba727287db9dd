// Kernels that call the host as AMD's device library does, for one work-item on an AMD GPU.
// src/lib.rs says how to launch each.
#include "aql.h"

struct header {
    u64 next, active_lanes;
    u32 service, waiting;
};

struct signal {
    u64 kind, value;
    u64 *mailbox;
    u32 event_id;
};

struct buffer {
    struct header *headers;
    u64 (*payloads)[64][8];
    struct signal *signal;
    u64 free_stack, ready_stack, index_mask;
};

#define INLINE __attribute__((always_inline)) static inline

INLINE void push(struct buffer *buffer, u64 *stack, u64 entry) {
    u64 top = __atomic_load_n(stack, __ATOMIC_RELAXED);
    do buffer->headers[entry & buffer->index_mask].next = top;
    while (!__atomic_compare_exchange_n(stack, &top, entry, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED));
}

INLINE u64 pop(struct buffer *buffer, u64 *stack) {
    u64 top = __atomic_load_n(stack, __ATOMIC_ACQUIRE), next;
    do next = __atomic_load_n(&buffer->headers[top & buffer->index_mask].next, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(stack, &top, next, false, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE));
    return top;
}

// Sends `first` and up to seven more words, and returns the answer.
INLINE u64 call(u32 service, u64 first, const u64 *more, u32 count) {
    struct buffer *buffer = (struct buffer *)AQL_READ(u64, __builtin_amdgcn_implicitarg_ptr(), 80);
    u64 entry = pop(buffer, &buffer->free_stack), index = entry & buffer->index_mask;
    struct header *header = &buffer->headers[index];
    u64 *words = buffer->payloads[index][0];
    words[0] = first;
    for (u32 i = 0; i < count; i++) words[1 + i] = more[i];
    header->active_lanes = 1, header->service = service, header->waiting = 1;
    push(buffer, &buffer->ready_stack, entry);

    struct signal *signal = buffer->signal;
    __atomic_fetch_add(&signal->value, 1, __ATOMIC_RELEASE);
    __atomic_store_n(signal->mailbox, signal->event_id, __ATOMIC_RELEASE);
    __builtin_amdgcn_s_sendmsg(1, __builtin_amdgcn_readfirstlane(signal->event_id));

    while (aql_load_acquire(&header->waiting) & 1) __builtin_amdgcn_s_sleep(1);
    u64 answer = words[0];
    push(buffer, &buffer->free_stack, entry + buffer->index_mask + 1);
    return answer;
}

AQL_KERNEL(host_call, u64 *words, u32 service) { words[0] = call(service, words[0], words + 1, 1); }

AQL_KERNEL(print, const u64 *message, u64 *result, u32 length, u32 then_trap) {
    enum { PRINTF = 2, BEGINS = 1, ENDS = 2, PIECE = 7 };
    u64 descriptor = BEGINS;
    for (u32 sent = 0; sent < length; sent += PIECE) {
        u32 count = length - sent < PIECE ? length - sent : PIECE;
        descriptor = (descriptor & ~0xE0ull) | count << 5 | (sent + count == length ? ENDS : 0);
        descriptor = call(PRINTF, descriptor, message + sent, count);
    }
    *result = descriptor;
    if (then_trap) aql_trap();
}
