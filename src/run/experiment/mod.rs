//! `dividend experiment`: a grid of runs, each kept as it finishes, and a report on all of them.

mod analysis;
mod cell;
mod design;
mod groups;
mod output;
mod study;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use super::assignment::{Assignment, Shape};
use super::evaluate::{Loaded, without_training};
use super::folder::{self, CHECKPOINT, Folder, REPORT};
use super::problem::Policy;
use super::{Config, Driver, Event, Metrics, Stop, Summary};
use crate::engine::Weights;
use crate::input::Inputs;
use crate::report::{Picture, Table};
use crate::{Error, Result, memory};
use cell::{Finished, Prepared, Preparer};
use design::Design;
pub(super) use groups::take_part;
use study::Study;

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

impl Driver<'_> {
    /// Runs the cells of an experiment that are not finished yet, and writes its tables and report.
    /// The file may also be a study, which lists experiments.
    pub fn experiment(&mut self, file: &Path, options: &ExperimentOptions) -> Result<Findings> {
        let stem = file.file_stem().unwrap_or_default().display();
        let usual = || format!("results/{stem}{}", if options.quick { "-quick" } else { "" }).into();
        let out: PathBuf = options.out.clone().unwrap_or_else(usual);
        let Some(study) = Study::read(file)? else {
            return Ok(self.run_experiment(&Design::read(file, options)?, out)?.0);
        };

        let designs = study.experiments.iter().map(|part| Design::read(part, options)).collect::<Result<Vec<_>>>()?;
        let folder = claim(&out, study::SPEEDUPS)?;
        let (mut runs, mut skipped, mut points) = (0, 0, Vec::new());
        for (part, design) in study.experiments.iter().zip(&designs) {
            let (findings, its_points) = self.run_experiment(design, out.join(part.file_stem().unwrap_or_default()))?;
            runs += findings.runs;
            skipped += findings.skipped;
            points.extend(its_points);
        }
        Ok(Findings { table: study.write(&folder, &points)?, out, runs, skipped })
    }

    fn run_experiment(&mut self, design: &Design, out: PathBuf) -> Result<(Findings, Vec<study::Point>)> {
        // Every cell is checked before the first one runs.
        let mut preparer = Preparer::new(self.cluster, design.is_timed);
        let configs = design.cells.iter().flat_map(|cell| cell.baseline.iter().chain([&cell.config]));
        let cells = configs.map(|config| preparer.prepare(config.clone())).collect::<Result<Vec<_>>>()?;
        let inputs = preparer.into_inputs();
        cells.iter().flat_map(|cell| &cell.notes).for_each(|note| self.note_once(note));

        let folder = claim(&out, CELLS)?;
        let cell_folder = Folder::claim(&out.join(CELLS))?;
        let mut names = HashSet::new();
        let mut unfinished = Vec::new();
        for cell in cells.iter().filter(|cell| names.insert(&cell.name)) {
            unfinished.extend(cell.find(cell_folder.path())?.is_none().then_some(cell));
        }
        let (total, skipped) = (names.len(), names.len() - unfinished.len());
        if skipped > 0 {
            (self.observe)(Event::Note(&format!("{skipped} of {total} runs were finished already")));
        }
        let folder_path = cell_folder.path();
        Runner { driver: self, cells: unfinished, inputs, folder: folder_path, begun: skipped, total }
            .run(design.is_timed)?;

        let find = |cell: &Prepared| cell.find(cell_folder.path())?.ok_or_else(interrupted);
        let finished = cells.iter().map(find).collect::<Result<Vec<Finished>>>()?;
        let mut in_order = finished.iter();
        let mut next = || in_order.next().expect("every config has a run");
        let runs: Vec<_> = design
            .cells
            .iter()
            .map(|cell| analysis::Run { cell, baseline: cell.baseline.as_ref().map(|_| next()), own: next() })
            .collect();
        let rivals = self.rival_metrics(design)?;
        let table = output::write(&folder, design, &runs, &rivals, |run| draw(design, run))?;
        Ok((Findings { out, runs: total, skipped, table }, analysis::study_points(design, &runs)))
    }

    /// For each cell, its rivals' metrics on the same episodes.
    fn rival_metrics(&self, design: &Design) -> Result<Vec<Vec<Metrics>>> {
        let mut known: HashMap<String, Vec<Metrics>> = HashMap::new();
        let mut of_cell = |config: &Config| {
            let mut config = without_training(config.clone());
            let key = format!("{:?}", Vec::from_iter(config.given_keys().map(|key| (key.name, config.typed(key)))));
            if !known.contains_key(&key) {
                let loaded = Loaded::new(&mut config, Inputs::default())?;
                let of_rival =
                    |name: &String| Ok(self.evaluate_on_all_ranks(&loaded, &[Policy::Heuristic(name)])?.0.remove(0));
                known.insert(key.clone(), design.rivals.iter().map(of_rival).collect::<Result<_>>()?);
            }
            Ok(known[&key].clone())
        };
        design.cells.iter().filter(|_| !design.rivals.is_empty()).map(|cell| of_cell(&cell.config)).collect()
    }
}

/// Claims a folder that is empty of results, or else has `own`, which only this kind of experiment writes.
fn claim(out: &Path, own: &str) -> Result<Folder> {
    let others_files = [CHECKPOINT, REPORT, output::RUNS, output::SUMMARY, output::CURVES, output::FIGURE];
    Folder::claim_unused(out, if out.join(own).exists() { &[] } else { &others_files })
}

fn interrupted() -> Error {
    Error::Failed("interrupted: the same command goes on with the runs that are not finished".to_owned())
}

/// Runs the cells that are not finished, and keeps each as it ends.
struct Runner<'r, 'd> {
    driver: &'r mut Driver<'d>,
    cells: Vec<&'r Prepared>,
    inputs: Inputs,
    folder: &'r Path,
    /// Of all runs, those that have begun or were finished already.
    begun: usize,
    total: usize,
}

impl Runner<'_, '_> {
    /// A run whose time is measured has the whole cluster to itself.
    fn run(mut self, is_timed: bool) -> Result<()> {
        let (cluster, interrupt) = (self.driver.cluster, self.driver.interrupt);
        let mut by_team: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (number, cell) in self.cells.iter().enumerate() {
            by_team.entry((!is_timed).then_some((cell.team.workers, cell.team.threads))).or_default().push(number);
        }
        for (team, cells) in by_team {
            // Side by side, every thread of a host has a worker.
            let bytes = cells.iter().map(|&cell| self.cells[cell].bytes_per_worker as u64).max().unwrap_or(0);
            let fits = |shape: &Shape| {
                bytes * (shape.slots * shape.threads * cluster.ranks_on_this_host()) as u64 <= memory::of_host()
            };
            match team.and_then(|(workers, threads)| groups::shape(cluster, threads, workers, cells.len())).filter(fits)
            {
                Some(shape) => groups::run(cluster, shape, cells, interrupt, &mut self)?,
                None => cells.into_iter().try_for_each(|cell| self.run_alone(cell))?,
            }
            if interrupt.load(Ordering::Relaxed) {
                return Err(interrupted());
            }
        }
        Ok(())
    }

    fn run_alone(&mut self, cell: usize) -> Result<()> {
        let threads = self.cells[cell].team.threads;
        let most_threads = self.driver.cluster.threads(threads).into_iter().max().unwrap_or(1);
        self.announce(cell, self.driver.cluster.ranks(), most_threads);
        let (summary, policy) = self.driver.run_cell(self.cells[cell].assignment(&self.inputs, threads))?;
        if summary.stopped == Stop::Interrupted {
            return Err(interrupted());
        }
        groups::Schedule::keep(self, cell, summary, &policy)
    }

    fn announce(&mut self, cell: usize, ranks: usize, threads: usize) {
        self.begun += 1;
        let Prepared { team, description, .. } = self.cells[cell];
        let layout = super::driver::layout(ranks, threads, team.workers);
        (self.driver.observe)(Event::Began(&format!("{layout}: {description} (run {}/{})", self.begun, self.total)));
    }
}

impl groups::Schedule for Runner<'_, '_> {
    fn begin(&mut self, cell: usize, shape: Shape) -> Assignment<Inputs> {
        self.announce(cell, shape.ranks, shape.threads);
        self.cells[cell].assignment(&self.inputs, Some(shape.threads))
    }

    fn keep(&mut self, cell: usize, summary: Summary, policy: &Weights) -> Result<()> {
        self.cells[cell].keep(self.folder, summary, policy, self.driver.cluster.cores())
    }
}

/// A run's policy beside the rivals, if the design has pictures.
fn draw(design: &Design, run: &analysis::Run) -> Result<Option<Picture>> {
    if !design.pictures {
        return Ok(None);
    }
    let Loaded { problem, sample, .. } = Loaded::new(&mut run.cell.config.clone(), Inputs::default())?;
    let policy = folder::read_policy(&run.own.folder)?;
    let own = (run.own.summary.algo.as_str(), Policy::Learned(&policy));
    let rivals = design.rivals.iter().map(|rival| (rival.as_str(), Policy::Heuristic(rival)));
    problem.draw(&Vec::from_iter([own].into_iter().chain(rivals)), sample).map(Some)
}
