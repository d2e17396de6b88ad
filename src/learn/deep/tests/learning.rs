use rand::RngExt;

use crate::engine::{PeerLearner, Rng, Weights, Work};
use crate::env::{ActionSpace, Environment, Mdp, Sight, Spaces, Transition, Vectorised};
use crate::learn::deep::*;
use crate::learn::testing::Bench;

const LEGAL: [bool; 4] = [true, false, true, true];

/// A cue says which of actions 2 and 3 opens a door. Only the step through the door earns much, so
/// the value must be carried back. Action 0 earns a little and ends the episode, and action 1 is illegal.
struct CuedDoor {
    /// Of the rewards, and of the cue.
    unit: f32,
}

impl CuedDoor {
    fn sight(&self, cue: usize, is_open: bool) -> Sight {
        Sight { observation: vec![(cue as f32 + 20.0) * self.unit, is_open.into()], legal: LEGAL.to_vec() }
    }
}

impl Mdp for CuedDoor {
    type Episode = (usize, bool);

    fn shape(&self) -> (usize, usize) {
        (2, 4)
    }

    fn begin(&self, rng: &mut Rng, sight: &mut Sight) -> (usize, bool) {
        let cue = rng.random_range(0..2);
        *sight = self.sight(cue, false);
        (cue, false)
    }

    fn step(&self, (cue, is_open): &mut (usize, bool), action: usize, _rng: &mut Rng, sight: &mut Sight) -> Transition {
        assert!(LEGAL[action]);
        let reward = if *is_open { 1.0 } else { 0.2 * f32::from(action == 0) };
        *is_open = !*is_open && action == 2 + *cue;
        *sight = self.sight(*cue, *is_open);
        Transition { reward: reward * self.unit, has_ended: !*is_open, is_cut_off: false, stage: reward }
    }
}

fn small() -> Settings {
    Settings { hidden: vec![16, 16], batch: 64, update_every: 8, exploring_steps: 5000, ..Settings::default() }
}

/// The model after this many steps in all, in rounds of 512.
fn trained(learner: impl PeerLearner, workers: usize, steps: u64) -> Weights {
    let mut bench = Bench::new(learner, workers, 0);
    (0..steps / 512).for_each(|_| _ = bench.round(&vec![Work::steps(512 / workers as u64); workers]));
    assert_eq!(bench.done.steps, steps);
    bench.weights()
}

fn assert_opens_the_door<A: Agent>(agent: impl Fn(&Spaces, &Settings, &mut Rng) -> A) {
    for (seed, unit) in (0..).zip([1.0, 1e4, 1e-4]) {
        for learners in [Learners::One, Learners::All] {
            let settings = Settings { learners: Some(learners), ..small() };
            let model = trained(Deep::new(CuedDoor { unit }, settings, seed, &agent), 4, 12_288);
            let (door, mut policy) = (CuedDoor { unit }, Greedy::new(&model, (2, 4)).unwrap());
            assert_eq!([0, 1].map(|cue| policy.choose(&door.sight(cue, false))), [2, 3], "{unit} {learners}");
        }
    }
}

#[test]
fn every_learner_solves_a_trivial_problem_in_any_units() {
    for sampling in [Sampling::UNIFORM, Sampling::LAYERED, Sampling { is_scored: false, ..Sampling::LAYERED }] {
        assert_opens_the_door(|spaces, settings, rng| Sac::with(sampling)(spaces, settings, rng));
    }
    assert_opens_the_door(Dqn::new);
    assert_opens_the_door(OnPolicy::a2c);
    assert_opens_the_door(OnPolicy::ppo);
}

/// Each step shows a cue of 0 or 1, and pays more the nearer the action is to that cue's best one.
#[derive(Clone)]
struct Aim {
    actions: ActionSpace,
    best: [[f32; 2]; 2],
}

impl Environment for Aim {
    type Episode = usize;

    fn spaces(&self) -> Spaces {
        Spaces { inputs: 1, actions: self.actions.clone() }
    }

    fn begin(&self, rng: &mut Rng, sight: &mut Sight) -> usize {
        let cue = rng.random_range(0..2);
        sight.observation[0] = cue as f32;
        cue
    }

    fn step(&self, cue: &mut usize, action: &[f32], rng: &mut Rng, sight: &mut Sight) -> Transition {
        if let ActionSpace::Box { low, high } = &self.actions {
            assert!((0..2).all(|number| (low[number]..=high[number]).contains(&action[number])));
        }
        let reward = -action.iter().zip(self.best[*cue]).map(|(number, best)| (number - best).abs()).sum::<f32>();
        *cue = self.begin(rng, sight);
        Transition { reward, has_ended: rng.random_bool(0.3), is_cut_off: rng.random_bool(0.1), stage: 0.0 }
    }
}

impl Aim {
    fn in_a_box() -> Self {
        Self {
            actions: ActionSpace::Box { low: vec![-1.0, 10.0], high: vec![3.0, 14.0] },
            best: [[2.0, 11.0], [0.5, 13.0]],
        }
    }

    fn in_lanes(&self, lanes: usize) -> Vectorised<Self> {
        Vectorised { environment: self.clone(), lanes }
    }

    fn assert_is_hit_by(&self, model: &Weights) {
        let mut policy = Greedy::load(model).unwrap();
        for (cue, best) in self.best.iter().enumerate() {
            let mut action = Vec::new();
            policy
                .act(&Sight { observation: vec![cue as f32], legal: vec![true; self.actions.options()] }, &mut action);
            assert!(action.iter().zip(best).all(|(number, best)| (number - best).abs() < 0.3), "{action:?} {best:?}");
        }
    }
}

#[test]
fn every_kind_of_action_is_learned() {
    let unbounded = ActionSpace::Box { low: vec![f32::MIN, 0.0], high: vec![f32::MAX; 2] };
    let aims = [
        Aim::in_a_box(),
        Aim { actions: unbounded, best: [[-1.5, 0.5], [1.5, 1.5]] },
        Aim { actions: ActionSpace::MultiDiscrete(vec![3, 4]), best: [[2.0, 0.0], [1.0, 3.0]] },
        Aim { actions: ActionSpace::MultiBinary(2), best: [[1.0, 0.0], [1.0, 1.0]] },
    ];
    let settings = Settings { schedule: Schedule::Linear, horizon: Some(20_480), gamma: 0.5, ..small() };
    let of_ppo = Settings { batch: 128, minibatches: 2, alpha: 3e-3, max_grad_norm: 0.5, ..settings.clone() };
    // A2C narrows its noise slowly, and under wide noise that is clipped, the best mean is not the best action.
    let of_a2c = Settings { batch: 32, initial_std: 0.3, ..of_ppo.clone() };
    for aim in &aims {
        aim.assert_is_hit_by(&trained(Deep::new(aim.in_lanes(4), of_ppo.clone(), 0, OnPolicy::ppo), 2, 20_480));
        aim.assert_is_hit_by(&trained(Deep::new(aim.in_lanes(4), of_a2c.clone(), 0, OnPolicy::a2c), 2, 20_480));
    }
    for learners in [Some(Learners::One), Some(Learners::All)] {
        let learner = Deep::new(aims[0].in_lanes(4), Settings { learners, ..settings.clone() }, 0, ContinuousSac::new);
        aims[0].assert_is_hit_by(&trained(learner, 2, 20_480));
    }
}

#[test]
fn workers_that_share_the_lanes_learn_the_very_model_of_one() {
    fn assert_one_model<A: Agent>(aim: Aim, agent: fn(&Spaces, &Settings, &mut Rng) -> A) {
        let settings = Settings { n_step: 3, learning_starts: 100, max_repeat: 9, ..small() };
        let digest = |workers| {
            trained(Deep::new(aim.in_lanes(16 / workers), settings.clone(), 3, agent), workers, 1024).digest()
        };
        assert_eq!([digest(2), digest(16)], [digest(1), digest(1)]);
    }
    assert_one_model(Aim::in_a_box(), OnPolicy::ppo);
    assert_one_model(Aim::in_a_box(), ContinuousSac::new);
    assert_one_model(Aim { actions: ActionSpace::Discrete(3), ..Aim::in_a_box() }, Dqn::new);
}

#[test]
fn a_long_round_learns_as_much_as_several_short_ones() {
    let learner = || Deep::new(Aim::in_a_box().in_lanes(4), small(), 0, OnPolicy::ppo);
    let mut bench = Bench::new(learner(), 2, 0);
    bench.round(&[Work::steps(1024); 2]);
    assert_eq!(bench.weights().digest(), trained(learner(), 2, 2048).digest());
}

#[test]
fn a_run_that_starts_from_a_policy_acts_like_it_even_with_another_learner() {
    let aim = Aim::in_a_box();
    let learned = trained(Deep::new(aim.in_lanes(4), small(), 0, ContinuousSac::new), 2, 10_240);
    let same = Deep::new(aim.in_lanes(4), small(), 1, ContinuousSac::new).starting_from(&learned).unwrap();
    let continued = trained(same, 2, 512);
    aim.assert_is_hit_by(&continued);
    let other = Deep::new(aim.in_lanes(4), small(), 1, OnPolicy::ppo).starting_from(&learned).unwrap();
    aim.assert_is_hit_by(&trained(other, 2, 0));
    let narrow = Deep::new(aim.in_lanes(4), Settings { hidden: vec![8], ..small() }, 1, OnPolicy::ppo);
    assert!(narrow.starting_from(&learned).err().unwrap().to_string().contains("hidden layers are [16, 16]"));
}
