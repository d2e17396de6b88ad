//! Orders: task graphs with the terms on which they are to be run.

use std::collections::HashMap;

use petgraph::graph::{DiGraph, NodeIndex};
use serde::{Deserialize, Serialize};

use super::message::{ANY_TYPE, Types};

/// A task that takes no time still needs a slot of some length.
const LEAST_WORK: f64 = 1e-3;

/// How much each of a plan's four measures counts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Priorities {
    /// On the makespan, as a share of the deadline.
    pub time: f64,
    /// On the cost, as a share of the budget.
    pub price: f64,
    /// On 1 less the providers' mean quality.
    pub quality: f64,
    /// On 1 less their mean reliability.
    pub reliability: f64,
}

impl Default for Priorities {
    fn default() -> Self {
        Self { time: 1.0, price: 1.0, quality: 0.25, reliability: 0.25 }
    }
}

/// What a user asks for. The market fills in what is left open.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Terms {
    /// Seconds from the order's submission.
    pub deadline: Option<f64>,
    /// The most that it may cost.
    pub budget: Option<f64>,
    /// What matters within those.
    pub weights: Priorities,
    /// No task goes to a provider of less quality, from 0 to 1.
    pub min_quality: f32,
    /// Nor to one of less reliability.
    pub min_reliability: f32,
}

/// A task as a user states it.
#[derive(Debug, Clone, PartialEq)]
pub struct DraftTask {
    /// Unique in its order.
    pub name: String,
    /// Its run time at speed 1.
    pub seconds: f64,
    /// The type of resource that it needs, or `None` for any.
    pub kind: Option<String>,
    /// The names of the tasks that must end first.
    pub parents: Vec<String>,
}

/// An order as a user states it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Draft {
    /// For reports.
    pub name: String,
    /// In any order.
    pub tasks: Vec<DraftTask>,
    /// The deadline, the budget and so on.
    pub terms: Terms,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Task {
    /// Its place in the draft.
    pub number: u32,
    pub work: f64,
    pub kind: Types,
    pub parents: Vec<u32>,
    pub children: Vec<u32>,
    /// The work on the longest path after it.
    pub tail: f64,
}

impl Task {
    pub fn new(seconds: f64, kind: Types, parents: Vec<u32>) -> Self {
        Self { number: 0, work: seconds.max(LEAST_WORK), kind, parents, children: Vec::new(), tail: 0.0 }
    }
}

/// An order that is checked and has all its terms.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    /// By the longest path to the end, longest first, which puts parents before their children.
    pub(super) tasks: Vec<Task>,
    pub(super) types: Types,
    /// The draft that it comes from, unless it is generated.
    pub(super) draft: Option<usize>,
    pub(super) deadline: f64,
    pub(super) budget: f64,
    pub(super) weights: Priorities,
    pub(super) min_quality: f32,
    pub(super) min_reliability: f32,
}

impl Order {
    /// `sorted` lists the tasks with parents first. Terms that are left open are 1.
    pub(super) fn new(mut tasks: Vec<Task>, sorted: &[usize], terms: Terms) -> Self {
        for &index in sorted.iter().rev() {
            let path = tasks[index].work + tasks[index].tail;
            for place in 0..tasks[index].parents.len() {
                let parent = tasks[index].parents[place] as usize;
                tasks[parent].tail = tasks[parent].tail.max(path);
            }
            tasks[index].number = index as u32;
        }
        let mut by_rank = sorted.to_vec();
        by_rank.sort_by(|&a, &b| (tasks[b].work + tasks[b].tail).total_cmp(&(tasks[a].work + tasks[a].tail)));
        let mut rank_of = vec![0; tasks.len()];
        (0..).zip(&by_rank).for_each(|(rank, &index)| rank_of[index] = rank);
        tasks.sort_by_key(|task| rank_of[task.number as usize]);
        for child in 0..tasks.len() {
            for place in 0..tasks[child].parents.len() {
                let parent = rank_of[tasks[child].parents[place] as usize];
                tasks[child].parents[place] = parent;
                tasks[parent as usize].children.push(child as u32);
            }
        }
        let Terms { deadline, budget, weights, min_quality, min_reliability } = terms;
        let sum = (weights.time + weights.price + weights.quality + weights.reliability).max(f64::MIN_POSITIVE);
        Self {
            types: tasks.iter().fold(0, |types, task| types | task.kind),
            tasks,
            draft: None,
            deadline: deadline.unwrap_or(1.0),
            budget: budget.unwrap_or(1.0),
            weights: Priorities {
                time: weights.time / sum,
                price: weights.price / sum,
                quality: weights.quality / sum,
                reliability: weights.reliability / sum,
            },
            min_quality,
            min_reliability,
        }
    }

    /// One task that any provider may take.
    pub(crate) fn single(seconds: f64, terms: Terms) -> Self {
        Self::new(vec![Task::new(seconds, ANY_TYPE, Vec::new())], &[0], terms)
    }

    /// The run time of all tasks together, at speed 1.
    pub fn work(&self) -> f64 {
        self.tasks.iter().map(|task| task.work).sum()
    }
}

/// Each task's parents, and the tasks with parents first.
type Graph = (Vec<Vec<u32>>, Vec<usize>);

impl Draft {
    /// The most tasks in an order.
    pub const MAX_TASKS: usize = 200_000;

    /// The most tasks that run at once if each starts as soon as it can. It is 0 for a faulty graph.
    pub fn width(&self) -> usize {
        let Ok((parents, sorted)) = self.graph() else { return 0 };
        let (mut ends, mut changes) = (vec![0.0; sorted.len()], Vec::new());
        for task in sorted {
            let start = parents[task].iter().map(|&parent| ends[parent as usize]).fold(0.0, f64::max);
            ends[task] = start + self.tasks[task].seconds.max(LEAST_WORK);
            changes.extend([(start, 1), (ends[task], -1)]);
        }
        changes.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let running = changes.iter().scan(0isize, |running, (_, change)| {
            *running += change;
            Some(*running)
        });
        running.max().unwrap_or(0) as usize
    }

    /// Checks the graph. An error comes with the place of the task at fault.
    pub(super) fn graph(&self) -> Result<Graph, (usize, String)> {
        if self.tasks.is_empty() {
            return Err((0, "there is no task".to_owned()));
        } else if self.tasks.len() > Self::MAX_TASKS {
            return Err((Self::MAX_TASKS, format!("past the limit of {} tasks", Self::MAX_TASKS)));
        }
        let (mut graph, mut place_of) = (DiGraph::<(), ()>::new(), HashMap::new());
        for (place, DraftTask { name, seconds, .. }) in self.tasks.iter().enumerate() {
            if place_of.insert(name.as_str(), graph.add_node(())).is_some() {
                return Err((place, format!("there are two tasks named {name:?}")));
            } else if !(0.0..=1e9).contains(seconds) {
                return Err((place, format!("task {name:?} has a run time of {seconds}, outside 0 to 1e9 seconds")));
            }
        }
        let mut parents_of = Vec::new();
        for (place, DraftTask { name, parents, .. }) in self.tasks.iter().enumerate() {
            let find = |parent: &String| {
                let unknown = || (place, format!("task {name:?} has the parent {parent:?}, which is not a task"));
                place_of.get(parent.as_str()).map(|node| node.index() as u32).ok_or_else(unknown)
            };
            let mut parents = parents.iter().map(find).collect::<Result<Vec<u32>, _>>()?;
            parents.sort_unstable();
            parents.dedup();
            graph.extend_with_edges(parents.iter().map(|&parent| (parent, place as u32)));
            parents_of.push(parents);
        }
        let in_cycle = |part: &&Vec<NodeIndex>| part.len() > 1 || graph.contains_edge(part[0], part[0]);
        let parts = petgraph::algo::kosaraju_scc(&graph);
        if let Some(place) = parts.iter().find(in_cycle).and_then(|cycle| cycle.iter().map(|node| node.index()).min()) {
            return Err((place, format!("task {:?} depends on itself through a cycle", self.tasks[place].name)));
        }
        Ok((parents_of, parts.iter().rev().map(|part| part[0].index()).collect()))
    }
}
