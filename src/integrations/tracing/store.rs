//! What the layer knows of each live span.
//!
//! The registry's extensions cost an allocation per span, and a lookup and a lock per entry. So a
//! span that is small and never changes lies in a table of atomics, at a place that its id gives.
//! The others, and those whose place is taken, are extensions.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use steptrace_format::memory::store_all;
use tracing_core::Subscriber;
use tracing_core::span::Id;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::callsite::{TracingSite, spread};
use super::occupant;
use super::polls::Polls;
use crate::api::step::DetachedStep;
use crate::os::Published;
use crate::runtime::thread::StepContext;
use crate::store::value::Flow;

const SLOT_BITS: u32 = 10;
const FIELD_WORDS: usize = 25;
const IS_BOUND: u64 = 1 << 32;
const HAS_STEP: u64 = 1 << 33;

/// A span, but for its fields.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) callsite: &'static TracingSite,
    pub(super) step: StepContext,
    /// Whether it is in `step` even on a thread that is in another one.
    pub(super) is_bound: bool,
}

/// A span as an extension.
pub(super) struct Extended {
    pub(super) head: Head,
    pub(super) fields: Vec<u64>,
    /// The step that it is.
    pub(super) step: Option<Arc<DetachedStep>>,
    /// Whether some of its fields are in no record yet, though they were added after its creation.
    pub(super) is_unwritten: bool,
    /// The flows that its next entry follows.
    pub(super) follows: Vec<Flow>,
    pub(super) polls: Polls,
}

impl Extended {
    pub(super) fn new(head: Head, fields: &[u64]) -> Self {
        Self {
            head,
            fields: fields.to_vec(),
            step: None,
            is_unwritten: false,
            follows: Vec::new(),
            polls: Polls::default(),
        }
    }
}

#[repr(C, align(64))]
struct Slot {
    /// The id of the span that it holds, or 0.
    id: AtomicU64,
    callsite: Published<TracingSite>,
    /// The number of words in `fields`, `IS_BOUND` and `HAS_STEP`.
    shape: AtomicU64,
    polls: Polls,
    step: [AtomicU64; 3],
    fields: [AtomicU64; FIELD_WORDS],
}

impl Slot {
    fn new() -> Self {
        let (id, shape, polls, step, fields) = Default::default();
        Self { id, callsite: Published::new(), shape, polls, step, fields }
    }

    /// Nobody asks for `id` before the span's creation has returned, so it can be set first.
    #[inline]
    fn claim(&self, id: &Id, head: Head, fields: &[u64]) -> bool {
        if fields.len() > FIELD_WORDS || !occupant::claim(&self.id, id.into_u64()) {
            return false;
        }
        self.callsite.set(Some(head.callsite));
        let flags = (u64::from(head.is_bound) * IS_BOUND) | (u64::from(head.step != StepContext::NONE) * HAS_STEP);
        self.shape.store(fields.len() as u64 | flags, Relaxed);
        self.polls.set(&Polls::default());
        store_all(&self.step, 0, &head.step.to_words());
        store_all(&self.fields, 0, fields);
        true
    }

    #[inline]
    fn holds(&self, id: &Id) -> bool {
        self.id.load(Relaxed) == id.into_u64()
    }

    /// Fails also if another thread moves the span to an extension meanwhile.
    #[inline]
    fn read<'a>(&self, id: &Id, buffer: &'a mut [u64; FIELD_WORDS]) -> Option<(Head, &'a [u64])> {
        let (callsite, shape) = (self.callsite.get()?, self.shape.load(Relaxed));
        let step = StepContext::from_words(self.step.each_ref().map(|word| word.load(Relaxed)));
        let fields = buffer.get_mut(..shape as u32 as usize)?;
        fields.iter_mut().zip(&self.fields).for_each(|(out, word)| *out = word.load(Relaxed));
        let head = Head { callsite, step, is_bound: shape & IS_BOUND != 0 };
        occupant::held_throughout(&self.id, id.into_u64()).then_some((head, fields))
    }

    #[inline]
    fn free(&self) {
        occupant::free(&self.id);
    }
}

#[derive(Default)]
pub(super) struct Store {
    /// Made for the first span, so that a layer that records nothing holds no memory.
    slots: OnceLock<Box<[Slot]>>,
}

impl Store {
    /// `None` if the store has never held a span.
    #[inline]
    fn slot(&self, id: &Id) -> Option<&Slot> {
        // The registry counts the reuses of an id in its top bits. Leaving them out keeps a loop of
        // spans on the same cache lines.
        const REUSE_BITS: u32 = 13;
        self.slots.get()?.get(spread(id.into_u64() & u64::MAX >> REUSE_BITS, SLOT_BITS))
    }

    #[inline]
    pub(super) fn insert<S>(
        &self,
        id: &Id,
        head: Head,
        fields: &[u64],
        step: Option<DetachedStep>,
        spans: &Context<'_, S>,
    ) where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        self.slots.get_or_init(|| std::iter::repeat_with(Slot::new).take(1 << SLOT_BITS).collect());
        if (step.is_some() || !self.slot(id).is_some_and(|slot| slot.claim(id, head, fields)))
            && let Some(span) = spans.span(id)
        {
            span.extensions_mut().replace(Extended { step: step.map(Arc::new), ..Extended::new(head, fields) });
        }
    }

    /// The call site and the polls of a span that is in the table, if it has neither fields nor a step.
    #[inline(always)]
    pub(super) fn bare(&self, id: &Id) -> Option<(&'static TracingSite, &Polls)> {
        let slot = self.slot(id)?;
        let (callsite, shape) = (slot.callsite.get(), slot.shape.load(Relaxed));
        Some((callsite.filter(|_| shape == 0 && occupant::held_throughout(&slot.id, id.into_u64()))?, &slot.polls))
    }

    /// Calls `then` with a span that is in the table.
    #[inline]
    pub(super) fn read_plain<R>(&self, id: &Id, then: impl FnOnce(Head, &[u64], &Polls) -> R) -> Option<R> {
        let slot = self.slot(id)?;
        slot.read(id, &mut [0; FIELD_WORDS]).map(|(head, fields)| then(head, fields, &slot.polls))
    }

    /// Calls `then` with a span that is an extension, or that has to become one to be changed.
    ///
    /// `then` holds the span's lock, so it must not record: a collector might use `tracing`.
    pub(super) fn change<S, R>(
        &self,
        id: &Id,
        spans: &Context<'_, S>,
        then: impl FnOnce(&mut Extended) -> R,
    ) -> Option<R>
    where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        let (slot, span) = (self.slot(id)?, spans.span(id)?);
        let mut extensions = span.extensions_mut();
        if let Some(extended) = self.read_plain(id, |head, fields, _| Extended::new(head, fields)) {
            extended.polls.set(&slot.polls);
            extensions.replace(extended);
            slot.free();
        }
        extensions.get_mut().map(then)
    }

    pub(super) fn head<S>(&self, id: &Id, spans: &Context<'_, S>) -> Option<Head>
    where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        self.read_plain(id, |head, _, _| head).or_else(|| self.change(id, spans, |span| span.head))
    }

    /// Forgets a span, and returns it if it was an extension.
    #[inline]
    pub(super) fn remove<S>(&self, id: &Id, spans: &Context<'_, S>) -> Option<Extended>
    where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        let slot = self.slot(id)?;
        if slot.holds(id) {
            slot.free();
            return None;
        }
        spans.span(id)?.extensions_mut().remove()
    }
}
