// The copies and fills of a graph: see src/graph/transfer.rs. Ranges have any alignment, so each is
// split into the widest aligned units that it allows, and single bytes before and after them.
#include "aql.h"

#define WORKGROUP 256

typedef unsigned char u8;
typedef u32 u128 __attribute__((ext_vector_type(4)));

struct split {
    u64 head, units, tail;
};

__attribute__((always_inline)) static inline struct split split(const u8 *to, u64 bytes, u64 unit) {
    u64 head = -(u64)to % unit;
    if (head > bytes) head = bytes;
    return (struct split){head, (bytes - head) / unit, (bytes - head) % unit};
}

#define COPY_IN(type)                                                          \
    {                                                                          \
        struct split parts = split(to, bytes, sizeof(type));                   \
        for (u64 i = id; i < parts.units; i += (u64)workgroups * WORKGROUP)    \
            ((type *)(to + parts.head))[i] = ((const type *)(from + parts.head))[i]; \
        if (id < parts.head) to[id] = from[id];                                \
        if (id < parts.tail) to[bytes - 1 - id] = from[bytes - 1 - id];        \
    }

AQL_KERNEL(copy, u8 *to, const u8 *from, u64 bytes, u32 workgroups) {
    u64 id = aql_group_id(0) * WORKGROUP + aql_local_id(0), apart = (u64)to ^ (u64)from;
    if (apart % sizeof(u128) == 0) COPY_IN(u128)
    else if (apart % sizeof(u32) == 0) COPY_IN(u32)
    else COPY_IN(u8)
}

// Byte `i` of the range becomes byte `i % 4` of the pattern.
AQL_KERNEL(fill, u8 *to, u32 pattern, u64 bytes, u32 workgroups) {
    u64 id = aql_group_id(0) * WORKGROUP + aql_local_id(0), twice = (u64)pattern << 32 | pattern;
    struct split parts = split(to, bytes, sizeof(u128));
    u128 unit = (u32)(twice >> parts.head % 4 * 8);
    for (u64 i = id; i < parts.units; i += (u64)workgroups * WORKGROUP) ((u128 *)(to + parts.head))[i] = unit;
    if (id < parts.head) to[id] = pattern >> id % 4 * 8;
    if (id < parts.tail) to[bytes - 1 - id] = pattern >> (bytes - 1 - id) % 4 * 8;
}
