//! The best policy of a learning curve, for learners whose last one can be far worse.

use serde::{Deserialize, Serialize};

use super::problem::{Policy, Problem, Sample};
use super::summary::CurvePoint;
use crate::engine::Weights;
use crate::engine::wire::packed;
use crate::{Error, Result};

/// The highest point of the curve's first metric. A later one wins a tie.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Champion {
    score: Option<f64>,
    pub steps: u64,
    /// In safetensors form.
    #[serde(with = "packed")]
    policy: Vec<u8>,
}

impl Champion {
    fn is_above(&self, point: &CurvePoint) -> bool {
        self.score > Some(point.metrics.0[0].mean)
    }

    pub fn challenge(&mut self, point: &CurvePoint, policy: &Weights) {
        if !self.is_above(point) {
            let (score, steps) = (Some(point.metrics.0[0].mean), point.totals.work.steps);
            *self = Self { score, steps, policy: policy.to_safetensors(Default::default()) };
        }
    }

    /// Its policy, if that beats `last`, which is at `point`, on the curve and then on the checking sample.
    pub fn defend(
        &self,
        point: &CurvePoint,
        last: &Weights,
        problem: &dyn Problem,
        sample: Sample,
    ) -> Result<Option<Weights>> {
        let Some(sample) = problem.checking_sample(sample).filter(|_| self.is_above(point)) else { return Ok(None) };
        let (own, _) = Weights::from_safetensors(&self.policy).map_err(Error::input)?;
        let score = |policy| problem.evaluate(Policy::Learned(policy), sample).map(|metrics| metrics.0[0].mean);
        Ok((score(&own)? > score(last)?).then_some(own))
    }
}
