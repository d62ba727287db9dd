//! What a kernel's symbol tells of its copies in other source files.

use crate::demangle;

/// Whether `symbol` is surely an instance of a template that all source files share. C++ gives that
/// one definition, and the host's linker keeps one handle for it, so HIP can launch only one copy.
///
/// The code object marks a file's own kernels as global too, so only the name can tell.
pub(crate) fn is_shared_instance(symbol: &str) -> bool {
    /// How a demangled name shows what is in a function or an anonymous namespace, a lambda, and a
    /// type with no name. Any of them may belong to one file.
    const MAYBE_LOCAL: [&str; 3] = [")::", "{", "$"];
    /// How a symbol shows a function or a variable as an argument. It may be `static`.
    const ADDRESS: &str = "L_Z";

    after_plain_name(symbol).is_some_and(|rest| rest.starts_with('I') && !rest.contains(ADDRESS))
        && demangle(symbol).is_some_and(|name| !MAYBE_LOCAL.iter().any(|it| name.contains(it)))
}

/// What follows the namespaces and the identifier that start a mangled name: `I` for a template's
/// arguments, or `L` if the identifier is still to come and is `static`.
fn after_plain_name(symbol: &str) -> Option<&str> {
    let mut rest = symbol.strip_prefix("_ZN").or(symbol.strip_prefix("_Z"))?;
    while let digits @ 1.. = rest.bytes().take_while(u8::is_ascii_digit).count() {
        let (length, identifier) = rest.split_at(digits);
        rest = identifier.get(length.parse().ok()?..)?;
    }
    Some(rest)
}

#[cfg(test)]
mod tests {
    use super::is_shared_instance;

    #[test]
    fn a_symbol_shows_whether_files_must_agree_on_it() {
        for (symbol, shared) in [
            ("_Z5scaleIfEvPT_", true),
            ("_ZN4blas5scaleIfEEvPT_", true),
            ("_Z6L2NormIL4Kind1EEvPi", true),
            ("_Z5applyIN4blas2OpEEvPiT_", true),
            ("_ZL5scaleIfEvPT_", false),
            ("_ZN4blasL5scaleIfEEvPT_", false),
            ("_ZN12_GLOBAL__N_15scaleIfEEvPT_", false),
            ("_Z5applyIN12_GLOBAL__N_12OpEEvPiT_", false),
            ("_Z5applyI3$_0EvPiT_", false),
            ("_Z5applyIN4blasUliE_EEvPiT_", false),
            ("_Z5applyIZL3runvEUliE_EvPiT_", false),
            ("_Z5applyIZL3runvE2OpEvPiT_", false),
            ("_Z5applyIZL3runIiEvvE2OpEvPiT_", false),
            ("_Z5applyIXadL_ZL4stepiEEEvPi", false),
            ("_Z5scaleP3BoxIfE", false),
            ("_Z99scaleIfEvPT_", false),
            ("scale", false),
        ] {
            assert_eq!(is_shared_instance(symbol), shared, "{symbol}");
        }
    }
}
