//! Merges the workers' changes to an entry as if they had been made in turn.
//!
//! n visits at step size α take a value 1 − (1 − α)ⁿ of the way to their targets: that worker's *pull*.
//! Pulls p and q, one after the other, go 1 − (1 − p)(1 − q) of the way. So the merged change is the sum
//! of the workers' changes while their pulls are slight, and their mean where each went the whole way.

use super::{Change, Entry};
use crate::engine::wire;
use crate::learn::rows::RowMerge;
use crate::learn::td::discount_over;

/// The entries that a worker has changed in this round. They are listed, so that a short round costs
/// nothing for the size of the table.
#[derive(Default)]
pub(super) struct Changed {
    is_listed: Vec<bool>,
    places: Vec<u32>,
}

impl Changed {
    pub fn new(entries: usize) -> Self {
        Self { is_listed: vec![false; entries], places: Vec::new() }
    }

    pub fn add(&mut self, place: usize) {
        if !std::mem::replace(&mut self.is_listed[place], true) {
            self.places.push(place as u32);
        }
    }

    /// Visits them in order, and clears them.
    pub fn drain(&mut self, mut visit: impl FnMut(u32)) {
        self.places.sort_unstable();
        for place in self.places.drain(..) {
            self.is_listed[place as usize] = false;
            visit(place);
        }
    }
}

/// The workers' changes to one entry.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    place: u32,
    change: f64,
    /// The plain sum of the pulls, and how far they go in turn.
    pulls: f64,
    joint_pull: f64,
    /// This round's visits: of all workers, and of the one that made most.
    visits: u32,
    most_visits: u32,
}

pub(super) struct InTurn<'a> {
    pub before: &'a [Entry],
    pub alpha: f32,
    pub update: &'a mut Vec<u8>,
}

impl RowMerge for InTurn<'_> {
    type Row = Change;
    type Sum = Sum;

    fn state(change: &Change) -> u32 {
        change.place
    }

    fn begin(&self, change: Change) -> Sum {
        let mut sum = Sum { place: change.place, ..Sum::default() };
        self.add(&mut sum, change);
        sum
    }

    fn add(&self, sum: &mut Sum, Change { place, entry }: Change) {
        let before = self.before[place as usize];
        let visits = entry.visits - before.visits;
        let step_size = before.step_size(self.alpha).clamp(f32::EPSILON, 1.0);
        // A change through a trace alone counts as a visit, or those of many workers would overshoot.
        let (kept, _) = discount_over(1.0 - step_size, visits.max(1).into());
        let pull = 1.0 - f64::from(kept);
        sum.change += f64::from(entry.value) - f64::from(before.value);
        sum.pulls += pull;
        sum.joint_pull += (1.0 - sum.joint_pull) * pull;
        sum.visits = sum.visits.saturating_add(visits);
        sum.most_visits = sum.most_visits.max(visits);
    }

    fn finish(&mut self, sum: Sum) {
        let before = self.before[sum.place as usize];
        let value = f64::from(before.value) + sum.change * (sum.joint_pull / sum.pulls);
        // While no reward has reached an entry, its visits teach nothing. Many workers make many of them
        // before one does, and would have used up its step size by then.
        let visits = if sum.change == 0.0 { sum.most_visits } else { sum.visits };
        let entry = Entry { value: value as f32, visits: before.visits.saturating_add(visits) };
        wire::put(self.update, Change { place: sum.place, entry });
    }
}
