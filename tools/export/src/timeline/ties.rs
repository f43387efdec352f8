//! Putting parents before children when they start at the same nanosecond.
//!
//! Viewers sort by time and keep the file's order within one time, but a child ends, and so is encoded,
//! before its parent. What starts together with its parent is therefore held until that has come.

use steptrace_decode::SpanId;

/// Groups pile up only when a filter has removed the parents that they wait for.
const MOST_GROUPS: usize = 256;
/// A group grows only while the clock stands still.
const MOST_BYTES: usize = 1 << 20;

/// What is held for one time.
#[derive(Default)]
struct Group {
    at_ns: u64,
    bytes: Vec<u8>,
    /// Whether a span that starts at this time is known to be coming.
    awaits_parent: bool,
    /// For each event whose parent is still to come: that parent, and where the event's bytes start.
    children: Vec<(Option<SpanId>, usize)>,
}

/// An event on a thread's own track.
pub(super) struct Placement {
    /// None for a point.
    pub(super) id: Option<SpanId>,
    pub(super) parent: Option<SpanId>,
    pub(super) start_ns: u64,
    /// Whether a span that contains it and starts with it may still come.
    pub(super) may_be_tied: bool,
}

/// The held bytes of one thread, by time.
#[derive(Default)]
pub(super) struct Ties(Vec<Group>);

impl Ties {
    #[inline(always)]
    pub(super) fn are_all_before(&self, at_ns: u64) -> bool {
        self.0.last().is_none_or(|group| group.at_ns < at_ns)
    }

    pub(super) fn await_a_parent(&self) -> bool {
        self.0.iter().any(|group| group.awaits_parent)
    }

    /// Writes or holds an event. `end` is apart from `begin` because its descendants go between them.
    pub(super) fn place(&mut self, out: &mut Vec<u8>, placement: &Placement, begin: &[u8], end: &[u8], end_ns: u64) {
        let Placement { id, parent, start_ns, may_be_tied } = *placement;
        while let Some(group) = self.0.pop_if(|group| group.at_ns > start_ns) {
            out.extend(group.bytes);
        }
        let mut group = self.0.pop_if(|group| group.at_ns == start_ns).unwrap_or_default();
        let mut at = group.bytes.len();
        while let Some((_, child_at)) = group.children.pop_if(|(of, _)| id.is_some() && *of >= id) {
            at = child_at;
        }
        // A span that was recovered from a wrapped ring knows no parent, and any later one may be that.
        group.children.push((parent.or(id), at));
        group.bytes.splice(at..at, begin.iter().copied());
        if end_ns == start_ns { &mut group.bytes } else { &mut *out }.extend_from_slice(end);
        if may_be_tied && group.bytes.len() < MOST_BYTES {
            self.0.push(Group { at_ns: start_ns, awaits_parent: parent.is_some(), ..group });
        } else {
            out.extend(group.bytes);
        }
        if self.0.len() > MOST_GROUPS {
            out.extend(self.0.remove(MOST_GROUPS / 2).bytes);
        }
    }

    pub(super) fn release(self, out: &mut Vec<u8>) {
        self.0.into_iter().for_each(|group| out.extend(group.bytes));
    }
}
