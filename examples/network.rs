//! A network learner of your own, on an environment of your own with continuous actions: REINFORCE parks a cart.
//!
//!     cargo run --release --example network -- workers=4 out=runs/cart
//!
//! The agent is written as for one worker. `Deep` steps the lanes, scales the observations and shares out the work,
//! on threads or under `mpirun`. Put `OnPolicy::ppo` or `ContinuousSac::new` in place of `Reinforce::new` to compare.

use std::collections::HashMap;

use dividend::engine::{Cluster, Rng, Weights, Work, stream};
use dividend::env::{ActionSpace, Environment, Sight, Spaces, Transition, Vectorised};
use dividend::learn::deep::{
    Agent, Context, Deep, Greedy, Mlp, Moments, Pass, Row, Settings, Team, Trained, Transitions, Turn, distribution,
};
use dividend::run::Custom;
use rand::RngExt;
use serde::{Deserialize, Serialize};

const STEPS_OF_EPISODE: u32 = 8;
const LOG_STD: f32 = -1.0;

/// The action is a cart's speed along a line. Each step costs the cart's distance from 0.
struct Parking;

#[derive(Serialize, Deserialize)]
struct Cart {
    place: f32,
    steps: u32,
}

impl Environment for Parking {
    type Episode = Cart;

    fn spaces(&self) -> Spaces {
        Spaces { inputs: 1, actions: ActionSpace::Box { low: vec![-3.0], high: vec![3.0] } }
    }

    fn begin(&self, rng: &mut Rng, sight: &mut Sight) -> Cart {
        let place = rng.random_range(-1.0..1.0);
        sight.observation = vec![place];
        Cart { place, steps: 0 }
    }

    fn step(&self, cart: &mut Cart, speed: &[f32], _rng: &mut Rng, sight: &mut Sight) -> Transition {
        cart.place += 0.1 * speed[0];
        cart.steps += 1;
        sight.observation = vec![cart.place];
        Transition { reward: -cart.place.abs(), is_cut_off: cart.steps == STEPS_OF_EPISODE, ..Transition::default() }
    }
}

/// Williams 1992: each action becomes likelier in proportion to the return that followed it.
/// The network gives the mean of a normal distribution whose deviation is fixed.
#[derive(Clone, Serialize, Deserialize)]
struct Reinforce {
    actor: Trained,
    /// The step of the run at which the rollout began.
    rollout_start: u64,
}

impl Reinforce {
    fn new(spaces: &Spaces, settings: &Settings, rng: &mut Rng) -> Self {
        Self { actor: Trained::new(Mlp::new(spaces.inputs, &settings.hidden, 1, rng)), rollout_start: 0 }
    }
}

/// The discounted sum of the rewards from each step to the end of its episode, or of the rollout.
fn returns(rollout: &Transitions) -> Vec<f32> {
    let mut returns = vec![0.0; rollout.len()];
    let mut later_in_lane = HashMap::new();
    for (row, outcome) in rollout.outcomes.iter().enumerate().rev() {
        returns[row] = outcome.target(later_in_lane.remove(&outcome.lane).unwrap_or(0.0));
        if outcome.continues {
            later_in_lane.insert(outcome.lane, returns[row]);
        }
    }
    returns
}

impl Agent for Reinforce {
    type Memory = Transitions;

    const IS_OFF_POLICY: bool = false;
    const DIAGNOSTICS: &[&str] = &["policy_loss"];

    fn actor(&self) -> &Mlp {
        &self.actor.net
    }

    fn actor_mut(&mut self) -> &mut Mlp {
        &mut self.actor.net
    }

    fn act(turn: &mut Turn, action: &mut [f32]) -> f32 {
        turn.distribution.set(&[turn.outputs[0], LOG_STD], turn.legal);
        turn.distribution.sample(turn.rng, action);
        turn.distribution.log_p(action)
    }

    fn memory(&self, spaces: &Spaces, _settings: &Settings, _learners: usize) -> Transitions {
        Transitions::new(spaces)
    }

    fn remember(rollout: &mut Transitions, row: Row) {
        rollout.push(row);
    }

    fn learn(&mut self, team: &mut impl Team<Transitions>, context: &Context) -> dividend::Result<Option<Vec<f32>>> {
        let rows = context.steps.end - self.rollout_start;
        if rows < context.settings.batch as u64 {
            return Ok(None);
        }
        self.rollout_start = context.steps.end;

        // The baseline is the mean return over all learning workers.
        let moments = team.gather(|member| Moments::of(returns(&member.memory).into_iter()))?;
        let standardise = moments.into_iter().fold(Moments::default(), Moments::merged).standardiser();

        let (mut gradient, diagnostics) = team.gradient(self.actor.size(), |member, gradient| {
            let rollout = &mut member.memory;
            rollout.scale(context.scaling, 1.0);
            let returns = returns(rollout);
            let mut policy = distribution(&context.spaces.actions);
            let mut loss = 0.0;
            self.actor.net.differentiate(&rollout.from, &mut Pass::default(), gradient, |row, outputs, of_outputs| {
                let weight = -standardise(returns[row]) / rows as f32;
                let mut of_parameters = [0.0; 2];
                policy.set(&[outputs[0], LOG_STD], rollout.legal(row));
                policy.add_gradient(rollout.action(row), weight, 0.0, &mut of_parameters);
                of_outputs[0] = of_parameters[0];
                loss += weight * policy.log_p(rollout.action(row));
            });
            rollout.clear();
            [loss]
        })?;
        self.actor.step(&mut gradient, context.settings.descent(context.steps.start))?;
        Ok(Some(diagnostics.to_vec()))
    }
}

fn evaluate(model: &Weights) -> dividend::Result<Vec<(&'static str, f64)>> {
    let mut policy = Greedy::load(model)?;
    let (mut rng, mut sight) = (stream(0, "test", 0), Sight::default());
    let mut distance = 0.0;
    for _ in 0..100 {
        let mut cart = Parking.begin(&mut rng, &mut sight);
        for _ in 0..STEPS_OF_EPISODE {
            let mut speed = Vec::new();
            policy.act(&sight, &mut speed);
            Parking.step(&mut cart, &speed, &mut rng, &mut sight);
        }
        distance += f64::from(cart.place.abs()) / 100.0;
    }
    Ok(vec![("last_distance", distance)])
}

fn main() -> dividend::Result<()> {
    let pairs = std::env::args().filter_map(|word| word.split_once('=').map(|(key, value)| (key.into(), value.into())));
    let settings = Settings { hidden: vec![32], alpha: 0.005, gamma: 0.5, batch: 1024, ..Settings::default() };
    let run = Custom {
        name: "reinforce",
        learner: |seed| {
            Deep::new(Vectorised { environment: Parking, lanes: 8 }, settings.clone(), seed, Reinforce::new)
        },
        evaluate,
        interval: Work::steps(1024),
        budget: Work::steps(300_000),
    };
    if let Some(summary) = run.train(&Cluster::join()?, &pairs.collect::<Vec<_>>())? {
        println!("{}", summary.to_json());
    }
    Ok(())
}
