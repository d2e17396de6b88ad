//! `ps-v1` to `ps-v3`: each worker learns its own region, and only border values are exchanged.

use serde::{Deserialize, Serialize};

use super::Settings;
use super::credit::Credit;
use super::lanes::{Lanes, Rewards};
use super::table::{Row, Table, export};
use crate::Result;
use crate::engine::wire::{self, packed};
use crate::engine::{PeerLearner, Rng, Round, Verdict, Weights};
use crate::env::MoveWorld;
use crate::learn::COVERAGE;
use crate::learn::partition::{Border, Partition};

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

/// Profit Sharing with the states partitioned among the workers.
pub struct Partitioned<W> {
    partition: Partition<W>,
    border_value: BorderValue,
    settings: Settings,
}

impl<W: MoveWorld> Partitioned<W> {
    /// `regions` gives each state's worker. Every worker must have a state.
    pub fn new(world: &W, regions: &[u32], border_value: BorderValue, settings: Settings) -> Self {
        Self { partition: Partition::with_borders_first(world, regions), border_value, settings }
    }
}

/// A region's weights, episodes and border.
#[derive(Serialize, Deserialize)]
pub struct Worker {
    index: usize,
    lanes: Lanes,
    table: Table,
    border: Border<Credit>,
    /// The values of the region's own border states.
    #[serde(with = "packed")]
    own: Vec<Credit>,
}

struct Borders<'a> {
    is_goal: &'a [bool],
    exits: &'a [Credit],
    own: &'a mut [Credit],
    keep_latest: bool,
    decay: f32,
}

impl Rewards for Borders<'_> {
    #[inline(always)]
    fn on_entering(&self, exit: usize) -> Credit {
        // One step earlier than the border state's own rule, as it would be without the border.
        if self.is_goal[exit] { Credit::REWARD } else { self.exits[exit].decayed(self.decay) }
    }

    #[inline(always)]
    fn observe(&mut self, state: usize, credit: Credit, _counted: bool) {
        if let Some(value) = self.own.get_mut(state).filter(|value| self.keep_latest || credit > **value) {
            *value = credit;
        }
    }
}

impl<W: MoveWorld> PeerLearner for Partitioned<W> {
    /// How many states have been reinforced. The weights stay with the workers.
    type Shared = u64;
    type Worker = Worker;

    fn shared(&self) -> u64 {
        0
    }

    fn worker(&self, index: usize, rng: Rng) -> Worker {
        let region = &self.partition.regions[index];
        Worker {
            index,
            lanes: Lanes::new(&region.world, self.settings.lanes, u64::MAX, rng),
            table: Table::new(&region.world),
            border: Border::new(region, Credit::ZERO, Credit::ZERO),
            own: vec![Credit::ZERO; region.border().len()],
        }
    }

    fn round(&self, reinforced_states: &mut u64, round: &mut Round<Worker>) -> Result<Verdict> {
        let regions = &self.partition.regions;
        round.learn(|Worker { index, lanes, table, border, own }, quota| {
            let borders = Borders {
                is_goal: &regions[*index].is_goal,
                exits: &border.exits,
                own,
                keep_latest: self.border_value == BorderValue::Latest,
                decay: self.settings.decay,
            };
            Ok(lanes.learn(&regions[*index].world, table, borders, &self.settings, quota))
        })?;
        round.exchange(
            |Worker { index, table, border, own, .. }, outbox| {
                border.send(&regions[*index], outbox, |state| own[state]);
                if self.border_value == BorderValue::LargestInInterval {
                    own.fill(Credit::ZERO);
                }
                wire::put(outbox.to_all(), table.reinforced_states());
            },
            |worker, inbox| worker.border.receive(inbox),
        )?;
        *reinforced_states = round.announcements().into_iter().flat_map(wire::records::<u64>).sum();
        Ok(Verdict::Learning)
    }

    fn private_weights(&self, worker: &Worker, part: &mut Vec<u8>) {
        let members = &self.partition.regions[worker.index].members;
        worker.table.rows().zip(members).for_each(|(row, &state)| wire::put(part, row.numbered(state)));
    }

    fn weights(&self, _reinforced_states: &u64, private: &[&[u8]]) -> Weights {
        export(self.partition.states(), private.iter().flat_map(|part| wire::records::<Row>(part)))
    }

    fn private_policy(&self, worker: &Worker, part: &mut Vec<u8>) {
        part.extend(worker.table.rows().map(Row::greedy));
    }

    fn policy(&self, _reinforced_states: &u64, private: &[&[u8]]) -> Weights {
        self.partition.policy(private)
    }

    fn diagnostics(&self, &reinforced_states: &u64) -> Vec<(&'static str, f64)> {
        vec![(COVERAGE, reinforced_states as f64 / self.partition.states() as f64)]
    }
}
