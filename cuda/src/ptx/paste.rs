//! Rewrites a kernel to run inside the resident block, which cannot launch one.
//!
//! Parameters, ids, shared variables and `__syncthreads` go to the block's stand-ins, and all that
//! the kernel declares gets a name of its own. Every instruction and every name must be known.

use super::allowed;
use super::limits::{ARGUMENT_BYTES, GROUP_ALIGN, GROUP_BYTES, Needs, Reason};
use super::module::{Dialect, Function, GRID_REGISTERS, Module};
use super::text::{Statement, Tokens, Variable, declared_names, is_name, span, splice, statements};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

const PROCESSOR: &str = include_str!("../../device/processor.ptx");

// Offsets in `Job` of device/layout.h.
const DIMENSIONS: usize = 2;
const WORKGROUP: usize = 4;
const GRID: usize = 12;
const GROUP_SIZE: usize = 28;
const TEAM_THREADS: usize = 72;
const TEAM_BYTES: usize = 76;
const GROUPS: usize = 80;
const ARGUMENTS: u32 = 96;

/// What the driver says of a kernel that it has compiled as it stands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Compiled<'a> {
    pub(crate) parameters: &'a [Range<u32>],
    pub(crate) group_size: u32,
    /// The addresses of its file's variables, by name.
    pub(crate) globals: &'a HashMap<String, u64>,
}

/// A kernel, ready to go into the block.
#[derive(Debug)]
pub(crate) struct Pasted {
    pub(crate) needs: Needs,
    dialect: Dialect,
    /// Each name that it declares has [`UNIQUE`] in it.
    code: String,
}

/// Stands for the kernel's number until it is linked. No PTX can contain it.
const UNIQUE: &str = "\0";

/// A reason that names an instruction or a special register. A refused launch must not allocate,
/// so each is made once and kept. The language has only so many.
fn uses(word: &str) -> Reason {
    static REASONS: Mutex<BTreeSet<Reason>> = Mutex::new(BTreeSet::new());
    let reason = format!("it uses `{word}`");
    let mut reasons = REASONS.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = reasons
        .get(&*reason)
        .copied()
        .unwrap_or_else(|| reason.leak());
    reasons.insert(kept);
    kept
}

/// Rewrites `kernel`, or says why it cannot run in the block.
pub(crate) fn rewrite<'t>(
    module: &Module<'t>,
    kernel: &Function<'t>,
    compiled: Compiled<'_>,
) -> Result<Pasted, Reason> {
    if module.dialect.target < 70 {
        return Err("its PTX is for a GPU older than sm_70");
    }
    let argument_bytes = compiled.parameters.last().map_or(0, |last| last.end);
    if argument_bytes > ARGUMENT_BYTES {
        return Err("it takes more than 256 bytes of arguments");
    }
    let names = declared_names(kernel.parameters.unwrap_or_default());
    let mut rewriter = Rewriter {
        module,
        globals: compiled.globals,
        parameters: names
            .zip(compiled.parameters.iter().map(|bytes| bytes.start))
            .collect(),
        declared: HashSet::new(),
        numbered: HashSet::new(),
        shared: HashMap::new(),
        needs: Needs {
            argument_bytes,
            counted_bytes: compiled.group_size,
            ..Needs::default()
        },
        stand_ins: BTreeMap::new(),
    };
    statements(kernel.body).try_for_each(|statement| rewriter.declare(statement))?;
    let body = statements(kernel.body).map(|statement| rewriter.statement(statement));
    let body = body.collect::<Result<String, _>>()?;
    Ok(Pasted {
        needs: rewriter.needs,
        dialect: module.dialect,
        code: rewriter.finish(&body),
    })
}

struct Rewriter<'a, 't> {
    module: &'a Module<'t>,
    globals: &'a HashMap<String, u64>,
    /// With their offsets.
    parameters: HashMap<&'t str, u32>,
    /// Its registers, local variables and labels.
    declared: HashSet<&'t str>,
    /// What registers such as `%r<9>` are called before their number.
    numbered: HashSet<&'t str>,
    /// How far before the end of the workgroup's memory each variable starts. `None` for those at
    /// its start, which is the memory that a launch adds.
    shared: HashMap<&'t str, Option<u32>>,
    needs: Needs,
    /// The registers that the body has come to use, and the instructions that set them.
    stand_ins: BTreeMap<String, String>,
}

impl<'t> Rewriter<'_, 't> {
    /// Checks an instruction, or notes what a statement declares.
    fn declare(&mut self, statement: Statement<'t>) -> Result<(), Reason> {
        match statement {
            Statement::Label(name) => drop(self.declared.insert(name)),
            Statement::Brace(_)
            | Statement::Operation {
                opcode: ".pragma", ..
            } => {}
            Statement::Operation {
                opcode: ".shared",
                operands,
                ..
            } => self.place(operands)?,
            Statement::Operation {
                opcode, operands, ..
            } if is_private_declaration(opcode) => {
                for name in declared_names(operands) {
                    let after = &operands[span(operands, name).end..];
                    match Tokens(after).skip_if("<") {
                        true => self.numbered.insert(name),
                        false => self.declared.insert(name),
                    };
                }
            }
            // Inside a body, only a call has parameters.
            Statement::Operation {
                opcode: ".param", ..
            } => return Err(uses("call")),
            Statement::Operation {
                opcode, operands, ..
            } => {
                if allowed::workgroup_barrier(opcode, operands) {
                    self.needs.synchronises = true;
                } else if !allowed::instruction(opcode) {
                    return Err(uses(opcode));
                }
            }
        }
        Ok(())
    }

    /// Gives a shared variable its place.
    fn place(&mut self, declaration: &'t str) -> Result<(), Reason> {
        let variable =
            Variable::parse(declaration).filter(|variable| variable.align <= GROUP_ALIGN);
        let Variable { name, align, size } =
            variable.ok_or("it declares group memory in an unusual form")?;
        if let Some(size) = size {
            let end = self.needs.own_bytes.saturating_add(size);
            if end.max(self.needs.counted_bytes) > GROUP_BYTES {
                return Err("it has more than 32 KiB of group memory");
            }
            self.needs.own_bytes = end.next_multiple_of(align);
        }
        let is_hidden = self
            .shared
            .insert(name, size.map(|_| self.needs.own_bytes))
            .is_some();
        if is_hidden
            || self
                .module
                .shared
                .get(name)
                .is_some_and(|outer| !std::ptr::eq(*outer, declaration))
        {
            return Err(HIDES_A_NAME);
        }
        Ok(())
    }

    fn statement(&mut self, statement: Statement<'t>) -> Result<String, Reason> {
        let (guard, opcode, operands) = match statement {
            Statement::Brace(brace) => return Ok(format!("{brace}\n")),
            Statement::Label(name) => return Ok(format!("{}:\n", own_name(name))),
            Statement::Operation {
                guard,
                opcode,
                operands,
            } => (guard, opcode, operands),
        };
        let guard = self.operands("", guard)?;
        Ok(match opcode.split('.').next() {
            _ if opcode == ".shared" => String::new(),
            Some("ret" | "exit") => format!("{guard} bra $aql{UNIQUE}_done;\n"),
            Some("bar" | "barrier") => {
                // Hardware barriers discount threads that have exited, but ours never do. So each is
                // a vote on whether all have finished, which those that have repeat until it passes.
                // This vote cannot pass. But a divided warp runs one side's barrier for both, so if
                // the result were unused here, the assembler would drop it for the other side too.
                format!("mov.pred %aql_vote, 0;\n{guard} {VOTE}@%aql_vote trap;\n")
            }
            Some("") => format!("{opcode} {};\n", self.operands(opcode, operands)?),
            _ => format!(
                "{guard} {} {};\n",
                redirect(opcode),
                self.operands(opcode, operands)?
            ),
        })
    }

    fn operands(&mut self, opcode: &str, text: &'t str) -> Result<String, Reason> {
        let (mut edits, mut in_brackets) = (Vec::new(), false);
        let reads_argument = opcode.starts_with("ld.param");
        for token in Tokens(text) {
            in_brackets = token == "[" || in_brackets && token != "]";
            if !is_name(token) {
                continue;
            }
            let is_argument = self.parameters.contains_key(token);
            let is_misused = if reads_argument && in_brackets {
                !is_argument
            } else {
                is_argument
            };
            if is_misused || opcode.starts_with("cvta") && opcode.contains(".param") {
                return Err("it takes the address of an argument");
            }
            let is_wide = opcode.ends_with("64") && !in_brackets;
            edits.push((token, self.name(token, is_wide, opcode)?));
        }
        Ok(splice(text, edits))
    }

    /// What takes the place of a name.
    fn name(&mut self, token: &'t str, is_wide: bool, opcode: &str) -> Result<String, Reason> {
        // A vector's element follows a dot.
        let stem = token.split('.').next().unwrap_or(token);
        let unnumbered = stem.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_own = self.declared.contains(stem)
            || (unnumbered.len()..stem.len()).any(|end| self.numbered.contains(&stem[..end]));
        if is_private_declaration(opcode) {
            return Ok(own_name(token));
        }
        match (is_own, self.outer_name(token, is_wide)?) {
            (true, None) => Ok(own_name(token)),
            (true, Some(_)) => Err(HIDES_A_NAME),
            (false, Some(stand_in)) => Ok(stand_in),
            (false, None) if token.starts_with('%') => Err(uses(token)),
            (false, None) => {
                Err("it takes the address of a function, or of a variable that has none here")
            }
        }
    }

    /// The stand-in for a name that is not among the kernel's own registers and labels.
    fn outer_name(&mut self, name: &'t str, is_wide: bool) -> Result<Option<String>, Reason> {
        if let Some(offset) = self.parameters.get(name) {
            let set = format!("add.u32 @, %aql_job, {};", ARGUMENTS + offset);
            return Ok(Some(self.stand_in(&format!("argument{offset}"), 32, &set)));
        }
        if let Some(declaration) = self
            .module
            .shared
            .get(name)
            .filter(|_| !self.shared.contains_key(name))
        {
            self.place(declaration)?;
        }
        if let Some(&place) = self.shared.get(name) {
            let (name, set) = match place {
                None => ("dynamic".into(), "mov.b32 @, %aql_memory;".into()),
                Some(back) => (
                    format!("shared{back}"),
                    format!(
                        "{} add.u32 @, @, %aql_memory; sub.u32 @, @, {back};",
                        load(32, TEAM_BYTES)
                    ),
                ),
            };
            let narrow = self.stand_in(&name, 32, &set);
            // The name sorts after the narrow one's, and so does the instruction that sets it.
            let widen = |this: &mut Self| {
                this.stand_in(
                    &format!("{name}_wide"),
                    64,
                    &format!("cvt.u64.u32 @, {narrow};"),
                )
            };
            return Ok(Some(if is_wide { widen(self) } else { narrow }));
        }
        if let Some(address) = self.globals.get(name) {
            return Ok(Some(self.stand_in(
                &format!("at{address:x}"),
                64,
                &format!("mov.b64 @, {address};"),
            )));
        }
        Ok(self.special_register(name))
    }

    fn special_register(&mut self, name: &str) -> Option<String> {
        let (stem, axis) = name.split_once('.').unwrap_or((name, ""));
        let index = ["x", "y", "z"].iter().position(|&each| each == axis);
        let set = match (
            stem,
            index,
            GRID_REGISTERS.iter().position(|&each| each == name),
        ) {
            ("%tid" | "%ctaid", Some(_), _) => return Some(format!("%aql_{}_{axis}", &stem[1..])),
            ("%ntid", Some(axis), _) => load(16, WORKGROUP + 2 * axis),
            ("%nctaid", Some(axis), _) => load(32, GROUPS + 4 * axis),
            (_, _, Some(3)) => load(16, DIMENSIONS) + " and.b32 @, @, 3;",
            (_, _, Some(axis)) => load(32, GRID + 4 * axis),
            ("%dynamic_smem_size", ..) => {
                let own = self.needs.counted_bytes;
                format!(
                    "{} max.u32 @, @, {own}; sub.u32 @, @, {own};",
                    load(32, GROUP_SIZE)
                )
            }
            _ => return allowed::special_register(name).then(|| name.into()),
        };
        Some(self.stand_in(&format!("{}{axis}", &stem[1..]), 32, &set))
    }

    /// A register that `set`, with the register in place of each `@`, sets before the body.
    fn stand_in(&mut self, name: &str, bits: u32, set: &str) -> String {
        let register = format!("%aql{UNIQUE}_{name}");
        let text = || {
            format!(
                ".reg .b{bits} {register};\n{}\n",
                set.replace('@', &register)
            )
        };
        self.stand_ins.entry(register.clone()).or_insert_with(text);
        register
    }

    fn finish(self, body: &str) -> String {
        let done = format!("$aql{UNIQUE}_done");
        let (first, last) = match self.needs.synchronises {
            true => (
                format!("ld.shared.u32 %aql_threads, [%aql_job+{TEAM_THREADS}];\n"),
                format!("mov.pred %aql_vote, 1;\n{VOTE}@!%aql_vote bra {done};\n"),
            ),
            false => Default::default(),
        };
        let stand_ins: String = self.stand_ins.into_values().collect();
        format!(
            "{{\n{first}{stand_ins}@%aql_outside bra {done};\n{{\n{body}}}\n{done}:\n{last}}}\n"
        )
    }
}

const HIDES_A_NAME: Reason = "one of its names hides another";
const VOTE: &str = "barrier.red.and.pred %aql_vote, %aql_barrier, %aql_threads, %aql_vote;\n";

fn is_private_declaration(opcode: &str) -> bool {
    matches!(opcode.split('.').nth(1), Some("reg" | "local")) && opcode.starts_with('.')
}

fn own_name(name: &str) -> String {
    match name.strip_prefix('%') {
        Some(rest) => format!("%k{UNIQUE}_{rest}"),
        None => format!("$k{UNIQUE}_{name}"),
    }
}

fn load(bits: u32, offset: usize) -> String {
    format!("ld.shared.u{bits} @, [%aql_job+{offset}];")
}

/// `opcode`, for where its memory now is. What one kernel only reads the next may write, and no
/// launch empties the read-only and constant caches between them, so they are not used.
fn redirect(opcode: &str) -> String {
    let parts = opcode.split('.').filter_map(|part| match part {
        "nc" => None,
        "ldu" => Some("ld"),
        "const" => Some("global"),
        "param" | "param::entry" => Some("shared"),
        other => Some(other),
    });
    parts.collect::<Vec<_>>().join(".")
}

/// The resident block's PTX, with `kernels` in it, each known by the kernel object beside it.
pub(crate) fn link<'a>(kernels: impl IntoIterator<Item = (u64, &'a Pasted)>) -> String {
    let (mut version, mut target) = ((7, 0), 70);
    let (mut look_up, mut choice, mut bodies) = (String::new(), String::new(), String::new());
    for (number, (object, kernel)) in (1_u64..).zip(kernels) {
        version = version.max(kernel.dialect.version);
        target = target.max(kernel.dialect.target);
        let needs = kernel.needs;
        // `Linked` of device/job.h.
        let linked = number
            | u64::from(needs.argument_bytes.div_ceil(16)) << 24
            | u64::from(needs.synchronises) << 31
            | u64::from(needs.counted_bytes) << 32
            | u64::from(needs.own_bytes) << 48;
        look_up += &format!(
            "setp.eq.b64 %aql_found, %aql_object, {object:#x};\n\
             @%aql_found mov.b64 %aql_linked, {linked:#x};\n"
        );
        choice += &format!(
            "setp.eq.u32 %aql_vote, %aql_kernel, {number};\n@%aql_vote bra.uni $aql{number};\n"
        );
        let code = kernel.code.replace(UNIQUE, &number.to_string());
        bodies += &format!("$aql{number}:\n{code}bra $aql_end;\n");
    }
    let kernels = format!(
        ".reg .pred %aql_outside, %aql_vote;\n.reg .b32 %aql_threads;\n\
         setp.eq.u32 %aql_outside, %aql_inside, 0;\n{choice}trap;\n{bodies}$aql_end:\n"
    );
    PROCESSOR
        .replace(
            ".version 7.0",
            &format!(".version {}.{}", version.0, version.1),
        )
        .replace(".target sm_70", &format!(".target sm_{target}"))
        .replace("// AQL_LOOK_UP", &look_up)
        .replace("// AQL_KERNELS", &kernels)
}
