//! The matrix products of a dense layer. All matrices are in row-major order.
//!
//! A general matrix library first copies its operands into blocks, and leaves the bias and the activation to
//! further passes. For layers of 64 or 256 units that costs as much as the product. These kernels read their
//! operands where they lie, and finish each tile of the result while it is still in registers.
//!
//! Each row of a result is computed alone and in one order, so it does not depend on the rows beside it.

use pulp::{Simd, WithSimd};

/// The left operand of a product.
#[derive(Clone, Copy)]
pub(super) enum Left<'a> {
    /// A row for each row of the result.
    Plain(&'a [f32]),
    /// A column for each row of the result.
    Transposed(&'a [f32]),
}

/// What becomes of a product on its way into the result.
#[derive(Clone, Copy)]
pub(super) enum Finish<'a> {
    /// It is added to the result.
    Accumulate,
    /// These biases are added to each row.
    Bias(&'a [f32]),
    /// The same, and then negative values become 0.
    BiasRelu(&'a [f32]),
    /// It becomes 0 wherever this matrix is not positive: the way back through a ReLU.
    WherePositive(&'a [f32]),
}

/// `out` ← `left` × `right`, where `out` and `right` have this many `columns`.
pub(super) fn multiply(out: &mut [f32], left: Left, right: &[f32], columns: usize, finish: Finish) {
    let (rows, inner) = (out.len() / columns, right.len() / columns);
    let (Left::Plain(values) | Left::Transposed(values)) = left;
    assert_eq!(values.len(), rows * inner, "the shapes of a product's operands");
    pulp::Arch::new().dispatch(Product { out, left, right, rows, inner, columns, finish });
}

struct Product<'a> {
    out: &'a mut [f32],
    left: Left<'a>,
    right: &'a [f32],
    rows: usize,
    inner: usize,
    columns: usize,
    finish: Finish<'a>,
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let lanes = S::F32_LANES;
        let mut column = 0;
        // A tile's sums must leave registers for the operands: 24 of 32, or 12 of 16.
        while S::REGISTER_COUNT >= 32 && column + 4 * lanes <= self.columns {
            self.strip::<S, 4, false>(simd, column);
            column += 4 * lanes;
        }
        while column + 2 * lanes <= self.columns {
            self.strip::<S, 2, false>(simd, column);
            column += 2 * lanes;
        }
        while column < self.columns {
            self.strip::<S, 1, true>(simd, column);
            column += lanes;
        }
    }
}

/// The vectors at the start of `values`. A `RAGGED` one may reach past their end, and has zeros there.
#[inline(always)]
fn load<S: Simd, const VECTORS: usize, const RAGGED: bool>(simd: S, values: &[f32]) -> [S::f32s; VECTORS] {
    if RAGGED {
        return [simd.partial_load_f32s(values); VECTORS];
    }
    let mut vectors = [simd.splat_f32s(0.0); VECTORS];
    bytemuck::cast_slice_mut(&mut vectors).copy_from_slice(&values[..VECTORS * S::F32_LANES]);
    vectors
}

impl Product<'_> {
    /// Computes all rows of `VECTORS` vectors' worth of columns.
    #[inline(always)]
    fn strip<S: Simd, const VECTORS: usize, const RAGGED: bool>(&mut self, simd: S, column: usize) {
        let mut row = 0;
        while row + 6 <= self.rows {
            self.tile::<S, 6, VECTORS, RAGGED>(simd, row, column);
            row += 6;
        }
        while row + 2 <= self.rows {
            self.tile::<S, 2, VECTORS, RAGGED>(simd, row, column);
            row += 2;
        }
        if row < self.rows {
            self.tile::<S, 1, VECTORS, RAGGED>(simd, row, column);
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const VECTORS: usize, const RAGGED: bool>(
        &mut self,
        simd: S,
        first_row: usize,
        column: usize,
    ) {
        let Self { rows, inner, columns, .. } = *self;
        let width = if RAGGED { S::F32_LANES.min(columns - column) } else { VECTORS * S::F32_LANES };
        let place = |row: usize| (first_row + row) * columns + column..(first_row + row) * columns + column + width;
        let zero = simd.splat_f32s(0.0);

        let mut sums = [[zero; VECTORS]; ROWS];
        match self.finish {
            Finish::Bias(biases) | Finish::BiasRelu(biases) => {
                sums = [load::<S, VECTORS, RAGGED>(simd, &biases[column..]); ROWS];
            }
            Finish::Accumulate => {
                for (row, sums) in sums.iter_mut().enumerate() {
                    *sums = load::<S, VECTORS, RAGGED>(simd, &self.out[place(row)]);
                }
            }
            Finish::WherePositive(_) => {}
        }

        match self.left {
            Left::Plain(left) => {
                let left: [&[f32]; ROWS] = std::array::from_fn(|row| &left[(first_row + row) * inner..][..inner]);
                for (step, right) in (0..inner).zip(self.right.chunks(columns)) {
                    let right = load::<S, VECTORS, RAGGED>(simd, &right[column..]);
                    for (sums, left) in sums.iter_mut().zip(left) {
                        add_scaled(simd, sums, left[step], right);
                    }
                }
            }
            Left::Transposed(left) => {
                for step in 0..inner {
                    let right = load::<S, VECTORS, RAGGED>(simd, &self.right[step * columns + column..][..width]);
                    for (sums, &left) in sums.iter_mut().zip(&left[step * rows + first_row..][..ROWS]) {
                        add_scaled(simd, sums, left, right);
                    }
                }
            }
        }

        match self.finish {
            Finish::BiasRelu(_) => {
                for sum in sums.as_flattened_mut() {
                    *sum = simd.max_f32s(zero, *sum);
                }
            }
            Finish::WherePositive(gates) => {
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (sum, gate) in sums.iter_mut().zip(load::<S, VECTORS, RAGGED>(simd, &gates[place(row)])) {
                        *sum = simd.select_f32s(simd.greater_than_f32s(gate, zero), *sum, zero);
                    }
                }
            }
            Finish::Accumulate | Finish::Bias(_) => {}
        }
        for (row, sums) in sums.into_iter().enumerate() {
            if RAGGED {
                simd.partial_store_f32s(&mut self.out[place(row)], sums[0]);
            } else {
                self.out[place(row)].copy_from_slice(bytemuck::cast_slice(&sums));
            }
        }
    }
}

#[inline(always)]
fn add_scaled<S: Simd, const VECTORS: usize>(
    simd: S,
    sums: &mut [S::f32s; VECTORS],
    factor: f32,
    vectors: [S::f32s; VECTORS],
) {
    let factor = simd.splat_f32s(factor);
    for (sum, vector) in sums.iter_mut().zip(vectors) {
        *sum = simd.mul_add_e_f32s(factor, vector, *sum);
    }
}

/// `out` ← `left` × `right`ᵀ, where the rows of both are `inner` long. For a result of a few columns, which
/// would leave most of each vector in [`multiply`] empty.
pub(super) fn dot_rows(out: &mut [f32], left: &[f32], right: &[f32], inner: usize) {
    struct Dots<'a> {
        out: &'a mut [f32],
        left: &'a [f32],
        right: &'a [f32],
        inner: usize,
    }

    impl WithSimd for Dots<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let columns = self.right.len() / self.inner;
            for (column, right) in self.right.chunks_exact(self.inner).enumerate() {
                for (row, left) in self.left.chunks_exact(self.inner).enumerate() {
                    self.out[row * columns + column] = dot(simd, left, right);
                }
            }
        }
    }
    pulp::Arch::new().dispatch(Dots { out, left, right, inner });
}

#[inline(always)]
fn dot<S: Simd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let (left, left_rest) = S::as_simd_f32s(left);
    let (right, right_rest) = S::as_simd_f32s(right);
    let mut sum = simd.splat_f32s(0.0);
    for (&left, &right) in left.iter().zip(right) {
        sum = simd.mul_add_e_f32s(left, right, sum);
    }
    if !left_rest.is_empty() {
        sum = simd.mul_add_e_f32s(simd.partial_load_f32s(left_rest), simd.partial_load_f32s(right_rest), sum);
    }
    simd.reduce_sum_f32s(sum)
}

/// `out` ← `matrix`ᵀ, where `matrix` has this many `columns`.
pub(super) fn transpose(out: &mut [f32], matrix: &[f32], columns: usize) {
    /// Rows that are read side by side, so that each write fills a cache line.
    const BAND: usize = 16;
    let rows = matrix.len() / columns;
    let banded = rows - rows % BAND;
    for first in (0..banded).step_by(BAND) {
        let band: [&[f32]; BAND] = std::array::from_fn(|row| &matrix[(first + row) * columns..][..columns]);
        for column in 0..columns {
            for (value, row) in out[column * rows + first..][..BAND].iter_mut().zip(band) {
                *value = row[column];
            }
        }
    }
    for row in banded..rows {
        for column in 0..columns {
            out[column * rows + row] = matrix[row * columns + column];
        }
    }
}

/// Numbers that begin on a cache line, so that no vector of them is split over two.
#[derive(Clone, Default)]
pub(super) struct Aligned {
    lines: Vec<Line>,
    length: usize,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([f32; 16]);

impl Aligned {
    /// Room for `length` numbers, whose values are left over from earlier use.
    pub fn sized(&mut self, length: usize) -> &mut [f32] {
        if self.lines.len() < length.div_ceil(16) {
            self.lines.resize(length.div_ceil(16), Line([0.0; 16]));
        }
        self.length = length;
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..length]
    }

    pub fn values(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.lines)[..self.length]
    }
}
