//! Line and bar charts as inline SVG. Value axes start at zero.

use super::{Svg, escape};

const WIDTH: f64 = 900.0;
/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const GRID: &str = "#dde2e8";

/// One line of a chart, as `(x, y)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

/// Maps values from 0 to a round number onto pixels.
struct Axis {
    step: f64,
    ticks: u32,
    from: f64,
    to: f64,
}

impl Axis {
    fn new(values: impl Iterator<Item = f64>, from: f64, to: f64) -> Self {
        let most = Some(values.fold(0.0, f64::max)).filter(|most| *most > 0.0).unwrap_or(1.0);
        let decade = 10f64.powf((most / 8.0).log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|digit| digit * decade);
        let step = steps.find(|step| most / step <= 8.0).unwrap_or(10.0 * decade);
        Self { step, ticks: (most / step).ceil() as u32, from, to }
    }

    fn at(&self, value: f64) -> f64 {
        self.from + (self.to - self.from) * value / (self.step * f64::from(self.ticks))
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let values = (0..=self.ticks).map(|tick| f64::from(tick) * self.step);
        values.map(|value| (self.at(value), figure(value, 1e6)))
    }
}

fn figure(value: f64, precision: f64) -> String {
    ((value * precision).round() / precision).to_string()
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(words))
}

fn path(points: impl IntoIterator<Item = (f64, f64)>, colour: &str, dashed: bool) -> String {
    let points: String = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
    let dashes = if dashed { "6 4" } else { "none" };
    format!(
        r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5" stroke-dasharray="{dashes}"/>"#
    )
}

fn dot(x: f64, y: f64, colour: &str, hollow: bool) -> String {
    let fill = if hollow { "none" } else { colour };
    format!(
        r#"<circle cx="{x:.1}" cy="{y:.1}" r="4" fill="{fill}" stroke="{colour}" stroke-width="1.5"/>"#
    )
}

fn svg(label: &str, height: f64, body: &str) -> Svg {
    let label = escape(label);
    Svg(format!(
        r#"<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{label}">{body}</svg>"#
    ))
}

pub fn lines(x_label: &str, y_label: &str, series: &[Series]) -> Svg {
    let points = || series.iter().flat_map(|series| &series.points);
    let x = Axis::new(points().map(|point| point.0), 56.0, WIDTH - 230.0);
    let y = Axis::new(points().map(|point| point.1), 330.0, 30.0);
    let mut body = text(x.from, 16.0, "start", y_label);
    body += &text((x.from + x.to) / 2.0, 372.0, "middle", x_label);
    for (at, label) in y.ticks() {
        body += &path([(x.from, at), (x.to, at)], GRID, false);
        body += &text(x.from - 8.0, at + 4.0, "end", &label);
    }
    body.extend(x.ticks().map(|(at, label)| text(at, 350.0, "middle", &label)));
    for (n, Series { name, points }) in series.iter().enumerate() {
        let (colour, dashed) = (COLOURS[n % COLOURS.len()], n >= COLOURS.len());
        let legend = y.to + 22.0 * n as f64;
        if let [point] = points[..] {
            body += &dot(x.at(point.0), y.at(point.1), colour, dashed);
            body += &dot(x.to + 28.0, legend, colour, dashed);
        } else {
            body += &path(points.iter().map(|at| (x.at(at.0), y.at(at.1))), colour, dashed);
            body += &path([(x.to + 16.0, legend), (x.to + 40.0, legend)], colour, dashed);
        }
        body += &text(x.to + 46.0, legend + 4.0, "start", name);
    }
    svg(&format!("{y_label} by {x_label}"), 380.0, &body)
}

/// One bar a row, the first one marked out, and a dashed line at `mark`.
pub fn bars(label: &str, rows: &[(String, f64)], mark: Option<(&str, f64)>) -> Svg {
    let values = rows.iter().map(|row| row.1).chain(mark.map(|mark| mark.1));
    let x = Axis::new(values, 200.0, WIDTH - 60.0);
    let bottom = 28.0 + 26.0 * rows.len() as f64;
    let mut body = text((x.from + x.to) / 2.0, bottom + 38.0, "middle", label);
    for (at, tick) in x.ticks() {
        body += &path([(at, 24.0), (at, bottom)], GRID, false);
        body += &text(at, bottom + 16.0, "middle", &tick);
    }
    for (n, (name, value)) in rows.iter().enumerate() {
        let (top, end) = (28.0 + 26.0 * n as f64, x.at(*value));
        let (left, width) = (x.from, end - x.from);
        let colour = if n == 0 { COLOURS[0] } else { "#9fb0c2" };
        body += &format!(
            r#"<rect x="{left}" y="{top}" width="{width:.1}" height="20" fill="{colour}"/>"#
        );
        body += &text(left - 8.0, top + 15.0, "end", name);
        body += &text(end + 6.0, top + 15.0, "start", &figure(*value, 100.0));
    }
    if let Some((name, value)) = mark {
        body += &path([(x.at(value), 20.0), (x.at(value), bottom)], COLOURS[6], true);
        body += &text(x.at(value), 14.0, "middle", &format!("{name}: {}", figure(value, 100.0)));
    }
    svg(label, bottom + 46.0, &body)
}
