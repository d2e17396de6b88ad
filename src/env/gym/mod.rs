//! Gymnasium environments with discrete actions, stepped in batches by a Python child for each worker.

mod child;
mod scaling;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rand::Rng as _;
use serde::{Deserialize, Serialize};

use super::{Actor, Batched, Sight, Step};
use crate::engine::{Rng, Work, stream};
use crate::{Error, Result};
use child::{Answer, Child, Order};
pub use scaling::Scaling;

/// Which environment, and how to run it.
#[derive(Debug, Clone)]
pub struct Setup {
    /// As `gymnasium.make` takes it. `module:Name-v0` imports the module first.
    pub id: String,
    /// A JSON object of keyword arguments for `gymnasium.make`.
    pub arguments: String,
    /// The interpreter.
    pub python: PathBuf,
    /// Episodes in flight in each child.
    pub lanes: usize,
    /// An environment without a time limit is cut off after this many steps.
    pub step_cap: u64,
    /// How long a child may take to start, or to step its lanes.
    pub timeout: Duration,
}

/// What an environment takes and gives.
#[derive(Debug, Clone, Deserialize)]
pub struct Spaces {
    /// The number of observations, if they can be counted.
    pub states: Option<u64>,
    /// The parts of a counted observation, highest digit first: a JSON pointer, the first value and the count.
    pub digits: Vec<(String, i64, u64)>,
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
}

/// A Gymnasium environment.
pub struct Gym {
    setup: Setup,
    spaces: Spaces,
    /// Children that have made no step yet.
    fresh: Mutex<Vec<Child>>,
    /// Children that evaluate, kept from one evaluation to the next.
    idle: Mutex<Vec<Child>>,
}

/// One evaluation episode.
#[derive(Debug, Clone, Copy, Default)]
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
        let (first, second) = std::thread::scope(|scope| {
            let second = (rayon::current_num_threads() > 1).then(|| scope.spawn(|| Child::start(&setup).ok()));
            (Child::start(&setup), second.and_then(|second| second.join().ok()?))
        });
        let (child, spaces) = first.map_err(|cause| Error::Input(format!("{}: {cause}", setup.id)))?;
        let fresh = Mutex::new([child].into_iter().chain(second.map(|(child, _)| child)).collect());
        Ok(Self { setup, spaces, fresh, idle: Mutex::default() })
    }

    fn fresh_child(&self) -> std::result::Result<Child, String> {
        let waiting = self.fresh.lock().expect("nothing panics under the lock").pop();
        waiting.map_or_else(|| Child::start(&self.setup).map(|(child, _)| child), Ok)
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

fn seed_from(rng: &mut Rng) -> i64 {
    (rng.next_u64() >> 1) as i64
}

/// A child with an episode under way in each lane.
struct Pool {
    child: Child,
    sights: Vec<Sight>,
}

impl Observed<'_> {
    fn look(&self, answer: &mut Answer, sight: &mut Sight) -> std::result::Result<(), String> {
        answer.sight(sight).map(|()| self.scaling.iter().for_each(|scaling| scaling.apply(&mut sight.observation)))
    }

    fn reset(&self, mut child: Child, seeds: impl Iterator<Item = i64>) -> std::result::Result<Pool, String> {
        let orders: Vec<Order> =
            (0..).zip(seeds).map(|(lane, seed)| Order { lane, action: Order::RESET, seed }).collect();
        let (mut answer, mut sights) =
            (child.ask(&orders, self.is_numbered, self.sizes())?, vec![Sight::default(); orders.len()]);
        sights.iter_mut().try_for_each(|sight| self.look(&mut answer, sight))?;
        answer.finish()?;
        Ok(Pool { child, sights })
    }

    /// Carries out `orders`, and hands `visit` each lane with its step.
    fn step(
        &self,
        pool: &mut Pool,
        orders: &[Order],
        mut visit: impl FnMut(usize, &Step),
    ) -> std::result::Result<(), String> {
        let (mut answer, mut next) = (pool.child.ask(orders, self.is_numbered, self.sizes())?, Sight::default());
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
        self.reset(self.gym.fresh_child()?, (0..self.lanes()).map(|_| seed_from(rng)))
    }

    /// Plays these evaluation episodes, each from a seed of its own. `choose` also gets the episode's random stream.
    pub fn evaluate(
        &self,
        episodes: Range<u64>,
        seed: u64,
        mut choose: impl FnMut(&Sight, &mut Rng) -> usize,
    ) -> Result<Vec<Played>> {
        let count = episodes.clone().count();
        let mut rngs: Vec<Rng> = episodes.map(|index| stream(seed, "evaluation", index)).collect();
        let seeds: Vec<i64> = rngs.iter_mut().map(seed_from).collect();
        let (lanes, mut played) = (self.lanes().min(count), vec![Played::default(); count]);
        let mut play = || {
            let child = self.gym.idle().pop();
            let child = child.map_or_else(|| self.gym.fresh_child(), Ok)?;
            let (mut pool, mut episode_of) =
                (self.reset(child, seeds[..lanes].iter().copied())?, Vec::from_iter(0..lanes));
            loop {
                let order = |(lane, &episode): (usize, &usize)| {
                    let action = choose(&pool.sights[lane], rngs.get_mut(episode)?) as i32;
                    Some(Order { lane: lane as u32, action, seed: seeds.get(episode + lanes).copied().unwrap_or(-1) })
                };
                let orders: Vec<Order> = episode_of.iter().enumerate().filter_map(order).collect();
                if orders.is_empty() {
                    self.gym.idle().push(pool.child);
                    return Ok(());
                }
                self.step(&mut pool, &orders, |lane, Step { transition, .. }| {
                    let Played { total, length, is_cut_off } = &mut played[episode_of[lane]];
                    (*total, *length, *is_cut_off) =
                        (*total + f64::from(transition.reward), *length + 1, transition.is_cut_off);
                    episode_of[lane] += if transition.has_ended || transition.is_cut_off { lanes } else { 0 };
                })?;
            }
        };
        play().map_err(|cause| self.gym.failure(cause))?;
        Ok(played)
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
