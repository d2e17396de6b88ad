//! What one network makes of each resource, with and without the job on offer.

use serde::{Deserialize, Serialize};

use crate::env::jobs::{Choice, Seen, Usage, View};
use crate::learn::net::Net;

pub(super) const INPUTS: usize = 14;
/// The input for the load sent since the last report.
pub(super) const FRESH: usize = INPUTS - 1;
/// Outweighs any learned value, so that no resource is overloaded while another has room. Like the
/// paper's threshold, that keeps a policy sane in states that its training never met.
const OVERLOADING: f64 = 1e6;

/// A resource as the network sees it. Inputs are bounded and free of units, so that one network
/// fits any grid and no overload can throw it far from what it has learned.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Features {
    pub input: [f32; INPUTS],
    /// Multiplies the network's output, because what a resource can lose grows with its jobs.
    pub scale: f32,
}

impl Features {
    #[inline(always)]
    pub fn output(&self, net: &Net) -> f32 {
        net.output(&net.hidden(&self.input), 0)
    }
}

/// The grid as a whole.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Context {
    pub mean_load: f64,
    /// 1 over the mean resource's processors.
    per_mean_cpu: f64,
    /// 1 over the typical jobs that fill the mean resource.
    pub per_full: f64,
}

impl Context {
    /// `usages` has what each resource holds.
    #[inline(always)]
    pub fn of(view: &View, usages: impl Iterator<Item = Usage>) -> Self {
        let (mut loads, mut present, mut cpus) = (0.0, 0.0, 0.0);
        for (seen, usage) in view.resources.iter().zip(usages) {
            loads += if seen.is_present { seen.load(usage).min(1.0) } else { 0.0 };
            present += f64::from(seen.is_present);
            cpus += 1.0 / seen.per_cpu;
        }
        let per_mean_cpu = view.resources.len() as f64 / cpus;
        Self { mean_load: loads / present.max(1.0), per_mean_cpu, per_full: view.typical.cpu * per_mean_cpu }
    }

    #[inline(always)]
    fn value(&self, seen: &Seen, usage: Usage, net: &Net) -> f32 {
        let features = self.features(seen, seen.reported, usage);
        features.scale * features.output(net)
    }

    /// A resource that held `reported` at its last report, and holds `usage` now.
    #[inline(always)]
    pub fn features(&self, seen: &Seen, reported: Usage, usage: Usage) -> Features {
        let load = seen.load(usage) as f32;
        let lesser_load = (usage.cpu * seen.per_cpu + usage.mem * seen.per_mem) as f32 - load;
        let (jobs, long_jobs) = ((usage.jobs * self.per_full) as f32, (usage.long_jobs * self.per_full) as f32);
        let deviation = load.min(1.0) - self.mean_load as f32;
        let stalled = 1.0 - 1.0 / load.max(1.0);
        // From −1 to 1, and 0 at `middle`.
        let bounded = |x: f32, middle: f32| (x - middle) / (x + middle);
        let input = [
            3.0 * deviation,
            6.0 * deviation * deviation,
            2.0 * self.mean_load as f32 - 1.0,
            2.0 * bounded(load, 1.0),
            2.0 * bounded(load, 8.0) + 1.5,
            2.0 * (load.min(1.0) - lesser_load.min(1.0)),
            2.0 * bounded(jobs, 1.0),
            3.0 * stalled,
            3.0 * stalled * jobs / (1.0 + jobs),
            3.0 * stalled * long_jobs / (1.0 + jobs),
            2.0 * bounded((usage.long_cpu * seen.per_cpu) as f32, 0.5),
            4.0 * (long_jobs + 1e-6) / (jobs + 2e-6) - 2.0,
            3.0 * bounded((seen.per_cpu / self.per_mean_cpu) as f32, 1.0),
            6.0 * (load - seen.load(reported) as f32).min(0.5),
        ];
        Features { input, scale: 1.0 + jobs }
    }
}

/// A dispatch changes only one resource, so while jobs look alike a decision costs a few passes
/// through the network, however many resources there are.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scores {
    context: Context,
    /// Each resource's value as it is, and with the job.
    values: Vec<(f32, f32)>,
    /// What the job adds to each resource's value: far less if it does not fit, and −∞ while it is away.
    gains: Vec<f64>,
    /// The view's edition and the job that the values are for.
    edition: Option<u64>,
    job: Option<Usage>,
    last_choice: usize,
    /// Since the context was taken. It is taken afresh after one for each resource.
    dispatches: usize,
}

impl Scores {
    /// Call this after the network changes.
    #[inline(always)]
    pub fn discard(&mut self) {
        self.edition = None;
    }

    /// The resource whose value the job lowers least. Follow it with [`send_to`](Self::send_to).
    #[inline(always)]
    pub fn best(&mut self, view: &View, net: &Net) -> usize {
        let is_new =
            self.edition.replace(view.edition) != Some(view.edition) || self.dispatches >= view.resources.len();
        let is_same_job = self.job.replace(view.job) == Some(view.job) && !is_new;
        if is_new {
            (self.context, self.dispatches) = (Context::of(view, view.resources.iter().map(|seen| seen.tracked)), 0);
            self.values.resize(view.resources.len(), (0.0, 0.0));
            self.gains.resize(view.resources.len(), 0.0);
        }
        for index in if is_same_job { self.last_choice..self.last_choice + 1 } else { 0..view.resources.len() } {
            let (seen, (value, value_with_job)) = (&view.resources[index], &mut self.values[index]);
            if is_new {
                *value = self.context.value(seen, seen.tracked, net);
            }
            let with_job = seen.tracked.plus(1.0, view.job);
            *value_with_job = self.context.value(seen, with_job, net);
            // `max` also turns the NaN of a diverging network into a number.
            let gain = f64::from((*value_with_job - *value).max(f32::MIN))
                - OVERLOADING * f64::from(seen.load(with_job) > 1.0);
            self.gains[index] = if seen.is_present { gain } else { f64::NEG_INFINITY };
        }
        let mut best = (0, self.gains[0]);
        for (index, &gain) in self.gains.iter().enumerate() {
            best = std::hint::select_unpredictable(gain > best.1, (index, gain), best);
        }
        best.0
    }

    #[inline(always)]
    pub fn send_to(&mut self, index: usize) -> Choice {
        (self.values[index].0, self.last_choice) = (self.values[index].1, index);
        self.dispatches += 1;
        Choice::Resource(index)
    }
}
