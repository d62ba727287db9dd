//! OpenCL C 1.2 and 2.0 with AMD's device libraries.

use crate::hip::at_each_level;
use crate::rig::*;

at_each_level!(
    math,
    histogram,
    transpose,
    printf,
    collectives,
    partial_workgroup
);

fn both_versions(level: &str) -> [Code; 2] {
    ["CL1.2", "CL2.0"].map(|version| compile(&format!("portable.cl {level} -cl-std={version}")))
}

fn math(level: &str) {
    for code in both_versions(level) {
        assert_math(&code);
        let line = "through_half --grid 2 --workgroup 2 --arg in:a out:out:8";
        assert_eq!(
            code.run(line, &[bytes(&[2049.5f32, -0.25])])
                .file::<f32>("out"),
            [2050.0, 0.25]
        );
    }
}

fn histogram(level: &str) {
    let input: Vec<i32> = (0..128).collect();
    for code in both_versions(level) {
        let line = "histogram --grid 128 --workgroup 64 --arg in:a out:out:64";
        assert_eq!(code.run(line, &[bytes(&input)]).file::<i32>("out"), [8; 16]);
    }
}

fn transpose(level: &str) {
    let input: Vec<i32> = (0..128).collect();
    let expected: Vec<_> = (0..128).map(|i| i % 8 * 16 + i / 8).collect();
    for code in both_versions(level) {
        let line = "transpose --grid 16,8 --workgroup 8,8 --arg in:a out:out:512";
        assert_eq!(
            code.run(line, &[bytes(&input)]).file::<i32>("out"),
            expected
        );
    }
}

fn printf(level: &str) {
    for code in both_versions(level) {
        let line = |i: u8| format!("item {i:3} of many {:+.2} {i},1,-2,3", f64::from(i) / 8.0);
        assert_eq!(
            code.run("greet --grid 128 --workgroup 64", &[]).printed(),
            [0, 25, 50, 75, 100, 125].map(line)
        );
        let shapes = code.run("shapes --grid 1 --workgroup 1", &[]);
        assert_eq!(
            shapes.printed(),
            [
                "-1,2 0.5,1.5,2.5 ff,2,3,4 | x: -5000000000 1e+100 []",
                "four 7"
            ]
        );
    }
}

fn collectives(level: &str) {
    let code = compile(&format!("collectives.cl {level} -cl-std=CL2.0"));
    let input: Vec<i32> = (0..128).collect();
    let ran = code.run(
        "collectives --grid 128 --workgroup 128 --arg in:a out:out:1536",
        &[bytes(&input)],
    );
    let expected: Vec<_> = (0..128)
        .flat_map(|i| [127 * 64, i * (i + 1) / 2, 8])
        .collect();
    assert_eq!(ran.file::<i32>("out"), expected);
}

fn partial_workgroup(level: &str) {
    let [_, code] = both_versions(level);
    let ran = code.run("sizes --grid 100 --workgroup 64 --arg out:out:2048", &[]);
    let expected: Vec<_> = (0..100)
        .flat_map(|i| [if i < 64 { 64 } else { 36 }, 64, 2, 100])
        .collect();
    assert_eq!(ran.file::<i32>("out")[..400], expected);
}
