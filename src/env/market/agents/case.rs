//! A broker's books on one order: its queue of tasks, and the agreement on each.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Post;
use crate::env::market::Order;
use crate::env::market::message::{Address, Content, Offer, Review, Sla, Topic};
use crate::env::market::plan::{Slot, Tender};

/// Beyond this many open tasks, the rest keep their slots and start late. Planning all of a huge
/// order anew after each failure would take time that grows with the square of its size.
const MOST_REOPENED: usize = 256;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Stage {
    /// Without a provider.
    #[default]
    Open,
    Awarded,
    /// Told to start. From here on it cannot be cancelled.
    Released,
    Done,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Progress {
    stage: Stage,
    unfinished_parents: u32,
    round: u32,
    sla: Sla,
    is_signed: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Case {
    pub number: u32,
    pub order: Arc<Order>,
    pub submitted: f64,
    tasks: Vec<Progress>,
    pub open: usize,
    pub done: usize,
    pub spent: f64,
}

impl Case {
    pub fn new(number: u32, order: Arc<Order>, submitted: f64) -> Self {
        let fresh = |parents: usize| Progress { unfinished_parents: parents as u32, ..Progress::default() };
        let tasks = order.tasks.iter().map(|task| fresh(task.parents.len())).collect();
        Self { number, open: order.tasks.len(), order, submitted, tasks, done: 0, spent: 0.0 }
    }

    pub fn is_complete(&self) -> bool {
        self.done == self.tasks.len()
    }

    pub fn has_running_tasks(&self) -> bool {
        self.tasks.iter().any(|task| task.stage == Stage::Released)
    }

    /// The open tasks, and what they must fit into.
    pub fn tender(&self, earliest: f64, handover: f64) -> Tender {
        let committed: f64 =
            self.tasks.iter().filter(|task| task.stage != Stage::Open).map(|task| task.sla.price).sum();
        let end_of = |task: usize| match self.tasks[task].stage {
            Stage::Open => None,
            Stage::Done => Some(self.submitted),
            _ => Some(self.tasks[task].sla.end),
        };
        Tender::new(&self.order, self.submitted, committed, earliest, handover, end_of)
    }

    fn topic(&self, task: usize) -> Topic {
        Topic { order: self.number, round: self.tasks[task].round }
    }

    /// Whether a message on `task` is about its present agreement, and not one that was cancelled.
    pub fn is_current(&self, task: u32, topic: Topic) -> bool {
        self.tasks
            .get(task as usize)
            .is_some_and(|task| task.round == topic.round && matches!(task.stage, Stage::Awarded | Stage::Released))
    }

    /// Gives `slots` to the maker of an offer.
    pub fn award(
        &mut self,
        round: u32,
        (provider, offer): &(u32, Offer),
        slots: &[Slot],
        going_price: f64,
        post: &mut Post,
    ) {
        let provider = *provider;
        let sla = |&Slot { task, start, end, .. }: &Slot| {
            let work = self.order.tasks[task as usize].work;
            let (seconds, price) = (offer.pace * work, offer.price * work);
            Sla { provider, task, work, start, end, seconds, price, quality: offer.quality }
        };
        let slas: Vec<Sla> = slots.iter().map(sla).collect();
        self.open -= slas.len();
        for &sla in &slas {
            let task = &mut self.tasks[sla.task as usize];
            *task = Progress { stage: Stage::Awarded, round, sla, is_signed: false, ..*task };
        }
        post.send(
            Address::Resource(provider),
            Topic { order: self.number, round },
            Content::Award { slas, going_price },
        );
        slots.iter().for_each(|slot| self.release(slot.task as usize, post));
    }

    fn release(&mut self, index: usize, post: &mut Post) {
        let (topic, task) = (self.topic(index), &mut self.tasks[index]);
        if task.stage == Stage::Awarded && task.unfinished_parents == 0 {
            task.stage = Stage::Released;
            post.send(Address::Resource(task.sla.provider), topic, Content::Start { task: index as u32 });
        }
    }

    pub fn file(&mut self, topic: Topic, mut slas: Vec<Sla>, post: &mut Post) {
        slas.retain(|sla| self.is_current(sla.task, topic));
        slas.iter().for_each(|sla| self.tasks[sla.task as usize].is_signed = true);
        if !slas.is_empty() {
            post.send(Address::Keeper, topic, Content::File(slas));
        }
    }

    /// Ends a task's agreement, and tells the keeper how.
    fn settle(&mut self, task: usize, stage: Stage, review: Review, post: &mut Post) {
        if self.tasks[task].is_signed {
            post.send(Address::Keeper, self.topic(task), Content::Review { task: task as u32, review });
        }
        self.tasks[task].stage = stage;
        self.open += usize::from(stage == Stage::Open);
    }

    pub fn complete(&mut self, task: u32, review: Review, post: &mut Post) {
        let (index, Sla { provider, price, .. }) = (task as usize, self.tasks[task as usize].sla);
        self.settle(index, Stage::Done, review, post);
        post.send(Address::Resource(provider), self.topic(index), Content::Pay { task, amount: price });
        (self.done, self.spent) = (self.done + 1, self.spent + price);
        for place in 0..self.order.tasks[index].children.len() {
            let child = self.order.tasks[index].children[place] as usize;
            self.tasks[child].unfinished_parents -= 1;
            self.release(child, post);
        }
    }

    fn cancel(&mut self, task: usize, post: &mut Post) {
        let provider = Address::Resource(self.tasks[task].sla.provider);
        post.send(provider, self.topic(task), Content::Cancel { task: task as u32 });
        self.settle(task, Stage::Open, Review::Cancelled, post);
    }

    /// Reopens a task that failed, and the tasks that depend on it, whose slots now come too early.
    pub fn reopen(&mut self, task: u32, post: &mut Post) {
        self.settle(task as usize, Stage::Open, Review::Failed, post);
        let mut later = VecDeque::from(self.order.tasks[task as usize].children.clone());
        while let Some(child) = later.pop_front().filter(|_| self.open < MOST_REOPENED) {
            if self.tasks[child as usize].stage == Stage::Awarded {
                self.cancel(child as usize, post);
                later.extend(&self.order.tasks[child as usize].children);
            }
        }
    }

    /// Whether tasks that keep their slots may be waiting for open ones.
    pub fn is_patched(&self) -> bool {
        (MOST_REOPENED..self.tasks.len()).contains(&self.open)
    }

    pub fn cancel_all(&mut self, post: &mut Post) {
        for task in 0..self.tasks.len() {
            if self.tasks[task].stage == Stage::Awarded {
                self.cancel(task, post);
            }
        }
    }
}
