//! Adding up spans.

use serde::{Serialize, Serializer};
use steptrace_decode::{Batch, Event, Flags, Keys, Row, Run, Status, key};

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
    }

    fn add_size(&mut self, bytes: Option<u64>, ns: u64) {
        if let Some(bytes) = bytes {
            self.bytes = Some(self.bytes.unwrap_or(0).saturating_add(bytes));
            self.sized_ns = self.sized_ns.saturating_add(ns);
        }
    }

    /// Returns by how many bytes the totals grew.
    #[inline(always)]
    fn add_duration(&mut self, ns: u64, self_ns: u64) -> usize {
        self.self_ns = self.self_ns.saturating_add(self_ns);
        self.durations.add(ns)
    }

    /// Adds a span, or a point as one that takes no time. Returns by how many bytes the totals grew.
    #[inline(never)]
    pub(super) fn add(&mut self, event: Event<'_>) -> usize {
        let Some(span) = event.as_span() else { return self.add_duration(0, 0) };
        let (has_failed, is_cancelled) = (span.failure().is_some(), span.is_cancelled());
        self.open += u64::from(span.status() == Status::Open);
        self.clipped += u64::from(matches!(span.status(), Status::StartClipped | Status::EndClipped));
        self.failed += u64::from(has_failed);
        self.cancelled += u64::from(is_cancelled);
        self.invalid += u64::from(span.is_invalid());
        let mut grown =
            span.scheduled_ns().map_or(0, |ready_ns| self.waits.add(span.start_ns().saturating_sub(ready_ns)));
        if let Some(ns) = known_duration_ns(&event) {
            grown += self.add_duration(ns, span.self_ns());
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
        }
        let Self { ref durations, self_ns, open, clipped, failed, cancelled, invalid, bytes, .. } = *self;
        let (bytes_per_second, wait) = (self.bytes_per_second(), Some(&self.waits).filter(|waits| waits.count() > 0));
        Json { durations, self_ns, open, clipped, failed, cancelled, invalid, bytes, bytes_per_second, wait }
            .serialize(out)
    }
}

/// The totals of every row, for as long as they fit.
pub(super) struct TotalsByRow {
    totals: Vec<Totals>,
    /// `None` once they have not fitted.
    bytes_left: Option<usize>,
}

impl TotalsByRow {
    pub(super) fn new(most_bytes: usize) -> Self {
        Self { totals: Vec::new(), bytes_left: Some(most_bytes) }
    }

    pub(super) fn add(&mut self, batch: &Batch<'_>) {
        self.bytes_left = self.bytes_left.and_then(|bytes_left| self.add_within(batch, bytes_left));
        if self.bytes_left.is_none() {
            self.totals = Vec::new();
        }
    }

    /// Returns how many bytes are left.
    #[inline(never)]
    fn add_within(&mut self, batch: &Batch<'_>, mut bytes_left: usize) -> Option<usize> {
        const NOT_ONLY_TIMES: Keys =
            Keys::of(&[key::FAILED, key::PANICKED, key::CANCELLED, key::SCHEDULED, key::BYTES]);
        let (rows, flags, keys) = (batch.rows(), batch.flags(), batch.keys());
        let (start_ns, end_ns, self_ns) = (batch.start_ns(), batch.end_ns(), batch.self_ns());
        let used = rows.iter().map(|row| row.index() as u32).max().map_or(0, |last| last as usize + 1);
        bytes_left = bytes_left.checked_sub(used.saturating_sub(self.totals.len()) * size_of::<Totals>())?;
        self.totals.resize_with(used.max(self.totals.len()), Totals::default);
        let all = &mut self.totals[..];
        for at in 0..batch.len() {
            let totals = &mut all[rows[at].index()];
            let is_plain =
                !flags[at].intersects(Flags::INCOMPLETE | Flags::INVALID) && !keys[at].intersects(NOT_ONLY_TIMES);
            let grown = match is_plain {
                true => totals.add_duration(end_ns[at] - start_ns[at], self_ns[at]),
                false => totals.add(batch.event(at)),
            };
            if grown > 0 {
                bytes_left = bytes_left.checked_sub(grown)?;
            }
        }
        Some(bytes_left)
    }

    /// The rows that have events. Returns `None` if some names have no totals of their own.
    pub(super) fn merge(run: &Run, mut parts: impl Iterator<Item = Self>) -> Option<Vec<(Row, Totals)>> {
        let all = parts.try_fold(Vec::<Totals>::new(), |mut all, Self { mut totals, bytes_left }| {
            if totals.len() > all.len() {
                std::mem::swap(&mut all, &mut totals);
            }
            all.iter_mut().zip(&totals).for_each(|(sum, part)| sum.merge(part));
            bytes_left.map(|_| all)
        })?;
        let has_events = |of: &Totals| of.durations.max_ns().is_some() || of.open + of.clipped + of.invalid > 0;
        let used = run.rows().zip(all).filter(|(_, totals)| has_events(totals));
        used.map(|((_, row), totals)| row.name.is_some().then(|| (row.clone(), totals))).collect()
    }
}
