//! Runs of a program's own learner or environment, with all that the command's runs have.

use std::path::PathBuf;
use std::sync::Arc;

use super::checkpoint::Reader;
use super::driver::{Home, serve_with};
use super::episodes::{Episodes, Part};
use super::folder::{CHECKPOINT, Folder};
use super::keys::{OUT, SEED};
use super::problem::{Decider, Policy, Problem, Recipe, Sample, build, read_workers};
use super::{Config, Driver, Event, Kind, Metric, Metrics, Signals, Summary};
use crate::engine::{Cluster, PeerLearner, Rng, Totals, Weights, Work};
use crate::input::Inputs;
use crate::{Error, Result};

pub(super) const KIND: Kind = Kind {
    name: "custom",
    about: "",
    examples: "",
    problem_keys: &[],
    learner_keys: &[],
    heuristics: &[],
    quality: &[],
    trade_off: None,
    files: &[],
    load: |_, _| Err(foreign()),
};

fn foreign() -> Error {
    Error::input("this run is of a program's own problem, so only that program can use it")
}

/// A learner of your own, or one of this crate's on an environment of your own.
///
/// See `examples/` for one of each.
pub struct Custom<B, E> {
    /// Names the learner in the summary.
    pub name: &'static str,
    /// Builds the learner from the run's seed. Every rank calls it, and must get the same learner.
    pub learner: B,
    /// Measures a model, for the learning curve and the summary. It gives each measure's name and value.
    pub evaluate: E,
    /// What each worker does between merges, unless the config says.
    pub interval: Work,
    /// What all do together, unless the config says.
    pub budget: Work,
}

impl<L: PeerLearner, B: Fn(u64) -> L + Sync, E: Fn(&Weights) -> Result<Vec<(&'static str, f64)>> + Sync> Custom<B, E> {
    /// Trains, and writes a run folder. Every rank calls this, and rank 0 gets the summary.
    ///
    /// `settings` are names and values of the flags that all problems share, such as `("workers", "8")`.
    /// If the folder that `out` names has a checkpoint, the run continues from it.
    ///
    /// During the call, the [`Signals`] that stop the command stop this too, with a checkpoint and a summary that says
    /// so. Notes, and the cause of a failure that ends all ranks, go to standard error.
    pub fn train(&self, cluster: &Cluster, settings: &[(String, String)]) -> Result<Option<Summary>> {
        let signals = Signals::catch(&Arc::default());
        if !cluster.is_master() {
            // The master would wait for ever for a rank that only returned, and a panic ends all ranks.
            serve_with(cluster, |_, _| Ok(Box::new(self))).unwrap_or_else(|error| panic!("{error}"));
            return Ok(None);
        }
        // An abort returns nothing, so this is the only way by which its cause can be told.
        let mut driver = Driver::new(cluster, signals.interrupt(), |event| {
            if let Event::Note(note) = event {
                eprintln!("note: {note}");
            }
        });
        let mut config = Config::from_flags(KIND.name, None, settings)?;
        let home = match config.clone().get::<PathBuf>(&OUT)?.filter(|out| out.join(CHECKPOINT).exists()) {
            Some(run) => {
                let (folder, (header, reader)) = (Folder::claim(&run)?, Reader::of_run(&run)?);
                config = config.continuing(&header, &run)?;
                Home::Resumed(folder, Box::new(header), reader)
            }
            None => Home::New,
        };
        Ok(Some(driver.run_loaded(config, Inputs::default(), &self, home)?.0))
    }
}

impl<'c, L: PeerLearner + 'c, B: Fn(u64) -> L + Sync, E: Fn(&Weights) -> Result<Vec<(&'static str, f64)>> + Sync>
    Problem for &'c Custom<B, E>
{
    fn describe(&self) -> String {
        "a program's own problem".to_owned()
    }

    fn recipe(&self, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        let learner = (self.learner)(config.get_or(&SEED, 0)?);
        let upgrade = super::migrate::networks(&learner, None);
        let recipe = Recipe::new(self.name, read_workers(config, workers)?, self.interval, self.budget, build(learner));
        Ok(Recipe { logs_diagnostics: true, upgrade, ..recipe })
    }

    fn evaluation_episodes(&self) -> u64 {
        1
    }

    /// The program's measure is one call, on rank 0.
    fn episodes<'a>(&'a self, policies: &'a [Policy], _sample: Sample) -> Result<Episodes<'a>> {
        let &[Policy::Learned(model)] = policies else { return Err(foreign()) };
        let measure = move || {
            let metrics = (self.evaluate)(model)?.into_iter().map(|(name, value)| Metric::exact(name, value));
            Ok(Part::whole(Metrics(metrics.collect()), 0))
        };
        Ok(Episodes::new(1, move |_, _| measure(), |metrics| metrics))
    }

    /// Its cost is unknown, so every point of the curve is taken.
    fn expected_span(&self, _sample: Sample, _totals: &Totals, _workers: usize) -> u64 {
        0
    }

    fn decider(&self, _policy: Policy, _rng: Rng) -> Result<Decider<'_>> {
        Err(foreign())
    }
}
