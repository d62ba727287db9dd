//! What it costs to take turns with a CUDA stream.
//!
//! A turn is two small kernels, each of which reads what the other wrote. The second is always on the
//! stream. The first is on a queue of ours, on the same stream, or on a second one.

use std::rc::Rc;

use anyhow::{Result, ensure};
use aql::{DeviceAddress, Grid, Module, Queue};
use aql_cuda::Current;
use aql_cuda::driver::{Handle, output};

use super::native::{Call, Native};
use crate::compare::contender::{Contender, fill_turn, timed};
use crate::compare::launches::{MULTIPLIER, WORKGROUP, after_steps};
use crate::measure::Distribution;

/// The ending of each row's name, and how many turns it takes before it waits for the stream.
pub(super) const LENGTHS: [(&str, u64); 2] = [("", 100), ("-once", 1)];

const CU_EVENT_DISABLE_TIMING: u32 = 2;
const ITEMS: u32 = WORKGROUP as u32;

/// Two arrays of CUDA's, and the launches that take a step from each to the other.
struct Steps {
    native: Rc<Native>,
    arrays: [u64; 2],
    calls: [Call; 2],
}

impl Steps {
    fn new(native: &Rc<Native>) -> Result<Self> {
        let (x, y) = (
            native.device_words(WORKGROUP, 0)?,
            native.device_words(WORKGROUP, 0)?,
        );
        let call = |from, to| {
            let values = [from, to, MULTIPLIER.into(), 1, ITEMS.into()];
            native.call("scale_add", 1, ITEMS, &values)
        };
        Ok(Self {
            native: native.clone(),
            arrays: [x, y],
            calls: [call(x, y)?, call(y, x)?],
        })
    }

    /// Times `length` turns and the wait for them, after a launch for the first to follow. `first`
    /// takes the step from the second array to the first.
    fn turn(
        self,
        length: u64,
        mut first: impl FnMut(&Self, &Current<'_>) -> Result<()>,
    ) -> impl FnMut(&mut Distribution) -> Result<()> {
        let mut value = 0;
        move |times| {
            let (native, mut steps) = (&*self.native, 0);
            let driver = native.context.enter()?;
            // SAFETY: the kernel stays within the two arrays.
            let second = || unsafe { native.launch(&driver, &self.calls[0]) };
            fill_turn(times, length, || {
                steps += 2 * length;
                timed(|| {
                    second()?;
                    (0..length).try_for_each(|_| first(&self, &driver).and_then(|()| second()))?;
                    native.synchronize(&driver)
                })
            })?;
            value = after_steps(value, steps);
            let is_right = native.read(self.arrays[0], WORKGROUP)? == [value; WORKGROUP];
            ensure!(is_right, "the turns were out of order");
            Ok(())
        }
    }
}

pub(super) fn contenders<'a>(
    native: &Rc<Native>,
    module: &Module,
    mut queue: Queue,
    (ending, length): (&str, u64),
) -> Result<[Contender<'a>; 3]> {
    let (agent, steps) = (queue.agent().clone(), Steps::new(native)?);
    let (kernel, grid) = (module.kernel("scale_add")?, Grid::blocks(1, WORKGROUP));
    // SAFETY: the arrays and the stream last as long as the context, and the two take turns.
    let (mut x, y, mut stream) = unsafe {
        let wrap = |at| agent.wrap::<u32, _>(DeviceAddress::new(at), WORKGROUP, ());
        let stream = agent.stream(native.stream.0 as _)?;
        (wrap(steps.arrays[0])?, wrap(steps.arrays[1])?, stream)
    };
    let on_our_queue = steps.turn(length, move |_, _| {
        stream.before(&mut queue)?;
        // SAFETY: the kernel stays within the two arrays.
        let done = unsafe { queue.launch(&kernel, grid, (&y, &mut x, MULTIPLIER, 1u32, ITEMS)) }?;
        Ok(stream.after(done)?)
    });

    // SAFETY: as above.
    let launch = |steps: &Steps, driver: &Current<'_>| unsafe {
        steps.native.launch(driver, &steps.calls[1])
    };
    let on_one_stream = Steps::new(native)?.turn(length, launch);

    let driver = native.context.enter()?;
    // SAFETY: the pointer is to a local.
    let event = output(|event| unsafe { driver.cuEventCreate(event, CU_EVENT_DISABLE_TIMING) })?;
    let other = driver.stream()?;
    // SAFETY: the handles are live, and the kernel stays within the two arrays.
    let on_two_streams = Steps::new(native)?.turn(length, move |steps, driver| unsafe {
        let hand_over = |from: Handle, to| {
            (driver.cuEventRecord(event, from))
                .and_then(|()| driver.cuStreamWaitEvent(to, event, 0))
        };
        hand_over(steps.native.stream, other)?;
        steps.calls[1].launch(driver, other)?;
        Ok(hand_over(other, steps.native.stream)?)
    });
    Ok([
        Contender::ours(format!("handover/aql{ending}"), on_our_queue),
        Contender::peer(format!("handover/cuda{ending}"), on_one_stream),
        Contender::peer(format!("handover/cuda-events{ending}"), on_two_streams),
    ])
}
