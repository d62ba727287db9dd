//! A kernel's form as a step of a graph: the usual prologue, with more to do around its wait.
//!
//! A graph is one chain of programmatic dependent launches. A kernel is launched when every block of the
//! one before has *triggered*, and its *wait* ends when that one has finished. Every step triggers at
//! once, so that those after it are ready in time, and then prefetches what it will read.
//!
//! Only the first step of a phase can use the wait to know when to start. It passes that on to the
//! others through a word in device memory, the phase's *gate*.

use super::module::{Function, Module};
use super::prologue::{self, Additions, GridParameter};
use super::text::{Tokens, splice};
use std::collections::HashSet;
use std::mem::offset_of;

/// How a step knows when to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Order {
    /// It waits for the step before.
    Alone = 0,
    /// It shuts the gate before it triggers, waits, and then opens the gate.
    First = 1,
    /// It follows a first or a free step, and starts when the gate is open. It cannot keep the opener
    /// off the GPU, since all blocks of that were launched before it. Only its spare blocks wait, which
    /// do nothing else, so that its end still shows that all before it have ended.
    Free = 2,
}

impl Order {
    /// That of the step after `previous`, which is `None` unless that step has this form too.
    pub(crate) fn after(previous: Option<&mut Self>, may_overlap: bool) -> Self {
        let Some(previous) = previous.filter(|_| may_overlap) else {
            return Self::Alone;
        };
        if *previous == Self::Alone {
            *previous = Self::First;
        }
        Self::Free
    }
}

/// For each of a chain's steps, the number of the gate that it opens or passes, if any.
pub(crate) fn gate_numbers(orders: impl Iterator<Item = Option<Order>>) -> Vec<Option<usize>> {
    let mut opened = 0;
    let number = |order| {
        opened += usize::from(order == Some(Order::First));
        matches!(order, Some(Order::First | Order::Free)).then(|| opened - 1)
    };
    orders.map(number).collect()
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
    /// Zero for a step that is alone and has nothing to prefetch or time, which takes a short cut.
    pub(crate) has_more: u32,
    /// The bytes that the whole grid prefetches at a time. It is not 0, and at most 2^30.
    pub(crate) stride: u32,
    /// Null, or two words: for the time at which it starts, and at which its spare blocks end.
    pub(crate) times: u64,
    /// Null for a step that is alone.
    pub(crate) gate: u64,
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
    let mut edits = prologue::raise_dialect(module, capability);
    let additions = Additions {
        parameters: &format!(
            ", .param .align 8 .b8 $aql_step[{}]",
            size_of::<StepParameter>()
        ),
        before_check: &start(),
        after_check: &around_wait(),
    };
    for kernel in &module.kernels {
        if !names.contains(kernel.name) {
            edits.push((kernel.body, "ret;".into()));
            continue;
        }
        edits.extend(prologue::edits(module, kernel, additions));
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

/// Reads the field of [`StepParameter`] that is at `offset`.
fn read(register: &str, bits: usize, offset: usize) -> String {
    format!(" ld.param.u{bits} %aql_{register}, [$aql_step+{offset}];")
}

/// A chain of short steps runs only as fast as they trigger, so that comes before all else.
fn start() -> String {
    format!(
        " .reg .b32 %aql_order; .reg .pred %aql_opens;{} setp.eq.u32 %aql_opens, %aql_order, {}; \
         @!%aql_opens griddepcontrol.launch_dependents;",
        read("order", 32, offset_of!(StepParameter, order)),
        Order::First as u32,
    )
}

/// Each instruction after the wait delays the whole graph, so the usual step has none there.
fn around_wait() -> String {
    let block_counts = String::from_iter((0..3).map(|axis| {
        let offset = offset_of!(StepParameter, blocks) + 4 * axis;
        read(&format!("blocks{axis}"), 32, offset)
    }));
    let has_more = read("a", 32, offset_of!(StepParameter, has_more));
    let times = read("times", 64, offset_of!(StepParameter, times));
    let gate = read("gate", 64, offset_of!(StepParameter, gate));
    let (alone, free) = (Order::Alone as u32, Order::Free as u32);
    let prefetches = prefetches();
    format!(
        " .reg .b32 %aql_blocks<3>, %aql_block, %aql_thread, %aql_a, %aql_b, %aql_c, %aql_d; \
         .reg .b64 %aql_times, %aql_gate, %aql_x, %aql_y; .reg .pred %aql_spare, %aql_p;\
         {block_counts}{has_more} setp.eq.u32 %aql_p, %aql_a, 0; @%aql_p bra.uni $aql_wait;\
         {times}{gate}{FIND_PLACE}{SHUT_GATE}{prefetches} \
         setp.eq.u32 %aql_p, %aql_order, {alone}; setp.eq.and.u64 %aql_p, %aql_times, 0, %aql_p; \
         @%aql_p bra.uni $aql_wait; or.pred %aql_leave, %aql_leave, %aql_spare; \
         setp.ne.or.u32 %aql_p, %aql_order, {free}, %aql_spare; @%aql_p bra.uni $aql_lead;\
         {PASS_GATE} bra.uni $aql_stamp; \
         $aql_lead: griddepcontrol.wait; @%aql_opens st.relaxed.gpu.global.u32 [%aql_gate], 1; \
         $aql_stamp: setp.eq.u64 %aql_p, %aql_times, 0; @%aql_p bra.uni $aql_started;\
         {WRITE_TIME} bra.uni $aql_started; \
         $aql_wait: griddepcontrol.wait; $aql_started:"
    )
}

/// Numbers the block and the thread, and sees whether the block is spare.
const FIND_PLACE: &str = " mov.u32 %aql_block, %ctaid.z; setp.ge.u32 %aql_spare, %aql_block, %aql_blocks2; \
    mov.u32 %aql_a, %ctaid.y; setp.ge.or.u32 %aql_spare, %aql_a, %aql_blocks1, %aql_spare; \
    mad.lo.u32 %aql_block, %aql_block, %aql_blocks1, %aql_a; \
    mov.u32 %aql_a, %ctaid.x; setp.ge.or.u32 %aql_spare, %aql_a, %aql_blocks0, %aql_spare; \
    mad.lo.u32 %aql_block, %aql_block, %aql_blocks0, %aql_a; mov.u32 %aql_thread, %tid.z; \
    mov.u32 %aql_a, %ntid.y; mov.u32 %aql_b, %tid.y; mad.lo.u32 %aql_thread, %aql_thread, %aql_a, %aql_b; \
    mov.u32 %aql_a, %ntid.x; mov.u32 %aql_b, %tid.x; mad.lo.u32 %aql_thread, %aql_thread, %aql_a, %aql_b;";

/// Leaves `%aql_opens` set only in block 0, and then triggers. Any thread may be the one whose trigger
/// counts, so all of that block shut the gate. Each opens it afterwards too.
const SHUT_GATE: &str = " setp.eq.and.u32 %aql_opens, %aql_block, 0, %aql_opens; \
    @!%aql_opens bra.uni $aql_shut; st.relaxed.gpu.global.u32 [%aql_gate], 0; fence.acq_rel.gpu; \
    $aql_shut: griddepcontrol.launch_dependents;";

/// One thread of the block polls, since all of them would slow the steps that are running.
///
/// The acquire empties the multiprocessor's cache of what earlier steps left there, as the wait does for
/// other steps. The assembler keeps only that part of it; a fence would cost 0.8 µs.
const PASS_GATE: &str = " setp.ne.u32 %aql_p, %aql_thread, 0; @%aql_p bra $aql_open; \
    $aql_poll: ld.relaxed.gpu.global.u32 %aql_a, [%aql_gate]; setp.eq.u32 %aql_p, %aql_a, 0; \
    @%aql_p bra $aql_poll; $aql_open: bar.sync 0; ld.acquire.gpu.global.u32 %aql_a, [%aql_gate];";

/// The first thread of the grid writes the first word, and that of each spare block the second.
const WRITE_TIME: &str = " selp.u32 %aql_a, 0, %aql_block, %aql_spare; or.b32 %aql_a, %aql_a, %aql_thread; \
    setp.eq.u32 %aql_p, %aql_a, 0; @%aql_spare add.u64 %aql_times, %aql_times, 8; \
    mov.u64 %aql_x, %globaltimer; @%aql_p st.relaxed.gpu.global.u64 [%aql_times], %aql_x;";

/// The work-items take the lines of each range in turn.
fn prefetches() -> String {
    // In %aql_a is the thread's first offset and in b the stride; in c is its next, and in d the end.
    let start = format!(
        " mov.u32 %aql_a, %ntid.x; mov.u32 %aql_b, %ntid.y; mul.lo.u32 %aql_a, %aql_a, %aql_b; \
         mov.u32 %aql_b, %ntid.z; mul.lo.u32 %aql_a, %aql_a, %aql_b; \
         mad.lo.u32 %aql_a, %aql_block, %aql_a, %aql_thread; \
         min.u32 %aql_a, %aql_a, {last_line}; mul.lo.u32 %aql_a, %aql_a, {LINE};{stride}",
        last_line = (1 << 30) / LINE,
        stride = read("b", 32, offset_of!(StepParameter, stride)),
    );
    let each = (0..PREFETCHES).map(|range| {
        let bytes = read("d", 32, offset_of!(StepParameter, prefetch_bytes) + 4 * range);
        let address = read("x", 64, offset_of!(StepParameter, prefetch_addresses) + 8 * range);
        format!(
            "{bytes}{address} mov.u32 %aql_c, %aql_a; \
             $aql_next{range}: setp.ge.u32 %aql_p, %aql_c, %aql_d; @%aql_p bra $aql_done{range}; \
             cvt.u64.u32 %aql_y, %aql_c; add.u64 %aql_y, %aql_y, %aql_x; prefetch.global.L2 [%aql_y]; \
             add.u32 %aql_c, %aql_c, %aql_b; bra $aql_next{range}; $aql_done{range}:"
        )
    });
    start + &String::from_iter(each)
}
