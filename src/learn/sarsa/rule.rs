//! The SARSA(λ) update, with traces over a network's weights.

use serde::{Deserialize, Serialize};

use crate::engine::wire::packed;
use crate::learn::Traces;
use crate::learn::net::{Hidden, Layer, Net, add_scaled, sum};
use crate::learn::td::NEGLIGIBLE;

/// A network Q with its eligibility traces e. Each *chain* of actions that it learns from at the same
/// time has traces of its own.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sarsa {
    /// Q.
    pub net: Net,
    #[serde(with = "packed")]
    traces: Vec<Layer>,
}

impl Sarsa {
    /// No traces yet.
    pub fn new(net: Net, chains: usize) -> Self {
        Self { traces: vec![Layer::default(); chains * net.rows().len()], net }
    }

    /// Makes an action eligible: e ← e + ∇Q, or the larger of the two. Returns |e|² over the rows of ∇Q.
    #[inline(always)]
    pub fn take_action(&mut self, chain: usize, input: &[f32], hidden: &Hidden, output: usize, kind: Traces) -> f32 {
        let traces = chain_of(&mut self.traces, chain, &self.net);
        let mut squares = Layer::default();
        self.net.gradient(
            input,
            hidden,
            output,
            #[inline(always)]
            |row, gradient| {
                let mut trace = traces[row];
                for ((trace, square), gradient) in trace.iter_mut().zip(&mut squares).zip(gradient) {
                    *trace = match kind {
                        Traces::Accumulating => *trace + gradient,
                        Traces::Replacing if gradient.abs() > trace.abs() => gradient,
                        Traces::Replacing => *trace,
                    };
                    *square += *trace * *trace;
                }
                traces[row] = trace;
            },
        );
        sum(&squares)
    }

    /// w ← w + `step` × e, where `step` is αδ; then e ← `decay` × e, where `decay` is γλ.
    #[inline(always)]
    pub fn update(&mut self, chain: usize, step: f32, decay: f32) {
        let traces = chain_of(&mut self.traces, chain, &self.net);
        for (weights, traces) in self.net.rows_mut().iter_mut().zip(traces) {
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

#[inline(always)]
fn chain_of<'a>(traces: &'a mut [Layer], chain: usize, net: &Net) -> &'a mut [Layer] {
    &mut traces[chain * net.rows().len()..][..net.rows().len()]
}
