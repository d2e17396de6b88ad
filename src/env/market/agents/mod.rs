//! The agents. Each is a state machine: messages and alarms go in, and [`Effect`]s come out.

mod broker;
mod case;
mod directory;
mod keeper;
mod post;
mod resource;

pub(crate) use broker::{Broker, BrokerRules, Report};
pub(crate) use directory::Directory;
pub(crate) use keeper::{Filed, Keeper};
pub(crate) use post::{Agent, Alarm, Effect, Post, Role};
pub(crate) use resource::{Listing, ResourceAgent};
