//! Environments in Rust with any kind of action, and several episodes of one in flight.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::batched::next_lanes;
use super::{ActionSpace, Actor, Batched, Sight, Spaces, Step, Transition};
use crate::Result;
use crate::engine::{Rng, Work};

/// Like an [`Mdp`](super::Mdp), but an action is a row of numbers from any [`ActionSpace`].
///
/// A [`Sight`] comes with every option legal, so only an environment that forbids some need touch its mask.
pub trait Environment: Sync {
    /// One episode in progress.
    type Episode: Serialize + DeserializeOwned + Send;

    /// What it gives and takes.
    fn spaces(&self) -> Spaces;

    /// Draws an episode, and fills `sight` with its first state.
    fn begin(&self, rng: &mut Rng, sight: &mut Sight) -> Self::Episode;

    /// Takes a legal action, and fills `sight` with the next state unless the episode has ended.
    fn step(&self, episode: &mut Self::Episode, action: &[f32], rng: &mut Rng, sight: &mut Sight) -> Transition;
}

/// An [`Environment`] as the learners take it.
pub struct Vectorised<E> {
    /// The environment.
    pub environment: E,
    /// Episodes in flight in each worker, for all of which a network acts in one batch. At least 1.
    pub lanes: usize,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Lanes<Episode> {
    episodes: Vec<(Episode, Rng)>,
    sights: Vec<Sight>,
    turn: usize,
}

impl<E: Environment> Batched for Vectorised<E> {
    type Lanes = Lanes<E::Episode>;

    fn sizes(&self) -> (usize, usize) {
        let Spaces { inputs, actions } = self.environment.spaces();
        (inputs, actions.options())
    }

    fn actions(&self) -> ActionSpace {
        self.environment.spaces().actions
    }

    fn lanes(&self) -> usize {
        self.lanes
    }

    fn open(&self, rng: &mut Rng) -> Self::Lanes {
        self.open_with((0..self.lanes).map(|_| rand::SeedableRng::fork(rng)).collect(), rng)
    }

    fn open_with(&self, streams: Vec<Rng>, _rng: &mut Rng) -> Self::Lanes {
        let (inputs, options) = self.sizes();
        let mut sights = vec![Sight { observation: vec![0.0; inputs], legal: vec![true; options] }; self.lanes];
        let begin = |(mut rng, sight): (Rng, &mut Sight)| (self.environment.begin(&mut rng, sight), rng);
        Lanes { episodes: streams.into_iter().zip(&mut sights).map(begin).collect(), sights, turn: 0 }
    }

    fn play(&self, lanes: &mut Self::Lanes, actor: &mut impl Actor, quota: Work, rng: &mut Rng) -> Result<Work> {
        let Lanes { episodes, sights, turn } = lanes;
        let width = self.actions().width();
        let mut done = Work::default();
        let mut actions = Vec::new();
        let mut next = sights[0].clone();
        while !done.reaches(quota) {
            let acting = next_lanes(*turn, self.lanes, quota.after(done));
            *turn = acting.end % self.lanes;
            actions.clear();
            actor.act_together(acting.start, &sights[acting.clone()], &mut actions, rng);
            for (lane, action) in acting.zip(actions.chunks_exact(width)) {
                let (episode, own_rng) = &mut episodes[lane];
                next.legal.fill(true);
                let transition = self.environment.step(episode, action, own_rng, &mut next);
                let to = if transition.has_ended { &sights[lane] } else { &next };
                actor.observe(lane, &Step { from: &sights[lane], action: action[0] as usize, transition, to }, rng);
                done.steps += 1;
                if transition.has_ended || transition.is_cut_off {
                    next.legal.fill(true);
                    *episode = self.environment.begin(own_rng, &mut next);
                    done.episodes += 1;
                }
                std::mem::swap(&mut sights[lane], &mut next);
            }
        }
        Ok(done)
    }
}
