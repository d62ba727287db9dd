//! Discovery, on made-up sysfs trees and on those of real machines.

use aql_kfd::{ErrorKind, Node, Topology};
use std::fs;
use std::path::Path;
use tempfile::TempDir;

const GPU: &str = "simd_count 192\nsimd_per_cu 2\narray_count 12\nsimd_arrays_per_engine 2\n\
    max_waves_per_simd 16\nmax_slots_scratch_cu 32\nlds_size_in_kb 64\ncapability 671588992\n";

/// Node 0 is a CPU. Earlier lines of a node's properties win over later ones.
fn machine(gpus: &[(u32, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (index, properties) in [(0, "simd_count 0")].iter().chain(gpus) {
        let node = root.path().join(format!("nodes/{index}"));
        fs::create_dir_all(&node).unwrap();
        fs::write(node.join("properties"), format!("{properties}\n{GPU}")).unwrap();
        fs::write(node.join("gpu_id"), format!("{}\n", 1000 * index)).unwrap();
    }
    root
}

/// An integrated GPU, an unsupported one, and two discrete cards.
fn workstation() -> Topology {
    Topology::read(machine(&[
        (1, "gfx_target_version 100306"),
        (2, "gfx_target_version 80003"),
        (3, "gfx_target_version 110000\nunique_id 43981"),
        (10, "gfx_target_version 120001\nunique_id 44015"),
    ]))
    .unwrap()
}

fn with(variables: &[(&str, &str)]) -> Topology {
    let value = |name: &str| variables.iter().find(|(key, _)| *key == name);
    workstation().visible(|name| value(name).map(|(_, value)| value.to_string()))
}

fn indices(topology: &Topology) -> Vec<u32> {
    topology.gpus().iter().map(Node::index).collect()
}

#[test]
fn the_discrete_card_is_the_default() {
    let topology = workstation();
    assert_eq!(indices(&topology), [1, 3, 10]);
    assert_eq!(topology.best().unwrap().target().to_string(), "gfx1100");
    assert_eq!(
        with(&[("ROCR_VISIBLE_DEVICES", "0")])
            .best()
            .unwrap()
            .index(),
        1
    );
}

#[test]
fn a_bad_node_is_skipped_with_its_reason() {
    let root = machine(&[
        (1, "gfx_target_version 120500"),
        (2, "gfx_target_version 0"),
        (3, "gfx_target_version 110000\nsimd_per_cu 0"),
        (4, "gfx_target_version 110000\nsimd_count 4294967295"),
        (5, "gfx_target_version 110000"),
        (6, "gfx_target_version 90010"),
    ]);
    fs::remove_file(root.path().join("nodes/5/gpu_id")).unwrap();
    let topology = Topology::read(root).unwrap();
    assert_eq!(indices(&topology), [6]);
    let reasons = [
        "gfx1250",
        "Linux 6.1",
        "out of range",
        "out of range",
        "5/gpu_id",
    ];
    assert_eq!(topology.skipped().len(), reasons.len());
    for (skipped, words) in topology.skipped().iter().zip(reasons) {
        assert!(skipped.reason().to_string().contains(words), "{skipped:?}");
    }
}

#[test]
fn visibility_lists_are_read_as_people_type_them() {
    for (value, expected) in [
        ("2", &[3][..]),
        ("3,0", &[10, 1]),
        (" 3 , 2,", &[10, 3]),
        ("\"2,3\"", &[3, 10]),
        ("GPU-000000000000ABCD", &[3]),
        ("gpu-000000000000abe,0", &[10, 1]),
        ("GPU-000000000000ab", &[]),
        ("2,9,3", &[3]),
        ("2,2,3", &[3]),
        ("all", &[1, 3, 10]),
        ("-1", &[]),
        ("", &[]),
    ] {
        assert_eq!(
            indices(&with(&[("ROCR_VISIBLE_DEVICES", value)])),
            expected,
            "{value}"
        );
    }
}

#[test]
fn the_second_variable_counts_among_what_the_first_left() {
    let rocr = ("ROCR_VISIBLE_DEVICES", "2,3");
    let (hip, cuda) = (("HIP_VISIBLE_DEVICES", "1"), ("CUDA_VISIBLE_DEVICES", "0"));
    assert_eq!(indices(&with(&[rocr, hip, cuda])), [10]);
    assert_eq!(indices(&with(&[rocr, cuda])), [3]);
    assert_eq!(indices(&with(&[hip])), [3]);

    let error = with(&[("ROCR_VISIBLE_DEVICES", "2"), hip])
        .best()
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Hidden);
    assert!(
        error.to_string().contains("HIP_VISIBLE_DEVICES=\"1\""),
        "{error}"
    );
}

#[test]
fn gfx1151_warns_unless_the_kernel_gives_its_sizes() {
    let topology = Topology::read(machine(&[
        (1, "gfx_target_version 110501"),
        (
            2,
            "gfx_target_version 110501\ncwsr_size 19185664\nctl_stack_size 16384",
        ),
    ]));
    let gpus = topology.as_ref().unwrap().gpus();
    assert!(gpus[0].warning().is_some() && gpus[1].warning().is_none());
    assert_eq!(gpus[1].save_area().cwsr_size(), 19_185_664);
}

/// Copies a capture's properties, with the ids that it lacks and without the driver's own sizes.
fn completed(capture: &Path) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for node in fs::read_dir(capture.join("nodes"))
        .unwrap()
        .map(Result::unwrap)
    {
        let copy = root.path().join("nodes").join(node.file_name());
        fs::create_dir_all(&copy).unwrap();
        let properties = fs::read_to_string(node.path().join("properties")).unwrap();
        let renamed = properties.replace("cwsr_size", "true_cwsr_size");
        fs::write(copy.join("properties"), renamed).unwrap();
        fs::write(copy.join("gpu_id"), "1").unwrap();
    }
    root
}

#[test]
#[ignore = "needs ../shared/topologies"]
fn real_machines_give_their_gpus() {
    let captures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/topologies");
    let mixed = [
        "gfx906 60",
        "gfx1102 28",
        "gfx1032 32",
        "gfx942 304",
        "gfx950 256",
        "gfx1201 64",
    ];
    let expected = [
        ("amd-composite-6gpu", mixed.to_vec(), 0),
        ("mi100", vec!["gfx908 120"], 0),
        ("mi210-x8", vec!["gfx90a 104"; 8], 0),
        ("mi300x-cpx", vec!["gfx942 38"; 63], 0),
        ("mi308x-cpx", vec!["gfx942 20"; 32], 0),
        ("rx7900xtx-tinygrad-mock", vec!["gfx1100 96"], 0),
        ("vega10-x2-2018", vec![], 2),
    ];
    assert_eq!(fs::read_dir(&captures).unwrap().count(), expected.len());
    let mut compared = 0;
    for (name, gpus, skipped) in expected {
        let topology = Topology::read(completed(&captures.join(name))).unwrap();
        let describe = |gpu: &Node| format!("{} {}", gpu.target(), gpu.compute_units());
        assert_eq!(
            topology.gpus().iter().map(describe).collect::<Vec<_>>(),
            gpus,
            "{name}"
        );
        assert_eq!(topology.skipped().len(), skipped, "{name}");
        for gpu in topology
            .gpus()
            .iter()
            .filter(|gpu| gpu.property("true_cwsr_size").is_some())
        {
            let area = gpu.save_area();
            assert_eq!(
                gpu.property("true_cwsr_size"),
                Some(area.cwsr_size().into())
            );
            assert_eq!(
                gpu.property("ctl_stack_size"),
                Some(area.ctl_stack_size().into())
            );
            compared += 1;
        }
    }
    assert_eq!(compared, 3);

    let whole = Topology::read(captures.join("mi308x-cpx")).unwrap();
    let gpu = whole.best().unwrap();
    assert!(
        gpu.has_large_bar() && gpu.memory_size() == 48 << 30,
        "{gpu:?}"
    );
}
