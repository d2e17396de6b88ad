//! A cluster filling up, for each of several policies.

use super::{Chart, Picture, Series};
use crate::env::vms::{Hosts, Occupancy};

/// A larger cluster is drawn as this many runs of hosts.
const MOST_LINES: usize = 8;
const MOST_POINTS: usize = 300;

/// One policy's episode.
pub(crate) struct Filling<'a> {
    name: &'a str,
    hosts: &'a Hosts,
    /// Every this many placements are drawn.
    stride: usize,
    placed: usize,
    /// The placements so far, and each line's share of cores in use.
    points: Vec<(usize, Vec<f64>)>,
}

impl<'a> Filling<'a> {
    /// No episode is longer than `bound`.
    pub fn new(name: &'a str, hosts: &'a Hosts, bound: usize) -> Self {
        Self { name, hosts, stride: bound.div_ceil(MOST_POINTS).max(1), placed: 0, points: Vec::new() }
    }

    fn lines(&self) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        let (count, each) = (self.hosts.count(), self.hosts.count().div_ceil(MOST_LINES));
        (0..count).step_by(each).map(move |first| first..count.min(first + each))
    }

    pub fn add(&mut self, occupancy: &Occupancy) {
        self.placed += 1;
        if self.placed.is_multiple_of(self.stride) {
            let used = |host| self.hosts.utilisation(host, occupancy.cpu_used(host));
            self.points.push((
                self.placed,
                self.lines().map(|hosts| hosts.clone().map(used).sum::<f64>() / hosts.len() as f64).collect(),
            ));
        }
    }

    fn chart(&self) -> Chart {
        let series = |(line, hosts): (usize, std::ops::Range<usize>)| {
            let name = if hosts.len() == 1 {
                format!("host {}", hosts.start)
            } else {
                format!("hosts {} to {}", hosts.start, hosts.end - 1)
            };
            Series::new(&name, self.points.iter().map(|(placed, shares)| (*placed as f64, shares[line], 0.0)))
        };
        Chart::new(
            &format!("{}: {} placed", self.name, self.placed),
            "VMs placed",
            self.lines().enumerate().map(series).collect(),
        )
    }
}

pub(crate) fn filling_picture(fillings: &[Filling]) -> Picture {
    let charts: Vec<Chart> = fillings.iter().map(Filling::chart).collect();
    let svg = Chart::svg(&charts, charts.len().min(2), if charts.len() == 1 { 1000 } else { 500 });
    Picture::svg("The cluster filling", "The share of each host's cores in use, in the first evaluation episode.", svg)
}
