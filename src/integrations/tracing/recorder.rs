//! From `tracing`'s callbacks to the recording.

use steptrace_format::attribute::Raw;
use steptrace_format::text::valid_prefix;
use steptrace_format::{Category, key};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::callsite::{SEVERITY, STEP_ID, TracingSite};
use super::entries;
use super::fields::{self, with_args};
use super::store::{Head, Store};
use crate::api::flow;
use crate::api::span::{self, Span};
use crate::api::step::{DetachedStep, begin_step};
use crate::os::clock;
use crate::runtime::gate::{COMPILED_IN, Gate};
use crate::runtime::thread::{InStep, StepContext};
use crate::runtime::{emit, route};
use crate::store::value::{Arg, Flow};

#[derive(Default)]
pub(super) struct Recorder {
    store: Store,
}

/// The step of an entry on a thread that is in `current`. A span that only happened to be created in a step, as the
/// layers of a model are, gives way to the step that the thread is in.
#[inline]
fn step_of_entry(head: &Head, current: StepContext) -> StepContext {
    if head.step != StepContext::NONE && (head.is_bound || current == StepContext::NONE) { head.step } else { current }
}

/// Puts the thread in that step.
#[inline]
fn enter_step(head: &Head, current: StepContext) -> InStep {
    if step_of_entry(head, current) == current { InStep::default() } else { head.step.enter_for_event() }
}

#[inline]
fn begin(callsite: &TracingSite, fields: &[u64], more: &[Arg<'_>]) -> Span {
    let begin = |route| with_args(fields, more, |args| span::begin(&callsite.span.site, route, args));
    callsite.span.route().map_or_else(Span::default, begin)
}

#[inline]
fn poll(number: u32) -> Arg<'static> {
    Arg::uint(key::POLL, number.into())
}

#[inline(never)]
fn begin_later_poll(callsite: &TracingSite, number: u32) -> Span {
    begin(callsite, &[], &[poll(number)])
}

/// Records an instant for a span that is not entered. Returns whether it did.
fn note(head: &Head, fields: &[u64], more: &[Arg<'_>]) -> bool {
    let _in_step = enter_step(head, StepContext::current());
    let note = |route| with_args(fields, more, |args| emit::point(&head.callsite.point.site, route, args));
    head.callsite.point.route().map(note).is_some()
}

fn following(flows: &[Flow]) -> Vec<Arg<'static>> {
    if !flows.is_empty() {
        clock::fence();
    }
    flows.iter().map(|flow| Arg::uint(key::FLOW_IN, flow.id)).collect()
}

/// Begins the step that a span is, if it is one and has an id.
#[inline]
fn begin_own_step(callsite: &TracingSite, fields: &[u64]) -> Option<DetachedStep> {
    let site = &callsite.step.as_ref()?.site;
    let id = match fields::find(fields, STEP_ID)? {
        Raw::Text(bytes) => valid_prefix(bytes).parse().ok()?,
        number => fields::to_value(STEP_ID, number).as_u64()?,
    };
    let session = fields::find(fields, key::SESSION).map(|session| fields::to_value(key::SESSION, session));
    let is_open = route::settled(Gate::load(Category::Step), Category::Step).is_open(1);
    is_open.then(|| {
        with_args(fields, &[], |args| {
            let args: Vec<_> = args.iter().filter(|arg| !matches!(arg.key, STEP_ID | key::SESSION)).copied().collect();
            begin_step(site, id, session, None, &args[..]).detach()
        })
    })
}

impl Recorder {
    #[inline]
    fn key(&self, id: &Id) -> entries::Key {
        (std::ptr::from_ref(self).addr(), id.into_u64())
    }

    /// The step of an explicit parent.
    #[inline]
    fn step_of<S>(&self, parent: Option<&Id>, spans: &Context<'_, S>) -> Option<StepContext>
    where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        Some(self.store.head(parent?, spans)?.step).filter(|&step| step != StepContext::NONE)
    }

    #[inline(never)]
    fn enter_any<S>(&self, id: &Id, spans: &Context<'_, S>)
    where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        let current = StepContext::current();
        let plain = self.store.read_plain(id, |head, fields, polls| {
            let (in_step, number) = (enter_step(&head, current), polls.enter(step_of_entry(&head, current)));
            (begin(head.callsite, fields, number.map(poll).as_slice()), in_step)
        });
        if let Some((span, in_step)) = plain.or_else(|| self.enter_extended(id, current, spans)) {
            entries::push(self.key(id), span, in_step);
        }
    }

    #[inline(never)]
    fn enter_extended<S>(&self, id: &Id, current: StepContext, spans: &Context<'_, S>) -> Option<(Span, InStep)>
    where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        fields::with_buffer(|fields| {
            let (head, is_step, follows, number) = self.store.change(id, spans, |span| {
                fields.extend_from_slice(&span.fields);
                span.is_unwritten = false;
                let number = span.polls.enter(step_of_entry(&span.head, current));
                (span.head, span.step.is_some(), std::mem::take(&mut span.follows), number)
            })?;
            let (in_step, poll) = (enter_step(&head, current), number.map(poll));
            let span = match () {
                () if is_step => Span::default(),
                () if follows.is_empty() => begin(head.callsite, fields, poll.as_slice()),
                () => begin(head.callsite, fields, &[&following(&follows), poll.as_slice()].concat()),
            };
            Some((span, in_step))
        })
    }

    /// Starts a flow at a span, or at an instant with its name if this thread is not in it.
    fn start_flow<S>(&self, id: &Id, spans: &Context<'_, S>) -> Option<Flow>
    where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        entries::with_latest(self.key(id), Span::flow).or_else(|| {
            match self.store.change(id, spans, |span| (span.step.clone(), span.head, span.fields.clone()))? {
                (Some(step), ..) => Some(step.flow()),
                (None, head, fields) => {
                    Some(flow::start()).filter(|flow| note(&head, &fields, &[Arg::uint(key::FLOW_OUT, flow.id)]))
                }
            }
        })
    }
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, spans: Context<'_, S>) {
        if !COMPILED_IN {
            return;
        }
        let callsite = TracingSite::of(attributes.metadata());
        let insert = |fields: &[u64]| {
            let own = begin_own_step(callsite, fields);
            let bound = own.as_ref().map(DetachedStep::context).or_else(|| self.step_of(attributes.parent(), &spans));
            let inherited = || if attributes.is_root() { StepContext::NONE } else { StepContext::current() };
            let head = Head { callsite, step: bound.unwrap_or_else(inherited), is_bound: bound.is_some() };
            self.store.insert(id, head, fields, own, &spans);
        };
        if !callsite.has_fields() {
            return insert(&[]);
        }
        let visit = |fields: &mut fields::Fields<'_>| {
            attributes.record(fields);
            fields.ensure_name();
        };
        fields::collect(callsite, visit, insert);
    }

    #[inline]
    fn on_enter(&self, id: &Id, spans: Context<'_, S>) {
        if !COMPILED_IN {
            return;
        }
        match self.store.bare(id) {
            Some((callsite, polls)) => {
                let span = match (callsite.span.route(), polls.enter(StepContext::current())) {
                    (None, _) => Span::default(),
                    (Some(route), None) => span::begin(&callsite.span.site, route, ()),
                    (Some(_), Some(number)) => begin_later_poll(callsite, number),
                };
                entries::push(self.key(id), span, InStep::default());
            }
            None => self.enter_any(id, &spans),
        }
    }

    #[inline]
    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        if COMPILED_IN {
            entries::pop(self.key(id));
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, spans: Context<'_, S>) {
        let Some(head) = self.store.head(id, &spans) else { return };
        let record = |newer: &[u64]| {
            let amend = |span: &Span| with_args(newer, &[], |args| span.amend(args));
            let is_written = newer.is_empty() || entries::with_latest(self.key(id), amend).is_some();
            let step = self.store.change(id, &spans, |span| {
                fields::merge(&mut span.fields, newer);
                span.is_unwritten |= !is_written && span.step.is_none();
                span.step.clone()
            });
            if let Some(Some(step)) = step {
                with_args(newer, &[], |args| step.amend(args));
            }
        };
        fields::collect(head.callsite, |fields| values.record(fields), record);
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, spans: Context<'_, S>) {
        if self.store.head(id, &spans).is_none() {
            return;
        }
        let Some(flow) = self.start_flow(cause, &spans).filter(|flow| flow.id != 0) else { return };
        if entries::with_latest(self.key(id), |span| span.follows(flow)).is_none() {
            let step = self.store.change(id, &spans, |span| {
                span.follows.extend(span.step.is_none().then_some(flow));
                span.step.clone()
            });
            step.flatten().inspect(|step| step.follows(flow));
        }
    }

    fn on_event(&self, event: &Event<'_>, spans: Context<'_, S>) {
        if !COMPILED_IN {
            return;
        }
        let callsite = TracingSite::of(event.metadata());
        let _in_step = self.step_of(event.parent(), &spans).map(|step| step.enter_for_event());
        let Some(route) = callsite.point.route() else { return };
        let visit = |fields: &mut fields::Fields<'_>| {
            event.record(fields);
            fields.ensure_name();
        };
        let severity = Arg::name(SEVERITY, event.metadata().level().as_str());
        fields::collect(callsite, visit, |fields| {
            with_args(fields, &[severity], |args| emit::point(&callsite.point.site, route, args));
        });
    }

    #[inline]
    fn on_close(&self, id: Id, spans: Context<'_, S>) {
        if let Some(span) = self.store.remove(&id, &spans)
            && (span.is_unwritten || !span.follows.is_empty())
        {
            note(&span.head, &span.fields, &following(&span.follows));
        }
    }
}
