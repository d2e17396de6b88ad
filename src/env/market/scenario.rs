//! A market with its workload: everything that episodes are drawn from.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::agents::Listing;
use super::message::{ANY_TYPE, Types};
use super::order::Task;
use super::terms::meets;
use super::{Draft, Order, Pricing, Selling, Simulation, Situation, Strategy, Terms, generate};
use crate::engine::{Rng, stream};
use crate::env::below;
use crate::{Error, Result};

/// A resource that is for hire.
#[derive(Debug, Clone, PartialEq)]
pub struct Provider {
    /// For reports.
    pub name: String,
    /// The types of task that it takes, besides those that need none.
    pub types: Vec<String>,
    /// The seconds of work that it says it does in a second.
    pub speed: f64,
    /// The list price of an hour at that speed.
    pub price: f64,
    /// The quality that it promises, from 0 to 1.
    pub quality: f32,
    /// The reliability that it claims, from 0 to 1.
    pub reliability: f32,
    /// An outside assessment of its reliability, from which its reputation starts.
    pub rating: f32,
    /// Its domain, or `None` to be dealt to one.
    pub domain: Option<usize>,
    /// The mean seconds between its breakdowns.
    pub uptime: f64,
    /// The mean seconds of a breakdown. With 0 it has none.
    pub downtime: f64,
    /// Above 1, its tasks take this many times as long as it says, and have that much less quality.
    pub overpromise: f64,
}

impl Default for Provider {
    fn default() -> Self {
        Self {
            name: String::new(),
            types: vec!["cpu".to_owned()],
            speed: 1.0,
            price: 1.0,
            quality: 1.0,
            reliability: 1.0,
            rating: 1.0,
            domain: None,
            uptime: 7.0 * 86_400.0,
            downtime: 1800.0,
            overpromise: 1.0,
        }
    }
}

/// How the rate of orders changes.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::Display, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Demand {
    /// It does not.
    Steady,
    /// It swings smoothly between 0.1 and 1.9 times its mean, once in 50 orders.
    Waves,
    /// It jumps to random levels at random times. Training always has this.
    Steps,
}

/// All of a market but its providers and workflows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Conditions {
    /// Domains, whose directories are federated in a ring.
    pub domains: usize,
    /// Brokers, which are dealt to the domains and take orders in turn.
    pub brokers: usize,
    /// Orders in an episode.
    pub orders: usize,
    /// The work ordered, as a share of what all providers can do.
    pub load: f64,
    /// The demand in evaluation episodes.
    pub demand: Demand,
    /// The seconds that a message takes within a domain. Between domains it takes four times as long.
    pub delay: f64,
    /// The chance that a message is lost. A tenth of those arrive garbled instead.
    pub loss: f64,
    /// Run times stray by up to this share, evenly either way.
    pub jitter: f64,
    /// Whether brokers ask the keeper about providers.
    pub uses_reputation: bool,
    /// How the agents price.
    pub pricing: Pricing,
    /// The provider whose prices a learner sets.
    pub seller: usize,
    /// The deadline of orders that have none, in HEFT's makespans on the idle grid.
    pub slack: f64,
    /// A deadline in seconds that replaces every order's own.
    pub deadline: Option<f64>,
    /// A budget that replaces every order's own.
    pub budget: Option<f64>,
}

impl Default for Conditions {
    fn default() -> Self {
        Self {
            domains: 4,
            brokers: 4,
            orders: 100,
            load: 0.2,
            demand: Demand::Waves,
            delay: 0.01,
            loss: 0.001,
            jitter: 0.05,
            uses_reputation: true,
            pricing: Pricing::SupplyDemand,
            seller: 0,
            slack: 1.5,
            deadline: None,
            budget: None,
        }
    }
}

impl Conditions {
    /// The seconds that a message takes between domains.
    pub(super) fn far_delay(&self) -> f64 {
        4.0 * self.delay
    }

    /// The seconds that a broker allows for a search, for bids, and from a task's end to the next one's start.
    pub(super) fn allowances(&self) -> [f64; 3] {
        [(self.domains / 2 + 4) as f64, 3.0, 2.0].map(|messages| messages * self.far_delay())
    }
}

/// Providers, workflows and conditions.
pub struct Scenario {
    pub(super) providers: Vec<Provider>,
    pub(super) listings: Vec<Listing>,
    pub(super) conditions: Conditions,
    drafts: Vec<Draft>,
    pub(super) workflows: Vec<Arc<Order>>,
    /// The providers, fastest first and cheapest first.
    pub(super) by_speed: Vec<usize>,
    pub(super) by_price: Vec<usize>,
    /// The type that some generated tasks need.
    rare_type: Option<Types>,
    pub(super) mean_gap: f64,
}

impl Scenario {
    /// Each order is one of `drafts`, at random, or is generated if there are none.
    pub fn new(providers: Vec<Provider>, drafts: Vec<Draft>, conditions: Conditions) -> Result<Self> {
        if conditions.seller >= providers.len() || conditions.domains.min(conditions.brokers) == 0 {
            return Err(Error::input("a market needs a domain, a broker, and a provider with the seller's number"));
        }
        let mut names: Vec<String> =
            providers.iter().flat_map(|provider| &provider.types).map(|name| name.to_lowercase()).collect();
        names.sort();
        names.dedup();
        if names.len() >= Types::BITS as usize {
            return Err(Error::Input(format!("past the limit of {} resource types", Types::BITS - 1)));
        }
        let bit = |name: &String| names.binary_search(&name.to_lowercase()).map_or(0, |place| 2 << place);
        let listing = |(number, provider): (u32, &Provider)| Listing {
            number,
            types: provider.types.iter().map(bit).fold(ANY_TYPE, |types, bit| types | bit),
            pace: 1.0 / provider.speed,
            price: provider.price / provider.speed / 3600.0,
            quality: provider.quality,
            reliability: provider.reliability,
            spread: conditions.jitter,
            is_honest: provider.overpromise <= 1.0,
            queue_limit: usize::MAX,
            horizon: 1.0,
        };
        let listings: Vec<Listing> = (0..).zip(&providers).map(listing).collect();
        let sorted_by = |key: fn(&Listing) -> f64| {
            let mut sorted = Vec::from_iter(0..listings.len());
            sorted.sort_by(|&a, &b| key(&listings[a]).total_cmp(&key(&listings[b])));
            sorted
        };
        let (by_speed, by_price) = (sorted_by(|listing| listing.pace), sorted_by(|listing| listing.price));
        let rare_type = Some(bit(&"gpu".to_owned())).filter(|&gpu| gpu != 0);
        let mut scenario = Self {
            providers,
            listings,
            conditions,
            drafts,
            workflows: Vec::new(),
            by_speed,
            by_price,
            rare_type,
            mean_gap: 0.0,
        };
        let workflows = (0..scenario.drafts.len()).map(|index| scenario.workflow(index, bit).map(Arc::new));
        scenario.workflows = workflows.collect::<Result<_>>()?;

        let mut rng = stream(0, "typical orders", 0);
        let typical = match &scenario.workflows[..] {
            [] => (0..200).map(|_| scenario.draw_order(&mut rng)).collect(),
            workflows => workflows.to_vec(),
        };
        let mean =
            |part: fn(&Order) -> f64| typical.iter().map(|order| part(order)).sum::<f64>() / typical.len() as f64;
        let capacity: f64 = scenario.providers.iter().map(|provider| provider.speed).sum();
        scenario.mean_gap = mean(Order::work) / (conditions.load * capacity);
        let horizon = mean(|order| order.deadline);
        scenario.listings.iter_mut().for_each(|listing| listing.horizon = horizon);
        Ok(scenario)
    }

    fn workflow(&self, index: usize, bit: impl Fn(&String) -> Types) -> Result<Order> {
        let draft = &self.drafts[index];
        let fault = |cause: String| Error::Input(format!("{}: {cause}", draft.name));
        let (parents, sorted) = draft.graph().map_err(|(_, cause)| fault(cause))?;
        let offered =
            self.listings.iter().filter(|listing| meets(listing, &draft.terms)).fold(0, |all, one| all | one.types);
        let mut tasks = Vec::new();
        for (task, parents) in draft.tasks.iter().zip(parents) {
            let (name, kind) = (&task.name, task.kind.as_ref().map_or(ANY_TYPE, &bit));
            match &task.kind {
                Some(wanted) if kind == 0 => {
                    return Err(fault(format!("task {name:?} needs the type {wanted:?}, which no provider offers")));
                }
                _ if kind & offered == 0 => {
                    return Err(fault(format!(
                        "no provider for task {name:?} has the minimum quality and reliability"
                    )));
                }
                _ => tasks.push(Task::new(task.seconds, kind, parents)),
            }
        }
        Ok(self.with_terms(Order { draft: Some(index), ..Order::new(tasks, &sorted, draft.terms) }, draft.terms))
    }

    pub(super) fn draw_order(&self, rng: &mut Rng) -> Arc<Order> {
        if !self.workflows.is_empty() {
            return Arc::clone(&self.workflows[below(rng, self.workflows.len())]);
        }
        Arc::new(self.with_terms(generate::order(self.rare_type, rng), Terms::default()))
    }

    /// The providers, in the order of their numbers.
    pub fn providers(&self) -> &[Provider] {
        &self.providers
    }

    /// Whether any task is of a type that the seller has.
    pub fn has_work_for_seller(&self) -> bool {
        let types = self.listings[self.conditions.seller].types;
        self.workflows.is_empty() || self.workflows.iter().any(|order| order.types & types != 0)
    }

    /// The conditions.
    pub fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    /// The names of an order, and of one of its tasks by the number that messages give it.
    pub(crate) fn names(&self, order: &Order, task: u32) -> (&str, String) {
        let (draft, number) = (order.draft.map(|draft| &self.drafts[draft]), order.tasks[task as usize].number);
        draft.map_or_else(
            || ("generated", format!("task-{number}")),
            |draft| (&draft.name, draft.tasks[number as usize].name.clone()),
        )
    }
}

impl Selling for Scenario {
    type Episode = Simulation;

    fn begin(&self, rng: &mut Rng) -> Simulation {
        Simulation::new(self, Strategy::ContractNet, Demand::Steps, rng)
    }

    fn advance(&self, episode: &mut Simulation) -> Option<Situation> {
        episode.advance(self)
    }

    fn quote(&self, episode: &mut Simulation, markup: f64) {
        episode.quote(self, Pricing::Fixed(markup));
    }

    fn sales(&self, episode: &Simulation) -> f64 {
        let seller = &episode.resources[self.conditions.seller].role;
        seller.sales * seller.listing.pace / (seller.listing.price * seller.listing.horizon)
    }
}
