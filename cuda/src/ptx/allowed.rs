//! The instructions that mean the same inside the resident block as in a launch of their own.
//!
//! There a thread that returns does not exit, workgroups share one block's barriers and shared
//! memory, and kernels follow each other with no launch between. So nothing is listed that looks at
//! other lanes, goes on after its thread, or depends on the hardware's idea of a block or a grid.

/// These touch only the thread's own registers, whatever their qualifiers.
const ARITHMETIC: &str = "abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt div \
    dp2a dp4a ex2 fma fns lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prmt rcp rem \
    rsqrt sad selp set setp shf shl shr sin slct sqrt sub subc szext tanh testp xor";

/// These are allowed with the [`QUALIFIERS`] and with types.
const OTHERS: &str = "atom bra cvta exit fence ld ldu membar nanosleep prefetch red ret st trap";

const QUALIFIERS: &str = "const global local param param::entry shared shared::cta to \
    acq_rel acquire relaxed release sc volatile weak cta gl gpu sys \
    ca cg cs cv lu nc wb wt L1 L2 L1::evict_first L1::evict_last L1::evict_normal L1::no_allocate \
    L2::64B L2::128B L2::256B \
    add and cas dec exch inc max min or xor noftz uni v2 v4";

const TYPES: &str = "b8 b16 b32 b64 s8 s16 s32 s64 u8 u16 u32 u64 bf16 bf16x2 f16 f16x2 f32 f64";

/// The special registers that need no stand-in, and the constants that look like names.
const AS_THEY_ARE: &str = "%clock %clock64 %globaltimer %globaltimer_hi %globaltimer_lo %laneid \
    %lanemask_eq %lanemask_ge %lanemask_gt %lanemask_le %lanemask_lt WARP_SZ _";

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub(super) fn instruction(opcode: &str) -> bool {
    let mut parts = opcode.split('.');
    let name = parts.next().unwrap_or_default();
    lists(ARITHMETIC, name)
        || lists(OTHERS, name) && parts.all(|part| lists(TYPES, part) || lists(QUALIFIERS, part))
}

/// Whether this is `__syncthreads`, the one barrier that has a stand-in.
pub(super) fn workgroup_barrier(opcode: &str, operands: &str) -> bool {
    let forms = "bar.sync bar.cta.sync barrier.sync barrier.cta.sync";
    lists(forms, opcode.trim_end_matches(".aligned")) && operands.trim() == "0"
}

pub(super) fn special_register(name: &str) -> bool {
    lists(AS_THEY_ARE, name)
}
