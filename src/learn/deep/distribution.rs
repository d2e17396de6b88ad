//! Distributions over actions, whose parameters are a network's outputs.

use std::f32::consts::{LN_2, TAU};
use std::ops::Range;

use rand::RngExt;
use rand_distr::StandardNormal;

use crate::engine::Rng;
use crate::env::{ActionSpace, legal_actions};

/// The policy in one state.
pub trait Distribution: Send {
    /// How many outputs the network needs.
    fn parameters(&self) -> usize;

    /// Moves to the state that has these outputs and this mask.
    fn set(&mut self, parameters: &[f32], legal: &[bool]);

    /// Draws an action.
    fn sample(&self, rng: &mut Rng, action: &mut [f32]);

    /// The logarithm of an action's probability, or of its density.
    fn log_p(&self, action: &[f32]) -> f32;

    /// The entropy, in nats.
    fn entropy(&self) -> f32;

    /// Adds the gradient, with respect to the parameters, of
    /// `of_log_p` × [`log_p`](Self::log_p) + `of_entropy` × [`entropy`](Self::entropy).
    fn add_gradient(&self, action: &[f32], of_log_p: f32, of_entropy: f32, gradient: &mut [f32]);
}

/// [`Categorical`] for choices, and [`Gaussian`] for a box.
pub fn distribution(actions: &ActionSpace) -> Box<dyn Distribution> {
    match actions {
        ActionSpace::Box { low, .. } => Box::new(Gaussian::new(low.len())),
        _ => Box::new(Categorical::new(actions)),
    }
}

/// The legal action with the largest value, and the first of several.
pub(crate) fn argmax(values: &[f32], legal: &[bool]) -> usize {
    legal_actions(legal).reduce(|best, action| if values[action] > values[best] { action } else { best }).unwrap_or(0)
}

/// Independent choices, each by a softmax over its legal options.
#[derive(Clone)]
pub struct Categorical {
    /// Where each choice's options lie among the parameters.
    choices: Vec<Range<usize>>,
    /// Illegal options have probability 0 and, to keep sums finite, logarithm 0.
    p: Vec<f32>,
    log_p: Vec<f32>,
}

impl Categorical {
    /// For the choices of this space.
    pub fn new(actions: &ActionSpace) -> Self {
        Self {
            choices: actions.choices().collect(),
            p: vec![0.0; actions.options()],
            log_p: vec![0.0; actions.options()],
        }
    }

    /// For a single choice: the mean of `value`, which gets an option and its log-probability.
    pub fn mean(&self, value: impl Fn(usize, f32) -> f32) -> f32 {
        self.p.iter().zip(&self.log_p).enumerate().map(|(option, (p, &log_p))| p * value(option, log_p)).sum()
    }

    /// For a single choice: the loss E[`temperature` × log p − `value`]. Adds `weight` times its gradient.
    pub fn soft_loss(&self, temperature: f32, value: &[f32], weight: f32, gradient: &mut [f32]) -> f32 {
        let cost = |option: usize, log_p: f32| temperature * log_p - value[option];
        let loss = self.mean(cost);
        for (option, part) in gradient.iter_mut().enumerate() {
            *part += weight * self.p[option] * (cost(option, self.log_p[option]) - loss);
        }
        loss
    }

    fn entropy_of(&self, options: Range<usize>) -> f32 {
        -options.map(|option| self.p[option] * self.log_p[option]).sum::<f32>()
    }
}

impl Distribution for Categorical {
    fn parameters(&self) -> usize {
        self.p.len()
    }

    fn set(&mut self, logits: &[f32], legal: &[bool]) {
        for options in &self.choices {
            let (logits, legal) = (&logits[options.clone()], &legal[options.clone()]);
            let (p, log_p) = (&mut self.p[options.clone()], &mut self.log_p[options.clone()]);
            let largest = logits[argmax(logits, legal)];
            for ((p, logit), &is_legal) in p.iter_mut().zip(logits).zip(legal) {
                // The floor keeps clear of slow subnormal numbers.
                *p = if is_legal { (logit - largest).max(-60.0).exp() } else { 0.0 };
            }
            let sum: f32 = p.iter().sum();
            let offset = largest + sum.ln();
            p.iter_mut().for_each(|p| *p /= sum);
            for ((log_p, logit), &is_legal) in log_p.iter_mut().zip(logits).zip(legal) {
                *log_p = if is_legal { logit - offset } else { 0.0 };
            }
        }
    }

    fn sample(&self, rng: &mut Rng, action: &mut [f32]) {
        for (options, chosen) in self.choices.iter().zip(action) {
            let mut ball = rng.random::<f32>();
            // If rounding lets the ball roll past every option, the last possible one takes it.
            for (option, &p) in self.p[options.clone()].iter().enumerate().filter(|(_, p)| **p > 0.0) {
                *chosen = option as f32;
                ball -= p;
                if ball < 0.0 {
                    break;
                }
            }
        }
    }

    fn log_p(&self, action: &[f32]) -> f32 {
        self.choices.iter().zip(action).map(|(options, &chosen)| self.log_p[options.start + chosen as usize]).sum()
    }

    fn entropy(&self) -> f32 {
        self.entropy_of(0..self.p.len())
    }

    fn add_gradient(&self, action: &[f32], of_log_p: f32, of_entropy: f32, gradient: &mut [f32]) {
        for (options, &chosen) in self.choices.iter().zip(action) {
            let entropy = self.entropy_of(options.clone());
            for option in options.clone() {
                gradient[option] -= self.p[option] * (of_log_p + of_entropy * (self.log_p[option] + entropy));
            }
            gradient[options.start + chosen as usize] += of_log_p;
        }
    }
}

/// Independent normal distributions. The parameters are their means, and then the logarithms of their deviations.
#[derive(Clone)]
pub struct Gaussian {
    mean: Vec<f32>,
    log_std: Vec<f32>,
    std: Vec<f32>,
}

impl Gaussian {
    /// For actions of this many numbers.
    pub fn new(dimensions: usize) -> Self {
        Self { mean: vec![0.0; dimensions], log_std: vec![0.0; dimensions], std: vec![1.0; dimensions] }
    }

    /// How many deviations each part of an action lies from its mean.
    fn scores<'a>(&'a self, action: &'a [f32]) -> impl Iterator<Item = f32> + 'a {
        action.iter().zip(&self.mean).zip(&self.std).map(|((action, mean), std)| (action - mean) / std)
    }
}

impl Distribution for Gaussian {
    fn parameters(&self) -> usize {
        2 * self.mean.len()
    }

    fn set(&mut self, parameters: &[f32], _legal: &[bool]) {
        let (mean, log_std) = parameters.split_at(self.mean.len());
        self.mean.copy_from_slice(mean);
        if self.log_std != log_std {
            self.log_std.copy_from_slice(log_std);
            self.std.iter_mut().zip(log_std).for_each(|(std, log_std)| *std = log_std.exp());
        }
    }

    fn sample(&self, rng: &mut Rng, action: &mut [f32]) {
        for ((action, mean), std) in action.iter_mut().zip(&self.mean).zip(&self.std) {
            *action = mean + std * rng.sample::<f32, _>(StandardNormal);
        }
    }

    fn log_p(&self, action: &[f32]) -> f32 {
        self.scores(action).zip(&self.log_std).map(|(score, log_std)| log_density(score, *log_std)).sum()
    }

    fn entropy(&self) -> f32 {
        self.log_std.iter().map(|log_std| log_std + 0.5 + 0.5 * TAU.ln()).sum()
    }

    fn add_gradient(&self, action: &[f32], of_log_p: f32, of_entropy: f32, gradient: &mut [f32]) {
        let (of_mean, of_log_std) = gradient.split_at_mut(self.mean.len());
        for (dimension, score) in self.scores(action).enumerate() {
            of_mean[dimension] += of_log_p * score / self.std[dimension];
            of_log_std[dimension] += of_log_p * (score * score - 1.0) + of_entropy;
        }
    }
}

/// Of a normal distribution, at `score` deviations from its mean.
fn log_density(score: f32, log_std: f32) -> f32 {
    -0.5 * score * score - log_std - 0.5 * TAU.ln()
}

/// One number of a SAC action: tanh(mean + deviation × noise). With the noise held, it is a smooth function of the
/// parameters, so a gradient can pass through it (Haarnoja et al. 2018, appendix C).
#[derive(Clone, Copy)]
pub(super) struct Squashed {
    pub action: f32,
    pub log_p: f32,
    /// The deviation times the noise.
    offset: f32,
    /// The parameter for the deviation, where that lies outside its bounds.
    excess: f32,
}

impl Squashed {
    const LOG_STD: std::ops::RangeInclusive<f32> = -10.0..=2.0;

    pub fn new(mean: f32, log_std: f32, noise: f32) -> Self {
        let bounded = log_std.clamp(*Self::LOG_STD.start(), *Self::LOG_STD.end());
        let offset = bounded.exp() * noise;
        let unsquashed = mean + offset;
        // One exponential gives tanh and the logarithm of its derivative, which stays exact where tanh rounds to 1.
        let decay = (-2.0 * unsquashed.abs()).max(-60.0).exp();
        let action = ((1.0 - decay) / (1.0 + decay)).copysign(unsquashed);
        let log_derivative = 2.0 * (LN_2 - unsquashed.abs() - (1.0 + decay).ln());
        Self { action, log_p: log_density(noise, bounded) - log_derivative, offset, excess: log_std - bounded }
    }

    /// From a loss's gradient with respect to the action and to `log_p`: that for the mean and the log deviation.
    pub fn gradient(self, of_action: f32, of_log_p: f32) -> [f32; 2] {
        let of_unsquashed = of_action * (1.0 - self.action * self.action) + of_log_p * 2.0 * self.action;
        let of_log_std = of_unsquashed * self.offset - of_log_p;
        // A deviation that is outside its bounds may only be led back.
        [of_unsquashed, if of_log_std * self.excess < 0.0 { 0.0 } else { of_log_std }]
    }
}
