//! The usable jobs of a log, and a count of the rows that were not.

use std::path::Path;

use crate::input::Tally;
use crate::{Error, Result};

const YEAR: f64 = 365.25 * 86_400.0;
/// A longer gap is a 0 among dates, and would make the load meaningless.
const MAX_GAP_YEARS: f64 = 10.0;
const MAX_SPAN_YEARS: f64 = 100.0;
/// Processors and GiB. Anything larger is a marker or a mistake.
const MAX_DEMAND: f64 = 1e9;

/// One job of a log.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Job {
    /// When it was submitted, in seconds from any origin.
    pub submit: f64,
    /// How long it runs on a resource that is not overloaded.
    pub seconds: f64,
    /// Processors.
    pub cpu: f64,
    /// GiB, or 0 if the log does not say.
    pub mem: f64,
    /// The time limit that it asked for, in seconds.
    pub limit: Option<f64>,
}

/// A job log.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Log {
    /// In order of submission.
    pub(super) jobs: Vec<Job>,
    skipped: Tally,
}

/// A row's values, each `None` if it is unknown.
#[derive(Default)]
pub(super) struct Entry {
    pub submit: Option<f64>,
    pub seconds: Option<f64>,
    pub cpu: Option<f64>,
    pub mem: Option<f64>,
    pub limit: Option<f64>,
}

impl Log {
    /// The usable jobs, in order of submission.
    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    /// How many rows were left out and why, if any were.
    pub fn skipped(&self) -> Option<String> {
        let rows = self.skipped.rows();
        (rows > 0).then(|| format!("skipped {rows} of {} rows: {}", rows + self.jobs.len(), self.skipped))
    }

    pub(super) fn skip(&mut self, line: usize, reason: &'static str) {
        self.skipped.count(line, reason);
    }

    pub(super) fn add(&mut self, line: usize, entry: Entry) {
        let positive = |value: Option<f64>| value.filter(|&value| value > 0.0);
        let (mem, limit) =
            (positive(entry.mem).unwrap_or(0.0), positive(entry.limit).filter(|limit| limit.is_finite()));
        match (entry.submit.filter(|&submit| submit >= 0.0), positive(entry.seconds), positive(entry.cpu)) {
            (None, ..) => self.skip(line, "without a submit time"),
            (_, None, _) => self.skip(line, "without a run time"),
            (.., None) => self.skip(line, "without processors"),
            (_, Some(seconds), _) if !(1e-6..=YEAR).contains(&seconds) => {
                self.skip(line, "with a run time over a year or under 1 µs")
            }
            (.., Some(cpu)) if cpu < 1.0 / MAX_DEMAND || cpu.max(mem) > MAX_DEMAND => {
                self.skip(line, "with an impossible demand")
            }
            (Some(submit), Some(seconds), Some(cpu)) => self.jobs.push(Job { submit, seconds, cpu, mem, limit }),
        }
    }

    pub(super) fn finish(mut self, path: &Path, first_line: usize) -> Result<Self> {
        self.jobs.sort_by(|a, b| a.submit.total_cmp(&b.submit));
        let (Some(first), Some(last)) = (self.jobs.first(), self.jobs.last()) else {
            let why = self.skipped().unwrap_or_else(|| "it has no rows".to_owned());
            return Err(Error::at_line(path, first_line, format!("the log has no usable jobs: {why}")));
        };
        if let Some([before, _]) =
            self.jobs.windows(2).find(|pair| pair[1].submit - pair[0].submit > MAX_GAP_YEARS * YEAR)
        {
            let cause = format!(
                "no job is submitted for over {MAX_GAP_YEARS} years after time {}: write an unknown time as -1",
                before.submit
            );
            return Err(Error::in_file(path, cause));
        }
        if last.submit - first.submit > MAX_SPAN_YEARS * YEAR {
            let cause = format!(
                "the submit times span more than the limit of {MAX_SPAN_YEARS} years: they must be seconds or dates"
            );
            return Err(Error::in_file(path, cause));
        }
        Ok(self)
    }
}
