use super::{QLearning, Rule, SarsaLambda, Tabular};
use crate::engine::{Verdict, Work};
use crate::env::MoveWorld;
use crate::env::maze::Layout;
use crate::learn::testing::{Bench, Scripted, Spy, expected_steps, generated};
use crate::learn::{Instructions, Td, Traces};

const TD: Td = Td {
    alpha: 0.1,
    gamma: 1.0,
    lambda: 0.5,
    epsilon: 0.1,
    traces: Traces::Replacing,
    instructions: Instructions::Detected,
};
const Q_LEARNING: QLearning = QLearning { lanes: 8, step_cap: 1 << 20 };
const SARSA: SarsaLambda = SarsaLambda { step_cap: 1 << 20 };

fn legal(world: &impl MoveWorld, state: usize) -> impl Iterator<Item = usize> {
    let mask = world.legal(state as u32);
    (0..4).filter(move |action| mask >> action & 1 == 1)
}

fn assert_close(learned: &[f32], expected: &[[f64; 4]], tolerance: f64) {
    assert!(expected.as_flattened().iter().any(|&value| value < -1.5), "something was learned");
    for (&learned, expected) in learned.iter().zip(expected.as_flattened()).filter(|(learned, _)| **learned != f32::MIN)
    {
        assert!((f64::from(learned) - expected).abs() < tolerance, "{learned} {expected}");
    }
}

#[test]
fn q_learning_matches_the_textbook() {
    let maze = generated(Layout::Open, 6, 0).with_slip(0.2);
    let spy = Spy::on(maze.moves());
    let mut bench = Bench::new(Tabular::new(&spy, Q_LEARNING, Td { gamma: 0.95, ..TD }), 1, 0);
    (0..10).for_each(|_| _ = bench.round(&[Work::steps(1001)]));
    let mut q = vec![[0.0; 4]; spy.states()];
    for (state, action, next) in spy.moves() {
        let best = q
            .get(next)
            .map_or(0.0, |row: &[f64; 4]| legal(&spy, next).map(|action| row[action]).fold(f64::MIN, f64::max));
        q[state][action] += 0.1 * (-1.0 + 0.95 * best - q[state][action]);
    }
    assert_close(&bench.weights().values("q").unwrap(), &q, 1e-4);
}

#[test]
fn lazy_traces_match_the_textbook() {
    let maze = generated(Layout::Open, 12, 0).with_slip(0.2);
    for (traces, lambda) in
        [(Traces::Accumulating, 0.9), (Traces::Replacing, 0.9), (Traces::Replacing, 0.0), (Traces::Replacing, 1.0)]
    {
        let spy = Spy::on(maze.moves());
        let mut bench = Bench::new(Tabular::new(&spy, SARSA, Td { gamma: 0.99, lambda, traces, ..TD }), 1, 0);
        (0..10).for_each(|_| _ = bench.round(&[Work::steps(777)]));
        bench.round(&[Work::episodes(1)]);
        let (moves, mut q, mut e) = (spy.moves(), vec![[0.0; 4]; spy.states()], vec![[0.0; 4]; spy.states()]);
        for (index, &(state, action, next)) in moves.iter().enumerate() {
            let error =
                -1.0 + 0.99 * q.get(next).map_or(0.0, |row: &[f64; 4]| row[moves[index + 1].1]) - q[state][action];
            e[state][action] = if traces == Traces::Replacing { 1.0 } else { e[state][action] + 1.0 };
            let decay = if next < spy.states() { 0.99 * f64::from(lambda) } else { 0.0 };
            for (q, e) in q.as_flattened_mut().iter_mut().zip(e.as_flattened_mut()) {
                (*q, *e) = (*q + 0.1 * error * *e, *e * decay);
            }
        }
        assert_close(&bench.weights().values("q").unwrap(), &q, 2e-3);
    }
}

#[test]
fn the_master_averages_over_the_workers_that_visited() {
    let world = Scripted::new(&[&[0, 1, 4], &[0, 0, 2, 4]]);
    let mut bench =
        Bench::new(Tabular::new(&world, QLearning { lanes: 1, ..Q_LEARNING }, Td { alpha: 0.5, ..TD }), 2, 0);
    bench.round(&[Work::episodes(1); 2]);
    let q: Vec<f32> = bench.weights().values("q").unwrap().into_iter().step_by(4).collect();
    assert_eq!(q, [(-0.5 - 0.75) / 2.0, -0.5, -0.5, 0.0]);
}

fn assert_near_optimal(rule: impl Rule + Copy) {
    let maze = generated(Layout::Open, 15, 0).with_slip(0.3);
    let optimum = expected_steps(&maze, 0.3, None);
    for (workers, seed) in [1, 4].into_iter().flat_map(|workers| (0..5).map(move |seed| (workers, seed))) {
        let mut bench = Bench::new(Tabular::new(maze.moves(), rule, TD), workers, seed);
        assert_eq!(bench.until_settled(Work::steps(1000)), Verdict::Converged);
        let ratio = expected_steps(&maze, 0.3, Some(&bench.weights().values("action").unwrap())) / optimum;
        println!("{workers} workers, seed {seed}: {ratio:.4} of the optimum");
        assert!((1.0..1.05).contains(&ratio), "{ratio}");
    }
}

#[test]
fn q_learning_comes_within_five_percent_of_value_iteration() {
    assert_near_optimal(Q_LEARNING);
}

#[test]
fn sarsa_comes_within_five_percent_of_value_iteration() {
    assert_near_optimal(SARSA);
}

#[test]
fn both_code_paths_learn_the_same() {
    fn digest(rule: impl Rule, instructions: Instructions) -> String {
        let maze = generated(Layout::Pillars, 21, 0).with_slip(0.1);
        let mut bench = Bench::new(Tabular::new(maze.moves(), rule, Td { instructions, ..TD }), 2, 0);
        (0..5).for_each(|_| _ = bench.round(&[Work::steps(10_000); 2]));
        bench.weights().digest()
    }
    assert_eq!(digest(Q_LEARNING, Instructions::Detected), digest(Q_LEARNING, Instructions::Portable));
    assert_eq!(digest(SARSA, Instructions::Detected), digest(SARSA, Instructions::Portable));
}
