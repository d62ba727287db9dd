//! Every sample of a measurement, in constant memory.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

/// Samples are kept in picoseconds, since one packet of a batch can cost about a nanosecond.
const PER_NS: f64 = 1000.0;
const HOUR: u64 = 3_600_000_000_000_000;
/// How many bins of [`Distribution::bins`] span a factor of ten.
pub(crate) const BINS_PER_DECADE: i32 = 20;

/// Times of up to an hour, to three significant digits. Recording never allocates.
#[derive(Clone, Debug)]
pub(crate) struct Distribution(Histogram<u64>);

/// The figures by which a distribution is quoted.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Summary {
    pub(crate) samples: u64,
    pub(crate) min_ns: f64,
    pub(crate) p50_ns: f64,
    pub(crate) p99_ns: f64,
    pub(crate) p999_ns: f64,
    pub(crate) max_ns: f64,
    pub(crate) mean_ns: f64,
}

/// The samples from `from_ns` up to `to_ns`.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Bin {
    pub(crate) from_ns: f64,
    pub(crate) to_ns: f64,
    pub(crate) count: u64,
}

impl Default for Distribution {
    fn default() -> Self {
        Self(Histogram::new_with_max(HOUR, 3).expect("the bounds are valid"))
    }
}

impl Distribution {
    /// Adds one sample: the time of each, where `elapsed` was spent on `operations` operations.
    pub(crate) fn record(&mut self, elapsed: Duration, operations: u64) {
        let each = elapsed.as_nanos() as f64 * PER_NS / operations as f64;
        self.0.saturating_record((each as u64).max(1));
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.0
            .add(&other.0)
            .expect("all distributions have the same bounds");
    }

    pub(crate) fn summary(&self) -> Summary {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / PER_NS;
        Summary {
            samples: self.0.len(),
            min_ns: at(0.0),
            p50_ns: at(0.5),
            p99_ns: at(0.99),
            p999_ns: at(0.999),
            max_ns: at(1.0),
            mean_ns: self.0.mean().round() / PER_NS,
        }
    }

    /// Adjacent bins, of equal width on a logarithmic axis, from the least sample to the greatest.
    pub(crate) fn bins(&self) -> Vec<Bin> {
        let per_decade = f64::from(BINS_PER_DECADE);
        let edge = |index: i32| 10_f64.powf(f64::from(index) / per_decade).round() / PER_NS;
        let (mut bins, mut next) = (Vec::new(), None);
        for sample in self.0.iter_recorded() {
            let index = ((sample.value_iterated_to() as f64).log10() * per_decade) as i32;
            let new = next.unwrap_or(index)..=index;
            bins.extend(new.map(|i| Bin {
                from_ns: edge(i),
                to_ns: edge(i + 1),
                count: 0,
            }));
            next = Some(index + 1);
            if let Some(bin) = bins.last_mut() {
                bin.count += sample.count_at_value();
            }
        }
        bins
    }
}

#[cfg(test)]
impl Distribution {
    pub(crate) fn of_nanoseconds(samples: impl IntoIterator<Item = u64>) -> Self {
        let mut all = Self::default();
        samples
            .into_iter()
            .for_each(|ns| all.record(Duration::from_nanos(ns), 1));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_right_to_three_digits() {
        let mut all = Distribution::of_nanoseconds(1..=5_000);
        all.merge(&Distribution::of_nanoseconds(5_001..=10_000));
        let s = all.summary();
        let found = [s.min_ns, s.p50_ns, s.p99_ns, s.p999_ns, s.max_ns, s.mean_ns];
        for (found, exact) in found
            .into_iter()
            .zip([1.0, 5e3, 9.9e3, 9.99e3, 1e4, 5000.5])
        {
            assert!((found / exact - 1.0).abs() < 1e-3, "{found} for {exact}");
        }
    }

    #[test]
    fn fractions_of_a_nanosecond_survive() {
        let mut batch = Distribution::default();
        batch.record(Duration::from_nanos(1_250), 1_000);
        assert_eq!(batch.summary().p50_ns, 1.25);
    }

    #[test]
    fn bins_are_adjacent_and_hold_every_sample() {
        let bins = Distribution::of_nanoseconds([105, 106, 1_050]).bins();
        assert_eq!(bins.len(), 21);
        assert_eq!((bins[0].from_ns, bins[0].count), (100.0, 2));
        assert_eq!((bins[20].from_ns, bins[20].count), (1_000.0, 1));
        assert!(bins.windows(2).all(|pair| pair[0].to_ns == pair[1].from_ns));
    }
}
