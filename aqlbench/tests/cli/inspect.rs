use serde_json::json;

use crate::amd_kernels::FEATURES;
use crate::{Shell, column};

#[test]
fn a_bundle_shows_its_targets_and_kernels() {
    let shell = Shell::new();
    shell.write("kernels.bundle", aql_kernels::AMDGPU);
    let objects = &shell.json("inspect kernels.bundle")["objects"];
    assert_eq!(objects, &shell.json("inspect builtin")["objects"]);
    let at = column(objects, "target")
        .iter()
        .position(|target| target == "gfx942")
        .unwrap();
    let kernels = objects[at]["kernels"].as_array().unwrap();
    let kernel = |name: &str| {
        kernels
            .iter()
            .find(|kernel| kernel["name"] == name)
            .unwrap()
    };
    assert_eq!(
        column(&kernel("vector_add")["parameters"], "offset"),
        [0, 8, 16, 24]
    );
    assert!(kernel("vector_add")["kernarg_size"].as_u64().unwrap() >= 28);
    assert_eq!(kernel("matmul")["group_size"], 2 * 16 * 16 * 4);
    assert!(kernel("scratch")["private_size"].as_u64().unwrap() >= 64 * 4);
    assert!(
        shell
            .text("inspect builtin")
            .contains("vector_add(buffer, buffer, buffer, 4 bytes)")
    );
}

#[test]
fn globals_services_and_a_dynamic_stack_are_shown() {
    let shell = Shell::new();
    shell.write("code", FEATURES);
    let object = &shell.json("inspect code")["objects"][0];
    let named = |list: &str, name: &str| {
        let mut all = object[list].as_array().unwrap().iter();
        all.find(|it| it["name"] == name).unwrap()
    };
    let [values, limit] = ["values", "limit"].map(|name| named("globals", name));
    assert_eq!(
        json!([values["size"], values["writable"], limit["writable"]]),
        json!([16, true, false])
    );
    assert_eq!(named("kernels", "stack")["dynamic_stack"], true);
    assert_eq!(named("kernels", "mixed")["dynamic_stack"], false);
    let services = &named("kernels", "everything_hidden")["host_services"];
    assert!(services.as_array().unwrap().contains(&json!("hostcall")));

    let text = shell.text("inspect code");
    for words in [
        "16  writable  values",
        "may need: dynamic stack",
        "hostcall",
    ] {
        assert!(text.contains(words), "no `{words}` in: {text}");
    }
}

#[test]
fn ptx_shows_its_kernels_and_globals_however_it_was_saved() {
    const PTX: &str = "\
        .version 8.0\n.target sm_90a\n.address_size 64\n\
        .global .align 4 .u32 _ZN2ns5tableE[3] = {1, 2, 3};\n\
        .visible .entry _Z5scaleIfEvPT_(\n\
            .param .u8 flag, // a comment, with a comma\n\
            .param .u64 .ptr .global .align 1 data,\n\
            .param .f32 factor,\n\
            .param .align 16 .b8 options[32]\n\
        ) .reqntid 128 { ret; }\n\
        .visible .entry nothing() { ret; }\n";
    let shell = Shell::new();
    shell.write("plain", PTX);
    let objects = &shell.json("inspect plain")["objects"];
    let (object, scale) = (&objects[0], &objects[0]["kernels"][0]);
    assert_eq!(
        [&object["target"], &object["ptx_version"]],
        ["sm_90a", "8.0"]
    );
    assert_eq!(column(&object["kernels"], "kernarg_size"), [64, 0]);
    assert_eq!(column(&scale["parameters"], "offset"), [0, 8, 16, 32]);
    assert_eq!(scale["required_workgroup_size"], json!([128, 1, 1]));
    let text = shell.text("inspect plain");
    for words in [
        "(1 bytes, buffer, 4 bytes, 32 bytes)",
        "scale<float>",
        "12  _ZN2ns5tableE (ns::table)",
    ] {
        assert!(text.contains(words), "no `{words}` in: {text}");
    }

    let windows = format!("\u{FEFF}{}", PTX.replace('\n', "\r\n"));
    shell.write("utf-8", &windows);
    shell.write(
        "utf-16",
        Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    for file in ["utf-8", "utf-16"] {
        assert_eq!(&shell.json(&format!("inspect {file}"))["objects"], objects);
    }
    shell.write("cut", &PTX[..PTX.len() - 3]);
    shell.fails(1, "inspect cut", "cut short");

    shell.write("compiled", aql_kernels::PTX);
    assert!(shell.text("inspect compiled").contains("28  vector_add("));
}

#[test]
fn a_bad_file_is_named() {
    let shell = Shell::new();
    shell.write("empty", "");
    shell.write("source.c", "kernel void add() {}");
    shell.write("truncated", &aql_kernels::AMDGPU[..1000]);
    for file in ["empty", "source.c", "truncated", "absent", ".", "/dev/zero"] {
        shell.fails(1, &format!("inspect {file}"), &format!(" {file}: "));
    }
}
