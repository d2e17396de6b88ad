//! Tables of text, for a terminal or a CSV file.

use std::fmt;

/// Rows of text under a header. Displays as aligned columns.
#[derive(Debug, Clone, Default)]
pub struct Table {
    /// The column names.
    pub header: Vec<String>,
    /// The cells, row by row.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new<S: Into<String>>(
        header: impl IntoIterator<Item = S>,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        Self { header: header.into_iter().map(Into::into).collect(), rows: rows.into_iter().collect() }
    }

    /// From rows of names and values. A column that a row lacks is empty there.
    pub(crate) fn of_records(records: impl IntoIterator<Item = Vec<(String, String)>>) -> Self {
        let (records, mut header) = (Vec::from_iter(records), Vec::new());
        for (name, _) in records.iter().flatten() {
            if !header.contains(name) {
                header.push(name.clone());
            }
        }
        let value = |record: &[(String, String)], name| {
            record.iter().find(|(other, _)| other == name).map(|(_, value)| value.clone())
        };
        let rows = records
            .iter()
            .map(|record| header.iter().map(|name| value(record, name).unwrap_or_default()).collect())
            .collect();
        Self { header, rows }
    }

    fn lines(&self) -> impl Iterator<Item = &Vec<String>> {
        std::iter::once(&self.header).chain(&self.rows)
    }

    /// The table as CSV. Text that a spreadsheet would take for a formula gets an apostrophe.
    pub fn to_csv(&self) -> Vec<u8> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for line in self.lines() {
            writer.write_record(line.iter().map(|cell| as_text(cell))).expect("rows are as long as the header");
        }
        writer.into_inner().expect("memory takes every write")
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.lines().map(|line| line[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.header.len()).map(width).collect();
        for line in self.lines() {
            let cells: Vec<String> = line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
            writeln!(out, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// A cell that no spreadsheet takes for a formula.
pub(crate) fn as_text(cell: &str) -> String {
    let is_formula = cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && cell.parse::<f64>().is_err();
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}

/// Decimal places that show four significant digits.
fn places(value: f64) -> usize {
    if value.fract() == 0.0 { 0 } else { (3.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize }
}

/// A number for people.
pub(crate) fn number(value: f64) -> String {
    estimate(value, None)
}

/// A mean for people, with the margin of its interval.
pub(crate) fn estimate(mean: f64, margin: Option<f64>) -> String {
    let places = places(mean);
    match margin {
        _ if mean.is_nan() => "n/a".to_owned(),
        Some(margin) if margin > 0.0 => format!("{mean:.places$} ± {margin:.places$}"),
        _ => format!("{mean:.places$}"),
    }
}

/// A number for programs: every digit, or nothing where it is undefined.
pub(crate) fn exact(value: f64) -> String {
    if value.is_finite() { value.to_string() } else { String::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_stay_text_and_numbers_stay_numbers() {
        let table = Table::new(["a", "b"], [vec!["=1+1".to_owned(), "-2.5".to_owned()]]);
        assert_eq!(table.to_csv(), b"a,b\n'=1+1,-2.5\n");
    }
}
