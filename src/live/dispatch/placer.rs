//! The policy that places the jobs.

use super::Options;
use super::agent::Capacity;
use super::market::Exchange;
use crate::engine::stream;
use crate::env::jobs::Scheduler;
use crate::learn::sarsa::scorer::Online;
use crate::run::{self, Chosen, Config};
use crate::{Error, Result};

const MARKET: &str = "contract-net";

pub(super) enum Placer {
    Fixed(Box<dyn Scheduler>),
    /// With the config that makes a run of what it learns.
    Learning(Box<Online>, String),
    Market(Box<Exchange>),
}

impl Placer {
    pub fn new(options: &Options, capacities: &[Capacity]) -> Result<Self> {
        let policy = options.policy_in_force();
        let is_market = policy.eq_ignore_ascii_case(MARKET);
        let chosen = (!is_market).then(|| Chosen::find(Config::new("jobs")?.kind(), &policy, &[MARKET]));
        match (chosen.transpose()?, options.learns) {
            (Some(Chosen::Run(mut config, weights)), true) => {
                let online = run::learning_scheduler(&mut config, &weights, capacities.len())?;
                let stored = crate::input::read_text(&std::path::Path::new(&policy).join(run::CONFIG), 16)?;
                Ok(Self::Learning(Box::new(online), stored))
            }
            (_, true) => Err(Error::input("--learn needs a run folder as the --policy")),
            (Some(chosen), _) => {
                run::scheduler(chosen.policy(), capacities.len(), stream(options.seed, "heuristic", 0)).map(Self::Fixed)
            }
            (None, _) => Ok(Self::Market(Box::new(Exchange::new(capacities)))),
        }
    }

    pub fn is_market(&self) -> bool {
        matches!(self, Self::Market(_))
    }
}
