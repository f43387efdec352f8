//! Pairing a process in *rounds*, each with the records that are new since the one before.
//!
//! A round starts from a copy of the state at which the last one paused, so it can be scanned any number of
//! times. It gives the events that it completes, and then the spans that are open.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::Pairing;
use super::output::Output;
use super::pending::Pending;
use super::ring::{PausedRing, RingPairing};
use super::tally::Tally;
use crate::event::SpanId;

/// What pairing carries from one round to the next.
pub(crate) struct Paused {
    /// By the ring's number.
    rings: FxHashMap<u32, PausedRing>,
    pending: Pending,
    stack_room: usize,
    tally: Tally,
}

/// What ties a process to its rounds before and after.
pub(crate) struct Round {
    before: Option<Paused>,
    /// Its first scan fills this. The last round has none.
    after: Option<OnceLock<Paused>>,
    /// By the ring's number, the position since which no block was missed.
    unbroken_from: FxHashMap<u32, u64>,
}

impl Round {
    pub(crate) fn new(before: Option<Box<Self>>, unbroken_from: FxHashMap<u32, u64>, is_last: bool) -> Self {
        let before = before.and_then(|round| round.after?.into_inner());
        Self { before, after: (!is_last).then(OnceLock::new), unbroken_from }
    }

    pub(crate) fn is_last(&self) -> bool {
        self.after.is_none()
    }

    /// Whether it has to be scanned before the next can begin.
    pub(crate) fn awaits_scan(&self) -> bool {
        self.after.as_ref().is_some_and(|after| after.get().is_none())
    }

    /// The rings are copied one after the other, so an end can come a round before its begin.
    pub(crate) fn has_begin_of(&self, span: SpanId) -> bool {
        self.unbroken_from.get(&span.ring).is_none_or(|&from| span.position >= from)
    }

    /// Keeps the state for the next round, if there is one. Returns each ring's time with an empty stack.
    pub(super) fn pause(
        &self,
        rings: &mut [RingPairing<'_>],
        tally: &mut Tally,
        out: &mut Output<'_, '_>,
    ) -> Option<FxHashMap<u32, u64>> {
        let after = self.after.as_ref()?;
        for (id, parts) in out.shared.pending.take_overdue(out.batch.process()) {
            parts.emit(id, tally, out);
        }
        after.get_or_init(|| Paused {
            rings: rings.iter().map(|ring| (ring.number(), ring.pause())).collect(),
            pending: out.shared.pending.clone(),
            stack_room: out.shared.stack_room,
            tally: tally.counts(),
        });
        Some(rings.iter_mut().map(|ring| (ring.number(), ring.run_until_copied())).collect())
    }
}

impl Pairing<'_> {
    pub(super) fn resume(&mut self, round: &Round) {
        let Some(before) = &round.before else { return };
        for ring in &mut self.rings {
            before.rings.get(&ring.number()).into_iter().for_each(|paused| ring.resume(paused));
        }
        self.shared.pending.resume(&before.pending);
        (self.shared.stack_room, self.tally) = (before.stack_room, before.tally.counts());
    }
}
