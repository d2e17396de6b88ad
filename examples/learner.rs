//! A learner of your own: upper confidence bounds on a bandit, whose workers pool what they have seen.
//!
//!     cargo run --release --example learner -- workers=4 out=runs/bandit
//!
//! The same program runs under `mpirun` if it is built with `--features mpi`. Run it again with the
//! same `out` and more `steps`, or after a crash, and it continues from its checkpoint.

use dividend::engine::{Cluster, Learner, Rng, Verdict, Weights, Work, wire};
use dividend::run::Custom;
use rand::RngExt;
use serde::{Deserialize, Serialize};

const CHANCES: [f64; 5] = [0.3, 0.45, 0.5, 0.55, 0.4];

/// Each arm's pulls and wins.
type Counts = [[u32; 2]; CHANCES.len()];

struct Bandit;

/// With the master's counts, this is the checkpoint.
#[derive(Serialize, Deserialize)]
struct Worker {
    rng: Rng,
    known: Counts,
    unshared: Counts,
}

impl Learner for Bandit {
    type Master = Counts;
    type Worker = Worker;

    fn master(&self) -> Counts {
        Counts::default()
    }

    fn worker(&self, _index: usize, rng: Rng) -> Worker {
        Worker { rng, known: self.master(), unshared: self.master() }
    }

    fn learn(&self, worker: &mut Worker, quota: Work) -> dividend::Result<Work> {
        // Each pull is an episode of one step.
        let pulls = quota.steps.min(quota.episodes);
        for _ in 0..pulls {
            let bounds = worker
                .known
                .map(|[pulls, wins]| f64::from(wins + 1) / f64::from(pulls + 1) + (8.0 / f64::from(pulls)).sqrt());
            let arm = (0..bounds.len()).max_by(|&a, &b| bounds[a].total_cmp(&bounds[b])).unwrap_or(0);
            let won = u32::from(worker.rng.random_bool(CHANCES[arm]));
            for counts in [&mut worker.known, &mut worker.unshared] {
                counts[arm] = [counts[arm][0] + 1, counts[arm][1] + won];
            }
        }
        Ok(Work { steps: pulls, episodes: pulls })
    }

    fn delta(&self, worker: &mut Worker, delta: &mut Vec<u8>) {
        wire::put(delta, std::mem::take(&mut worker.unshared));
    }

    fn merge(&self, master: &mut Counts, deltas: &[&[u8]], update: &mut Vec<u8>) -> dividend::Result<Verdict> {
        for delta in deltas {
            master.as_flattened_mut().iter_mut().zip(wire::records::<u32>(delta)).for_each(|(sum, more)| *sum += more);
        }
        wire::put(update, *master);
        Ok(Verdict::Learning)
    }

    fn apply(&self, worker: &mut Worker, update: &[u8]) {
        worker.known = wire::split_last(update).1;
    }

    fn weights(&self, master: &Counts, _private: &[&[u8]]) -> Weights {
        Weights::default().with("pulls", &[CHANCES.len()], &master.map(|[pulls, _]| pulls))
    }
}

fn evaluate(model: &Weights) -> dividend::Result<Vec<(&'static str, f64)>> {
    let favourite = model.values::<u32>("pulls")?.into_iter().zip(CHANCES).max_by_key(|&(pulls, _)| pulls);
    Ok(vec![("chance_of_favourite", favourite.map_or(0.0, |(_, chance)| chance))])
}

fn main() -> dividend::Result<()> {
    let pairs = std::env::args().filter_map(|word| word.split_once('=').map(|(key, value)| (key.into(), value.into())));
    let run = Custom {
        name: "ucb",
        learner: |_seed| Bandit,
        evaluate,
        interval: Work::steps(1000),
        budget: Work::steps(100_000),
    };
    if let Some(summary) = run.train(&Cluster::join()?, &pairs.collect::<Vec<_>>())? {
        println!("{}", summary.to_json());
    }
    Ok(())
}
