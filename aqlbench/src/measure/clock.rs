//! What reading the clock costs, and when each sample starts.

use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::Result;

use super::{Distribution, interrupt};

/// The median time between two readings with nothing between them. Every sample includes it.
pub(crate) fn cost_ns() -> f64 {
    const READINGS: u64 = 100;
    let mut costs = Distribution::default();
    for _ in 0..100 {
        let start = Instant::now();
        let last = (0..READINGS).fold(start, |_, _| hint::black_box(Instant::now()));
        costs.record(last - start, READINGS);
    }
    costs.summary().p50_ns
}

/// When a sample starts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pace {
    /// As soon as the one before has ended.
    BackToBack,
    /// After leaving the agent alone for this long.
    Idle(Duration),
    /// On a timetable with this period. A late sample is timed from when it was due, so a stall
    /// shows in every sample that it delays and not just in one.
    Every(Duration),
}

impl Pace {
    /// Waits for the turn of sample `index` in a run begun at `origin`; returns its start time.
    pub(crate) fn start(self, origin: Instant, index: u64) -> Result<Instant> {
        interrupt::check()?;
        match self {
            Self::BackToBack => Ok(Instant::now()),
            Self::Idle(pause) => wait_until(Instant::now() + pause).map(|_| Instant::now()),
            Self::Every(period) => wait_until(origin + period.mul_f64(index as f64)),
        }
    }

    /// How many more samples are sure to be due within `time` of the origin, when `taken` of them
    /// have ended `elapsed` after it.
    pub(crate) fn samples_left(self, taken: u64, elapsed: Duration, time: Duration) -> u64 {
        match self {
            Self::BackToBack => (elapsed < time).into(),
            Self::Idle(pause) => (elapsed + pause < time).into(),
            Self::Every(period) => {
                (time.div_duration_f64(period).ceil() as u64).saturating_sub(taken)
            }
        }
    }
}

/// Sleeps most of the way and spins the rest, since a sleep ends late.
fn wait_until(due: Instant) -> Result<Instant> {
    const SPIN: Duration = Duration::from_millis(2);
    const LONGEST_SLEEP: Duration = Duration::from_millis(50);
    while let Some(left) = due.checked_duration_since(Instant::now()) {
        interrupt::check()?;
        match left.checked_sub(SPIN) {
            Some(sleep) => thread::sleep(sleep.min(LONGEST_SLEEP)),
            None => hint::spin_loop(),
        }
    }
    Ok(due)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_sample_is_timed_from_when_it_was_due() {
        let (origin, period) = (Instant::now(), Duration::from_micros(100));
        thread::sleep(50 * period);
        assert_eq!(
            Pace::Every(period).start(origin, 2).unwrap(),
            origin + 2 * period
        );
    }

    #[test]
    fn no_sample_is_due_after_the_time_is_up() {
        let ms = Duration::from_millis;
        let left = |pace: Pace| pace.samples_left(1, ms(20), ms(50));
        let timetables = [10_000, 50, 49, 10].map(|period| left(Pace::Every(ms(period))));
        assert_eq!(timetables, [0, 0, 1, 4]);
        assert_eq!([29, 30].map(|pause| left(Pace::Idle(ms(pause)))), [1, 0]);
    }

    #[test]
    fn no_sample_starts_early() {
        let (origin, pause) = (Instant::now(), Duration::from_millis(5));
        Pace::Every(pause).start(origin, 2).unwrap();
        assert!(origin.elapsed() >= 2 * pause);
        assert!(Pace::Idle(pause).start(origin, 0).unwrap() >= origin + 3 * pause);
    }
}
