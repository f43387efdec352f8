//! Giving events the field of their step in the same pass that reads it.
//!
//! A step's span ends after its events, and can come in another batch. The threads share the values of the latest
//! steps, and an event whose step is not among those *waits*. That is enough while each opening of a step has the
//! field itself. If a value must come from another opening, the index has to join them, and the pass gives up.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use steptrace_decode::{Event, RowId, StepRef};

use super::cells::Cells;
use super::tokens::Token;
use crate::summary::totals::{Totals, has_more_than_times};

const PAGE: u64 = 128;
/// Half a million steps, in 16 MiB.
const MOST_PAGES: usize = 4096;

/// One opening of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Opening {
    process: usize,
    serial: u64,
    id: u64,
    /// Stands for the name of its session.
    session: u64,
}

impl Opening {
    /// `None` if the events name their step only by its id.
    #[inline]
    pub(super) fn of(process: usize, step: &StepRef<'_>) -> Option<Self> {
        let session = step.session.map_or(0, |name| FxBuildHasher.hash_one(name));
        Some(Self { process, serial: step.serial?, id: step.id, session })
    }

    fn page(&self) -> (usize, u64) {
        (self.process, self.serial / PAGE)
    }

    /// Openings that differ in this are not of one step.
    fn name(&self) -> u64 {
        self.id ^ self.session
    }
}

/// Each opening's value, and its name.
type Page = [Option<(Token, u64)>; PAGE as usize];

/// The values of the latest steps whose spans were seen.
#[derive(Default)]
pub(super) struct SeenSteps {
    pages: FxHashMap<(usize, u64), Box<Page>>,
    oldest_first: VecDeque<(usize, u64)>,
    has_forgotten: bool,
    /// For each session, whether its first step had the field.
    sessions: FxHashMap<u64, bool>,
}

impl SeenSteps {
    /// Returns false if a session has steps both with and without the field.
    pub(super) fn add(&mut self, steps: &[(Opening, Token)]) -> bool {
        for of_page in steps.chunk_by(|one, other| one.0.page() == other.0.page()) {
            let key = of_page[0].0.page();
            let page = self.pages.entry(key).or_insert_with(|| {
                self.oldest_first.push_back(key);
                Box::new([None; PAGE as usize])
            });
            of_page.iter().for_each(|(step, value)| page[(step.serial % PAGE) as usize] = Some((*value, step.name())));
        }
        for key in self.oldest_first.drain(..self.oldest_first.len().saturating_sub(MOST_PAGES)) {
            self.has_forgotten |= self.pages.remove(&key).is_some();
        }
        let kind = |(step, value): &(Opening, Token)| (step.session, *value != Token::MISSING);
        let mut kinds = steps.chunk_by(|one, other| kind(one) == kind(other)).map(|alike| kind(&alike[0]));
        kinds.all(|(session, has_it)| *self.sessions.entry(session).or_insert(has_it) == has_it)
    }

    pub(super) fn value(&self, step: &Opening) -> Option<Token> {
        Some(self.pages.get(&step.page())?[(step.serial % PAGE) as usize]?.0)
    }
}

enum Held {
    Times { ns: u64, self_ns: u64 },
    More(Box<Totals>),
}

/// One thread's events whose steps have not been seen.
#[derive(Default)]
pub(super) struct Waiting {
    events: Vec<(Opening, RowId, Held)>,
    /// How many are to be tried again next time, and how many times were let pass.
    left: usize,
    skipped: usize,
}

impl Waiting {
    /// About how much memory they take, if many have more than times.
    pub(super) fn bytes(&self) -> usize {
        self.events.len() * (size_of::<(Opening, RowId, Held)>() + size_of::<Totals>() / 2)
    }

    pub(super) fn push(&mut self, step: Opening, event: Event<'_>, self_ns: u64) {
        let held = if has_more_than_times(event.flags(), event.keys()) {
            let mut totals = Box::<Totals>::default();
            totals.add(event);
            Held::More(totals)
        } else {
            Held::Times { ns: event.end_ns() - event.start_ns(), self_ns }
        };
        self.events.push((step, event.row(), held));
    }

    /// Whether to try them again after this batch. Those that stay for long are not tried each time.
    pub(super) fn is_due(&mut self) -> bool {
        const MOST_SKIPPED: usize = 64;
        self.skipped += 1;
        !self.events.is_empty() && (self.events.len() > 2 * self.left || self.skipped > MOST_SKIPPED)
    }

    /// Adds the events for whose steps there is a value now.
    pub(super) fn release(&mut self, cells: &mut Cells, value_of: impl Fn(&Opening) -> Option<Token>) {
        let mut latest = None;
        self.events.retain(|(step, row, held)| {
            if latest.is_none_or(|(known, _)| known != *step) {
                latest = Some((*step, value_of(step).map(|value| cells.id(value))));
            }
            let Some((_, Some(value))) = latest else { return true };
            match *held {
                Held::Times { ns, self_ns } => cells.add_times(value, *row, ns, self_ns),
                Held::More(ref totals) => cells.add_totals(value, *row, totals),
            }
            false
        });
        (self.left, self.skipped) = (self.events.len(), 0);
    }

    /// Adds the rest, whose steps' spans are lost. Returns false if another opening may have a value for one of those.
    pub(super) fn finish(&mut self, cells: &mut Cells, seen: &SeenSteps) -> bool {
        self.release(cells, |step| seen.value(step));
        let lost: FxHashSet<_> = self.events.iter().map(|(step, ..)| step.name()).collect();
        self.release(cells, |_| Some(Token::MISSING));
        let mut all = seen.pages.values().flat_map(|page| page.iter().flatten());
        lost.is_empty()
            || !seen.has_forgotten && all.all(|(value, name)| *value == Token::MISSING || !lost.contains(name))
    }
}
