//! A span between its begin and its end.

use steptrace_format::attribute::CUT_MARKER;
use steptrace_format::layout::{Origin, SpanRef, StepState, ThreadState};
use steptrace_format::record::Head;

use crate::event::SpanId;
use crate::process::Process;

#[derive(Clone, Default)]
pub(super) struct OpenSpan {
    pub(super) id: SpanId,
    pub(super) site: u32,
    /// Ticks and time.
    pub(super) start: (u64, u64),
    pub(super) thread: ThreadState,
    pub(super) step: StepState,
    pub(super) parent: Option<(SpanId, u64)>,
    pub(super) self_ns: u64,
    pub(super) attributes: Vec<u64>,
    pub(super) is_detached: bool,
    /// False once it has left the stack, whose entries are reused.
    pub(super) is_live: bool,
}

pub(super) fn span_id(span: SpanRef) -> SpanId {
    SpanId { ring: span.ring, position: span.position }
}

impl OpenSpan {
    /// Reads an [`Origin`] and its attributes.
    pub(super) fn from_origin(process: &Process, words: &[u64]) -> Option<Self> {
        let origin = Origin::from_words(words)?;
        let head = Head(origin.head);
        let ticks = origin.anchor_ticks.wrapping_add_signed(head.ticks().into());
        let mut attributes = words[Origin::WORDS..].get(..head.body_words())?.to_vec();
        if origin.span.flags & SpanRef::SHORTENED != 0 {
            attributes.push(CUT_MARKER);
        }
        Some(Self {
            id: span_id(origin.span),
            site: head.subject(),
            start: (ticks, process.piece(origin.anchor_ticks, origin.anchor_ns, ticks).first_ns()),
            thread: origin.thread,
            step: origin.step,
            attributes,
            is_detached: origin.span.flags & SpanRef::DETACHED != 0,
            ..Self::default()
        })
    }
}
