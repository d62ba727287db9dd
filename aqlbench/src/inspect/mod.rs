//! `aqlbench inspect`: what is in a file of GPU code.

mod amdgpu;
mod ptx;

use std::path::PathBuf;

use anyhow::{Context, Result};
use aql_codeobj::{Error, Reader, demangle};
use aql_cuda::Outline;

use crate::input::{self, Limit};
use crate::launch::BUILTIN;
use crate::report::Report;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// An AMD code object, an offload bundle, a host binary that embeds bundles, PTX, or `builtin`
    pub(crate) file: PathBuf,
}

pub(crate) fn run(options: &Options, report: &mut Report) -> Result<()> {
    let shown = if options.file.as_os_str() == BUILTIN {
        show(aql_kernels::AMDGPU, report)
    } else {
        show(&input::map(&options.file, Limit::CODE)?, report)
    };
    shown.with_context(|| format!("cannot inspect {}", options.file.display()))
}

fn show(file: &[u8], report: &mut Report) -> Result<()> {
    match Reader::new(file).objects() {
        Err(error @ Error::Unrecognized) => {
            let text = input::ptx(file)?.with_context(|| format!("not PTX, and {error}"))?;
            let outline = Outline::read(&text).context("it is cut short, or is not 64-bit PTX")?;
            ptx::show(&outline, report);
        }
        objects => amdgpu::show(&objects?, report),
    }
    Ok(())
}

/// `symbol`, followed by its C++ name if it has one.
fn with_source_name(symbol: &str) -> String {
    demangle(symbol).map_or_else(|| symbol.into(), |name| format!("{symbol} ({name})"))
}
