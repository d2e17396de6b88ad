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

    pub fn any(&self) -> bool {
        self.words.iter().any(|&word| word != 0)
    }

    pub fn clear(&mut self) {
        self.words.fill(0);
    }

    /// Visits the marked rows in order, and clears them.
    #[inline]
    pub fn drain(&mut self, visit: impl FnMut(u32)) {
        self.drain_within(0..8 * self.words.len(), visit);
    }

    /// The same for some rows. They must begin at a multiple of 8, and end at one or with the table.
    #[inline]
    pub fn drain_within(&mut self, rows: std::ops::Range<usize>, mut visit: impl FnMut(u32)) {
        let words = &mut self.words[rows.start / 8..rows.end.div_ceil(8)];
        for (first, word) in (rows.start as u32..).step_by(8).zip(words).filter(|(_, word)| **word != 0) {
            let mut flags = u64::from_le(std::mem::take(word));
            while flags != 0 {
                visit(first + flags.trailing_zeros() / 8);
                flags &= flags - 1;
            }
        }
    }
}
