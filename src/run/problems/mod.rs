//! Each problem's settings, learners and defaults.

mod gym;
mod gym_networks;
mod gym_policy;
mod gym_tables;
mod jobs;
mod market;
mod market_settings;
mod maze;
mod networks;
mod outages;
mod td;
mod vm_learners;
mod vms;

use super::Kind;
pub(crate) use jobs::{learning_scheduler, scheduler};

/// Every problem. A new one is registered here.
pub static KINDS: &[Kind] = &[maze::KIND, jobs::KIND, vms::KIND, market::KIND, gym::KIND];

/// A decider from a stored policy alone, if its file says all that one needs.
pub(super) fn standalone_decider(
    policy: &crate::engine::Weights,
    rng: crate::engine::Rng,
) -> Option<crate::Result<super::Decider<'static>>> {
    gym_policy::standalone_decider(policy, rng)
}
