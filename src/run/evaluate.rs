//! Uses stored runs: evaluates them, compares them with heuristics, and writes their reports.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::checkpoint::Reader;
use super::chosen::{Chosen, config_of};
use super::folder::{self, Folder, REPORT};
use super::keys::{self, OUT};
use super::problem::{Decider, Policy, Problem, Sample};
use super::summary::{CurvePoint, facts};
use super::{Config, Metrics};
use crate::engine::stream;
use crate::input::Inputs;
use crate::report::{Chart, Page, Picture, Series, Table};
use crate::{Error, Result};

fn without_training(config: Config) -> Config {
    let kind = config.kind();
    config.only(|key| [kind.problem_keys, keys::EVALUATION, keys::OUTPUT].iter().any(|keys| key.is_among(keys)))
}

fn stored_problem(run: &Path) -> Result<Config> {
    config_of(run).map(without_training)
}

pub(crate) fn problem_of(run: &Path) -> Result<&'static str> {
    Ok(config_of(run)?.kind().name)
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
    let (problem, sample) = load(&mut config, &mut Inputs::default())?;
    config.take_notes().iter().for_each(|text| note(text));
    Ok(serve(problem.decider(chosen.policy(), stream(sample.seed, "heuristic", 0))?))
}

pub(super) fn load(config: &mut Config, inputs: &mut Inputs) -> Result<(Box<dyn Problem>, Sample)> {
    let problem = (config.kind().load)(config, inputs)?;
    let sample = Sample::read(config, &*problem)?;
    Ok((problem, sample))
}

/// Evaluates a run's policy. `changes` are names and values of flags, which override the config
/// `file`, which overrides the run's own.
pub fn evaluate(
    run: &Path,
    file: Option<&Path>,
    changes: &[(String, String)],
    mut note: impl FnMut(&str),
) -> Result<Metrics> {
    let stored = stored_problem(run)?;
    let given = Config::from_flags(stored.kind().name, file, changes)?;
    let mut config = without_training(given).over(stored);
    let mut inputs = Inputs::default();
    let (problem, sample) = load(&mut config, &mut inputs)?;
    if let Ok(Err(changed)) = Reader::of_run(run).map(|(header, _)| header.check_inputs(&inputs)) {
        config.note(changed.to_string());
    }
    config.take_notes().iter().for_each(|text| note(text));
    problem.evaluate(Policy::Learned(&folder::read_policy(run)?), sample)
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

/// Evaluates heuristics and run folders on the same episodes. What `config` leaves open about the
/// problem is taken from the first run among them.
pub fn compare(mut config: Config, names: &[String], mut note: impl FnMut(&str)) -> Result<Comparison> {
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

    let (problem, sample) = load(&mut config, &mut Inputs::default())?;
    let out: Option<PathBuf> = config.get(&OUT)?;
    config.forget(&OUT);
    note(&format!("comparing on {}", problem.describe()));
    config.take_notes().iter().for_each(|text| note(text));
    let blame = |error: Error| {
        let fails = |(_, policy): &&(&str, Policy)| {
            problem.evaluate(*policy, Sample { episodes: 1, ..sample }).as_ref().err() == Some(&error)
        };
        match (policies.iter().find(fails), &error) {
            (Some((name, _)), Error::Input(cause)) => Error::Input(format!("{name}: {cause}")),
            _ => error,
        }
    };
    let metrics = problem
        .evaluate_together(&Vec::from_iter(policies.iter().map(|&(_, policy)| policy)), sample)
        .map_err(blame)?;
    let scores = names.iter().cloned().zip(metrics).collect();
    let folder = match out {
        Some(out) => Folder::claim_unused(&out, &[&["comparison.json", REPORT], kind.files].concat())?,
        None => Folder::claim_new(&format!("compare-{}", kind.name))?,
    };
    let comparison = Comparison { policies: scores, out: folder.path().to_owned() };
    let picture = problem.draw(&policies, sample)?;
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
pub fn report(run: &Path, changes: &[(String, String)]) -> Result<PathBuf> {
    let (header, _) = Reader::of_run(run)?;
    let stored = stored_problem(run)?;
    let mut config = Config::from_flags(stored.kind().name, None, changes)?.over(stored);
    let mut inputs = Inputs::default();
    let (problem, sample) = load(&mut config, &mut inputs)?;
    header.check_inputs(&inputs)?;
    let policy = folder::read_policy(run)?;
    let mut results = problem.evaluate(Policy::Learned(&policy), sample)?.to_table();
    results.rows.extend(facts(&header.totals).into_iter().map(|(name, value)| vec![name.to_owned(), value]));
    let picture = problem.draw(&[("learned", Policy::Learned(&policy))], sample)?;
    let path = run.join(REPORT);
    folder::write_file(&path, page(run, results, &header.curve, &picture, &header.config).as_bytes())?;
    Ok(path)
}

pub(super) fn page(run: &Path, results: Table, curve: &[CurvePoint], picture: &Picture, config: &str) -> String {
    let chart = |(index, metric): (usize, &super::Metric)| {
        let points = curve.iter().map(|point| (point.totals.work.steps as f64, point.metrics.0[index].mean, 0.0));
        Chart::new(&metric.name, "steps", vec![Series::new("", points)]).log_x(10.0)
    };
    let charts: Vec<Chart> =
        curve.iter().take(1).flat_map(|first| first.metrics.0.iter().enumerate()).map(chart).collect();
    let title = run.file_name().unwrap_or(run.as_os_str()).to_string_lossy();
    Page::new(&title)
        .table("Results", &results)
        .charts("Learning curves", &charts)
        .picture(picture)
        .config(config)
        .into_html()
}
