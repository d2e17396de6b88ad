use ndarray::Array2;
use rand::RngExt;

use super::dqn::duelling_loss;
use super::masked::{Softmax, squared_error};
use super::mlp::{Mlp, Scratch, multiply};
use super::on_policy::{advantages, policy_loss};
use super::replay::{Batch, Replay, Row};
use super::{Agent, Deep, Dqn, Greedy, OnPolicy, Sac, Sampling, Settings};
use crate::engine::{Rng, Work, stream};
use crate::env::Step;
use crate::env::{Mdp, Sight, Transition};
use crate::learn::testing::Bench;

const LEGAL: [bool; 4] = [true, false, true, true];

#[test]
fn the_fast_product_equals_the_safe_one() {
    let rng = &mut stream(0, "test", 0);
    for (rows, inner, columns) in [(1, 23, 128), (70, 33, 10), (5, 1, 1), (130, 64, 65)] {
        let mut random = |shape| Array2::from_shape_simple_fn(shape, || rng.random_range(-1.0..1.0f32));
        let (a, b, mut out) = (random((inner, rows)), random((inner, columns)), random((rows, columns)));
        let expected = &out + a.t().dot(&b);
        multiply(out.view_mut(), a.t(), b.view(), true);
        assert!((&out - &expected).iter().all(|error| error.abs() < 1e-4));
        multiply(out.view_mut(), a.t(), b.view(), false);
        assert!((&out - a.t().dot(&b)).iter().all(|error| error.abs() < 1e-4));
    }
}

/// Checks every weight's slope through a small network, over more rows than one piece.
fn assert_matches_finite_differences(outputs: usize, loss: impl Fn(usize, &[f32], &mut [f32]) -> f32) {
    let (rng, scratch) = (&mut stream(1, "test", 0), &mut Scratch::default());
    let mut net = Mlp::new(3, &[6, 5], outputs, rng);
    net.weights.iter_mut().for_each(|weight| *weight *= 2.0);
    let inputs: Vec<f32> = (0..3 * 600).map(|_| rng.random_range(-1.0..1.0)).collect();
    net.differentiate(&inputs, scratch, &loss);
    let gradient = scratch.gradient.clone();
    let largest = gradient.iter().fold(0.0, |largest, slope| slope.abs().max(largest));
    assert!(largest > 0.01);
    for (index, slope) in gradient.into_iter().enumerate() {
        let mut nudged = |by: f32| {
            let (mut net, mut sum) = (net.clone(), 0.0);
            net.weights[index] += by;
            net.predict(&inputs, scratch, |row, values| sum += f64::from(loss(row, values, &mut vec![0.0; outputs])));
            sum / 600.0
        };
        let difference = (nudged(1e-3) - nudged(-1e-3)) as f32 / 2e-3;
        assert!((slope - difference).abs() < 0.01 * largest, "weight {index}: {slope} {difference}");
    }
}

#[test]
fn every_gradient_matches_finite_differences() {
    let (action, target) = (|row: usize| [0, 2, 3][row % 3], |row: usize| (row % 5) as f32 - 1.5);
    assert_matches_finite_differences(4, |row, values, slopes| {
        squared_error(values[action(row)], target(row), &mut slopes[action(row)])
    });
    assert_matches_finite_differences(5, |row, outputs, slopes| {
        duelling_loss(outputs, &LEGAL, action(row), target(row), slopes)
    });
    assert_matches_finite_differences(4, |row, logits, slopes| {
        Softmax::default().of(logits, &LEGAL).soft_loss(0.7, |other| target(row + 2 * other) + other as f32, slopes)
    });
    assert_matches_finite_differences(4, |row, logits, slopes| {
        policy_loss(Softmax::default().of(logits, &LEGAL), action(row), -1.1, target(row) + action(row) as f32, slopes)
    });
}

#[test]
fn advantages_stop_at_an_end_and_bootstrap_at_a_cut() {
    let row = |has_ended, is_cut_off| Row { action: 0, reward: 1.0, has_ended, is_cut_off };
    let rows = [row(false, false), row(true, false), row(false, true), row(false, false)];
    assert_eq!(
        advantages(&rows, &[1.0, 2.0, 3.0, 4.0], &[2.0, 9.0, 8.0, 2.0], 0.5, 1),
        [1.0 - 0.5 * 0.95, -1.0, 2.0, -2.0]
    );
}

#[test]
fn layers_are_drawn_equally_and_rows_by_their_score() {
    let sight = Sight { observation: vec![0.0], legal: vec![true] };
    let shares = |sampling| {
        let (mut replay, mut batch) = (Replay::new(50, sampling), Batch::default());
        // The rewards of 9 are overwritten, or are outnumbered where there is room for them.
        let early = (0..40).map(|index| (0.1, (index % 2) as f32));
        for (stage, reward) in [(0.5, 9.0)].into_iter().chain(early).chain([(0.5, 5.0); 10]) {
            replay.add(&Step {
                from: &sight,
                action: 0,
                transition: Transition { reward, stage, ..Transition::default() },
                to: &sight,
            });
        }
        replay.sample(40_000, &mut stream(0, "test", 0), &mut batch);
        [0.0, 1.0, 5.0, 9.0]
            .map(|reward| (batch.rows.iter().filter(|row| row.reward == reward).count() as f32 / 2000.0).round() as i32)
    };
    assert_eq!(shares(Sampling::UNIFORM), [8, 8, 4, 0]);
    assert_eq!(shares(Sampling { is_scored: false, ..Sampling::LAYERED }), [5, 5, 10, 0]);
    assert_eq!(shares(Sampling::LAYERED), [1, 9, 10, 0]);
}

/// A cue says which of actions 2 and 3 opens a door. Only the step through the door earns anything, so
/// the value must be carried back. Action 0 earns a little and ends the episode, and action 1 is illegal.
struct CuedDoor;

fn cued(cue: usize, is_open: bool) -> Sight {
    Sight { observation: vec![cue as f32 * 2.0 - 1.0, is_open.into()], legal: LEGAL.to_vec() }
}

impl Mdp for CuedDoor {
    type Episode = (usize, bool);

    fn shape(&self) -> (usize, usize) {
        (2, 4)
    }

    fn begin(&self, rng: &mut Rng, sight: &mut Sight) -> (usize, bool) {
        let cue = rng.random_range(0..2);
        *sight = cued(cue, false);
        (cue, false)
    }

    fn step(&self, (cue, is_open): &mut (usize, bool), action: usize, _rng: &mut Rng, sight: &mut Sight) -> Transition {
        assert!(LEGAL[action]);
        let reward = if *is_open { 1.0 } else { 0.2 * f32::from(action == 0) };
        *is_open = !*is_open && action == 2 + *cue;
        *sight = cued(*cue, *is_open);
        Transition { reward, has_ended: !*is_open, is_cut_off: false, stage: reward }
    }
}

fn assert_opens_the_door<A: Agent>(agent: impl Fn((usize, usize), &Settings, &mut Rng) -> A) {
    for seed in 0..5 {
        let settings = Settings { hidden: vec![16, 16], batch: 64, update_every: 8, ..Settings::default() };
        let mut bench = Bench::new(Deep::new(CuedDoor, settings, seed, &agent), 2, seed);
        (0..40).for_each(|_| _ = bench.round(&[Work::steps(256); 2]));
        let mut policy = Greedy::new(&bench.weights(), CuedDoor.shape()).unwrap();
        assert_eq!([0, 1].map(|cue| policy.choose(&cued(cue, false))), [2, 3], "seed {seed}");
    }
}

#[test]
fn every_learner_solves_a_trivial_problem() {
    for sampling in [Sampling::UNIFORM, Sampling::LAYERED, Sampling { is_scored: false, ..Sampling::LAYERED }] {
        assert_opens_the_door(|shape, settings, rng| Sac::with(sampling)(shape, settings, rng));
    }
    assert_opens_the_door(Dqn::new);
    assert_opens_the_door(OnPolicy::a2c);
    assert_opens_the_door(OnPolicy::ppo);
}
