//! `--plot`: every row's distribution, one above the other, on one logarithmic axis of time.

use svg::node::element::{Circle, Group, Line, Rectangle, Text};
use svg::{Document, Node};

use super::{Report, Row, units};

const MARGIN: f64 = 20.0;
const AXIS_WIDTH: f64 = 560.0;
const COLUMN_WIDTH: f64 = 76.0;
const ROW_HEIGHT: f64 = 42.0;
const LINE_HEIGHT: f64 = 18.0;
/// Enough for a typical character of the 13-pixel font.
const CHARACTER_WIDTH: f64 = 7.4;

const INK: &str = "#1f2328";
const FAINT_INK: &str = "#59636e";
const GRID: &str = "#d8dee4";
const OURS: &str = "#2f7ed8";
const PEERS: &str = "#98a2ad";

/// Maps times to x, over a whole number of decades.
struct Axis {
    left: f64,
    first: i32,
    last: i32,
}

impl Axis {
    fn new(left: f64, rows: &[Row]) -> Self {
        let bins = || rows.iter().flat_map(|row| &row.histogram);
        let first = bins()
            .map(|bin| bin.from_ns.log10().floor() as i32)
            .min()
            .unwrap_or(0);
        let last = bins()
            .map(|bin| bin.to_ns.log10().ceil() as i32)
            .max()
            .unwrap_or(0);
        Self {
            left,
            first,
            last: last.max(first + 1),
        }
    }

    fn x(&self, nanoseconds: f64) -> f64 {
        let part =
            (nanoseconds.log10() - f64::from(self.first)) / f64::from(self.last - self.first);
        (10.0 * (self.left + part * AXIS_WIDTH)).round() / 10.0
    }

    /// The right edge of the `index`th column of figures.
    fn column(&self, index: usize) -> f64 {
        self.left + AXIS_WIDTH + COLUMN_WIDTH * (index + 1) as f64
    }

    fn draw(&self, top: f64, bottom: f64) -> Group {
        let mut group = Group::new();
        for decade in self.first..=self.last {
            let time = 10_f64.powi(decade);
            let label = units::time(time).replace(".00 ", " ").replace(".0 ", " ");
            group.append(line((self.x(time), top), (self.x(time), bottom), GRID));
            group.append(text(
                &label,
                self.x(time),
                bottom + LINE_HEIGHT,
                "middle",
                FAINT_INK,
            ));
            for x in (2..10)
                .filter(|_| decade < self.last)
                .map(|n| self.x(time * f64::from(n)))
            {
                group.append(line((x, bottom - 4.0), (x, bottom), GRID));
            }
        }
        group
    }
}

impl Report {
    pub(crate) fn to_svg(&self) -> String {
        self.draw().to_string()
    }

    fn draw(&self) -> Document {
        let longest_name = self
            .rows
            .iter()
            .map(|row| row.name.chars().count())
            .max()
            .unwrap_or(0);
        let axis = Axis::new(
            2.0 * MARGIN + CHARACTER_WIDTH * longest_name as f64,
            &self.rows,
        );
        let has_rates = self.rows.iter().any(|row| row.per_second.is_some());
        let columns = &["p50", "p99", "rate"][..2 + usize::from(has_rates)];
        let heading = self.heading();
        let top = MARGIN + LINE_HEIGHT * (heading.len() + 3) as f64;
        let bottom = top + ROW_HEIGHT * self.rows.len() as f64 + 8.0;
        let width = (axis.column(columns.len() - 1) + MARGIN).ceil();
        let height = bottom + 2.5 * LINE_HEIGHT + MARGIN;

        let title = text(
            &format!("aqlbench {}", self.command),
            MARGIN,
            MARGIN + 12.0,
            "start",
            INK,
        );
        let key = "Bars: share of samples, square-root scale.  ● p50   ○ p99.  Line: min to max.";
        let mut document = Document::new()
            .set("viewBox", (0.0, 0.0, width, height))
            .set("width", width)
            .set("height", height)
            .set("font-family", "sans-serif")
            .set("font-size", 13)
            .add(rectangle((0.0, 0.0), (width, height), "white"))
            .add(title.set("font-size", 17).set("font-weight", "bold"))
            .add(axis.draw(top, bottom))
            .add(text(key, axis.left, height - MARGIN, "start", FAINT_INK));
        for (index, words) in heading.iter().enumerate() {
            let y = MARGIN + LINE_HEIGHT * (index + 2) as f64;
            document.append(text(words, MARGIN, y, "start", FAINT_INK));
        }
        for (index, name) in columns.iter().enumerate() {
            document.append(text(name, axis.column(index), top, "end", FAINT_INK));
        }
        for (index, row) in self.rows.iter().enumerate() {
            document.append(draw_row(
                row,
                &axis,
                top + ROW_HEIGHT * (index + 1) as f64 - 6.0,
            ));
        }
        document
    }
}

/// Draws `row` standing on the line at `y`.
fn draw_row(row: &Row, axis: &Axis, y: f64) -> Group {
    let (summary, colour) = (row.summary, if row.peer { PEERS } else { OURS });
    let mut group = Group::new().add(text(&row.name, MARGIN, y, "start", INK));
    let most = row.histogram.iter().map(|bin| bin.count).max().unwrap_or(1);
    for bin in row.histogram.iter().filter(|bin| bin.count > 0) {
        let height = ((bin.count as f64 / most as f64).sqrt() * (ROW_HEIGHT - 12.0))
            .ceil()
            .max(2.0);
        let (left, right) = (axis.x(bin.from_ns), axis.x(bin.to_ns));
        group.append(rectangle(
            (left, y - height),
            (right - left, height),
            colour,
        ));
    }
    if summary.samples > 0 {
        group.append(line(
            (axis.x(summary.min_ns), y),
            (axis.x(summary.max_ns), y),
            FAINT_INK,
        ));
        for (time, fill) in [(summary.p99_ns, "white"), (summary.p50_ns, INK)] {
            let dot = Circle::new()
                .set("cx", axis.x(time))
                .set("cy", y)
                .set("r", 3.5);
            group.append(dot.set("fill", fill).set("stroke", INK));
        }
    }
    let times = [summary.p50_ns, summary.p99_ns].map(units::time);
    for (index, figure) in times
        .into_iter()
        .chain(row.per_second.map(units::rate))
        .enumerate()
    {
        group.append(text(&figure, axis.column(index), y, "end", INK));
    }
    group
}

fn text(words: &str, x: f64, y: f64, anchor: &str, colour: &str) -> Text {
    Text::new(words)
        .set("x", x)
        .set("y", y)
        .set("text-anchor", anchor)
        .set("fill", colour)
}

fn line((x1, y1): (f64, f64), (x2, y2): (f64, f64), colour: &str) -> Line {
    Line::new()
        .set("x1", x1)
        .set("y1", y1)
        .set("x2", x2)
        .set("y2", y2)
        .set("stroke", colour)
}

fn rectangle((x, y): (f64, f64), (width, height): (f64, f64), colour: &str) -> Rectangle {
    let shape = Rectangle::new().set("x", x).set("y", y).set("fill", colour);
    shape
        .set("width", width as f32)
        .set("height", height)
        .set("shape-rendering", "crispEdges")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::Distribution;

    #[test]
    fn the_axis_spans_whole_decades_around_the_samples() {
        let axis = Axis::new(
            0.0,
            &[Row::new("", &Distribution::of_nanoseconds([150, 7_000]))],
        );
        assert_eq!(
            [100.0, 1e3, 1e4].map(|ns| axis.x(ns)),
            [0.0, AXIS_WIDTH / 2.0, AXIS_WIDTH]
        );
    }

    #[test]
    fn names_are_escaped() {
        let mut report = Report::new("latency");
        report.rows(
            "",
            vec![Row::new("add<float>", &Distribution::of_nanoseconds([1]))],
        );
        assert!(report.draw().to_string().contains("add&lt;float&gt;"));
    }
}
