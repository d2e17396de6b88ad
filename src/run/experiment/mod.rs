//! `dividend experiment`: a grid of runs, each kept as it finishes, and a report on all of them.

mod analysis;
mod design;
mod output;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::checkpoint::{self, Reader};
use super::driver::Home;
use super::folder::{CHECKPOINT, Folder, REPORT};
use super::plan::Plan;
use super::problem::Policy;
use super::{Config, Driver, Event, Metrics, Stop, Summary};
use crate::engine::{Weights, Work};
use crate::input::Inputs;
use crate::report::{Picture, Table};
use crate::{Error, Result};
use design::Design;

const CELLS: &str = "cells";

/// How to run an experiment file.
#[derive(Debug, Default)]
pub struct ExperimentOptions {
    /// Applies the file's `[quick]` table.
    pub quick: bool,
    /// Where results go, instead of `results/` and the file's name.
    pub out: Option<PathBuf>,
    /// Names and values of settings, which override the file's.
    pub settings: Vec<(String, String)>,
}

/// What an experiment found.
pub struct Findings {
    /// The folder with the CSV files and the report.
    pub out: PathBuf,
    /// The number of runs, baselines included.
    pub runs: usize,
    /// How many of them were finished already.
    pub skipped: usize,
    /// Quality and speed, as means over the seeds.
    pub table: Table,
}

impl Findings {
    /// The object that `--json` prints.
    pub fn to_json(&self) -> Value {
        json!({ "out": self.out.display().to_string(), "runs": self.runs, "skipped": self.skipped })
    }
}

/// A finished run, as it is stored.
#[derive(Clone, Serialize, Deserialize)]
struct Finished {
    summary: Summary,
    budget: Work,
    /// Whether every worker had a core to itself. If not, wall time says nothing about speed-up.
    had_cores: bool,
    /// As safetensors, if the report is to draw it.
    policy: Option<Vec<u8>>,
}

impl Driver<'_> {
    /// Runs the cells of an experiment that are not finished yet, and writes its tables and report.
    pub fn experiment(&mut self, file: &Path, options: &ExperimentOptions) -> Result<Findings> {
        let design = Design::read(file, options)?;
        // Every cell is checked before the first one runs.
        let mut inputs = Inputs::default();
        let configs: Vec<&Config> =
            design.cells.iter().flat_map(|cell| cell.baseline.iter().chain([&cell.config])).collect();
        let identities = configs
            .iter()
            .map(|&config| self.identify(config.clone(), design.pictures, &mut inputs))
            .collect::<Result<Vec<_>>>()?;

        let stem = file.file_stem().unwrap_or_default().display();
        let out = options
            .out
            .clone()
            .unwrap_or_else(|| format!("results/{stem}{}", if options.quick { "-quick" } else { "" }).into());
        let others_files: &[&str] = if out.join(CELLS).is_dir() {
            &[]
        } else {
            &[CHECKPOINT, REPORT, output::RUNS, output::SUMMARY, output::CURVES]
        };
        let folder = Folder::claim_unused(&out, others_files)?;
        let cell_folder = Folder::claim(&out.join(CELLS))?;

        let total = identities.iter().map(|(name, _)| name).collect::<HashSet<_>>().len();
        let (mut finished, mut skipped) = (HashMap::<&str, Finished>::new(), 0);
        for (&config, (name, budget)) in configs.iter().zip(&identities) {
            if finished.contains_key(name.as_str()) {
                continue;
            }
            let path = cell_folder.path().join(name);
            let cell = if path.exists() {
                skipped += 1;
                Reader::open(&path)?.value()?
            } else {
                let cell = self.run_cell(
                    config.clone(),
                    *budget,
                    design.pictures,
                    &format!("{}/{total}", finished.len() + 1),
                )?;
                checkpoint::write(&path, &cell, None)?;
                cell
            };
            finished.insert(name, cell);
        }
        if skipped > 0 {
            (self.observe)(Event::Note(&format!("{skipped} of {total} runs were finished already")));
        }

        let mut in_order = identities.iter().map(|(name, _)| &finished[name.as_str()]);
        let mut next = || in_order.next().expect("every config has an identity");
        let runs: Vec<_> = design
            .cells
            .iter()
            .map(|cell| analysis::Run { cell, baseline: cell.baseline.as_ref().map(|_| next()), own: next() })
            .collect();
        let rivals = rival_metrics(&design, &mut inputs)?;
        let table = output::write(&folder, &design, &runs, &rivals, |run| draw(&design, run, &mut inputs))?;
        Ok(Findings { out, runs: total, skipped, table })
    }

    /// The name of a cell's file, a hash of all that defines its result, and the cell's budget.
    fn identify(&self, mut config: Config, keeps_policy: bool, inputs: &mut Inputs) -> Result<(String, Work)> {
        let problem = (config.kind().load)(&mut config, inputs)?;
        let (plan, recipe) = Plan::read(&mut config, &*problem, self.cluster)?;
        Plan::check_memory(&config, &recipe, self.cluster)?;
        let resolved = config.resolved();
        let digests: Vec<u64> =
            inputs.digests().filter(|(path, _)| config.reads(path)).map(|(_, digest)| digest).collect();
        Ok((
            format!(
                "{:032x}.bin",
                xxh3_128(format!("{resolved}{digests:?}{keeps_policy}{:?}", plan.time_limit).as_bytes())
            ),
            plan.budget,
        ))
    }

    fn run_cell(&mut self, config: Config, budget: Work, keeps_policy: bool, place: &str) -> Result<Finished> {
        let (summary, policy) = self.run(config, Home::Cell(place))?;
        if summary.stopped == Stop::Interrupted || self.interrupt.load(Ordering::Relaxed) {
            return Err(Error::Failed(format!("interrupted in run {place}: the same command goes on from there")));
        }
        let had_cores = summary.workers <= self.cluster.cores().min(summary.ranks * summary.threads);
        Ok(Finished { summary, budget, had_cores, policy: keeps_policy.then(|| policy.to_safetensors(HashMap::new())) })
    }
}

/// A run's policy beside the rivals, if it was kept.
fn draw(design: &Design, run: &analysis::Run, inputs: &mut Inputs) -> Result<Option<Picture>> {
    let Some(policy) = &run.own.policy else { return Ok(None) };
    let problem = (design.kind.load)(&mut run.cell.config.clone(), inputs)?;
    let sample = super::problem::Sample::read(&mut run.cell.config.clone(), &*problem)?;
    let (policy, _) = Weights::from_safetensors(policy)?;
    let rivals = design.rivals.iter().map(|rival| (rival.as_str(), Policy::Heuristic(rival)));
    problem
        .draw(
            &Vec::from_iter([(run.own.summary.algo.as_str(), Policy::Learned(&policy))].into_iter().chain(rivals)),
            sample,
        )
        .map(Some)
}

/// For each cell, its rivals' metrics on the same episodes.
fn rival_metrics(design: &Design, inputs: &mut Inputs) -> Result<Vec<Vec<Metrics>>> {
    let mut known: HashMap<String, Vec<Metrics>> = HashMap::new();
    let mut of_cell = |mut config: Config| {
        let problem = (design.kind.load)(&mut config, inputs)?;
        let sample = super::problem::Sample::read(&mut config, &*problem)?;
        if let Entry::Vacant(unknown) = known.entry(config.resolved()) {
            let metrics = design.rivals.iter().map(|rival| problem.evaluate(Policy::Heuristic(rival), sample));
            unknown.insert(metrics.collect::<Result<_>>()?);
        }
        Ok(known[&config.resolved()].clone())
    };
    design.cells.iter().filter(|_| !design.rivals.is_empty()).map(|cell| of_cell(cell.config.clone())).collect()
}
