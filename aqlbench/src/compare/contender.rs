//! One row of the comparison, and the turns that the rows take.

use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::measure::{Distribution, interrupt, progress};
use crate::report::Row;

/// About how long a contender samples before the next has its turn.
const TURN: Duration = Duration::from_millis(10);

type Turn<'a> = dyn FnMut(&mut Distribution) -> Result<()> + 'a;

/// Something to measure. Each turn adds samples, checks its own work and leaves nothing running.
pub(crate) struct Contender<'a> {
    name: String,
    peer: bool,
    details: Value,
    turn: Box<Turn<'a>>,
}

impl<'a> Contender<'a> {
    /// A path through this library.
    pub(crate) fn ours(
        name: impl Into<String>,
        turn: impl FnMut(&mut Distribution) -> Result<()> + 'a,
    ) -> Self {
        Self {
            name: name.into(),
            peer: false,
            details: json!({}),
            turn: Box::new(turn),
        }
    }

    /// Someone else's code, or a floor.
    pub(crate) fn peer(
        name: impl Into<String>,
        turn: impl FnMut(&mut Distribution) -> Result<()> + 'a,
    ) -> Self {
        Self {
            peer: true,
            ..Self::ours(name, turn)
        }
    }

    /// Adds the keys of an object to the row's JSON.
    pub(crate) fn with(self, details: Value) -> Self {
        Self { details, ..self }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }
}

/// Gives everyone a turn to warm up and then `rounds` more, so that a change in the machine's
/// speed reaches all of them alike.
pub(super) fn interleave(mut contenders: Vec<Contender>, rounds: usize) -> Result<Vec<Row>> {
    let bar = progress((rounds + 1) * contenders.len());
    let mut times = Vec::new();
    for round in 0..=rounds {
        if round <= 1 {
            times = vec![Distribution::default(); contenders.len()];
        }
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            interrupt::check()?;
            bar.set_message(contender.name.clone());
            (contender.turn)(times).with_context(|| contender.name.clone())?;
            bar.inc(1);
        }
    }
    let row = |(contender, times): (Contender, _)| {
        Row::new(contender.name, &times)
            .peer(contender.peer)
            .with(contender.details)
    };
    Ok(contenders.into_iter().zip(times).map(row).collect())
}

/// Fills a turn with samples: at least one, after one that is thrown away because the caches
/// belonged to the contender before. Each call of `sample` times `operations` operations.
pub(crate) fn fill_turn(
    times: &mut Distribution,
    operations: u64,
    mut sample: impl FnMut() -> Result<Duration>,
) -> Result<()> {
    sample()?;
    let end = Instant::now() + TURN;
    loop {
        times.record(sample()?, operations);
        if Instant::now() >= end {
            return Ok(());
        }
    }
}

/// Fills a turn with samples of one operation, each after a spell in which nothing was launched.
pub(super) fn fill_idle_turn(
    times: &mut Distribution,
    mut sample: impl FnMut() -> Result<Duration>,
) -> Result<()> {
    const SPELL: Duration = Duration::from_millis(20);
    const SAMPLES: u32 = 4;
    sample()?;
    for step in 0..SAMPLES {
        // Spells of one length could keep step with the naps of a thread that watches the queue.
        thread::sleep(SPELL + SPELL / 200 * step);
        times.record(sample()?, 1);
    }
    Ok(())
}

/// How long `work` takes.
#[inline(always)]
pub(crate) fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

/// Spins until `attempt` gives something. It yields only when the other side cannot be running.
#[inline(always)]
pub(super) fn spin<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        for _ in 0..2000 {
            if let Some(value) = attempt() {
                return value;
            }
            hint::spin_loop();
        }
        thread::yield_now();
    }
}
