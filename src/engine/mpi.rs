//! The MPI transport: the only module that names the `mpi` crate.
//!
//! MPI's blocking calls spin, which starves working ranks wherever ranks outnumber cores. So every
//! call here is non-blocking, and a rank that has waited for a while sleeps between polls. A message
//! starts with a small frame, which both sides wait for in that way. A larger body follows in chunks
//! once both are awake, since a sleeping side would stall the transfer.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::request::{Request, Scope, scope};
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, MatchedReceiveVec, Root, Source};

use super::launcher::{Launch, granted_cores};
use super::transport::{EAGER_BYTES, Ranks, SCATTERED_BYTES, Transport, usable_cores};
use crate::{Error, Result};

/// Small enough for every MPI to send at once, and to fit one Ethernet packet.
const FRAME_BYTES: usize = 256;
const LENGTH_BYTES: usize = size_of::<u64>();
/// Far below the 2 GiB that MPI's 32-bit counts allow.
const CHUNK_BYTES: usize = 1 << 24;
/// Core numbers wrap at this, which is above any host's.
const MAX_CORES: usize = 4096;
/// Letters have a tag of their own, so that a look for one never takes a message that is expected.
const LETTER: mpi::Tag = 1;
const EXPECTED: mpi::Tag = 0;

type Frame = [u8; FRAME_BYTES];

struct Mpi {
    world: SimpleCommunicator,
    /// How long to wait for a frame before sleeping between polls.
    stay_awake: Duration,
    /// Letters that came while this rank was posting one.
    letters: RefCell<VecDeque<Vec<u8>>>,
    /// Held for the whole job, and not for a group of its ranks.
    finalises_on_drop: Option<Universe>,
}

pub(super) fn join(launch: &Launch) -> Result<Ranks> {
    launch.check_slurm(&mpi::environment::library_version().unwrap_or_default())?;
    let (universe, granted) = mpi::initialize_with_threading(Threading::Funneled)
        .ok_or_else(|| Error::Failed("MPI is already initialised in this process".to_owned()))?;
    let world = universe.world();
    let size = world.size() as usize;
    if launch.tasks.is_some_and(|tasks| tasks != size) || launch.least_tasks() > size {
        return Err(Error::Input(format!(
            "the launcher started {} tasks, but MPI sees {size}: {}",
            launch.least_tasks(),
            launch.remedy()
        )));
    }
    if granted < Threading::Funneled {
        return Err(Error::Failed("this MPI does not allow threads inside a rank".to_owned()));
    }
    let host = world.split_shared(0);
    let (share, on_this_host) = (share_of_cores(&host).min(granted_cores()), host.size() as usize);
    let mut cores = vec![0.0; size];
    world.all_gather_into(&share, &mut cores[..]);
    let stay_awake = if share < 1.0 { Duration::from_micros(200) } else { Duration::from_millis(50) };
    let rank = world.rank() as usize;
    Ok(Ranks {
        rank,
        cores,
        on_this_host,
        transport: Some(Box::new(Mpi {
            world,
            stay_awake,
            letters: RefCell::default(),
            finalises_on_drop: Some(universe),
        })),
    })
}

/// Divides each core among the ranks of this host that may run on it.
fn share_of_cores(host: &SimpleCommunicator) -> f64 {
    let mut mine = vec![0u32; MAX_CORES];
    for core in core_affinity::get_core_ids().unwrap_or_default() {
        mine[core.id % MAX_CORES] = 1;
    }
    let mut users = vec![0u32; MAX_CORES];
    host.all_reduce_into(&mine[..], &mut users[..], SystemOperation::sum());
    let rivals = mine.iter().zip(&users).map(|(mine, users)| mine * users).max().unwrap_or(0);
    usable_cores() as f64 / f64::from(rivals.max(1))
}

fn wait<'a, D: ?Sized, S: Scope<'a>>(request: Request<'a, D, S>, stay_awake: Duration) {
    wait_while(request, stay_awake, || ());
}

fn wait_while<'a, D: ?Sized, S: Scope<'a>>(mut request: Request<'a, D, S>, stay_awake: Duration, meanwhile: impl Fn()) {
    let began = Instant::now();
    while let Err(pending) = request.test() {
        request = pending;
        meanwhile();
        pause(began.elapsed(), stay_awake);
    }
}

fn pause(waited: Duration, stay_awake: Duration) {
    if waited < stay_awake {
        std::thread::yield_now();
    } else {
        std::thread::sleep((waited / 32).min(Duration::from_millis(2)));
    }
}

/// Writes the frame that starts `message`, and returns how much of the message fits.
fn write_frame(frame: &mut [u8], message: &[u8]) -> usize {
    let head = message.len().min(frame.len() - LENGTH_BYTES);
    frame[..LENGTH_BYTES].copy_from_slice(&(message.len() as u64).to_le_bytes());
    frame[LENGTH_BYTES..][..head].copy_from_slice(&message[..head]);
    head
}

fn frame(message: &[u8]) -> (Frame, usize) {
    let mut frame = [0; FRAME_BYTES];
    let head = write_frame(&mut frame, message);
    (frame, head)
}

/// Sizes `message` as `frame` says, copies its start, and returns the part that is still to come.
fn unframe<'a>(frame: &[u8], message: &'a mut Vec<u8>) -> &'a mut [u8] {
    let (length, head) = frame.split_first_chunk::<LENGTH_BYTES>().expect("a frame holds a length");
    message.resize(u64::from_le_bytes(*length) as usize, 0);
    let head = &head[..head.len().min(message.len())];
    message[..head.len()].copy_from_slice(head);
    &mut message[head.len()..]
}

impl Mpi {
    fn probe(&self) -> Option<Vec<u8>> {
        Some(self.world.any_process().immediate_matched_probe_with_tag(LETTER)?.matched_receive_vec().0)
    }

    fn broadcast_part(&self, part: &mut [u8], stay_awake: Duration) {
        let root = self.world.process_at_rank(0);
        scope(|scope| wait(root.immediate_broadcast_into(scope, part), stay_awake));
    }

    /// Rank 0 sends each other rank one piece of `part`, which that rank sends to the rest.
    fn scatter_and_pass_on(&self, part: &mut [u8]) {
        let (rank, receivers) = (self.world.rank() as usize, self.world.size() as usize - 1);
        let length = part.len().div_ceil(receivers);
        if rank == 0 {
            return self.swap_parts((1..).zip(part.chunks(length)).collect(), Vec::new(), Duration::MAX);
        }
        let (mut own, others): (Vec<_>, Vec<_>) =
            (1..).zip(part.chunks_mut(length)).partition(|&(holder, _)| holder == rank);
        let mut outgoing = Vec::new();
        // With very many ranks, the last few get no piece.
        if let Some((_, piece)) = own.pop() {
            self.receive_part(0, piece, Duration::MAX);
            let piece = &*piece;
            outgoing.extend((1..receivers).map(|offset| (1 + (rank - 1 + offset) % receivers, piece)));
        }
        self.swap_parts(outgoing, others, Duration::MAX);
    }

    fn send_part(&self, to: usize, part: &[u8], stay_awake: Duration) {
        let peer = self.world.process_at_rank(to as i32);
        scope(|scope| wait(peer.immediate_send(scope, part), stay_awake));
    }

    fn receive_part(&self, from: usize, part: &mut [u8], stay_awake: Duration) {
        let peer = self.world.process_at_rank(from as i32);
        scope(|scope| wait(peer.immediate_receive_into_with_tag(scope, part, EXPECTED), stay_awake));
    }

    /// Sends and receives all these parts at once. Parts for one rank arrive in order.
    fn swap_parts(&self, outgoing: Vec<(usize, &[u8])>, incoming: Vec<(usize, &mut [u8])>, stay_awake: Duration) {
        let peer = |rank: usize| self.world.process_at_rank(rank as i32);
        scope(|scope| {
            let receive = |(from, part)| peer(from).immediate_receive_into_with_tag(scope, part, EXPECTED);
            let mut requests: Vec<Request<[u8], _>> = incoming.into_iter().map(receive).collect();
            requests.extend(outgoing.into_iter().map(|(to, part)| peer(to).immediate_send(scope, part)));
            requests.into_iter().for_each(|request| wait(request, stay_awake));
        });
    }
}

impl Transport for Mpi {
    fn broadcast(&self, message: &mut Vec<u8>) {
        let (mut frame, _) = frame(message);
        self.broadcast_part(&mut frame, self.stay_awake);
        for chunk in unframe(&frame, message).chunks_mut(CHUNK_BYTES) {
            if chunk.len() < SCATTERED_BYTES {
                self.broadcast_part(chunk, Duration::MAX);
            } else {
                self.scatter_and_pass_on(chunk);
            }
        }
    }

    fn send(&self, to: usize, message: &[u8]) {
        let (frame, head) = frame(message);
        self.send_part(to, &frame, self.stay_awake);
        if message.len() - head > EAGER_BYTES {
            self.receive_part(to, &mut [0], self.stay_awake);
        }
        for chunk in message[head..].chunks(CHUNK_BYTES) {
            self.send_part(to, chunk, Duration::MAX);
        }
    }

    fn receive_each(&self, messages: &mut [(usize, &mut Vec<u8>)]) {
        // Every frame is answered before any body is awaited, so the round trips overlap.
        let mut bodies = Vec::new();
        for (from, message) in messages {
            let mut frame = [0; FRAME_BYTES];
            self.receive_part(*from, &mut frame, self.stay_awake);
            let body = unframe(&frame, message);
            if body.len() > EAGER_BYTES {
                self.send_part(*from, &[0], Duration::MAX);
            }
            bodies.push((*from, body));
        }
        for (from, body) in bodies {
            body.chunks_mut(CHUNK_BYTES).for_each(|chunk| self.receive_part(from, chunk, Duration::MAX));
        }
    }

    fn swap(&self, outgoing: &[Vec<u8>], incoming: &mut [Vec<u8>]) {
        // Each rank begins with its next neighbour, so that they do not all send to one rank at once.
        let (rank, ranks) = (self.world.rank() as usize, outgoing.len());
        let others: Vec<usize> = (1..ranks).map(|offset| (rank + offset) % ranks).collect();

        // These frames are as large as MPI sends at once, so that most messages need no body.
        let mut own_frames = vec![[0; LENGTH_BYTES + EAGER_BYTES]; others.len()];
        let mut their_frames = own_frames.clone();
        let (mut frames, mut bodies) = (Vec::new(), Vec::new());
        for (&to, frame) in others.iter().zip(&mut own_frames) {
            let head = write_frame(frame, &outgoing[to]);
            frames.push((to, &frame[..LENGTH_BYTES + head]));
            bodies.extend(outgoing[to][head..].chunks(CHUNK_BYTES).map(|chunk| (to, chunk)));
        }
        let awaited = others.iter().zip(&mut their_frames).map(|(&from, frame)| (from, &mut frame[..]));
        self.swap_parts(frames, awaited.collect(), self.stay_awake);

        let mut awaited = Vec::new();
        for (from, message) in incoming.iter_mut().enumerate().filter(|&(from, _)| from != rank) {
            let frame = &their_frames[(from + ranks - rank) % ranks - 1];
            awaited.extend(unframe(frame, message).chunks_mut(CHUNK_BYTES).map(|chunk| (from, chunk)));
        }
        self.swap_parts(bodies, awaited, Duration::MAX);
    }

    fn post(&self, to: usize, letter: &[u8]) {
        let peer = self.world.process_at_rank(to as i32);
        let collect = || self.letters.borrow_mut().extend(self.probe());
        scope(|scope| {
            wait_while(peer.immediate_send_with_tag(scope, letter, LETTER), Duration::from_micros(200), collect)
        });
    }

    fn fetch(&self) -> Option<Vec<u8>> {
        // Open MPI looks at the network only after a probe has failed.
        self.letters.borrow_mut().pop_front().or_else(|| self.probe()).or_else(|| self.probe())
    }

    fn pause(&self, waited: Duration) {
        pause(waited, self.stay_awake);
    }

    fn split(&self, group: usize) -> Box<dyn Transport> {
        // Splitting spins, so a rank that is early waits here.
        wait(self.world.immediate_barrier(), self.stay_awake);
        let world = self.world.split_by_color(Color::with_value(group as i32)).expect("every rank has a group");
        Box::new(Self { world, stay_awake: self.stay_awake, letters: RefCell::default(), finalises_on_drop: None })
    }

    fn abort(&self) -> ! {
        self.world.abort(1)
    }
}

impl Drop for Mpi {
    /// Finalising is collective: a rank that reached it by panicking would hang the job.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.abort();
        }
        // Finalising may spin, so a rank that is done early waits here.
        if self.finalises_on_drop.is_some() {
            wait(self.world.immediate_barrier(), self.stay_awake);
        }
    }
}
