//! A study: several experiments, each of its own problem, with their speed-ups drawn together.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::Result;
use crate::input::{parse_toml, read_text};
use crate::report::{Chart, Page, Series, Table, exact, number};
use crate::run::config::CONFIG_LIMIT_MIB;
use crate::run::folder::{Folder, REPORT};

pub(super) const SPEEDUPS: &str = "speedups.csv";

/// The measures of a study, each with its chart's title.
pub(super) const MEASURES: [(&str, &str); 3] = [
    ("span_speedup_to_quality", "In steps of the slowest worker (counted)"),
    ("projected_fast_speedup_to_quality", "Projected: 10 Gbit/s, 20 µs"),
    ("projected_paper_speedup_to_quality", "Projected: 1 Gbit/s, 50 µs"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Study {
    title: Option<String>,
    /// Relative to the study's file.
    pub experiments: Vec<PathBuf>,
}

/// One learner's speed-ups with some number of workers.
pub(super) struct Point {
    pub learner: String,
    pub workers: usize,
    /// For each of [`MEASURES`], the median over the seeds. NaN unless all of them reached the quality.
    pub medians: [f64; 3],
}

impl Study {
    /// `None` if the file is one experiment.
    pub fn read(file: &Path) -> Result<Option<Self>> {
        let text = read_text(file, CONFIG_LIMIT_MIB)?;
        if !parse_toml::<toml::Table>(&text, file)?.contains_key("experiments") {
            return Ok(None);
        }
        let mut study: Self = parse_toml(&text, file)?;
        study.experiments.iter_mut().for_each(|part| *part = file.with_file_name(&*part));
        Ok(Some(study))
    }

    /// Writes the table, the figure and a page of both, and returns the table for people.
    pub fn write(&self, folder: &Folder, points: &[Point]) -> Result<Table> {
        let table = |show: fn(f64) -> String| {
            let row = |point: &Point| {
                [point.learner.clone(), point.workers.to_string()].into_iter().chain(point.medians.map(show)).collect()
            };
            Table::new(["learner", "workers"].into_iter().chain(MEASURES.map(|(name, _)| name)), points.iter().map(row))
        };
        let chart = |(measure, (_, title)): (usize, (&str, &str))| {
            let line = |points: &[Point]| {
                let further = points.iter().filter(|point| point.workers > 1);
                let further = further.map(|point| (point.workers as f64, point.medians[measure], 0.0));
                Series::new(&points[0].learner, [(1.0, 1.0, 0.0)].into_iter().chain(further))
            };
            Chart::new(title, "workers", points.chunk_by(|a, b| a.learner == b.learner).map(line).collect()).log_x(2.0)
        };
        let charts: Vec<Chart> = MEASURES.into_iter().enumerate().map(chart).collect();
        let for_people = table(|median| if median.is_nan() { "not reached".to_owned() } else { number(median) });
        let page = Page::new(self.title.as_deref().unwrap_or("Speed-up to quality"))
            .text("How many times sooner than one worker each learner reaches its quality, as medians over the seeds.")
            .text("The projections are for a rank and a core for each worker. They are not measurements.")
            .charts("Speed-up to quality", &charts)
            .table("Medians", &for_people);
        folder.write(SPEEDUPS, table(exact).to_csv())?;
        folder.write(super::output::FIGURE, Chart::svg(&charts, 3, 420))?;
        folder.write(REPORT, page.into_html())?;
        Ok(for_people)
    }
}
