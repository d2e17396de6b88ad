//! One resource running its jobs. Overloaded, it shares itself evenly: every job slows by its load.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use serde::{Deserialize, Serialize};

use super::{Seen, Usage};

/// A job in the system.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Task {
    /// In the queue, the seconds of work left. On a resource, the `progress` at which it completes.
    pub due: f64,
    pub submitted: f64,
    pub id: u32,
    pub cpu: f32,
    pub mem: f32,
    pub longness: f32,
}

impl Task {
    #[inline(always)]
    pub fn usage(&self) -> Usage {
        let (cpu, longness) = (f64::from(self.cpu), f64::from(self.longness));
        Usage { cpu, mem: self.mem.into(), jobs: 1.0, long_jobs: longness, long_cpu: longness * cpu }
    }
}

/// The sooner due is the greater, for the heap. Times are not negative, so their bits order them.
impl Ord for Task {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        other.due.to_bits().cmp(&self.due.to_bits())
    }
}

impl PartialOrd for Task {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Task {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Task {}

/// What all resources have done.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub completed: u64,
    pub response_seconds: f64,
    /// Each job's number and time of completion, if they are wanted.
    pub completions: Option<Vec<(u32, f64)>>,
}

/// Resources do not affect each other, so each is brought up to date only when someone looks at it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Running {
    tasks: BinaryHeap<Task>,
    pub usage: Usage,
    /// Job-seconds of progress lost since the last report.
    pub lost_seconds: f64,
    updated: f64,
    /// The seconds of work that a job would have done, had it run since the resource was last idle.
    progress: f64,
}

impl Running {
    #[inline(always)]
    fn slowdown(&self, seen: &Seen) -> f64 {
        let load = seen.load(self.usage);
        if load > 1.0 { load } else { 1.0 }
    }

    #[inline(always)]
    pub fn next_completion(&self, seen: &Seen) -> f64 {
        self.tasks.peek().map_or(f64::INFINITY, |task| self.updated + (task.due - self.progress) * self.slowdown(seen))
    }

    #[inline]
    pub fn advance(&mut self, now: f64, seen: &Seen, ledger: &mut Ledger) {
        loop {
            let completion = self.next_completion(seen);
            let until = if completion < now { completion } else { now };
            let (elapsed, slowdown) = (until - self.updated, self.slowdown(seen));
            let work = if slowdown > 1.0 { elapsed / slowdown } else { elapsed };
            self.lost_seconds += (elapsed - work) * self.usage.jobs;
            (self.progress, self.updated) = (self.progress + work, until);
            let Some(task) = (completion <= now).then(|| self.tasks.pop()).flatten() else { return };
            ledger.completed += 1;
            ledger.response_seconds += completion - task.submitted;
            if let Some(completions) = &mut ledger.completions {
                completions.push((task.id, completion));
            }
            // Starting from exact zeros again keeps rounding errors from building up.
            let is_idle = self.tasks.is_empty();
            (self.usage, self.progress) =
                if is_idle { Default::default() } else { (self.usage.plus(-1.0, task.usage()), task.due) };
        }
    }

    /// Starts a job. The resource must be up to date.
    #[inline]
    pub fn start(&mut self, task: Task) {
        self.usage = self.usage.plus(1.0, task.usage());
        self.tasks.push(Task { due: self.progress + task.due, ..task });
    }

    /// Takes off every job, each with the work that it has left. The resource must be up to date.
    pub fn evict(&mut self) -> impl Iterator<Item = Task> {
        let progress = std::mem::take(&mut self.progress);
        self.usage = Usage::default();
        self.tasks.drain().map(move |task| Task { due: (task.due - progress).max(0.0), ..task })
    }
}
