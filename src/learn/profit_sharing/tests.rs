use proptest::prelude::*;
use wide::f32x4;

use super::table::roulette;
use super::{BestCredit, BorderValue, Partitioned, Settings, Shared};
use crate::engine::{Verdict, Weights, Work};
use crate::env::MoveWorld;
use crate::env::maze::{Layout, Point};
use crate::learn::Instructions;
use crate::learn::testing::{Bench, Scripted, Spy, drawn, generated, random_maze};

const ONE: Work = Work::episodes(1);
const TWO: Work = Work::episodes(2);
const NONE: Work = Work::episodes(0);

fn lanes(lanes: usize) -> Settings {
    Settings { lanes, ..Settings::default() }
}

/// Each rule's weight as a logarithm to base 2.
fn log_weights(model: &Weights) -> Vec<f64> {
    let (weights, exponents) = (model.values::<f32>("weight").unwrap(), model.values::<i32>("exponent").unwrap());
    weights
        .iter()
        .enumerate()
        .map(|(rule, &weight)| f64::from(weight).log2() + f64::from(exponents[rule / 4]))
        .collect()
}

/// The weight of each state's only rule in a scripted world.
fn scripted_weights(model: &Weights) -> Vec<f32> {
    assert_eq!(model.values::<i32>("exponent").unwrap(), [0; 4]);
    model.values("weight").unwrap().into_iter().step_by(4).collect()
}

#[test]
fn ps_halves_the_reward_at_each_step_back() {
    let world = Scripted::new(&[&[0, 1, 0, 2, 4], &[0, 3, 4]]);
    let mut bench = Bench::new(Shared::new(&world, lanes(1)), 1, 0);
    bench.round(&[TWO]);
    assert_eq!(scripted_weights(&bench.weights()), [0.125 + 0.5 + 0.5, 0.25, 1.0, 1.0]);
}

#[test]
fn a_capped_episode_earns_nothing() {
    let world = Scripted::new(&[&[0, 1, 2, 3], &[0, 2, 3, 4]]);
    let mut bench = Bench::new(Shared::new(&world, Settings { step_cap: 3, ..lanes(1) }), 1, 0);
    bench.round(&[TWO]);
    assert_eq!((scripted_weights(&bench.weights()), bench.done.steps), (vec![0.25, 0.0, 0.5, 1.0], 6));
}

/// Two rounds of two workers.
const SHARED_EPISODES: [&[u32]; 4] = [&[0, 1, 2, 3, 4], &[0, 1, 3, 4], &[0, 3, 4], &[0, 2, 4]];

#[test]
fn v4_sums_all_workers_changes() {
    let world = Scripted::new(&SHARED_EPISODES);
    let mut bench = Bench::new(Shared::new(&world, lanes(1)), 2, 0);
    bench.round(&[ONE, ONE]);
    assert_eq!(scripted_weights(&bench.weights()), [0.125 + 0.25, 0.25 + 0.5, 0.5, 1.0 + 1.0]);
    // Each worker sends its rows to their owner, which announces the four merged ones. Both add a count.
    assert_eq!(bench.totals.bytes_up, (4 + 3) * 24 + 4 * 24 + 2 * 8);
    bench.round(&[ONE, ONE]);
    assert_eq!(scripted_weights(&bench.weights()), [0.375 + 0.5 + 0.5, 0.75, 0.5 + 1.0, 2.0 + 1.0]);
    assert_eq!(bench.worker(0).table.sums, bench.worker(1).table.sums);
}

#[test]
fn v5_keeps_only_the_owners_changes() {
    let world = Scripted::new(&SHARED_EPISODES);
    let mut bench = Bench::new(Shared::new(&world, lanes(1)).with_regions(vec![0, 0, 1, 1]), 2, 0);
    bench.round(&[ONE, ONE]);
    assert_eq!(scripted_weights(&bench.weights()), [0.125, 0.25, 0.0, 1.0]);
    assert_eq!(bench.totals.bytes_up, (2 + 1) * 24 + 3 * 24 + 2 * 8);
    // Worker 0 has dropped what it learned of state 2, although its owner sent nothing for it.
    assert_eq!(bench.worker(0).table.row(2), bench.worker(1).table.row(2));
    bench.round(&[ONE, ONE]);
    assert_eq!(scripted_weights(&bench.weights()), [0.125 + 0.5, 0.25, 1.0, 1.0]);
}

#[test]
fn v1_to_v3_reward_a_crossing_with_their_border_value() {
    // Worker 0 crosses into state 2 once a round. In round 1 worker 1 gives that state 1/2, and
    // then 1/4 and 1/16 on its way backwards. In round 2 it gives it 1/4, and in round 3 nothing.
    let crossing: &[u32] = &[0, 1, 2];
    let episodes = [crossing, &[2, 3, 4], &[2, 3, 2, 3, 3, 4], crossing, &[2, 3, 3, 4], crossing, crossing];
    let cases = [
        (BorderValue::Latest, [0.0625, 0.25, 0.25], [12, 12, 0, 0]),
        (BorderValue::LargestInInterval, [0.5, 0.25, 0.0], [12, 12, 12, 0]),
        (BorderValue::LargestEver, [0.5, 0.5, 0.5], [12, 0, 0, 0]),
    ];
    for (kind, values, bytes) in cases {
        let world = Scripted::new(&episodes);
        let mut bench = Bench::new(Partitioned::new(&world, &[0, 0, 1, 1], kind, lanes(1)), 2, 0);
        for (round, quota) in [TWO, ONE, NONE, NONE].into_iter().enumerate() {
            bench.round(&[ONE, quota]);
            let received: f32 = values[..round].iter().sum();
            assert_eq!(
                scripted_weights(&bench.weights())[..2],
                [received / 4.0, received / 2.0],
                "{kind:?}, round {round}"
            );
            assert_eq!(bench.sent, [8, 8 + bytes[round]], "{kind:?}, round {round}");
        }
        assert_eq!(scripted_weights(&bench.weights())[2..], [0.5 + 0.25 + 0.0625 + 0.25, 1.0 + 1.625 + 1.5]);
    }
}

#[test]
fn best_keeps_the_shortest_takes_it_up_and_merges_by_it() {
    let world = Scripted::new(&[&[0, 1, 2, 3, 4], &[0, 2, 4], &[0, 1, 2, 3, 4]]);
    let mut bench = Bench::new(BestCredit::new(&world, lanes(1)).unwrap(), 2, 0);
    let lengths = |bench: &Bench<_>| bench.weights().values::<u32>("steps_to_goal").unwrap();
    bench.round(&[ONE, ONE]);
    assert_eq!(lengths(&bench), [2, 3, 1, 1]);
    // The same long way again, but state 1 now builds on the better credit of state 2.
    bench.round(&[ONE, NONE]);
    assert_eq!(lengths(&bench), [2, 2, 1, 1]);
}

/// Profit Sharing as the paper states it, in logarithms so that nothing underflows.
fn reference(moves: &[(usize, usize, usize)], states: usize, lanes: usize, decay: f64) -> Vec<f64> {
    let mut weights = vec![f64::NEG_INFINITY; 4 * states];
    let mut episodes = vec![Vec::new(); lanes];
    for (index, &(state, action, next)) in moves.iter().enumerate() {
        episodes[index % lanes].push(4 * state + action);
        if next >= states {
            for (back, rule) in episodes[index % lanes].drain(..).rev().enumerate() {
                let (weight, credit) = (weights[rule], back as f64 * decay.log2());
                weights[rule] = weight.max(credit) + (1.0 + (-(weight - credit).abs()).exp2()).log2();
            }
        }
    }
    weights
}

#[test]
fn weights_match_a_plain_reference_far_below_the_range_of_f64() {
    let corridor = drawn(&format!("{}G", ".".repeat(1200)));
    let slippery = generated(Layout::Open, 12, 0).with_slip(0.2);
    for (maze, lane_count, decay) in [(&corridor, 1, 0.5), (&corridor, 8, 0.25), (&slippery, 3, 0.3)] {
        let spy = Spy::on(maze.moves());
        let mut bench =
            Bench::new(Shared::new(&spy, Settings { decay, step_cap: u64::MAX, ..lanes(lane_count) }), 1, 7);
        bench.round(&[Work::steps(2_400_000)]);
        let (learned, expected) =
            (log_weights(&bench.weights()), reference(&spy.moves(), spy.states(), lane_count, decay.into()));
        assert!(maze.grid().height() > 1 || expected.iter().any(|&weight| weight.is_finite() && weight < -1100.0));
        for (learned, expected) in learned.chunks(4).zip(expected.chunks(4)) {
            let largest = expected.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let gaps = learned.iter().zip(expected).map(|(a, b)| ((a - largest).exp2() - (b - largest).exp2()).abs());
            assert!(gaps.into_iter().all(|gap| gap < 2e-3), "{learned:?} {expected:?}");
        }
    }
}

#[test]
fn packed_episodes_reinforce_as_plain_ones_do() {
    let maze = generated(Layout::Backtracker, 101, 0);
    let spy = Spy::on(maze.moves());
    let mut plain = Bench::new(Shared::new(&spy, lanes(8)), 1, 3);
    let mut packed = Bench::new(Shared::new(maze.moves(), lanes(8)), 1, 3);
    plain.round(&[Work::episodes(8)]);
    packed.round(&[Work::episodes(8)]);
    assert!(plain.done.steps > 8 * 16_384, "an episode is long enough to be packed");
    assert_eq!(plain.weights(), packed.weights());
}

#[test]
fn roulette_picks_in_proportion_to_the_weights() {
    let mut picks = [0; 4];
    for ball in 0..1024 {
        picks[roulette(&f32x4::new([1.0, 1.0, 6.0, 8.0]), ball as f32 / 1024.0)] += 1;
    }
    assert_eq!(picks, [128, 0, 640, 256]);
    let last_ball = 1.0 - f32::EPSILON / 2.0;
    assert_eq!(roulette(&f32x4::new([0.0, 3.0, 3.0, 3.0]), last_ball), 1);
}

#[test]
fn unreinforced_moves_are_uniform_and_slips_go_sideways() {
    let maze = generated(Layout::Open, 301, 0).with_slip(0.3).with_start(Point { x: 150, y: 150 }).unwrap();
    let spy = Spy::on(maze.moves());
    Bench::new(Shared::new(&spy, Settings { step_cap: 100, ..lanes(8) }), 1, 0).round(&[Work::steps(400_000)]);
    let mut counts = [[0.0; 4]; 4];
    for (state, action, next) in spy.moves() {
        let went = (0..4).find(|&way| maze.grid().neighbour(maze.cells()[state], way) == Some(maze.cells()[next]));
        counts[action][went.unwrap()] += 1e-5;
    }
    let expected = [[0.7, 0.0, 0.15, 0.15], [0.0, 0.7, 0.15, 0.15], [0.15, 0.15, 0.7, 0.0], [0.15, 0.15, 0.0, 0.7]];
    assert!(
        counts.as_flattened().iter().zip(expected.as_flattened()).all(|(a, b): (&f64, &f64)| (a - b).abs() < 0.01),
        "{counts:?}"
    );
}

#[test]
fn v5_episodes_keep_ending_where_merged_weights_form_cycles() {
    let maze = generated(Layout::Open, 41, 0);
    let mut bench = Bench::new(Shared::new(maze.moves(), lanes(8)).with_regions(maze.regions(15).unwrap()), 15, 0);
    (0..20).for_each(|_| _ = bench.round(&[Work::episodes(20); 15]));
    assert!(maze.score(&bench.weights().values("action").unwrap(), 0, 0).success_rate < 0.99, "there are cycles");
    assert!(bench.done.steps / bench.done.episodes < 5000, "{:?}", bench.done);
}

proptest! {
    #![proptest_config(crate::learn::testing::seeded(48))]

    #[test]
    fn one_worker_learns_the_same_at_any_interval_on_either_code_path(
        seed: u64, lane_count in prop::sample::select(vec![1, 3, 8]), interval in 1..5000u64, step_cap in 20..3000u64, slip in prop::bool::ANY,
    ) {
        let maze = generated(Layout::Pillars, 15, seed).with_slip(if slip { 0.2 } else { 0.0 });
        let settings = Settings { step_cap, ..lanes(lane_count) };
        let mut whole = Bench::new(Shared::new(maze.moves(), settings), 1, seed);
        whole.round(&[Work::steps(20_000)]);
        let mut pieces = Bench::new(Shared::new(maze.moves(), Settings { instructions: Instructions::Portable, ..settings }), 1, seed);
        while pieces.done.steps < 20_000 {
            pieces.round(&[Work { steps: interval.min(20_000 - pieces.done.steps), episodes: 1 + interval % 7 }]);
        }
        // The last sweep's episodes may still wait for their reinforcement.
        pieces.round(&[Work::steps(0)]);
        prop_assert_eq!((whole.weights(), whole.done), (pieces.weights(), pieces.done));
    }

    #[test]
    fn best_stops_only_with_shortest_paths_made_of_its_own_moves(
        free in prop::collection::vec(prop::bool::weighted(0.75), 14 * 14), workers in 1..5usize, interval in 1..400u64, seed: u64, has_start: bool,
    ) {
        let Some(mut maze) = random_maze(&free) else { return Ok(()) };
        if has_start {
            let start = maze.grid().point(maze.cells()[seed as usize % maze.cells().len()]);
            maze = maze.with_start(start).unwrap();
        }
        let spy = Spy::on(maze.moves()).deterministic();
        let mut bench = Bench::new(BestCredit::new(&spy, lanes(8)).unwrap(), workers, seed);
        bench.round(&vec![Work::steps(interval); workers]);
        let (model, moves) = (bench.weights(), spy.moves());
        let (actions, lengths) = (model.values::<u8>("action").unwrap(), model.values::<u32>("steps_to_goal").unwrap());
        for state in (0..actions.len()).filter(|&state| lengths[state] != u32::MAX) {
            let made = moves.iter().find(|&&(from, action, _)| (from, action) == (state, actions[state].into()));
            prop_assert!(lengths.get(made.unwrap().2).copied().unwrap_or(0) < lengths[state]);
        }
        prop_assert_eq!(bench.until_settled(Work::steps(interval)), Verdict::Converged);
        let score = maze.score(&bench.weights().values("action").unwrap(), 0, 0);
        prop_assert_eq!((score.success_rate, score.path_stretch), (1.0, 1.0));
    }
}
