//! The one protocol. The master broadcasts an order, and every rank carries it out on its own workers.

use std::time::Instant;

use bytemuck::{Pod, Zeroable};

use super::crew::{Crew, Extent, LocalCrew};
use super::{Cluster, EvaluationCost, PeerLearner, Totals, Verdict, Weights, Work, wire};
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
    const SYNCHRONISE: u32 = 2;
    const COLLECT_POLICY: u32 = 3;
    const COLLECT_WEIGHTS: u32 = 4;
    const SAVE_WORKER: u32 = 5;
    const LOAD_SHARED: u32 = 6;
    const LOAD_WORKER: u32 = 7;
    /// The payload is for the engine's caller.
    const REQUEST: u32 = 8;

    fn new(kind: u32) -> Self {
        Self { kind, ..Self::default() }
    }

    fn for_worker(kind: u32, worker: usize) -> Self {
        Self { worker: worker as u32, ..Self::new(kind) }
    }

    fn quotas(self, workers: usize) -> impl Fn(usize) -> Work + Sync {
        move |worker| self.interval.quota(self.left, worker, workers)
    }
}

/// One rank's part in a run. Every rank builds it alike. The master then calls
/// [`round`](Self::round) as often as it likes, while the others [`serve`](Self::serve).
pub struct Engine<'a> {
    cluster: &'a Cluster,
    crew: Box<dyn Crew + 'a>,
    /// How many workers can run at once.
    parallel_workers: usize,
    totals: Totals,
}

impl<'a> Engine<'a> {
    /// Builds this rank's workers, for a [`Learner`](super::Learner) or any other [`PeerLearner`].
    pub fn new(cluster: &'a Cluster, learner: impl PeerLearner + 'a, team: Team) -> Result<Self> {
        Ok(Self {
            cluster,
            crew: Box::new(LocalCrew::new(cluster, learner, team.workers, team.seed, team.threads)?),
            parallel_workers: team.workers.min(cluster.threads(team.threads).iter().sum()),
            totals: Totals::default(),
        })
    }

    /// On every rank but the master: carries out orders until the master drops its engine.
    pub fn serve(self) -> Result<()> {
        self.serve_with(|_, _| Ok(()))
    }

    /// Also hands `answer` each of the master's [`request`](Self::request)s, with the policy that was last
    /// collected if this rank [has it](Self::shares_policy).
    pub(crate) fn serve_with(mut self, mut answer: impl FnMut(&[u8], Option<&Weights>) -> Result<()>) -> Result<()> {
        let (transport, rank) = (self.cluster.transport(), self.cluster.rank());
        let (mut message, mut state) = (Vec::new(), Vec::new());
        let mut policy = None;
        loop {
            transport.broadcast(&mut message);
            let (payload, order) = wire::split_last::<Order>(&message);
            let (worker, workers) = (order.worker as usize, self.crew.homes().len());
            // The master hears of any error in a round or a collection, and reports it.
            match order.kind {
                Order::STOP => return Ok(()),
                Order::LEARN => drop(self.crew.round(&order.quotas(workers))),
                Order::SYNCHRONISE => drop(self.crew.synchronise()),
                Order::COLLECT_POLICY => policy = self.crew.collect(Extent::Policy).ok().map(|(policy, _)| policy),
                Order::COLLECT_WEIGHTS => drop(self.crew.collect(Extent::Weights)),
                Order::LOAD_SHARED => self.crew.load_shared(payload)?,
                Order::REQUEST => answer(payload, policy.as_ref().filter(|_| self.shares_policy()))?,
                _ if self.crew.homes()[worker] != rank => {}
                Order::SAVE_WORKER => {
                    self.crew.save_worker(worker, &mut state);
                    transport.send(0, &state);
                }
                _ => {
                    transport.receive(0, &mut state);
                    let error = self.crew.load_worker(worker, &state).err();
                    transport.send(0, error.map(|error| error.to_string()).unwrap_or_default().as_bytes());
                }
            }
        }
    }

    /// What the rounds so far have done and cost.
    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// What the learner knows of its own progress: see [`PeerLearner::diagnostics`].
    pub fn diagnostics(&self) -> Vec<(&'static str, f64)> {
        self.crew.diagnostics()
    }

    /// Runs one round: each worker learns for `interval`, or for its share of what is left of `budget`.
    pub fn round(&mut self, interval: Work, budget: Work) -> Result<Verdict> {
        let began = Instant::now();
        let order = Order { interval, left: budget.after(self.totals.work), ..Order::new(Order::LEARN) };
        self.announce(order, &mut Vec::new());
        let workers = self.crew.homes().len();
        let (verdict, ledger) = self.crew.round(&order.quotas(workers))?;
        ledger.add_to(&mut self.totals, began.elapsed().as_secs_f64(), self.parallel_workers);
        Ok(verdict)
    }

    /// The model as of the last round that succeeded.
    pub fn weights(&mut self) -> Result<Weights> {
        self.announce(Order::new(Order::COLLECT_WEIGHTS), &mut Vec::new());
        Ok(self.crew.collect(Extent::Weights)?.0)
    }

    /// As much of the model as it takes to act. Collecting it counts as evaluation.
    pub(crate) fn policy(&mut self) -> Result<Weights> {
        let began = Instant::now();
        self.announce(Order::new(Order::COLLECT_POLICY), &mut Vec::new());
        let (policy, cost) = self.crew.collect(Extent::Policy)?;
        self.count_evaluation(EvaluationCost { seconds: began.elapsed().as_secs_f64(), ..cost });
        Ok(policy)
    }

    /// Whether every rank gets the policy when the master collects it.
    pub(crate) fn shares_policy(&self) -> bool {
        self.crew.shares_policy()
    }

    pub(crate) fn count_evaluation(&mut self, cost: EvaluationCost) {
        self.totals.evaluation.add(cost);
    }

    /// Has the other ranks do something else between two rounds: see [`serve_with`](Self::serve_with).
    pub(crate) fn request(&self, request: &mut Vec<u8>) {
        self.announce(Order::new(Order::REQUEST), request);
    }

    /// Hands `write` the shared state and then each worker's, one at a time to bound memory.
    pub fn save(&mut self, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.synchronise()?;
        let mut state = Vec::new();
        self.crew.save_shared(&mut state);
        write(&state)?;
        for (worker, &home) in self.crew.homes().iter().enumerate() {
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
        let mut shared = read()?;
        self.crew.load_shared(&shared)?;
        self.announce(Order::new(Order::LOAD_SHARED), &mut shared);
        for (worker, home) in self.crew.homes().to_vec().into_iter().enumerate() {
            let mut state = read()?;
            if home == 0 {
                self.crew.load_worker(worker, &state)?;
                continue;
            }
            self.announce(Order::for_worker(Order::LOAD_WORKER, worker), &mut Vec::new());
            self.cluster.transport().send(home, &state);
            self.cluster.transport().receive(home, &mut state);
            if !state.is_empty() {
                return Err(Error::input(String::from_utf8_lossy(&state)));
            }
        }
        self.totals = totals;
        self.synchronise()
    }

    fn synchronise(&mut self) -> Result<()> {
        self.announce(Order::new(Order::SYNCHRONISE), &mut Vec::new());
        self.crew.synchronise()
    }

    fn announce(&self, order: Order, payload: &mut Vec<u8>) {
        if self.cluster.ranks() > 1 {
            let length = payload.len();
            wire::put(payload, order);
            self.cluster.broadcast(payload);
            payload.truncate(length);
        }
    }
}

impl Drop for Engine<'_> {
    fn drop(&mut self) {
        if self.cluster.is_master() && !std::thread::panicking() {
            self.announce(Order::new(Order::STOP), &mut Vec::new());
        }
    }
}
