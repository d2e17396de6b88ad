//! Each problem's settings, learners and defaults.

mod gym;
mod gym_networks;
mod gym_policy;
mod gym_tables;
mod jobs;
mod market;
mod market_settings;
mod maze;
mod maze_learners;
mod networks;
mod outages;
mod td;
mod vm_learners;
mod vms;

use super::{Decider, Kind};
use crate::Result;
use crate::engine::{Weights, stream};
pub(crate) use jobs::{learning_scheduler, scheduler};

/// Every problem. A new one is registered here.
pub static KINDS: &[Kind] = &[maze::KIND, jobs::KIND, vms::KIND, market::KIND, gym::KIND];

/// A decider from a stored policy alone. One of format 1 may say too little, and gives `None`.
pub(super) fn standalone_decider(policy: &Weights) -> Result<Option<Decider<'static>>> {
    // Only heuristics draw from it.
    let rng = stream(0, "heuristic", 0);
    match policy.label("problem") {
        Some("maze") => maze::standalone_decider(policy),
        Some("jobs") => jobs::standalone_decider(policy, rng),
        Some("vms") => vms::standalone_decider(policy),
        Some("market") => market::standalone_decider(policy).map(Some),
        Some("gym") => gym_policy::standalone_decider(policy, rng),
        _ => Ok(None),
    }
}
