//! The Gymnasium tables. In format 1 the master held the table alone, and did not watch it settle.

use super::{State, decode, encode};
use crate::Result;
use crate::learn::table::settling::Master;

/// The workers stay as they are.
pub(in crate::run) fn gym_table(stored: State) -> Result<State> {
    Ok(State { shared: encode(&Master::watching(decode(&stored.shared)?)), ..stored })
}
