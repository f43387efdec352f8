//! Events in columns: the one form in which they leave the decoder.
//!
//! A **batch** is the events that one segment of a ring completes, in the order in which they end. A
//! [`Row`] is a name with its op type, kind and category, so that adding up by name is indexing an array.
//! A **scan** passes all the selected events of a run to one [`BatchSink`] or several.
//!
//! A batch is made in three stages. Its segment is *read*; its begins and ends are *paired*, which gives
//! the times; and its events are *described*, which gives rows, flags and keys. Only pairing needs to know
//! what came before, so only it takes turns, and it does so in one order however many threads there are.
//!
//! ```no_run
//! use steptrace_decode::{Batch, Catalog, Selection};
//!
//! let run = Catalog::open(["steptrace.data"])?.load_newest();
//! let mut self_ns = Vec::new();
//! run.scan(&Selection::default(), &mut |batch: &Batch<'_>| {
//!     for (row, ns) in batch.rows().iter().zip(batch.self_ns()) {
//!         self_ns.resize(self_ns.len().max(row.index() + 1), 0);
//!         self_ns[row.index()] += ns;
//!     }
//! });
//! for ((_, row), ns) in run.rows().zip(self_ns) {
//!     println!("{:?} took {ns} ns", row.name);
//! }
//! # Ok::<(), steptrace_decode::Error>(())
//! ```

mod describe;
mod edit;
mod flags;
mod rows;
mod scan;

use std::ops::Range;
use std::sync::Arc;

pub use flags::{Flags, Keys};
pub(crate) use rows::RowTable;
pub use rows::{Row, RowId};
pub(crate) use scan::Refine;
pub use scan::{BatchSink, Split};
use steptrace_format::layout::{StepState, ThreadState};
use steptrace_format::{Category, EventKind};

use crate::event::{Event, Point, Sink, Span, SpanId, StepRef, Thread};
use crate::process::Process;

/// What neighbouring events have in common.
#[derive(Clone, Debug)]
pub(crate) struct Surroundings {
    pub(crate) thread: ThreadState,
    pub(crate) step: StepState,
    pub(crate) ring: u32,
    /// The position in the ring of a record, less its index in [`Batch::words`]. It can wrap.
    pub(crate) base: u64,
    /// What the ticks of a start, and those of an end, count from.
    pub(crate) anchor_ticks: [u64; 2],
    /// The parent of the events that have none in their own block, and when it began.
    pub(crate) parent: Option<(SpanId, u64)>,
    /// The innermost annotation, and its tag.
    pub(crate) annotation: Option<(SpanId, Arc<str>)>,
}

/// Where to find what is seldom asked of an event.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    /// The index in [`Batch::words`] of its head, which its attributes follow.
    pub(crate) head: u32,
    pub(crate) attribute_words: u32,
    /// The index of its parent's head, or 0 for the parent in its surroundings.
    pub(crate) parent: u32,
    pub(crate) end_ticks: i32,
    pub(crate) parent_start_ns: u64,
    pub(crate) surroundings: u32,
    /// If its times were replaced, the number in [`Batch::recorded_ns`] of those that it had, from 1.
    pub(crate) recorded: u32,
}

/// Some events of one process, as columns of equal length.
///
/// They are in the order in which they ended, so children come before their parents. A span that is open,
/// clipped or detached comes with the last of its records or at the end of its process, so a batch can hold
/// several threads. Times are Unix nanoseconds on the run's clock.
pub struct Batch<'a> {
    process: &'a Process,
    table: &'a RowTable,
    pub(crate) number: usize,
    pub(crate) follows_given_times: bool,
    /// The segment's blocks, and after them copies of the begin records that came from elsewhere.
    pub(crate) words: Vec<u64>,
    pub(crate) surroundings: Vec<Surroundings>,
    pub(crate) recorded_ns: Vec<(u64, u64)>,
    /// How much of the columns is in use. They keep their lengths, so that filling them takes no checks.
    pub(crate) len: usize,
    pub(crate) columns: Columns,
}

#[derive(Default)]
pub(crate) struct Columns {
    pub(crate) start_ns: Vec<u64>,
    pub(crate) end_ns: Vec<u64>,
    pub(crate) self_ns: Vec<u64>,
    pub(crate) flags: Vec<Flags>,
    pub(crate) places: Vec<Place>,
    rows: Vec<RowId>,
    kinds: Vec<EventKind>,
    categories: Vec<Category>,
    keys: Vec<Keys>,
}

/// Consecutive events of a batch that are of one thread and one step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stretch<'a> {
    /// Their indexes in the columns.
    pub events: Range<usize>,
    /// Their thread.
    pub thread: Thread<'a>,
    /// Their step.
    pub step: Option<StepRef<'a>>,
}

impl<'a> Batch<'a> {
    /// The process that recorded the events.
    #[inline]
    pub fn process(&self) -> &'a Process {
        self.process
    }

    /// Rises within the process, in the order in which a scan with one sink passes batches on.
    pub fn number(&self) -> usize {
        self.number
    }

    /// How many events it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no event. A sink never gets such a batch.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The row of each event.
    #[inline]
    pub fn rows(&self) -> &[RowId] {
        &self.columns.rows[..self.len]
    }

    /// The kind of each event, which is that of its row.
    #[inline]
    pub fn kinds(&self) -> &[EventKind] {
        &self.columns.kinds[..self.len]
    }

    /// The category of each event, which is that of its row.
    #[inline]
    pub fn categories(&self) -> &[Category] {
        &self.columns.categories[..self.len]
    }

    /// When each event began.
    #[inline]
    pub fn start_ns(&self) -> &[u64] {
        &self.columns.start_ns[..self.len]
    }

    /// When each event ended. This is never before its start, and for a point it is the same.
    #[inline]
    pub fn end_ns(&self) -> &[u64] {
        &self.columns.end_ns[..self.len]
    }

    /// The [self time](Span::self_ns) of each event, which is 0 for a point.
    #[inline]
    pub fn self_ns(&self) -> &[u64] {
        &self.columns.self_ns[..self.len]
    }

    /// What is special about each event.
    #[inline]
    pub fn flags(&self) -> &[Flags] {
        &self.columns.flags[..self.len]
    }

    /// Which of the format's attributes each event or its call site has.
    #[inline]
    pub fn keys(&self) -> &[Keys] {
        &self.columns.keys[..self.len]
    }

    /// The threads and steps of the events. The stretches cover the batch, in order.
    pub fn stretches(&self) -> impl Iterator<Item = Stretch<'_>> {
        let state = |place: &Place| {
            let Surroundings { thread, step, .. } = &self.surroundings[place.surroundings as usize];
            (thread, step)
        };
        let are_alike =
            move |one: &Place, next: &Place| one.surroundings == next.surroundings || state(one) == state(next);
        let mut end = 0;
        self.columns.places[..self.len].chunk_by(are_alike).map(move |places| {
            let first = self.event(end);
            end += places.len();
            Stretch { events: first.index()..end, thread: first.thread(), step: first.step() }
        })
    }

    /// What the id of a row stands for.
    #[inline]
    pub fn row(&self, id: RowId) -> &'a Row {
        self.table.get(id)
    }

    /// The event at an index of the columns.
    ///
    /// # Panics
    ///
    /// If the batch is not that long.
    #[inline]
    pub fn event(&self, at: usize) -> Event<'_> {
        assert!(at < self.len, "the batch has no such event");
        Event::new(self, at)
    }

    /// The [event](Self::event) at an index, if it is a span.
    #[inline]
    pub fn span(&self, at: usize) -> Option<Span<'_>> {
        self.event(at).as_span()
    }

    /// The [event](Self::event) at an index, if it is a point.
    #[inline]
    pub fn point(&self, at: usize) -> Option<Point<'_>> {
        self.event(at).as_point()
    }

    /// All its events.
    pub fn events(&self) -> impl ExactSizeIterator<Item = Event<'_>> {
        (0..self.len).map(|at| Event::new(self, at))
    }

    /// Passes its events to `sink`, one at a time.
    pub fn feed(&self, sink: &mut impl Sink) {
        for event in self.events() {
            match event.as_span() {
                Some(span) => sink.span(&span),
                None => sink.point(&Point(event)),
            }
        }
    }
}

impl std::fmt::Debug for Batch<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.events()).finish()
    }
}
