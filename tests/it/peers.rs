//! Workers that talk to each other: letters, announcements and sums, against plain references.

use dividend::engine::{Cluster, Engine, PeerLearner, Rng, Round, Team, Totals, Verdict, Weights, Work, wire};
use dividend::{Error, Result};

const WORKERS: usize = 7;
/// One sum is added up on every rank, and the other in parts.
const LENGTHS: [usize; 2] = [5, 10_007];

/// Terms so unlike in size that another order of addition gives other bits.
fn term(worker: usize, place: usize) -> f32 {
    ((worker * 31 + place * 17) % 101) as f32 / 7.0 * 10f32.powi((worker * 5 + place) as i32 % 7 - 3)
}

/// Worker `w` makes `w + 1` steps, passes `100 (w + 1)` bytes to the next worker, and announces its number.
struct Ring {
    /// The workers that fail, and before which exchange.
    failures: Vec<(usize, usize)>,
}

impl Ring {
    fn check(&self, exchange: usize, round: &mut Round<(usize, Vec<u8>)>) -> Result<()> {
        round.each(|(index, _)| match self.failures.contains(&(*index, exchange)) {
            true => Err(Error::Failed(format!("fault before exchange {exchange}"))),
            false => Ok(()),
        })
    }
}

impl PeerLearner for Ring {
    /// The sums, and then the announcements.
    type Shared = Vec<f32>;
    /// Its number, and all that it has read.
    type Worker = (usize, Vec<u8>);

    fn shared(&self) -> Vec<f32> {
        Vec::new()
    }

    fn worker(&self, index: usize, _rng: Rng) -> Self::Worker {
        (index, Vec::new())
    }

    fn round(&self, shared: &mut Vec<f32>, round: &mut Round<Self::Worker>) -> Result<Verdict> {
        round.learn(|(index, _), _| Ok(Work { steps: *index as u64 + 1, episodes: 0 }))?;
        self.check(0, round)?;
        round.exchange(
            |(index, _), outbox| {
                outbox.to((*index + 1) % WORKERS).extend(vec![*index as u8; 100 * (*index + 1)]);
                outbox.to_all().push(*index as u8);
            },
            |(_, read), inbox| {
                inbox
                    .letters()
                    .for_each(|(from, letter)| read.extend([from as u8, letter[0], (letter.len() / 100) as u8]));
                read.extend(inbox.announcements().concat());
            },
        )?;
        round.learn(|(index, _), _| Ok(Work { steps: (WORKERS - *index) as u64, episodes: 0 }))?;
        shared.clear();
        for (exchange, length) in (1..).zip(LENGTHS) {
            self.check(exchange, round)?;
            let mut total = vec![f32::NAN; length];
            round.sum(&mut total, |(index, _), own| (0..length).for_each(|place| own[place] = term(*index, place)))?;
            shared.extend(total);
        }
        let numbers = round.share(|(index, _), bytes| wire::put(bytes, *index as f32))?;
        shared.extend(numbers.iter().flat_map(|bytes| wire::records::<f32>(bytes)));
        // Every rank must have the same, so each worker reports its rank's copy.
        round.each(|(_, read)| {
            wire::put_all(read, shared);
            Ok(())
        })?;
        self.check(3, round)?;
        Ok(Verdict::Learning)
    }

    fn private_weights(&self, (_, read): &Self::Worker, part: &mut Vec<u8>) {
        part.extend(read);
    }

    fn weights(&self, _shared: &Vec<f32>, private: &[&[u8]]) -> Weights {
        Weights::default().with("read", &[private.concat().len()], &private.concat())
    }
}

fn expected() -> Vec<u8> {
    let sum = |place| (1..WORKERS).fold(term(0, place), |sum, worker| sum + term(worker, place));
    let shared: Vec<f32> =
        LENGTHS.iter().flat_map(|&length| (0..length).map(sum)).chain((0..WORKERS).map(|w| w as f32)).collect();
    let backwards = |place| (0..WORKERS).rev().map(|worker| term(worker, place)).sum::<f32>();
    assert!((0..100).any(|place| backwards(place) != sum(place)), "the order matters");
    let of_worker = |worker: usize| {
        let from = ((worker + WORKERS - 1) % WORKERS) as u8;
        let mut read = [&[from, from, from + 1][..], &[0, 1, 2, 3, 4, 5, 6]].concat();
        wire::put_all(&mut read, &shared);
        read
    };
    (0..WORKERS).flat_map(of_worker).collect()
}

/// Checks one round, and then rounds that fail, on every rank of `cluster`.
pub fn check_on(cluster: &Cluster, threads: usize) {
    let play = |failures: &[(usize, usize)]| -> Option<Result<(Vec<u8>, Totals)>> {
        let team = Team { workers: WORKERS, seed: 0, threads: Some(threads) };
        let mut engine = Engine::new(cluster, Ring { failures: failures.to_vec() }, team).unwrap();
        if !cluster.is_master() {
            engine.serve().unwrap();
            return None;
        }
        let verdict = engine.round(Work::steps(99), Work::UNLIMITED);
        let read = engine.weights().unwrap().values("read").unwrap();
        Some(verdict.map(|_| (read, *engine.totals())))
    };
    if let Some(outcome) = play(&[]) {
        let (read, totals) = outcome.unwrap();
        assert!(read == expected());
        // The last worker's letter and announcements; a short sum; two parts of a long one; the numbers.
        let link_bytes = (700 + 6) + 6 * 4 * 5 + 2 * 6 * 4 * 1430 + 6 * 4;
        assert_eq!(
            (totals.work.steps, totals.span_steps, totals.exchanges, totals.link_bytes),
            (56, 14, 5, link_bytes)
        );
    }
    for exchange in 0..4 {
        for worker in [0, 1, 2] {
            if let Some(outcome) = play(&[(worker, exchange), (5, exchange)]) {
                let error = outcome.unwrap_err().to_string();
                assert_eq!(error, format!("worker {worker}: fault before exchange {exchange}"));
            }
        }
    }
}

#[test]
fn letters_and_sums_are_right_on_any_threads_and_a_failure_ends_the_round() {
    (1..4).for_each(|threads| check_on(&Cluster::local(), threads));
}
