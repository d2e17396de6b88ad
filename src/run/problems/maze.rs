//! `train maze`.

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use serde::Deserialize;
use serde_json::json;

use super::maze_learners::{self, FROM};
use crate::engine::{Rng, Totals, Weights};
use crate::env::MoveWorld;
use crate::env::maze::{Grid, Layout, MAX_SIDE, Maze, NO_MOVE, Point, Tally};
use crate::input::Inputs;
use crate::learn::COVERAGE;
use crate::report::{Picture, maze_picture};
use crate::run::episodes::{Episodes, Limit, Part};
use crate::run::keys::{Form, Key};
use crate::run::problem::{Decider, Policy, Problem, Recipe, Sample, decider};
use crate::run::setting::choices;
use crate::run::{Config, Kind, Metric, Metrics};
use crate::{Error, Result};

const MAP: Key = Key::new("map", "FILE", "A Moving AI map, a micromouse file, or rows of #, . and G")
    .form(Form::Path)
    .instead_of(&["size", "layout", "maze-seed"]);
const SIZE: Key = Key::new("size", "N", "Side of a generated maze [default: 101]");
const LAYOUT: Key = Key::new("layout", "NAME", "backtracker, pillars or open [default: backtracker]");
const MAZE_SEED: Key = Key::new("maze-seed", "N", "Which maze to generate [default: 0]");
const GOAL: Key = Key::new("goal", "X,Y", "Column and row of the goal [default: the map's, or the bottom right]");
const SLIP: Key = Key::new("slip", "P", "Chance that a move goes sideways [default: 0]");
const EVAL_STREAMS: Key = Key::new(
    "eval-streams",
    "KIND",
    "Random streams of an evaluation with slip: each, for each episode, or one [default: each]",
);

pub(super) const KIND: Kind = Kind {
    name: "maze",
    about: "Find the way to a goal",
    examples: "dividend train maze --map den312d.map --goal 20,10
dividend train maze --size 501 --algo ps-v5 --workers 15",
    problem_keys: &[MAP, SIZE, LAYOUT, MAZE_SEED, GOAL, FROM, SLIP, EVAL_STREAMS],
    learner_keys: maze_learners::KEYS,
    heuristics: &["shortest"],
    quality: &[("success_rate", true), ("path_stretch", false)],
    trade_off: None,
    files: &["policy.png"],
    load,
};

const MAP_LIMIT_MIB: u64 = 600;
/// Sampled episodes that one thread plays together.
const EPISODES_IN_A_PART: u64 = 16;
/// Episodes that draw from one stream must be played in turn, on one core.
#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
enum Streams {
    Each,
    One,
}
choices!(Layout, Streams);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    #[serde(rename = "id")]
    _id: Option<serde::de::IgnoredAny>,
    x: usize,
    y: usize,
}

struct MazeProblem {
    maze: Maze,
    name: String,
    streams: Streams,
    /// Each state's region, if the last learner that was set up has regions.
    regions: Mutex<Option<Vec<u32>>>,
    mean_distance: OnceLock<u64>,
}

fn load(config: &mut Config, inputs: &mut Inputs) -> Result<Box<dyn Problem>> {
    let (mut grid, name) = match config.get::<PathBuf>(&MAP)? {
        Some(path) => {
            let name = path.file_name().unwrap_or_default().display().to_string();
            (Grid::parse(inputs.text(&path, MAP_LIMIT_MIB)?, &path)?, name)
        }
        None => {
            let layout = config.get_or(&LAYOUT, Layout::Backtracker)?;
            let size = config.within_or(&SIZE, 0..=MAX_SIDE as u64, 101)?;
            let grid = layout.generate(size as usize, config.get_or(&MAZE_SEED, 0)?);
            (grid.map_err(|cause| config.fault(&SIZE, cause))?, format!("a generated {layout} maze"))
        }
    };
    let mut goal = config.get(&GOAL)?;
    if goal.is_none() && grid.goal_cells().next().is_none() {
        let chosen = grid.suggest_goal().ok_or_else(|| config.fault(&MAP, "the map has no free cell"))?;
        config.note(format!("the goal is {chosen}, the free cell nearest the bottom right; --goal X,Y sets another"));
        goal = Some(chosen);
    }
    if let Some(goal) = goal {
        grid = grid.with_goal(goal).map_err(|cause| config.fault(&GOAL, cause))?;
    }
    let mut maze = Maze::new(grid).map_err(|cause| config.fault(&MAP, cause))?.with_slip(config.within_or(
        &SLIP,
        0.0..=0.9,
        0.0,
    )?);
    if let Some(start) = config.get(&FROM)? {
        maze = maze.with_start(start).map_err(|cause| config.fault(&FROM, cause))?;
    }
    let streams = if maze.moves().is_deterministic() {
        config.get(&EVAL_STREAMS)?.unwrap_or(Streams::Each)
    } else {
        config.get_or(&EVAL_STREAMS, Streams::Each)?
    };
    Ok(Box::new(MazeProblem { maze, name, streams, regions: Mutex::default(), mean_distance: OnceLock::new() }))
}

impl MazeProblem {
    fn by_cell(&self, moves_by_state: Vec<u8>) -> Vec<u8> {
        let mut moves = vec![NO_MOVE; self.maze.grid().cell_count()];
        self.maze.cells().iter().zip(moves_by_state).for_each(|(&cell, action)| moves[cell as usize] = action);
        moves
    }

    /// The share of starts that have a move, if the learner knows it.
    fn coverage(&self, diagnostics: &[(&str, f64)]) -> Option<f64> {
        let of_all_states = diagnostics.iter().find(|&&(name, _)| name == COVERAGE).map(|&(_, share)| share);
        of_all_states.filter(|_| self.maze.moves().fixed_start().is_none())
    }

    /// What an evaluation costs apart from its sampled episodes, in steps of training: collecting a move for
    /// each state, and then following every start or sending the moves to all ranks.
    fn serial_steps(&self) -> u64 {
        8 * self.maze.cells().len() as u64
    }

    /// A move for each state. Stored policies go by cell, so they also serve another goal or start.
    fn moves_of(&self, policy: Policy) -> Result<Vec<u8>> {
        let Policy::Learned(weights) = policy else { return Ok(self.maze.shortest_policy()) };
        // A policy in training has nothing but its moves by state.
        if weights.shape("move").is_none() && weights.shape("action") == Some(&[self.maze.cells().len()]) {
            return weights.values("action");
        }
        let grid = self.maze.grid();
        let is_same_shape = |name| weights.shape(name) == Some(&[grid.height(), grid.width()]);
        if !is_same_shape("move") || weights.values::<u8>("open_moves")? != grid.open_moves() {
            return Err(Error::Input(format!("the policy was learned on other walls than those of {}", self.name)));
        }
        let moves = weights.values::<u8>("move")?;
        Ok(self.maze.cells().iter().map(|&cell| moves[cell as usize]).collect())
    }
}

impl Problem for MazeProblem {
    fn describe(&self) -> String {
        let grid = self.maze.grid();
        format!("{} ({}×{}, {} states)", self.name, grid.width(), grid.height(), self.maze.cells().len())
    }

    fn recipe(&self, config: &mut Config, workers: usize) -> Result<Recipe<'_>> {
        let (recipe, regions) = maze_learners::recipe(&self.maze, config, workers)?;
        *self.regions.lock().expect("nothing panics under the lock") = regions;
        Ok(recipe)
    }

    fn evaluation_episodes(&self) -> u64 {
        1000
    }

    fn complete(&self, weights: Weights) -> Weights {
        let (grid, cells) = (self.maze.grid(), self.maze.cells());
        let actions = weights.values::<u8>("action").expect("every maze learner gives its greedy moves");
        let moves = self.by_cell(actions);
        let shape = [grid.height(), grid.width()];
        let weights = weights.with("map", &shape, grid.flags());
        let weights = weights.with("move", &shape, &moves).with("open_moves", &shape, &grid.open_moves()).with(
            "cell",
            &[cells.len()],
            cells,
        );
        let regions = self.regions.lock().expect("nothing panics under the lock");
        regions.iter().fold(weights, |weights, regions| weights.with("region", &[regions.len()], regions))
    }

    fn for_evaluation(&self, policy: Weights) -> Weights {
        policy.only("action")
    }

    fn episodes<'a>(&'a self, policies: &'a [Policy], sample: Sample) -> Result<Episodes<'a>> {
        let moves = policies.iter().map(|&policy| self.moves_of(policy)).collect::<Result<Vec<_>>>()?;
        let is_split = !self.maze.moves().is_deterministic() && self.streams == Streams::Each;
        let play = move |part: u64, limit: &Limit| {
            let tally = |moves: &Vec<u8>| {
                if !is_split {
                    return Some(self.maze.tally(moves, sample.episodes, sample.seed));
                }
                let episodes = part * EPISODES_IN_A_PART..sample.episodes.min((part + 1) * EPISODES_IN_A_PART);
                self.maze.tally_episodes(moves, episodes, sample.seed, |steps| limit.allows(steps))
            };
            let Some(tallies) = moves.iter().map(tally).collect::<Option<Vec<Tally>>>() else {
                return Ok(Part::unfinished(limit));
            };
            let steps = tallies.iter().map(|tally| tally.steps).sum();
            Ok(Part::whole(tallies, steps))
        };
        let summarise = |parts: Vec<Vec<Tally>>| {
            let of_policy = |policy: usize| {
                let score = parts.iter().map(|tallies| tallies[policy]).fold(Tally::default(), Tally::plus).score();
                let mut metrics = vec![
                    Metric::exact("success_rate", score.success_rate),
                    Metric::exact("path_stretch", score.path_stretch),
                ];
                metrics
                    .extend(self.maze.moves().fixed_start().map(|_| Metric::exact("path_length", score.path_length)));
                Metrics(metrics)
            };
            (0..policies.len()).map(of_policy).collect()
        };
        let parts = if is_split { sample.episodes.div_ceil(EPISODES_IN_A_PART) } else { 1 };
        Ok(Episodes { serial_steps: self.serial_steps(), ..Episodes::new(parts, play, summarise) })
    }

    fn expected_span(&self, sample: Sample, _totals: &Totals, workers: usize) -> u64 {
        if self.maze.moves().is_deterministic() {
            return self.serial_steps();
        }
        let mean_distance = *self.mean_distance.get_or_init(|| self.maze.mean_distance());
        self.serial_steps() + 2 * mean_distance * sample.episodes.div_ceil(workers as u64)
    }

    fn steps_in_a_millisecond(&self) -> u64 {
        400_000
    }

    /// A start without a move fails.
    fn may_meet(&self, (_, target): (&str, f64), diagnostics: &[(&str, f64)]) -> bool {
        self.coverage(diagnostics).is_none_or(|coverage| coverage >= target)
    }

    /// And one with a move seldom does.
    fn promises(&self, (_, target): (&str, f64), diagnostics: &[(&str, f64)]) -> bool {
        self.coverage(diagnostics).is_some_and(|coverage| coverage >= target)
    }

    fn decider(&self, policy: Policy, _rng: Rng) -> Result<Decider<'_>> {
        Ok(guide(self.maze.grid().clone(), self.by_cell(self.moves_of(policy)?)))
    }

    fn draw(&self, policies: &[(&str, Policy)], _sample: Sample) -> Result<Picture> {
        let &(name, policy) =
            policies.iter().find(|(_, policy)| matches!(policy, Policy::Learned(_))).unwrap_or(&policies[0]);
        let regions = match policy {
            Policy::Learned(weights) if weights.values::<u32>("cell")? == self.maze.cells() => {
                weights.values("region").ok()
            }
            _ => None,
        };
        Ok(maze_picture(&self.maze, name, &self.moves_of(policy)?, regions.as_deref()))
    }
}

/// `moves` has one for each cell.
fn guide(grid: Grid, moves: Vec<u8>) -> Decider<'static> {
    decider(move |Request { x, y, .. }| {
        let cell = grid.free_cell(Point { x, y }).map_err(|cause| cause.to_string())?;
        match ["up", "down", "left", "right"].get(usize::from(moves[cell as usize])) {
            Some(name) => Ok(json!({ "move": name })),
            None if grid.is_goal(cell) => Ok(json!({ "move": null })),
            None => Err(format!("the policy has no move from {x},{y}")),
        }
    })
}

pub(super) fn standalone_decider(policy: &Weights) -> Result<Option<Decider<'static>>> {
    match policy.shape("map") {
        None => Ok(None),
        Some(shape @ &[_, width @ 1..=usize::MAX]) if policy.shape("move") == Some(shape) => {
            Ok(Some(guide(Grid::from_flags(&policy.values("map")?, width), policy.values("move")?)))
        }
        Some(_) => Err(Error::input("the policy's `map` and `move` do not fit each other")),
    }
}
