//! The one place that knows what earlier releases stored.
//!
//! Readers hand over the format version with what they have read, and get back today's form. The types in
//! this folder are frozen copies of earlier ones, and must never change. Nothing is rewritten on disk until
//! the run is resumed.

mod evolution;
mod gym_table;
mod header;
mod networks;
pub(super) mod profit_sharing;
mod sarsa;

use toml::Value;

use super::config::{Place, as_typed};
use crate::{Error, Result};
pub(super) use evolution::evolution;
pub(super) use gym_table::gym_table;
pub(super) use header::header;
pub(super) use networks::networks;
pub(super) use sarsa::sarsa;

/// A learner's stored state.
pub(super) struct State {
    /// What `Learner::Master` or `PeerLearner::Shared` was encoded to.
    pub shared: Vec<u8>,
    pub workers: Vec<Vec<u8>>,
}

/// Turns a learner's state of format 1 into today's. A recipe has one if its learner's state has changed.
pub(super) type Upgrade<'a> = Box<dyn FnOnce(State) -> Result<State> + 'a>;

/// Hands out today's blocks of state, one at a time, from the stored ones that `read` gives.
pub(super) fn state<'a>(
    format: u32,
    upgrade: Option<Upgrade>,
    workers: usize,
    mut read: impl FnMut() -> Result<Vec<u8>> + 'a,
) -> Result<Box<dyn FnMut() -> Result<Vec<u8>> + 'a>> {
    let Some(upgrade) = upgrade.filter(|_| format == 1) else { return Ok(Box::new(read)) };
    let stored = State { shared: read()?, workers: (0..workers).map(|_| read()).collect::<Result<_>>()? };
    let State { shared, workers } = upgrade(stored)?;
    let mut blocks = std::iter::once(shared).chain(workers);
    Ok(Box::new(move || blocks.next().ok_or_else(|| misfit("a worker is missing"))))
}

/// Adds to a config's entries the settings that keep its meaning, where a default has changed since `format`.
/// `place` is that of the version number.
pub(super) fn config(format: u32, entries: &mut Vec<(String, Value, Place)>, place: &Place) {
    let value = |wanted: &str| entries.iter().find(|(name, ..)| name == wanted).map(|(_, value, _)| as_typed(value));
    let slips = value("slip").and_then(|slip| slip.parse().ok()).is_some_and(|slip: f64| slip > 0.0);
    let mut former = networks::former_settings(value);
    if value("problem").is_some_and(|problem| problem == "gym") {
        // These decide which episodes a Gymnasium run is evaluated on, and how long they are.
        former.extend([("seed-bits", 63.into()), ("own-limit", false.into())]);
    }
    if slips {
        former.push(("eval-streams", "one".into()));
    }
    if sarsa::lacks_momentum(value) {
        former.push(("momentum", 0.0.into()));
    }
    former.retain(|(name, _)| format == 1 && value(name).is_none());
    entries.extend(former.into_iter().map(|(name, value)| (name.to_owned(), value, place.clone())));
}

/// Reads a block that an earlier release wrote.
fn decode<'a, T: serde::Deserialize<'a>>(block: &'a [u8]) -> Result<T> {
    postcard::from_bytes(block).map_err(misfit)
}

/// Writes a block as today's checkpoints have it.
fn encode(state: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(state).expect("a learner's state has a known length")
}

fn misfit(cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("the saved state does not fit its format: {cause}"))
}
