//! Adding up spans.

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use steptrace_decode::{Batch, Event, Flags, Keys, Row, RowId, Run, Status, key};

use super::parts::Parts;
use super::points::Contents;
use crate::distribution::Distribution;

/// Some spans, added up.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// Of the spans whose durations are known.
    pub durations: Distribution,
    /// The self time of those.
    pub self_ns: u64,
    /// How many had not ended.
    pub open: u64,
    /// How many lost their begin or their end.
    pub clipped: u64,
    /// How many failed or panicked.
    pub failed: u64,
    /// How many were cancelled.
    pub cancelled: u64,
    /// How many were given a negative size or time, or an end before their start.
    pub invalid: u64,
    /// The sizes of those that have one and ended well.
    pub bytes: Option<u64>,
    /// How long those took.
    sized_ns: u64,
    /// From being scheduled to starting, for those that were scheduled.
    pub waits: Distribution,
    /// The time in polls, of the futures that have ended.
    pub busy_ns: Option<u64>,
    /// How many are a poll of a `tracing` span other than its first. The rest count those spans.
    pub later_polls: u64,
    pub(super) contents: Option<Box<Contents>>,
    /// The events that are told apart. They are in none of the above.
    pub(super) parts: Option<Box<Parts>>,
}

/// Whether an event can have more to add than its duration and its self time.
#[inline(always)]
pub(super) fn has_more_than_times(flags: Flags, keys: Keys) -> bool {
    use key::{BUSY, BYTES, CANCELLED, FAILED, PANICKED, POLL, SCHEDULED, VALUE};
    const KEYS: Keys = Keys::of(&[FAILED, PANICKED, CANCELLED, SCHEDULED, BYTES, BUSY, POLL, VALUE]);
    flags.intersects(Flags::INCOMPLETE | Flags::INVALID | Flags::TOLD_APART) || keys.intersects(KEYS)
}

impl Totals {
    /// [`Self::bytes`] over the total time of the same spans.
    pub fn bytes_per_second(&self) -> Option<u64> {
        Some((self.bytes.filter(|_| self.sized_ns > 0)? as f64 * 1e9 / self.sized_ns as f64).round() as u64)
    }

    /// Adds other spans.
    pub fn merge(&mut self, other: &Self) {
        self.durations.merge(&other.durations);
        self.waits.merge(&other.waits);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        self.open += other.open;
        self.clipped += other.clipped;
        self.failed += other.failed;
        self.cancelled += other.cancelled;
        self.invalid += other.invalid;
        self.add_size(other.bytes, other.sized_ns);
        self.add_busy(other.busy_ns);
        self.later_polls += other.later_polls;
        other.contents.iter().for_each(|contents| self.contents.get_or_insert_default().merge(contents));
        other.parts.iter().for_each(|parts| self.parts.get_or_insert_default().merge(parts));
    }

    /// About how much memory it has allocated.
    pub(super) fn heap_bytes(&self) -> usize {
        let parts = self.parts.iter().flat_map(|parts| parts.iter());
        self.durations.bytes()
            + self.waits.bytes()
            + parts.map(|part| size_of::<Self>() + part.heap_bytes()).sum::<usize>()
    }

    fn add_busy(&mut self, ns: Option<u64>) {
        self.busy_ns = ns.map(|ns| self.busy_ns.unwrap_or(0).saturating_add(ns)).or(self.busy_ns);
    }

    fn add_size(&mut self, bytes: Option<u64>, ns: u64) {
        if let Some(bytes) = bytes {
            self.bytes = Some(self.bytes.unwrap_or(0).saturating_add(bytes));
            self.sized_ns = self.sized_ns.saturating_add(ns);
        }
    }

    /// Adds a span, or a point as one that takes no time. Returns by how many bytes the totals grew.
    #[inline(never)]
    pub(super) fn add(&mut self, event: Event<'_>) -> usize {
        match event.flags().contains(Flags::TOLD_APART) {
            true => self.parts.get_or_insert_default().add(event),
            false => self.add_undivided(event),
        }
    }

    pub(super) fn add_undivided(&mut self, event: Event<'_>) -> usize {
        let Some(span) = event.as_span() else {
            return self.durations.add(0)
                + event.as_point().map_or(0, |point| Contents::add(&mut self.contents, &point));
        };
        let (has_failed, is_cancelled) = (span.failure().is_some(), span.is_cancelled());
        self.open += u64::from(span.status() == Status::Open);
        self.clipped += u64::from(matches!(span.status(), Status::StartClipped | Status::EndClipped));
        self.failed += u64::from(has_failed);
        self.cancelled += u64::from(is_cancelled);
        self.invalid += u64::from(span.is_invalid());
        let mut grown =
            span.scheduled_ns().map_or(0, |ready_ns| self.waits.add(span.start_ns().saturating_sub(ready_ns)));
        if let Some(ns) = known_duration_ns(&event) {
            grown += self.durations.add(ns);
            self.self_ns = self.self_ns.saturating_add(span.self_ns());
            self.add_busy(span.busy_ns());
            self.later_polls += u64::from(span.keys().contains(key::POLL));
            self.add_size(span.bytes().filter(|_| !has_failed && !is_cancelled), ns);
        }
        grown
    }
}

pub(super) fn known_duration_ns(event: &Event<'_>) -> Option<u64> {
    let ns = event.end_ns() - event.start_ns();
    let is_refused = ns == 0 && event.is_invalid() && event.as_span().is_some();
    (!event.flags().intersects(Flags::INCOMPLETE) && !is_refused).then_some(ns)
}

impl Serialize for Totals {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            #[serde(flatten)]
            durations: &'a Distribution,
            self_ns: u64,
            open: u64,
            clipped: u64,
            failed: u64,
            cancelled: u64,
            invalid: u64,
            bytes: Option<u64>,
            bytes_per_second: Option<u64>,
            wait: Option<&'a Distribution>,
            busy_ns: Option<u64>,
            later_polls: u64,
        }
        let Self {
            ref durations, self_ns, open, clipped, failed, cancelled, invalid, bytes, busy_ns, later_polls, ..
        } = *self;
        let (bytes_per_second, wait) = (self.bytes_per_second(), Some(&self.waits).filter(|waits| waits.count() > 0));
        Json {
            durations,
            self_ns,
            open,
            clipped,
            failed,
            cancelled,
            invalid,
            bytes,
            bytes_per_second,
            wait,
            busy_ns,
            later_polls,
        }
        .serialize(out)
    }
}

/// All that most events add to their rows, in one cache line.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Times {
    durations: Distribution,
    self_ns: u64,
}

impl Times {
    /// Returns by how many bytes they grew.
    #[inline(always)]
    pub(super) fn add(&mut self, ns: u64, self_ns: u64) -> usize {
        self.self_ns = self.self_ns.saturating_add(self_ns);
        self.durations.add(ns)
    }
}

impl From<Times> for Totals {
    fn from(Times { durations, self_ns }: Times) -> Self {
        Self { durations, self_ns, ..Self::default() }
    }
}

/// The totals of every row, for as long as they fit.
#[derive(Default)]
pub(super) struct TotalsByRow {
    /// Of the events that have nothing else to add.
    times: Vec<Times>,
    others: FxHashMap<RowId, Totals>,
    /// `None` once they have not fitted.
    bytes_left: Option<usize>,
}

impl TotalsByRow {
    pub(super) fn new(most_bytes: usize) -> Self {
        Self { bytes_left: Some(most_bytes), ..Self::default() }
    }

    pub(super) fn add(&mut self, batch: &Batch<'_>) {
        let mut at = 0;
        while let Some(bytes_left) = self.bytes_left.filter(|_| at < batch.len()) {
            let grown;
            (at, grown) = add_times(&mut self.times, batch, at)
                .unwrap_or_else(|other| (other + 1, self.add_other(batch.event(other))));
            self.bytes_left = bytes_left.checked_sub(grown);
        }
        if self.bytes_left.is_none() {
            *self = Self::default();
        }
    }

    /// Returns by how many bytes the totals grew.
    fn add_other(&mut self, event: Event<'_>) -> usize {
        let rows = self.others.len();
        let grown = self.others.entry(event.row()).or_default().add(event);
        // A hash table is up to half empty.
        grown + (self.others.len() - rows) * 2 * size_of::<Totals>()
    }

    /// The rows that have events. Returns `None` if some names have no totals of their own.
    pub(super) fn merge(run: &Run, parts: impl Iterator<Item = Self>) -> Option<Vec<(Row, Totals)>> {
        let mut all = FxHashMap::<RowId, Totals>::default();
        for Self { times, others, bytes_left } in parts {
            bytes_left?;
            let used = run.rows().zip(times).filter(|(_, times)| times.durations.max_ns().is_some());
            let timed = used.map(|((id, _), times)| (id, Totals::from(times)));
            for (id, totals) in timed.chain(others) {
                all.entry(id).and_modify(|sum| sum.merge(&totals)).or_insert(totals);
            }
        }
        all.into_iter().map(|(id, totals)| run.row(id).name.is_some().then(|| (run.row(id).clone(), totals))).collect()
    }
}

/// Adds the events from `first` on, until memory grows. Returns where to go on, and by how many bytes it grew;
/// or else the index of an event that has more than times.
#[inline(never)]
fn add_times(all: &mut Vec<Times>, batch: &Batch<'_>, first: usize) -> Result<(usize, usize), usize> {
    let (rows, flags, keys) = (batch.rows(), batch.flags(), batch.keys());
    let (start_ns, end_ns, self_ns, known) = (batch.start_ns(), batch.end_ns(), batch.self_ns(), &mut all[..]);
    for at in first..batch.len() {
        if has_more_than_times(flags[at], keys[at]) {
            return Err(at);
        }
        let Some(times) = known.get_mut(rows[at].index()) else {
            let added = rows[at].index() + 1 - all.len();
            all.resize_with(all.len() + added, Times::default);
            return Ok((at, added * size_of::<Times>()));
        };
        if let grown @ 1.. = times.add(end_ns[at] - start_ns[at], self_ns[at]) {
            return Ok((at + 1, grown));
        }
    }
    Ok((batch.len(), 0))
}
