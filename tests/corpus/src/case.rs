//! One launch with its inputs and outputs, as `gather/record.py` writes it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{array, fs};

use anyhow::{Context, Result, ensure};
use aql::{Agent, ArgumentList, Buffer, Grid, Indirect, Kernel, Launch, Module, Program};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub(crate) struct Case {
    #[serde(skip)]
    path: PathBuf,
    /// A file of PTX, a cubin or a fatbin, named for which it is.
    code: PathBuf,
    pub(crate) kernel: String,
    pub(crate) blocks: [u32; 3],
    pub(crate) threads: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub(crate) shared: u32,
    pub(crate) cooperative: bool,
    /// Whether it is safe to run again on its own outputs.
    pub(crate) repeatable: bool,
    parameters: Vec<Vec<u8>>,
    pointers: Vec<Pointer>,
    buffers: Vec<Contents>,
}

/// The word `at` bytes into a parameter points `offset` bytes into a buffer.
#[derive(Debug, Deserialize)]
struct Pointer {
    parameter: usize,
    at: usize,
    buffer: usize,
    offset: u64,
}

#[derive(Debug, Deserialize)]
struct Contents {
    before: PathBuf,
    after: PathBuf,
    /// Where the kernel leaves the 8-byte address of a buffer, which differs from run to run.
    addresses: Vec<usize>,
}

/// The cases in `folders`, in the order of their names.
pub(crate) fn read_all(folders: &[PathBuf]) -> Result<Vec<Case>> {
    let mut paths = Vec::new();
    for folder in folders {
        for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
            paths.push(entry?.path());
        }
    }
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "json"));
    paths.sort();
    ensure!(!paths.is_empty(), "no cases: run `gather` first");
    let read = |path: PathBuf| {
        let case = serde_json::from_slice(&read(&path)?)?;
        Ok(Case { path, ..case })
    };
    paths.into_iter().map(read).collect()
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| path.display().to_string())
}

impl Case {
    /// Its folder and file, such as `triton/add-1.ptx`.
    pub(crate) fn name(&self) -> String {
        let folder = self.path.parent().and_then(Path::file_name);
        let [folder, file] = [folder, self.path.file_stem()].map(Option::unwrap_or_default);
        format!("{}/{}", folder.display(), file.display())
    }

    pub(crate) fn is_ptx(&self) -> bool {
        self.code.extension().is_some_and(|ending| ending == "ptx")
    }

    pub(crate) fn code(&self) -> Result<Vec<u8>> {
        read(&self.path.with_file_name(&self.code))
    }

    fn words(&self, file: &Path) -> Result<Vec<u32>> {
        let bytes = read(&self.path.with_file_name(file))?;
        Ok(bytemuck::pod_collect_to_vec(&bytes))
    }

    pub(crate) fn launch(&self) -> Launch {
        let workgroup = self.threads.map(|threads| threads as usize);
        let items = array::from_fn::<_, 3, _>(|axis| self.blocks[axis] as usize * workgroup[axis]);
        Launch::new(Grid::new(items, workgroup))
            .group_memory(self.shared)
            .cooperative(self.cooperative)
    }

    /// New device buffers that hold the inputs.
    pub(crate) fn inputs(&self, agent: &Agent) -> Result<Vec<Buffer<u32>>> {
        let upload = |contents: &Contents| Ok(agent.buffer_from(&self.words(&contents.before)?)?);
        self.buffers.iter().map(upload).collect()
    }

    /// The bytes of each parameter, with their pointers moved into `buffers`.
    pub(crate) fn parameters(&self, buffers: &[Buffer<u32>]) -> Vec<Vec<u8>> {
        let mut parameters = self.parameters.clone();
        for pointer in &self.pointers {
            let address = buffers[pointer.buffer].address().get() + pointer.offset;
            parameters[pointer.parameter][pointer.at..][..8]
                .copy_from_slice(&address.to_le_bytes());
        }
        parameters
    }

    pub(crate) fn arguments<'a>(&self, buffers: &'a mut [Buffer<u32>]) -> ArgumentList<'a> {
        let mut list = ArgumentList::new();
        for parameter in self.parameters(buffers) {
            list.bytes(&parameter);
        }
        for buffer in buffers {
            list.buffer(Indirect(buffer));
        }
        list
    }

    /// Fails unless `buffers` hold what plain CUDA left in them.
    pub(crate) fn verify(&self, buffers: &[Buffer<u32>]) -> Result<()> {
        for (index, (buffer, contents)) in buffers.iter().zip(&self.buffers).enumerate() {
            let (found, mut expected) = (buffer.to_vec()?, self.words(&contents.after)?);
            for word in contents.addresses.iter().map(|offset| offset / 4) {
                expected[word..word + 2].copy_from_slice(&found[word..word + 2]);
            }
            let mut wrong = (0..found.len()).filter(|&at| found[at] != expected[at]);
            if let Some(at) = wrong.next() {
                anyhow::bail!(
                    "word {at} of buffer {index} is {:#x}, not {:#x}, and {} more differ",
                    found[at],
                    expected[at],
                    wrong.count()
                );
            }
        }
        Ok(())
    }
}

/// Loads each file once, since many cases may share it.
#[derive(Debug, Default)]
pub(crate) struct Modules(HashMap<PathBuf, Module>);

impl Modules {
    pub(crate) fn kernel(&mut self, agent: &Agent, case: &Case) -> Result<Kernel> {
        if !self.0.contains_key(&case.code) {
            let code = case.code()?;
            let program = match case.is_ptx() {
                true => Program::new().ptx(str::from_utf8(&code)?),
                false => Program::new().cubin(&code),
            };
            self.0.insert(case.code.clone(), agent.load(&program)?);
        }
        Ok(self.0[&case.code].kernel(&case.kernel)?)
    }
}
