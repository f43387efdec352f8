//! A summary in which each name is divided by a key: a field, the thread, the rank or the time.
//!
//! A *group* is the events of one name that have one value for the key. The groups of a name add up to its row of
//! the summary, so each event is added once.

mod adder;
mod cells;
mod key;
mod open_steps;
mod ranges;
mod tokens;

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use steptrace_decode::{Context, Number, RowId, Run, Selection};

use self::adder::Grouping;
pub use self::cells::MOST_GROUPS;
pub use self::key::GroupKey;
use self::key::Kind;
pub use self::ranges::MOST_EXACT_NUMBERS;
use super::largest::{self, Weight};
use super::{NameTotals, PointCount, Summary, Totals};
use crate::{Error, Result, fields, json};

/// A summary, and its rows divided by a key.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GroupedSummary {
    /// The same as without a key.
    #[serde(flatten)]
    pub summary: Summary,
    /// The name with the most time first. Within a name, numbers rise, and texts come by their time.
    pub groups: Vec<Group<NameTotals>>,
    /// The same for points.
    pub point_groups: Vec<Group<PointCount>>,
}

/// The events of one name that have one value for the key.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Group<T> {
    /// The key and the value.
    pub by: By,
    /// The events.
    #[serde(flatten)]
    pub of: T,
}

/// A key with a value. It serializes as an object with one entry.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct By {
    /// The key, as it was written.
    pub key: Arc<str>,
    /// The value.
    pub value: GroupValue,
}

/// What the events of a group have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupValue {
    /// They have no value.
    Missing,
    /// A number.
    Number(Number),
    /// Numbers from one up to another.
    Range {
        /// The least that the range holds.
        from: Number,
        /// The least that is above it.
        below: Number,
    },
    /// A boolean.
    Bool(bool),
    /// A text, or a list as it displays.
    Text(Arc<str>),
}

impl GroupValue {
    /// Numbers come first, and the missing value last. `weight` orders texts.
    fn order(&self, weight: Weight) -> (u8, Option<Number>, Reverse<Weight>, &str) {
        match self {
            Self::Number(number) | Self::Range { from: number, .. } => (0, Some(*number), Reverse(weight), ""),
            Self::Bool(flag) => (1, Some(Number::Whole((*flag).into())), Reverse(weight), ""),
            Self::Text(text) => (2, None, Reverse(weight), text),
            Self::Missing => (3, None, Reverse(weight), ""),
        }
    }
}

impl Serialize for By {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let value = match &self.value {
            GroupValue::Missing => serde_json::Value::Null,
            GroupValue::Number(number) => json::value(number.value()),
            GroupValue::Range { from, below } => {
                serde_json::json!({"from": json::value(from.value()), "below": json::value(below.value())})
            }
            GroupValue::Bool(flag) => (*flag).into(),
            GroupValue::Text(text) => (**text).into(),
        };
        out.collect_map([(&*self.key, value)])
    }
}

/// Adds up the selected events by name and by `key`.
///
/// It takes one pass. A field of steps takes another if there are filters, or if only some of a session's steps have it.
///
/// # Errors
///
/// If no event has that field, if there are over [`MOST_GROUPS`] groups, or if the context is cancelled.
pub fn summary_by(run: &Run, selection: &Selection, key: &GroupKey, context: &Context) -> Result<GroupedSummary> {
    let (mut grouping, mut groups) = (Grouping::new(run, selection, key, context), Vec::new());
    let summary = loop {
        let rows = |_, adders: &mut [_]| {
            let cells = grouping.finish(adders).ok_or_else(|| Error::TooManyGroups(key.to_string()))?;
            groups = cells.into_groups(grouping.texts());
            Ok(largest::among(cells::rows(run, &groups)))
        };
        let (summary, _) = super::summarize(run, selection, context, None, || grouping.adder(), rows)?;
        if !grouping.must_retry()? {
            break summary;
        }
    };
    if let (Kind::Field(name), true) = (&key.kind, groups.iter().all(|(_, value, _)| *value == GroupValue::Missing)) {
        fields::check_field(run, name, context)?;
    }
    let mut grouped = GroupedSummary { summary, groups: Vec::new(), point_groups: Vec::new() };
    grouped.list(run, key, groups);
    Ok(grouped)
}

impl GroupedSummary {
    fn list(&mut self, run: &Run, key: &GroupKey, undivided: Vec<(RowId, GroupValue, Totals)>) {
        let (mut groups, mut of_names) = (Vec::new(), FxHashMap::<_, Weight>::default());
        for (row, value, totals) in undivided {
            for (label, totals) in totals.divided() {
                let weight = largest::weight(&totals);
                largest::add_weight(of_names.entry((row, label.clone())).or_default(), weight);
                groups.push(((row, label), value.clone(), weight, Box::<Totals>::new(totals)));
            }
        }
        let mut names: Vec<_> = of_names.into_iter().collect();
        names.sort_unstable_by_key(|((row, label), weight)| (Reverse(*weight), run.row(*row), label.clone()));
        let places: FxHashMap<_, _> = names.into_iter().map(|(name, _)| name).zip(0usize..).collect();
        groups.sort_unstable_by(|(one, one_value, one_weight, _), (other, other_value, other_weight, _)| {
            (places[one], one_value.order(*one_weight)).cmp(&(places[other], other_value.order(*other_weight)))
        });
        let key = Arc::<str>::from(key.to_string());
        for ((row, label), value, _, totals) in groups {
            let (row, by) = (run.row(row).clone(), By { key: Arc::clone(&key), value });
            match row.is_point {
                true => self.point_groups.push(Group { by, of: PointCount::new(row, label, *totals) }),
                false => self.groups.push(Group { by, of: NameTotals::new(row, label, *totals) }),
            }
        }
    }
}
