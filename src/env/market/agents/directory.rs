//! A domain's directory facilitator.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Post, Role};
use crate::env::market::message::{Address, Content, Search, Topic, Types};

#[derive(Serialize, Deserialize)]
pub(crate) struct Directory {
    federated: Vec<u32>,
    registered: BTreeMap<u32, Types>,
    /// The latest round of each order that was searched for. It keeps a search from circling a ring.
    searched: BTreeMap<u32, u32>,
    /// When each can be forgotten.
    searched_at: VecDeque<(f64, Topic)>,
}

impl Directory {
    pub fn new(federated: Vec<u32>) -> Self {
        Self { federated, registered: BTreeMap::new(), searched: BTreeMap::new(), searched_at: VecDeque::new() }
    }

    fn is_new(&mut self, topic: Topic, now: f64, until: f64) -> bool {
        while let Some((_, old)) = self.searched_at.pop_front_if(|(until, _)| *until < now) {
            if self.searched.get(&old.order) == Some(&old.round) {
                self.searched.remove(&old.order);
            }
        }
        let is_new = now <= until && self.searched.get(&topic.order) < Some(&topic.round);
        if is_new {
            self.searched.insert(topic.order, topic.round);
            self.searched_at.push_back((until, topic));
        }
        is_new
    }

    /// Answers the broker, and passes the search on if this domain has too few matches.
    fn search(&mut self, from: Address, topic: Topic, mut search: Search, post: &mut Post) {
        let mut providers = Vec::new();
        if self.is_new(topic, post.now, search.until) {
            let sought = if search.wanted > 0 { search.types } else { search.unmatched };
            for (&provider, types) in self.registered.iter().filter(|(_, types)| **types & sought != 0) {
                providers.push(provider);
                search.unmatched &= !types;
            }
            let lacking = search.wanted.saturating_sub(providers.len() as u32);
            let others = self.federated.iter().map(|&other| Address::Directory(other)).filter(|&other| other != from);
            let count = others.clone().count() as u32;
            if count > 0 && (lacking > 0 || search.unmatched != 0) {
                let passed =
                    Search { wanted: lacking.div_ceil(count), share: search.share / f64::from(count), ..search };
                others.for_each(|other| post.send(other, topic, Content::Search(passed)));
                search.share = 0.0;
            }
        }
        post.send(Address::Broker(search.broker), topic, Content::Found { providers, share: search.share });
    }
}

impl Role for Directory {
    fn hear(&mut self, from: Address, topic: Topic, content: Content, post: &mut Post) -> bool {
        match (from, content) {
            (Address::Resource(provider), Content::Register(types)) => {
                self.registered.insert(provider, types);
                post.send(from, topic, Content::Registered);
            }
            (_, Content::Search(search)) => self.search(from, topic, search, post),
            _ => return false,
        }
        true
    }
}
