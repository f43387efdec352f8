//! Values as two words each, which are quick to compare and to hash.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::FxHashMap;
use steptrace_decode::{Number, Value};

use super::{GroupValue, MOST_GROUPS};

const MOST_TEXT_BYTES: usize = 16 << 20;

/// Stands for a value. Equal values have equal tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Token {
    pub(super) tag: u64,
    pub(super) bits: u64,
}

impl Hash for Token {
    /// The floats of ranges differ only in their top bits, which a quick hash would not spread.
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.bits ^ self.bits >> 40 ^ self.tag);
    }
}

/// What the bits of a token are. Those up to `RANGE` are finite numbers.
pub(super) mod tag {
    pub(in super::super) const UNSIGNED: u64 = 0;
    pub(in super::super) const NEGATIVE: u64 = 1;
    pub(in super::super) const FLOAT: u64 = 2;
    /// The float at which a range begins.
    pub(in super::super) const RANGE: u64 = 3;
    pub(super) const NOT_FINITE: u64 = 4;
    pub(super) const BOOL: u64 = 5;
    /// A place among the [`Texts`](super::Texts).
    pub(super) const TEXT: u64 = 6;
    pub(super) const MISSING: u64 = 7;
}

impl Token {
    pub(super) const MISSING: Self = Self { tag: tag::MISSING, bits: 0 };

    #[inline(always)]
    pub(super) fn unsigned(bits: u64) -> Self {
        Self { tag: tag::UNSIGNED, bits }
    }

    fn of_number(number: Number) -> Self {
        match number.value() {
            Value::Uint(bits) => Self::unsigned(bits),
            Value::Int(negative) => Self { tag: tag::NEGATIVE, bits: negative as u64 },
            _ if number.as_f64().is_finite() => Self { tag: tag::FLOAT, bits: number.as_f64().to_bits() },
            _ => Self { tag: tag::NOT_FINITE, bits: number.as_f64().to_bits() },
        }
    }

    /// `of_text` gives the token of a text.
    #[inline(always)]
    pub(super) fn of(value: Value<'_>, of_text: impl FnOnce(&str) -> Self) -> Self {
        match value {
            Value::Uint(bits) => Self::unsigned(bits),
            Value::Bool(flag) => Self { tag: tag::BOOL, bits: flag.into() },
            Value::Text(text) => of_text(text),
            _ => Number::of(value).map_or_else(|| of_text(&value.to_string()), Self::of_number),
        }
    }

    /// For a range, the number at which it begins.
    pub(super) fn value(self, texts: &Texts) -> GroupValue {
        match self.tag {
            tag::UNSIGNED => GroupValue::Number(Number::Whole(self.bits.into())),
            tag::NEGATIVE => GroupValue::Number(Number::Whole((self.bits as i64).into())),
            tag::BOOL => GroupValue::Bool(self.bits != 0),
            tag::TEXT => GroupValue::Text(Arc::clone(&texts.read().in_order[self.bits as usize])),
            tag::MISSING => GroupValue::Missing,
            _ => GroupValue::Number(f64::from_bits(self.bits).into()),
        }
    }
}

#[derive(Default)]
struct Known {
    places: FxHashMap<Arc<str>, u64>,
    in_order: Vec<Arc<str>>,
    bytes: usize,
    is_overfull: bool,
}

/// The texts that tokens stand for. All threads share them.
#[derive(Default)]
pub(super) struct Texts(RwLock<Known>);

impl Texts {
    fn read(&self) -> impl std::ops::Deref<Target = Known> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether some text found no room, and was taken for missing.
    pub(super) fn is_overfull(&self) -> bool {
        self.read().is_overfull
    }

    pub(super) fn token(&self, text: &str) -> Token {
        let place = self.read().places.get(text).copied();
        place.or_else(|| self.add(text)).map_or(Token::MISSING, |bits| Token { tag: tag::TEXT, bits })
    }

    #[cold]
    fn add(&self, text: &str) -> Option<u64> {
        let known = &mut *self.0.write().unwrap_or_else(PoisonError::into_inner);
        if !known.places.contains_key(text) {
            known.is_overfull |= known.in_order.len() == MOST_GROUPS || known.bytes + text.len() > MOST_TEXT_BYTES;
            if known.is_overfull {
                return None;
            }
            let text = Arc::<str>::from(text);
            known.bytes += text.len();
            known.places.insert(Arc::clone(&text), known.in_order.len() as u64);
            known.in_order.push(text);
        }
        known.places.get(text).copied()
    }
}

/// The texts that one thread has used lately, which saves it the lock.
#[derive(Default)]
pub(super) struct RecentTexts(FxHashMap<Box<str>, Token>);

impl RecentTexts {
    const MOST: usize = 1024;

    #[inline]
    pub(super) fn token(&mut self, texts: &Texts, text: &str) -> Token {
        self.0.get(text).copied().unwrap_or_else(|| {
            if self.0.len() == Self::MOST {
                self.0.clear();
            }
            *self.0.entry(text.into()).or_insert(texts.token(text))
        })
    }
}
