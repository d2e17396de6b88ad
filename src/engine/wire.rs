//! Packed records in byte buffers, for deltas, updates and checkpoints.

use bytemuck::Pod;

/// Appends one record.
#[inline]
pub fn put<T: Pod>(bytes: &mut Vec<u8>, record: T) {
    bytes.extend_from_slice(bytemuck::bytes_of(&record));
}

/// Appends a slice of records.
pub fn put_all<T: Pod>(bytes: &mut Vec<u8>, records: &[T]) {
    bytes.extend_from_slice(bytemuck::cast_slice(records));
}

/// The records in `bytes`, which need not be aligned.
#[inline]
pub fn records<T: Pod>(bytes: &[u8]) -> impl ExactSizeIterator<Item = T> + Clone {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// Splits off the record that was appended last.
pub fn split_last<T: Pod>(bytes: &[u8]) -> (&[u8], T) {
    let (rest, last) = bytes.split_at(bytes.len() - size_of::<T>());
    (rest, bytemuck::pod_read_unaligned(last))
}

/// `#[serde(with = "packed")]` stores a vector of records as one block, at the speed of a copy.
pub mod packed {
    use bytemuck::Pod;
    use serde::{Deserialize, Deserializer, Serializer};

    /// Writes the block.
    pub fn serialize<T: Pod, S: Serializer>(records: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(records))
    }

    /// Reads the block.
    pub fn deserialize<'de, T: Pod, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| super::records(bytes).collect())
    }
}
