//! Splits a maze into regions with equal numbers of states.

use super::Maze;
use crate::env::MoveWorld;
use crate::{Error, Result};

/// A state with its column and row.
type Placed = (u32, [u32; 2]);

impl Maze {
    /// Each state's region, from 0 to `count - 1`, as near-square blocks. Regions differ in size by at most a state or two.
    pub fn regions(&self, count: usize) -> Result<Vec<u32>> {
        let states = self.states_for(count)?;
        let place = |&cell: &u32| {
            let point = self.grid().point(cell);
            [point.x as u32, point.y as u32]
        };
        let mut placed: Vec<Placed> = (0..).zip(self.cells().iter().map(place)).collect();
        let mut regions = vec![0; states];
        bisect(&mut placed, 0, count, &mut regions);
        Ok(regions)
    }

    /// Regions whose borders a path to a goal seldom crosses. In open space those are blocks. A winding
    /// corridor crosses a straight border again and again, so a maze of corridors is cut along them instead:
    /// its states are numbered depth first, and each region is a range of numbers.
    pub fn regions_along_paths(&self, count: usize) -> Result<Vec<u32>> {
        let states = self.states_for(count)?;
        let moves: usize = (0..states as u32).map(|state| self.moves().legal(state).count_ones() as usize).sum();
        // A maze without loops has two moves a state, and an open grid four.
        if count > 1 && 10 * moves > 21 * states {
            return self.regions(count);
        }
        Ok((0..states).map(|state| (state * count / states) as u32).collect())
    }

    fn states_for(&self, regions: usize) -> Result<usize> {
        let states = self.cells().len();
        if !(1..=states).contains(&regions) {
            return Err(Error::Input(format!("{regions} workers need a region each, and this maze can hold {states}")));
        }
        Ok(states)
    }
}

/// Cuts across the longer side, in the proportion of the regions that each part will hold.
fn bisect(states: &mut [Placed], first: usize, count: usize, regions: &mut [u32]) {
    if count == 1 {
        return states.iter().for_each(|&(state, _)| regions[state as usize] = first as u32);
    }
    let extent = |axis: usize| {
        let along = states.iter().map(|(_, place)| place[axis]);
        along.clone().max().unwrap_or(0) - along.min().unwrap_or(0)
    };
    let axis = usize::from(extent(1) > extent(0));
    let cut = states.len() * (count / 2) / count;
    states.select_nth_unstable_by_key(cut, |(_, place)| (place[axis], place[1 - axis]));
    let (near, far) = states.split_at_mut(cut);
    bisect(near, first, count / 2, regions);
    bisect(far, first + count / 2, count - count / 2, regions);
}
