//! Environments that keep several episodes in flight, as network and table learners see them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{ActionSpace, Mdp, Sight, Transition};
use crate::Result;
use crate::engine::{Rng, Work};

/// One step, as a learner is told of it.
pub struct Step<'a> {
    /// The state in which it acted.
    pub from: &'a Sight,
    /// What it did, where that is one choice. Of any other action, its first number.
    pub action: usize,
    /// What came of that.
    pub transition: Transition,
    /// The next state. It has no meaning once the episode has ended.
    pub to: &'a Sight,
}

/// A learner at play. Lanes take their turns in order, and each action is observed before its lane acts again.
pub trait Actor {
    /// Chooses a legal action. `expert` is a good one by some rule of thumb, if there is one.
    fn act(&mut self, lane: usize, sight: &Sight, expert: Option<usize>, rng: &mut Rng) -> usize;
    /// Acts in the lanes from `first` on at once, which is faster for a network. Appends each one's action as a row
    /// of numbers, and so serves any [`ActionSpace`].
    fn act_together(&mut self, first: usize, sights: &[Sight], actions: &mut Vec<f32>, rng: &mut Rng) {
        actions.extend((first..).zip(sights).map(|(lane, sight)| self.act(lane, sight, None, rng) as f32));
    }
    /// Learns from the lane's last action.
    fn observe(&mut self, lane: usize, step: &Step, rng: &mut Rng);
    /// Every lane's episode is lost, and a new one begins.
    fn restart(&mut self);
}

/// An environment with one episode in each of its lanes. Every [`Mdp`] is one, with a single lane.
pub trait Batched: Sync {
    /// A worker's episodes in progress.
    type Lanes: Serialize + DeserializeOwned + Send;

    /// The length of an observation, and the number of actions.
    fn sizes(&self) -> (usize, usize);
    /// The actions. Any but one choice must be asked for with [`Actor::act_together`].
    fn actions(&self) -> ActionSpace {
        ActionSpace::Discrete(self.sizes().1)
    }
    /// The number of lanes.
    fn lanes(&self) -> usize;
    /// Starts a worker's episodes.
    fn open(&self, rng: &mut Rng) -> Self::Lanes;
    /// The same, with a random stream for each lane. If a lane draws from no other, its episodes are the same
    /// whichever worker has it.
    fn open_with(&self, _streams: Vec<Rng>, rng: &mut Rng) -> Self::Lanes {
        self.open(rng)
    }
    /// Lets `actor` play until `quota` is reached, and returns the work done.
    fn play(&self, lanes: &mut Self::Lanes, actor: &mut impl Actor, quota: Work, rng: &mut Rng) -> Result<Work>;
    /// Whether steps are made elsewhere, such as in another process, so that the caller can work meanwhile.
    fn steps_meanwhile(&self) -> bool {
        false
    }
    /// If so: sends off the first actions of the [`play`](Self::play) that is to follow with the same `quota`.
    fn begin_play(
        &self,
        _lanes: &mut Self::Lanes,
        _actor: &mut impl Actor,
        _quota: Work,
        _rng: &mut Rng,
    ) -> Result<()> {
        Ok(())
    }
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct OneLane<Episode> {
    episode: Episode,
    sight: Sight,
}

impl<M: Mdp> Batched for M {
    type Lanes = OneLane<M::Episode>;

    fn sizes(&self) -> (usize, usize) {
        self.shape()
    }

    fn lanes(&self) -> usize {
        1
    }

    fn open(&self, rng: &mut Rng) -> Self::Lanes {
        let mut sight = Sight::default();
        OneLane { episode: self.begin(rng, &mut sight), sight }
    }

    fn play(&self, lane: &mut Self::Lanes, actor: &mut impl Actor, quota: Work, rng: &mut Rng) -> Result<Work> {
        let OneLane { episode, sight } = lane;
        let (mut done, mut next) = (Work::default(), sight.clone());
        while !done.reaches(quota) {
            let action = actor.act(0, sight, self.expert(episode), rng);
            let transition = self.step(episode, action, rng, &mut next);
            let to = if transition.has_ended { &*sight } else { &next };
            actor.observe(0, &Step { from: sight, action, transition, to }, rng);
            done.steps += 1;
            if transition.has_ended || transition.is_cut_off {
                *episode = self.begin(rng, &mut next);
                done.episodes += 1;
            }
            std::mem::swap(sight, &mut next);
        }
        Ok(done)
    }
}

/// The lanes that act next, from the one whose `turn` it is, if this much is `left` of a quota.
pub(super) fn next_lanes(turn: usize, lanes: usize, left: Work) -> std::ops::Range<usize> {
    // Any step may end an episode, so this many cannot overshoot the quota.
    turn..turn + left.steps.min(left.episodes).min((lanes - turn) as u64) as usize
}
