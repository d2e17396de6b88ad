//! Each problem's settings, learners and defaults.

mod jobs;
mod maze;
mod td;
mod vm_learners;
mod vms;

use super::Kind;

/// Every problem. A new one is registered here.
pub static KINDS: &[Kind] = &[maze::KIND, jobs::KIND, vms::KIND];
