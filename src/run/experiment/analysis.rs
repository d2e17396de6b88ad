//! Turns finished runs into measures: speed-ups, shares of time, and quality.

use super::cell::Finished;
use super::design::{Cell, Design};
use super::study::{self, Point};
use crate::engine::{Network, Totals};
use crate::run::keys::{SEED, WORKERS};
use crate::run::summary::CurvePoint;
use crate::run::{Metric, Metrics};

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
        let slack = design.tolerance * reference.abs();
        reference.is_nan() || if more_is_better { own >= reference - slack } else { own <= reference + slack }
    })
}

impl Run<'_> {
    /// What `run` had done and cost where its learning curve is first good enough.
    fn reached(&self, design: &Design, run: &Finished) -> Option<Totals> {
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
        let totals = run.summary.curve.iter().find(is_good)?.totals;
        Some(if run.has_dense_curve { Totals { evaluation: Default::default(), ..totals } } else { totals })
    }

    /// Every measure of the run. NaN stands for one that does not apply.
    pub fn measures(&self, design: &Design) -> Metrics {
        let (summary, workers) = (&self.own.summary, self.own.summary.workers as f64);
        // Fixed work is the rounds alone. Time to quality includes the evaluations that it takes to see it.
        let rounds_of = |run: &Finished| Totals { evaluation: Default::default(), ..run.summary.totals };
        let totals = rounds_of(self.own);
        let projection = design.network.project(&totals);
        let used_up_the_budget =
            |run: &Finished| run.budget == self.own.budget && run.summary.totals.work.reaches(run.budget);
        let same_work = self.baseline.filter(|baseline| used_up_the_budget(baseline) && used_up_the_budget(self.own));
        let same_work = same_work.map(rounds_of);
        let reached = self.reached(design, self.own);
        let baseline_reached = self.baseline.and_then(|baseline| self.reached(design, baseline));

        let wall =
            |totals: Option<Totals>| totals.map_or(f64::NAN, |totals| totals.seconds + totals.evaluation.seconds);
        let span = |totals: Option<Totals>| totals.map_or(f64::NAN, |totals| totals.span_steps as f64);
        let projected = |network: Network, totals: Option<Totals>| {
            totals.map_or(f64::NAN, |totals| network.project(&totals).seconds())
        };
        let projected_to_quality = |network| projected(network, baseline_reached) / projected(network, reached);
        let measured = |speedup: f64| if self.own.had_cores && design.is_timed { speedup } else { f64::NAN };
        let speedup = measured(wall(same_work) / totals.seconds);
        let speedup_to_quality = measured(wall(baseline_reached) / wall(reached));
        let projected_speedup = projected(design.network, same_work) / projection.seconds();
        let projected_speedup_to_quality = projected_to_quality(design.network);
        let counts = [
            ("rounds", totals.rounds as f64),
            ("episodes", totals.work.episodes as f64),
            ("steps", totals.work.steps as f64),
            ("span_steps", totals.span_steps as f64),
            ("exchanges", totals.exchanges as f64),
            ("bytes_up", totals.bytes_up as f64),
            ("bytes_down", totals.bytes_down as f64),
            ("link_bytes", totals.link_bytes as f64),
            ("reached", f64::from(reached.is_some())),
            ("span_steps_to_quality", span(reached)),
            ("span_speedup_to_quality", span(baseline_reached) / span(reached)),
        ];
        let times = [
            ("seconds", totals.seconds),
            ("speedup", speedup),
            ("efficiency", speedup / workers),
            ("seconds_to_quality", wall(reached)),
            ("speedup_to_quality", speedup_to_quality),
            ("efficiency_to_quality", speedup_to_quality / workers),
            ("learning_share", totals.learning_seconds / totals.seconds),
            ("waiting_share", totals.waiting_seconds() / totals.seconds),
            ("exchange_share", totals.exchange_seconds / totals.seconds),
            ("merging_share", totals.merging_seconds / totals.seconds),
            ("eval_seconds", summary.totals.evaluation.seconds),
            ("projected_seconds", projection.seconds()),
            ("projected_speedup", projected_speedup),
            ("projected_efficiency", projected_speedup / workers),
            ("projected_speedup_to_quality", projected_speedup_to_quality),
            ("projected_efficiency_to_quality", projected_speedup_to_quality / workers),
            ("projected_fast_seconds_to_quality", projected(Network::FAST, reached)),
            ("projected_fast_speedup_to_quality", projected_to_quality(Network::FAST)),
            ("projected_paper_seconds_to_quality", projected(Network::PAPER, reached)),
            ("projected_paper_speedup_to_quality", projected_to_quality(Network::PAPER)),
            ("projected_worker_share", projection.workers / projection.seconds()),
            ("projected_merging_share", projection.merging / projection.seconds()),
            ("projected_latency_share", projection.latency / projection.seconds()),
            ("projected_transfer_share", projection.transfer / projection.seconds()),
        ];
        let has_times = self.own.has_times && self.baseline.is_none_or(|baseline| baseline.has_times);
        let times = times.map(|(name, value)| (name, if has_times { value } else { f64::NAN }));
        let measures = counts.into_iter().chain(times).map(|(name, value)| Metric::exact(name, value));
        Metrics(summary.metrics.0.iter().cloned().chain(measures).collect())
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
    /// Of each run.
    each: Vec<Metrics>,
    pub baseline: Option<Metrics>,
    pub holds_quality: bool,
}

impl Group<'_> {
    /// A measure's median over the seeds, or NaN if its mean is void.
    pub fn median(&self, name: &str) -> f64 {
        let mut values: Vec<f64> =
            self.each.iter().filter_map(|run| run.mean(name)).filter(|value| !value.is_nan()).collect();
        values.sort_by(f64::total_cmp);
        match self.measures.mean(name) {
            Some(mean) if !mean.is_nan() => values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]),
            _ => f64::NAN,
        }
    }
}

/// The axes that tell groups apart: all but the seed.
pub(super) fn group_axes(design: &Design) -> &[String] {
    &design.axes[..design.axes.iter().take_while(|axis| *axis != SEED.name).count()]
}

/// An experiment's part of a study. A line is named by the title, and by its place on the other axes than the workers.
pub(super) fn study_points(design: &Design, runs: &[Run]) -> Vec<Point> {
    let point = |group: &Group| {
        let place = group_axes(design).iter().zip(group.place).filter(|(axis, _)| *axis != WORKERS.name);
        let words = [design.title.as_str()].into_iter().chain(place.map(|(_, value)| value.as_str()));
        Point {
            learner: Vec::from_iter(words).join(", "),
            workers: group.runs[0].own.summary.workers,
            medians: study::MEASURES.map(|(name, _)| group.median(name)),
        }
    };
    let mut points: Vec<Point> = groups(design, runs).iter().map(point).collect();
    points.sort_by(|a, b| (&a.learner, a.workers).cmp(&(&b.learner, b.workers)));
    points
}

pub(super) fn groups<'a>(design: &Design, runs: &'a [Run]) -> Vec<Group<'a>> {
    let axes = group_axes(design).len();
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
        Group { place: &runs[0].cell.place[..axes], runs, measures, each, baseline, holds_quality }
    };
    runs.chunk_by(|a, b| a.cell.place[..axes] == b.cell.place[..axes]).map(group).collect()
}
