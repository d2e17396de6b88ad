//! Sums of a vector over all workers.
//!
//! Each element is added up in worker order, wherever that is done. MPI's own reduction is not used,
//! since its order follows the ranks, and would change the last bits with the layout.

use std::ops::Range;
use std::time::Instant;

use super::projection::hops_of_exchange;
use super::seat::Activity;
use super::{Round, Stopwatch, wire};
use crate::Result;

/// Up to this many bytes from all workers together, each rank gets every term and adds up the whole sum.
/// That takes one message where sharing out the work takes two, and a short message's time is its latency.
const SMALL_SUM_BYTES: usize = 1 << 15;
/// A thread adds up this many elements at a time, which stay in its first-level cache.
const BLOCK: usize = 4096;

fn is_added_up_everywhere(length: usize, workers: usize, ranks: usize) -> bool {
    ranks <= 2 || size_of::<f32>() * length * workers <= SMALL_SUM_BYTES
}

impl<W: Send> Round<'_, '_, W> {
    /// Sets `total` to the sum of all workers' terms, with the same bits on every rank and every layout.
    /// `term` gets a worker and zeros of the length of `total`, and writes the worker's term there.
    pub fn sum(&mut self, total: &mut [f32], term: impl Fn(&mut W, &mut [f32]) + Sync) -> Result<()> {
        let length = total.len();
        self.visit(|seat| {
            let mut addend = std::mem::take(&mut seat.addend);
            addend.clear();
            addend.resize(length, 0.0);
            seat.timed(Activity::Learning, |worker, _| term(worker, &mut addend));
            seat.addend = addend;
            seat.effort.bytes_up += size_of_val(&seat.addend[..]) as u64;
            seat.effort.bytes_down += size_of_val(&seat.addend[..]) as u64;
            Ok(())
        });
        self.stop_merging();

        let (rank, ranks) = (self.seating.cluster.rank(), self.seating.cluster.ranks());
        let is_everywhere = is_added_up_everywhere(length, self.workers(), ranks);
        let part_of =
            |rank: usize| if is_everywhere { 0..length } else { length * rank / ranks..length * (rank + 1) / ranks };
        for (to, bundle) in self.seating.outgoing.iter_mut().enumerate().filter(|&(to, _)| to != rank) {
            bundle.clear();
            // A worker that has failed has no term, and the bundle is then replaced.
            let parts = self.seats.iter().filter_map(|seat| seat.addend.get(part_of(to)));
            parts.for_each(|part| wire::put_all(bundle, part));
        }
        self.swap_bundles()?;
        self.add_up(total, part_of(rank));

        if !is_everywhere {
            for bundle in &mut self.seating.outgoing {
                bundle.clear();
                wire::put_all(bundle, &total[part_of(rank)]);
            }
            self.swap_bundles()?;
            for (from, bundle) in self.seating.incoming.iter().enumerate().filter(|&(from, _)| from != rank) {
                bytemuck::cast_slice_mut(&mut total[part_of(from)]).copy_from_slice(bundle);
            }
        }
        self.count_sum(length);
        self.end_superstep();
        Ok(())
    }

    /// Adds up one part of the sum, from this rank's terms and those that have come.
    fn add_up(&mut self, total: &mut [f32], part: Range<usize>) {
        let (began, seating) = (Instant::now(), &*self.seating);
        let part_bytes = size_of::<f32>() * part.len();
        // A rank's workers are in worker order, both in its seats and in its bundles.
        let mut seats = self.seats.iter();
        let mut bundles: Vec<&[u8]> = seating.incoming.iter().map(Vec::as_slice).collect();
        let next_term = |&home: &usize| match home == seating.cluster.rank() {
            true => seats.next().map(|seat| bytemuck::cast_slice(&seat.addend[part.clone()])),
            false => bundles[home].split_off(..part_bytes),
        };
        let terms: Vec<&[u8]> = seating.homes.iter().filter_map(next_term).collect();

        let (length, part_length) = (total.len(), part.len());
        let mut blocks: Vec<_> = total[part].chunks_mut(BLOCK).enumerate().map(|block| (block, 0.0)).collect();
        seating.threads.for_each(&mut blocks, |((number, block), seconds)| {
            let stopwatch = Stopwatch::start();
            let of_block = |term: &[u8]| -> Range<usize> {
                let first = size_of::<f32>() * BLOCK * *number;
                first..term.len().min(first + size_of::<f32>() * BLOCK)
            };
            bytemuck::cast_slice_mut(block).copy_from_slice(&terms[0][of_block(terms[0])]);
            for term in &terms[1..] {
                let (values, _) = term[of_block(term)].as_chunks();
                block.iter_mut().zip(values).for_each(|(sum, &value)| *sum += f32::from_ne_bytes(value));
            }
            *seconds = stopwatch.own_core_seconds();
        });

        // With a rank for each worker, each would add up its own share of the elements.
        let workers = terms.len();
        let share = if is_added_up_everywhere(length, workers, workers) { length } else { length.div_ceil(workers) };
        let seconds: f64 = blocks.iter().map(|(_, seconds)| seconds).sum();
        self.superstep.worker_seconds += seconds * share as f64 / part_length.max(1) as f64;
        self.superstep.rank_seconds += began.elapsed().as_secs_f64();
    }

    /// Counts the sum's bytes as if each worker had a rank to itself.
    fn count_sum(&mut self, length: usize) {
        let workers = self.workers();
        let (letters_in_turn, letter_bytes) = match is_added_up_everywhere(length, workers, workers) {
            true => (1, size_of::<f32>() * length),
            false => (2, size_of::<f32>() * length.div_ceil(workers)),
        };
        self.superstep.link_bytes += letters_in_turn * (letter_bytes * (workers - 1)) as u64;
        self.superstep.hops += letters_in_turn * hops_of_exchange(letter_bytes, workers);
    }
}
