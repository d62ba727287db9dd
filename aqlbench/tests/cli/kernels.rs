//! `run`, against results worked out on the host.

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};

use crate::{Shell, agent};

/// Runs `line` with `inputs` in the files `0`, `1` and so on, and returns the file `result`.
#[track_caller]
fn run<T: Pod>(line: &str, inputs: &[&[T]]) -> Vec<T> {
    let shell = Shell::new();
    for (name, input) in inputs.iter().enumerate() {
        shell.write(&name.to_string(), cast_slice::<T, u8>(input));
    }
    // An AMD GPU gets the kernels as a user's would come: from a file.
    shell.write("kernels.bundle", aql_kernels::AMDGPU);
    let file = if agent().starts_with("amd") {
        "kernels.bundle"
    } else {
        "builtin"
    };
    shell.text(&format!("run {file} {line}"));
    pod_collect_to_vec(&shell.read("result"))
}

fn list<T>(len: u32, element: impl Fn(u32) -> T) -> Vec<T> {
    (0..len).map(element).collect()
}

#[test]
fn vector_add_with_a_partial_last_workgroup() {
    let (a, b) = (list(1000, |i| i as f32), list(1000, |i| 0.5 * i as f32));
    let line =
        "vector_add --grid 1000 --workgroup 256 --arg in:0 in:1 --arg out:result:4000 u32:1000";
    assert_eq!(run(line, &[&a, &b]), list(1000, |i| 1.5 * i as f32));
}

#[test]
fn reduction_in_fixed_and_dynamic_group_memory() {
    let input = list(1024, |i| i * i);
    let sums: Vec<u32> = input.chunks(256).map(|group| group.iter().sum()).collect();
    for kernel in ["reduce", "reduce_dynamic --group-memory 1024"] {
        let line =
            format!("{kernel} --grid 1024 --workgroup 256 --arg in:0 out:result:16 u32:1024");
        assert_eq!(run(&line, &[&input]), sums);
    }
}

#[test]
fn tiled_matrix_product() {
    let (m, n, k) = (20, 18, 17);
    let (a, b) = (
        list(m * k, |i| (i % 7) as f32),
        list(k * n, |i| (i % 5) as f32),
    );
    let term = |i: u32, j: u32| a[(i / n * k + j) as usize] * b[(j * n + i % n) as usize];
    let product = list(m * n, |i| (0..k).map(|j| term(i, j)).sum::<f32>());
    let line =
        "matmul --grid 512,2 --workgroup 256 --arg in:0 in:1 out:result:1440 u32:20 u32:18 u32:17";
    assert_eq!(run(line, &[&a, &b]), product);
}

#[test]
fn three_dimensional_grid() {
    let line = "grid3d --grid 8,3,2 --workgroup 4 --arg out:result:192 u32:8 u32:3 u32:2";
    assert_eq!(
        run::<u32>(line, &[]),
        list(48, |i| (i % 8) | (i / 8 % 3) << 10 | (i / 24) << 20)
    );
}

#[test]
fn scratch() {
    let cell = |i: u32, j: u32| i + (j % 64).pow(2);
    let line = "scratch --grid 200 --workgroup 64 --arg out:result:800 u32:200";
    assert_eq!(
        run::<u32>(line, &[]),
        list(200, |i| cell(i, i) + cell(i, 7 * i + 3))
    );
}

#[test]
fn hidden_arguments() {
    let line = "hidden --grid 10,6 --workgroup 4,2 --arg out:result:40";
    assert_eq!(run::<u32>(line, &[]), [2, 3, 1, 4, 2, 1, 2, 0, 0, 2]);
}

#[test]
fn a_table_behind_a_relocation() {
    let line = "table --grid 32 --workgroup 32 --arg out:result:128 u32:32";
    assert_eq!(run::<u32>(line, &[]), aql_kernels::TABLE.repeat(2));
}

#[test]
fn an_inout_file_is_updated_in_place() {
    let shell = Shell::new();
    shell.write("counter", 5_u32.to_le_bytes());
    let report = shell.json("run builtin count --grid 128 --workgroup 64 --arg inout:counter");
    assert_eq!(shell.read("counter"), 133_u32.to_le_bytes());
    assert_eq!(report["outputs"][0]["bytes"], 4);
}

#[test]
fn a_refused_launch_says_why_and_leaves_files_alone() {
    let shell = Shell::new();
    shell.write("kept", "precious");
    for (line, cause) in [
        ("nothing --grid 1 --workgroup 1", "`vector_add`"),
        (
            "fill --grid 1 --workgroup 1 --arg out:kept:4",
            "takes 3 arguments, not 1",
        ),
        (
            "fill --grid 1 --workgroup 1 --arg out:kept:4 u64:1 u32:1",
            "takes 4 bytes, not 8",
        ),
        (
            "count --grid 1 --workgroup 64,64 --arg inout:kept",
            "workgroup",
        ),
        (
            "count --grid 4294967296 --workgroup 1 --arg inout:kept",
            "grid",
        ),
        (
            "count --grid 4294967295,4294967295,2 --workgroup 1 --arg inout:kept",
            "grid",
        ),
        (
            "count --grid 1 --workgroup 1 --group-memory 99999999 --arg inout:kept",
            "group memory",
        ),
        (
            "count --grid 1 --workgroup 1 --arg in:absent",
            "cannot read absent",
        ),
        (
            "count --grid 1 --workgroup 1 --arg out:no/folder:4",
            "cannot write no/folder",
        ),
        (
            "count --grid 1 --workgroup 1 --arg out:kept:1000000000000000000",
            "memory",
        ),
    ] {
        shell.fails(1, &format!("run builtin {line}"), cause);
    }
    assert_eq!(shell.read("kept"), b"precious");
}

#[test]
fn the_cpu_agent_refuses_gpu_code() {
    let shell = Shell::new();
    shell.write("gpu.co", aql_kernels::AMDGPU);
    shell.fails(
        1,
        "run gpu.co empty --grid 1 --workgroup 1 --agent cpu",
        "cannot run GPU code",
    );
}

#[test]
fn a_fault_and_a_hang_are_failures() {
    let shell = Shell::new();
    let (_, message) = shell.exits(1, "run builtin trap --grid 1 --workgroup 1 --agent cpu");
    assert!(
        message.lines().last().unwrap().contains("trap"),
        "{message}"
    );
    let hang = "spin_until --grid 1 --workgroup 1 --arg out:flag:4 u32:0xffffffff";
    shell.fails(
        1,
        &format!("run builtin {hang} --timeout 50ms --agent cpu"),
        "not finished",
    );
}
