//! What the idle grid can do for an order: the terms that it leaves open, and whether its terms can be met.

use super::agents::Listing;
use super::message::{Offer, Standing, Types};
use super::plan::{Plan, Tender};
use super::{Conditions, Order, Priorities, Scenario, Strategy, Terms};
use crate::engine::stream;

pub(super) fn meets(listing: &Listing, terms: &Terms) -> bool {
    listing.quality >= terms.min_quality && listing.reliability >= terms.min_reliability
}

/// A workflow for whose deadline and budget no plan was found even on the idle grid.
#[derive(Debug, Clone, PartialEq)]
pub struct Shortfall<'s> {
    /// The workflow's name.
    pub name: &'s str,
    /// Its deadline, in seconds.
    pub deadline: f64,
    /// Its budget.
    pub budget: f64,
    /// The makespan of the cheapest plan that is in time, or else of the quickest.
    pub seconds: f64,
    /// That plan's cost.
    pub cost: f64,
}

impl Scenario {
    /// The first `count` of `sorted` for each type that the order needs.
    fn best_for(&self, order: &Order, sorted: &[usize], count: usize) -> Vec<usize> {
        let mut kinds: Vec<Types> = order.tasks.iter().map(|task| task.kind).collect();
        kinds.sort_unstable();
        kinds.dedup();
        let terms =
            Terms { min_quality: order.min_quality, min_reliability: order.min_reliability, ..Terms::default() };
        let able = |kind: Types| {
            sorted
                .iter()
                .filter(move |&&one| self.listings[one].types & kind != 0 && meets(&self.listings[one], &terms))
        };
        kinds.iter().flat_map(|&kind| able(kind).take(count)).copied().collect()
    }

    /// A plan at list prices, with the time that its messages take. `caution` multiplies run times.
    fn plan_idle(&self, order: &Order, strategy: Strategy, mut providers: Vec<usize>, caution: f64) -> Plan {
        let [search, bids, handover] = self.conditions.allowances();
        let mut tender = Tender::new(order, 0.0, 0.0, search + bids + handover, handover, |_| None);
        providers.sort_unstable();
        providers.dedup();
        for Listing { types, pace, price, quality, reliability, .. } in providers.iter().map(|&one| self.listings[one])
        {
            let offer = Offer { types, pace: caution * pace, price, quality, reliability, busy: Default::default() };
            tender.consider(&offer, Standing::SPOTLESS);
        }
        tender.plan(strategy, false, &mut stream(0, "", 0)).expect("every task has a provider")
    }

    /// Sets the deadline and the budget. Those left open follow from the fastest and the cheapest plan.
    pub(super) fn with_terms(&self, order: Order, terms: Terms) -> Order {
        // No plan needs more providers of a type than there are tasks.
        let fastest =
            self.plan_idle(&order, Strategy::Heft, self.best_for(&order, &self.by_speed, order.tasks.len()), 1.0);
        let cheapest = self.plan_idle(&order, Strategy::Cheapest, self.best_for(&order, &self.by_price, 1), 1.0);
        let Conditions { slack, deadline, budget, pricing, .. } = self.conditions;
        // Where all list prices are alike, the midpoint would not cover a markup, or even a rounding error.
        let least_budget = cheapest.cost * pricing.highest_markup() * (1.0 + 1e-9);
        Order {
            deadline: deadline.or(terms.deadline).unwrap_or(slack * fastest.end),
            budget: budget.or(terms.budget).unwrap_or(cheapest.cost.midpoint(fastest.cost).max(least_budget)),
            ..order
        }
    }

    /// The workflows that `contract-net` is bound to decline, with what their deadlines would cost.
    pub fn shortfalls(&self) -> impl Iterator<Item = Shortfall<'_>> {
        self.workflows.iter().filter_map(|order| {
            let weights = Priorities { time: 0.0, price: 1.0, quality: 0.0, reliability: 0.0 };
            let thrifty = Order { weights, budget: self.dearest(order), ..Order::clone(order) };
            let providers =
                [&self.by_speed, &self.by_price].map(|sorted| self.best_for(order, sorted, order.tasks.len()));
            let Plan { end, cost, .. } =
                self.plan_idle(&thrifty, Strategy::ContractNet, providers.concat(), 1.0 + self.conditions.jitter);
            let (name, deadline, budget) = (self.names(order, 0).0, order.deadline, order.budget);
            (end > deadline || cost > budget).then_some(Shortfall { name, deadline, budget, seconds: end, cost })
        })
    }

    /// More than any plan can cost.
    fn dearest(&self, order: &Order) -> f64 {
        2.0 * order.work() * self.listings.iter().map(|listing| listing.price).fold(0.0, f64::max)
    }
}
