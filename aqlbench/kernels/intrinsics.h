// What CUDA and HIP would give these kernels: ids, a shuffle and fast arithmetic.
//
// A warp is 32 work-items on every GPU, so a wave of 64 holds two.
#pragma once
#include "aql.h"

typedef _Float16 f16;
typedef f16 f16x2 __attribute__((ext_vector_type(2)));
typedef f16 f16x8 __attribute__((ext_vector_type(8)));
typedef f32 f32x2 __attribute__((ext_vector_type(2)));
typedef f32 f32x4 __attribute__((ext_vector_type(4)));
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

#define INLINE __attribute__((always_inline, convergent)) static inline

#if defined(__AMDGCN__)

#define THREAD ((int)aql_local_id(0))
#define GROUP ((int)aql_group_id(0))
#define shuffle_xor(value, mask) \
    __builtin_bit_cast(f32, __builtin_amdgcn_ds_swizzle(__builtin_bit_cast(int, value), 31 | (mask) << 10))
#define fast_exp2 __builtin_amdgcn_exp2f
#define fast_reciprocal __builtin_amdgcn_rcpf
#define fast_inverse_root __builtin_amdgcn_rsqf
// These instructions count in whole turns, up to 256 of them.
#define fast_sin(angle) __builtin_amdgcn_sinf((angle) * 0.15915494f)
#define fast_cos(angle) __builtin_amdgcn_cosf((angle) * 0.15915494f)

#else

#define THREAD __nvvm_read_ptx_sreg_tid_x()
#define GROUP __nvvm_read_ptx_sreg_ctaid_x()
#define shuffle_xor(value, mask) __nvvm_shfl_sync_bfly_f32(~0u, value, mask, 31)
#define fast_exp2 __nvvm_ex2_approx_ftz_f
#define fast_reciprocal __nvvm_rcp_approx_ftz_f
#define fast_inverse_root __nvvm_rsqrt_approx_ftz_f
#define fast_sin __nvvm_sin_approx_ftz_f
#define fast_cos __nvvm_cos_approx_ftz_f

#endif

#define fast_exp(x) fast_exp2((x) * 1.442695f)
