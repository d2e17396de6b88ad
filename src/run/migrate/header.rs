//! The first block of a checkpoint. Format 1 counted neither spans, exchanges nor evaluation.

use serde::Deserialize;

use super::decode;
use crate::Result;
use crate::engine::{Totals, Work, tree_levels};
use crate::run::checkpoint::Header;
use crate::run::curve::Allowance;
use crate::run::summary::CurvePoint;
use crate::run::{Metric, Metrics, Stop};

#[derive(Deserialize)]
struct Header1 {
    config: String,
    inputs: Vec<u64>,
    totals: Totals1,
    curve: Vec<(Totals1, Vec<Metric1>)>,
    settled: Option<Stop>,
}

#[derive(Deserialize)]
struct Metric1 {
    name: String,
    mean: f64,
    margin: Option<f64>,
}

#[derive(Deserialize)]
struct Totals1 {
    rounds: u64,
    steps: u64,
    episodes: u64,
    bytes_up: u64,
    bytes_down: u64,
    seconds: f64,
    learning_seconds: f64,
    exchange_seconds: f64,
    merging_seconds: f64,
    slowest_worker_cpu_seconds: f64,
    merging_cpu_seconds: f64,
}

/// Reads a header of any format.
pub(in crate::run) fn header(format: u32, block: &[u8]) -> Result<Header> {
    if format > 1 {
        return decode(block);
    }
    let Header1 { config, inputs, totals, curve, settled } = decode(block)?;
    let workers = config.parse::<toml::Table>().ok().and_then(|config| config.get("workers")?.as_integer());
    let workers = workers.unwrap_or(1).clamp(1, 4096) as u64;
    let metric = |Metric1 { name, mean, margin }| Metric { name, mean, margin };
    let point = |(totals, metrics): (Totals1, Vec<Metric1>)| CurvePoint {
        totals: totals.with_estimates(workers),
        metrics: Metrics(metrics.into_iter().map(metric).collect()),
    };
    Ok(Header {
        config,
        inputs,
        allowance: Allowance::after(totals.rounds),
        totals: totals.with_estimates(workers),
        curve: curve.into_iter().map(point).collect(),
        settled,
        diagnostics: Default::default(),
    })
}

impl Totals1 {
    /// Every round was one exchange through the master. The workers are taken to have done equal shares.
    fn with_estimates(self, workers: u64) -> Totals {
        let levels = tree_levels(workers as usize);
        Totals {
            rounds: self.rounds,
            work: Work { steps: self.steps, episodes: self.episodes },
            bytes_up: self.bytes_up,
            bytes_down: self.bytes_down,
            seconds: self.seconds,
            learning_seconds: self.learning_seconds,
            exchange_seconds: self.exchange_seconds,
            merging_seconds: self.merging_seconds,
            slowest_worker_cpu_seconds: self.slowest_worker_cpu_seconds,
            merging_cpu_seconds: self.merging_cpu_seconds,
            span_steps: self.steps.div_ceil(workers),
            exchanges: self.rounds,
            link_bytes: (self.bytes_up / workers * (workers - 1)).saturating_add(self.bytes_down / workers * levels),
            hops: if workers > 1 { self.rounds.saturating_mul(3 + 2 * levels) } else { 0 },
            ..Totals::default()
        }
    }
}
