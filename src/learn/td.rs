//! What all temporal-difference learners share.

use super::Instructions;
use crate::Error;

/// Traces and discounts this small are cleared, before they become slow subnormal numbers.
pub(super) const NEGLIGIBLE: f32 = 1e-20;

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

/// γⁿ, and 1 + γ + … + γⁿ⁻¹, by repeated squaring: `powf` is not the same on every system.
#[inline]
pub(super) fn discount_over(gamma: f32, mut periods: u64) -> (f32, f32) {
    let (mut whole, mut doubled) = ((1.0, 0.0), (f64::from(gamma), 1.0));
    while periods > 0 {
        if periods % 2 == 1 {
            whole = (whole.0 * doubled.0, whole.1 + whole.0 * doubled.1);
        }
        doubled = (doubled.0 * doubled.0, doubled.1 * (1.0 + doubled.0));
        periods /= 2;
    }
    (if whole.0 > NEGLIGIBLE.into() { whole.0 as f32 } else { 0.0 }, whole.1 as f32)
}
