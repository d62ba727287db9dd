//! Quantities as people read them: three significant digits and a unit.

/// A time given in nanoseconds, such as `1.25 µs`.
pub(crate) fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, &["ns", "µs", "ms", "s"])
}

/// A rate, such as `31.4 M/s`.
pub(crate) fn rate(per_second: f64) -> String {
    scaled(per_second, &["/s", "k/s", "M/s", "G/s"])
}

fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        let times = [0.5, 9.996, 99.96, 999.4, 999.6, 1.25e6, 4e12].map(time);
        assert_eq!(
            times,
            [
                "0.50 ns", "10.0 ns", "100 ns", "999 ns", "1.00 µs", "1.25 ms", "4000 s"
            ]
        );
        assert_eq!(rate(31.4e6), "31.4 M/s");
    }
}
