//! Starting, stopping and trapping, on instructions encoded by llvm-mc.

use kfd_sim_isa::{Dispatch, Launch, Progress, Stop, Target, TrapHandler, Workgroup};

use crate::{END, Gpu, INPUT, KERNARG, OUTPUT, launch, put};

const END_PROGRAM: u64 = 0xBF81_0000;
const ENTRY: usize = 0x100;

fn write_code(gpu: &mut Gpu, address: usize, code: &[u64]) {
    let bytes = |word: &u64| {
        word.to_le_bytes()
            .into_iter()
            .take(if *word < 0xC000_0000 { 4 } else { 8 })
    };
    let bytes: Vec<u8> = code.iter().chain(&[END_PROGRAM]).flat_map(bytes).collect();
    gpu.0[address..][..bytes.len()].copy_from_slice(&bytes);
}

/// A kernel with 8 vector registers, 16 bytes of group memory, and all ids. Its arguments are
/// preloaded into s[0:3], so its code starts 256 bytes after the entry.
fn kernel(code: &[u64], grid: [u32; 3], group: [u32; 3]) -> (Gpu, Launch) {
    let mut gpu = Gpu::new();
    put(&mut gpu.0, 0, [16, 0, 0, 0, ENTRY as u32]);
    put(&mut gpu.0, 52, [1 | 4 << 1 | 7 << 7 | 2 << 11, 4 << 16]);
    write_code(&mut gpu, ENTRY + 256, code);
    let launch = launch(&mut gpu, Target::Gfx942, 0, grid, group);
    (gpu, launch)
}

fn run_one(code: &[u64]) -> Result<Vec<Progress>, Stop<u64>> {
    let (mut gpu, launch) = kernel(code, [1; 3], [1; 3]);
    gpu.run(&launch)
}

#[track_caller]
fn assert_violates(result: Result<Vec<Progress>, Stop<u64>>, rule: &str) {
    assert!(
        matches!(&result, Err(Stop::Violation(broken)) if broken.contains(rule)),
        "{result:?}"
    );
}

#[test]
fn partial_workgroups_get_each_id_once() {
    let code = [
        0x0229_1500_D1C8_0001, // v_bfe_u32 v1, v0, 10, 10
        0x2600_00BF,           // v_and_b32 v0, 63, v0
        0x0401_0604_D1FD_0000, // v_lshl_add_u32 v0, s4, 3, v0
        0x0405_0805_D1FD_0001, // v_lshl_add_u32 v1, s5, 4, v1
        0x0401_0901_D1FD_0000, // v_lshl_add_u32 v0, v1, 4, v0
        0x2400_0082,           // v_lshlrev_b32 v0, 2, v0
        0x7E02_0281,           // v_mov_b32 v1, 1
        0x0002_0100_DD08_8000, // global_atomic_add v0, v1, s[2:3]
    ];
    let (mut gpu, launch) = kernel(&code, [13, 21, 1], [8, 16, 1]);
    assert_eq!(gpu.run(&launch), Ok(vec![]));
    let expected: Vec<u32> = (0..512)
        .map(|i| u32::from(i % 16 < 13 && i / 16 < 21))
        .collect();
    assert_eq!(gpu.output(512), expected);
}

#[test]
fn a_spinning_kernel_gives_way_and_resumes() {
    let code = [
        0x0000_0000_C003_0200, // s_load_dword s8, s[0:1], 0x0 glc
        0xBF06_8008,           // s_cmp_eq_u32 s8, 0
        0xBF85_FFFC,           // s_cbranch_scc1 -4
    ];
    let (mut gpu, launch) = kernel(&code, [128, 1, 1], [128, 1, 1]);
    let mut group = Workgroup::default();
    group.start(&Dispatch::new(&mut gpu, &launch).unwrap(), 0);
    assert_eq!(group.run(&mut gpu, 5000), Ok(Progress::Running));
    gpu.0[INPUT] = 1;
    assert_eq!(group.run(&mut gpu, 5000), Ok(Progress::Done));
}

#[test]
fn accesses_out_of_bounds_stop_the_kernel() {
    let store = [
        0x0002_0000_DC70_8000, // global_store_dword v0, v0, s[2:3]
    ];
    let (mut gpu, launch) = kernel(&store, [1; 3], [1; 3]);
    put(&mut gpu.0, KERNARG + 8, [END as u32]);
    assert_eq!(gpu.run(&launch), Err(Stop::Fault(END as u64)));

    let cases = [
        0x0000_0000_D81A_0010, // ds_write_b32 v0, v0 offset:16
        0x007F_0000_DC70_4800, // scratch_store_dword off, v0, off offset:2048
        0x7E10_0280,           // v_mov_b32 v8, 0
    ];
    for (instruction, rule) in cases
        .into_iter()
        .zip(["group memory", "of scratch", "8 registers"])
    {
        assert_violates(run_one(&[instruction]), rule);
    }
}

#[test]
fn a_packet_that_does_not_fit_its_kernel_is_refused() {
    for (offset, value, rule) in [
        (4, 1025 | 1 << 16, "1 to 1024"),
        (24, 4096, "too little scratch"),
        (28, 8, "less group memory"),
        (32, OUTPUT as u32, "not a kernel descriptor"),
    ] {
        let (mut gpu, mut launch) = kernel(&[], [1; 3], [1; 3]);
        put(&mut launch.packet, offset, [value]);
        assert_violates(gpu.run(&launch), rule);
    }
}

#[test]
fn an_unknown_opcode_is_an_error() {
    let code = [
        0x7E00_9300, // v_sin_f16 v0, v0
    ];
    let (pc, word) = (ENTRY as u64 + 256, code[0] as u32);
    assert_eq!(run_one(&code), Err(Stop::UnknownOpcode { pc, word }));
}

const TRAP: u64 = 0xBF92_0002; // s_trap 2
const ILLEGAL: u64 = 0xFFFF_FFFF;

#[test]
fn without_a_handler_a_trap_is_stepped_over_and_an_exception_halts() {
    assert_eq!(run_one(&[TRAP]), Ok(vec![]));
    assert_eq!(run_one(&[ILLEGAL]), Ok(vec![Progress::Halted]));
}

#[test]
fn a_handler_learns_the_cause_and_reports_it() {
    let handler = [
        0xB8EE_F803,           // s_getreg_b32 ttmp2, hwreg(HW_REG_TRAPSTS)
        0x0000_0000_C04A_1B3D, // s_store_dwordx4 ttmp[0:3], ttmp[14:15], 0x0
        0xBF90_000A,           // s_sendmsg sendmsg(MSG_GET_DOORBELL)
        0x0000_0400_877C_FF7E, // s_or_b32 m0, exec_lo, 0x400
        0xBF90_0001,           // s_sendmsg sendmsg(MSG_INTERRUPT)
        0xBEF8_1A8D,           // s_bitset1_b32 ttmp12, 13
        0xB978_F802,           // s_setreg_b32 hwreg(HW_REG_STATUS), ttmp12
        0xBE80_1F6C,           // s_rfe_b64 ttmp[0:1]
    ];
    for (cause, id, status) in [(TRAP, 2, 0), (ILLEGAL, 0, 1 << 11)] {
        let (mut gpu, mut launch) = kernel(&[cause], [1; 3], [1; 3]);
        write_code(&mut gpu, 0x1000, &handler);
        launch.trap_handler = Some(TrapHandler {
            code: 0x1000,
            data: OUTPUT as u64,
        });
        assert_eq!(
            gpu.run(&launch),
            Ok(vec![Progress::Interrupt(0x555), Progress::Halted])
        );
        assert_eq!(gpu.output(3), [ENTRY as u32 + 256, id << 16, status]);
    }
}
