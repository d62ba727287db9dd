//! `aqlbench inspect`: what is in a file of AMD GPU code.

use std::path::PathBuf;

use anyhow::{Context, Result};
use aql_codeobj::{CodeObject, Kernel, Parameter, ParameterKind, Reader};
use serde_json::{Value, json};

use crate::launch::{BUILTIN, read};
use crate::report::{Report, table};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// A code object, an offload bundle, a host binary that embeds bundles, or `builtin`
    file: PathBuf,
}

pub(crate) fn run(options: &Options, report: &mut Report) -> Result<()> {
    let file = options.file.display();
    let objects = if options.file.as_os_str() == BUILTIN {
        Reader::new(aql_kernels::AMDGPU).objects()
    } else {
        Reader::new(&read(&options.file)?).objects()
    };
    let objects = objects.with_context(|| format!("cannot inspect {file}"))?;
    for object in &objects {
        report.text(describe(object));
    }
    report.json(json!({ "objects": objects.iter().map(object_json).collect::<Value>() }));
    Ok(())
}

fn describe(object: &CodeObject) -> String {
    let cells = |kernel: &Kernel| {
        let parameters: Vec<_> = kernel.parameters().iter().map(parameter_text).collect();
        [
            kernel.kernarg_size().to_string(),
            kernel.group_size().to_string(),
            kernel.private_size().to_string(),
            format!("{}({})", kernel.name(), parameters.join(", ")),
        ]
    };
    let header = [">kernarg", ">group", ">private", "kernel"];
    let kernels = table(&header, object.kernels().iter().map(cells));
    format!(
        "{}, code object version {}\n{kernels}",
        object.target(),
        object.version()
    )
}

fn parameter_text(parameter: &Parameter) -> String {
    match parameter.kind() {
        ParameterKind::Value => format!("{} bytes", parameter.size()),
        _ => parameter_kind(parameter).into(),
    }
}

fn parameter_kind(parameter: &Parameter) -> &'static str {
    match parameter.kind() {
        ParameterKind::Value => "value",
        ParameterKind::Buffer => "buffer",
        ParameterKind::GroupPointer { .. } => "group pointer",
        _ => "other",
    }
}

fn object_json(object: &CodeObject) -> Value {
    let globals = object.globals().iter();
    json!({
        "target": object.target().to_string(),
        "version": object.version(),
        "kernels": object.kernels().iter().map(kernel_json).collect::<Value>(),
        "globals": globals.map(|g| json!({ "name": g.name(), "size": g.size() })).collect::<Value>(),
    })
}

fn kernel_json(kernel: &Kernel) -> Value {
    let parameter = |p: &Parameter| json!({ "name": p.name(), "kind": parameter_kind(p), "offset": p.offset(), "size": p.size() });
    json!({
        "name": kernel.name(),
        "kernarg_size": kernel.kernarg_size(),
        "group_size": kernel.group_size(),
        "private_size": kernel.private_size(),
        "wavefront_size": if kernel.is_wave32() { 32 } else { 64 },
        "max_workgroup_size": kernel.max_workgroup_size(),
        "parameters": kernel.parameters().iter().map(parameter).collect::<Value>(),
        "host_services": kernel.host_services().map(|s| s.to_string()).collect::<Value>(),
    })
}
