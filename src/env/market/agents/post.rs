//! What all agents share: a way to act on the world, and binding messages that survive loss.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::Report;
use crate::env::market::message::{Address, Content, Message, Reason, Topic};

/// Why an agent wants to be woken. An alarm is never cancelled, so a stale one must do no harm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Alarm {
    Resend(Address),
    Order(u32),
    Slot,
    Bids,
}

/// What an agent asks of whatever drives it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Effect {
    Send(Message),
    Wake {
        agent: Address,
        at: f64,
        alarm: Alarm,
    },
    /// Run a task, and tell the resource agent when it ends.
    Run {
        resource: u32,
        order: u32,
        task: u32,
        work: f64,
    },
    /// Tell the user about an order.
    Report(u32, Report),
}

/// What makes an agent a broker, a directory, and so on.
pub(crate) trait Role {
    /// Returns false for a message that it has no use for.
    fn hear(&mut self, from: Address, topic: Topic, content: Content, post: &mut Post) -> bool;
    fn wake(&mut self, _alarm: Alarm, _post: &mut Post) {}
}

/// The binding messages to and from one other agent.
#[derive(Default, Serialize, Deserialize)]
struct Link {
    sent: u32,
    received: u32,
    /// With the time at which each is due to be sent again.
    unconfirmed: VecDeque<(f64, Message)>,
    has_alarm: bool,
    /// Those that came before their turn.
    early: BTreeMap<u32, Message>,
}

#[derive(Serialize, Deserialize)]
struct Links {
    me: Address,
    /// `None` where nothing is ever lost.
    resend_after: Option<f64>,
    links: BTreeMap<Address, Link>,
}

/// An agent's hands, while it deals with one event.
pub(crate) struct Post<'a> {
    pub now: f64,
    links: &'a mut Links,
    effects: &'a mut Vec<Effect>,
}

impl Post<'_> {
    #[inline]
    pub fn send(&mut self, to: Address, topic: Topic, content: Content) {
        let mut message = Message { from: self.links.me, to, topic, serial: 0, content };
        if message.content.is_binding() {
            let link = self.links.links.entry(to).or_default();
            link.sent += 1;
            message.serial = link.sent;
            if let Some(at) = self.links.resend_after.map(|seconds| self.now + seconds) {
                link.unconfirmed.push_back((at, message.clone()));
                if !std::mem::replace(&mut link.has_alarm, true) {
                    self.wake_at(at, Alarm::Resend(to));
                }
            }
        }
        self.effects.push(Effect::Send(message));
    }

    pub fn wake_at(&mut self, at: f64, alarm: Alarm) {
        self.effects.push(Effect::Wake { agent: self.links.me, at, alarm });
    }

    pub fn cause(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    /// How long an answer may take before it counts as lost, if answers can be lost.
    pub fn patience(&self) -> Option<f64> {
        self.links.resend_after
    }

    fn link(&mut self, peer: Address) -> &mut Link {
        self.links.links.entry(peer).or_default()
    }

    fn resend(&mut self, peer: Address) {
        let (link, period) = (self.links.links.entry(peer).or_default(), self.links.resend_after.unwrap_or_default());
        for (due, message) in link.unconfirmed.iter_mut().filter(|(due, _)| *due <= self.now) {
            *due = self.now + period;
            self.effects.push(Effect::Send(message.clone()));
        }
        let next = link.unconfirmed.front().map(|&(due, _)| due);
        link.has_alarm = next.is_some();
        next.into_iter().for_each(|at| self.wake_at(at, Alarm::Resend(peer)));
    }
}

/// A role with an address.
#[derive(Serialize, Deserialize)]
pub(crate) struct Agent<R> {
    pub role: R,
    links: Links,
}

impl<R: Role> Agent<R> {
    /// With `resend_after`, binding messages are confirmed, and sent again until they are.
    pub fn new(me: Address, role: R, resend_after: Option<f64>) -> Self {
        Self { role, links: Links { me, resend_after, links: BTreeMap::new() } }
    }

    /// Lets the role act on something that is not a message.
    #[inline]
    pub fn act(&mut self, now: f64, effects: &mut Vec<Effect>, act: impl FnOnce(&mut R, &mut Post)) {
        act(&mut self.role, &mut Post { now, links: &mut self.links, effects });
    }

    pub fn wake(&mut self, now: f64, alarm: Alarm, effects: &mut Vec<Effect>) {
        self.act(now, effects, |role, post| match alarm {
            Alarm::Resend(peer) => post.resend(peer),
            alarm => role.wake(alarm, post),
        });
    }

    #[inline]
    pub fn receive(&mut self, now: f64, message: Message, effects: &mut Vec<Effect>) {
        let (from, topic) = (message.from, message.topic);
        self.act(now, effects, |role, post| match message.content {
            Content::Garbled => post.send(from, topic, Content::NotUnderstood(Reason::Unreadable)),
            Content::Received(serial) => {
                let unconfirmed = &mut post.link(from).unconfirmed;
                while unconfirmed.pop_front_if(|(_, message)| message.serial <= serial).is_some() {}
            }
            _ if message.serial == 0 => deliver(role, message, post),
            _ => {
                let link = post.link(from);
                let (mut next, mut received) = (None, link.received);
                if message.serial == received + 1 {
                    next = Some(message);
                } else if message.serial > received {
                    link.early.insert(message.serial, message);
                }
                while let Some(message) = next {
                    received = message.serial;
                    deliver(role, message, post);
                    let link = post.link(from);
                    (link.received, next) = (received, link.early.remove(&(received + 1)));
                }
                if post.patience().is_some() {
                    post.send(from, topic, Content::Received(received));
                }
            }
        });
    }

    /// Binding messages that are not confirmed, or that wait for earlier ones.
    #[cfg(test)]
    pub fn loose_ends(&self) -> usize {
        self.links.links.values().map(|link| link.unconfirmed.len() + link.early.len()).sum()
    }
}

#[inline]
fn deliver(role: &mut impl Role, Message { from, topic, content, .. }: Message, post: &mut Post) {
    // Two agents must not answer each other's puzzlement for ever.
    let is_puzzled = matches!(content, Content::NotUnderstood(_));
    if !role.hear(from, topic, content, post) && !is_puzzled {
        post.send(from, topic, Content::NotUnderstood(Reason::Unexpected));
    }
}
