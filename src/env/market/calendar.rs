//! The times at which a resource is taken.

use serde::{Deserialize, Serialize};

/// After this many gaps that are too short, a task goes to the end. Looking on would make planning quadratic.
const MOST_GAPS: usize = 16;

/// Spans of time, in order, that do not overlap.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Calendar(pub Vec<(f64, f64)>);

impl Calendar {
    /// The first start from `ready` on at which `seconds` are free, and its place among the spans.
    #[inline]
    pub fn first_gap(&self, ready: f64, seconds: f64) -> (f64, usize) {
        // Plans grow at their ends, so the search widens from there.
        let mut recent = self.0.len();
        while recent > 0 && self.0[recent - 1].1 > ready {
            recent = recent.saturating_sub(4 + 3 * (self.0.len() - recent));
        }
        let (mut start, first) = (ready, recent + self.0[recent..].partition_point(|&(_, end)| end <= ready));
        let mut place = first;
        while self.0.get(place).is_some_and(|&(next, _)| start + seconds > next) {
            place = if place < first + MOST_GAPS { place + 1 } else { self.0.len() };
            start = self.0[place - 1].1;
        }
        (start, place)
    }

    /// Takes a gap that [`first_gap`](Self::first_gap) found. Returns whether the span before it was drawn
    /// out, which keeps the search short when many tasks follow each other.
    #[inline]
    pub fn take(&mut self, place: usize, start: f64, end: f64) -> bool {
        match self.0[..place].last_mut().filter(|(_, before)| *before == start) {
            Some((_, before)) => *before = end,
            None => {
                self.0.insert(place, (start, end));
                return false;
            }
        }
        true
    }

    /// Undoes the last [`take`](Self::take).
    #[inline]
    pub fn give_back(&mut self, place: usize, start: f64, was_joined: bool) {
        if was_joined {
            self.0[place - 1].1 = start;
        } else {
            self.0.remove(place);
        }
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
