//! `train vms`: the cluster, the trace and the evaluation.

use std::path::PathBuf;

use strum::VariantNames;

use super::vm_learners;
use crate::engine::{Rng, Weights};
use crate::env::Sight;
use crate::env::vms::{Desk, Episode, Flat, Heuristic, Host, Hosts, Placer, Rules, Scenario, Site, Size, Trace, View};
use crate::input::Inputs;
use crate::learn::deep::Greedy;
use crate::learn::net::Net;
use crate::learn::placement::Scorer;
use crate::report::{Filling, Picture, filling_picture};
use crate::run::episodes::{Episodes, Part};
use crate::run::keys::{Form, Key};
use crate::run::problem::{Decider, Policy, Problem, Recipe, Sample, decider};
use crate::run::{Config, Kind, Metric, Metrics};
use crate::{Error, Result};

const TRACE: Key =
    Key::new("trace", "FILE", "VM requests as events, lifetimes or a list [default: generated]").form(Form::Path);
const CLUSTER: Key = Key::new("cluster", "FILE", "The hosts, as TOML or CSV [default: the paper's]")
    .form(Form::Path)
    .instead_of(&["hosts", "nodes", "node-cpu", "node-mem"]);
const HOSTS: Key = Key::new("hosts", "N", "Hosts [default: 5]");
const NODES: Key = Key::new("nodes", "N", "NUMA nodes in a host [default: 2]");
const NODE_CPU: Key = Key::new("node-cpu", "C", "Cores in a node [default: 50]");
const NODE_MEM: Key = Key::new("node-mem", "G", "GB in a node [default: 160]");
const SPLIT_ABOVE: Key = Key::new("split-above", "G", "A VM with more GB is split over a host's nodes [default: 32]");
const MIN_CPU: Key = Key::new("min-cpu", "C", "Leave out VMs with fewer cores [default: 1]");
const NO_RELEASE: Key = Key::new("no-release", "", "Never delete a VM").form(Form::Switch);
const POWER_OFF: Key = Key::new("power-off", "", "An empty host draws nothing").form(Form::Switch);
const STARTS: Key = Key::new(
    "starts",
    "N,N",
    "The create requests at which evaluation episodes begin [default: spread over the last 30%]",
);

pub(super) const KIND: Kind = Kind {
    name: "vms",
    about: "Place virtual machines on NUMA hosts",
    examples: "dividend train vms --trace requests.csv --hosts 20 --out runs/vms
dividend compare vms --policies first-fit,least-power,runs/vms",
    problem_keys: &[
        TRACE,
        CLUSTER,
        HOSTS,
        NODES,
        NODE_CPU,
        NODE_MEM,
        SPLIT_ABOVE,
        MIN_CPU,
        NO_RELEASE,
        POWER_OFF,
        STARTS,
    ],
    learner_keys: vm_learners::KEYS,
    heuristics: Heuristic::VARIANTS,
    quality: &[("placed", true)],
    trade_off: Some(("shared_kwh", "placed")),
    files: &["cluster.svg"],
    load,
};

const FILE_LIMIT_MIB: u64 = 2048;
/// The label of a policy that holds its [`Site`].
const SITE: &str = "site";
const JOULES_PER_KWH: f64 = 3.6e6;

struct VmsProblem {
    scenario: Scenario,
    workload: String,
    starts: Option<Vec<usize>>,
}

fn read_hosts(config: &mut Config, inputs: &mut Inputs) -> Result<Vec<Host>> {
    if let Some(path) = config.get::<PathBuf>(&CLUSTER)? {
        return Host::parse_all(inputs.text(&path, FILE_LIMIT_MIB)?, &path);
    }
    let count = config.within_or(&HOSTS, 1..=Host::MAX_COUNT as u64, 5)? as usize;
    let nodes = config.within_or(&NODES, 1..=Host::MAX_NODES as u64, 2)? as usize;
    let node = [
        config.within_or(&NODE_CPU, 0.01..=Size::LIMIT, 50.0)?,
        config.within_or(&NODE_MEM, 0.01..=Size::LIMIT, 160.0)?,
    ];
    let nodes = Host::nodes(&vec![node; nodes]).map_err(Error::Input)?;
    Ok((0..count).map(|index| Host::paper(index, nodes.clone())).collect())
}

fn load(config: &mut Config, inputs: &mut Inputs) -> Result<Box<dyn Problem>> {
    let hosts = Hosts::new(&read_hosts(config, inputs)?, config.get_or(&POWER_OFF, false)?);
    let rules = Rules {
        split_above: config.within_or(&SPLIT_ABOVE, 0.0..=f64::MAX, 32.0)?,
        min_cpu: config.within_or(&MIN_CPU, 0.0..=Size::LIMIT, 1.0)?,
        releases: !config.get_or(&NO_RELEASE, false)?,
    };
    let (trace, workload) = match config.get::<PathBuf>(&TRACE)? {
        Some(path) => (
            Trace::parse(inputs.text(&path, FILE_LIMIT_MIB)?, &path)?,
            path.file_name().unwrap_or_default().display().to_string(),
        ),
        None => (Trace::generated(&hosts), "generated VMs".to_owned()),
    };
    let scenario = Scenario::new(hosts, trace, rules).map_err(|cause| Error::Input(format!("{workload}: {cause}")))?;
    scenario.notes().iter().for_each(|note| config.note(format!("{workload}: {note}")));

    let start = |number: u64| {
        scenario.start_of(number as usize).ok_or_else(|| format!("the trace has no usable request from {number} on"))
    };
    let starts = config
        .get::<Vec<u64>>(&STARTS)?
        .map(|numbers| numbers.into_iter().map(start).collect::<std::result::Result<Vec<_>, _>>());
    let starts = starts.transpose().map_err(|cause| config.fault(&STARTS, cause))?;
    if starts.iter().flatten().any(|&start| start < scenario.training_end()) {
        config.note("some of --starts lie in the first 70% of the trace, which learners train on");
    }
    Ok(Box::new(VmsProblem { scenario, workload, starts }))
}

/// A deep learner's policy, which sees the cluster as the paper does.
struct FlatPlacer(Greedy, Sight);

impl Placer for FlatPlacer {
    fn choose(&mut self, view: &View) -> usize {
        Flat::look(view, &mut self.1);
        self.0.choose(&self.1)
    }
}

fn placer(policy: Policy, hosts: &Hosts) -> Result<Box<dyn Placer>> {
    Ok(match policy {
        Policy::Heuristic(name) => Box::new(name.parse::<Heuristic>().map_err(Error::input)?),
        Policy::Learned(model) if model.shape("hidden").is_some() => Box::new(Scorer::new(Net::from_weights(model)?)?),
        Policy::Learned(model) => Box::new(FlatPlacer(Greedy::new(model, Flat::shape_for(hosts))?, Sight::default())),
    })
}

fn decider_for(policy: Policy, site: Site, hosts: Hosts) -> Result<Decider<'static>> {
    let placer = placer(policy, &hosts)?;
    let mut desk = Desk::new(site, hosts, placer);
    Ok(decider(move |request| desk.answer(request)))
}

pub(super) fn standalone_decider(policy: &Weights) -> Result<Option<Decider<'static>>> {
    let Some(site) = policy.described::<Site>(SITE)? else { return Ok(None) };
    let hosts = site.hosts().ok_or_else(|| Error::input("the policy's hosts are damaged"))?;
    decider_for(Policy::Learned(policy), site, hosts).map(Some)
}

impl VmsProblem {
    fn starts(&self, sample: Sample) -> Vec<usize> {
        self.starts.clone().unwrap_or_else(|| self.scenario.evaluation_starts(sample.episodes as usize))
    }

    fn play(&self, policy: Policy, requests: std::ops::Range<usize>, watch: impl FnMut(&Episode)) -> Result<Episode> {
        let mut episode = Episode::new(&self.scenario, requests);
        episode.play(&self.scenario, &mut *placer(policy, self.scenario.hosts())?, watch);
        Ok(episode)
    }

    /// Every policy's measures from one start: placed, the bound, cores, memory, energy, whether it was cut off, and shared energy.
    fn measure(&self, policies: &[Policy], start: usize) -> Result<Vec<[f64; 7]>> {
        let episodes = policies
            .iter()
            .map(|&policy| self.play(policy, start..self.scenario.requests(), |_| ()))
            .collect::<Result<Vec<_>>>()?;
        let (shared, bound) = (
            episodes.iter().map(|episode| episode.joules().len()).min().unwrap_or(1),
            self.scenario.placed_bound(start),
        );
        let measures = |episode: &Episode| {
            let (outcome, shared_joules) = (episode.outcome(&self.scenario), episode.joules()[shared - 1]);
            let [cpu, mem] = outcome.allocated;
            [
                outcome.placed as f64,
                bound as f64,
                cpu,
                mem,
                outcome.joules / JOULES_PER_KWH,
                episode.is_cut_off().into(),
                shared_joules / JOULES_PER_KWH,
            ]
        };
        Ok(episodes.iter().map(measures).collect())
    }
}

/// Each policy's metrics, from what [`VmsProblem::measure`] gave for each start.
fn summarise(policies: &[Policy], by_start: &[Vec<[f64; 7]>]) -> Vec<Metrics> {
    let names = ["placed", "placed_bound", "cpu_allocated", "mem_allocated", "energy_kwh", "cut_off", "shared_kwh"];
    let metrics = |policy: usize| {
        let series = |measure: usize| by_start.iter().map(|measures| measures[policy][measure]).collect::<Vec<f64>>();
        let measures = 0..names.len() - usize::from(policies.len() == 1);
        let mut metrics =
            Vec::from_iter(measures.map(|measure| Metric::of_overlapping(names[measure], &series(measure))));
        let mut placed = series(0);
        placed.sort_by(f64::total_cmp);
        metrics.push(Metric::exact("placed_median", placed[(placed.len() - 1) / 2].midpoint(placed[placed.len() / 2])));
        if let [Policy::Learned(model)] = policies {
            metrics
                .extend(model.values::<f32>("loss").iter().flatten().map(|&loss| Metric::exact("loss", loss.into())));
        }
        Metrics(metrics)
    };
    (0..policies.len()).map(metrics).collect()
}

impl Problem for VmsProblem {
    fn describe(&self) -> String {
        format!("{} hosts with {}, {} requests", self.scenario.hosts().count(), self.workload, self.scenario.requests())
    }

    fn recipe(&self, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        vm_learners::recipe(&self.scenario, config, workers)
    }

    fn evaluation_episodes(&self) -> u64 {
        // Episodes lengthen with the cluster, and overlap more.
        (30_000 / self.scenario.hosts().count() as u64).clamp(10, 300)
    }

    fn curve_sample(&self, sample: Sample) -> Sample {
        Sample { episodes: sample.episodes.div_ceil(10), ..sample }
    }

    fn episodes<'a>(&'a self, policies: &'a [Policy], sample: Sample) -> Result<Episodes<'a>> {
        let starts = self.starts(sample);
        let parts = starts.len() as u64;
        let play = move |index: u64| {
            let measures = self.measure(policies, starts[index as usize])?;
            let placements = measures.iter().map(|&[placed, ..]| placed as u64).sum();
            Ok(Part::whole(measures, placements))
        };
        Ok(Episodes::new(parts, move |index, _| play(index), |by_start| summarise(policies, &by_start)))
    }

    fn decider(&self, policy: Policy, _rng: Rng) -> Result<Decider<'_>> {
        decider_for(policy, Site::of(&self.scenario), self.scenario.hosts().clone())
    }

    fn complete(&self, weights: Weights) -> Weights {
        weights.with_label(SITE, &Site::of(&self.scenario))
    }

    fn for_evaluation(&self, policy: Weights) -> Weights {
        policy
    }

    fn draw(&self, policies: &[(&str, Policy)], sample: Sample) -> Result<Picture> {
        let start = self.starts(sample)[0];
        let fill = |&(name, policy): &(_, Policy)| {
            let mut filling = Filling::new(name, self.scenario.hosts(), self.scenario.placed_bound(start));
            self.play(policy, start..self.scenario.requests(), |episode| filling.add(episode.occupancy()))
                .map(|_| filling)
        };
        Ok(filling_picture(&policies.iter().map(fill).collect::<Result<Vec<_>>>()?))
    }
}
