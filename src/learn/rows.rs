//! Merges table deltas: lists of changed rows, each in state order.

use bytemuck::Pod;

use super::marks::Marks;

/// States are merged this many at a time, so that a block stays in the cache for all workers' rows.
const BLOCK: usize = 8192;

/// How the master combines the rows that workers send for one state.
pub(super) trait RowMerge {
    type Row: Pod;
    type Sum: Copy;

    fn state(row: &Self::Row) -> u32;
    /// The sum of the first worker's row.
    fn begin(&self, row: Self::Row) -> Self::Sum;
    /// Adds a later worker's row.
    fn add(&self, sum: &mut Self::Sum, row: Self::Row);
    /// Takes each state's whole sum, in state order.
    fn finish(&mut self, sum: Self::Sum);
}

#[inline]
pub(super) fn merge_rows<M: RowMerge>(merge: &mut M, states: usize, deltas: &[&[u8]]) {
    let size = size_of::<M::Row>();
    let first_row = |delta: &[u8]| delta.get(..size).map(bytemuck::pod_read_unaligned::<M::Row>);
    let mut deltas = deltas.to_vec();
    let Some(any_row) = deltas.iter().find_map(|delta| first_row(delta)) else { return };
    let (mut sums, mut marks) = (vec![merge.begin(any_row); BLOCK.min(states)], Marks::new(BLOCK.min(states)));
    while let Some(block) = deltas.iter().filter_map(|delta| Some(M::state(&first_row(delta)?) as usize / BLOCK)).min()
    {
        let is_begun = marks.flags();
        for delta in &mut deltas {
            while let Some(row) = first_row(delta).filter(|row| M::state(row) as usize / BLOCK == block) {
                let place = M::state(&row) as usize % BLOCK;
                match std::mem::replace(&mut is_begun[place], Marks::SET) {
                    Marks::SET => merge.add(&mut sums[place], row),
                    _ => sums[place] = merge.begin(row),
                }
                *delta = &delta[size..];
            }
        }
        marks.drain(|place| merge.finish(sums[place as usize]));
    }
}
