//! The attributes of an event, and their encoding.

use steptrace_format::attribute::{self, Encoder};
use steptrace_format::key;
use steptrace_format::memory::Word;
use steptrace_format::text::MAX_TEXT_BYTES;

use super::{AsName, AsValue, Datum, Value};
use crate::os::clock;
use crate::store::names;

const FEW_ARGS: usize = 8;

/// One attribute of an event, before it is encoded.
#[derive(Clone, Copy, Debug)]
pub struct Arg<'a> {
    pub(crate) key: u32,
    pub(crate) value: Value<'a>,
}

impl<'a> Arg<'a> {
    pub(crate) const ABSENT: Self = Self { key: 0, value: Value::NONE };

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

    /// Does as `encode`, but gives up where that would have to cut a text or write a name out.
    #[inline(always)]
    pub(crate) fn encode_hot<W: Word>(&self, out: &mut Encoder<'_, W>) -> Option<()> {
        match self.value.0 {
            Datum::Text(text) if text.len() > MAX_TEXT_BYTES => None,
            Datum::Interned(text) => out.name(self.key, names::intern_dynamic(text)?),
            Datum::Name(name) => out.name(self.key, (name.id != 0).then_some(name.id)?),
            _ => self.encode(out, MAX_TEXT_BYTES),
        }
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
            Datum::Interned(text) => match names::intern_dynamic(text) {
                Some(id) => out.name(key, id),
                None => out.text(key, text.as_bytes(), limit),
            },
            Datum::Name(name) if name.id == 0 => out.text(key, name.text.as_bytes(), limit),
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
        _ => name.as_str().and_then(names::intern_label),
    }
}

/// An event's attributes. The macros give them as nested pairs whose types say what each one is, so
/// that encoding them takes no dispatch.
pub trait Args {
    /// At least as many as there are.
    const ROOM: usize = 32;

    /// Calls `visit` for each, until it returns `None`.
    fn each<'a>(&'a self, visit: &mut impl FnMut(Arg<'a>) -> Option<()>) -> Option<()>;

    /// Calls `read` with all of them.
    #[inline]
    fn with_slice<R>(&self, read: impl FnOnce(&[Arg<'_>]) -> R) -> R {
        #[inline(always)]
        fn gather<const N: usize, R>(args: &(impl Args + ?Sized), read: impl FnOnce(&[Arg<'_>]) -> R) -> R {
            let (mut all, mut count) = ([Arg::ABSENT; N], 0);
            args.each(&mut |arg| all.get_mut(count).map(|free| (*free, count) = (arg, count + 1)));
            read(all.get(..count).unwrap_or(&[]))
        }
        match Self::ROOM {
            0 => read(&[]),
            1..=FEW_ARGS => gather::<FEW_ARGS, R>(self, read),
            _ => gather::<32, R>(self, read),
        }
    }
}

impl Args for () {
    const ROOM: usize = 0;

    #[inline(always)]
    fn each<'a>(&'a self, _: &mut impl FnMut(Arg<'a>) -> Option<()>) -> Option<()> {
        Some(())
    }
}

impl<First: Args, Rest: Args> Args for (First, Rest) {
    const ROOM: usize = First::ROOM + Rest::ROOM;

    #[inline(always)]
    fn each<'a>(&'a self, visit: &mut impl FnMut(Arg<'a>) -> Option<()>) -> Option<()> {
        self.0.each(visit)?;
        self.1.each(visit)
    }
}

impl Args for &[Arg<'_>] {
    #[inline(always)]
    fn each<'a>(&'a self, visit: &mut impl FnMut(Arg<'a>) -> Option<()>) -> Option<()> {
        for arg in *self {
            visit(*arg)?;
        }
        Some(())
    }

    #[inline(always)]
    fn with_slice<R>(&self, read: impl FnOnce(&[Arg<'_>]) -> R) -> R {
        read(self)
    }
}

impl<const N: usize> Args for &[Arg<'_>; N] {
    #[inline(always)]
    fn each<'a>(&'a self, visit: &mut impl FnMut(Arg<'a>) -> Option<()>) -> Option<()> {
        for arg in *self {
            visit(*arg)?;
        }
        Some(())
    }

    #[inline(always)]
    fn with_slice<R>(&self, read: impl FnOnce(&[Arg<'_>]) -> R) -> R {
        read(*self)
    }
}

/// Encodes all of `args` and returns the number of words. Returns `None` if they might not fit, or if
/// one of them is unusual.
#[inline(always)]
pub(crate) fn encode<A: Args, W: Word>(args: &A, out: &[W]) -> Option<usize> {
    const WORDS_OF_A_NUMBER: usize = 2;
    // This one check lets the compiler drop that of each word.
    if A::ROOM <= FEW_ARGS && out.len() < A::ROOM * WORDS_OF_A_NUMBER {
        return None;
    }
    let mut encoder = Encoder::new(out);
    // An attribute can stand on a closure only where that is an argument.
    args.each(&mut std::convert::identity(
        #[inline(always)]
        |arg: Arg<'_>| arg.encode_hot(&mut encoder),
    ))?;
    Some(encoder.used())
}

/// Encodes `args` into `out`, cutting the longest texts first.
pub(crate) fn encode_to_fit<'o>(args: &[Arg<'_>], out: &'o mut [u64]) -> &'o mut [u64] {
    if args.is_empty() {
        return &mut [];
    }
    let length = attribute::fit(out, |encoder, limit, whole| {
        args.iter().try_for_each(|arg| arg.encode(encoder, limit).map(|()| *whole = encoder.used()))
    });
    out.get_mut(..length).unwrap_or(&mut [])
}
