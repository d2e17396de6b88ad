//! Gymnasium environments with discrete actions, stepped in batches by a Python child for each worker.

mod child;
mod process;
mod scaling;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rand::Rng as _;
use serde::{Deserialize, Serialize};

use super::{Actor, Batched, Sight, Step};
use crate::engine::{Rng, Work, stream};
use crate::{Error, Result};
use child::{Answer, Child, Manner, Order};
use process::Closing;
pub use scaling::Scaling;

/// Which environment, and how to run it.
#[derive(Debug, Clone)]
pub struct Setup {
    /// As `gymnasium.make` takes it. `module:Name-v0` imports the module first.
    pub id: String,
    /// A JSON object of keyword arguments for `gymnasium.make`.
    pub arguments: String,
    /// The keys of the parts of a `Dict` or `Tuple` observation to use. None means all.
    pub observed: Vec<String>,
    /// The interpreter.
    pub python: PathBuf,
    /// Episodes in flight in each child.
    pub lanes: usize,
    /// An environment without a time limit is cut off after this many steps.
    pub step_cap: u64,
    /// The seeds that `reset` gets are below 2 to this power, which is from 1 to 63.
    pub seed_bits: u32,
    /// How long a child may take to start, to step its lanes, or to close them.
    pub timeout: Duration,
}

/// What an environment takes and gives.
#[derive(Debug, Clone, Deserialize)]
pub struct Spaces {
    /// The number of observations, if they can be counted.
    pub states: Option<u64>,
    /// The parts of a counted observation, highest digit first: a JSON pointer, the first value and the count.
    pub digits: Vec<(String, i64, u64)>,
    /// The name and the length of each part of an observation as a vector.
    pub parts: Vec<(String, usize)>,
    /// The length of an observation as a vector.
    pub inputs: usize,
    /// The number of actions.
    pub actions: usize,
    /// What the environment calls action 0.
    pub first_action: i64,
    /// The observation space in Gymnasium's words.
    pub space: String,
}

impl Spaces {
    /// The state of an observation in the form that the environment gives it.
    pub fn state_of(&self, observation: &serde_json::Value) -> Option<u64> {
        self.digits.iter().try_fold(0, |state, (pointer, first, count)| {
            let value = observation.pointer(pointer)?;
            let whole = value.as_i64().or(value.as_bool().map(i64::from))?;
            u64::try_from(whole.checked_sub(*first)?)
                .ok()
                .filter(|digit| digit < count)
                .map(|digit| state * count + digit)
        })
    }

    /// Where an entry of the vector is in the observation.
    fn name_of(&self, mut input: usize) -> String {
        for (name, length) in &self.parts {
            if input < *length {
                return format!("entry {input} of the {name}");
            }
            input -= length;
        }
        "the observation".to_owned()
    }
}

/// What a few random episodes showed.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Trial {
    /// Whether the same seed and actions gave the same observations and rewards twice.
    pub keeps_to_its_seed: bool,
    /// Whether it ends its episodes on time by itself, later than the step cap and without a `TimeLimit` wrapper.
    pub has_own_limit: bool,
}

/// A Gymnasium environment. Dropping it waits until every instance has been closed.
pub struct Gym {
    setup: Setup,
    spaces: Spaces,
    /// Children that have made no step yet.
    fresh: Mutex<Vec<Child>>,
    /// Children that evaluate, kept from one evaluation to the next.
    idle: Mutex<Vec<Child>>,
    closing: Arc<Closing>,
}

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
    /// Applied to each vector.
    pub scaling: Option<&'g Scaling>,
}

impl Gym {
    /// Starts a child, and asks it for the spaces. With a second core, another starts beside it.
    pub fn new(setup: Setup) -> Result<Self> {
        let closing = Arc::default();
        let start = || Child::start(&setup, &closing);
        let (first, second) = std::thread::scope(|scope| {
            let second = (rayon::current_num_threads() > 1).then(|| scope.spawn(|| start().ok()));
            (start(), second.and_then(|second| second.join().ok()?))
        });
        let (child, spaces) = first.map_err(|cause| Error::Input(format!("{}: {cause}", setup.id)))?;
        let fresh = Mutex::new([child].into_iter().chain(second.map(|(child, _)| child)).collect());
        Ok(Self { setup, spaces, fresh, idle: Mutex::default(), closing })
    }

    /// Plays a few episodes at random, the same ones every time.
    pub fn hold_trial(&self) -> Result<Trial> {
        let hold = || {
            let mut child = self.evaluating_child()?;
            let trial = child.hold_trial(self.setup.step_cap)?;
            self.idle().push(child);
            Ok(trial)
        };
        hold().map_err(|cause| self.failure(cause))
    }

    /// Leaves it to the environment to end its episodes.
    pub fn lift_step_cap(&mut self) {
        self.setup.step_cap = u64::MAX;
    }

    fn fresh_child(&self) -> std::result::Result<Child, String> {
        let waiting = self.fresh.lock().expect("nothing panics under the lock").pop();
        waiting.map_or_else(|| Child::start(&self.setup, &self.closing).map(|(child, _)| child), Ok)
    }

    fn evaluating_child(&self) -> std::result::Result<Child, String> {
        let waiting = self.idle().pop();
        waiting.map_or_else(|| self.fresh_child(), Ok)
    }

    fn seed_from(&self, rng: &mut Rng) -> i64 {
        (rng.next_u64() >> (64 - self.setup.seed_bits)) as i64
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Child>> {
        self.idle.lock().expect("nothing panics under the lock")
    }

    /// What the environment takes and gives.
    pub fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    fn failure(&self, cause: String) -> Error {
        Error::Failed(format!("{}: {cause}", self.setup.id))
    }
}

/// A child with an episode under way in each lane.
struct Pool {
    child: Child,
    manner: Manner,
    sights: Vec<Sight>,
}

impl Observed<'_> {
    fn look(&self, answer: &mut Answer, sight: &mut Sight) -> std::result::Result<(), String> {
        answer.sight(sight).map(|()| self.scaling.iter().for_each(|scaling| scaling.apply(&mut sight.observation)))
    }

    fn manner(&self, is_evaluation: bool) -> Manner {
        Manner { is_numbered: self.is_numbered, is_evaluation, step_cap: self.gym.setup.step_cap }
    }

    fn reset(
        &self,
        mut child: Child,
        manner: Manner,
        seeds: impl Iterator<Item = i64>,
    ) -> std::result::Result<Pool, String> {
        let orders: Vec<Order> =
            (0..).zip(seeds).map(|(lane, seed)| Order { lane, action: Order::RESET, seed }).collect();
        let (mut answer, mut sights) =
            (child.ask(&orders, manner, &self.gym.spaces)?, vec![Sight::default(); orders.len()]);
        sights.iter_mut().try_for_each(|sight| self.look(&mut answer, sight))?;
        answer.finish()?;
        Ok(Pool { child, manner, sights })
    }

    /// Carries out `orders`, and hands `visit` each lane with its step.
    fn step(
        &self,
        pool: &mut Pool,
        orders: &[Order],
        mut visit: impl FnMut(usize, &Step),
    ) -> std::result::Result<(), String> {
        let (mut answer, mut next) = (pool.child.ask(orders, pool.manner, &self.gym.spaces)?, Sight::default());
        for order in orders {
            let (transition, sight) = (answer.transition()?, &mut pool.sights[order.lane as usize]);
            self.look(&mut answer, &mut next)?;
            visit(order.lane as usize, &Step { from: sight, action: order.action as usize, transition, to: &next });
            if transition.has_ended || transition.is_cut_off {
                self.look(&mut answer, &mut next)?;
            }
            std::mem::swap(sight, &mut next);
        }
        answer.finish()
    }

    fn start(&self, rng: &mut Rng) -> std::result::Result<Pool, String> {
        self.reset(self.gym.fresh_child()?, self.manner(false), (0..self.lanes()).map(|_| self.gym.seed_from(rng)))
    }

    /// Plays these evaluation episodes, each from a seed of its own. `choose` also gets the episode's random stream.
    /// What an episode gives does not depend on the others in the range, or on what the child has played before.
    /// Gives `None` if `may_go_on`, which is told the steps so far, says no.
    pub fn evaluate(
        &self,
        episodes: Range<u64>,
        seed: u64,
        mut choose: impl FnMut(&Sight, &mut Rng) -> usize,
        may_go_on: impl Fn(u64) -> bool,
    ) -> Result<Option<Vec<Played>>> {
        let mut play = || {
            let mut child = self.gym.evaluating_child()?;
            // Episodes that are in flight together would take each other's numbers from a global generator. Whether
            // the environment uses one may only show on the way, and then the episodes are played again, in turn.
            loop {
                let lanes = if child.has_drawn_globally()? { 1 } else { self.lanes() };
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
        choose: &mut impl FnMut(&Sight, &mut Rng) -> usize,
        may_go_on: impl Fn(u64) -> bool,
    ) -> std::result::Result<(Child, Option<Vec<Played>>), String> {
        let mut rngs: Vec<Rng> = episodes.map(|index| stream(seed, "evaluation", index)).collect();
        let seeds: Vec<i64> = rngs.iter_mut().map(|rng| self.gym.seed_from(rng)).collect();
        let lanes = lanes.min(seeds.len());
        let mut played = vec![Played::default(); seeds.len()];
        let mut pool = self.reset(child, self.manner(true), seeds[..lanes].iter().copied())?;
        let mut episode_of = Vec::from_iter(0..lanes);
        let mut steps = 0;
        loop {
            let order = |(lane, &episode): (usize, &usize)| {
                let action = choose(&pool.sights[lane], rngs.get_mut(episode)?) as i32;
                Some(Order { lane: lane as u32, action, seed: seeds.get(episode + lanes).copied().unwrap_or(-1) })
            };
            let orders: Vec<Order> = episode_of.iter().enumerate().filter_map(order).collect();
            if orders.is_empty() {
                return Ok((pool.child, Some(played)));
            }
            steps += orders.len() as u64;
            if !may_go_on(steps) {
                return Ok((pool.child, None));
            }
            self.step(&mut pool, &orders, |lane, Step { transition, .. }| {
                let episode = &mut played[episode_of[lane]];
                episode.total += f64::from(transition.reward);
                episode.length += 1;
                episode.is_cut_off = transition.is_cut_off;
                episode_of[lane] += if transition.has_ended || transition.is_cut_off { lanes } else { 0 };
            })?;
        }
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
        (if self.is_numbered { 1 } else { self.gym.spaces.inputs }, self.gym.spaces.actions)
    }

    fn lanes(&self) -> usize {
        self.gym.setup.lanes
    }

    /// A child that fails to start is started again by the first round, which can report it.
    fn open(&self, rng: &mut Rng) -> Lanes {
        Lanes { pool: self.start(rng).ok(), turn: 0 }
    }

    fn play(&self, lanes: &mut Lanes, actor: &mut impl Actor, quota: Work, rng: &mut Rng) -> Result<Work> {
        let (mut done, failure) = (Work::default(), |cause| self.gym.failure(cause));
        let pool = match &mut lanes.pool {
            Some(pool) => pool,
            none => {
                actor.restart();
                none.insert(self.start(rng).map_err(failure)?)
            }
        };
        while !done.reaches(quota) {
            // Any step may end an episode, so this many cannot overshoot the quota.
            let left = quota.after(done);
            let count = left.steps.min(left.episodes).min(self.lanes() as u64) as usize;
            let order = |lane: usize| Order {
                lane: lane as u32,
                action: actor.act(lane, &pool.sights[lane], None, rng) as i32,
                seed: -1,
            };
            let orders: Vec<Order> =
                (lanes.turn..lanes.turn + count).map(|turn| turn % self.lanes()).map(order).collect();
            let visit = |lane, step: &Step| {
                actor.observe(lane, step, rng);
                done.episodes += u64::from(step.transition.has_ended || step.transition.is_cut_off);
            };
            self.step(pool, &orders, visit).map_err(failure)?;
            (done.steps, lanes.turn) = (done.steps + count as u64, (lanes.turn + count) % self.lanes());
        }
        Ok(done)
    }
}
