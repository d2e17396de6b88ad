//! The SARSA(λ) update, with traces over a network's weights.

use serde::{Deserialize, Serialize};

use crate::engine::wire::packed;
use crate::learn::Traces;
use crate::learn::net::{Hidden, Layer, Net, add_scaled, dot};

/// Traces this small are cleared, before they become slow subnormal numbers.
const NEGLIGIBLE: f32 = 1e-20;

/// A network Q with its eligibility traces e.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sarsa {
    /// Q.
    pub net: Net,
    #[serde(with = "packed")]
    traces: Vec<Layer>,
    /// ∇Q of the action being taken.
    #[serde(with = "packed")]
    gradient: Vec<Layer>,
}

impl Sarsa {
    /// No traces yet.
    pub fn new(net: Net) -> Self {
        let zeros = vec![Layer::default(); net.rows().len()];
        Self { net, traces: zeros.clone(), gradient: zeros }
    }

    /// Counts `scale` times one output as a part of Q for the action being taken, and returns that part.
    #[inline(always)]
    pub fn add_part(&mut self, input: &[f32], hidden: &Hidden, output: usize, scale: f32) -> f32 {
        self.net.add_gradient(input, hidden, output, scale, &mut self.gradient);
        scale * self.net.output(hidden, output)
    }

    /// |∇Q|² of the parts so far.
    #[inline(always)]
    pub fn steepness(&self) -> f32 {
        let mut sum = 0.0;
        for row in &self.gradient {
            sum += dot(row, row);
        }
        sum
    }

    /// Makes the action eligible: e ← e + ∇Q, or the larger of the two.
    #[inline(always)]
    pub fn take_action(&mut self, traces: Traces) {
        let pairs = self.traces.as_flattened_mut().iter_mut().zip(self.gradient.as_flattened_mut());
        for (trace, gradient) in pairs {
            let gradient = std::mem::take(gradient);
            *trace = match traces {
                Traces::Accumulating => *trace + gradient,
                Traces::Replacing if gradient.abs() > trace.abs() => gradient,
                Traces::Replacing => *trace,
            };
        }
    }

    /// w ← w + `step` × e, where `step` is αδ; then e ← `decay` × e, where `decay` is γλ.
    #[inline(always)]
    pub fn update(&mut self, step: f32, decay: f32) {
        for (weights, traces) in self.net.rows_mut().iter_mut().zip(&mut self.traces) {
            add_scaled(weights, step, traces);
            for trace in traces {
                *trace = if trace.abs() > NEGLIGIBLE { decay * *trace } else { 0.0 };
            }
        }
    }

    /// Clears the traces, for a new episode.
    pub fn forget(&mut self) {
        self.traces.fill(Layer::default());
    }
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
