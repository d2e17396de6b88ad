//! Each problem's settings, learners and defaults.

mod maze;

use super::Kind;

/// Every problem. A new one is registered here.
pub static KINDS: &[Kind] = &[maze::KIND];
