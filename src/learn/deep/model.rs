//! An agent together with what has been measured of its environment's scale.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::team::Delivery;
use super::{Agent, Context, Member, Mlp, Moments, Scaling, Settings, Team, policy};
use crate::Result;
use crate::engine::Weights;
use crate::env::Spaces;

/// The training return is the mean over this many of the latest episodes.
pub(super) const RECENT_EPISODES: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Model<A> {
    pub agent: A,
    pub scaling: Scaling,
    /// Of each input, unless the scaling is fixed.
    pub inputs: Option<Vec<Moments>>,
    /// Unless they stay in their own units.
    pub rewards: Option<Moments>,
    pub steps: u64,
    pub is_pretrained: bool,
    recent_returns: VecDeque<f32>,
    /// The agent's, from its last update.
    pub diagnostics: Vec<f32>,
}

/// What every worker needs to act, and the master to report.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Published {
    pub actor: Mlp,
    pub scaling: Scaling,
    pub steps: u64,
    pub is_pretrained: bool,
    pub training_return: f64,
    pub diagnostics: Vec<f32>,
}

/// What one learning worker's new transitions add to the statistics.
#[derive(Serialize, Deserialize)]
struct Measured {
    steps: u64,
    inputs: Vec<Moments>,
    rewards: Moments,
    returns: Vec<f32>,
}

impl<A: Agent> Model<A> {
    pub fn new(agent: A, spaces: &Spaces, settings: &Settings) -> Self {
        Self {
            agent,
            scaling: settings.scaling.clone().unwrap_or_else(|| Scaling::unknown(spaces.inputs)),
            inputs: settings.scaling.is_none().then(|| vec![Moments::default(); spaces.inputs]),
            rewards: settings.scales_rewards.then(Moments::default),
            steps: 0,
            is_pretrained: false,
            recent_returns: VecDeque::new(),
            diagnostics: vec![f32::NAN; A::DIAGNOSTICS.len()],
        }
    }

    /// Measures the team's new transitions, puts them in its memories, and lets the agent learn.
    pub fn learn(&mut self, team: &mut impl Team<A::Memory>, spaces: &Spaces, settings: &Settings) -> Result<()> {
        let steps_before = self.steps;
        let measured_inputs = self.inputs.as_ref().map_or(0, Vec::len);
        for measured in team.gather(|member| Self::take_in(member, measured_inputs))? {
            self.steps += measured.steps;
            for (input, more) in self.inputs.iter_mut().flatten().zip(measured.inputs) {
                *input = input.merged(more);
            }
            self.rewards = self.rewards.map(|rewards| rewards.merged(measured.rewards));
            self.recent_returns.extend(measured.returns);
        }
        self.recent_returns.drain(..self.recent_returns.len().saturating_sub(RECENT_EPISODES));

        // An on-policy agent must see a rollout as it did when it acted, so its scaling follows afterwards.
        if A::IS_OFF_POLICY || self.scaling.is_unknown() {
            self.rescale();
        }
        let reward_scale = self.rewards.map(Moments::size);
        let context =
            Context { settings, spaces, steps: steps_before..self.steps, scaling: &self.scaling, reward_scale };
        if let Some(diagnostics) = self.agent.learn(team, &context)? {
            self.diagnostics = diagnostics;
            if !A::IS_OFF_POLICY {
                self.rescale();
            }
        }
        Ok(())
    }

    fn take_in(member: &mut Member<A::Memory>, inputs: usize) -> Measured {
        let Delivery { transitions, returns } = std::mem::take(&mut member.fresh);
        transitions.rows().for_each(|row| A::remember(&mut member.memory, row));
        let column = |input: usize| transitions.from.iter().skip(input).step_by(inputs).copied();
        Measured {
            steps: transitions.len() as u64,
            inputs: (0..inputs).map(|input| Moments::of(column(input))).collect(),
            rewards: Moments::of(transitions.outcomes.iter().map(|outcome| outcome.reward)),
            returns,
        }
    }

    fn rescale(&mut self) {
        self.inputs.iter().for_each(|inputs| self.scaling.standardise(inputs));
    }

    pub fn publish(&self) -> Published {
        let returns = &self.recent_returns;
        Published {
            actor: self.agent.actor().clone(),
            scaling: self.scaling.clone(),
            steps: self.steps,
            is_pretrained: self.is_pretrained,
            training_return: returns.iter().copied().map(f64::from).sum::<f64>() / returns.len() as f64,
            diagnostics: self.diagnostics.clone(),
        }
    }

    /// Adds to a policy what only fine-tuning needs.
    pub fn export(&self, policy: Weights) -> Weights {
        let mut policy = policy::with_moments(policy, self.inputs.as_deref());
        if let Some(rewards) = self.rewards {
            policy = Moments::export(&[rewards], "training.reward_moments", policy);
        }
        self.agent.export(policy)
    }

    /// Replaces the untrained networks by those of a stored policy.
    pub fn start_from(&mut self, stored: &Weights, spaces: &Spaces) -> Result<()> {
        policy::start_from(stored, spaces, A::SQUASHES, self.agent.actor_mut(), &mut self.scaling, &mut self.inputs)?;
        if let Some(&[stored]) = Moments::import("training.reward_moments", stored).as_deref() {
            self.rewards = self.rewards.and(Some(stored));
        }
        self.agent.import(stored);
        self.is_pretrained = true;
        Ok(())
    }
}
