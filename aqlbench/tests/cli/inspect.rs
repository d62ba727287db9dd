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
fn a_bad_file_is_named() {
    let shell = Shell::new();
    shell.write("empty", "");
    shell.write("source.c", "kernel void add() {}");
    shell.write("truncated", &aql_kernels::AMDGPU[..1000]);
    for file in ["empty", "source.c", "truncated", "absent", ".", "/dev/zero"] {
        shell.fails(1, &format!("inspect {file}"), &format!(" {file}: "));
    }
}
