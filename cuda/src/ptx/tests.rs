use super::limits::{Needs, Reason};
use super::module::Module;
use super::paste::{self, Compiled, Pasted};
use super::step::Order;
use super::text::{Tokens, declared_names};
use super::{prologue, step};
use aql_packets::KernelDispatch;
use proptest::prelude::*;
use std::collections::{BTreeSet, HashMap};
use std::process::Command;

const HEADER: &str = ".version 7.0\n.target sm_70\n.address_size 64\n";
const LANGUAGE: &str = include_str!("../../tests/language.ptx");

/// Each kernel of `ptx` for the resident block, as if every parameter took eight bytes.
fn paste_all(ptx: &str) -> Vec<Result<Pasted, Reason>> {
    let Some(module) = Module::read(ptx) else {
        return Vec::new();
    };
    let globals = module
        .globals
        .iter()
        .map(|&name| name.into())
        .zip((1..).map(|n| n << 12))
        .collect();
    let each = module.kernels.iter().map(|kernel| {
        let count = declared_names(kernel.parameters.unwrap_or_default()).count() as u32;
        let parameters: Vec<_> = (0..count).map(|index| 8 * index..8 * index + 8).collect();
        paste::rewrite(
            &module,
            kernel,
            Compiled {
                parameters: &parameters,
                group_size: 0,
                globals: &globals,
            },
        )
    });
    each.collect()
}

fn kernel(body: &str) -> String {
    format!(
        "{HEADER}.shared .b8 tile[];\n.const .u32 gain;\n.entry k(.param .u64 n) {{ .reg .b32 %r<4>, %p; {body} }}"
    )
}

fn pasted(body: &str) -> Result<String, Reason> {
    paste_all(&kernel(body))
        .remove(0)
        .map(|kernel| paste::link([(1, &kernel)]))
}

#[test]
fn comments_strings_and_debug_information_confuse_nothing() {
    let ptx = format!(
        "// .entry no() {{\n{HEADER}.file 1 \"//a.cu\"\n/* }} ; */ .global .u32 a = 1, b[2] = {{a, 3}};\n\
         .entry k() .reqntid 4, 2 .pragma \"nounroll\"; {{ .reg .b32 %r<3>, %p;\n\
         .loc 1 2 3, function_name $L+4, inlined_at 1 2 3 top: .loc 1 2 3 @!%p ld.shared::cta.u32 %r1, [%r2]; }}\n\
         .section .debug_str {{ .b8 1 .global }}"
    );
    let module = Module::read(&ptx).unwrap();
    assert_eq!(module.globals, ["a", "b"]);
    assert_eq!(module.kernels.len(), 1);
    assert_eq!(module.kernels[0].required_workgroup, Some([4, 2, 1]));
    let linked = paste::link([(1, &paste_all(&ptx).remove(0).unwrap())]);
    assert!(linked.contains("$k1_top:\n@!%k1_p ld.shared::cta.u32  %k1_r1, [%k1_r2];"));
}

#[test]
fn what_is_not_whole_64_bit_ptx_has_no_outline() {
    for text in [
        "\x7FELF",
        &HEADER.replace("64", "32"),
        &format!("{HEADER}.entry k() {{"),
    ] {
        assert!(Module::read(text).is_none(), "{text}");
    }
}

#[test]
fn the_prologue_moves_no_line_and_raises_only_a_target_that_keeps_its_meaning() {
    let edit = |ptx: &str, capability| prologue::add(&Module::read(ptx).unwrap(), capability);
    let hopper = edit(LANGUAGE, 90);
    assert_eq!(hopper.text.lines().count(), LANGUAGE.lines().count());
    assert!(hopper.waits && hopper.text.contains(".version 7.8\n.target sm_90\n"));
    assert_eq!(hopper.text.matches("griddepcontrol.wait").count(), 4);
    let specific = LANGUAGE
        .replace("sm_70", "sm_90a")
        .replace(".version 7.0", ".version 8.3");
    assert!(
        edit(&specific, 90)
            .text
            .contains(".version 8.3\n.target sm_90a\n")
    );
    for edited in [
        edit(LANGUAGE, 86),
        edit(&LANGUAGE.replace("sm_70", "sm_60"), 90),
    ] {
        assert!(
            !edited.waits
                && !edited.text.contains("griddepcontrol")
                && !edited.text.contains("sm_90")
        );
    }
}

#[test]
fn no_added_name_could_come_from_c() {
    let module = Module::read(LANGUAGE).unwrap();
    let names = module.kernels.iter().map(|kernel| kernel.name).collect();
    let edited = step::edit(&module, 90, &names);
    let own: Vec<_> = Tokens(LANGUAGE).collect();
    let added = Tokens(&edited).filter(|token| token.contains("aql") && !own.contains(token));
    let marks = BTreeSet::from_iter(added.map(|name| &name[..1]));
    assert_eq!(marks, ["$", "%"].into());
}

#[test]
fn kernels_of_the_header_are_told_from_cuda_and_only_independent_work_items_may_be_left_out() {
    let kinds = |ptx: &'static str| {
        let module = Module::read(ptx).unwrap();
        let kind = |kernel| {
            (
                module.expects_partial_workgroups(kernel),
                module.tolerates_ragged_grids(kernel),
            )
        };
        Vec::from_iter(
            module
                .kernels
                .iter()
                .map(|kernel| (kernel.name, kind(kernel))),
        )
    };
    let header = kinds(aql_kernels::PTX);
    for name in ["reduce", "reduce_dynamic", "matmul", "hidden"] {
        assert!(header.contains(&(name, (true, true))), "{name}");
    }
    let cuda = kinds(LANGUAGE);
    assert!(cuda.contains(&("by_value", (false, true))));
    assert!(cuda.contains(&("early_return", (false, false))));
    assert!(cuda.contains(&("warp_sum", (false, false))));
}

/// NVIDIA's `cuda::ptx::get_sreg_tid_x` reads an id as the header does, but for the mark.
#[test]
fn inline_assembly_alone_does_not_make_a_kernel_one_of_the_header() {
    for (mark, expected) in [("", false), (" // aql.h", true)] {
        let ptx = kernel(&format!(
            ".shared .b8 s[4];\n// begin inline asm\nmov.u32 %r1, %tid.x;{mark}\n// end inline asm\n"
        ));
        let module = Module::read(&ptx).unwrap();
        let kernel = &module.kernels[0];
        assert_eq!(module.expects_partial_workgroups(kernel), expected);
        assert_eq!(module.tolerates_ragged_grids(kernel), expected);
    }
}

#[test]
fn a_call_through_a_pointer_or_an_alias_may_reach_any_function() {
    let functions = ".extern .func (.param .b32 r) vprintf(.param .b64 a);
        .func hidden() { mov.u32 %r1, %envreg28; shfl.sync.idx.b32 %r1, %r1, 0, 31, -1;
            mov.u32 %r1, %tid.x; // aql.h
        }
        .func plain() { ret; } .func forwards() { call %rd1, (), any; }
        .func other(); .alias other, hidden;";
    for (call, reaches) in [
        ("call (r), \n%rd5, (a), prototype;", true),
        ("@%p call.uni pointer, (), targets;", true),
        ("call other;", true),
        ("call.uni forwards, ();", true),
        ("call.uni (r), plain, (a);", false),
        ("call.uni (r), vprintf, (a);", false),
    ] {
        let ptx = kernel(call) + functions;
        let module = Module::read(&ptx).unwrap();
        let kernel = &module.kernels[0];
        assert_eq!(module.used_by_callees(kernel).grid, reaches, "{call}");
        assert_eq!(module.tolerates_ragged_grids(kernel), !reaches, "{call}");
        assert_eq!(module.is_uniform(kernel), !reaches, "{call}");
    }
}

#[test]
fn no_pasted_load_goes_through_a_cache_that_could_be_stale() {
    let linked =
        pasted("ld.global.nc.u32 %r1, [%r2]; ld.const.u32 %r1, [gain]; ldu.global.u32 %r1, [%r2];")
            .unwrap();
    assert!(!linked.contains(".nc") && !linked.contains(".const") && !linked.contains("ldu"));
}

#[test]
fn what_is_not_on_the_list_is_refused_by_name() {
    for (body, reason) in [
        ("bar.sync 1, 64;", "`bar.sync`"),
        ("bar.red.popc.u32 %r1, 0, %p;", "`bar.red.popc.u32`"),
        ("bar.warp.sync -1;", "`bar.warp.sync`"),
        (
            "shfl.sync.idx.b32 %r1, %r1, 0, 31, -1;",
            "`shfl.sync.idx.b32`",
        ),
        (
            "ld.shared::cluster.u32 %r1, [%r1];",
            "`ld.shared::cluster.u32`",
        ),
        ("cp.async.wait_all;", "`cp.async.wait_all`"),
        (
            "an_instruction.of.tomorrow;",
            "`an_instruction.of.tomorrow`",
        ),
        ("{ .param .b32 x; call f, (x); }", "`call`"),
        ("mov.u32 %r1, %envreg1;", "`%envreg1`"),
        ("mov.u32 %r1, %smid;", "`%smid`"),
        ("mov.v4.u32 {%r0, %r1, %r2, %r3}, %tid;", "`%tid`"),
        ("mov.u64 %r1, n;", "address of an argument"),
        ("ld.param.u32 %r1, [%r2];", "address of an argument"),
        ("{ .reg .b32 tile; mov.b32 tile, 1; }", "hides"),
        ("{ .reg .b32 gain; mov.b32 gain, 1; }", "hides"),
        (".shared .b8 tile[4];", "hides"),
        (".shared .b8 big[32769];", "32 KiB"),
    ] {
        let given = pasted(body).map(drop).expect_err(body);
        assert!(given.contains(reason), "{body}: {given}");
    }
}

#[test]
fn a_launch_fits_the_block_only_if_all_its_workgroups_do_at_once() {
    let fits = |needs: Needs, items, size, group_size| {
        let (grid, workgroup) = ([items, 1, 1], [size, 1, 1]);
        needs
            .check(&KernelDispatch {
                grid,
                workgroup,
                group_size,
                ..KernelDispatch::default()
            })
            .is_ok()
    };
    let (plain, barrier) = (
        Needs::default(),
        Needs {
            synchronises: true,
            ..Needs::default()
        },
    );
    assert!(fits(plain, 1024, 1024, 32 << 10) && !fits(plain, 1025, 1024, 0));
    assert!(fits(plain, 32, 1, 1024) && !fits(plain, 33, 1, 0) && !fits(plain, 32, 1, 1025));
    assert!(fits(barrier, 15 * 32, 32, 0) && !fits(barrier, 16 * 32, 32, 0));
    assert!(!fits(plain, u32::MAX, 1, u32::MAX));
}

proptest! {
    #[test]
    fn damaged_ptx_never_panics(
        at in 0..LANGUAGE.len(),
        cut in 0..200_usize,
        junk in r#"[\[\](){};:,@!="/* .%a-z0-9é\n]{0,12}"#,
    ) {
        let damaged = format!("{}{junk}{}", &LANGUAGE[..at], LANGUAGE.get(at + cut..).unwrap_or_default());
        if let Some(module) = Module::read(&damaged) {
            prop_assert!(prologue::add(&module, 90).text.len() >= damaged.len());
        }
        for kernel in paste_all(&damaged).iter().flatten() {
            prop_assert!(!paste::link([(1, kernel)]).contains('\0'));
        }
    }
}

/// The machine code that NVIDIA's tools make of `ptx`, as text.
fn assemble(ptx: &str, gpu: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("all.ptx"), ptx).unwrap();
    let run = |tool: &str, arguments: &[&str]| {
        let output = Command::new(tool)
            .args(arguments)
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{gpu}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    };
    run("ptxas", &["-arch", gpu, "all.ptx", "-o", "all.cubin"]);
    run("nvdisasm", &["-c", "all.cubin"])
}

#[test]
#[ignore = "needs NVIDIA's ptxas and nvdisasm"]
fn the_assembler_takes_the_block_with_kernels_in_it() {
    let kernels: Vec<_> = [aql_kernels::PTX, LANGUAGE]
        .into_iter()
        .flat_map(paste_all)
        .flatten()
        .collect();
    assert!(
        kernels.len() >= 19,
        "only {} can be resident",
        kernels.len()
    );
    for gpu in ["sm_75", "sm_90", "sm_100"] {
        assert!(assemble(&paste::link((1..).zip(&kernels)), gpu).contains("aql_processor"));
    }
}

#[test]
#[ignore = "needs NVIDIA's ptxas and nvdisasm"]
fn the_assembler_keeps_the_calls_that_warm_up_the_services() {
    let code = assemble(include_str!("../../device/services.ptx"), "sm_90");
    assert_eq!(code.matches(" CALL.").count(), 4, "{code}");
}

/// The machine code of each kernel.
fn kernels_of(machine_code: &str) -> impl Iterator<Item = &str> {
    let sections = machine_code.split(".section\t.text.").skip(1);
    sections.filter(|section| section.contains("STO_CUDA_ENTRY"))
}

/// The instructions that touch global or constant memory.
fn accesses(code: &str) -> impl Iterator<Item = &str> {
    let names = [
        " LDG", " LD.", " STG", " ST.", " ATOM", " RED", " UTMA", " UBLK", "c[0x3]",
    ];
    (code.lines()).filter(move |line| names.iter().any(|name| line.contains(name)))
}

/// For each kernel, whether it touches global or constant memory before it has waited for the one before.
fn touches_memory_early(machine_code: &str) -> Vec<bool> {
    let starts = kernels_of(machine_code).map(|kernel| kernel.split("ACQBULK").next().unwrap());
    starts.map(|start| accesses(start).count() > 0).collect()
}

/// The same up to its first exit, by which a step has waited or passed its gate. The prologue's own
/// accesses are strong, and the assembler moves no strong one.
fn touches_memory_before_exit(machine_code: &str) -> Vec<bool> {
    let is_early = |kernel: &str| {
        let start = kernel.split(" EXIT").next().unwrap();
        !start.contains("ACQBULK") || accesses(start).any(|line| !line.contains(".STRONG.GPU"))
    };
    kernels_of(machine_code).map(is_early).collect()
}

/// Kernels that only read constant memory, one for each form of the prologue.
const CONSTANTS: &str = ".version 7.0\n.target sm_70\n.address_size 64\n.const .u32 gain;
    .entry uniform() { .reg .b32 %r; ld.const.u32 %r, [gain]; nanosleep.u32 %r; }
    .entry indexed() { .reg .b32 %r, %i; ld.const.u32 %r, [gain];
        mov.u32 %i, %tid.x; add.u32 %r, %r, %i; nanosleep.u32 %r; }
    .entry whole() .reqntid 32 { .reg .b32 %r; ld.const.u32 %r, [gain]; nanosleep.u32 %r; }";

/// `AQL_TEST_PTX` may name more files to check, as `PATH` names folders.
#[test]
#[ignore = "needs NVIDIA's ptxas and nvdisasm"]
fn the_assembler_moves_no_load_above_the_wait() {
    let more = std::env::var_os("AQL_TEST_PTX");
    let more = more
        .iter()
        .flat_map(std::env::split_paths)
        .map(|path| std::fs::read_to_string(path).unwrap());
    for ptx in [aql_kernels::PTX, LANGUAGE, CONSTANTS]
        .map(String::from)
        .into_iter()
        .chain(more)
    {
        let module = Module::read(ptx.trim_end_matches('\0')).unwrap();
        let names = module.kernels.iter().map(|kernel| kernel.name).collect();
        let none = vec![false; module.kernels.len()];
        let plain = assemble(&prologue::add(&module, 90).text, "sm_90a");
        assert_eq!(touches_memory_early(&plain), none, "{plain}");
        assert_eq!(touches_memory_before_exit(&plain), none, "{plain}");
        let step = assemble(&step::edit(&module, 90, &names), "sm_90a");
        assert_eq!(touches_memory_before_exit(&step), none, "{step}");
    }
    assert_eq!(
        touches_memory_early(&assemble(LANGUAGE, "sm_90a")),
        [true; 4]
    );
    assert_eq!(
        touches_memory_early(&assemble(CONSTANTS, "sm_90a")),
        [true; 3]
    );
    // Without the exit it does move them.
    let edited = prologue::add(&Module::read(CONSTANTS).unwrap(), 90).text;
    let unguarded = assemble(&edited.replace("@%aql_leave exit;", ""), "sm_90a");
    assert_eq!(unguarded.matches("ACQBULK").count(), 3);
    assert_eq!(touches_memory_early(&unguarded), [true; 3]);
    let exit_at_wait = unguarded.replace("ACQBULK", "ACQBULK EXIT");
    assert_eq!(touches_memory_before_exit(&exit_at_wait), [true; 3]);
}

#[test]
#[ignore = "needs NVIDIA's ptxas and nvdisasm"]
fn the_assembler_keeps_the_order_of_a_gate() {
    let (module, kernels) = (Module::read(CONSTANTS).unwrap(), ["whole"].into());
    let code = assemble(&step::edit(&module, 90, &kernels), "sm_90a");
    let (_, code) = code.split_once(".text.whole:").unwrap();
    let known = [
        "PREEXIT",
        "STG",
        "MEMBAR",
        "LDG",
        "BAR.SYNC",
        "CCTL.IVALL",
        "ACQBULK",
    ];
    let found = code.lines().filter_map(|line| {
        let name = known.into_iter().find(|name| line.contains(name))?;
        Some(format!(
            "{}{name}",
            if line.contains('@') { "@" } else { "" }
        ))
    });
    let (trigger, shut) = ("@PREEXIT", "STG MEMBAR CCTL.IVALL PREEXIT");
    let (pass, open) = ("LDG BAR.SYNC CCTL.IVALL", "ACQBULK @STG");
    let found = Vec::from_iter(found).join(" ");
    assert!(
        found.starts_with(&[trigger, shut, pass, open].join(" ")),
        "{found}"
    );
}

#[test]
fn a_kernel_may_use_globals_if_it_or_a_function_that_it_calls_names_one() {
    let text = ".version 7.0 .target sm_70 .address_size 64
        .global .u32 count; .const .u32 gain; .global .b8 __cudart_i2opi_f[24];
        .extern .func vprintf(); .func reads() { ld.const.u32 %r1, [gain+4]; } .func adds() { ret; }
        .entry own() { mov.u64 %rd1, count; }
        .entry called() { call reads; }
        .entry prints() { call vprintf; }
        .entry inner() { .global .u32 hidden; }
        .entry pure() { ld.global.u32 %r1, [%rd1]; call adds; /* count */ }
        .entry sine() { mov.u64 %rd1, __cudart_i2opi_f; }";
    let module = Module::read(text).unwrap();
    let users = module
        .kernels
        .iter()
        .filter(|kernel| module.may_use_globals(kernel));
    assert!(
        users
            .map(|kernel| kernel.name)
            .eq(["own", "called", "prints", "inner"])
    );
}

#[test]
fn every_way_to_count_blocks_is_replaced_or_known() {
    let text = ".version 8.6 .target sm_100 .address_size 64
        .func counts() { mov.u32 %r1, %nctaid.x; }
        .entry replaced() { mov.u32 %r1, %nctaid.x; mov.u32 %r2, %nctaid.z; }
        .entry called() { call counts; }
        .entry vector() { mov.v4.u32 {%r0, %r1, %r2, %r3}, %nctaid; }
        .entry colour() { mov.u32 %r1, %nctaid.r; }
        .entry clusters() { mov.u32 %r1, %nclusterid.x; }
        .entry steals() { clusterlaunchcontrol.try_cancel.async.b128 [%r1], [%r2]; }";
    let module = Module::read(text).unwrap();
    let blind = (module.kernels.iter()).filter(|kernel| !step::sees_spare_blocks(&module, kernel));
    assert!(blind.map(|kernel| kernel.name).eq(["replaced"]));
    assert!(!step::edit(&module, 100, &["replaced"].into()).contains("%nctaid.z"));
}

#[test]
fn a_kernel_may_poll_if_it_can_see_memory_change_or_time_pass() {
    let may_poll = |instruction: &str| {
        let text = format!("{HEADER}.func f() {{ {instruction}; }} .entry k() {{ call f; }}");
        let module = Module::read(&text).unwrap();
        module.may_poll(&module.kernels[0])
    };
    for instruction in [
        "ld.volatile.global.u32 %r1, [%rd1]",
        "ld.acquire.sys.u32 %r1, [%rd1]",
        "atom.add.u32 %r1, [%rd1], 0",
        "multimem.ld_reduce.add.u32 %r1, [%rd1]",
        "suld.b.1d.b32.trap %r1, [%rd1, {%r2}]",
        "mov.u32 %r1, %clock_hi",
        "mov.u32 %r1, %globaltimer_lo",
    ] {
        assert!(may_poll(instruction), "{instruction}");
    }
    assert!(!may_poll("ld.global.nc.u32 %r1, [%rd1]"));
}

/// Follows what the hardware promises: a step's wait ends once the one before has ended.
#[test]
fn a_step_starts_when_the_phases_before_it_have_ended_and_no_later() {
    const STEPS: usize = 6;
    assert_eq!(step::gate_numbers([None].into_iter()), [None]);
    for barrier_bits in 0..1 << STEPS {
        let opens_phase = |step: usize| step == 0 || barrier_bits >> step & 1 == 1;
        let mut orders = Vec::new();
        for step in 0..STEPS {
            let order = Order::after(orders.last_mut(), !opens_phase(step));
            orders.push(order);
        }
        let gates = step::gate_numbers(orders.iter().copied().map(Some));
        // How many steps have ended when each gate opens, and must have when a step starts.
        let (mut at_gate, mut needed) = (HashMap::new(), 0);
        for (step, (order, gate)) in orders.iter().zip(gates).enumerate() {
            needed = if opens_phase(step) { step } else { needed };
            assert_eq!(gate.is_none(), *order == Order::Alone);
            if *order == Order::First {
                assert_eq!(at_gate.insert(gate.unwrap(), step), None, "it is shared");
            }
            let at_start = match order {
                Order::Free => at_gate[&gate.unwrap()],
                _ => step,
            };
            assert_eq!(at_start, needed, "step {step} of {orders:?}");
        }
    }
}
