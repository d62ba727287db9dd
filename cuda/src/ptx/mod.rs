//! Joins ordinary PTX kernels to the processor.
//!
//! A resident kernel cannot launch another, so each kernel's body is pasted into it, inside a loop
//! over workgroups. Parameters, ids, `__shared__` variables and `__syncthreads` are redirected to
//! the processor's stand-ins. Nothing here talks to the driver.

#![forbid(unsafe_code)]

mod module;
mod rewrite;
#[cfg(test)]
mod tests;
mod text;
mod translate;

pub(crate) use module::Module;
pub(crate) use translate::{Signature, Translation};

use module::Dialect;
use std::collections::BTreeMap;

const PROCESSOR: &str = include_str!("../../device/processor.ptx");

/// Why some PTX cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PtxError {
    /// It lacks the header of 64-bit PTX.
    #[error("not 64-bit PTX text; compile with `nvcc -ptx` or `clang -S`")]
    NotPtx,
    /// It breaks the rules of the language.
    #[error("malformed PTX: {problem}, at `{excerpt}`")]
    Malformed {
        /// What is wrong.
        problem: &'static str,
        /// The start of the text at fault.
        excerpt: String,
    },
    /// It uses something that a resident kernel cannot provide.
    #[error("`{excerpt}` in {function}: the resident processor does not support {feature}")]
    Unsupported {
        /// The kernel or function that uses it.
        function: String,
        /// The start of the text at fault.
        excerpt: String,
        /// What is not supported.
        feature: &'static str,
    },
}

impl PtxError {
    fn malformed(problem: &'static str, text: &str) -> Self {
        let excerpt = excerpt(text);
        Self::Malformed { problem, excerpt }
    }

    fn unsupported(function: &str, text: &str, feature: &'static str) -> Self {
        Self::Unsupported {
            function: function.into(),
            excerpt: excerpt(text),
            feature,
        }
    }
}

fn excerpt(text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().take(8).collect();
    words.join(" ").chars().take(80).collect()
}

/// The processor with the kernels of `modules`, each module's numbered from the index beside it.
/// It leaves room for `blocks` blocks on a multiprocessor.
pub(crate) fn link<'a>(
    modules: impl IntoIterator<Item = (usize, &'a Translation)>,
    blocks: u32,
) -> Result<String, PtxError> {
    let (mut dialect, processor) = Dialect::extract(PROCESSOR)?;
    let (mut externals, mut functions) = (BTreeMap::new(), String::new());
    let (mut targets, mut kernels) = (Vec::new(), String::new());
    for (first, module) in modules {
        dialect = dialect.covering(&module.dialect);
        externals.extend(module.externals.iter().cloned());
        functions += &module.functions;
        for (index, (_, code)) in (first..).zip(&module.kernels) {
            targets.resize(targets.len().max(index + 1), "$aql_unknown".into());
            targets[index] = format!("$aql_kernel{index}");
            kernels += &format!("$aql_kernel{index}:\n{code}");
        }
    }
    let unknown = targets.len();
    targets.push("$aql_unknown".into());
    let switch = format!(
        "$aql_kernels: .branchtargets {};\n\
         min.u32 %aql_kernel, %aql_kernel, {unknown};\n\
         brx.idx.uni %aql_kernel, $aql_kernels;\n\
         {kernels}$aql_unknown:\ntrap;\n$aql_end:\n",
        targets.join(", ")
    );
    let processor = processor
        .replace("$L__", "$aql_own")
        .replace(".minnctapersm 2", &format!(".minnctapersm {blocks}"))
        .replace("// AQL_KERNELS", &switch);
    Ok(dialect.header() + &externals.into_values().collect::<String>() + &functions + &processor)
}
