//! Whole runs: from a config to a run folder, and from run folders to evaluations and reports.
//!
//! Rank 0 calls the functions of a [`Driver`], and every other rank calls [`serve`].

mod checkpoint;
mod config;
mod driver;
mod evaluate;
mod experiment;
mod folder;
pub mod keys;
mod metrics;
mod plan;
mod problem;
mod problems;
mod setting;
mod summary;
mod train;

pub use config::Config;
pub use driver::{Driver, Event, serve};
pub use evaluate::{Comparison, compare, evaluate, report};
pub use experiment::{ExperimentOptions, Findings};
pub use metrics::{Metric, Metrics};
pub use problem::Kind;
pub use problems::KINDS;
pub use setting::parse_duration;
pub use summary::{Stop, Summary};

/// The version of everything in a run folder.
const FORMAT: u32 = 1;

/// Refuses a file that a later release wrote.
fn check_format(path: &std::path::Path, format: u32) -> crate::Result<()> {
    if format > FORMAT {
        let cause = format!("format version {format} is newer than this release's {FORMAT}: upgrade dividend");
        return Err(crate::Error::in_file(path, cause));
    }
    Ok(())
}
