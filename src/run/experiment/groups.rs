//! Runs an experiment's cells side by side, on groups of ranks or of threads.
//!
//! The ranks split into groups, and each group's first rank leads it. Rank 0 hands a leader the next cell
//! whenever it has a free slot, and alone keeps the results. A group of several ranks has one slot. A single
//! rank has one for each group of its threads. Rank 0 leads a group too, so no core is set aside.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::wire::packed;
use crate::engine::{Cluster, Weights};
use crate::input::Inputs;
use crate::run::assignment::{Assignment, Shape, Task};
use crate::run::{Driver, Stop, Summary};
use crate::{Error, Result};

/// How often a leader whose threads are at work looks for letters.
const POLL: Duration = Duration::from_millis(2);

/// The groups for `cells` of `workers` each, if several of them can run at once.
pub(super) fn shape(cluster: &Cluster, threads: Option<usize>, workers: usize, cells: usize) -> Option<Shape> {
    let in_a_rank = cluster.threads(threads).into_iter().min().unwrap_or(1);
    // With few cells, each gets more than its workers need, which its evaluation can use.
    let wanted = workers.max(in_a_rank * cluster.ranks() / cells.max(1));
    let shape = if wanted <= in_a_rank {
        Shape { ranks: 1, slots: in_a_rank / wanted, threads: wanted }
    } else {
        Shape { ranks: workers.div_ceil(in_a_rank).max(wanted / in_a_rank), slots: 1, threads: in_a_rank }
    };
    (cluster.ranks() / shape.ranks * shape.slots > 1).then_some(shape)
}

/// From rank 0 to a leader.
#[derive(Serialize, Deserialize)]
enum Order {
    Run(usize, Assignment<Inputs>),
    /// Ends the runs in progress. Each is still reported.
    Interrupt,
    /// All of its runs have been reported, and there are no more.
    Dismiss,
}

/// From a leader to rank 0.
#[derive(Serialize, Deserialize)]
struct Report {
    leader: usize,
    cell: usize,
    outcome: Result<Learned>,
}

#[derive(Serialize, Deserialize)]
struct Learned {
    summary: Summary,
    /// In safetensors form.
    #[serde(with = "packed")]
    policy: Vec<u8>,
}

/// A leader's connection with rank 0.
trait Line {
    fn next_order(&mut self) -> Option<Order>;
    fn report(&mut self, report: Report);
}

/// Of any other rank.
impl Line for &Cluster {
    fn next_order(&mut self) -> Option<Order> {
        self.fetch().map(|letter| postcard::from_bytes(&letter).expect("an order is posted whole"))
    }

    fn report(&mut self, report: Report) {
        self.post(0, &postcard::to_stdvec(&report).expect("it goes to memory"));
    }
}

/// What the experiment does as its cells come and go. Cells are known by their numbers.
pub(super) trait Schedule {
    /// Says that a cell begins, and gives what it takes to run it.
    fn begin(&mut self, cell: usize, shape: Shape) -> Assignment<Inputs>;
    fn keep(&mut self, cell: usize, summary: Summary, policy: &Weights) -> Result<()>;
}

/// Rank 0's own line, which does all the handing out.
struct Dispatcher<'a> {
    world: &'a Cluster,
    shape: Shape,
    interrupt: &'a AtomicBool,
    schedule: &'a mut dyn Schedule,
    waiting: VecDeque<usize>,
    /// A leader for each free slot.
    free: VecDeque<usize>,
    running: usize,
    own_orders: VecDeque<Order>,
    was_interrupted: bool,
    /// After a failure no cell begins, but those in progress are finished and kept.
    failure: Option<Error>,
}

impl Dispatcher<'_> {
    fn send(&mut self, leader: usize, order: Order) {
        match leader {
            0 => self.own_orders.push_back(order),
            _ => self.world.post(leader, &postcard::to_stdvec(&order).expect("it goes to memory")),
        }
    }

    fn tell_all(&mut self, order: fn() -> Order) {
        (0..self.world.ranks()).step_by(self.shape.ranks).for_each(|leader| self.send(leader, order()));
    }
}

impl Line for Dispatcher<'_> {
    fn next_order(&mut self) -> Option<Order> {
        while let Some(letter) = self.world.fetch() {
            self.report(postcard::from_bytes(&letter).expect("a report is posted whole"));
        }
        if self.interrupt.load(Ordering::Relaxed) && !std::mem::replace(&mut self.was_interrupted, true) {
            self.waiting.clear();
            self.tell_all(|| Order::Interrupt);
        }
        while let Some((&leader, &cell)) = self.free.front().zip(self.waiting.front()) {
            self.free.pop_front();
            self.waiting.pop_front();
            self.running += 1;
            let assignment = self.schedule.begin(cell, self.shape);
            self.send(leader, Order::Run(cell, assignment));
        }
        if self.running == 0 && self.own_orders.is_empty() {
            self.tell_all(|| Order::Dismiss);
        }
        self.own_orders.pop_front()
    }

    fn report(&mut self, Report { leader, cell, outcome }: Report) {
        self.running -= 1;
        self.free.push_back(leader);
        let kept = outcome.and_then(|Learned { summary, policy }| match summary.stopped {
            Stop::Interrupted => Ok(()),
            _ => self.schedule.keep(cell, summary, &Weights::from_safetensors(&policy)?.0),
        });
        if let Err(error) = kept {
            self.waiting.clear();
            self.failure.get_or_insert(error);
        }
    }
}

/// On rank 0: runs `cells`, or as many as it can until `interrupt` is set.
pub(super) fn run(
    world: &Cluster,
    shape: Shape,
    cells: Vec<usize>,
    interrupt: &AtomicBool,
    schedule: &mut dyn Schedule,
) -> Result<()> {
    Assignment::of_task(Task::Cells(shape)).broadcast(world);
    // Ranks that are left over form no whole group. Rank 0 comes last, since it also keeps the results.
    let leaders = (0..world.ranks() / shape.ranks).rev().map(|group| group * shape.ranks);
    let dispatcher = RefCell::new(Dispatcher {
        world,
        shape,
        interrupt,
        schedule,
        waiting: cells.into(),
        free: (0..shape.slots).flat_map(|_| leaders.clone()).collect(),
        running: 0,
        own_orders: VecDeque::new(),
        was_interrupted: false,
        failure: None,
    });
    lead(0, &world.split(shape.ranks), shape, &dispatcher);
    dispatcher.into_inner().failure.map_or(Ok(()), Err)
}

/// On every other rank: leads a group, or lets `serve` take part in its leader's runs.
pub(in crate::run) fn take_part(world: &Cluster, shape: Shape, serve: fn(&Cluster) -> Result<()>) -> Result<()> {
    let group = world.split(shape.ranks);
    if !group.is_master() {
        return serve(&group);
    }
    lead(world.rank(), &group, shape, &RefCell::new(world));
    Ok(())
}

/// Runs the cells that come down `line`, until it is dismissed.
fn lead(leader: usize, group: &Cluster, shape: Shape, line: &RefCell<dyn Line + '_>) {
    let interrupt = AtomicBool::new(false);
    // Only this thread may talk to MPI, so a group of ranks runs its cell here, and looks for letters between rounds.
    let mut driver = Driver::new(group, &interrupt, |_| {
        if let Some(Order::Interrupt) = line.borrow_mut().next_order() {
            interrupt.store(true, Ordering::Relaxed);
        }
    });
    let (sender, finished) = mpsc::channel();
    std::thread::scope(|scope| {
        loop {
            let order = line.borrow_mut().next_order();
            match order {
                Some(Order::Dismiss) => return,
                Some(Order::Interrupt) => interrupt.store(true, Ordering::Relaxed),
                Some(Order::Run(cell, assignment)) if group.ranks() > 1 => {
                    let outcome = learn(&mut driver, assignment);
                    line.borrow_mut().report(Report { leader, cell, outcome });
                }
                Some(Order::Run(cell, assignment)) => {
                    let (sender, interrupt) = (sender.clone(), &interrupt);
                    scope.spawn(move || {
                        let cores = Cluster::of_cores(shape.threads as f64);
                        let outcome = || learn(&mut Driver::new(&cores, interrupt, |_| ()), assignment);
                        // The leader is gone only after another cell's panic.
                        let _ = sender.send((cell, catch_unwind(AssertUnwindSafe(outcome))));
                    });
                }
                None => match finished.recv_timeout(POLL) {
                    Ok((cell, Ok(outcome))) => line.borrow_mut().report(Report { leader, cell, outcome }),
                    Ok((_, Err(panic))) => {
                        interrupt.store(true, Ordering::Relaxed);
                        resume_unwind(panic);
                    }
                    Err(_) => {}
                },
            }
        }
    });
}

fn learn(driver: &mut Driver, assignment: Assignment<Inputs>) -> Result<Learned> {
    let (summary, policy) = driver.run_cell(assignment)?;
    Ok(Learned { summary, policy: policy.to_safetensors(Default::default()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_gets_its_workers_threads_and_more_if_cells_are_few() {
        let shape = |workers, cells| {
            shape(&Cluster::of_cores(8.0), None, workers, cells).map(|shape| (shape.slots, shape.threads))
        };
        assert_eq!(shape(1, 100), Some((8, 1)));
        assert_eq!(shape(3, 100), Some((2, 3)));
        assert_eq!(shape(1, 2), Some((2, 4)));
        assert_eq!([shape(1, 1), shape(5, 100), shape(16, 100)], [None; 3]);
    }
}
