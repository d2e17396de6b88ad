//! Dense networks with ReLU, trained in batches.

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::masked::argmax;
use crate::engine::wire::packed;
use crate::engine::{Rng, Weights};
use crate::env::Sight;
use crate::learn::Instructions;
use crate::learn::adam::Adam;
use crate::{Error, Result};

/// A batch goes through in pieces of this many rows, which keeps their activations in the cache.
const PIECE: usize = 512;

/// `out` ← `a` × `b`, plus what it held if `adds`.
#[expect(unsafe_code, reason = "`gemm` is over a third faster than ndarray's product, and takes raw pointers")]
pub(super) fn multiply(mut out: ArrayViewMut2<f32>, a: ArrayView2<f32>, b: ArrayView2<f32>, adds: bool) {
    let ((rows, columns), inner) = (out.dim(), a.ncols());
    assert_eq!((a.nrows(), b.dim()), (rows, (inner, columns)));
    let [[out_row, out_column], [a_row, a_column], [b_row, b_column]] =
        [out.strides(), a.strides(), b.strides()].map(|strides| [strides[0], strides[1]]);
    // SAFETY: each pointer comes with its own view's shape and strides, and `out` is borrowed uniquely.
    unsafe {
        let (out, a, b, alone) = (out.as_mut_ptr(), a.as_ptr(), b.as_ptr(), gemm::Parallelism::None);
        gemm::gemm(
            rows, columns, inner, out, out_column, out_row, adds, a, a_column, a_row, b, b_column, b_row, 1.0, 1.0,
            false, false, false, alone,
        );
    }
}

/// Buffers for one piece, which networks of one agent can share.
#[derive(Clone, Default)]
pub(super) struct Scratch {
    /// Each layer's outputs, and the loss's slopes with respect to them.
    outputs: Vec<Array2<f32>>,
    slopes: Vec<Array2<f32>>,
    pub gradient: Vec<f32>,
}

/// The weights. Each layer is a row for each input and then a row of biases.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Mlp {
    widths: Vec<usize>,
    #[serde(with = "packed")]
    pub weights: Vec<f32>,
}

impl Mlp {
    pub fn new(inputs: usize, hidden: &[usize], outputs: usize, rng: &mut Rng) -> Self {
        let widths = [&[inputs], hidden, &[outputs]].concat();
        let reaches = widths
            .windows(2)
            .flat_map(|pair| std::iter::repeat_n(1.0 / (pair[0] as f32).sqrt(), (pair[0] + 1) * pair[1]));
        Self { weights: reaches.map(|reach| reach * (2.0 * rng.random::<f32>() - 1.0)).collect(), widths }
    }

    fn layers(&self) -> usize {
        self.widths.len() - 1
    }

    /// Where a layer's weights lie, and their shape with the biases.
    fn place(&self, layer: usize) -> (std::ops::Range<usize>, (usize, usize)) {
        let shape = |layer: usize| (self.widths[layer] + 1, self.widths[layer + 1]);
        let start = (0..layer).map(shape).map(|(rows, columns)| rows * columns).sum();
        (start..start + shape(layer).0 * shape(layer).1, shape(layer))
    }

    fn layer(&self, layer: usize) -> ArrayView2<'_, f32> {
        let (range, shape) = self.place(layer);
        ArrayView2::from_shape(shape, &self.weights[range]).expect("the range has that shape")
    }

    /// The outputs for at most one piece of rows, row after row.
    #[inline(always)]
    fn forward<'s>(&self, input: ArrayView2<f32>, scratch: &'s mut Scratch) -> &'s [f32] {
        let rows = input.nrows();
        for buffers in [&mut scratch.outputs, &mut scratch.slopes] {
            buffers.resize(self.layers(), Array2::default((0, 0)));
            for (buffer, &width) in buffers
                .iter_mut()
                .zip(&self.widths[1..])
                .filter(|(buffer, width)| buffer.ncols() != **width || buffer.nrows() < rows)
            {
                *buffer = Array2::zeros((rows, width));
            }
        }
        for layer in 0..self.layers() {
            let (earlier, later) = scratch.outputs.split_at_mut(layer);
            let (weights, mut out) = (self.layer(layer), later[0].slice_mut(s![..rows, ..]));
            multiply(
                out.view_mut(),
                earlier.last().map_or(input, |last| last.slice(s![..rows, ..])),
                weights.slice(s![..-1, ..]),
                false,
            );
            let (biases, floor) = (
                &self.weights[self.place(layer).0][weights.len() - weights.ncols()..],
                if layer + 1 < self.layers() { 0.0 } else { f32::NEG_INFINITY },
            );
            for row in flat_mut(out).chunks_exact_mut(biases.len()) {
                for (value, bias) in row.iter_mut().zip(biases) {
                    *value = if *value + bias < floor { floor } else { *value + bias };
                }
            }
        }
        &flat(&scratch.outputs[self.layers() - 1])[..rows * self.widths[self.layers()]]
    }

    /// The outputs for one observation.
    pub fn outputs<'s>(&self, observation: &[f32], scratch: &'s mut Scratch) -> &'s [f32] {
        self.forward(ndarray::aview1(observation).insert_axis(Axis(0)), scratch)
    }

    /// Hands `visit` the number and the outputs of each row of `inputs`.
    pub fn predict(&self, inputs: &[f32], scratch: &mut Scratch, mut visit: impl FnMut(usize, &[f32])) {
        Instructions::Detected.run(
            #[inline(always)]
            || {
                for (first, piece) in self.pieces(inputs) {
                    let outputs = self.forward(piece, scratch).chunks_exact(self.widths[self.layers()]);
                    (first..).zip(outputs).for_each(|(row, outputs)| visit(row, outputs));
                }
            },
        );
    }

    /// Leaves the gradient of the mean loss in `scratch`, and returns that loss. `loss` gets a row's
    /// number and outputs, and adds its slopes to a row of zeros.
    pub fn differentiate(
        &self,
        inputs: &[f32],
        scratch: &mut Scratch,
        mut loss: impl FnMut(usize, &[f32], &mut [f32]) -> f32,
    ) -> f32 {
        let (last, width, share) =
            (self.layers() - 1, self.widths[self.layers()], self.widths[0] as f32 / inputs.len() as f32);
        scratch.gradient.clear();
        scratch.gradient.resize(self.weights.len(), 0.0);
        let mut mean_loss = 0.0;
        Instructions::Detected.run(
            #[inline(always)]
            || {
                for (first, piece) in self.pieces(inputs) {
                    self.forward(piece, scratch);
                    let slopes = flat_mut(scratch.slopes[last].slice_mut(s![..piece.nrows(), ..]));
                    slopes.fill(0.0);
                    for ((row, slopes), outputs) in (first..)
                        .zip(slopes.chunks_exact_mut(width))
                        .zip(flat(&scratch.outputs[last]).chunks_exact(width))
                    {
                        mean_loss += share * loss(row, outputs, slopes);
                        // Slopes this small would turn into slow subnormal numbers on the way back.
                        slopes
                            .iter_mut()
                            .for_each(|slope| *slope = if slope.abs() < 1e-12 { 0.0 } else { share * *slope });
                    }
                    self.backward(piece, scratch);
                }
            },
        );
        mean_loss
    }

    #[inline(always)]
    fn backward(&self, input: ArrayView2<f32>, scratch: &mut Scratch) {
        let rows = input.nrows();
        for layer in (0..self.layers()).rev() {
            let ((earlier, later), (range, shape)) = (scratch.slopes.split_at_mut(layer), self.place(layer));
            let (slopes, input) = (
                later[0].slice(s![..rows, ..]),
                if layer == 0 { input } else { scratch.outputs[layer - 1].slice(s![..rows, ..]) },
            );
            let (of_weights, of_biases) = scratch.gradient[range].split_at_mut((shape.0 - 1) * shape.1);
            multiply(
                ArrayViewMut2::from_shape((shape.0 - 1, shape.1), of_weights).expect("the range has that shape"),
                input.t(),
                slopes,
                true,
            );
            for row in flat(&later[0]).chunks_exact(shape.1).take(rows) {
                for (sum, slope) in of_biases.iter_mut().zip(row) {
                    *sum += slope;
                }
            }
            if let Some(before) = earlier.last_mut() {
                let mut before = before.slice_mut(s![..rows, ..]);
                multiply(before.view_mut(), slopes, self.layer(layer).slice(s![..-1, ..]).t(), false);
                for (slope, &output) in flat_mut(before).iter_mut().zip(flat(&scratch.outputs[layer - 1])) {
                    *slope = if output > 0.0 { *slope } else { 0.0 };
                }
            }
        }
    }

    fn pieces<'i>(&self, inputs: &'i [f32]) -> impl Iterator<Item = (usize, ArrayView2<'i, f32>)> {
        let width = self.widths[0];
        let view = move |piece: &'i [f32]| {
            ArrayView2::from_shape((piece.len() / width, width), piece).expect("inputs are whole rows")
        };
        (0..).step_by(PIECE).zip(inputs.chunks(PIECE * width).map(view))
    }

    /// Moves a target network a share of the way to `source`.
    pub fn follow(&mut self, source: &Self, share: f32) {
        self.weights.iter_mut().zip(&source.weights).for_each(|(weight, source)| *weight += share * (source - *weight));
    }

    /// The tensors `layer0`, `layer1` and so on, of this shape but with `weights`.
    pub fn export(&self, weights: &[f32]) -> Weights {
        let places = (0..self.layers()).map(|layer| (layer, self.place(layer)));
        places.fold(Weights::default(), |model, (layer, (range, shape))| {
            model.with(&format!("layer{layer}"), &[shape.0, shape.1], &weights[range])
        })
    }
}

fn flat(array: &Array2<f32>) -> &[f32] {
    array.as_slice().expect("buffers are in row-major order")
}

fn flat_mut(rows: ArrayViewMut2<'_, f32>) -> &mut [f32] {
    rows.into_slice().expect("whole rows are contiguous")
}

/// A network with its optimiser.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Trained {
    pub net: Mlp,
    adam: Adam,
}

impl Trained {
    pub fn new(net: Mlp) -> Self {
        Self { adam: Adam::new(net.weights.len()), net }
    }

    /// One step down the mean of `loss`, which is as in [`Mlp::differentiate`].
    pub fn fit(
        &mut self,
        inputs: &[f32],
        rate: f32,
        scratch: &mut Scratch,
        loss: impl FnMut(usize, &[f32], &mut [f32]) -> f32,
    ) -> f32 {
        let loss = self.net.differentiate(inputs, scratch, loss);
        self.adam.descend(&mut self.net.weights, &scratch.gradient, rate);
        loss
    }
}

/// The policy of any deep learner: the legal action with the largest output.
pub struct Greedy {
    net: Mlp,
    scratch: Scratch,
}

impl Greedy {
    /// Refuses a model for another [`shape`](crate::env::Mdp::shape).
    pub fn new(model: &Weights, (inputs, actions): (usize, usize)) -> Result<Self> {
        let mut net = Mlp { widths: vec![inputs], weights: Vec::new() };
        for name in (0..).map(|layer| format!("layer{layer}")) {
            match model.shape(&name) {
                Some(&[rows, columns @ (1..)]) if rows == net.widths[net.layers()] + 1 => net.widths.push(columns),
                _ => break,
            }
            net.weights.extend(model.values::<f32>(&name)?);
        }
        if net.layers() == 0 || net.widths[net.layers()] < actions {
            return Err(Error::input("this policy's network fits only a problem of the size that it was trained on"));
        }
        Ok(Self { net, scratch: Scratch::default() })
    }

    /// The action.
    pub fn choose(&mut self, sight: &Sight) -> usize {
        argmax(self.net.outputs(&sight.observation, &mut self.scratch), &sight.legal)
    }
}
