//! Choices, distributions and losses over the legal actions alone.

use rand::RngExt;

use crate::engine::Rng;
pub(super) use crate::env::legal_actions;

pub(crate) fn argmax(values: &[f32], legal: &[bool]) -> usize {
    legal_actions(legal)
        .reduce(|best, action| if values[action] > values[best] { action } else { best })
        .expect("an action is legal")
}

/// A softmax policy in one state. Illegal actions have probability 0 and, to keep sums finite, logarithm 0.
#[derive(Clone, Default)]
pub(super) struct Softmax {
    pub p: Vec<f32>,
    pub log_p: Vec<f32>,
}

impl Softmax {
    pub fn of(&mut self, logits: &[f32], legal: &[bool]) -> &Self {
        let largest = logits[argmax(logits, legal)];
        self.p.clear();
        self.p.extend(
            logits
                .iter()
                .zip(legal)
                .map(|(logit, &legal)| if legal { (logit - largest).max(-60.0).exp() } else { 0.0 }),
        );
        let sum: f32 = self.p.iter().sum();
        let offset = largest + sum.ln();
        self.p.iter_mut().for_each(|p| *p /= sum);
        self.log_p.clear();
        self.log_p.extend(logits.iter().zip(legal).map(|(logit, &legal)| if legal { logit - offset } else { 0.0 }));
        self
    }

    /// The mean of `value`, which gets an action and its log-probability.
    pub fn mean(&self, value: impl Fn(usize, f32) -> f32) -> f32 {
        self.p.iter().zip(&self.log_p).enumerate().map(|(action, (p, &log_p))| p * value(action, log_p)).sum()
    }

    /// The loss E[`temperature` × log p − `worth`]. Adds its slopes with respect to the logits.
    pub fn soft_loss(&self, temperature: f32, worth: impl Fn(usize) -> f32, slopes: &mut [f32]) -> f32 {
        let cost = |action: usize, log_p: f32| temperature * log_p - worth(action);
        let loss = self.mean(cost);
        slopes
            .iter_mut()
            .enumerate()
            .for_each(|(action, slope)| *slope += self.p[action] * (cost(action, self.log_p[action]) - loss));
        loss
    }

    pub fn sample(&self, legal: &[bool], rng: &mut Rng) -> usize {
        let mut ball = rng.random::<f32>();
        let stops_here = |&action: &usize| {
            ball -= self.p[action];
            ball < 0.0
        };
        legal_actions(legal).find(stops_here).unwrap_or_else(|| argmax(&self.p, legal))
    }
}

/// The squared error of one output, whose slope it adds.
pub(super) fn squared_error(output: f32, target: f32, slope: &mut f32) -> f32 {
    *slope += 2.0 * (output - target);
    (output - target).powi(2)
}
