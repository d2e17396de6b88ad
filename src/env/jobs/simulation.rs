//! One episode: arrivals, load reports and outages in time order, stepped by the caller.

use std::collections::VecDeque;

use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use super::resource::{Ledger, Running, Task};
use super::scenario::Arrivals;
use super::{Choice, Event, Outcome, Report, Scenario, Seen, Usage, View};
use crate::engine::Rng;
use crate::env::exponential;

/// Sums over the reports made while jobs arrive.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Balance {
    reports: f64,
    load_std: f64,
    overloaded_share: f64,
}

/// An episode in progress. It holds only the jobs that are waiting or running.
#[derive(Debug, Serialize, Deserialize)]
pub struct Simulation {
    now: f64,
    /// When the arrivals end.
    seconds: f64,
    arrivals: Arrivals,
    next_job: Option<Task>,
    /// First come, first served.
    queue: VecDeque<Task>,
    /// False from a delay until the next event.
    is_offering: bool,
    /// Job-seconds spent in the queue since the last report.
    queued_seconds: f64,
    running: Vec<Running>,
    present: usize,
    /// When each resource next leaves or returns, and the soonest of these.
    turns: Vec<f64>,
    next_turn: (f64, usize),
    outage_rng: Rng,
    reports: u64,
    submitted: u64,
    ledger: Ledger,
    balance: Balance,
    view: View,
}

impl Simulation {
    /// `scale` multiplies the resources' processors and memory.
    pub(super) fn new(
        scenario: &Scenario,
        mut arrivals: Arrivals,
        seconds: f64,
        scale: [f64; 2],
        rng: &mut Rng,
    ) -> Self {
        let resources = scenario.resources.iter();
        let seen = resources.clone().map(|resource| Seen::new(resource.cpu * scale[0], resource.mem * scale[1]));
        let mut outage_rng = Rng::from_rng(rng);
        let first_outage = |resource: &super::Resource| {
            if resource.downtime > 0.0 { exponential(&mut outage_rng, resource.uptime) } else { f64::INFINITY }
        };
        let turns: Vec<f64> = resources.map(first_outage).collect();
        Self {
            now: 0.0,
            seconds,
            next_job: scenario.next_job(&mut arrivals),
            arrivals,
            queue: VecDeque::new(),
            is_offering: true,
            queued_seconds: 0.0,
            running: turns.iter().map(|_| Running::default()).collect(),
            present: turns.len(),
            next_turn: soonest(&turns),
            turns,
            outage_rng,
            reports: 0,
            submitted: 0,
            ledger: Ledger::default(),
            balance: Balance::default(),
            view: View::new(seen.collect(), scenario.typical),
        }
    }

    /// What the scheduler knows.
    #[inline]
    pub fn view(&self) -> &View {
        &self.view
    }

    /// The simulated seconds since the start.
    pub fn now(&self) -> f64 {
        self.now
    }

    /// When the arrivals end.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// From now on, keeps each job's number and time of completion.
    pub fn record_completions(&mut self) {
        self.ledger.completions.get_or_insert_default();
    }

    /// What [`record_completions`](Self::record_completions) has kept.
    pub fn completions(&self) -> &[(u32, f64)] {
        self.ledger.completions.as_deref().unwrap_or_default()
    }

    /// The measures so far. They are final after [`Event::Drained`].
    pub fn outcome(&self) -> Outcome {
        Outcome {
            load_std: self.balance.load_std / self.balance.reports,
            overloaded_share: self.balance.overloaded_share / self.balance.reports,
            mean_response: self.ledger.response_seconds / self.ledger.completed as f64,
            submitted: self.submitted,
            completed: self.ledger.completed,
        }
    }

    /// Runs to the next event. `scenario` must be the one that drew the episode.
    #[inline]
    pub fn advance(&mut self, scenario: &Scenario) -> Event {
        loop {
            if let Some(task) = self.queue.front().filter(|_| self.is_offering && self.present > 0) {
                if let Arrivals::Logged { .. } = self.arrivals {
                    self.view.job = task.usage();
                }
                self.view.queue = self.queue.len();
                return Event::Offer;
            }
            let [last_report, next_report] =
                [self.reports, self.reports + 1].map(|count| count as f64 * scenario.report_every);
            let is_closed = self.next_job.is_none() && last_report >= self.seconds && self.reports > 0;
            self.is_offering = true;
            if is_closed && std::mem::take(&mut self.view.is_arriving) {
                return Event::Cutoff;
            } else if is_closed && self.ledger.completed >= self.submitted && self.now == last_report {
                return Event::Drained;
            } else if let Some(task) =
                self.next_job.filter(|task| task.submitted <= next_report && task.submitted <= self.next_turn.0)
            {
                self.wait_until(task.submitted);
                self.queue.push_back(task);
                self.submitted += 1;
                self.next_job = scenario.next_job(&mut self.arrivals);
            } else if self.next_turn.0 < next_report {
                self.leave_or_return(scenario);
            } else {
                return Event::Report(self.report(scenario.report_every));
            }
        }
    }

    /// Answers an [`Event::Offer`].
    ///
    /// # Panics
    /// If no job is on offer, or the resource is away.
    #[inline]
    pub fn decide(&mut self, choice: Choice) {
        let Choice::Resource(index) = choice else { return self.is_offering = false };
        let (seen, running) = (&mut self.view.resources[index], &mut self.running[index]);
        assert!(seen.is_present, "resource {index} is away");
        running.advance(self.now, seen, &mut self.ledger);
        running.start(self.queue.pop_front().expect("a job is on offer"));
        seen.tracked = seen.tracked.plus(1.0, self.view.job);
    }

    #[inline(always)]
    fn wait_until(&mut self, time: f64) {
        self.queued_seconds += self.queue.len() as f64 * (time - self.now);
        self.now = time;
    }

    fn leave_or_return(&mut self, scenario: &Scenario) {
        let (time, index) = self.next_turn;
        self.wait_until(time);
        let (seen, running, resource) =
            (&mut self.view.resources[index], &mut self.running[index], scenario.resources[index]);
        running.advance(time, seen, &mut self.ledger);
        let waiting = self.queue.len();
        self.queue.extend(running.evict());
        if self.queue.len() > waiting {
            self.queue.make_contiguous().sort_by_key(|task| task.id);
        }
        *seen = Seen { is_present: !seen.is_present, reported: Usage::default(), tracked: Usage::default(), ..*seen };
        self.present = if seen.is_present { self.present + 1 } else { self.present - 1 };
        self.turns[index] =
            time + exponential(&mut self.outage_rng, if seen.is_present { resource.uptime } else { resource.downtime });
        self.next_turn = soonest(&self.turns);
        self.view.edition += 1;
    }

    fn advance_resources(&mut self, time: f64) -> f64 {
        self.wait_until(time);
        let resources = self.running.iter_mut().zip(&mut self.view.resources);
        resources.fold(f64::INFINITY, |next_completion, (running, seen)| {
            running.advance(time, seen, &mut self.ledger);
            (seen.reported, seen.tracked) = (running.usage, running.usage);
            next_completion.min(running.next_completion(seen))
        })
    }

    fn report(&mut self, period: f64) -> Report {
        let before = self.reports;
        self.reports += 1;
        let next_completion = self.advance_resources(self.reports as f64 * period);

        // A log can be quiet for days. Reports that would repeat this one are made in one go.
        let last_measured = (self.seconds / period).ceil().max(1.0);
        let next_arrival = self.next_job.map_or(f64::INFINITY, |task| task.submitted);
        let next_change = next_completion.min(next_arrival).min(self.next_turn.0);
        let is_measured = self.view.is_arriving;
        let last_same = ((next_change / period).ceil() - 1.0).min(if is_measured && self.next_job.is_none() {
            last_measured
        } else {
            f64::INFINITY
        });
        let is_waiting = !self.queue.is_empty() && self.present > 0;
        if last_same > self.reports as f64 && !is_waiting && (is_measured || self.ledger.completed < self.submitted) {
            self.reports = last_same as u64;
            self.advance_resources(self.reports as f64 * period);
        }
        self.view.queue = self.queue.len();
        self.view.edition += 1;

        let periods = self.reports - before;
        let per_second = 1.0 / (periods as f64 * period);
        let mut jobs_held_up = std::mem::take(&mut self.queued_seconds) * per_second;
        for (running, seen) in self.running.iter_mut().zip(&mut self.view.resources) {
            seen.held_up = std::mem::take(&mut running.lost_seconds) * per_second;
            jobs_held_up += seen.held_up;
        }
        let (load_variance, overloaded_share) = self.view.imbalance();
        if is_measured && self.present > 0 {
            self.balance.reports += periods as f64;
            self.balance.load_std += periods as f64 * load_variance.sqrt();
            self.balance.overloaded_share += periods as f64 * overloaded_share;
        }
        Report { periods, load_variance, jobs_held_up }
    }
}

fn soonest(times: &[f64]) -> (f64, usize) {
    times.iter().copied().zip(0..).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((f64::INFINITY, 0))
}
