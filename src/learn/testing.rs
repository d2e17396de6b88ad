//! Worlds and a driver for the learners' tests.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::engine::{Cluster, LocalCrew, PeerLearner, Totals, Verdict, Weights, Work};
use crate::env::MoveWorld;
use crate::env::maze::{Grid, Layout, Maze};

pub fn drawn(rows: &str) -> Maze {
    Maze::new(Grid::parse(rows, Path::new("test")).unwrap()).unwrap()
}

pub fn generated(layout: Layout, size: usize, seed: u64) -> Maze {
    let grid = layout.generate(size, seed).unwrap();
    let goal = grid.suggest_goal().unwrap();
    Maze::new(grid.with_goal(goal).unwrap()).unwrap()
}

pub fn random_maze(free: &[bool]) -> Option<Maze> {
    let rows: Vec<String> =
        free.chunks(14).map(|row| row.iter().map(|&free| if free { '.' } else { '#' }).collect()).collect();
    let grid = Grid::parse(&rows.join("\n"), "random".as_ref()).unwrap();
    Maze::new(grid.clone().with_goal(grid.suggest_goal()?).unwrap()).ok()
}

/// The mean over all starts of the expected steps to a goal, by plain value iteration in the true model:
/// under `moves`, or else under the best ones.
pub fn expected_steps(maze: &Maze, slip: f64, moves: Option<&[u8]>) -> f64 {
    let (grid, cells) = (maze.grid(), maze.cells());
    let mut steps = vec![0.0; grid.cell_count()];
    for _ in 0..100_000 {
        let mut change: f64 = 0.0;
        for (state, &cell) in cells.iter().enumerate() {
            let after = |way: usize| steps[grid.neighbour(cell, way).unwrap_or(cell) as usize];
            let cost = |way: usize| 1.0 + (1.0 - slip) * after(way) + slip / 2.0 * (after(way ^ 2) + after(way ^ 3));
            let is_taken = |&way: &usize| {
                moves.map_or(grid.neighbour(cell, way).is_some(), |moves| usize::from(moves[state]) == way)
            };
            let best = (0..4).filter(is_taken).map(cost).fold(f64::INFINITY, f64::min);
            change = change.max((best - std::mem::replace(&mut steps[cell as usize], best)).abs());
        }
        if change < 1e-6 {
            break;
        }
    }
    steps.iter().sum::<f64>() / cells.len() as f64
}

/// Runs rounds on one thread, one worker after the other, each with a quota of its own.
pub struct Bench<L: PeerLearner> {
    crew: LocalCrew<'static, L>,
    workers: usize,
    /// The bytes that each worker wrote for the last exchange.
    pub sent: Vec<usize>,
    pub done: Work,
    pub totals: Totals,
}

impl<L: PeerLearner> Bench<L> {
    pub fn new(learner: L, workers: usize, seed: u64) -> Self {
        let crew = LocalCrew::new(Box::leak(Box::new(Cluster::local())), learner, workers, seed, Some(1)).unwrap();
        Self { crew, workers, sent: Vec::new(), done: Work::default(), totals: Totals::default() }
    }

    pub fn round(&mut self, quotas: &[Work]) -> Verdict {
        let verdict = self.crew.round_with(quotas, &mut self.totals).unwrap();
        (self.sent, self.done) = (self.crew.sent(), self.totals.work);
        verdict
    }

    pub fn until_settled(&mut self, interval: Work) -> Verdict {
        let quotas = vec![interval; self.workers];
        (0..1_000_000)
            .map(|_| self.round(&quotas))
            .find(|&verdict| verdict != Verdict::Learning)
            .expect("the learner stops")
    }

    pub fn worker(&self, index: usize) -> &L::Worker {
        self.crew.worker(index)
    }

    pub fn weights(&self) -> Weights {
        self.crew.weights()
    }
}

/// Writes down every move made in a world, as state, action and next state.
pub struct Spy<'w, W> {
    world: &'w W,
    moves: Mutex<Vec<(usize, usize, usize)>>,
    claims_determinism: bool,
}

impl<'w, W> Spy<'w, W> {
    /// Claims that moves slip, so that no learner replays one.
    pub fn on(world: &'w W) -> Self {
        Self { world, moves: Mutex::default(), claims_determinism: false }
    }

    pub fn deterministic(self) -> Self {
        Self { claims_determinism: true, ..self }
    }

    pub fn moves(&self) -> Vec<(usize, usize, usize)> {
        self.moves.lock().unwrap().clone()
    }
}

impl<W: MoveWorld> MoveWorld for Spy<'_, W> {
    fn states(&self) -> usize {
        self.world.states()
    }

    fn legal(&self, state: u32) -> u8 {
        self.world.legal(state)
    }

    fn stepper(&self) -> impl Fn(u32, usize, u32) -> u32 + Copy {
        |state, action, noise| {
            assert_eq!(self.legal(state) >> action & 1, 1, "move {action} is illegal in state {state}");
            let next = self.world.stepper()(state, action, noise);
            self.moves.lock().unwrap().push((state as usize, action, next as usize));
            next
        }
    }

    fn is_deterministic(&self) -> bool {
        self.claims_determinism
    }

    fn fixed_start(&self) -> Option<u32> {
        self.world.fixed_start()
    }

    fn restricted_to(&self, _members: &[u32]) -> (Self, Vec<u32>) {
        unreachable!("no test partitions a spy")
    }
}

/// States 0 to 3 and the goal 4, where move 0 is the only one and leads wherever a script says.
/// Episodes start in the lowest state.
pub struct Scripted {
    /// The whole world's number of each state here, terminal ones last.
    names: Vec<u32>,
    states: usize,
    script: Arc<Mutex<VecDeque<(u32, u32)>>>,
    /// Where a move may cross from one state to another.
    edges: Vec<(u32, u32)>,
}

impl Scripted {
    /// `episodes` are lists of states, in the order in which they will be played.
    pub fn new(episodes: &[&[u32]]) -> Self {
        let edges: Vec<_> =
            episodes.iter().flat_map(|states| states.windows(2)).map(|pair| (pair[0], pair[1])).collect();
        Self { names: (0..5).collect(), states: 4, script: Arc::new(Mutex::new(edges.clone().into())), edges }
    }

    fn number_of(&self, name: u32) -> u32 {
        self.names.iter().position(|&other| other == name).unwrap() as u32
    }
}

impl MoveWorld for Scripted {
    fn states(&self) -> usize {
        self.states
    }

    fn legal(&self, _state: u32) -> u8 {
        1
    }

    fn stepper(&self) -> impl Fn(u32, usize, u32) -> u32 + Copy {
        |state, _, _| {
            let (from, to) = self.script.lock().unwrap().pop_front().expect("the script has another move");
            assert_eq!(from, self.names[state as usize], "the script is followed");
            self.number_of(to)
        }
    }

    fn is_deterministic(&self) -> bool {
        true
    }

    fn fixed_start(&self) -> Option<u32> {
        self.names[..self.states].iter().min().map(|&lowest| self.number_of(lowest))
    }

    fn restricted_to(&self, members: &[u32]) -> (Self, Vec<u32>) {
        let is_exit = |to: &u32| !members.contains(to) && members.iter().any(|&from| self.edges.contains(&(from, *to)));
        let exits: Vec<u32> = (0..5).filter(is_exit).collect();
        (
            Self {
                names: [members, &exits].concat(),
                states: members.len(),
                script: Arc::clone(&self.script),
                edges: Vec::new(),
            },
            exits,
        )
    }
}

/// Property tests that try the same cases every time.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
