//! What libsteptrace needs besides the public API, to serve languages that have no guards.
//!
//! There a span is plain data, which can be copied, kept for too long, or given to another thread. So it is a
//! [`Claim`], and is checked at each use. A site is made without allocating, since a signal handler can be the first
//! to reach it.

use std::borrow::Cow;
use std::fmt;

use steptrace_format::record::kind;
pub use steptrace_format::syntax::parse_category;
pub use steptrace_format::text::MAX_TEXT_BYTES;
use steptrace_format::{Category, EventKind};

use crate::api::declared::{self, Parameter};
pub use crate::api::declared::{Declared, MOST_VALUES, Problem, UNNAMED, usual_category};
use crate::api::grammar::{self, NOTHING};
use crate::api::name::Name;
use crate::api::op::register_node;
use crate::api::span::Span;
use crate::os::{self, clock};
use crate::runtime::collector::SpanId;
use crate::runtime::gate::Gate;
pub use crate::runtime::gate::GateCopy;
pub use crate::runtime::lifecycle::{configured_filter, finish, mark_exited};
use crate::runtime::route::Route;
use crate::runtime::thread::Entered;
use crate::runtime::{emit, process, thread};
use crate::store::site::Site;
use crate::store::value::{Args, Datum, Value};

/// A guard that has been turned into data, with the thread that it belongs to.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// A span's token or a step's ticket. It is 0 if the guard held nothing.
    pub id: u64,
    /// The [`thread_number`].
    pub thread: u64,
}

/// A number that is not 0 and that no other thread of the process has had.
#[inline]
pub fn thread_number() -> u64 {
    thread::number()
}

/// The system's id for this thread.
pub fn os_thread_id() -> u32 {
    os::thread_id()
}

impl Claim {
    #[inline]
    fn new(id: u64) -> Self {
        Self { id, thread: if id == 0 { 0 } else { thread::number() } }
    }

    /// Whether this is its thread.
    #[inline(always)]
    pub fn is_on_its_thread(self) -> bool {
        self.thread == thread::known_number()
    }

    /// Leaves the span open.
    #[inline]
    pub fn of_span(span: Span) -> Self {
        Self::new(span.into_token())
    }

    /// The guard again, if this is its thread and the span is still open.
    #[inline]
    pub fn span(self) -> Option<Span> {
        (self.is_on_its_thread() && emit::is_open(self.id)).then(|| Span::from_token(self.id))
    }

    /// Does as dropping [`Self::span`] does, if the hot path is enough.
    #[inline(always)]
    pub fn try_end(self) -> Option<()> {
        if self.is_on_its_thread() { emit::try_end_if_open(self.id) } else { None }
    }

    /// Leaves the thread in the step.
    #[inline]
    pub fn of_entered(entered: Entered) -> Self {
        Self::new(entered.into_ticket())
    }

    /// The guard again, if this is its thread.
    #[inline]
    pub fn entered(self) -> Option<Entered> {
        self.is_on_its_thread().then(|| Entered::from_ticket(self.id))
    }
}

/// What the events of a site have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are those of `CallSiteBuilder`")]
pub struct Description {
    pub kind: EventKind,
    pub category: Category,
    pub level: u8,
    pub name: Option<Name>,
    pub op_type: Option<Name>,
    pub device: Option<Name>,
    pub location: Option<(Name, u32)>,
}

/// Memory that lasts as long as the process.
pub trait Keep {
    /// Copies `items` there.
    fn keep<T: Copy>(items: &[T]) -> &'static [T];
}

/// A site that lasts. Besides those of a [`CallSite`](crate::CallSite), it takes the options in [`Self::CHOICES`].
#[derive(Debug)]
pub struct LastingSite {
    site: Site,
    parameters: &'static [Parameter],
    follows_a_flow: bool,
    /// Which of an event's values is that of each choice. The caller acts on them.
    pub choices: [Option<u8>; 3],
}

impl LastingSite {
    /// The options that say whether and where an event is recorded.
    pub const CHOICES: [&str; 3] = ["category", "level", "step"];

    /// Its events give the values of `options`, and then those of `fields`. With `is_lenient`, those of an option that
    /// is unknown are left out.
    pub fn new<'a, K: Keep>(
        description: Description,
        options: impl Iterator<Item = &'a str>,
        fields: impl Iterator<Item = &'a str>,
        is_lenient: bool,
    ) -> Result<Self, Problem<'a>> {
        const IGNORED: Parameter = Parameter { key: 0, class: NOTHING };
        let Description { kind, category, level, name, op_type, device, location } = description;
        let (mut parameters, mut count, mut choices) = ([IGNORED; MOST_VALUES], 0, [None; 3]);
        let mut push = |parameter| {
            *parameters.get_mut(count).ok_or(Problem::TooManyValues)? = parameter;
            count += 1;
            Ok(count as u8 - 1)
        };
        for name in options {
            let choice = Self::CHOICES.iter().position(|&choice| choice == name && grammar::takes(kind, name));
            let at = push(match name {
                "step" if choice.is_some() => IGNORED,
                _ if choice.is_some() || grammar::takes_value(kind, name) => Parameter::option(name),
                _ if is_lenient => IGNORED,
                _ => return Err(Problem::UnknownOption(name)),
            })?;
            choice.inspect(|&choice| choices[choice] = Some(at));
        }
        let (mut field_names, mut field_count) = ([""; MOST_VALUES], 0);
        for name in fields {
            push(Parameter::field(field_count))?;
            field_names[field_count] = Name::new(name).as_str();
            field_count += 1;
        }
        let location = location.map(|(file, line)| (file.as_str(), line));
        let mut site = Site::new(kind, category, level, &[], &[], &[], location);
        [site.name, site.op_type, site.device] = [name, op_type, device].map(|text| text.map(|text| text.as_str()));
        let parameters = &parameters[..count];
        declared::complete(&mut site, parameters)?;
        site.field_names = Cow::Borrowed(K::keep(&field_names[..field_count]));
        let follows_a_flow = declared::follows_a_flow(parameters);
        Ok(Self { site, parameters: K::keep(parameters), follows_a_flow, choices })
    }

    /// Makes it a node of a graph, as an [`Op`](crate::Op) is. This allocates, and must come before its first event.
    pub fn register_as_node(&self, session: Option<Name>, inputs: &[Name]) {
        register_node(&self.site, session, inputs);
    }

    /// The kind of its events.
    #[inline(always)]
    pub fn kind(&self) -> EventKind {
        self.site.kind
    }

    /// How many values its events take.
    #[inline(always)]
    pub fn value_count(&self) -> usize {
        self.parameters.len()
    }

    /// For recording.
    #[inline(always)]
    pub fn declared(&self) -> Declared<'_> {
        let Self { ref site, parameters, follows_a_flow, .. } = *self;
        Declared { site, category: site.category, level: site.level, follows_a_flow, parameters }
    }

    /// Begins a span with no values, if the hot path is enough. All of it is inline, so that a shared library looks
    /// for the thread's variables only once.
    #[inline(always)]
    pub fn try_begin(&self) -> Option<Claim> {
        self.try_begin_with_args(&())
    }

    /// Does as [`Self::try_begin`], with values.
    #[inline(always)]
    pub fn try_begin_with(&self, values: &[Value<'_>]) -> Option<Claim> {
        self.try_begin_with_args(&self.declared().args(values))
    }

    /// Does as [`Self::try_begin`], with values that carry their keys, as a macro's do.
    #[inline(always)]
    pub fn try_begin_with_args(&self, args: &impl Args) -> Option<Claim> {
        let Site { category, level, .. } = self.site;
        let route = Route::if_plain(Gate::load(category), category, level)?;
        let id = emit::try_event::<{ kind::BEGIN }>(&self.site, route, args)?;
        Some(Claim { id, thread: thread::known_number() })
    }
}

/// A value by its type.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Plain<'a> {
    None,
    Uint(u64),
    Int(i64),
    Float(f64),
    Bool(bool),
    Text(&'a str),
    Ints(&'a [i64]),
    Uints(&'a [u64]),
}

impl<'a> From<Value<'a>> for Plain<'a> {
    /// Lists of other integers, which no other language gives, are left out.
    fn from(value: Value<'a>) -> Self {
        match value.0 {
            Datum::Int(value) => Self::Int(value),
            Datum::Float(value) => Self::Float(value),
            Datum::Bool(value) => Self::Bool(value),
            Datum::I64s(items) => Self::Ints(items),
            Datum::U64s(items) => Self::Uints(items),
            _ => value.as_str().map(Self::Text).or(value.as_u64().map(Self::Uint)).unwrap_or(Self::None),
        }
    }
}

/// Whether the process has a recording in files. This starts none.
pub fn has_recording() -> bool {
    process::recording().is_some()
}

/// A reading of the recording's clock.
#[inline]
pub fn now() -> Value<'static> {
    Value(Datum::Ticks(clock::now()))
}

/// The number behind a span's id.
pub fn span_number(id: SpanId) -> u64 {
    id.0
}

/// Writes a line to stderr, once. Any context may call it.
pub fn warn(message: fmt::Arguments<'_>) {
    let _host = os::Undisturbed::new();
    os::warn(message);
}

/// Runs `work`, which may make system calls, and leaves the thread's `errno` and any pending cancellation as they were.
pub fn undisturbed<R>(work: impl FnOnce() -> R) -> R {
    let _host = os::Undisturbed::new();
    work()
}
