//! A PTX file, taken apart.

use super::PtxError;
use super::text::{self, Statement, Variable, words};

/// The PTX version and the GPU generation that a file asks for, ordered by how much they ask.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Dialect {
    pub(super) version: (u32, u32),
    /// As in 90 and "a".
    pub(super) target: (u32, String),
}

impl Dialect {
    pub(super) fn covering(self, other: &Self) -> Self {
        Self {
            version: self.version.max(other.version),
            target: self.target.max(other.target.clone()),
        }
    }

    pub(super) fn header(&self) -> String {
        let ((major, minor), (sm, suffix)) = (self.version, &self.target);
        format!(".version {major}.{minor}\n.target sm_{sm}{suffix}\n.address_size 64\n")
    }

    /// Takes the directives that end with their line out of `source`.
    pub(super) fn extract(source: &str) -> Result<(Self, String), PtxError> {
        let (mut version, mut target, mut wide, mut rest) = (None, None, false, String::new());
        for line in source.lines() {
            let mut words = words(line);
            match (words.next(), words.next()) {
                (Some(".version"), Some(number)) => {
                    let parts = number.split_once('.');
                    version = parts.and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
                }
                (Some(".target"), Some(name)) => {
                    let name = name.trim_start_matches("sm_");
                    let digits = name.trim_end_matches(char::is_alphabetic);
                    target = (digits.parse().ok()).map(|sm| (sm, name[digits.len()..].into()));
                }
                (Some(".address_size"), bits) => wide = bits == Some("64"),
                (Some(".file" | ".loc"), _) => {}
                _ => rest.extend([line, "\n"]),
            }
        }
        match (version, target, wide) {
            (Some(version), Some(target), true) => Ok((Self { version, target }, rest)),
            _ => Err(PtxError::NotPtx),
        }
    }
}

/// A kernel or a device function.
#[derive(Debug)]
pub(super) struct Function {
    pub(super) name: String,
    /// With its parentheses; empty if there is none.
    pub(super) result: String,
    /// Without their parentheses.
    pub(super) parameters: String,
    /// `None` for a prototype.
    pub(super) body: Option<Vec<Statement>>,
    /// The group memory declared in the body, which no longer holds the declarations.
    pub(super) shared: Vec<Variable>,
}

impl Function {
    /// Reads `header`, which follows `.entry` or `.func`.
    fn parse(header: &str, body: Option<&str>) -> Result<Self, PtxError> {
        let parenthesised = |text: &str| {
            let end = text.strip_prefix('(').and_then(|text| text.find(')'));
            end.map_or(0, |end| end + 2)
        };
        let header = header.trim_start();
        let (result, rest) = header.split_at(parenthesised(header));
        let (name, rest) = text::first_word(rest.trim_start());
        let rest = rest.trim_start();
        if name.is_empty() {
            return Err(PtxError::malformed("a function has no name", header));
        }
        let mut body = body.map(text::statements).transpose()?;
        let mut shared = Vec::new();
        for declaration in body.iter_mut().flat_map(|body| {
            body.extract_if(.., |statement| {
                matches!(statement, Statement::Operation { opcode, .. } if opcode.starts_with(".shared"))
            })
        }) {
            if let Statement::Operation { opcode, operands, .. } = declaration {
                shared.push(Variable::parse(&format!("{opcode} {operands}"))?);
            }
        }
        Ok(Self {
            name: name.into(),
            result: result.into(),
            parameters: rest[..parenthesised(rest)]
                .trim_matches(['(', ')'])
                .trim()
                .into(),
            body,
            shared,
        })
    }

    /// The opcode and the operands of each instruction and declaration.
    pub(super) fn operations(&self) -> impl Iterator<Item = (&str, &str)> {
        self.body
            .iter()
            .flatten()
            .filter_map(|statement| match statement {
                Statement::Operation {
                    opcode, operands, ..
                } => Some((&**opcode, &**operands)),
                Statement::Structure(_) => None,
            })
    }

    pub(super) fn mentions(&self, name: &str) -> bool {
        (self.operations()).any(|(_, operands)| words(operands).any(|word| word == name))
    }
}

/// Everything that a PTX file declares.
#[derive(Debug, Default)]
pub(crate) struct Module {
    pub(super) dialect: Dialect,
    pub(super) kernels: Vec<Function>,
    pub(super) functions: Vec<Function>,
    /// Prototypes of what the driver supplies, such as `vprintf`, by name.
    pub(super) externals: Vec<(String, String)>,
    pub(super) shared: Vec<Variable>,
    /// Global and constant variables, each with its declaration from after the state space.
    pub(super) globals: Vec<(String, String)>,
}

impl Module {
    pub(crate) fn parse(source: &str) -> Result<Self, PtxError> {
        let (dialect, source) = Dialect::extract(&text::uncomment(source))?;
        let mut module = Self {
            dialect,
            ..Self::default()
        };
        let mut rest = source.trim_start();
        while !rest.is_empty() {
            let unfinished = || PtxError::malformed("the file ends early", rest);
            let mut end = rest.find([';', '{', '=']).ok_or_else(unfinished)?;
            if rest[end..].starts_with('=') {
                end = rest.find(';').ok_or_else(unfinished)?;
            }
            let (body, after) = match rest[end..].strip_prefix('{') {
                Some(inside) => text::block(inside).map(|(body, after)| (Some(body), after))?,
                None => (None, &rest[end + 1..]),
            };
            module.add(&rest[..end], body)?;
            rest = after.trim_start();
        }
        Ok(module)
    }

    fn add(&mut self, item: &str, body: Option<&str>) -> Result<(), PtxError> {
        let (mut kind, mut rest) = text::first_word(item);
        let external = kind == ".extern";
        if matches!(kind, ".visible" | ".weak" | ".extern" | ".common") {
            (kind, rest) = text::first_word(rest.trim_start());
        }
        match kind {
            ".entry" if body.is_some() => self.kernels.push(Function::parse(rest, body)?),
            ".func" if external => {
                (self.externals).push((Function::parse(rest, None)?.name, format!("{item};\n")));
            }
            ".func" => self.functions.push(Function::parse(rest, body)?),
            ".shared" => self.shared.push(Variable::parse(rest)?),
            ".global" | ".const" if !external && !rest.contains(".managed") => {
                (self.globals).push((Variable::parse(rest)?.name, rest.into()));
            }
            ".entry" | ".section" | ".pragma" | "" => {}
            _ => return Err(PtxError::unsupported("the file", item, "this declaration")),
        }
        Ok(())
    }

    /// The names of the kernels.
    pub(crate) fn kernels(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|kernel| &*kernel.name)
    }

    /// The names of the global and constant variables.
    pub(crate) fn globals(&self) -> impl Iterator<Item = &str> {
        self.globals.iter().map(|(name, _)| &**name)
    }

    /// A file of just the variables. Loaded by itself, it keeps their addresses and their values
    /// however often the processor is rebuilt.
    pub(crate) fn data(&self) -> String {
        let declare = |(_, declaration): &(_, String)| format!(".visible .global {declaration};\n");
        self.dialect.header() + &self.globals.iter().map(declare).collect::<String>()
    }
}
