//! Scores a greedy policy. Shortest paths are computed here only, and learners never see them.

use std::ops::Range;

use rand::Rng as _;
use serde::{Deserialize, Serialize};

use super::Maze;
use crate::engine::{Rng, stream};
use crate::env::MoveWorld;

/// In a policy, marks a state for which nothing was learned.
pub const NO_MOVE: u8 = u8::MAX;

const FAILS: u32 = u32::MAX;

/// How well a policy does over all starts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Score {
    /// The share of starts from which the policy reaches a goal.
    pub success_rate: f64,
    /// The mean of path length over shortest length, among the successes. NaN if there are none.
    pub path_stretch: f64,
    /// The mean path length among the successes. NaN if there are none.
    pub path_length: f64,
}

/// Sums over some starts, from which a [`Score`] follows.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    starts: f64,
    successes: f64,
    stretch: f64,
    length: f64,
    /// The moves that were simulated.
    pub steps: u64,
}

impl Tally {
    /// `length` is `None` for a failure.
    fn count(&mut self, shortest: u32, length: Option<u32>) {
        self.starts += 1.0;
        if let Some(length) = length {
            self.successes += 1.0;
            self.stretch += f64::from(length.max(1)) / f64::from(shortest.max(1));
            self.length += f64::from(length);
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            starts: self.starts + other.starts,
            successes: self.successes + other.successes,
            stretch: self.stretch + other.stretch,
            length: self.length + other.length,
            steps: self.steps + other.steps,
        }
    }

    pub fn score(self) -> Score {
        Score {
            success_rate: self.successes / self.starts,
            path_stretch: self.stretch / self.successes,
            path_length: self.length / self.successes,
        }
    }
}

/// A sampled episode in progress.
struct Walk {
    rng: Rng,
    state: u32,
    /// The length of the shortest path from its start.
    shortest: u32,
}

/// A sampled episode fails once it has made this many moves.
fn step_limit(shortest: u32) -> u32 {
    shortest.saturating_mul(20).saturating_add(100)
}

impl Maze {
    /// Scores `policy`, which holds a move for each state. Without slip, every start is followed
    /// exactly. With slip, `episodes` are sampled in turn from one random stream of `seed`.
    pub fn score(&self, policy: &[u8], episodes: u64, seed: u64) -> Score {
        self.tally(policy, episodes, seed).score()
    }

    pub(crate) fn tally(&self, policy: &[u8], episodes: u64, seed: u64) -> Tally {
        let (moves, shortest) = (self.moves(), self.shortest_lengths());
        let mut tally = Tally::default();
        if moves.is_deterministic() {
            let lengths = self.path_lengths(policy);
            for start in moves.fixed_start().map_or(0..moves.states(), |start| start as usize..start as usize + 1) {
                tally.count(shortest[start], lengths.get(start).copied().unwrap_or(Some(0)));
            }
        } else {
            let mut rng = stream(seed, "evaluation", 0);
            for _ in 0..episodes {
                let start = moves.start(&mut rng);
                let limit = step_limit(shortest[start as usize]);
                let length = self.sample_path(policy, start, limit, || {
                    tally.steps += 1;
                    rng.next_u32()
                });
                tally.count(shortest[start as usize], length);
            }
        }
        tally
    }

    /// Samples these episodes, each from a random stream of its own. They take a step each in turn, so that
    /// their memory loads overlap. Gives `None` if `may_go_on`, which is told the steps so far, says no.
    pub(crate) fn tally_episodes(
        &self,
        policy: &[u8],
        episodes: Range<u64>,
        seed: u64,
        may_go_on: impl Fn(u64) -> bool,
    ) -> Option<Tally> {
        let (step, shortest) = (self.moves().stepper(), self.shortest_lengths());
        let begin = |episode| {
            let mut rng = stream(seed, "evaluation", episode);
            let state = self.moves().start(&mut rng);
            Walk { rng, state, shortest: shortest[state as usize] }
        };
        let mut walks: Vec<Walk> = episodes.map(begin).collect();
        let (mut tally, mut length) = (Tally::default(), 0);
        while !walks.is_empty() {
            walks.retain_mut(|walk| match policy.get(walk.state as usize) {
                Some(&action) if action != NO_MOVE && length < step_limit(walk.shortest) => {
                    walk.state = step(walk.state, action.into(), walk.rng.next_u32());
                    true
                }
                here => {
                    tally.count(walk.shortest, here.is_none().then_some(length));
                    false
                }
            });
            tally.steps += walks.len() as u64;
            length += 1;
            if length % 256 == 0 && !may_go_on(tally.steps) {
                return None;
            }
        }
        Some(tally)
    }

    /// The mean distance from a goal over all starts.
    pub(crate) fn mean_distance(&self) -> u64 {
        let (moves, shortest) = (self.moves(), self.shortest_lengths());
        let starts = moves.fixed_start().map_or(&shortest[..moves.states()], |start| &shortest[start as usize..][..1]);
        starts.iter().map(|&length| u64::from(length)).sum::<u64>() / starts.len() as u64
    }

    /// The steps that `policy` takes from each state if it never slips, or `None` if it loops or stops.
    pub fn path_lengths(&self, policy: &[u8]) -> Vec<Option<u32>> {
        let successors = self.moves().table();
        let mut lengths = vec![0; successors.len()];
        let mut path = Vec::new();
        for mut state in 0..successors.len() {
            // A state on the path counts as failing for now, which is right if the path returns to it.
            while lengths.get(state) == Some(&0) {
                lengths[state] = FAILS;
                path.push(state);
                state = successors[state].get(usize::from(policy[state])).map_or(state, |&to| to as usize);
            }
            let mut length = lengths.get(state).copied().unwrap_or(0);
            for state in path.drain(..).rev() {
                length = length.saturating_add(1);
                lengths[state] = length;
            }
        }
        lengths.into_iter().map(|length| (length != FAILS).then_some(length)).collect()
    }

    /// The policy that always moves nearer to a goal: a yardstick, not something learned.
    pub fn shortest_policy(&self) -> Vec<u8> {
        let shortest = self.shortest_lengths();
        let nearest = |to: &[u32; 4]| (0..4).min_by_key(|&action| shortest[to[usize::from(action)] as usize]);
        self.moves().table().iter().filter_map(nearest).collect()
    }

    fn sample_path(&self, policy: &[u8], mut state: u32, limit: u32, mut noise: impl FnMut() -> u32) -> Option<u32> {
        for length in 0..=limit {
            match policy.get(state as usize) {
                None => return Some(length),
                Some(&NO_MOVE) => return None,
                Some(&action) => state = self.moves().stepper()(state, usize::from(action), noise()),
            }
        }
        None
    }

    /// Each state's distance from the nearest goal, goals included.
    fn shortest_lengths(&self) -> &[u32] {
        self.shortest.get_or_init(|| self.lengths_in_state_order().unwrap_or_else(|| self.lengths_breadth_first()))
    }

    /// States are numbered outwards from the goals, so in many mazes, and in all without loops, each is one move
    /// further than an earlier neighbour. That is several times as fast as a search. It gives up at the first state
    /// that shows a shorter way for an earlier one.
    fn lengths_in_state_order(&self) -> Option<Vec<u32>> {
        let successors = self.moves().table();
        let mut lengths = vec![FAILS; successors.len()];
        lengths.resize(self.cells.len(), 0);
        for (state, neighbours) in successors.iter().enumerate() {
            let around = neighbours.map(|to| lengths[to as usize]);
            let nearest = around.into_iter().fold(FAILS, u32::min);
            // Adding one turns the states that are still to come into 0.
            let past_furthest = around.into_iter().fold(0, |most, length| length.wrapping_add(1).max(most));
            if nearest == FAILS || past_furthest > nearest + 3 {
                return None;
            }
            lengths[state] = nearest + 1;
        }
        Some(lengths)
    }

    fn lengths_breadth_first(&self) -> Vec<u32> {
        let successors = self.moves().table();
        let mut lengths = vec![FAILS; successors.len()];
        lengths.resize(self.cells.len(), 0);
        let beside_goal = |&state: &u32| successors[state as usize].iter().any(|&to| to as usize >= successors.len());
        let mut queue: Vec<u32> = (0..successors.len() as u32).filter(beside_goal).collect();
        queue.iter().for_each(|&state| lengths[state as usize] = 1);
        // Whether a neighbour is new cannot be predicted. So each is written to the queue, and counts only if it is.
        let (mut head, mut tail) = (0, queue.len());
        queue.resize(successors.len() + 1, 0);
        while head < tail {
            let state = queue[head] as usize;
            let onwards = lengths[state] + 1;
            head += 1;
            for to in successors[state] {
                let length = &mut lengths[to as usize];
                queue[tail] = to;
                tail += usize::from(*length == FAILS);
                *length = onwards.min(*length);
            }
        }
        lengths
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::env::maze::Layout;
    use crate::learn::testing::{generated, random_maze, seeded};

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn the_quick_way_to_shortest_lengths_is_right_or_gives_up(
            free in prop::collection::vec(prop::bool::weighted(0.6), 14 * 14), seed: u64,
        ) {
            let tree = generated(Layout::Backtracker, 15, seed);
            prop_assert_eq!(tree.lengths_in_state_order(), Some(tree.lengths_breadth_first()));
            let Some(maze) = random_maze(&free) else { return Ok(()) };
            prop_assert!(maze.lengths_in_state_order().is_none_or(|lengths| lengths == maze.lengths_breadth_first()));
        }
    }
}
