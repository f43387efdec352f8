//! The spans that are open on a thread that is being replayed, and their ends.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use steptrace_format::Category;
use steptrace_write::{Open, Thread};

/// The end of a span that stays open.
pub(super) const NEVER: u64 = u64::MAX;
/// Many tools round to microseconds, so spans that overlap by no more than this only seem to.
const ROUNDING_NS: u64 = 1_000;

pub(super) struct Begun {
    pub(super) span: Open,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) category: Category,
    /// The place of the innermost step that it is or is inside.
    pub(super) step: Option<usize>,
    pub(super) is_step: bool,
}

#[derive(Default)]
pub(super) struct Stack {
    /// Each ends no later than the one before it.
    nested: Vec<Begun>,
    /// By end, and then the latest first.
    others: BTreeMap<(u64, Reverse<u64>), (Open, u64)>,
    count: u64,
}

impl Stack {
    pub(super) fn len(&self) -> usize {
        self.nested.len() + self.others.len()
    }

    pub(super) fn innermost(&self) -> Option<&Begun> {
        self.nested.last()
    }

    pub(super) fn push(&mut self, begun: Begun) {
        self.nested.push(begun);
    }

    /// Keeps a span that has no place in the nesting until its end.
    pub(super) fn push_other(&mut self, Begun { span, start_ns, end_ns, .. }: Begun) {
        if end_ns != NEVER {
            self.count += 1;
            self.others.insert((end_ns, Reverse(self.count)), (span, start_ns));
        }
    }

    /// Ends the spans that end by this time.
    pub(super) fn advance(&mut self, thread: &mut Thread<'_>, to_ns: u64) {
        loop {
            let nested = self.nested.last().map(|begun| (begun.end_ns, Reverse(begun.start_ns)));
            let is_next = |order: (u64, Reverse<u64>)| order.0 <= to_ns && nested.is_none_or(|nested| order < nested);
            if let Some(other) =
                self.others.first_entry().filter(|other| is_next((other.key().0, Reverse(other.get().1))))
            {
                let ((end_ns, _), (span, _)) = other.remove_entry();
                thread.end(span, end_ns);
            } else if let Some(begun) = self.nested.pop_if(|begun| begun.end_ns <= to_ns) {
                thread.end(begun.span, begun.end_ns);
            } else {
                return;
            }
        }
    }

    /// Deals with the open spans that a new one would outlive. Returns its end, or `None` if it must be detached.
    ///
    /// Of two spans that overlap in part, the shorter is detached, as it has least inside it. A step never is.
    pub(super) fn make_room(
        &mut self,
        thread: &mut Thread<'_>,
        start_ns: u64,
        end_ns: u64,
        is_step: bool,
    ) -> Option<u64> {
        while let Some(outer) = self.nested.last().filter(|outer| outer.end_ns < end_ns) {
            let (inside_ns, beyond_ns) = (outer.end_ns - start_ns, end_ns - outer.end_ns);
            if beyond_ns <= ROUNDING_NS.min(inside_ns) {
                return Some(outer.end_ns);
            }
            let is_shorter = end_ns == NEVER || end_ns - start_ns < outer.end_ns - outer.start_ns;
            if inside_ns > ROUNDING_NS && (outer.is_step || is_shorter && !is_step) {
                return None;
            }
            let outer = self.nested.pop()?;
            if inside_ns <= ROUNDING_NS {
                thread.end(outer.span, start_ns);
            } else {
                self.push_other(Begun { span: thread.detach(outer.span), ..outer });
            }
        }
        Some(end_ns)
    }
}
