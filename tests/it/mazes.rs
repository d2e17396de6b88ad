use dividend::env::MoveWorld;
use dividend::env::maze::{Grid, Layout, Maze, NO_MOVE};
use proptest::prelude::*;

use crate::support::{Sandbox, finish, metric, seeded};

#[test]
fn the_default_run_finds_every_shortest_path_and_fills_its_folder() {
    let sandbox = Sandbox::new();
    let result = sandbox.json("train maze");
    let contract = "algo seed workers ranks threads rounds episodes steps learn_seconds exchange_seconds bytes_up bytes_down model_digest metrics";
    assert!(contract.split(' ').all(|key| !result[key].is_null()), "{result}");
    assert_eq!((metric(&result, "success_rate"), metric(&result, "path_stretch")), (1.0, 1.0));
    assert_eq!((&result["algo"], &result["stopped"]), (&"ps-best".into(), &"converged".into()));

    let run = result["out"].as_str().unwrap();
    assert!(sandbox.bytes(&format!("{run}/policy.png")).starts_with(b"\x89PNG"));
    assert!(sandbox.text(&format!("{run}/metrics.csv")).starts_with("steps,episodes,success_rate,path_stretch\n"));
    assert_eq!(sandbox.json(&format!("eval {run}"))["metrics"], result["metrics"]);
    assert_eq!(
        sandbox.json(&format!("train maze --config {run}/config.toml --threads 1"))["model_digest"],
        result["model_digest"]
    );
    assert_eq!(sandbox.json(&format!("train maze --config {run}/config.toml --steps 1e6"))["steps"], 1_000_000);
    assert_ne!(sandbox.json("train maze")["out"], result["out"]);
}

#[test]
fn the_first_line_states_the_layout_and_notes_name_the_goal_and_a_bad_decay() {
    let output = finish(
        &mut Sandbox::new()
            .command("train maze --size 11 --algo ps-v4 --threads 2 --workers 3 --decay 0.6 --episodes 100"),
    );
    let (stdout, stderr) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(stdout.starts_with("1 rank × 2 threads, 3 workers: ps-v4"), "{stdout}");
    assert!(stderr.contains("the goal is 9,9") && stderr.contains("0.6 is above 1/2"), "{stderr}");
}

#[test]
fn v4_with_one_worker_learns_what_ps_learns() {
    let sandbox = Sandbox::new();
    let digest =
        |flags: &str| sandbox.json(&format!("train maze --size 41 --episodes 3000 {flags}"))["model_digest"].clone();
    assert_eq!(digest("--algo ps"), digest("--algo ps-v4 --workers 1 --interval 7"));
    assert_ne!(digest("--algo ps"), digest("--algo ps --seed 1"));
}

#[test]
fn the_papers_settings_give_the_papers_picture() {
    let sandbox = Sandbox::new();
    let train = |flags: &str| sandbox.json(&format!("train maze {flags}"));
    let whole = ["ps", "ps-v4 --workers 15", "ps-v5 --workers 15"]
        .map(|algo| train(&format!("--algo {algo} --interval 500 --episodes 32000")));
    let [ps, v4, v5] = whole.each_ref().map(|result| metric(result, "success_rate"));
    assert!(ps >= 0.99 && v4 >= 0.99 && v5 >= 0.95, "{ps} {v4} {v5}");
    assert!(5 * whole[2]["bytes_up"].as_u64().unwrap() <= whole[1]["bytes_up"].as_u64().unwrap());
    let [v1, v2, v3] =
        [1, 2, 3].map(|v| metric(&train(&format!("--algo ps-v{v} --workers 15 --interval 100")), "success_rate"));
    assert!(v2 < v1 && v2 < v3, "{v1} {v2} {v3}");
}

#[test]
fn best_needs_under_a_tenth_of_the_steps_of_ps() {
    let sandbox = Sandbox::new();
    let [best, ps] =
        ["ps-best", "ps"].map(|algo| sandbox.json(&format!("train maze --algo {algo} --workers 1 --until-success 1")));
    assert_eq!((&ps["stopped"], metric(&best, "success_rate")), (&"target".into(), 1.0));
    assert!(10 * best["steps"].as_u64().unwrap() < ps["steps"].as_u64().unwrap());
}

#[test]
fn budgets_are_met_exactly() {
    let sandbox = Sandbox::new();
    for algo in ["ps-v1", "ps-v4", "ps-v5", "ps-best", "dyna", "sarsa", "q-learning"] {
        let train = |budget: &str| sandbox.json(&format!("train maze --size 15 --workers 7 --algo {algo} {budget}"));
        assert_eq!(train("--steps 100003 --interval 9")["steps"], 100_003, "{algo}");
        assert_eq!(train("--episodes 1003 --interval-steps 333")["episodes"], 1003, "{algo}");
        assert_eq!(train("--episodes 3")["episodes"], 3, "{algo}");
    }
}

#[test]
fn slip_takes_another_default_and_eval_takes_another_start() {
    let sandbox = Sandbox::new();
    let slippery = sandbox.json("train maze --layout open --size 9 --slip 0.2");
    assert_eq!((&slippery["algo"], metric(&slippery, "success_rate")), (&"dyna".into(), 1.0));
    assert_eq!(sandbox.json("train maze --layout open --size 9 --slip 0.2 --from 0,0")["algo"], "q-learning");
    sandbox.json("train maze --layout open --size 9 --goal 2,7 --out run");
    assert_eq!(metric(&sandbox.json("eval run --from 8,0"), "path_length"), 13.0);
    assert_eq!(metric(&sandbox.json("eval run --from 2,7"), "path_length"), 0.0);
    assert_eq!(metric(&sandbox.json("compare maze --policies shortest,run")["policies"][1], "path_stretch"), 1.0);
    sandbox.fails("eval run --layout pillars --goal 1,1", 2, "other walls");
}

#[test]
fn loops_and_unlearned_states_are_failures() {
    let maze = Maze::new(Grid::parse("...\n...\n..G", "3x3".as_ref()).unwrap()).unwrap();
    // The top row is a loop and a feeder of it. The bottom left takes a detour of 4 steps for 2.
    let by_cell = [3, 2, 2, 3, 1, NO_MOVE, 0, 3];
    let policy: Vec<u8> = maze.cells().iter().map(|&cell| by_cell[cell as usize]).collect();
    let score = maze.score(&policy, 0, 0);
    assert_eq!((score.success_rate, score.path_stretch, score.path_length), (0.5, 5.0 / 4.0, 10.0 / 4.0));
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn walled_layouts_are_trees_and_regions_are_even(size in 5..60usize, seed: u64, pillars: bool, regions in 1..40usize) {
        let grid = if pillars { Layout::Pillars } else { Layout::Backtracker }.generate(size, seed).unwrap();
        let free = (0..grid.cell_count() as u32).filter(|&cell| grid.is_free(cell)).count();
        let moves: u32 = grid.open_moves().iter().map(|moves| moves.count_ones()).sum();
        let goal = grid.suggest_goal().unwrap();
        let maze = Maze::new(grid.with_goal(goal).unwrap()).unwrap();
        prop_assert_eq!((maze.moves().states(), moves as usize), (free - 1, 2 * (free - 1)));

        let regions = regions.min(free - 1);
        let mut sizes = vec![0; regions];
        maze.regions(regions).unwrap().into_iter().for_each(|region| sizes[region as usize] += 1);
        let (least, most) = (sizes.iter().min().unwrap(), sizes.iter().max().unwrap());
        prop_assert!(*least >= 1 && most - least <= 1, "{sizes:?}");
    }
}
