//! What all temporal-difference learners share.

use super::Instructions;
use crate::Error;

/// What a visit does to an eligibility trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Traces {
    /// Adds the gradient, which for a table is 1.
    Accumulating,
    /// Takes the gradient where that is the larger in size.
    Replacing,
}

/// The parameters, named as in Sutton and Barto.
#[derive(Debug, Clone, Copy)]
pub struct Td {
    /// The step size α.
    pub alpha: f32,
    /// The discount γ.
    pub gamma: f32,
    /// The trace decay λ.
    pub lambda: f32,
    /// The chance ε of a random action.
    pub epsilon: f32,
    /// The kind of trace.
    pub traces: Traces,
    /// The code path.
    pub instructions: Instructions,
}

pub(super) fn diverged(alpha: f32) -> Error {
    Error::Failed(format!(
        "the learner diverged: its values grew without bound at alpha {alpha}, so try a smaller --alpha"
    ))
}
