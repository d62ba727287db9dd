//! PTX as text: words, statements and declarations.

use super::PtxError;

/// Whether `c` can be part of a name, a number, a directive or an opcode with its qualifiers.
fn in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '%' | '.')
}

/// The words of `text`, without the punctuation between them.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !in_word(c)).filter(|word| !word.is_empty())
}

/// Splits `text` after its first word, which is empty if it starts with punctuation.
pub(super) fn first_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !in_word(c)).unwrap_or(text.len()))
}

/// Copies `text`, with each word replaced by what `replace` makes of it and of the text before it.
pub(super) fn map_words(
    text: &str,
    mut replace: impl FnMut(&str, &str) -> Result<Option<String>, PtxError>,
) -> Result<String, PtxError> {
    let (mut out, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(in_word) {
        out += &rest[..start];
        let (word, after) = first_word(&rest[start..]);
        let replacement = replace(word, &out)?;
        out += replacement.as_deref().unwrap_or(word);
        rest = after;
    }
    Ok(out + rest)
}

/// `source` without comments.
pub(super) fn uncomment(source: &str) -> String {
    let (mut out, mut rest) = (String::new(), source);
    while let Some(at) = rest.find(['/', '"']) {
        out += &rest[..at];
        rest = &rest[at..];
        let end = |from: usize, close: &str, keep: usize| {
            (rest[from..].find(close)).map_or(rest.len(), |at| from + at + close.len() - keep)
        };
        let (length, kept) = match rest.as_bytes() {
            [b'/', b'/', ..] => (end(2, "\n", 1), false),
            [b'/', b'*', ..] => (end(2, "*/", 0), false),
            [b'"', ..] => (end(1, "\"", 0), true),
            _ => (1, true),
        };
        out += if kept { &rest[..length] } else { " " };
        rest = &rest[length..];
    }
    out + rest
}

/// Splits `text`, which follows an opening brace, at the brace that closes it.
pub(super) fn block(text: &str) -> Result<(&str, &str), PtxError> {
    let mut depth = 0_usize;
    for (at, brace) in text.match_indices(['{', '}']) {
        match brace {
            "{" => depth += 1,
            _ if depth == 0 => return Ok((&text[..at], &text[at + 1..])),
            _ => depth -= 1,
        }
    }
    Err(PtxError::malformed("a brace is never closed", text))
}

/// One piece of a function's body.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Statement {
    /// A brace or a label.
    Structure(String),
    /// An instruction or a declaration, without its semicolon.
    Operation {
        guard: String,
        opcode: String,
        operands: String,
    },
}

pub(super) fn statements(body: &str) -> Result<Vec<Statement>, PtxError> {
    let (mut all, mut rest) = (Vec::new(), body.trim_start());
    while !rest.is_empty() {
        let (word, after) = first_word(rest);
        let after = after.trim_start();
        let structure = match after.as_bytes() {
            [b'{' | b'}', ..] if word.is_empty() => true,
            [b':', b':', ..] => false,
            [b':', ..] => true,
            _ => false,
        };
        if structure {
            all.push(Statement::Structure(format!("{word}{}", &after[..1])));
            rest = after[1..].trim_start();
            continue;
        }
        let (mut text, after) = (rest.split_once(';'))
            .ok_or_else(|| PtxError::malformed("a semicolon is missing", rest))?;
        let mut guard = "";
        if let Some(predicate) = text.strip_prefix('@') {
            let (_, instruction) = first_word(predicate.trim_start_matches([' ', '!']));
            guard = &text[..text.len() - instruction.len()];
            text = instruction.trim_start();
        }
        let end = text.find(|c| !in_word(c) && c != ':').unwrap_or(text.len());
        all.push(Statement::Operation {
            guard: guard.into(),
            opcode: text[..end].into(),
            operands: text[end..].trim().into(),
        });
        rest = after.trim_start();
    }
    Ok(all)
}

/// A declared variable or parameter.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) align: u32,
    /// `None` for an array of unstated length.
    pub(super) size: Option<u32>,
}

impl Variable {
    /// Reads the likes of `.shared .align 4 .b8 tile[1024]`.
    pub(super) fn parse(declaration: &str) -> Result<Self, PtxError> {
        let bad = || PtxError::malformed("a declaration is not understood", declaration);
        let number = |word: &str| match word.strip_prefix("0x") {
            Some(hex) => u32::from_str_radix(hex, 16).ok(),
            None => word.parse().ok(),
        };
        let head = declaration.split('=').next().unwrap_or_default();
        let (attributes, dimensions) = head.split_at(head.find('[').unwrap_or(head.len()));
        let (mut name, mut align, mut bytes, mut lanes, mut pointee) = (None, None, None, 1, false);
        let mut parts = words(attributes).flat_map(|word| {
            let directive = word.starts_with('.');
            (word.split('.').filter(|part| !part.is_empty())).map(move |part| (directive, part))
        });
        while let Some(part) = parts.next() {
            match part {
                (true, "ptr") => pointee = true,
                (true, "align") => {
                    let value = parts.next().and_then(|(_, n)| number(n)).ok_or_else(bad)?;
                    align = if pointee { align } else { Some(value) };
                }
                (true, "v2") => lanes = 2,
                (true, "v4") => lanes = 4,
                (true, "f16x2") => bytes = Some(4),
                (true, kind) => {
                    let bits = kind.strip_prefix(['b', 'u', 's', 'f']).and_then(number);
                    bytes = bits.filter(|&bits| bits <= 128).map(|b| b / 8).or(bytes);
                }
                (false, word) if name.is_none() => name = Some(word),
                (false, _) => return Err(bad()),
            }
        }
        let element = bytes.ok_or_else(bad)? * lanes;
        let mut size = Some(element);
        for dimension in dimensions.split('[').skip(1) {
            size = match (size, words(dimension).next()) {
                (Some(size), Some(length)) => Some(
                    (number(length).and_then(|length| size.checked_mul(length))).ok_or_else(bad)?,
                ),
                _ => None,
            };
        }
        Ok(Self {
            name: name.ok_or_else(bad)?.into(),
            align: (align.or(Some(element)).filter(|a| a.is_power_of_two())).ok_or_else(bad)?,
            size,
        })
    }
}
