//! What the master and the agents tell each other, on one rank or between two.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::agent::Setup;
use super::slot::{Attempt, Job};
use crate::engine::Cluster;
use crate::engine::wire::packed;
use crate::env::jobs::Usage;
use crate::env::market::message::Message;

/// MPI cannot wake a rank, so one that waits looks for letters at this pace, and slower the longer it has waited.
const POLLS: std::ops::Range<Duration> = Duration::from_micros(20)..Duration::from_millis(10);
/// With this many letters unread, a job waits to write more.
const FROM_SLOTS: usize = 64;

/// More of a job's output.
#[derive(Serialize, Deserialize)]
pub(super) struct Written {
    pub index: usize,
    /// Standard output (0) or error (1).
    pub stream: usize,
    #[serde(with = "packed")]
    pub bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Run(Job),
    /// The job that the award which follows is about.
    Brief(Job),
    Market(Message),
    Drain(bool),
    Report,
    /// Asks for a sign of life.
    Ping,
    Stop,
    /// No letter follows this one.
    Dismiss,
    /// From one of the agent's own slots, as are the next.
    Output(Written),
    Lingers(usize),
    Ended(usize, Result<Attempt, String>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum News {
    /// The agent's host, and its GiB of memory.
    Hello(String, f64),
    Output(Written),
    Ended(Attempt),
    /// The shell of the job on this line ended some time ago, and processes in the background go on.
    Lingers(usize),
    Report(Usage),
    Pong,
    Market(Message),
    /// The agent got a signal, or with a cause, cannot run jobs.
    MustStop(Option<String>),
    /// Its jobs have ended, and it sends nothing more.
    Stopped,
}

/// With the agent's number.
#[derive(Serialize, Deserialize)]
pub(super) enum Letter {
    ToAgent(usize, Order),
    ToMaster(usize, News),
}

pub(super) struct Mailbox<'c> {
    cluster: &'c Cluster,
    ranks: Vec<usize>,
    local: VecDeque<Letter>,
    from_slots: (SyncSender<Letter>, Receiver<Letter>),
    /// Other ranks, the slots and `local` take turns to come first, since the letters of each can be endless.
    first_source: usize,
    last_letter: Instant,
}

impl<'c> Mailbox<'c> {
    pub fn new(cluster: &'c Cluster, setup: &Setup) -> Self {
        let ranks = setup.capacities.iter().map(|capacity| capacity.rank).collect();
        Self {
            cluster,
            ranks,
            local: VecDeque::new(),
            from_slots: sync_channel(FROM_SLOTS),
            first_source: 0,
            last_letter: Instant::now(),
        }
    }

    pub fn for_slots(&self) -> SyncSender<Letter> {
        self.from_slots.0.clone()
    }

    pub fn order(&mut self, agent: usize, order: Order) {
        self.send(self.ranks[agent], Letter::ToAgent(agent, order));
    }

    pub fn tell(&mut self, agent: usize, news: News) {
        self.send(0, Letter::ToMaster(agent, news));
    }

    fn send(&mut self, rank: usize, letter: Letter) {
        if rank == self.cluster.rank() {
            self.local.push_back(letter);
        } else {
            self.cluster.post(rank, &postcard::to_stdvec(&letter).expect("a letter has no map or unsized part"));
        }
    }

    /// The next letter, if one comes within `wait`.
    pub fn next(&mut self, wait: Duration) -> Option<Letter> {
        let remote = || Some(postcard::from_bytes(&self.cluster.fetch()?).expect("the ranks run one build"));
        let poll = (self.last_letter.elapsed() / 8).clamp(POLLS.start, POLLS.end);
        let wait = if self.cluster.ranks() > 1 { wait.min(poll) } else { wait };
        self.first_source = (self.first_source + 1) % 3;
        let letter = (self.first_source..self.first_source + 3).find_map(|source| match source % 3 {
            0 => remote(),
            1 => self.from_slots.1.try_recv().ok(),
            _ => self.local.pop_front(),
        });
        letter.or_else(|| self.from_slots.1.recv_timeout(wait).ok()).inspect(|_| self.last_letter = Instant::now())
    }
}
