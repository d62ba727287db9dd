// Each workgroup counts itself in the launch's record, and waits for all the others.
#include "mini_hip.h"
struct Record {
    char unused[32];
    unsigned arrived, spare, workgroups;
};
extern "C" __global__ void meet(unsigned *out) {
    Record *record = ((Record *const *)__builtin_amdgcn_implicitarg_ptr())[11];
    volatile unsigned kept[WORDS];
    kept[block_id() % WORDS] = block_id();
    if (thread_id() != 0) return;
    __atomic_fetch_add(&record->arrived, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(&record->arrived, __ATOMIC_RELAXED) != record->workgroups) __builtin_amdgcn_s_sleep(1);
    out[block_id()] = record->workgroups + kept[block_id() % WORDS];
}
