//! Rule weights: four to a state, stored as running sums so that roulette is one vector compare.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use wide::f32x4;

use super::credit::{Credit, NO_SCALE, ONE_SCALE_DOWN, SCALE_BITS, rarely};
use crate::engine::Weights;
use crate::engine::wire::packed;
use crate::env::MoveWorld;
use crate::env::maze::NO_MOVE;

/// `ADDENDS[gap][action]` adds to an action's weight, for credit `gap` scales below the row.
const ADDENDS: [[f32x4; 4]; 2] = [addends(1.0), addends(ONE_SCALE_DOWN)];

const fn addends(x: f32) -> [f32x4; 4] {
    [f32x4::new([x, x, x, x]), f32x4::new([0.0, x, x, x]), f32x4::new([0.0, 0.0, x, x]), f32x4::new([0.0, 0.0, 0.0, x])]
}

/// One state's weights as they travel. The true sums are `sums` × 2^(32 × `scale`).
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Row {
    pub state: u32,
    scale: i32,
    sums: [f32; 4],
}

impl Row {
    /// Adds the change from `before` to `after`.
    #[inline]
    pub fn add_change(&mut self, before: Self, after: Self) {
        let scale = self.scale.max(after.scale);
        let is_level = before.scale == scale;
        let at_scale =
            |row: Self| if is_level { row.sums.into() } else { rescaled(row.sums.into(), scale - row.scale) };
        let change = (at_scale(after) - at_scale(before)).fast_max(f32x4::ZERO);
        (self.sums, self.scale) = ((at_scale(*self) + change).to_array(), scale);
    }

    /// The same weights under another number.
    #[inline]
    pub fn numbered(self, state: u32) -> Self {
        Self { state, ..self }
    }

    pub fn is_reinforced(self) -> bool {
        self.scale != NO_SCALE
    }

    /// The first move with the largest weight, if the state has been reinforced.
    pub fn greedy(self) -> u8 {
        let weights = self.weights();
        let best = (1..4).fold(0, |best, action| if weights[action] > weights[best] { action } else { best });
        if self.is_reinforced() { best as u8 } else { NO_MOVE }
    }

    fn weights(self) -> [f32; 4] {
        let [a, b, c, d] = if self.scale == NO_SCALE { [0.0; 4] } else { self.sums };
        [a, b - a, c - b, d - c].map(|weight| weight.max(0.0))
    }
}

/// `sums` expressed `gap` scales higher. What falls 2⁶⁴ below that scale is dropped, which keeps
/// slow subnormal numbers out of the table.
#[inline(always)]
fn rescaled(sums: f32x4, gap: i32) -> f32x4 {
    match gap {
        0 => sums,
        1 => (sums & sums.simd_gt(f32x4::splat(ONE_SCALE_DOWN))) * ONE_SCALE_DOWN,
        _ => f32x4::ZERO,
    }
}

/// The first action whose running sum passes the ball. `ball` is uniform in [0, 1).
#[inline(always)]
pub(super) fn roulette(sums: &f32x4, ball: f32) -> usize {
    let passed = sums.simd_gt(f32x4::splat(sums.as_array()[3]) * f32x4::splat(ball));
    passed.to_bitmask().trailing_zeros() as usize & 3
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Table {
    /// A state that was never reinforced holds 1 for each legal move, at a scale that makes it zero.
    #[serde(with = "packed")]
    pub sums: Vec<f32x4>,
    #[serde(with = "packed")]
    scales: Vec<i32>,
}

impl Table {
    pub fn new(world: &impl MoveWorld) -> Self {
        let uniform = |legal: u8| f32x4::new([1, 3, 7, 15].map(|up_to: u8| (legal & up_to).count_ones() as f32));
        let by_legal_moves: [f32x4; 16] = std::array::from_fn(|legal| uniform(legal as u8));
        let sums = (0..world.states() as u32).map(|state| by_legal_moves[usize::from(world.legal(state))]).collect();
        Self { sums, scales: vec![NO_SCALE; world.states()] }
    }

    /// Adds rows that were never reinforced, and that no episode acts on.
    pub fn resize(&mut self, rows: usize) {
        self.sums.resize(rows, f32x4::ZERO);
        self.scales.resize(rows, NO_SCALE);
    }

    pub fn reinforced_states(&self) -> u64 {
        self.scales.iter().map(|&scale| u32::from(scale != NO_SCALE)).sum::<u32>().into()
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> {
        (0..self.scales.len() as u32).map(|state| self.row(state))
    }

    #[inline]
    pub fn row(&self, state: u32) -> Row {
        Row { state, scale: self.scales[state as usize], sums: self.sums[state as usize].to_array() }
    }

    #[inline]
    pub fn set(&mut self, row: Row) {
        self.scales[row.state as usize] = row.scale;
        self.sums[row.state as usize] = row.sums.into();
    }

    /// Reinforces `rules`, each `4 × state + action`, from the last to the first, and returns the
    /// credit for the rule before them. `observe` sees each state, its credit, and whether it counted.
    #[inline(always)]
    pub fn reinforce(
        &mut self,
        rules: &[u32],
        mut credit: Credit,
        decay: f32,
        mut observe: impl FnMut(usize, Credit, bool),
    ) -> Credit {
        let (sums, scales) = (&mut self.sums[..], &mut self.scales[..]);
        let scales = &mut scales[..sums.len()];
        for &rule in rules.iter().rev() {
            let (state, action) = (rule as usize / 4, rule as usize % 4);
            let mut gap = scales[state] - credit.scale;
            if gap < 0 {
                rarely();
                (sums[state], scales[state]) = (rescaled(sums[state], -gap), credit.scale);
                gap = 0;
            }
            // Credit two scales down is under 2⁻³² of the row, too little for roulette to notice.
            if let Some(addends) = ADDENDS.get(gap as usize) {
                sums[state] += addends[action] * f32x4::splat(credit.fraction);
                observe(state, credit, true);
            } else {
                observe(state, credit, false);
            }
            credit = credit.decayed(decay);
        }
        credit
    }
}

/// The model of `states` states: a rule's true weight is `weight[state, action]` × 2^`exponent[state]`.
pub(super) fn export(states: usize, rows: impl Iterator<Item = Row>) -> Weights {
    let (mut weights, mut exponents, mut actions) = (vec![[0.0; 4]; states], vec![0; states], vec![NO_MOVE; states]);
    for row in rows.filter(|row| row.is_reinforced()) {
        let state = row.state as usize;
        weights[state] = row.weights();
        exponents[state] = row.scale.saturating_mul(SCALE_BITS);
        actions[state] = row.greedy();
    }
    Weights::default()
        .with("weight", &[states, 4], weights.as_flattened())
        .with("exponent", &[states], &exponents)
        .with("action", &[states], &actions)
}
