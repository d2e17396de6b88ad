//! Dense networks with ReLU, and their gradients. Inputs and outputs are batches, row after row.

use std::ops::Range;

use ndarray::{ArrayViewMut1, ArrayViewMut2};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::kernels::{Aligned, Finish, Left, dot_rows, multiply, transpose};
use crate::engine::wire::packed;
use crate::engine::{Rng, Weights};
use crate::learn::Instructions;
use crate::{Error, Result};

/// A large batch goes through in pieces of this many rows, which keeps their activations in the cache.
const PIECE: usize = 384;
/// A last layer with at most this many outputs would leave most of a vector empty, so it is worked on transposed.
const THIN: usize = 4;
/// Smaller gradients would turn into slow subnormal numbers on the way back.
const NEGLIGIBLE: f32 = 1e-15;

/// A multilayer perceptron.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mlp {
    widths: Vec<usize>,
    /// Layer after layer. Each is a row for each input, and then a row of biases.
    #[serde(with = "packed")]
    pub weights: Vec<f32>,
}

/// The buffers of a pass through a network. Any networks can use the same ones in turn.
#[derive(Clone, Default)]
pub struct Pass {
    /// Each layer's outputs.
    activations: Vec<Aligned>,
    /// The loss's gradient with respect to one layer's outputs, and room for that of the layer before.
    gradients: [Aligned; 2],
    transposed: Aligned,
    ones: Vec<f32>,
}

impl Pass {
    /// The outputs of the last [`Mlp::forward`].
    pub fn outputs(&self) -> &[f32] {
        self.activations.last().map_or(&[], Aligned::values)
    }
}

impl Mlp {
    /// Each weight is uniform within ±1/√(its layer's inputs).
    pub fn new(inputs: usize, hidden: &[usize], outputs: usize, rng: &mut Rng) -> Self {
        let widths = [&[inputs], hidden, &[outputs]].concat();
        let reaches = widths
            .windows(2)
            .flat_map(|pair| std::iter::repeat_n(1.0 / (pair[0] as f32).sqrt(), (pair[0] + 1) * pair[1]));
        Self { weights: reaches.map(|reach| reach * (2.0 * rng.random::<f32>() - 1.0)).collect(), widths }
    }

    /// Multiplies the hidden layers' weights by one factor, and the last layer's by another.
    pub fn with_gains(mut self, hidden: f32, last: f32) -> Self {
        let start_of_last = self.place(self.layers() - 1).start;
        let (of_hidden, of_last) = self.weights.split_at_mut(start_of_last);
        of_hidden.iter_mut().for_each(|weight| *weight *= hidden);
        of_last.iter_mut().for_each(|weight| *weight *= last);
        self
    }

    /// The length of a row of inputs.
    pub fn inputs(&self) -> usize {
        self.widths[0]
    }

    /// The length of a row of outputs.
    pub fn outputs(&self) -> usize {
        self.widths[self.layers()]
    }

    /// The widths of the hidden layers.
    pub fn hidden(&self) -> &[usize] {
        &self.widths[1..self.layers()]
    }

    pub(super) fn layers(&self) -> usize {
        self.widths.len() - 1
    }

    /// Where a layer lies among the weights, and so in a gradient.
    pub(super) fn place(&self, layer: usize) -> Range<usize> {
        let size = |layer: usize| (self.widths[layer] + 1) * self.widths[layer + 1];
        let start = (0..layer).map(size).sum();
        start..start + size(layer)
    }

    /// A layer's matrix and its biases.
    fn layer(&self, layer: usize) -> (&[f32], &[f32]) {
        self.weights[self.place(layer)].split_at(self.widths[layer] * self.widths[layer + 1])
    }

    pub(super) fn layer_mut(&mut self, layer: usize) -> (ArrayViewMut2<'_, f32>, ArrayViewMut1<'_, f32>) {
        let (place, shape) = (self.place(layer), (self.widths[layer], self.widths[layer + 1]));
        let (matrix, biases) = self.weights[place].split_at_mut(shape.0 * shape.1);
        (ArrayViewMut2::from_shape(shape, matrix).expect("the place has that shape"), biases.into())
    }

    fn is_thin(&self, layer: usize) -> bool {
        layer + 1 == self.layers() && self.outputs() <= THIN
    }

    /// The outputs. `pass` keeps what [`backward`](Self::backward) needs.
    pub fn forward<'p>(&self, inputs: &[f32], pass: &'p mut Pass) -> &'p [f32] {
        let rows = inputs.len() / self.inputs();
        pass.activations.resize_with(self.layers(), Aligned::default);
        for layer in 0..self.layers() {
            let (earlier, later) = pass.activations.split_at_mut(layer);
            let inputs = earlier.last().map_or(inputs, Aligned::values);
            let (matrix, biases) = self.layer(layer);
            let outputs = later[0].sized(rows * biases.len());
            if self.is_thin(layer) {
                transpose(pass.transposed.sized(matrix.len()), matrix, biases.len());
                dot_rows(outputs, inputs, pass.transposed.values(), self.widths[layer]);
                outputs.iter_mut().zip(biases.iter().cycle()).for_each(|(output, bias)| *output += bias);
            } else {
                let finish = if layer + 1 < self.layers() { Finish::BiasRelu(biases) } else { Finish::Bias(biases) };
                multiply(outputs, Left::Plain(inputs), matrix, biases.len(), finish);
            }
        }
        pass.outputs()
    }

    /// After a [`forward`](Self::forward) on these `inputs`: from a loss's gradient with respect to the outputs,
    /// adds its gradient with respect to the weights to `gradient`.
    pub fn backward(&self, inputs: &[f32], of_outputs: &[f32], pass: &mut Pass, gradient: &mut [f32]) {
        Self::begin_backward(of_outputs, pass);
        pass.ones.resize(inputs.len() / self.inputs(), 1.0);
        for layer in (0..self.layers()).rev() {
            let inputs = if layer == 0 { inputs } else { pass.activations[layer - 1].values() };
            let (of_outputs, width) = (pass.gradients[0].values(), self.widths[layer + 1]);
            let (of_matrix, of_biases) = gradient[self.place(layer)].split_at_mut(self.widths[layer] * width);
            if self.is_thin(layer) {
                let transposed = pass.transposed.sized(of_matrix.len());
                transpose(transposed, of_matrix, width);
                multiply(transposed, Left::Transposed(of_outputs), inputs, self.widths[layer], Finish::Accumulate);
                transpose(of_matrix, transposed, self.widths[layer]);
            } else {
                multiply(of_matrix, Left::Transposed(inputs), of_outputs, width, Finish::Accumulate);
            }
            multiply(of_biases, Left::Plain(&pass.ones), of_outputs, width, Finish::Accumulate);
            if layer > 0 {
                self.back_through(layer, pass);
            }
        }
    }

    /// After a [`forward`](Self::forward): from a loss's gradient with respect to the outputs, writes its
    /// gradient with respect to each row's inputs from number `first` on.
    pub fn input_gradient(&self, of_outputs: &[f32], pass: &mut Pass, first: usize, of_inputs: &mut [f32]) {
        Self::begin_backward(of_outputs, pass);
        (1..self.layers()).rev().for_each(|layer| self.back_through(layer, pass));
        dot_rows(of_inputs, pass.gradients[0].values(), &self.layer(0).0[first * self.widths[1]..], self.widths[1]);
    }

    /// After a [`forward`](Self::forward): drops all but these rows, which are in order, from the way back.
    pub(super) fn keep_rows(&self, rows: &[usize], pass: &mut Pass) {
        for (activations, &width) in pass.activations.iter_mut().zip(self.hidden()) {
            let all = activations.sized(activations.values().len());
            for (place, &row) in rows.iter().enumerate() {
                all.copy_within(row * width..(row + 1) * width, place * width);
            }
            activations.sized(rows.len() * width);
        }
    }

    fn begin_backward(of_outputs: &[f32], pass: &mut Pass) {
        for (kept, &given) in pass.gradients[0].sized(of_outputs.len()).iter_mut().zip(of_outputs) {
            *kept = if given.abs() < NEGLIGIBLE { 0.0 } else { given };
        }
    }

    /// Carries the gradient from a layer's outputs to the layer before, through its ReLU.
    fn back_through(&self, layer: usize, pass: &mut Pass) {
        let (matrix, inputs) = (self.layer(layer).0, pass.activations[layer - 1].values());
        transpose(pass.transposed.sized(matrix.len()), matrix, self.widths[layer + 1]);
        let [of_outputs, of_inputs] = &mut pass.gradients;
        multiply(
            of_inputs.sized(inputs.len()),
            Left::Plain(of_outputs.values()),
            pass.transposed.values(),
            self.widths[layer],
            Finish::WherePositive(inputs),
        );
        pass.gradients.swap(0, 1);
    }

    /// Hands `visit` the number and the outputs of each row.
    pub fn predict(&self, inputs: &[f32], pass: &mut Pass, mut visit: impl FnMut(usize, &[f32])) {
        for (first, piece) in self.pieces(inputs) {
            for (row, outputs) in (first..).zip(self.forward(piece, pass).chunks_exact(self.outputs())) {
                visit(row, outputs);
            }
        }
    }

    /// Adds to `gradient` that of a loss which is a sum over the rows. `loss` gets a row's number and outputs,
    /// and adds its gradient with respect to them to a row of zeros.
    pub fn differentiate(
        &self,
        inputs: &[f32],
        pass: &mut Pass,
        gradient: &mut [f32],
        mut loss: impl FnMut(usize, &[f32], &mut [f32]),
    ) {
        for (first, piece) in self.pieces(inputs) {
            let outputs = self.forward(piece, pass);
            let mut of_outputs = vec![0.0; outputs.len()];
            let rows = outputs.chunks_exact(self.outputs()).zip(of_outputs.chunks_exact_mut(self.outputs()));
            for (row, (outputs, of_outputs)) in (first..).zip(rows) {
                loss(row, outputs, of_outputs);
            }
            self.backward(piece, &of_outputs, pass, gradient);
        }
    }

    fn pieces<'i>(&self, inputs: &'i [f32]) -> impl Iterator<Item = (usize, &'i [f32])> + use<'i> {
        (0..).step_by(PIECE).zip(inputs.chunks(PIECE * self.inputs()))
    }

    /// Polyak averaging: moves a target network the share `tau` of the way to `source`.
    pub fn follow(&mut self, source: &Self, tau: f32) {
        Instructions::Detected.run(
            #[inline(always)]
            || {
                for (weight, source) in self.weights.iter_mut().zip(&source.weights) {
                    *weight += tau * (source - *weight);
                }
            },
        );
    }

    /// Takes over the hidden layers of a network that has the same ones, and its first `outputs`.
    pub(super) fn copy_from(&mut self, source: &Self, outputs: usize) {
        let (start, width) = (self.place(self.layers() - 1).start, self.outputs());
        self.weights[..start].copy_from_slice(&source.weights[..start]);
        for (row, given) in
            self.weights[start..].chunks_mut(width).zip(source.weights[start..].chunks(source.outputs()))
        {
            row[..outputs].copy_from_slice(&given[..outputs]);
        }
    }

    /// Becomes the network that [`export`](Self::export) wrote with `prefix`, if there is one of this shape.
    pub fn adopt(&mut self, prefix: &str, model: &Weights) -> bool {
        let stored = Self::import(prefix, model).ok().filter(|stored| stored.widths == self.widths);
        stored.map(|stored| *self = stored).is_some()
    }

    /// Adds the tensors `layer0`, `layer1` and so on to `model`, with `prefix` before their names.
    pub fn export(&self, prefix: &str, model: Weights) -> Weights {
        (0..self.layers()).fold(model, |model, layer| {
            let shape = [self.widths[layer] + 1, self.widths[layer + 1]];
            model.with(&format!("{prefix}layer{layer}"), &shape, &self.weights[self.place(layer)])
        })
    }

    /// Reads what [`export`](Self::export) wrote. Refuses layers that are missing or do not fit together.
    pub fn import(prefix: &str, model: &Weights) -> Result<Self> {
        let stem = format!("{prefix}layer");
        let layers = model.names().filter(|name| name.starts_with(&stem)).count();
        let mut net = Self { widths: Vec::new(), weights: Vec::new() };
        for name in (0..layers.max(1)).map(|layer| format!("{stem}{layer}")) {
            let values = model.values::<f32>(&name)?;
            match (model.shape(&name), net.widths.last()) {
                (Some(&[rows @ 2..=usize::MAX, columns @ 1..=usize::MAX]), None) => {
                    net.widths = vec![rows - 1, columns]
                }
                (Some(&[rows, columns @ 1..=usize::MAX]), Some(width)) if rows == width + 1 => net.widths.push(columns),
                (shape, _) => {
                    let shape = shape.unwrap_or_default();
                    return Err(Error::Input(format!(
                        "the policy's `{name}` has the shape {shape:?}, which does not fit"
                    )));
                }
            }
            if !values.iter().all(|weight| weight.is_finite()) {
                return Err(Error::Input(format!("the policy's `{name}` holds a weight that is not a number")));
            }
            net.weights.extend(values);
        }
        Ok(net)
    }
}
