//! Merges networks by averaging the workers' weight deltas. Their sum would overshoot.

use super::td::diverged;
use crate::Result;
use crate::engine::wire;

/// A weight beyond this has diverged.
pub(super) const MAX_WEIGHT: f32 = 1e6;

pub(super) fn put_delta(delta: &mut Vec<u8>, learned: &[f32], received: &[f32]) {
    let start = delta.len();
    delta.resize(start + size_of_val(learned), 0);
    for ((bytes, learned), received) in delta[start..].as_chunks_mut().0.iter_mut().zip(learned).zip(received) {
        *bytes = (learned - received).to_ne_bytes();
    }
}

/// Adds the mean of the deltas that are not empty, and writes the new weights as the update. If they
/// have diverged at step size `alpha`, `weights` stay as they were.
pub(super) fn merge(weights: &mut [f32], deltas: &[&[u8]], alpha: f32, update: &mut Vec<u8>) -> Result<()> {
    let (mut merged, share) = (weights.to_vec(), 1.0 / deltas.iter().filter(|delta| !delta.is_empty()).count() as f32);
    for delta in deltas {
        merged
            .iter_mut()
            .zip(delta.as_chunks().0)
            .for_each(|(weight, &change)| *weight += share * f32::from_ne_bytes(change));
    }
    if !merged.iter().fold(true, |is_sound, weight| is_sound & (weight.abs() < MAX_WEIGHT)) {
        return Err(diverged(alpha));
    }
    weights.copy_from_slice(&merged);
    wire::put_all(update, weights);
    Ok(())
}
