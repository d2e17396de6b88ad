//! Letters between workers, and the bundles in which they travel between ranks.

use bytemuck::{Pod, Zeroable};

use super::wire;

/// A worker's number, or one of these.
pub(super) type Address = u32;
pub(super) const EVERYONE: Address = u32::MAX;
pub(super) const MASTER: Address = u32::MAX - 1;

/// The letters that one worker sends in an exchange. Empty ones are not sent.
#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    /// Each letter's address, and where it starts. It ends where the next one starts.
    starts: Vec<(Address, usize)>,
}

impl Outbox {
    /// Begins a letter to `worker`, which may be the sender. The letter is what is appended to this
    /// buffer until the next one begins.
    pub fn to(&mut self, worker: usize) -> &mut Vec<u8> {
        self.begin(worker as Address)
    }

    /// Begins the worker's announcement: one letter that every worker and every rank reads.
    pub fn to_all(&mut self) -> &mut Vec<u8> {
        self.begin(EVERYONE)
    }

    pub(super) fn for_master(&mut self) -> &mut Vec<u8> {
        self.begin(MASTER)
    }

    fn begin(&mut self, address: Address) -> &mut Vec<u8> {
        if self.starts.last().is_none_or(|&(last, _)| last != address) {
            self.starts.push((address, self.bytes.len()));
        }
        &mut self.bytes
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.starts.clear();
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn letters(&self, from: usize) -> impl Iterator<Item = Letter<'_>> {
        let ends = self.starts.iter().skip(1).map(|&(_, start)| start).chain([self.bytes.len()]);
        let letters = self.starts.iter().zip(ends);
        letters
            .map(move |(&(to, start), end)| Letter { from, to, body: &self.bytes[start..end] })
            .filter(|letter| !letter.body.is_empty())
    }
}

/// What one worker receives in an exchange.
pub struct Inbox<'a> {
    pub(super) letters: &'a [Letter<'a>],
    pub(super) announcements: &'a [&'a [u8]],
}

impl<'a> Inbox<'a> {
    /// The letters to this worker with their senders, in worker order.
    pub fn letters(&self) -> impl Iterator<Item = (usize, &'a [u8])> + use<'a> {
        self.letters.iter().map(|letter| (letter.from, letter.body))
    }

    /// Every worker's announcement, in worker order. It is empty if the worker made none.
    pub fn announcements(&self) -> &'a [&'a [u8]] {
        self.announcements
    }
}

#[derive(Clone, Copy)]
pub(super) struct Letter<'a> {
    pub from: usize,
    pub to: Address,
    pub body: &'a [u8],
}

/// Precedes a letter in a bundle.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Envelope {
    from: u32,
    to: Address,
    length: u64,
}

impl<'a> Letter<'a> {
    pub fn pack(self, bundle: &mut Vec<u8>) {
        wire::put(bundle, Envelope { from: self.from as u32, to: self.to, length: self.body.len() as u64 });
        bundle.extend_from_slice(self.body);
    }

    pub fn unpack_all(mut bundle: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let envelope: Envelope = bytemuck::pod_read_unaligned(bundle.split_off(..size_of::<Envelope>())?);
            let body = bundle.split_off(..envelope.length as usize)?;
            Some(Self { from: envelope.from as usize, to: envelope.to, body })
        })
    }
}

/// Each worker's letter to `address`, in worker order. It is empty if the worker wrote none.
pub(super) fn by_sender<'a>(
    letters: impl Iterator<Item = Letter<'a>>,
    address: Address,
    workers: usize,
) -> Vec<&'a [u8]> {
    let mut bodies: Vec<&[u8]> = vec![&[]; workers];
    for letter in letters.filter(|letter| letter.to == address) {
        assert!(bodies[letter.from].is_empty(), "a worker writes its announcement in one piece");
        bodies[letter.from] = letter.body;
    }
    bodies
}
