//! Against things that others wrote: clang's code, the host's arithmetic and LLVM's opcode numbers.

use std::process::Command;

use kfd_sim_isa::Target;
use object::{Object, ObjectSegment, ObjectSymbol};

use crate::{Gpu, INPUT, OUTPUT, launch, put};

const OPERATIONS: u32 = 96;
const SOURCE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/interpreter/operations.c"
);
const FLAGS: [&str; 4] = [SOURCE, "-w", "-fwrapv", "-ffp-contract=off"];

/// Edge cases of each type, in one half or in both.
const INPUTS: [u64; 16] = [
    0,
    1,
    37,
    u64::MAX,
    1 << 63,
    0x7FFF_FFFF_8000_0000,
    0x0000_0001_7FFF_FFFF,
    0x3FF8_0000_3FC0_0000,
    0xC009_21FB_C049_0FDB,
    0x7FF0_0000_7F80_0000,
    0x0000_0007_0040_0001,
    0x9E37_79B9_7F4A_7C15,
    0x0123_4567_89AB_CDEF,
    0x4059_0000_42C8_8000,
    0xFFFF_FFFF_FFFF_FF85,
    0x0000_FFFF_0000_8003,
];

fn output(command: &mut Command) -> Vec<u8> {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

/// Loads operations.c, and gives a way to find its kernels.
fn compile(gpu: &mut Gpu, target: Target, level: &str) -> impl Fn(&str) -> usize + use<> {
    let cpu = format!("-mcpu={target:?}").to_lowercase();
    let flags = [
        "--target=amdgcn-amd-amdhsa",
        "-nogpulib",
        &cpu,
        level,
        "-o-",
    ];
    let bytes = output(Command::new("clang-22").args(FLAGS).args(flags));
    for segment in object::File::parse(&*bytes).unwrap().segments() {
        let data = segment.data().unwrap();
        gpu.0[segment.address() as usize..][..data.len()].copy_from_slice(data);
    }
    move |name| {
        let file = object::File::parse(&*bytes).unwrap();
        file.symbol_by_name(&format!("{name}.kd"))
            .unwrap()
            .address() as usize
    }
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn compiled_c_gives_the_hosts_results() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("host");
    output(
        Command::new("clang-22")
            .args(FLAGS)
            .args(["-lm", "-o"])
            .arg(&program),
    );
    let expected = output(Command::new(program).args(INPUTS.map(|input| input.to_string())));
    assert_eq!(expected.len(), OPERATIONS as usize * 256 * 8);

    let mut wrong = Vec::new();
    for (target, level) in [Target::Gfx90a, Target::Gfx942]
        .into_iter()
        .flat_map(|t| [(t, "-O0"), (t, "-O2")])
    {
        let mut gpu = Gpu::new();
        let find = compile(&mut gpu, target, level);
        gpu.0[INPUT..][..128].copy_from_slice(INPUTS.map(u64::to_le_bytes).as_flattened());
        for (kernel, group) in [("by_lane", 256), ("by_group", 1)] {
            gpu.0[OUTPUT..][..expected.len()].fill(0xEE);
            let launch = launch(
                &mut gpu,
                target,
                find(kernel),
                [256, OPERATIONS, 1],
                [group, 1, 1],
            );
            assert_eq!(gpu.run(&launch), Ok(vec![]), "{target:?} {level} {kernel}");
            let results = gpu.0[OUTPUT..]
                .chunks(256 * 8)
                .zip(expected.chunks(256 * 8));
            let differing = results
                .enumerate()
                .filter(|(_, (ours, hosts))| ours != hosts);
            wrong.extend(differing.map(|(operation, _)| (target, level, kernel, operation)));
        }

        put(&mut gpu.0, OUTPUT, [0; 4]);
        let launch = launch(&mut gpu, target, find("share"), [256, 1, 1], [256, 1, 1]);
        assert_eq!(gpu.run(&launch), Ok(vec![]), "{target:?} {level}");
        let shared = (0..256i32).map(|i| {
            (i / 2).pow(2) + 2 * (i / 2 + 64).pow(2) + i32::from(!i as i8) + ((i % 64) ^ 1)
        });
        let expected = [255 * 128, 255, 0xF_FFFF, 768]
            .repeat(2)
            .into_iter()
            .chain(shared.map(|value| value as u32));
        assert_eq!(
            gpu.output(264),
            expected.collect::<Vec<_>>(),
            "{target:?} {level}"
        );
    }
    assert_eq!(wrong, []);
}

#[test]
#[ignore = "needs llvm-22"]
fn table_rows_have_llvms_opcodes() {
    let tables = [
        include_str!("../../src/tables/scalar.rs"),
        include_str!("../../src/tables/vector.rs"),
    ];
    let rows = tables
        .iter()
        .flat_map(|table| table.lines())
        .filter_map(|line| {
            let (opcode, rest) = line.strip_prefix("    0x")?.split_once(' ')?;
            Some((
                u32::from_str_radix(opcode, 16).ok()? % 0x1000,
                rest.split_once('(')?.0,
            ))
        });
    let (mut listing, mut names) = (String::new(), Vec::new());
    for (opcode, name) in rows {
        let words = match (name.starts_with("s_"), opcode >> 8) {
            (true, 0) => vec![0x8000_0000 | opcode << 23],
            (true, 1) => vec![0xBE80_0000 | (opcode & 0xFF) << 8],
            (true, _) => vec![0xBF00_0000 | (opcode & 0xFF) << 16],
            (false, _) => vec![0xD000_0000 | opcode << 16, 0x100],
        };
        let bytes: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
        listing += &format!("{bytes:?}\n");
        names.push(name);
    }
    assert!(names.len() > 200);

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, listing).unwrap();
    for (cpu, lacks) in [
        ("gfx90a", ["v_mov_b64", "v_lshl_add_u64"]),
        ("gfx942", ["v_mac_f32", "v_mad_f32"]),
    ] {
        let mut command = Command::new("llvm-mc-22");
        command
            .args(["-triple=amdgcn", "--disassemble", "-mcpu", cpu])
            .arg(file.path());
        let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let found = text
            .lines()
            .filter_map(|line| line.split_whitespace().next());
        let found = found
            .filter(|name| *name != ".text")
            .map(|name| name.trim_end_matches("_e64"));
        let expected = names.iter().copied().filter(|name| !lacks.contains(name));
        assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }
}
