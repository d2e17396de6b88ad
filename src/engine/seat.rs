//! A worker on its rank, with its mail and an account of its time.

use std::time::Instant;

use super::ledger::Effort;
use super::{Outbox, Work};
use crate::Error;

/// What a worker's time is counted as.
#[derive(Clone, Copy)]
pub(super) enum Activity {
    Learning,
    /// Writing and reading messages.
    Exchanging,
}

/// Aligned so that two threads never write to one cache line.
#[repr(align(128))]
pub(super) struct Seat<W> {
    pub index: usize,
    pub worker: W,
    pub outbox: Outbox,
    /// Its term of a sum.
    pub addend: Vec<f32>,
    /// In this round.
    pub effort: Effort,
    /// Since the last exchange.
    pub steps: u64,
    /// Since the last exchange, as if it had a core to itself.
    pub seconds: f64,
    pub error: Option<Error>,
}

impl<W> Seat<W> {
    pub fn new(index: usize, worker: W) -> Self {
        Self {
            index,
            worker,
            outbox: Outbox::default(),
            addend: Vec::new(),
            effort: Effort::default(),
            steps: 0,
            seconds: 0.0,
            error: None,
        }
    }

    pub fn timed<T>(&mut self, activity: Activity, job: impl FnOnce(&mut W, &mut Outbox) -> T) -> T {
        let began = Instant::now();
        let outcome = job(&mut self.worker, &mut self.outbox);
        *match activity {
            Activity::Learning => &mut self.effort.learning_seconds,
            Activity::Exchanging => &mut self.effort.packing_seconds,
        } += began.elapsed().as_secs_f64();
        outcome
    }

    /// Replaces its letters with those that `write` writes.
    pub fn write(&mut self, write: impl FnOnce(&mut W, &mut Outbox)) {
        self.outbox.clear();
        self.timed(Activity::Exchanging, write);
        self.effort.bytes_up += self.outbox.len() as u64;
    }

    pub fn count(&mut self, work: Work) {
        self.effort.work = self.effort.work.plus(work);
        self.steps += work.steps;
    }
}
