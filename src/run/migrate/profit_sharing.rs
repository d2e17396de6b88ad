//! Profit Sharing. In format 1 the master held the whole table, and every worker all border values.

use serde::{Deserialize, Serialize};

use super::{State, decode, encode, misfit};
use crate::Result;
use crate::env::MoveWorld;
use crate::learn::owners::Owners;
use crate::learn::partition::Partition;

const SUMS_BYTES: usize = 16;
const SCALE_BYTES: usize = 4;
const CREDIT_BYTES: usize = 8;
/// A scale of `i32::MIN / 2`, and a fraction of 0.
const NO_CREDIT: [u8; CREDIT_BYTES] = [0, 0, 0, 0xc0, 0, 0, 0, 0];

#[derive(Serialize, Deserialize)]
struct Table<'a> {
    sums: &'a [u8],
    scales: &'a [u8],
}

/// `ps`, `ps-v4` and `ps-v5`: each worker gets the rows that it now owns.
pub(in crate::run) fn shared(stored: State, states: usize) -> Result<State> {
    let table: Table = decode(&stored.shared)?;
    if (table.sums.len(), table.scales.len()) != (states * SUMS_BYTES, states * SCALE_BYTES) {
        return Err(misfit("the table has another size than the maze"));
    }
    let owners = Owners { rows: states, workers: stored.workers.len() };
    let with_rows = |(owner, worker): (usize, &Vec<u8>)| {
        let owned = |bytes: &[u8], size: usize| -> Vec<u8> {
            owners.blocks(owner).flat_map(|block| &bytes[block.start * size..block.end * size]).copied().collect()
        };
        let rows = Table { sums: &owned(table.sums, SUMS_BYTES), scales: &owned(table.scales, SCALE_BYTES) };
        [&worker[..], &encode(&rows)].concat()
    };
    // The reinforced states are counted again when the rows are announced.
    Ok(State { shared: encode(&0u64), workers: stored.workers.iter().enumerate().map(with_rows).collect() })
}

#[derive(Serialize, Deserialize)]
struct Episode<'a> {
    began: u64,
    older: &'a [u8],
    newer: &'a [u8],
}

/// The part of a worker of `ps-v1` to `ps-v3` that has not changed.
#[derive(Serialize, Deserialize)]
struct RegionWorker<'a> {
    index: usize,
    rng: [u64; 4],
    states: Vec<u32>,
    #[serde(borrow)]
    episodes: Vec<Episode<'a>>,
    tapes: &'a [u8],
    sweep: u64,
    tape_began: u64,
    turn: usize,
    lost_after: u64,
    table: Table<'a>,
}

/// `ps-v1` to `ps-v3`: each worker keeps the border values that it has sent, and those behind its exits.
pub(in crate::run) fn partitioned(stored: State, world: &impl MoveWorld, regions: &[u32]) -> Result<State> {
    let regions = Partition::with_borders_first(world, regions).regions;
    let workers = stored.workers.iter().map(|worker| decode(worker));
    let workers: Vec<(RegionWorker, &[u8], &[u8])> = workers.collect::<Result<_>>()?;
    // All workers had the same values, with the border states numbered region by region.
    let (mut values, _) = workers[0].1.as_chunks::<CREDIT_BYTES>();
    let mut sent = vec![Vec::new(); regions.len()];
    let mut exits: Vec<_> = regions.iter().map(|region| vec![NO_CREDIT; region.is_goal.len()]).collect();
    for (region, sent) in regions.iter().zip(&mut sent) {
        let own = values.split_off(..region.border().len()).ok_or_else(|| misfit("border values are missing"))?;
        for link in &region.links {
            sent.push(own[link.state as usize]);
            exits[link.reader][link.exit as usize] = own[link.state as usize];
        }
    }
    let worker = |(index, (kept, _, own)): (usize, &(RegionWorker, &[u8], &[u8]))| {
        encode(&(kept, sent[index].as_flattened(), exits[index].as_flattened(), own))
    };
    // The reinforced states are counted again in the next round.
    Ok(State { shared: encode(&0u64), workers: workers.iter().enumerate().map(worker).collect() })
}

#[derive(Deserialize)]
struct BestMaster<'a> {
    /// For each state: a route of four bytes, its untried moves, its legal moves or 0 if it was not found, and
    /// two spare bytes.
    known: &'a [u8],
    moves_found: u64,
    moves_untried: u64,
    uncredited: u64,
    pass_changed_credit: bool,
    steps_without_news: u64,
}

/// `ps-best`: each worker gets the rows that it now owns, whose last byte now says whether the state was found.
pub(in crate::run) fn best(stored: State, states: usize) -> Result<State> {
    let master: BestMaster = decode(&stored.shared)?;
    let mut rows = master.known.as_chunks::<8>().0.to_vec();
    if rows.len() != states {
        return Err(misfit("the table has another size than the maze"));
    }
    rows.iter_mut().for_each(|[.., legal, _, is_found]| *is_found = u8::from(*legal != 0));
    let owners = Owners { rows: states, workers: stored.workers.len() };
    let with_rows = |(index, worker): (usize, &Vec<u8>)| {
        let rows = Vec::from_iter(owners.blocks(index).flat_map(|block| &rows[block]).copied());
        [&worker[..], &encode(&(index, rows.as_flattened()))].concat()
    };
    let found = rows.iter().filter(|[.., is_found]| *is_found == 1).count() as u64;
    let census = [master.moves_found, master.moves_untried, found.saturating_sub(master.uncredited), master.uncredited];
    Ok(State {
        shared: encode(&(census, master.pass_changed_credit, master.steps_without_news)),
        workers: stored.workers.iter().enumerate().map(with_rows).collect(),
    })
}
