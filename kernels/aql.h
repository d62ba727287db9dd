// What a kernel written in plain C needs from its GPU, with no device library.
//
//   AQL_KERNEL(name, parameters...) { }    a kernel
//   AQL_GLOBAL type name = value;          a device global that the host can find by name
//   AQL_GROUP(type, name, count);          an array in group memory, uninitialised
//   AQL_DYNAMIC_GROUP(type, name);         the group memory that the launch added, as an array
//
//   aql_local_id(d), aql_group_id(d)       place in the workgroup and of the workgroup; d is 0, 1 or 2
//   aql_global_id(d)                       place in the grid
//   aql_group_size(d), aql_grid_size(d)    as launched, in work-items; the last workgroup may be smaller
//   aql_hidden()                           the launch as its hidden arguments describe it
//   aql_barrier()                          waits for the workgroup and makes its writes visible
//   aql_atomic_add(pointer, value)         atomic among all work-items of the device; u32 or u64
//   aql_load_acquire(pointer)              sees what the host writes while the kernel runs
//   aql_trap()                             ends the dispatch with an error
//
// Use these in the body of the kernel itself, and pass their values to any function it calls.
#pragma once

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;

struct aql_hidden {
    u32 whole_groups[3];
    u16 group_size[3];
    u16 remainder[3];
    u16 dimensions;
};

#define aql_global_id(d) (aql_group_id(d) * aql_group_size(d) + aql_local_id(d))

#if defined(__AMDGCN__)

#define AQL_KERNEL(name, ...) \
    __attribute__((amdgpu_kernel, visibility("protected"))) void name(__VA_ARGS__)
#define AQL_GLOBAL __attribute__((visibility("protected")))
#define AQL_GROUP(type, name, count) \
    static __attribute__((address_space(3), loader_uninitialized)) type name[count]
#define AQL_DYNAMIC_GROUP(type, name) extern __attribute__((address_space(3))) type name[]

#define AQL_PICK(d, builtin) ((d) == 0 ? builtin##_x() : (d) == 1 ? builtin##_y() : builtin##_z())
#define AQL_READ(type, base, offset) \
    ((const __attribute__((address_space(4))) type *)(base))[(offset) / sizeof(type)]

#define aql_local_id(d) AQL_PICK(d, __builtin_amdgcn_workitem_id)
#define aql_group_id(d) AQL_PICK(d, __builtin_amdgcn_workgroup_id)

// Sizes come from the dispatch packet, so a kernel needs no hidden arguments for them and a
// hand-made packet can launch it. Its ring slot must stay untouched until the kernel has finished.
#define aql_group_size(d) ((u32)AQL_READ(u16, __builtin_amdgcn_dispatch_ptr(), 4 + 2 * (d)))
#define aql_grid_size(d) AQL_READ(u32, __builtin_amdgcn_dispatch_ptr(), 12 + 4 * (d))

// The layout of code objects v5 and v6.
__attribute__((always_inline)) static inline struct aql_hidden aql_hidden(void) {
    struct aql_hidden hidden;
#pragma unroll
    for (u32 d = 0; d < 3; d++) {
        hidden.whole_groups[d] = AQL_READ(u32, __builtin_amdgcn_implicitarg_ptr(), 4 * d);
        hidden.group_size[d] = AQL_READ(u16, __builtin_amdgcn_implicitarg_ptr(), 12 + 2 * d);
        hidden.remainder[d] = AQL_READ(u16, __builtin_amdgcn_implicitarg_ptr(), 18 + 2 * d);
    }
    hidden.dimensions = AQL_READ(u16, __builtin_amdgcn_implicitarg_ptr(), 64);
    return hidden;
}

__attribute__((always_inline, convergent)) static inline void aql_barrier(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

#define aql_atomic_add(pointer, value) \
    __scoped_atomic_fetch_add(pointer, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)
#define aql_load_acquire(pointer) __atomic_load_n(pointer, __ATOMIC_ACQUIRE)
#define aql_trap() __builtin_trap()

#elif defined(__NVPTX__) || defined(__CUDACC__)

// For clang as C or CUDA, and for nvcc. The result is ordinary PTX that CUDA can launch too, except
// that only aql's loader gives meaning to the %envreg registers behind aql_grid_size and aql_hidden.
// The loader knows a kernel that expects partial workgroups by the comment after each id that it reads.
#if defined(__CUDACC__) || defined(__CUDA__)
#define AQL_KERNEL(name, ...) extern "C" __attribute__((global)) void name(__VA_ARGS__)
#define AQL_GLOBAL __attribute__((device))
#define AQL_GROUP(type, name, count) __attribute__((shared)) type name[count]
#define AQL_DYNAMIC_GROUP(type, name) extern __attribute__((shared)) type name[]
#define AQL_INLINE __attribute__((device, always_inline)) static inline
#else
#define AQL_KERNEL(name, ...) __attribute__((nvptx_kernel)) void name(__VA_ARGS__)
#define AQL_GLOBAL
#define AQL_GROUP(type, name, count) \
    static __attribute__((address_space(3), loader_uninitialized)) type name[count]
#define AQL_DYNAMIC_GROUP(type, name) extern __attribute__((address_space(3))) type name[]
#define AQL_INLINE __attribute__((always_inline, convergent)) static inline
#endif

#define AQL_REGISTER(name, value) __asm__("mov.u32 %0, %%" name "; // aql.h" : "=r"(value))
#define AQL_REGISTERS(function, x, y, z)         \
    AQL_INLINE u32 function(u32 d) {             \
        u32 value;                               \
        if (d == 0) AQL_REGISTER(x, value);      \
        else if (d == 1) AQL_REGISTER(y, value); \
        else AQL_REGISTER(z, value);             \
        return value;                            \
    }
AQL_REGISTERS(aql_local_id, "tid.x", "tid.y", "tid.z")
AQL_REGISTERS(aql_group_id, "ctaid.x", "ctaid.y", "ctaid.z")
AQL_REGISTERS(aql_group_size, "ntid.x", "ntid.y", "ntid.z")
AQL_REGISTERS(aql_grid_size, "envreg28", "envreg29", "envreg30")

AQL_INLINE struct aql_hidden aql_hidden(void) {
    struct aql_hidden hidden;
#pragma unroll
    for (u32 d = 0; d < 3; d++) {
        hidden.whole_groups[d] = aql_grid_size(d) / aql_group_size(d);
        hidden.group_size[d] = aql_group_size(d);
        hidden.remainder[d] = aql_grid_size(d) % aql_group_size(d);
    }
    u32 dimensions;
    AQL_REGISTER("envreg31", dimensions);
    hidden.dimensions = dimensions;
    return hidden;
}

#define aql_barrier() __syncthreads()
#if defined(__clang__)
#define aql_atomic_add(pointer, value) \
    __scoped_atomic_fetch_add(pointer, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)
#else
#define aql_atomic_add(pointer, value) atomicAdd(pointer, value)
#endif

AQL_INLINE u32 aql_load_acquire(const u32 *pointer) {
    u32 value;
    __asm__ volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(pointer) : "memory");
    return value;
}
#define aql_trap() __asm__ volatile("trap;")

#else
#error "aql.h does not know this target"
#endif
