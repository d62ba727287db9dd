//! Each case in a stream of launches, on a default queue and through plain CUDA, by turns.

use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use aql::{Agent, Queue, Wait};
use aql_cuda::driver::{Handle, LaunchAttribute, LaunchConfig, output};
use aql_cuda::{Context, Current};

use crate::case::{self, Case, Modules};

const LAUNCHES: u32 = 100;
const ROUNDS: usize = 5;
/// Below this, a stream measures the host.
const SHORTEST: Duration = Duration::from_micros(7);
const TARGET: f64 = 1.05;

// From cuda.h.
const MAX_DYNAMIC_SHARED: i32 = 8;
const COOPERATIVE: u32 = 2;

pub(crate) fn run(agent: &Agent, folders: &[PathBuf]) -> Result<()> {
    let context = Context::new(0)?;
    let driver = context.enter()?;
    let mut race = Race {
        queue: agent.queue_builder().wait(Wait::Spin).build()?,
        modules: Modules::default(),
        stream: driver.stream()?,
        driver,
    };
    let mut ratios = Vec::new();
    for case in case::read_all(folders)?.iter().filter(|c| c.repeatable) {
        let [ours, cuda] = race.time(case)?;
        let ratio = ours.div_duration_f64(cuda);
        let name = case.name();
        println!("{name:<46} {ours:>9.1?} against {cuda:>9.1?}: {ratio:.3}");
        if cuda >= SHORTEST {
            ratios.push((ratio, name));
        }
    }
    ensure!(!ratios.is_empty(), "no kernel took {SHORTEST:?}");
    ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
    let within = ratios.partition_point(|(ratio, _)| *ratio <= TARGET);
    println!(
        "{} cases of {SHORTEST:?} or more: from {:.3} of CUDA's time, median {:.3}, {within} within {TARGET}",
        ratios.len(),
        ratios[0].0,
        ratios[ratios.len() / 2].0,
    );
    for (ratio, name) in &ratios[within.min(ratios.len() - 1)..] {
        println!("  {ratio:.3} {name}");
    }
    Ok(())
}

struct Race<'c> {
    queue: Queue,
    modules: Modules,
    driver: Current<'c>,
    stream: Handle,
}

impl Race<'_> {
    /// The median time of one launch: ours, then CUDA's. Both work on the same buffers.
    fn time(&mut self, case: &Case) -> Result<[Duration; 2]> {
        let (agent, driver) = (self.queue.agent().clone(), &self.driver);
        let kernel = self.modules.kernel(&agent, case)?;
        self.queue.prepare(&kernel)?;
        let function = plain_function(driver, case)?;
        let mut buffers = case.inputs(&agent)?;
        let parameters = case.parameters(&buffers);
        let arguments = case.arguments(&mut buffers);
        let mut pointers: Vec<*mut c_void> = (parameters.iter())
            .map(|bytes| bytes.as_ptr().cast_mut().cast())
            .collect();
        let mut cooperative = LaunchAttribute::default();
        (cooperative.id, cooperative.value[0]) = (COOPERATIVE, 1);
        let config = LaunchConfig {
            grid: case.blocks,
            block: case.threads,
            shared: case.shared,
            stream: self.stream,
            attributes: &cooperative,
            attribute_count: case.cooperative.into(),
        };

        let mut ours = |launches: u32| {
            for _ in 0..launches {
                // SAFETY: plain CUDA ran the kernel on these inputs, and it is repeatable.
                unsafe { self.queue.launch(&kernel, case.launch(), &arguments) }?;
            }
            Ok(self.queue.wait_idle()?)
        };
        // SAFETY: likewise; there is a pointer to each parameter, and the stream is live.
        let mut cuda = |launches: u32| unsafe {
            for _ in 0..launches {
                driver.cuLaunchKernelEx(
                    &config,
                    function,
                    pointers.as_mut_ptr(),
                    ptr::null_mut(),
                )?;
            }
            Ok(driver.cuStreamSynchronize(self.stream)?)
        };
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            times[0].push(time_of_each(&mut ours)?);
            times[1].push(time_of_each(&mut cuda)?);
        }
        Ok(times.map(|mut times| {
            times.sort();
            times[ROUNDS / 2]
        }))
    }
}

/// One launch comes first, so that waking up after the other side's turn is not counted.
fn time_of_each(mut run: impl FnMut(u32) -> Result<()>) -> Result<Duration> {
    run(1)?;
    let start = Instant::now();
    run(LAUNCHES).map(|()| start.elapsed() / LAUNCHES)
}

/// The case's kernel as the driver loads it, with no edit of ours.
fn plain_function(driver: &Current, case: &Case) -> Result<Handle> {
    let mut code = case.code()?;
    code.push(0);
    // SAFETY: the driver loaded this code when it was gathered, and text ends in a zero.
    unsafe {
        let module = output(|module| {
            let image = code.as_ptr().cast();
            driver.cuModuleLoadDataEx(module, image, 0, ptr::null(), ptr::null_mut())
        })?;
        let function = driver.function(module, &case.kernel)?;
        driver.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED, case.shared as i32)?;
        Ok(function)
    }
}
