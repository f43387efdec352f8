//! Numbers that compare by their values, whatever types they were recorded with.

use std::cmp::Ordering;

use crate::value::Value;

/// An integer or a float. 8 equals 8.0, and NaN equals itself and is the greatest.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Number {
    /// A whole number that fits `u64` or `i64`.
    Whole(i128),
    /// Any other.
    Float(f64),
}

impl Number {
    /// The value, if it is an integer or a float.
    #[inline]
    pub fn of(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Float(float) => Some(float.into()),
            _ => value.as_i128().map(Self::Whole),
        }
    }

    /// The nearest float.
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Float(float) => float,
        }
    }

    /// The same as a field would hold it.
    pub fn value(self) -> Value<'static> {
        match self {
            Self::Whole(whole) => u64::try_from(whole).map_or(Value::Int(whole as i64), Value::Uint),
            Self::Float(float) => Value::Float(float),
        }
    }
}

impl From<f64> for Number {
    #[inline]
    fn from(float: f64) -> Self {
        match float {
            _ if float.is_nan() => Self::Float(f64::NAN.abs()),
            _ if float as i64 as f64 == float && float < i64::MAX as f64 => Self::Whole((float as i64).into()),
            _ if (i64::MAX as f64..u64::MAX as f64).contains(&float) => Self::Whole((float as u64).into()),
            _ => Self::Float(float),
        }
    }
}

impl Ord for Number {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Whole(one), Self::Whole(other)) => one.cmp(other),
            _ => self.as_f64().total_cmp(&other.as_f64()),
        }
    }
}

impl PartialOrd for Number {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}
