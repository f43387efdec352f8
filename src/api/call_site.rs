//! Call sites made at run time, for code that cannot use the macros.
//!
//! A **call site** is all that its events have in common. It is written to the recording once, and each event then
//! holds only its own values. A macro has one in a static.

use std::sync::Arc;

use steptrace_format::{Category, EventKind, MAX_LEVEL};

use crate::api::declared::{self, Declared, Parameter, Problem};
use crate::api::grammar;
use crate::api::name::Name;
use crate::api::span::Span;
use crate::api::step::Step;
use crate::runtime::gate::Gate;
use crate::runtime::route::{self, Route};
use crate::store::settings::Error;
use crate::store::site::Site;
use crate::store::value::{Flow, Value};

/// A place that records events, made at run time: for an interpreter, or a binding for another language.
///
/// It does what one use of a macro does. Make it once, and keep it. It declares fields and options, and each event
/// gives their values in the same order. Values that are missing at the end, or are [`Value::NONE`], are left out.
/// It stays valid if recording starts later, and in a forked child.
///
/// ```
/// use steptrace::{CallSite, Category, EventKind};
///
/// let load = CallSite::builder(EventKind::Region)
///     .name("load")
///     .category(Category::Input)
///     .location("train.py", 12)
///     .fields(["rows", "layout"])
///     .register()?;
///
/// let _load = load.begin(&[64u64.into(), "row".into()]);
/// # Ok::<(), steptrace::Error>(())
/// ```
///
/// Options are those of the kind's macro. With the option `name`, each event has its own name, or else is `(unnamed)`.
///
/// ```
/// use steptrace::{CallSite, EventKind};
///
/// let counter = CallSite::builder(EventKind::Counter).options(["name", "value"]).register()?;
/// if counter.is_enabled() {
///     counter.record(&[format!("queue_{}", 2).as_str().into(), 3u64.into()]);
/// }
/// # Ok::<(), steptrace::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct CallSite {
    pub(crate) site: Arc<Site>,
    /// Copies of the site's, so that an event that is off does not have to reach for it.
    category: Category,
    level: u8,
    follows_a_flow: bool,
    parameters: Arc<[Parameter]>,
}

impl CallSite {
    /// Starts to describe a site. Its category is that of the kind's macro, and its level is 1.
    pub fn builder(kind: EventKind) -> CallSiteBuilder {
        CallSiteBuilder {
            site: Site::new(kind, declared::usual_category(kind), 1, &[], &[], &[], None),
            parameters: Vec::new(),
            unknown_option: None,
        }
    }

    /// Whether an event on this thread would be recorded now, for skipping the preparation of its values.
    ///
    /// A step has to begin whatever this says, since it decides what is recorded inside it.
    #[inline]
    pub fn is_enabled(&self) -> bool {
        let gate = Gate::load(self.category);
        gate.is_open(self.level) && route::is_wanted(gate, self.category, self.level)
    }

    /// Where an event goes now, if anywhere.
    #[inline(always)]
    pub(crate) fn route(&self) -> Option<Route> {
        declared::route(self.category, self.level)
    }

    /// Begins a span. [Detach](Span::detach) that of a transfer or a collective, as their macros do.
    ///
    /// For a kind that has no guard, this does as [`Self::record`], and returns the guard of no span.
    #[inline]
    pub fn begin(&self, values: &[Value<'_>]) -> Span {
        self.begin_after(Span::default(), values)
    }

    /// Ends `previous` and begins a span, on one reading of the clock.
    #[inline]
    pub fn begin_after(&self, previous: Span, values: &[Value<'_>]) -> Span {
        self.declared().begin_after(previous, values)
    }

    /// Records a whole event: a point, or a span whose times are its options `start` and `end`.
    ///
    /// Returns the flow that a site of the kind `Schedule` starts, and else one that links nothing.
    ///
    /// ```
    /// use steptrace::{CallSite, EventKind};
    ///
    /// let schedule = CallSite::builder(EventKind::Schedule).name("prefetch").register()?;
    /// let run = CallSite::builder(EventKind::Region).name("prefetch").options(["follows"]).register()?;
    ///
    /// let flow = schedule.record(&[]);
    /// std::thread::spawn(move || run.begin(&[(&flow).into()]).end());
    /// # Ok::<(), steptrace::Error>(())
    /// ```
    pub fn record(&self, values: &[Value<'_>]) -> Flow {
        self.declared().record(values)
    }

    /// Begins a step, at a site of the kind `Step`. `level` is what `trace:` is to [`step!`](crate::step).
    ///
    /// ```
    /// use steptrace::{CallSite, EventKind};
    ///
    /// let step = CallSite::builder(EventKind::Step).options(["session"]).fields(["batch"]).register()?;
    /// let _step = step.begin_step(7, None, &["train".into(), 64u64.into()]);
    /// # Ok::<(), steptrace::Error>(())
    /// ```
    pub fn begin_step(&self, id: u64, level: Option<u8>, values: &[Value<'_>]) -> Step {
        self.declared().begin_step(id, level, values)
    }

    #[inline(always)]
    fn declared(&self) -> Declared<'_> {
        let Self { ref site, category, level, follows_a_flow, ref parameters } = *self;
        Declared { site, category, level, follows_a_flow, parameters }
    }
}

/// The description of a [`CallSite`].
#[derive(Clone, Debug)]
#[must_use = "call `register` to get the call site"]
pub struct CallSiteBuilder {
    site: Site,
    parameters: Vec<Parameter>,
    unknown_option: Option<String>,
}

fn lasting(text: &str) -> &'static str {
    Name::new(text).as_str()
}

impl CallSiteBuilder {
    /// The name of all its events. A site without one needs the option `name`, unless it is a step's.
    pub fn name(mut self, name: &str) -> Self {
        self.site.name = Some(lasting(name));
        self
    }

    /// The op type of all its events. An activity or an annotation without one needs the option `op_type`.
    pub fn op_type(mut self, op_type: &str) -> Self {
        self.site.op_type = Some(lasting(op_type));
        self
    }

    /// The device of all its events, in place of their thread's.
    pub fn device(mut self, device: &str) -> Self {
        self.site.device = Some(lasting(device));
        self
    }

    /// Its category. That of a step cannot change.
    pub fn category(mut self, category: Category) -> Self {
        if self.site.kind != EventKind::Step {
            self.site.category = category;
        }
        self
    }

    /// Its level, from 1 to 4. That of a step cannot change.
    pub fn level(mut self, level: u8) -> Self {
        if self.site.kind != EventKind::Step {
            self.site.level = level.clamp(1, MAX_LEVEL);
        }
        self
    }

    /// Where it is in the user's source.
    pub fn location(mut self, file: &str, line: u32) -> Self {
        self.site.location = Some((lasting(file), line));
        self
    }

    /// Declares fields, whose values follow those that have been declared so far.
    pub fn fields(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        for name in names {
            self.parameters.push(Parameter::field(self.site.field_names.len()));
            self.site.field_names.to_mut().push(lasting(name.as_ref()));
        }
        self
    }

    /// Declares options, whose values follow those that have been declared so far.
    ///
    /// They are spelled as in the kind's macro, whose positional arguments are `name`, `op_type` and a counter's
    /// `value`. A value of another type than its option takes is left out. In place of `step:`, enter a
    /// [`StepContext`](crate::StepContext).
    pub fn options(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        for name in names {
            let name = name.as_ref();
            if grammar::takes_value(self.site.kind, name) {
                self.parameters.push(Parameter::option(name));
            } else {
                self.unknown_option.get_or_insert_with(|| name.to_owned());
            }
        }
        self
    }

    /// Makes the site. Its texts stay in memory for the life of the process, once each.
    ///
    /// # Errors
    ///
    /// If it has an option that its kind does not take, lacks one that its kind needs, or has more than 32 fields and
    /// options. The kind `Release` has no sites; see [`Allocation`](crate::Allocation).
    pub fn register(mut self) -> Result<CallSite, Error> {
        let checked = match &self.unknown_option {
            Some(name) => Err(Problem::UnknownOption(name)),
            None => declared::complete(&mut self.site, &self.parameters),
        };
        match checked.map_err(|problem| problem.to_string()) {
            Ok(()) => Ok(self.build()),
            Err(problem) => Err(Error::call_site(self.site.kind, problem)),
        }
    }

    /// For a caller that has checked the site, and gives each event's attributes with their keys.
    pub(crate) fn build(self) -> CallSite {
        let Site { category, level, .. } = self.site;
        let follows_a_flow = declared::follows_a_flow(&self.parameters);
        CallSite { site: Arc::new(self.site), category, level, follows_a_flow, parameters: self.parameters.into() }
    }

    /// Changes the kind to another that has the same category and options.
    pub(crate) fn kind(mut self, kind: EventKind) -> Self {
        self.site.kind = kind;
        self
    }
}
