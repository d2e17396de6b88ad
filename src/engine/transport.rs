//! What the engine needs from a network.

use std::num::NonZero;

/// MPI sends a message this small without waiting for its receiver.
pub(super) const EAGER_BYTES: usize = 3000;
/// A broadcast of this size or more is sent in pieces that the receivers pass on to each other. Down a tree, it would
/// cross the links of each level in turn.
pub(super) const SCATTERED_BYTES: usize = 1 << 16;

/// Moves byte messages of any size between ranks. Messages between two ranks stay in order.
pub(super) trait Transport {
    /// Replaces `message` on every other rank with rank 0's.
    fn broadcast(&self, message: &mut Vec<u8>);
    fn send(&self, to: usize, message: &[u8]);
    /// Receives a message from each of some different ranks, all at once.
    fn receive_each(&self, messages: &mut [(usize, &mut Vec<u8>)]);
    fn receive(&self, from: usize, message: &mut Vec<u8>) {
        self.receive_each(&mut [(from, message)]);
    }
    /// Sends every other rank its outgoing message, and receives one from each. Every rank must call it.
    fn swap(&self, outgoing: &[Vec<u8>], incoming: &mut [Vec<u8>]);
    /// Sends a letter that its receiver does not expect. Two ranks may post to each other at once.
    fn post(&self, to: usize, letter: &[u8]);
    /// The next letter that has come, from any rank.
    fn fetch(&self) -> Option<Vec<u8>>;
    /// Lets time pass between two polls, of a wait that has lasted `waited`.
    fn pause(&self, waited: std::time::Duration);
    /// The transport among the ranks that give the same `group`. Every rank must call it.
    fn split(&self, group: usize) -> Box<dyn Transport>;
    /// Ends every rank at once.
    fn abort(&self) -> !;
}

/// The ranks of a job as one of them sees it.
pub(super) struct Ranks {
    pub rank: usize,
    /// Each rank's share of the cores that it may use; below 1 where ranks outnumber cores.
    pub cores: Vec<f64>,
    pub on_this_host: usize,
    pub transport: Option<Box<dyn Transport>>,
}

impl Ranks {
    pub fn alone(cores: f64) -> Self {
        Self { rank: 0, cores: vec![cores], on_this_host: 1, transport: None }
    }
}

pub(super) fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}
