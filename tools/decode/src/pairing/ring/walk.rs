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

/// A span that began in this walk. The first frame stands for the stack's top instead, and is all zeros.
#[derive(Clone, Copy, Default)]
pub(in crate::pairing) struct Frame {
    start_ns: u64,
    /// How much of its parent's time the earlier children took.
    siblings_ns: u64,
    /// The index of its head in the batch's words.
    head: u32,
    attribute_words: u32,
}

/// Where a walk has come to.
struct Stop {
    at: usize,
    /// The index of the innermost frame, and how much of its time its children took.
    depth: usize,
    children_ns: u64,
}

impl RingPairing<'_> {
    /// Pairs records of `block`, which are indexes of the batch's words, from `at` on. Returns where it stopped.
    pub(super) fn walk(&mut self, block: &Range<usize>, at: usize, out: &mut Output<'_, '_>) -> usize {
        out.reserve(block.end - at);
        let (first_event, base) = (out.batch.len, self.base.wrapping_sub(block.start as u64));
        let mut frames = std::mem::take(&mut out.shared.frames);
        frames.resize(frames.len().max(block.len()), Frame::default());
        self.time(Head(out.batch.words[at]));
        let first_ns = self.clock.now_ns;
        let Stop { at, depth, children_ns } = self.walk_records(block, at, &mut frames, out.batch);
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
        self.events = self.events.wrapping_add((out.batch.len - first_event + depth) as u64);
        let mut since_ns = first_ns;
        for frame in &frames[1..=depth] {
            self.add_self_time(frame.start_ns - since_ns - frame.siblings_ns);
            self.push(frame, base, out);
            since_ns = frame.start_ns;
        }
        self.add_self_time(self.clock.now_ns - since_ns - children_ns);
        out.shared.frames = frames;
        at
    }

    #[inline(never)]
    fn walk_records(
        &mut self,
        block: &Range<usize>,
        mut at: usize,
        frames: &mut [Frame],
        batch: &mut Batch<'_>,
    ) -> Stop {
        let (words, surroundings, mut len) = (&batch.words[..block.end], batch.surroundings.len() as u32, batch.len);
        let Columns { start_ns, end_ns, self_ns, places, .. } = &mut batch.columns;
        let room = places.len();
        let (start_ns, end_ns, self_ns) = (&mut start_ns[..room], &mut end_ns[..room], &mut self_ns[..room]);
        let (names, mut clock, mut depth, mut children_ns) = (&self.process.names, self.clock.reader(), 0, 0);
        let has_annotations = names.has_site(EventKind::Annotation);
        while let Some(&word) = words.get(at) {
            let head = Head(word);
            let event = if matches!(head.kind(), kind::BEGIN | kind::POINT) {
                let next = at + 1 + head.body_words();
                if next > words.len() {
                    break;
                }
                let (start_ns, attribute_words) = (clock.advance(head), head.body_words() as u32);
                let begun = Frame { start_ns, siblings_ns: children_ns, head: at as u32, attribute_words };
                (at, children_ns) = (next, 0);
                if head.kind() == kind::BEGIN {
                    depth += 1;
                    frames[depth] = begun;
                    // The launches inside an annotation have other surroundings.
                    if has_annotations && names.site(head.subject()).kind == EventKind::Annotation {
                        break;
                    }
                    continue;
                }
                begun
            } else {
                let top = frames[depth];
                let its_end = Head::new(kind::END, 0, top.head.wrapping_sub(block.start as u32), 0);
                if word as u32 != its_end.0 as u32 || depth == 0 {
                    break;
                }
                clock.advance(head);
                (at, depth) = (at + 1, depth - 1);
                top
            };
            let (parent, duration_ns) = (&frames[depth], clock.now_ns - event.start_ns);
            places[len] = Place {
                head: event.head,
                attribute_words: event.attribute_words,
                parent: parent.head,
                end_ticks: head.ticks(),
                parent_start_ns: parent.start_ns,
                surroundings,
                recorded: 0,
            };
            (start_ns[len], end_ns[len], self_ns[len]) = (event.start_ns, clock.now_ns, duration_ns - children_ns);
            (len, children_ns) = (len + 1, event.siblings_ns + duration_ns);
        }
        clock.finish();
        batch.columns.flags[batch.len..len].fill(Flags::empty());
        batch.len = len;
        Stop { at, depth, children_ns }
    }

    /// Moves a frame to the stack. `base` is the position of the batch's first word.
    fn push(&mut self, frame: &Frame, base: u64, out: &mut Output<'_, '_>) {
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
