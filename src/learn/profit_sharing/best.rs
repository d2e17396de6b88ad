//! `ps-best`: a state keeps its best credit instead of the sum, and workers merge by maximum.
//!
//! The best credit is the decay to the power of the shortest path seen, so its length is stored
//! instead. A state's credit changes only when a worker makes a move from it. What a worker has found goes to the
//! state's owner, which announces the best of it to all.
//!
//! Training stops by what it has seen. If a *pass* tries every move found and changes no credit, no move
//! leads to a shorter path, so all paths are shortest. That holds only where moves are deterministic.
//! Every worker has the whole table, and counts and stores the states that it owns.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::Settings;
use super::explorer::{Explorer, Known, NO_ROUTE, Route};
use super::news;
use crate::engine::wire::{self, packed};
use crate::engine::{PeerLearner, Rng, Round, Verdict, Weights};
use crate::env::MoveWorld;
use crate::env::maze::NO_MOVE;
use crate::learn::COVERAGE;
use crate::learn::marks::Marks;
use crate::learn::owners::Owners;
use crate::{Error, Result};

/// A pass that has changed some credit cannot be the last. It ends with one move in this many untried.
const ROUGH_PASS: u64 = 16;
/// Training stalls after this many steps for each move found without any news.
const STALL_AFTER: u64 = 1 << 12;

/// Counts over the states that have been found.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
struct Census {
    moves_found: u64,
    moves_untried: u64,
    credited: u64,
    uncredited: u64,
}

impl Census {
    fn of(states: &[Known]) -> Self {
        let (mut found, mut moves_found, mut moves_untried, mut credited) = (0u32, 0u32, 0u32, 0u32);
        let moves_in = |mask: u8| u32::from((mask & 1) + (mask >> 1 & 1) + (mask >> 2 & 1) + (mask >> 3));
        for known in states {
            let is_found = u32::from(known.is_found);
            found += is_found;
            moves_found += is_found * moves_in(known.legal);
            moves_untried += is_found * moves_in(known.untried);
            credited += u32::from(known.route != NO_ROUTE);
        }
        Self {
            moves_found: moves_found.into(),
            moves_untried: moves_untried.into(),
            credited: credited.into(),
            uncredited: found.saturating_sub(credited).into(),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            moves_found: self.moves_found + other.moves_found,
            moves_untried: self.moves_untried + other.moves_untried,
            credited: self.credited + other.credited,
            uncredited: self.uncredited + other.uncredited,
        }
    }
}

/// What a worker tells all others at the end of a round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Report {
    /// Of the states that it owns.
    census: Census,
    steps: u64,
    /// 1 if it found a better credit.
    has_improved: u64,
}

/// How far the pass has come, over all workers.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    census: Census,
    pass_changed_credit: bool,
    steps_without_news: u64,
    /// False until the workers have their copies of the table, which a checkpoint leaves out.
    #[serde(skip)]
    has_copies: bool,
}

/// A worker's episodes and its copy of the table.
#[derive(Serialize, Deserialize)]
pub struct Worker {
    explorer: Explorer,
    index: usize,
    /// The states that it owns, while a checkpoint is written or read.
    #[serde(with = "packed")]
    stored: Vec<Known>,
    /// Known once a sitting has begun.
    #[serde(skip)]
    owners: Owners,
    /// Whether it found a better credit in this round.
    #[serde(skip)]
    has_improved: bool,
}

/// Profit Sharing that keeps the best credit, and so finds shortest paths.
pub struct BestCredit<'w, W> {
    world: &'w W,
    settings: Settings,
}

impl Worker {
    /// The states that it owns, block by block.
    fn owned(&self) -> impl Iterator<Item = &[Known]> {
        self.owners.blocks(self.index).map(|block| &self.explorer.known[block])
    }
}

impl<'w, W: MoveWorld> BestCredit<'w, W> {
    /// Refuses a world whose moves are not deterministic. The decay has no effect on the result.
    pub fn new(world: &'w W, settings: Settings) -> Result<Self> {
        if !world.is_deterministic() {
            return Err(Error::input("ps-best trusts the luckiest episode, so it cannot learn where moves slip"));
        }
        Ok(Self { world, settings })
    }

    fn owners(&self, workers: usize) -> Owners {
        Owners { rows: self.world.states(), workers }
    }
}

/// Every worker tells each owner its news of the owner's states.
fn tell_owners(round: &mut Round<Worker>) -> Result<()> {
    round.exchange(
        |Worker { explorer, index, owners, .. }, outbox| {
            for owner in owners.with_rows().filter(|owner| owner != index) {
                news::write(&explorer.known, &mut explorer.news, *owners, owner, outbox.to(owner));
            }
        },
        |Worker { explorer, index, owners, .. }, inbox| {
            for (_, letter) in inbox.letters() {
                news::read(letter, *owners, *index, &mut explorer.known, Some(&mut explorer.news));
            }
        },
    )
}

/// Every owner tells all others the best that it has heard.
fn announce_news(round: &mut Round<Worker>) -> Result<()> {
    round.exchange(
        |Worker { explorer, index, owners, .. }, outbox| {
            news::write(&explorer.known, &mut explorer.news, *owners, *index, outbox.to_all());
        },
        |Worker { explorer, owners, .. }, inbox| {
            for (owner, announcement) in inbox.announcements().iter().enumerate() {
                news::read(announcement, *owners, owner, &mut explorer.known, None);
            }
        },
    )
}

impl<W: MoveWorld> PeerLearner for BestCredit<'_, W> {
    type Shared = Progress;
    type Worker = Worker;

    fn shared(&self) -> Progress {
        Progress::default()
    }

    fn worker(&self, index: usize, rng: Rng) -> Worker {
        let explorer = Explorer::new(self.world, self.settings.lanes, rng);
        Worker { explorer, index, stored: Vec::new(), owners: Owners::default(), has_improved: false }
    }

    fn round(&self, progress: &mut Progress, round: &mut Round<Worker>) -> Result<Verdict> {
        // A lone worker has no one to tell. With a fixed start, its news still marks the states that it has found.
        let has_news = round.workers() > 1 || self.world.fixed_start().is_some();
        round.learn(|Worker { explorer, stored, has_improved, .. }, quota| {
            *stored = Vec::new();
            let done = explorer.explore(self.world, self.settings.step_cap, quota);
            *has_improved = explorer.news.improved.any();
            if !has_news {
                explorer.news.improved.clear();
            }
            Ok(done)
        })?;
        if has_news {
            tell_owners(round)?;
            announce_news(round)?;
        }

        let reports = round.share(|worker, bytes| {
            let census = worker.owned().map(Census::of).fold(Census::default(), Census::plus);
            let has_improved = worker.has_improved.into();
            wire::put(bytes, Report { census, steps: worker.explorer.steps_made, has_improved });
        })?;
        progress.note(&Vec::from_iter(reports.into_iter().flat_map(wire::records)));
        let census = &mut progress.census;
        if progress.pass_changed_credit && census.moves_untried <= census.moves_found / ROUGH_PASS {
            (census.moves_untried, progress.pass_changed_credit) = (census.moves_found, false);
            round.each(|worker| {
                worker.explorer.known.iter_mut().for_each(|known| known.untried = known.legal);
                Ok(())
            })?;
        }
        Ok(if census.moves_untried == 0 && census.uncredited == 0 {
            Verdict::Converged
        } else if progress.steps_without_news > STALL_AFTER * census.moves_found {
            Verdict::Stalled
        } else {
            Verdict::Learning
        })
    }

    /// Before a checkpoint, each worker sets the states that it owns aside to be stored. At the start of a sitting, it
    /// announces whatever was stored, so that every worker has the whole table again.
    fn synchronise(&self, progress: &mut Progress, round: &mut Round<Worker>) -> Result<()> {
        if std::mem::replace(&mut progress.has_copies, true) {
            return round.each(|worker| {
                worker.stored = worker.owned().flatten().copied().collect();
                Ok(())
            });
        }
        let owners = self.owners(round.workers());
        round.each(|worker| {
            worker.owners = owners;
            let Explorer { known, news, .. } = &mut worker.explorer;
            for (state, &stored) in owners.blocks(worker.index).flatten().zip(&worker.stored) {
                known[state] = Known { legal: known[state].legal, recency: known[state].recency, ..stored };
                news.improved.flags()[state] = Marks::SET;
                news.tried.flags()[state] = u8::from(stored.is_found != 0);
            }
            Ok(())
        })?;
        announce_news(round)
    }

    fn reattach(&self, worker: &mut Worker, _progress: &Progress) {
        worker.explorer.refresh(self.world);
    }

    fn private_weights(&self, worker: &Worker, part: &mut Vec<u8>) {
        worker.owned().flatten().for_each(|known| wire::put(part, known.route));
    }

    fn weights(&self, _progress: &Progress, private: &[&[u8]]) -> Weights {
        let routes: Vec<Route> = self.owners(private.len()).assemble(private);
        let actions: Vec<u8> = routes.iter().copied().map(first_move).collect();
        let lengths: Vec<u32> =
            routes.iter().map(|&route| if route == NO_ROUTE { u32::MAX } else { route / 4 }).collect();
        Weights::default().with("action", &[actions.len()], &actions).with("steps_to_goal", &[lengths.len()], &lengths)
    }

    fn private_policy(&self, worker: &Worker, part: &mut Vec<u8>) {
        worker.owned().for_each(|block| part.extend(block.iter().map(|known| first_move(known.route))));
    }

    fn policy(&self, _progress: &Progress, private: &[&[u8]]) -> Weights {
        Weights::default().with::<u8>("action", &[self.world.states()], &self.owners(private.len()).assemble(private))
    }

    fn diagnostics(&self, progress: &Progress) -> Vec<(&'static str, f64)> {
        vec![(COVERAGE, progress.census.credited as f64 / self.world.states() as f64)]
    }
}

fn first_move(route: Route) -> u8 {
    if route == NO_ROUTE { NO_MOVE } else { route as u8 % 4 }
}

impl Progress {
    fn note(&mut self, reports: &[Report]) {
        let has_improved = reports.iter().any(|report| report.has_improved == 1);
        let census = reports.iter().map(|report| report.census).fold(Census::default(), Census::plus);
        self.steps_without_news += reports.iter().map(|report| report.steps).sum::<u64>();
        if has_improved || census != self.census {
            self.steps_without_news = 0;
        }
        self.pass_changed_credit |= has_improved;
        self.census = census;
    }
}
