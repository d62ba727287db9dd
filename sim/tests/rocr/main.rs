//! AMD's own software, unmodified, on the simulator: ROCr and HIP 6.3.3 and Debian's rocminfo.
//!
//! `ROCR_PREFIX` is the folder that holds ROCr's and HIP's `lib` and ROCr's `include`.

mod differential;
mod graphs;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use kfd_sim::{Gpu, Outcome, Rule, Sim};
use tempfile::TempDir;

const KERNELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/amdgpu.bundle");
const ITEMS: u32 = 1000;

/// A C program beside this file, linked against one of AMD's libraries.
struct Client(TempDir);

impl Client {
    fn build(source: &str, library: &str) -> Self {
        let rocm = PathBuf::from(
            env::var_os("ROCR_PREFIX").expect("set ROCR_PREFIX to where ROCr 6.3.3 is"),
        );
        let folder = tempfile::tempdir().unwrap();
        let built = Command::new("clang-22")
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .arg(format!("tests/rocr/{source}"))
            .arg(format!("-I{}/include", rocm.display()))
            .arg(format!(
                "-Wl,--allow-shlib-undefined,-rpath,{}/lib",
                rocm.display()
            ))
            .arg(rocm.join("lib").join(library))
            .arg("-o")
            .arg(folder.path().join("client"))
            .status();
        assert!(built.expect("cannot run clang-22").success());
        Self(folder)
    }

    fn hsa() -> Self {
        Self::build("hsa_client.c", "libhsa-runtime64.so.1")
    }

    fn run(&self, sim: &Sim, arguments: &[&str]) -> Outcome {
        let mut command = Command::new(self.0.path().join("client"));
        let outcome = sim
            .output(command.current_dir(&self.0).args(arguments))
            .unwrap();
        outcome.assert_clean();
        outcome
    }

    /// Puts our kernels for `gpu` in the client's folder, and gives the file's name.
    fn kernels_for(&self, gpu: Gpu) -> String {
        let name = gpu.to_string();
        let unbundled = Command::new("clang-offload-bundler-22")
            .current_dir(&self.0)
            .args([
                "--unbundle",
                "--type=o",
                "--input",
                KERNELS,
                "--output",
                &name,
            ])
            .arg(format!("--targets=hipv4-amdgcn-amd-amdhsa--{gpu}"))
            .status();
        assert!(
            unbundled
                .expect("cannot run clang-offload-bundler-22")
                .success()
        );
        name
    }

    /// Runs the client with our kernels for a last argument, on both GPUs that ROCr knows and
    /// that execute code.
    fn assert_prints(&self, machine: fn(Gpu) -> Sim, arguments: &[&str], expected: &str) {
        for gpu in [Gpu::Gfx90a, Gpu::Gfx942] {
            let name = self.kernels_for(gpu);
            let outcome = self.run(&machine(gpu), &[arguments, &[&name]].concat());
            assert!(outcome.stdout == expected, "{outcome}");
        }
    }
}

fn sums() -> String {
    (0..ITEMS).map(|i| format!("{i}.5\n")).collect()
}

#[test]
#[ignore = "needs ROCr 6.3.3 and clang-22"]
fn rocr_copies_fills_loads_and_adds() {
    Client::hsa().assert_prints(Sim::new, &["add"], &sums());
}

#[test]
#[ignore = "needs ROCr 6.3.3 and clang-22"]
fn rocr_supplies_scratch_when_the_queue_asks() {
    let cell = |i: u32, j: u32| i + (j % 64).pow(2);
    let line = |i| format!("{}\n", cell(i, i) + cell(i, 7 * i + 3));
    Client::hsa().assert_prints(
        Sim::new,
        &["scratch"],
        &(0..ITEMS).map(line).collect::<String>(),
    );
}

#[test]
#[ignore = "needs ROCr 6.3.3 and clang-22"]
fn rocrs_trap_handler_reports_a_trap() {
    // ROCr then tries to dump core through the debugger's ioctl.
    let machine = |gpu| Sim::new(gpu).waive(Rule::Unmodelled);
    Client::hsa().assert_prints(machine, &["trap"], "queue error: exception\n");
}

#[test]
#[ignore = "needs HIP 6.3.3 and clang-22"]
fn hip_launches_a_kernel() {
    Client::build("hip_client.c", "libamdhip64.so.6").assert_prints(Sim::new, &[], &sums());
}

/// Debian's is built on ROCr 5.2, which knows no later GPU than these.
#[test]
#[ignore = "needs rocminfo"]
fn rocminfo_lists_the_gpu() {
    for gpu in [Gpu::Gfx90a, Gpu::Gfx1030] {
        let outcome = Sim::new(gpu).output(&mut Command::new("rocminfo")).unwrap();
        let isa = format!("amdgcn-amd-amdhsa--{gpu}");
        assert!(outcome.assert_clean().stdout.contains(&isa), "{outcome}");
    }
}
