//! [The evolution strategy](crate::learn::evolution) on a network that acts in any environment.
//!
//! Each lane plays one trial after another: an episode with a move added to the weights, and one with it taken away.
//! Workers send each other only the moves' seeds and the episodes' returns, and every rank takes the same step from
//! them. No lane waits for a generation to end, so a trial that spans one counts towards the next.

use std::collections::VecDeque;

use rand::Rng as _;
use serde::{Deserialize, Serialize};

use super::model::RECENT_EPISODES;
use super::policy::{self, action_outputs, greedy_action};
use super::team::{pack, unpack};
use super::{Mlp, Moments, Pass, Scaling};
use crate::Result;
use crate::engine::{PeerLearner, Rng, Round, Verdict, Weights, stream};
use crate::env::{Actor, Batched, Sight, Spaces, Step};
use crate::learn::Instructions;
use crate::learn::evolution::{Noise, StepSize, Strategy, Trial, rank};

/// The step size has halved after this many generations.
const HALVING_GENERATIONS: f32 = 200.0;

/// What [`Evolving`] can be told.
#[derive(Debug, Clone)]
pub struct EvolutionSettings {
    /// The widths of the hidden layers.
    pub hidden: Vec<usize>,
    /// Adam's step size.
    pub alpha: f32,
    /// How far each weight is moved, up or down, in a trial.
    pub noise: f32,
    /// The least number of trials in a generation, over all workers.
    pub population: usize,
    /// A fixed scaling of the observations. Without it, they are standardised by their moments.
    pub scaling: Option<Scaling>,
}

/// Evolves a policy for [`Greedy`](super::Greedy).
pub struct Evolving<M> {
    environment: M,
    spaces: Spaces,
    settings: EvolutionSettings,
    seed: u64,
    noise: Noise,
    initial: Shared,
}

#[doc(hidden)]
#[derive(Clone, Serialize, Deserialize)]
pub struct Shared {
    net: Mlp,
    scaling: Scaling,
    /// Of each input, unless the scaling is fixed.
    inputs: Option<Vec<Moments>>,
    strategy: Strategy,
    /// Those of the generation under way.
    trials: Vec<Trial>,
    rounds: u64,
    recent_returns: VecDeque<f32>,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Worker<L> {
    rng: Rng,
    lanes: L,
    players: Vec<Player>,
    #[serde(skip)]
    report: Report,
}

/// One lane's trials.
#[derive(Serialize, Deserialize)]
struct Player {
    rng: Rng,
    under_way: Option<UnderWay>,
}

#[derive(Serialize, Deserialize)]
struct UnderWay {
    seed: u32,
    /// With the move added, and then with it taken away.
    net: Mlp,
    first_return: Option<f32>,
    earned: f64,
}

/// What a worker tells the others after a round.
#[derive(Default, Serialize, Deserialize)]
struct Report {
    /// Each finished trial's seed and its two returns.
    scores: Vec<(u32, [f32; 2])>,
    /// Empty but in rounds 1, 2, 4, 8 and so on, which is often enough to follow the observations' scale.
    inputs: Vec<Moments>,
}

impl<M: Batched> Evolving<M> {
    /// `seed` draws the first weights, and the lanes' episodes and moves.
    pub fn new(environment: M, settings: EvolutionSettings, seed: u64) -> Self {
        let spaces = Spaces { inputs: environment.sizes().0, actions: environment.actions() };
        let rng = &mut stream(seed, "network", 0);
        // With a last layer of zeros, the moves alone decide what the first trials do.
        let net = Mlp::new(spaces.inputs, &settings.hidden, action_outputs(&spaces.actions), rng).with_gains(1.0, 0.0);
        let noise = Noise { distances: vec![settings.noise; net.weights.len()], instructions: Instructions::Detected };
        let initial = Shared {
            strategy: Strategy::new(net.weights.len()),
            net,
            scaling: settings.scaling.clone().unwrap_or_else(|| Scaling::unknown(spaces.inputs)),
            inputs: settings.scaling.is_none().then(|| vec![Moments::default(); spaces.inputs]),
            trials: Vec::new(),
            rounds: 0,
            recent_returns: VecDeque::new(),
        };
        Self { environment, spaces, settings, seed, noise, initial }
    }

    /// Starts from any stored network with the same hidden layers.
    pub fn starting_from(mut self, stored: &Weights) -> Result<Self> {
        let Shared { net, scaling, inputs, .. } = &mut self.initial;
        policy::start_from(stored, &self.spaces, false, net, scaling, inputs).map(|()| self)
    }
}

struct Playing<'a> {
    players: &'a mut [Player],
    report: &'a mut Report,
    shared: &'a Shared,
    noise: &'a Noise,
    spaces: &'a Spaces,
    observation: Vec<f32>,
    pass: Pass,
}

impl Actor for Playing<'_> {
    fn act(&mut self, lane: usize, sight: &Sight, _expert: Option<usize>, rng: &mut Rng) -> usize {
        let mut action = Vec::new();
        self.act_together(lane, std::slice::from_ref(sight), &mut action, rng);
        action[0] as usize
    }

    fn act_together(&mut self, first: usize, sights: &[Sight], actions: &mut Vec<f32>, _rng: &mut Rng) {
        for (Player { rng, under_way }, sight) in self.players[first..].iter_mut().zip(sights) {
            let trial = under_way.get_or_insert_with(|| {
                let (seed, mut net) = (rng.next_u32(), self.shared.net.clone());
                self.noise.add(&mut net.weights, seed, 1.0);
                UnderWay { seed, net, first_return: None, earned: 0.0 }
            });
            self.observation.clone_from(&sight.observation);
            self.shared.scaling.apply(&mut self.observation);
            let outputs = trial.net.forward(&self.observation, &mut self.pass);
            greedy_action(outputs, &sight.legal, &self.spaces.actions, false, actions);
        }
    }

    fn observe(&mut self, lane: usize, &Step { from, transition, .. }: &Step, _rng: &mut Rng) {
        for (moments, &value) in self.report.inputs.iter_mut().zip(&from.observation) {
            *moments = moments.merged(Moments::of([value].into_iter()));
        }
        let under_way = &mut self.players[lane].under_way;
        let Some(trial) = under_way else { return };
        trial.earned += f64::from(transition.reward);
        if transition.has_ended || transition.is_cut_off {
            let earned = std::mem::take(&mut trial.earned) as f32;
            if let Some(first) = trial.first_return.replace(earned) {
                self.report.scores.push((trial.seed, [first, earned]));
                *under_way = None;
            } else {
                self.noise.add(&mut trial.net.weights, trial.seed, -2.0);
            }
        }
    }

    fn restart(&mut self) {
        self.players.iter_mut().for_each(|player| player.under_way = None);
    }
}

impl<M: Batched> PeerLearner for Evolving<M> {
    type Shared = Shared;
    type Worker = Worker<M::Lanes>;

    fn shared(&self) -> Shared {
        self.initial.clone()
    }

    fn worker(&self, index: usize, mut rng: Rng) -> Self::Worker {
        let count = self.environment.lanes();
        let streams =
            |purpose| (index * count..(index + 1) * count).map(move |lane| stream(self.seed, purpose, lane as u64));
        let players = streams("acting").map(|rng| Player { rng, under_way: None }).collect();
        let lanes = self.environment.open_with(streams("lane").collect(), &mut rng);
        Worker { rng, lanes, players, report: Report::default() }
    }

    fn round(&self, shared: &mut Shared, round: &mut Round<Self::Worker>) -> Result<Verdict> {
        // Play.
        shared.rounds += 1;
        let measured_inputs = shared.inputs.as_ref().filter(|_| shared.rounds.is_power_of_two()).map_or(0, Vec::len);
        round.learn(|Worker { rng, lanes, players, report }, quota| {
            *report = Report { scores: Vec::new(), inputs: vec![Moments::default(); measured_inputs] };
            let (noise, spaces) = (&self.noise, &self.spaces);
            let mut playing =
                Playing { players, report, shared, noise, spaces, observation: Vec::new(), pass: Pass::default() };
            self.environment.play(lanes, &mut playing, quota, rng)
        })?;

        // Share the scores.
        for letter in round.share(|worker, letter| pack(&worker.report, letter))? {
            let Report { scores, inputs } = unpack(letter);
            for (seed, [added, taken_away]) in scores {
                shared.trials.push(Trial { seed, advantage: added - taken_away });
                shared.recent_returns.extend([added, taken_away]);
            }
            shared.inputs.iter_mut().flatten().zip(inputs).for_each(|(all, more)| *all = all.merged(more));
        }
        shared.recent_returns.drain(..shared.recent_returns.len().saturating_sub(RECENT_EPISODES));
        shared.inputs.iter().for_each(|inputs| shared.scaling.standardise(inputs));

        // Step, once the generation is complete.
        if shared.trials.len() >= self.settings.population {
            let mut trials = std::mem::take(&mut shared.trials);
            rank(&mut trials);
            let step_size = StepSize { alpha: self.settings.alpha, halves_after: HALVING_GENERATIONS };
            shared.strategy.step(&mut shared.net.weights, &self.noise, &trials, step_size)?;
        }
        Ok(Verdict::Learning)
    }

    fn weights(&self, shared: &Shared, _private: &[&[u8]]) -> Weights {
        let policy = policy::export(&shared.net, &shared.scaling, &self.spaces, false, Weights::default());
        policy::with_moments(policy, shared.inputs.as_deref())
    }

    fn diagnostics(&self, shared: &Shared) -> Vec<(&'static str, f64)> {
        let returns = &shared.recent_returns;
        let training_return = returns.iter().copied().map(f64::from).sum::<f64>() / returns.len() as f64;
        vec![("training_return", training_return), ("generations", shared.strategy.generations().into())]
    }
}
