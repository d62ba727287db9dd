//! Finding a kernel or a variable by the name that its source gives it.

use aql_codeobj::demangle;
use std::fmt;
use std::sync::Arc;

/// Joins a name to the number of its source file, where several files of a library define it.
const COPY_MARK: char = '@';

/// What the copy of `symbol` in source file number `file` is called.
pub(crate) fn copy_name(symbol: &str, file: usize) -> Arc<str> {
    format!("{symbol}{COPY_MARK}{file}").into()
}

/// A name without the number of its source file, and that number.
pub(crate) fn split_copy(name: &str) -> (&str, Option<&str>) {
    match name.rsplit_once(COPY_MARK) {
        Some((symbol, file)) => (symbol, Some(file)),
        None => (name, None),
    }
}

/// What to add to a list of `names`, if some have the number of a source file.
pub(crate) fn copy_hint(names: &[Arc<str>]) -> &'static str {
    match names.iter().any(|name| split_copy(name).1.is_some()) {
        true => ". After `@` is the number of a source file, which a short name can take too",
        false => "",
    }
}

/// The positions of the `names` that `wanted` fits best: none, one, or several if it is ambiguous.
pub(crate) fn matches<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Vec<usize> {
    let (wanted, wanted_file) = split_copy(wanted);
    let wanted = squeeze(wanted);
    let fits = names.enumerate().filter_map(|(position, name)| {
        let (symbol, file) = split_copy(name);
        let left_out = left_out(&wanted, symbol)?;
        (wanted_file.is_none() || wanted_file == file).then_some((left_out, position))
    });
    let fits: Vec<_> = fits.collect();
    let least = fits.iter().map(|&(left_out, _)| left_out).min();
    let best = fits.iter().filter(|(left_out, _)| Some(*left_out) == least);
    best.map(|&(_, position)| position).collect()
}

/// How much of a C++ name was not typed. A name that needs less filled in is the better fit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LeftOut {
    namespace: bool,
    template_arguments: bool,
}

/// What `wanted`, which has no spaces, leaves out of `symbol`; `None` if it is another name.
fn left_out(wanted: &str, symbol: &str) -> Option<LeftOut> {
    // Source code cannot name an anonymous namespace, so nothing is left out with it.
    let source = source_name(symbol);
    let as_written = source.replace("(anonymousnamespace)::", "");
    let fits = [source, as_written].map(|source| left_out_of(wanted, symbol, &source));
    fits.into_iter().flatten().min()
}

/// As [`left_out`], for one `source` name of the symbol.
fn left_out_of(wanted: &str, symbol: &str, source: &str) -> Option<LeftOut> {
    let [whole, instance, template] = shortenings(source);
    let typed_with_result = wanted.strip_prefix("void");
    if wanted == symbol || typed_with_result.is_some_and(|rest| rest == whole && rest != instance) {
        return Some(LeftOut {
            namespace: false,
            template_arguments: false,
        });
    }
    let spellings = [(whole, false), (instance, false), (template, true)];
    let fits = spellings
        .into_iter()
        .filter_map(|(spelling, template_arguments)| {
            let before = spelling.strip_suffix(wanted)?;
            (before.is_empty() || before.ends_with("::")).then_some(LeftOut {
                namespace: !before.is_empty(),
                template_arguments,
            })
        });
    fits.min()
}

/// `symbol` as its source spells it, without spaces or a kernel's result type.
fn source_name(symbol: &str) -> String {
    let name = demangle(symbol);
    let name = name.as_deref().unwrap_or(symbol);
    squeeze(name.strip_prefix("void ").unwrap_or(name))
}

fn squeeze(name: &str) -> String {
    name.split_whitespace().collect()
}

/// `name`, then without its parameters, then also without its template arguments.
fn shortenings(name: &str) -> [&str; 3] {
    let instance = without_last_group(name, b'(', b')');
    [name, instance, without_last_group(instance, b'<', b'>')]
}

/// `name` without the brackets at its end and what they hold, if there are any.
fn without_last_group(name: &str, open: u8, close: u8) -> &str {
    let mut depth = 0;
    let start = name.bytes().rposition(|byte| {
        depth += i32::from(byte == close) - i32::from(byte == open);
        depth <= 0
    });
    let start = start.filter(|_| name.as_bytes().ends_with(&[close]));
    start.map_or(name, |start| &name[..start])
}

/// `names`, the most like `wanted` first.
pub(crate) fn nearest_first(wanted: &str, names: &[Arc<str>]) -> Vec<Arc<str>> {
    /// The most characters compared, since the time grows as the product of the two lengths.
    const LONGEST_IDENTIFIER: usize = 128;
    let spell = |name: &str| {
        let source = source_name(split_copy(name).0).to_lowercase();
        let identifier = shortenings(&source)[2].rsplit("::").next().unwrap_or("");
        let identifier: String = identifier.chars().take(LONGEST_IDENTIFIER).collect();
        (identifier, source)
    };
    let wanted = spell(wanted);
    // Instances of a template have the same identifier, and the rest of the name orders them.
    let distance = |name: &Arc<str>| {
        let (identifier, source) = spell(name);
        let likeness = [
            strsim::jaro_winkler(&wanted.0, &identifier),
            strsim::sorensen_dice(&wanted.1, &source),
        ];
        likeness.map(|likeness| ((1.0 - likeness) * 1e6) as u32)
    };
    let mut names = names.to_vec();
    names.sort_by_cached_key(distance);
    names
}

/// Shows as many names as suit a message: a library can have thousands.
pub(crate) struct List<'a>(pub(crate) &'a [Arc<str>]);

impl fmt::Display for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ENOUGH_BYTES: usize = 600;
        if self.0.is_empty() {
            return f.write_str("none");
        }
        let mut written = 0;
        for (shown, name) in self.0.iter().enumerate() {
            if written >= ENOUGH_BYTES {
                return write!(f, " and {} more", self.0.len() - shown);
            }
            let item = match demangle(split_copy(name).0) {
                Some(source) => format!("`{name}` ({source})"),
                None => format!("`{name}`"),
            };
            write!(f, "{}{item}", if shown == 0 { "" } else { ", " })?;
            written += item.len();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 10] = [
        "vector_add",
        "_Z5scaleIfEvPT_i",       // void scale<float>(float*, int)
        "_Z5scaleIdEvPT_i",       // void scale<double>(double*, int)
        "_Z4fillPi",              // fill(int*)
        "_Z4fillPf",              // fill(float*)
        "_ZN4blas4normILj4EEEvv", // void blas::norm<4u>()
        "_ZN4blas10vector_addEv", // blas::vector_add()
        "_ZL5level@0",
        "_ZL5level@3",
        "_ZN12_GLOBAL__N_14voidEv", // (anonymous namespace)::void()
    ];

    #[test]
    fn a_name_fits_with_or_without_its_optional_parts() {
        for (wanted, expected) in [
            ("vector_add", &[0][..]),
            ("void scale<float>(float*, int)", &[1]),
            ("scale<double>( double *,int )", &[2]),
            ("scale<float>", &[1]),
            ("scale", &[1, 2]),
            ("fill", &[3, 4]),
            ("void fill(float*)", &[4]),
            ("blas::norm<4u>", &[5]),
            ("norm", &[5]),
            ("blas::vector_add", &[6]),
            ("level", &[7, 8]),
            ("_ZL5level", &[7, 8]),
            ("level@3", &[8]),
            ("_ZL5level@0", &[7]),
            ("void", &[9]),
            ("level@1", &[]),
            ("orm", &[]),
            ("scale<int>", &[]),
            ("voidvector_add", &[]),
            ("é)", &[]),
            ("", &[]),
        ] {
            assert_eq!(matches(wanted, NAMES.into_iter()), expected, "{wanted}");
        }
    }

    #[test]
    fn an_anonymous_namespace_is_as_good_as_static() {
        let names = [
            "_ZL1kPi",
            "_ZN12_GLOBAL__N_11kEPi",
            "_ZN4blasL1kEPi",
            "_ZN4blas12_GLOBAL__N_11kEPi",
        ];
        for (wanted, expected) in [
            ("k", &[0, 1][..]),
            ("k(int*)", &[0, 1]),
            ("blas::k", &[2, 3]),
            ("(anonymous namespace)::k", &[1]),
            ("_ZL1kPi", &[0]),
        ] {
            assert_eq!(matches(wanted, names.into_iter()), expected, "{wanted}");
        }
    }

    #[test]
    fn the_nearest_name_comes_first() {
        let names = NAMES.map(Arc::from);
        for (wanted, nearest) in [
            ("VectorAdd", 0),
            ("scael<double>", 2),
            ("fill(const float*)", 4),
            ("_Z4nromv", 5),
        ] {
            assert_eq!(nearest_first(wanted, &names)[0], names[nearest], "{wanted}");
        }
    }

    #[test]
    fn a_long_list_is_cut() {
        let names = vec![Arc::from("_Z4fillPi"); 7000];
        let text = List(&names).to_string();
        assert!(text.starts_with("`_Z4fillPi` (fill(int*)), `"), "{text}");
        assert!(text.ends_with(" and 6975 more"), "{text}");
    }
}
