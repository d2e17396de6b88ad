//! What became of an episode's orders, and what can be kept of its course.

use std::fmt::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::acl::Acl;
use super::agents::Report;
use super::message::{Address, Content, Message};
use super::{Order, Reason, Scenario};

/// How an order ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The broker saw no way to meet it.
    Declined(Reason),
    /// It was accepted, and then given up.
    Failed(Reason),
    /// Every task is done.
    Completed,
}

/// One order's course, from its broker's reports.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fate {
    pub(crate) order: Arc<Order>,
    /// When it was submitted.
    pub submitted: f64,
    /// The makespan and the cost that were planned, if it was accepted.
    pub planned: Option<(f64, f64)>,
    /// `None` while it goes on.
    pub ending: Option<Ending>,
    /// The seconds from its submission to the last report.
    pub makespan: f64,
    /// What its broker has paid.
    pub cost: f64,
    /// Tasks that are done.
    pub completed: usize,
}

impl Fate {
    pub(super) fn new(order: Arc<Order>, submitted: f64) -> Self {
        Self { order, submitted, planned: None, ending: None, makespan: 0.0, cost: 0.0, completed: 0 }
    }

    pub(super) fn note(&mut self, now: f64, report: Report) {
        self.makespan = now - self.submitted;
        match report {
            Report::Accepted { end, cost } => self.planned = Some((end - self.submitted, cost)),
            Report::Progress { done, spent } => (self.completed, self.cost) = (done, spent),
            Report::Declined(reason) => self.ending = Some(Ending::Declined(reason)),
            Report::Failed(reason) => self.ending = Some(Ending::Failed(reason)),
            Report::Completed => self.ending = Some(Ending::Completed),
        }
    }

    /// The number of its tasks.
    pub fn tasks(&self) -> usize {
        self.order.tasks.len()
    }

    /// Its deadline, in seconds from its submission, and its budget.
    pub fn limits(&self) -> (f64, f64) {
        (self.order.deadline, self.order.budget)
    }

    /// Whether every task is done.
    pub fn is_completed(&self) -> bool {
        self.ending == Some(Ending::Completed)
    }

    /// Whether it was completed by its deadline.
    pub fn is_on_time(&self) -> bool {
        self.is_completed() && self.makespan <= self.order.deadline
    }

    /// Whether it was completed within its budget.
    pub fn is_within_budget(&self) -> bool {
        self.is_completed() && self.cost <= self.order.budget * (1.0 + 1e-12)
    }

    /// Whether both hold.
    pub fn is_met(&self) -> bool {
        self.is_on_time() && self.is_within_budget()
    }
}

/// A task's time on a resource.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Execution {
    /// The provider's number.
    pub provider: u32,
    /// The order's number.
    pub order: u32,
    /// The task's number in messages.
    pub task: u32,
    /// When it started.
    pub start: f64,
    /// When it ended, or its resource broke down.
    pub end: f64,
    /// Whether it ran to its end.
    pub is_complete: bool,
}

/// The course of an episode.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// In the order of their ends.
    pub executions: Vec<Execution>,
    /// The time, the provider and the markup of every bid.
    pub bids: Vec<(f64, u32, f32)>,
    /// Every message sent, lost ones too, in FIPA's string form, if it starts as `Some`.
    pub conversation: Option<String>,
}

impl Record {
    pub(super) fn note(&mut self, now: f64, message: &Message, scenario: &Scenario) {
        if let (Address::Resource(provider), Content::Offer(offer)) = (message.from, &message.content) {
            self.bids.push((now, provider, (offer.price / scenario.listings[provider as usize].price) as f32));
        }
        if let Some(text) = &mut self.conversation {
            writeln!(text, "{}", Acl(message, now)).expect("a string takes every write");
        }
    }
}
