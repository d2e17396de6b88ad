//! What the agents say to each other. Times are seconds, and work is seconds at speed 1.

use serde::{Deserialize, Serialize};

use super::calendar::Calendar;

/// A set of resource types, one bit each.
pub(crate) type Types = u64;
/// Every provider has this type, and so can take the tasks that name none.
pub(crate) const ANY_TYPE: Types = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Address {
    Resource(u32),
    Directory(u32),
    Broker(u32),
    Keeper,
}

/// A conversation: one round of negotiation over an order, and the contracts that come of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub order: u32,
    pub round: u32,
}

impl Topic {
    pub const REGISTRATION: Self = Self { order: u32::MAX, round: 0 };
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Message {
    pub from: Address,
    pub to: Address,
    pub topic: Topic,
    /// Counts the binding messages from this sender to this receiver, from 1. Others have 0.
    pub serial: u32,
    pub content: Content,
}

/// Why an agent refused, a bid lost, a contract failed, or an order was declined or given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    /// The resource is out of order.
    ResourceDown,
    /// The agent takes no more bookings.
    QueueFull,
    /// The provider has none of the types asked for.
    WrongType,
    /// The provider's quality or reliability is below the order's minimum.
    BelowMinimum,
    /// The message came after its deadline.
    TooLate,
    /// The bid costs more than the winning bids do on average.
    TooDear,
    /// The bid is cheap enough, but too slow or too busy.
    TooSlow,
    /// Another broker booked the time first.
    SlotTaken,
    /// No usable bid came for some task.
    NoProvider,
    /// No plan ends in time.
    Deadline,
    /// No plan that ends in time is cheap enough.
    Budget,
    /// The message was damaged on its way.
    Unreadable,
    /// The receiver has no use for such a message.
    Unexpected,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Search {
    pub broker: u32,
    pub types: Types,
    /// The types for which no provider has been found on the way here.
    pub unmatched: Types,
    /// How many more providers the broker would like.
    pub wanted: u32,
    /// Split among the directories that are asked, so the broker can tell when all have answered.
    pub share: f64,
    /// After this, the broker no longer listens.
    pub until: f64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Call {
    pub types: Types,
    pub work: f64,
    /// The part of it that needs a named type.
    pub typed_work: f64,
    pub deadline: f64,
    pub budget: f64,
    /// The weight on time, as a share of the weights on time and price.
    pub haste: f32,
    pub min_quality: f32,
    pub min_reliability: f32,
    pub reply_by: f64,
}

/// A bid for any tasks of an order, at any time outside `busy`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub types: Types,
    /// Seconds and money for a unit of work.
    pub pace: f64,
    pub price: f64,
    pub quality: f32,
    pub reliability: f32,
    pub busy: Calendar,
}

/// The agreement on one task.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Sla {
    pub provider: u32,
    pub task: u32,
    pub work: f64,
    /// The slot that is booked. It is longer than `seconds` for a provider known to overrun.
    pub start: f64,
    pub end: f64,
    pub seconds: f64,
    pub price: f64,
    pub quality: f32,
}

/// How an agreement ended.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Review {
    Delivered { seconds: f64, quality: f32 },
    Failed,
    Cancelled,
}

/// A provider's reputation.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Standing {
    /// How many times as long as promised it has lately taken, at worst. At least 1.
    pub overrun: f32,
    /// The share of the promised quality that it delivers.
    pub quality: f32,
    /// The share of its agreements that it keeps.
    pub reliability: f32,
}

impl Standing {
    pub const SPOTLESS: Self = Self { overrun: 1.0, quality: 1.0, reliability: 1.0 };
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Content {
    Register(Types),
    Registered,
    Search(Search),
    Found {
        providers: Vec<u32>,
        share: f64,
    },
    Call(Call),
    Offer(Offer),
    Refuse(Reason),
    /// An answer to a bid tells the going price: the mean, by work, of the bids that won.
    Award {
        slas: Vec<Sla>,
        going_price: f64,
    },
    Reject {
        reason: Reason,
        going_price: Option<f64>,
    },
    Signed(Vec<Sla>),
    /// The task's parents have ended.
    Start {
        task: u32,
    },
    Cancel {
        task: u32,
    },
    Cancelled {
        task: u32,
    },
    Done {
        task: u32,
        seconds: f64,
        quality: f32,
    },
    Failure {
        tasks: Vec<u32>,
        reason: Reason,
    },
    Pay {
        task: u32,
        amount: f64,
    },
    File(Vec<Sla>),
    Review {
        task: u32,
        review: Review,
    },
    AskStandings(Vec<u32>),
    Standings(Vec<(u32, Standing)>),
    /// All binding messages up to this serial number have arrived.
    Received(u32),
    NotUnderstood(Reason),
    /// What is left of a message that was damaged on its way.
    Garbled,
}

impl Content {
    /// Whether it concerns a contract, and so must arrive, once and in order.
    pub fn is_binding(&self) -> bool {
        use Content::*;
        matches!(
            self,
            Register(_)
                | Award { .. }
                | Signed(_)
                | Start { .. }
                | Cancel { .. }
                | Done { .. }
                | Failure { .. }
                | Pay { .. }
                | File(_)
                | Review { .. }
        )
    }
}
