//! What `run` tells the user of an AMD kernel, on a simulated GPU.

use kfd_sim::{Gpu, Outcome, Processor, Sim};

use crate::Shell;

/// The kernels of codeobj/tests/fixtures/features.cl, for gfx942.
pub(crate) const FEATURES: &[u8] = include_bytes!("../../../codeobj/tests/fixtures/v6.hsaco");

/// `line` is a kernel of `code`, and its options.
fn run(sim: &Sim, code: &[u8], line: &str) -> Outcome {
    let shell = Shell::new();
    shell.write("code", code);
    let mut command = shell.command(&format!("run --agent amd code {line}"));
    sim.output(&mut command).unwrap()
}

#[test]
fn a_doubtful_launch_gets_a_warning_until_its_flag_is_given() {
    let sim = Sim::new(Gpu::Gfx942).processor(Processor::Check);
    let mixed = "mixed --grid 8,4,2 --workgroup 8,4,2 --arg null u8:0 u64:0 u32:128";
    let stack = "stack --grid 1 --workgroup 1 --arg null";
    let ragged = "everything_hidden --workgroup 64 --arg null";
    for (line, doubtful, sound, flag) in [
        (mixed, "", "--group-memory 16", "--group-memory"),
        (stack, "", "--stack 4096", "--stack"),
        (ragged, "--grid 100", "--grid 128", "--grid"),
    ] {
        let [doubtful, sound] =
            [doubtful, sound].map(|more| run(&sim, FEATURES, &format!("{line} {more}")));
        let warning = &doubtful.assert_clean().stderr;
        assert!(warning.starts_with("warning:") && warning.contains(flag));
        assert_eq!(sound.assert_clean().stderr, "");
    }
}

#[test]
fn a_refusal_names_its_cause_and_advises_flags_not_methods() {
    let (usual, no_atomics) = (Sim::new(Gpu::Gfx942), Sim::new(Gpu::Gfx90a).no_atomics());
    let calls = aql_kernels::AMDGPU_HOST_CALLS;
    let call = "host_call --grid 1 --workgroup 1 --arg out:words:16 u32:3";
    let withheld = &format!("{call} --assume-no-host-services");
    let stack = "stack --grid 128 --workgroup 128 --arg null";
    #[rustfmt::skip]
    let cases: [(&Sim, &[u8], &str, &str); 8] = [
        (&no_atomics, calls, call, "--assume-no-host-services"),
        (&usual, calls, withheld, "no hostcall or other host service under --assume-no"),
        (&usual, calls, &format!("{withheld} --cooperative"), "--assume-no-host-services"),
        (&usual, FEATURES, &format!("{stack} --stack 200000"), "(scratch)"),
        (&usual, FEATURES, &format!("{stack} --scratch-budget 0"), "raise --scratch-budget"),
        (&usual, b"!<arch>\n", call, "static archive"),
        (&usual, b"\x03\x02\x23\x07\0\0\0\0", call, "SPIR-V"),
        (&usual, b"KPAK\x01\0\0\0", call, "kpack"),
    ];
    for (sim, code, line, words) in cases {
        let outcome = run(sim, code, line);
        let (_, error) = outcome.stderr.split_once("error: ").expect(line);
        assert!(error.contains(words) && !error.contains("::"), "{outcome}");
        assert_eq!(outcome.status.code(), Some(1));
    }
}
