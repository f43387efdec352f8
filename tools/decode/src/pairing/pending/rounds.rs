//! The pending spans of a process that is paired in rounds.
//!
//! A round copies the rings one after the other, and the slots last. So it can see that a span has ended, and lack
//! some of its records. The next round has them, unless they are lost.

use rustc_hash::FxHashMap;

use super::{Parts, Pending};
use crate::event::SpanId;
use crate::process::Process;

impl Parts {
    fn is_open(&self, process: &Process) -> bool {
        let needs_no_slot = |is_detached: bool| match is_detached {
            true => process.description().header.slots_ran_out != 0,
            false => self.seen_until_ns.is_none(),
        };
        self.end.is_none() && (self.in_slot || self.begun.as_ref().is_some_and(|span| needs_no_slot(span.is_detached)))
    }
}

impl Pending {
    /// Adds what the records of earlier rounds said to what the slots say now.
    pub(in crate::pairing) fn resume(&mut self, before: &Self) {
        let has_records = |parts: &Parts| parts.begun.is_some() || parts.end.is_some() || !parts.amended.is_empty();
        for (&id, earlier) in before.spans.iter().filter(|(_, parts)| has_records(parts)) {
            let (now, earlier) = (self.spans.remove(&id).unwrap_or_default(), earlier.clone());
            let (copy, end) = (now.copy.or(earlier.copy), earlier.end.or(now.end));
            self.spans.insert(id, Parts { copy, end, in_slot: now.in_slot, ..earlier });
        }
        self.has_overflowed = before.has_overflowed;
    }

    /// Takes out the spans that have waited a whole round for a record in vain.
    pub(in crate::pairing) fn take_overdue(&mut self, process: &Process) -> Vec<(SpanId, Parts)> {
        let was_overdue = |_: &SpanId, parts: &mut Parts| {
            let is_overdue = !parts.in_slot && !parts.is_open(process);
            std::mem::replace(&mut parts.is_overdue, is_overdue) && is_overdue
        };
        let mut overdue: Vec<_> = self.spans.extract_if(was_overdue).collect();
        for (_, parts) in &mut overdue {
            let start_ns = parts.begun.as_ref().or(parts.copy.as_ref()).map(|span| span.start.1);
            parts.seen_until_ns = parts.seen_until_ns.or(start_ns);
        }
        overdue.sort_unstable_by_key(|(id, _)| (id.ring, !id.position));
        overdue
    }

    /// Leaves only the open spans. A ring's time with an empty stack goes to the innermost that it has in a slot alone.
    pub(in crate::pairing) fn keep_open(&mut self, process: &Process, mut unclaimed_ns: FxHashMap<u32, u64>) {
        self.spans.retain(|_, parts| parts.is_open(process));
        let mut spans: Vec<_> = self.spans.iter_mut().collect();
        spans.sort_unstable_by_key(|(id, _)| (id.ring, !id.position));
        for (id, parts) in spans {
            let was_on_stack = parts.begun.is_some() && parts.seen_until_ns.is_none();
            let span = parts.begun.as_mut().or(parts.copy.as_mut());
            if let Some(span) = span.filter(|span| !was_on_stack && !span.is_detached) {
                span.self_ns = span.self_ns.saturating_add(unclaimed_ns.remove(&id.ring).unwrap_or(0));
            }
            // That is what `flush` takes for open.
            parts.in_slot = true;
        }
    }
}
