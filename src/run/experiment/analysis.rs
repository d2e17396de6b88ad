//! Turns finished runs into measures: speed-ups, shares of time, and quality.

use super::Finished;
use super::design::{Cell, Design};
use crate::engine::Totals;
use crate::run::summary::CurvePoint;
use crate::run::{Metric, Metrics};

/// Quality may be this much worse than the baseline's.
const TOLERANCE: f64 = 0.05;

/// The measures that a loss of quality voids.
pub(super) const FIXED_WORK: [&str; 4] = ["speedup", "efficiency", "projected_speedup", "projected_efficiency"];

pub(super) struct Run<'a> {
    pub cell: &'a Cell,
    pub own: &'a Finished,
    pub baseline: Option<&'a Finished>,
}

/// Whether `metrics` are within the tolerance of `reference` in every measure of quality.
pub(super) fn holds_quality(design: &Design, metrics: &Metrics, reference: &Metrics) -> bool {
    design.quality.iter().all(|&(name, more_is_better)| {
        let (own, reference) = (metrics.mean(name).unwrap_or(f64::NAN), reference.mean(name).unwrap_or(f64::NAN));
        reference.is_nan()
            || if more_is_better { own >= (1.0 - TOLERANCE) * reference } else { own <= (1.0 + TOLERANCE) * reference }
    })
}

impl Run<'_> {
    /// Where `run`'s learning curve is first good enough.
    fn reached<'f>(&self, design: &Design, run: &'f Finished) -> Option<&'f Totals> {
        let reference = &self.baseline.unwrap_or(self.own).summary.curve.last()?.metrics;
        let (name, more_is_better) = design.quality[0];
        let is_good = |point: &&CurvePoint| match (design.target, point.metrics.mean(name)) {
            (Some(target), Some(value)) => {
                if more_is_better {
                    value >= target
                } else {
                    value <= target
                }
            }
            _ => holds_quality(design, &point.metrics, reference),
        };
        run.summary.curve.iter().find(is_good).map(|point| &point.totals)
    }

    /// Every measure of the run. NaN stands for one that does not apply.
    pub fn measures(&self, design: &Design) -> Metrics {
        let (summary, totals) = (&self.own.summary, &self.own.summary.totals);
        let (workers, projection) = (summary.workers as f64, design.network.project(totals));
        let wall = |totals: Option<&Totals>| totals.map_or(f64::NAN, |totals| totals.seconds);
        let projected =
            |totals: Option<&Totals>| totals.map_or(f64::NAN, |totals| design.network.project(totals).seconds());
        let measured = |speedup: f64| if self.own.had_cores { speedup } else { f64::NAN };

        let same_work = self.baseline.filter(|baseline| {
            [baseline, self.own]
                .iter()
                .all(|run| run.budget == self.own.budget && run.summary.totals.work.reaches(run.budget))
        });
        let same_work = same_work.map(|baseline| &baseline.summary.totals);
        let (reached, baseline_reached) =
            (self.reached(design, self.own), self.baseline.and_then(|baseline| self.reached(design, baseline)));
        let speedup = measured(wall(same_work) / totals.seconds);
        let speedup_to_quality = measured(wall(baseline_reached) / wall(reached));
        let projected_speedup = projected(same_work) / projection.seconds();
        let projected_speedup_to_quality = projected(baseline_reached) / projected(reached);
        let measures = [
            ("rounds", totals.rounds as f64),
            ("episodes", totals.work.episodes as f64),
            ("steps", totals.work.steps as f64),
            ("seconds", totals.seconds),
            ("speedup", speedup),
            ("efficiency", speedup / workers),
            ("reached", f64::from(reached.is_some())),
            ("seconds_to_quality", wall(reached)),
            ("speedup_to_quality", speedup_to_quality),
            ("efficiency_to_quality", speedup_to_quality / workers),
            ("learning_share", totals.learning_seconds / totals.seconds),
            ("waiting_share", totals.waiting_seconds() / totals.seconds),
            ("exchange_share", totals.exchange_seconds / totals.seconds),
            ("merging_share", totals.merging_seconds / totals.seconds),
            ("bytes_up", totals.bytes_up as f64),
            ("bytes_down", totals.bytes_down as f64),
            ("projected_seconds", projection.seconds()),
            ("projected_speedup", projected_speedup),
            ("projected_efficiency", projected_speedup / workers),
            ("projected_speedup_to_quality", projected_speedup_to_quality),
            ("projected_efficiency_to_quality", projected_speedup_to_quality / workers),
            ("projected_worker_share", projection.workers / projection.seconds()),
            ("projected_merging_share", projection.merging / projection.seconds()),
            ("projected_latency_share", projection.latency / projection.seconds()),
            ("projected_transfer_share", projection.transfer / projection.seconds()),
        ];
        Metrics(
            summary.metrics.0.iter().cloned().chain(measures.map(|(name, value)| Metric::exact(name, value))).collect(),
        )
    }
}

pub(super) fn voided(metrics: Metrics, is_void: impl Fn(&str) -> bool) -> Metrics {
    Metrics(
        metrics
            .0
            .into_iter()
            .map(|metric| if is_void(&metric.name) { Metric::exact(&metric.name, f64::NAN) } else { metric })
            .collect(),
    )
}

/// Each metric's mean and interval over several seeds' results.
pub(super) fn over_seeds<'a>(seeds: impl Iterator<Item = &'a Metrics> + Clone) -> Metrics {
    let names = seeds.clone().take(1).flat_map(|metrics| &metrics.0).map(|metric| &metric.name);
    Metrics(
        names.map(|name| Metric::of_samples(name, seeds.clone().filter_map(|metrics| metrics.mean(name)))).collect(),
    )
}

/// The runs that differ in their seed alone.
pub(super) struct Group<'a> {
    /// Their values on the other axes.
    pub place: &'a [String],
    pub runs: &'a [Run<'a>],
    pub measures: Metrics,
    pub baseline: Option<Metrics>,
    pub holds_quality: bool,
}

pub(super) fn groups<'a>(design: &Design, runs: &'a [Run], axes: usize) -> Vec<Group<'a>> {
    let group = |runs: &'a [Run]| {
        let each: Vec<Metrics> = runs.iter().map(|run| run.measures(design)).collect();
        let measures = over_seeds(each.iter());
        let baseline =
            runs[0].baseline.map(|_| over_seeds(runs.iter().filter_map(|run| Some(&run.baseline?.summary.metrics))));
        let holds_quality = baseline.as_ref().is_none_or(|baseline| holds_quality(design, &measures, baseline));
        // A mean over only the seeds that got there would flatter.
        let all_reached = measures.mean("reached") == Some(1.0);
        let measures = voided(measures, |name| {
            (!holds_quality && FIXED_WORK.contains(&name)) || (!all_reached && name.ends_with("to_quality"))
        });
        Group { place: &runs[0].cell.place[..axes], runs, measures, baseline, holds_quality }
    };
    runs.chunk_by(|a, b| a.cell.place[..axes] == b.cell.place[..axes]).map(group).collect()
}
