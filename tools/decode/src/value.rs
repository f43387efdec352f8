//! The values of fields.

use std::fmt;

/// A field's value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// An unsigned integer.
    Uint(u64),
    /// A signed integer.
    Int(i64),
    /// A float, which can be NaN or infinite.
    Float(f64),
    /// A boolean.
    Bool(bool),
    /// Text. If it was cut, it ends in `…`.
    Text(&'a str),
    /// Signed integers.
    Ints(&'a [i64]),
    /// Unsigned integers.
    Uints(&'a [u64]),
}

impl<'a> Value<'a> {
    /// The value, if it is an integer that fits.
    #[inline]
    pub fn as_u64(&self) -> Option<u64> {
        self.as_i128()?.try_into().ok()
    }

    /// The value, if it is an integer.
    #[inline]
    pub fn as_i128(&self) -> Option<i128> {
        match *self {
            Self::Uint(value) => Some(value.into()),
            Self::Int(value) => Some(value.into()),
            _ => None,
        }
    }

    /// The value, if it is a number or a boolean.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Float(value) => Some(value),
            Self::Bool(value) => Some(u8::from(value).into()),
            _ => self.as_i128().map(|value| value as f64),
        }
    }

    /// The value, if it is text.
    pub fn as_str(&self) -> Option<&'a str> {
        if let Self::Text(text) = *self { Some(text) } else { None }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uint(value) => value.fmt(formatter),
            Self::Int(value) => value.fmt(formatter),
            Self::Float(value) => value.fmt(formatter),
            Self::Bool(value) => value.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
            Self::Ints(items) => write!(formatter, "{items:?}"),
            Self::Uints(items) => write!(formatter, "{items:?}"),
        }
    }
}
