//! Ops whose fixed parts are registered once, when the graph is built.

use std::sync::Arc;

use steptrace_format::names::MAX_ENTRY_BYTES;
use steptrace_format::{Category, EventKind, key};

use crate::api::call_site::{CallSite, CallSiteBuilder};
use crate::api::grammar::{FLOW, Keyed};
use crate::api::name::Name;
use crate::api::span::{self, Span};
use crate::runtime::gate::COMPILED_IN;
use crate::store::names;
use crate::store::site::Site;
use crate::store::value::Flow;

/// A node of a graph. Each execution takes 16 bytes, however long its name and its inputs are.
///
/// It stays valid if recording starts later. Registered ops also make up the partition graphs and
/// the cost graph of a `RunMetadata`.
///
/// ```
/// use steptrace::{Op, Span};
///
/// let graph = [
///     Op::builder("x", "Placeholder").expensive(false).register(),
///     Op::builder("y", "Relu").input("x").register(),
/// ];
/// let mut running = Span::default();
/// for op in &graph {
///     running = op.begin_after(running);
///     // Run the op's kernel here.
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Op {
    call_site: CallSite,
    inputs: Arc<[Name]>,
}

impl Op {
    /// Starts to describe an op.
    pub fn builder(name: &str, op_type: &str) -> OpBuilder {
        let call_site = CallSite::builder(EventKind::Activity).name(name).op_type(op_type);
        OpBuilder { call_site, session: None, inputs: Vec::new() }
    }

    /// The op's name.
    pub fn name(&self) -> &'static str {
        self.call_site.site.name.unwrap_or("")
    }

    /// The op's type.
    pub fn op_type(&self) -> &'static str {
        self.call_site.site.op_type.unwrap_or("")
    }

    /// The op's device, unless it runs on that of its thread.
    pub fn device(&self) -> Option<&'static str> {
        self.call_site.site.device
    }

    /// The op's inputs.
    pub fn inputs(&self) -> impl Iterator<Item = &'static str> {
        self.inputs.iter().map(Name::as_str)
    }

    /// Whether an execution on this thread would be recorded now.
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.call_site.is_enabled()
    }

    /// Begins an execution.
    #[inline(always)]
    pub fn begin(&self) -> Span {
        self.call_site.route().map_or_else(Span::default, |route| span::begin(&self.call_site.site, route, ()))
    }

    /// Ends `previous` and begins an execution, on one reading of the clock.
    #[inline(always)]
    pub fn begin_after(&self, previous: Span) -> Span {
        self.call_site
            .route()
            .map_or_else(Span::default, |route| span::begin_after(&self.call_site.site, route, (), previous))
    }

    /// Begins an execution that was scheduled at `flow`, which gives its scheduled time.
    #[inline]
    pub fn begin_following(&self, flow: Flow) -> Span {
        let begin = |route| span::begin(&self.call_site.site, route, Keyed::<{ key::FLOW_IN }, FLOW, _>::new(&flow));
        self.call_site.route().map_or_else(Span::default, begin)
    }
}

/// The description of an [`Op`].
#[derive(Clone, Debug)]
#[must_use = "call `register` to get the op"]
pub struct OpBuilder {
    call_site: CallSiteBuilder,
    session: Option<Name>,
    inputs: Vec<Name>,
}

impl OpBuilder {
    /// The op's device. Without one, each execution is on its thread's device.
    pub fn device(self, device: &str) -> Self {
        Self { call_site: self.call_site.device(device), ..self }
    }

    /// The session whose graph the op belongs to, in a program that has several.
    pub fn session(self, session: &str) -> Self {
        Self { session: Some(Name::new(session)), ..self }
    }

    /// Adds an input: `n`, `n:1`, or `^n` for a control input.
    pub fn input(mut self, input: &str) -> Self {
        self.inputs.push(Name::new(input));
        self
    }

    /// Adds several inputs.
    pub fn inputs(self, inputs: impl IntoIterator<Item: AsRef<str>>) -> Self {
        inputs.into_iter().fold(self, |op, input| op.input(input.as_ref()))
    }

    /// The op's category, in place of `Compute`.
    pub fn category(self, category: Category) -> Self {
        Self { call_site: self.call_site.category(category), ..self }
    }

    /// The op's level, from 1 to 4.
    pub fn level(self, level: u8) -> Self {
        Self { call_site: self.call_site.level(level), ..self }
    }

    /// Level 1 for an expensive op, which is the default, and level 2 for a cheap one.
    pub fn expensive(self, expensive: bool) -> Self {
        self.level(if expensive { 1 } else { 2 })
    }

    /// Records the op as [`annotation!`](crate::annotation) does.
    pub fn annotation(self) -> Self {
        Self { call_site: self.call_site.kind(EventKind::Annotation), ..self }
    }

    /// Registers the op. It keeps its first 8,000 inputs.
    pub fn register(self) -> Op {
        let call_site = self.call_site.build();
        register_node(&call_site.site, self.session, &self.inputs);
        Op { call_site, inputs: self.inputs.into() }
    }
}

/// Writes a site to the name table as a node of a graph.
pub(crate) fn register_node(site: &Site, session: Option<Name>, inputs: &[Name]) {
    const MOST_INPUTS: usize = 8000;
    const _: () = assert!((Site::OTHER_WORDS + Site::MOST_FIELDS + MOST_INPUTS) * 8 <= MAX_ENTRY_BYTES);
    if COMPILED_IN {
        site.register(&mut vec![0; Site::OTHER_WORDS + site.field_names.len() + inputs.len()], |out| {
            out.bool(key::GRAPH_NODE, true)?;
            let inputs = inputs.iter().take(MOST_INPUTS).map(|input| (key::INPUT, input));
            let mut texts = session.iter().map(|session| (key::SESSION, session)).chain(inputs);
            texts.try_for_each(|(key, text)| out.name(key, names::intern(text.as_str())?))
        });
    }
}
