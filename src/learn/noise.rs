//! Random numbers in bulk, for loops that need one at every step.

use rand::Rng as _;

use crate::engine::Rng;

/// Hashes a counter under a fresh key. Unlike a generator's next state, that vectorises.
#[inline(always)]
pub(super) fn fill(slots: &mut [u32], rng: &mut Rng, shape: impl Fn(u32) -> u32) {
    let key = rng.next_u64();
    for (counter, slot) in (0u32..).zip(slots) {
        *slot = shape(scramble(counter.wrapping_mul(0x9e37_79b9).wrapping_add(key as u32) ^ (key >> 32) as u32));
    }
}

/// The finaliser of MurmurHash3, less a last shift that only affects the low bits.
#[inline(always)]
pub(super) fn scramble(x: u32) -> u32 {
    let x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35)
}
