//! Another program's reports and jobs, turned into the view that a scheduler has in a simulation.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::scenario::task;
use super::{Choice, Job, Scenario, Scheduler, Seen, Span, Usage, View};

const SIZES: std::ops::RangeInclusive<f64> = 0.0..=1e18;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Request {
    #[serde(rename = "id")]
    _id: Option<serde::de::IgnoredAny>,
    resources: Option<Vec<Reported>>,
    job: Option<Declared>,
    queue: Option<u32>,
    is_arriving: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reported {
    cpu: f64,
    mem: Option<f64>,
    #[serde(default)]
    cpu_used: f64,
    #[serde(default)]
    mem_used: f64,
    jobs: Option<f64>,
    long_jobs: Option<f64>,
    long_cpu: Option<f64>,
    present: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Declared {
    cpu: Option<f64>,
    mem: Option<f64>,
    limit: Option<f64>,
}

/// What a desk needs to know of the grid and the log. A policy file holds it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Workload {
    pub resources: usize,
    typical: Usage,
    /// The typical run time, against which a time limit counts as long.
    job_seconds: f64,
    has_log: bool,
}

impl Workload {
    pub fn of(scenario: &Scenario) -> Self {
        Self {
            resources: scenario.resources.len(),
            typical: scenario.typical,
            job_seconds: scenario.job_seconds,
            has_log: !scenario.part(Span::Training).is_empty(),
        }
    }
}

pub(crate) struct Desk {
    workload: Workload,
    scheduler: Box<dyn Scheduler>,
    /// The one number of resources that the scheduler fits, if it is tied to one.
    tied_to: Option<usize>,
    view: View,
    declared: f64,
}

impl Desk {
    pub fn new(workload: Workload, scheduler: Box<dyn Scheduler>, tied_to: Option<usize>) -> Self {
        Self { workload, scheduler, tied_to, view: View::new(Vec::new(), workload.typical), declared: 0.0 }
    }

    fn seen(&self, reported: &Reported) -> Result<Seen, String> {
        let &Reported { cpu, mem, cpu_used, mem_used, jobs, long_jobs, long_cpu, present } = reported;
        let plain = Usage::of(cpu_used, mem_used, jobs.unwrap_or(cpu_used / self.view.typical.cpu));
        let usage = Usage {
            long_jobs: long_jobs.unwrap_or(plain.long_jobs),
            long_cpu: long_cpu.unwrap_or(plain.long_cpu),
            ..plain
        };
        // A sum from which jobs were taken away can be a rounding error below 0.
        let is_sound = [cpu_used, mem_used, usage.jobs, usage.long_jobs, usage.long_cpu]
            .iter()
            .all(|size| SIZES.contains(&(size + 1e-6)));
        if !is_sound || ![Some(cpu), mem].iter().flatten().all(|size| SIZES.contains(&(size - 1e-9))) {
            return Err("a resource's `cpu` and `mem` must be above 0, and its other numbers at least 0".to_owned());
        }
        let idle = Seen::new(cpu, mem.unwrap_or(f64::INFINITY));
        Ok(Seen { is_present: present.unwrap_or(true), reported: usage, tracked: usage, ..idle })
    }

    fn usage(&self, &Declared { cpu, mem, limit }: &Declared) -> Result<Option<Usage>, String> {
        if ![cpu, mem, limit].iter().flatten().all(|size| SIZES.contains(size)) || cpu.is_some_and(|cpu| cpu < 1e-9) {
            return Err("a job's `cpu` must be above 0, and its `mem` and `limit` at least 0".to_owned());
        }
        let job = Job {
            submit: 0.0,
            seconds: 0.0,
            cpu: cpu.unwrap_or(self.view.typical.cpu),
            mem: mem.unwrap_or(0.0),
            limit,
        };
        Ok(cpu.or(mem).or(limit).map(|_| task(&job, 0, 0.0, self.workload.job_seconds).usage()))
    }

    pub fn answer(&mut self, request: Request) -> Result<Value, String> {
        let report = request.resources.map(|all| all.iter().map(|one| self.seen(one)).collect::<Result<Vec<_>, _>>());
        let (report, job) = (report.transpose()?, request.job.map(|job| self.usage(&job)).transpose()?);
        match (report.as_ref().unwrap_or(&self.view.resources).len(), self.tied_to) {
            (0, _) if report.is_some() => {
                return Err("`resources` is empty: give those that are away as not `present`".to_owned());
            }
            (0, _) => return Err("no report with any `resources` has come yet".to_owned()),
            (count, Some(tied_to)) if count != tied_to => {
                return Err(format!("this policy fits {tied_to} resources only"));
            }
            _ if report.is_none() && job.is_none() => return Err("give `resources`, a `job`, or both".to_owned()),
            _ => {}
        }
        let view = &mut self.view;
        if let Some(resources) = report {
            (view.resources, view.edition) = (resources, view.edition + 1);
        }
        let Some(job) = job else { return Ok(json!({ "ok": true })) };
        // Without a log there is no typical job in the caller's units, but for the mean of those so far.
        if let Some(job) = job.filter(|_| !self.workload.has_log) {
            self.declared += 1.0;
            view.typical = view.typical.plus(1.0 / self.declared, job.plus(-1.0, view.typical));
        }
        view.job = job.unwrap_or(view.typical);
        (view.queue, view.is_arriving) = (request.queue.unwrap_or(1) as usize, request.is_arriving.unwrap_or(true));
        let is_any_present = view.present().next().is_some();
        Ok(match is_any_present.then(|| self.scheduler.choose(view)) {
            Some(Choice::Resource(index)) => {
                view.resources[index].tracked = view.resources[index].tracked.plus(1.0, view.job);
                json!({ "resource": index })
            }
            _ => json!({ "resource": null }),
        })
    }
}
