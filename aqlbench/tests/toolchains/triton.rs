//! Triton's kernels, launched as docs/kernels.md says.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use half::f16;
use serde_json::Value;
use tempfile::TempDir;

use crate::rig::*;

/// The code and the sizes of each kernel, by its name and its number of waves.
static BUILT: LazyLock<Vec<(String, Code, Value)>> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let mut python = Command::new("python3");
    python
        .env("PYTHONPATH", toolchains().join("python"))
        .env("TRITON_HOME", folder.path());
    succeed(
        python
            .arg(format!("{SOURCES}/triton_kernels.py"))
            .arg(target())
            .arg(folder.path()),
    );
    let names =
        ["add", "softmax", "matmul"].map(|name| [1, 4].map(|waves| format!("{name}-{waves}")));
    let read = |name: &String| {
        let file = |extension| folder.path().join(name).with_extension(extension);
        let sizes = serde_json::from_slice(&fs::read(file("json")).unwrap()).unwrap();
        (name.clone(), Code::read(&file("hsaco"), &target()), sizes)
    };
    names.as_flattened().iter().map(read).collect()
});

/// Runs `programs` workgroups, and gives the file `out`.
fn run(
    kernel: &str,
    waves: u32,
    programs: [u64; 2],
    arguments: &str,
    inputs: &[&[u8]],
) -> Vec<f32> {
    let (_, code, sizes) = BUILT
        .iter()
        .find(|(name, ..)| *name == format!("{kernel}-{waves}"))
        .unwrap();
    let (size, memory) = (sizes["workgroup"].as_u64().unwrap(), &sizes["group_memory"]);
    let shape = format!(
        "--grid {},{} --workgroup {size} --group-memory {memory}",
        programs[0] * size,
        programs[1]
    );
    code.run(
        &format!("{kernel} {shape} --arg {arguments} null null"),
        inputs,
    )
    .file("out")
}

fn add(waves: u32) {
    let x: Vec<f32> = (0..1000).map(|i| i as f32).collect();
    let sum = run(
        "add",
        waves,
        [4, 1],
        "in:a in:a out:out:4000 i32:1000",
        &[bytes(&x)],
    );
    assert_close(&sum, (0..1000).map(|i| f64::from(2 * i)));
}

fn softmax(waves: u32) {
    let x: Vec<f32> = (0..900).map(|i| (i * 7 % 31) as f32 / 8.0).collect();
    let found = run(
        "softmax",
        waves,
        [3, 1],
        "in:a out:out:3600 i32:300",
        &[bytes(&x)],
    );
    let expected = x.chunks(300).flat_map(|row| {
        let weights = row.iter().map(|&x| f64::from(x).exp());
        let total: f64 = weights.clone().sum();
        weights.map(move |weight| weight / total)
    });
    assert_close(&found, expected);
}

fn matmul(waves: u32) {
    let element = |index: usize, step: usize| (index * step % 11) as f64 - 5.0;
    let [a, b] = [3, 7].map(|step| {
        (0..64 * 64)
            .map(|i| f16::from_f64(element(i, step)).to_bits())
            .collect::<Vec<_>>()
    });
    let found = run(
        "matmul",
        waves,
        [2, 2],
        "in:a in:b out:out:16384 i32:64 i32:64",
        &[bytes(&a), bytes(&b)],
    );
    let product = |at: usize| {
        (0..64)
            .map(|k| element(at / 64 * 64 + k, 3) * element(k * 64 + at % 64, 7))
            .sum()
    };
    assert_close(&found, (0..64 * 64).map(product));
}

#[test]
#[ignore = "needs .ci/toolchains"]
fn in_one_wave() {
    [add, softmax, matmul].iter().for_each(|test| test(1));
}

#[test]
#[ignore = "needs .ci/toolchains"]
fn in_four_waves() {
    [add, softmax, matmul].iter().for_each(|test| test(4));
}
