//! Starts and resumes runs on rank 0, and tells the other ranks what to build.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

use super::champion::Champion;
use super::checkpoint::{self, Header, Reader};
use super::evaluator::Evaluator;
use super::folder::{CHECKPOINT, CONFIG, Folder, METRICS, POLICY, REPORT};
use super::incumbent::Incumbent;
use super::keys::{EPISODES, INIT, OUT, STEPS, THREADS};
use super::plan::Plan;
use super::problem::Problem;
use super::train::Training;
use super::{Config, Metrics, Summary, kept_config, migrate};
use crate::engine::{Cluster, Totals, Weights};
use crate::input::Inputs;
use crate::{Error, Result};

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

/// What the other ranks are to help with.
#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    Training,
    /// The evaluator's request follows.
    Evaluation,
}

/// What the other ranks need to build the same problem and learner as the master.
#[derive(Serialize, Deserialize)]
struct Assignment<I> {
    task: Task,
    config: String,
    threads: Option<usize>,
    inputs: I,
    /// The policy to start from, in safetensors form.
    initial_policy: Option<Vec<u8>>,
}

/// On every rank but the master: takes part in runs until the master drops its [`Driver`].
pub fn serve(cluster: &Cluster) -> Result<()> {
    serve_with(cluster, |config, inputs| (config.kind().load)(config, inputs))
}

pub(super) fn serve_with<'p>(
    cluster: &Cluster,
    load: impl Fn(&mut Config, &mut Inputs) -> Result<Box<dyn Problem + 'p>>,
) -> Result<()> {
    loop {
        let mut message = Vec::new();
        cluster.broadcast(&mut message);
        if message.is_empty() {
            return Ok(());
        }
        let Assignment::<Inputs> { task, config, threads, mut inputs, initial_policy } =
            postcard::from_bytes(&message).map_err(|_| Error::Failed("the ranks run different builds".to_owned()))?;
        let mut config = Config::from_toml(&config, Path::new(CONFIG))?;
        if let Some(threads) = threads {
            config.set(THREADS.name, threads)?;
        }
        if let Some(policy) = initial_policy {
            config.set_initial_policy(Weights::from_safetensors(&policy)?.0);
        }
        let problem = load(&mut config, &mut inputs)?;
        drop((message, inputs));
        let evaluator = Evaluator::new(cluster, &*problem, threads);
        match task {
            Task::Training => {
                let (plan, recipe) = Plan::read(&mut config, &*problem, cluster)?;
                (recipe.build)(cluster, plan.team)?.serve_with(|request| evaluator.assist(request))?;
            }
            Task::Evaluation => {
                let mut request = Vec::new();
                cluster.broadcast(&mut request);
                evaluator.assist(&request)?;
            }
        }
    }
}

/// Where a run is kept.
pub(super) enum Home<'a> {
    /// In the folder that the config names, or in a new one.
    New,
    Resumed(Folder, Box<Header>, Reader),
    /// Nowhere: it is this run of an experiment, which keeps the summary.
    Cell(&'a str),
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
        if let Some(run) = config.get::<PathBuf>(&INIT)?
            && !matches!(&home, Home::Resumed(_, stored, _) if stored.totals.rounds > 0)
        {
            config = super::chosen::starting_from(&run, config)?;
        }
        let mut inputs = Inputs::default();
        let problem = (config.kind().load)(&mut config, &mut inputs)?;
        self.run_loaded(config, inputs, &*problem, home)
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
        let cell = if let Home::Cell(place) = home { format!(" (run {place})") } else { String::new() };
        let is_unsaved = matches!(&home, Home::Resumed(_, stored, _) if stored.config != header.config);
        let (folder, reader) = match home {
            Home::Cell(_) => (None, None),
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
        let layout = [(self.cluster.ranks(), "rank"), (threads, "thread"), (recipe.workers, "worker")]
            .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
        let opening =
            format!("{} × {}, {}: {} on {}{cell}", layout[0], layout[1], layout[2], recipe.algo, problem.describe());
        (self.observe)(Event::Began(&opening));
        for note in config.take_notes().into_iter().filter(|note| self.notes_given.insert(note.clone())) {
            (self.observe)(Event::Note(&note));
        }

        self.assign(Task::Training, &header.config, plan.team.threads, &inputs, initial_policy);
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
            let state = migrate::state(reader.format, recipe.upgrade, recipe.workers, || reader.block())?;
            engine.restore(header.totals, state)?;
            champion = champion.map(|_| reader.value()).transpose()?;
            if self.cluster.ranks() == 1 {
                reader.check_whole(&mut engine)?;
            }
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
        };
        training.run(self, recipe.algo, threads)
    }

    /// Has the other ranks load the problem of a resolved `config`.
    pub(super) fn assign(
        &self,
        task: Task,
        config: &str,
        threads: Option<usize>,
        inputs: &Inputs,
        initial_policy: Option<Vec<u8>>,
    ) {
        if self.cluster.ranks() > 1 {
            let assignment = Assignment { task, config: config.to_owned(), threads, inputs, initial_policy };
            self.cluster.broadcast(&mut postcard::to_stdvec(&assignment).expect("paths come from UTF-8 text"));
        }
    }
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
