//! `contract-net`: the market's own agents, with real clocks and real messages.
//!
//! Each slot has a resource agent on its rank. The master has the broker, the directory and the keeper.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::agent::Capacity;
use super::mail::{Mailbox, News, Order as Letter};
use super::slot::Job;
use crate::engine::stream;
use crate::env::market::agents::{
    Agent, Alarm, Broker, BrokerRules, Directory, Effect, Keeper, Listing, Report, ResourceAgent,
};
use crate::env::market::message::{ANY_TYPE, Address, Content, Message};
use crate::env::market::{Order, Pricing, Priorities, Strategy, Terms};

/// An agent that is this slow to bid is left out. Each rank's clock starts at the same broadcast.
const BID_SECONDS: f64 = 5.0;

/// The market's resource agents for one agent's slots.
pub(super) struct Stalls {
    agent: usize,
    first: u32,
    cpus: f64,
    running: u32,
    stalls: Vec<Agent<ResourceAgent>>,
    clock: Instant,
    pub brief: Option<Job>,
}

impl Stalls {
    pub fn new(capacities: &[Capacity], agent: usize, mailbox: &mut Mailbox) -> Self {
        let (first, Capacity { slots, cpus, .. }) =
            (capacities[..agent].iter().map(|one| one.slots as u32).sum(), capacities[agent]);
        let stall = |place: u32| {
            let listing = Listing {
                number: first + place,
                types: ANY_TYPE,
                pace: 1.0,
                price: 1.0,
                quality: 1.0,
                reliability: 1.0,
                spread: 0.0,
                is_honest: true,
                queue_limit: 1,
                horizon: 60.0,
            };
            Agent::new(Address::Resource(listing.number), ResourceAgent::new(listing, Pricing::SupplyDemand), None)
        };
        let mut stalls = Self {
            agent,
            first,
            cpus,
            running: 0,
            stalls: (0..slots as u32).map(stall).collect(),
            clock: Instant::now(),
            brief: None,
        };
        for slot in 0..slots {
            stalls.drive(slot, mailbox, |stall, now, effects| {
                stall.act(now, effects, |role, post| role.register(0, post))
            });
        }
        stalls
    }

    /// Returns the slot and its job, if the stall starts one. With one booking at a time, it sets no alarm.
    fn drive(
        &mut self,
        slot: usize,
        mailbox: &mut Mailbox,
        act: impl FnOnce(&mut Agent<ResourceAgent>, f64, &mut Vec<Effect>),
    ) -> Option<(usize, Job)> {
        let (mut effects, mut started) = (Vec::new(), None);
        act(&mut self.stalls[slot], self.clock.elapsed().as_secs_f64(), &mut effects);
        for effect in effects {
            match effect {
                Effect::Send(message) => mailbox.tell(self.agent, News::Market(message)),
                Effect::Run { .. } => started = self.brief.take().map(|job| (slot, job)),
                Effect::Wake { .. } | Effect::Report(..) => {}
            }
        }
        self.running += u32::from(started.is_some());
        started
    }

    pub fn receive(&mut self, message: Message, mailbox: &mut Mailbox) -> Option<(usize, Job)> {
        let Address::Resource(number) = message.to else { return None };
        let slot = (number - self.first) as usize;
        // The slots share the processors. Commands take unlike times, so experience would say less.
        self.stalls[slot].role.expect_pace((f64::from(self.running + 1) / self.cpus).max(1.0));
        self.drive(slot, mailbox, |stall, now, effects| stall.receive(now, message, effects))
    }

    pub fn finish(&mut self, slot: usize, mailbox: &mut Mailbox) {
        self.running -= 1;
        self.drive(slot, mailbox, |stall, now, effects| stall.act(now, effects, |role, post| role.finish(1.0, post)));
    }

    pub fn set_drained(&mut self, is_drained: bool) {
        self.stalls.iter_mut().for_each(|stall| stall.role.listing.queue_limit = usize::from(!is_drained));
    }
}

/// What the master must know of a negotiation.
pub(super) enum Deal {
    /// The job goes to this agent.
    Awarded(usize, Job),
    /// That agent could not take it after all, and the broker tries again.
    Withdrawn(usize),
    /// No agent took the job with this index.
    Returned(usize),
}

/// The master's side of the market.
pub(super) struct Exchange {
    broker: Agent<Broker>,
    directory: Agent<Directory>,
    keeper: Agent<Keeper>,
    /// The agent of each slot.
    agents: Vec<usize>,
    clock: Instant,
    effects: Vec<Effect>,
    alarms: BinaryHeap<Reverse<(u64, Alarm)>>,
    order: Arc<Order>,
    jobs: HashMap<u32, Job>,
    submitted: u32,
    /// One job at a time, so that two are not promised one slot.
    pub is_negotiating: bool,
}

impl Exchange {
    pub fn new(capacities: &[Capacity]) -> Self {
        let agents: Vec<usize> =
            capacities.iter().zip(0..).flat_map(|(one, agent)| std::iter::repeat_n(agent, one.slots)).collect();
        let rules = BrokerRules {
            number: 0,
            directory: 0,
            strategy: Strategy::ContractNet,
            // Commands take unlike times, which is no fault of the agents.
            uses_reputation: false,
            search_seconds: BID_SECONDS,
            bid_seconds: BID_SECONDS,
            handover: 1e-3,
        };
        let weights = Priorities { time: 1.0, price: 0.0, quality: 0.0, reliability: 0.0 };
        let terms = Terms { deadline: Some(1e9), budget: Some(1e9), weights, ..Terms::default() };
        Self {
            broker: Agent::new(Address::Broker(0), Broker::new(rules, stream(0, "broker", 0)), None),
            directory: Agent::new(Address::Directory(0), Directory::new(Vec::new()), None),
            keeper: Agent::new(Address::Keeper, Keeper::new(agents.iter().map(|_| 1.0)), None),
            agents,
            clock: Instant::now(),
            effects: Vec::new(),
            alarms: BinaryHeap::new(),
            order: Arc::new(Order::single(1.0, terms)),
            jobs: HashMap::new(),
            submitted: 0,
            is_negotiating: false,
        }
    }

    pub fn submit(&mut self, job: Job) {
        let (number, order) = (self.submitted, Arc::clone(&self.order));
        self.jobs.insert(number, job);
        (self.submitted, self.is_negotiating) = (number + 1, true);
        self.broker.act(self.clock.elapsed().as_secs_f64(), &mut self.effects, |broker, post| {
            broker.submit(number, order, post)
        });
    }

    pub fn receive(&mut self, message: Message) {
        self.effects.push(Effect::Send(message));
    }

    /// Lets the agents here talk until they wait for others.
    pub fn settle(&mut self, mailbox: &mut Mailbox, mut on_deal: impl FnMut(Deal)) {
        let now = self.clock.elapsed().as_secs_f64();
        while let Some(&Reverse((_, alarm))) = self.alarms.peek().filter(|Reverse((at, _))| f64::from_bits(*at) <= now)
        {
            self.alarms.pop();
            self.broker.wake(now, alarm, &mut self.effects);
        }
        while !self.effects.is_empty() {
            for effect in std::mem::take(&mut self.effects) {
                match effect {
                    Effect::Send(message) => self.deliver(now, message, mailbox, &mut on_deal),
                    Effect::Wake { at, alarm, .. } => self.alarms.push(Reverse((at.to_bits(), alarm))),
                    Effect::Report(_, Report::Accepted { .. }) => self.is_negotiating = false,
                    Effect::Report(number, Report::Completed) => drop(self.jobs.remove(&number)),
                    Effect::Report(number, report @ (Report::Declined(_) | Report::Failed(_))) => {
                        self.is_negotiating &= matches!(report, Report::Failed(_));
                        self.jobs.remove(&number).into_iter().for_each(|job| on_deal(Deal::Returned(job.index)));
                    }
                    Effect::Report(..) | Effect::Run { .. } => {}
                }
            }
        }
    }

    fn deliver(&mut self, now: f64, message: Message, mailbox: &mut Mailbox, on_deal: &mut impl FnMut(Deal)) {
        if let (Address::Resource(slot), Content::Failure { .. }) = (message.from, &message.content) {
            on_deal(Deal::Withdrawn(self.agents[slot as usize]));
        }
        match message.to {
            Address::Broker(_) => self.broker.receive(now, message, &mut self.effects),
            Address::Directory(_) => self.directory.receive(now, message, &mut self.effects),
            Address::Keeper => self.keeper.receive(now, message, &mut self.effects),
            Address::Resource(slot) => {
                let agent = self.agents[slot as usize];
                if let Content::Award { .. } = message.content {
                    let job = &self.jobs[&message.topic.order];
                    on_deal(Deal::Awarded(agent, job.clone()));
                    mailbox.order(agent, Letter::Brief(job.clone()));
                }
                mailbox.order(agent, Letter::Market(message));
            }
        }
    }
}
