//! Puts an agent on the engine, so that W workers do one worker's learning in a W-th of the time.
//!
//! The workers take turns with the agent: each makes its share of the steps that are due before an update, and then
//! the agent learns from them all. Averaging what W copies learn apart would only make one copy's progress less noisy.
//!
//! A small network's step costs less than sending its gradient, so the first worker learns alone, from everyone's
//! transitions. Where a step costs more, every worker keeps its own transitions and computes a part of each gradient.

mod resumed;

use std::any::Any;
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::collector::{Collector, Playing};
use super::model::{Model, Published};
use super::team::{Alone, Delivery, Everyone, pack, unpack};
use super::{Agent, Learners, Member, Settings, Transitions, policy};
use crate::Result;
use crate::engine::{PeerLearner, Rng, Round, Verdict, Weights, Work, stream};
use crate::env::{Batched, Spaces};
pub(crate) use resumed::{Outline, Resumed};

/// From this many rows times weights on, a step of the optimiser takes a few milliseconds, and is shared out.
const WORTH_SHARING: usize = 1 << 24;
/// The worker that learns for all.
const LEARNER: usize = 0;

/// An agent learning an environment in parallel. Its model is for [`Greedy`](super::Greedy), and also has a
/// tensor `loss`: the policy's loss in the last update.
pub struct Deep<M, A> {
    environment: M,
    spaces: Spaces,
    settings: Settings,
    seed: u64,
    learners: Learners,
    initial: Model<A>,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Shared<A> {
    /// It changes only after an update that went well, so it is the last good policy if one fails.
    published: Published,
    /// Where all workers learn.
    model: Option<Model<A>>,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "L: Serialize", deserialize = "L: serde::de::DeserializeOwned"))]
pub struct Worker<L, A: Agent> {
    index: usize,
    rng: Rng,
    lanes: L,
    collector: Collector,
    /// Its steps since its last full share of an update's.
    steps_of_share: u64,
    /// If it learns, from its first round on.
    member: Option<Member<A::Memory>>,
    /// If it learns alone.
    model: Option<Model<A>>,
    #[serde(skip)]
    done_in_round: Work,
    /// Whether its quota will last for another cycle of acting and learning.
    #[serde(skip)]
    goes_on: bool,
}

impl<M: Batched, A: Agent> Deep<M, A> {
    /// `agent` builds the first networks from the problem's spaces.
    pub fn new(
        environment: M,
        settings: Settings,
        seed: u64,
        agent: impl FnOnce(&Spaces, &Settings, &mut Rng) -> A,
    ) -> Self {
        let settings = Settings { lanes: environment.lanes(), ..settings };
        let spaces = Spaces { inputs: environment.sizes().0, actions: environment.actions() };
        let agent = agent(&spaces, &settings, &mut stream(seed, "network", 0));
        let is_worth_sharing = agent.rows_in_a_step(&settings) * agent.actor().weights.len() >= WORTH_SHARING;
        let learners = settings.learners.unwrap_or(if is_worth_sharing { Learners::All } else { Learners::One });
        Self { initial: Model::new(agent, &spaces, &settings), environment, spaces, settings, seed, learners }
    }
}

impl<M, A: Agent> Deep<M, A> {
    /// Starts from a stored policy instead of from random networks.
    pub fn starting_from(mut self, policy: &Weights) -> Result<Self> {
        self.initial.start_from(policy, &self.spaces).map(|()| self)
    }

    /// Who computes gradients.
    pub fn learners(&self) -> Learners {
        self.learners
    }

    /// The steps that each of this many workers makes before the agent learns: the same number in every lane.
    pub fn share_of_steps(&self, workers: usize) -> u64 {
        let all = if A::IS_OFF_POLICY { self.settings.update_every } else { self.settings.batch as u64 };
        all.div_ceil(workers as u64).next_multiple_of(self.settings.lanes as u64)
    }

    /// The hyper-parameters.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The environment's spaces.
    pub fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    pub(crate) fn initial_agent(&self) -> &A {
        &self.initial.agent
    }

    fn new_shared(&self, model: &Model<A>) -> Shared<A> {
        Shared { published: model.publish(), model: (self.learners == Learners::All).then(|| model.clone()) }
    }

    fn new_worker<L>(&self, index: usize, rng: Rng, lanes: L, model: &Model<A>) -> Worker<L, A> {
        Worker {
            index,
            rng,
            lanes,
            collector: Collector::new(&self.spaces, self.lanes_of(index), self.seed),
            steps_of_share: 0,
            member: None,
            model: (self.learners == Learners::One && index == LEARNER).then(|| model.clone()),
            done_in_round: Work::default(),
            goes_on: false,
        }
    }

    /// Their numbers among all workers' lanes.
    fn lanes_of(&self, worker: usize) -> std::ops::Range<usize> {
        worker * self.settings.lanes..(worker + 1) * self.settings.lanes
    }

    fn member(&self, index: usize, learners: usize) -> Member<A::Memory> {
        Member {
            memory: self.initial.agent.memory(&self.spaces, &self.settings, learners),
            rng: stream(self.seed, "learning", index as u64),
            index,
            learners,
            fresh: Delivery::default(),
        }
    }
}

impl<M: Batched, A: Agent> Deep<M, A> {
    fn playing<'a>(&'a self, collector: &'a mut Collector, published: &'a Published) -> Playing<'a, A> {
        Playing { collector, published, settings: &self.settings, spaces: &self.spaces, agent: PhantomData }
    }

    /// Has the environment begin each worker's next step, without waiting for it.
    fn begin_steps(&self, published: &Published, round: &mut Round<Worker<M::Lanes, A>>) -> Result<()> {
        let share = self.share_of_steps(round.workers());
        round.learn(|worker, quota| {
            let allowance = worker.allowance(quota, share);
            let expected = Work { steps: allowance.steps, episodes: 0 };
            worker.goes_on = !worker.done_in_round.plus(expected).reaches(quota);
            let actor = &mut self.playing(&mut worker.collector, published);
            self.environment.begin_play(&mut worker.lanes, actor, allowance, &mut worker.rng)?;
            Ok(Work::default())
        })
    }

    /// Each worker makes its share of the steps until the next update, or as many of them as its quota allows.
    fn collect(&self, published: &Published, round: &mut Round<Worker<M::Lanes, A>>) -> Result<()> {
        let share = self.share_of_steps(round.workers());
        round.learn(|worker, quota| {
            let allowance = worker.allowance(quota, share);
            let actor = &mut self.playing(&mut worker.collector, published);
            let work = self.environment.play(&mut worker.lanes, actor, allowance, &mut worker.rng)?;
            worker.steps_of_share = (worker.steps_of_share + work.steps) % share;
            worker.done_in_round = worker.done_in_round.plus(work);
            worker.goes_on = !worker.done_in_round.reaches(quota);
            Ok(work)
        })
    }

    /// Lets the agent learn from what has been collected. Returns whether any worker's quota lasts for more.
    fn update(&self, shared: &mut Shared<A>, round: &mut Round<Worker<M::Lanes, A>>) -> Result<bool> {
        let Some(model) = &mut shared.model else { return self.update_alone(&mut shared.published, round) };
        let workers = round.workers();
        let flags = round.share(|worker, letter| {
            let delivery = self.take_delivery(&mut worker.collector);
            worker.member.get_or_insert_with(|| self.member(worker.index, workers)).fresh = delivery;
            letter.push(worker.goes_on.into());
        })?;
        let goes_on = flags.iter().any(|flag| flag == &[1]);
        let mut team = Everyone { round, member_of: |worker| worker.member.as_mut().expect("it was just made") };
        model.learn(&mut team, &self.spaces, &self.settings)?;
        shared.published = model.publish();
        Ok(goes_on)
    }

    fn update_alone(&self, published: &mut Published, round: &mut Round<Worker<M::Lanes, A>>) -> Result<bool> {
        round.exchange(
            |worker, outbox| pack(&self.take_delivery(&mut worker.collector), outbox.to(LEARNER)),
            |worker, inbox| {
                if worker.index == LEARNER {
                    let deliveries: Vec<Delivery> = inbox.letters().map(|(_, letter)| unpack(letter)).collect();
                    worker.member.get_or_insert_with(|| self.member(0, 1)).fresh = self.interleave(&deliveries);
                }
            },
        )?;
        round.each(|worker| match (&mut worker.model, &mut worker.member) {
            (Some(model), Some(member)) => model.learn(&mut Alone(member), &self.spaces, &self.settings),
            _ => Ok(()),
        })?;
        let letters = round.share(|worker, letter| {
            letter.push(worker.goes_on.into());
            worker.model.iter().for_each(|model| pack(&model.publish(), letter));
        })?;
        *published = unpack(&letters[LEARNER][1..]);
        Ok(letters.iter().any(|letter| letter[0] == 1))
    }

    fn empty_delivery(&self) -> Delivery {
        Delivery { transitions: Transitions::new(&self.spaces), returns: Vec::new() }
    }

    fn take_delivery(&self, collector: &mut Collector) -> Delivery {
        std::mem::replace(&mut collector.delivery, self.empty_delivery())
    }

    /// Puts the workers' transitions in the order in which one worker with all their lanes would have made them.
    /// The model then depends on the number of lanes, and not on how many workers have shared them.
    fn interleave(&self, deliveries: &[Delivery]) -> Delivery {
        let (mut all, lanes) = (self.empty_delivery(), self.settings.lanes);
        let longest = deliveries.iter().map(|delivery| delivery.transitions.len()).max().unwrap_or(0);
        for first in (0..longest).step_by(lanes) {
            for Delivery { transitions, .. } in deliveries {
                (first..transitions.len().min(first + lanes))
                    .for_each(|row| all.transitions.push(transitions.row(row)));
            }
        }
        deliveries.iter().for_each(|delivery| all.returns.extend(&delivery.returns));
        all
    }
}

impl<L, A: Agent> Worker<L, A> {
    /// What it may do before the next update.
    fn allowance(&self, quota: Work, share: u64) -> Work {
        let left = quota.after(self.done_in_round);
        Work { steps: left.steps.min(share.saturating_sub(self.steps_of_share).max(1)), ..left }
    }
}

impl<M: Batched, A: Agent> PeerLearner for Deep<M, A> {
    type Shared = Shared<A>;
    type Worker = Worker<M::Lanes, A>;

    fn shared(&self) -> Shared<A> {
        self.new_shared(&self.initial)
    }

    fn worker(&self, index: usize, mut rng: Rng) -> Self::Worker {
        let streams = self.lanes_of(index).map(|lane| stream(self.seed, "lane", lane as u64)).collect();
        let lanes = self.environment.open_with(streams, &mut rng);
        self.new_worker(index, rng, lanes, &self.initial)
    }

    fn round(&self, shared: &mut Shared<A>, round: &mut Round<Self::Worker>) -> Result<Verdict> {
        round.each(|worker| {
            worker.done_in_round = Work::default();
            Ok(())
        })?;
        let mut goes_on = true;
        while goes_on {
            if A::IS_OFF_POLICY && self.environment.steps_meanwhile() {
                self.begin_steps(&shared.published, round)?;
                goes_on = self.update(shared, round)?;
                self.collect(&shared.published, round)?;
            } else {
                self.collect(&shared.published, round)?;
                goes_on = self.update(shared, round)?;
            }
        }
        Ok(Verdict::Learning)
    }

    fn private_weights(&self, worker: &Self::Worker, part: &mut Vec<u8>) {
        worker.model.iter().for_each(|model| pack(model, part));
    }

    fn weights(&self, shared: &Shared<A>, private: &[&[u8]]) -> Weights {
        let Published { actor, scaling, diagnostics, .. } = &shared.published;
        let loss = Weights::default().with("loss", &[1], &[diagnostics.first().copied().unwrap_or(f32::NAN)]);
        let policy = policy::export(actor, scaling, &self.spaces, A::SQUASHES, loss);
        match &shared.model {
            Some(model) => model.export(policy),
            None => unpack::<Model<A>>(private[LEARNER]).export(policy),
        }
    }

    fn outline(&self) -> Option<Box<dyn Any>> {
        let (spaces, settings, initial) = (self.spaces.clone(), self.settings.clone(), self.initial.clone());
        Some(Box::new(Outline {
            learner: Deep { environment: (), spaces, settings, seed: self.seed, learners: self.learners, initial },
            after_lanes: |bytes| postcard::take_from_bytes::<M::Lanes>(bytes).ok().map(|(_, rest)| rest),
        }))
    }

    fn diagnostics(&self, Shared { published, .. }: &Shared<A>) -> Vec<(&'static str, f64)> {
        let of_agent = A::DIAGNOSTICS.iter().zip(&published.diagnostics).map(|(&name, &value)| (name, value.into()));
        [("training_return", published.training_return)].into_iter().chain(of_agent).collect()
    }
}
