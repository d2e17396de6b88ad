//! What it takes to place VMs on a cluster, without the trace. A policy file holds it.

use serde::{Deserialize, Serialize};

use super::{Host, Hosts, Request, Scenario, Size, View};

#[derive(Serialize, Deserialize)]
pub(crate) struct Site {
    /// Each host, with how many like it stand in a row.
    hosts: Vec<(Host, usize)>,
    powers_off: bool,
    pub(super) landmarks: Vec<Request>,
    /// A VM with more memory is split.
    pub(super) largest_unsplit: Size,
}

impl Site {
    pub fn of(scenario: &Scenario) -> Self {
        let all = scenario.hosts.list();
        Self {
            hosts: all.chunk_by(Host::eq).map(|alike| (alike[0].clone(), alike.len())).collect(),
            powers_off: scenario.hosts.powers_off(),
            landmarks: scenario.landmarks.clone(),
            largest_unsplit: scenario.largest_unsplit,
        }
    }

    /// `None` if no scenario could have had them, as in a damaged file.
    pub fn hosts(&self) -> Option<Hosts> {
        // Rounding may have added a part to each node.
        let limit = i64::from(Size::new(Size::LIMIT, 0.0).cpu) + Host::MAX_NODES as i64;
        let is_sound = |(host, _): &(Host, usize)| {
            let fits = |part: fn(&Size) -> i32| {
                host.nodes.iter().all(|node| part(node) > 0)
                    && host.nodes.iter().map(|node| i64::from(part(node))).sum::<i64>() <= limit
            };
            (1..=Host::MAX_NODES).contains(&host.nodes.len()) && fits(|node| node.cpu) && fits(|node| node.mem)
        };
        let count = self.hosts.iter().fold(0usize, |count, (_, alike)| count.saturating_add(*alike));
        let is_whole = (1..=Host::MAX_COUNT).contains(&count) && self.landmarks.len() <= View::LANDMARKS;
        (is_whole && self.hosts.iter().all(is_sound)).then(|| {
            let all = self.hosts.iter().flat_map(|(host, alike)| std::iter::repeat_n(host.clone(), *alike));
            Hosts::new(&Vec::from_iter(all), self.powers_off)
        })
    }
}
