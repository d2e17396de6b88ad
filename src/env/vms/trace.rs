//! Requests for VMs, in order.

use rand::RngExt;
use rand_distr::{Distribution, Exp1};

use super::{Hosts, Size};
use crate::engine::stream;
use crate::env::below;

/// The generator's sizes: cores, GB, and how often in a hundred.
const FLAVOURS: [(f64, f64, usize); 9] = [
    (1.0, 2.0, 30),
    (2.0, 4.0, 24),
    (2.0, 8.0, 10),
    (4.0, 8.0, 14),
    (4.0, 16.0, 8),
    (8.0, 16.0, 6),
    (8.0, 32.0, 4),
    (16.0, 64.0, 3),
    (32.0, 64.0, 1),
];
const MEAN_LIFETIME: f64 = 4.0 * 3600.0;
/// In the long run, generated VMs would need this many times the cluster's cores.
const DEMAND: f64 = 1.5;

/// One create request.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Vm {
    /// Cores and memory.
    pub size: Size,
    /// When it is requested, in seconds.
    pub at: f64,
    /// When it is deleted, and the number of the first create request after that.
    pub end: Option<(f64, usize)>,
}

/// Create requests in order of time.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trace {
    /// The requests.
    pub vms: Vec<Vm>,
    /// What was odd about the file, and what was done about it.
    pub notes: Vec<String>,
}

impl Trace {
    /// From sizes, arrivals and lifetimes. At equal times, deletions come before other VMs' requests.
    pub fn of_lifetimes(vms: Vec<(Size, f64, Option<f64>)>) -> Self {
        Self::of_ends(vms.into_iter().map(|(size, at, life)| (size, at, life.map(|life| at + life))).collect())
    }

    /// The same from sizes, arrivals and times of deletion.
    pub(super) fn of_ends(mut vms: Vec<(Size, f64, Option<f64>)>) -> Self {
        vms.sort_by(|a, b| a.1.total_cmp(&b.1));
        let vm = |(index, &(size, at, end)): (usize, &(Size, f64, Option<f64>))| {
            let end = end.map(|end| (end, vms.partition_point(|other| other.1 < end).max(index + 1)));
            Vm { size, at, end }
        };
        Self { vms: vms.iter().enumerate().map(vm).collect(), notes: Vec::new() }
    }

    /// Random requests that would fill `hosts` many times over.
    pub fn generated(hosts: &Hosts) -> Self {
        let sizes: Vec<Size> =
            FLAVOURS.iter().flat_map(|&(cpu, mem, often)| std::iter::repeat_n(Size::new(cpu, mem), often)).collect();
        let at_once =
            DEMAND * hosts.total()[0] * sizes.len() as f64 / sizes.iter().map(|size| f64::from(size.cpu)).sum::<f64>();
        let (mut rng, mut now) = (stream(0, "vms", 0), 0.0);
        let vm = |_| {
            now += MEAN_LIFETIME / at_once * Distribution::<f64>::sample(&Exp1, &mut rng);
            (sizes[below(&mut rng, sizes.len())], now, Some(2.0 * MEAN_LIFETIME * rng.random::<f64>()))
        };
        Self::of_lifetimes((0..((20.0 * at_once) as usize).clamp(100_000, 5_000_000)).map(vm).collect())
    }
}
