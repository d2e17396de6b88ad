//! A child with an episode under way in each lane. Sending a step and taking in its results are apart, so that the
//! caller can work while Python does.

use super::Spaces;
use super::child::{Child, Manner, Order, Outcome};
use crate::env::{Sight, Step, Transition};

/// What one order came to.
#[derive(Clone, Default)]
struct Arrival {
    /// `None` if a vector environment has used the step to begin the lane's next episode.
    transition: Option<Transition>,
    next: Sight,
    /// Of the episode that has begun, if this one is over.
    first: Sight,
}

pub(super) struct Pool {
    pub child: Child,
    manner: Manner,
    pub sights: Vec<Sight>,
    orders: Vec<Order>,
    /// A row for each order.
    actions: Vec<f32>,
    arrivals: Vec<Arrival>,
    is_awaiting_answer: bool,
    /// How many of the orders' steps have been handed on.
    taken: usize,
}

impl Pool {
    /// Begins an episode in a lane for each seed.
    pub fn reset(mut child: Child, manner: Manner, seeds: &[i64], spaces: &Spaces) -> Outcome<Self> {
        let orders: Vec<Order> = seeds.iter().enumerate().map(|(lane, &seed)| Order::new(lane, Some(seed))).collect();
        child.order(&orders, &[], manner)?;
        let mut answer = child.answer(manner, spaces)?;
        let mut sights = vec![Sight::default(); seeds.len()];
        sights.iter_mut().try_for_each(|sight| answer.sight(sight))?;
        answer.finish()?;
        let arrivals = vec![Arrival::default(); seeds.len()];
        let (orders, actions) = (Vec::new(), Vec::new());
        Ok(Self { child, manner, sights, orders, actions, arrivals, is_awaiting_answer: false, taken: 0 })
    }

    /// Whether every step that was sent has been taken.
    pub fn is_idle(&self) -> bool {
        self.taken == self.orders.len()
    }

    /// Sends the orders and the actions that `choose` appends, given the lanes' sights.
    pub fn send(&mut self, choose: impl FnOnce(&[Sight], &mut Vec<Order>, &mut Vec<f32>)) -> Outcome<()> {
        self.orders.clear();
        self.actions.clear();
        self.taken = 0;
        choose(&self.sights, &mut self.orders, &mut self.actions);
        self.is_awaiting_answer = !self.orders.is_empty();
        if self.is_awaiting_answer { self.child.order(&self.orders, &self.actions, self.manner) } else { Ok(()) }
    }

    /// Waits for the next step that was sent, and hands it to `visit` with its lane.
    pub fn take_step(&mut self, spaces: &Spaces, visit: impl FnOnce(usize, &Step)) -> Outcome<()> {
        if std::mem::take(&mut self.is_awaiting_answer) {
            self.receive(spaces)?;
        }
        let lane = self.orders[self.taken].lane as usize;
        let action = self.actions[self.taken * self.actions.len() / self.orders.len()] as usize;
        let Arrival { transition, next, first } = &mut self.arrivals[self.taken];
        if let Some(transition) = *transition {
            visit(lane, &Step { from: &self.sights[lane], action, transition, to: next });
        }
        std::mem::swap(&mut self.sights[lane], if transition.is_some_and(is_last) { first } else { next });
        self.taken += 1;
        Ok(())
    }

    fn receive(&mut self, spaces: &Spaces) -> Outcome<()> {
        let mut answer = self.child.answer(self.manner, spaces)?;
        for arrival in &mut self.arrivals[..self.orders.len()] {
            arrival.transition = answer.transition()?;
            answer.sight(&mut arrival.next)?;
            if arrival.transition.is_some_and(is_last) {
                answer.sight(&mut arrival.first)?;
            }
        }
        answer.finish()
    }
}

pub(super) fn is_last(transition: Transition) -> bool {
    transition.has_ended || transition.is_cut_off
}
