//! The workers that live on one rank, with the learner's types hidden from the protocol.

use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use cpu_time::ThreadTime;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::threads::Threads;
use super::{Learner, Verdict, Weights, Work, stream, wire};
use crate::{Error, Result};

/// Ends every reply from a worker.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Receipt {
    /// 1 if the reply is the text of an error.
    pub failed: u64,
    pub work: Work,
    pub learning_seconds: f64,
    pub packing_seconds: f64,
    pub cpu_seconds: f64,
    /// How long the worker's rank had been at this round when the worker finished.
    pub rank_seconds: f64,
}

/// Each method that concerns workers leaves an answer in their [`reply`](Crew::reply).
pub(super) trait Crew {
    fn learn(&mut self, update: Option<&[u8]>, quota: &(dyn Fn(usize) -> Work + Sync));
    fn apply(&mut self, update: &[u8]);
    fn collect(&mut self);
    fn reply(&self, worker: usize) -> &[u8];
    fn save_worker(&self, worker: usize, bytes: &mut Vec<u8>);
    fn load_worker(&mut self, worker: usize, bytes: &[u8]);
    fn save_master(&self, bytes: &mut Vec<u8>);
    fn load_master(&mut self, bytes: &[u8]) -> Result<()>;
    fn merge(&self, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict>;
    fn weights(&self, private: &[&[u8]]) -> Weights;
}

/// Aligned so that two threads never write to one cache line.
#[repr(align(128))]
struct Seat<W> {
    index: usize,
    worker: Option<W>,
    reply: Vec<u8>,
}

impl<W> Seat<W> {
    fn worker(&mut self) -> &mut W {
        self.worker.as_mut().expect("workers are built with the crew")
    }

    fn sign(&mut self, outcome: Result<Receipt>) {
        let receipt = outcome.unwrap_or_else(|error| {
            self.reply = error.to_string().into_bytes();
            Receipt { failed: 1, ..Receipt::default() }
        });
        wire::put(&mut self.reply, receipt);
    }
}

pub(super) struct LocalCrew<L: Learner> {
    learner: L,
    /// Other ranks get a copy only when a checkpoint is read. In a cell, as merging borrows the replies.
    master: std::cell::RefCell<Option<L::Master>>,
    seats: Vec<Seat<L::Worker>>,
    threads: Threads,
}

impl<L: Learner> LocalCrew<L> {
    pub fn new(learner: L, is_master: bool, workers: impl Iterator<Item = usize>, seed: u64, threads: Threads) -> Self {
        let mut seats: Vec<_> = workers.map(|index| Seat { index, worker: None, reply: Vec::new() }).collect();
        threads.for_each(&mut seats, |seat| {
            seat.worker = Some(learner.worker(seat.index, stream(seed, "worker", seat.index as u64)));
        });
        Self { master: is_master.then(|| learner.master()).into(), learner, seats, threads }
    }

    fn seat_of(&self, worker: usize) -> usize {
        self.seats.binary_search_by_key(&worker, |seat| seat.index).expect("the worker lives on this rank")
    }
}

const NO_MASTER: &str = "this rank holds the master";

impl<L: Learner> Crew for LocalCrew<L> {
    fn learn(&mut self, update: Option<&[u8]>, quota: &(dyn Fn(usize) -> Work + Sync)) {
        let (learner, round_began) = (&self.learner, Instant::now());
        self.threads.for_each(&mut self.seats, |seat| {
            let (began, cpu) = (Instant::now(), ThreadTime::now());
            let (quota, mut delta) = (quota(seat.index), std::mem::take(&mut seat.reply));
            let worker = seat.worker();
            if let Some(update) = update {
                learner.apply(worker, update);
            }
            let learning_began = Instant::now();
            let outcome = learner.learn(worker, quota);
            let learning_seconds = learning_began.elapsed().as_secs_f64();
            delta.clear();
            learner.delta(worker, &mut delta);
            seat.reply = delta;
            seat.sign(outcome.map(|work| Receipt {
                failed: 0,
                work,
                learning_seconds,
                packing_seconds: began.elapsed().as_secs_f64() - learning_seconds,
                cpu_seconds: cpu.elapsed().as_secs_f64(),
                rank_seconds: round_began.elapsed().as_secs_f64(),
            }));
        });
    }

    fn apply(&mut self, update: &[u8]) {
        let learner = &self.learner;
        self.threads.for_each(&mut self.seats, |seat| learner.apply(seat.worker(), update));
    }

    fn collect(&mut self) {
        let learner = &self.learner;
        self.threads.for_each(&mut self.seats, |seat| {
            let mut part = std::mem::take(&mut seat.reply);
            part.clear();
            learner.private_weights(seat.worker(), &mut part);
            seat.reply = part;
            seat.sign(Ok(Receipt::default()));
        });
    }

    fn reply(&self, worker: usize) -> &[u8] {
        &self.seats[self.seat_of(worker)].reply
    }

    fn save_worker(&self, worker: usize, bytes: &mut Vec<u8>) {
        encode(self.seats[self.seat_of(worker)].worker.as_ref().expect("workers are built with the crew"), bytes);
    }

    fn load_worker(&mut self, worker: usize, bytes: &[u8]) {
        let seat = self.seat_of(worker);
        let seat = &mut self.seats[seat];
        let outcome = decode(bytes).map(|worker| {
            self.learner.reattach(seat.worker.insert(worker), self.master.get_mut().as_ref().expect(NO_MASTER));
            Receipt::default()
        });
        seat.reply.clear();
        seat.sign(outcome);
    }

    fn save_master(&self, bytes: &mut Vec<u8>) {
        encode(self.master.borrow().as_ref().expect(NO_MASTER), bytes);
    }

    fn load_master(&mut self, bytes: &[u8]) -> Result<()> {
        *self.master.get_mut() = Some(decode(bytes)?);
        Ok(())
    }

    fn merge(&self, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        self.learner.merge(self.master.borrow_mut().as_mut().expect(NO_MASTER), deltas, update)
    }

    fn weights(&self, private: &[&[u8]]) -> Weights {
        self.learner.weights(self.master.borrow().as_ref().expect(NO_MASTER), private)
    }
}

fn encode(state: &impl Serialize, bytes: &mut Vec<u8>) {
    bytes.clear();
    postcard::to_io(state, bytes).expect("a learner's state has a known length and goes to memory");
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|cause| Error::Input(format!("the saved state does not fit this learner: {cause}")))
}
