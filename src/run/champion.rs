//! The best policy of a learning curve, for learners whose last one can be far worse.

use serde::{Deserialize, Serialize};

use super::summary::CurvePoint;
use crate::Result;
use crate::engine::Weights;
use crate::engine::wire::packed;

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
    pub fn score(&self) -> Option<f64> {
        self.score
    }

    pub fn is_above(&self, point: &CurvePoint) -> bool {
        self.score > point.metrics.0.first().map(|metric| metric.mean)
    }

    pub fn challenge(&mut self, point: &CurvePoint, policy: &Weights) {
        if !self.is_above(point) {
            let (score, steps) = (Some(point.metrics.0[0].mean), point.totals.work.steps);
            *self = Self { score, steps, policy: policy.to_safetensors(Default::default()) };
        }
    }

    pub fn policy(&self) -> Result<Weights> {
        Ok(Weights::from_safetensors(&self.policy)?.0)
    }
}
