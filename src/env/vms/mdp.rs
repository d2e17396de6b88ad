//! Placement as the paper states it, for learners that take a vector and choose among fixed actions.

use super::{Episode, Hosts, Placing, Scenario, View};
use crate::engine::Rng;
use crate::env::{Mdp, Sight, Transition};

/// What a placement earns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reward {
    /// 1.
    Flat,
    /// The paper's equations 9 and 10: 1, plus the cluster's CPU use, plus a term for the host's.
    Adaptive,
}

/// The state is every node's free cores and memory, and the request. An action is a node.
pub struct Flat<'s> {
    /// The problem.
    pub scenario: &'s Scenario,
    /// The reward.
    pub reward: Reward,
}

impl Flat<'_> {
    /// The length of an observation, and the number of actions.
    pub(crate) fn shape_for(hosts: &Hosts) -> (usize, usize) {
        let nodes = hosts.capacity().len();
        (2 * nodes + 3, nodes)
    }

    /// The observation and the legal actions. Sizes are shares of the mean node's.
    pub fn look(view: &View, sight: &mut Sight) {
        let nodes = view.hosts.capacity().len();
        let [per_cpu, per_mem] = view.hosts.total().map(|total| (nodes as f64 / total) as f32);
        let sizes = (0..nodes).map(|node| view.occupancy.free(node)).chain([view.request.size]);
        sight.observation.clear();
        sight.observation.extend(sizes.flat_map(|size| [size.cpu as f32 * per_cpu, size.mem as f32 * per_mem]));
        sight.observation.push(view.request.is_split.into());
        sight.legal.clear();
        sight.legal.extend((0..nodes).map(|node| view.fits(node)));
    }
}

impl Mdp for Flat<'_> {
    type Episode = Episode;

    fn shape(&self) -> (usize, usize) {
        Self::shape_for(&self.scenario.hosts)
    }

    fn begin(&self, rng: &mut Rng, sight: &mut Sight) -> Episode {
        let episode = self.scenario.begin(rng);
        Self::look(&self.scenario.view(&episode).expect("every request fits an empty cluster"), sight);
        episode
    }

    fn step(&self, episode: &mut Episode, action: usize, _rng: &mut Rng, sight: &mut Sight) -> Transition {
        let (hosts, view) = (&self.scenario.hosts, self.scenario.view(episode).expect("the episode is not over"));
        let (host, cpu) = (hosts.host_of(action), view.request.size.cpu);
        let (now, change) =
            (hosts.utilisation(host, view.occupancy.cpu_used(host) + cpu), hosts.utilisation(host, cpu));
        let cluster_use = view.occupancy.allocated(hosts)[0] + f64::from(cpu) / hosts.total()[0];
        let local = if (0.2..=0.8).contains(&now) { change / 10.0 } else { -change / 2.0 };
        let reward = if self.reward == Reward::Flat { 1.0 } else { 1.0 + local + cluster_use };

        // An episode that is cut off is valued as if the last request came again.
        let View { request, flavour, .. } = view;
        self.scenario.place(episode, action);
        let first_fit = episode.occupancy().first_fit(hosts, request).filter(|_| episode.is_cut_off());
        let repeated = first_fit.map(|first_fit| View {
            hosts,
            occupancy: episode.occupancy(),
            landmarks: &[],
            request,
            flavour,
            first_fit,
        });
        let next = self.scenario.view(episode).or(repeated);
        next.iter().for_each(|view| Self::look(view, sight));
        Transition {
            reward: reward as f32,
            has_ended: next.is_none(),
            is_cut_off: repeated.is_some(),
            stage: cluster_use as f32,
        }
    }

    fn expert(&self, episode: &Episode) -> Option<usize> {
        episode.first_fit
    }
}
