//! Where the events of a turn go.

use std::sync::Arc;

use steptrace_format::record::{Head, MAX_BODY_WORDS, kind};

use super::Shared;
use super::open_span::OpenSpan;
use super::plan::ReadPlan;
use crate::batch::{Batch, Flags, Place, Surroundings};

/// An ordinary segment stays below both limits. A batch that passes one is delivered within its turn.
const MOST_EVENTS: usize = 1 << 16;
const MOST_COPIED_BYTES: usize = 4 << 20;

/// The batch that is being filled, and what a ring needs of its process during a turn.
pub(super) struct Output<'t, 'a> {
    pub(super) batch: &'t mut Batch<'a>,
    deliver: &'t mut dyn FnMut(&mut Batch<'_>),
    pub(super) shared: &'t mut Shared,
    pub(super) plan: Option<&'t ReadPlan<'a>>,
    /// How many of the batch's words are its segment's.
    read_words: usize,
    copied_bytes: usize,
}

impl<'t, 'a> Output<'t, 'a> {
    pub(super) fn new(
        batch: &'t mut Batch<'a>,
        deliver: &'t mut dyn FnMut(&mut Batch<'_>),
        shared: &'t mut Shared,
        plan: Option<&'t ReadPlan<'a>>,
    ) -> Self {
        let mut output = Self { read_words: batch.words.len(), batch, deliver, shared, plan, copied_bytes: 0 };
        output.begin_batch();
        output
    }

    fn begin_batch(&mut self) {
        self.batch.words.truncate(self.read_words);
        (self.batch.number, self.copied_bytes) = (self.shared.batches, 0);
        self.shared.batches += 1;
    }

    /// Makes room for up to this many events.
    #[inline]
    pub(super) fn reserve(&mut self, events: usize) {
        if self.batch.len >= MOST_EVENTS || self.copied_bytes >= MOST_COPIED_BYTES {
            (self.deliver)(self.batch);
            self.begin_batch();
        }
        self.batch.reserve(events);
    }

    /// Adds the surroundings that the latest events refer to.
    #[inline]
    pub(super) fn surround(&mut self, surroundings: Surroundings) {
        let tag_bytes = surroundings.annotation.as_ref().map_or(0, |(_, tag)| tag.len());
        self.copied_bytes += size_of::<Surroundings>() + tag_bytes;
        self.batch.surroundings.push(surroundings);
    }

    /// Adds a span whose begin record need not be in the batch. `end` is ticks and time.
    pub(super) fn span(&mut self, span: &OpenSpan, end: (u64, u64), mut flags: Flags, tag: Option<Arc<str>>) {
        self.reserve(1);
        let Batch { words, surroundings, len, columns, .. } = &mut *self.batch;
        let (at, head, duration_ns) = (*len, words.len(), end.1.saturating_sub(span.start.1));
        words.push(Head::new(kind::BEGIN, span.attributes.len().min(MAX_BODY_WORDS), span.site, 0).0);
        words.extend_from_slice(&span.attributes);
        flags.set(Flags::DETACHED, span.is_detached);
        (columns.start_ns[at], columns.end_ns[at]) = (span.start.1, span.start.1 + duration_ns);
        columns.self_ns[at] = if span.is_detached { duration_ns } else { span.self_ns.min(duration_ns) };
        columns.flags[at] = flags;
        columns.places[at] = Place {
            head: head as u32,
            attribute_words: span.attributes.len() as u32,
            surroundings: surroundings.len() as u32,
            ..Place::default()
        };
        *len += 1;
        self.copied_bytes += size_of_val(&*span.attributes);
        self.surround(Surroundings {
            thread: span.thread,
            step: span.step,
            ring: span.id.ring,
            base: span.id.position.wrapping_sub(head as u64),
            anchor_ticks: [span.start.0, end.0],
            parent: span.parent,
            annotation: tag.map(|tag| (span.id, tag)),
        });
    }
}
