//! The rules of an episode in progress, each `4 × state + action`.
//!
//! A random walk can last a million steps. Where moves are deterministic, the old part of a long
//! episode is therefore kept as two bits a step, and replayed if the episode is ever rewarded.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::engine::wire::packed;
use crate::env::MoveWorld;

/// A bundle's strands are replayed side by side, so that their loads overlap.
const STRANDS: usize = 8;
const STRAND: usize = 2048;
const BUNDLE: usize = STRANDS * STRAND;

/// Consecutive rules as the first state and the actions of each strand.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bundle {
    firsts: [u32; STRANDS],
    actions: [u16; STRAND],
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct History {
    #[serde(with = "packed")]
    older: Vec<Bundle>,
    #[serde(with = "packed")]
    newer: Vec<u32>,
}

impl History {
    #[inline(always)]
    pub fn extend(&mut self, world: &impl MoveWorld, rules: &[u32]) {
        self.newer.extend_from_slice(rules);
        if self.newer.len() >= BUNDLE && world.is_deterministic() {
            let (strands, _) = self.newer[..BUNDLE].as_chunks::<STRAND>();
            let mut bundle =
                Bundle { firsts: std::array::from_fn(|strand| strands[strand][0] / 4), actions: [0; STRAND] };
            for (place, actions) in bundle.actions.iter_mut().enumerate() {
                *actions = (0..STRANDS)
                    .fold(0, |actions, strand| actions | (strands[strand][place] % 4) << (2 * strand))
                    as u16;
            }
            self.older.push(bundle);
            self.newer.drain(..BUNDLE);
        }
    }

    /// The last rules that are at hand.
    #[inline(always)]
    pub fn newer(&self) -> &[u32] {
        &self.newer
    }

    /// Replaces [`newer`](Self::newer) with the rules before them, unless there are none.
    #[inline(always)]
    pub fn step_back(&mut self, world: &impl MoveWorld) -> bool {
        self.older.pop().map(|bundle| bundle.replay(world, &mut self.newer)).is_some()
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.older.clear();
        self.newer.clear();
    }
}

impl Bundle {
    #[inline(never)]
    fn replay(&self, world: &impl MoveWorld, rules: &mut Vec<u32>) {
        rules.resize(BUNDLE, 0);
        let (rules, step, mut states) = (&mut rules[..BUNDLE], world.stepper(), self.firsts);
        for (place, &actions) in self.actions.iter().enumerate() {
            for (strand, state) in states.iter_mut().enumerate() {
                let action = usize::from(actions >> (2 * strand) & 3);
                rules[strand * STRAND + place] = 4 * *state + action as u32;
                *state = step(*state, action, u32::MAX);
            }
        }
    }
}
