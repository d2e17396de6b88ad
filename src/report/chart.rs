//! Line charts, histograms and Gantt charts as SVG.

use plotters::prelude::*;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(140, 140, 140),
];
const FONT: &str = "sans-serif";
const LEGEND_ROW: u32 = 18;

type Area<'a> = DrawingArea<SVGBackend<'a>, plotters::coord::Shift>;
type Drawn = Result<(), Box<dyn std::error::Error>>;

/// A line through points, each an x, a y and the margin of y.
pub(crate) struct Series {
    name: String,
    points: Vec<(f64, f64, f64)>,
}

impl Series {
    pub fn new(name: &str, points: impl IntoIterator<Item = (f64, f64, f64)>) -> Self {
        Self {
            name: name.to_owned(),
            points: points.into_iter().filter(|(x, y, _)| x.is_finite() && y.is_finite()).collect(),
        }
    }
}

/// A span of x, its row, and the number of its colour.
type Bar = (std::ops::Range<f64>, usize, usize);

pub(crate) struct Chart {
    title: String,
    x_label: String,
    series: Vec<Series>,
    bars: Vec<Bar>,
    /// The base of a logarithmic x axis, whose powers get the labels.
    x_base: Option<f64>,
    style: Style,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// A line, with a bar for each margin.
    Whiskers,
    /// A line, in a band as wide as the margins.
    Band,
    /// An outline, filled down to 0.
    Area,
}

impl Chart {
    pub fn new(title: &str, x_label: &str, series: Vec<Series>) -> Self {
        Self {
            title: title.to_owned(),
            x_label: x_label.to_owned(),
            series,
            bars: Vec::new(),
            x_base: None,
            style: Style::Whiskers,
        }
    }

    pub fn bars(title: &str, x_label: &str, bars: Vec<Bar>) -> Self {
        Self { bars, ..Self::new(title, x_label, Vec::new()) }
    }

    /// The share of each named sample that falls into each of the same bins.
    pub fn histogram(title: &str, x_label: &str, samples: &[(&str, Vec<f64>)]) -> Self {
        let range = span(samples.iter().flat_map(|(_, values)| values).copied());
        let largest = samples.iter().map(|(_, values)| values.len()).max().unwrap_or(0);
        // An odd number, so that values which are all the same lie in the middle of one.
        let bins = (2 * largest.isqrt()).clamp(10, 60) | 1;
        let width = (range.end - range.start) / bins as f64;
        let outline = |(name, values): &(&str, Vec<f64>)| {
            let mut shares = vec![0.0; bins];
            for value in values {
                shares[(((value - range.start) / width) as usize).min(bins - 1)] += 1.0 / values.len() as f64;
            }
            let edge = |bin: usize| range.start + bin as f64 * width;
            let tops =
                shares.into_iter().enumerate().flat_map(|(bin, share)| [(edge(bin), share), (edge(bin + 1), share)]);
            let corners = [(range.start, 0.0)].into_iter().chain(tops).chain([(range.end, 0.0)]);
            Series::new(name, corners.map(|(x, y)| (x, y, 0.0)))
        };
        Self { style: Style::Area, ..Self::new(title, x_label, samples.iter().map(outline).collect()) }
    }

    /// Shows the margins as a band around each line.
    pub fn banded(self) -> Self {
        Self { style: Style::Band, ..self }
    }

    pub fn log_x(mut self, base: f64) -> Self {
        for series in &mut self.series {
            series.points.retain(|&(x, ..)| x > 0.0);
            series.points.iter_mut().for_each(|(x, ..)| *x = x.log(base));
        }
        Self { x_base: Some(base), ..self }
    }

    /// One picture of `charts` in a grid, each `width` wide, over the legend of the first with lines.
    pub fn svg(charts: &[Self], columns: usize, width: u32) -> String {
        let with_lines = charts.iter().find(|chart| chart.bars.is_empty());
        let names: Vec<&str> =
            with_lines.iter().flat_map(|chart| &chart.series).map(|series| series.name.as_str()).collect();
        let names = if names == [""] { &[] } else { &names[..] };
        let (rows, whole_width) = (charts.len().div_ceil(columns), width * columns as u32);
        let entry_width = 45 + 7 * names.iter().map(|name| name.chars().count() as u32).max().unwrap_or(0);
        let per_row = ((whole_width - 60) / entry_width).max(1);
        let plots_height = 280 * rows as u32;
        let mut svg = String::new();
        let mut draw = || -> Drawn {
            let size = (whole_width, plots_height + LEGEND_ROW * (names.len() as u32).div_ceil(per_row) + 4);
            let whole = SVGBackend::with_string(&mut svg, size).into_drawing_area();
            whole.fill(&WHITE)?;
            let (plots, legend) = whole.split_vertically(plots_height);
            charts.iter().zip(plots.split_evenly((rows, columns))).try_for_each(|(chart, area)| chart.draw(&area))?;
            for ((name, colour), index) in names.iter().zip(COLOURS.iter().cycle()).zip(0..) {
                let (x, y) = ((60 + index % per_row * entry_width) as i32, (index / per_row * LEGEND_ROW + 9) as i32);
                legend.draw(&PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(3)))?;
                legend.draw(&Text::new(*name, (x + 26, y - 5), (FONT, 15)))?;
            }
            Ok(whole.present()?)
        };
        draw().expect("drawing to a string cannot fail");
        svg
    }

    fn draw(&self, area: &Area) -> Drawn {
        let corners = |(xs, row, _): &Bar| [(xs.start, *row as f64 - 0.4), (xs.end, *row as f64 + 0.4)];
        let of_bars = || self.bars.iter().flat_map(corners).map(|(x, y)| (x, y, 0.0));
        let points = || self.series.iter().flat_map(|series| &series.points).copied().chain(of_bars());
        let xs = span(points().map(|(x, ..)| x));
        let ys = span(points().flat_map(|(_, y, margin)| [y - margin, y + margin]));
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, (FONT, 18))
            .margin(10)
            .margin_right(24)
            .x_label_area_size(38)
            .y_label_area_size(54)
            .build_cartesian_2d(xs.clone(), ys)?;
        let labels_powers = self.x_base.is_some() && (2.0..10.0).contains(&(xs.end - xs.start));
        chart
            .configure_mesh()
            .x_desc(&self.x_label)
            .x_labels(if labels_powers { (xs.end - xs.start) as usize + 1 } else { 6 })
            .y_labels(6)
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style((FONT, 14))
            .x_label_formatter(&|&x| self.x_base.map_or_else(|| tick(x, 4), |base| tick(base.powf(x), 3)))
            .y_label_formatter(&|&y| tick(y, 5))
            .draw()?;
        let bar = |bar: &Bar| Rectangle::new(corners(bar), COLOURS[bar.2 % COLOURS.len()].filled());
        chart.draw_series(self.bars.iter().map(bar))?;
        for (series, colour) in self.series.iter().zip(COLOURS.iter().cycle()) {
            // A single point has no width for a band, and keeps its bar.
            let has_band = self.style == Style::Band && series.points.len() > 1;
            if has_band || self.style == Style::Area {
                let above = series.points.iter().map(|&(x, y, margin)| (x, y + margin));
                let below = series.points.iter().rev().filter(|_| has_band).map(|&(x, y, margin)| (x, y - margin));
                chart.draw_series([Polygon::new(Vec::from_iter(above.chain(below)), colour.mix(0.2))])?;
            }
            let is_sparse = series.points.len() <= 24 && self.style != Style::Area;
            let line = LineSeries::new(series.points.iter().map(|&(x, y, _)| (x, y)), colour.filled().stroke_width(2));
            chart.draw_series(line.point_size(if is_sparse { 3 } else { 0 }))?;
            let bars = series.points.iter().filter(|(.., margin)| *margin > 0.0 && !has_band);
            chart.draw_series(
                bars.map(|&(x, y, margin)| PathElement::new([(x, y - margin), (x, y + margin)], colour)),
            )?;
        }
        Ok(())
    }
}

/// The range of `values` with a little room, never empty.
fn span(values: impl Iterator<Item = f64>) -> std::ops::Range<f64> {
    let (low, high) =
        values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 1.0));
    let room = if high - low > 1e-9 * high.abs() { (high - low) * 0.03 } else { high.abs().max(1.0) * 0.05 };
    low - room..high + room
}

/// An axis label of at most `digits` significant digits, such as `2.5M`.
fn tick(value: f64, digits: usize) -> String {
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) = units.into_iter().find(|&(unit, _)| value.abs() >= 0.9995 * unit).unwrap_or((1.0, ""));
    let rounded: f64 = format!("{:.*e}", digits - 1, value / unit).parse().unwrap_or(value);
    if rounded.abs() < 1e-12 { "0".to_owned() } else { format!("{rounded}{suffix}") }
}
