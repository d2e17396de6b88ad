//! `evolution`. In format 1 a worker stored each trial's whole move, and the master held no duels.

use super::{State, decode, encode, misfit};
use crate::Result;
use crate::engine::Rng;
use crate::env::vms::Episode;
use crate::learn::evolution::Strategy;
use crate::learn::net::Net;
use crate::learn::placement::evolution::{Master, Worker};

/// Keeps the network and the optimiser. The trial that a worker had under way has no seed, and is dropped.
pub(in crate::run) fn evolution(stored: State) -> Result<State> {
    let (net, strategy): (Net, Strategy) = decode(&stored.shared)?;
    let worker = |block: &Vec<u8>| {
        let ((rng, net), _trial) = postcard::take_from_bytes::<(Rng, Net)>(block).map_err(misfit)?;
        Ok(encode(&Worker::<Episode>::between_pairs(net, rng)))
    };
    let workers = stored.workers.iter().map(worker).collect::<Result<_>>()?;
    Ok(State { shared: encode(&Master::before_duels(net, strategy)), workers })
}
