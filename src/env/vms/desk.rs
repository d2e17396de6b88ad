//! Another program's VMs, placed on a cluster whose state is kept here.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Hosts, Occupancy, Placer, Request, Site, Size, View};

/// A VM's id, as JSON. A number keeps its digits, since long ones would round to the same `f64`.
#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(from = "Box<RawValue>")]
struct Id(String);

impl From<Box<RawValue>> for Id {
    fn from(written: Box<RawValue>) -> Self {
        let text = written.get();
        // A string may be written with other escapes the next time, and a list or an object with other spaces.
        let string = || serde_json::from_str::<String>(text).and_then(|string| serde_json::to_string(&string));
        let list = |_| serde_json::from_str::<Vec<&RawValue>>(text).and_then(|list| serde_json::to_string(&list));
        let object =
            |_| serde_json::from_str::<BTreeMap<String, &RawValue>>(text).and_then(|map| serde_json::to_string(&map));
        let is_number = text.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        Self(if is_number {
            text.to_owned()
        } else {
            string().or_else(list).or_else(object).unwrap_or(text.to_owned())
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Line {
    id: Option<Id>,
    cpu: Option<f64>,
    mem: Option<f64>,
    /// Where a VM is already.
    host: Option<usize>,
    node: Option<usize>,
    release: Option<Id>,
}

pub(crate) struct Desk {
    site: Site,
    hosts: Hosts,
    placer: Box<dyn Placer>,
    occupancy: Occupancy,
    flavours: HashMap<Size, u32>,
    placed: HashMap<Id, (Request, usize)>,
}

impl Desk {
    /// `hosts` are the site's.
    pub fn new(site: Site, hosts: Hosts, placer: Box<dyn Placer>) -> Self {
        let occupancy = Occupancy::empty(&hosts);
        Self { site, hosts, placer, occupancy, flavours: HashMap::new(), placed: HashMap::new() }
    }

    fn choose(&mut self, request: Request) -> Option<usize> {
        let (hosts, landmarks) = (&self.hosts, &self.site.landmarks);
        let next = self.flavours.len() as u32;
        let (flavour, occupancy) = (*self.flavours.entry(request.size).or_insert(next), &self.occupancy);
        let first_fit = occupancy.first_fit(hosts, request)?;
        Some(self.placer.choose(&View { hosts, occupancy, landmarks, request, flavour, first_fit }))
    }

    pub fn answer(&mut self, line: Line) -> Result<Value, String> {
        let hosts = &self.hosts;
        let size = match (line.release, line.cpu, line.mem) {
            (Some(id), None, None) => {
                let (request, node) =
                    self.placed.remove(&id).ok_or_else(|| format!("no VM with the id {} is placed", id.0))?;
                self.occupancy.change(hosts, request, node, -1);
                return Ok(json!({ "ok": true }));
            }
            (None, Some(cpu @ 0.01..), Some(mem @ 0.0..)) => Size::new(cpu, mem),
            _ => return Err("give `cpu`, of at least 0.01, and `mem`; or else `release`".to_owned()),
        };
        if let Some(id) = line.id.as_ref().filter(|id| self.placed.contains_key(id)) {
            return Err(format!("a VM with the id {} is placed already", id.0));
        }
        let request = Request { size, is_split: size.mem > self.site.largest_unsplit.mem };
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
        let hosts = &self.hosts;
        self.occupancy.change(hosts, request, node, 1);
        self.placed.extend(line.id.map(|id| (id, (request, node))));
        let host = hosts.host_of(node);
        Ok(json!({ "host": host, "node": (!request.is_split).then(|| node - hosts.nodes_of(host).start) }))
    }
}
