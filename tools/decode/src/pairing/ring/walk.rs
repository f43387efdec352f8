//! The loop that every begin and every point goes through.
//!
//! While a span's block is at hand and its surroundings stay the same, a small *frame* is all that it
//! needs. A walk stops at the first record that would change that, and its open frames move to the stack.

use std::ops::Range;

use steptrace_format::EventKind;
use steptrace_format::record::{Head, kind};

use super::RingPairing;
use crate::batch::{Batch, Columns, Flags, Place, Surroundings};
use crate::event::latest_text;
use crate::pairing::output::Output;

/// Deeper annotations are left out of the tag, and so are those inside a tag that is longer than this.
const MOST_ANNOTATIONS: usize = 64;
const LONGEST_TAG_BYTES: usize = 1024;

/// A span that began in this walk. The outermost frame stands for the stack's top instead, and is all zeros
/// but for its self time.
#[derive(Clone, Copy, Default)]
pub(super) struct Frame {
    start_ns: u64,
    self_ns: u64,
    /// The index of its head in the batch's words.
    head: u32,
    attribute_words: u32,
}

impl RingPairing<'_> {
    /// Pairs records of `block`, which are indexes of the batch's words, from `at` on. Returns where it stopped.
    pub(super) fn walk(&mut self, block: &Range<usize>, at: usize, out: &mut Output<'_, '_>) -> usize {
        out.reserve(block.end - at);
        let (first_event, base) = (out.batch.len, self.base.wrapping_sub(block.start as u64));
        let (stop, innermost) = self.walk_records(block, at, out.batch);
        if out.batch.len > first_event {
            out.surround(Surroundings {
                thread: self.thread,
                step: self.step,
                ring: self.id(0).ring,
                base,
                anchor_ticks: [self.clock.anchor.ticks; 2],
                parent: self.stack.top().map(|top| (top.id, top.start.1)),
                annotation: self.annotations.last().cloned(),
            });
        }
        self.events = self.events.wrapping_add((out.batch.len - first_event + self.frames.len()) as u64);
        let mut frames = std::mem::take(&mut self.frames);
        for (depth, frame) in frames.drain(..).chain([innermost]).enumerate() {
            if depth > 0 {
                self.push(frame, base, out);
            }
            self.add_self_time(frame.self_ns);
        }
        self.frames = frames;
        stop
    }

    #[inline(never)]
    fn walk_records(&mut self, block: &Range<usize>, mut at: usize, batch: &mut Batch<'_>) -> (usize, Frame) {
        let (words, surroundings, mut len) = (&batch.words[..block.end], batch.surroundings.len() as u32, batch.len);
        let Columns { start_ns, end_ns, self_ns, flags, places, .. } = &mut batch.columns;
        let room = places.len();
        let (starts, ends, selves, all_flags) =
            (&mut start_ns[..room], &mut end_ns[..room], &mut self_ns[..room], &mut flags[..room]);
        let mut add = |event: Frame, end: Head, end_ns: u64, parent: &Frame, flags: Flags| {
            places[len] = Place {
                head: event.head,
                attribute_words: event.attribute_words,
                parent: parent.head,
                end_ticks: end.ticks(),
                parent_start_ns: parent.start_ns,
                surroundings,
                recorded: 0,
            };
            (starts[len], ends[len], selves[len], all_flags[len]) = (event.start_ns, end_ns, event.self_ns, flags);
            len += 1;
        };
        let (names, clock, outer, mut top) = (&self.process.names, &mut self.clock, &mut self.frames, Frame::default());
        let has_annotations = names.has_site(EventKind::Annotation);
        while let Some(&word) = words.get(at) {
            let head = Head(word);
            let next = at + 1 + head.body_words();
            let begun =
                |start_ns| Frame { start_ns, self_ns: 0, head: at as u32, attribute_words: head.body_words() as u32 };
            if head.kind() == kind::BEGIN && next <= words.len() {
                top.self_ns += clock.advance(head);
                outer.push(std::mem::replace(&mut top, begun(clock.now_ns)));
                at = next;
                // The launches inside an annotation have other surroundings.
                if has_annotations && names.site(head.subject()).kind == EventKind::Annotation {
                    break;
                }
            } else if word as u32 == Head::new(kind::END, 0, top.head.wrapping_sub(block.start as u32), 0).0 as u32
                && let Some(parent) = outer.pop()
            {
                top.self_ns += clock.advance(head);
                add(top, head, clock.now_ns, &parent, Flags::empty());
                (top, at) = (parent, at + 1);
            } else if head.kind() == kind::POINT && next <= words.len() {
                top.self_ns += clock.advance(head);
                add(begun(clock.now_ns), head, clock.now_ns, &top, Flags::POINT);
                at = next;
            } else {
                break;
            }
        }
        batch.len = len;
        (at, top)
    }

    /// Moves a frame to the stack. `base` is the position of the batch's first word.
    fn push(&mut self, frame: Frame, base: u64, out: &mut Output<'_, '_>) {
        let parent = self.stack.top().map(|top| (top.id, top.start.1));
        if self.stack.is_full() {
            self.make_stack_room(out);
        }
        let (id, record) = (self.id(base.wrapping_add(frame.head.into())), &out.batch.words[frame.head as usize..]);
        let (head, attributes) = (Head(record[0]), &record[1..=frame.attribute_words as usize]);
        let span = self.stack.push();
        (span.id, span.site, span.parent) = (id, head.subject(), parent);
        (span.start, span.thread, span.step) = ((self.clock.ticks(head), frame.start_ns), self.thread, self.step);
        (span.self_ns, span.is_detached, span.is_live) = (0, false, true);
        attributes.clone_into(&mut span.attributes);
        let (names, site) = (&self.process.names, self.process.names.site(head.subject()));
        if site.kind == EventKind::Annotation && self.annotations.len() < MOST_ANNOTATIONS {
            let name = latest_text(names, attributes, steptrace_format::key::NAME).unwrap_or(names.text_at(site.name));
            let tag = match self.annotations.last() {
                Some((_, outer)) if outer.len() > LONGEST_TAG_BYTES => outer.clone(),
                Some((_, outer)) => format!("{outer}::{name}").into(),
                None => name.into(),
            };
            self.annotations.push((id, tag));
        }
    }
}
