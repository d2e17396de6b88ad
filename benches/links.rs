//! Checks the projection against a clock: `scripts/bench links` runs this on test hosts with slow links.
//!
//! The workers sleep instead of computing, so a small machine can hold them all, and then exchange a large table.

use std::time::Duration;

use dividend::Result;
use dividend::engine::{Cluster, Engine, Learner, Network, PeerLearner, Rng, Round, Team, Verdict, Weights, Work};

const TABLE_BYTES: usize = 1 << 20;
const LEARNING: Duration = Duration::from_millis(200);
const ROUNDS: usize = 5;

fn wait(quota: Work) -> Result<Work> {
    std::thread::sleep(LEARNING);
    Ok(quota)
}

/// Every worker sends each owner its share of the table, and every owner announces its share to all.
struct ThroughOwners;

impl PeerLearner for ThroughOwners {
    type Shared = ();
    type Worker = ();

    fn shared(&self) {}

    fn worker(&self, _index: usize, _rng: Rng) {}

    fn round(&self, (): &mut (), round: &mut Round<()>) -> Result<Verdict> {
        let (workers, share) = (round.workers(), vec![1; TABLE_BYTES / round.workers()]);
        round.learn(|(), quota| wait(quota))?;
        round.exchange(|(), outbox| (0..workers).for_each(|owner| outbox.to(owner).extend(&share)), |(), _| ())?;
        round.share(|(), announcement| announcement.extend(&share))?;
        Ok(Verdict::Learning)
    }

    fn weights(&self, (): &(), _private: &[&[u8]]) -> Weights {
        Weights::default()
    }
}

/// Every worker sends the master the whole table, and gets it back.
struct ThroughMaster;

impl Learner for ThroughMaster {
    type Master = ();
    type Worker = ();

    fn master(&self) {}

    fn worker(&self, _index: usize, _rng: Rng) {}

    fn learn(&self, (): &mut (), quota: Work) -> Result<Work> {
        wait(quota)
    }

    fn delta(&self, (): &mut (), delta: &mut Vec<u8>) {
        delta.resize(TABLE_BYTES, 1);
    }

    fn merge(&self, (): &mut (), deltas: &[&[u8]], update: &mut Vec<u8>) -> Result<Verdict> {
        update.extend(deltas[0]);
        Ok(Verdict::Learning)
    }

    fn apply(&self, (): &mut (), _update: &[u8]) {}

    fn weights(&self, (): &(), _private: &[&[u8]]) -> Weights {
        Weights::default()
    }
}

fn compare(cluster: &Cluster, name: &str, learner: impl PeerLearner, network: Network) -> Result<()> {
    let mut engine = Engine::new(cluster, learner, Team { workers: cluster.ranks(), seed: 0, threads: Some(1) })?;
    if !cluster.is_master() {
        return engine.serve();
    }
    // The first round opens the connections.
    engine.round(Work::steps(1), Work::UNLIMITED)?;
    let before = *engine.totals();
    for _ in 0..ROUNDS {
        engine.round(Work::steps(1), Work::UNLIMITED)?;
    }
    let measured = engine.totals().seconds - before.seconds;
    let projected = network.project(engine.totals()).seconds() - network.project(&before).seconds();
    println!(
        "{name}: measured {measured:.2} s, projected {projected:.2} s, {:+.1}%",
        100.0 * (projected / measured - 1.0)
    );
    Ok(())
}

fn main() -> Result<()> {
    let Some(megabits) = std::env::args().nth(1).and_then(|rate| rate.parse::<f64>().ok()) else {
        println!("`scripts/bench links` runs this, with the links' rate in Mbit/s");
        return Ok(());
    };
    let (cluster, network) = (Cluster::join()?, Network { gigabits: megabits / 1e3, ..Network::PAPER });
    compare(&cluster, "through owners", ThroughOwners, network)?;
    compare(&cluster, "through the master", ThroughMaster, network)
}
