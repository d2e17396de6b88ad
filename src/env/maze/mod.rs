//! Mazes and slippery grid worlds.

mod evaluate;
mod generate;
mod grid;
mod moves;
mod read;
mod regions;

use std::sync::OnceLock;

pub(crate) use evaluate::Tally;
pub use evaluate::{NO_MOVE, Score};
pub use generate::Layout;
pub use grid::{Grid, MAX_SIDE, Point};
pub use moves::Moves;

use crate::{Error, Result};

const NO_STATE: u32 = u32::MAX;

/// A grid with its goals: the problem that a learner solves. Its states are the cells from which a
/// goal can be reached. The moves 0 to 3 are up, down, left and right.
#[derive(Debug, Clone)]
pub struct Maze {
    grid: Grid,
    /// Each state's cell, goals last.
    cells: Vec<u32>,
    moves: Moves,
    shortest: OnceLock<Vec<u32>>,
}

impl Maze {
    /// Numbers the states of `grid`, which must have a goal with a free cell next to it.
    pub fn new(grid: Grid) -> Result<Self> {
        let mut state_of = vec![NO_STATE; grid.cell_count()];
        let mut cells = Vec::new();
        // Depth-first order keeps a corridor's states together in memory.
        grid.flood(grid.goal_cells(), &mut vec![false; grid.cell_count()], |cell| cells.push(cell));
        cells.retain(|&cell| !grid.is_goal(cell));
        let states = cells.len();
        if states == 0 {
            return Err(Error::input("no free cell leads to a goal"));
        }
        cells.extend(grid.goal_cells());
        for (state, &cell) in cells.iter().enumerate() {
            state_of[cell as usize] = state as u32;
        }
        let successors =
            |&cell: &u32| [0, 1, 2, 3].map(|action| state_of[grid.neighbour(cell, action).unwrap_or(cell) as usize]);
        let moves = Moves::new(cells[..states].iter().map(successors).collect());
        Ok(Self { grid, cells, moves, shortest: OnceLock::new() })
    }

    /// With this probability, a move goes sideways instead: left or right of its direction, equally often.
    pub fn with_slip(mut self, probability: f64) -> Self {
        self.moves.set_slip(probability);
        self
    }

    /// Starts every episode at `point`.
    pub fn with_start(mut self, point: Point) -> Result<Self> {
        let cell = self.grid.free_cell(point)?;
        let state = self.cells.iter().position(|&other| other == cell);
        self.moves.set_start(state.ok_or_else(|| Error::Input(format!("no goal can be reached from {point}")))? as u32);
        Ok(self)
    }

    /// The chance that a move goes sideways.
    pub fn slip(&self) -> f64 {
        self.moves.slip()
    }

    /// The walls and goals.
    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// What learners see.
    pub fn moves(&self) -> &Moves {
        &self.moves
    }

    /// The cell, counted row by row, of each state that is not a goal.
    pub fn cells(&self) -> &[u32] {
        &self.cells[..self.moves.table().len()]
    }
}
