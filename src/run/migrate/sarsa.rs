//! `sarsa` on jobs and on the market. In format 1 the master held one network, and had no momentum.

use super::{State, decode, encode};
use crate::Result;
use crate::learn::sarsa::accelerated::Master;
use crate::learn::sarsa::{Parallel, Rollout};

/// The running mean begins at the stored network. The workers stay as they are.
pub(in crate::run) fn sarsa<R: Rollout>(stored: State) -> Result<State> {
    let steps_of = |block: &Vec<u8>| decode(block).map(|worker| Parallel::<R>::steps_of(&worker));
    let steps = stored.workers.iter().map(steps_of).sum::<Result<u64>>()?;
    Ok(State { shared: encode(&Master::at(decode(&stored.shared)?, steps)), ..stored })
}

/// Whether a config of format 1 is one of these learners', with an interval that was not meant for momentum.
pub(super) fn lacks_momentum(value: impl Fn(&str) -> Option<String>) -> bool {
    matches!(value("problem").as_deref(), Some("jobs" | "market"))
        && value("algo").as_deref() == Some("sarsa")
        && value("interval-steps").or(value("interval")).is_some()
        && value("momentum").is_none()
}
