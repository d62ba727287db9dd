use super::*;
use proptest::prelude::*;
use std::process::Command;

const HEADER: &str = ".version 7.0\n.target sm_70\n.address_size 64\n";
const LANGUAGE: &str = include_str!("../../tests/language.ptx");

fn translate(ptx: &str) -> Result<Translation, PtxError> {
    let module = Module::parse(ptx)?;
    let addresses = Vec::from_iter((1..).map(|n| n << 12).take(module.globals().count()));
    module.translate(ptx.len(), &addresses)
}

fn kernel(parameters: &str, body: &str) -> Result<(Signature, String), PtxError> {
    let ptx = format!("{HEADER}.visible .entry k({parameters}) {{ {body} }}");
    Ok(translate(&ptx)?.kernels.remove(0))
}

#[test]
fn parameters_are_laid_out_as_cuda_does() {
    let parameters = ".param .u8 a, .param .u64 .ptr .global .align 1 b, .param .u16 c, \
                      .param .align 16 .b8 d[20], .param .f32 e";
    let (signature, _) = kernel(parameters, "ret;").unwrap();
    assert_eq!(signature.parameters, [0..1, 8..16, 16..18, 32..52, 52..56]);
}

#[test]
fn a_kernel_has_the_group_memory_of_what_it_calls_and_no_other() {
    let kernels = translate(LANGUAGE).unwrap().kernels;
    let found = kernels
        .iter()
        .map(|(k, _)| (&*k.name, k.group_size, k.synchronises));
    let expected = [
        ("rotate", 4096, true),
        ("early_return", 2048, true),
        ("by_value", 0, false),
        ("warp_sum", 0, false),
    ];
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
fn no_load_goes_through_a_cache_that_could_be_stale() {
    assert!(LANGUAGE.contains("ld.global.nc") && LANGUAGE.contains("ld.const"));
    let linked = link([(0, &translate(LANGUAGE).unwrap())], 2).unwrap();
    assert!(!linked.contains(".nc") && !linked.contains(".const"));
}

#[test]
fn arguments_move_to_shared_memory_and_results_of_calls_stay() {
    let body = "ld.param.u32 %r1, [n]; { .param .b32 result; ld.param.u32 %r2, [result+0]; }";
    let (_, code) = kernel(".param .u32 n", body).unwrap();
    assert!(code.contains("ld.shared.u32 %r1, [%aql_job96];"), "{code}");
    assert!(code.contains("ld.param.u32 %r2, [result+0];"), "{code}");
}

#[test]
fn comments_strings_and_debug_information_confuse_nothing() {
    let ptx = format!(
        "// .entry no() {{\n{HEADER}.file 1 \"//a.cu\"\n/* }} ; */ .entry k() {{\n.loc 1 2 3\n\
         top: @!%p ld.shared::cta.u32 %r1, [%r2]; ret; }}\n.section .debug_str {{ .b8 1 }}"
    );
    let kernels = translate(&ptx).unwrap().kernels;
    assert_eq!(kernels.len(), 1);
    assert!(
        kernels[0]
            .1
            .contains("top:\n@!%p ld.shared::cta.u32 %r1, [%r2];")
    );
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    for (body, feature) in [
        ("bar.sync 1, 64;", "barriers other than"),
        ("bar.red.popc.u32 %r1, 0, %p;", "barriers other than"),
        ("barrier.cluster.arrive;", "barriers other than"),
        ("mov.u32 %r1, %envreg1;", "cooperative launch"),
        ("mov.u32 %r1, %cluster_ctarank;", "clusters"),
        ("tex.1d.v4.f32.s32 {a,b,c,d}, [t, {x}];", "textures"),
        ("p: .callprototype _ (); call %rd1, p;", "function pointers"),
    ] {
        let message = kernel("", body).unwrap_err().to_string();
        assert!(
            message.contains(feature) && message.contains(" in k:"),
            "{message}"
        );
    }
    assert!(
        kernel(".param .b8 big[4097]", "")
            .unwrap_err()
            .to_string()
            .contains("4096")
    );
    assert_eq!(translate("\x7FELF").unwrap_err(), PtxError::NotPtx);
}

#[test]
fn the_processor_takes_the_newest_dialect_of_its_modules() {
    let newer = translate(".version 8.3\n.target sm_90a\n.address_size 64\n").unwrap();
    let linked = link([(0, &newer)], 1).unwrap();
    assert!(linked.starts_with(".version 8.3\n.target sm_90a\n"));
    assert!(linked.contains(".minnctapersm 1") && !linked.contains("AQL_KERNELS"));
}

proptest! {
    #[test]
    fn damaged_ptx_never_panics(
        at in 0..LANGUAGE.len(),
        cut in 0..200_usize,
        junk in r#"[\[\](){};:,@!="/* .%a-z0-9é\n]{0,12}"#,
    ) {
        let rest = LANGUAGE.get(at + cut..).unwrap_or_default();
        if let Ok(code) = translate(&format!("{}{junk}{rest}", &LANGUAGE[..at])) {
            prop_assert!(link([(0, &code)], 2).is_ok());
        }
    }
}

#[test]
#[ignore = "needs NVIDIA's ptxas"]
fn the_linked_processor_assembles() {
    let [transfer, language] = [crate::transfer::PTX, LANGUAGE].map(|ptx| translate(ptx).unwrap());
    let folder = tempfile::tempdir().unwrap();
    for (gpu, blocks) in [("sm_75", 1), ("sm_86", 1), ("sm_90", 2), ("sm_100", 2)] {
        let linked = link([(0, &transfer), (5, &language)], blocks).unwrap();
        std::fs::write(folder.path().join("all.ptx"), linked).unwrap();
        let mut ptxas = Command::new("ptxas");
        let status = ptxas
            .args(["-arch", gpu, "all.ptx"])
            .current_dir(&folder)
            .status();
        assert!(status.unwrap().success(), "{gpu}");
    }
}
