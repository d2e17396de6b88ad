//! `ps`, `ps-v4` and `ps-v5`: every worker learns on the whole world, and their changes are summed.
//!
//! The paper's master does that for every state. Here each state has an owner among the workers, which does
//! the same arithmetic in the same order, so that no link carries all workers' changes.

use serde::{Deserialize, Serialize};

use super::Settings;
use super::credit::Credit;
use super::lanes::{Lanes, Rewards};
use super::table::{Row, Table, export};
use crate::Result;
use crate::engine::{Inbox, PeerLearner, Rng, Round, Verdict, Weights, wire};
use crate::env::MoveWorld;
use crate::learn::COVERAGE;
use crate::learn::marks::Marks;
use crate::learn::owners::Owners;
use crate::learn::rows::{RowMerge, merge_rows};

/// Profit Sharing without a partition of the states. With one worker it is sequential Profit Sharing.
///
/// A worker sends the rows that it changed, and their owner takes the difference. So a row that only
/// one worker changed passes through unrounded, and one worker learns the same at any interval.
pub struct Shared<'w, W> {
    world: &'w W,
    settings: Settings,
    regions: Option<Vec<u32>>,
}

impl<'w, W: MoveWorld> Shared<'w, W> {
    /// `ps-v4`: workers send all their changes.
    pub fn new(world: &'w W, settings: Settings) -> Self {
        Self { world, settings, regions: None }
    }

    /// `ps-v5`: a worker sends its changes to the states that `regions` gives it, and drops the others.
    pub fn with_regions(self, regions: Vec<u32>) -> Self {
        Self { regions: Some(regions), ..self }
    }

    fn owners(&self, workers: usize) -> Owners {
        Owners { rows: self.world.states(), workers }
    }
}

/// What every rank knows.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    reinforced_states: u64,
    /// False until the workers have their copies of the table, which a checkpoint leaves out.
    #[serde(skip)]
    has_copies: bool,
}

/// A worker's episodes, its copy of the whole table, and the rows that it owns.
#[derive(Serialize, Deserialize)]
pub struct Worker {
    index: u32,
    lanes: Lanes,
    /// The merged rows that it owns, by place.
    owned: Table,
    #[serde(skip)]
    pub(super) table: Table,
    /// The merged table, from which `ps-v5` restores the rows that it drops.
    #[serde(skip)]
    received: Option<Table>,
    #[serde(skip)]
    changed: Marks,
    /// The owned rows that have changed, to be announced.
    #[serde(skip)]
    merged: Vec<u8>,
}

/// Ends an announcement: how many of the owner's states have been reinforced.
type Reinforced = u64;

impl Rewards for &mut [u8] {
    #[inline(always)]
    fn on_entering(&self, _goal: usize) -> Credit {
        Credit::REWARD
    }

    #[inline(always)]
    fn observe(&mut self, state: usize, _credit: Credit, counted: bool) {
        if counted {
            self[state] = Marks::SET;
        }
    }
}

impl Worker {
    /// Sums the changes to the rows that it owns.
    fn merge(&mut self, owners: Owners, inbox: &Inbox) {
        let letters: Vec<&[u8]> = inbox.letters().map(|(_, letter)| letter).collect();
        let places = self.owned.sums.len();
        let mut sum =
            SumOfChanges { owners, owner: self.index as usize, owned: &mut self.owned, merged: &mut self.merged };
        match letters[..] {
            [only] => wire::records(only).for_each(|row| sum.finish(row)),
            _ => merge_rows(&mut sum, places, &letters),
        }
    }
}

/// Every owner announces its merged rows, and every worker copies them.
fn announce_merged_rows(progress: &mut Progress, round: &mut Round<Worker>) -> Result<()> {
    round.exchange(
        |worker, outbox| {
            outbox.to_all().append(&mut worker.merged);
            wire::put::<Reinforced>(outbox.to_all(), worker.owned.reinforced_states());
        },
        |worker, inbox| {
            for (rows, _) in inbox.announcements().iter().map(|bytes| wire::split_last::<Reinforced>(bytes)) {
                for table in std::iter::once(&mut worker.table).chain(&mut worker.received) {
                    wire::records(rows).for_each(|row| table.set(row));
                }
            }
        },
    )?;
    progress.reinforced_states =
        round.announcements().iter().map(|bytes| wire::split_last::<Reinforced>(bytes).1).sum();
    Ok(())
}

impl<W: MoveWorld> PeerLearner for Shared<'_, W> {
    type Shared = Progress;
    type Worker = Worker;

    fn shared(&self) -> Progress {
        Progress::default()
    }

    fn worker(&self, index: usize, rng: Rng) -> Worker {
        // Rows from different workers can point at each other. One worker's rows always lead out.
        let can_cycle = self.regions.as_ref().is_some_and(|regions| regions.iter().any(|&region| region > 0));
        let lost_after = if can_cycle { 4 * self.world.states() as u64 } else { u64::MAX };
        Worker {
            index: index as u32,
            lanes: Lanes::new(self.world, self.settings.lanes, lost_after, rng),
            owned: Table::default(),
            table: Table::default(),
            received: None,
            changed: Marks::default(),
            merged: Vec::new(),
        }
    }

    fn round(&self, progress: &mut Progress, round: &mut Round<Worker>) -> Result<Verdict> {
        let owners = self.owners(round.workers());
        round.learn(|Worker { lanes, table, changed, .. }, quota| {
            Ok(lanes.learn(self.world, table, changed.flags(), &self.settings, quota))
        })?;
        round.exchange(
            |Worker { index, table, received, changed, .. }, outbox| {
                for owner in owners.with_rows() {
                    let letter = outbox.to(owner);
                    owners.drain(owner, changed, |state, place| match (&self.regions, &received) {
                        (Some(regions), Some(received)) if regions[state as usize] != *index => {
                            table.set(received.row(state))
                        }
                        _ => wire::put(letter, table.row(state).numbered(place)),
                    });
                }
            },
            |worker, inbox| worker.merge(owners, inbox),
        )?;
        announce_merged_rows(progress, round)?;
        Ok(Verdict::Learning)
    }

    /// Gives every worker its copy of the table: a new one, with whatever rows the owners have stored.
    fn synchronise(&self, progress: &mut Progress, round: &mut Round<Worker>) -> Result<()> {
        if std::mem::replace(&mut progress.has_copies, true) {
            return Ok(());
        }
        let owners = self.owners(round.workers());
        round.each(|worker| {
            let owner = worker.index as usize;
            worker.table = Table::new(self.world);
            worker.received = self.regions.as_ref().map(|_| worker.table.clone());
            worker.changed = Marks::new(self.world.states());
            worker.owned.resize(owners.places(owner));
            for row in worker.owned.rows().filter(|row| row.is_reinforced()) {
                wire::put(&mut worker.merged, row.numbered(owners.row(owner, row.state)));
            }
            Ok(())
        })?;
        announce_merged_rows(progress, round)
    }

    fn private_weights(&self, worker: &Worker, part: &mut Vec<u8>) {
        worker.owned.rows().for_each(|row| wire::put(part, row));
    }

    fn weights(&self, _progress: &Progress, private: &[&[u8]]) -> Weights {
        let owners = self.owners(private.len());
        let rows = private.iter().enumerate().flat_map(|(owner, part)| {
            wire::records::<Row>(part).map(move |row| row.numbered(owners.row(owner, row.state)))
        });
        export(self.world.states(), rows)
    }

    fn private_policy(&self, worker: &Worker, part: &mut Vec<u8>) {
        part.extend(worker.owned.rows().map(Row::greedy));
    }

    fn policy(&self, _progress: &Progress, private: &[&[u8]]) -> Weights {
        Weights::default().with::<u8>("action", &[self.world.states()], &self.owners(private.len()).assemble(private))
    }

    fn diagnostics(&self, progress: &Progress) -> Vec<(&'static str, f64)> {
        vec![(COVERAGE, progress.reinforced_states as f64 / self.world.states() as f64)]
    }
}

/// Adds every worker's changes to an owner's rows. Rows come numbered by place, and leave numbered by state.
struct SumOfChanges<'a> {
    owners: Owners,
    owner: usize,
    owned: &'a mut Table,
    merged: &'a mut Vec<u8>,
}

impl RowMerge for SumOfChanges<'_> {
    type Row = Row;
    type Sum = Row;

    fn state(row: &Row) -> u32 {
        row.state
    }

    fn begin(&self, row: Row) -> Row {
        row
    }

    #[inline]
    fn add(&self, sum: &mut Row, row: Row) {
        sum.add_change(self.owned.row(row.state), row);
    }

    #[inline]
    fn finish(&mut self, sum: Row) {
        self.owned.set(sum);
        wire::put(self.merged, sum.numbered(self.owners.row(self.owner, sum.state)));
    }
}
