//! Decides when a run can afford to evaluate its policy.
//!
//! Costs are counted in steps of the busiest worker, and never by a clock, so that the learning curve has
//! the same points on every layout.

use serde::{Deserialize, Serialize};

/// The curve's points may cost one step for this many of training. That leaves room within a tenth of the
/// run for checks of a target, and for steps that are slower than they are counted.
const TRAINING_PER_CURVE_STEP: u64 = 20;
/// Checks of a target may take the cost up to one step for this many.
const TRAINING_PER_CHECKING_STEP: u64 = 10;

/// Why the policy would be evaluated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Curve,
    Target,
}

/// What evaluations during training have cost.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Allowance {
    spent_steps: u64,
    /// What the next one is expected to cost, once there has been one.
    expected_steps: Option<u64>,
    /// The last round after which the question has been settled. A run that is interrupted during an
    /// evaluation makes it again when it is resumed.
    pub settled_round: u64,
}

impl Allowance {
    /// For a run that has made `rounds`, at an unknown cost.
    pub fn after(rounds: u64) -> Self {
        Self { settled_round: rounds, ..Self::default() }
    }

    /// The most steps that an evaluation may take now, if that is likely to be enough. `free_steps` cost too
    /// little to notice in any run, and `first_guess` is the cost that is expected before any is known.
    pub fn grant(&self, purpose: Purpose, span_steps: u64, free_steps: u64, first_guess: u64) -> Option<u64> {
        let expected = self.expected_steps.unwrap_or(first_guess);
        let left =
            |training_per_step: u64| (free_steps + span_steps / training_per_step).saturating_sub(self.spent_steps);
        let is_affordable = match purpose {
            // The curve's last point is always evaluated, so its cost is set aside.
            Purpose::Curve => 2 * expected <= left(TRAINING_PER_CURVE_STEP),
            Purpose::Target => expected <= left(TRAINING_PER_CHECKING_STEP),
        };
        is_affordable.then(|| left(TRAINING_PER_CHECKING_STEP))
    }

    /// Counts an evaluation of the curve's sample. One that ran out of steps needed more than it had.
    pub fn charge_sample(&mut self, steps: u64, was_finished: bool) {
        self.charge(steps);
        self.expected_steps = Some(if was_finished { steps } else { 2 * steps });
    }

    pub fn charge(&mut self, steps: u64) {
        self.spent_steps += steps;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::learn::testing::seeded(200))]

        /// However wrong the guess, and however the cost jumps about.
        #[test]
        fn evaluations_never_cost_more_than_a_tenth(
            interval in 1..10_000u64, guess in 0..10_000u64, needs in prop::collection::vec((1..100_000u64, prop::bool::ANY), 300),
        ) {
            let (mut allowance, mut spent) = (Allowance::default(), 0);
            for (round, (needed, has_target)) in (1..).zip(needs) {
                let purpose = if has_target { Purpose::Target } else { Purpose::Curve };
                if let Some(granted) = allowance.grant(purpose, round * interval, 0, guess) {
                    allowance.charge_sample(needed.min(granted), needed <= granted);
                    spent += needed.min(granted);
                }
                prop_assert!(10 * spent <= round * interval);
            }
        }
    }

    #[test]
    fn a_cheap_curve_gets_every_point() {
        let mut allowance = Allowance::default();
        for round in 1..100 {
            assert!(allowance.grant(Purpose::Curve, round * 1000, 0, 25).is_some(), "{round}");
            allowance.charge_sample(25, true);
        }
    }
}
