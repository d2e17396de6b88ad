//! Cells, the walls between them, and goals.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// The most rows or columns that a grid can have.
pub const MAX_SIDE: usize = 8192;

/// A cell's low four bits say which moves are open.
const FREE: u8 = 1 << 4;
const GOAL: u8 = 1 << 5;

/// A column and a row, from 0 at the top left. Written `X,Y`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Point {
    /// The column.
    pub x: usize,
    /// The row.
    pub y: usize,
}

impl fmt::Display for Point {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{},{}", self.x, self.y)
    }
}

impl FromStr for Point {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let parse = |(x, y): (&str, &str)| Some(Self { x: x.trim().parse().ok()?, y: y.trim().parse().ok()? });
        text.split_once(',').and_then(parse).ok_or("expected a column and a row, such as 3,15")
    }
}

/// A rectangle of cells. A wall is either a whole cell or lies between two.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grid {
    width: usize,
    cells: Vec<u8>,
}

impl Grid {
    /// A grid in which all neighbouring free cells are joined. `free` runs row by row.
    pub(super) fn from_free_cells(width: usize, free: &[bool]) -> Self {
        let is_free = |cell: usize| u8::from(free.get(cell) == Some(&true));
        let describe = |(cell, x): (usize, usize)| {
            let (up, down) = (is_free(cell.wrapping_sub(width)), is_free(cell + width));
            let left = if x > 0 { is_free(cell - 1) } else { 0 };
            let right = if x + 1 < width { is_free(cell + 1) } else { 0 };
            is_free(cell) * (FREE | up | down << 1 | left << 2 | right << 3)
        };
        Self { width, cells: (0..free.len()).zip((0..width).cycle()).map(describe).collect() }
    }

    /// Puts a wall between `cell` and its neighbour.
    pub(super) fn build_wall(&mut self, cell: u32, action: usize) {
        if let Some(neighbour) = self.neighbour(cell, action) {
            self.cells[cell as usize] &= !(1 << action);
            self.cells[neighbour as usize] &= !(1 << (action ^ 1));
        }
    }

    pub(super) fn mark_goal(&mut self, cell: u32) {
        self.cells[cell as usize] |= GOAL;
    }

    /// Makes `point` the only goal.
    pub fn with_goal(mut self, point: Point) -> Result<Self> {
        let goal = self.free_cell(point)?;
        self.cells.iter_mut().for_each(|cell| *cell &= !GOAL);
        self.mark_goal(goal);
        Ok(self)
    }

    /// The cell of the largest connected area that is nearest to the bottom right corner.
    pub fn suggest_goal(&self) -> Option<Point> {
        let mut seen = vec![false; self.cells.len()];
        let mut best = None;
        for first in (0..self.cells.len() as u32).filter(|&cell| self.is_free(cell)) {
            if seen[first as usize] {
                continue;
            }
            let (mut size, mut corner) = (0, (0, first));
            self.flood([first], &mut seen, |cell| {
                let Point { x, y } = self.point(cell);
                (size, corner) = (size + 1, corner.max((x + y, cell)));
            });
            best = best.max(Some((size, corner)));
        }
        best.map(|(_, (_, cell))| self.point(cell))
    }

    /// Each cell's open moves, and whether it is free and whether a goal, as a policy file holds them.
    pub(crate) fn flags(&self) -> &[u8] {
        &self.cells
    }

    /// For looking cells up. The flags may be from a damaged file, so their moves are left out.
    pub(crate) fn from_flags(flags: &[u8], width: usize) -> Self {
        Self { width, cells: flags.iter().map(|flags| flags & (FREE | GOAL)).collect() }
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.cells.len() / self.width
    }

    /// Columns times rows. Cells are numbered row by row.
    pub fn cell_count(&self) -> usize {
        self.cells.len()
    }

    /// Where a cell lies.
    pub fn point(&self, cell: u32) -> Point {
        let width = self.width as u32;
        Point { x: (cell % width) as usize, y: (cell / width) as usize }
    }

    /// Whether a cell is not a wall.
    pub fn is_free(&self, cell: u32) -> bool {
        self.cells[cell as usize] & FREE != 0
    }

    /// Whether a cell is a goal.
    pub fn is_goal(&self, cell: u32) -> bool {
        self.cells[cell as usize] & GOAL != 0
    }

    /// All goals.
    pub fn goal_cells(&self) -> impl Iterator<Item = u32> {
        (0..self.cells.len() as u32).filter(|&cell| self.is_goal(cell))
    }

    /// Where a move leads, unless a wall is in the way.
    pub fn neighbour(&self, cell: u32, action: usize) -> Option<u32> {
        let offsets = [-(self.width as i32), self.width as i32, -1, 1];
        (self.cells[cell as usize] >> action & 1 == 1).then(|| cell.wrapping_add_signed(offsets[action]))
    }

    /// Each cell's open moves, as bits 0 to 3.
    pub fn open_moves(&self) -> Vec<u8> {
        self.cells.iter().map(|cell| cell & (FREE - 1)).collect()
    }

    pub(crate) fn free_cell(&self, point: Point) -> Result<u32> {
        let (width, height) = (self.width, self.height());
        if point.x >= width || point.y >= height {
            return Err(Error::Input(format!("{point} is outside the {width}×{height} map, whose corner is 0,0")));
        }
        let cell = (point.y * width + point.x) as u32;
        if self.is_free(cell) { Ok(cell) } else { Err(Error::Input(format!("{point} is inside a wall"))) }
    }

    /// Visits, depth first, every cell that is connected to `firsts` and not yet `seen`.
    pub(super) fn flood(&self, firsts: impl IntoIterator<Item = u32>, seen: &mut [bool], mut visit: impl FnMut(u32)) {
        let mut stack = Vec::from_iter(firsts);
        while let Some(cell) = stack.pop() {
            if !std::mem::replace(&mut seen[cell as usize], true) {
                visit(cell);
                stack.extend((0..4).filter_map(|action| self.neighbour(cell, action)).filter(|&to| !seen[to as usize]));
            }
        }
    }
}
