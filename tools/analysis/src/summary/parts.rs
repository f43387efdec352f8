//! Dividing a row further: steps by their sessions, and the events of `tracing` by their call sites.

use std::fmt;

use steptrace_decode::{Event, EventKind};

use super::totals::Totals;

/// A row keeps the first so many parts, in the order of their labels. The others share one.
const MOST_PARTS: usize = 1000;
const OTHERS: &str = "(others)";

/// A session's name, or a file with a line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Label {
    text: Box<str>,
    line: Option<u64>,
}

impl fmt::Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)?;
        self.line.map_or(Ok(()), |line| write!(out, ":{line}"))
    }
}

fn label_of<'a>(event: &Event<'a>) -> (&'a str, Option<u64>) {
    if event.kind() == EventKind::Step {
        return (event.step().and_then(|step| step.session).unwrap_or(""), None);
    }
    // All records of `log` share a call site, and bring their own place.
    let of_record = || Some((event.field("log.file")?.as_str()?, event.field("log.line")?.as_u64()?));
    of_record().or_else(|| event.location()).map_or(("", None), |(file, line)| (file, Some(line)))
}

/// The totals of the events of a row that are [told apart](steptrace_decode::Flags::TOLD_APART).
#[derive(Clone, Debug, Default)]
pub(super) struct Parts {
    /// In order.
    labelled: Vec<(Label, Totals)>,
    others: Option<Totals>,
}

impl Parts {
    fn totals_of(&mut self, text: &str, line: Option<u64>) -> &mut Totals {
        match self.labelled.binary_search_by(|(label, _)| (&*label.text, label.line).cmp(&(text, line))) {
            Ok(at) => &mut self.labelled[at].1,
            Err(MOST_PARTS) => self.others.get_or_insert_default(),
            Err(at) => {
                if let Some((_, last)) = (self.labelled.len() == MOST_PARTS).then(|| self.labelled.pop()).flatten() {
                    self.others.get_or_insert_default().merge(&last);
                }
                self.labelled.insert(at, (Label { text: text.into(), line }, Totals::default()));
                &mut self.labelled[at].1
            }
        }
    }

    /// Returns by how many bytes they grew.
    pub(super) fn add(&mut self, event: Event<'_>) -> usize {
        let ((text, line), count) = (label_of(&event), self.labelled.len());
        let grown = self.totals_of(text, line).add_undivided(event);
        grown + (self.labelled.len() - count) * (size_of::<(Label, Totals)>() + text.len())
    }

    pub(super) fn merge(&mut self, other: &Self) {
        other.labelled.iter().for_each(|(label, totals)| self.totals_of(&label.text, label.line).merge(totals));
        other.others.iter().for_each(|totals| self.others.get_or_insert_default().merge(totals));
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Totals> {
        self.labelled.iter().map(|(_, totals)| totals).chain(&self.others)
    }
}

impl Totals {
    /// Its parts, after the events that are in none, if there are such.
    pub(super) fn divided(mut self) -> impl Iterator<Item = (Option<Label>, Self)> {
        let Parts { labelled, others } = self.parts.take().map(|parts| *parts).unwrap_or_default();
        let others = others.map(|totals| (Label { text: OTHERS.into(), line: None }, totals));
        let has_own = self.durations.count() + self.open + self.clipped + self.invalid > 0;
        let parts = labelled.into_iter().chain(others);
        has_own.then_some((None, self)).into_iter().chain(parts.map(|(label, totals)| (Some(label), totals)))
    }
}
