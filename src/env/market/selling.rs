//! What an agent knows when it names a price, and the rules that need no training.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::engine::Rng;

/// A provider that is always busy asks this much more than an idle one.
const SCARCITY_PREMIUM: f64 = 0.3;

/// How an agent sets its markup: the factor on its list price.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Pricing {
    /// Always this markup.
    Fixed(f64),
    /// 1 when idle, and more as the agent has been, and will be, busy.
    SupplyDemand,
}

impl Pricing {
    /// The most that the rule can ask.
    pub(super) fn highest_markup(self) -> f64 {
        self.markup(&Situation { booked: 1.0, utilisation: 1.0, ..Situation::default() })
    }

    /// The factor on the list price.
    pub fn markup(self, situation: &Situation) -> f64 {
        match self {
            Self::Fixed(markup) => markup,
            Self::SupplyDemand => 1.0 + SCARCITY_PREMIUM * situation.booked.midpoint(situation.utilisation),
        }
    }
}

/// A call for proposals as its receiver sees it. Every part is free of units.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Situation {
    /// The order's budget over what all its work would cost here at the list price.
    pub generosity: f64,
    /// The share of its work that this agent alone could do by the deadline.
    pub reach: f64,
    /// The time to the deadline, in typical deadlines.
    pub length: f64,
    /// The share of the time to the deadline that is booked.
    pub booked: f64,
    /// The share of recent time that the resource was busy.
    pub utilisation: f64,
    /// The calls within about half a typical deadline, and within about two.
    pub calls: [f64; 2],
    /// The share of recent bids that won something.
    pub wins: f64,
    /// What work has lately sold for, over this agent's list price.
    pub going_markup: f64,
    /// The order's weight on time, as a share of its weights on time and price.
    pub haste: f64,
    /// The share of its work that needs a named type, if this agent has one of those.
    pub typed_share: f64,
    /// Whether the order is being negotiated anew.
    pub is_repeat: bool,
}

/// A market as a learner sees it: one agent, the seller, is asked for every price.
pub trait Selling: Sync {
    /// One training episode in progress.
    type Episode: Serialize + DeserializeOwned + Send;

    /// Draws a training episode.
    fn begin(&self, rng: &mut Rng) -> Self::Episode;
    /// Runs to the next call that the seller gets, or to the end of the episode.
    fn advance(&self, episode: &mut Self::Episode) -> Option<Situation>;
    /// Answers the call.
    fn quote(&self, episode: &mut Self::Episode, markup: f64);
    /// What the seller has been paid or is under contract for, in typical deadlines at its list price.
    fn sales(&self, episode: &Self::Episode) -> f64;
}
