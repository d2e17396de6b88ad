//! Placement rules that need no training. Ties go to the first host, and then the first node.

use super::{Placer, View};

/// A rule for choosing a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Heuristic {
    /// The first that fits.
    FirstFit,
    /// The one with the fewest cores free.
    BestFit,
    /// The one with the most cores free.
    WorstFit,
    /// On the host with the fewest cores free, the node with the most. That keeps room for split VMs.
    NumaBalanced,
    /// On the host where the VM adds the fewest watts, the node with the most cores free.
    LeastPower,
}

fn least(view: &View, cost: impl Fn(usize, usize) -> (f64, f64)) -> usize {
    let hosts = view.hosts.host_of(view.first_fit)..view.hosts.count();
    let costs = hosts
        .flat_map(|host| view.placements_on(host).map(move |node| (host, node)))
        .map(|(host, node)| (cost(host, node), node));
    costs.reduce(|best, other| if other.0 < best.0 { other } else { best }).map_or(view.first_fit, |(_, node)| node)
}

impl Placer for Heuristic {
    fn choose(&mut self, view: &View) -> usize {
        let free =
            |nodes: std::ops::Range<usize>| nodes.map(|node| f64::from(view.occupancy.free(node).cpu)).sum::<f64>();
        let free_where_placed = |node| free(view.request.footprint(view.hosts, node).0);
        match self {
            Self::FirstFit => view.first_fit,
            Self::BestFit => least(view, |_, node| (free_where_placed(node), 0.0)),
            Self::WorstFit => least(view, |_, node| (-free_where_placed(node), 0.0)),
            Self::NumaBalanced => least(view, |host, node| (free(view.hosts.nodes_of(host)), -free_where_placed(node))),
            Self::LeastPower => least(view, |host, node| (view.added_watts(host), -free_where_placed(node))),
        }
    }
}
