//! Putting numbers in ranges, when they have too many values.
//!
//! A range is the floats that agree in all but their last bits, so its width grows with its numbers: 16 to 23, 24 to
//! 31, 32 to 47. Each range lies within one of a coarser scale. So threads can each go as coarse as they must, and
//! the sum of their groups is the same as if one had seen all.

use steptrace_decode::Number;

use super::GroupValue;
use super::tokens::{Token, tag};

/// Up to so many numbers have a group each. More go in ranges.
pub const MOST_EXACT_NUMBERS: usize = 64;
const MOST_RANGES: usize = 32;
/// The bits that a float can lack of a 64-bit integer.
const ROUNDED_BITS: u32 = u64::BITS - f64::MANTISSA_DIGITS;
/// A range of this scale spans a factor of 2^64, so all floats take about [`MOST_RANGES`] of each sign.
const COARSEST: u32 = f64::MANTISSA_DIGITS + 5;
const SIGN: u64 = 1 << 63;

/// How numbers are grouped.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Scale {
    /// How many bits of a float make no difference. With 0, numbers are exact.
    ignored_bits: u32,
    /// Whether a number that is not whole was put in a range.
    has_fractions: bool,
}

impl Scale {
    pub(super) fn is_as_fine_as(self, other: Self) -> bool {
        self.ignored_bits == other.ignored_bits
    }

    /// The coarser of the two.
    pub(super) fn join(self, other: Self) -> Self {
        let has_fractions = self.has_fractions || other.has_fractions;
        Self { ignored_bits: self.ignored_bits.max(other.ignored_bits), has_fractions }
    }

    /// The next scale, if this one has too many groups of numbers.
    pub(super) fn coarser(self, groups: usize) -> Option<Self> {
        let most = if self.ignored_bits == 0 { MOST_EXACT_NUMBERS } else { MOST_RANGES };
        let ignored_bits = self.ignored_bits.max(ROUNDED_BITS) + 1;
        (groups > most && ignored_bits <= COARSEST).then_some(Self { ignored_bits, ..self })
    }

    /// The token of the group that a value is in. Zero is in no range.
    #[inline(always)]
    pub(super) fn group_of(&mut self, token: Token) -> Token {
        if self.ignored_bits == 0 || token.tag > tag::RANGE || token == Token::unsigned(0) {
            return token;
        }
        // A conversion must round down, as the ranges do.
        let kept = |magnitude: u64| if magnitude >> f64::MANTISSA_DIGITS == 0 { !0 } else { !0 << ROUNDED_BITS };
        let bits = match token.tag {
            tag::UNSIGNED => ((token.bits & kept(token.bits)) as f64).to_bits(),
            tag::NEGATIVE => ((token.bits & kept(token.bits.wrapping_neg())) as i64 as f64).to_bits(),
            _ => token.bits,
        };
        self.has_fractions |= token.tag == tag::FLOAT;
        // The floor of a negative number is further from zero. The lowest range takes all that is left.
        let mask = (1 << self.ignored_bits) - 1;
        let floor = if bits & SIGN == 0 { bits & !mask } else { bits.saturating_add(mask) & !mask };
        Token { tag: tag::RANGE, bits: floor }
    }

    /// The numbers that the token of a range stands for.
    pub(super) fn range(self, Token { bits, .. }: Token) -> GroupValue {
        let width = 1 << self.ignored_bits;
        let next = if bits & SIGN == 0 { bits + width } else { bits - width };
        let from = if bits | (width - 1) == u64::MAX { f64::NEG_INFINITY } else { f64::from_bits(bits) };
        let below =
            if bits & SIGN == 0 && next >= f64::INFINITY.to_bits() { f64::INFINITY } else { f64::from_bits(next) };
        let [from, below] = [from, below].map(|end| if self.has_fractions { end } else { end.ceil() });
        match [from, below].map(Number::from) {
            [from, below] if !self.has_fractions && below.as_f64() - from.as_f64() == 1.0 => GroupValue::Number(from),
            [from, below] => GroupValue::Range { from, below },
        }
    }
}

#[cfg(test)]
mod tests {
    use steptrace_decode::Value;
    use steptrace_format::layout::mix;

    use super::*;

    #[test]
    fn a_number_is_within_its_range_and_that_within_the_coarser_one() {
        let numbers = (0..2000).flat_map(|seed| {
            let bits = mix(seed, 0) >> (seed % 64);
            [Value::Uint(bits.max(1)), Value::Int(!(bits >> 1) as i64), Value::Float(bits as i64 as f64 / 7e9 + 1e-9)]
        });
        for value in numbers.chain([Value::Uint((1 << 60) - 1), Value::Int(i64::MIN), Value::Float(-1e-300)]) {
            let (exact, number) = (Token::of(value, |_| unreachable!()), Number::of(value).unwrap());
            let (mut scale, mut finer) = (Scale::default(), exact);
            while let Some(coarser) = scale.coarser(usize::MAX) {
                scale = coarser;
                finer = scale.group_of(finer);
                assert_eq!(scale.group_of(exact), finer, "{value:?}");
                match scale.range(finer) {
                    GroupValue::Range { from, below } => assert!((from..below).contains(&number), "{value:?}"),
                    other => assert_eq!(other, GroupValue::Number(number)),
                }
            }
        }
    }
}
