//! Gymnasium environments, stepped in batches by a Python child for each worker.

mod child;
mod observed;
mod pool;
mod process;
mod spaces;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rand::Rng as _;
use serde::Deserialize;

use crate::engine::Rng;
use crate::{Error, Result};
use child::Child;
pub use observed::{Observed, Played};
use process::Closing;
pub use spaces::{ActionForm, Spaces};

/// Which environment, and how to run it.
#[derive(Debug, Clone)]
pub struct Setup {
    /// As `gymnasium.make` takes it, where `module:Name-v0` imports the module first; or `module:Name` for a class
    /// or a function.
    pub id: String,
    /// A JSON object of keyword arguments for either.
    pub arguments: String,
    /// What goes around each instance, innermost first, as in `FrameStackObservation(3), module:Name(k=2)`.
    pub wrappers: String,
    /// Whether a registered id is made with `gymnasium.make_vec`.
    pub is_vector: bool,
    /// The keys of the parts of a `Dict` or `Tuple` observation to use. None means all.
    pub observed: Vec<String>,
    /// The interpreter.
    pub python: PathBuf,
    /// Episodes in flight in each child.
    pub lanes: usize,
    /// An environment without a time limit is cut off after this many steps.
    pub step_cap: u64,
    /// The seeds that `reset` gets are below 2 to this power, which is from 1 to 63.
    pub seed_bits: u32,
    /// How long a child may take to start, to step its lanes, or to close them.
    pub timeout: Duration,
}

/// What a child says of its environment when it starts.
#[derive(Deserialize)]
struct Description {
    #[serde(flatten)]
    spaces: Spaces,
    #[serde(flatten)]
    traits: Traits,
}

#[derive(Deserialize)]
struct Traits {
    /// Whether it is a vector environment.
    is_vector: bool,
    /// The instances in one whose size cannot be chosen.
    fixed_lanes: Option<usize>,
}

/// What a few random episodes showed.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Trial {
    /// Whether the same seed and actions gave the same observations and rewards twice.
    pub keeps_to_its_seed: bool,
    /// Whether it ends its episodes on time by itself, later than the step cap and without a `TimeLimit` wrapper.
    pub has_own_limit: bool,
}

/// A Gymnasium environment. Dropping it waits until every instance has been closed.
pub struct Gym {
    setup: Setup,
    spaces: Spaces,
    traits: Traits,
    /// Children that have made no step yet.
    fresh: Mutex<Vec<Child>>,
    /// Children that evaluate, kept from one evaluation to the next.
    idle: Mutex<Vec<Child>>,
    closing: Arc<Closing>,
}

impl Gym {
    /// Starts a child, and asks it for the spaces. With a second core, another starts beside it.
    pub fn new(setup: Setup) -> Result<Self> {
        let closing = Arc::default();
        let start = || Child::start(&setup, &closing);
        let (first, second) = std::thread::scope(|scope| {
            let second = (rayon::current_num_threads() > 1).then(|| scope.spawn(|| start().ok()));
            (start(), second.and_then(|second| second.join().ok()?))
        });
        let (child, Description { spaces, traits }) =
            first.map_err(|cause| Error::Input(format!("{}: {cause}", setup.id)))?;
        let fresh = Mutex::new([child].into_iter().chain(second.map(|(child, _)| child)).collect());
        Ok(Self { setup, spaces, traits, fresh, idle: Mutex::default(), closing })
    }

    /// As a learner sees it whose observation is the one number of its state, or else a vector.
    pub fn observed(&self, is_numbered: bool) -> Observed<'_> {
        Observed { gym: self, is_numbered, lanes: self.traits.fixed_lanes.unwrap_or(self.setup.lanes) }
    }

    /// Plays a few episodes at random, the same ones every time.
    pub fn hold_trial(&self) -> Result<Trial> {
        self.ask(|child| child.hold_trial(self.setup.step_cap))
    }

    /// A hash of the environment's code, and of all that it has imported so far.
    pub fn fingerprint(&self) -> Result<String> {
        self.ask(Child::fingerprint)
    }

    fn ask<T>(&self, question: impl FnOnce(&mut Child) -> std::result::Result<T, String>) -> Result<T> {
        let ask = || {
            let mut child = self.evaluating_child()?;
            let answer = question(&mut child)?;
            self.idle().push(child);
            Ok(answer)
        };
        ask().map_err(|cause| self.failure(cause))
    }

    /// Leaves it to the environment to end its episodes.
    pub fn lift_step_cap(&mut self) {
        self.setup.step_cap = u64::MAX;
    }

    fn fresh_child(&self) -> std::result::Result<Child, String> {
        let waiting = self.fresh.lock().expect("nothing panics under the lock").pop();
        waiting.map_or_else(|| Child::start(&self.setup, &self.closing).map(|(child, _)| child), Ok)
    }

    fn evaluating_child(&self) -> std::result::Result<Child, String> {
        let waiting = self.idle().pop();
        waiting.map_or_else(|| self.fresh_child(), Ok)
    }

    fn seed_from(&self, rng: &mut Rng) -> i64 {
        (rng.next_u64() >> (64 - self.setup.seed_bits)) as i64
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Child>> {
        self.idle.lock().expect("nothing panics under the lock")
    }

    /// What the environment takes and gives.
    pub fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    fn failure(&self, cause: String) -> Error {
        Error::Failed(format!("{}: {cause}", self.setup.id))
    }
}
