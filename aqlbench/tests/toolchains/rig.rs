//! Compiling a source of `kernels/`, and running the tool on the result.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use bytemuck::Pod;
use kfd_sim::{Rule, Sim};
use tempfile::TempDir;

pub(crate) const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/toolchains/kernels");

pub(crate) fn toolchains() -> PathBuf {
    env::var_os("AQL_TEST_TOOLCHAINS")
        .expect("AQL_TEST_TOOLCHAINS")
        .into()
}

pub(crate) fn target() -> String {
    env::var("AQL_TEST_TARGET").unwrap_or_else(|_| "gfx942".into())
}

pub(crate) fn is_emulated() -> bool {
    env::var_os("AQL_TEST_EMULATOR").is_some()
}

#[track_caller]
pub(crate) fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// A compiled file, and the GPU that it is for.
#[derive(Clone)]
pub(crate) struct Code {
    pub(crate) bytes: Vec<u8>,
    pub(crate) target: String,
}

/// Compiles for the GPU under test. `line` is a source's name and then options.
pub(crate) fn compile(line: &str) -> Code {
    compile_for(&target(), line)
}

/// HIP's headers take seconds, so each result is kept.
pub(crate) fn compile_for(target: &str, line: &str) -> Code {
    static BUILT: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let options = match line.contains(".hip") {
        true => format!("{line} --cuda-device-only --offload-arch={target}"),
        // The optimiser makes printf's call of the device library, which must be linked after it.
        false => format!(
            "{line} --target=amdgcn-amd-amdhsa -mcpu={target} -Xclang -mlink-builtin-bitcode-postopt"
        ),
    };
    let build = || {
        let (folder, rocm) = (TempDir::new().unwrap(), toolchains().join("rocm"));
        let mut clang = Command::new("clang-22");
        clang.current_dir(SOURCES).args(options.split(' '));
        clang.arg(format!("--rocm-path={}", rocm.display()));
        if line.contains(".hip") {
            // These headers ask for the wave's width by a macro that clang has since dropped.
            let lanes = if target.starts_with("gfx9") { 64 } else { 32 };
            clang.args([
                "--hip-version=5.7.0",
                &format!("-D__AMDGCN_WAVEFRONT_SIZE={lanes}"),
            ]);
        }
        succeed(clang.arg("-o").arg(folder.path().join("code")));
        fs::read(folder.path().join("code")).unwrap()
    };
    let mut built = BUILT
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner());
    let bytes = built.entry(options.clone()).or_insert_with(build).clone();
    Code {
        bytes,
        target: target.into(),
    }
}

/// What came of one `aqlbench run`.
pub(crate) struct Ran {
    folder: TempDir,
    succeeded: bool,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Code {
    /// `line` is the kernel's name and the options. The `inputs` are the files `a`, `b` and so on.
    pub(crate) fn run(&self, line: &str, inputs: &[&[u8]]) -> Ran {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("code"), &self.bytes).unwrap();
        for (name, input) in ('a'..).zip(inputs) {
            fs::write(folder.path().join(name.to_string()), input).unwrap();
        }
        let emulator = env::var("AQL_TEST_EMULATOR")
            .ok()
            .filter(|_| self.target == target());
        let mut words = emulator
            .iter()
            .flat_map(|command| command.split_whitespace());
        let mut command = Command::new(words.next().unwrap_or("env"));
        command
            .current_dir(&folder)
            .args(words)
            .arg(env!("CARGO_BIN_EXE_aqlbench"));
        command
            .args(["run", "--agent=amd", "--timeout=5min", "code"])
            .args(line.split_whitespace());

        let (status, stdout, stderr) = if emulator.is_some() {
            let output = command.output().unwrap();
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            (output.status, text(&output.stdout), text(&output.stderr))
        } else {
            let outcome = Sim::new(self.target.parse().unwrap())
                .output(&mut command)
                .unwrap();
            let broken: Vec<Rule> = outcome.violations().map(|finding| finding.rule).collect();
            assert_eq!(broken, [], "{line}: {outcome}");
            (outcome.status, outcome.stdout, outcome.stderr)
        };
        Ran {
            folder,
            succeeded: status.success(),
            stdout,
            stderr: format!("{line}: {stderr}"),
        }
    }

    pub(crate) fn read(path: &Path, target: &str) -> Self {
        Self {
            bytes: fs::read(path).unwrap(),
            target: target.into(),
        }
    }
}

impl Ran {
    /// The file `name`, after a run that must have succeeded.
    #[track_caller]
    pub(crate) fn file<T: Pod>(&self, name: &str) -> Vec<T> {
        assert!(self.succeeded, "{}", self.stderr);
        bytemuck::pod_collect_to_vec(&fs::read(self.folder.path().join(name)).unwrap())
    }

    /// The lines that the kernel printed, sorted, after a run that must have succeeded.
    #[track_caller]
    pub(crate) fn printed(&self) -> Vec<&str> {
        assert!(self.succeeded, "{}", self.stderr);
        let mut lines: Vec<_> = self
            .stdout
            .lines()
            .take_while(|line| !line.starts_with("Agent: "))
            .collect();
        lines.sort_unstable();
        lines
    }

    /// Asserts that the run failed, with an error that has all of `words`.
    #[track_caller]
    pub(crate) fn assert_fails(&self, words: &[&str]) {
        let error = self
            .stderr
            .rsplit_once("error: ")
            .map_or("", |(_, error)| error);
        assert!(
            !self.succeeded && words.iter().all(|word| error.contains(word)),
            "{words:?} from {}",
            self.stderr
        );
    }
}

pub(crate) fn bytes<T: Pod>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

/// Asserts that `found` is `expected`, to a few units in the last place of an `f32`.
#[track_caller]
pub(crate) fn assert_close(found: &[f32], expected: impl IntoIterator<Item = f64>) {
    let expected: Vec<_> = expected.into_iter().collect();
    assert_eq!(found.len(), expected.len());
    for (index, (&found, expected)) in found.iter().zip(expected).enumerate() {
        let error = (f64::from(found) - expected).abs();
        assert!(
            error <= 2e-6 * expected.abs().max(1e-3),
            "element {index} is {found}, not {expected}"
        );
    }
}

/// Runs the kernel `math`, which HIP and OpenCL both have.
#[track_caller]
pub(crate) fn assert_math(code: &Code) {
    let input: Vec<f32> = (1..=64).map(|i| i as f32 / 8.0).collect();
    let ran = code.run(
        "math --grid 64 --workgroup 64 --arg in:a out:out:2048",
        &[bytes(&input)],
    );
    let row = |x: f64| {
        [
            x.sin(),
            x.exp(),
            x.ln(),
            x.powf(1.5),
            x.tanh(),
            1.0 / x.sqrt(),
            x.atan2(3.0),
            x.exp() / x.sqrt(),
        ]
    };
    assert_close(&ran.file("out"), input.iter().flat_map(|&x| row(x.into())));
}
