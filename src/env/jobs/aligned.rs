//! `sacct`'s output without `--parsable2`: columns of fixed widths, which a row of dashes shows.

use std::path::Path;

use crate::input::{LONGEST_HEADER, check_room, lines, numbered_lines};
use crate::{Error, Result};

/// The dashes are looked for in this many lines.
const DASHES_WITHIN: usize = 100;

/// The same lines with bars between the columns, or `None` if `text` is not of this form.
pub(super) fn with_bars(text: &str, path: &Path) -> Result<Option<String>> {
    let is_dashes = |line: &str| line.contains("- -") && line.chars().all(|letter| letter == '-' || letter == ' ');
    let pairs = numbered_lines(text).zip(numbered_lines(text).skip(1)).take(DASHES_WITHIN);
    let mut pairs = pairs
        .filter(|((_, above), (_, line))| line.len() <= LONGEST_HEADER && is_dashes(line) && above.contains("Submit"));
    let Some(((header_line, header), (_, dashes))) = pairs.next() else { return Ok(None) };
    check_room(path, 3 * text.len() + 2 * dashes.split(' ').count() * lines(text).count())?;
    let cells = |line: &str| -> Vec<String> {
        // Slurm pads by bytes.
        let mut rest = line.as_bytes();
        let next = |column: &str| {
            // A long time is not cut, and pushes the rest of the row along.
            let end = (column.len()..rest.len()).find(|&at| rest[at] == b' ').map_or(rest.len(), |at| at + 1);
            let cell = rest.split_off(..end).unwrap_or_default();
            String::from_utf8_lossy(cell).trim().replace('|', " ")
        };
        dashes.split(' ').map(next).collect()
    };
    if let Some((number, last)) = lines(text).last()
        && !text.ends_with(['\n', '\r'])
        && (1..dashes.trim_end().len()).contains(&last.trim_end().len())
    {
        return Err(Error::at_line(path, number, "the file is cut off: this row is shorter than the header"));
    }
    let (names, mut barred) = (cells(header), String::new());
    for (number, line) in lines(text) {
        if number >= header_line && !is_dashes(line) && !line.trim().is_empty() {
            let mut row = cells(line);
            for (_, limit) in
                names.iter().zip(&mut row).filter(|(name, cell)| *name == "Timelimit" && cell.ends_with('+'))
            {
                // Ten days or more lose their seconds. `Partition_Limit` says nothing.
                *limit = limit.strip_suffix(":+").map(|begun| format!("{begun}:00")).unwrap_or_default();
            }
            // Other values that are cut do not parse, or do not matter.
            let has_lost_meaning = |(name, cell): &(&String, &String)| {
                cell.ends_with('+')
                    && (name.ends_with("TRES") || (name.starts_with("JobID") && !cell.contains(['.', '['])))
            };
            if let Some((name, cell)) = names.iter().zip(&row).find(has_lost_meaning) {
                let cause = format!("sacct has cut {name} short, to {cell:?}: export the log with --parsable2");
                return Err(Error::at_line(path, number, cause));
            }
            barred += &row.join("|");
        }
        barred.push('\n');
    }
    Ok(Some(barred))
}
