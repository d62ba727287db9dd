//! The device's own times for each launch and copy.

use crate::backend::Clock;
use crate::error::{Error, Result};
use crate::feature::Feature;
use crate::kinds::Selector;
use crate::runtime::{Completion, Label, Track};
use aql_queue::{Lane, PacketIndex};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// When one launch, copy or fill ran, by the device's clock, in host time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The kernel's name, or `copy` or `fill`.
    pub name: Arc<str>,
    /// Which of the trace's queues it ran on, counted from 0 as they were first collected.
    pub queue: usize,
    /// When it started.
    pub start: Instant,
    /// When it ended.
    pub end: Instant,
}

/// The [`Span`]s of work on [profiling](crate::QueueBuilder::profiling) queues.
///
/// A queue remembers the times of one lap of its ring, so collect at least that often.
///
/// ```
/// # use aql::{Agent, Grid, Trace};
/// # let agent = Agent::best()?;
/// let empty = agent.load(&aql_kernels::program())?.kernel("empty")?;
/// let mut queue = agent.queue_builder().profiling(true).build()?;
/// let mut trace = Trace::new();
/// // The kernel does nothing.
/// trace.collect(unsafe { queue.launch(&empty, Grid::SINGLE, ()) }?)?;
/// let span = &trace.spans()[0];
/// println!("{} took {:?}", span.name, span.end - span.start);
/// # Ok::<(), aql::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Trace {
    spans: Vec<Span>,
    queues: Vec<Source>,
    lost: u64,
}

#[derive(Clone, Debug)]
struct Source {
    identity: (Lane, u64),
    agent: Selector,
    /// The first index not yet collected.
    next: u64,
}

impl Trace {
    /// An empty trace.
    pub fn new() -> Self {
        Self::default()
    }

    /// Waits for `last`, then adds it and all earlier work of its queue that is not yet here.
    ///
    /// # Errors
    ///
    /// Those of [`Completion::wait`], and [`Error::Invalid`] if the queue is gone or is not
    /// profiling.
    pub fn collect(&mut self, last: Completion) -> Result<()> {
        let collected = last.with_track(|track, last| self.collect_from(track, last))?;
        collected.ok_or(Error::Invalid(
            "the queue was dropped, and its timestamps with it",
        ))
    }

    /// The spans so far, each queue's in the order submitted.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// How many packets were collected too late, after their slots had been used again.
    pub fn lost(&self) -> u64 {
        self.lost
    }

    /// Writes the spans in Chrome's trace event format, which Perfetto and `chrome://tracing` open,
    /// with a row for each queue.
    pub fn write_chrome_json(&self, out: impl Write) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        let origin = self.spans.iter().map(|span| span.start).min();
        let micros = |duration: Duration| duration.as_secs_f64() * 1e6;
        write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
        for (queue, Source { agent, .. }) in self.queues.iter().enumerate() {
            let separator = if queue == 0 { "" } else { "," };
            write!(
                out,
                "{separator}\n{{\"ph\":\"M\",\"pid\":1,\"tid\":{},",
                queue + 1
            )?;
            write!(
                out,
                r#""name":"thread_name","args":{{"name":"{agent} queue {queue}"}}}}"#
            )?;
        }
        for span in &self.spans {
            let start = micros(span.start - origin.unwrap_or(span.start));
            let length = micros(span.end - span.start);
            write!(
                out,
                ",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":{},",
                span.queue + 1
            )?;
            write!(out, r#""ts":{start:.3},"dur":{length:.3},"name":""#)?;
            for character in span.name.chars() {
                match character {
                    '"' | '\\' | '\0'..='\x1f' => write!(out, "\\u{:04x}", character as u32)?,
                    _ => write!(out, "{character}")?,
                }
            }
            write!(out, "\"}}")?;
        }
        writeln!(out, "\n]}}")?;
        out.flush()
    }

    fn collect_from(&mut self, track: &Track, last: PacketIndex) -> Result<()> {
        if !track.is_profiling() {
            return Err(Error::Invalid(
                "the queue records no timestamps; build it with `profiling(true)`",
            ));
        }
        track.wait_through(last, track.policy())?;
        let clock = track.agent().backend_with(Feature::Timestamps)?.clock()?;
        let (queue, names) = (self.source_of(track), Label::table());
        let (next, end) = (self.queues[queue].next, last.get() + 1);
        let lap = (track.published().get()).saturating_sub(track.capacity().get() as u64);
        let first = lap.min(end).max(next);
        self.lost += first - next;
        let timings = (first..end).filter_map(|index| track.timing(PacketIndex::new(index)));
        let work = timings.filter(|&(label, _)| label != Label::BARRIER);
        self.spans.extend(work.filter_map(|(label, [start, end])| {
            Some(Span {
                name: names.get(label.position())?.clone(),
                queue,
                start: host_time(clock, start)?,
                end: host_time(clock, end)?,
            })
        }));
        self.queues[queue].next = end.max(next);
        Ok(())
    }

    fn source_of(&mut self, track: &Track) -> usize {
        let identity = track.identity();
        let known = self
            .queues
            .iter()
            .position(|source| source.identity == identity);
        known.unwrap_or_else(|| {
            self.queues.push(Source {
                identity,
                agent: track.agent().selector(),
                next: 0,
            });
            self.queues.len() - 1
        })
    }
}

/// The host's time when the device's clock read `ticks`.
fn host_time(clock: Clock, ticks: u64) -> Option<Instant> {
    let apart = u128::from(clock.ticks.abs_diff(ticks)) * 1_000_000_000;
    let nanos = apart.checked_div(clock.ticks_per_second.into())?;
    let apart = Duration::from_nanos(nanos.try_into().ok()?);
    if ticks < clock.ticks {
        clock.instant.checked_sub(apart)
    } else {
        clock.instant.checked_add(apart)
    }
}
