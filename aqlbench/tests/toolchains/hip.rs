//! HIP with its real headers and AMD's device libraries, optimised and not.

use crate::rig::*;

/// Makes each function that takes compiler options into a test at each level.
macro_rules! at_each_level {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            #[ignore = "needs .ci/toolchains"]
            fn optimised() {
                super::$test("-O3");
            }

            #[test]
            #[ignore = "needs .ci/toolchains"]
            fn unoptimised() {
                super::$test("-O0");
            }
        }
    )*};
}
pub(crate) use at_each_level;

at_each_level!(
    saxpy,
    identical_copies,
    math,
    cosine,
    halves,
    lanes,
    votes,
    calls,
    variables,
    printf,
    assert,
    small_blocks,
    large_blocks,
    grid_sync
);

fn compute(level: &str) -> Code {
    compile(&format!("compute.hip {level}"))
}

fn services(level: &str) -> Code {
    compile(&format!("services.hip {level}"))
}

fn ramp() -> Vec<i32> {
    (0..128).collect()
}

fn saxpy(level: &str) {
    let x: Vec<f32> = (0..1000).map(|i| i as f32).collect();
    let line = "saxpy --grid 256 --workgroup 128 --arg f32:2 in:a inout:b u32:1000";
    let ran = compute(level).run(line, &[bytes(&x), bytes(&x)]);
    assert_close(&ran.file("b"), (0..1000).map(|i| 3.0 * f64::from(i)));
}

fn identical_copies(level: &str) {
    let library = |second: &str| {
        let mut library = compile(&format!("copies.hip {level} -DUNIT=1"));
        let second = compile(&format!("copies.hip {level} -DUNIT=2{second}"));
        library.bytes.extend(second.bytes);
        library
    };
    let run = |library: &Code, name: &str| {
        let line = format!("{name} --grid 1 --workgroup 1 --arg inout:a");
        library.run(&line, &[bytes(&[4])])
    };
    let same_strings = library("");
    assert_eq!(run(&same_strings, "local").printed(), ["local 5"]);

    let own_strings = library(" -DOWN_STRINGS");
    assert_eq!(run(&own_strings, "shared").printed(), ["shared 5"]);
    run(&own_strings, "local").assert_fails(&["ambiguous", "@0", "@1"]);
    assert_eq!(run(&own_strings, "local@1").printed(), ["local 5"]);
}

fn math(level: &str) {
    assert_math(&compute(level));
}

fn cosine(level: &str) {
    let input: Vec<f32> = (0..64).map(|i| (i * i) as f32).collect();
    let line = "cosine --grid 64 --workgroup 64 --arg in:a out:out:256";
    let ran = compute(level).run(line, &[bytes(&input)]);
    assert_close(&ran.file("out"), input.iter().map(|&x| f64::from(x).cos()));
}

fn halves(level: &str) {
    let input: Vec<f32> = (0..64).map(|i| i as f32 / 4.0).collect();
    let ran = compute(level).run(
        "halves --grid 64 --workgroup 64 --arg in:a out:out:1536",
        &[bytes(&input)],
    );
    let row = |x: f64| {
        [
            4.0 * x,
            x / 4.0,
            3.0 * x + 1.0,
            3.0 * x - 2.0,
            if x > 3.0 { -x } else { x.floor() },
            2.0 * x,
        ]
    };
    assert_close(&ran.file("out"), input.iter().flat_map(|&x| row(x.into())));
}

fn lanes(level: &str) {
    let run = |kernel: &str, size: usize| -> Vec<i32> {
        let line = format!("{kernel} --grid 128 --workgroup 128 --arg in:a out:out:{size}");
        compute(level).run(&line, &[bytes(&ramp())]).file("out")
    };
    assert_eq!(run("sum", 4), [127 * 64]);
    assert_eq!(
        run("swaps", 512),
        (0..128).map(|i| i ^ 5).collect::<Vec<_>>()
    );
    assert_eq!(
        run("tiles", 32),
        (0..8).map(|tile| 256 * tile + 120).collect::<Vec<_>>()
    );
}

fn votes(level: &str) {
    let line = "votes --grid 128 --workgroup 128 --arg in:a out:out:1024";
    let ran = compile(&format!("votes.hip {level}")).run(line, &[bytes(&ramp())]);
    assert_eq!(ran.file::<i32>("out"), [43, 1].repeat(128));
}

fn calls(level: &str) {
    let run = |kernel: &str| -> Vec<i32> {
        let line = format!("{kernel} --grid 64 --workgroup 64 --arg out:out:256");
        compute(level).run(&line, &[]).file("out")
    };
    let fibonacci = [0, 1, 1, 2, 3, 5, 8, 13];
    let operation =
        |i: i32| [2 * (i % 8), (i % 8).pow(2), fibonacci[i as usize % 8]][i as usize % 3];
    assert_eq!(run("indirect"), (0..64).map(operation).collect::<Vec<_>>());
    assert_eq!(
        run("areas"),
        (0..64).map(|i| i * i / (1 + i % 2)).collect::<Vec<_>>()
    );
}

fn variables(level: &str) {
    let line = "stencil<int> --grid 64 --workgroup 64 --group-memory 256 --arg in:a out:out:256";
    let expected: Vec<_> = (0..64)
        .map(|i| 5 + i + 10 * ((i + 1) % 64) + 100 * ((i + 2) % 64))
        .collect();
    assert_eq!(
        compute(level)
            .run(line, &[bytes(&ramp())])
            .file::<i32>("out"),
        expected
    );
}

fn printf(level: &str) {
    for kind in ["", " -mprintf-kind=buffered"] {
        let ran = services(&format!("{level}{kind}")).run("greet --grid 128 --workgroup 64", &[]);
        let line = |i: u8| {
            let (parity, letter) = (
                ["even", "odd"][usize::from(i % 2)],
                char::from(b'a' + i / 25),
            );
            format!(
                "item {i:3} {parity} {:+.2} {:#x} -1099511627776 {letter}%",
                f64::from(i) / 8.0,
                i + 1
            )
        };
        assert_eq!(ran.printed(), [0, 25, 50, 75, 100, 125].map(line), "{kind}");
    }
}

fn assert(level: &str) {
    let run = |limit| {
        services(level).run(
            &format!("checked --grid 64 --workgroup 64 --arg out:out:256 u32:{limit}"),
            &[],
        )
    };
    assert_eq!(run(64).file::<u32>("out"), (1..=64).collect::<Vec<_>>());
    let (failed, words) = (
        run(60),
        ["services.hip:9", "void checked(", "global_id() < limit"],
    );
    if is_emulated() {
        // rocjitsu has no traps, so there is only the text.
        assert!(
            words.iter().all(|word| failed.stderr.contains(word)),
            "{}",
            failed.stderr
        );
    } else {
        failed.assert_fails(&words);
    }
}

/// `new` and `delete`, which the device library serves from slabs.
fn small_blocks(level: &str) {
    let ran = services(level).run("lists --grid 64 --workgroup 64 --arg out:out:256", &[]);
    let sum = |id: u32| (0..=id % 3).map(|i| id + i).sum::<u32>();
    assert_eq!(ran.file::<u32>("out"), (0..64).map(sum).collect::<Vec<_>>());
}

/// `malloc` and `free`, which the host serves.
fn large_blocks(level: &str) {
    for words in [5000, 1 << 20] {
        let line = format!("large_block --grid 1 --workgroup 1 --arg out:out:4 u32:{words}");
        assert_eq!(services(level).run(&line, &[]).file::<u32>("out"), [42]);
    }
}

fn grid_sync(level: &str) {
    let code = compile(&format!("grid.hip {level}"));
    let run = |options: &str| {
        code.run(
            &format!("rotate_grid {options} --arg inout:a i32:3"),
            &[bytes(&ramp())],
        )
    };
    let expected: Vec<_> = (0..128).map(|i| (i + 3 * 32) % 128 + 3).collect();
    assert_eq!(
        run("--grid 128 --workgroup 32 --cooperative").file::<i32>("a"),
        expected
    );
    run("--grid 6400000 --workgroup 64 --cooperative")
        .assert_fails(&["fit on the GPU at once", "not 100000"]);
    if !is_emulated() {
        run("--grid 128 --workgroup 32").assert_fails(&["faulted", "without --cooperative"]);
    }
}

#[test]
#[ignore = "needs .ci/toolchains"]
fn grid_sync_is_refused_where_it_takes_gws() {
    for (target, level) in [("gfx1030", "-O3"), ("gfx90a", "-O0")] {
        let code = compile_for(target, &format!("grid.hip {level}"));
        for option in ["", "--cooperative"] {
            let ran = code.run(
                &format!("rotate_grid --grid 128 --workgroup 32 {option} --arg null i32:3"),
                &[],
            );
            ran.assert_fails(&["GWS", target]);
        }
    }
}
