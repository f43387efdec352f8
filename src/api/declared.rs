//! Recording at a site that has declared its fields and options, so that an event gives only a slice of values.
//!
//! This is what all sites that are made at run time share, wherever they are kept. Nothing here allocates.

use std::fmt;

use steptrace_format::{Category, EventKind, key};

use crate::api::flow;
use crate::api::grammar::{self, ANY, FLOW, OWN_NAME};
use crate::api::span::{self, Span};
use crate::api::step::{Step, begin_step};
use crate::os::{self, clock};
use crate::runtime::gate::{COMPILED_IN, Gate, cold};
use crate::runtime::route::{self, Route};
use crate::runtime::thread::StepContext;
use crate::runtime::{emit, process};
use crate::store::site::Site;
use crate::store::value::{Arg, Args, Flow, Value};

/// The most values that an event can be given without allocating.
pub const MOST_VALUES: usize = <&[Arg<'_>]>::ROOM;

/// A field or an option that a site declares.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameter {
    pub(crate) key: u32,
    /// Which values it takes, as in [`grammar`].
    pub(crate) class: u8,
}

impl Parameter {
    pub(crate) fn option(name: &str) -> Self {
        Self {
            key: grammar::option_key(name),
            class: if name == "name" { OWN_NAME } else { grammar::option_class(name) },
        }
    }

    #[inline(always)]
    pub(crate) fn field(index: usize) -> Self {
        Self { key: key::SITE_FIELD + index as u32, class: ANY }
    }
}

pub(crate) fn follows_a_flow(parameters: &[Parameter]) -> bool {
    parameters.iter().any(|parameter| parameter.class == FLOW)
}

/// The category of the kind's macro.
pub fn usual_category(kind: EventKind) -> Category {
    match kind {
        EventKind::Step => Category::Step,
        EventKind::Activity | EventKind::Annotation => Category::Compute,
        EventKind::Transfer | EventKind::Sent | EventKind::Sending | EventKind::Collective => Category::Communication,
        EventKind::DeviceWork => Category::Kernel,
        EventKind::Launch => Category::Launch,
        EventKind::Schedule => Category::ScheduleClosure,
        _ => Category::User,
    }
}

/// Why a site cannot be made. It reads as the rest of a sentence about the site.
#[derive(Clone, Copy, Debug)]
pub enum Problem<'a> {
    /// Its kind does not take this option.
    UnknownOption(&'a str),
    /// Its kind needs this.
    Lacks(&'a str),
    /// It has more than [`MOST_VALUES`].
    TooManyValues,
    /// Its kind has no sites.
    IsRelease,
}

impl fmt::Display for Problem<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownOption(name) => write!(out, "has no option `{name}`"),
            Self::Lacks(name) => write!(out, "needs `{name}`"),
            Self::TooManyValues => {
                write!(out, "takes at most {MOST_VALUES} fields and options; add more with the guard's `field` method")
            }
            Self::IsRelease => out.write_str("cannot be made; release an `Allocation`"),
        }
    }
}

/// Checks that a site has what its kind needs, and settles where its name comes from.
pub(crate) fn complete(site: &mut Site, parameters: &[Parameter]) -> Result<(), Problem<'static>> {
    let fixed = [(key::NAME, site.name), (key::OP_TYPE, site.op_type), (key::DEVICE, site.device)];
    let is_option = |key| parameters.iter().any(|it| it.key == key);
    let has = |key| is_option(key) || fixed.iter().any(|it| it.0 == key && it.1.is_some());
    if let Some(name) = grammar::needed_values(site.kind).iter().find(|name| !has(grammar::option_key(name))) {
        return Err(Problem::Lacks(name));
    }
    if parameters.len() > MOST_VALUES {
        return Err(Problem::TooManyValues);
    }
    if site.kind == EventKind::Release {
        return Err(Problem::IsRelease);
    }
    // Only a step comes here without any name.
    site.name = if is_option(key::NAME) { None } else { site.name.or(Some("step")) };
    Ok(())
}

/// Where an event goes now, if anywhere.
#[inline(always)]
pub(crate) fn route(category: Category, level: u8) -> Option<Route> {
    let gate = Gate::load(category);
    if !COMPILED_IN || !gate.is_open(level) {
        return None;
    }
    cold();
    Some(Route::new(gate, category, level)).filter(|route| route.is_on())
}

/// A site with its parameters. Its methods do what those of [`CallSite`](crate::CallSite) promise.
#[derive(Clone, Copy, Debug)]
pub struct Declared<'a> {
    pub(crate) site: &'a Site,
    /// That of its next event.
    pub category: Category,
    /// That of its next event.
    pub level: u8,
    pub(crate) follows_a_flow: bool,
    pub(crate) parameters: &'a [Parameter],
}

impl<'a> Declared<'a> {
    /// Ends `previous`, and begins a span.
    #[inline]
    pub fn begin_after(self, previous: Span, values: &[Value<'_>]) -> Span {
        if !Gate::load(self.category).is_open(self.level) {
            return Span::default();
        }
        if self.lacks_name(values) {
            return padded(values, |values| self.begin_after(previous, values));
        }
        if !matches!(
            self.site.kind,
            EventKind::Region
                | EventKind::Activity
                | EventKind::Annotation
                | EventKind::Transfer
                | EventKind::Sending
                | EventKind::Collective
        ) {
            drop(previous);
            self.record(values);
            return Span::default();
        }
        let Some(route) = route(self.category, self.level) else { return Span::default() };
        let (site, args) = (self.site, self.args(values));
        let span = if previous.is_recording() {
            span::begin_after(site, route, args, previous)
        } else {
            span::begin(site, route, args)
        };
        if site.kind == EventKind::Collective {
            process::mark_took_part();
        }
        span
    }

    /// Records a whole event.
    #[inline(never)]
    pub fn record(self, values: &[Value<'_>]) -> Flow {
        let (site, gate) = (self.site, Gate::load(self.category));
        if !gate.is_open(self.level) || !route::settled(gate, self.category).is_open(self.level) {
            return Flow::default();
        }
        if self.lacks_name(values) {
            return padded(values, |values| self.record(values));
        }
        let _in_step = (site.kind == EventKind::DeviceWork).then(|| StepContext::of_device_work().enter_for_event());
        let Some(route) = route(self.category, self.level) else { return Flow::default() };
        match site.kind {
            EventKind::Schedule => return flow::schedule(site, route, self.args(values)),
            EventKind::Step => os::warn(format_args!("a step needs its id: call `begin_step` on its call site")),
            EventKind::Collective => span::begin_collective(site, route, self.args(values)).end(),
            kind if kind.is_span() => span::complete(site, route, self.args(values)),
            _ => emit::point(site, route, self.args(values)),
        }
        Flow::default()
    }

    /// Begins a step.
    pub fn begin_step(self, id: u64, level: Option<u8>, values: &[Value<'_>]) -> Step {
        let gate = Gate::load(Category::Step);
        if !gate.is_open(1) || !route::settled(gate, Category::Step).is_open(1) {
            return Step::default();
        }
        if self.site.kind != EventKind::Step {
            os::warn(format_args!("`begin_step` needs a call site of the kind `Step`"));
            return Step::default();
        }
        if self.lacks_name(values) {
            return padded(values, |values| self.begin_step(id, level, values));
        }
        let session = self.parameters.iter().zip(values).find(|(parameter, _)| parameter.key == key::SESSION);
        begin_step(self.site, id, session.map(|(_, name)| *name), level, self.args(values))
    }

    /// Whether `values` end before the event's name.
    #[inline(always)]
    pub(crate) fn lacks_name<V>(self, values: &[V]) -> bool {
        values.len() < self.parameters.len() && self.parameters[values.len()..].iter().any(|it| it.class == OWN_NAME)
    }

    #[inline(always)]
    fn args(self, values: &'a [Value<'a>]) -> impl Args {
        if self.follows_a_flow {
            // The event must not be timed before its cause.
            clock::fence();
        }
        Values { parameters: self.parameters, values }
    }
}

/// Runs `record` with a value for every parameter that a site can have.
#[cold]
#[inline(never)]
fn padded<R>(values: &[Value<'_>], record: impl FnOnce(&[Value<'_>]) -> R) -> R {
    record(&std::array::from_fn::<_, MOST_VALUES, _>(|at| values.get(at).copied().unwrap_or(Value::NONE)))
}

/// An event's values, each with its key.
struct Values<'a> {
    parameters: &'a [Parameter],
    values: &'a [Value<'a>],
}

impl Args for Values<'_> {
    #[inline(always)]
    fn each<'a>(&'a self, visit: &mut impl FnMut(Arg<'a>) -> Option<()>) -> Option<()> {
        for (parameter, value) in self.parameters.iter().zip(self.values) {
            visit(Arg { key: parameter.key, value: grammar::in_class(parameter.class, *value) })?;
        }
        Some(())
    }
}
