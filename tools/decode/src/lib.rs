//! Reads steptrace recordings as a stream of events.
//!
//! A [`Catalog`] finds the runs under some paths. A [`Run`] streams its spans and points, paired and on
//! one clock, and returns a [`Report`] of what was lost or damaged. A [`Sink`] takes them one at a time,
//! and a [`BatchSink`] in [columns](batch), which is faster.
//!
//! Nothing in a recording is trusted, and the program that made it can still be running. A [`Tail`] follows
//! such a program, and reads only what is new.
//!
//! ```no_run
//! use steptrace_decode::{Catalog, Selection, Sink, Span};
//!
//! struct Print;
//!
//! impl Sink for Print {
//!     fn span(&mut self, span: &Span<'_>) {
//!         println!("{} took {} ns", span.name(), span.duration_ns());
//!     }
//! }
//!
//! let run = Catalog::open(["steptrace.data"])?.load_newest();
//! let report = run.decode(&Selection::default(), &mut Print);
//! println!("{} events were overwritten", report.events.overwritten);
//! # Ok::<(), steptrace_decode::Error>(())
//! ```
#![forbid(unsafe_code)]

#[cfg(feature = "archive")]
pub mod archive;
pub mod batch;
mod captures;
mod catalog;
mod clock;
mod condition;
mod context;
mod cpu_time;
mod description;
mod error;
mod event;
pub mod file_kind;
mod grouping;
pub mod index;
mod left_out;
mod names;
mod number;
#[cfg_attr(not(feature = "archive"), expect(dead_code, reason = "only archives hold lists"))]
mod numbers;
pub mod packed;
mod pairing;
mod process;
mod report;
mod run;
mod selection;
mod source;
pub mod stepstats;
mod tail;
mod value;
pub mod wire;

pub use batch::{Batch, BatchSink, Flags, Keys, Row, RowId, Split, Stretch};
pub use captures::{Capture, CapturedStep};
pub use catalog::{AttemptEntry, Catalog, RunEntry};
pub use clock::{ClockBreak, ClockBreakKind, Correction};
pub use condition::Condition;
pub use context::{Cancelled, Context, Progress};
pub use description::{Description, Role, State};
pub use error::{Damage, Error};
pub use event::{Collective, Event, Field, FieldName, Point, Sink, Span, SpanId, Status, StepRef, Thread, Transfer};
pub use left_out::LeftOutStep;
pub use names::GraphNode;
pub use number::Number;
pub use process::{Process, SettingsChange};
pub use report::{EventCounts, Gap, GapCause, LostForks, ProcessReport, Report, ThreadReport};
pub use run::Run;
pub use selection::{Selection, StepChoice};
pub use steptrace_format::shortage::Shortage;
pub use steptrace_format::{Category, EventKind, key};
pub use tail::Tail;
pub use value::Value;
