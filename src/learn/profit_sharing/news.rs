//! How the news of `ps-best` is written down, on its way to a state's owner and from there to all.
//!
//! A message is about one owner's states. Most news only says which moves have been tried, and every worker must
//! read all of it, so a state takes one byte: its distance from the last one named, and its untried moves. A
//! message holds the states with a better credit, each followed by its route, then the others, then the size of
//! the first part.

use super::explorer::{Known, News, Route};
use crate::engine::wire;
use crate::env::prefetch;
use crate::learn::marks::Marks;
use crate::learn::owners::Owners;

type CreditBytes = u32;

/// In a byte's upper half, this names no state. It skips this many places, doubled as often as the lower half says.
const SKIP: u32 = 15;

/// Writes the marked states of `owner`, and clears their marks. Writes nothing if there are none.
pub(super) fn write(known: &[Known], news: &mut News, owners: Owners, owner: usize, message: &mut Vec<u8>) {
    let start = message.len();
    let mut next_place = 0;
    owners.drain(owner, &mut news.improved, |state, place| {
        name(message, &mut next_place, place, 0);
        wire::put(message, known[state as usize].route);
    });
    let credit_bytes = (message.len() - start) as CreditBytes;
    let mut next_place = 0;
    owners.drain(owner, &mut news.tried, |state, place| {
        prefetch(known, state + owners.stride());
        name(message, &mut next_place, place, known[state as usize].untried)
    });
    if message.len() > start {
        wire::put(message, credit_bytes);
    }
}

#[inline(always)]
fn name(message: &mut Vec<u8>, next_place: &mut u32, place: u32, untried: u8) {
    let mut gap = place - *next_place;
    while gap >= SKIP {
        let doublings = (gap / SKIP).ilog2().min(15);
        message.push((SKIP << 4 | doublings) as u8);
        gap -= SKIP << doublings;
    }
    message.push((gap as u8) << 4 | untried);
    *next_place = place + 1;
}

/// Takes in a message about the states of `owner`. The owner itself marks them in `news`, to pass them on.
#[inline(always)]
pub(super) fn read(message: &[u8], owners: Owners, owner: usize, known: &mut [Known], mut news: Option<&mut News>) {
    if message.is_empty() {
        return;
    }
    let (both, credit_bytes) = wire::split_last::<CreditBytes>(message);
    let (mut credits, tries) = both.split_at(credit_bytes as usize);

    let mut next_place = 0;
    while let Some(&byte) = credits.split_off_first() {
        let Some(place) = named(byte, &mut next_place) else { continue };
        let state = owners.row(owner, place) as usize;
        prefetch(known, state as u32 + owners.stride());
        let route: Route = bytemuck::pod_read_unaligned(credits.split_off(..size_of::<Route>()).unwrap_or_default());
        known[state].route = known[state].route.min(route);
        news.iter_mut().for_each(|news| news.improved.flags()[state] = Marks::SET);
    }

    let mut next_place = 0;
    for &byte in tries {
        let Some(place) = named(byte, &mut next_place) else { continue };
        let state = owners.row(owner, place) as usize;
        prefetch(known, state as u32 + owners.stride());
        known[state].untried &= byte & 15;
        known[state].is_found = 1;
        news.iter_mut().for_each(|news| news.tried.flags()[state] = Marks::SET);
    }
}

/// The place that a byte names, if it is no skip.
#[inline(always)]
fn named(byte: u8, next_place: &mut u32) -> Option<u32> {
    let gap = u32::from(byte >> 4);
    if gap == SKIP {
        *next_place += SKIP << (byte & 15);
        return None;
    }
    *next_place += gap + 1;
    Some(*next_place - 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::learn::testing::seeded(64))]

        #[test]
        fn places_come_back_across_any_gaps(gaps in prop::collection::vec(prop_oneof![0..40u32, 0..3_000_000u32], 0..20)) {
            let places: Vec<u32> = gaps.iter().scan(0, |place, gap| { *place += gap + 1; Some(*place - 1) }).collect();
            let (mut message, mut written, mut read) = (Vec::new(), 0, 0);
            places.iter().for_each(|&place| name(&mut message, &mut written, place, 15));
            prop_assert_eq!(Vec::from_iter(message.into_iter().filter_map(|byte| named(byte, &mut read))), places);
        }
    }
}
