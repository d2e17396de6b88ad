//! A grid market: brokers buy time from resource agents by the FIPA contract net.
//!
//! The agents know each other only through messages, and have no clock or I/O. A [`Simulation`]
//! drives them here, and `dispatch` drives the same agents over MPI.

mod acl;
pub(crate) mod agents;
mod calendar;
mod generate;
pub(crate) mod message;
mod order;
mod plan;
mod read;
mod record;
mod scenario;
mod selling;
mod simulation;
mod terms;
#[cfg(test)]
mod tests;

pub use message::Reason;
pub use order::{Draft, DraftTask, Order, Priorities, Terms};
pub use plan::Strategy;
pub use record::{Ending, Execution, Fate, Record};
pub use scenario::{Conditions, Demand, Provider, Scenario};
pub use selling::{Pricing, Selling, Situation};
pub use simulation::Simulation;
pub use terms::Shortfall;
