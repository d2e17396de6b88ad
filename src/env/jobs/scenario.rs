//! A grid with its workload: everything that episodes are drawn from.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use super::resource::Task;
use super::{Choice, Event, Job, Log, Scheduling, Simulation, Usage, View};
use crate::engine::Rng;
use crate::env::{below, exponential, within};
use crate::{Error, Result};

const EPISODE_SECONDS: f64 = 48.0 * 3600.0;
const RUN_SECONDS: Range<f64> = 60.0..900.0;
/// A generated job's main demand, as a share of the smallest resource.
const MAIN_DEMAND: Range<f64> = 0.05..0.2;
const OTHER_DEMAND: f64 = 0.25;
/// A training episode replays this share of a log's training jobs.
const WINDOW_SHARE: f64 = 0.25;
/// It multiplies the load by one of these, so that training meets busier days than the log's own.
const TRAINING_PRESSURE: Range<f64> = 0.7..1.5;
/// The most work that may be offered, as a multiple of the capacity.
const MAX_LOAD: f64 = 100.0;
const MAX_GENERATED: f64 = 1e8;

/// A machine or a site that runs jobs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Resource {
    /// Processors.
    pub cpu: f64,
    /// Memory.
    pub mem: f64,
    /// The mean seconds between its return and its next outage.
    pub uptime: f64,
    /// The mean seconds of an outage. With 0 it never leaves.
    pub downtime: f64,
}

impl Resource {
    /// `count` resources whose capacities stand as 1 : 1 : 1.5 : 1.5 : 2 : 2 : 3 : 4, repeated.
    pub fn paper_grid(count: usize, uptime: f64, downtime: f64) -> Vec<Self> {
        let sizes = [1.0, 1.0, 1.5, 1.5, 2.0, 2.0, 3.0, 4.0].into_iter().cycle().take(count);
        sizes.map(|size| Self { cpu: size, mem: size, uptime, downtime }).collect()
    }
}

/// Which jobs an episode is drawn from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Span {
    /// A random window of a log's first 70%.
    Training,
    /// The whole of a log's last 30%.
    Evaluation,
}

/// Where an episode's next job comes from.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Arrivals {
    Generated { rng: Rng, id: u32, now: f64, until: f64, mean_gap: f64, smallest: [f64; 2] },
    Logged { jobs: Range<usize>, origin: f64 },
}

/// Resources, reports and a workload.
#[derive(Debug, Clone)]
pub struct Scenario {
    pub(super) resources: Vec<Resource>,
    pub(super) report_every: f64,
    /// Empty for the generator.
    jobs: Vec<Job>,
    load: Option<f64>,
    pub(super) typical: Usage,
    pub(super) job_seconds: f64,
    training_seconds: f64,
}

impl Scenario {
    /// The paper's generator, at the arrival rate that offers `load` times the grid's capacity.
    pub fn generated(resources: Vec<Resource>, report_every: f64, load: f64) -> Result<Self> {
        let [cpu, mem] = smallest(&resources).map(|size| size * middle(MAIN_DEMAND) * (1.0 + OTHER_DEMAND) / 2.0);
        let typical = Usage::of(cpu, mem, 1.0);
        let scenario = Self {
            resources,
            report_every,
            jobs: Vec::new(),
            load: Some(load),
            typical,
            job_seconds: middle(RUN_SECONDS),
            training_seconds: EPISODE_SECONDS,
        };
        if EPISODE_SECONDS / scenario.mean_gap() > MAX_GENERATED {
            return Err(Error::Input(format!(
                "generated jobs are sized by the smallest resource, and filling the others would take over {MAX_GENERATED} an episode"
            )));
        }
        Ok(scenario)
    }

    /// Replays `log`. With a `load`, each episode scales the resources so that its jobs offer that
    /// share of their capacity. Without one, the resources are as given.
    pub fn logged(resources: Vec<Resource>, report_every: f64, log: Log, load: Option<f64>) -> Result<Self> {
        let mut scenario = Self {
            resources,
            report_every,
            jobs: log.jobs,
            load,
            typical: Usage::default(),
            job_seconds: 0.0,
            training_seconds: EPISODE_SECONDS,
        };
        let [training, evaluation] = [Span::Training, Span::Evaluation].map(|span| scenario.part(span));
        if training.is_empty() {
            return Err(Error::input("a log needs at least two usable jobs: one to train on and one to evaluate on"));
        }
        let jobs = &scenario.jobs[training.clone()];
        let total = |part: fn(&Job) -> f64| jobs.iter().map(part).sum::<f64>();
        scenario.job_seconds = total(|job| job.cpu * job.seconds) / total(|job| job.cpu);
        let share = 1.0 / jobs.len() as f64;
        scenario.typical =
            jobs.iter().fold(Usage::default(), |sum, job| sum.plus(share, scenario.task(job, 0, 0.0).usage()));
        for part in [training, evaluation].into_iter().filter(|_| load.is_none()) {
            let (work, spread) = demand(&scenario.jobs[part]);
            let ([cpu, mem], [cpus, memory]) = (work.map(|work| work / spread), capacity(&scenario.resources));
            if cpu / cpus > MAX_LOAD || mem / memory > MAX_LOAD {
                let cause = format!(
                    "the log keeps {cpu:.0} processors and {mem:.0} GiB busy, over {MAX_LOAD} times what the resources have"
                );
                return Err(Error::Input(cause + ": check their units, or give --load to scale them"));
            }
        }
        Ok(scenario)
    }

    /// Makes generated training episodes this long instead of 48 hours.
    pub fn with_training_seconds(self, training_seconds: f64) -> Self {
        Self { training_seconds, ..self }
    }

    /// The seconds between load reports.
    pub fn report_every(&self) -> f64 {
        self.report_every
    }

    /// How long a processor is typically taken for, by the training jobs.
    pub fn job_seconds(&self) -> f64 {
        self.job_seconds
    }

    /// The places in the log of a span's jobs. Empty for the generator.
    pub fn part(&self, span: Span) -> Range<usize> {
        let split = self.jobs.len() * 7 / 10;
        if span == Span::Training { 0..split } else { split..self.jobs.len() }
    }

    /// An episode whose arrivals and outages depend on `rng` alone, whatever the scheduler does.
    pub fn episode(&self, span: Span, rng: &mut Rng) -> Simulation {
        let capacity = capacity(&self.resources);
        if self.jobs.is_empty() {
            let (mean_gap, smallest) = (self.mean_gap(), smallest(&self.resources));
            let until = if span == Span::Training { self.training_seconds } else { EPISODE_SECONDS };
            let arrivals = Arrivals::Generated { rng: Rng::from_rng(rng), id: 0, now: 0.0, until, mean_gap, smallest };
            return Simulation::new(self, arrivals, until, [1.0; 2], rng);
        }
        let (mut jobs, mut pressure) = (self.part(span), 1.0);
        if span == Span::Training {
            pressure = within(rng, TRAINING_PRESSURE);
            let length = ((jobs.len() as f64 * WINDOW_SHARE) as usize).max(jobs.len().min(1000));
            let first = below(rng, jobs.len() - length + 1);
            jobs = first..first + length;
        }
        let (work, spread) = demand(&self.jobs[jobs.clone()]);
        let (offered, origin) = (work.map(|work| work / spread), self.jobs[jobs.start].submit);
        let scale = |part: usize| {
            self.load.filter(|_| offered[part] > 0.0).map_or(1.0, |load| offered[part] / load / capacity[part])
        };
        let scale = [scale(0) / pressure, scale(1) / pressure];
        let mut seconds = self.jobs[jobs.end - 1].submit - origin;
        let draining = |part: usize| work[part] / (scale[part] * capacity[part]);
        let least = draining(0).max(draining(1));
        // What a burst's placements cost shows only after its last arrival.
        if span == Span::Training && seconds < least / 2.0 {
            seconds = 2.0 * least + 4.0 * self.report_every;
        }
        Simulation::new(self, Arrivals::Logged { jobs, origin }, seconds, scale, rng)
    }

    /// The mean seconds between generated jobs.
    fn mean_gap(&self) -> f64 {
        let [cpu, mem] = capacity(&self.resources);
        middle(RUN_SECONDS) / (self.load.unwrap_or(1.0) * (cpu / self.typical.cpu).min(mem / self.typical.mem))
    }

    #[inline]
    pub(super) fn next_job(&self, arrivals: &mut Arrivals) -> Option<Task> {
        match arrivals {
            Arrivals::Logged { jobs, origin } => {
                jobs.next().map(|index| self.task(&self.jobs[index], index as u32, *origin))
            }
            Arrivals::Generated { rng, id, now, until, mean_gap, smallest } => {
                *now += exponential(rng, *mean_gap);
                *id = id.wrapping_add(1);
                let (main, due) = (within(rng, MAIN_DEMAND), within(rng, RUN_SECONDS));
                let cpu_bound = f64::from(u8::from(rng.random::<bool>()));
                let demand = |part: usize, is_main: f64| {
                    (main * smallest[part] * (OTHER_DEMAND + is_main * (1.0 - OTHER_DEMAND))) as f32
                };
                let (cpu, mem) = (demand(0, cpu_bound), demand(1, 1.0 - cpu_bound));
                (now < until).then_some(Task { due, submitted: *now, id: *id - 1, cpu, mem, longness: 0.5 })
            }
        }
    }

    #[inline]
    pub(super) fn task(&self, job: &Job, id: u32, origin: f64) -> Task {
        task(job, id, origin, self.job_seconds)
    }
}

/// `job_seconds` is the typical run time.
#[inline]
pub(super) fn task(job: &Job, id: u32, origin: f64, job_seconds: f64) -> Task {
    let longness = job.limit.map_or(0.5, |limit| limit / (limit + job_seconds)) as f32;
    Task { due: job.seconds, submitted: job.submit - origin, id, cpu: job.cpu as f32, mem: job.mem as f32, longness }
}

impl Scheduling for Scenario {
    type Episode = Simulation;

    fn begin(&self, rng: &mut Rng) -> Simulation {
        self.episode(Span::Training, rng)
    }

    #[inline]
    fn advance(&self, episode: &mut Simulation) -> Event {
        episode.advance(self)
    }

    #[inline]
    fn decide(&self, episode: &mut Simulation, choice: Choice) {
        episode.decide(choice);
    }

    #[inline]
    fn view<'e>(&'e self, episode: &'e Simulation) -> &'e View {
        episode.view()
    }

    fn resources(&self) -> usize {
        self.resources.len()
    }
}

/// The processor-seconds and GiB-seconds of `jobs`, and the seconds over which they arrive. Jobs that arrive
/// all at once count as spread over their mean run time.
fn demand(jobs: &[Job]) -> ([f64; 2], f64) {
    let [cpu, mem, seconds] = jobs.iter().fold([0.0; 3], |[cpu, mem, seconds], job| {
        [cpu + job.cpu * job.seconds, mem + job.mem * job.seconds, seconds + job.seconds]
    });
    ([cpu, mem], (jobs[jobs.len() - 1].submit - jobs[0].submit).max(seconds / jobs.len() as f64))
}

fn capacity(resources: &[Resource]) -> [f64; 2] {
    resources.iter().fold([0.0; 2], |[cpu, mem], resource| [cpu + resource.cpu, mem + resource.mem])
}

fn smallest(resources: &[Resource]) -> [f64; 2] {
    resources.iter().fold([f64::INFINITY; 2], |[cpu, mem], resource| [cpu.min(resource.cpu), mem.min(resource.mem)])
}

fn middle(range: Range<f64>) -> f64 {
    range.start.midpoint(range.end)
}
