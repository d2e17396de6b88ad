//! Policies at work: answering another program, and placing real jobs.

mod decide;
pub mod dispatch;

pub use decide::{Subject, decide};
