//! Scores a placement from its own host alone, so that one network fits any cluster.

use wide::f32x8;

use crate::env::vms::{Placer, Request, Size, View};
use crate::learn::Instructions;
use crate::learn::net::Net;
use crate::{Error, Result};

pub(super) const INPUTS: usize = View::LANDMARKS + 12;
/// The input for the watts that a placement adds.
pub(super) const WATTS: usize = INPUTS - 1;
/// Outweighs any learned score, so that a host stays empty while another has room. A small cluster
/// rarely shows in training what the largest VMs need on a large one.
const OPENING: f32 = 1e4;
/// Scores are remembered for this many flavours.
const REMEMBERED: usize = 32;

/// The cluster's and the landmarks' sizes, in the forms that the inputs need.
struct Yardstick {
    /// 1 over the mean node's cores and memory.
    per_node: [f32; 2],
    /// 1 over each landmark's cores and memory.
    per_landmark: [f32x8; 2],
    is_split: f32x8,
    /// What one landmark counts for.
    worth: f32x8,
}

impl Yardstick {
    fn of(view: &View) -> Self {
        let per_node = view.hosts.total().map(|total| (view.hosts.capacity().len() as f64 / total) as f32);
        let each = |part: &dyn Fn(&Request) -> f32| {
            f32x8::new(std::array::from_fn(|index| view.landmarks.get(index).map_or(0.0, part)))
        };
        // A little over, so that an exact fit is not rounded down.
        let inverse = |amount: i32| 1.000_001 / amount.max(1) as f32;
        Self {
            per_node,
            per_landmark: [each(&|landmark| inverse(landmark.size.cpu)), each(&|landmark| inverse(landmark.size.mem))],
            is_split: each(&|landmark| landmark.is_split.into()).simd_gt(f32x8::ZERO),
            worth: each(&|landmark| (landmark.size.cpu as f32 * per_node[0]).sqrt()),
        }
    }

    /// Sums up a host whose nodes have `free`.
    #[inline(always)]
    fn room(&self, free: impl ExactSizeIterator<Item = Size>) -> Room {
        let (nodes, mut whole) = (free.len() as f32, f32x8::ZERO);
        let (mut least, mut sum) = ([f32::MAX; 2], 0.0);
        let landmarks_in = |[cpu, mem]: [f32; 2]| {
            (self.per_landmark[0] * cpu).fast_min(self.per_landmark[1] * mem).fast_trunc_int().round_float()
        };
        for size in free {
            let size = [size.cpu as f32, size.mem as f32];
            (least, sum) = ([least[0].min(size[0]), least[1].min(size[1])], sum + size[0]);
            whole += landmarks_in(size);
        }
        let landmarks = self.is_split.select(landmarks_in([least[0] * nodes, least[1] * nodes]), whole) * self.worth;
        Room {
            landmarks,
            least_cpu: least[0] * self.per_node[0],
            least_mem: least[1] * self.per_node[1],
            mean_cpu: sum / nodes * self.per_node[0],
        }
    }

    /// The best score on a host, with its node.
    #[inline(always)]
    fn best_on(&self, host: usize, view: &View, net: &Net) -> (f32, u32) {
        let (nodes, mut best) = (view.hosts.nodes_of(host), (f32::NEG_INFINITY, 0));
        let before = self.room(nodes.clone().map(|node| view.occupancy.free(node)));
        let is_empty = view.occupancy.cpu_used(host) == 0;
        let cores = view.request.size.cpu as f32 * self.per_node[0];
        for node in view.placements_on(host) {
            let (taken, each) = view.request.footprint(view.hosts, node);
            let left_on = |node: usize| {
                let (free, times) = (view.occupancy.free(node), i32::from(taken.contains(&node)));
                Size { cpu: free.cpu - times * each.cpu, mem: free.mem - times * each.mem }
            };
            let (after, left) = (self.room(nodes.clone().map(left_on)), left_on(node));
            let (left_cpu, left_mem) = (left.cpu as f32 * self.per_node[0], left.mem as f32 * self.per_node[1]);
            let mut input = [0.0; INPUTS];
            input[..View::LANDMARKS].copy_from_slice((before.landmarks - after.landmarks).as_array());
            input[View::LANDMARKS..].copy_from_slice(&[
                2.0 * left_cpu - 1.0,
                2.0 * (left_mem - left_cpu),
                2.0 * after.mean_cpu - 1.0,
                2.0 * (after.least_mem - after.least_cpu),
                4.0 * (after.mean_cpu - after.least_cpu),
                ((before.least_cpu - after.least_cpu) / cores).min(1.0),
                2.0 * cores.sqrt() - 1.0,
                (view.request.size.mem as f32 * self.per_node[1] / cores).min(4.0) - 1.0,
                view.request.is_split.into(),
                is_empty.into(),
                (left.cpu == 0).into(),
                // Saturates at about twice the paper's hosts' watts for a node's cores.
                (view.added_watts(host) as f32 / cores / 50.0).min(4.0) - 1.0,
            ]);
            // `max` turns a NaN into a number, so that the placement stays eligible.
            let score = net.output(&net.hidden(&input), 0).max(f32::MIN / 2.0) - if is_empty { OPENING } else { 0.0 };
            best = if score > best.0 { (score, node as u32) } else { best };
        }
        best
    }
}

struct Room {
    /// How many of each landmark would still fit, times its worth.
    landmarks: f32x8,
    least_cpu: f32,
    least_mem: f32,
    mean_cpu: f32,
}

/// For one flavour: each host's edition when it was scored, its best score, and that score's node.
#[derive(Default)]
struct Remembered {
    flavour: Option<u32>,
    hosts: Vec<(u32, f32, u32)>,
}

/// One episode's scores. Only the hosts that changed since the last such request are scored again.
#[derive(Default)]
pub(super) struct Scores {
    yardstick: Option<Yardstick>,
    remembered: [Remembered; REMEMBERED],
}

impl Scores {
    /// Call this before another episode or another network.
    pub fn discard(&mut self) {
        self.remembered.iter_mut().for_each(|remembered| remembered.flavour = None);
    }

    #[inline(always)]
    pub fn best(&mut self, view: &View, net: &Net) -> usize {
        let yardstick = self.yardstick.get_or_insert_with(|| Yardstick::of(view));
        let remembered = &mut self.remembered[(view.flavour as usize).min(REMEMBERED - 1)];
        let is_new = remembered.flavour.replace(view.flavour) != Some(view.flavour);
        remembered.hosts.resize(view.hosts.count(), (0, 0.0, 0));
        let mut best = (f32::NEG_INFINITY, view.first_fit as u32);
        for (host, (edition, score, node)) in remembered.hosts.iter_mut().enumerate() {
            if std::mem::replace(edition, view.occupancy.edition(host)) != view.occupancy.edition(host) || is_new {
                (*score, *node) = yardstick.best_on(host, view, net);
            }
            best = if *score > best.0 { (*score, *node) } else { best };
        }
        best.1 as usize
    }
}

/// The greedy policy of a trained network.
pub struct Scorer {
    net: Net,
    scores: Scores,
}

impl Scorer {
    /// Refuses a network of another learner.
    pub fn new(net: Net) -> Result<Self> {
        if net.shape() != (INPUTS, 1) {
            return Err(Error::input("the policy's network has the wrong shape"));
        }
        Ok(Self { net, scores: Scores::default() })
    }
}

impl Placer for Scorer {
    fn choose(&mut self, view: &View) -> usize {
        Instructions::Detected.run(
            #[inline(always)]
            || self.scores.best(view, &self.net),
        )
    }
}
