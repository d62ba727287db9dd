//! `aqlbench run`: one launch of a user's kernel, from files to files.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;

use crate::launch::KernelOptions;
use crate::measure::interrupt;
use crate::options::Global;
use crate::output;
use crate::report::{Report, units};

#[derive(Debug, clap::Args)]
#[command(mut_arg("file", |file| file.required(true)))]
#[command(mut_arg("kernel", |kernel| kernel.required(true)))]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) kernel: KernelOptions,
}

pub(crate) fn run(options: &Options, global: &Global, report: &mut Report) -> Result<()> {
    output::check(options.kernel.outputs(), options.kernel.code_file())?;
    let agent = global.open(report)?;
    let user = options
        .kernel
        .load(&agent)?
        .context("no kernel was named")?;
    let mut operands = user.operands(&agent)?;
    report.queue(&agent, global.user_queue_kind());
    let builder = global.queue_of(&agent, global.user_queue_kind());
    let mut queue = user.queue(builder).build()?;
    queue.prepare(&user.kernel)?;

    let arguments = operands.list();
    let start = Instant::now();
    // SAFETY: whoever names a kernel and its arguments vouches for them, as the manual says.
    unsafe { queue.launch(&user.kernel, user.launch, &arguments) }?.wait()?;
    let elapsed_ns = start.elapsed().as_nanos() as f64;
    interrupt::check()?;

    let results = operands.outputs();
    output::write(results.map(|(buffer, path)| Ok((path, buffer.to_vec()?))))?;

    let mut lines = vec![format!(
        "Ran `{}` in {}.",
        user.kernel.name(),
        units::time(elapsed_ns)
    )];
    let mut outputs = Vec::new();
    for (buffer, path) in operands.outputs() {
        let (bytes, shown) = (buffer.len(), path.display().to_string());
        lines.push(format!("Wrote {bytes} bytes to {shown}."));
        outputs.push(json!({ "path": shown, "bytes": bytes }));
    }
    report.text(lines.join("\n"));
    let kernel = options.kernel.to_json();
    report.json(json!({ "kernel": kernel, "elapsed_ns": elapsed_ns, "outputs": outputs }));
    Ok(())
}
