//! The hyper-parameters.

use std::ops::Range;

use super::{Descent, Scaling, Schedule};

/// Which workers compute gradients.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Learners {
    /// The first. The others send it their transitions, and get its policy back.
    One,
    /// Each on its own transitions and its share of the batch. The gradients are summed.
    All,
}

/// What the deep learners can be told. Steps and transitions are counted over all workers together.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The widths of the hidden layers.
    pub hidden: Vec<usize>,
    /// Adam's step size.
    pub alpha: f32,
    /// How it falls until the `horizon`.
    pub schedule: Schedule,
    /// The steps that the run will make. Without it, the step size does not fall.
    pub horizon: Option<u64>,
    /// The step size rises from 0 over this many steps.
    pub alpha_warmup: u64,
    /// A network's gradient is shortened to this length. 0 turns that off.
    pub max_grad_norm: f32,
    /// The discount γ.
    pub gamma: f32,
    /// Transitions in a batch. For A2C and PPO, in a rollout.
    pub batch: usize,
    /// Who computes gradients. Without it, [`Learners::All`] if that is worth an exchange for each step of Adam.
    pub learners: Option<Learners>,
    /// A fixed scaling of the observations. Without it, they are standardised by their running moments.
    pub scaling: Option<Scaling>,
    /// Whether the rewards' units are measured and divided out.
    pub scales_rewards: bool,
    /// Episodes in flight in one worker. [`Deep::new`](super::Deep::new) takes it from the environment.
    pub lanes: usize,

    /// PPO's passes over a rollout.
    pub epochs: usize,
    /// Its steps in each pass.
    pub minibatches: usize,
    /// How far it lets an action's probability ratio move from 1.
    pub clip: f32,
    /// It leaves a rollout once a pass has moved the policy by this KL divergence. 0 turns that off.
    pub target_kl: f32,
    /// The weight of the entropy bonus in A2C and PPO.
    pub entropy: f32,
    /// The λ of their generalised advantage.
    pub gae_lambda: f32,
    /// Their first standard deviation in a box, whose range counts as −1 to 1.
    pub initial_std: f32,

    /// Transitions that the replay buffer holds.
    pub capacity: usize,
    /// Steps at random before the first update from it.
    pub learning_starts: u64,
    /// Steps between updates.
    pub update_every: u64,
    /// Batches in each update.
    pub gradient_steps: u64,
    /// The rewards that a target adds up before it takes a network's value.
    pub n_step: usize,
    /// τ: how far the target networks follow after each batch.
    pub tau: f32,
    /// A random action is held for up to this many steps.
    pub max_repeat: u32,
    /// DQN's ε falls over this many steps. The first fifth follow the expert, if there is one.
    pub exploring_steps: u64,
    /// Where it ends.
    pub epsilon: f32,
    /// SAC's first temperature.
    pub temperature: f32,
    /// The entropy towards which that is tuned: as a share of the largest for a choice, and in nats for each
    /// number of a box. Without it, 0.3 and −1.
    pub target_entropy: Option<f32>,
}

impl Default for Settings {
    /// Table 2 of Wang, Hu, Yan and Zeng, and the usual values where that is silent.
    fn default() -> Self {
        Self {
            hidden: vec![128, 256, 256],
            alpha: 5e-3,
            schedule: Schedule::Constant,
            horizon: None,
            alpha_warmup: 0,
            max_grad_norm: 0.0,
            gamma: 0.85,
            batch: 2048,
            learners: None,
            scaling: None,
            scales_rewards: true,
            lanes: 1,
            epochs: 4,
            minibatches: 4,
            clip: 0.2,
            target_kl: 0.0,
            entropy: 0.01,
            gae_lambda: 0.95,
            initial_std: 0.7,
            capacity: 1_000_000,
            learning_starts: 0,
            update_every: 64,
            gradient_steps: 1,
            n_step: 1,
            tau: 0.005,
            max_repeat: 1,
            exploring_steps: 10_000,
            epsilon: 0.01,
            temperature: 0.2,
            target_entropy: None,
        }
    }
}

impl Settings {
    /// The step to take after this many steps of the run.
    pub fn descent(&self, steps: u64) -> Descent {
        let done = self.horizon.map_or(0.0, |horizon| (steps as f32 / horizon as f32).min(1.0));
        let warmth = if steps < self.alpha_warmup { steps as f32 / self.alpha_warmup as f32 } else { 1.0 };
        let rate = self.alpha * warmth * self.schedule.factor(done);
        Descent { rate, alpha: self.alpha, max_grad_norm: self.max_grad_norm }
    }

    /// The batches that are due from a replay buffer for these steps of the run.
    pub fn batches_due(&self, steps: Range<u64>) -> u64 {
        let updates_by = |step: u64| step.saturating_sub(self.learning_starts) / self.update_every;
        (updates_by(steps.end) - updates_by(steps.start)) * self.gradient_steps
    }
}
