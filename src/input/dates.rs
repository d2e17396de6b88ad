//! Moments in a table, whose dates may have the day or the month first.

use super::Row;
use super::time::moment;
use crate::{Error, Result};

/// One way to read a table's dates.
pub(crate) struct Dates {
    /// With the day first (0), or the month (1).
    reading: usize,
    /// About the first date that the other way reads differently.
    ambiguity: Option<Error>,
}

impl Dates {
    /// Calls `read` with the day first, and again with the month first if that would differ. Only one may succeed.
    pub fn either_way<T>(mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let mut dates = Self { reading: 0, ambiguity: None };
        let day_first = read(&mut dates);
        let Some(ambiguity) = dates.ambiguity else { return day_first };
        match (day_first, read(&mut Self { reading: 1, ambiguity: None })) {
            (Ok(_), Ok(_)) => Err(ambiguity),
            (day_first, month_first) => day_first.or(month_first),
        }
    }

    /// A field as seconds, or `None` if it is missing or marked as unknown.
    pub fn seconds(&mut self, row: &Row, column: Option<usize>) -> Result<Option<f64>> {
        row.value(column, "a time, such as 90.5 or 2024-02-01T14:00:00", |text| {
            let readings = moment(text)?;
            if readings[0] != readings[1] {
                self.ambiguity.get_or_insert_with(|| {
                    row.fault(format!("{text:?} may have the day or the month first: write dates as 2024-02-01"))
                });
            }
            readings[self.reading]
        })
    }
}
