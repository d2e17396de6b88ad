//! `ps`, `ps-v4` and `ps-v5`: every worker learns on the whole world, and the master sums the changes.

use serde::{Deserialize, Serialize};

use super::Settings;
use super::credit::Credit;
use super::lanes::{Lanes, Rewards};
use super::table::{Row, Table, export};
use crate::Result;
use crate::engine::{Learner, Rng, Verdict, Weights, Work, wire};
use crate::env::MoveWorld;
use crate::learn::marks::Marks;
use crate::learn::rows::{RowMerge, merge_rows};

/// Profit Sharing without a partition of the states. With one worker it is sequential Profit Sharing.
///
/// A delta is the rows that a worker changed, and the master takes the difference. So a row that only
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
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Master {
    table: Table,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Worker {
    index: u32,
    lanes: Lanes,
    #[serde(skip)]
    pub(super) table: Table,
    /// The master's table, from which `ps-v5` restores the rows that it drops.
    #[serde(skip)]
    received: Option<Table>,
    #[serde(skip)]
    changed: Marks,
}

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

impl<W: MoveWorld> Shared<'_, W> {
    fn attach(&self, worker: &mut Worker, table: Table) {
        worker.received = self.regions.as_ref().map(|_| table.clone());
        worker.table = table;
        worker.changed = Marks::new(self.world.states());
    }
}

impl<W: MoveWorld> Learner for Shared<'_, W> {
    type Master = Master;
    type Worker = Worker;

    fn master(&self) -> Master {
        Master { table: Table::new(self.world) }
    }

    fn worker(&self, index: usize, rng: Rng) -> Worker {
        // Rows from different workers can point at each other. One worker's rows always lead out.
        let can_cycle = self.regions.as_ref().is_some_and(|regions| regions.iter().any(|&region| region > 0));
        let lost_after = if can_cycle { 4 * self.world.states() as u64 } else { u64::MAX };
        let lanes = Lanes::new(self.world, self.settings.lanes, lost_after, rng);
        let mut worker =
            Worker { index: index as u32, lanes, table: Table::default(), received: None, changed: Marks::default() };
        self.attach(&mut worker, Table::new(self.world));
        worker
    }

    fn learn(&self, worker: &mut Worker, quota: Work) -> Result<Work> {
        Ok(worker.lanes.learn(self.world, &mut worker.table, worker.changed.flags(), &self.settings, quota))
    }

    fn delta(&self, worker: &mut Worker, delta: &mut Vec<u8>) {
        let Worker { index, table, received, changed, .. } = worker;
        changed.drain(|state| match (&self.regions, &received) {
            (Some(regions), Some(received)) if regions[state as usize] != *index => table.set(received.row(state)),
            _ => wire::put(delta, table.row(state)),
        });
    }

    fn merge(&self, master: &mut Master, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        if self.regions.is_some() || deltas.len() == 1 {
            // No two workers send the same state.
            deltas.iter().for_each(|delta| update.extend_from_slice(delta));
            wire::records(update).for_each(|row| master.table.set(row));
        } else {
            merge_rows(&mut SumOfChanges { table: &mut master.table, update }, self.world.states(), deltas);
        }
        Ok(Verdict::Learning)
    }

    fn apply(&self, worker: &mut Worker, update: &[u8]) {
        for table in std::iter::once(&mut worker.table).chain(&mut worker.received) {
            wire::records(update).for_each(|row| table.set(row));
        }
    }

    fn weights(&self, master: &Master, _private: &[&[u8]]) -> Weights {
        export(self.world.states(), (0..self.world.states() as u32).map(|state| master.table.row(state)))
    }

    fn reattach(&self, worker: &mut Worker, master: &Master) {
        self.attach(worker, master.table.clone());
    }
}

/// Adds every worker's changes to the master's table.
struct SumOfChanges<'a> {
    table: &'a mut Table,
    update: &'a mut Vec<u8>,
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
        sum.add_change(self.table.row(row.state), row);
    }

    #[inline]
    fn finish(&mut self, sum: Row) {
        self.table.set(sum);
        wire::put(self.update, sum);
    }
}
