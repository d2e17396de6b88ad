use proptest::prelude::*;

use super::Dyna;
use crate::engine::{Verdict, Work};
use crate::env::MoveWorld;
use crate::env::maze::{Layout, Maze};
use crate::learn::Instructions;
use crate::learn::testing::{Bench, drawn, expected_steps, generated, random_maze};

fn train(maze: &Maze, workers: usize, seed: u64, instructions: Instructions) -> Bench<Dyna<impl MoveWorld + use<>>> {
    let learner = Dyna::new(maze.moves(), &maze.regions(workers).unwrap(), instructions);
    let interval = Work::steps(4 * learner.steps_in_a_pass());
    let mut bench = Bench::new(learner, workers, seed);
    assert_eq!(bench.until_settled(interval), Verdict::Converged);
    bench
}

#[test]
fn a_corridor_costs_what_its_slips_cost() {
    // A slip stays in place, so each of the 30 cells takes 1 / (1 − 0.2) steps.
    let maze = drawn(&format!("{}G", ".".repeat(30))).with_slip(0.2);
    for workers in [1, 4] {
        let model = train(&maze, workers, 0, Instructions::Detected).weights();
        let farthest = model.values::<f32>("expected_steps").unwrap().into_iter().fold(0.0, f32::max);
        assert!((farthest - 37.5).abs() < 0.75, "{farthest}");
        assert_eq!(model.values::<u8>("action").unwrap(), [3; 30]);
    }
}

#[test]
fn it_stops_within_three_per_cent_of_value_iteration() {
    for (layout, slip) in [(Layout::Open, 0.05), (Layout::Open, 0.2), (Layout::Open, 0.6), (Layout::Pillars, 0.4)] {
        let maze = generated(layout, 25, 1).with_slip(slip);
        let optimum = expected_steps(&maze, slip, None);
        for (workers, seed) in [(1, 1), (16, 2), (64, 3)] {
            let moves = train(&maze, workers, seed, Instructions::Detected).weights().values("action").unwrap();
            let learned = expected_steps(&maze, slip, Some(&moves));
            assert!(learned < 1.03 * optimum, "{layout}, {slip}, {workers}: {learned} against {optimum}");
        }
    }
}

#[test]
fn only_borders_travel_and_both_code_paths_agree() {
    let maze = generated(Layout::Open, 120, 0).with_slip(0.2);
    let [detected, portable] = [Instructions::Detected, Instructions::Portable].map(|path| train(&maze, 4, 0, path));
    assert_eq!(detected.weights(), portable.weights());
    // Each of the four regions has 120 links of 16 bytes, which a plan uses once or twice.
    assert!(detected.totals.bytes_up / detected.totals.rounds < 2 * 4 * 120 * 16, "{:?}", detected.totals);
}

proptest! {
    #![proptest_config(crate::learn::testing::seeded(48))]

    /// Without slip the model is exact, so the wave must find shortest paths across any borders.
    #[test]
    fn without_slip_all_paths_are_shortest(
        free in prop::collection::vec(prop::bool::weighted(0.75), 14 * 14), workers in 1..20usize, interval in 1..9000u64,
    ) {
        let Some(maze) = random_maze(&free) else { return Ok(()) };
        let workers = workers.min(maze.cells().len());
        let learner = Dyna::new(maze.moves(), &maze.regions(workers).unwrap(), Instructions::Detected);
        let mut bench = Bench::new(learner, workers, 0);
        prop_assert_eq!(bench.until_settled(Work::steps(interval)), Verdict::Converged);
        let score = maze.score(&bench.weights().values("action").unwrap(), 0, 0);
        prop_assert_eq!((score.success_rate, score.path_stretch), (1.0, 1.0));
    }
}
