//! Each problem's settings, learners and defaults.

mod gym;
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
