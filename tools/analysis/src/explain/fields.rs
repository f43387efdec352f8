//! What was different about a culprit: its fields, and its process's counters and warnings, beside their usual values.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value as Json;

use super::excess::Inquiry;
use super::graph::{LaneId, Span};
use super::model::{Compared, Message};

const MOST_MESSAGES: usize = 8;

/// The median of numbers, or else the commonest value.
pub(super) fn typical(values: &[&Json]) -> Json {
    let mut numbers: Vec<_> = values.iter().filter_map(|&value| Some((value.as_f64()?, value))).collect();
    if numbers.len() * 2 > values.len() {
        numbers.sort_by(|one, other| one.0.total_cmp(&other.0));
        return numbers[(numbers.len() - 1) / 2].1.clone();
    }
    let mut texts: Vec<_> = values.iter().map(|&value| (value.to_string(), value)).collect();
    texts.sort_by(|one, other| one.0.cmp(&other.0));
    let commonest = texts.chunk_by(|one, other| one.0 == other.0).max_by_key(|same| same.len());
    commonest.filter(|same| same.len() > 1 || values.len() == 1).map_or(Json::Null, |same| same[0].1.clone())
}

impl Compared {
    /// Whether the value is worth a mention: a number that is over twice or under half the usual one, or another text.
    pub(super) fn differs(&self) -> bool {
        match self.value.as_f64().zip(self.typical.as_f64()) {
            Some((value, typical)) => value != typical && !(0.5..=2.0).contains(&(value / typical)),
            None => !self.typical.is_null() && self.value != self.typical,
        }
    }
}

pub(super) type Values<'a> = BTreeMap<&'a str, Vec<&'a Json>>;

impl<'a> Inquiry<'a> {
    pub(super) fn values(&self, spans: impl IntoIterator<Item = (LaneId, &'a Span)>) -> Values<'a> {
        let mut values = Values::new();
        for (name, value) in spans.into_iter().flat_map(|(lane, span)| self.graph.process(lane).fields(span)) {
            values.entry(name).or_default().push(value);
        }
        values
    }

    /// A span's fields, beside those of the spans of its name in typical steps, on any rank.
    pub(super) fn fields(&self, lane: LaneId, span: &'a Span) -> BTreeMap<String, Compared> {
        let (graph, own) = (self.graph, self.graph.process(lane).fields(span));
        let lanes = graph.process_numbers().filter(|_| !own.is_empty()).flat_map(|process| graph.lanes(process));
        let is_like = |other: &&Span| {
            other.name == span.name
                && !std::ptr::eq(*other, span)
                && other.step.is_none_or(|step| self.baseline.contains_key(&step))
        };
        let usual =
            self.values(lanes.flat_map(|id| graph.lane(id).spans.iter().filter(is_like).map(move |span| (id, span))));
        let compare = |(name, value): &(std::sync::Arc<str>, Json)| {
            let typical = usual.get(&**name).map_or(Json::Null, |values| typical(values));
            (name.to_string(), Compared { value: value.clone(), typical })
        };
        own.iter().map(compare).collect()
    }

    pub(super) fn messages(&self, process: u32, during: &Range<u64>) -> Vec<Message> {
        let marks = self.graph.processes[process as usize].marks.iter();
        let mut marks: Vec<_> = marks.filter(|mark| (during.start..=during.end).contains(&mark.ns)).collect();
        marks.sort_by_key(|mark| mark.ns);
        let message = |mark: &super::graph::Mark| {
            let (name, message) = (self.graph.name(mark.name).to_owned(), mark.value.as_str().unwrap_or("").to_owned());
            Some(Message { severity: mark.severity.clone()?, name, message })
        };
        marks.into_iter().filter_map(message).take(MOST_MESSAGES).collect()
    }

    /// The last value in `during` of each counter.
    pub(super) fn counters(&self, process: u32, during: &Range<u64>) -> BTreeMap<String, Compared> {
        let marks = self.graph.processes[process as usize].marks.iter();
        let mut marks: Vec<_> = marks.filter(|mark| mark.severity.is_none()).collect();
        marks.sort_by_key(|mark| (mark.name, mark.ns));
        let compare = |all: &[&super::graph::Mark]| {
            let last = all.iter().rfind(|mark| (during.start..=during.end).contains(&mark.ns))?;
            let typical = typical(&all.iter().map(|mark| &mark.value).collect::<Vec<_>>());
            Some((self.graph.name(last.name).to_owned(), Compared { value: last.value.clone(), typical }))
        };
        marks.chunk_by(|one, other| one.name == other.name).filter_map(compare).collect()
    }
}
