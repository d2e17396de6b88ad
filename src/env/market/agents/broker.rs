//! A broker: for each order it searches, calls for proposals, plans, awards, and starts anew after a failure.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::case::Case;
use super::{Alarm, Effect, Post, Role};
use crate::engine::Rng;
use crate::env::market::message::{Address, Content, Offer, Reason, Review, Search, Standing, Topic};
use crate::env::market::{Order, Strategy};

/// A search asks for this many providers, or for one an open task if that is more.
const LEAST_WANTED: usize = 32;
/// A new order is declined after this many rounds in which a wider or luckier one might have done.
const ROUNDS_TO_DECLINE: u32 = 3;
/// An accepted order is given up after this many rounds without a task completed.
const ROUNDS_TO_GIVE_UP: u32 = 20;

/// What a broker tells its user about an order.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Report {
    /// With the planned end and cost.
    Accepted {
        end: f64,
        cost: f64,
    },
    Declined(Reason),
    /// So many tasks are done, for so much.
    Progress {
        done: usize,
        spent: f64,
    },
    Completed,
    Failed(Reason),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BrokerRules {
    pub number: u32,
    pub directory: u32,
    pub strategy: Strategy,
    pub uses_reputation: bool,
    /// The time allowed for a search, and for bids.
    pub search_seconds: f64,
    pub bid_seconds: f64,
    /// The time that it takes to hear that a task has ended and to start the next.
    pub handover: f64,
}

#[derive(Serialize, Deserialize)]
enum Phase {
    Searching {
        providers: Vec<u32>,
        answered: f64,
    },
    /// `awaited` counts the keeper too.
    Bidding {
        awaited: usize,
        is_exhaustive: bool,
        offers: Vec<(u32, Offer)>,
    },
    /// Until the next round.
    Resting,
    Running,
    /// Given up, but tasks that had started must still be paid for.
    WindingUp(Reason),
}

#[derive(Serialize, Deserialize)]
struct Negotiation {
    case: Case,
    phase: Phase,
    /// When the phase ends at the latest.
    due: f64,
    round: u32,
    fruitless_rounds: u32,
    is_accepted: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Broker {
    rules: BrokerRules,
    orders: BTreeMap<u32, Negotiation>,
    /// The keeper's last word on each provider.
    standings: BTreeMap<u32, Standing>,
    rng: Rng,
}

impl Negotiation {
    fn topic(&self) -> Topic {
        Topic { order: self.case.number, round: self.round }
    }

    fn report(&self, report: Report, post: &mut Post) {
        post.cause(Effect::Report(self.case.number, report));
    }

    fn enter(&mut self, phase: Phase, seconds: f64, post: &mut Post) {
        (self.phase, self.due) = (phase, post.now + seconds);
        post.wake_at(self.due, Alarm::Order(self.case.number));
    }

    /// Each round that fails searches four times as widely. The simple rules never fail for want of a better
    /// offer, so they begin with the widest search.
    fn wanted(&self, rules: &BrokerRules) -> usize {
        let widenings = if rules.strategy == Strategy::ContractNet { self.fruitless_rounds } else { u32::MAX };
        self.case.open.max(LEAST_WANTED) << (2 * widenings.min(ROUNDS_TO_DECLINE - 1))
    }

    fn search(&mut self, rules: &BrokerRules, post: &mut Post) {
        let (types, wanted) = (self.case.order.types, self.wanted(rules) as u32);
        let until = post.now + rules.search_seconds;
        let search = Search { broker: rules.number, types, unmatched: types, wanted, share: 1.0, until };
        post.send(Address::Directory(rules.directory), self.topic(), Content::Search(search));
        self.enter(Phase::Searching { providers: Vec::new(), answered: 0.0 }, rules.search_seconds, post);
    }

    fn call(&mut self, providers: Vec<u32>, is_whole: bool, rules: &BrokerRules, post: &mut Post) {
        let call = self.case.tender(post.now, rules.handover).call(post.now + rules.bid_seconds);
        providers
            .iter()
            .for_each(|&provider| post.send(Address::Resource(provider), self.topic(), Content::Call(call)));
        let phase = Phase::Bidding {
            awaited: providers.len() + usize::from(rules.uses_reputation),
            is_exhaustive: is_whole && providers.len() < self.wanted(rules),
            offers: Vec::with_capacity(providers.len()),
        };
        if rules.uses_reputation {
            post.send(Address::Keeper, self.topic(), Content::AskStandings(providers));
        }
        self.enter(phase, rules.bid_seconds, post);
    }

    /// Tries again, or ends the order. Returns whether it goes on.
    fn retry(&mut self, reason: Reason, may_do_better: bool, rules: &BrokerRules, post: &mut Post) -> bool {
        self.fruitless_rounds += 1;
        if !self.is_accepted && (!may_do_better || self.fruitless_rounds >= ROUNDS_TO_DECLINE) {
            self.report(Report::Declined(reason), post);
            return false;
        }
        if self.fruitless_rounds >= ROUNDS_TO_GIVE_UP {
            self.case.cancel_all(post);
            self.phase = Phase::WindingUp(reason);
        } else {
            // The waits double, so that twenty rounds outlast an outage of hours.
            let pause = rules.handover * f64::from(1u32 << self.fruitless_rounds);
            self.enter(Phase::Resting, pause, post);
        }
        true
    }
}

impl Broker {
    pub fn new(rules: BrokerRules, rng: Rng) -> Self {
        Self { rules, orders: BTreeMap::new(), standings: BTreeMap::new(), rng }
    }

    /// Takes a user's order. `number` must be new to the whole market.
    pub fn submit(&mut self, number: u32, order: Arc<Order>, post: &mut Post) {
        let case = Case::new(number, order, post.now);
        let mut negotiation =
            Negotiation { case, phase: Phase::Running, due: 0.0, round: 0, fruitless_rounds: 0, is_accepted: false };
        negotiation.search(&self.rules, post);
        self.orders.insert(number, negotiation);
    }

    #[cfg(test)]
    pub fn open_conversations(&self) -> usize {
        self.orders.len()
    }

    /// Moves an order on as far as it can go without another message.
    fn proceed(&mut self, number: u32, post: &mut Post) {
        let Self { rules, orders, standings, rng } = self;
        while let Some(order) = orders.get_mut(&number) {
            let is_due = post.now >= order.due;
            let goes_on = match &mut order.phase {
                Phase::Searching { providers, answered } if is_due || *answered > 1.0 - 1e-9 => {
                    let (providers, is_whole) = (std::mem::take(providers), !is_due);
                    order.call(providers, is_whole, rules, post);
                    true
                }
                Phase::Bidding { awaited, is_exhaustive, offers } if is_due || *awaited == 0 => {
                    let (offers, may_do_better) = (std::mem::take(offers), !*is_exhaustive || *awaited > 0);
                    match decide(order, &offers, standings, rules, rng, post) {
                        Ok(()) => return,
                        Err(reason) => order.retry(reason, may_do_better, rules, post),
                    }
                }
                Phase::Resting if is_due => {
                    order.round += 1;
                    order.search(rules, post);
                    true
                }
                Phase::Running if order.case.is_complete() => {
                    order.report(Report::Completed, post);
                    false
                }
                &mut Phase::WindingUp(reason) if !order.case.has_running_tasks() => {
                    order.report(Report::Failed(reason), post);
                    false
                }
                _ => return,
            };
            if !goes_on {
                orders.remove(&number);
            }
        }
    }
}

/// Plans the open tasks, and answers every offer.
fn decide(
    order: &mut Negotiation,
    offers: &[(u32, Offer)],
    standings: &BTreeMap<u32, Standing>,
    rules: &BrokerRules,
    rng: &mut Rng,
    post: &mut Post,
) -> Result<(), Reason> {
    let mut tender = order.case.tender(post.now + rules.handover, rules.handover);
    let standing = |provider: u32| standings.get(&provider).copied().unwrap_or(Standing::SPOTLESS);
    let is_usable: Vec<bool> =
        offers.iter().map(|(provider, offer)| tender.consider(offer, standing(*provider))).collect();
    // An order that is under way is finished as well as it can be.
    let is_urgent = rules.strategy == Strategy::ContractNet && order.case.is_patched();
    let plan = tender.plan(if is_urgent { Strategy::Heft } else { rules.strategy }, !order.is_accepted, rng);

    let are_all_usable = is_usable.iter().all(|&is_usable| is_usable);
    let plan = plan
        .map_err(|reason| if reason == Reason::NoProvider && !are_all_usable { Reason::BelowMinimum } else { reason });
    let going_price = plan.as_ref().ok().map(|plan| tender.going_price(plan));
    let mut slots = plan.as_ref().map_or(Vec::new(), |plan| plan.slots.clone());
    slots.sort_by_key(|slot| slot.bid);
    let (mut slots, mut bid) = (&slots[..], 0);
    for (offer, is_usable) in offers.iter().zip(is_usable) {
        let won = slots.iter().take_while(|slot| is_usable && slot.bid == bid).count();
        bid += usize::from(is_usable);
        let reason = match (&plan, going_price) {
            (_, Some(going_price)) if won > 0 => {
                order.case.award(order.round, offer, &slots[..won], going_price, post);
                slots = &slots[won..];
                continue;
            }
            _ if !is_usable => Reason::BelowMinimum,
            (Err(reason), _) => *reason,
            _ if Some(offer.1.price) > going_price => Reason::TooDear,
            _ => Reason::TooSlow,
        };
        post.send(Address::Resource(offer.0), order.topic(), Content::Reject { reason, going_price });
    }
    let plan = plan?;
    order.phase = Phase::Running;
    if !std::mem::replace(&mut order.is_accepted, true) {
        order.fruitless_rounds = 0;
        order.report(Report::Accepted { end: plan.end, cost: plan.cost }, post);
    }
    Ok(())
}

impl Role for Broker {
    fn hear(&mut self, from: Address, topic: Topic, content: Content, post: &mut Post) -> bool {
        let mut order = self.orders.get_mut(&topic.order);
        let phase = order.as_mut().filter(|order| order.round == topic.round).map(|order| &mut order.phase);
        match (content, phase) {
            (Content::Found { providers: more, share }, Some(Phase::Searching { providers, answered })) => {
                providers.extend(more);
                *answered += share;
            }
            (Content::Offer(offer), Some(Phase::Bidding { awaited, offers, .. })) => {
                let Address::Resource(provider) = from else { return false };
                offers.push((provider, offer));
                *awaited = awaited.saturating_sub(1);
            }
            (Content::Offer(_), _) => {
                post.send(from, topic, Content::Reject { reason: Reason::TooLate, going_price: None })
            }
            (Content::Refuse(_), Some(Phase::Bidding { awaited, .. })) => *awaited = awaited.saturating_sub(1),
            (Content::Standings(standings), phase) => {
                self.standings.extend(standings);
                if let Some(Phase::Bidding { awaited, .. }) = phase {
                    *awaited = awaited.saturating_sub(1);
                }
            }
            (Content::Signed(slas), _) => {
                order.into_iter().for_each(|order| order.case.file(topic, slas.clone(), post))
            }
            (Content::Done { task, seconds, quality }, _) => {
                let Some(order) = order.filter(|order| order.case.is_current(task, topic)) else { return false };
                order.case.complete(task, Review::Delivered { seconds, quality }, post);
                order.fruitless_rounds = 0;
                order.report(Report::Progress { done: order.case.done, spent: order.case.spent }, post);
            }
            (Content::Failure { tasks, reason }, _) => {
                let Some(order) = order else { return true };
                for task in tasks {
                    if order.case.is_current(task, topic) {
                        order.case.reopen(task, post);
                        // A round that is under way takes the task in.
                        if let Phase::Running = order.phase {
                            order.retry(reason, true, &self.rules, post);
                        }
                    }
                }
            }
            // The task was open from the moment that it was cancelled.
            (Content::Cancelled { .. }, _) => return true,
            // These came too late, or stand for a message that is sent again or timed out.
            (Content::Found { .. } | Content::Refuse(_) | Content::NotUnderstood(_), _) => {}
            _ => return false,
        }
        self.proceed(topic.order, post);
        true
    }

    fn wake(&mut self, alarm: Alarm, post: &mut Post) {
        if let Alarm::Order(number) = alarm {
            self.proceed(number, post);
        }
    }
}
