//! Remembers which rows of a table changed, so that a delta carries only those.

/// A flag for each row. A byte each, because setting one is then a store without a load.
#[derive(Default)]
pub(super) struct Marks {
    /// The flags of 64 rows each.
    groups: Vec<[u64; 8]>,
}

impl Marks {
    pub const SET: u8 = 1;

    pub fn new(rows: usize) -> Self {
        Self { groups: vec![[0; 8]; rows.div_ceil(64)] }
    }

    #[inline(always)]
    pub fn flags(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.groups)
    }

    pub fn any(&self) -> bool {
        self.groups.iter().any(|&group| group != [0; 8])
    }

    pub fn clear(&mut self) {
        self.groups.fill([0; 8]);
    }

    /// Visits the marked rows in order, and clears them.
    #[inline]
    pub fn drain(&mut self, visit: impl FnMut(u32)) {
        self.drain_within(0..64 * self.groups.len(), visit);
    }

    /// The same for some rows. They must begin at a multiple of 64, and end at one or with the table.
    #[inline]
    pub fn drain_within(&mut self, rows: std::ops::Range<usize>, mut visit: impl FnMut(u32)) {
        let groups = &mut self.groups[rows.start / 64..rows.end.div_ceil(64)];
        for (first, group) in (rows.start as u32..).step_by(64).zip(groups) {
            if group.iter().fold(0, |any, word| any | word) == 0 {
                continue;
            }
            // The end of the loop over a mask cannot be predicted, so one mask covers the whole group. The product
            // moves the flags of a word's eight bytes into its top byte.
            let bits_of = |word: u64| u64::from_le(word).wrapping_mul(0x0102_0408_1020_4080) >> 56;
            let mut mask = std::mem::take(group).into_iter().rev().fold(0, |mask, word| mask << 8 | bits_of(word));
            while mask != 0 {
                visit(first + mask.trailing_zeros());
                mask &= mask - 1;
            }
        }
    }
}
