//! Placing virtual machines on hosts with NUMA nodes, until one fits nowhere.

mod desk;
mod episode;
mod heuristics;
mod hosts;
mod mdp;
mod occupancy;
mod read_hosts;
mod read_trace;
mod scenario;
mod site;
mod trace;

pub(crate) use desk::Desk;
pub use episode::{Episode, Outcome, Placer, Placing, View};
pub use heuristics::Heuristic;
pub use hosts::{Host, Hosts, PowerTable, Size};
pub use mdp::{Flat, Reward};
pub use occupancy::{Occupancy, Request};
pub use scenario::{Rules, Scenario};
pub(crate) use site::Site;
pub use trace::{Trace, Vm};
