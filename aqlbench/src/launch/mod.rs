//! A user's kernel, from its description on the command line to something a queue can launch.

mod argument;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use aql::{
    Agent, AgentKind, ArgumentList, Buffer, DeviceAddress, Grid, Kernel, Launch, MemoryKind,
    Program, QueueBuilder,
};
use clap::builder::{OsStringValueParser, TypedValueParser};
use serde_json::{Value, json};

use crate::input::{self, Limit};
use crate::report::warn;
use argument::Argument;

/// As a file's name, stands for the kernels that ship with the tool.
pub(crate) const BUILTIN: &str = "builtin";

/// The kernel is optional, as `latency` and `throughput` want it; `run` insists on `file`.
#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub(crate) struct KernelOptions {
    /// A code object, bundle or HIP binary for AMD; PTX, a cubin or a fatbin for NVIDIA; or `builtin`
    #[arg(requires_all = ["kernel", "grid", "workgroup"])]
    file: Option<PathBuf>,
    /// The kernel's symbol, or its C++ name
    kernel: Option<String>,
    /// The size of the grid, in work-items
    #[arg(long, value_name = "X[,Y,Z]", value_parser = extent, requires = "file")]
    grid: Option<Extent>,
    /// The size of a workgroup, in work-items
    #[arg(long, value_name = "X[,Y,Z]", value_parser = extent, requires = "file")]
    workgroup: Option<Extent>,
    /// Dynamic group memory for each workgroup
    #[arg(long, value_name = "BYTES", default_value_t = 0, requires = "file")]
    group_memory: u32,
    /// The next argument: in:PATH, out:PATH:BYTES, inout:PATH, null, or u32:7, f16:1.5 and the like
    #[arg(long = "arg", value_name = "A", num_args = 1.., requires = "file")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Argument::parse(&text)))]
    arguments: Vec<Argument>,
    /// Stack for each work-item of an AMD kernel that recurses or calls through pointers [default: 1024]
    #[arg(long, value_name = "BYTES", requires = "file")]
    stack: Option<u32>,
    /// Let the kernel synchronise its whole grid, which must fit on the GPU at once
    #[arg(long, requires = "file")]
    cooperative: bool,
    /// Keep an AMD queue's scratch within this, by running fewer waves at once [default: up to 1 GiB,
    /// or what workgroups of 1,024 need if that is more and memory allows]
    #[arg(long, value_name = "BYTES", requires = "file")]
    scratch_budget: Option<u64>,
    /// Start no printf, assert or malloc service for an AMD kernel that lists them but never uses them
    #[arg(long, requires = "file")]
    assume_no_host_services: bool,
}

/// One to three sizes.
type Extent = Box<[usize]>;

fn extent(text: &str) -> Result<Extent, &'static str> {
    let sizes: Option<Extent> = text
        .split(',')
        .map(|size| size.trim().parse().ok())
        .collect();
    let valid = |sizes: &Extent| sizes.len() <= 3 && !sizes.contains(&0);
    sizes
        .filter(valid)
        .ok_or("use one to three positive numbers with commas between them")
}

impl KernelOptions {
    /// Loads the kernel, if one was named.
    pub(crate) fn load(&self, agent: &Agent) -> Result<Option<UserKernel<'_>>> {
        let (Some(file), Some(name), Some(grid), Some(workgroup)) =
            (&self.file, &self.kernel, &self.grid, &self.workgroup)
        else {
            return Ok(None);
        };
        let module = self
            .load_file(agent, file)
            .with_context(|| file.display().to_string())?;
        let grid = match grid.len().max(workgroup.len()) {
            1 => Grid::new(padded::<1>(grid), padded(workgroup)),
            2 => Grid::new(padded::<2>(grid), padded(workgroup)),
            _ => Grid::new(padded::<3>(grid), padded(workgroup)),
        };
        let kernel = module.kernel(name)?;
        for doubt in self.doubts(&kernel, grid) {
            warn(format_args!("`{}` {doubt}", kernel.name()));
        }
        Ok(Some(UserKernel {
            kernel,
            launch: Launch::new(grid)
                .group_memory(self.group_memory)
                .cooperative(self.cooperative),
            scratch_budget: self.scratch_budget,
            arguments: &self.arguments,
        }))
    }

    /// What may make the launch give a wrong answer, though it is not refused.
    fn doubts(&self, kernel: &Kernel, grid: Grid) -> impl Iterator<Item = &'static str> {
        let is_ragged = Grid::covering(grid.items(), grid.workgroup()).items() != grid.items();
        let is_refused = kernel.group_size() > 0 || self.group_memory > 0 || self.cooperative;
        let doubts = [
            (
                kernel.uses_dynamic_group_memory() && self.group_memory == 0,
                "seems to use dynamic group memory, and has none; give --group-memory BYTES",
            ),
            (
                kernel.uses_dynamic_stack() && self.stack.is_none(),
                "needs a stack of unknown size, and has 1024 bytes; if that is too little, give --stack BYTES",
            ),
            (
                kernel.assumes_whole_workgroups() && is_ragged && !is_refused,
                "was compiled for whole workgroups, and the last is partial; --grid counts work-items, \
                 so round it up to a multiple of --workgroup",
            ),
        ];
        doubts
            .into_iter()
            .filter_map(|(holds, doubt)| holds.then_some(doubt))
    }

    fn load_file(&self, agent: &Agent, file: &Path) -> Result<aql::Module> {
        let (contents, text);
        let mut program = if file.as_os_str() == BUILTIN {
            aql_kernels::program()
        } else {
            contents = input::map(file, Limit::CODE)?;
            match agent.kind() {
                AgentKind::Amd => Program::new().amdgpu(&contents),
                AgentKind::Cuda if is_cubin_or_fatbin(&contents) => Program::new().cubin(&contents),
                AgentKind::Cuda => {
                    text = input::ptx(&contents)?.context(
                        "an NVIDIA GPU needs PTX, a cubin or a fatbin; compile with `nvcc -ptx`",
                    )?;
                    Program::new().ptx(&text)
                }
                _ => bail!(
                    "the CPU agent cannot run GPU code; name a GPU with --agent, \
                     or give `{BUILTIN}` as FILE for the kernels that ship with aqlbench"
                ),
            }
        };
        if let Some(bytes) = self.stack {
            program = program.stack_size(bytes);
        }
        if self.assume_no_host_services {
            program = program.assume_no_host_services();
        }
        Ok(agent.load(&program)?)
    }

    pub(crate) fn code_file(&self) -> Option<&Path> {
        self.file
            .as_deref()
            .filter(|&file| file != Path::new(BUILTIN))
    }

    /// Every file that is named.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        let arguments = self.arguments.iter().filter_map(Argument::file);
        arguments.chain(self.code_file())
    }

    /// The files that the kernel's results are to go to.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = &Path> {
        self.arguments.iter().filter_map(Argument::output)
    }

    /// What else may change the kernel's time, for reports; null if no kernel was named.
    pub(crate) fn options_json(&self) -> Value {
        self.kernel.as_ref().map_or(Value::Null, |_| {
            json!({
                "arg": Vec::from_iter(self.arguments.iter().map(Argument::to_string)),
                "group_memory": self.group_memory,
                "stack": self.stack,
                "cooperative": self.cooperative,
                "scratch_budget": self.scratch_budget,
            })
        })
    }

    /// What is launched, for reports; null if no kernel was named.
    pub(crate) fn to_json(&self) -> Value {
        let describe =
            |name| json!({ "name": name, "grid": self.grid, "workgroup": self.workgroup });
        self.kernel.as_ref().map_or(Value::Null, describe)
    }
}

/// `message` from the library, with this tool's flags in place of the methods that it advises.
pub(crate) fn in_terms_of_flags(message: &str) -> String {
    const FLAGS: [(&str, &str); 4] = [
        (
            "`Program::assume_no_host_services`",
            "--assume-no-host-services",
        ),
        ("`Program::stack_size`", "--stack"),
        ("`Launch::cooperative`", "--cooperative"),
        ("`QueueBuilder::scratch_budget`", "--scratch-budget"),
    ];
    (FLAGS.iter()).fold(message.into(), |message, (method, flag)| {
        message.replace(method, flag)
    })
}

fn padded<const N: usize>(sizes: &[usize]) -> [usize; N] {
    std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1))
}

#[derive(Debug)]
pub(crate) struct UserKernel<'a> {
    pub(crate) kernel: Kernel,
    pub(crate) launch: Launch,
    scratch_budget: Option<u64>,
    arguments: &'a [Argument],
}

impl<'a> UserKernel<'a> {
    /// Adds the options that concern the kernel's queue.
    pub(crate) fn queue(&self, options: QueueBuilder) -> QueueBuilder {
        self.scratch_budget
            .into_iter()
            .fold(options, QueueBuilder::scratch_budget)
    }

    /// A fresh set of buffers in device memory, with the input files in them.
    pub(crate) fn operands(&self, agent: &Agent) -> Result<Operands<'a>> {
        let operand = |argument: &'a Argument| {
            let upload = |path| {
                let limit = Limit {
                    bytes: agent.budget(MemoryKind::Device)?.free,
                    reason: "which is all the memory that the agent has free",
                };
                anyhow::Ok(agent.buffer_from(&input::map(path, limit)?)?)
            };
            Ok(match argument {
                Argument::In(path) => Operand::Input(upload(path)?),
                Argument::InOut(path) => Operand::Output(upload(path)?, path),
                Argument::Out(path, bytes) => Operand::Output(agent.buffer(*bytes)?, path),
                Argument::Null => Operand::Value(bytemuck::bytes_of(&DeviceAddress::NULL)),
                Argument::Value { bytes, .. } => Operand::Value(bytes),
            })
        };
        self.arguments
            .iter()
            .map(operand)
            .collect::<Result<_>>()
            .map(Operands)
    }
}

/// A kernel's arguments, with their buffers.
#[derive(Debug)]
pub(crate) struct Operands<'a>(Vec<Operand<'a>>);

#[derive(Debug)]
enum Operand<'a> {
    Input(Buffer<u8>),
    Output(Buffer<u8>, &'a Path),
    Value(&'a [u8]),
}

impl<'a> Operands<'a> {
    pub(crate) fn list(&mut self) -> ArgumentList<'_> {
        let mut list = ArgumentList::new();
        for operand in &mut self.0 {
            match operand {
                Operand::Input(buffer) => list.buffer(&*buffer),
                Operand::Output(buffer, _) => list.buffer(buffer),
                Operand::Value(bytes) => list.bytes(bytes),
            };
        }
        list
    }

    /// Each buffer that the kernel may write, and the file that it belongs in.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = (&Buffer<u8>, &'a Path)> {
        self.0.iter().filter_map(|operand| match operand {
            Operand::Output(buffer, path) => Some((buffer, *path)),
            _ => None,
        })
    }
}

fn is_cubin_or_fatbin(file: &[u8]) -> bool {
    file.starts_with(b"\x7FELF") || file.starts_with(&0xBA55_ED50_u32.to_le_bytes())
}
