//! Gives each row of a table that all workers need an owner, who merges the changes to it.
//!
//! Changes cluster where learning goes on. So the rows are dealt to the workers in small blocks, and every
//! owner has about the same to merge and to announce.

use std::ops::Range;

use bytemuck::Pod;

use super::marks::Marks;

const BLOCK: usize = 256;

/// A row's *place* is its number among its owner's rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Owners {
    pub rows: usize,
    pub workers: usize,
}

impl Owners {
    /// An owner's rows, in the order of their places.
    pub fn blocks(self, owner: usize) -> impl Iterator<Item = Range<usize>> + Clone {
        let firsts = (owner * BLOCK..self.rows).step_by(self.workers * BLOCK);
        firsts.map(move |first| first..self.rows.min(first + BLOCK))
    }

    pub fn places(self, owner: usize) -> usize {
        self.blocks(owner).map(|block| block.len()).sum()
    }

    #[inline]
    pub fn row(self, owner: usize, place: u32) -> u32 {
        ((place as usize / BLOCK * self.workers + owner) * BLOCK + place as usize % BLOCK) as u32
    }

    /// How far a row lies from the same row of its owner's next block. The cache cannot guess such a jump.
    #[inline]
    pub fn stride(self) -> u32 {
        (self.workers * BLOCK) as u32
    }

    /// The workers that own anything.
    pub fn with_rows(self) -> Range<usize> {
        0..self.workers.min(self.rows.div_ceil(BLOCK))
    }

    /// Clears the marks of an owner's rows, and hands `visit` each marked row and its place.
    #[inline]
    pub(super) fn drain(self, owner: usize, marks: &mut Marks, mut visit: impl FnMut(u32, u32)) {
        for (first_place, block) in (0..).step_by(BLOCK).zip(self.blocks(owner)) {
            let first_row = block.start as u32;
            marks.drain_within(block, |row| visit(row, first_place + row - first_row));
        }
    }

    /// A value for each row, from each owner's values for its places.
    pub fn assemble<T: Pod>(self, parts: &[&[u8]]) -> Vec<T> {
        let mut whole = vec![T::zeroed(); self.rows];
        for (owner, part) in parts.iter().enumerate() {
            for (block, values) in self.blocks(owner).zip(part.chunks(BLOCK * size_of::<T>())) {
                bytemuck::cast_slice_mut(&mut whole[block]).copy_from_slice(values);
            }
        }
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_has_one_place() {
        for (rows, workers) in [(1, 1), (255, 3), (1000, 2), (5000, 7), (300, 64)] {
            let owners = Owners { rows, workers };
            let of_owner =
                |owner| Vec::from_iter((0..owners.places(owner) as u32).map(|place| owners.row(owner, place)));
            let parts: Vec<Vec<u32>> = (0..workers).map(of_owner).collect();
            let whole: Vec<u32> = owners.assemble(&Vec::from_iter(parts.iter().map(|part| bytemuck::cast_slice(part))));
            assert!(whole.into_iter().eq(0..rows as u32) && parts.concat().len() == rows);
        }
    }
}
