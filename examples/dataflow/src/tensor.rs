//! Matrices of `f32`, and the arithmetic that the model needs.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tensor {
    /// Rows and columns.
    pub shape: [usize; 2],
    pub values: Vec<f32>,
}

impl Tensor {
    pub fn from_fn(shape: [usize; 2], mut value: impl FnMut(usize, usize) -> f32) -> Self {
        Self { shape, values: (0..shape[0] * shape[1]).map(|at| value(at / shape[1], at % shape[1])).collect() }
    }

    pub fn random(shape: [usize; 2], scale: f32, random: &mut fastrand::Rng) -> Self {
        Self::from_fn(shape, |_, _| (random.f32() * 2.0 - 1.0) * scale)
    }

    pub fn scalar(value: f32) -> Self {
        Self { shape: [1, 1], values: vec![value] }
    }

    pub fn bytes(&self) -> u64 {
        size_of_val(self.values.as_slice()) as u64
    }

    fn at(&self, row: usize, column: usize) -> f32 {
        self.values[row * self.shape[1] + column]
    }

    pub fn map(&self, function: impl Fn(f32) -> f32) -> Self {
        Self { shape: self.shape, values: self.values.iter().copied().map(function).collect() }
    }

    pub fn zip(&self, other: &Self, function: impl Fn(f32, f32) -> f32) -> Self {
        assert_eq!(self.shape, other.shape);
        Self {
            shape: self.shape,
            values: self.values.iter().zip(&other.values).map(|(a, b)| function(*a, *b)).collect(),
        }
    }

    pub fn sum(parts: &[Self]) -> Self {
        parts[1..].iter().fold(parts[0].clone(), |sum, part| sum.zip(part, |a, b| a + b))
    }

    pub fn mean_square(&self) -> f32 {
        self.values.iter().map(|value| value * value).sum::<f32>() / self.values.len() as f32
    }

    pub fn transpose(&self) -> Self {
        Self::from_fn([self.shape[1], self.shape[0]], |row, column| self.at(column, row))
    }

    pub fn matmul(&self, other: &Self) -> Self {
        let ([rows, inner], columns) = (self.shape, other.shape[1]);
        assert_eq!(inner, other.shape[0]);
        let mut values = vec![0.0; rows * columns];
        for (sums, left) in values.chunks_mut(columns).zip(self.values.chunks(inner)) {
            for (factor, right) in left.iter().zip(other.values.chunks(columns)) {
                sums.iter_mut().zip(right).for_each(|(sum, value)| *sum += factor * value);
            }
        }
        Self { shape: [rows, columns], values }
    }

    /// Part `index` of `count` along `axis`.
    pub fn shard(&self, axis: usize, index: usize, count: usize) -> Self {
        let (mut shape, mut first) = (self.shape, [0, 0]);
        first[axis] = self.shape[axis] * index / count;
        shape[axis] = self.shape[axis] * (index + 1) / count - first[axis];
        Self::from_fn(shape, |row, column| self.at(first[0] + row, first[1] + column))
    }

    pub fn concat(parts: &[Self], axis: usize) -> Self {
        if axis == 1 {
            return Self::concat(&parts.iter().map(Self::transpose).collect::<Vec<_>>(), 0).transpose();
        }
        let shape = [parts.iter().map(|part| part.shape[0]).sum(), parts[0].shape[1]];
        Self { shape, values: parts.iter().flat_map(|part| &part.values).copied().collect() }
    }
}
