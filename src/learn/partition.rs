//! A world split into a region for each worker, and the exchange of values across the regions' borders.
//!
//! In a region's own world, a move into another region ends on a terminal state, an *exit*. The state behind
//! an exit is a *border state* of the other region, whose worker sends its value to those who can enter it.

use std::ops::Range;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};

use crate::engine::wire::{self, packed};
use crate::engine::{Inbox, Outbox, Weights};
use crate::env::MoveWorld;

/// A border state, and one region that can enter it.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    /// Its number in its own region.
    pub state: u32,
    pub reader: usize,
    /// Which of the reader's exits it is.
    pub exit: u32,
}

pub(crate) struct Region<W> {
    pub world: W,
    /// The whole world's number of each of its states.
    pub members: Vec<u32>,
    /// For each exit, whether it is a goal and not another region's state.
    pub is_goal: Vec<bool>,
    /// In the order of their readers.
    pub links: Vec<Link>,
    /// Its members again, as runs of consecutive numbers.
    runs: Vec<Range<usize>>,
}

pub(crate) struct Partition<W> {
    pub regions: Vec<Region<W>>,
}

impl<W: MoveWorld> Partition<W> {
    /// `regions` gives each state's worker. Every worker must have a state.
    pub fn new(world: &W, regions: &[u32]) -> Self {
        let mut members = vec![Vec::new(); regions.iter().max().map_or(0, |&last| last as usize + 1)];
        (0..).zip(regions).for_each(|(state, &region)| members[region as usize].push(state));
        Self::of_members(world, members)
    }

    /// The same with each region's border states numbered first, so that one comparison tells them apart.
    pub fn with_borders_first(world: &W, regions: &[u32]) -> Self {
        let reorder = |Region { members, links, .. }: Region<W>| {
            let mut is_border = vec![false; members.len()];
            links.iter().for_each(|link| is_border[link.state as usize] = true);
            let (border, inner): (Vec<_>, Vec<_>) =
                members.into_iter().zip(is_border).partition(|&(_, is_border)| is_border);
            border.into_iter().chain(inner).map(|(state, _)| state).collect()
        };
        Self::of_members(world, Self::new(world, regions).regions.into_iter().map(reorder).collect())
    }

    fn of_members(world: &W, members: Vec<Vec<u32>>) -> Self {
        let mut places = vec![(0, 0); world.states()];
        for (region, members) in (0u32..).zip(&members) {
            (0..).zip(members).for_each(|(own, &state)| places[state as usize] = (region, own));
        }
        let mut links = vec![Vec::new(); members.len()];
        let mut region = |(reader, members): (usize, Vec<u32>)| {
            let (world, exits) = world.restricted_to(&members);
            for (exit, &behind) in (0..).zip(&exits) {
                if let Some(&(owner, state)) = places.get(behind as usize) {
                    links[owner as usize].push(Link { state, reader, exit });
                }
            }
            let is_goal = exits.iter().map(|&behind| behind as usize >= places.len()).collect();
            let runs =
                members.chunk_by(|a, b| a + 1 == *b).map(|run| run[0] as usize..run[0] as usize + run.len()).collect();
            Region { world, members, is_goal, links: Vec::new(), runs }
        };
        let mut regions: Vec<_> = members.into_iter().enumerate().map(&mut region).collect();
        regions.iter_mut().zip(links).for_each(|(region, links)| region.links = links);
        Self { regions }
    }

    pub fn states(&self) -> usize {
        self.regions.iter().map(|region| region.members.len()).sum()
    }

    /// A value for each state of the whole world, from each region's values for its own states.
    pub fn assemble<T: Pod>(&self, parts: &[&[u8]]) -> Vec<T> {
        let mut whole = vec![T::zeroed(); self.states()];
        for (region, &(mut part)) in self.regions.iter().zip(parts) {
            for run in &region.runs {
                let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut whole[run.clone()]);
                bytes.copy_from_slice(part.split_off(..bytes.len()).expect("a part has a value for each member"));
            }
        }
        whole
    }

    /// The policy whose moves are in `parts`.
    pub fn policy(&self, parts: &[&[u8]]) -> Weights {
        Weights::default().with::<u8>("action", &[self.states()], &self.assemble(parts))
    }
}

impl<W> Region<W> {
    /// Its border states, if they are numbered first.
    pub fn border(&self) -> Range<usize> {
        0..self.links.iter().map(|link| link.state as usize + 1).max().unwrap_or(0)
    }
}

/// One worker's side of the border exchange. Only values that have changed are sent.
#[derive(Serialize, Deserialize)]
#[serde(bound = "T: Pod")]
pub(super) struct Border<T> {
    /// What was last sent along each of the region's links.
    #[serde(with = "packed")]
    sent: Vec<T>,
    /// The value behind each exit, as of the last exchange.
    #[serde(with = "packed")]
    pub exits: Vec<T>,
}

impl<T: Pod + PartialEq> Border<T> {
    /// Every border state is `unknown`, and every goal has the value `goal`.
    pub fn new<W>(region: &Region<W>, unknown: T, goal: T) -> Self {
        let exits = region.is_goal.iter().map(|&is_goal| if is_goal { goal } else { unknown }).collect();
        Self { sent: vec![unknown; region.links.len()], exits }
    }

    /// Writes the border states' new values to their readers, and says whether there were any.
    pub fn send<W>(&mut self, region: &Region<W>, outbox: &mut Outbox, value_of: impl Fn(usize) -> T) -> bool {
        let mut has_sent = false;
        for (link, sent) in region.links.iter().zip(&mut self.sent) {
            let value = value_of(link.state as usize);
            if value != std::mem::replace(sent, value) {
                let letter = outbox.to(link.reader);
                wire::put(letter, link.exit);
                wire::put(letter, value);
                has_sent = true;
            }
        }
        has_sent
    }

    pub fn receive(&mut self, inbox: &Inbox) {
        for record in inbox.letters().flat_map(|(_, letter)| letter.chunks_exact(size_of::<u32>() + size_of::<T>())) {
            let (exit, value) = wire::split_last::<T>(record);
            self.exits[bytemuck::pod_read_unaligned::<u32>(exit) as usize] = value;
        }
    }
}
