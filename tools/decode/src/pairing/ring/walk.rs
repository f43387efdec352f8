//! The loop that every begin and every point goes through.
//!
//! While a span's block is at hand and its surroundings stay the same, a small *frame* is all that it
//! needs. A walk stops at the first record that would change that or that takes a call, and its open
//! frames move to the stack. Without calls, the loop keeps its state in registers.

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

/// A span that began in this walk.
#[derive(Clone, Copy)]
struct Frame {
    start_ns: u64,
    /// How much of its parent's time the earlier children took.
    siblings_ns: u64,
    /// The low half of the head that ends it.
    its_end: u64,
    /// The index of its head in the batch's words.
    head: u32,
    attribute_words: u32,
}

/// By depth. The first stands for the top of the stack, and no record ends it.
pub(in crate::pairing) struct Frames(Box<[Frame; 256]>);

impl Default for Frames {
    fn default() -> Self {
        Self(Box::new([Frame { start_ns: 0, siblings_ns: 0, its_end: u64::MAX, head: 0, attribute_words: 0 }; _]))
    }
}

/// Where a walk has come to.
struct Stop {
    at: usize,
    now_ns: u64,
    /// That of the innermost frame, and how much of its time its children took.
    depth: u8,
    children_ns: u64,
}

impl RingPairing<'_> {
    /// Pairs records of `block`, which are indexes of the batch's words, from `at` on. Returns where it stopped.
    pub(super) fn walk(&mut self, block: &Range<usize>, at: usize, out: &mut Output<'_, '_>) -> usize {
        out.reserve(block.end - at);
        let (first_event, base) = (out.batch.len, self.base.wrapping_sub(block.start as u64));
        let ((_, mut since_ns), names) = (self.time(Head(out.batch.words[at])), &self.process.names);
        // The launches inside an annotation have other surroundings.
        let is_annotation = |head: Head| names.site(head.subject()).kind == EventKind::Annotation;
        let Stop { at, now_ns, depth, children_ns } = match names.has_site(EventKind::Annotation) {
            true => self.walk_records(block, at, &mut out.shared.frames, out.batch, is_annotation),
            false => self.walk_records(block, at, &mut out.shared.frames, out.batch, |_| false),
        };
        self.clock.now_ns = now_ns;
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
        self.events = self.events.wrapping_add((out.batch.len - first_event) as u64 + u64::from(depth));
        for depth in 1..=usize::from(depth) {
            let frame = out.shared.frames.0[depth];
            self.add_self_time(frame.start_ns - since_ns - frame.siblings_ns);
            self.push(&frame, base, out);
            since_ns = frame.start_ns;
        }
        self.add_self_time(now_ns - since_ns - children_ns);
        at
    }

    /// The first record must be a whole begin or point, and the clock must have moved on to it.
    #[inline(never)]
    fn walk_records(
        &self,
        block: &Range<usize>,
        mut at: usize,
        Frames(frames): &mut Frames,
        batch: &mut Batch<'_>,
        stops_after: impl Fn(Head) -> bool,
    ) -> Stop {
        let (words, surroundings, mut len) = (&batch.words[..block.end], batch.surroundings.len() as u32, batch.len);
        let Columns { start_ns, end_ns, self_ns, places, .. } = &mut batch.columns;
        let (room, places, frames) = (places.len(), &mut places[..], &mut **frames);
        let (start_ns, end_ns, self_ns) = (&mut start_ns[..room], &mut end_ns[..room], &mut self_ns[..room]);
        let (piece, mut now_ns, mut depth, mut children_ns) = (self.clock.piece(), self.clock.now_ns, 0u8, 0);
        let (mut head, mut ns) = (Head(words[at]), now_ns);
        loop {
            let is_end = u64::from(head.0 as u32) == frames[usize::from(depth)].its_end;
            if is_end {
                at += 1;
            } else {
                let next = at + 1 + head.body_words();
                if !matches!(head.kind(), kind::BEGIN | kind::POINT) || next > words.len() || depth == u8::MAX {
                    break;
                }
                depth += 1;
                frames[usize::from(depth)] = Frame {
                    start_ns: ns,
                    siblings_ns: children_ns,
                    its_end: Head::new(kind::END, 0, (at - block.start) as u32, 0).0,
                    head: at as u32,
                    attribute_words: head.body_words() as u32,
                };
                (at, children_ns) = (next, 0);
            }
            now_ns = ns;
            // A point ends as it begins.
            if is_end || head.kind() == kind::POINT {
                let (event, parent) = (&frames[usize::from(depth)], &frames[usize::from(depth.wrapping_sub(1))]);
                places[len] = Place {
                    head: event.head,
                    attribute_words: event.attribute_words,
                    parent: parent.head,
                    end_ticks: head.ticks(),
                    parent_start_ns: parent.start_ns,
                    surroundings,
                    recorded: 0,
                };
                let duration_ns = ns - event.start_ns;
                (start_ns[len], end_ns[len], self_ns[len]) = (event.start_ns, ns, duration_ns - children_ns);
                (len, depth, children_ns) = (len + 1, depth - 1, event.siblings_ns + duration_ns);
            } else if stops_after(head) {
                break;
            }
            let Some(&word) = words.get(at) else { break };
            let time = piece.unix_ns(i64::from(Head(word).ticks()) as u64);
            let Some(next_ns) = time.filter(|&next_ns| next_ns >= now_ns) else { break };
            (head, ns) = (Head(word), next_ns);
        }
        batch.columns.flags[batch.len..len].fill(Flags::empty());
        batch.len = len;
        Stop { at, now_ns, depth, children_ns }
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
