//! Where workers run: this process's threads, and the other ranks if there are any.

use std::time::Instant;

use super::launcher::{Launch, granted_cores};
use super::threads::Threads;
use super::transport::{Ranks, Transport, usable_cores};
use crate::{Error, Result};

/// The ranks and threads at a program's disposal.
pub struct Cluster {
    ranks: Ranks,
}

impl Cluster {
    /// This process alone.
    pub fn local() -> Self {
        Self::of_cores(granted_cores().min(usable_cores() as f64))
    }

    /// Some of this process's cores.
    pub(crate) fn of_cores(cores: f64) -> Self {
        Self { ranks: Ranks::alone(cores) }
    }

    /// Joins the MPI job if a launcher started several tasks, and is [`local`](Self::local) otherwise.
    /// Call it once. A launcher that does not match the build is refused.
    pub fn join() -> Result<Self> {
        match Launch::detect() {
            #[cfg(feature = "mpi")]
            Some(launch) if launch.tasks != Some(1) => Ok(Self { ranks: super::mpi::join(&launch)? }),
            #[cfg(not(feature = "mpi"))]
            Some(launch) if launch.least_tasks() > 1 => {
                let cause =
                    "a launcher started several tasks, but this build has no MPI: build it with `--features mpi`";
                Err(Error::Input(format!("{cause}; {}", super::launcher::HOW_TO_RUN_ALONE)))
            }
            _ => Ok(Self::local()),
        }
    }

    /// Whether this is rank 0, which merges and is the only one to touch files.
    pub fn is_master(&self) -> bool {
        self.ranks.rank == 0
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.ranks.cores.len()
    }

    /// How many of them share this one's memory, itself included.
    pub fn ranks_on_this_host(&self) -> usize {
        self.ranks.on_this_host
    }

    /// The number of cores under all ranks together.
    pub fn cores(&self) -> usize {
        (self.ranks.cores.iter().sum::<f64>().round() as usize).max(1)
    }

    /// Each rank's threads: `wanted`, or else its share of the cores.
    pub fn threads(&self, wanted: Option<usize>) -> Vec<usize> {
        self.ranks.cores.iter().map(|&cores| wanted.unwrap_or((cores as usize).max(1))).collect()
    }

    /// Replaces `message` on every other rank with the master's. Every rank must call it.
    pub fn broadcast(&self, message: &mut Vec<u8>) {
        if let Some(transport) = &self.ranks.transport {
            transport.broadcast(message);
        }
    }

    /// Ends all ranks with exit status 1, after a failure that the others cannot know of.
    pub fn abort(&self) -> ! {
        self.ranks.transport.as_ref().map_or_else(|| std::process::exit(1), |transport| transport.abort())
    }

    /// Each rank's share of the cores that it may use.
    pub(crate) fn core_shares(&self) -> &[f64] {
        &self.ranks.cores
    }

    pub(crate) fn post(&self, to: usize, letter: &[u8]) {
        self.transport().post(to, letter);
    }

    pub(crate) fn fetch(&self) -> Option<Vec<u8>> {
        self.ranks.transport.as_ref()?.fetch()
    }

    /// Waits for a letter, and calls `meanwhile` between polls.
    pub(crate) fn await_letter(&self, mut meanwhile: impl FnMut()) -> Vec<u8> {
        let began = Instant::now();
        loop {
            if let Some(letter) = self.fetch() {
                return letter;
            }
            meanwhile();
            self.transport().pause(began.elapsed());
        }
    }

    /// Splits the ranks into groups of `size` neighbours, and gives this rank's. The last group may be
    /// smaller. Every rank must call it.
    pub(crate) fn split(&self, size: usize) -> Self {
        let first = self.rank() / size * size;
        let cores = self.ranks.cores[first..self.ranks().min(first + size)].to_vec();
        let transport = self.ranks.transport.as_ref().map(|transport| transport.split(first));
        let transport = transport.filter(|_| cores.len() > 1);
        let on_this_host = self.ranks.on_this_host.min(cores.len());
        Self { ranks: Ranks { rank: self.rank() - first, cores, on_this_host, transport } }
    }

    /// On the master: fills each other rank's place in `messages` with what that rank sends.
    pub(super) fn receive_from_all(&self, messages: &mut [Vec<u8>]) {
        if let Some(transport) = &self.ranks.transport {
            transport.receive_each(&mut Vec::from_iter(messages.iter_mut().enumerate().skip(1)));
        }
    }

    pub(crate) fn rank(&self) -> usize {
        self.ranks.rank
    }

    pub(super) fn transport(&self) -> &dyn Transport {
        self.ranks.transport.as_deref().expect("only a job of several ranks has remote workers")
    }

    /// The rank of each of `count` jobs, if they are dealt to all ranks' threads in turn.
    pub(crate) fn deal(&self, count: usize, threads: Option<usize>) -> Vec<usize> {
        homes(&self.threads(threads), count)
    }

    /// Starts this rank's threads, and says which rank each worker runs on.
    pub(super) fn seat(&self, workers: usize, threads: Option<usize>) -> Result<(Threads, Vec<usize>)> {
        let threads = self.threads(threads);
        if workers == 0 || threads.contains(&0) {
            return Err(Error::input("a run needs at least one worker and one thread"));
        }
        let homes = homes(&threads, workers);
        let local_workers = homes.iter().filter(|&&rank| rank == self.rank()).count();
        Ok((Threads::new(threads[self.rank()].min(local_workers))?, homes))
    }
}

/// Deals workers to threads, rank by rank. Rank 0 comes last, because it also merges.
fn homes(threads: &[usize], workers: usize) -> Vec<usize> {
    let most = threads.iter().copied().max().unwrap_or(1);
    let ranks_with = |thread| (1..threads.len()).chain([0]).filter(move |&rank| thread < threads[rank]);
    (0..most).flat_map(ranks_with).cycle().take(workers).collect()
}

#[cfg(test)]
mod tests {
    use super::homes;

    #[test]
    fn the_master_is_the_last_to_get_a_worker() {
        assert_eq!(homes(&[1; 16], 15), Vec::from_iter(1..16));
        assert_eq!(homes(&[1, 1, 1], 5), [1, 2, 0, 1, 2]);
        assert_eq!(homes(&[1, 3], 5), [1, 0, 1, 1, 1]);
    }
}
