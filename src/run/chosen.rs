//! A policy as users name it: a heuristic, or a run folder.

use std::path::{Path, PathBuf};

use super::folder;
use super::keys::INIT;
use super::problem::Policy;
use super::{Config, Kind};
use crate::engine::Weights;
use crate::{Error, Result};

pub(crate) enum Chosen {
    Heuristic(&'static str),
    /// The run's whole config, and its policy.
    Run(Box<Config>, Weights),
}

pub(super) fn config_of(run: &Path) -> Result<Config> {
    super::kept_config::read(run)
}

/// If `config` names a run to start from: with that run's policy, and its problem and learner where it names none.
pub(super) fn with_initial_policy(mut config: Config) -> Result<Config> {
    let Some(run) = config.get::<PathBuf>(&INIT)? else { return Ok(config) };
    let Chosen::Run(stored, policy) = Chosen::of_run(config.kind(), &run)? else { unreachable!("it is a run") };
    let kind = stored.kind();
    let mut config = config.over(stored.only(|key| key.is_among(kind.problem_keys) || key.name == "algo"));
    config.set_initial_policy(policy);
    Ok(config)
}

impl Chosen {
    /// `others` are names that the caller has dealt with, for the message.
    pub fn find(kind: &Kind, name: &str, others: &[&str]) -> Result<Self> {
        let run = Path::new(name);
        if let Some(heuristic) = kind.heuristics.iter().find(|heuristic| heuristic.eq_ignore_ascii_case(name)) {
            return Ok(Self::Heuristic(heuristic));
        } else if !run.is_dir() {
            let names = [kind.heuristics, others].concat().join(", ");
            return Err(Error::Input(format!("`{name}` is neither a run folder nor one of {names}")));
        }
        Self::of_run(kind, run)
    }

    fn of_run(kind: &Kind, run: &Path) -> Result<Self> {
        let config = config_of(run)?;
        if config.kind().name != kind.name {
            return Err(Error::in_file(run, format!("this run is of {}, not of {}", config.kind().name, kind.name)));
        }
        Ok(Self::Run(Box::new(config), folder::read_policy(run)?))
    }

    pub fn policy(&self) -> Policy<'_> {
        match self {
            Self::Heuristic(name) => Policy::Heuristic(name),
            Self::Run(_, weights) => Policy::Learned(weights),
        }
    }

    /// `config`, with what it leaves open about the problem taken from the run.
    pub fn complete(&self, config: Config) -> Config {
        let Self::Run(stored, _) = self else { return config };
        config.over(stored.clone().only(|key| key.is_among(stored.kind().problem_keys)))
    }
}
