//! One run of an experiment: what defines it, and how it is kept.
//!
//! A finished cell is a folder named by a hash of all that its result depends on. It has a run's config and
//! policy, so `eval`, `compare` and `decide` take it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::Result;
use crate::engine::{Cluster, Team, Weights, Work};
use crate::input::Inputs;
use crate::run::assignment::{Assignment, Task};
use crate::run::checkpoint::{self, Reader};
use crate::run::folder::Folder;
use crate::run::plan::Plan;
use crate::run::problem::Problem;
use crate::run::{Config, Summary, chosen, kept_config};

/// Written last, so a folder that has it is whole.
const SUMMARY: &str = "summary.bin";

/// A cell that has been checked, and can be run anywhere.
pub(super) struct Prepared {
    /// Of its folder.
    pub name: String,
    /// Its learner and problem, in a few words.
    pub description: String,
    pub team: Team,
    pub bytes_per_worker: usize,
    pub notes: Vec<String>,
    problem: &'static str,
    /// Resolved.
    config: String,
    files: Vec<PathBuf>,
    initial_policy: Option<Vec<u8>>,
    budget: Work,
    time_limit: Option<Duration>,
    has_dense_curve: bool,
    layout: String,
}

/// A finished run, as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Finished {
    pub summary: Summary,
    pub budget: Work,
    /// Whether every worker had a core to itself. If not, wall time says nothing about speed-up.
    pub had_cores: bool,
    /// Whether `eval-every` was given. The curve is then an instrument, and its cost is not the run's.
    pub has_dense_curve: bool,
    /// Of the experiment that ran it.
    layout: String,
    /// Whether that is the present layout. If not, its times say nothing about this one.
    #[serde(skip)]
    pub has_times: bool,
    #[serde(skip)]
    pub folder: PathBuf,
}

/// Checks cells. Loading a problem can take seconds, so cells that differ only in how they learn share one.
pub(super) struct Preparer<'a> {
    cluster: &'a Cluster,
    /// Whether times are results, so that a cell of another layout is another cell.
    is_timed: bool,
    pub inputs: Inputs,
    /// The last problem, its config just after loading, and its fingerprint.
    loaded: Option<(Box<dyn Problem>, Config, String)>,
}

impl<'a> Preparer<'a> {
    pub fn new(cluster: &'a Cluster, is_timed: bool) -> Self {
        Self { cluster, is_timed, inputs: Inputs::default(), loaded: None }
    }

    pub fn prepare(&mut self, config: Config) -> Result<Prepared> {
        let mut config = chosen::with_initial_policy(config)?;
        let initial_policy = config.initial_policy().map(|policy| policy.to_safetensors(Default::default()));
        if !self.loaded.as_ref().is_some_and(|(_, loaded, _)| config.skip_reading(loaded)) {
            // Dropped first, since a problem may hold processes.
            self.loaded = None;
            let problem = (config.kind().load)(&mut config, &mut self.inputs)?;
            let fingerprint = problem.fingerprint()?;
            self.loaded = Some((problem, config.clone(), fingerprint));
        }
        let (problem, _, fingerprint) = self.loaded.as_ref().expect("it has just been loaded");
        let (plan, recipe) = Plan::read(&mut config, &**problem, self.cluster)?;
        Plan::check_memory(&config, &recipe, self.cluster)?;

        let resolved = config.resolved();
        let (files, digests): (Vec<&Path>, Vec<u64>) =
            self.inputs.digests().filter(|(path, _)| config.reads(path)).unzip();
        let layout = format!("{:?} threads on {} cores", self.cluster.threads(plan.team.threads), self.cluster.cores());
        // A run that a clock ends gets as far as its layout takes it.
        let depends_on_layout = self.is_timed || plan.time_limit.is_some();
        let identity = (
            env!("CARGO_PKG_VERSION"),
            &resolved,
            digests,
            fingerprint,
            initial_policy.as_deref().map(xxh3_128),
            plan.time_limit,
            depends_on_layout.then_some(&layout),
        );
        Ok(Prepared {
            name: format!("{:032x}", xxh3_128(&postcard::to_stdvec(&identity).expect("it has no unsized part"))),
            description: format!("{} on {}", recipe.algo, problem.describe()),
            team: plan.team,
            bytes_per_worker: recipe.bytes_per_worker,
            notes: config.take_notes(),
            problem: config.kind().name,
            config: resolved,
            files: files.into_iter().map(Path::to_owned).collect(),
            initial_policy,
            budget: plan.budget,
            time_limit: plan.time_limit,
            has_dense_curve: plan.eval_every.is_some(),
            layout,
        })
    }

    /// Lets go of the last problem.
    pub fn into_inputs(self) -> Inputs {
        self.inputs
    }
}

impl Prepared {
    /// All that another rank or thread needs to run it, with `threads` in each rank.
    pub fn assignment(&self, inputs: &Inputs, threads: Option<usize>) -> Assignment<Inputs> {
        Assignment {
            task: Task::Training,
            config: self.config.clone(),
            threads,
            time_limit: self.time_limit,
            inputs: inputs.only(&self.files),
            initial_policy: self.initial_policy.clone(),
        }
    }

    /// The run in `cells`, if it has been finished.
    pub fn find(&self, cells: &Path) -> Result<Option<Finished>> {
        let folder = cells.join(&self.name);
        if !folder.join(SUMMARY).exists() {
            return Ok(None);
        }
        let stored: Finished = Reader::open(&folder.join(SUMMARY))?.value()?;
        Ok(Some(Finished { has_times: stored.layout == self.layout, folder, ..stored }))
    }

    /// Keeps a run that was made on `cores`.
    pub fn keep(&self, cells: &Path, summary: Summary, policy: &Weights, cores: usize) -> Result<()> {
        let folder = Folder::claim(&cells.join(&self.name))?;
        kept_config::write(&folder, &self.config)?;
        folder.write_policy(policy, self.problem)?;
        let finished = Finished {
            had_cores: summary.workers <= cores.min(summary.ranks * summary.threads),
            summary,
            budget: self.budget,
            has_dense_curve: self.has_dense_curve,
            layout: self.layout.clone(),
            has_times: true,
            folder: folder.path().to_owned(),
        };
        checkpoint::write(&folder.path().join(SUMMARY), &finished, None)
    }
}
