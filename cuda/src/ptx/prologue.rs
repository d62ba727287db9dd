//! The one edit that a default queue's kernels get: a last parameter, and a few first instructions.
//!
//! The prologue waits for the kernel before it, so that it can be launched early, and lets the
//! work-items beyond a ragged grid leave. It stays on the line of the opening brace, and so moves
//! no line number.

use super::module::{Function, Module};
use super::text::{Tokens, splice};

/// The added parameter.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct GridParameter {
    pub(crate) items: [u32; 3],
    pub(crate) dimensions: u32,
    /// 1 if some work-items lie beyond the grid.
    pub(crate) is_ragged: u32,
}

const PARAMETER: &str = ".param .align 4 .b8 aql_grid[20]";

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

/// Edits `module` for a GPU of this compute capability.
pub(crate) fn add(module: &Module<'_>, capability: u32) -> Edited {
    let (dialect, (target, version)) = (module.dialect, DEPENDENT_LAUNCH);
    let waits = capability >= target && dialect.target >= OLDEST_RAISED_TARGET;
    let mut edits = Vec::new();
    if waits && dialect.version < version {
        edits.push((module.version, format!("{}.{}", version.0, version.1)));
    }
    if waits && dialect.target < target {
        edits.push((module.target, format!("sm_{target}")));
    }
    for kernel in &module.kernels {
        edits.push(match kernel.parameters {
            None => (end_of(kernel.name), format!("({PARAMETER})")),
            Some(list) if Tokens(list).next().is_none() => (end_of(list), PARAMETER.into()),
            Some(list) => (end_of(list), format!(", {PARAMETER}")),
        });
        edits.push((&kernel.body[..0], prologue(module, kernel, waits)));
        let reads = kernel.grid_reads.iter();
        edits.extend(reads.map(|&(token, which)| (token, format!("%aql_grid{which}"))));
    }
    edits.sort_by_key(|(old, _)| old.as_ptr());
    Edited {
        text: splice(module.text, edits),
        waits,
    }
}

fn end_of(text: &str) -> &str {
    &text[text.len()..]
}

/// The assembler may move a read-only load above the wait, where the kernel before could still be
/// writing. It cannot move one above an exit, since the load might fault. So an exit always follows
/// the wait, even in a kernel that is never launched on a ragged grid.
fn prologue(module: &Module<'_>, kernel: &Function<'_>, waits: bool) -> String {
    let mut text = String::from(" .reg .b32 %aql_grid<5>; .reg .pred %aql_leave;");
    if waits {
        text += " griddepcontrol.wait;";
    }
    for word in 0..5 {
        text += &format!(" ld.param.u32 %aql_grid{word}, [aql_grid+{}];", 4 * word);
    }
    text += " setp.ne.u32 %aql_leave, %aql_grid4, 0;";
    if !module.tolerates_ragged_grids(kernel) {
        return text + " @%aql_leave exit;";
    }
    text += " .reg .b32 %aql_a, %aql_b; @!%aql_leave bra.uni $aql_body;";
    for (word, axis) in ["x", "y", "z"].into_iter().enumerate() {
        // What the earlier workgroups leave of the grid cannot overflow, as an index could.
        text += &format!(
            " mov.u32 %aql_a, %ctaid.{axis}; mov.u32 %aql_b, %ntid.{axis}; \
             mul.lo.u32 %aql_a, %aql_a, %aql_b; sub.u32 %aql_a, %aql_grid{word}, %aql_a; \
             mov.u32 %aql_b, %tid.{axis}; setp.ge.u32 %aql_leave, %aql_b, %aql_a; @%aql_leave exit;"
        );
    }
    text + " $aql_body:"
}
