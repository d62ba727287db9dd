//! Compiling, loading and running the sources in `kernels/`.

use aql::{Agent, AgentKind, Arguments, Grid, Kernel, Launch, Module, Program, Result};
use kfd_sim::{Gpu, Inside, Sim};
use std::fmt::Debug;
use std::fs;
use std::process::Command;

/// Runs the calling test in a process of its own, which has a GPU.
#[track_caller]
pub(crate) fn simulated(body: fn(Inside)) {
    Sim::new(Gpu::Gfx942).test(body).assert_clean();
}

/// `command` is a file's name, and then any options for the compiler.
pub(crate) fn compile(command: &str) -> Vec<u8> {
    compile_for("gfx942", command)
}

pub(crate) fn compile_for(target: &str, command: &str) -> Vec<u8> {
    let language = match command.contains(".hip") {
        true => format!("-nogpuinc --cuda-device-only --offload-arch={target}"),
        false => format!("--target=amdgcn-amd-amdhsa -mcpu={target}"),
    };
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("output");
    let status = Command::new("clang-22")
        .current_dir(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/loading/kernels"
        ))
        .env_remove("LD_PRELOAD")
        .args(format!("-O2 -nogpulib {language} {command} -o").split(' '))
        .arg(&output)
        .status();
    assert!(status.expect("clang-22").success());
    fs::read(output).unwrap()
}

pub(crate) fn load(code: &[u8]) -> (Agent, Module) {
    let agent = Agent::open(AgentKind::Amd).unwrap();
    let module = agent.load(&Program::new().amdgpu(code)).unwrap();
    (agent, module)
}

/// Runs a kernel to its end.
pub(crate) fn run(
    agent: &Agent,
    kernel: &Kernel,
    launch: impl Into<Launch>,
    arguments: impl Arguments,
) -> Result<()> {
    let mut queue = agent.queue()?;
    queue.prepare(kernel)?;
    // SAFETY: each test gives its kernel buffers as large as the source asks for.
    unsafe { queue.launch(kernel, launch, arguments) }?.wait()
}

/// What one work-item of the kernel `name` leaves in its only parameter.
pub(crate) fn result(agent: &Agent, module: &Module, name: &str) -> i32 {
    let (kernel, mut out) = (module.kernel(name).unwrap(), agent.buffer(1).unwrap());
    run(agent, &kernel, Grid::SINGLE, (&mut out,)).unwrap();
    out.to_vec().unwrap()[0]
}

/// Asserts that `result` is an error whose text has all of `words`.
#[track_caller]
pub(crate) fn assert_says(result: Result<impl Debug>, words: &[&str]) {
    let text = result.unwrap_err().to_string();
    for word in words {
        assert!(text.contains(word), "no `{word}` in: {text}");
    }
}
