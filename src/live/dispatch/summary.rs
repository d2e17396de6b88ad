//! What a dispatch reports when it ends.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::Value;

use crate::report::{Table, number};

/// The result of a dispatch. A mean over nothing is NaN.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Summary {
    /// Commands in the file.
    pub jobs: usize,
    /// Those that were done in an earlier sitting.
    pub skipped: usize,
    /// Those that were done in this one.
    pub done: usize,
    /// Those that failed or timed out at their last attempt.
    pub failed: usize,
    /// The attempts that each agent ran.
    pub attempts: Vec<usize>,
    /// From the first job's submission to the last one's end.
    pub seconds: f64,
    /// The mean seconds from a job's submission to its end.
    pub mean_response: f64,
    /// The standard deviation of the agents' loads, each capped at 1: the mean over the reports.
    pub load_std: f64,
    /// The share of agents with a load above 1, over the same reports.
    pub overloaded_share: f64,
    /// The folder with the log and the output.
    pub out: PathBuf,
}

impl Summary {
    /// Whether every job is done.
    pub fn is_success(&self) -> bool {
        self.skipped + self.done == self.jobs
    }

    /// The object that `--json` prints.
    pub fn to_json(&self) -> Value {
        serde_json::json!(Self { out: self.out.display().to_string().into(), ..self.clone() })
    }

    /// The same for people.
    pub fn to_table(&self) -> Table {
        let row = |(name, value): (&String, &Value)| match value {
            Value::Array(counts) => {
                Some(vec![name.clone(), counts.iter().map(Value::to_string).collect::<Vec<_>>().join(" ")])
            }
            value => Some(vec![name.clone(), number(value.as_f64()?)]),
        };
        Table::new(["result", "value"], self.to_json().as_object().into_iter().flatten().filter_map(row))
    }
}
