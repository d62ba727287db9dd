//! Reads a module, and gives its variables their memory. Nested scopes share their names.

use super::code::{Instruction, Kernel, Operand, Operation, Special, Type, Variable};
use super::decode::decode;
use crate::memory::{self, Kind};
use std::collections::HashMap;
use std::ops::Range;

/// The error is what the compiler would log.
type Result<T> = std::result::Result<T, String>;
type Tokens<'t> = &'t [&'t str];

pub(crate) fn parse(text: &str) -> Result<(Vec<Kernel>, Vec<Variable>)> {
    let tokens = tokens(text);
    let (mut rest, mut kernels, mut variables) = (&tokens[..], Vec::new(), Vec::new());
    let mut shared = Vec::new();
    while let [first, after @ ..] = rest {
        rest = after;
        match *first {
            ".visible" | ".extern" | ".weak" => {}
            ".global" | ".const" => {
                let declaration = Declaration::read(until(&mut rest, &[";"])?)?;
                variables.push(declaration.allocate(&variables)?);
            }
            ".shared" => shared.push(Declaration::read(until(&mut rest, &[";"])?)?),
            ".entry" | ".func" => {
                let length = rest.iter().position(|token| matches!(*token, "{" | ";"));
                let (head, after) = rest.split_at(length.ok_or("a function has no body")?);
                rest = &after[1..];
                if after[0] == "{" {
                    let body = until(&mut rest, &["}"])?;
                    if *first == ".entry" {
                        kernels.push(kernel(head, body, &shared, &variables)?);
                    }
                }
            }
            other => return Err(format!("syntax error near '{other}'")),
        }
    }
    Ok((kernels, variables))
}

/// Words and marks, without comments and the directives that end with their line.
fn tokens(text: &str) -> Vec<&str> {
    let in_word = |c: char| c.is_alphanumeric() || "_$%.".contains(c);
    let ignored = [
        "//",
        ".version",
        ".target",
        ".address_size",
        ".file",
        ".loc ",
        ".loc\t",
        ".pragma",
    ];
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        if ignored.iter().any(|start| rest.starts_with(start)) {
            length = rest.find('\n').unwrap_or(rest.len());
        } else {
            if in_word(first) {
                length = rest.find(|c| !in_word(c)).unwrap_or(rest.len());
            }
            tokens.push(&rest[..length]);
        }
        rest = rest[length..].trim_start();
    }
    tokens
}

/// Takes the tokens before the first of `ends` that is outside brackets, and drops that one.
fn until<'t>(tokens: &mut Tokens<'t>, ends: &[&str]) -> Result<Tokens<'t>> {
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate() {
        match *token {
            _ if depth == 0 && ends.contains(token) => {
                let taken = &tokens[..index];
                *tokens = &tokens[index + 1..];
                return Ok(taken);
            }
            "{" | "(" | "[" => depth += 1,
            "}" | ")" | "]" => depth -= 1,
            _ => {}
        }
    }
    Err(format!("syntax error: no '{}'", ends[0]))
}

fn comma_separated(mut tokens: Tokens<'_>) -> Vec<Tokens<'_>> {
    let mut items = Vec::new();
    while !tokens.is_empty() {
        items.push(until(&mut tokens, &[","]).unwrap_or_else(|_| std::mem::take(&mut tokens)));
    }
    items
}

fn number(tokens: Tokens<'_>) -> Option<u64> {
    match tokens {
        ["-", rest @ ..] => number(rest).map(u64::wrapping_neg),
        [word] => match word.trim_end_matches('U').split_at_checked(2) {
            Some(("0x" | "0f" | "0d", digits)) => u64::from_str_radix(digits, 16).ok(),
            _ => word.trim_end_matches('U').parse().ok(),
        },
        _ => None,
    }
}

/// Such as `.align 4 .b8 name[32] = {1, 2}`.
#[derive(Clone, Copy)]
struct Declaration<'t> {
    name: &'t str,
    element: usize,
    alignment: usize,
    /// Zero for an array of no stated length.
    bytes: usize,
    values: Tokens<'t>,
}

impl<'t> Declaration<'t> {
    fn read(tokens: Tokens<'t>) -> Result<Self> {
        let read = || {
            let is_name = |token: &&str| !token.starts_with('.') && number(&[token]).is_none();
            let (before, after) = tokens.split_at(tokens.iter().position(is_name)?);
            let element = before
                .iter()
                .find_map(|token| Type::named(&token[1..]))?
                .bytes();
            // After `.ptr`, an alignment is that of what the parameter points to.
            let own = before.split(|token| token.starts_with(".ptr")).next()?;
            let alignment = own.iter().find_map(|token| number(&[token]));
            let (count, values) = match &after[1..] {
                ["[", "]", values @ ..] => (0, values),
                ["[", count, "]", values @ ..] => (number(&[count])?, values),
                values => (1, values),
            };
            Some(Self {
                name: after[0],
                element,
                alignment: alignment.map_or(element, |bytes| bytes as usize),
                bytes: element * count as usize,
                values: match values {
                    ["=", "{", values @ .., "}"] | ["=", values @ ..] | values => values,
                },
            })
        };
        read().ok_or_else(|| format!("syntax error in '{}'", tokens.join(" ")))
    }

    /// Its place after the first `used` bytes of a state space, which grow to include it.
    fn place(&self, used: &mut usize) -> Range<usize> {
        let start = used.next_multiple_of(self.alignment);
        *used = start + self.bytes;
        start..*used
    }

    fn allocate(&self, earlier: &[Variable]) -> Result<Variable> {
        let mut contents = Vec::new();
        for value in comma_separated(self.values) {
            let named = earlier.iter().find(|each| value.contains(&&*each.name));
            let value = named.map(|variable| variable.address).or(number(value));
            contents.extend(&value.ok_or("a bad initial value")?.to_le_bytes()[..self.element]);
        }
        contents.resize(self.bytes, 0);
        let address = memory::allocate(Kind::Device, self.bytes).or(Err("out of memory"))?;
        memory::write(address, &contents).expect("it was just allocated");
        Ok(Variable {
            name: self.name.into(),
            address,
            bytes: self.bytes,
        })
    }
}

fn kernel<'t>(
    head: Tokens<'t>,
    mut body: Tokens<'t>,
    outer_shared: &[Declaration<'t>],
    variables: &'t [Variable],
) -> Result<Kernel> {
    let [name, "(", rest @ ..] = head else {
        return Err("syntax error in an entry's head".into());
    };
    let (mut rest, mut names, mut kernel) = (rest, Names::default(), Kernel::default());
    kernel.name = name.to_string();
    (names.constants).extend(variables.iter().map(|each| (&*each.name, each.address)));
    let (mut parameter_bytes, mut local_bytes, mut shared_bytes) = (0, 0, 0);
    for parameter in comma_separated(until(&mut rest, &[")"])?) {
        let parameter = Declaration::read(parameter)?;
        let place = parameter.place(&mut parameter_bytes);
        names.constants.insert(parameter.name, place.start as u64);
        kernel.parameters.push(place);
    }
    if let Some(at) = rest
        .iter()
        .position(|t| matches!(*t, ".maxntid" | ".reqntid"))
    {
        let sizes = rest[at + 1..].iter().take_while(|t| !t.starts_with('.'));
        kernel.max_threads = Some(sizes.filter_map(|t| t.parse::<u32>().ok()).product());
    }

    let mut shared = outer_shared.to_vec();
    shared.retain(|declaration| body.contains(&declaration.name));
    let mut statements = Vec::new();
    while !body.is_empty() {
        match body {
            ["{" | "}", rest @ ..] => body = rest,
            [label, ":", rest @ ..] if rest.first() != Some(&":") => {
                names.constants.insert(label, statements.len() as u64);
                body = rest;
            }
            _ => match until(&mut body, &[";"])? {
                [] | [".reg" | ".param", ..] => {}
                [".shared", rest @ ..] => shared.push(Declaration::read(rest)?),
                [".local", rest @ ..] => {
                    let local = Declaration::read(rest)?;
                    (names.constants)
                        .insert(local.name, local.place(&mut local_bytes).start as u64);
                }
                statement => statements.push(statement),
            },
        }
    }
    // Dynamic shared memory comes last.
    shared.sort_by_key(|declaration| declaration.bytes == 0);
    for each in shared {
        (names.constants).insert(each.name, each.place(&mut shared_bytes).start as u64);
    }
    kernel.instructions = statements.iter().map(|s| names.instruction(s)).collect();
    kernel.registers = names.registers.len();
    (kernel.shared_bytes, kernel.local_bytes) = (shared_bytes as u32, local_bytes as u32);
    Ok(kernel)
}

#[derive(Default)]
struct Names<'t> {
    constants: HashMap<&'t str, u64>,
    /// Any other name is taken for a register.
    registers: HashMap<&'t str, usize>,
}

impl<'t> Names<'t> {
    fn instruction(&mut self, statement: Tokens<'t>) -> Instruction {
        let (guard, mut rest) = match statement {
            ["@", "!", _, rest @ ..] => (self.operand(&statement[1..3]), rest),
            ["@", _, rest @ ..] => (self.operand(&statement[1..2]), rest),
            _ => (Some(Operand::Constant(1)), statement),
        };
        let mut opcode = rest.split_off_first().unwrap_or(&"").to_string();
        while let [":", ":", more, after @ ..] = rest {
            (opcode, rest) = (format!("{opcode}:{more}"), after);
        }
        let operands = self.list(rest);
        let (mut operation, to, from) = decode(&opcode);
        if guard.is_none() || operands.is_none() {
            operation = Operation::Unknown(statement.join(" "));
        }
        Instruction {
            guard: guard.unwrap_or(Operand::Constant(1)),
            operation,
            to,
            from,
            operands: operands.unwrap_or_default(),
        }
    }

    fn list(&mut self, tokens: Tokens<'t>) -> Option<Vec<Operand>> {
        let items = comma_separated(tokens).into_iter();
        items.map(|item| self.operand(item)).collect()
    }

    fn operand(&mut self, tokens: Tokens<'t>) -> Option<Operand> {
        if let Some(value) = number(tokens) {
            return Some(Operand::Constant(value));
        }
        Some(match tokens {
            ["!", rest @ ..] => Operand::Not(self.operand(rest)?.into()),
            ["{", items @ .., "}"] => Operand::List(self.list(items)?),
            [_, "|", _] => Operand::List(vec![
                self.operand(&tokens[..1])?,
                self.operand(&tokens[2..])?,
            ]),
            ["[", _, "]"] => Operand::Address(self.operand(&tokens[1..2])?.into(), 0),
            ["[", _, "+", offset @ .., "]"] => {
                Operand::Address(self.operand(&tokens[1..2])?.into(), number(offset)?)
            }
            [name] => return self.named(name),
            _ => return None,
        })
    }

    fn named(&mut self, name: &'t str) -> Option<Operand> {
        if let Some(&value) = self.constants.get(name) {
            return Some(Operand::Constant(value));
        }
        let (stem, axis) = name.split_once('.').unwrap_or((name, ""));
        Some(Operand::Special(match (stem, "xyz".find(axis)?) {
            ("%tid", axis) => Special::Thread(axis),
            ("%ntid", axis) => Special::Threads(axis),
            ("%ctaid", axis) => Special::Block(axis),
            ("%nctaid", axis) => Special::Blocks(axis),
            ("%laneid", _) => Special::Lane,
            ("%dynamic_smem_size", _) => Special::DynamicShared,
            ("%globaltimer" | "%clock64" | "%clock", _) => Special::Nanoseconds,
            _ if name.starts_with("%envreg") => return Some(Operand::Constant(0)),
            _ => {
                let next = self.registers.len();
                return Some(Operand::Register(
                    *self.registers.entry(name).or_insert(next),
                ));
            }
        }))
    }
}
