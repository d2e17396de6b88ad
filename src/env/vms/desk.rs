//! Another program's VMs, placed on a cluster whose state is kept here.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Occupancy, Placer, Request, Scenario, Size, View};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Line {
    id: Option<Value>,
    cpu: Option<f64>,
    mem: Option<f64>,
    /// Where a VM is already.
    host: Option<usize>,
    node: Option<usize>,
    release: Option<Value>,
}

pub(crate) struct Desk<'s> {
    scenario: &'s Scenario,
    placer: Box<dyn Placer>,
    occupancy: Occupancy,
    flavours: HashMap<Size, u32>,
    placed: HashMap<Value, (Request, usize)>,
}

impl<'s> Desk<'s> {
    pub fn new(scenario: &'s Scenario, placer: Box<dyn Placer>) -> Self {
        let flavours = scenario.arrivals.iter().map(|arrival| (arrival.request.size, arrival.flavour)).collect();
        Self { scenario, placer, occupancy: scenario.empty.clone(), flavours, placed: HashMap::new() }
    }

    fn choose(&mut self, request: Request) -> Option<usize> {
        let (Scenario { hosts, landmarks, .. }, next) = (self.scenario, self.flavours.len() as u32);
        let (flavour, occupancy) = (*self.flavours.entry(request.size).or_insert(next), &self.occupancy);
        let first_fit = occupancy.first_fit(hosts, request)?;
        Some(self.placer.choose(&View { hosts, occupancy, landmarks, request, flavour, first_fit }))
    }

    pub fn answer(&mut self, line: Line) -> Result<Value, String> {
        let hosts = &self.scenario.hosts;
        let size = match (line.release, line.cpu, line.mem) {
            (Some(id), None, None) => {
                let (request, node) =
                    self.placed.remove(&id).ok_or_else(|| format!("no VM with the id {id} is placed"))?;
                self.occupancy.change(hosts, request, node, -1);
                return Ok(json!({ "ok": true }));
            }
            (None, Some(cpu @ 0.01..), Some(mem @ 0.0..)) => Size::new(cpu, mem),
            _ => return Err("give `cpu`, of at least 0.01, and `mem`; or else `release`".to_owned()),
        };
        if let Some(id) = line.id.as_ref().filter(|id| self.placed.contains_key(id)) {
            return Err(format!("a VM with the id {id} is placed already"));
        }
        let request = Request { size, is_split: size.mem > self.scenario.largest_unsplit.mem };
        let node = match (line.host, line.node) {
            (None, None) => self.choose(request),
            (Some(host), node) if host < hosts.count() && (node.is_some() || request.is_split) => {
                let node = hosts.nodes_of(host).nth(node.unwrap_or(0));
                Some(
                    node.filter(|&node| self.occupancy.fits(hosts, request, node))
                        .ok_or("the VM does not fit there")?,
                )
            }
            _ => return Err(format!("`host` must be below {}, and come with a `node`", hosts.count())),
        };
        let Some(node) = node else { return Ok(json!({ "host": null })) };
        self.occupancy.change(hosts, request, node, 1);
        self.placed.extend(line.id.map(|id| (id, (request, node))));
        let host = hosts.host_of(node);
        Ok(json!({ "host": host, "node": (!request.is_split).then(|| node - hosts.nodes_of(host).start) }))
    }
}
