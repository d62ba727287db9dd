//! The changes that let a function's body run as one of many workgroups in a resident block.

use super::PtxError;
use super::module::{Function, Module};
use super::text::{Statement, map_words, words};
use std::collections::{BTreeMap, HashMap};

/// The registers that say which work-item this is. Each device function gets them as extra parameters.
pub(super) const CONTEXT: [&str; 9] = [
    "%aql_job",
    "%aql_tid_x",
    "%aql_tid_yz",
    "%aql_ctaid_x",
    "%aql_ctaid_y",
    "%aql_ctaid_z",
    "%aql_group",
    "%aql_dynamic",
    "%aql_barrier",
];

/// Special registers that `Launch` in device/layout.h stands in for, and their offsets in it.
const FROM_LAUNCH: [(&str, u32); 11] = [
    ("%ntid.x", 0),
    ("%ntid.y", 4),
    ("%ntid.z", 8),
    ("%nctaid.x", 16),
    ("%nctaid.y", 20),
    ("%nctaid.z", 24),
    ("%envreg28", 32),
    ("%envreg29", 36),
    ("%envreg30", 40),
    ("%envreg31", 48),
    ("%dynamic_smem_size", 52),
];

/// Where a kernel's arguments start, from its `Launch`.
pub(super) const ARGUMENTS: u32 = 96;

/// Where a variable now lives.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    /// In shared memory, at an offset from one of the [`CONTEXT`] registers.
    Shared(&'static str, u32),
    Global(u64),
}

pub(super) fn is_barrier(opcode: &str) -> bool {
    matches!(opcode.split('.').next(), Some("bar" | "barrier")) && !opcode.contains(".warp")
}

pub(super) struct Rewriter<'a> {
    module: &'a Module,
    prefix: &'a str,
    function: &'a Function,
    is_kernel: bool,
    places: HashMap<&'a str, Place>,
    /// The registers that the body has come to use, and the instructions that set them.
    prologue: BTreeMap<String, String>,
}

impl<'a> Rewriter<'a> {
    /// The new body of `function`, without braces. `prefix` goes before the names of the functions
    /// that it calls.
    pub(super) fn body(
        module: &'a Module,
        prefix: &'a str,
        function: &'a Function,
        places: HashMap<&'a str, Place>,
    ) -> Result<String, PtxError> {
        let mut rewriter = Self {
            module,
            prefix,
            function,
            is_kernel: module.kernels().any(|name| name == function.name),
            places,
            prologue: BTreeMap::new(),
        };
        let mut body = String::new();
        for statement in function.body.iter().flatten() {
            body += &match statement {
                Statement::Structure(text) => format!("{text}\n"),
                Statement::Operation {
                    guard,
                    opcode,
                    operands,
                } => {
                    format!("{guard} {};\n", rewriter.operation(opcode, operands)?)
                }
            };
        }
        Ok(rewriter.prologue.into_values().collect::<String>() + &body)
    }

    fn operation(&mut self, opcode: &str, operands: &str) -> Result<String, PtxError> {
        let function = self.function;
        let refuse =
            |why| PtxError::unsupported(&function.name, &format!("{opcode} {operands}"), why);
        let mut parts: Vec<_> = opcode.split('.').collect();
        match parts[..] {
            ["ret" | "exit", ..] if self.is_kernel => return Ok("bra $aql_done".into()),
            ["exit", ..] => return Err(refuse("leaving a kernel from a function that it calls")),
            ["tex" | "tld4" | "suld" | "sust" | "sured", ..] => return Err(refuse("textures")),
            ["alloca" | "setmaxnreg", ..] => return Err(refuse("resizing the stack or registers")),
            ["", "callprototype" | "calltargets", ..] => return Err(refuse("function pointers")),
            ["", "global" | "const", ..] => return Err(refuse("globals declared in a function")),
            ["", ..] => return Ok(format!("{opcode} {operands}")),
            _ if is_barrier(opcode) => {
                if !opcode.contains(".sync") || operands != "0" {
                    return Err(refuse("barriers other than __syncthreads"));
                }
                return Ok(self.barrier());
            }
            _ => {}
        }

        // Memory that one kernel only reads, the next may write: the read-only cache would go stale.
        parts.retain(|&part| part != "nc");
        let reads_argument =
            self.is_kernel && parts[0] != "st" && !self.names_call_parameter(operands);
        for part in &mut parts {
            *part = match *part {
                "ldu" => "ld",
                "const" => "global",
                "param" | "param::entry" if reads_argument => "shared",
                other => other,
            };
        }
        let (is_call, is_wide) = (parts[0] == "call", opcode.ends_with("64"));
        let mut calls_own = false;
        let mut operands = map_words(operands, |word, before| {
            if self
                .module
                .functions
                .iter()
                .any(|function| function.name == word)
            {
                calls_own = true;
                let renamed = is_call.then(|| format!("{}{word}", self.prefix));
                return renamed.map(Some).ok_or_else(|| refuse("function pointers"));
            }
            if let Some(&place) = self.places.get(word) {
                let in_brackets = before.rfind('[') > before.rfind(']');
                return Ok(Some(self.address(place, is_wide && !in_brackets)));
            }
            self.special_register(word).map_err(refuse)
        })?;
        if calls_own {
            let context = CONTEXT.join(", ");
            operands = match operands.strip_suffix(')').map(str::trim_end) {
                Some(open) if open.ends_with('(') => format!("{open}{context})"),
                Some(open) => format!("{open}, {context})"),
                None => format!("{operands}, ({context})"),
            };
        }
        Ok(format!("{} {operands}", parts.join(".")))
    }

    fn names_call_parameter(&self, operands: &str) -> bool {
        let declarations = self
            .function
            .operations()
            .filter(|(op, _)| op.starts_with(".param"));
        let mut names = declarations.filter_map(|(_, declaration)| {
            words(declaration.split('[').next().unwrap_or_default()).last()
        });
        names.any(|name| words(operands).any(|word| word == name))
    }

    /// Hardware barriers count threads that have exited, but ours never exit. So each barrier is a
    /// vote on whether all have finished, which those that have finished repeat until it passes.
    fn barrier(&mut self) -> String {
        let threads = self.define("threads", "b32", "ld.shared.b32 {}, [%aql_job+56]");
        let vote = self.define("running", "pred", "mov.pred {}, 0");
        let result = self.define("passed", "pred", "mov.pred {}, 0");
        // This vote cannot pass. But a divided warp runs one side's barrier for both, so if the
        // result were unused here, the assembler would drop it for the finished threads too.
        format!("barrier.red.and.pred {result}, %aql_barrier, {threads}, {vote};\n@{result} trap")
    }

    fn address(&mut self, place: Place, is_wide: bool) -> String {
        match place {
            Place::Global(address) => self.define(
                &format!("at{address:x}"),
                "b64",
                &format!("mov.b64 {{}}, {address}"),
            ),
            Place::Shared(base, offset) => {
                let name = format!("{}{offset}", &base["%aql_".len()..]);
                let narrow = self.define(&name, "b32", &format!("add.u32 {{}}, {base}, {offset}"));
                if !is_wide {
                    return narrow;
                }
                // The name sorts after the narrow one's, and so does its place in the prologue.
                self.define(
                    &format!("{name}_wide"),
                    "b64",
                    &format!("cvt.u64.u32 {{}}, {narrow}"),
                )
            }
        }
    }

    fn special_register(&mut self, word: &str) -> Result<Option<String>, &'static str> {
        let Some(name) = word.strip_prefix('%') else {
            return Ok(None);
        };
        let own = name.replace('.', "_");
        Ok(Some(match name {
            "tid.x" | "ctaid.x" | "ctaid.y" | "ctaid.z" => format!("%aql_{own}"),
            "tid.y" => self.define(&own, "b32", "and.b32 {}, %aql_tid_yz, 0xFFFF"),
            "tid.z" => self.define(&own, "b32", "shr.u32 {}, %aql_tid_yz, 16"),
            _ => match FROM_LAUNCH.iter().find(|(register, _)| *register == word) {
                Some((_, at)) => {
                    self.define(&own, "b32", &format!("ld.shared.b32 {{}}, [%aql_job+{at}]"))
                }
                None if name.starts_with("envreg") => return Err("cooperative launch"),
                None if name.contains("cluster") => return Err("thread block clusters"),
                None if matches!(
                    name,
                    "tid" | "ntid" | "ctaid" | "nctaid" | "total_smem_size"
                ) =>
                {
                    return Err("this special register");
                }
                None => return Ok(None),
            },
        }))
    }

    /// A register that `instruction`, with the register in place of `{}`, sets before the body.
    fn define(&mut self, name: &str, kind: &str, instruction: &str) -> String {
        let register = format!("%aql_{name}");
        let text = format!(
            ".reg .{kind} {register};\n{};\n",
            instruction.replace("{}", &register)
        );
        self.prologue.insert(register.clone(), text);
        register
    }
}
