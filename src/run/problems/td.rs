//! The settings of every temporal-difference learner.

use crate::Result;
use crate::learn::{Td, Traces};
use crate::run::Config;
use crate::run::keys::Key;
use crate::run::setting::choices;

pub(super) const ALPHA: Key = Key::new("alpha", "A", "Step size");
pub(super) const GAMMA: Key = Key::new("gamma", "G", "Discount");
pub(super) const LAMBDA: Key = Key::new("lambda", "L", "Decay of the eligibility traces");
pub(super) const EPSILON: Key = Key::new("epsilon", "E", "Chance of a random action while training");
pub(super) const TRACES: Key = Key::new("traces", "KIND", "accumulating or replacing");
pub(super) const MOMENTUM: Key =
    Key::new("momentum", "M", "The share of a round's merged change that sarsa makes again [default: 1 - 1/workers]");

/// Momentum makes up for at most this many workers. It takes as many rounds to build up or to turn.
const MOST_GAIN: usize = 32;

choices!(Traces);

/// Reads α, γ and ε.
pub(super) fn read(config: &mut Config, defaults: Td) -> Result<Td> {
    let alpha = config.within_or(&ALPHA, 0.0..=f32::MAX, defaults.alpha)?;
    let gamma = config.within_or(&GAMMA, 0.0..=1.0, defaults.gamma)?;
    Ok(Td { alpha, gamma, epsilon: config.within_or(&EPSILON, 0.0..=1.0, defaults.epsilon)?, ..defaults })
}

/// Reads λ and the kind of trace too.
pub(super) fn read_with_traces(config: &mut Config, defaults: Td) -> Result<Td> {
    let td = read(config, defaults)?;
    Ok(Td {
        lambda: config.within_or(&LAMBDA, 0.0..=1.0, defaults.lambda)?,
        traces: config.get_or(&TRACES, defaults.traces)?,
        ..td
    })
}

/// By default, the momentum with which the mean of the workers' deltas goes as far as their sum.
pub(super) fn read_momentum(config: &mut Config, workers: usize) -> Result<f32> {
    config.within_or(&MOMENTUM, 0.0..=0.999, 1.0 - 1.0 / workers.min(MOST_GAIN) as f32)
}

/// The steps of each worker that, with this momentum, teach as much as `steps` of one worker without.
pub(super) fn steps_with_momentum(steps: u64, momentum: f32) -> u64 {
    (steps as f64 * f64::from(1.0 - momentum)).ceil() as u64
}
