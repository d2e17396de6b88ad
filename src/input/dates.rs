//! Moments in a table, whose dates may have the day or the month first.

use super::time::moment;
use super::{Row, Table};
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

/// Refuses times that are a spreadsheet's dates, as the numbers of days behind them, which would pass for seconds.
pub(crate) fn check_not_days(table: &Table, mut times: impl Iterator<Item = f64> + Clone) -> Result<()> {
    // The years from 2000 to 2060.
    if times.clone().all(|time| (36_526.0..58_440.0).contains(&time)) && times.any(|time| time.fract() != 0.0) {
        let remedy = "save them as dates, or as seconds from 0";
        return Err(table.fault(format!("the submit times look like a spreadsheet's day numbers: {remedy}")));
    }
    Ok(())
}
