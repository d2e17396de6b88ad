//! An experiment's CSV files and report.

use super::analysis::{FIXED_WORK, Group, Run, group_axes, groups, holds_quality, over_seeds, voided};
use super::design::Design;
use crate::Result;
use crate::report::{Chart, Page, Picture, Series, Table, exact, number};
use crate::run::folder::{Folder, REPORT};
use crate::run::keys::{SEED, WORKERS};
use crate::run::{Metric, Metrics};

pub(super) const RUNS: &str = "runs.csv";
pub(super) const SUMMARY: &str = "summary.csv";
pub(super) const CURVES: &str = "curves.csv";
pub(super) const FIGURE: &str = "figure.svg";

const MEASURED: &[&str] =
    &["seconds", "speedup", "efficiency", "seconds_to_quality", "speedup_to_quality", "efficiency_to_quality"];
const PROJECTED: &[&str] = &[
    "projected_seconds",
    "projected_speedup",
    "projected_efficiency",
    "projected_speedup_to_quality",
    "projected_efficiency_to_quality",
    "projected_fast_speedup_to_quality",
    "projected_paper_speedup_to_quality",
];
const SHARES: &[&str] = &["learning_share", "waiting_share", "exchange_share", "merging_share", "eval_seconds"];
const COUNTED: &[&str] =
    &["steps", "span_steps", "span_steps_to_quality", "span_speedup_to_quality", "exchanges", "link_bytes"];
const LIMITS: &[&str] =
    &["projected_worker_share", "projected_merging_share", "projected_latency_share", "projected_transfer_share"];

/// `rivals` has each rival's metrics for each run, or nothing. Returns the main results.
pub(super) fn write(
    folder: &Folder,
    design: &Design,
    runs: &[Run],
    rivals: &[Vec<Metrics>],
    mut draw: impl FnMut(&Run) -> Result<Option<Picture>>,
) -> Result<Table> {
    let view = View { design, axes: group_axes(design), groups: groups(design, runs) };
    folder.write(RUNS, runs_table(design, runs).to_csv())?;
    folder.write(CURVES, curves_table(design, runs).to_csv())?;
    folder.write(SUMMARY, view.summary_table().to_csv())?;

    let quality: Vec<&str> = runs[0].own.summary.metrics.0.iter().map(|metric| metric.name.as_str()).collect();
    let judged: Vec<&str> = design.quality.iter().map(|(name, _)| *name).collect();
    let mut page =
        Page::new(&design.title).text(&format!("Means with 95% intervals over {} seeds.", view.groups[0].runs.len()));
    let charts = view.charts(&judged);
    folder.write(FIGURE, Chart::svg(&charts, 2, 500))?;
    page = page.charts("Overview", &charts).table("Quality", &view.table(&quality));
    if !rivals.is_empty() {
        page = page.table("Heuristics on the same episodes", &view.rivals_table(rivals));
    }
    for (number, group) in (1..).zip(&view.groups) {
        if let Some(picture) = draw(&group.runs[0])? {
            folder.write(&format!("{number}-{}", design.kind.files[0]), &picture.bytes)?;
            let place: Vec<String> = view.place(group).iter().map(|(axis, value)| format!("{axis} {value}")).collect();
            page = page.picture(&Picture { title: format!("{}: {}", picture.title, place.join(", ")), ..picture });
        }
    }
    let tolerance = (1e4 * design.tolerance).round() / 100.0;
    let good_enough = design.target.map_or_else(
        || format!("is within {tolerance}% of the sequential run's last"),
        |target| format!("has {} {target}", judged[0]),
    );
    let network = design.network;
    let page = page
        .table("Counted: the same on every layout", &view.table(COUNTED))
        .table("Measured time", &view.table(MEASURED))
        .text(&format!(
            "Speed-ups are against the baseline, with one worker. They are given only where every worker had a core, and for fixed work only where both \
             used up the same budget and {} stay within {tolerance}% of the sequential run's. Time to quality ends at the first point of the learning curve that {good_enough}.",
            judged.join(" and ")
        ))
        .table("Where the measured time went", &view.table(SHARES))
        .table("Projection: not measured", &view.table(PROJECTED))
        .text(&format!(
            "For one rank and one core a worker, on {} Gbit/s with {} µs latency: the slowest worker between each two exchanges, plus the messages, and for time to quality the evaluations. The fast network has 10 Gbit/s and 20 µs, and the paper's 1 Gbit/s and 50 µs.",
            network.gigabits,
            number((network.latency_seconds * 1e9).round() / 1e3)
        ))
        .table("What limits the projection", &view.table(LIMITS))
        .config(&design.text);
    folder.write(REPORT, page.into_html())?;
    Ok(view
        .table(&[&judged[..], &["seconds", "speedup", "projected_speedup", "projected_speedup_to_quality"]].concat()))
}

/// The columns that say which run a row is of: the axes, and what the axes leave out.
fn identity(design: &Design, run: &Run) -> Vec<(String, String)> {
    let summary = &run.own.summary;
    let resolved = [
        ("algo", summary.algo.clone()),
        (WORKERS.name, summary.workers.to_string()),
        (SEED.name, summary.seed.to_string()),
    ];
    let resolved = resolved
        .into_iter()
        .filter(|(name, _)| design.axes.iter().all(|axis| axis != name))
        .map(|(name, value)| (name.to_owned(), value));
    design.axes.iter().cloned().zip(run.cell.place.iter().cloned()).chain(resolved).collect()
}

fn with_means(mut row: Vec<(String, String)>, metrics: &Metrics) -> Vec<(String, String)> {
    row.extend(metrics.0.iter().map(|metric| (metric.name.clone(), exact(metric.mean))));
    row
}

fn runs_table(design: &Design, runs: &[Run]) -> Table {
    Table::of_records(runs.iter().map(|run| {
        let summary = &run.own.summary;
        let holds = run.baseline.map(|baseline| holds_quality(design, &summary.metrics, &baseline.summary.metrics));
        let facts = [
            ("ranks", summary.ranks.to_string()),
            ("threads", summary.threads.to_string()),
            ("had_cores", run.own.had_cores.to_string()),
            ("holds_quality", holds.map_or_else(String::new, |holds| holds.to_string())),
            ("model_digest", summary.model_digest.clone()),
            ("run", format!("{}/{}", super::CELLS, run.own.folder.file_name().unwrap_or_default().display())),
        ];
        with_means(
            [identity(design, run), facts.map(|(name, value)| (name.to_owned(), value)).into()].concat(),
            &voided(run.measures(design), |name| holds == Some(false) && FIXED_WORK.contains(&name)),
        )
    }))
}

fn curves_table(design: &Design, runs: &[Run]) -> Table {
    Table::of_records(runs.iter().flat_map(|run| {
        run.own.summary.curve.iter().map(|point| {
            let progress = [
                ("steps", point.totals.work.steps as f64),
                ("episodes", point.totals.work.episodes as f64),
                ("seconds", if run.own.has_times { point.totals.seconds } else { f64::NAN }),
                ("span_steps", point.totals.span_steps as f64),
            ];
            with_means(
                [identity(design, run), progress.map(|(name, value)| (name.to_owned(), exact(value))).into()].concat(),
                &point.metrics,
            )
        })
    }))
}

/// The results as means over seeds.
struct View<'a> {
    design: &'a Design,
    /// All axes but the seed.
    axes: &'a [String],
    groups: Vec<Group<'a>>,
}

impl View<'_> {
    fn place(&self, group: &Group) -> Vec<(String, String)> {
        self.axes.iter().cloned().zip(group.place.iter().cloned()).collect()
    }

    fn summary_table(&self) -> Table {
        let row = |group: &Group, metric: &Metric| {
            let values = [
                ("measure", metric.name.clone()),
                ("mean", exact(metric.mean)),
                ("margin", metric.margin.map_or_else(String::new, exact)),
                ("seeds", group.runs.len().to_string()),
                ("median", exact(group.median(&metric.name))),
            ];
            [self.place(group), values.map(|(name, value)| (name.to_owned(), value)).into()].concat()
        };
        Table::of_records(
            self.groups.iter().flat_map(|group| group.measures.0.iter().map(move |metric| row(group, metric))),
        )
    }

    /// A row for each group, without the columns that apply to none.
    fn table(&self, columns: &[&str]) -> Table {
        let find = |group: &Group, name: &str| group.measures.0.iter().find(|metric| metric.name == name).cloned();
        let is_used = |name: &&&str| {
            self.groups.iter().any(|group| find(group, name).is_some_and(|metric| !metric.mean.is_nan()))
        };
        let row = |group: &Group| {
            let text = |name: &str| match find(group, name) {
                _ if !group.holds_quality && FIXED_WORK.contains(&name) => "quality lost".to_owned(),
                _ if name.ends_with("to_quality") && group.measures.mean("reached") < Some(1.0) => {
                    "not reached".to_owned()
                }
                metric => metric.map_or_else(String::new, |metric| metric.to_string()),
            };
            self.place(group)
                .into_iter()
                .chain(columns.iter().filter(is_used).map(|&name| (name.to_owned(), text(name))))
                .collect()
        };
        Table::of_records(self.groups.iter().map(row))
    }

    fn rivals_table(&self, rivals: &[Vec<Metrics>]) -> Table {
        let is_problem = |axis: &str| self.design.kind.problem_keys.iter().any(|key| key.name == axis);
        let mut rows: Vec<Vec<(String, String)>> = Vec::new();
        for (group, rivals) in self.groups.iter().zip(rivals.chunks(self.groups[0].runs.len())) {
            for (index, name) in self.design.rivals.iter().enumerate() {
                let mut row: Vec<_> = self.place(group).into_iter().filter(|(axis, _)| is_problem(axis)).collect();
                row.push(("policy".to_owned(), name.clone()));
                row.extend(
                    over_seeds(rivals.iter().map(|metrics| &metrics[index]))
                        .0
                        .iter()
                        .map(|metric| (metric.name.clone(), metric.to_string())),
                );
                if !rows.contains(&row) {
                    rows.push(row);
                }
            }
        }
        Table::of_records(rows)
    }

    fn learning_curves(&self, name: &str) -> Chart {
        let curve = |group: &Group| {
            let points = group.runs[0].own.summary.curve.iter();
            let points =
                points.filter_map(|point| Some((point.totals.work.steps as f64, point.metrics.mean(name)?, 0.0)));
            Series::new(&group.place.join(", "), points)
        };
        Chart::new(name, "steps", self.groups.iter().map(curve).collect()).log_x(10.0)
    }

    /// Measures against the last numeric axis, a line for each value of the others. Without such an
    /// axis, the first seed's learning curves.
    fn charts(&self, judged: &[&str]) -> Vec<Chart> {
        let is_numeric =
            |axis: &usize| self.groups.iter().all(|group| group.place[*axis].parse::<f64>().is_ok_and(|x| x > 0.0));
        let Some(x_axis) = (0..self.axes.len()).rfind(is_numeric) else {
            return judged
                .iter()
                .copied()
                .chain(self.design.curves.iter().map(String::as_str))
                .map(|name| self.learning_curves(name))
                .collect();
        };
        let line_of = |group: &Group| {
            let others = self.place(group).into_iter().enumerate().filter(|&(axis, _)| axis != x_axis);
            others
                .map(|(_, (axis, value))| if value.parse::<f64>().is_ok() { format!("{axis} {value}") } else { value })
                .collect::<Vec<_>>()
                .join(", ")
        };
        let mut lines: Vec<String> = Vec::new();
        self.groups.iter().map(line_of).for_each(|line| {
            if !lines.contains(&line) {
                lines.push(line)
            }
        });
        let chart = |name: &str| {
            let point = |group: &Group| {
                let metric = group.measures.0.iter().find(|metric| metric.name == name)?;
                Some((group.place[x_axis].parse().ok()?, metric.mean, metric.margin.unwrap_or(0.0)))
            };
            let series = |line: &String| {
                Series::new(line, self.groups.iter().filter(|group| line_of(group) == *line).filter_map(point))
            };
            Chart::new(name, &self.axes[x_axis], lines.iter().map(series).collect()).log_x(2.0)
        };
        let timed: &[&str] = match self.groups[0].baseline {
            Some(_) => {
                &["projected_seconds", "projected_speedup", "projected_speedup_to_quality", "seconds_to_quality"]
            }
            None => &[],
        };
        judged
            .iter()
            .chain(timed)
            .filter(|name| self.groups.iter().any(|group| group.measures.mean(name).is_some_and(f64::is_finite)))
            .map(|name| chart(name))
            .collect()
    }
}
