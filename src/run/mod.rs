//! Whole runs: from a config to a run folder, and from run folders to evaluations and reports.
//!
//! Rank 0 calls the functions of a [`Driver`], and every other rank calls [`serve`].

mod assignment;
mod champion;
mod checkpoint;
mod chosen;
mod config;
mod curve;
mod custom;
mod diagnostics;
mod driver;
mod episodes;
mod evaluate;
mod evaluator;
mod experiment;
mod folder;
mod incumbent;
mod kept_config;
pub mod keys;
mod metrics;
mod migrate;
mod plan;
mod problem;
mod problems;
mod setting;
mod signals;
mod summary;
mod train;

pub(crate) use chosen::Chosen;
pub use config::Config;
pub use custom::Custom;
pub use driver::{Driver, Event, serve};
pub use evaluate::{Comparison, compare, evaluate, report};
pub(crate) use evaluate::{problem_of, standalone_decider, with_decider};
pub use experiment::{ExperimentOptions, Findings};
pub(crate) use folder::{CONFIG, Folder, HISTORY, POLICY};
pub use metrics::{Metric, Metrics};
pub(crate) use problem::Decider;
pub use problem::Kind;
pub use problems::KINDS;
pub(crate) use problems::{learning_scheduler, scheduler};
pub use setting::parse_duration;
pub use signals::Signals;
pub use summary::{Stop, Summary};

/// The version of everything in a run folder.
pub(crate) const FORMAT: u32 = 2;

/// Refuses a file that a later release wrote.
pub(crate) fn check_format(path: &std::path::Path, format: u32) -> crate::Result<()> {
    if format > FORMAT {
        let cause = format!("format version {format} is newer than this release's {FORMAT}: upgrade dividend");
        return Err(crate::Error::in_file(path, cause));
    }
    Ok(())
}
