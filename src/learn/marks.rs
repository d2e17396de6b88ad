//! Remembers which rows of a table changed, so that a delta carries only those.

/// A flag for each row. A byte each, because setting one is then a store without a load.
#[derive(Default)]
pub(super) struct Marks {
    words: Vec<u64>,
}

impl Marks {
    pub const SET: u8 = 1;

    pub fn new(rows: usize) -> Self {
        Self { words: vec![0; rows.div_ceil(8)] }
    }

    #[inline(always)]
    pub fn flags(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.words)
    }

    /// Visits the marked rows in order, and clears them.
    #[inline]
    pub fn drain(&mut self, mut visit: impl FnMut(u32)) {
        for (first, word) in (0..).step_by(8).zip(&mut self.words).filter(|(_, word)| **word != 0) {
            let mut flags = u64::from_le(std::mem::take(word));
            while flags != 0 {
                visit(first + flags.trailing_zeros() / 8);
                flags &= flags - 1;
            }
        }
    }
}
