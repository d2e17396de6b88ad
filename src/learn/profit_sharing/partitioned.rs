//! `ps-v1` to `ps-v3`: each worker learns its own region, and only border values are exchanged.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::Settings;
use super::credit::Credit;
use super::lanes::{Lanes, Rewards};
use super::table::{Row, Table, export};
use crate::Result;
use crate::engine::wire::{self, packed};
use crate::engine::{Learner, Rng, Verdict, Weights, Work};
use crate::env::MoveWorld;

/// Which of a border state's reinforcements stands in for the reward of those who enter it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BorderValue {
    /// `ps-v1`: the last one written.
    Latest,
    /// `ps-v2`: the largest of the last interval, or 0 if it had none.
    LargestInInterval,
    /// `ps-v3`: the largest ever.
    LargestEver,
}

/// A border state's new value. Border states are numbered region by region.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct BorderChange {
    pub border: u32,
    pub value: Credit,
}

struct Region<W> {
    world: W,
    /// The whole world's number of each of its states, border states first.
    members: Vec<u32>,
    borders: std::ops::Range<usize>,
    /// For each terminal state: the border state that it is, or `None` for a goal.
    exits: Vec<Option<u32>>,
}

/// Profit Sharing with the states partitioned among the workers.
pub struct Partitioned<W> {
    regions: Vec<Region<W>>,
    border_value: BorderValue,
    settings: Settings,
}

impl<W: MoveWorld> Partitioned<W> {
    /// `regions` gives each state's worker. Every worker must have a state.
    pub fn new(world: &W, regions: &[u32], border_value: BorderValue, settings: Settings) -> Self {
        let mut members = vec![Vec::new(); regions.iter().max().map_or(0, |&last| last as usize + 1)];
        (0..).zip(regions).for_each(|(state, &region)| members[region as usize].push(state));
        let mut is_border = vec![false; regions.len()];
        for exit in members.iter().flat_map(|members| world.restricted_to(members).1) {
            if let Some(is_border) = is_border.get_mut(exit as usize) {
                *is_border = true;
            }
        }
        members.iter_mut().for_each(|members| members.sort_by_key(|&state| !is_border[state as usize]));

        let mut border_of = vec![None; regions.len()];
        let borders = members.iter().flatten().filter(|&&state| is_border[state as usize]);
        (0..).zip(borders).for_each(|(border, &state)| border_of[state as usize] = Some(border));
        let mut next_border = 0;
        let region = |members: Vec<u32>| {
            let (world, exits) = world.restricted_to(&members);
            let first_border = next_border;
            next_border += members.partition_point(|&state| is_border[state as usize]);
            let exits = exits.iter().map(|&state| border_of.get(state as usize).copied().flatten()).collect();
            Region { world, members, borders: first_border..next_border, exits }
        };
        Self { regions: members.into_iter().map(region).collect(), border_value, settings }
    }
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Worker {
    index: usize,
    lanes: Lanes,
    table: Table,
    /// Every border state's value as of the last exchange.
    #[serde(with = "packed")]
    exchanged: Vec<Credit>,
    /// The values of the region's own border states.
    #[serde(with = "packed")]
    own: Vec<Credit>,
}

struct Borders<'a> {
    exits: &'a [Option<u32>],
    exchanged: &'a [Credit],
    own: &'a mut [Credit],
    keep_latest: bool,
    decay: f32,
}

impl Rewards for Borders<'_> {
    #[inline(always)]
    fn on_entering(&self, exit: usize) -> Credit {
        // One step earlier than the border state's own rule, as it would be without the border.
        self.exits[exit].map_or(Credit::REWARD, |border| self.exchanged[border as usize].decayed(self.decay))
    }

    #[inline(always)]
    fn observe(&mut self, state: usize, credit: Credit, _counted: bool) {
        if let Some(value) = self.own.get_mut(state).filter(|value| self.keep_latest || credit > **value) {
            *value = credit;
        }
    }
}

impl<W: MoveWorld> Learner for Partitioned<W> {
    /// The master only passes values on. The weights stay with the workers.
    type Master = ();
    type Worker = Worker;

    fn master(&self) {}

    fn worker(&self, index: usize, rng: Rng) -> Worker {
        let region = &self.regions[index];
        Worker {
            index,
            lanes: Lanes::new(&region.world, self.settings.lanes, u64::MAX, rng),
            table: Table::new(&region.world),
            exchanged: vec![Credit::ZERO; self.regions.last().map_or(0, |last| last.borders.end)],
            own: vec![Credit::ZERO; region.borders.len()],
        }
    }

    fn learn(&self, worker: &mut Worker, quota: Work) -> Result<Work> {
        let region = &self.regions[worker.index];
        let borders = Borders {
            exits: &region.exits,
            exchanged: &worker.exchanged,
            own: &mut worker.own,
            keep_latest: self.border_value == BorderValue::Latest,
            decay: self.settings.decay,
        };
        Ok(worker.lanes.learn(&region.world, &mut worker.table, borders, &self.settings, quota))
    }

    fn delta(&self, worker: &mut Worker, delta: &mut Vec<u8>) {
        for (border, &value) in self.regions[worker.index].borders.clone().zip(&worker.own) {
            if value != worker.exchanged[border] {
                wire::put(delta, BorderChange { border: border as u32, value });
            }
        }
        if self.border_value == BorderValue::LargestInInterval {
            worker.own.fill(Credit::ZERO);
        }
    }

    fn merge(&self, _master: &mut (), deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        deltas.iter().for_each(|delta| update.extend_from_slice(delta));
        Ok(Verdict::Learning)
    }

    fn apply(&self, worker: &mut Worker, update: &[u8]) {
        wire::records(update).for_each(|change: BorderChange| worker.exchanged[change.border as usize] = change.value);
    }

    fn private_weights(&self, worker: &Worker, part: &mut Vec<u8>) {
        for (local, &state) in (0..).zip(&self.regions[worker.index].members) {
            let mut row = worker.table.row(local);
            row.state = state;
            wire::put(part, row);
        }
    }

    fn weights(&self, _master: &(), private: &[&[u8]]) -> Weights {
        let states = self.regions.iter().map(|region| region.members.len()).sum();
        export(states, private.iter().flat_map(|part| wire::records::<Row>(part)))
    }
}
