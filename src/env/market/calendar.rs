//! The times at which a resource is taken.

use serde::{Deserialize, Serialize};

/// Spans of time, in order, that do not overlap.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Calendar(pub Vec<(f64, f64)>);

impl Calendar {
    /// The first start from `ready` on at which `seconds` are free, and its place among the spans.
    #[inline]
    pub fn first_gap(&self, ready: f64, seconds: f64) -> (f64, usize) {
        let (mut start, mut place) = (ready, self.0.partition_point(|&(_, end)| end <= ready));
        while let Some(&(_, end)) = self.0.get(place).filter(|(next, _)| start + seconds > *next) {
            (start, place) = (end, place + 1);
        }
        (start, place)
    }

    /// Adds a span that starts no earlier than the last, joining them if they touch.
    pub fn append(&mut self, start: f64, end: f64) {
        match self.0.last_mut() {
            Some((_, last_end)) if *last_end >= start => *last_end = last_end.max(end),
            _ => self.0.push((start, end)),
        }
    }

    /// The share of the time from `from` to `until` that is taken.
    pub fn share_taken(&self, from: f64, until: f64) -> f64 {
        let taken: f64 = self.0.iter().map(|&(start, end)| (end.min(until) - start.max(from)).max(0.0)).sum();
        if until > from { taken / (until - from) } else { 1.0 }
    }
}
