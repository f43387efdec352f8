//! One event of a batch, and the sink that takes them one at a time.

mod attributes;
mod field;
mod parts;
mod sink;
mod span;

pub(crate) use attributes::latest_text;
pub use field::Field;
pub use parts::{Collective, FieldName, SpanId, StepRef, Thread, Transfer};
pub(crate) use sink::OneAtATime;
pub use sink::Sink;
pub use span::{Point, Span, Status};
use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::layout::{StepState, ThreadState};
use steptrace_format::record::Head;
use steptrace_format::{Category, EventKind, key};

use crate::batch::{Batch, Flags, Keys, Place, RowId, Surroundings};
use crate::names::Site;
use crate::process::Process;

/// What spans and points have in common. Times are Unix nanoseconds on the run's clock.
///
/// It is only a place in a [`Batch`]. An attribute is parsed each time that a method asks for it.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub(crate) batch: &'a Batch<'a>,
    at: usize,
}

impl<'a> Event<'a> {
    #[inline]
    pub(crate) fn new(batch: &'a Batch<'a>, at: usize) -> Self {
        Self { batch, at }
    }

    #[inline]
    fn place(&self) -> &'a Place {
        &self.batch.columns.places[self.at]
    }

    #[inline]
    fn surroundings(&self) -> &'a Surroundings {
        &self.batch.surroundings[self.place().surroundings as usize]
    }

    /// The id of the span of its block whose head is at this index of the batch's words.
    #[inline]
    fn id_at(&self, head: u32) -> SpanId {
        let Surroundings { ring, base, .. } = *self.surroundings();
        SpanId { ring, position: base.wrapping_add(head.into()) }
    }

    #[inline]
    pub(crate) fn head(&self) -> Head {
        Head(self.batch.words[self.place().head as usize])
    }

    #[inline]
    pub(crate) fn site(&self) -> &'a Site {
        self.process().names.site(self.head().subject())
    }

    #[inline]
    pub(crate) fn thread_state(&self) -> &'a ThreadState {
        &self.surroundings().thread
    }

    #[inline]
    pub(crate) fn step_state(&self) -> &'a StepState {
        &self.surroundings().step
    }

    /// Its index in the columns of its batch.
    #[inline]
    pub fn index(&self) -> usize {
        self.at
    }

    /// The [number](Batch::number) of its batch. With its index, it orders a thread's points that have one time.
    pub fn batch_number(&self) -> usize {
        self.batch.number()
    }

    /// Its row.
    #[inline]
    pub fn row(&self) -> RowId {
        self.batch.rows()[self.at]
    }

    /// Whether its row has its name and op type, as all do until the run has too many.
    #[inline]
    pub fn has_own_row(&self) -> bool {
        self.batch.row(self.row()).name.is_some()
    }

    /// What is special about it.
    #[inline]
    pub fn flags(&self) -> Flags {
        self.batch.columns.flags[self.at]
    }

    /// Which of the format's attributes it or its call site has.
    #[inline]
    pub fn keys(&self) -> Keys {
        self.batch.keys()[self.at]
    }

    /// The same, if it is a span.
    #[inline]
    pub fn as_span(&self) -> Option<Span<'a>> {
        (!self.flags().contains(Flags::POINT)).then_some(Span(*self))
    }

    /// The same, if it is a point.
    #[inline]
    pub fn as_point(&self) -> Option<Point<'a>> {
        self.flags().contains(Flags::POINT).then_some(Point(*self))
    }

    /// When it began.
    #[inline]
    pub fn start_ns(&self) -> u64 {
        self.batch.columns.start_ns[self.at]
    }

    /// When it ended. This is never before its start, and for a point it is the same.
    #[inline]
    pub fn end_ns(&self) -> u64 {
        self.batch.columns.end_ns[self.at]
    }

    /// When its begin and its end were recorded, whatever times its caller gave.
    #[inline]
    pub fn recorded_ns(&self) -> (u64, u64) {
        match self.place().recorded.checked_sub(1) {
            Some(index) => self.batch.recorded_ns[index as usize],
            None => (self.start_ns(), self.end_ns()),
        }
    }

    /// The process that recorded it.
    #[inline]
    pub fn process(&self) -> &'a Process {
        self.batch.process()
    }

    /// Which macro recorded it.
    #[inline]
    pub fn kind(&self) -> EventKind {
        self.batch.kinds()[self.at]
    }

    /// Its name. One that was cut ends in `…`.
    #[inline]
    pub fn name(&self) -> &'a str {
        self.batch.row(self.row()).name.as_deref().unwrap_or_else(|| self.stored_name())
    }

    /// An activity's op type.
    #[inline]
    pub fn op_type(&self) -> Option<&'a str> {
        let row = self.batch.row(self.row());
        if row.name.is_some() { row.op_type.as_deref() } else { self.stored_op_type() }
    }

    /// Its category. One from a later version is `User`.
    #[inline]
    pub fn category(&self) -> Category {
        self.batch.categories()[self.at]
    }

    /// Its level.
    pub fn level(&self) -> u8 {
        self.number(key::LEVEL).map_or(self.site().level, |level| level as u8)
    }

    /// The thread that recorded it. For a span, the one that began it.
    #[inline]
    pub fn thread(&self) -> Thread<'a> {
        let ThreadState { serial, os_id, name, .. } = *self.thread_state();
        Thread { serial, os_id, name: self.process().names.text(name).unwrap_or("") }
    }

    /// The serial of that thread, which is cheaper to get.
    #[inline]
    pub fn thread_serial(&self) -> u32 {
        self.thread_state().serial
    }

    /// The step that it is in. A step's own span is in it.
    #[inline]
    pub fn step(&self) -> Option<StepRef<'a>> {
        let StepState { id, serial, session, level } = *self.step_state();
        (serial != 0).then(|| StepRef {
            id,
            serial: (serial != StepState::BY_ID).then_some(serial),
            session: self.process().names.session(session),
            level: level.checked_sub(1).map(|level| level as u8),
        })
    }

    /// The id of that step, which is cheaper to get.
    #[inline]
    pub fn step_id(&self) -> Option<u64> {
        (self.step_state().serial != 0).then_some(self.step_state().id)
    }

    /// Its own device, or else its thread's, or else its process's.
    pub fn device(&self) -> &'a str {
        let of_thread = || self.process().names.text(self.thread_state().device);
        self.text(key::DEVICE).or_else(of_thread).unwrap_or(self.process().default_device())
    }

    /// The source file and line of its macro.
    pub fn location(&self) -> Option<(&'a str, u64)> {
        Some((self.text(key::FILE)?, self.number(key::LINE)?))
    }

    /// The innermost span that was open on the thread when this event began.
    #[inline]
    pub fn parent(&self) -> Option<SpanId> {
        match self.place().parent {
            0 => self.surroundings().parent.map(|(id, _)| id),
            head => Some(self.id_at(head)),
        }
    }

    /// When the begin of that span was recorded.
    #[inline]
    pub fn parent_start_ns(&self) -> Option<u64> {
        match self.place().parent {
            0 => self.surroundings().parent.map(|(_, start_ns)| start_ns),
            _ => Some(self.place().parent_start_ns),
        }
    }

    /// For a launch or an annotation: the innermost annotation, which can be the event itself, and
    /// the names of all the open ones joined with `::`.
    pub fn annotation(&self) -> Option<(SpanId, &'a str)> {
        let (id, tag) = self.surroundings().annotation.as_ref()?;
        (self.kind() == EventKind::Launch || *id == self.id_at(self.place().head)).then_some((*id, tag))
    }

    /// Whether the event has nothing but what its site gives.
    #[inline]
    pub fn is_bare(&self) -> bool {
        self.place().attribute_words == 0
    }

    /// Whether one of its texts or lists was cut to fit, or its last fields were lost with its block.
    pub fn is_cut(&self) -> bool {
        let is_marked = |value| self.process().names.resolve(value).is_some_and(is_cut_name);
        fn is_cut_name(text: &str) -> bool {
            text.len() + 4 > steptrace_format::text::MAX_TEXT_BYTES && text.ends_with(steptrace_format::text::CUT_MARK)
        }
        is_cut_name(self.name())
            || Attributes(self.own_attributes()).any(|attribute| attribute.cut || is_marked(attribute.value))
    }

    /// Whether its times are the caller's own, so that it need not nest with its thread's other spans.
    #[inline]
    pub fn has_given_times(&self) -> bool {
        self.flags().contains(Flags::GIVEN_TIMES)
    }

    /// Whether the caller gave a negative size or time, or an end before the start. The size is then
    /// unknown, or the duration is 0.
    #[inline]
    pub fn is_invalid(&self) -> bool {
        self.flags().contains(Flags::INVALID)
    }

    /// The size of a transfer or a collective.
    pub fn bytes(&self) -> Option<u64> {
        self.number(key::BYTES)
    }

    /// Its facts, if it is either side of a transfer. Its name is the tensor's.
    pub fn transfer(&self) -> Option<Transfer<'a>> {
        (self.kind() == EventKind::Transfer || self.kind().is_send()).then(|| Transfer {
            from: self.text(key::FROM).unwrap_or(""),
            to: self.text(key::TO).unwrap_or(""),
            id: self.attribute(key::ID),
            method: self.text(key::METHOD).unwrap_or("RecvTensor"),
            details: self.text(key::DETAILS).unwrap_or(""),
        })
    }

    /// Its facts, if it is a collective, or device work that names the group and the number of one.
    pub fn collective(&self) -> Option<Collective<'a>> {
        let is_kernel = || self.text(key::GROUP).is_some() && self.number(key::SEQ).is_some();
        (self.kind() == EventKind::Collective || self.kind() == EventKind::DeviceWork && is_kernel()).then(|| {
            Collective {
                group: self.text(key::GROUP).unwrap_or(""),
                seq: self.number(key::SEQ).unwrap_or(0),
                size: self.number(key::SIZE),
                rank: self.number(key::RANK).or(self.process().description().given_rank()),
            }
        })
    }

    fn numbers(&self, key: u32) -> impl Iterator<Item = u64> {
        Attributes(self.own_attributes()).filter_map(move |found| match found.value {
            Raw::Uint(number) if found.key == key => Some(number),
            _ => None,
        })
    }

    /// The flows that start at it. Their ids are unique within the process.
    pub fn flows_out(&self) -> impl Iterator<Item = u64> {
        self.numbers(key::FLOW_OUT)
    }

    /// The flows that it follows.
    pub fn flows_in(&self) -> impl Iterator<Item = u64> {
        self.numbers(key::FLOW_IN)
    }

    /// When it was ready to run: the caller's time, or that of the flow that it began with.
    pub fn scheduled_ns(&self) -> Option<u64> {
        self.number(key::SCHEDULED)
    }

    /// The id that joins device work to its launch, within the process.
    pub fn correlation(&self) -> Option<u64> {
        self.number(key::CORRELATION)
    }
}

impl std::fmt::Debug for Event<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (formatter.debug_struct("Event"))
            .field("kind", &self.kind())
            .field("name", &self.name())
            .field("ns", &(self.start_ns()..self.end_ns()))
            .field("thread", &self.thread())
            .field("step", &self.step())
            .field("flags", &self.flags())
            .field("fields", &self.fields().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
