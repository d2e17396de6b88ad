//! What a dispatch is asked to do, and the agents that follow from it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::agent::Capacity;
use super::journal::LEARNED;
use crate::engine::Cluster;
use crate::run::POLICY;
use crate::{Error, Result};

const MAX_AGENTS: usize = 4096;
const MAX_SLOTS: usize = 4096;

/// What to run, and how.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Options {
    /// The file of commands, one a line.
    #[serde(skip)]
    pub commands: PathBuf,
    /// A heuristic for jobs, `contract-net`, or a run folder.
    pub policy: String,
    /// Whether a run's policy goes on learning.
    pub learns: bool,
    /// The folder for the log and the output, or `None` for a new one in `runs/`.
    #[serde(skip)]
    pub out: Option<PathBuf>,
    /// Where the jobs run, or `None` for the current folder.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
    /// Whether to skip the jobs that `out` has logged as done.
    #[serde(skip)]
    pub resumes: bool,
    /// The most jobs that each agent runs at once. Without a launcher, each entry is an agent. Under
    /// one, the list is repeated over the ranks. Empty for one job a core.
    pub slots: Vec<usize>,
    /// Each agent's processors, repeated in the same way. Empty for its share of its host's.
    pub cpus: Vec<f64>,
    /// The same for GiB of memory.
    pub memory: Vec<f64>,
    /// How many more times a job that fails is run.
    pub retries: u32,
    /// A job that runs longer is stopped, and has failed.
    pub timeout: Option<Duration>,
    /// The time between submissions. With zero, all jobs are there from the start.
    pub every: Duration,
    /// The time between load reports.
    pub report_every: Duration,
    /// The program that gets `-c`, `--` and a command.
    pub shell: PathBuf,
    /// Seeds the heuristics that choose at random.
    pub seed: u64,
}

impl Options {
    /// The command line's defaults.
    pub fn new(commands: impl Into<PathBuf>) -> Self {
        Self {
            commands: commands.into(),
            policy: "llf-tracked".to_owned(),
            learns: false,
            out: None,
            folder: None,
            resumes: false,
            slots: Vec::new(),
            cpus: Vec::new(),
            memory: Vec::new(),
            retries: 0,
            timeout: None,
            every: Duration::ZERO,
            report_every: Duration::from_secs(1),
            shell: "/bin/sh".into(),
            seed: 0,
        }
    }

    /// Continues the dispatch in `out`, with the options of its last sitting and in the same folder.
    pub fn resuming(commands: impl Into<PathBuf>, out: &Path) -> Result<Self> {
        Self::resuming_with(commands, out, None, None)
    }

    /// The same with another shell or folder for the jobs. Those of someone else's dispatch are not taken on trust.
    pub fn resuming_with(
        commands: impl Into<PathBuf>,
        out: &Path,
        shell: Option<PathBuf>,
        folder: Option<PathBuf>,
    ) -> Result<Self> {
        let stored = super::stored::read(out, shell, folder)?;
        Ok(Self { commands: commands.into(), out: Some(out.to_owned()), resumes: true, ..stored })
    }

    pub(super) fn working_folder(&self) -> Result<PathBuf> {
        let folder = self.folder.as_deref().unwrap_or(Path::new("."));
        let found = folder.join(".").canonicalize();
        found.map_err(|cause| Error::in_file(folder, format!("the jobs cannot run here: {cause}; give --folder")))
    }

    /// A policy that learns is resumed with what it has learned.
    pub(super) fn policy_in_force(&self) -> String {
        let learned = self.out.as_ref().filter(|_| self.learns && self.resumes).map(|out| out.join(LEARNED));
        let learned = learned.filter(|run| run.join(POLICY).exists());
        learned.map_or(self.policy.clone(), |run| run.display().to_string())
    }

    pub(super) fn capacities(&self, cluster: &Cluster) -> Result<Vec<Capacity>> {
        let (shares, is_local) = (cluster.core_shares(), cluster.ranks() == 1);
        let agents = if is_local { self.slots.len().max(1) } else { shares.len() };
        if agents > MAX_AGENTS || !self.slots.iter().all(|slots| (1..=MAX_SLOTS).contains(slots)) {
            return Err(Error::Input(format!("--slots: give 1 to {MAX_SLOTS} for each of up to {MAX_AGENTS} agents")));
        } else if !self.cpus.iter().chain(&self.memory).all(|size| (1e-3..=1e9).contains(size)) {
            return Err(Error::input("--cpus and --mem must be from 0.001 to 1e9"));
        } else if self.slots.len().max(self.cpus.len()).max(self.memory.len()) > agents {
            return Err(Error::Input(format!(
                "--slots, --cpus or --mem has more entries than there are agents ({agents})"
            )));
        } else if self.timeout == Some(Duration::ZERO) {
            return Err(Error::input("--timeout must be above 0; without it there is none"));
        } else if !(Duration::from_millis(100)..=Duration::from_secs(86_400)).contains(&self.report_every) {
            return Err(Error::input("--report-every must be from 100ms to 1day"));
        }
        fn nth<T: Copy>(list: &[T], agent: usize) -> Option<T> {
            Some(list[agent.checked_rem(list.len())?])
        }
        let capacity = |agent| {
            let rank = if is_local { 0 } else { agent };
            let slots = nth(&self.slots, agent).unwrap_or((shares[rank] as usize).max(1));
            let share =
                if agents > shares.len() { slots as f64 / self.slots.iter().sum::<usize>() as f64 } else { 1.0 };
            let cpus = nth(&self.cpus, agent).unwrap_or(share * shares[rank]);
            Capacity { rank, slots, cpus, memory: nth(&self.memory, agent), share }
        };
        Ok((0..agents).map(capacity).collect())
    }
}
