//! Conditions on fields, such as `batch_size>=8`.

mod parse;

use std::cmp::Ordering;

use steptrace_format::syntax::glob_matches;

use crate::number::Number;
use crate::value::Value;

/// A test of a [`Field`](crate::Field). An event that lacks the field, and whose step does too, never meets it.
///
/// ```
/// use steptrace_decode::{Condition, Value};
///
/// let conditions = Condition::parse("batch_size >= 8 and tenant = 'eu-*'")?;
/// assert!(conditions[0].holds_for(Value::Float(8.0)));
/// assert!(conditions[1].holds_for(Value::Text("eu-west")));
/// # Ok::<(), steptrace_format::syntax::Expected>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    field: String,
    comparison: Comparison,
    /// What the field is compared with, as it was written.
    operand: String,
    number: Option<Number>,
    /// What that number becomes when it is recorded as an `f32`, if that prints the same.
    widened: Option<Number>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    fn is_of_order(self) -> bool {
        !matches!(self, Self::Equal | Self::Unequal)
    }

    fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::Unequal => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
        }
    }
}

impl Condition {
    /// The name of the field that it tests.
    pub fn field(&self) -> &str {
        &self.field
    }

    /// What the field is compared with.
    pub fn operand(&self) -> &str {
        &self.operand
    }

    /// Whether a field with this value meets it.
    pub fn holds_for(&self, value: Value<'_>) -> bool {
        self.judge(value) == Some(true)
    }

    /// `None` if the two cannot be compared, as a number and a word cannot.
    pub fn judge(&self, value: Value<'_>) -> Option<bool> {
        match value {
            Value::Text(text) => self.judge_text(text),
            Value::Bool(flag) => {
                let word = ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(&self.operand));
                let wanted = word.map(|at| Number::Whole(at as i128)).or(self.number)?;
                Some(self.comparison.accepts(Number::Whole(flag.into()).cmp(&wanted)))
            }
            Value::Ints(_) | Value::Uints(_) => {
                let items = |list: &str| list.replace([' ', '[', ']', '(', ')'], "").replace('x', ",");
                self.judge_match(glob_matches(&items(&self.operand), &items(&value.to_string())))
            }
            _ if self.number.is_some() => self.judge_number(Number::of(value)?),
            _ if self.operand.contains(['*', '?']) => self.judge_match(glob_matches(&self.operand, &value.to_string())),
            _ => None,
        }
    }

    fn judge_text(&self, text: &str) -> Option<bool> {
        match (self.comparison.is_of_order(), self.number) {
            (false, _) => self.judge_match(text == self.operand || glob_matches(&self.operand, text)),
            // `tracing` gives `?count` and `%count` as text.
            (true, Some(_)) => self.judge_number(parse::plain_number(text)?),
            (true, None) => Some(self.comparison.accepts(text.cmp(&self.operand))),
        }
    }

    fn judge_match(&self, matches: bool) -> Option<bool> {
        (!self.comparison.is_of_order()).then_some(matches == (self.comparison == Comparison::Equal))
    }

    fn judge_number(&self, found: Number) -> Option<bool> {
        let wanted = self.number?;
        let is_nan = |number| matches!(number, Number::Float(float) if float.is_nan());
        let ordering = if Some(found) == self.widened { Ordering::Equal } else { found.cmp(&wanted) };
        let is_unordered = self.comparison.is_of_order() && (is_nan(found) || is_nan(wanted));
        Some(!is_unordered && self.comparison.accepts(ordering))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(text: &str, value: Value<'_>) -> bool {
        Condition::parse(text).unwrap().iter().all(|condition| condition.holds_for(value))
    }

    #[test]
    fn values_compare_by_what_they_are() {
        use Value::{Bool, Float, Int, Text, Uint, Uints};
        let cases = [
            ("x=8", Float(8.0), true),
            ("x=8.0", Uint(8), true),
            ("x<8.5", Uint(8), true),
            ("x>-1", Uint(u64::MAX), true),
            ("x<-1", Int(-2), true),
            ("x=9007199254740993", Uint(1 << 53), false),
            ("x=0xff", Uint(255), true),
            ("x>=1e3", Uint(1000), true),
            ("x=1_000", Uint(1000), true),
            ("x=1.5 MiB", Uint(3 << 19), true),
            ("wait_ns=5ms", Uint(5_000_000), true),
            ("wait_ms=0.25s", Float(250.0), true),
            ("x=0.7", Float(0.7f32.into()), true),
            ("x<0.7", Float(0.7f32.into()), false),
            ("x=0.50000001", Float(0.5), false),
            ("x=NaN", Float(f64::NAN), true),
            ("x>1", Float(f64::NAN), false),
            ("x!=1", Float(f64::NAN), true),
            ("x=12*", Uint(123), true),
            ("x!=eight", Uint(7), false),
            ("x=True", Bool(true), true),
            ("x=0", Bool(false), true),
            ("x!=eu-*", Text("us-east"), true),
            ("x=1.10", Text("1.1"), false),
            ("x>9", Text("10"), true),
            ("x>b", Text("c"), true),
            (r"x=C:\data", Text(r"C:\data"), true),
            ("x=''", Text(""), true),
            ("x=[2, 3]", Uints(&[2, 3]), true),
            ("x=2x*", Uints(&[2, 3]), true),
            ("x=2", Uints(&[2, 3]), false),
        ];
        for (text, value, expected) in cases {
            assert_eq!(holds(text, value), expected, "{text} for {value:?}");
        }
    }
}
