//! Parallel Profit Sharing (Kushida, Takahashi, Ueda and Miyahara), and our best-credit variant.
//!
//! | Variant | Type |
//! |---|---|
//! | `ps`, `ps-v4`, `ps-v5` | [`Shared`] |
//! | `ps-v1` to `ps-v3` | [`Partitioned`] |
//! | `ps-best` | [`BestCredit`] |
//!
//! Every model has a tensor `action`: each state's greedy move, or 255 where nothing was learned.

mod best;
mod credit;
mod explorer;
mod history;
mod lanes;
mod news;
mod partitioned;
mod recency;
mod shared;
mod table;
#[cfg(test)]
mod tests;

pub use best::BestCredit;
pub use partitioned::{BorderValue, Partitioned};
pub use shared::Shared;

use super::Instructions;

/// The most episodes that a worker can have in flight.
pub const MAX_LANES: usize = 64;

/// What all variants share.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// The paper's 1/S: each rule gets this share of the next one's credit. From 10⁻⁶ to 1.
    pub decay: f32,
    /// An episode is cut off, unrewarded, after this many steps.
    pub step_cap: u64,
    /// Episodes in flight in each worker, from 1 to [`MAX_LANES`]. 1 gives the paper's exact order.
    pub lanes: usize,
    /// The code path.
    pub instructions: Instructions,
}

impl Default for Settings {
    /// The paper's decay. Eight lanes hide the latency of one step on current CPUs.
    fn default() -> Self {
        Self { decay: 0.5, step_cap: 1 << 20, lanes: 8, instructions: Instructions::Detected }
    }
}
