//! The one edit that a default queue's kernels get: a last parameter, and a few first instructions.
//!
//! The prologue waits for the kernel before it, so that it can be launched early, and lets the
//! work-items beyond a ragged grid leave. It stays on the line of the opening brace, and so moves
//! no line number.

use super::module::{Function, Module};
use super::text::{Tokens, splice};
use crate::shape::is_ragged;
use aql_packets::KernelDispatch;

/// The added parameter.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct GridParameter {
    items: [u32; 3],
    dimensions: u32,
    /// Where the grid ends along y and z, if workgroups are counted as [`STRIDE`] apart. All ones
    /// unless the grid is ragged.
    ends: [u32; 2],
}

/// No workgroup is longer. With it the prologue need not read their sizes along y and z.
const STRIDE: u32 = 1024;

impl GridParameter {
    /// For a dispatch whose shape has been checked.
    pub(crate) fn of(dispatch: &KernelDispatch) -> Self {
        let is_ragged = is_ragged(dispatch);
        let end = |axis: usize| {
            let (items, size) = (dispatch.grid[axis], u32::from(dispatch.workgroup[axis]));
            items / size * STRIDE + items % size
        };
        Self {
            items: dispatch.grid,
            dimensions: (dispatch.dimensions & 3).into(),
            ends: [1, 2].map(|axis| if is_ragged { end(axis) } else { u32::MAX }),
        }
    }
}

/// Each added name starts with `$` or `%`, so that it hides none from the user's source.
const PARAMETER: &str = ".param .align 4 .b8 $aql_grid[24]";

/// The first compute capability with programmatic dependent launch, and the PTX version for it.
const DEPENDENT_LAUNCH: (u32, (u32, u32)) = (90, (7, 8));
/// Older PTX may rely on a warp's lanes keeping in step, which its target must go on saying.
const OLDEST_RAISED_TARGET: u32 = 70;

/// A file in which every kernel has the prologue.
#[derive(Debug)]
pub(crate) struct Edited {
    pub(crate) text: String,
    /// Whether each kernel waits for the one before it by itself.
    pub(crate) waits: bool,
}

/// A part of the text, and what replaces it.
pub(super) type Edit<'t> = (&'t str, String);

/// Edits `module` for a GPU of this compute capability.
pub(crate) fn add(module: &Module<'_>, capability: u32) -> Edited {
    let (mut all, waits) = (
        raise_dialect(module, capability),
        can_wait(module, capability),
    );
    let additions = Additions {
        before_check: if waits { " griddepcontrol.wait;" } else { "" },
        ..Additions::default()
    };
    for kernel in &module.kernels {
        all.extend(edits(module, kernel, additions));
    }
    all.sort_by_key(|(old, _)| old.as_ptr());
    Edited {
        text: splice(module.text, all),
        waits,
    }
}

fn can_wait(module: &Module<'_>, capability: u32) -> bool {
    capability >= DEPENDENT_LAUNCH.0 && module.dialect.target >= OLDEST_RAISED_TARGET
}

/// The edits that let the kernels of `module` wait, if they can.
pub(super) fn raise_dialect<'t>(module: &Module<'t>, capability: u32) -> Vec<Edit<'t>> {
    let (dialect, (target, version)) = (module.dialect, DEPENDENT_LAUNCH);
    let (waits, mut edits) = (can_wait(module, capability), Vec::new());
    if waits && dialect.version < version {
        edits.push((module.version, format!("{}.{}", version.0, version.1)));
    }
    if waits && dialect.target < target {
        edits.push((module.target, format!("sm_{target}")));
    }
    edits
}

/// What one form of a kernel has besides the grid's parameter and the check of a ragged grid.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Additions<'a> {
    pub(super) parameters: &'a str,
    pub(super) before_check: &'a str,
    /// It runs before any work-item has left, and may set `%aql_leave` to have more leave.
    pub(super) after_check: &'a str,
}

/// The edits that give `kernel` its parameters and its prologue.
pub(super) fn edits<'t>(
    module: &Module<'t>,
    kernel: &Function<'t>,
    additions: Additions<'_>,
) -> Vec<Edit<'t>> {
    let added = format!("{PARAMETER}{}", additions.parameters);
    let parameters = match kernel.parameters {
        None => (end_of(kernel.name), format!("({added})")),
        Some(list) if Tokens(list).next().is_none() => (end_of(list), added),
        Some(list) => (end_of(list), format!(", {added}")),
    };
    let mut edits = vec![
        parameters,
        (&kernel.body[..0], prologue(module, kernel, additions)),
    ];
    let reads = kernel.grid_reads.iter();
    edits.extend(reads.map(|&(token, which)| (token, format!("%aql_{which}"))));
    edits
}

fn end_of(text: &str) -> &str {
    &text[text.len()..]
}

/// The assembler may move a read-only load above the wait, where the kernel before could still be
/// writing. It cannot move one above an exit, since the load might fault. So an exit always follows
/// the wait, even in a kernel that is never launched on a ragged grid.
fn prologue(module: &Module<'_>, kernel: &Function<'_>, additions: Additions<'_>) -> String {
    // No grid is empty, but the assembler does not know that.
    const STAY: &str = " setp.eq.u32 %aql_leave, %aql_0, 0;";
    const READ_END: &str = " ld.param.u32 %aql_4, [$aql_grid+16];";
    const SKIP: &str =
        " setp.eq.u32 %aql_whole, %aql_4, 0xFFFFFFFF; @%aql_whole bra.uni $aql_skipped;";
    const SKIPPED: &str = " $aql_skipped:";
    const EXIT: &str = " @%aql_leave exit;";
    let (before, after) = (additions.before_check, additions.after_check);
    // The first six registers are for the words of the parameter.
    let mut text = format!(
        " .reg .b32 %aql_<9>; .reg .pred %aql_leave, %aql_whole;{before} ld.param.u32 %aql_0, [$aql_grid];"
    );
    if kernel.uses.grid {
        text += " ld.param.u32 %aql_1, [$aql_grid+4]; ld.param.u32 %aql_2, [$aql_grid+8]; \
                 ld.param.u32 %aql_3, [$aql_grid+12];";
    }
    // A branch takes long to compile, and longer if the exit is beyond it. But without one, a wide launch
    // of a short kernel takes 6% longer, for reading ids that it has no other use for.
    if !module.tolerates_ragged_grids(kernel) {
        text.extend([STAY, after, EXIT]);
    } else if kernel.uses.rows || module.is_uniform(kernel) {
        text.extend([READ_END, CHECK, after, EXIT]);
    } else if after.is_empty() {
        text.extend([READ_END, SKIP, CHECK, EXIT, SKIPPED]);
    } else {
        text.extend([STAY, READ_END, SKIP, CHECK, SKIPPED, after, EXIT]);
    }
    text
}

/// Sets `%aql_leave` in the work-items beyond the grid.
const CHECK: &str = " ld.param.u32 %aql_5, [$aql_grid+20]; \
    mov.u32 %aql_6, %ctaid.x; mov.u32 %aql_7, %tid.x; mov.u32 %aql_8, %ntid.x; \
    mad.lo.u32 %aql_6, %aql_6, %aql_8, %aql_7; setp.ge.u32 %aql_leave, %aql_6, %aql_0; \
    mov.u32 %aql_6, %ctaid.y; mov.u32 %aql_7, %tid.y; mad.lo.u32 %aql_6, %aql_6, 1024, %aql_7; \
    setp.ge.or.u32 %aql_leave, %aql_6, %aql_4, %aql_leave; \
    mov.u32 %aql_6, %ctaid.z; mov.u32 %aql_7, %tid.z; mad.lo.u32 %aql_6, %aql_6, 1024, %aql_7; \
    setp.ge.or.u32 %aql_leave, %aql_6, %aql_5, %aql_leave;";
