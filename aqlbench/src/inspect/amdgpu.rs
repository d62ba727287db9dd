//! The report on AMD code objects.

use aql_codeobj::{CodeObject, Global, Kernel, Parameter, ParameterKind, demangle};
use serde_json::{Value, json};

use super::with_source_name;
use crate::report::{Report, table};

pub(super) fn show(objects: &[CodeObject], report: &mut Report) {
    let is_library = objects.iter().any(|object| object.bundle_index() > 0);
    for object in objects {
        report.text(describe(object, is_library));
    }
    report.json(json!({ "objects": objects.iter().map(object_json).collect::<Value>() }));
}

fn describe(object: &CodeObject, is_library: bool) -> String {
    let mut text = format!(
        "{}, code object version {}",
        object.target(),
        object.version()
    );
    if is_library {
        text += &format!(", source file @{}", object.bundle_index());
    }
    // Not a table, since one long name would pad every line of a library's thousands.
    text += "\nkernarg   group  private  kernel";
    for kernel in object.kernels() {
        let parameters: Vec<_> = kernel.parameters().iter().map(parameter_text).collect();
        let (kernarg, group, private) = (
            kernel.kernarg_size(),
            kernel.group_size(),
            kernel.private_size(),
        );
        text += &format!(
            "\n{kernarg:7} {group:7} {private:8}  {}({})",
            kernel.name(),
            parameters.join(", ")
        );
        let needs = Some(needs(object, kernel).join(", ")).filter(|needs| !needs.is_empty());
        for note in [
            demangle(kernel.name()),
            needs.map(|needs| format!("may need: {needs}")),
        ]
        .into_iter()
        .flatten()
        {
            text += &format!("\n{:28}{note}", "");
        }
    }
    let cells = |global: &Global| {
        let access = if global.is_writable() {
            "writable"
        } else {
            "constant"
        };
        [
            global.size().to_string(),
            access.into(),
            with_source_name(global.name()),
        ]
    };
    if !object.globals().is_empty() {
        text += &format!(
            "\n{}",
            table(
                &[">bytes", "access", "global"],
                object.globals().iter().map(cells)
            )
        );
    }
    text
}

/// What a launch or the host may have to provide.
fn needs(object: &CodeObject, kernel: &Kernel) -> Vec<String> {
    let others = [
        (kernel.uses_dynamic_stack(), "dynamic stack"),
        (
            object.uses_dynamic_group_memory(kernel),
            "dynamic group memory",
        ),
    ];
    let others = others
        .into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, need)| need.into());
    kernel
        .host_services()
        .map(|service| service.to_string())
        .chain(others)
        .collect()
}

fn parameter_text(parameter: &Parameter) -> String {
    let name = parameter
        .name()
        .map_or(String::new(), |name| format!("{name}: "));
    match parameter.kind() {
        ParameterKind::Value => format!("{name}{} bytes", parameter.size()),
        _ => format!("{name}{}", parameter_kind(parameter)),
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
    let global = |global: &Global| {
        json!({
            "name": global.name(),
            "demangled": demangle(global.name()),
            "size": global.size(),
            "writable": global.is_writable(),
        })
    };
    json!({
        "target": object.target().to_string(),
        "version": object.version(),
        "source_file": object.bundle_index(),
        "kernels": object.kernels().iter().map(|kernel| kernel_json(object, kernel)).collect::<Value>(),
        "globals": object.globals().iter().map(global).collect::<Value>(),
    })
}

fn kernel_json(object: &CodeObject, kernel: &Kernel) -> Value {
    let parameter = |parameter: &Parameter| {
        json!({
            "name": parameter.name(),
            "kind": parameter_kind(parameter),
            "offset": parameter.offset(),
            "size": parameter.size(),
        })
    };
    json!({
        "name": kernel.name(),
        "demangled": demangle(kernel.name()),
        "kernarg_size": kernel.kernarg_size(),
        "group_size": kernel.group_size(),
        "private_size": kernel.private_size(),
        "dynamic_stack": kernel.uses_dynamic_stack(),
        "dynamic_group_memory": object.uses_dynamic_group_memory(kernel),
        "whole_workgroups": kernel.needs_uniform_workgroups(),
        "required_workgroup_size": kernel.required_workgroup_size(),
        "wavefront_size": if kernel.is_wave32() { 32 } else { 64 },
        "max_workgroup_size": kernel.max_workgroup_size(),
        "parameters": kernel.parameters().iter().map(parameter).collect::<Value>(),
        "host_services": kernel.host_services().map(|s| s.to_string()).collect::<Value>(),
    })
}
