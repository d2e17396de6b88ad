//! Simulators, their readers and their heuristics, and the traits through which learners see them.

mod batched;
pub mod gym;
pub mod jobs;
pub mod market;
pub mod maze;
mod mdp;
mod spaces;
mod vectorised;
pub mod vms;

pub use batched::{Actor, Batched, Step};
pub(crate) use mdp::legal_actions;
pub use mdp::{Mdp, Sight, Transition};
pub use spaces::{ActionSpace, Spaces};
pub use vectorised::{Environment, Vectorised};

use rand::RngExt;
use rand_distr::{Distribution, Exp1};

use crate::engine::Rng;

/// A world of numbered states with up to four moves each, where move `a ^ 1` is the opposite of
/// move `a`. It keeps no position, so that many episodes can be in flight at once.
///
/// An episode ends on a *terminal* state: one numbered [`states`](Self::states) or above.
pub trait MoveWorld: Send + Sync + Sized {
    /// The number of states that are not terminal.
    fn states(&self) -> usize;

    /// Bit `a` is set if move `a` is legal. Every state has a legal move.
    fn legal(&self, state: u32) -> u8;

    /// The function from a state, a move and uniform noise to the next state. A loop that holds it
    /// keeps the world's addresses in registers.
    fn stepper(&self) -> impl Fn(u32, usize, u32) -> u32 + Copy;

    /// A hint that a move from `state`, which may be terminal, is soon to come.
    #[inline(always)]
    fn expect(&self, _state: u32) {}

    /// Whether the [`stepper`](Self::stepper) ignores its noise.
    fn is_deterministic(&self) -> bool;

    /// The one start state, or `None` if every state is a start.
    fn fixed_start(&self) -> Option<u32>;

    /// The world of `members` alone, numbered as listed. Moves that leave it end on terminal states,
    /// and the second value gives those states' numbers in this world.
    fn restricted_to(&self, members: &[u32]) -> (Self, Vec<u32>);

    /// Draws the first state of an episode.
    #[inline]
    fn start(&self, rng: &mut Rng) -> u32 {
        self.fixed_start().unwrap_or_else(|| below(rng, self.states()) as u32)
    }
}

/// Starts to bring `rows[index]` into the cache, if there is such a row.
#[inline(always)]
pub(crate) fn prefetch<T>(rows: &[T], index: u32) {
    if let Some(_row) = rows.get(index as usize) {
        #[cfg(target_arch = "x86_64")]
        safe_arch::prefetch_t0(_row);
    }
}

/// One of `items`, each as likely.
#[inline(always)]
pub(crate) fn any_of<T>(mut items: impl Iterator<Item = T> + Clone, rng: &mut Rng) -> Option<T> {
    items.nth(below(rng, items.clone().count()))
}

/// A uniform number in `0..bound`. Spelt out, so that a new `rand` cannot change a stored run's future.
#[inline]
pub(crate) fn below(rng: &mut Rng, bound: usize) -> usize {
    ((u128::from(rand::Rng::next_u64(rng)) * bound as u128) >> 64) as usize
}

#[inline(always)]
fn within(rng: &mut Rng, range: std::ops::Range<f64>) -> f64 {
    range.start + (range.end - range.start) * rng.random::<f64>()
}

#[inline(always)]
fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    mean * Distribution::<f64>::sample(&Exp1, rng)
}

/// A uniform choice among the set bits of `mask`, from the top bits of `noise`.
#[inline]
pub(crate) fn pick_bit(mut mask: u32, noise: u32) -> usize {
    for _ in 0..(u64::from(noise) * u64::from(mask.count_ones())) >> 32 {
        mask &= mask - 1;
    }
    mask.trailing_zeros() as usize
}
