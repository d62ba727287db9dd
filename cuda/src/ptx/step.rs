//! A kernel's form as a step of a graph: the usual prologue, with more to do around its wait.
//!
//! A graph is one chain of programmatic dependent launches. A kernel starts when every block of the
//! one before has *triggered*, and its *wait* ends when that one has finished. Where a step triggers and
//! waits is its [`Order`]. Before it waits it prefetches what it will read.

use super::module::{Function, Module};
use super::prologue::{self, GridParameter};
use super::text::{Tokens, splice};
use std::collections::HashSet;

/// When a step lets the next one start, and when it starts itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Order {
    /// It triggers and then waits, so the next step is ready and waiting when this one ends.
    Early = 0,
    /// It waits and then triggers, so the next step starts only when all before this one have ended.
    Late = 1,
    /// It follows a late or a free step, and runs beside that. Only its spare blocks wait, which do
    /// nothing else, so that its end still shows that all before it have ended.
    Free = 2,
}

impl Order {
    /// That of the step after `previous`, which is `None` unless that step has this form too.
    pub(crate) fn after(previous: Option<&mut Self>, may_overlap: bool) -> Self {
        let Some(previous) = previous.filter(|_| may_overlap) else {
            return Self::Early;
        };
        if *previous == Self::Early {
            *previous = Self::Late;
        }
        Self::Free
    }
}

/// How many ranges a step can prefetch.
pub(crate) const PREFETCHES: usize = 3;
/// The bytes that one work-item prefetches at a time.
pub(crate) const LINE: u32 = 128;

/// The added parameter, which comes after the grid's.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct StepParameter {
    /// Along each axis, without the spare ones.
    pub(crate) blocks: [u32; 3],
    pub(crate) order: Order,
    /// Zero for an early step with nothing to prefetch or time, which takes a short cut.
    pub(crate) has_more: u32,
    /// The bytes that the whole grid prefetches at a time. It is not 0, and at most 2^30.
    pub(crate) stride: u32,
    /// Null, or two words: for the time at which it starts, and at which its spare blocks end.
    pub(crate) times: u64,
    pub(crate) prefetch_addresses: [u64; PREFETCHES],
    /// Each at most 2^30.
    pub(crate) prefetch_bytes: [u32; PREFETCHES],
}

/// The most bytes of a kernel's own parameters that leave room for the added ones, in any version of PTX.
pub(crate) const MOST_ARGUMENT_BYTES: u32 =
    4096 - (size_of::<GridParameter>() + size_of::<StepParameter>()) as u32;

const BLOCK_COUNTS: [&str; 3] = ["%nctaid.x", "%nctaid.y", "%nctaid.z"];

/// The file with only the kernels that `names` lists, each in this form. The GPU must have dependent
/// launch.
pub(crate) fn edit(module: &Module<'_>, capability: u32, names: &HashSet<&str>) -> String {
    let (mut edits, around_wait) = (prologue::raise_dialect(module, capability), around_wait());
    let parameter = format!(
        ", .param .align 8 .b8 aql_step[{}]",
        size_of::<StepParameter>()
    );
    edits.push((module.address_size, "64\n.global .u32 aql_word;".into()));
    for kernel in &module.kernels {
        if !names.contains(kernel.name) {
            edits.push((kernel.body, "ret;".into()));
            continue;
        }
        edits.extend(prologue::edits(module, kernel, &parameter, &around_wait));
        let counts = Tokens(kernel.body).filter_map(|token| {
            let axis = BLOCK_COUNTS.iter().position(|&name| name == token)?;
            Some((token, format!("%aql_blocks{axis}")))
        });
        edits.extend(counts);
    }
    edits.sort_by_key(|(old, _)| old.as_ptr());
    splice(module.text, edits)
}

/// Whether `kernel` would notice spare blocks, by a count of them that [`edit`] does not replace.
pub(crate) fn sees_spare_blocks<'t>(module: &Module<'t>, kernel: &Function<'t>) -> bool {
    let called = module.used_by_callees(kernel);
    let is_left = |token: &str| token.starts_with("%nctaid") && !BLOCK_COUNTS.contains(&token);
    called.block_counts
        || called.cluster_counts
        || kernel.uses.cluster_counts
        || Tokens(kernel.body).any(is_left)
}

fn around_wait() -> String {
    let prefetches = (0..PREFETCHES).map(|range| {
        let (address, bytes) = (32 + 8 * range, 32 + 8 * PREFETCHES + 4 * range);
        format!(
            " ld.param.u32 %aql_s4, [aql_step+{bytes}]; ld.param.u64 %aql_d0, [aql_step+{address}]; \
             mov.u32 %aql_s5, %aql_s3; \
             $aql_next{range}: setp.ge.u32 %aql_p0, %aql_s5, %aql_s4; @%aql_p0 bra $aql_done{range}; \
             cvt.u64.u32 %aql_d1, %aql_s5; add.u64 %aql_d1, %aql_d1, %aql_d0; \
             prefetch.global.L2 [%aql_d1]; add.u32 %aql_s5, %aql_s5, %aql_s6; bra $aql_next{range}; \
             $aql_done{range}:"
        )
    });
    let (late, free) = (Order::Late as u32, Order::Free as u32);
    // In %aql_s0 is the order, in s1 the block's number, in s2 the thread's, in s3 its first offset and in
    // s6 the stride. %aql_p1 says that it is late, and p2 that the block is spare.
    //
    // A free step's acquire empties its multiprocessor's cache of what earlier steps left there, as the wait
    // does for the others. The assembler keeps only that part of it; a fence would cost 0.8 µs.
    format!(
        " .reg .b32 %aql_blocks<3>, %aql_s<7>; .reg .b64 %aql_d<2>; .reg .pred %aql_p<3>; \
         ld.param.u32 %aql_blocks0, [aql_step]; ld.param.u32 %aql_blocks1, [aql_step+4]; \
         ld.param.u32 %aql_blocks2, [aql_step+8]; ld.param.u32 %aql_s0, [aql_step+16]; \
         setp.ne.u32 %aql_p0, %aql_s0, 0; @%aql_p0 bra.uni $aql_more; \
         griddepcontrol.launch_dependents; griddepcontrol.wait; bra.uni $aql_started; \
         $aql_more: ld.param.u32 %aql_s0, [aql_step+12]; setp.eq.u32 %aql_p1, %aql_s0, {late}; \
         @!%aql_p1 griddepcontrol.launch_dependents; \
         mov.u32 %aql_s1, %ctaid.z; setp.ge.u32 %aql_p2, %aql_s1, %aql_blocks2; \
         mov.u32 %aql_s2, %ctaid.y; setp.ge.or.u32 %aql_p2, %aql_s2, %aql_blocks1, %aql_p2; \
         mad.lo.u32 %aql_s1, %aql_s1, %aql_blocks1, %aql_s2; \
         mov.u32 %aql_s2, %ctaid.x; setp.ge.or.u32 %aql_p2, %aql_s2, %aql_blocks0, %aql_p2; \
         mad.lo.u32 %aql_s1, %aql_s1, %aql_blocks0, %aql_s2; \
         mov.u32 %aql_s2, %tid.z; mov.u32 %aql_s4, %ntid.z; mul.lo.u32 %aql_s3, %aql_s1, %aql_s4; \
         mov.u32 %aql_s4, %ntid.y; mov.u32 %aql_s5, %tid.y; \
         mad.lo.u32 %aql_s2, %aql_s2, %aql_s4, %aql_s5; mul.lo.u32 %aql_s3, %aql_s3, %aql_s4; \
         mov.u32 %aql_s4, %ntid.x; mov.u32 %aql_s5, %tid.x; \
         mad.lo.u32 %aql_s2, %aql_s2, %aql_s4, %aql_s5; mad.lo.u32 %aql_s3, %aql_s3, %aql_s4, %aql_s2; \
         min.u32 %aql_s3, %aql_s3, {last_line}; mul.lo.u32 %aql_s3, %aql_s3, {LINE}; \
         ld.param.u32 %aql_s6, [aql_step+20];{prefetches} \
         setp.ne.u32 %aql_p0, %aql_s0, {free}; or.pred %aql_p0, %aql_p0, %aql_p2; \
         @%aql_p0 griddepcontrol.wait; @!%aql_p0 ld.acquire.gpu.global.u32 %aql_s4, [aql_word]; \
         @%aql_p1 griddepcontrol.launch_dependents; \
         ld.param.u64 %aql_d0, [aql_step+24]; setp.eq.u64 %aql_p0, %aql_d0, 0; \
         @%aql_p0 bra.uni $aql_timed; \
         selp.u32 %aql_s1, 0, %aql_s1, %aql_p2; or.b32 %aql_s1, %aql_s1, %aql_s2; \
         setp.eq.u32 %aql_p0, %aql_s1, 0; @%aql_p2 add.u64 %aql_d0, %aql_d0, 8; \
         mov.u64 %aql_d1, %globaltimer; @%aql_p0 st.global.u64 [%aql_d0], %aql_d1; \
         $aql_timed: @%aql_p2 exit; $aql_started:",
        prefetches = String::from_iter(prefetches),
        last_line = (1 << 30) / LINE,
    )
}

const _: () = {
    use std::mem::offset_of;
    assert!(offset_of!(StepParameter, order) == 12 && offset_of!(StepParameter, has_more) == 16);
    assert!(offset_of!(StepParameter, stride) == 20 && offset_of!(StepParameter, times) == 24);
    assert!(offset_of!(StepParameter, prefetch_addresses) == 32);
};
