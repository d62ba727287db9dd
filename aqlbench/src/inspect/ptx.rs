//! The report on PTX. A kernel's group and private memory are known only once a driver compiles it.

use aql_codeobj::demangle;
use aql_cuda::{KernelOutline, Outline, ParameterOutline};
use serde_json::{Value, json};

use super::with_source_name;
use crate::report::{Report, table};

pub(super) fn show(outline: &Outline<'_>, report: &mut Report) {
    let Outline {
        target,
        version,
        kernels,
        globals,
    } = outline;
    let mut lines = vec![
        format!("{target}, PTX version {version}"),
        "kernarg  kernel".into(),
    ];
    for kernel in kernels {
        let (size, parameters) = (known(argument_size(kernel)), parameters_text(kernel));
        lines.push(format!("{size:>7}  {}({parameters})", kernel.name));
        lines.extend(demangle(kernel.name).map(|name| format!("{:11}{name}", "")));
    }
    if !globals.is_empty() {
        let cells = |&(name, size)| [known(size), with_source_name(name)];
        lines.push(table(&[">bytes", "global"], globals.iter().map(cells)));
    }
    report.text(lines.join("\n"));

    let global = |&(name, size)| json!({ "name": name, "demangled": demangle(name), "size": size });
    report.json(json!({ "objects": [{
        "target": target,
        "ptx_version": version,
        "kernels": kernels.iter().map(kernel_json).collect::<Value>(),
        "globals": globals.iter().map(global).collect::<Value>(),
    }] }));
}

fn known(size: Option<u32>) -> String {
    size.map_or("?".into(), |size| size.to_string())
}

fn argument_size(kernel: &KernelOutline<'_>) -> Option<u32> {
    let last = kernel.parameters.as_ref()?.last();
    Some(last.map_or(0, |last| last.offset + last.size))
}

fn parameters_text(kernel: &KernelOutline<'_>) -> String {
    let text = |parameter: &ParameterOutline<'_>| match parameter.is_pointer {
        true => "buffer".into(),
        false => format!("{} bytes", parameter.size),
    };
    let list = |all: &Vec<_>| Vec::from_iter(all.iter().map(text)).join(", ");
    kernel.parameters.as_ref().map_or("?".into(), list)
}

fn kernel_json(kernel: &KernelOutline<'_>) -> Value {
    let parameter = |parameter: &ParameterOutline<'_>| {
        json!({
            "name": parameter.name,
            "kind": if parameter.is_pointer { "buffer" } else { "value" },
            "offset": parameter.offset,
            "size": parameter.size,
        })
    };
    let list = |all: &Vec<_>| all.iter().map(parameter).collect::<Value>();
    json!({
        "name": kernel.name,
        "demangled": demangle(kernel.name),
        "kernarg_size": argument_size(kernel),
        "required_workgroup_size": kernel.required_workgroup,
        "parameters": kernel.parameters.as_ref().map(list),
    })
}
