//! A network with one hidden layer, for learners that update after every single input.
//!
//! All arithmetic is plain IEEE operations in a fixed order, so results are the same on every CPU.

use rand::RngExt;
use serde::{Deserialize, Serialize};
use wide::f32x4;

use crate::engine::wire::packed;
use crate::engine::{Rng, Weights};
use crate::{Error, Result};

/// The hidden layer is stored this wide. Its last place always holds 1, for the outputs' biases.
const WIDTH: usize = 32;
/// The most hidden units.
pub const MAX_HIDDEN: usize = WIDTH - 1;

/// One number for each place of the hidden layer.
pub type Layer = [f32; WIDTH];

/// The weights. Gradients and traces are laid out as [`rows`](Self::rows) is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Net {
    inputs: usize,
    /// A row for each input, one of hidden biases, and one for each output. Unused places stay zero.
    #[serde(with = "packed")]
    rows: Vec<Layer>,
}

/// The hidden layer for one input.
pub struct Hidden {
    values: Layer,
    /// √(sum² + 1), which the slope needs too.
    roots: Layer,
}

impl Net {
    /// Random weights, small enough that every output starts near zero.
    pub fn new(inputs: usize, hidden: usize, outputs: usize, rng: &mut Rng) -> Self {
        assert!(hidden <= MAX_HIDDEN, "at most {MAX_HIDDEN} hidden units");
        let mut row = |index: usize| {
            let reach = if index <= inputs { (3.0 / inputs as f32).sqrt() } else { 0.01 };
            std::array::from_fn(|unit| if unit < hidden { reach * (2.0 * rng.random::<f32>() - 1.0) } else { 0.0 })
        };
        Self { inputs, rows: (0..inputs + 1 + outputs).map(&mut row).collect() }
    }

    /// The numbers of inputs and outputs.
    pub fn shape(&self) -> (usize, usize) {
        (self.inputs, self.rows.len() - self.inputs - 1)
    }

    /// All weights.
    pub fn rows(&self) -> &[Layer] {
        &self.rows
    }

    /// All weights, to change.
    pub fn rows_mut(&mut self) -> &mut [Layer] {
        &mut self.rows
    }

    /// All weights, in one row.
    pub fn weights(&self) -> &[f32] {
        self.rows.as_flattened()
    }

    /// All weights in one row, to change.
    pub fn weights_mut(&mut self) -> &mut [f32] {
        self.rows.as_flattened_mut()
    }

    /// Takes the weights from the bytes of another network's, of the same shape.
    pub(super) fn set_weights(&mut self, bytes: &[u8]) {
        bytemuck::cast_slice_mut(&mut self.rows).copy_from_slice(bytes);
    }

    /// A unit's value is (x + √(x² + 1) − 1) / 2 of its sum x: a smooth ramp through the origin.
    #[inline(always)]
    pub fn hidden(&self, input: &[f32]) -> Hidden {
        let mut sums = self.rows[self.inputs];
        for (row, &x) in self.rows[..self.inputs].iter().zip(input) {
            add_scaled(&mut sums, x, row);
        }
        let (mut values, mut roots) = ([0.0; WIDTH], [0.0; WIDTH]);
        for unit in 0..WIDTH {
            roots[unit] = (sums[unit] * sums[unit] + 1.0).sqrt();
            values[unit] = 0.5 * (sums[unit] + roots[unit] - 1.0) + ONLY_LAST[unit];
        }
        Hidden { values, roots }
    }

    /// One output.
    #[inline(always)]
    pub fn output(&self, hidden: &Hidden, output: usize) -> f32 {
        let mut products = self.rows[self.inputs + 1 + output];
        for (product, value) in products.iter_mut().zip(&hidden.values) {
            *product *= value;
        }
        sum(&products)
    }

    /// Hands `visit` the gradient of one output, row by row. The rows left out are zero.
    #[inline(always)]
    pub fn gradient(&self, input: &[f32], hidden: &Hidden, output: usize, mut visit: impl FnMut(usize, Layer)) {
        let (outgoing, mut slopes) = (&self.rows[self.inputs + 1 + output], [0.0; WIDTH]);
        for unit in 0..WIDTH {
            slopes[unit] = (1.0 - ONLY_LAST[unit]) * outgoing[unit] * (hidden.values[unit] + 0.5) / hidden.roots[unit];
        }
        for (row, &x) in input[..self.inputs].iter().enumerate() {
            visit(row, scaled(x, &slopes));
        }
        visit(self.inputs, slopes);
        visit(self.inputs + 1 + output, hidden.values);
    }

    /// The tensors `hidden` (inputs + 1 rows, biases last) and `output` (a row each, its bias last).
    pub fn to_weights(&self) -> Weights {
        let (hidden, output) = self.rows.split_at(self.inputs + 1);
        let weights = Weights::default().with("hidden", &[hidden.len(), WIDTH], hidden.as_flattened());
        weights.with("output", &[output.len(), WIDTH], output.as_flattened())
    }

    /// Reads what [`to_weights`](Self::to_weights) wrote.
    pub fn from_weights(weights: &Weights) -> Result<Self> {
        let values = [weights.values::<f32>("hidden")?, weights.values::<f32>("output")?].concat();
        match (weights.shape("hidden"), weights.shape("output")) {
            (Some(&[inputs @ (1..), WIDTH]), Some(&[(1..), WIDTH])) => {
                Ok(Self { inputs: inputs - 1, rows: values.as_chunks().0.to_vec() })
            }
            _ => Err(Error::input("the policy's network has the wrong shape")),
        }
    }
}

const ONLY_LAST: Layer = {
    let mut layer = [0.0; WIDTH];
    layer[WIDTH - 1] = 1.0;
    layer
};

#[inline(always)]
pub(super) fn add_scaled(sums: &mut Layer, scale: f32, row: &Layer) {
    let mut result = *sums;
    for unit in 0..WIDTH {
        result[unit] += scale * row[unit];
    }
    *sums = result;
}

#[inline(always)]
fn scaled(scale: f32, row: &Layer) -> Layer {
    let mut result = *row;
    for value in &mut result {
        *value *= scale;
    }
    result
}

/// In an order that suits vectors of four or of eight.
#[inline(always)]
pub(super) fn sum(layer: &Layer) -> f32 {
    let mut eight = [0.0; 8];
    for place in 0..8 {
        eight[place] = (layer[place] + layer[place + 8]) + (layer[place + 16] + layer[place + 24]);
    }
    let [low, high]: [f32x4; 2] = bytemuck::cast(eight);
    let [a, b, c, d] = (low + high).to_array();
    (a + c) + (b + d)
}
