//! What a learner reports of its own progress, and `metrics.csv`, which holds that beside the learning curve.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::summary::CurvePoint;
use crate::engine::Work;
use crate::report::{Chart, Series, Table, exact};

/// They cost no evaluation, so they have rows where the learning curve can afford no point.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Diagnostics {
    names: Vec<String>,
    rows: Vec<Row>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Row {
    round: u64,
    work: Work,
    values: Vec<f64>,
}

impl Diagnostics {
    /// Adds a row, unless there are no figures or this round has one.
    pub fn record(&mut self, round: u64, work: Work, figures: Vec<(&str, f64)>) {
        if !figures.is_empty() && self.rows.last().is_none_or(|last| last.round < round) {
            self.names = figures.iter().map(|(name, _)| (*name).to_owned()).collect();
            self.rows.push(Row { round, work, values: figures.into_iter().map(|(_, value)| value).collect() });
        }
    }

    pub fn charts(&self) -> Vec<Chart> {
        let chart = |(column, name): (usize, &String)| {
            let points =
                self.rows.iter().filter_map(|row| Some((row.work.steps as f64, *row.values.get(column)?, 0.0)));
            Chart::new(name, "steps", vec![Series::new("", points)])
        };
        self.names.iter().enumerate().map(chart).collect()
    }

    /// A row for each round that has a point of the `curve` or diagnostics. What a round lacks is `nan`, which
    /// programs read as a number. Times are left out, so that the file is the same on every layout.
    pub fn table(&self, curve: &[CurvePoint]) -> Table {
        let metrics = curve.iter().take(1).flat_map(|point| &point.metrics.0).map(|metric| metric.name.as_str());
        let first_diagnostic = 2 + metrics.clone().count();
        let mut rows: BTreeMap<u64, Vec<String>> = BTreeMap::new();
        let mut fill = |round: u64, work: Work, first: usize, values: Vec<String>| {
            let row = rows.entry(round).or_insert_with(|| vec!["nan".to_owned(); first_diagnostic + self.names.len()]);
            row[0] = work.steps.to_string();
            row[1] = work.episodes.to_string();
            row[first..].iter_mut().zip(values).for_each(|(cell, value)| *cell = value);
        };
        for CurvePoint { totals, metrics } in curve {
            fill(totals.rounds, totals.work, 2, metrics.0.iter().map(|metric| exact(metric.mean)).collect());
        }
        for Row { round, work, values } in &self.rows {
            let cell = |&value: &f64| if value.is_finite() { (value as f32).to_string() } else { "nan".to_owned() };
            fill(*round, *work, first_diagnostic, values.iter().map(cell).collect());
        }
        let header = ["steps", "episodes"].into_iter().chain(metrics).chain(self.names.iter().map(String::as_str));
        Table::new(header, rows.into_values())
    }
}
