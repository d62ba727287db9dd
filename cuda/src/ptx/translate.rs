//! From a module to the pieces that go into the processor.

use super::PtxError;
use super::module::{Dialect, Function, Module};
use super::rewrite::{ARGUMENTS, CONTEXT, Place, Rewriter, is_barrier};
use super::text::{Variable, uncomment};
use crate::layout::MAX_ARGUMENT_SIZE;
use std::collections::HashMap;
use std::ops::Range;

const WORKGROUPS: &str = include_str!("../../device/workgroups.ptx");

/// How a workgroup's share of a block's shared memory is aligned.
const GROUP_ALIGN: u32 = 128;

/// What a launch must know of a kernel.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Signature {
    pub(crate) name: String,
    pub(crate) parameters: Vec<Range<u32>>,
    /// A multiple of 16.
    pub(crate) group_size: u32,
    /// Whether a workgroup must finish before its threads start on the next.
    pub(crate) synchronises: bool,
}

impl Signature {
    pub(crate) fn argument_size(&self) -> u32 {
        self.parameters.last().map_or(0, |last| last.end)
    }
}

/// A module's code, ready to be pasted into the processor.
#[derive(Debug)]
pub(crate) struct Translation {
    pub(super) dialect: Dialect,
    pub(super) externals: Vec<(String, String)>,
    pub(super) functions: String,
    pub(crate) kernels: Vec<(Signature, String)>,
}

/// Hands out offsets, in order and aligned.
#[derive(Clone, Copy, Default)]
struct Packer(u32);

impl Packer {
    fn place(&mut self, variable: &Variable) -> Result<Range<u32>, PtxError> {
        let start = self.0.checked_next_multiple_of(variable.align);
        let end = start.and_then(|start| start.checked_add(variable.size.unwrap_or(0)));
        match start.zip(end) {
            Some((start, end)) if variable.align <= GROUP_ALIGN && end < 1 << 20 => {
                self.0 = end;
                Ok(start..end)
            }
            _ => Err(PtxError::unsupported(
                "the file",
                &variable.name,
                "this size or alignment",
            )),
        }
    }

    /// Places each variable of known size in group memory, and the others at its dynamic end.
    fn place_shared<'a>(
        &mut self,
        variables: impl IntoIterator<Item = &'a Variable>,
        places: &mut HashMap<&'a str, Place>,
    ) -> Result<(), PtxError> {
        for variable in variables {
            let offset = self.place(variable)?.start;
            let place = match variable.size {
                Some(_) => Place::Shared("%aql_group", offset),
                None => Place::Shared("%aql_dynamic", 0),
            };
            places.insert(&variable.name, place);
        }
        Ok(())
    }
}

impl Module {
    /// Translates the module, whose [globals](Self::globals) are at `addresses`. No other module in
    /// the processor may have the same `id`.
    pub(crate) fn translate(&self, id: usize, addresses: &[u64]) -> Result<Translation, PtxError> {
        let prefix = format!("aql{id}_");
        let globals = self.globals().zip(addresses);
        let mut places: HashMap<_, _> = globals
            .map(|(name, &at)| (name, Place::Global(at)))
            .collect();

        // Group memory that functions use has one place for every kernel that calls any.
        let in_functions =
            |variable: &&Variable| self.functions.iter().any(|f| f.mentions(&variable.name));
        let mut common = Packer::default();
        let global_places = places.clone();
        common.place_shared(self.shared.iter().filter(in_functions), &mut places)?;
        let mut functions = String::new();
        for function in &self.functions {
            let mut places = places.clone();
            common.place_shared(&function.shared, &mut places)?;
            functions += &function.declaration(&prefix);
            functions += &match function.body {
                Some(_) => format!(
                    "{{\n{}}}\n",
                    Rewriter::body(self, &prefix, function, places)?
                ),
                None => ";\n".into(),
            };
        }

        let translate_kernel = |kernel| {
            let kernel: &Function = kernel;
            let calls = self
                .functions
                .iter()
                .any(|function| kernel.mentions(&function.name));
            let (mut group, mut places) = match calls {
                true => (common, places.clone()),
                false => (Packer::default(), global_places.clone()),
            };
            let from_file = self.shared.iter().filter(|variable| {
                kernel.mentions(&variable.name)
                    && !(calls && variable.size.is_some() && in_functions(variable))
            });
            group.place_shared(from_file.chain(&kernel.shared), &mut places)?;
            let dynamic = self
                .shared
                .iter()
                .filter(|variable| variable.size.is_none());
            let align = dynamic.fold(16, |align, variable| {
                variable.align.min(GROUP_ALIGN).max(align)
            });
            let shares_memory = places
                .values()
                .any(|place| matches!(place, Place::Shared(..)));

            let (mut arguments, mut parameters) = (Packer::default(), Vec::new());
            let declared = kernel.parameters.split(',').filter(|text| !text.is_empty());
            let declared = declared
                .map(Variable::parse)
                .collect::<Result<Vec<_>, _>>()?;
            let mut places: HashMap<&str, _> = places;
            for parameter in &declared {
                let bytes = arguments.place(parameter)?;
                places.insert(
                    &parameter.name,
                    Place::Shared("%aql_job", ARGUMENTS + bytes.start),
                );
                parameters.push(bytes);
            }
            if arguments.0 > MAX_ARGUMENT_SIZE {
                let why = "more than 4096 bytes of parameters";
                return Err(PtxError::unsupported(&kernel.name, ".param", why));
            }

            let mut code = self.functions.iter().filter(|_| calls).chain([kernel]);
            let signature = Signature {
                name: kernel.name.clone(),
                parameters,
                group_size: group.0.next_multiple_of(align),
                synchronises: shares_memory
                    || group.0 > 0
                    || code.any(|function| function.operations().any(|(op, _)| is_barrier(op))),
            };
            let body = Rewriter::body(self, &prefix, kernel, places)?;
            let code = workgroup_loop(&signature, &body);
            Ok((signature, code))
        };
        Ok(Translation {
            dialect: self.dialect.clone(),
            externals: self.externals.clone(),
            kernels: self
                .kernels
                .iter()
                .map(translate_kernel)
                .collect::<Result<_, _>>()?,
            functions,
        })
    }
}

impl Function {
    fn declaration(&self, prefix: &str) -> String {
        let own = Some(self.parameters.clone()).filter(|text| !text.is_empty());
        let context = CONTEXT.map(|register| format!(".reg .b32 {register}"));
        let parameters = own
            .into_iter()
            .chain(context)
            .collect::<Vec<_>>()
            .join(", ");
        format!(
            ".func {} {prefix}{}({parameters})\n",
            self.result, self.name
        )
    }
}

fn workgroup_loop(signature: &Signature, body: &str) -> String {
    uncomment(WORKGROUPS)
        .replace(
            "IF_SYNCHRONISES",
            if signature.synchronises { "" } else { "//" },
        )
        .replace("GROUP_BYTES", &signature.group_size.to_string())
        .replace("BODY", body)
}
