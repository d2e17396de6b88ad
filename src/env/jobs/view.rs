//! What a scheduler can know and do. Heuristics and learned policies all get the same view.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::engine::Rng;

/// What some jobs occupy. Every part adds up over jobs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Processors.
    pub cpu: f64,
    /// Memory, in GiB for a log.
    pub mem: f64,
    /// The number of jobs.
    pub jobs: f64,
    /// The jobs, each counted from 0 to 1 by how long a time limit it asked for, and ½ without one.
    pub long_jobs: f64,
    /// The processors, weighted in the same way.
    pub long_cpu: f64,
}

impl Usage {
    /// The use of some jobs whose time limits are not known.
    pub fn of(cpu: f64, mem: f64, jobs: f64) -> Self {
        Self { cpu, mem, jobs, long_jobs: 0.5 * jobs, long_cpu: 0.5 * cpu }
    }

    /// This plus `times` × `other`.
    #[inline(always)]
    pub fn plus(self, times: f64, other: Self) -> Self {
        Self {
            cpu: self.cpu + times * other.cpu,
            mem: self.mem + times * other.mem,
            jobs: self.jobs + times * other.jobs,
            long_jobs: self.long_jobs + times * other.long_jobs,
            long_cpu: self.long_cpu + times * other.long_cpu,
        }
    }
}

/// A resource as the scheduler sees it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Seen {
    /// 1 over its processors.
    pub per_cpu: f64,
    /// 1 over its memory.
    pub per_mem: f64,
    /// False while it is away.
    pub is_present: bool,
    /// Its use at the last report.
    pub reported: Usage,
    /// The report, plus what the jobs sent to it since had declared.
    pub tracked: Usage,
    /// The mean number of jobs' worth of progress that it lost to overload, over the last report's periods.
    pub held_up: f64,
}

impl Seen {
    /// A resource that is present and idle.
    pub fn new(cpus: f64, memory: f64) -> Self {
        let (reported, tracked) = Default::default();
        Self { per_cpu: 1.0 / cpus, per_mem: 1.0 / memory, is_present: true, reported, tracked, held_up: 0.0 }
    }

    /// The larger of the shares of its processors and its memory that `usage` takes.
    #[inline(always)]
    pub fn load(&self, usage: Usage) -> f64 {
        let (cpu, mem) = (usage.cpu * self.per_cpu, usage.mem * self.per_mem);
        if cpu > mem { cpu } else { mem }
    }
}

/// All that a scheduler knows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct View {
    /// Every resource, present or not.
    pub resources: Vec<Seen>,
    /// Jobs waiting, including the one on offer.
    pub queue: usize,
    /// What the job on offer declares. A generated job declares nothing, and stands as `typical`.
    pub job: Usage,
    /// The mean job.
    pub typical: Usage,
    /// Whether jobs may still arrive. Once none will, a delay is a last resort.
    pub is_arriving: bool,
    /// Changes whenever `resources` does for any reason but a dispatch.
    pub edition: u64,
}

impl View {
    /// No report yet, and a `typical` job on offer.
    pub fn new(resources: Vec<Seen>, typical: Usage) -> Self {
        Self { resources, queue: 0, job: typical, typical, is_arriving: true, edition: 0 }
    }

    /// The variance of the present resources' reported loads, each capped at 1, and the share of them above 1.
    #[inline]
    pub fn imbalance(&self) -> (f64, f64) {
        let (loads, present) = (self.present().map(|(_, seen)| seen.load(seen.reported)), self.present().count());
        let mean = |part: &dyn Fn(f64) -> f64| loads.clone().map(part).sum::<f64>() / present.max(1) as f64;
        let mean_load = mean(&|load| load.min(1.0));
        (mean(&|load| (load.min(1.0) - mean_load).powi(2)), mean(&|load| f64::from(load > 1.0)))
    }

    /// The resources that are present, with their numbers. There is one whenever a job is on offer.
    #[inline(always)]
    pub fn present(&self) -> impl Iterator<Item = (usize, &Seen)> + Clone {
        self.resources.iter().enumerate().filter(|(_, seen)| seen.is_present)
    }
}

/// What to do with the job on offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    /// Send it to this resource, which must be present.
    Resource(usize),
    /// Offer it again at the next arrival, report or outage.
    Delay,
}

/// A heuristic or a learned policy.
pub trait Scheduler {
    /// Decides on the job on offer. The choice is always carried out.
    fn choose(&mut self, view: &View) -> Choice;
}

/// The truth at a load report, which only rewards and evaluation use.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Report {
    /// How many reports this stands for. Nothing happens between them.
    pub periods: u64,
    /// The variance of the present resources' loads, each capped at 1.
    pub load_variance: f64,
    /// The mean number of jobs' worth of progress lost to queueing and overload since the last report.
    pub jobs_held_up: f64,
}

/// What happens next in an episode.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Event {
    /// A job is on offer, and stays so until it is decided.
    Offer,
    /// The resources have reported.
    Report(Report),
    /// No more jobs will arrive, but some may remain: a training episode is cut off here.
    Cutoff,
    /// Every job is complete.
    Drained,
}

/// A scheduling problem as learners see it.
pub trait Scheduling: Sync {
    /// One training episode in progress.
    type Episode: Serialize + DeserializeOwned + Send;

    /// Draws a training episode.
    fn begin(&self, rng: &mut Rng) -> Self::Episode;
    /// Runs to the next event.
    fn advance(&self, episode: &mut Self::Episode) -> Event;
    /// Answers an [`Event::Offer`].
    fn decide(&self, episode: &mut Self::Episode, choice: Choice);
    /// What the scheduler knows.
    fn view<'e>(&'e self, episode: &'e Self::Episode) -> &'e View;
    /// The number of resources.
    fn resources(&self) -> usize;
}
