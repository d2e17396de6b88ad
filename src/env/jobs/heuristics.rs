//! Schedulers that need no training. None of them delays a job.

use super::{Choice, Scheduler, Seen, View};
use crate::engine::Rng;
use crate::env::below;

/// A rule for choosing a resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Heuristic {
    /// Any resource, equally often.
    Random,
    /// Each resource in turn.
    RoundRobin,
    /// Least loaded first, by the last report.
    Llf,
    /// Least loaded first, by the last report plus the jobs sent since.
    LlfTracked,
    /// The less loaded of two random resources, by the last report.
    PowerOfTwo,
    /// The least tracked load once this job is added, which sends large jobs to large resources.
    LlfAhead,
}

impl Heuristic {
    /// The rule as a scheduler for one episode.
    pub fn scheduler(self, rng: Rng) -> impl Scheduler {
        Ruled { rule: self, rng, turn: 0 }
    }
}

struct Ruled {
    rule: Heuristic,
    rng: Rng,
    turn: usize,
}

/// A tie goes to the larger resource.
#[inline(always)]
fn least<'a>(among: impl Iterator<Item = (usize, &'a Seen)>, load: impl Fn(&Seen) -> f64) -> usize {
    let scored = among.map(|(index, seen)| ((load(seen), seen.per_cpu), index));
    scored.reduce(|best, other| if other.0 < best.0 { other } else { best }).expect("a resource is present").1
}

impl Ruled {
    /// A random present resource, other than `except` if there is another.
    fn any(&mut self, view: &View, except: Option<usize>) -> usize {
        let is_eligible = |index: &usize| view.resources[*index].is_present && Some(*index) != except;
        match except {
            Some(only) if view.present().nth(1).is_none() => only,
            _ => std::iter::repeat_with(|| below(&mut self.rng, view.resources.len()))
                .find(is_eligible)
                .expect("the search is endless"),
        }
    }
}

impl Scheduler for Ruled {
    fn choose(&mut self, view: &View) -> Choice {
        let reported = |seen: &Seen| seen.load(seen.reported);
        Choice::Resource(match self.rule {
            Heuristic::Random => self.any(view, None),
            Heuristic::RoundRobin => {
                let mut turns = (self.turn..).map(|turn| turn % view.resources.len());
                let index = turns.find(|&index| view.resources[index].is_present).expect("a resource is present");
                self.turn = index + 1;
                index
            }
            Heuristic::Llf => least(view.present(), reported),
            Heuristic::LlfTracked => least(view.present(), |seen| seen.load(seen.tracked)),
            Heuristic::LlfAhead => least(view.present(), |seen| seen.load(seen.tracked.plus(1.0, view.job))),
            Heuristic::PowerOfTwo => {
                let first = self.any(view, None);
                let pair = [first, self.any(view, Some(first))];
                least(pair.into_iter().map(|index| (index, &view.resources[index])), reported)
            }
        })
    }
}
