//! `tracing`'s values, kept as attributes until they are written.

use std::cell::Cell;
use std::error::Error;
use std::fmt::{self, Write};
use std::panic::{self, AssertUnwindSafe};

use steptrace_format::attribute::{Attributes, Encoder, Raw};
use steptrace_format::key;
use steptrace_format::memory::cells;
use steptrace_format::text::{MAX_TEXT_BYTES, valid_prefix};
use tracing_core::field::{Field, Visit};

use super::callsite::TracingSite;
use crate::store::value::{Arg, Datum, Value};

thread_local! {
    /// These spare each span and event an allocation. A nested one finds them taken, and makes its own.
    static WORDS: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
    static TEXT: Cell<String> = const { Cell::new(String::new()) };
}

/// Lends out an empty buffer for attributes.
#[inline]
pub(super) fn with_buffer<R>(work: impl FnOnce(&mut Vec<u64>) -> R) -> R {
    let mut words = WORDS.try_with(Cell::take).unwrap_or_default();
    words.clear();
    let result = work(&mut words);
    let _ = WORDS.try_with(|spare| spare.set(words));
    result
}

/// Calls `then` with the attributes of the values that `visit` shows.
#[inline]
pub(super) fn collect(callsite: &TracingSite, visit: impl FnOnce(&mut Fields<'_>), then: impl FnOnce(&[u64])) {
    with_buffer(|words| {
        visit(&mut Fields { callsite, words });
        then(words);
    });
}

/// Whether the values under this key are names, which repeat.
fn is_name(key: u32) -> bool {
    matches!(key, key::NAME | key::OP_TYPE | key::DEVICE | key::SESSION)
}

fn push(words: &mut Vec<u64>, key: u32, value: Raw<'_>) {
    let text_bytes = if let Raw::Text(bytes) = value { bytes.len().min(MAX_TEXT_BYTES) } else { 0 };
    let start = words.len();
    words.resize(start + 2 + text_bytes / 8, 0);
    let mut encoder = Encoder::new(cells(&mut words[start..]));
    let used = encoder.raw(key, value, MAX_TEXT_BYTES).map_or(0, |()| encoder.used());
    words.truncate(start + used);
}

/// The value under a key.
pub(super) fn find(words: &[u64], key: u32) -> Option<Raw<'_>> {
    Attributes(words).find(|attribute| attribute.key == key).map(|attribute| attribute.value)
}

/// Adds `newer` to `words`, in place of the values that had the same keys.
pub(super) fn merge(words: &mut Vec<u64>, newer: &[u64]) {
    let older = std::mem::take(words);
    for kept in Attributes(&older).filter(|attribute| find(newer, attribute.key).is_none()) {
        push(words, kept.key, kept.value);
    }
    words.extend_from_slice(newer);
}

#[inline]
pub(super) fn to_value(key: u32, value: Raw<'_>) -> Value<'_> {
    Value(match value {
        Raw::Uint(value) => Datum::Uint(value),
        Raw::Int(value) => Datum::Int(value),
        Raw::Float(value) => Datum::Float(value),
        Raw::Bool(value) => Datum::Bool(value),
        Raw::Text(bytes) if is_name(key) => Datum::Interned(valid_prefix(bytes)),
        Raw::Text(bytes) => Datum::Text(std::str::from_utf8(bytes).unwrap_or("")),
        _ => Datum::Absent,
    })
}

/// Calls `then` with `words` and `more` as the recorder takes them.
#[inline]
pub(super) fn with_args<'a, R>(words: &'a [u64], more: &[Arg<'a>], then: impl FnOnce(&[Arg<'_>]) -> R) -> R {
    fn fill<'a, R, const N: usize>(args: impl Iterator<Item = Arg<'a>>, then: impl FnOnce(&[Arg<'_>]) -> R) -> R {
        let mut buffer = [Arg::ABSENT; N];
        let count = buffer.iter_mut().zip(args).map(|(place, arg)| *place = arg).count();
        then(&buffer[..count])
    }
    if words.is_empty() {
        return then(more);
    }
    let own = Attributes(words).map(|found| Arg { key: found.key, value: to_value(found.key, found.value) });
    let args = more.iter().copied().chain(own);
    match Attributes(words).count() + more.len() {
        ..=4 => fill::<R, 4>(args, then),
        5..=32 => fill::<R, 32>(args, then),
        _ => then(&args.collect::<Vec<_>>()),
    }
}

/// Turns the values that it visits into attributes.
pub(super) struct Fields<'a> {
    callsite: &'a TracingSite,
    words: &'a mut Vec<u64>,
}

impl Fields<'_> {
    /// Gives a span or an event its own name, if its field for another one was left empty.
    #[inline]
    pub(super) fn ensure_name(&mut self) {
        if let Some(name) = self.callsite.default_name.filter(|_| find(self.words, key::NAME).is_none()) {
            push(self.words, key::NAME, Raw::Text(name.as_bytes()));
        }
    }

    fn scalar(&mut self, field: &Field, value: Raw<'_>) {
        match self.callsite.key(field.index()) {
            key if is_name(key) => self.format(field, |out| write!(out, "{}", to_value(key, value))),
            key => push(self.words, key, value),
        }
    }

    fn format(&mut self, field: &Field, write: impl FnOnce(&mut Bounded<'_>) -> fmt::Result) {
        let mut text = TEXT.try_with(Cell::take).unwrap_or_default();
        text.clear();
        let mut out = Bounded { kept: &mut text, written_bytes: 0 };
        if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(|| write(&mut out)))
            && !out.has_given_up()
        {
            panic::resume_unwind(panic);
        }
        push(self.words, self.callsite.key(field.index()), Raw::Text(text.as_bytes()));
        let _ = TEXT.try_with(|spare| spare.set(text));
    }
}

/// Keeps as much of a value as can be recorded. It takes the rest too, since code that formats may
/// unwrap its writes, and fails only for a value that seems to have no end.
struct Bounded<'a> {
    kept: &'a mut String,
    written_bytes: usize,
}

impl Bounded<'_> {
    fn has_given_up(&self) -> bool {
        const ENDLESS_BYTES: usize = 16 << 20;
        self.written_bytes > ENDLESS_BYTES
    }
}

impl Write for Bounded<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = (MAX_TEXT_BYTES + 1).saturating_sub(self.kept.len());
        if room > 0 {
            self.kept.push_str(text.get(..text.ceil_char_boundary(room)).unwrap_or(""));
        }
        // One long piece costs nothing to skip, and is no sign of a loop.
        self.written_bytes = self.written_bytes.saturating_add(text.len().min(MAX_TEXT_BYTES));
        if self.has_given_up() { Err(fmt::Error) } else { Ok(()) }
    }
}

impl Visit for Fields<'_> {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.scalar(field, Raw::Uint(value));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.scalar(field, Raw::Int(value));
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        match value.try_into() {
            Ok(value) => self.record_u64(field, value),
            Err(_) => self.record_debug(field, &value),
        }
    }

    fn record_i128(&mut self, field: &Field, value: i128) {
        match value.try_into() {
            Ok(value) => self.record_i64(field, value),
            Err(_) => self.record_debug(field, &value),
        }
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.scalar(field, Raw::Float(value));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.scalar(field, Raw::Bool(value));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        push(self.words, self.callsite.key(field.index()), Raw::Text(value.as_bytes()));
    }

    fn record_error(&mut self, field: &Field, error: &(dyn Error + 'static)) {
        self.format(field, |out| {
            write!(out, "{error}")?;
            std::iter::successors(error.source(), |&cause| cause.source())
                .try_for_each(|cause| write!(out, ": {cause}"))
        });
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.format(field, |out| write!(out, "{value:?}"));
    }
}
