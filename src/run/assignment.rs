//! What rank 0 sends so that another rank can build the same problem and learner without touching a file.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Config;
use super::folder::CONFIG;
use super::keys::{THREADS, TIME_LIMIT};
use crate::engine::{Cluster, Weights};
use crate::input::Inputs;
use crate::{Error, Result};

/// What the other ranks are to help with.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Task {
    Training,
    /// The evaluator's request follows.
    Evaluation,
    /// An experiment's cells, in groups.
    Cells(Shape),
}

/// How a cluster is divided among cells that run side by side.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Shape {
    /// In each group.
    pub ranks: usize,
    /// The cells that a group runs at once.
    pub slots: usize,
    /// For each cell, in each of its ranks.
    pub threads: usize,
}

/// `I` is [`Inputs`], or a reference to them.
#[derive(Serialize, Deserialize)]
pub(super) struct Assignment<I> {
    pub task: Task,
    /// Resolved, so it lacks the next two.
    pub config: String,
    pub threads: Option<usize>,
    pub time_limit: Option<Duration>,
    pub inputs: I,
    /// The policy to start from, in safetensors form.
    pub initial_policy: Option<Vec<u8>>,
}

impl<I: Serialize> Assignment<I> {
    /// On rank 0.
    pub fn broadcast(&self, cluster: &Cluster) {
        if cluster.ranks() > 1 {
            cluster.broadcast(&mut postcard::to_stdvec(self).expect("paths come from UTF-8 text"));
        }
    }
}

impl Assignment<Inputs> {
    /// For a task that needs no problem.
    pub fn of_task(task: Task) -> Self {
        Self {
            task,
            config: String::new(),
            threads: None,
            time_limit: None,
            inputs: Inputs::default(),
            initial_policy: None,
        }
    }

    /// On every other rank. An empty message says that there is no more to do.
    pub fn receive(cluster: &Cluster) -> Result<Option<Self>> {
        let mut message = Vec::new();
        cluster.broadcast(&mut message);
        let assignment = (!message.is_empty()).then(|| postcard::from_bytes(&message));
        assignment.transpose().map_err(|_| Error::Failed("the ranks run different builds".to_owned()))
    }

    pub fn open(self) -> Result<(Config, Inputs)> {
        let mut config = Config::from_toml(&self.config, Path::new(CONFIG))?;
        if let Some(threads) = self.threads {
            config.set(THREADS.name, threads)?;
        }
        if let Some(limit) = self.time_limit {
            config.set(TIME_LIMIT.name, humantime::format_duration(limit))?;
        }
        if let Some(policy) = self.initial_policy {
            config.set_initial_policy(Weights::from_safetensors(&policy)?.0);
        }
        Ok((config, self.inputs))
    }
}
