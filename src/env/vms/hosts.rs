//! A cluster's hosts: their nodes and what they draw.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Cores and GB are counted in these parts, so that sums are exact and a VM splits evenly in up to six.
const PARTS: f64 = 720.0;

/// Cores and memory, in whole parts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Size {
    /// Parts of cores.
    pub cpu: i32,
    /// Parts of GB.
    pub mem: i32,
}

impl Size {
    /// The most cores, and the most GB, of a host.
    pub const LIMIT: f64 = 1e6;

    /// From cores and GB. Anything above twice [`LIMIT`](Self::LIMIT) counts as that much.
    pub fn new(cores: f64, gigabytes: f64) -> Self {
        let [cpu, mem] = [cores, gigabytes].map(|amount| (amount.min(2.0 * Self::LIMIT) * PARTS).round() as i32);
        Self { cpu, mem }
    }

    /// What each of `nodes` takes of it, rounded up.
    #[inline(always)]
    pub fn share(self, nodes: usize) -> Self {
        let share =
            |amount: i32| if nodes == 2 { (amount + 1) >> 1 } else { (amount as u32).div_ceil(nodes as u32) as i32 };
        Self { cpu: share(self.cpu), mem: share(self.mem) }
    }

    /// Whether `other` fits in this.
    #[inline(always)]
    pub fn holds(self, other: Self) -> bool {
        (self.cpu >= other.cpu) & (self.mem >= other.mem)
    }
}

/// A host's watts at 0%, 10%, … 100% of its cores in use.
pub type PowerTable = [f64; 11];

/// Table 1 of Wang, Hu, Yan and Zeng.
const MODELS: [(&str, PowerTable); 3] = [
    ("ML110G5", [93.7, 97.0, 101.0, 105.0, 110.0, 116.0, 121.0, 125.0, 129.0, 133.0, 135.0]),
    ("DL360G7", [54.6, 87.8, 98.5, 107.0, 115.0, 123.0, 131.0, 140.0, 153.0, 165.0, 178.0]),
    ("DL360Gen9", [45.0, 83.7, 101.0, 118.0, 133.0, 145.0, 162.0, 188.0, 218.0, 248.0, 276.0]),
];

/// One machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// Its NUMA nodes: at least one, and none of them empty.
    pub nodes: Vec<Size>,
    /// What it draws.
    pub power: PowerTable,
}

impl Host {
    /// Host `index` of the paper's cluster, repeated: two ML110G5, two DL360G7 and a DL360Gen9.
    pub fn paper(index: usize, nodes: Vec<Size>) -> Self {
        Self { nodes, power: MODELS[index % 5 / 2].1 }
    }

    pub(super) fn power_of_model(name: &str) -> Option<PowerTable> {
        MODELS.iter().find(|(model, _)| model.eq_ignore_ascii_case(name)).map(|&(_, power)| power)
    }
}

/// A cluster. Nodes are numbered host by host.
#[derive(Debug, Clone)]
pub struct Hosts {
    capacity: Vec<Size>,
    host_of: Vec<u32>,
    first_nodes: Vec<usize>,
    /// Each host's table, and 1 over its cores' parts.
    power: Vec<(PowerTable, f64)>,
    powers_off: bool,
    total: [f64; 2],
}

impl Hosts {
    /// With `powers_off`, an empty host draws nothing.
    pub fn new(hosts: &[Host], powers_off: bool) -> Self {
        let capacity: Vec<Size> = hosts.iter().flat_map(|host| host.nodes.iter().copied()).collect();
        let sum = |nodes: &[Size], part: fn(&Size) -> i32| nodes.iter().map(|node| f64::from(part(node))).sum::<f64>();
        let ends = hosts.iter().scan(0, |end, host| {
            *end += host.nodes.len();
            Some(*end)
        });
        Self {
            host_of: (0..).zip(hosts).flat_map(|(index, host)| host.nodes.iter().map(move |_| index)).collect(),
            first_nodes: std::iter::once(0).chain(ends).collect(),
            power: hosts.iter().map(|host| (host.power, 1.0 / sum(&host.nodes, |node| node.cpu))).collect(),
            powers_off,
            total: [sum(&capacity, |node| node.cpu), sum(&capacity, |node| node.mem)],
            capacity,
        }
    }

    /// What [`new`](Self::new) was given.
    pub(super) fn list(&self) -> Vec<Host> {
        let host = |host: usize| Host { nodes: self.capacity[self.nodes_of(host)].to_vec(), power: self.power[host].0 };
        (0..self.count()).map(host).collect()
    }

    pub(super) fn powers_off(&self) -> bool {
        self.powers_off
    }

    /// The number of hosts.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.power.len()
    }

    /// Every node's size.
    #[inline(always)]
    pub fn capacity(&self) -> &[Size] {
        &self.capacity
    }

    /// The parts of cores and of GB in the whole cluster.
    #[inline(always)]
    pub fn total(&self) -> [f64; 2] {
        self.total
    }

    /// A host's nodes.
    #[inline(always)]
    pub fn nodes_of(&self, host: usize) -> Range<usize> {
        self.first_nodes[host]..self.first_nodes[host + 1]
    }

    /// A node's host.
    #[inline(always)]
    pub fn host_of(&self, node: usize) -> usize {
        self.host_of[node] as usize
    }

    /// The share of a host's cores that `cpu` parts are.
    #[inline(always)]
    pub fn utilisation(&self, host: usize, cpu: i32) -> f64 {
        f64::from(cpu) * self.power[host].1
    }

    /// What a host draws with `cpu` parts in use, by linear interpolation.
    #[inline(always)]
    pub fn watts(&self, host: usize, cpu: i32) -> f64 {
        let (table, tenths) = (&self.power[host].0, 10.0 * self.utilisation(host, cpu));
        let below = (tenths as u32).min(9) as usize;
        if cpu == 0 && self.powers_off {
            0.0
        } else {
            table[below] + (tenths - below as f64) * (table[below + 1] - table[below])
        }
    }
}
