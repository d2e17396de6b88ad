//! A resource's agent: it bids, books time for what it wins, and runs the tasks one at a time.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Alarm, Effect, Post, Role};
use crate::env::market::calendar::Calendar;
use crate::env::market::message::{ANY_TYPE, Address, Call, Content, Offer, Reason, Sla, Topic, Types};
use crate::env::market::{Pricing, Situation};

/// How far one task moves the estimate of the pace, and one bid the share of wins.
const STEP: f64 = 0.1;
/// A bid that gets no answer lapses after this many times the wait for a lost message.
const BID_LIFE: f64 = 30.0;

/// What an agent is told of its resource.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub number: u32,
    pub types: Types,
    /// Seconds and money for a unit of work.
    pub pace: f64,
    pub price: f64,
    pub quality: f32,
    pub reliability: f32,
    /// How far run times are thought to stray, as a share of them, before there is any experience.
    pub spread: f64,
    /// An agent that is not honest promises the listed pace whatever it has experienced.
    pub is_honest: bool,
    /// The most tasks that it books at a time.
    pub queue_limit: usize,
    /// The length of a typical order, over which it judges supply and demand.
    pub horizon: f64,
}

#[derive(Serialize, Deserialize)]
struct Booking {
    broker: Address,
    topic: Topic,
    sla: Sla,
    may_start: bool,
    started: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct Bid {
    topic: Topic,
    price: f64,
    lapses: f64,
}

/// Averages that fade with time.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Trend {
    updated: f64,
    utilisation: f64,
    calls: [f64; 2],
    wins: f64,
    /// The going price over this agent's list price, lately.
    going_markup: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ResourceAgent {
    pub listing: Listing,
    pub pricing: Pricing,
    /// In the order of their slots. One stays here while it runs.
    queue: VecDeque<Booking>,
    /// When the running task is expected to end.
    busy_until: Option<f64>,
    bids: Vec<Bid>,
    has_bid_alarm: bool,
    is_up: bool,
    /// The mean pace of past tasks, and their mean deviation from it.
    experience: (f64, f64),
    trend: Trend,
    /// The price of all tasks booked, less those cancelled or failed.
    pub sales: f64,
    pub earned: f64,
    /// The sum of the markups of all bids, and their number.
    pub markups: (f64, f64),
}

impl ResourceAgent {
    pub fn new(listing: Listing, pricing: Pricing) -> Self {
        Self {
            listing,
            pricing,
            queue: VecDeque::new(),
            busy_until: None,
            bids: Vec::new(),
            has_bid_alarm: false,
            is_up: true,
            experience: (listing.pace, listing.pace * listing.spread / 2.0),
            trend: Trend { going_markup: 1.0, ..Trend::default() },
            sales: 0.0,
            earned: 0.0,
            markups: (0.0, 0.0),
        }
    }

    pub fn register(&self, directory: u32, post: &mut Post) {
        post.send(Address::Directory(directory), Topic::REGISTRATION, Content::Register(self.listing.types));
    }

    /// Replaces its experience with what it has seen of its resource.
    pub fn expect_pace(&mut self, pace: f64) {
        self.experience = (pace, 0.0);
    }

    fn trend_at(&self, now: f64) -> Trend {
        let Trend { updated, utilisation, calls, .. } = self.trend;
        let kept = |horizons: f64| 1.0 / (1.0 + (now - updated) / (horizons * self.listing.horizon));
        let busy = f64::from(self.busy_until.is_some());
        Trend {
            updated: now,
            utilisation: busy + kept(1.0) * (utilisation - busy),
            calls: [calls[0] * kept(0.5), calls[1] * kept(2.0)],
            ..self.trend
        }
    }

    /// The booked slots, drawn out as far as a task that runs late will push them.
    fn busy(&self, now: f64) -> Calendar {
        let (mut busy, mut free_at) = (Calendar::default(), self.busy_until.map_or(now, |until| until.max(now)));
        if free_at > now {
            busy.append(now, free_at);
        }
        for Booking { sla, started, .. } in &self.queue {
            let late_end = if started.is_some() { free_at } else { free_at + (sla.end - sla.start) };
            free_at = sla.end.max(late_end);
            busy.append(sla.start.max(now), free_at);
        }
        busy
    }

    pub fn situation(&self, now: f64, topic: Topic, call: &Call) -> Situation {
        self.situation_when(&self.busy(now), now, topic, call)
    }

    fn situation_when(&self, busy: &Calendar, now: f64, topic: Topic, call: &Call) -> Situation {
        let (trend, seconds) = (self.trend_at(now), (call.deadline - now).max(0.0));
        Situation {
            generosity: call.budget.max(0.0) / (call.work * self.listing.price),
            reach: seconds / (call.work * self.listing.pace),
            length: seconds / self.listing.horizon,
            booked: busy.share_taken(now, call.deadline),
            utilisation: trend.utilisation,
            calls: trend.calls,
            wins: trend.wins,
            going_markup: trend.going_markup,
            haste: call.haste.into(),
            typed_share: if call.types & self.listing.types == ANY_TYPE { 0.0 } else { call.typed_work / call.work },
            is_repeat: topic.round > 0,
        }
    }

    fn answer(&mut self, topic: Topic, call: &Call, post: &mut Post) -> Result<Offer, Reason> {
        let Listing { types, quality, reliability, .. } = self.listing;
        let objections = [
            (!self.is_up, Reason::ResourceDown),
            (post.now > call.reply_by, Reason::TooLate),
            (types & call.types == 0, Reason::WrongType),
            (quality < call.min_quality || reliability < call.min_reliability, Reason::BelowMinimum),
            (self.queue.len() >= self.listing.queue_limit, Reason::QueueFull),
        ];
        if let Some((_, reason)) = objections.into_iter().find(|(holds, _)| *holds) {
            return Err(reason);
        }
        let busy = self.busy(post.now);
        let markup = self.pricing.markup(&self.situation_when(&busy, post.now, topic, call));
        let price = self.listing.price * markup;
        self.markups = (self.markups.0 + markup, self.markups.1 + 1.0);
        self.trend = self.trend_at(post.now);
        self.trend.calls = self.trend.calls.map(|calls| calls + 1.0);
        let lapses = post.patience().map_or(f64::INFINITY, |patience| call.reply_by + BID_LIFE * patience);
        self.bids.push(Bid { topic, price, lapses });
        self.watch_bids(post);
        Ok(Offer { types, pace: self.experience.0 + 2.0 * self.experience.1, price, quality, reliability, busy })
    }

    fn watch_bids(&mut self, post: &mut Post) {
        if let Some(first) = self.bids.first().filter(|first| first.lapses.is_finite() && !self.has_bid_alarm) {
            post.wake_at(first.lapses, Alarm::Bids);
            self.has_bid_alarm = true;
        }
    }

    fn close_bid(&mut self, topic: Topic, has_won: bool, going_price: Option<f64>) -> Option<Bid> {
        let bid = self.bids.remove(self.bids.iter().position(|bid| bid.topic == topic)?);
        self.trend.wins += STEP * (f64::from(has_won) - self.trend.wins);
        if let Some(price) = going_price {
            self.trend.going_markup += 3.0 * STEP * (price / self.listing.price - self.trend.going_markup);
        }
        Some(bid)
    }

    fn place_of(&self, sla: &Sla) -> usize {
        self.queue.partition_point(|booking| booking.sla.end <= sla.start)
    }

    /// Books all of an award, or none of it.
    fn book(&mut self, broker: Address, topic: Topic, slas: &[Sla], going_price: f64) -> Result<(), Reason> {
        let bid = self
            .close_bid(topic, true, Some(going_price))
            .filter(|bid| slas.iter().all(|sla| sla.price >= bid.price * sla.work));
        let is_free = |sla: &Sla| self.queue.get(self.place_of(sla)).is_none_or(|next| sla.end <= next.sla.start);
        match bid {
            None => return Err(Reason::TooLate),
            _ if !self.is_up => return Err(Reason::ResourceDown),
            _ if self.queue.len() >= self.listing.queue_limit => return Err(Reason::QueueFull),
            _ if !slas.iter().all(is_free) => return Err(Reason::SlotTaken),
            _ => {}
        }
        for &sla in slas {
            self.sales += sla.price;
            self.queue.insert(self.place_of(&sla), Booking { broker, topic, sla, may_start: false, started: None });
        }
        Ok(())
    }

    /// Starts a task whose parents have ended, if its slot has come or is the next.
    fn start_next(&mut self, post: &mut Post) {
        if self.busy_until.is_some() {
            return;
        }
        let (trend, now) = (self.trend_at(post.now), post.now);
        let mut due =
            self.queue.iter_mut().enumerate().take_while(|(place, next)| *place == 0 || next.sla.start <= now);
        if let Some((_, Booking { topic, sla, started, .. })) = due.find(|(_, booking)| booking.may_start) {
            (*started, self.busy_until, self.trend) = (Some(now), Some(now + (sla.end - sla.start)), trend);
            post.cause(Effect::Run {
                resource: self.listing.number,
                order: topic.order,
                task: sla.task,
                work: sla.work,
            });
        }
    }

    /// The running task has ended.
    pub fn finish(&mut self, quality: f32, post: &mut Post) {
        let place = self.queue.iter().position(|booking| booking.started.is_some());
        let Some(Booking { broker, topic, sla, started: Some(started), .. }) =
            place.and_then(|place| self.queue.remove(place))
        else {
            return;
        };
        (self.trend, self.busy_until) = (self.trend_at(post.now), None);
        let (seconds, (mean, deviation)) = (post.now - started, &mut self.experience);
        if self.listing.is_honest {
            let error = seconds / sla.work - *mean;
            (*mean, *deviation) = (*mean + STEP * error, *deviation + STEP * (error.abs() - *deviation));
        }
        post.send(broker, topic, Content::Done { task: sla.task, seconds, quality });
        self.start_next(post);
    }

    /// The resource has broken down, and every booking with it, or is back.
    pub fn set_up(&mut self, is_up: bool, post: &mut Post) {
        self.is_up = is_up;
        if !is_up {
            (self.trend, self.busy_until) = (self.trend_at(post.now), None);
            for Booking { broker, topic, sla, .. } in self.queue.drain(..) {
                self.sales -= sla.price;
                post.send(broker, topic, Content::Failure { tasks: vec![sla.task], reason: Reason::ResourceDown });
            }
        }
    }

    /// Bids and bookings that have not ended.
    #[cfg(test)]
    pub fn open_conversations(&self) -> usize {
        self.bids.len() + self.queue.len()
    }

    #[cfg(test)]
    pub fn slots(&self) -> Vec<(f64, f64)> {
        self.queue.iter().map(|booking| (booking.sla.start, booking.sla.end)).collect()
    }
}

impl Role for ResourceAgent {
    fn hear(&mut self, from: Address, topic: Topic, content: Content, post: &mut Post) -> bool {
        // A booking that is not found has failed, and the broker has not heard yet.
        let place_of = |task| self.queue.iter().position(|booking| booking.topic == topic && booking.sla.task == task);
        match content {
            Content::Call(call) => {
                let answer = self.answer(topic, &call, post).map_or_else(Content::Refuse, Content::Offer);
                post.send(from, topic, answer);
            }
            Content::Reject { going_price, .. } => drop(self.close_bid(topic, false, going_price)),
            Content::Award { slas, going_price } => match self.book(from, topic, &slas, going_price) {
                Ok(()) => post.send(from, topic, Content::Signed(slas)),
                Err(reason) => {
                    post.send(
                        from,
                        topic,
                        Content::Failure { tasks: slas.iter().map(|sla| sla.task).collect(), reason },
                    );
                }
            },
            Content::Start { task } => {
                if let Some(place) = place_of(task) {
                    self.queue[place].may_start = true;
                    self.start_next(post);
                    if self.queue[place].started.is_none() {
                        post.wake_at(self.queue[place].sla.start.max(post.now), Alarm::Slot);
                    }
                }
            }
            Content::Cancel { task } => {
                self.sales -=
                    place_of(task).and_then(|place| self.queue.remove(place)).map_or(0.0, |gone| gone.sla.price);
                post.send(from, topic, Content::Cancelled { task });
                self.start_next(post);
            }
            Content::Pay { amount, .. } => self.earned += amount,
            Content::Registered => {}
            _ => return false,
        }
        true
    }

    fn wake(&mut self, alarm: Alarm, post: &mut Post) {
        if let Alarm::Bids = alarm {
            self.bids.retain(|bid| bid.lapses > post.now);
            self.has_bid_alarm = false;
            self.watch_bids(post);
        } else {
            self.start_next(post);
        }
    }
}
