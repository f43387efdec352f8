//! What points hold besides their number: a counter's values, and the message of an event of `tracing`.

use serde::{Serialize, Serializer};
use steptrace_decode::{Event, Flags, Number, Point, Row};

use super::parts::Label;
use super::row_keys;
use super::totals::Totals;
use crate::json;

/// The points of one name. For the events of `tracing`, those of one call site.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PointCount {
    /// The name, with its kind and category.
    #[serde(flatten, serialize_with = "row_keys")]
    pub row: Row,
    /// How many they are.
    pub count: u64,
    /// The least of a counter's finite values.
    #[serde(serialize_with = "number")]
    pub min: Option<Number>,
    /// The greatest of those.
    #[serde(serialize_with = "number")]
    pub max: Option<Number>,
    /// Their mean, in which each counts the same, however long it held.
    pub mean: Option<f64>,
    /// Its latest value, in any process.
    #[serde(serialize_with = "number")]
    pub last: Option<Number>,
    /// How many of its values are NaN or infinite.
    pub not_finite: u64,
    /// The file and line of an event of `tracing`.
    pub location: Option<String>,
    /// The level of the first one there, such as `WARN`.
    pub severity: Option<String>,
    /// Its message.
    pub message: Option<String>,
}

fn number<S: Serializer>(number: &Option<Number>, out: S) -> Result<S::Ok, S::Error> {
    number.map(|number| json::value(number.value())).serialize(out)
}

impl PointCount {
    pub(super) fn new(row: Row, label: Option<Label>, totals: Totals) -> Self {
        let Contents { extremes, sum, not_finite, last, first_log } =
            totals.contents.map(|all| *all).unwrap_or_default();
        let (severity, message) = first_log.map_or((None, None), |(_, [severity, message])| (severity, message));
        Self {
            row,
            count: totals.durations.count(),
            min: extremes.map(|(min, _)| min),
            max: extremes.map(|(_, max)| max),
            mean: extremes.map(|(min, max)| sum.mean().clamp(min.as_f64(), max.as_f64())),
            last: last.map(|(_, value)| value),
            not_finite,
            location: label.map(|label| label.to_string()).filter(|location| !location.is_empty()),
            severity,
            message,
        }
    }
}

/// Puts points in order of time, and those of one time as they were recorded.
type Moment = (u64, [usize; 3]);

fn moment(event: &Event<'_>) -> Moment {
    (event.start_ns(), [event.process().index(), event.batch_number(), event.index()])
}

/// What some points hold.
#[derive(Clone, Debug, Default)]
pub(super) struct Contents {
    extremes: Option<(Number, Number)>,
    sum: ExactSum,
    not_finite: u64,
    last: Option<(Moment, Number)>,
    /// A severity and a message.
    first_log: Option<(Moment, [Option<String>; 2])>,
}

impl Contents {
    /// Makes them only for a point that holds something. Returns by how many bytes they grew.
    pub(super) fn add(contents: &mut Option<Box<Self>>, point: &Point<'_>) -> usize {
        let (was_there, at) = (contents.is_some(), moment(point));
        if let Some(value) = point.value().and_then(|value| Number::of(value).or(value.as_f64().map(Number::from))) {
            let all = contents.get_or_insert_default();
            all.last = all.last.max(Some((at, value)));
            if value.as_f64().is_finite() {
                all.widen((value, value));
                all.sum.add(value.as_f64());
            } else {
                all.not_finite += 1;
            }
        } else if point.flags().contains(Flags::TOLD_APART) {
            let first = &mut contents.get_or_insert_default().first_log;
            if first.as_ref().is_none_or(|(known, _)| at < *known) {
                *first = Some((at, ["severity", "message"].map(|name| Some(point.field(name)?.to_string()))));
            }
        }
        usize::from(contents.is_some() && !was_there) * 2 * size_of::<Self>()
    }

    fn widen(&mut self, (min, max): (Number, Number)) {
        self.extremes = Some(self.extremes.map_or((min, max), |known| (known.0.min(min), known.1.max(max))));
    }

    pub(super) fn merge(&mut self, other: &Self) {
        other.extremes.into_iter().for_each(|extremes| self.widen(extremes));
        self.sum.merge(&other.sum);
        (self.not_finite, self.last) = (self.not_finite + other.not_finite, self.last.max(other.last));
        self.first_log = self.first_log.take().into_iter().chain(other.first_log.clone()).min();
    }
}

/// A sum of floats that does not depend on their order, and so not on which thread read which.
#[derive(Clone, Debug, Default)]
struct ExactSum {
    /// Integers, each with the power of two that it counts in. Those are multiples of [`Self::STRIDE`], in order.
    terms: Vec<(u32, i128)>,
    count: u64,
}

impl ExactSum {
    /// It leaves room in a term for 2^42 floats.
    const STRIDE: u32 = 32;
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;

    fn add(&mut self, finite: f64) {
        let (bits, one) = (finite.abs().to_bits(), 1 << Self::FRACTION_BITS);
        // It is `digits` times two to the power of `exponent` less 1,074.
        let exponent = ((bits >> Self::FRACTION_BITS) as u32).saturating_sub(1);
        let digits = i128::from(if bits < one { bits } else { bits % one + one }) << (exponent % Self::STRIDE);
        self.add_term(exponent - exponent % Self::STRIDE, if finite < 0.0 { -digits } else { digits });
        self.count += 1;
    }

    fn add_term(&mut self, exponent: u32, digits: i128) {
        match self.terms.binary_search_by_key(&exponent, |term| term.0) {
            Ok(at) => self.terms[at].1 += digits,
            Err(at) => self.terms.insert(at, (exponent, digits)),
        }
    }

    fn merge(&mut self, other: &Self) {
        other.terms.iter().for_each(|&(exponent, digits)| self.add_term(exponent, digits));
        self.count += other.count;
    }

    fn mean(&self) -> f64 {
        // In two halves, since the whole power can be too small for a float.
        let half = |exponent: u32| 2f64.powi(exponent as i32 / 2 - 537);
        let count = self.count as f64;
        let sum = |divisor: f64| -> f64 {
            self.terms.iter().map(|&(exponent, digits)| digits as f64 / divisor * half(exponent) * half(exponent)).sum()
        };
        Some(sum(1.0) / count).filter(|mean| mean.is_finite()).unwrap_or_else(|| sum(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mean(values: &[f64]) -> f64 {
        let mut sum = ExactSum::default();
        values.iter().for_each(|&value| sum.add(value));
        sum.mean()
    }

    #[test]
    fn a_mean_loses_nothing_to_the_order_of_its_values() {
        assert_eq!([mean(&[1e100, 3.0, -1e100]), mean(&[1e100, -1e100, 3.0])], [1.0; 2]);
        assert_eq!([mean(&[0.0, 1.0, 2.0, 4.0]), mean(&[5e-324]), mean(&[f64::MAX; 2])], [1.75, 5e-324, f64::MAX]);
    }
}
