//! Each problem's settings, learners and defaults.

mod jobs;
mod maze;
mod td;

use super::Kind;

/// Every problem. A new one is registered here.
pub static KINDS: &[Kind] = &[maze::KIND, jobs::KIND];
