//! What is free on every node, and what the cluster draws.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Hosts, Size};

/// A VM to place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// The whole VM.
    pub size: Size,
    /// Whether it is spread evenly over all nodes of a host, or takes one node.
    pub is_split: bool,
}

impl Request {
    /// The nodes that it takes if placed on `node`, and how much of each.
    #[inline(always)]
    pub fn footprint(self, hosts: &Hosts, node: usize) -> (Range<usize>, Size) {
        let nodes = if self.is_split { hosts.nodes_of(hosts.host_of(node)) } else { node..node + 1 };
        (nodes.clone(), if self.is_split { self.size.share(nodes.len()) } else { self.size })
    }
}

/// Sizes kept as two columns, padded to whole blocks, so that a search compares a block at a time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Room {
    blocks: Vec<[[i32; BLOCK]; 2]>,
}

const BLOCK: usize = 16;

impl Room {
    fn new(length: usize) -> Self {
        Self { blocks: vec![[[-1; BLOCK]; 2]; length.div_ceil(BLOCK)] }
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Size {
        let [cpu, mem] = &self.blocks[index / BLOCK];
        Size { cpu: cpu[index % BLOCK], mem: mem[index % BLOCK] }
    }

    #[inline(always)]
    fn set(&mut self, index: usize, size: Size) {
        let [cpu, mem] = &mut self.blocks[index / BLOCK];
        (cpu[index % BLOCK], mem[index % BLOCK]) = (size.cpu, size.mem);
    }

    #[inline(always)]
    fn first_holding(&self, size: Size) -> Option<usize> {
        self.blocks.iter().enumerate().find_map(|(block, [cpu, mem])| {
            // A sign bit is set wherever either is too small.
            let lacking = ((wide::i32x16::new(*cpu) - size.cpu) | (wide::i32x16::new(*mem) - size.mem)).to_bitmask();
            let first = lacking.trailing_ones() as usize;
            (first < BLOCK).then_some(block * BLOCK + first)
        })
    }
}

/// The state of a cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Occupancy {
    free: Room,
    /// For each host, the largest VM that can be split over it.
    splittable: Room,
    /// For each host, the parts of cores in use and the number of changes so far.
    hosts: Vec<(i32, u32)>,
    used: [i64; 2],
    watts: f64,
}

impl Occupancy {
    /// Nothing is placed.
    pub fn empty(hosts: &Hosts) -> Self {
        let watts = (0..hosts.count()).map(|host| hosts.watts(host, 0)).sum();
        let (free, splittable) = (Room::new(hosts.capacity().len()), Room::new(hosts.count()));
        let mut empty = Self { free, splittable, hosts: vec![(0, 0); hosts.count()], used: [0; 2], watts };
        hosts.capacity().iter().enumerate().for_each(|(node, &size)| empty.free.set(node, size));
        (0..hosts.count()).for_each(|host| empty.refresh(hosts, host));
        empty
    }

    /// What is free on a node.
    #[inline(always)]
    pub fn free(&self, node: usize) -> Size {
        self.free.get(node)
    }

    /// The parts of cores in use on a host.
    #[inline(always)]
    pub fn cpu_used(&self, host: usize) -> i32 {
        self.hosts[host].0
    }

    /// A number that changes whenever the host does.
    #[inline(always)]
    pub fn edition(&self, host: usize) -> u32 {
        self.hosts[host].1
    }

    /// The shares of the cluster's cores and memory in use.
    pub fn allocated(&self, hosts: &Hosts) -> [f64; 2] {
        [0, 1].map(|part| self.used[part] as f64 / hosts.total()[part])
    }

    /// What the cluster draws.
    #[inline(always)]
    pub fn watts(&self) -> f64 {
        self.watts
    }

    /// Whether `request` can go on `node`. For a split VM, any node names its host.
    #[inline(always)]
    pub fn fits(&self, hosts: &Hosts, request: Request, node: usize) -> bool {
        if request.is_split { self.splittable.get(hosts.host_of(node)) } else { self.free.get(node) }
            .holds(request.size)
    }

    /// The first node on which `request` fits.
    #[inline(always)]
    pub fn first_fit(&self, hosts: &Hosts, request: Request) -> Option<usize> {
        if request.is_split {
            self.splittable.first_holding(request.size).map(|host| hosts.nodes_of(host).start)
        } else {
            self.free.first_holding(request.size)
        }
    }

    /// Places `request` on `node` if `sign` is 1, and removes it if that is −1.
    #[inline(always)]
    pub(super) fn change(&mut self, hosts: &Hosts, request: Request, node: usize, sign: i32) {
        let (host, (nodes, each)) = (hosts.host_of(node), request.footprint(hosts, node));
        let [cpu, mem] = [each.cpu, each.mem].map(|each| sign * each * nodes.len() as i32);
        for node in nodes {
            let free = self.free.get(node);
            self.free.set(node, Size { cpu: free.cpu - sign * each.cpu, mem: free.mem - sign * each.mem });
        }
        let (before, edition) = self.hosts[host];
        self.hosts[host] = (before + cpu, edition.wrapping_add(1));
        self.used = [self.used[0] + i64::from(cpu), self.used[1] + i64::from(mem)];
        self.watts += hosts.watts(host, before + cpu) - hosts.watts(host, before);
        self.refresh(hosts, host);
    }

    #[inline(always)]
    fn refresh(&mut self, hosts: &Hosts, host: usize) {
        let (nodes, mut least) = (hosts.nodes_of(host), Size { cpu: i32::MAX, mem: i32::MAX });
        let count = nodes.len() as i32;
        for free in nodes.map(|node| self.free.get(node)) {
            least = Size { cpu: least.cpu.min(free.cpu), mem: least.mem.min(free.mem) };
        }
        self.splittable.set(host, Size { cpu: count * least.cpu, mem: count * least.mem });
    }
}
