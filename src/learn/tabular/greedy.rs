//! ε-greedy choice among four moves, with ties broken at random.

use serde::{Deserialize, Serialize};
use wide::{f32x4, f64x2};

use crate::engine::Rng;
use crate::engine::wire::packed;
use crate::learn::noise;

/// The value of an illegal move. Finite, so that adding zero times an error leaves it as it is.
pub(super) const ILLEGAL: f32 = f32::MIN;
/// `ONLY[action]` is 1 for that action and 0 for the others.
pub(super) const ONLY: [f32x4; 4] = [
    f32x4::new([1.0, 0.0, 0.0, 0.0]),
    f32x4::new([0.0, 1.0, 0.0, 0.0]),
    f32x4::new([0.0, 0.0, 1.0, 0.0]),
    f32x4::new([0.0, 0.0, 0.0, 1.0]),
];

/// `PICK[byte][mask]` is one of the moves in `mask`, each for as near an equal share of bytes as can be.
static PICK: [[u8; 16]; 256] = {
    let (mut table, mut entry) = ([[0; 16]; 256], 256);
    while entry < 16 * 256 {
        let (mut mask, byte) = (entry / 256usize, entry % 256);
        let mut skip = byte * mask.count_ones() as usize / 256;
        while skip > 0 {
            (mask, skip) = (mask & (mask - 1), skip - 1);
        }
        table[byte][entry / 256] = mask.trailing_zeros() as u8;
        entry += 1;
    }
    table
};

/// The largest of four values, in every place.
#[inline(always)]
pub(super) fn best_value(q: f32x4) -> f32x4 {
    let [a, b, c, d] = q.to_array();
    let pairs = q.fast_max(f32x4::new([b, a, d, c]));
    let [a, b, c, d] = pairs.to_array();
    pairs.fast_max(f32x4::new([c, d, a, b]))
}

/// The label of the largest of four values, which must have no equal.
///
/// A label in the low half of an `f64` whose high half is its value leaves the values' order as it is.
/// So the maximum brings its label along, sooner than a comparison and a look-up would give it.
#[inline(always)]
fn label_of_best(q: f32x4, labels: [u32; 4]) -> u32 {
    let labels: f32x4 = bytemuck::cast(labels);
    let (low, high) = if cfg!(target_endian = "little") { (labels, q) } else { (q, labels) };
    let [first, second]: [f64x2; 2] = bytemuck::cast([low.unpack_lo(high), low.unpack_hi(high)]);
    let [a, b] = first.fast_max(second).to_array();
    (if a > b { a } else { b }).to_bits() as u32
}

/// A move, with its value and its label.
pub(super) struct Chosen {
    pub action: usize,
    pub value: f32,
    pub label: u32,
}

#[derive(Clone, Copy)]
pub(super) struct EpsilonGreedy {
    explore_below: u64,
}

impl EpsilonGreedy {
    pub fn new(epsilon: f32) -> Self {
        Self { explore_below: (f64::from(epsilon) * 2f64.powi(32)) as u64 }
    }

    /// The top bits of `noise` decide whether to explore, and its second byte picks the move.
    #[inline(always)]
    pub fn choose(self, q: f32x4, noise: u32) -> usize {
        const CEILING: [f32x4; 2] = [f32x4::new([f32::MAX; 4]), f32x4::new([ILLEGAL / 2.0; 4])];
        let good_enough = best_value(q).fast_min(CEILING[usize::from(u64::from(noise) < self.explore_below)]);
        pick(q, good_enough, noise)
    }

    /// The same choice, with its value and its entry of `labels`. Those of a greedy move without an equal
    /// need not wait for the move, which is worth a branch where the next step needs them.
    #[inline(always)]
    pub fn choose_labelled(self, q: f32x4, labels: [u32; 4], noise: u32) -> Chosen {
        let best = best_value(q);
        let best_moves = q.simd_ge(best).to_bitmask();
        if u64::from(noise) < self.explore_below || !best_moves.is_power_of_two() {
            std::hint::cold_path();
            let action = self.choose(q, noise);
            return Chosen { action, value: q.as_array()[action], label: labels[action] };
        }
        Chosen {
            action: best_moves.trailing_zeros() as usize,
            value: best.as_array()[0],
            label: label_of_best(q, labels),
        }
    }
}

#[inline(always)]
fn pick(q: f32x4, good_enough: f32x4, noise: u32) -> usize {
    usize::from(PICK[usize::from((noise >> 8) as u8)][q.simd_ge(good_enough).to_bitmask() as usize & 15]) & 3
}

/// A worker's random numbers.
#[derive(Serialize, Deserialize)]
pub(super) struct Noise {
    pub rng: Rng,
    #[serde(with = "packed")]
    drawn: Vec<u32>,
    used: usize,
}

impl Noise {
    pub fn new(rng: Rng) -> Self {
        Self { rng, drawn: vec![0; 1024], used: 1024 }
    }

    /// From one to `most` fresh numbers. They stay fresh until they are [`spend`](Self::spend)t.
    #[inline(always)]
    pub fn fresh(&mut self, most: u64) -> (&[u32], &mut Rng) {
        if self.used == self.drawn.len() {
            noise::fill(&mut self.drawn, &mut self.rng, |noise| noise);
            self.used = 0;
        }
        let fresh = &self.drawn[self.used..];
        (&fresh[..most.min(fresh.len() as u64) as usize], &mut self.rng)
    }

    #[inline(always)]
    pub fn spend(&mut self, count: usize) {
        self.used += count;
    }
}
