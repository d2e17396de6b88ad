//! Tables, charts, pictures and HTML pages. Turns values into bytes, and touches no file.

mod chart;
mod filling;
mod load;
mod market;
mod maze;
mod page;
mod table;

pub(crate) use chart::{Chart, Series};
pub(crate) use filling::{Filling, filling_picture};
pub(crate) use load::{LoadHistory, load_picture};
pub(crate) use market::market_picture;
pub(crate) use maze::maze_picture;
pub(crate) use page::{Page, Picture};
pub use table::Table;
pub(crate) use table::{as_text, estimate, exact, number};
