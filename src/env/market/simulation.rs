//! One episode: the network, the machines and the users, around the agents. Stepped by the caller.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use super::agents::{Agent, Alarm, Broker, BrokerRules, Directory, Effect, Filed, Keeper, ResourceAgent};
use super::generate::Arrivals;
use super::message::{Address, Content, Message};
use super::{Demand, Execution, Fate, Pricing, Record, Scenario, Situation, Strategy};
use crate::engine::{Rng, stream};
use crate::env::{exponential, within};

const GARBLED_SHARE: f64 = 0.1;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Event {
    Order,
    Wake(Address, Alarm),
    /// A resource's task ends, unless the resource broke down meanwhile.
    End(u32),
    /// A resource breaks down, or is back.
    Turn(u32, bool),
}

/// An episode in progress. Its orders, breakdowns and run times do not depend on what the agents do.
#[derive(Serialize, Deserialize)]
pub struct Simulation {
    now: f64,
    /// By the bits of their times, which order them since times are not negative.
    events: BinaryHeap<Reverse<(u64, Event)>>,
    /// Messages on their way within a domain, and between domains, with their times of arrival.
    lanes: [VecDeque<(f64, Message)>; 2],
    effects: Vec<Effect>,
    /// The call that waits for the seller's price.
    held: Option<Message>,
    pub(super) resources: Vec<Agent<ResourceAgent>>,
    pub(super) directories: Vec<Agent<Directory>>,
    pub(super) brokers: Vec<Agent<Broker>>,
    pub(super) keeper: Agent<Keeper>,
    domains: Vec<u32>,
    running: Vec<Option<Execution>>,
    arrivals: Arrivals,
    order_rng: Rng,
    outage_rng: Rng,
    network_rng: Rng,
    run_time_seed: u64,
    fates: Vec<Fate>,
    ended: usize,
    messages: u64,
    /// Set this to keep the episode's course.
    pub record: Option<Record>,
}

impl Simulation {
    /// An episode in which every broker follows `strategy`.
    pub fn new(scenario: &Scenario, strategy: Strategy, demand: Demand, rng: &mut Rng) -> Self {
        let conditions = scenario.conditions;
        let (domains, far) = (conditions.domains as u32, conditions.far_delay());
        let [search_seconds, bid_seconds, handover] = conditions.allowances();
        let resend_after = (conditions.loss > 0.0).then_some(3.0 * far);
        let resource = |listing: &super::agents::Listing| {
            Agent::new(
                Address::Resource(listing.number),
                ResourceAgent::new(*listing, conditions.pricing),
                resend_after,
            )
        };
        let directory = |number: u32| {
            let mut ring = vec![(number + 1) % domains, (number + domains - 1) % domains];
            ring.dedup();
            ring.retain(|&other| other != number);
            Agent::new(Address::Directory(number), Directory::new(ring), resend_after)
        };
        let broker = |number: u32| {
            let rules = BrokerRules {
                number,
                directory: number % domains,
                strategy,
                uses_reputation: conditions.uses_reputation,
                search_seconds,
                bid_seconds,
                handover,
            };
            Agent::new(Address::Broker(number), Broker::new(rules, Rng::from_rng(rng)), resend_after)
        };
        let brokers = (0..conditions.brokers as u32).map(broker).collect();
        let providers = scenario.providers.iter();
        let domain_of =
            |(index, provider): (usize, &super::Provider)| provider.domain.unwrap_or(index) as u32 % domains;
        let mut simulation = Self {
            now: 0.0,
            events: BinaryHeap::new(),
            lanes: Default::default(),
            effects: Vec::new(),
            held: None,
            resources: scenario.listings.iter().map(resource).collect(),
            directories: (0..domains).map(directory).collect(),
            brokers,
            keeper: Agent::new(Address::Keeper, Keeper::new(providers.clone().map(|one| one.rating)), resend_after),
            domains: providers.clone().enumerate().map(domain_of).collect(),
            running: vec![None; providers.len()],
            arrivals: Arrivals::new(demand, rng),
            order_rng: Rng::from_rng(rng),
            outage_rng: Rng::from_rng(rng),
            network_rng: Rng::from_rng(rng),
            run_time_seed: rng.random(),
            fates: Vec::new(),
            ended: 0,
            messages: 0,
            record: None,
        };
        for (number, provider) in providers.enumerate() {
            let directory = simulation.domains[number];
            simulation.resources[number].act(0.0, &mut simulation.effects, |role, post| role.register(directory, post));
            if provider.downtime > 0.0 {
                let at = exponential(&mut simulation.outage_rng, provider.uptime);
                simulation.schedule(at, Event::Turn(number as u32, false));
            }
        }
        // The first order leaves the agents time to register.
        simulation.schedule(100.0 * far, Event::Order);
        simulation
    }

    /// Every order so far.
    pub fn fates(&self) -> &[Fate] {
        &self.fates
    }

    /// The messages sent so far.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// What a provider has been paid.
    pub fn earned(&self, provider: usize) -> f64 {
        self.resources[provider].role.earned
    }

    /// The mean markup of a provider's bids.
    pub fn mean_markup(&self, provider: usize) -> f64 {
        let (sum, count) = self.resources[provider].role.markups;
        sum / count
    }

    pub(crate) fn agreements(&self) -> &[Filed] {
        &self.keeper.role.filed
    }

    /// Plays to the end. `price` answers each call that the seller gets.
    pub fn play(&mut self, scenario: &Scenario, mut price: impl FnMut(&Situation) -> Pricing) {
        while let Some(situation) = self.advance(scenario) {
            self.quote(scenario, price(&situation));
        }
    }

    /// Runs to the next call that the seller gets, which [`quote`](Self::quote) must answer, or to the end.
    pub fn advance(&mut self, scenario: &Scenario) -> Option<Situation> {
        loop {
            if let Some(Message { topic, content: Content::Call(call), .. }) = &self.held {
                return Some(self.resources[scenario.conditions.seller].role.situation(self.now, *topic, call));
            } else if !self.step(scenario) {
                return None;
            }
        }
    }

    /// Lets the seller bid.
    pub fn quote(&mut self, scenario: &Scenario, pricing: Pricing) {
        let seller = &mut self.resources[scenario.conditions.seller];
        seller.role.pricing = pricing;
        self.held.take().into_iter().for_each(|call| seller.receive(self.now, call, &mut self.effects));
    }

    /// Deals with one message or event, if there is one left.
    #[inline]
    pub(super) fn step(&mut self, scenario: &Scenario) -> bool {
        let mut effects = std::mem::take(&mut self.effects);
        effects.drain(..).for_each(|effect| self.carry_out(effect, scenario));
        self.effects = effects;

        let [near, far] = [0, 1].map(|lane| self.lanes[lane].front().map_or(f64::INFINITY, |&(at, _)| at));
        let next_event = self.events.peek().map_or(f64::INFINITY, |Reverse((at, _))| f64::from_bits(*at));
        if let Some((at, message)) = self.lanes[usize::from(far < near)].pop_front_if(|(at, _)| *at <= next_event) {
            self.now = at;
            self.deliver(message, scenario);
        } else if let Some(Reverse((_, event))) = self.events.pop() {
            self.now = next_event;
            self.happen(event, scenario);
        } else {
            return false;
        }
        true
    }

    fn schedule(&mut self, at: f64, event: Event) {
        self.events.push(Reverse((at.to_bits(), event)));
    }

    #[inline]
    fn deliver(&mut self, message: Message, scenario: &Scenario) {
        let (now, effects) = (self.now, &mut self.effects);
        match (message.to, &message.content) {
            (Address::Resource(number), Content::Call(_)) if number as usize == scenario.conditions.seller => {
                self.held = Some(message);
            }
            (Address::Resource(number), _) => self.resources[number as usize].receive(now, message, effects),
            (Address::Directory(number), _) => self.directories[number as usize].receive(now, message, effects),
            (Address::Broker(number), _) => self.brokers[number as usize].receive(now, message, effects),
            (Address::Keeper, _) => self.keeper.receive(now, message, effects),
        }
    }

    fn happen(&mut self, event: Event, scenario: &Scenario) {
        let (now, effects, orders) = (self.now, &mut self.effects, scenario.conditions.orders);
        match event {
            Event::Wake(Address::Resource(number), alarm) => self.resources[number as usize].wake(now, alarm, effects),
            Event::Wake(Address::Directory(number), alarm) => {
                self.directories[number as usize].wake(now, alarm, effects)
            }
            Event::Wake(Address::Broker(number), alarm) => self.brokers[number as usize].wake(now, alarm, effects),
            Event::Wake(Address::Keeper, alarm) => self.keeper.wake(now, alarm, effects),
            Event::Order if self.fates.len() < orders => {
                let (order, number) = (scenario.draw_order(&mut self.order_rng), self.fates.len());
                self.fates.push(Fate::new(order.clone(), now));
                self.brokers[number % scenario.conditions.brokers]
                    .act(now, effects, |broker, post| broker.submit(number as u32, order, post));
                let gap = scenario.mean_gap * self.arrivals.next_gap(&mut self.order_rng);
                self.schedule(now + gap, Event::Order);
            }
            Event::End(number) if self.running[number as usize].is_some_and(|running| running.end == now) => {
                let provider = &scenario.providers[number as usize];
                let quality = provider.quality / provider.overpromise as f32;
                self.resources[number as usize].act(now, effects, |agent, post| agent.finish(quality, post));
                self.stop(number, true);
            }
            Event::Turn(number, is_up) if self.ended < orders => {
                self.resources[number as usize].act(now, effects, |agent, post| agent.set_up(is_up, post));
                self.stop(number, false);
                let provider = &scenario.providers[number as usize];
                let seconds =
                    exponential(&mut self.outage_rng, if is_up { provider.uptime } else { provider.downtime });
                self.schedule(now + seconds, Event::Turn(number, !is_up));
            }
            Event::Order | Event::End(_) | Event::Turn(..) => {}
        }
    }

    fn stop(&mut self, provider: u32, is_complete: bool) {
        if let (Some(running), Some(record)) = (self.running[provider as usize].take(), &mut self.record) {
            record.executions.push(Execution { end: self.now, is_complete, ..running });
        }
    }

    #[inline]
    fn carry_out(&mut self, effect: Effect, scenario: &Scenario) {
        match effect {
            Effect::Send(message) => self.send(message, scenario),
            Effect::Wake { agent, at, alarm } => self.schedule(at, Event::Wake(agent, alarm)),
            Effect::Run { resource, order, task, work } => {
                let (provider, jitter) = (&scenario.providers[resource as usize], scenario.conditions.jitter);
                let mut rng = stream(self.run_time_seed, "", u64::from(order) << 32 | u64::from(task));
                let seconds =
                    work / provider.speed * provider.overpromise * within(&mut rng, 1.0 - jitter..1.0 + jitter);
                let (start, end) = (self.now, self.now + seconds);
                self.running[resource as usize] =
                    Some(Execution { provider: resource, order, task, start, end, is_complete: false });
                self.schedule(end, Event::End(resource));
            }
            Effect::Report(order, report) => {
                self.fates[order as usize].note(self.now, report);
                self.ended += usize::from(self.fates[order as usize].ending.is_some());
            }
        }
    }

    #[inline]
    fn send(&mut self, mut message: Message, scenario: &Scenario) {
        self.messages += 1;
        if let Some(record) = &mut self.record {
            record.note(self.now, &message, scenario);
        }
        let (luck, loss) = (self.network_rng.random::<f64>(), scenario.conditions.loss);
        if luck < loss * GARBLED_SHARE {
            message.content = Content::Garbled;
        } else if luck < loss {
            return;
        }
        let domain = |agent| match agent {
            Address::Resource(number) => self.domains[number as usize],
            Address::Directory(number) | Address::Broker(number) => number % self.directories.len() as u32,
            Address::Keeper => 0,
        };
        let is_far = domain(message.from) != domain(message.to);
        let delay = if is_far { scenario.conditions.far_delay() } else { scenario.conditions.delay };
        self.lanes[usize::from(is_far)].push_back((self.now + delay, message));
    }
}
