//! What a dispatch is asked to do, and the agents that follow from it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::agent::Capacity;
use super::journal::{LEARNED, OPTIONS};
use crate::engine::Cluster;
use crate::input::read_text;
use crate::run::{FORMAT, POLICY, check_format};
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

#[derive(Serialize, Deserialize)]
struct Stored<O> {
    format: u32,
    options: O,
}

impl Options {
    /// The command line's defaults.
    pub fn new(commands: impl Into<PathBuf>) -> Self {
        Self {
            commands: commands.into(),
            policy: "llf-tracked".to_owned(),
            learns: false,
            out: None,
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

    /// Continues the dispatch in `out`, with the options of its last sitting.
    pub fn resuming(commands: impl Into<PathBuf>, out: &Path) -> Result<Self> {
        let (path, defaults) = (out.join(OPTIONS), Self::new(commands));
        let stored = if path.exists() {
            let text = read_text(&path, 1)?;
            let stored: Stored<Self> = serde_json::from_str(&text).map_err(|cause| Error::in_file(&path, cause))?;
            check_format(&path, stored.format)?;
            stored.options
        } else {
            defaults.clone()
        };
        Ok(Self { commands: defaults.commands, out: Some(out.to_owned()), resumes: true, ..stored })
    }

    /// What [`resuming`](Self::resuming) reads.
    pub(super) fn to_stored(&self) -> Result<String> {
        serde_json::to_string_pretty(&Stored { format: FORMAT, options: self }).map_err(Error::input)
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
