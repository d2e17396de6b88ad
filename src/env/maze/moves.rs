//! A maze as learners see it: a table of successors.

use crate::env::{MoveWorld, prefetch};

/// Where each move leads. A move into a wall is illegal, and a slip into one stays in place.
#[derive(Debug, Clone)]
pub struct Moves {
    successors: Vec<[u32; 4]>,
    /// Noise below this slips.
    slip_below: u32,
    start: Option<u32>,
}

impl Moves {
    pub(super) fn new(successors: Vec<[u32; 4]>) -> Self {
        Self { successors, slip_below: 0, start: None }
    }

    pub(super) fn set_slip(&mut self, probability: f64) {
        self.slip_below = (probability * 2f64.powi(32)) as u32;
    }

    pub(super) fn slip(&self) -> f64 {
        f64::from(self.slip_below) / 2f64.powi(32)
    }

    pub(super) fn set_start(&mut self, state: u32) {
        self.start = Some(state);
    }

    pub(super) fn table(&self) -> &[[u32; 4]] {
        &self.successors
    }
}

impl MoveWorld for Moves {
    #[inline(always)]
    fn states(&self) -> usize {
        self.successors.len()
    }

    #[inline(always)]
    fn legal(&self, state: u32) -> u8 {
        let [up, down, left, right] = self.successors[state as usize].map(|to| u8::from(to != state));
        up | down << 1 | left << 2 | right << 3
    }

    #[inline(always)]
    fn stepper(&self) -> impl Fn(u32, usize, u32) -> u32 + Copy {
        let (successors, slip_below) = (&self.successors[..], self.slip_below);
        #[inline(always)]
        move |state, action, noise| {
            let slipped = || action ^ 2 ^ usize::from(noise < slip_below / 2);
            let action = if slip_below != 0 && noise < slip_below { slipped() } else { action };
            successors[state as usize][action & 3]
        }
    }

    #[inline(always)]
    fn expect(&self, state: u32) {
        prefetch(&self.successors, state);
    }

    #[inline(always)]
    fn is_deterministic(&self) -> bool {
        self.slip_below == 0
    }

    #[inline(always)]
    fn fixed_start(&self) -> Option<u32> {
        self.start
    }

    fn restricted_to(&self, members: &[u32]) -> (Self, Vec<u32>) {
        // One more than each state's new number, so that the pages that no member is on are never touched.
        let last =
            members.iter().flat_map(|&state| self.successors[state as usize]).chain(members.iter().copied()).max();
        let mut numbers = vec![0u32; last.map_or(0, |last| last as usize + 1)];
        (1..).zip(members).for_each(|(number, &state)| numbers[state as usize] = number);
        let mut exits = Vec::new();
        let mut renumber = |state: u32| {
            if numbers[state as usize] == 0 {
                exits.push(state);
                numbers[state as usize] = (members.len() + exits.len()) as u32;
            }
            numbers[state as usize] - 1
        };
        let successors = members.iter().map(|&state| self.successors[state as usize].map(&mut renumber)).collect();
        let start = self.start.and_then(|start| members.iter().position(|&state| state == start));
        (Self { successors, slip_below: self.slip_below, start: start.map(|start| start as u32) }, exits)
    }
}
