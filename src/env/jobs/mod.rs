//! Job scheduling on a grid of unequal resources that report their load late and sometimes leave.

mod aligned;
mod desk;
mod evaluate;
mod heuristics;
mod log;
mod read;
mod resource;
mod scenario;
mod simulation;
mod view;

pub(crate) use desk::{Desk, Workload};
pub use evaluate::{Outcome, Snapshot, play};
pub use heuristics::Heuristic;
pub use log::{Job, Log};
pub use scenario::{Resource, Scenario, Span};
pub use simulation::Simulation;
pub use view::{Choice, Event, Report, Scheduler, Scheduling, Seen, Usage, View};
