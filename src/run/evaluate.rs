//! Uses stored runs: evaluates them, compares them with heuristics, and writes their reports.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde_json::{Value, json};

use super::assignment::{Assignment, Task};
use super::checkpoint::Reader;
use super::chosen::{Chosen, config_of};
use super::diagnostics::Diagnostics;
use super::episodes::Outcomes;
use super::evaluator::{Ending, Evaluator, Patience, Subject};
use super::folder::{self, Folder, REPORT};
use super::keys::{self, OUT};
use super::problem::{Decider, Policy, Problem, Sample};
use super::summary::{CurvePoint, facts};
use super::{Config, Driver, Event, Metrics};
use crate::engine::{Cluster, stream};
use crate::input::Inputs;
use crate::report::{Chart, Page, Picture, Series, Table};
use crate::{Error, Result};

pub(super) fn without_training(config: Config) -> Config {
    let kind = config.kind();
    config.only(|key| {
        [kind.problem_keys, keys::EVALUATION, keys::SPEED, keys::OUTPUT].iter().any(|keys| key.is_among(keys))
    })
}

fn stored_problem(run: &Path) -> Result<Config> {
    config_of(run).map(without_training)
}

pub(crate) fn problem_of(run: &Path) -> Result<&'static str> {
    Ok(config_of(run)?.kind().name)
}

/// The policy file at `path`, or in that run folder, ready to answer requests. `None` if it needs its run's problem.
pub(crate) fn standalone_decider(path: &Path) -> Result<Option<Decider<'static>>> {
    let file = if path.is_dir() { path.join(folder::POLICY) } else { path.to_owned() };
    if !file.is_file() {
        return Ok(None);
    }
    let policy = folder::read_policy_file(&file)?;
    match super::problems::standalone_decider(&policy).map_err(|cause| Error::in_file(&file, cause))? {
        None if file == path => {
            Err(Error::in_file(path, "this policy does not describe its problem: name its run folder"))
        }
        decider => Ok(decider),
    }
}

/// Hands `serve` the heuristic or run `name`, ready to answer requests.
pub(crate) fn with_decider<T>(
    config: Config,
    name: &str,
    mut note: impl FnMut(&str),
    serve: impl FnOnce(Decider) -> T,
) -> Result<T> {
    let chosen = Chosen::find(config.kind(), name, &[])?;
    let mut config = chosen.complete(without_training(config));
    let Loaded { problem, sample, .. } = Loaded::new(&mut config, Inputs::default())?;
    config.take_notes().iter().for_each(|text| note(text));
    Ok(serve(problem.decider(chosen.policy(), stream(sample.seed, "heuristic", 0))?))
}

/// A problem that is ready to be evaluated on, with what the other ranks need to load it too.
pub(super) struct Loaded {
    pub problem: Box<dyn Problem>,
    pub sample: Sample,
    /// Resolved.
    pub config: String,
    pub inputs: Inputs,
    threads: Option<usize>,
}

impl Loaded {
    pub fn new(config: &mut Config, mut inputs: Inputs) -> Result<Self> {
        let problem = (config.kind().load)(config, &mut inputs)?;
        let sample = Sample::read(config, &*problem)?;
        let threads = super::plan::read_threads(config)?;
        Ok(Self { problem, sample, config: config.resolved(), inputs, threads })
    }

    /// Shows what the named policies did in the evaluation that had these `outcomes`.
    fn draw(&self, policies: &[(&str, Policy)], outcomes: &Outcomes) -> Result<Picture> {
        match self.problem.draws_outcomes() {
            Some(draw) => Ok(draw(&Vec::from_iter(policies.iter().map(|&(name, _)| name)), outcomes)),
            None => self.problem.draw(policies, self.sample),
        }
    }
}

/// Policies evaluated on the same episodes.
pub struct Comparison {
    /// Each policy's name and metrics, in the order given.
    pub policies: Vec<(String, Metrics)>,
    /// The folder with the table, the picture and a page of both.
    pub out: PathBuf,
}

impl Comparison {
    /// The object that `--json` prints.
    pub fn to_json(&self) -> Value {
        let policy = |(name, metrics): &(String, Metrics)| {
            Value::Object([("name".to_owned(), json!(name))].into_iter().chain(metrics.to_json()).collect())
        };
        json!({ "policies": self.policies.iter().map(policy).collect::<Vec<_>>(), "out": self.out.display().to_string() })
    }

    /// A row for each policy.
    pub fn to_table(&self) -> Table {
        let names = self.policies.iter().take(1).flat_map(|(_, metrics)| &metrics.0).map(|metric| metric.name.as_str());
        let row = |(name, metrics): &(String, Metrics)| {
            [name.clone()].into_iter().chain(metrics.0.iter().map(ToString::to_string)).collect()
        };
        Table::new(["policy"].into_iter().chain(names), self.policies.iter().map(row))
    }
}

/// Runs `job` on a driver of this process alone.
fn locally<T>(mut note: impl FnMut(&str), job: impl FnOnce(&mut Driver) -> T) -> T {
    let (cluster, interrupt) = (Cluster::local(), AtomicBool::new(false));
    job(&mut Driver::new(&cluster, &interrupt, |event| {
        if let Event::Note(text) = event {
            note(text);
        }
    }))
}

/// [`Driver::evaluate`] in this process alone.
pub fn evaluate(
    run: &Path,
    file: Option<&Path>,
    changes: &[(String, String)],
    note: impl FnMut(&str),
) -> Result<Metrics> {
    locally(note, |driver| driver.evaluate(run, file, changes))
}

/// [`Driver::compare`] in this process alone.
pub fn compare(config: Config, names: &[String], note: impl FnMut(&str)) -> Result<Comparison> {
    locally(note, |driver| driver.compare(config, names))
}

/// [`Driver::report`] in this process alone.
pub fn report(run: &Path, changes: &[(String, String)]) -> Result<PathBuf> {
    locally(|_| (), |driver| driver.report(run, changes))
}

impl Driver<'_> {
    /// Evaluates a run's policy. `changes` are names and values of flags, which override the config
    /// `file`, which overrides the run's own.
    pub fn evaluate(&mut self, run: &Path, file: Option<&Path>, changes: &[(String, String)]) -> Result<Metrics> {
        let stored = stored_problem(run)?;
        let given = Config::from_flags(stored.kind().name, file, changes)?;
        let mut config = without_training(given).over(stored);
        let loaded = Loaded::new(&mut config, Inputs::default())?;
        if let Ok(Err(changed)) = Reader::of_run(run).map(|(header, _)| header.check_inputs(&loaded.inputs)) {
            config.note(changed.to_string());
        }
        self.give_notes(&mut config);
        let (mut metrics, _) = self.evaluate_on_all_ranks(&loaded, &[Policy::Learned(&folder::read_policy(run)?)])?;
        Ok(metrics.remove(0))
    }

    /// Evaluates heuristics and run folders on the same episodes. What `config` leaves open about the
    /// problem is taken from the first run among them.
    pub fn compare(&mut self, mut config: Config, names: &[String]) -> Result<Comparison> {
        let kind = config.kind();
        config = without_training(config);
        let chosen = names.iter().map(|name| Chosen::find(kind, name, &[])).collect::<Result<Vec<_>>>()?;
        if let Some(run) = chosen.iter().find(|chosen| matches!(chosen, Chosen::Run(..))) {
            config = run.complete(config);
        }
        let policies: Vec<(&str, Policy)> =
            names.iter().map(String::as_str).zip(chosen.iter().map(Chosen::policy)).collect();
        if policies.is_empty() {
            return Err(Error::input("name at least one policy"));
        }

        let loaded = Loaded::new(&mut config, Inputs::default())?;
        let (problem, sample) = (&loaded.problem, loaded.sample);
        let out: Option<PathBuf> = config.get(&OUT)?;
        config.forget(&OUT);
        (self.observe)(Event::Note(&format!("comparing on {}", problem.describe())));
        self.give_notes(&mut config);
        let blame = |error: Error| {
            let fails = |(_, policy): &&(&str, Policy)| {
                problem.evaluate(*policy, Sample { episodes: 1, ..sample }).as_ref().err() == Some(&error)
            };
            let Error::Input(cause) = &error else { return error };
            policies
                .iter()
                .find(fails)
                .map_or_else(|| error.clone(), |(name, _)| Error::Input(format!("{name}: {cause}")))
        };
        let unnamed = Vec::from_iter(policies.iter().map(|&(_, policy)| policy));
        let (metrics, outcomes) = self.evaluate_on_all_ranks(&loaded, &unnamed).map_err(blame)?;
        let scores = names.iter().cloned().zip(metrics).collect();
        let folder = match out {
            Some(out) => Folder::claim_unused(&out, &[&["comparison.json", REPORT], kind.files].concat())?,
            None => Folder::claim_new(&format!("compare-{}", kind.name))?,
        };
        let comparison = Comparison { policies: scores, out: folder.path().to_owned() };
        let picture = loaded.draw(&policies, &outcomes)?;
        let mut page = Page::new(&format!("Policies on {}", problem.describe()))
            .table("Means with 95% intervals", &comparison.to_table());
        if let Some((x, y)) = kind.trade_off.filter(|_| policies.len() > 1) {
            let point = |(name, metrics): &(String, Metrics)| {
                Series::new(name, metrics.mean(x).zip(metrics.mean(y)).map(|(x, y)| (x, y, 0.0)))
            };
            let svg = Chart::svg(&[Chart::new(y, x, comparison.policies.iter().map(point).collect())], 1, 700);
            folder.write("trade-off.svg", &svg)?;
            page = page.picture(&Picture::svg(&format!("{y} against {x}"), "", svg));
        }
        let page = page.picture(&picture).config(&config.resolved());
        folder.write("comparison.json", format!("{:#}\n", comparison.to_json()))?;
        folder.write_picture(kind, &picture)?;
        folder.write(REPORT, page.into_html())?;
        Ok(comparison)
    }

    /// Writes a run's report afresh from its last checkpoint, also while it runs, and returns its path.
    pub fn report(&mut self, run: &Path, changes: &[(String, String)]) -> Result<PathBuf> {
        let (header, _) = Reader::of_run(run)?;
        if !run.join(folder::POLICY).exists() {
            let title = run.file_name().unwrap_or(run.as_os_str()).to_string_lossy();
            let page = Page::new(&title).text("The run has just begun. It has a policy from its next checkpoint on.");
            let path = run.join(REPORT);
            return folder::write_file(&path, page.config(&header.config).into_html().as_bytes()).map(|()| path);
        }
        let stored = stored_problem(run)?;
        let mut config = Config::from_flags(stored.kind().name, None, changes)?.over(stored);
        let loaded = Loaded::new(&mut config, Inputs::default())?;
        header.check_inputs(&loaded.inputs)?;
        let policy = folder::read_policy(run)?;
        let (metrics, outcomes) = self.evaluate_on_all_ranks(&loaded, &[Policy::Learned(&policy)])?;
        let mut results = metrics[0].to_table();
        results.rows.extend(facts(&header.totals).into_iter().map(|(name, value)| vec![name.to_owned(), value]));
        let picture = loaded.draw(&[("learned", Policy::Learned(&policy))], &outcomes)?;
        let path = run.join(REPORT);
        let page = page(run, &*loaded.problem, results, (&header.curve, &header.diagnostics), &picture, &header.config);
        folder::write_file(&path, page.as_bytes())?;
        Ok(path)
    }

    /// Evaluates `policies` on the same episodes, on all ranks.
    pub(super) fn evaluate_on_all_ranks(
        &self,
        loaded: &Loaded,
        policies: &[Policy],
    ) -> Result<(Vec<Metrics>, Outcomes)> {
        let Loaded { problem, sample, config, inputs, threads } = loaded;
        let send = |request: &mut Vec<u8>| {
            let (config, threads) = (config.clone(), *threads);
            Assignment { task: Task::Evaluation, config, threads, time_limit: None, inputs, initial_policy: None }
                .broadcast(self.cluster);
            self.cluster.broadcast(request);
        };
        let evaluator = Evaluator::new(self.cluster, &**problem, *threads);
        let patience = Patience { grace: Duration::ZERO, ..Patience::FINAL };
        match evaluator.evaluate(Subject::Sent(policies), *sample, patience, 1, self.interrupt, send)?.ending {
            Ending::Done(metrics, outcomes) => Ok((metrics, outcomes)),
            _ => Err(Error::Failed("the evaluation was interrupted".to_owned())),
        }
    }

    fn give_notes(&mut self, config: &mut Config) {
        config.take_notes().iter().for_each(|text| (self.observe)(Event::Note(text)));
    }
}

pub(super) fn page(
    run: &Path,
    problem: &dyn Problem,
    results: Table,
    (curve, diagnostics): (&[CurvePoint], &Diagnostics),
    picture: &Picture,
    config: &str,
) -> String {
    let chart = |(index, metric): (usize, &super::Metric)| {
        let point = |point: &CurvePoint| {
            let metric = point.metrics.0.get(index)?;
            Some((point.totals.work.steps as f64, metric.mean, metric.margin.unwrap_or(0.0)))
        };
        Chart::new(&metric.name, "steps", vec![Series::new("", curve.iter().filter_map(point))]).log_x(10.0).banded()
    };
    let charts: Vec<Chart> =
        curve.iter().take(1).flat_map(|first| first.metrics.0.iter().enumerate()).map(chart).collect();
    let title = run.file_name().unwrap_or(run.as_os_str()).to_string_lossy();
    Page::new(&format!("{title}: {}", problem.describe()))
        .table("Results", &results)
        .charts("Learning curves, with 95% intervals", &charts)
        .charts("Diagnostics of training", &diagnostics.charts())
        .picture(picture)
        .config(config)
        .into_html()
}
