use rand::RngExt;

use super::{Table, Target, UntilSettled};
use crate::engine::{Rng, Verdict, Work};
use crate::env::{Mdp, Sight, Transition, below};
use crate::learn::testing::Bench;
use crate::learn::{Instructions, Td, Traces};

const TD: Td = Td {
    alpha: 0.5,
    gamma: 0.9,
    lambda: 0.5,
    epsilon: 0.3,
    traces: Traces::Replacing,
    instructions: Instructions::Detected,
};

/// Episodes begin anywhere. Action 1 goes right, and action 0 left. Leaving on the right ends the episode.
struct Corridor {
    length: usize,
    prize: f32,
    /// Each reward is off by up to this much.
    luck: f32,
}

impl Mdp for Corridor {
    type Episode = usize;

    fn shape(&self) -> (usize, usize) {
        (1, 2)
    }

    fn begin(&self, rng: &mut Rng, sight: &mut Sight) -> usize {
        let state = below(rng, self.length);
        *sight = Sight { observation: vec![state as f32], legal: vec![self.length > 1, true] };
        state
    }

    fn step(&self, state: &mut usize, action: usize, rng: &mut Rng, sight: &mut Sight) -> Transition {
        *state = if action == 1 { *state + 1 } else { state.saturating_sub(1) };
        sight.observation[0] = *state as f32;
        let has_ended = *state == self.length;
        let reward = self.prize * f32::from(has_ended) + self.luck * rng.random_range(-1.0..1.0);
        Transition { reward, has_ended, ..Transition::default() }
    }
}

fn table(length: usize, prize: f32, luck: f32) -> Table<Corridor> {
    Table { environment: Corridor { length, prize, luck }, states: length, target: Target::Best, td: TD }
}

#[test]
fn workers_side_by_side_go_as_far_as_one_in_turn() {
    let value_after = |quotas: &[u64]| {
        let mut bench = Bench::new(table(1, 8.0, 0.0), quotas.len(), 0);
        bench.round(&Vec::from_iter(quotas.iter().copied().map(Work::steps)));
        bench.weights().values::<f32>("q").unwrap()[1]
    };
    // Three steps of one half, which falls a little with the visits, go seven eighths of the way.
    for quotas in [&[3][..], &[1, 1, 1], &[2, 0, 1]] {
        assert!((value_after(quotas) - 7.0).abs() < 0.02, "{quotas:?}");
    }
    assert_eq!(value_after(&[1; 64]), 8.0);
}

#[test]
fn a_settled_table_has_the_true_values_with_any_number_of_workers() {
    for workers in [1, 16, 64] {
        let mut bench = Bench::new(UntilSettled(table(12, 1.0, 0.0)), workers, 1);
        assert_eq!(bench.until_settled(Work::steps(16)), Verdict::Converged);
        let q: Vec<f32> = bench.weights().values("q").unwrap();
        for state in 0..12 {
            assert!((q[2 * state + 1] - 0.9f32.powi(11 - state as i32)).abs() < 1e-3, "{workers} workers: {q:?}");
        }
    }
}

#[test]
fn a_table_without_a_reward_or_with_only_luck_does_not_settle() {
    for luck in [0.0, 1.0] {
        let mut bench = Bench::new(UntilSettled(table(12, 0.0, luck)), 2, 1);
        assert!((0..200).all(|_| bench.round(&[Work::steps(1000); 2]) == Verdict::Learning));
    }
}

#[test]
fn a_short_round_sends_only_what_it_changed() {
    let mut bench = Bench::new(table(100_000, 1.0, 0.0), 2, 1);
    bench.round(&[Work::steps(10); 2]);
    assert!(bench.sent.iter().all(|bytes| (12..=120).contains(bytes)), "{:?}", bench.sent);
}
