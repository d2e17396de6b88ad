//! Schedulers that need no training. None of them delays a job.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Choice, Scheduler, Seen, Usage, View};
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
        Ruled { rule: self, rng, turn: 0, ranking: Ranking::default() }
    }
}

struct Ruled {
    rule: Heuristic,
    rng: Rng,
    turn: usize,
    ranking: Ranking,
}

/// Up to this many resources, looking at all of them is faster than keeping them in order.
const FEW: usize = 32;

/// The resources by load, which a dispatch changes for the first of them only.
#[derive(Default)]
struct Ranking {
    /// The view's edition, and what is added to each load, at the last choice.
    basis: Option<(u64, Option<Usage>)>,
    /// Empty until the second choice on one basis.
    heap: BinaryHeap<Reverse<(u64, u64, usize)>>,
}

impl Ranking {
    #[inline(always)]
    fn least(&mut self, view: &View, job: Option<Usage>, load: impl Fn(&Seen) -> f64) -> usize {
        if view.resources.len() <= FEW || self.basis.replace((view.edition, job)) != Some((view.edition, job)) {
            self.heap.clear();
            return least(view.present(), load);
        }
        // Numbers that are not negative are in the order of their bits.
        let entry = |(index, seen): (usize, &Seen)| {
            Reverse((load(seen).max(0.0).abs().to_bits(), seen.per_cpu.to_bits(), index))
        };
        if let Some(mut first) = self.heap.peek_mut() {
            *first = entry((first.0.2, &view.resources[first.0.2]));
        }
        if self.heap.is_empty() {
            self.heap.extend(view.present().map(entry));
        }
        self.heap.peek().expect("a resource is present").0.2
    }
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
            Heuristic::Llf => self.ranking.least(view, None, reported),
            Heuristic::LlfTracked => self.ranking.least(view, None, |seen| seen.load(seen.tracked)),
            Heuristic::LlfAhead => {
                self.ranking.least(view, Some(view.job), |seen| seen.load(seen.tracked.plus(1.0, view.job)))
            }
            Heuristic::PowerOfTwo => {
                let first = self.any(view, None);
                let pair = [first, self.any(view, Some(first))];
                least(pair.into_iter().map(|index| (index, &view.resources[index])), reported)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::stream;
    use crate::env::jobs::{Event, Resource, Scenario, Span};

    #[test]
    fn a_kept_ranking_chooses_as_a_fresh_look_does() {
        let scenario = Scenario::generated(Resource::paper_grid(50, 3600.0, 600.0), 120.0, 0.7).unwrap();
        for rule in [Heuristic::Llf, Heuristic::LlfTracked, Heuristic::LlfAhead] {
            let (mut episode, mut kept) =
                (scenario.episode(Span::Evaluation, &mut stream(1, "", 0)), rule.scheduler(stream(0, "", 0)));
            for _ in 0..20_000 {
                if episode.advance(&scenario) == Event::Offer {
                    let choice = kept.choose(episode.view());
                    assert_eq!(choice, rule.scheduler(stream(0, "", 0)).choose(episode.view()));
                    episode.decide(choice);
                }
            }
        }
    }
}
