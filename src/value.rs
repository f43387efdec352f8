//! The values of fields and options, and their encoding.

use std::borrow::Cow;
use std::fmt;
use std::time::{Duration, SystemTime};

use steptrace_format::attribute::{self, Encoder};
use steptrace_format::key;
use steptrace_format::memory::Word;
use steptrace_format::text::MAX_TEXT_BYTES;

use crate::clock;
use crate::flow::Flow;
use crate::name::{self, AsName, Name};

/// An integer, a float, a boolean, a string or a slice of integers.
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
    Name(&'a Name),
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
            Datum::Name(name) => Some(name.as_str()),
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

/// A caller's own time: Unix nanoseconds as an integer, or a `SystemTime`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a time", label = "write Unix nanoseconds or a `SystemTime`")]
pub trait Timestamp: AsValue {}

impl Timestamp for u64 {}
impl Timestamp for i64 {}
impl Timestamp for i32 {}
impl Timestamp for u128 {}
impl Timestamp for SystemTime {}
impl<T: Timestamp> Timestamp for &T {}
impl<T: Timestamp> Timestamp for Option<T> {}
impl<T: Integer> Integer for &T {}
impl<T: Integer> Integer for Option<T> {}

macro_rules! values {
    ($($($type:ty),+ => |$value:ident| $datum:expr;)*) => {$($(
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
    Name => |name| Datum::Name(name);
    Duration => |duration| Datum::Uint(duration.as_nanos().try_into().unwrap_or(u64::MAX));
    SystemTime => |time| Datum::Uint(clock::unix_ns(*time));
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
        self.as_ref().map_or(Value(Datum::Absent), T::as_value)
    }
}

/// One attribute of an event, before it is encoded.
#[derive(Clone, Copy, Debug)]
pub struct Arg<'a> {
    pub(crate) key: u32,
    pub(crate) value: Value<'a>,
}

impl<'a> Arg<'a> {
    /// A value under a key.
    #[inline(always)]
    pub fn new<T: AsValue + ?Sized>(key: u32, value: &'a T) -> Self {
        Self { key, value: value.as_value() }
    }

    /// A name under a key.
    #[inline(always)]
    pub fn name<T: AsName + ?Sized>(key: u32, name: &'a T) -> Self {
        Self { key, value: name.name_value() }
    }

    /// A number under a key.
    #[inline(always)]
    pub fn uint(key: u32, value: u64) -> Self {
        Self { key, value: Value(Datum::Uint(value)) }
    }

    pub(crate) fn now(key: u32) -> Self {
        Self { key, value: Value(Datum::Ticks(clock::now())) }
    }

    /// A field whose name is not in its site.
    #[inline]
    pub(crate) fn field<T: AsValue + ?Sized>(name: Value<'_>, value: &'a T) -> Self {
        Self::new(name_id(name).map_or(key::UNNAMED_FIELD, |id| key::NAMED_FIELD + id), value)
    }

    #[inline(always)]
    fn encode<W: Word>(&self, out: &mut Encoder<'_, W>, limit: usize) -> Option<()> {
        let key = self.key;
        match self.value.0 {
            Datum::Uint(value) => out.uint(key, value),
            Datum::Int(value) => out.int(key, value),
            Datum::Float(value) => out.float(key, value),
            Datum::Bool(value) => out.bool(key, value),
            Datum::Text(text) => out.text(key, text.as_bytes(), limit),
            Datum::Interned(text) => match name::intern_dynamic(text) {
                Some(id) => out.name(key, id),
                None => out.text(key, text.as_bytes(), limit),
            },
            Datum::Name(name) if name.id == 0 => out.text(key, name.as_str().as_bytes(), limit),
            Datum::Name(name) => out.name(key, name.id),
            Datum::Ticks(ticks) => out.ticks(key, ticks),
            Datum::Flow(flow) => out.uint(key, flow.id).and_then(|()| out.ticks(key::SCHEDULED, flow.ticks)),
            Datum::I64s(items) => out.list(key, true, items.iter().map(|&item| item as u64), limit),
            Datum::U64s(items) => out.list(key, false, items.iter().copied(), limit),
            Datum::Usizes(items) => out.list(key, false, items.iter().map(|&item| item as u64), limit),
            Datum::Isizes(items) => out.list(key, true, items.iter().map(|&item| item as u64), limit),
            Datum::I32s(items) => out.list(key, true, items.iter().map(|&item| item as u64), limit),
            Datum::U32s(items) => out.list(key, false, items.iter().map(|&item| item.into()), limit),
            Datum::Absent => Some(()),
        }
    }
}

/// The id of a name's value, if the table has room for it.
#[inline]
pub(crate) fn name_id(name: Value<'_>) -> Option<u32> {
    match name.0 {
        Datum::Name(name) => (name.id != 0).then_some(name.id),
        _ => name.as_str().and_then(name::intern),
    }
}

/// Encodes all of `args` and returns the number of words, or `None` if they do not fit.
#[inline(always)]
pub(crate) fn encode<W: Word>(args: &[Arg<'_>], out: &[W]) -> Option<usize> {
    let mut encoder = Encoder::new(out);
    for arg in args {
        arg.encode(&mut encoder, MAX_TEXT_BYTES)?;
    }
    Some(encoder.used())
}

/// Encodes `args` into `out`, cutting the longest texts first.
pub(crate) fn encode_to_fit<'o>(args: &[Arg<'_>], out: &'o mut [u64]) -> &'o [u64] {
    if args.is_empty() {
        return &[];
    }
    let length = attribute::fit(out, |encoder, limit, whole| {
        args.iter().try_for_each(|arg| arg.encode(encoder, limit).map(|()| *whole = encoder.used()))
    });
    out.get(..length).unwrap_or(&[])
}
