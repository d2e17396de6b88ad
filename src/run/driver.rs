//! Starts and resumes runs on rank 0, and tells the other ranks what to build.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use super::assignment::{Assignment, Task};
use super::champion::Champion;
use super::checkpoint::{self, Header, Reader};
use super::evaluator::Evaluator;
use super::folder::{CHECKPOINT, CONFIG, Folder, METRICS, POLICY, REPORT};
use super::incumbent::Incumbent;
use super::keys::{EPISODES, INIT, OUT, STEPS};
use super::plan::Plan;
use super::problem::Problem;
use super::train::Training;
use super::{Config, Metrics, Summary, kept_config, migrate};
use crate::Result;
use crate::engine::{Cluster, Totals, Weights};
use crate::input::Inputs;

/// What a run has to tell while it goes on.
pub enum Event<'a> {
    /// A run begins: its layout, learner and problem in one line.
    Began(&'a str),
    /// Something that the user should know.
    Note(&'a str),
    /// A round has ended.
    Progress {
        /// The rounds so far.
        totals: &'a Totals,
        /// The share of the budget that is used, if there is a budget.
        done: Option<f64>,
        /// The latest point of the learning curve.
        metrics: Option<&'a Metrics>,
    },
}

/// On every rank but the master: takes part in runs until the master drops its [`Driver`].
pub fn serve(cluster: &Cluster) -> Result<()> {
    serve_with(cluster, |config, inputs| (config.kind().load)(config, inputs))
}

pub(super) fn serve_with<'p>(
    cluster: &Cluster,
    load: impl Fn(&mut Config, &mut Inputs) -> Result<Box<dyn Problem + 'p>>,
) -> Result<()> {
    while let Some(assignment) = Assignment::receive(cluster)? {
        let (task, threads) = (assignment.task, assignment.threads);
        if let Task::Cells(shape) = task {
            super::experiment::take_part(cluster, shape, serve)?;
            continue;
        }
        let (mut config, mut inputs) = assignment.open()?;
        let problem = load(&mut config, &mut inputs)?;
        drop(inputs);
        let evaluator = Evaluator::new(cluster, &*problem, threads);
        if let Task::Evaluation = task {
            let mut request = Vec::new();
            cluster.broadcast(&mut request);
            evaluator.assist(&request, None)?;
            continue;
        }
        let (plan, recipe) = Plan::read(&mut config, &*problem, cluster)?;
        (recipe.build)(cluster, plan.team)?.serve_with(|request, policy| evaluator.assist(request, policy))?;
    }
    Ok(())
}

/// Where a run is kept.
pub(super) enum Home {
    /// In the folder that the config names, or in a new one.
    New,
    Resumed(Folder, Box<Header>, Reader),
    /// Nowhere: an experiment announces it, and keeps its summary and policy.
    Cell,
}

/// Runs things on rank 0.
pub struct Driver<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) interrupt: &'a AtomicBool,
    pub(super) observe: Box<dyn FnMut(Event) + 'a>,
    /// An experiment's runs would each give the same ones.
    notes_given: HashSet<String>,
}

impl<'a> Driver<'a> {
    /// Setting `interrupt` ends a run after the current round, with a checkpoint.
    pub fn new(cluster: &'a Cluster, interrupt: &'a AtomicBool, observe: impl FnMut(Event) + 'a) -> Self {
        Self { cluster, interrupt, observe: Box::new(observe), notes_given: HashSet::new() }
    }

    /// Trains a policy and writes its run folder.
    pub fn train(&mut self, config: Config) -> Result<Summary> {
        Ok(self.run(config, Home::New)?.0)
    }

    /// Continues a run from its checkpoint. `changes` may give a new budget, threads, or the new
    /// place of an input file, as names and values of flags.
    pub fn resume(&mut self, run: &Path, changes: &[(String, String)]) -> Result<Summary> {
        super::folder::file_of(run, CHECKPOINT)?;
        let folder = Folder::claim(run)?;
        let (header, reader) = Reader::of_run(run)?;
        let problem = Config::from_toml(&header.config, &run.join(CONFIG))?.kind().name;
        let config = Config::from_flags(problem, None, changes)?.continuing(&header, run)?;
        Ok(self.run(config, Home::Resumed(folder, Box::new(header), reader))?.0)
    }

    pub(super) fn run(&mut self, mut config: Config, home: Home) -> Result<(Summary, Weights)> {
        // A run that has made a round has its own policy, and the one that it started from may be gone.
        if matches!(&home, Home::Resumed(_, stored, _) if stored.totals.rounds > 0) {
            config.get::<PathBuf>(&INIT)?;
        } else {
            config = super::chosen::with_initial_policy(config)?;
        }
        let mut inputs = Inputs::default();
        let problem = (config.kind().load)(&mut config, &mut inputs)?;
        self.run_loaded(config, inputs, &*problem, home)
    }

    /// Runs a cell of an experiment, which touches no file.
    pub(super) fn run_cell(&mut self, assignment: Assignment<Inputs>) -> Result<(Summary, Weights)> {
        let (mut config, mut inputs) = assignment.open()?;
        let problem = (config.kind().load)(&mut config, &mut inputs)?;
        self.run_loaded(config, inputs, &*problem, Home::Cell)
    }

    pub(super) fn run_loaded(
        &mut self,
        mut config: Config,
        inputs: Inputs,
        problem: &dyn Problem,
        home: Home,
    ) -> Result<(Summary, Weights)> {
        let initial_policy = config.initial_policy().map(|policy| policy.to_safetensors(Default::default()));
        let (plan, recipe) = Plan::read(&mut config, problem, self.cluster)?;
        if config.initial_policy().is_some() {
            return Err(
                config.fault(&INIT, format!("only a deep network can start from a policy, not {}", recipe.algo))
            );
        }
        Plan::check_memory(&config, &recipe, self.cluster)?;
        let out: Option<PathBuf> = config.get(&OUT)?;
        config.forget(&OUT);

        let digests = inputs.digests().map(|(_, digest)| digest).collect();
        let mut header = Header { config: config.resolved(), inputs: digests, ..Header::default() };
        let is_cell = matches!(home, Home::Cell);
        let is_unsaved = matches!(&home, Home::Resumed(_, stored, _) if stored.config != header.config);
        let (folder, reader) = match home {
            Home::Cell => (None, None),
            Home::New => {
                let folder = match out {
                    Some(out) => Folder::claim_unused(
                        &out,
                        &[&[CHECKPOINT, CONFIG, METRICS, POLICY, REPORT], config.kind().files].concat(),
                    )?,
                    None => Folder::claim_new(&format!("{}-{}", config.kind().name, recipe.algo))?,
                };
                checkpoint::write(&folder.path().join(CHECKPOINT), &header, None)?;
                kept_config::write(&folder, &header.config)?.into_iter().for_each(|note| config.note(note));
                (Some(folder), None)
            }
            Home::Resumed(folder, stored, reader) => {
                check_continues(&stored, &inputs, &plan, &mut config)?;
                header = Header { config: header.config, ..*stored };
                (Some(folder), Some(reader).filter(|_| header.totals.rounds > 0))
            }
        };

        let threads = self.cluster.threads(plan.team.threads).into_iter().max().unwrap_or(1);
        let layout = layout(self.cluster.ranks(), threads, recipe.workers);
        let opening = format!("{layout}: {} on {}", recipe.algo, problem.describe());
        if !is_cell {
            (self.observe)(Event::Began(&opening));
            config.take_notes().iter().for_each(|note| self.note_once(note));
        }

        let assignment = Assignment {
            task: Task::Training,
            config: header.config.clone(),
            threads: plan.team.threads,
            time_limit: None,
            inputs: &inputs,
            initial_policy,
        };
        assignment.broadcast(self.cluster);
        drop(inputs);
        let mut engine = match (recipe.build)(self.cluster, plan.team) {
            // The other ranks now wait for an engine's orders.
            Err(error) if self.cluster.ranks() > 1 => {
                (self.observe)(Event::Note(&error.to_string()));
                self.cluster.abort()
            }
            engine => engine?,
        };
        let mut champion = recipe.keeps_best.then(Champion::default);
        if let Some(mut reader) = reader {
            reader.restore_whole(&mut engine, self.cluster.ranks(), |reader, engine| {
                let state = migrate::state(reader.format, recipe.upgrade, recipe.workers, || reader.block())?;
                engine.restore(header.totals, state)
            })?;
            champion = champion.map(|_| reader.value()).transpose()?;
        }
        let incumbent = champion.as_ref().zip(folder.as_ref()).filter(|_| header.totals.rounds > 0);
        let incumbent = incumbent.and_then(|(champion, folder)| {
            let policy = super::folder::read_policy(folder.path()).ok()?;
            Some(Incumbent { policy, champion_score: champion.score(), score: None })
        });
        if let Some(folder) = &folder {
            folder.log(&format!("from round {}: {opening}", header.totals.rounds))?;
        }
        let training = Training {
            engine,
            problem,
            evaluator: Evaluator::new(self.cluster, problem, plan.team.threads),
            interrupt: self.interrupt,
            kind: config.kind(),
            plan,
            champion,
            incumbent,
            header,
            folder,
            is_unsaved,
            latest: None,
            held_by_all: None,
        };
        training.run(self, recipe.algo, threads)
    }

    pub(super) fn note_once(&mut self, note: &str) {
        if self.notes_given.insert(note.to_owned()) {
            (self.observe)(Event::Note(note));
        }
    }
}

/// Such as `2 ranks × 4 threads, 8 workers`.
pub(super) fn layout(ranks: usize, threads: usize, workers: usize) -> String {
    let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    format!("{} × {}, {}", counted(ranks, "rank"), counted(threads, "thread"), counted(workers, "worker"))
}

fn check_continues(stored: &Header, inputs: &Inputs, plan: &Plan, config: &mut Config) -> Result<()> {
    stored.check_inputs(inputs)?;
    if stored.totals.work.reaches(plan.budget) {
        config.note("the budget is used up: a larger --steps or --episodes extends it");
    }
    let (done, budget) = (stored.totals.work, plan.budget);
    for (key, done, budget) in [(&STEPS, done.steps, budget.steps), (&EPISODES, done.episodes, budget.episodes)] {
        if budget < done {
            return Err(config.fault(key, format!("the budget is a total, and the run has already made {done}")));
        }
    }
    Ok(())
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.cluster.broadcast(&mut Vec::new());
        }
    }
}
