//! What the JSON of all results has in common.
//!
//! Many readers hold numbers as doubles, which round those over 2^53. So ids and Unix times are strings, by
//! `#[serde(serialize_with = "json::text")]` and its like.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde::{Serialize, Serializer};
use steptrace_decode::{EventCounts, Report, Value};

/// Serializes a value as it displays.
pub fn text<S: Serializer>(value: &impl Display, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(value)
}

/// Does as [`text`], with `null` for `None`.
pub fn optional_text<S: Serializer>(value: &Option<impl Display>, out: S) -> Result<S::Ok, S::Error> {
    value.as_ref().map(ToString::to_string).serialize(out)
}

/// Serializes the id of a recording, as 16 hexadecimal digits.
pub fn hex<S: Serializer>(id: &u64, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{id:016x}"))
}

/// Does as [`hex`], with `null` for `None`.
pub fn optional_hex<S: Serializer>(id: &Option<u64>, out: S) -> Result<S::Ok, S::Error> {
    id.map(|id| format!("{id:016x}")).serialize(out)
}

/// The value of a field. Numbers that a reader would round or refuse become strings.
pub fn value(field: Value<'_>) -> serde_json::Value {
    const LARGEST_EXACT: u64 = 1 << 53;
    match field {
        Value::Uint(number) if number <= LARGEST_EXACT => number.into(),
        Value::Int(number) if number.unsigned_abs() <= LARGEST_EXACT => number.into(),
        Value::Float(number) if number.is_finite() => number.into(),
        Value::Bool(flag) => flag.into(),
        Value::Ints(items) => items.iter().map(|&item| value(Value::Int(item))).collect(),
        Value::Uints(items) => items.iter().map(|&item| value(Value::Uint(item))).collect(),
        other => other.to_string().into(),
    }
}

/// Serializes the loss equation.
pub fn events<S: Serializer>(events: &EventCounts, out: S) -> Result<S::Ok, S::Error> {
    let &EventCounts { written, decoded, overwritten, dropped, .. } = events;
    out.collect_map([("written", written), ("decoded", decoded), ("overwritten", overwritten), ("dropped", dropped)])
}

/// How much of the run a result rests on. Each result has these keys, by `#[serde(flatten)]`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Completeness {
    /// The events that were written, decoded and lost.
    #[serde(serialize_with = "events")]
    pub events: EventCounts,
    /// The processes' rules for `STEPTRACE_SAMPLE`. With none, all steps were recorded.
    pub sampling: BTreeSet<String>,
    /// In how many places the recordings are damaged.
    pub damaged: u64,
}

impl From<&Report> for Completeness {
    fn from(report: &Report) -> Self {
        let sampling = report.processes.iter().filter_map(|process| process.sampling.clone()).collect();
        Self { events: report.events, sampling, damaged: report.damaged }
    }
}
