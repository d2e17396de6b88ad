//! Tables with a header row, which is found by its column names and gives the separator.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::Read;
use std::path::Path;

use super::numbered_lines;
use super::text::LINE_LIMIT_MIB;
use crate::{Error, Result};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// A header is looked for in this many lines, which leaves room for a title and comments.
const HEADER_WITHIN: usize = 100;
/// A longer line is no header.
pub(crate) const LONGEST_HEADER: usize = 1 << 18;
/// How a spreadsheet labels a row that sums up the others.
const TOTALS: [&str; 8] = ["total", "totals", "subtotal", "grandtotal", "sum", "average", "avg", "mean"];

pub(crate) struct Table<'a> {
    path: &'a Path,
    pub header_line: usize,
    /// In lower case, letters and digits only.
    names: Vec<String>,
    separator: u8,
    has_decimal_commas: bool,
    /// From the header on.
    text: &'a str,
}

pub(crate) struct Row<'a> {
    table: &'a Table<'a>,
    record: &'a csv::StringRecord,
    pub line: usize,
}

/// Text that gives out only so many bytes, until `left` is topped up. Quotes let one row run over any number of lines.
struct Rationed<'a> {
    text: &'a [u8],
    left: &'a Cell<usize>,
}

impl Read for Rationed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = self.text.read(buffer)?;
        let too_long = || format!("a row after this line is longer than the limit of {LINE_LIMIT_MIB} MiB");
        self.left.set(self.left.get().checked_sub(length).ok_or_else(|| std::io::Error::other(too_long()))?);
        Ok(length)
    }
}

/// In lower case, letters and digits only.
fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

fn reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    // Slurm separates with bars, and never quotes.
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .quoting(separator != b'|')
        .from_reader(text)
}

impl<'a> Table<'a> {
    /// Finds the line and separator that give the most of the `known` column names, if any gives one.
    pub fn find(text: &'a str, path: &'a Path, known: &[&str]) -> Option<Self> {
        let lines = numbered_lines(text).take(HEADER_WITHIN).filter(|(_, line)| line.len() <= LONGEST_HEADER);
        let candidates = lines.flat_map(|(header_line, line)| {
            let text = &text[line.as_ptr().addr() - text.as_ptr().addr()..];
            SEPARATORS.into_iter().filter_map(move |separator| {
                let header = reader(line.as_bytes(), separator).into_records().next()?.ok()?;
                Some(Self {
                    path,
                    header_line,
                    names: header.iter().map(plain).collect(),
                    separator,
                    has_decimal_commas: false,
                    text,
                })
            })
        });
        let matches = |table: &Self| table.names.iter().filter(|name| known.contains(&name.as_str())).count();
        let table = candidates
            .filter(|table| matches(table) > 0)
            .min_by_key(|table| (std::cmp::Reverse(matches(table)), table.text.starts_with('#')))?;
        let is_decimal_comma =
            |bytes: &[u8]| bytes[1] == b',' && bytes[0].is_ascii_digit() && bytes[2].is_ascii_digit();
        Some(Self {
            has_decimal_commas: table.separator == b';' && table.text.as_bytes().windows(3).any(is_decimal_comma),
            ..table
        })
    }

    /// Rewrites a number that has a decimal comma or groups of three digits.
    fn plain_number(&self, text: &str) -> Option<String> {
        let (point, mark) = if self.has_decimal_commas { (',', '.') } else { ('.', ',') };
        let (whole, fraction) =
            text.split_once(point).map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
        // Between tabs, 1,500 could be either.
        let is_mark = |letter| {
            letter == mark && (self.separator != b'\t' || fraction.is_some())
                || [' ', '\u{a0}', '\u{202f}', '\''].contains(&letter)
        };
        let mut later_groups = whole.split(is_mark).skip(1).peekable();
        let needs_rewriting = later_groups.peek().is_some() || (self.has_decimal_commas && fraction.is_some());
        let is_number = needs_rewriting
            && later_groups.all(|group| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit()));
        is_number
            .then(|| whole.replace(is_mark, "") + &fraction.map_or_else(String::new, |fraction| format!(".{fraction}")))
    }

    /// The place of the first of `names` that is a column.
    pub fn column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.names.iter().position(|column| column == name))
    }

    /// The columns' names, in lower case and with letters and digits only.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Whether it may be `sacct`'s, where free text can hold separators and line ends.
    pub fn is_unquoted(&self) -> bool {
        self.separator == b'|'
    }

    /// An error about the header.
    pub fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::at_line(self.path, self.header_line, cause)
    }

    /// The same as [`for_each_row`](Self::for_each_row), but a row with other fields than the header is an error,
    /// unless it is a total.
    pub fn for_each_fitting_row(&self, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        self.for_each_row(|row| {
            row.misfit().filter(|_| !row.is_total()).map_or_else(|| visit(row), |misfit| Err(row.fault(misfit)))
        })
    }

    /// Visits every row that is not empty, a comment or a repeat of the header.
    pub fn for_each_row(&self, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let left = Cell::new(LINE_LIMIT_MIB << 20);
        let mut reader = reader(Rationed { text: self.text.as_bytes(), left: &left }, self.separator);
        let (mut header, mut record) = (csv::StringRecord::new(), csv::StringRecord::new());
        reader.read_record(&mut header).map_err(|cause| self.fault(cause))?;
        let (mut line, mut counted) = (self.header_line, 0);
        let (bytes, ending) = (self.text.as_bytes(), super::line_ending(self.text) as u8);
        while reader.read_record(&mut record).map_err(|cause| Error::at_line(self.path, line, cause))? {
            left.set(LINE_LIMIT_MIB << 20);
            // The reader's own position lies before any empty lines that it skipped.
            let start = record.position().map_or(0, |position| position.byte() as usize);
            let start = start + bytes[start..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
            line += bytes[std::mem::replace(&mut counted, start)..start].iter().filter(|&&byte| byte == ending).count();
            // A spreadsheet's `#DIV/0!` begins a row, not a comment.
            let is_comment =
                record[0].starts_with('#') && (record.len() != header.len() || record[0].starts_with("# "));
            if record.as_slice().trim().is_empty() || is_comment || record == header {
                continue;
            }
            let row = Row { table: self, record: &record, line };
            let lacks_line_end = reader.position().byte() as usize == bytes.len() && !self.text.ends_with(['\n', '\r']);
            if record.len() < self.names.len() && lacks_line_end && !row.is_total() {
                return Err(row.fault(format!(
                    "the file is cut off: this row has {} of {} fields",
                    record.len(),
                    self.names.len()
                )));
            }
            visit(&row)?;
        }
        Ok(())
    }
}

impl Row<'_> {
    /// Why the row's fields do not line up with the header, if they do not.
    pub fn misfit(&self) -> Option<String> {
        let (found, wanted) = (self.record.len(), self.table.names.len());
        let fits = found >= wanted
            && self.record.iter().skip(wanted).all(|extra| extra.trim().is_empty() && !self.table.is_unquoted());
        (!fits).then(|| format!("this row has {found} fields, and the header has {wanted}"))
    }

    /// Whether a spreadsheet has summed up the other rows here: its first text is a label such as `Total`.
    pub fn is_total(&self) -> bool {
        let has_letter = |field: &&str| field.trim_start().starts_with(char::is_alphabetic);
        let label = self.record.iter().find(|field| !field.trim().is_empty()).filter(has_letter);
        label.is_some_and(|label| {
            let is_phrase = label.trim().split_once(' ').is_some_and(|(first, _)| plain(first) == "total");
            is_phrase || TOTALS.contains(&plain(label).as_str())
        })
    }

    /// A field without the space around it.
    pub fn text(&self, column: usize) -> &str {
        self.record.get(column).unwrap_or_default().trim()
    }

    /// Reads a field with `parse`. `None` for a missing column, or a value that is marked as unknown.
    pub fn value<T>(
        &self,
        column: Option<usize>,
        what: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        const UNKNOWN: [&str; 11] =
            ["", "-", "unknown", "none", "na", "n/a", "nan", "null", "invalid", "unlimited", "partition_limit"];
        let Some(column) = column else { return Ok(None) };
        let text = self.text(column);
        if UNKNOWN.iter().any(|unknown| text.eq_ignore_ascii_case(unknown)) {
            return Ok(None);
        }
        let plain = self.table.plain_number(text).map_or(Cow::Borrowed(text), Cow::Owned);
        let fault = || self.fault(format!("{text:.40?} in column `{}` is not {what}", self.table.names[column]));
        parse(&plain).map(Some).ok_or_else(fault)
    }

    /// Reads a field that must have a value.
    pub fn required<T>(&self, column: usize, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        self.value(Some(column), what, parse)?.ok_or_else(|| self.lacks(column, what))
    }

    pub fn lacks(&self, column: usize, what: &str) -> Error {
        self.fault(format!("column `{}` needs {what}", self.table.names[column]))
    }

    pub fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::at_line(self.table.path, self.line, cause)
    }
}
