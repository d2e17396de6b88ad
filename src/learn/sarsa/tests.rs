use rand::RngExt;

use super::{Accelerated, Parallel, Rollout, Sarsa, paper, scorer};
use crate::engine::{Rng, Work, stream};
use crate::env::jobs::{Choice, Event, Report, Resource, Scenario, Scheduler, Scheduling, Span, View};
use crate::learn::net::Net;
use crate::learn::td::discount_over;
use crate::learn::testing::Bench;
use crate::learn::{Instructions, Td, Traces};

const INPUTS: usize = 5;

/// The network's output from its flat weights, written out plainly.
fn plain_output(weights: &[f64], input: &[f32], output: usize) -> f64 {
    let weight = |row: usize, unit: usize| weights[32 * row + unit];
    let unit_value = |unit: usize| {
        let sum = weight(input.len(), unit)
            + input.iter().enumerate().map(|(row, &x)| f64::from(x) * weight(row, unit)).sum::<f64>();
        (sum + sum.hypot(1.0) - 1.0) / 2.0
    };
    let row = input.len() + 1 + output;
    weight(row, 31) + (0..31).map(|unit| weight(row, unit) * unit_value(unit)).sum::<f64>()
}

fn finite_differences(weights: &[f64], input: &[f32], output: usize) -> Vec<f64> {
    let nudged = |index: usize, by: f64| {
        let mut weights = weights.to_vec();
        weights[index] += by;
        plain_output(&weights, input, output)
    };
    (0..weights.len()).map(|index| (nudged(index, 1e-6) - nudged(index, -1e-6)) / 2e-6).collect()
}

fn flat(net: &Net) -> Vec<f64> {
    net.rows().as_flattened().iter().map(|&weight| weight.into()).collect()
}

fn assert_close(found: &[f64], expected: &[f64]) {
    found
        .iter()
        .zip(expected)
        .for_each(|(found, expected)| assert!((found - expected).abs() < 1e-4, "{found} {expected}"));
}

fn random_input(rng: &mut Rng) -> [f32; INPUTS] {
    std::array::from_fn(|_| rng.random_range(-1.0..1.0))
}

#[test]
fn gradients_match_finite_differences() {
    let rng = &mut stream(0, "test", 0);
    let mut net = Net::new(INPUTS, 30, 3, rng);
    net.rows_mut()[INPUTS + 1..].as_flattened_mut().iter_mut().for_each(|weight| *weight *= 100.0);
    for output in 0..3 {
        let (input, mut gradient) = (random_input(rng), vec![[0.0; 32]; net.rows().len()]);
        let hidden = net.hidden(&input);
        net.gradient(&input, &hidden, output, |row, values| gradient[row] = values.map(f64::from));
        assert_close(&[net.output(&hidden, output).into()], &[plain_output(&flat(&net), &input, output)]);
        assert_close(gradient.as_flattened(), &finite_differences(&flat(&net), &input, output));
    }
}

#[test]
fn traces_match_a_plain_reference_in_each_chain() {
    for kind in [Traces::Accumulating, Traces::Replacing] {
        let rng = &mut stream(1, "test", 0);
        let mut sarsa = Sarsa::new(Net::new(INPUTS, 30, 2, rng), 2);
        let mut weights = flat(&sarsa.net);
        let mut traces = vec![vec![0.0f64; weights.len()]; 2];
        for _ in 0..40 {
            let (input, chain, output) = (random_input(rng), rng.random_range(0..2), rng.random_range(0..2));
            sarsa.take_action(chain, &input, &sarsa.net.hidden(&input), output, kind);
            for (trace, gradient) in traces[chain].iter_mut().zip(finite_differences(&weights, &input, output)) {
                *trace = if kind == Traces::Accumulating {
                    *trace + gradient
                } else {
                    std::cmp::max_by(gradient, *trace, |a, b| a.abs().total_cmp(&b.abs()))
                };
            }
            if rng.random() {
                let step = rng.random_range(-0.1..0.1f32);
                sarsa.update(chain, step, 0.7);
                weights
                    .iter_mut()
                    .zip(&mut traces[chain])
                    .for_each(|(weight, trace)| (*weight, *trace) = (*weight + f64::from(step) * *trace, *trace * 0.7));
            }
        }
        assert_close(&flat(&sarsa.net), &weights);
    }
}

#[test]
fn discounts_over_several_periods() {
    assert_eq!([0, 1, 5].map(|periods| discount_over(0.5, periods)), [(1.0, 0.0), (0.5, 1.0), (0.03125, 1.9375)]);
    assert_eq!(discount_over(1.0, 1000), (1.0, 1000.0));
}

/// Two idle resources, with one job and then one report a period. Only resource 1 balances the grid.
struct TwoDoors(View);

impl TwoDoors {
    fn new() -> Self {
        let scenario = Scenario::generated(Resource::paper_grid(2, 1.0, 0.0), 120.0, 0.5).unwrap();
        Self(scenario.episode(Span::Training, &mut stream(0, "test", 0)).view().clone())
    }
}

impl Scheduling for TwoDoors {
    /// Whether the period's job has been decided, and if so, whether rightly.
    type Episode = Option<bool>;

    fn begin(&self, _rng: &mut Rng) -> Option<bool> {
        None
    }

    fn advance(&self, episode: &mut Option<bool>) -> Event {
        let report =
            |is_right: bool| Report { periods: 1, load_variance: if is_right { 0.0 } else { 0.1 }, jobs_held_up: 0.0 };
        episode.take().map_or(Event::Offer, |is_right| Event::Report(report(is_right)))
    }

    fn decide(&self, episode: &mut Option<bool>, choice: Choice) {
        *episode = Some(choice == Choice::Resource(1));
    }

    fn view<'e>(&'e self, _episode: &'e Option<bool>) -> &'e View {
        &self.0
    }

    fn resources(&self) -> usize {
        2
    }
}

#[test]
fn the_papers_learner_finds_the_rewarded_resource() {
    let doors = TwoDoors::new();
    for seed in 0..5 {
        let mut bench = Bench::new(Parallel::new(paper::Training(&doors), paper::DEFAULTS, seed), 2, seed);
        (0..20).for_each(|_| _ = bench.round(&[Work::steps(2000); 2]));
        let mut policy = paper::Policy::new(Net::from_weights(&bench.weights()).unwrap(), 2).unwrap();
        assert_eq!(policy.choose(&doors.0), Choice::Resource(1), "seed {seed}");
    }
}

#[test]
fn the_master_averages_the_deltas_of_the_workers_that_learned() {
    let doors = TwoDoors::new();
    let after = |quotas: [u64; 2]| {
        let mut bench = Bench::new(Parallel::new(paper::Training(&doors), paper::DEFAULTS, 0), 2, 0);
        bench.round(&quotas.map(Work::steps));
        flat(&Net::from_weights(&bench.weights()).unwrap())
    };
    let (first, second) = (after([500, 0]), after([0, 300]));
    assert_ne!(first, second);
    assert_close(&after([500, 300]), &Vec::from_iter(first.iter().zip(second).map(|(a, b)| a.midpoint(b))));
}

/// Every step moves the first weight a thousandth of the way to 1.
struct Creeping;

impl Rollout for Creeping {
    type State = ();

    fn untrained(&self, rng: &mut Rng) -> Sarsa {
        let mut net = Net::new(1, 1, 1, rng);
        net.weights_mut().fill(0.0);
        Sarsa::new(net, 1)
    }

    fn begin(&self, _rng: &mut Rng) {}

    fn play(&self, _state: &mut (), sarsa: &mut Sarsa, _td: &Td, _rng: &mut Rng, steps: u64) -> Work {
        let weight = &mut sarsa.net.weights_mut()[0];
        (0..steps).for_each(|_| *weight += 0.001 * (1.0 - *weight));
        Work { steps, episodes: 0 }
    }
}

#[test]
fn with_momentum_sixteen_workers_go_as_far_as_one_with_all_their_steps() {
    let reached = |workers: usize, momentum: f32, steps_a_round: u64| {
        let parallel = Parallel::new(Creeping, paper::DEFAULTS, 0);
        let mut bench = Bench::new(Accelerated { parallel, momentum, least_steps: 1 }, workers, 0);
        (0..128).for_each(|_| _ = bench.round(&vec![Work::steps(steps_a_round); workers]));
        flat(&Net::from_weights(&bench.weights()).unwrap())[0]
    };
    // The mean of 1 − exp(−2.048 t), with t from 0 to 1 weighted by 4 t³.
    let alone = reached(1, 0.0, 16);
    assert!((alone - 0.793).abs() < 0.01, "{alone}");
    assert!((reached(16, 15.0 / 16.0, 1) - alone).abs() < 0.03);
    assert!(reached(16, 0.0, 1) < 0.11);
    // Where one worker goes the whole way in a round, the sum of sixteen would diverge.
    assert!((reached(16, 15.0 / 16.0, 5000) - 1.0).abs() < 0.001);
}

#[test]
fn both_code_paths_learn_the_same() {
    fn digest(rollout: impl Rollout, instructions: Instructions) -> String {
        let mut bench = Bench::new(Parallel::new(rollout, Td { instructions, ..paper::DEFAULTS }, 0), 2, 0);
        (0..3).for_each(|_| _ = bench.round(&[Work::steps(20_000); 2]));
        bench.weights().digest()
    }
    let problem = &Scenario::generated(Resource::paper_grid(8, 7200.0, 600.0), 120.0, 0.6).unwrap();
    let digests = |path| {
        [
            digest(paper::Training(problem), path),
            digest(scorer::Training { problem, rewards: scorer::Rewards { balance_weight: 10.0, rebate: 0.5 } }, path),
        ]
    };
    assert_eq!(digests(Instructions::Detected), digests(Instructions::Portable));
}
