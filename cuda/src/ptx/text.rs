//! PTX as text: tokens, statements and declarations. All of them are slices of the source.

use std::ops::Range;

/// Whether `byte` can be part of a name, a number, a directive or an opcode with its qualifiers.
fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.')
}

/// Whether a token names a register, a variable, a function or a label.
pub(super) fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_alphabetic() || matches!(c, '_' | '$' | '%'))
}

pub(super) fn number(token: &str) -> Option<u32> {
    match token.strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => token.parse().ok(),
    }
}

/// Where `part`, a slice of `text`, lies in it.
pub(super) fn span(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// `text`, with each of some of its slices replaced. They are in order and do not overlap.
pub(super) fn splice<'t>(
    text: &'t str,
    edits: impl IntoIterator<Item = (&'t str, String)>,
) -> String {
    let (mut edited, mut done) = (String::with_capacity(text.len()), 0);
    for (old, new) in edits {
        let old = span(text, old);
        edited.extend([&text[done..old.start], &new]);
        done = old.end;
    }
    edited + &text[done..]
}

/// The words, strings and marks of some text, without its comments.
#[derive(Clone, Debug)]
pub(super) struct Tokens<'t>(pub(super) &'t str);

impl<'t> Iterator for Tokens<'t> {
    type Item = &'t str;

    fn next(&mut self) -> Option<&'t str> {
        loop {
            let rest = self.0.trim_ascii_start();
            let through = |from: usize, end: &str| {
                rest[from..]
                    .find(end)
                    .map_or(rest.len(), |at| from + at + end.len())
            };
            let (length, is_token) = match rest.as_bytes() {
                [] => return None,
                [b'/', b'/', ..] => (rest.find('\n').unwrap_or(rest.len()), false),
                [b'/', b'*', ..] => (through(2, "*/"), false),
                [b'"', ..] => (through(1, "\""), true),
                bytes @ [first, ..] if in_word(*first) => (word_length(bytes), true),
                _ => (rest.chars().next().map_or(1, char::len_utf8), true),
            };
            let (token, after) = rest.split_at(length);
            self.0 = after;
            if is_token {
                return Some(token);
            }
        }
    }
}

/// A qualifier such as `.shared::cta` has two colons inside it.
fn word_length(bytes: &[u8]) -> usize {
    let mut length = 0;
    loop {
        length += bytes[length..]
            .iter()
            .take_while(|&&byte| in_word(byte))
            .count();
        if !bytes[length..].starts_with(b"::") {
            return length;
        }
        length += 2;
    }
}

impl<'t> Tokens<'t> {
    pub(super) fn peek(&self) -> Option<&'t str> {
        self.clone().next()
    }

    /// Takes the next token if it is `wanted`.
    pub(super) fn skip_if(&mut self, wanted: &str) -> bool {
        self.peek() == Some(wanted) && self.next().is_some()
    }

    /// Takes the text before the first `end` that is outside braces, and drops that token.
    pub(super) fn until(&mut self, end: &str) -> Option<&'t str> {
        let (text, mut depth) = (self.0, 0_usize);
        loop {
            match self.next()? {
                token if depth == 0 && token == end => {
                    return Some(&text[..span(text, token).start]);
                }
                "{" => depth += 1,
                "}" => depth = depth.checked_sub(1)?,
                _ => {}
            }
        }
    }

    /// Takes what follows `.loc`, which ends with no semicolon and need not end its line.
    fn skip_location(&mut self) {
        self.nth(2);
        while self.skip_if(",") {
            match self.next() {
                Some("inlined_at") => self.nth(2),
                _ => self
                    .next()
                    .filter(|_| self.skip_if("+"))
                    .and_then(|_| self.next()),
            };
        }
    }
}

/// One piece of a function's body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Statement<'t> {
    Brace(&'t str),
    Label(&'t str),
    /// An instruction or a declaration, without its semicolon. The guard is such as `@!%p`.
    Operation {
        guard: &'t str,
        opcode: &'t str,
        operands: &'t str,
    },
}

/// The statements of a body that the driver has compiled, less its line numbers.
pub(super) fn statements(body: &str) -> impl Iterator<Item = Statement<'_>> {
    let mut tokens = Tokens(body);
    std::iter::from_fn(move || {
        loop {
            let first = tokens.next()?;
            let (guard, opcode) = match first {
                ";" => continue,
                ".loc" => {
                    tokens.skip_location();
                    continue;
                }
                "{" | "}" => return Some(Statement::Brace(first)),
                "@" => {
                    tokens.skip_if("!");
                    let end = span(body, tokens.next()?).end;
                    (&body[span(body, first).start..end], tokens.next()?)
                }
                _ if tokens.skip_if(":") => return Some(Statement::Label(first)),
                _ => ("", first),
            };
            let operands = tokens.until(";")?;
            return Some(Statement::Operation {
                guard,
                opcode,
                operands,
            });
        }
    })
}

/// A declared variable or parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Variable<'t> {
    pub(super) name: &'t str,
    pub(super) align: u32,
    /// `None` for an array of unstated length.
    pub(super) size: Option<u32>,
}

impl<'t> Variable<'t> {
    /// Reads the likes of `.align 4 .b8 tile[1024]`, if it declares one variable of a known type.
    pub(super) fn parse(declaration: &'t str) -> Option<Self> {
        let (mut tokens, mut align, mut bytes, mut lanes) = (Tokens(declaration), None, None, 1);
        let name = loop {
            let token = tokens.next()?;
            if is_name(token) {
                break token;
            }
            for part in token.split('.').skip(1) {
                match part {
                    "align" => align = tokens.next().and_then(number),
                    "v2" => lanes = 2,
                    "v4" => lanes = 4,
                    "f16x2" => bytes = Some(4),
                    _ => {
                        let bits = part.strip_prefix(['b', 'u', 's', 'f']).and_then(number);
                        bytes = bits
                            .filter(|&bits| bits <= 128)
                            .map(|bits| bits / 8)
                            .or(bytes);
                    }
                }
            }
        };
        let element = bytes? * lanes;
        let mut size = Some(element);
        while tokens.skip_if("[") {
            size = match (size, tokens.until("]")?.trim()) {
                (_, "") | (None, _) => None,
                (Some(size), length) => Some(size.checked_mul(number(length)?)?),
            };
        }
        let align = align.unwrap_or(element);
        (tokens.next().is_none() && align.is_power_of_two()).then_some(Self { name, align, size })
    }
}

/// The names in a declaration, such as `.b32 a, b = 1` or `.param .u64 a, .param .u32 b[2]`.
pub(super) fn declared_names(declaration: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut expects_name) = (0, true);
    Tokens(declaration).filter(move |&token| {
        match token {
            "{" | "(" => depth += 1,
            "}" | ")" => depth -= 1,
            "," if depth == 0 => expects_name = true,
            _ if expects_name && is_name(token) => {
                expects_name = false;
                return true;
            }
            _ => {}
        }
        false
    })
}
