//! One episode: an empty cluster takes requests in order, until one fits nowhere.

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Hosts, Occupancy, Request, Scenario};
use crate::engine::Rng;

/// All that a policy knows.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// The cluster.
    pub hosts: &'a Hosts,
    /// Its state.
    pub occupancy: &'a Occupancy,
    /// The requests that took the most room in training, largest first.
    pub landmarks: &'a [Request],
    /// The VM to place.
    pub request: Request,
    /// The same for equal requests, and small for common ones.
    pub flavour: u32,
    /// The first node on which it fits.
    pub first_fit: usize,
}

impl View<'_> {
    /// The most landmarks.
    pub const LANDMARKS: usize = 8;

    /// Whether the VM can go on `node`. For a split VM, any node names its host.
    #[inline(always)]
    pub fn fits(&self, node: usize) -> bool {
        self.occupancy.fits(self.hosts, self.request, node)
    }

    /// The different placements on one host.
    #[inline(always)]
    pub fn placements_on(&self, host: usize) -> impl Iterator<Item = usize> {
        self.hosts
            .nodes_of(host)
            .take(if self.request.is_split { 1 } else { usize::MAX })
            .filter(|&node| self.fits(node))
    }

    /// The watts that the VM would add on `host`.
    #[inline(always)]
    pub fn added_watts(&self, host: usize) -> f64 {
        let used = self.occupancy.cpu_used(host);
        self.hosts.watts(host, used + self.request.size.cpu) - self.hosts.watts(host, used)
    }
}

/// A heuristic or a learned policy, for one episode.
pub trait Placer {
    /// A node on which the VM fits.
    fn choose(&mut self, view: &View) -> usize;
}

/// A placement problem as learners see it.
pub trait Placing: Sync {
    /// One training episode in progress.
    type Episode: Clone + Serialize + DeserializeOwned + Send;

    /// Draws a training episode, whose first request fits.
    fn begin(&self, rng: &mut Rng) -> Self::Episode;
    /// What a policy knows, or `None` once the episode is over.
    fn view<'e>(&'e self, episode: &'e Self::Episode) -> Option<View<'e>>;
    /// Places the VM, and runs to the next.
    fn place(&self, episode: &mut Self::Episode, node: usize);
    /// For each VM placed, the energy from the start until the request after it.
    fn joules<'e>(&self, episode: &'e Self::Episode) -> &'e [f64];
}

/// The measures of one episode.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outcome {
    /// VMs placed.
    pub placed: usize,
    /// The shares of cores and of memory in use at the end.
    pub allocated: [f64; 2],
    /// The energy from the first request to the one that ended the episode.
    pub joules: f64,
}

/// An episode in progress.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Episode {
    requests: Range<usize>,
    occupancy: Occupancy,
    nodes: Vec<u32>,
    joules: Vec<f64>,
    pub(super) first_fit: Option<usize>,
}

impl Episode {
    /// An empty cluster that is sent these of the scenario's requests.
    pub fn new(scenario: &Scenario, requests: Range<usize>) -> Self {
        let first_fit = requests
            .clone()
            .next()
            .and_then(|first| scenario.empty.first_fit(&scenario.hosts, scenario.arrivals[first].request));
        Self { requests, occupancy: scenario.empty.clone(), nodes: Vec::new(), joules: Vec::new(), first_fit }
    }

    /// The cluster's state.
    #[inline(always)]
    pub fn occupancy(&self) -> &Occupancy {
        &self.occupancy
    }

    /// For each VM placed, the energy from the start until the request after it.
    pub fn joules(&self) -> &[f64] {
        &self.joules
    }

    #[inline(always)]
    pub(super) fn next(&self) -> usize {
        self.requests.start + self.nodes.len()
    }

    /// Whether the requests ran out before the room did.
    pub fn is_cut_off(&self) -> bool {
        self.next() == self.requests.end
    }

    /// The measures so far.
    pub fn outcome(&self, scenario: &Scenario) -> Outcome {
        Outcome {
            placed: self.nodes.len(),
            allocated: self.occupancy.allocated(&scenario.hosts),
            joules: self.joules.last().copied().unwrap_or(0.0),
        }
    }

    /// Places every VM with `placer`: the one evaluator. `watch` sees the episode after each.
    pub fn play(&mut self, scenario: &Scenario, placer: &mut dyn Placer, mut watch: impl FnMut(&Self)) {
        while let Some(node) = scenario.view(self).map(|view| placer.choose(&view)) {
            self.place(scenario, node);
            watch(self);
        }
    }

    #[inline]
    pub(super) fn place(&mut self, scenario: &Scenario, node: usize) {
        let (hosts, placed) = (&scenario.hosts, scenario.arrivals[self.next()]);
        assert!(self.occupancy.fits(hosts, placed.request, node), "the VM does not fit on node {node}");
        self.occupancy.change(hosts, placed.request, node, 1);
        self.nodes.push(node as u32);
        let (mut now, mut joules) = (placed.at, self.joules.last().copied().unwrap_or(0.0));
        self.first_fit = None;
        if let Some(next) = scenario.arrivals[..self.requests.end].get(self.next()) {
            for &(time, arrival) in &scenario.deletions[placed.deletions_end as usize..next.deletions_end as usize] {
                // VMs from before the episode were never placed.
                if let Some(&node) = self.nodes.get((arrival as usize).wrapping_sub(self.requests.start)) {
                    joules += self.occupancy.watts() * (time - std::mem::replace(&mut now, time));
                    self.occupancy.change(hosts, scenario.arrivals[arrival as usize].request, node as usize, -1);
                }
            }
            joules += self.occupancy.watts() * (next.at - now);
            self.first_fit = self.occupancy.first_fit(hosts, next.request);
        }
        self.joules.push(joules);
    }
}
