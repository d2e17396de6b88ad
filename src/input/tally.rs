//! Counts the rows of a file that were odd, by reason.

use std::fmt;

/// Displays as `2 without a run time (first at line 7), …`.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Tally {
    /// Each reason with its rows and its first line.
    reasons: Vec<(&'static str, usize, usize)>,
}

impl Tally {
    pub fn count(&mut self, line: usize, reason: &'static str) {
        match self.reasons.iter_mut().find(|(other, ..)| *other == reason) {
            Some((_, rows, _)) => *rows += 1,
            None => self.reasons.push((reason, 1, line)),
        }
    }

    pub fn rows(&self) -> usize {
        self.reasons.iter().map(|(_, rows, _)| rows).sum()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reasons = self.reasons.iter().map(|(reason, rows, line)| format!("{rows} {reason} (first at line {line})"));
        out.write_str(&reasons.collect::<Vec<_>>().join(", "))
    }
}
