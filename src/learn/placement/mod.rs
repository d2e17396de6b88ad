//! `evolution`: a small network scores each possible placement, and an evolution strategy trains it.
//!
//! Whether a placement was good shows only hundreds of steps later, and only if a large request
//! comes. So whole episodes are compared: the same requests under opposite changes of the weights.

mod duel;
pub(crate) mod evolution;
mod scorer;

pub use evolution::{Evolution, Settings};
pub use scorer::Scorer;
