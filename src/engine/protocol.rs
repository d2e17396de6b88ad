//! The one master/worker protocol. The master broadcasts an order, every rank carries it out on
//! its own workers, and the workers reply.

use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use cpu_time::ThreadTime;

use super::crew::{Crew, LocalCrew, Receipt};
use super::{Cluster, Learner, Totals, Verdict, Weights, Work, wire};
use crate::{Error, Result};

/// Who learns. `workers` and `seed` define the experiment; `threads` only changes its speed.
#[derive(Debug, Clone, Copy)]
pub struct Team {
    /// The number of logical workers.
    pub workers: usize,
    /// With a worker's number, this gives its random stream.
    pub seed: u64,
    /// Threads in each rank, or `None` for the rank's share of the cores.
    pub threads: Option<usize>,
}

/// Follows its payload in a broadcast.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Order {
    kind: u32,
    worker: u32,
    interval: Work,
    left: Work,
}

impl Order {
    const STOP: u32 = 0;
    const LEARN: u32 = 1;
    /// An update travels with the next round's order, which saves a broadcast.
    const APPLY_AND_LEARN: u32 = 2;
    const APPLY: u32 = 3;
    const COLLECT: u32 = 4;
    const SAVE_WORKER: u32 = 5;
    const LOAD_MASTER: u32 = 6;
    const LOAD_WORKER: u32 = 7;

    fn new(kind: u32) -> Self {
        Self { kind, ..Self::default() }
    }

    fn for_worker(kind: u32, worker: usize) -> Self {
        Self { worker: worker as u32, ..Self::new(kind) }
    }
}

/// One rank's part in a run. Every rank builds it alike. The master then calls
/// [`round`](Self::round) as often as it likes, while the others [`serve`](Self::serve).
pub struct Engine<'a> {
    cluster: &'a Cluster,
    crew: Box<dyn Crew + 'a>,
    /// Each worker's rank.
    homes: Vec<usize>,
    /// How many workers can run at once.
    parallel_workers: usize,
    /// The replies of workers on other ranks.
    inbox: Vec<Vec<u8>>,
    update: Vec<u8>,
    update_is_pending: bool,
    totals: Totals,
}

impl<'a> Engine<'a> {
    /// Builds this rank's workers.
    pub fn new(cluster: &'a Cluster, learner: impl Learner + 'a, team: Team) -> Result<Self> {
        let (threads, homes) = cluster.seat(team.workers, team.threads)?;
        let local = (0..team.workers).filter(|&worker| homes[worker] == cluster.rank());
        Ok(Self {
            cluster,
            crew: Box::new(LocalCrew::new(learner, cluster.is_master(), local, team.seed, threads)),
            parallel_workers: team.workers.min(cluster.threads(team.threads).iter().sum()),
            inbox: vec![Vec::new(); team.workers],
            homes,
            update: Vec::new(),
            update_is_pending: false,
            totals: Totals::default(),
        })
    }

    /// On every rank but the master: carries out orders until the master drops its engine.
    pub fn serve(mut self) -> Result<()> {
        let (transport, rank) = (self.cluster.transport(), self.cluster.rank());
        let (mut message, mut state) = (Vec::new(), Vec::new());
        loop {
            transport.broadcast(&mut message);
            let (payload, order) = wire::split_last::<Order>(&message);
            let worker = order.worker as usize;
            match order.kind {
                Order::STOP => return Ok(()),
                Order::LOAD_MASTER => self.crew.load_master(payload)?,
                Order::SAVE_WORKER | Order::LOAD_WORKER if self.homes[worker] != rank => {}
                Order::SAVE_WORKER => {
                    self.crew.save_worker(worker, &mut state);
                    transport.send(0, &state);
                }
                Order::LOAD_WORKER => {
                    transport.receive(0, &mut state);
                    self.crew.load_worker(worker, &state);
                    transport.send(0, self.crew.reply(worker));
                }
                Order::APPLY => self.carry_out(order, payload),
                _ => {
                    self.carry_out(order, payload);
                    for worker in (0..self.homes.len()).filter(|&worker| self.homes[worker] == rank) {
                        transport.send(0, self.crew.reply(worker));
                    }
                }
            }
        }
    }

    /// What the rounds so far have done and cost.
    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// Runs one round: each worker learns for `interval`, or for its share of what is left of `budget`.
    pub fn round(&mut self, interval: Work, budget: Work) -> Result<Verdict> {
        let began = Instant::now();
        let kind = if self.update_is_pending { Order::APPLY_AND_LEARN } else { Order::LEARN };
        self.command_with_update(Order { interval, left: budget.after(self.totals.work), ..Order::new(kind) });
        self.gather();
        let gathered_seconds = began.elapsed().as_secs_f64();

        let (mut update, mut totals) = (std::mem::take(&mut self.update), self.totals);
        let (deltas, receipts) = self.replies()?;
        let merging = ThreadTime::now();
        update.clear();
        let verdict = self.crew.merge(&deltas, &mut update)?;

        let mean = |part: fn(&Receipt) -> f64| receipts.iter().map(part).sum::<f64>() / self.parallel_workers as f64;
        let slowest = |part: fn(&Receipt) -> f64| receipts.iter().map(part).fold(0.0, f64::max);
        let in_transit = (gathered_seconds - slowest(|receipt| receipt.rank_seconds)).max(0.0);
        totals.rounds += 1;
        totals.work = receipts.iter().fold(totals.work, |sum, receipt| sum.plus(receipt.work));
        totals.bytes_up += deltas.iter().map(|delta| delta.len() as u64).sum::<u64>();
        totals.bytes_down += (update.len() * deltas.len()) as u64;
        totals.learning_seconds += mean(|receipt| receipt.learning_seconds);
        totals.exchange_seconds += mean(|receipt| receipt.packing_seconds) + in_transit;
        totals.slowest_worker_cpu_seconds += slowest(|receipt| receipt.cpu_seconds);
        totals.merging_cpu_seconds += merging.elapsed().as_secs_f64();
        let seconds = began.elapsed().as_secs_f64();
        totals.merging_seconds += seconds - gathered_seconds;
        totals.seconds += seconds;
        (self.update, self.update_is_pending, self.totals) = (update, true, totals);
        Ok(verdict)
    }

    /// The model as of the last round that succeeded.
    pub fn weights(&mut self) -> Result<Weights> {
        self.announce(Order::new(Order::COLLECT), &mut Vec::new());
        self.crew.collect();
        self.gather();
        Ok(self.crew.weights(&self.replies()?.0))
    }

    /// Hands `write` the master's state and then each worker's, one at a time to bound memory.
    pub fn save(&mut self, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if self.update_is_pending {
            self.command_with_update(Order::new(Order::APPLY));
        }
        let mut state = Vec::new();
        self.crew.save_master(&mut state);
        write(&state)?;
        for (worker, &home) in self.homes.iter().enumerate() {
            if home == 0 {
                self.crew.save_worker(worker, &mut state);
            } else {
                self.announce(Order::for_worker(Order::SAVE_WORKER, worker), &mut Vec::new());
                self.cluster.transport().receive(home, &mut state);
            }
            write(&state)?;
        }
        Ok(())
    }

    /// Continues from `totals` and from the states that [`save`](Self::save) wrote, on any layout.
    pub fn restore(&mut self, totals: Totals, mut read: impl FnMut() -> Result<Vec<u8>>) -> Result<()> {
        let mut master = read()?;
        self.crew.load_master(&master)?;
        self.announce(Order::new(Order::LOAD_MASTER), &mut master);
        for (worker, &home) in self.homes.iter().enumerate() {
            let state = read()?;
            if home == 0 {
                self.crew.load_worker(worker, &state);
            } else {
                self.announce(Order::for_worker(Order::LOAD_WORKER, worker), &mut Vec::new());
                self.cluster.transport().send(home, &state);
                self.cluster.transport().receive(home, &mut self.inbox[worker]);
            }
        }
        self.replies()?;
        (self.totals, self.update_is_pending) = (totals, false);
        Ok(())
    }

    fn carry_out(&mut self, order: Order, update: &[u8]) {
        let workers = self.homes.len();
        let quota = |worker| order.interval.quota(order.left, worker, workers);
        match order.kind {
            Order::APPLY => self.crew.apply(update),
            Order::COLLECT => self.crew.collect(),
            kind => self.crew.learn((kind == Order::APPLY_AND_LEARN).then_some(update), &quota),
        }
    }

    fn announce(&self, order: Order, payload: &mut Vec<u8>) {
        let length = payload.len();
        wire::put(payload, order);
        self.cluster.broadcast(payload);
        payload.truncate(length);
    }

    fn command_with_update(&mut self, order: Order) {
        let mut update = std::mem::take(&mut self.update);
        self.announce(order, &mut update);
        self.carry_out(order, &update);
        (self.update, self.update_is_pending) = (update, false);
    }

    /// Takes each rank's first worker's reply, then each rank's second's, and so on.
    fn gather(&mut self) {
        let mut turns: Vec<Vec<(usize, &mut Vec<u8>)>> = Vec::new();
        let mut replies_of_rank = vec![0; self.cluster.ranks()];
        for (&home, reply) in self.homes.iter().zip(&mut self.inbox).filter(|(home, _)| **home != 0) {
            turns.resize_with(turns.len().max(replies_of_rank[home] + 1), Vec::new);
            turns[replies_of_rank[home]].push((home, reply));
            replies_of_rank[home] += 1;
        }
        turns.iter_mut().for_each(|turn| self.cluster.transport().receive_each(turn));
    }

    /// All workers' replies in worker order, or the first one's error.
    fn replies(&self) -> Result<(Vec<&[u8]>, Vec<Receipt>)> {
        let open = |(worker, &home)| {
            let reply = if home == 0 { self.crew.reply(worker) } else { &self.inbox[worker][..] };
            match wire::split_last::<Receipt>(reply) {
                (payload, receipt) if receipt.failed == 0 => Ok((payload, receipt)),
                (cause, _) => Err(Error::Failed(format!("worker {worker}: {}", String::from_utf8_lossy(cause)))),
            }
        };
        self.homes.iter().enumerate().map(open).collect()
    }
}

impl Drop for Engine<'_> {
    fn drop(&mut self) {
        if self.cluster.is_master() && !std::thread::panicking() {
            self.announce(Order::new(Order::STOP), &mut Vec::new());
        }
    }
}
