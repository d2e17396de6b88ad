//! Generated mazes.

use super::{Grid, MAX_SIDE};
use crate::engine::{Rng, stream};
use crate::env::below;
use crate::{Error, Result};

/// How a square maze is generated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Layout {
    /// Long winding corridors without loops, dug by a depth-first search.
    Backtracker,
    /// Short branches without loops: each pillar of a lattice is knocked down in a random direction.
    Pillars,
    /// Free cells only, with no border wall.
    Open,
}

impl Layout {
    /// A `size`×`size` grid without a goal. A walled layout of even size has a double wall on two sides.
    pub fn generate(self, size: usize, seed: u64) -> Result<Grid> {
        let least = if self == Self::Open { 2 } else { 5 };
        if !(least..=MAX_SIDE).contains(&size) {
            return Err(Error::Input(format!("the {self} layout takes a size from {least} to {MAX_SIDE}")));
        }
        let mut free = vec![self == Self::Open; size * size];
        let rng = &mut stream(seed, "maze", 0);
        match self {
            Self::Backtracker => dig(&mut free, size, rng),
            Self::Pillars => knock_down(&mut free, size, rng),
            Self::Open => {}
        }
        Ok(Grid::from_free_cells(size, &free))
    }
}

/// The last row and column inside the border.
fn last_inside(size: usize) -> usize {
    size - 3 + size % 2
}

fn dig(free: &mut [bool], size: usize, rng: &mut Rng) {
    let last = last_inside(size);
    let mut path = vec![(1, 1)];
    let mut options = Vec::with_capacity(4);
    free[size + 1] = true;
    while let Some(&(x, y)) = path.last() {
        let rooms = [(x, usize::wrapping_sub(y, 2)), (x, y + 2), (usize::wrapping_sub(x, 2), y), (x + 2, y)];
        options.clear();
        options.extend(rooms.into_iter().filter(|&(x, y)| x <= last && y <= last && !free[y * size + x]));
        if options.is_empty() {
            path.pop();
            continue;
        }
        let (to_x, to_y) = options[below(rng, options.len())];
        free[to_y * size + to_x] = true;
        free[(y + to_y) / 2 * size + (x + to_x) / 2] = true;
        path.push((to_x, to_y));
    }
}

fn knock_down(free: &mut [bool], size: usize, rng: &mut Rng) {
    let last = last_inside(size);
    for y in 1..=last {
        free[y * size..][1..=last].fill(true);
    }
    for y in (2..last).step_by(2) {
        for pillar in (2..last).step_by(2).map(|x| y * size + x) {
            // Only the top row may fall upwards: elsewhere that could wall a cell in.
            let sides = &[pillar + size, pillar - 1, pillar + 1, pillar - size][..if y == 2 { 4 } else { 3 }];
            let fallen = std::iter::repeat_with(|| sides[below(rng, sides.len())]).find(|&side| free[side]);
            free[pillar] = false;
            free[fallen.expect("the search is endless")] = false;
        }
    }
}
