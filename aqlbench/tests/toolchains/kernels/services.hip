// HIP that calls on the host.
#include <hip/hip_runtime.h>

#include <cassert>

__device__ unsigned global_id() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void checked(int *out, unsigned limit) {
    assert(global_id() < limit);
    out[global_id()] = global_id() + 1;
}

extern "C" __global__ void greet() {
    unsigned i = global_id();
    if (i % 25 == 0) printf("item %3u %s %+.2f %#x %lld %c%%\n", i, i % 2 ? "odd" : "even", i / 8.0, i + 1, -(1LL << 40), 'a' + i / 25);
}

struct Node {
    Node *next;
    unsigned value;
};

// Each work-item builds a list on the heap, and sums it as it frees it.
extern "C" __global__ void lists(unsigned *out) {
    Node *head = nullptr;
    for (unsigned i = 0; i <= global_id() % 3; i++) head = new Node{head, global_id() + i};
    unsigned total = 0;
    while (Node *node = head) {
        total += node->value;
        head = node->next;
        delete node;
    }
    out[global_id()] = total;
}

// Too large for the device library's slabs, so the host is asked for it.
extern "C" __global__ void large_block(unsigned *out, unsigned words) {
    volatile unsigned *block = static_cast<unsigned *>(malloc(4 * words));
    block[0] = 40;
    block[words - 1] = 2;
    *out = block[0] + block[words - 1];
    free(const_cast<unsigned *>(block));
}
