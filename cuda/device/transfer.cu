// Copy and fill as ordinary kernels of one workgroup, which go through a queue like any other.
#include "layout.h"

DEVICE u32 item() { return __nvvm_read_ptx_sreg_tid_x(); }

// How many bytes at the start come before the first aligned unit.
template <typename Unit> DEVICE u32 head(char *to, u64 bytes) {
    u32 head = -(u64)to % sizeof(Unit);
    return head < bytes ? head : bytes;
}

template <typename Unit> DEVICE void copy_in(char *to, const char *from, u64 bytes) {
    u32 start = head<Unit>(to, bytes), tail = (bytes - start) % sizeof(Unit), i = item();
    if (i < start) to[i] = from[i];
    if (i < tail) to[bytes - 1 - i] = from[bytes - 1 - i];

    constexpr u32 STEP = CREW_THREADS;
    Unit *target = (Unit *)(to + start) + i, *end = (Unit *)(to + bytes - tail);
    const Unit *source = (const Unit *)(from + start) + i;
    // Several units at a time: it takes tens of kilobytes in flight to fill PCIe.
#pragma nounroll
    for (; target + 2 * STEP < end; target += 3 * STEP, source += 3 * STEP) {
        Unit a = source[0], b = source[STEP], c = source[2 * STEP];
        target[0] = a, target[STEP] = b, target[2 * STEP] = c;
    }
#pragma nounroll
    for (; target < end; target += STEP, source += STEP) *target = *source;
}

extern "C" __attribute__((global)) void copy(char *to, const char *from, u64 bytes) {
    if ((to - from) % 16 == 0) copy_in<u32x4>(to, from, bytes);
    else if ((to - from) % 4 == 0) copy_in<u32>(to, from, bytes);
    else copy_in<char>(to, from, bytes);
}

extern "C" __attribute__((global)) void fill(char *to, u64 pattern, u64 bytes) {
    u32 start = head<u32x4>(to, bytes), tail = (bytes - start) % 16, i = item();
    auto set = [&](char *byte) { *byte = (u32)pattern >> (u64)byte % 4 * 8; };
    if (i < start) set(to + i);
    if (i < tail) set(to + bytes - 1 - i);
#pragma nounroll
    for (u64 at = i; at < (bytes - start) / 16; at += CREW_THREADS)
        ((u32x4 *)(to + start))[at] = (u32)pattern;
}
