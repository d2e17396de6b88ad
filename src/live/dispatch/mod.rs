//! Runs a file of shell commands on resource agents, placed by a policy.
//!
//! Rank 0 calls [`dispatch`], and every other rank calls [`serve`]. Every rank is an agent.

mod agent;
mod commands;
mod journal;
mod mail;
mod market;
mod master;
mod monitor;
mod placer;
mod relay;
mod slot;
mod summary;
mod warden;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::engine::Cluster;
use crate::{Error, Result};
use agent::{Agents, Capacity, Setup};
use journal::Journal;
use mail::Mailbox;
use master::Master;
use placer::Placer;
pub use summary::Summary;

const MAX_AGENTS: usize = 4096;
const MAX_SLOTS: usize = 4096;

/// What to run, and how.
#[derive(Debug, Clone)]
pub struct Options {
    /// The file of commands, one a line.
    pub commands: PathBuf,
    /// A heuristic for jobs, `contract-net`, or a run folder.
    pub policy: String,
    /// Whether a run's policy goes on learning.
    pub learns: bool,
    /// The folder for the log and the output, or `None` for a new one in `runs/`.
    pub out: Option<PathBuf>,
    /// Whether to skip the jobs that `out` has logged as done.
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

    /// A policy that learns is resumed with what it has learned.
    fn policy_in_force(&self) -> String {
        let learned = self.out.as_ref().filter(|_| self.learns && self.resumes).map(|out| out.join(journal::LEARNED));
        let learned = learned.filter(|run| run.join(crate::run::POLICY).exists());
        learned.map_or(self.policy.clone(), |run| run.display().to_string())
    }

    fn capacities(&self, cluster: &Cluster) -> Result<Vec<Capacity>> {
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

/// What a dispatch has to tell while it goes on.
pub enum Event<'a> {
    /// The jobs, the agents and the policy in one line.
    Began(&'a str),
    /// A job has failed, or an agent was drained or has returned.
    Note(&'a str),
    /// So many of all jobs are over.
    Progress(usize, usize),
}

/// Runs the commands, and returns once no process of theirs is left.
///
/// Setting `interrupt` stops the running jobs. Jobs that fail are counted in the summary, and are no error.
pub fn dispatch(
    cluster: &Cluster,
    options: &Options,
    interrupt: &AtomicBool,
    observe: impl FnMut(Event),
) -> Result<Summary> {
    let prepare = || {
        let (capacities, mut commands) = (options.capacities(cluster)?, commands::read(&options.commands)?);
        let placer = Placer::new(options, &capacities)?;
        let folder = std::env::current_dir().map_err(|cause| Error::Failed(format!("no working folder: {cause}")))?;
        let journal = Journal::open(options, &mut commands)?;
        let (shell, timeout, is_market) = (options.shell.clone(), options.timeout, placer.is_market());
        Ok((
            Setup { capacities, folder: folder.into_os_string(), shell: shell.into(), timeout, is_market },
            commands,
            placer,
            journal,
        ))
    };
    let (setup, commands, placer, journal) = prepare().inspect_err(|_: &Error| cluster.broadcast(&mut Vec::new()))?;
    cluster.broadcast(&mut postcard::to_stdvec(&setup).expect("a setup has no map or unsized part"));
    let mut mailbox = Mailbox::new(cluster, &setup);
    let agents = Agents::new(&setup, cluster, Some(journal.output_folder()), &mut mailbox);
    Master::new(options, &setup, commands, placer, journal, mailbox).run(agents, interrupt, observe)
}

/// On every rank but the master: runs the jobs that it sends, until it is done.
pub fn serve(cluster: &Cluster, interrupt: &AtomicBool) -> Result<()> {
    let mut message = Vec::new();
    cluster.broadcast(&mut message);
    if !message.is_empty() {
        let setup =
            postcard::from_bytes(&message).map_err(|_| Error::Failed("the ranks run different builds".to_owned()))?;
        let mut mailbox = Mailbox::new(cluster, &setup);
        let mut agents = Agents::new(&setup, cluster, None, &mut mailbox);
        while !agents.are_dismissed() {
            agents.serve(&mut mailbox, Duration::MAX, interrupt);
        }
    }
    Ok(())
}
