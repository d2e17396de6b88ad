//! An evaluation as a problem describes it: numbered parts that any rank or thread can play.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Metrics;
use crate::Result;

/// Tells a part with long episodes when to give up.
pub(super) struct Limit<'a> {
    pub steps: u64,
    pub is_interrupted: &'a (dyn Fn() -> bool + Sync),
}

impl Limit<'_> {
    pub const NONE: Limit<'static> = Limit { steps: u64::MAX, is_interrupted: &|| false };

    /// Whether a part that has made `steps` may go on.
    pub fn allows(&self, steps: u64) -> bool {
        steps <= self.steps && !(self.is_interrupted)()
    }
}

/// What came of one part.
#[derive(Serialize, Deserialize)]
pub(super) struct Part<T> {
    /// `None` if it gave up at its [`Limit`].
    pub outcome: Option<T>,
    /// Its cost, in steps that take as long as a step of training.
    pub steps: u64,
}

impl<T> Part<T> {
    pub fn whole(outcome: T, steps: u64) -> Self {
        Self { outcome: Some(outcome), steps }
    }

    /// It has used all the steps that it had, unless it was interrupted, and then they do not count.
    pub fn unfinished(limit: &Limit) -> Self {
        Self { outcome: None, steps: if (limit.is_interrupted)() { 0 } else { limit.steps } }
    }
}

/// Every part's outcome, in the parts' order, in the form in which they travel.
pub(super) struct Outcomes(pub Vec<Vec<u8>>);

impl Outcomes {
    pub fn decode<T: DeserializeOwned>(&self) -> Vec<T> {
        self.0.iter().map(|bytes| postcard::from_bytes(bytes).expect("a problem reads its own outcomes")).collect()
    }
}

type Play<'a> = Box<dyn Fn(u64, &Limit) -> Result<Part<Vec<u8>>> + Sync + 'a>;
type Summarise<'a> = Box<dyn Fn(&Outcomes) -> Vec<Metrics> + Sync + 'a>;

/// The parts depend on the sample alone, and are summarised in order, so the layout cannot change a figure.
pub(super) struct Episodes<'a> {
    pub parts: u64,
    /// The cost, in steps, of what is done once however many workers there are.
    pub serial_steps: u64,
    pub play: Play<'a>,
    /// Gives each policy's metrics.
    pub summarise: Summarise<'a>,
}

impl<'a> Episodes<'a> {
    pub fn new<T: Serialize + DeserializeOwned>(
        parts: u64,
        play: impl Fn(u64, &Limit) -> Result<Part<T>> + Sync + 'a,
        summarise: impl Fn(Vec<T>) -> Vec<Metrics> + Sync + 'a,
    ) -> Self {
        let encode = |outcome: T| postcard::to_stdvec(&outcome).expect("an outcome has a known length");
        Self {
            parts,
            serial_steps: 0,
            play: Box::new(move |part, limit| {
                play(part, limit).map(|Part { outcome, steps }| Part { outcome: outcome.map(encode), steps })
            }),
            summarise: Box::new(move |outcomes| summarise(outcomes.decode())),
        }
    }
}
