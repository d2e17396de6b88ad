//! The evolution strategy: workers try pairs of opposite changes, and the master follows the better.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::scorer::{INPUTS, Scores, WATTS};
use crate::Result;
use crate::engine::wire::{self, packed};
use crate::engine::{Learner, Rng, Verdict, Weights, Work, stream};
use crate::env::vms::Placing;
use crate::learn::Instructions;
use crate::learn::adam::Adam;
use crate::learn::net::{MAX_HIDDEN, Net};
use crate::learn::td::diverged;

/// Surviving one burst can multiply an episode's length. A pair counts for at most this relative gap.
const MAX_GAP: f64 = 0.1;
/// The step size has halved after this many rounds.
const ANNEAL_ROUNDS: f32 = 200.0;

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
}

impl<'p, P: Placing> Evolution<'p, P> {
    /// `seed` draws the first weights.
    pub fn new(problem: &'p P, settings: Settings, seed: u64) -> Self {
        let mut initial = Net::new(INPUTS, MAX_HIDDEN, 1, &mut stream(seed, "network", 0));
        initial.rows_mut()[WATTS].fill(0.0);
        Self { problem, settings, initial }
    }

    fn new_pair(&self, net: &Net, rng: &mut Rng) -> Pair<P::Episode> {
        let mut change = net.rows().to_vec();
        for (row, change) in change.iter_mut().enumerate() {
            // Where energy does not count, watts would only serve to tell this cluster's hosts apart.
            // The last place of a row is for the output's bias, which cannot change a choice.
            let noise = if row == WATTS && self.settings.energy_weight == 0.0 { 0.0 } else { self.settings.noise };
            *change = std::array::from_fn(|unit| {
                if unit == MAX_HIDDEN {
                    0.0
                } else if rng.random() {
                    noise
                } else {
                    -noise
                }
            });
        }
        let change = change.into_flattened();
        let (episode, mut net) = (self.problem.begin(rng), net.clone());
        net.weights_mut().iter_mut().zip(&change).for_each(|(weight, change)| *weight += change);
        Pair { change, net, other: episode.clone(), episode, is_second: false }
    }

    /// How much better a pair's first episode went. Energy is compared over the requests that both placed.
    fn advantage(&self, pair: &Pair<P::Episode>) -> f32 {
        let [first, second] = [&pair.other, &pair.episode].map(|episode| self.problem.joules(episode));
        let gap = |a: f64, b: f64| if a == b { 0.0 } else { (2.0 * (a - b) / (a + b)).clamp(-MAX_GAP, MAX_GAP) };
        let last_shared = first.len().min(second.len()) - 1;

        (gap(first.len() as f64, second.len() as f64)
            - self.settings.energy_weight * gap(first[last_shared], second[last_shared])) as f32
    }
}

/// One episode, played first with `change` added to the weights and then with it taken away.
#[derive(Serialize, Deserialize)]
struct Pair<E> {
    #[serde(with = "packed")]
    change: Vec<f32>,
    net: Net,
    episode: E,
    other: E,
    is_second: bool,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Master {
    net: Net,
    adam: Adam,
    updates: u32,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Worker<E> {
    rng: Rng,
    net: Net,
    pair: Pair<E>,
    /// Of the loss, summed over this round's pairs. Empty until one has ended.
    #[serde(skip)]
    gradient: Vec<f32>,
    #[serde(skip)]
    scores: Scores,
}

impl<P: Placing> Learner for Evolution<'_, P> {
    type Master = Master;
    type Worker = Worker<P::Episode>;

    fn master(&self) -> Master {
        Master { net: self.initial.clone(), adam: Adam::new(self.initial.weights().len()), updates: 0 }
    }

    fn worker(&self, _index: usize, mut rng: Rng) -> Self::Worker {
        Worker {
            pair: self.new_pair(&self.initial, &mut rng),

            rng,
            net: self.initial.clone(),
            gradient: Vec::new(),
            scores: Scores::default(),
        }
    }

    fn learn(&self, worker: &mut Self::Worker, quota: Work) -> Result<Work> {
        let (Worker { rng, net, pair, gradient, scores }, mut done) = (worker, Work::default());
        self.settings.instructions.run(
            #[inline(always)]
            || {
                while !done.reaches(quota) {
                    if let Some(view) = self.problem.view(&pair.episode) {
                        let node = scores.best(&view, &pair.net);
                        self.problem.place(&mut pair.episode, node);

                        done.steps += 1;
                        continue;
                    }
                    if std::mem::replace(&mut pair.is_second, true) {
                        let advantage = self.advantage(pair);
                        gradient.resize(pair.change.len(), 0.0);
                        gradient.iter_mut().zip(&pair.change).for_each(|(slope, change)| *slope -= advantage * change);
                        *pair = self.new_pair(net, rng);
                    } else {
                        std::mem::swap(&mut pair.episode, &mut pair.other);
                        pair.net
                            .weights_mut()
                            .iter_mut()
                            .zip(&pair.change)
                            .for_each(|(weight, change)| *weight -= 2.0 * change);
                    }
                    scores.discard();
                    done.episodes += 1;
                }
            },
        );
        Ok(done)
    }

    fn delta(&self, worker: &mut Self::Worker, delta: &mut Vec<u8>) {
        wire::put_all(delta, &worker.gradient);
        worker.gradient.clear();
    }

    fn merge(&self, master: &mut Master, deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        if deltas.iter().all(|delta| delta.is_empty()) {
            return Ok(Verdict::Learning);
        }
        let (mut gradient, mut net) = (vec![0.0; master.net.weights().len()], master.net.clone());
        for delta in deltas {
            gradient.iter_mut().zip(wire::records::<f32>(delta)).for_each(|(sum, slope)| *sum += slope);
        }
        master.adam.descend(
            net.weights_mut(),
            &gradient,
            self.settings.alpha / (1.0 + master.updates as f32 / ANNEAL_ROUNDS),
        );
        if !net.weights().iter().all(|weight| weight.abs() < crate::learn::average::MAX_WEIGHT) {
            return Err(diverged(self.settings.alpha));
        }
        wire::put_all(update, net.weights());
        (master.net, master.updates) = (net, master.updates + 1);
        Ok(Verdict::Learning)
    }

    fn apply(&self, worker: &mut Self::Worker, update: &[u8]) {
        worker.net.weights_mut().iter_mut().zip(wire::records(update)).for_each(|(weight, merged)| *weight = merged);
    }

    fn weights(&self, master: &Master, _private: &[&[u8]]) -> Weights {
        master.net.to_weights()
    }
}
