//! An environment of your own: a shop that orders stock for an uncertain demand, learned by Q-learning.
//!
//!     cargo run --release --example environment -- workers=4 out=runs/shop
//!
//! The same program runs under `mpirun` if it is built with `--features mpi`. Run it again with the
//! same `out` and more `steps`, or after a crash, and it continues from its checkpoint.

use dividend::engine::{Cluster, Rng, Weights, Work, stream};
use dividend::env::{Mdp, Sight, Transition};
use dividend::learn::table::{Greedy, Table, Target};
use dividend::learn::{Instructions, Td, Traces};
use dividend::run::Custom;
use rand::RngExt;

const SHELF: usize = 10;
const DAYS: u32 = 100;

struct Shop;

/// The state is the stock. An action is how much to order, which must fit on the shelf.
fn look(stock: usize, sight: &mut Sight) {
    sight.observation = vec![stock as f32];
    sight.legal = (0..=SHELF).map(|order| stock + order <= SHELF).collect();
}

impl Mdp for Shop {
    /// The stock and the day.
    type Episode = (usize, u32);

    fn shape(&self) -> (usize, usize) {
        (1, SHELF + 1)
    }

    fn begin(&self, _rng: &mut Rng, sight: &mut Sight) -> Self::Episode {
        look(0, sight);
        (0, 0)
    }

    fn step(&self, (stock, day): &mut Self::Episode, order: usize, rng: &mut Rng, sight: &mut Sight) -> Transition {
        let sold = rng.random_range(0..=4).min(*stock + order);
        (*stock, *day) = (*stock + order - sold, *day + 1);
        look(*stock, sight);
        let delivery = if order > 0 { 4.0 } else { 0.0 };
        let reward = 3.0 * sold as f32 - order as f32 - delivery - 0.1 * *stock as f32;
        Transition { reward, is_cut_off: *day == DAYS, ..Transition::default() }
    }
}

fn evaluate(model: &Weights) -> dividend::Result<Vec<(&'static str, f64)>> {
    let (policy, mut rng, mut sight) =
        (Greedy::new(model, SHELF + 1, SHELF + 1)?, stream(0, "test", 0), Sight::default());
    let mut shop = Shop.begin(&mut rng, &mut sight);
    let profits = (0..10_000).map(|_| Shop.step(&mut shop, policy.choose(&sight), &mut rng, &mut sight).reward);
    Ok(vec![("daily_profit", f64::from(profits.sum::<f32>()) / 10_000.0)])
}

fn main() -> dividend::Result<()> {
    let pairs = std::env::args().filter_map(|word| word.split_once('=').map(|(key, value)| (key.into(), value.into())));
    let (traces, instructions) = (Traces::Replacing, Instructions::Detected);
    let td = Td { alpha: 0.5, gamma: 0.95, lambda: 0.0, epsilon: 0.3, traces, instructions };
    let run = Custom {
        name: "q-learning",
        learner: |_seed| Table { environment: Shop, states: SHELF + 1, target: Target::Best, td },
        evaluate,
        interval: Work::steps(10_000),
        budget: Work::steps(2_000_000),
    };
    if let Some(summary) = run.train(&Cluster::join()?, &pairs.collect::<Vec<_>>())? {
        println!("{}", summary.to_json());
    }
    Ok(())
}
