//! Scores a greedy policy. Shortest paths are computed here only, and learners never see them.

use rand::Rng as _;

use super::Maze;
use crate::engine::stream;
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

impl Maze {
    /// Scores `policy`, which holds a move for each state. Without slip, every start is followed
    /// exactly. With slip, `episodes` are sampled from `seed`.
    pub fn score(&self, policy: &[u8], episodes: u64, seed: u64) -> Score {
        let (moves, shortest) = (self.moves(), self.shortest_lengths());
        let mut sums = [0.0; 4];
        let mut count = |start: u32, length: Option<u32>| {
            sums[0] += 1.0;
            if let Some(length) = length {
                sums[1] += 1.0;
                sums[2] += f64::from(length.max(1)) / f64::from(shortest[start as usize].max(1));
                sums[3] += f64::from(length);
            }
        };
        if moves.is_deterministic() {
            let lengths = self.path_lengths(policy);
            let starts = moves.fixed_start().map_or(0..moves.states() as u32, |start| start..start + 1);
            starts.for_each(|start| count(start, lengths.get(start as usize).copied().unwrap_or(Some(0))));
        } else {
            let mut rng = stream(seed, "evaluation", 0);
            for _ in 0..episodes {
                let start = moves.start(&mut rng);
                count(start, self.sample_path(policy, start, 100 + 20 * shortest[start as usize], || rng.next_u32()));
            }
        }
        let [starts, successes, stretch, length] = sums;
        Score { success_rate: successes / starts, path_stretch: stretch / successes, path_length: length / successes }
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
        self.shortest.get_or_init(|| {
            let successors = self.moves().table();
            let mut lengths = vec![FAILS; successors.len()];
            lengths.resize(self.cells.len(), 0);
            let beside_goal =
                |&state: &u32| successors[state as usize].iter().any(|&to| to as usize >= successors.len());
            let mut queue: Vec<u32> = (0..successors.len() as u32).filter(beside_goal).collect();
            queue.iter().for_each(|&state| lengths[state as usize] = 1);
            let mut done = 0;
            while let Some(&state) = queue.get(done) {
                done += 1;
                for to in successors[state as usize] {
                    if lengths[to as usize] == FAILS {
                        lengths[to as usize] = lengths[state as usize] + 1;
                        queue.push(to);
                    }
                }
            }
            lengths
        })
    }
}
