//! The values of fields and options.
//!
//! A **field** is named by the user, and an **option** by steptrace. In a recording both are **attributes**: a key and
//! a value.

mod args;
mod name;

use std::borrow::Cow;
use std::fmt;
use std::time::{Duration, Instant, SystemTime};

pub use self::args::{Arg, Args};
pub(crate) use self::args::{encode, encode_to_fit, name_id};
pub use self::name::AsName;
use crate::os::clock;
use crate::store::names::Handle;

/// The moment at which work was handed on. Give it to the `follows:` option of the span that does
/// the work: the two are then linked, and the wait between them is measured.
///
/// The default links nothing. See [`schedule!`](crate::schedule).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
// libsteptrace reads a flow where its caller keeps it.
#[repr(C)]
pub struct Flow {
    /// 0 if nothing was recorded.
    pub(crate) id: u64,
    pub(crate) ticks: u64,
}

/// An integer, a float, a boolean, a string or a slice of integers.
///
/// For a [`CallSite`](crate::CallSite), make one with `into`: from a number, a boolean, or a reference to a [`Flow`]
/// or to anything that is [`AsValue`].
#[derive(Clone, Copy)]
pub struct Value<'a>(pub(crate) Datum<'a>);

#[derive(Clone, Copy)]
pub(crate) enum Datum<'a> {
    Uint(u64),
    Int(i64),
    Float(f64),
    Bool(bool),
    /// Text that is written out each time.
    Text(&'a str),
    /// Text that is likely to repeat.
    Interned(&'a str),
    Name(&'a Handle),
    Ticks(u64),
    Flow(&'a Flow),
    I64s(&'a [i64]),
    U64s(&'a [u64]),
    Usizes(&'a [usize]),
    Isizes(&'a [isize]),
    I32s(&'a [i32]),
    U32s(&'a [u32]),
    /// Nothing is recorded.
    Absent,
}

impl<'a> Value<'a> {
    /// No value. Its field or option is left out.
    pub const NONE: Self = Self(Datum::Absent);

    /// The value, if it is an integer that fits. Times are in Unix nanoseconds.
    pub fn as_u64(&self) -> Option<u64> {
        match self.0 {
            Datum::Uint(value) => Some(value),
            Datum::Int(value) => value.try_into().ok(),
            Datum::Ticks(ticks) => Some(clock::unix_ns_at(ticks)),
            Datum::Flow(flow) => Some(flow.id),
            _ => None,
        }
    }

    /// The value, if it is an integer that fits.
    pub fn as_i64(&self) -> Option<i64> {
        if let Datum::Int(value) = self.0 { Some(value) } else { self.as_u64()?.try_into().ok() }
    }

    /// The value, if it is a float.
    pub fn as_f64(&self) -> Option<f64> {
        if let Datum::Float(value) = self.0 { Some(value) } else { None }
    }

    /// The value, if it is a boolean.
    pub fn as_bool(&self) -> Option<bool> {
        if let Datum::Bool(value) = self.0 { Some(value) } else { None }
    }

    /// The value, if it is text.
    pub fn as_str(&self) -> Option<&'a str> {
        match self.0 {
            Datum::Text(text) | Datum::Interned(text) => Some(text),
            Datum::Name(name) => Some(name.text),
            _ => None,
        }
    }

    /// The items, if the value is a slice.
    pub fn to_integers(&self) -> Option<Vec<i128>> {
        fn widen<T: Copy>(items: &[T], widen: fn(T) -> i128) -> Option<Vec<i128>> {
            Some(items.iter().copied().map(widen).collect())
        }
        match self.0 {
            Datum::I64s(items) => widen(items, i128::from),
            Datum::U64s(items) => widen(items, i128::from),
            Datum::Usizes(items) => widen(items, |item| item as i128),
            Datum::Isizes(items) => widen(items, |item| item as i128),
            Datum::I32s(items) => widen(items, i128::from),
            Datum::U32s(items) => widen(items, i128::from),
            _ => None,
        }
    }

    pub(crate) fn is_absent(&self) -> bool {
        matches!(self.0, Datum::Absent)
    }
}

impl<'a, T: AsValue + ?Sized> From<&'a T> for Value<'a> {
    #[inline(always)]
    fn from(value: &'a T) -> Self {
        value.as_value()
    }
}

impl<'a> From<&'a Flow> for Value<'a> {
    #[inline(always)]
    fn from(flow: &'a Flow) -> Self {
        if flow.id == 0 { Self::NONE } else { Self(Datum::Flow(flow)) }
    }
}

macro_rules! owned {
    ($($type:ty => $datum:ident),*) => {$(
        impl From<$type> for Value<'_> {
            #[inline(always)]
            fn from(value: $type) -> Self {
                Self(Datum::$datum(value as _))
            }
        }
    )*};
}

owned!(u32 => Uint, u64 => Uint, usize => Uint, i32 => Int, i64 => Int, f32 => Float, f64 => Float, bool => Bool);

impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0, self.as_u64(), self.as_str()) {
            (Datum::Int(value), ..) => value.fmt(formatter),
            (Datum::Float(value), ..) => value.fmt(formatter),
            (Datum::Bool(value), ..) => value.fmt(formatter),
            (_, Some(value), _) => value.fmt(formatter),
            (_, _, Some(text)) => text.fmt(formatter),
            _ => self.to_integers().map_or(Ok(()), |items| write!(formatter, "{items:?}")),
        }
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_str() {
            Some(text) => fmt::Debug::fmt(text, formatter),
            None => fmt::Display::fmt(self, formatter),
        }
    }
}

/// What a field can hold. `None` records nothing, and a `Duration` records its nanoseconds.
///
/// ```
/// struct Rows(u32);
///
/// impl steptrace::AsValue for Rows {
///     fn as_value(&self) -> steptrace::Value<'_> {
///         self.0.as_value()
///     }
/// }
///
/// steptrace::instant!("batch", rows = Rows(64));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be recorded",
    label = "write an integer, a float, a boolean, a string or a slice of integers"
)]
pub trait AsValue {
    /// The value to record.
    fn as_value(&self) -> Value<'_>;
}

/// A primitive integer, for sizes and counts.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an integer")]
pub trait Integer: AsValue {}

/// A caller's own time: Unix nanoseconds as an integer, a `SystemTime` or an `Instant`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a time",
    label = "write Unix nanoseconds or a `SystemTime`, or else an `Instant`"
)]
pub trait Timestamp: AsValue {}

impl Timestamp for u64 {}
impl Timestamp for i64 {}
impl Timestamp for i32 {}
impl Timestamp for u128 {}
impl Timestamp for SystemTime {}
impl Timestamp for Instant {}
impl<T: Timestamp> Timestamp for &T {}
impl<T: Timestamp> Timestamp for Option<T> {}
impl<T: Integer> Integer for &T {}
impl<T: Integer> Integer for Option<T> {}

macro_rules! values {
    ($($($type:ty),+ => |$value:ident| $datum:expr;)*) => {$($(
        #[allow(clippy::unnecessary_cast, clippy::useless_conversion, reason = "one conversion serves several types")]
        impl AsValue for $type {
            #[inline(always)]
            fn as_value(&self) -> Value<'_> {
                let $value = self;
                Value($datum)
            }
        }
    )+)*};
}

values! {
    u8, u16, u32, u64, usize => |value| Datum::Uint(*value as u64);
    i8, i16, i32, i64, isize => |value| Datum::Int(*value as i64);
    u128 => |value| u64::try_from(*value).map_or(Datum::Float(*value as f64), Datum::Uint);
    f32, f64 => |value| Datum::Float((*value).into());
    bool => |value| Datum::Bool(*value);
    str, String, Cow<'_, str> => |text| Datum::Text(text);
    Duration => |duration| Datum::Uint(duration.as_nanos().try_into().unwrap_or(u64::MAX));
    SystemTime => |time| Datum::Uint(clock::unix_ns(*time));
    Instant => |time| Datum::Uint(clock::unix_ns_of(*time));
    Value<'_> => |value| value.0;
    [i64] => |items| Datum::I64s(items);
    [u64] => |items| Datum::U64s(items);
    [usize] => |items| Datum::Usizes(items);
    [isize] => |items| Datum::Isizes(items);
    [i32] => |items| Datum::I32s(items);
    [u32] => |items| Datum::U32s(items);
}

macro_rules! integers {
    ($($type:ty),*) => {$(impl Integer for $type {})*};
}

integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, isize);

macro_rules! through {
    ($([$($generics:tt)*] $type:ty => $target:ty;)*) => {$(
        impl<$($generics)*> AsValue for $type where $target: AsValue {
            #[inline(always)]
            fn as_value(&self) -> Value<'_> {
                <$target>::as_value(self)
            }
        }
    )*};
}

through! {
    [T: ?Sized] &T => T;
    [T: ?Sized] &mut T => T;
    [T: ?Sized] Box<T> => T;
    [T: ?Sized] std::rc::Rc<T> => T;
    [T: ?Sized] std::sync::Arc<T> => T;
    [T] Vec<T> => [T];
    [T, const N: usize] [T; N] => [T];
}

impl<T: AsValue> AsValue for Option<T> {
    #[inline(always)]
    fn as_value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::NONE, T::as_value)
    }
}
