//! The load on a grid over time, for each of several policies.

use super::{Chart, Picture, Series};
use crate::env::jobs::Snapshot;

/// An episode is drawn as means over this many equal stretches.
const STRETCHES: usize = 144;
const MEASURES: [&str; 4] =
    ["Mean load", "Standard deviation of loads", "Share of resources overloaded", "Jobs' worth of progress being lost"];

/// One policy's episode, in constant memory.
pub(crate) struct LoadHistory {
    name: String,
    report_every: f64,
    stretch_seconds: f64,
    /// For each stretch: the seconds covered, and each measure's integral over them.
    stretches: Vec<(f64, [f64; MEASURES.len()])>,
}

impl LoadHistory {
    pub fn new(name: &str, report_every: f64) -> Self {
        Self {
            name: name.to_owned(),
            report_every,
            stretch_seconds: 1.0,
            stretches: vec![Default::default(); STRETCHES],
        }
    }

    pub fn add(&mut self, &Snapshot { simulation, report }: &Snapshot) {
        let loads = simulation.view().present().map(|(_, seen)| seen.load(seen.reported));
        let mean = |part: fn(f64) -> f64| loads.clone().map(part).sum::<f64>() / loads.clone().count().max(1) as f64;
        let measures = [
            mean(|load| load.min(1.0)),
            report.load_variance.sqrt(),
            mean(|load| f64::from(load > 1.0)),
            report.jobs_held_up,
        ];
        self.stretch_seconds = simulation.seconds().max(self.report_every) / STRETCHES as f64;
        let (end, width) = (simulation.now(), self.stretch_seconds);
        let start = end - report.periods as f64 * self.report_every;
        for (index, (seconds, sums)) in
            self.stretches.iter_mut().enumerate().take((end / width) as usize + 1).skip((start / width) as usize)
        {
            let overlap = (end.min((index + 1) as f64 * width) - start.max(index as f64 * width)).max(0.0);
            *seconds += overlap;
            sums.iter_mut().zip(measures).for_each(|(sum, measure)| *sum += overlap * measure);
        }
    }
}

pub(crate) fn load_picture(histories: &[LoadHistory]) -> Picture {
    let is_long = histories.iter().any(|history| history.stretch_seconds * STRETCHES as f64 > 4.0 * 86_400.0);
    let (unit, unit_seconds) = if is_long { ("days", 86_400.0) } else { ("hours", 3600.0) };
    let chart = |(measure, title): (usize, &str)| {
        let series = |history: &LoadHistory| {
            let time = |index: usize| (index as f64 + 0.5) * history.stretch_seconds / unit_seconds;
            let points = history
                .stretches
                .iter()
                .enumerate()
                .map(|(index, (seconds, sums))| (time(index), sums[measure] / seconds, 0.0));
            Series::new(&history.name, points)
        };
        Chart::new(title, unit, histories.iter().map(series).collect())
    };
    let charts: Vec<Chart> = MEASURES.into_iter().enumerate().map(chart).collect();
    let caption = "The first evaluation episode. Loads are those of the resources present, capped at 1. Progress is lost in the queue and on overloaded resources.";
    Picture::svg("Load over time", caption, Chart::svg(&charts, 2, 500))
}
