//! Spans that outlive their block: saving them to slots, ending them and detaching them.

use core::sync::atomic::Ordering::Relaxed;

use super::{CONTEXT_CHANGE, Context, Host, Need, OPEN_BEGIN, Writer};
use crate::attribute;
use crate::layout::{Anchor, BlockHeader, Origin, RingHeader, SpanRef, StepState, ThreadState};
use crate::memory::{Source, Word, store_all};
use crate::record::{Head, MAX_BODY_WORDS, MAX_SUBJECT, kind};
use crate::slot::{self, ATTRIBUTE_WORDS, Saved};

const MARKS_PER_SCAN: usize = 64;

#[inline(always)]
fn origin(span: SpanRef, context: &Context, head: Head) -> Origin {
    let Context { anchor, thread, step } = *context;
    Origin { span, anchor_ticks: anchor.ticks, anchor_ns: anchor.monotonic_ns, thread, step, head: head.0 }
}

#[inline(always)]
fn copy<W: Word>(from: &[W], to: &[W]) {
    from.iter().zip(to).for_each(|(from, to)| to.store(from.load(Relaxed), Relaxed));
}

impl<H: Host> Writer<H> {
    /// Whether the span that began at `position` is open in this ring. Among spans that found no slot, it may err
    /// towards yes.
    pub fn is_open(&self, position: u64) -> bool {
        self.is_open_in_block(position) || self.slots.contains(&position) || self.unsaved.contains(&position)
    }

    /// Ends the span that began at `position`, wherever that is.
    pub fn end(&mut self, position: u64, ticks: u64) {
        if self.offset_of(position).is_some() {
            let distance = self.make_room_at(1, ticks, Need::Closing);
            match (distance, self.offset_of(position)) {
                (Some(distance), Some(offset)) => return self.end_in_block(offset, distance).unwrap_or(()),
                (None, Some(offset)) => self.save(offset, &self.context_at(offset)),
                (_, None) => {}
            }
        }
        let mut saved = Saved::default();
        let index = self.load_slot(position, &mut saved);
        let span = self.span_ref(position, 0);
        let begin = if index.is_some() { saved.words() } else { &span.words() };
        match (self.late_end(begin, 0, ticks), index) {
            (Some(()), Some(index)) => self.release_slot(index),
            (None, Some(index)) => {
                let now = self.host.anchor().0.monotonic_ns;
                slot::end_in_place(self.slot(index), now);
            }
            (_, None) => {}
        }
    }

    /// Ends the span that `begin` names: a [`SpanRef`], or an [`Origin`] and its attributes.
    #[inline]
    pub fn late_end(&mut self, begin: &[u64], amendments: u32, ticks: u64) -> Option<()> {
        let distance = self.make_room_at(1 + begin.len(), ticks, Need::Closing)?;
        self.append_words(kind::LATE_END, amendments.min(MAX_SUBJECT), distance, [begin, &[]]).map(drop)
    }

    /// Ends the detached span in `slot`, which the caller then releases.
    #[inline(always)]
    pub fn try_late_end(&mut self, slot: &[H::Word], amendments: u32, ticks: u64) -> Option<()> {
        let (begin, distance) = (slot::contents(slot)?, self.ticks_in_window(ticks)?);
        let fill = |body: &[H::Word]| {
            // With a length that is known, the first copy needs no loop.
            let (fixed, attributes) = begin.split_first_chunk::<{ Origin::WORDS }>()?;
            let (to_fixed, to_attributes) = body.get(..begin.len())?.split_first_chunk::<{ Origin::WORDS }>()?;
            copy(fixed, to_fixed);
            copy(attributes, to_attributes);
            Some(begin.len())
        };
        self.append(kind::LATE_END, amendments.min(MAX_SUBJECT), distance, fill).map(drop)
    }

    /// Detaches the span that the latest record began, into `slot`, if that is free.
    #[inline(always)]
    pub fn try_detach_latest(&mut self, position: u64, slot: &[H::Word]) -> Option<()> {
        let offset = self.offset_of(position)?;
        // The last of these words is where the detachment goes.
        let [head, attributes @ .., _] = self.host.block(self.start..self.end).get(offset..=self.used)? else {
            return None;
        };
        let head = Head(head.load(Relaxed));
        if head.body_words() != attributes.len() || attributes.len() > ATTRIBUTE_WORDS {
            return None;
        }
        let fill = |words: &[H::Word]| {
            if let Some((fixed, rest)) = words.split_first_chunk::<{ Origin::WORDS }>() {
                store_all(fixed, 0, &origin(self.span_ref(position, SpanRef::DETACHED), &self.context, head).words());
                copy(attributes, rest);
            }
        };
        slot::claim_with(slot, fill).then_some(())?;
        self.mark(offset, 0);
        self.append(kind::DETACH, offset as u32, 0, |_| Some(0));
        Some(())
    }

    /// Takes the span at `position` off this ring's hands. First `keep` gets a copy of its begin,
    /// if there is one, so that the span is in some slot at every moment.
    #[inline]
    pub fn detach(&mut self, position: u64, keep: impl FnOnce(&Saved)) {
        let mut saved = Saved::default();
        let mut index = None;
        let found = match self.offset_of(position) {
            Some(offset) => {
                self.copy_begin(offset, &self.context_at(offset), &mut saved);
                self.mark(offset, 0);
                true
            }
            None => {
                index = self.load_slot(position, &mut saved);
                index.is_some()
            }
        };
        if found {
            let span = saved.origin().span;
            let span = SpanRef { flags: span.flags | SpanRef::DETACHED, ..span };
            saved.0[..SpanRef::WORDS].copy_from_slice(&span.words());
            keep(&saved);
        }
        if self.make_room(1 + SpanRef::WORDS, Need::Closing).is_some() {
            match self.offset_of(position) {
                Some(offset) => self.append(kind::DETACH, offset as u32, 0, |_| Some(0)),
                None => self.append_words(kind::DETACH, 0, 0, [&self.span_ref(position, 0).words(), &[]]),
            };
        }
        if let Some(index) = index {
            self.release_slot(index);
        }
    }

    /// Copies the spans that are open in the current block to slots, and clears the marks.
    pub(super) fn save_open_spans(&mut self) {
        let mut context = self.first_context();
        for first in (0..self.used).step_by(MARKS_PER_SCAN) {
            let marks = self.marks.get(first..first + MARKS_PER_SCAN).unwrap_or(&[]);
            if marks.iter().fold(0, |any, mark| any | mark) == 0 {
                continue;
            }
            for offset in first..first + MARKS_PER_SCAN {
                match self.marks.get_mut(offset).map(core::mem::take) {
                    Some(OPEN_BEGIN) => self.save(offset, &context),
                    Some(CONTEXT_CHANGE) => self.replay(offset, &mut context),
                    _ => {}
                }
            }
        }
    }

    fn save(&mut self, offset: usize, context: &Context) {
        self.mark(offset, 0);
        let usable = if self.host.is_seed() { RingHeader::FEW_SLOTS } else { self.header.slots as usize };
        let slots = self.slots.get(..usable).unwrap_or(&[]);
        let free = slots.iter().position(|&position| position == 0);
        // A span that an exited thread leaked gives way to a live thread's.
        let leaked = || slots.iter().position(|&position| position < self.adopted_at);
        let position = self.base + offset as u64;
        let Some(index) = free.or_else(leaked) else { return self.note_unsaved(position) };
        if free.is_none() {
            self.release_slot(index);
        }
        let mut saved = Saved::default();
        self.copy_begin(offset, context, &mut saved);
        if slot::claim(self.slot(index), &saved) {
            self.slots[index % RingHeader::MAX_SLOTS] = position;
        } else {
            self.note_unsaved(position);
        }
    }

    fn note_unsaved(&mut self, position: u64) {
        let first = if self.unsaved.is_empty() { position } else { self.unsaved.start.min(position) };
        self.unsaved = first..self.unsaved.end.max(position + 1);
    }

    fn slot(&self, index: usize) -> &[H::Word] {
        self.host.words().get(RingHeader::WORDS + index * slot::WORDS..).unwrap_or(&[])
    }

    fn load_slot(&self, position: u64, saved: &mut Saved) -> Option<usize> {
        let index = self.slots.iter().position(|&held| held == position)?;
        saved.load(self.slot(index));
        Some(index)
    }

    fn release_slot(&mut self, index: usize) {
        slot::release(self.slot(index));
        self.slots[index % RingHeader::MAX_SLOTS] = 0;
    }

    #[inline]
    fn read<const N: usize>(&self, offset: usize) -> [u64; N] {
        let mut words = [0; N];
        self.host.words().copy_words(self.start + offset, &mut words);
        words
    }

    fn first_context(&self) -> Context {
        let BlockHeader { anchor, thread, step, .. } = self.read::<{ BlockHeader::WORDS }>(0).into();
        Context { anchor, thread, step }
    }

    fn replay(&self, offset: usize, context: &mut Context) {
        match Head(self.read::<1>(offset)[0]).kind() {
            kind::ANCHOR => context.anchor = self.read::<{ Anchor::WORDS }>(offset + 1).into(),
            kind::THREAD => context.thread = self.read::<{ ThreadState::WORDS }>(offset + 1).into(),
            _ => context.step = self.read::<{ StepState::WORDS }>(offset + 1).into(),
        }
    }

    #[inline]
    fn context_at(&self, offset: usize) -> Context {
        if offset > self.context_changed_at {
            return self.context;
        }
        let mut context = self.first_context();
        let marks = self.marks.iter().take(offset).enumerate();
        marks.filter(|&(_, &mark)| mark == CONTEXT_CHANGE).for_each(|(at, _)| self.replay(at, &mut context));
        context
    }

    #[inline]
    fn copy_begin(&self, offset: usize, context: &Context, saved: &mut Saved) {
        let head = Head(self.read::<1>(offset)[0]);
        let (fixed, attributes) = saved.0.split_at_mut(Origin::WORDS);
        let (length, flags) = match attributes.get_mut(..head.body_words()) {
            Some(out) => {
                self.host.words().copy_words(self.start + offset + 1, out);
                (out.len(), 0)
            }
            None => (self.shorten(offset + 1, head.body_words(), attributes), SpanRef::SHORTENED),
        };
        let head = Head::new(kind::BEGIN, length, head.subject(), head.ticks());
        fixed.copy_from_slice(&origin(self.span_ref(self.base + offset as u64, flags), context, head).words());
    }

    #[cold]
    #[inline(never)]
    fn shorten(&self, offset: usize, length: usize, out: &mut [u64]) -> usize {
        let whole = self.read::<MAX_BODY_WORDS>(offset);
        attribute::shorten(whole.get(..length).unwrap_or(&[]), out).min(ATTRIBUTE_WORDS)
    }
}
