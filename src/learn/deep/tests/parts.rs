use ndarray::{Array2, ArrayView2, aview1, s};
use proptest::prelude::*;
use rand::RngExt;

use crate::engine::{Rng, Weights, stream};
use crate::env::{ActionSpace, Spaces};
use crate::learn::deep::continuous_sac::{Buffers, actor_loss};
use crate::learn::deep::distribution::Squashed;
use crate::learn::deep::dqn::duelling_loss;
use crate::learn::deep::kernels::{Finish, Left, dot_rows, multiply, transpose};
use crate::learn::deep::ppo::{advantages, clipped_loss};
use crate::learn::deep::*;
use crate::learn::testing::seeded;

const LEGAL: [bool; 4] = [true, false, true, true];

fn rng() -> Rng {
    stream(1, "test", 0)
}

fn flat(matrix: ArrayView2<f32>) -> Vec<f32> {
    matrix.iter().copied().collect()
}

fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "at {index}: {found} for {expected}");
    }
}

fn a_box(width: usize) -> ActionSpace {
    ActionSpace::Box { low: vec![-2.0; width], high: vec![3.0; width] }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn the_kernels_equal_a_plain_product(rows in 1..20usize, inner in 1..70usize, columns in 1..150usize) {
        let rng = &mut rng();
        let mut random = |shape| Array2::from_shape_simple_fn(shape, || rng.random_range(-1.0..1.0f32));
        let (left, right, other) = (random((rows, inner)), random((inner, columns)), random((rows, columns)));
        let product = left.dot(&right);
        let (before, biases) = (flat(other.view()), other.row(0).to_vec());
        let cases = [
            (Finish::Accumulate, &product + &other),
            (Finish::Bias(&biases), &product + &aview1(&biases)),
            (Finish::BiasRelu(&biases), (&product + &aview1(&biases)).mapv(|value| value.max(0.0))),
            (Finish::WherePositive(&before), &product * &other.mapv(|gate| f32::from(gate > 0.0))),
        ];
        for (finish, expected) in cases {
            for left in [Left::Plain(&flat(left.view())), Left::Transposed(&flat(left.t()))] {
                let mut out = before.clone();
                multiply(&mut out, left, &flat(right.view()), columns, finish);
                assert_close(&out, &flat(expected.view()), 1e-4);
            }
        }
        let (mut out, mut transposed) = (before.clone(), vec![0.0; right.len()]);
        transpose(&mut transposed, &flat(right.view()), columns);
        prop_assert_eq!(&transposed, &flat(right.t()));
        dot_rows(&mut out, &flat(left.view()), &transposed, inner);
        assert_close(&out, &flat(product.view()), 1e-4);
    }

    /// The reference follows each lane alone, forwards, by the sum that defines the advantage.
    #[test]
    fn advantages_of_sixteen_lanes_equal_their_definition(seed in 0..1000u64, steps in 1..400usize) {
        const LANES: usize = 16;
        let (gamma, lambda, rng) = (0.9, 0.8, &mut stream(seed, "test", 0));
        let mut numbers = || Vec::from_iter((0..steps).map(|_| rng.random_range(-1.0..1.0f32)));
        let [rewards, before, after, fates] = [(); 4].map(|()| numbers());
        let (has_ended, is_last) = (|step: usize| fates[step] > 0.8, |step: usize| fates[step] > 0.6);
        let outcome = |step: usize| Outcome {
            lane: (step % LANES) as u32,
            continues: step >= LANES && !is_last(step - LANES),
            reward: rewards[step],
            discount: if has_ended(step) { 0.0 } else { gamma },
            ..Outcome::default()
        };
        let by_definition = |first: usize| {
            let mut sum = 0.0;
            for (ahead, step) in (first..steps).step_by(LANES).enumerate() {
                let next_value = if has_ended(step) { 0.0 } else { after[step] };
                sum += (gamma * lambda).powi(ahead as i32) * (rewards[step] + gamma * next_value - before[step]);
                if is_last(step) {
                    break;
                }
            }
            sum
        };
        let found = advantages(&Vec::from_iter((0..steps).map(outcome)), &before, &after, lambda);
        assert_close(&found, &Vec::from_iter((0..steps).map(by_definition)), 1e-5);
    }

    #[test]
    fn merged_moments_are_those_of_all_numbers(values in prop::collection::vec(-1e3..1e3f32, 2..50), cut in 0..50usize) {
        let (first, second) = values.split_at(cut.min(values.len()));
        let merged = Moments::of(first.iter().copied()).merged(Moments::of(second.iter().copied()));
        let all = aview1(&values).mapv(f64::from);
        prop_assert!((merged.mean() - all.mean().unwrap()).abs() < 1e-9);
        prop_assert!((merged.variance() - all.var(0.0)).abs() < 1e-6);
    }
}

/// Compares a gradient with the central differences of `loss` around `point`.
fn assert_is_gradient(gradient: &[f32], point: &[f32], mut loss: impl FnMut(&[f32]) -> f64) {
    let largest = gradient.iter().fold(0.0, |largest, part| part.abs().max(largest));
    assert!(largest > 0.01);
    let difference = |index: usize| {
        let [above, below] = [1e-3, -1e-3].map(|by| {
            let mut nudged = point.to_vec();
            nudged[index] += by;
            loss(&nudged)
        });
        ((above - below) / 2e-3) as f32
    };
    assert_close(gradient, &Vec::from_iter((0..point.len()).map(difference)), 0.01 * largest);
}

/// Checks the mean of `loss` through a small network, over more rows than one piece. `loss` gets a row's number and
/// outputs, and adds its gradient times a weight.
fn assert_matches_finite_differences(outputs: usize, loss: impl Fn(usize, &[f32], f32, &mut [f32]) -> f32) {
    const ROWS: usize = 600;
    let (rng, pass) = (&mut rng(), &mut Pass::default());
    let mut net = Mlp::new(3, &[6, 5], outputs, rng).with_gains(2.0, 1.0);
    let inputs: Vec<f32> = (0..3 * ROWS).map(|_| rng.random_range(-1.0..1.0)).collect();
    let mut gradient = vec![0.0; net.weights.len()];
    net.differentiate(&inputs, pass, &mut gradient, |row, values, of_values| {
        loss(row, values, 1.0 / ROWS as f32, of_values);
    });
    assert_is_gradient(&gradient, &net.weights.clone(), |weights| {
        net.weights.copy_from_slice(weights);
        let mut sum = 0.0;
        net.predict(&inputs, pass, |row, values| sum += f64::from(loss(row, values, 0.0, &mut vec![0.0; outputs])));
        sum / ROWS as f64
    });
}

fn target(row: usize) -> f32 {
    (row % 5) as f32 - 1.5
}

#[test]
fn the_discrete_losses_match_finite_differences() {
    assert_matches_finite_differences(5, |row, outputs, weight, gradient| {
        duelling_loss(outputs, &LEGAL, [0, 2, 3][row % 3], target(row), weight, gradient)
    });
    assert_matches_finite_differences(4, |row, logits, weight, gradient| {
        let mut policy = Categorical::new(&ActionSpace::Discrete(4));
        policy.set(logits, &LEGAL);
        policy.soft_loss(0.7, &[0, 1, 2, 3].map(|action| target(row + 2 * action) + action as f32), weight, gradient)
    });
}

/// Each kind of space, with a mask.
fn spaces_with_masks() -> [(ActionSpace, Vec<bool>); 4] {
    [
        (ActionSpace::Discrete(4), LEGAL.to_vec()),
        (ActionSpace::MultiDiscrete(vec![4, 3]), [&LEGAL[..], &[true; 3]].concat()),
        (ActionSpace::MultiBinary(3), vec![true, true, false, true, true, true]),
        (a_box(2), Vec::new()),
    ]
}

#[test]
fn every_distribution_and_its_clipped_loss_match_finite_differences() {
    let settings = Settings { entropy: 0.3, ..Settings::default() };
    for (space, legal) in spaces_with_masks() {
        let (rng, mut policy) = (&mut rng(), distribution(&space));
        let parameters: Vec<f32> = (0..policy.parameters()).map(|_| rng.random_range(-1.0..1.0)).collect();
        let mut actions = Vec::new();
        (0..7).for_each(|_| space.sample(&legal, rng, &mut actions));
        let action = |row: usize| &actions[row % 7 * space.width()..][..space.width()];

        for [of_log_p, of_entropy] in [[1.0, 0.0], [0.0, 1.0]] {
            let mut gradient = vec![0.0; parameters.len()];
            policy.set(&parameters, &legal);
            policy.add_gradient(action(0), of_log_p, of_entropy, &mut gradient);
            assert_is_gradient(&gradient, &parameters, |parameters| {
                policy.set(parameters, &legal);
                (of_log_p * policy.log_p(action(0)) + of_entropy * policy.entropy()).into()
            });
        }

        // The ratios fall on both sides of the clip.
        policy.set(&vec![0.0; parameters.len()], &legal);
        let old_log_p: Vec<f32> = (0..7).map(|row| policy.log_p(action(row))).collect();
        assert_matches_finite_differences(parameters.len(), |row, outputs, weight, gradient| {
            let mut policy = distribution(&space);
            policy.set(outputs, &legal);
            let outcome = Outcome { log_p: old_log_p[row % 7], ..Outcome::default() };
            let taken = Row { from: &[], legal: &legal, action: action(row), outcome, to: &[], legal_after: &[] };
            clipped_loss(&*policy, &taken, target(row), &settings, weight, gradient).loss
        });
    }
}

/// Only if samples follow `log_p`, and that is normalised, is the mean of −`log_p` the entropy.
#[test]
fn samples_are_legal_and_have_the_entropy() {
    for (space, legal) in spaces_with_masks() {
        let (rng, mut policy) = (&mut rng(), distribution(&space));
        policy.set(&Vec::from_iter((0..policy.parameters()).map(|_| rng.random_range(-1.5..1.5))), &legal);
        let mut action = vec![0.0; space.width()];
        let mut surprise = 0.0;
        for _ in 0..20_000 {
            policy.sample(rng, &mut action);
            assert!(space.choices().zip(&action).all(|(options, &chosen)| legal[options][chosen as usize]));
            surprise -= policy.log_p(&action) / 20_000.0;
        }
        assert!((surprise - policy.entropy()).abs() < 0.02, "{space}: {surprise}");
    }
    let mut standard = Gaussian::new(1);
    standard.set(&[0.0, 0.0], &[]);
    assert_close(&[standard.log_p(&[1.0]).exp(), standard.entropy()], &[0.241_971, 1.418_939], 1e-5);
}

#[test]
fn a_squashed_density_integrates_to_one() {
    let at = |step: i32| Squashed::new(0.4, -0.3, step as f32 / 200.0);
    let mass: f32 =
        (-1000..1000).map(|step| at(step).log_p.exp() * (at(step + 1).action - at(step - 1).action) / 2.0).sum();
    assert!((mass - 1.0).abs() < 1e-3, "{mass}");
    assert!(Squashed::new(80.0, 50.0, 3.0).log_p.is_finite());
}

#[test]
fn the_loss_of_a_squashed_actor_matches_finite_differences_through_both_critics() {
    let spaces = Spaces { inputs: 3, actions: a_box(2) };
    let settings = Settings { hidden: vec![6, 5], ..Settings::default() };
    let mut networks = ContinuousSac::new(&spaces, &settings, &mut rng()).networks;
    // Critics that depend much on the action, of which each is the lower in some rows.
    networks.critics[0].net = networks.critics[0].net.clone().with_gains(3.0, 3.0);
    networks.critics[1].net = networks.critics[0].net.clone();
    networks.critics[1].net.layer_mut(0).0.slice_mut(s![3.., ..]).mapv_inplace(|weight| -weight);
    let source = &mut rng();
    let observations: Vec<f32> = (0..3 * 300).map(|_| source.random_range(-1.0..1.0)).collect();
    let (point, buffers) = (networks.actor.net.weights.clone(), &mut Buffers::default());
    let mut gradient = vec![0.0; point.len()];
    actor_loss(&networks, &observations, 1.0 / 300.0, &mut rng(), buffers, &mut gradient);
    assert_is_gradient(&gradient, &point, |weights| {
        networks.actor.net.weights.copy_from_slice(weights);
        actor_loss(&networks, &observations, 1.0 / 300.0, &mut rng(), buffers, &mut vec![0.0; weights.len()]).into()
    });
}

#[test]
fn a_gradient_is_clipped_and_a_nan_in_it_is_divergence() {
    let mut trained = Trained::new(Mlp::new(1, &[], 1, &mut rng()));
    let descent = Descent { rate: 0.1, alpha: 0.1, max_grad_norm: 1.0 };
    let mut gradient = [3.0, -4.0];
    trained.step(&mut gradient, descent).unwrap();
    assert_close(&gradient, &[0.6, -0.8], 1e-6);
    assert!(trained.step(&mut [f32::NAN, 0.0], descent).unwrap_err().to_string().contains("diverged"));
}

#[test]
fn the_step_size_follows_its_warm_up_and_schedule() {
    let rates = |schedule| {
        let settings = Settings { alpha: 2.0, schedule, horizon: Some(100), alpha_warmup: 20, ..Settings::default() };
        [10, 25, 50, 100].map(|steps| settings.descent(steps).rate)
    };
    assert_close(&rates(Schedule::Constant), &[1.0, 2.0, 2.0, 2.0], 1e-6);
    assert_close(&rates(Schedule::Linear), &[0.9, 1.5, 1.0, 0.0], 1e-6);
    assert_close(&rates(Schedule::Cosine), &[0.975_528, 1.707_107, 1.0, 0.0], 1e-5);
}

const ONE_INPUT: Spaces = Spaces { inputs: 1, actions: ActionSpace::Discrete(1) };

fn add(replay: &mut Replay, state: f32, outcome: Outcome) {
    replay.add(Row {
        from: &[state],
        legal: &[true],
        action: &[0.0],
        outcome,
        to: &[state + 1.0],
        legal_after: &[true],
    });
}

#[test]
fn layers_are_drawn_equally_and_rows_by_their_score() {
    let shares = |sampling| {
        let (mut replay, mut batch) = (Replay::new(&ONE_INPUT, 50, sampling, 1), Transitions::new(&ONE_INPUT));
        // The rewards of 9 are overwritten, or are outnumbered where there is room for them.
        let early = (0..40).map(|index| (0.1, (index % 2) as f32));
        for (stage, reward) in [(0.5, 9.0)].into_iter().chain(early).chain([(0.5, 5.0); 10]) {
            add(&mut replay, 0.0, Outcome { reward, stage, ..Outcome::default() });
        }
        replay.sample(40_000, &mut rng(), &mut batch);
        let count = |reward| batch.outcomes.iter().filter(|outcome| outcome.reward == reward).count();
        [0.0, 1.0, 5.0, 9.0].map(|reward| (count(reward) as f32 / 2000.0).round() as i32)
    };
    assert_eq!(shares(Sampling::UNIFORM), [8, 8, 4, 0]);
    assert_eq!(shares(Sampling { is_scored: false, ..Sampling::LAYERED }), [5, 5, 10, 0]);
    assert_eq!(shares(Sampling::LAYERED), [1, 9, 10, 0]);
}

#[test]
fn three_step_returns_worked_by_hand() {
    let (mut replay, mut batch) = (Replay::new(&ONE_INPUT, 100, Sampling::UNIFORM, 3), Transitions::new(&ONE_INPUT));
    // Lane 0 ends its episode after four steps, and begins another. Lane 1 steps in between.
    for (state, discount) in [(0.0, 0.5), (1.0, 0.5), (2.0, 0.5), (3.0, 0.0), (10.0, 0.5)] {
        let continues = state != 0.0 && state != 10.0;
        add(&mut replay, state, Outcome { continues, reward: 8.0 + state, discount, ..Outcome::default() });
        add(&mut replay, 100.0, Outcome { lane: 1, reward: 1e3, ..Outcome::default() });
    }
    replay.sample(200, &mut rng(), &mut batch);
    let stored = |state| {
        let row = batch.rows().find(|row| row.from == [state]).unwrap();
        [row.outcome.reward, row.outcome.discount, row.to[0]]
    };
    let expected = [[15.0, 0.125, 3.0], [16.75, 0.0, 4.0], [15.5, 0.0, 4.0], [11.0, 0.0, 4.0], [18.0, 0.5, 11.0]];
    assert_eq!([0.0, 1.0, 2.0, 3.0, 10.0].map(stored), expected);
}

#[test]
fn a_policy_of_the_wrong_shape_is_refused() {
    let spaces = Spaces { inputs: 2, actions: ActionSpace::Discrete(3) };
    let net = Mlp::new(2, &[3, 8], 3, &mut rng());
    let whole = policy::export(&net, &Scaling::identity(2), &spaces, false, Weights::default());
    assert_eq!(Greedy::load(&whole).unwrap().spaces(), &spaces);
    let refusal = |model: &Weights, shape| Greedy::new(model, shape).err().unwrap().to_string();
    assert!(refusal(&whole, (2, 2)).contains("it has 2 inputs and Discrete(3)"));
    assert!(refusal(&whole, (3, 3)).contains("this problem has 3 inputs"));
    // The first layer is as wide as the actions are many, and must not be read as their scores.
    assert!(refusal(&whole.clone().only("layer0"), (2, 3)).contains("the shape that it says"));
    assert!(refusal(&whole.clone().with("layer1", &[2, 2], &[0f32; 4]), (2, 3)).contains("`layer1` has the shape"));
    assert!(refusal(&whole.with("layer2", &[9, 3], &[f32::NAN; 27]), (2, 3)).contains("not a number"));
    // Without a description, as in format 1.
    assert!(Greedy::new(&net.export("", Weights::default()), (2, 3)).is_ok());
    assert!(refusal(&Mlp::new(2, &[3], 8, &mut rng()).export("", Weights::default()), (2, 3)).contains("8 outputs"));
}
