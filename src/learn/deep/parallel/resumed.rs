//! Builds a run's state from its parts, for a migration that has read them in another form.

use super::{Deep, LEARNER, Shared, Worker};
use crate::engine::Rng;
use crate::learn::deep::model::Model;
use crate::learn::deep::{Agent, Learners, Scaling, Settings, Transitions};

/// A learner without its environment.
pub(crate) struct Outline<A> {
    pub learner: Deep<(), A>,
    /// What follows the environment's encoded lanes, which a migration passes on as they are.
    pub after_lanes: fn(&[u8]) -> Option<&[u8]>,
}

/// One worker's part.
pub(crate) struct Resumed<L> {
    pub rng: Rng,
    pub lanes: L,
    /// What it remembers.
    pub transitions: Transitions,
    /// The steps that it has made, or those of them that an on-policy agent has yet to learn from.
    pub steps: u64,
}

impl<A: Agent> Deep<(), A> {
    /// The state of a run that has got as far as this agent, its last `loss` and these workers. The agent has learned
    /// without running statistics, and goes on so.
    pub(crate) fn resumed<L>(&self, agent: A, loss: f32, stored: Vec<Resumed<L>>) -> (Shared<A>, Vec<Worker<L, A>>) {
        let scaling = self.settings.scaling.clone().or(Some(Scaling::identity(self.spaces.inputs)));
        let settings = Settings { scaling, scales_rewards: false, ..self.settings.clone() };
        let mut model = Model::new(agent, &self.spaces, &settings);
        model.steps = stored.iter().fold(0, |steps, worker| worker.steps.saturating_add(steps));
        model.diagnostics.iter_mut().take(1).for_each(|first| *first = loss);
        let learners = if self.learners == Learners::All { stored.len() } else { 1 };
        let mut workers: Vec<Worker<L, A>> = Vec::new();
        for (index, Resumed { rng, lanes, transitions, .. }) in stored.into_iter().enumerate() {
            workers.push(self.new_worker(index, rng, lanes, &model));
            let learner = if learners == 1 { LEARNER } else { index };
            let member = workers[learner].member.get_or_insert_with(|| self.member(learner, learners));
            transitions.rows().for_each(|row| A::remember(&mut member.memory, row));
        }
        (self.new_shared(&model), workers)
    }
}
