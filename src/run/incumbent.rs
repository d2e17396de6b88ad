//! Which policy a run's folder holds between evaluations, for learners whose last one can be far worse than their best.

use super::champion::Champion;
use crate::Result;
use crate::engine::Weights;

/// The policy that a resumed run found in its folder. An earlier sitting may have chosen it on more episodes than the
/// curve has, so it stays until another has beaten it.
pub(super) struct Incumbent {
    pub policy: Weights,
    /// The champion's, when the sitting began.
    pub champion_score: Option<f64>,
    /// Its own on the curve's episodes, once that has been needed.
    pub score: Option<f64>,
}

impl Incumbent {
    /// Whether this sitting has found a better champion, so that the incumbent's score is needed.
    pub fn is_challenged_by(&self, champion: &Champion) -> bool {
        champion.score() > self.champion_score
    }

    fn is_beaten_by(&self, champion: &Champion) -> bool {
        self.is_challenged_by(champion) && self.score.is_some() && champion.score() > self.score
    }
}

/// The best policy that is known without another evaluation, unless that is the last one.
pub(super) fn best_known(champion: Option<&Champion>, incumbent: Option<&Incumbent>) -> Result<Option<Weights>> {
    let champion = champion.filter(|champion| champion.score().is_some());
    match incumbent {
        Some(incumbent) if !champion.is_some_and(|champion| incumbent.is_beaten_by(champion)) => {
            Ok(Some(incumbent.policy.clone()))
        }
        _ => champion.map(Champion::policy).transpose(),
    }
}
