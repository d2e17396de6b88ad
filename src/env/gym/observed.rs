//! Training and evaluation episodes.

use std::ops::Range;

use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use super::Gym;
use super::child::{Child, Manner, Order, Outcome};
use super::pool::{Pool, is_last};
use crate::Result;
use crate::engine::{Rng, Work, stream};
use crate::env::batched::next_lanes;
use crate::env::{ActionSpace, Actor, Batched, Sight, Step};

/// One evaluation episode.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Played {
    /// The sum of its rewards.
    pub total: f64,
    /// Its steps.
    pub length: u64,
    /// Whether a time limit ended it.
    pub is_cut_off: bool,
}

/// A [`Gym`] as one kind of learner sees it.
#[derive(Clone, Copy)]
pub struct Observed<'g> {
    /// The environment.
    pub gym: &'g Gym,
    /// Whether an observation is the one number of its state, for a table, or a vector.
    pub is_numbered: bool,
    /// Episodes in flight in each child.
    pub lanes: usize,
}

impl Observed<'_> {
    /// With this many workers sharing the lanes, if the environment lets their number be chosen.
    pub fn shared_by(self, workers: usize) -> Self {
        Self { lanes: self.gym.traits.fixed_lanes.unwrap_or(self.lanes.div_ceil(workers)), ..self }
    }

    fn manner(&self, is_evaluation: bool) -> Manner {
        Manner { is_numbered: self.is_numbered, is_evaluation, step_cap: self.gym.setup.step_cap }
    }

    fn start(&self, streams: impl Iterator<Item = Rng>) -> Outcome<Pool> {
        let seeds: Vec<i64> = streams.map(|mut stream| self.gym.seed_from(&mut stream)).collect();
        Pool::reset(self.gym.fresh_child()?, self.manner(false), &seeds, &self.gym.spaces)
    }

    /// Plays these evaluation episodes, each from a seed of its own. `choose` also gets the episode's random stream,
    /// and appends an action. What an episode gives does not depend on the others in the range, or on what the child
    /// has played before. Gives `None` if `may_go_on`, which is told the steps so far, says no.
    pub fn evaluate(
        &self,
        episodes: Range<u64>,
        seed: u64,
        mut choose: impl FnMut(&Sight, &mut Rng, &mut Vec<f32>),
        may_go_on: impl Fn(u64) -> bool,
    ) -> Result<Option<Vec<Played>>> {
        let mut play = || {
            let mut child = self.gym.evaluating_child()?;
            // Episodes that are in flight together would take each other's numbers from a global generator. Whether
            // the environment uses one may only show on the way, and then the episodes are played again, in turn.
            loop {
                // A vector environment of a fixed size would be made whole for each lane.
                let is_serial = self.gym.traits.fixed_lanes.is_some() || child.has_drawn_globally()?;
                let lanes = if is_serial { 1 } else { self.lanes };
                let played;
                (child, played) = self.play_episodes(child, lanes, episodes.clone(), seed, &mut choose, &may_go_on)?;
                if lanes == 1 || played.is_none() || !child.has_drawn_globally()? {
                    self.gym.idle().push(child);
                    return Ok(played);
                }
            }
        };
        play().map_err(|cause| self.gym.failure(cause))
    }

    fn play_episodes(
        &self,
        child: Child,
        lanes: usize,
        episodes: Range<u64>,
        seed: u64,
        choose: &mut impl FnMut(&Sight, &mut Rng, &mut Vec<f32>),
        may_go_on: impl Fn(u64) -> bool,
    ) -> Outcome<(Child, Option<Vec<Played>>)> {
        let mut rngs: Vec<Rng> = episodes.map(|index| stream(seed, "evaluation", index)).collect();
        let seeds: Vec<i64> = rngs.iter_mut().map(|rng| self.gym.seed_from(rng)).collect();
        let lanes = lanes.min(seeds.len());
        let mut played = vec![Played::default(); seeds.len()];
        let mut pool = Pool::reset(child, self.manner(true), &seeds[..lanes], &self.gym.spaces)?;
        let mut episode_of = Vec::from_iter(0..lanes);
        let mut steps = 0;
        loop {
            let under_way = episode_of.iter().enumerate().filter(|(_, episode)| **episode < seeds.len());
            match under_way.clone().count() as u64 {
                0 => return Ok((pool.child, Some(played))),
                count => steps += count,
            }
            if !may_go_on(steps) {
                return Ok((pool.child, None));
            }
            pool.send(|sights, orders, actions| {
                for (lane, &episode) in under_way {
                    choose(&sights[lane], &mut rngs[episode], actions);
                    orders.push(Order::new(lane, seeds.get(episode + lanes).copied()));
                }
            })?;
            while !pool.is_idle() {
                pool.take_step(&self.gym.spaces, |lane, &Step { transition, .. }| {
                    let episode = &mut played[episode_of[lane]];
                    episode.total += f64::from(transition.reward);
                    episode.length += 1;
                    episode.is_cut_off = transition.is_cut_off;
                    episode_of[lane] += if is_last(transition) { lanes } else { 0 };
                })?;
            }
        }
    }

    /// Unless a step is under way, sends the next one, for as many lanes as are sure to fit what is `left` of a quota.
    fn send_step<'l>(
        &self,
        Lanes { pool, turn }: &'l mut Lanes,
        actor: &mut impl Actor,
        left: Work,
        rng: &mut Rng,
    ) -> Outcome<&'l mut Pool> {
        let pool = match pool {
            Some(pool) => pool,
            none => {
                actor.restart();
                *turn %= self.lanes;
                none.insert(self.start((0..self.lanes).map(|_| rng.fork()))?)
            }
        };
        if pool.is_idle() {
            // A vector environment steps all its lanes. What does not fit the quota waits in the pool.
            let acting = if self.gym.traits.is_vector { 0..self.lanes } else { next_lanes(*turn, self.lanes, left) };
            *turn = acting.end % self.lanes;
            pool.send(|sights, orders, actions| {
                actor.act_together(acting.start, &sights[acting.clone()], actions, rng);
                orders.extend(acting.map(|lane| Order::new(lane, None)));
            })?;
        }
        Ok(pool)
    }
}

/// Python's objects cannot be saved, so a checkpoint holds only whose turn it is.
#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Lanes {
    #[serde(skip)]
    pool: Option<Pool>,
    turn: usize,
}

impl Batched for Observed<'_> {
    type Lanes = Lanes;

    fn sizes(&self) -> (usize, usize) {
        (if self.is_numbered { 1 } else { self.gym.spaces.inputs }, self.gym.spaces.actions.options())
    }

    fn actions(&self) -> ActionSpace {
        self.gym.spaces.actions.clone()
    }

    fn lanes(&self) -> usize {
        self.lanes
    }

    fn open(&self, rng: &mut Rng) -> Lanes {
        self.open_with((0..self.lanes).map(|_| rng.fork()).collect(), rng)
    }

    /// A child that fails to start is started again by the first round, which can report it.
    fn open_with(&self, streams: Vec<Rng>, _rng: &mut Rng) -> Lanes {
        Lanes { pool: self.start(streams.into_iter()).ok(), turn: 0 }
    }

    fn play(&self, lanes: &mut Lanes, actor: &mut impl Actor, quota: Work, rng: &mut Rng) -> Result<Work> {
        let failure = |cause| self.gym.failure(cause);
        let mut done = Work::default();
        while !done.reaches(quota) {
            let pool = self.send_step(lanes, actor, quota.after(done), rng).map_err(failure)?;
            let observe = |lane, step: &Step| {
                actor.observe(lane, step, rng);
                done = done.plus(Work { steps: 1, episodes: is_last(step.transition).into() });
            };
            pool.take_step(&self.gym.spaces, observe).map_err(failure)?;
        }
        Ok(done)
    }

    fn steps_meanwhile(&self) -> bool {
        true
    }

    fn begin_play(&self, lanes: &mut Lanes, actor: &mut impl Actor, quota: Work, rng: &mut Rng) -> Result<()> {
        if !Work::default().reaches(quota) {
            self.send_step(lanes, actor, quota, rng).map_err(|cause| self.gym.failure(cause))?;
        }
        Ok(())
    }
}
