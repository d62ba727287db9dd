//! Measuring one row: a fresh queue, producers, warm-up, and proof that the dispatches ran.

use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{iter, panic, thread};

use anyhow::{Result, ensure};
use aql::{Agent, Buffer, Grid, Kernel, Launch, Module, Submit};
use serde_json::json;

use super::producer::{Marker, Payload, Producer};
use super::sweep::{Point, Switch, Until};
use crate::launch::UserKernel;
use crate::measure::{Distribution, interrupt, pin};
use crate::options::Global;
use crate::report::{QueueKind, Row};

pub(super) const RING_SLOTS: u32 = 1024;

/// How long a row is measured for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Length {
    Dispatches(u64),
    Time(Duration),
}

/// One producer's part of a [`Length`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Quota {
    pub(super) submissions: u64,
    pub(super) time: Duration,
    /// The quickest submission of the warm-up, from start to completion.
    pub(super) round_trip: Duration,
}

impl Length {
    fn quota(self, point: Point, producer: u64, round_trip: Duration) -> Quota {
        match self {
            Self::Time(time) => Quota {
                submissions: u64::MAX,
                time,
                round_trip,
            },
            Self::Dispatches(dispatches) => {
                let all = dispatches.div_ceil(point.batch);
                let submissions =
                    all / point.producers + u64::from(producer < all % point.producers);
                Quota {
                    submissions,
                    time: Duration::MAX,
                    round_trip,
                }
            }
        }
    }
}

/// What stays the same from row to row.
#[derive(Debug)]
pub(crate) struct Bench<'a> {
    agent: &'a Agent,
    global: &'a Global,
    builtin: Module,
    length: Length,
    pub(super) user: Option<UserKernel<'a>>,
    pub(super) warmup: Duration,
    pin: Vec<usize>,
}

/// What the producers of one row measured.
pub(super) struct Outcome {
    times: Distribution,
    pub(super) dispatches: u64,
    start: Instant,
    end: Instant,
}

/// The timed loop of one producer.
pub(super) trait Timed: Sync {
    fn run(
        &self,
        producer: &mut Producer<'_, impl Submit>,
        quota: Quota,
        times: &mut Distribution,
    ) -> Result<()>;
}

impl<'a> Bench<'a> {
    pub(crate) fn new(agent: &'a Agent, global: &'a Global, length: Length) -> Result<Self> {
        let builtin = agent.load(&aql_kernels::program())?;
        let warmup = Duration::from_millis(100);
        Ok(Self {
            agent,
            global,
            builtin,
            length,
            user: None,
            warmup,
            pin: Vec::new(),
        })
    }

    /// Has producers run on `cpus`, in turn, and the threads of later queues elsewhere.
    pub(crate) fn pin(&mut self, cpus: Vec<usize>) -> Result<()> {
        pin::reserve(&cpus).map(|()| self.pin = cpus)
    }

    /// Has every producer of `point` warm up and then run `timed`, all at once.
    pub(super) fn measure(&self, point: Point, timed: impl Timed) -> Result<Outcome> {
        let mut kernels = vec![self.kernel()?.0, self.builtin.kernel("count")?];
        if point.until == Until::First {
            kernels.push(self.builtin.kernel("fill")?);
        }
        let options = self
            .global
            .queue_of(self.agent, self.queue_kind())
            .capacity(RING_SLOTS)
            .device_arguments(point.device_arguments == Switch::On)
            .wait(point.wait.into())
            .wait_when_full(true);
        let options = self.user.iter().fold(options, |all, user| user.queue(all));
        if point.producers == 1 {
            let mut queue = options.build()?;
            kernels
                .iter()
                .try_for_each(|kernel| queue.prepare(kernel))?;
            self.measure_on([&mut queue], point, timed)
        } else {
            let mut queue = options.build_shared()?;
            kernels
                .iter()
                .try_for_each(|kernel| queue.prepare(kernel))?;
            self.measure_on((0..point.producers).map(|_| &queue), point, timed)
        }
    }

    pub(super) fn queue_kind(&self) -> QueueKind {
        match self.user {
            Some(_) => self.global.user_queue_kind(),
            None => self.global.own_queue_kind(),
        }
    }

    /// What is dispatched, and how.
    fn kernel(&self) -> Result<(Kernel, Launch)> {
        Ok(match &self.user {
            Some(user) => (user.kernel.clone(), user.launch),
            None => (self.builtin.kernel("count")?, Launch::new(Grid::SINGLE)),
        })
    }

    /// Measures with a producer for each of `queues`, which are all the same queue.
    fn measure_on(
        &self,
        queues: impl IntoIterator<Item = impl Submit + Send>,
        point: Point,
        timed: impl Timed,
    ) -> Result<Outcome> {
        let (kernel, launch) = self.kernel()?;
        let launch = launch
            .fences(point.fence.into())
            .barrier(point.barrier == Switch::On);
        let each = || 0..point.producers;
        let mut counters = each()
            .map(|_| self.agent.buffer(1))
            .collect::<Result<Vec<_>, _>>()?;
        let operands = self
            .user
            .iter()
            .flat_map(|user| each().map(|_| user.operands(self.agent)));
        let mut operands = operands.collect::<Result<Vec<_>>>()?;
        let payloads: Vec<_> = match self.user {
            Some(_) => operands
                .iter_mut()
                .map(|operands| Payload::List(operands.list()))
                .collect(),
            None => counters.iter_mut().map(Payload::Counter).collect(),
        };

        let mut producers = Vec::new();
        for (queue, payload) in iter::zip(queues, payloads) {
            // SAFETY: `count` adds atomically to its one word. Whoever names another kernel, its
            // arguments and its fences vouches for them, as the manual says.
            let mut producer = unsafe { Producer::new(queue, &kernel, launch, payload) };
            if point.batch > 1 || point.until == Until::First {
                producer.record(self.agent, point.batch, self.marker(point)?)?;
            }
            producers.push(producer);
        }
        let outcome = self.race(&mut producers, point, timed)?;

        let submissions: u64 = producers.iter().map(Producer::submissions).sum();
        let queue = producers.swap_remove(0).into_queue();
        drop(producers);
        let counted = if self.user.is_some() {
            0
        } else {
            submissions * point.batch
        };
        verify(
            queue,
            &self.builtin.kernel("count")?,
            &mut counters,
            counted,
        )?;
        Ok(outcome)
    }

    fn marker(&self, point: Point) -> aql::Result<Option<Marker>> {
        let marker = || {
            Marker::new(
                self.agent,
                self.builtin.kernel("fill")?,
                self.global.timeout,
            )
        };
        (point.until == Until::First).then(marker).transpose()
    }

    /// Gives each producer a thread, so that pinning never reaches this one or the agent's.
    fn race<Q: Submit + Send>(
        &self,
        producers: &mut [Producer<'_, Q>],
        point: Point,
        timed: impl Timed,
    ) -> Result<Outcome> {
        let together = Barrier::new(producers.len());
        let run = |index: usize, producer: &mut Producer<'_, Q>| {
            let mut times = Distribution::default();
            let warmed = self.warm_up(index, producer);
            together.wait();
            let quota = self.length.quota(point, index as u64, warmed?);
            let (before, start) = (producer.submissions(), Instant::now());
            timed.run(producer, quota, &mut times)?;
            let dispatches = (producer.submissions() - before) * point.batch;
            Ok(Outcome {
                times,
                dispatches,
                start,
                end: Instant::now(),
            })
        };
        thread::scope(|scope| {
            let spawn = |(index, producer)| scope.spawn(move || run(index, producer));
            let threads: Vec<_> = producers.iter_mut().enumerate().map(spawn).collect();
            let outcomes = threads.into_iter().map(|thread| -> Result<_> {
                thread
                    .join()
                    .unwrap_or_else(|panic| panic::resume_unwind(panic))
            });
            outcomes
                .reduce(|all, one| Ok(all?.merge(&one?)))
                .expect("one or more")
        })
    }

    /// Makes at least one round trip, and returns the time of the quickest.
    fn warm_up(&self, index: usize, producer: &mut Producer<'_, impl Submit>) -> Result<Duration> {
        if let Some(&cpu) = self.pin.iter().cycle().nth(index) {
            pin::to(&[cpu])?;
        }
        let (origin, mut quickest) = (Instant::now(), Duration::MAX);
        loop {
            interrupt::check()?;
            let start = Instant::now();
            let submitted = producer.submit()?;
            producer.wait_for_first(submitted)?;
            submitted.wait()?;
            quickest = quickest.min(start.elapsed());
            if origin.elapsed() >= self.warmup {
                return Ok(quickest);
            }
        }
    }
}

impl Outcome {
    fn merge(mut self, other: &Self) -> Self {
        self.times.merge(&other.times);
        self.dispatches += other.dispatches;
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        self
    }

    /// From the first producer's start to the last one's end.
    pub(super) fn elapsed(&self) -> Duration {
        self.end - self.start
    }

    pub(super) fn row(&self, name: String, point: Point) -> Row {
        let elapsed_ns = self.elapsed().as_nanos() as u64;
        let row = Row::new(name, &self.times).with(json!(point));
        row.with(
            json!({ "dispatches": self.dispatches, "elapsed_ns": elapsed_ns, "verified": true }),
        )
    }
}

/// Checks that `counters` add up to `dispatches`. One more goes first, behind all the others
/// and with full fences, which makes their counts visible whatever fences they had.
fn verify(
    mut queue: impl Submit,
    count: &Kernel,
    counters: &mut [Buffer<u32>],
    dispatches: u64,
) -> Result<()> {
    // SAFETY: `count` adds atomically to its one word.
    unsafe { queue.launch(count, Grid::SINGLE, (&mut counters[0],)) }?.wait()?;
    let mut counted = 0_u32;
    for counter in counters {
        counted = counted.wrapping_add(counter.to_vec()?[0]);
    }
    verify_count(counted, dispatches + 1)
}

/// Checks the word that the `count` kernel added to, which wraps.
pub(crate) fn verify_count(counted: u32, dispatches: u64) -> Result<()> {
    ensure!(
        counted == dispatches as u32,
        "verification failed: {dispatches} dispatches completed, but the kernel counted {counted}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_or_repeated_dispatch_fails_verification() {
        let passes = [6, 7, 8].map(|counted| verify_count(counted, (1 << 32) + 7).is_ok());
        assert_eq!(passes, [false, true, false]);
    }
}
