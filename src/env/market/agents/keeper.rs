//! The trusted third party, which keeps every agreement and each provider's reputation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Post, Role};
use crate::env::market::message::{Address, Content, Review, Sla, Standing, Topic};

/// How far one review moves a reputation.
const STEP: f32 = 0.1;
/// How far each inquiry moves a reliability back to its rating. A provider that is shunned could not recover by work.
const FORGIVENESS: f32 = 0.02;
/// A task that takes this many times its promised time, or less, is on time.
const GRACE: f64 = 1.05;
/// One freak does not mark a provider as slower than this.
const WORST_OVERRUN: f32 = 10.0;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Filed {
    pub topic: Topic,
    pub sla: Sla,
    /// `None` until the agreement has ended.
    pub review: Option<Review>,
}

impl Filed {
    pub fn was_kept(&self) -> bool {
        matches!(self.review, Some(Review::Delivered { seconds, quality })
            if seconds <= GRACE * self.sla.seconds && quality >= self.sla.quality)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Keeper {
    ratings: Vec<f32>,
    standings: Vec<Standing>,
    pub filed: Vec<Filed>,
    /// The place in `filed` of each agreement that has not ended.
    open: BTreeMap<(Topic, u32), usize>,
}

impl Keeper {
    /// `ratings` are an assessment of each provider's reliability, which reviews then take over from.
    pub fn new(ratings: impl IntoIterator<Item = f32>) -> Self {
        let ratings = Vec::from_iter(ratings);
        let standings = ratings.iter().map(|&reliability| Standing { reliability, ..Standing::SPOTLESS });
        Self { standings: standings.collect(), ratings, filed: Vec::new(), open: BTreeMap::new() }
    }

    fn review(&mut self, place: usize, review: Review) {
        let filed = &mut self.filed[place];
        filed.review = Some(review);
        let standing = &mut self.standings[filed.sla.provider as usize];
        if review != Review::Cancelled {
            standing.reliability += STEP * (f32::from(filed.was_kept()) - standing.reliability);
        }
        if let Review::Delivered { seconds, quality } = review {
            // A reputation is lost at once, and regained slowly.
            let overrun = ((seconds / filed.sla.seconds) as f32).clamp(1.0, WORST_OVERRUN);
            standing.overrun = overrun.max(standing.overrun + STEP * (overrun - standing.overrun));
            let share = (quality / filed.sla.quality).min(1.0);
            standing.quality = share.min(standing.quality + STEP * (share - standing.quality));
        }
    }
}

impl Role for Keeper {
    fn hear(&mut self, from: Address, topic: Topic, content: Content, post: &mut Post) -> bool {
        match content {
            Content::File(slas) => {
                for sla in slas {
                    self.open.insert((topic, sla.task), self.filed.len());
                    self.filed.push(Filed { topic, sla, review: None });
                }
            }
            Content::Review { task, review } => match self.open.remove(&(topic, task)) {
                Some(place) => self.review(place, review),
                None => return false,
            },
            Content::AskStandings(providers) => {
                let standing = |provider: u32| {
                    let standing = self.standings.get_mut(provider as usize)?;
                    standing.reliability += FORGIVENESS * (self.ratings[provider as usize] - standing.reliability);
                    Some((provider, *standing))
                };
                post.send(from, topic, Content::Standings(providers.into_iter().filter_map(standing).collect()));
            }
            _ => return false,
        }
        true
    }
}
