//! The records of spans that are not, or no longer, on the ring's stack.

use steptrace_format::attribute::Attributes;
use steptrace_format::layout::{Origin, SpanRef};
use steptrace_format::record::{Head, Record};

use super::RingPairing;
use crate::batch::Flags;
use crate::event::SpanId;
use crate::pairing::open_span::{OpenSpan, span_id};
use crate::pairing::output::Output;
use crate::pairing::pending::{End, Parts};

/// Any ring's stack can be this deep, however much the others have taken.
const LEAST_DEPTH: usize = 8;

impl RingPairing<'_> {
    /// The span that an amendment or a detachment names, and the rest of its body.
    fn named_span<'r>(&self, record: Record<'r>) -> Option<(SpanId, &'r [u64])> {
        match record.head.subject() {
            0 => Some((span_id(SpanRef::from_words(record.body)?), &record.body[SpanRef::WORDS..])),
            offset => Some((self.id(self.base + u64::from(offset)), record.body)),
        }
    }

    pub(super) fn on_stack(&self, id: SpanId) -> Option<usize> {
        self.stack.find(id.position).filter(|_| id == self.id(id.position))
    }

    fn update(&mut self, id: SpanId, out: &mut Output<'_, '_>, add: impl FnOnce(&mut Parts)) {
        let whole = out.shared.pending.update(self.process, id, add);
        if let Some(parts) = whole {
            parts.emit(id, &mut self.tally, out);
        }
    }

    pub(super) fn amend(&mut self, record: Record<'_>, out: &mut Output<'_, '_>) -> Option<()> {
        let (id, attributes) = self.named_span(record)?;
        // Broken attributes would swallow those that are appended after them.
        let mut walk = Attributes(attributes);
        walk.by_ref().for_each(drop);
        let attributes = walk.0.is_empty().then_some(attributes)?;
        match self.on_stack(id) {
            Some(index) => self.stack.get(index).attributes.extend_from_slice(attributes),
            None => {
                let is_detached =
                    record.head.subject() == 0 && SpanRef::from_words(record.body)?.flags & SpanRef::DETACHED != 0;
                self.update(id, out, |parts| parts.amend(record.head.ticks() as u32, is_detached, attributes));
            }
        }
        Some(())
    }

    pub(super) fn detach(&mut self, record: Record<'_>, out: &mut Output<'_, '_>) -> Option<()> {
        let (id, _) = self.named_span(record)?;
        if let Some(index) = self.on_stack(id) {
            let span = OpenSpan { is_detached: true, ..self.stack.get(index).clone() };
            self.stack.remove(index);
            self.annotations.retain(|(annotation, _)| *annotation != id);
            self.update(id, out, |parts| parts.begun = Some(Box::new(span)));
        }
        Some(())
    }

    pub(super) fn late_end(&mut self, record: Record<'_>, out: &mut Output<'_, '_>) -> Option<()> {
        let span = SpanRef::from_words(record.body)?;
        let (id, is_detached) = (span_id(span), span.flags & SpanRef::DETACHED != 0);
        if self.on_stack(id).is_some() {
            if !self.process.slots.is_empty() {
                out.shared.pending.forget(id);
            }
            return self.end(id.position, record.head, out);
        }
        if out.plan.is_some_and(|plan| plan.leaves_out(id)) {
            return Some(());
        }
        let (at, process) = (self.time(record.head), self.process);
        let is_crossed = self.stack.top().is_some();
        let self_ns = if is_detached { 0 } else { std::mem::take(&mut self.unclaimed_ns) };
        if record.body.len() < Origin::WORDS && !self.process.has_begin_of(id) {
            out.shared.pending.forget(id);
            let start = (0, self.run_start_ns.min(at.1));
            let clipped = OpenSpan { id, start, thread: self.thread, self_ns, is_detached, ..OpenSpan::default() };
            out.span(&clipped, at, Flags::START_CLIPPED, None);
            return Some(());
        }
        self.update(id, out, |parts| {
            match &mut parts.begun {
                Some(begun) => begun.is_detached |= is_detached,
                None => parts.copy = OpenSpan::from_origin(process, record.body).map(Box::new).or(parts.copy.take()),
            }
            parts.end = Some(End { at, amendments: record.head.subject(), self_ns, is_crossed });
        });
        Some(())
    }

    /// Moves the stack to the pending table. `ends_lost` says that records were lost after this point.
    pub(super) fn park_stack(&mut self, ends_lost: bool, out: &mut Output<'_, '_>) {
        let (spans, seen_until_ns): (Vec<_>, _) =
            (self.stack.drain().collect(), ends_lost.then_some(self.clock.now_ns));
        for span in spans {
            self.update(span.id, out, |parts| {
                (parts.begun, parts.seen_until_ns) = (Some(Box::new(span)), seen_until_ns)
            });
        }
        self.annotations.clear();
        self.unclaimed_ns = 0;
    }

    /// Grows the stack, or else moves some of it to the pending table.
    #[cold]
    pub(super) fn make_stack_room(&mut self, out: &mut Output<'_, '_>) {
        let wanted = (self.stack.capacity() / 2).max(LEAST_DEPTH);
        if wanted <= out.shared.stack_room || self.stack.capacity() == 0 {
            out.shared.stack_room = out.shared.stack_room.saturating_sub(wanted);
            return self.stack.grow(wanted);
        }
        self.has_overflowed = true;
        for span in self.stack.take_middle() {
            self.update(span.id, out, |parts| parts.begun = Some(Box::new(span)));
        }
        self.annotations.retain(|(id, _)| self.stack.find(id.position).is_some());
    }

    /// Ends a span that had to leave the stack. In any other ring, such an end is damage.
    #[cold]
    pub(super) fn end_off_stack(&mut self, position: u64, head: Head, out: &mut Output<'_, '_>) -> Option<()> {
        self.has_overflowed.then(|| {
            let end = End { at: self.time(head), amendments: 0, self_ns: 0, is_crossed: true };
            self.update(self.id(position), out, |parts| parts.end = Some(end));
        })
    }
}
