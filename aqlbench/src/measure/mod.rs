//! Instruments that any benchmark can use. None of them knows what is being measured.

pub(crate) mod clock;
mod distribution;
pub(crate) mod interrupt;
pub(crate) mod pin;

pub(crate) use distribution::{BINS_PER_DECADE, Bin, Distribution, Summary};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar of `steps` steps on stderr, if that is a terminal. It vanishes when dropped.
///
/// It has no thread of its own, so it disturbs nothing unless it is advanced while timing.
pub(crate) fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {msg}");
    ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}
