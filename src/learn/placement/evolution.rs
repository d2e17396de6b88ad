//! Puts the [evolution strategy](crate::learn::evolution) on the engine, for placement.
//!
//! A round is a generation. Pairs of episodes run on from one round into the next, so no worker waits
//! for another's long episode, and a generation may be shared among any number of workers.

use bytemuck::{Pod, Zeroable};
use rand::Rng as _;
use serde::{Deserialize, Serialize};

use super::duel::Duels;
use super::scorer::{INPUTS, Scores, WATTS};
use crate::Result;
use crate::engine::wire;
use crate::engine::{Learner, Rng, Verdict, Weights, Work, stream};
use crate::env::vms::Placing;
use crate::learn::Instructions;
use crate::learn::evolution::{Noise, StepSize, Strategy, Trial};
use crate::learn::net::{MAX_HIDDEN, Net};

/// Surviving one burst can multiply an episode's length. A pair counts for at most this relative gap.
const MAX_GAP: f64 = 0.1;
/// The step size has halved after this many generations.
const ANNEAL_GENERATIONS: f32 = 200.0;

/// The strategy's settings.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// Adam's step size.
    pub alpha: f32,
    /// How far each weight is moved, up or down, in a trial.
    pub noise: f32,
    /// How many per cent of placements one per cent of energy is worth.
    pub energy_weight: f64,
    /// The code path.
    pub instructions: Instructions,
}

/// Trains a [`Scorer`](super::Scorer).
pub struct Evolution<'p, P> {
    problem: &'p P,
    settings: Settings,
    initial: Net,
    noise: Noise,
}

impl<'p, P: Placing> Evolution<'p, P> {
    /// `seed` draws the first weights.
    pub fn new(problem: &'p P, settings: Settings, seed: u64) -> Self {
        let mut initial = Net::new(INPUTS, MAX_HIDDEN, 1, &mut stream(seed, "network", 0));
        initial.rows_mut()[WATTS].fill(0.0);

        let mut distances = initial.rows().to_vec();
        for row in &mut distances {
            row.fill(settings.noise);
            // The last place of a row is for the output's bias, which cannot change a choice.
            row[MAX_HIDDEN] = 0.0;
        }
        if settings.energy_weight == 0.0 {
            // Where energy does not count, watts would only serve to tell this cluster's hosts apart.
            distances[WATTS].fill(0.0);
        }
        let noise = Noise { distances: distances.into_flattened(), instructions: settings.instructions };
        Self { problem, settings, initial, noise }
    }

    /// A trial of `net`, or an episode of its duel with `opponent`.
    fn new_pair(&self, net: &Net, opponent: Option<&Net>, rng: &mut Rng) -> Pair<P::Episode> {
        let mut nets = [net.clone(), opponent.unwrap_or(net).clone()];
        let seed = opponent.is_none().then(|| rng.next_u32());
        if let Some(seed) = seed {
            self.noise.add(nets[0].weights_mut(), seed, 1.0);
            self.noise.add(nets[1].weights_mut(), seed, -1.0);
        }
        let episode = self.problem.begin(rng);
        Pair { seed, nets, episodes: [episode.clone(), episode], playing: 0 }
    }

    /// How much better a pair's first episode went. Energy is compared over the requests that both placed.
    fn advantage(&self, pair: &Pair<P::Episode>) -> f32 {
        let [first, second] = pair.episodes.each_ref().map(|episode| self.problem.joules(episode));
        let gap = |a: f64, b: f64| if a == b { 0.0 } else { (2.0 * (a - b) / (a + b)).clamp(-MAX_GAP, MAX_GAP) };
        let last_shared = first.len().min(second.len()) - 1;

        (gap(first.len() as f64, second.len() as f64)
            - self.settings.energy_weight * gap(first[last_shared], second[last_shared])) as f32
    }
}

/// One episode, played by each of two networks in turn.
#[derive(Serialize, Deserialize)]
struct Pair<E> {
    /// Of the move that was added to the first network and taken from the second. A duel has none.
    seed: Option<u32>,
    nets: [Net; 2],
    episodes: [E; 2],
    playing: usize,
}

/// Ends a delta, which has that many trials and then the gains in a duel's episodes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct TrialCount(u64);

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Master {
    net: Net,
    strategy: Strategy,
    duels: Duels,
}

impl Master {
    pub(crate) fn before_duels(net: Net, strategy: Strategy) -> Self {
        Self { net, strategy, duels: Duels::default() }
    }
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Worker<E> {
    rng: Rng,
    net: Net,
    /// Set while a duel is under way.
    opponent: Option<Net>,
    pair: Option<Pair<E>>,
    #[serde(skip)]
    trials: Vec<Trial>,
    #[serde(skip)]
    gains: Vec<f32>,
    #[serde(skip)]
    scores: Scores,
}

impl<E> Worker<E> {
    pub(crate) fn between_pairs(net: Net, rng: Rng) -> Self {
        Self { rng, net, opponent: None, pair: None, trials: Vec::new(), gains: Vec::new(), scores: Scores::default() }
    }
}

impl<P: Placing> Learner for Evolution<'_, P> {
    type Master = Master;
    type Worker = Worker<P::Episode>;

    fn master(&self) -> Master {
        let strategy = Strategy::new(self.initial.weights().len());
        Master::before_duels(self.initial.clone(), strategy)
    }

    fn worker(&self, _index: usize, rng: Rng) -> Self::Worker {
        Worker::between_pairs(self.initial.clone(), rng)
    }

    fn learn(&self, worker: &mut Self::Worker, quota: Work) -> Result<Work> {
        let Worker { rng, net, opponent, pair: under_way, trials, gains, scores } = worker;
        let mut done = Work::default();
        self.settings.instructions.run(
            #[inline(always)]
            || {
                while !done.reaches(quota) {
                    let pair = under_way.get_or_insert_with(|| self.new_pair(net, opponent.as_ref(), rng));
                    let (player, episode) = (&pair.nets[pair.playing], &mut pair.episodes[pair.playing]);
                    while let Some(view) = self.problem.view(episode) {
                        let node = scores.best(&view, player);
                        self.problem.place(episode, node);
                        done.steps += 1;
                        if done.steps == quota.steps {
                            return;
                        }
                    }
                    scores.discard();
                    done.episodes += 1;
                    pair.playing += 1;
                    if pair.playing == pair.nets.len() {
                        let advantage = self.advantage(pair);
                        match pair.seed {
                            Some(seed) => trials.push(Trial { seed, advantage }),
                            None => gains.push(advantage),
                        }
                        *under_way = None;
                    }
                }
            },
        );
        Ok(done)
    }

    fn delta(&self, worker: &mut Self::Worker, delta: &mut Vec<u8>) {
        wire::put_all(delta, &worker.trials);
        wire::put_all(delta, &worker.gains);
        wire::put(delta, TrialCount(worker.trials.len() as u64));
        worker.trials.clear();
        worker.gains.clear();
    }

    fn merge(&self, master: &mut Master, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        let Master { net, strategy, duels } = master;
        let mut trials = Vec::new();
        let mut gains = Vec::new();
        for delta in deltas {
            let (records, TrialCount(count)) = wire::split_last(delta);
            let (own_trials, own_gains) = records.split_at(count as usize * size_of::<Trial>());
            trials.extend(wire::records::<Trial>(own_trials));
            gains.extend(wire::records::<f32>(own_gains));
        }
        // The network stands still during a duel, so the few trials that end meanwhile are dropped.
        if duels.opponent().is_some() {
            duels.after_round(gains.into_iter(), net);
        } else if !trials.is_empty() {
            let step_size = StepSize { alpha: self.settings.alpha, halves_after: ANNEAL_GENERATIONS };
            strategy.step(net.weights_mut(), &self.noise, &trials, step_size)?;
            duels.after_generation(strategy.generations(), net);
        }
        wire::put_all(update, net.weights());
        wire::put_all(update, duels.opponent().map_or(&[], Net::weights));
        Ok(if duels.has_converged() { Verdict::Converged } else { Verdict::Learning })
    }

    fn apply(&self, worker: &mut Self::Worker, update: &[u8]) {
        let (own, opponents) = update.split_at(size_of_val(worker.net.weights()));
        worker.net.set_weights(own);
        worker.opponent = (!opponents.is_empty()).then(|| {
            let mut opponent = worker.net.clone();
            opponent.set_weights(opponents);
            opponent
        });
    }

    fn weights(&self, master: &Master, _private: &[&[u8]]) -> Weights {
        master.net.to_weights()
    }
}
