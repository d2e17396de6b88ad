//! A cluster with the requests that it is sent: everything that episodes are drawn from.

use std::collections::BTreeMap;

use super::{Episode, Hosts, Occupancy, Placing, Request, Size, Trace, View};
use crate::engine::Rng;
use crate::env::below;
use crate::{Error, Result};

/// How a trace becomes requests.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    /// A VM with more GB than this is split over a host's nodes.
    pub split_above: f64,
    /// VMs with fewer cores are left out.
    pub min_cpu: f64,
    /// Whether VMs are ever deleted.
    pub releases: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Arrival {
    pub request: Request,
    /// The same for equal requests, and small for common ones.
    pub flavour: u32,
    pub at: f64,
    /// The deletions before it end here in the scenario's list.
    pub deletions_end: u32,
}

/// Hosts and requests.
#[derive(Debug, Clone)]
pub struct Scenario {
    pub(super) hosts: Hosts,
    pub(super) empty: Occupancy,
    pub(super) arrivals: Vec<Arrival>,
    /// Each deletion's time and arrival, in order.
    pub(super) deletions: Vec<(f64, u32)>,
    /// Each arrival's number in the trace.
    numbers: Vec<usize>,
    pub(super) landmarks: Vec<Request>,
    /// A VM with more memory is split.
    pub(super) largest_unsplit: Size,
    notes: Vec<String>,
}

impl Scenario {
    /// Leaves out, and notes, the VMs that are too small or that no host could ever hold.
    pub fn new(hosts: Hosts, trace: Trace, rules: Rules) -> Result<Self> {
        let (empty, least, mut notes) =
            (Occupancy::empty(&hosts), Size::new(rules.min_cpu, rules.split_above), trace.notes);
        let request = |size: Size| Request { size, is_split: size.mem > least.mem };
        let mut numbers: Vec<usize> =
            (0..trace.vms.len()).filter(|&number| trace.vms[number].size.cpu >= least.cpu.max(1)).collect();
        let large_enough = numbers.len();
        numbers.retain(|&number| empty.first_fit(&hosts, request(trace.vms[number].size)).is_some());
        for (count, why) in [
            (trace.vms.len() - large_enough, "have fewer cores than --min-cpu"),
            (large_enough - numbers.len(), "fit on no host, even an empty one"),
        ] {
            notes.extend((count > 0).then(|| format!("left out {count} of {} VMs, which {why}", trace.vms.len())));
        }
        if numbers.len() < 2 {
            return Err(Error::Input([&["fewer than two VMs can be used".to_owned()], &notes[..]].concat().join("; ")));
        }

        let vms = || numbers.iter().map(|&number| trace.vms[number]);
        let ends = (0..).zip(vms()).filter_map(|(arrival, vm)| vm.end.map(|(time, before)| (before, time, arrival)));
        let mut ends: Vec<(usize, f64, u32)> = ends.filter(|_| rules.releases).collect();
        ends.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let mut counts = BTreeMap::new();
        vms().take(numbers.len() * 7 / 10).for_each(|vm| *counts.entry(vm.size).or_insert(0) += 1);
        let mut by_count = Vec::from_iter(counts);
        by_count.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let mut flavours: BTreeMap<Size, u32> = by_count.iter().map(|&(size, _)| size).zip(0..).collect();
        let arrival = |&number: &usize| {
            let (vm, next_flavour) = (trace.vms[number], flavours.len() as u32);
            let deletions_end = ends.partition_point(|&(before, ..)| before <= number) as u32;
            Arrival {
                request: request(vm.size),
                flavour: *flavours.entry(vm.size).or_insert(next_flavour),
                at: vm.at,
                deletions_end,
            }
        };
        let arrivals = numbers.iter().map(arrival).collect();
        let deletions = ends.into_iter().map(|(_, time, arrival)| (time, arrival)).collect();
        Ok(Self {
            hosts,
            empty,
            arrivals,
            deletions,
            numbers,
            largest_unsplit: least,
            landmarks: landmarks(by_count).into_iter().map(request).collect(),
            notes,
        })
    }

    /// The cluster.
    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    /// What was odd or was left out.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The number of requests in use. Starts count these, from 0.
    pub fn requests(&self) -> usize {
        self.arrivals.len()
    }

    /// Training sees only the requests before this one.
    pub fn training_end(&self) -> usize {
        self.requests() * 7 / 10
    }

    /// The start that the trace's create request `number` stands for, if any request from there is in use.
    pub fn start_of(&self, number: usize) -> Option<usize> {
        Some(self.numbers.partition_point(|&other| other < number)).filter(|&start| start < self.requests())
    }

    /// Up to `count` starts, evenly spread over the requests that training does not see.
    pub fn evaluation_starts(&self, count: usize) -> Vec<usize> {
        let unseen = self.requests() - self.training_end();
        (0..count.min(unseen)).map(|index| self.training_end() + index * unseen / count.min(unseen)).collect()
    }

    /// How many requests from `start` would be placed if all capacity were one pool. No policy can do better.
    pub fn placed_bound(&self, start: usize) -> usize {
        let (mut free, mut deleted) = (self.hosts.total(), self.arrivals[start].deletions_end as usize);
        let mut take = |arrival: usize, sign: f64| {
            let size = self.arrivals[arrival].request.size;
            free = [free[0] - sign * f64::from(size.cpu), free[1] - sign * f64::from(size.mem)];
            free[0] >= 0.0 && free[1] >= 0.0
        };
        let is_placed = |&next: &usize| {
            let end = self.arrivals[next].deletions_end as usize;
            let deletions = &self.deletions[std::mem::replace(&mut deleted, end)..end];
            deletions
                .iter()
                .filter(|&&(_, arrival)| arrival as usize >= start)
                .for_each(|&(_, arrival)| _ = take(arrival as usize, -1.0));
            take(next, 1.0)
        };
        (start..self.requests()).take_while(is_placed).count()
    }
}

/// The sizes that take the most room, weighted towards large ones since they are the first not to fit.
fn landmarks(mut counts: Vec<(Size, u64)>) -> Vec<Size> {
    counts.sort_by_key(|&(size, count)| std::cmp::Reverse(u128::from(count) * size.cpu as u128 * size.mem as u128));
    counts.truncate(View::LANDMARKS);
    counts.sort_by_key(|&(size, _)| std::cmp::Reverse(size));
    counts.into_iter().map(|(size, _)| size).collect()
}

impl Placing for Scenario {
    type Episode = Episode;

    fn begin(&self, rng: &mut Rng) -> Episode {
        Episode::new(self, below(rng, self.training_end())..self.training_end())
    }

    #[inline(always)]
    fn view<'e>(&'e self, episode: &'e Episode) -> Option<View<'e>> {
        let (arrival, first_fit) = (&self.arrivals[episode.next()..], episode.first_fit?);
        let (request, flavour) = (arrival[0].request, arrival[0].flavour);
        Some(View {
            hosts: &self.hosts,
            occupancy: episode.occupancy(),
            landmarks: &self.landmarks,
            request,
            flavour,
            first_fit,
        })
    }

    #[inline(always)]
    fn place(&self, episode: &mut Episode, node: usize) {
        episode.place(self, node);
    }

    fn joules<'e>(&self, episode: &'e Episode) -> &'e [f64] {
        episode.joules()
    }
}
