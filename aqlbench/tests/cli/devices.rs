use crate::{Shell, column};

/// A gfx90a with 104 compute units, on a kernel that publishes its save area's sizes.
const GPU: &str = "simd_count 416\nsimd_per_cu 4\narray_count 8\nsimd_arrays_per_engine 1\n\
    max_waves_per_simd 8\nmax_slots_scratch_cu 32\nlds_size_in_kb 64\ncapability 8192\n\
    gfx_target_version 90010\ncwsr_size 40960000\nctl_stack_size 28672\n";

#[test]
fn the_cpu_is_always_listed_with_its_capabilities() {
    let listed = Shell::new().json("devices");
    let cpu = listed["agents"].as_array().unwrap().last().unwrap();
    assert_eq!(cpu["kind"], "cpu");
    let capabilities = cpu["capabilities"].as_object().unwrap();
    assert_eq!(capabilities.len(), aql::Feature::ALL.len());
    assert!(
        capabilities
            .values()
            .all(|it| it["supported"] == true || it["reason"].is_string())
    );
    assert!(listed["skipped"].is_array());
}

#[test]
fn a_captured_topology_lists_its_gpus_and_says_why_others_are_skipped() {
    let shell = Shell::new();
    for (node, properties) in ["simd_count 0\n", &GPU.replace("90010", "80003"), GPU]
        .iter()
        .enumerate()
    {
        shell.write(&format!("nodes/{node}/properties"), properties);
        shell.write(&format!("nodes/{node}/gpu_id"), format!("{node}\n"));
    }
    let listed = shell.json("devices --topology .");
    assert_eq!(column(&listed["agents"], "kind"), ["amd"]);
    let gpu = &listed["agents"][0];
    assert_eq!(gpu["target"], "gfx90a");
    let figures =
        ["node", "compute_units", "cwsr_size", "ctl_stack_size"].map(|key| gpu[key].clone());
    assert_eq!(figures, [2, 104, 40_960_000, 28_672]);
    assert!(gpu["save_area_bytes"].as_u64().unwrap() > 40_960_000);
    assert!(gpu.get("capabilities").is_none());
    assert_eq!(column(&listed["skipped"], "node"), [1]);
    assert!(shell.text("devices --topology .").contains("gfx803"));
}

#[test]
fn a_wrong_or_cut_topology_is_blamed_and_the_kernel_is_not() {
    let shell = Shell::new();
    let whole = format!("cpu_cores_count 0\n{GPU}max_engine_clk_ccompute 3000\n");
    let before = |key| &whole[..whole.find(key).unwrap()];
    for (folder, properties) in [
        ("whole", &*whole),
        ("blank", ""),
        ("early", before("gfx_target")),
        ("midway", before("010")),
        ("late", before("cwsr_size")),
    ] {
        shell.write(&format!("{folder}/nodes/1/properties"), properties);
        shell.write(&format!("{folder}/nodes/1/gpu_id"), "7\n");
    }
    shell.write("no-id/nodes/1/properties", &whole);
    shell.write("no-properties/nodes/1/gpu_id", "7\n");
    shell.write("no-node/nodes/notes", "");
    for (folder, code, words) in [
        ("whole", 0, "gfx90a"),
        ("absent", 1, "not a topology folder"),
        ("whole/nodes", 1, "holds nodes/"),
        ("whole/nodes/1/gpu_id", 1, "not a topology folder"),
        ("no-node", 1, "the copy is incomplete"),
        ("no-id", 0, "the copy is incomplete"),
        ("no-properties", 0, "the copy is incomplete"),
        ("blank", 0, "cut short"),
        ("early", 0, "cut short"),
        ("midway", 0, "cut short"),
        ("late", 0, "cut short"),
    ] {
        let (output, errors) = shell.exits(code, &format!("devices --topology {folder}"));
        let said = output + &errors;
        assert!(said.contains(words), "{folder}: {said}");
        assert!(!said.contains("dmesg") && !said.contains("Linux"), "{said}");
    }
}
