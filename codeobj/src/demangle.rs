//! C++ names as their source spells them.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

/// The limit on a result's length, since a short mangled name can expand exponentially.
const MAX_LENGTH: usize = 64 << 10;

const SUFFIXES: [(&str, &str); 5] = [
    ("(unsigned int)", "u"),
    ("(long)", "l"),
    ("(unsigned long)", "ul"),
    ("(long long)", "ll"),
    ("(unsigned long long)", "ull"),
];

/// The C++ name that `symbol` stands for, or `None` if it is not a mangled name.
///
/// ```
/// let name = aql_codeobj::demangle("_Z5scaleIfEvPT_i");
/// assert_eq!(name.as_deref(), Some("void scale<float>(float*, int)"));
/// assert_eq!(aql_codeobj::demangle("vector_add"), None);
/// ```
pub fn demangle(symbol: &str) -> Option<String> {
    // The demangler also takes a bare type, and would turn a kernel named `f` into `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let mut name = Bounded(String::new());
    let symbol = Symbol::new(symbol).ok()?;
    let written = symbol.structured_demangle(&mut name, &DemangleOptions::new());
    written.ok()?;
    Some(SUFFIXES.into_iter().fold(name.0, cast_to_suffix))
}

/// Writes `(unsigned int)4` as `4u`, as `c++filt` and profilers do.
fn cast_to_suffix(name: String, (cast, suffix): (&str, &str)) -> String {
    let mut pieces = name.split(cast);
    let mut spelled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c == '-' || c.is_ascii_digit());
        match &piece[..piece.len() - rest.len()] {
            "" => spelled.extend([cast, rest]),
            number => spelled.extend([number, suffix, rest]),
        }
    }
    spelled
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_LENGTH {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
