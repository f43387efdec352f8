//! The sink that files a run's events under their steps.

use rustc_hash::FxHashMap;
use steptrace_format::layout::{StepState, ThreadState};
use steptrace_format::{EventKind, key};

use super::label;
use super::store::{Fact, Node, Part, Site, Store, TextId, Thread, signed};
use crate::event::{Event, Point, Sink, Span, SpanId, Status};
use crate::names::Text;
use crate::selection::{Matcher, Selection};
use crate::value::Value;

/// Where an event belongs, as far as it can tell by itself.
#[derive(Clone, Copy, Debug)]
pub(super) enum Home {
    Part(usize),
    /// It named its step by id, at this time.
    ById {
        id: u64,
        recorded_ns: u64,
    },
    /// In a step that was not asked for.
    Elsewhere,
}

pub(super) struct Launch {
    pub(super) recorded_ns: u64,
    pub(super) home: Home,
    /// The innermost annotation, and the tag of all the open ones.
    pub(super) annotation: Option<(SpanId, TextId)>,
}

/// A node whose step is known only once all events have been seen.
pub(super) struct Loose {
    pub(super) process: usize,
    pub(super) home: Home,
    pub(super) recorded_ns: u64,
    pub(super) correlation: Option<u64>,
    pub(super) node: Node,
}

#[derive(Default)]
pub(super) struct Gathered {
    pub(super) store: Store,
    pub(super) loose: Vec<Loose>,
    /// Those of the loose nodes, and then of the node that is being made.
    pub(super) facts: Vec<Fact>,
    /// By process and correlation id, which can be used again.
    pub(super) launches: FxHashMap<(usize, u64), Vec<Launch>>,
    /// The name and op type of each annotation.
    pub(super) annotations: FxHashMap<(usize, SpanId), (TextId, TextId)>,
}

/// What has been looked up for the process that is being read.
#[derive(Default)]
struct Known {
    texts: Vec<Option<TextId>>,
    /// By address.
    sites: FxHashMap<usize, u32>,
    /// By the index of a name: the site's address and the op type's index, and the last plain op with those.
    ops: Vec<Option<((usize, u32), Node)>>,
    threads: FxHashMap<[u32; 3], u32>,
    last_thread: Option<(ThreadState, u32)>,
    parts: FxHashMap<u64, usize>,
    last_part: Option<(u64, usize)>,
}

/// The place and the key in [`Known::ops`] of an op that adds nothing to its names and its site.
#[inline(always)]
fn plain_op(span: &Span<'_>) -> Option<(usize, (usize, u32))> {
    let (name, op_type) = span
        .indexes()
        .filter(|_| span.kind() == EventKind::Activity && !span.flags().contains(crate::Flags::HAS_OPTIONS))?;
    Some((name as usize, (std::ptr::from_ref(span.site()).addr(), op_type)))
}

pub(super) struct Gatherer<'a, P> {
    /// For nodes only: a filter must not hide the launches, releases and steps that they join.
    filters: &'a Selection,
    matcher: Option<(usize, Matcher<'a>)>,
    step_id: Option<u64>,
    progress: P,
    known: Known,
    pub(super) gathered: Gathered,
}

impl<'a, P> Gatherer<'a, P> {
    pub(super) fn new(filters: &'a Selection, step_id: Option<u64>, progress: P) -> Self {
        Self { filters, matcher: None, step_id, progress, known: Known::default(), gathered: Gathered::default() }
    }

    #[inline]
    fn enter_process(&mut self, event: &Event<'_>) {
        if self.matcher.as_ref().is_none_or(|(process, _)| *process != event.process().index) {
            self.matcher = Some((event.process().index, Matcher::new(self.filters, event.process())));
            self.known = Known::default();
        }
    }

    #[inline(always)]
    fn text(&mut self, text: Text<'_>) -> TextId {
        self.known.texts.get(text.index as usize).copied().flatten().unwrap_or_else(|| self.add_text(text))
    }

    #[cold]
    fn add_text(&mut self, text: Text<'_>) -> TextId {
        let (index, id) = (text.index as usize, self.gathered.store.texts.intern(text.text));
        if index != 0 {
            self.known.texts.resize(self.known.texts.len().max(index + 1), None);
            self.known.texts[index] = Some(id);
        }
        id
    }

    /// The event's name and op type.
    #[inline(always)]
    fn names(&mut self, event: &Event<'_>) -> (TextId, TextId) {
        (self.text(event.indexed_name()), event.indexed_op_type().map(|op_type| self.text(op_type)).unwrap_or_default())
    }

    #[inline]
    fn home(&mut self, event: &Event<'_>) -> Home {
        let StepState { id, serial, .. } = *event.step_state();
        if self.step_id.is_some_and(|wanted| wanted != id || serial == 0) {
            return Home::Elsewhere;
        }
        if serial == StepState::BY_ID {
            return Home::ById { id, recorded_ns: event.recorded_ns().0 };
        }
        if let Some((_, part)) = self.known.last_part.filter(|&(last, _)| last == serial) {
            return Home::Part(part);
        }
        let Store { parts, texts, .. } = &mut self.gathered.store;
        let part = *self.known.parts.entry(serial).or_insert_with(|| {
            let step = event.step();
            let session = step.and_then(|step| step.session).map(|session| texts.intern(session));
            parts.push(Part::new(event.process().index, step.map(|step| step.id), step.map(|_| serial), session));
            parts.len() - 1
        });
        self.known.last_part = Some((serial, part));
        Home::Part(part)
    }

    #[inline]
    fn thread(&mut self, event: &Event<'_>) -> u32 {
        let state = *event.thread_state();
        if let Some((_, index)) = self.known.last_thread.filter(|(last, _)| *last == state) {
            return index;
        }
        let Store { threads, texts, .. } = &mut self.gathered.store;
        let index = *self.known.threads.entry([state.serial, state.name, state.device]).or_insert_with(|| {
            let device = event.process().names.text(state.device).unwrap_or(event.process().default_device());
            threads.push(Thread {
                process: event.process().index,
                serial: state.serial,
                os_id: state.os_id,
                name: texts.intern(event.thread().name),
                device: texts.intern(device),
            });
            threads.len() as u32 - 1
        });
        self.known.last_thread = Some((state, index));
        index
    }

    #[inline]
    fn site(&mut self, event: &Event<'_>, name: TextId, op_type: TextId) -> u32 {
        let address = std::ptr::from_ref(event.site()).addr();
        self.known.sites.get(&address).copied().unwrap_or_else(|| {
            let index = self.add_site(event, name, op_type);
            self.known.sites.insert(address, index);
            index
        })
    }

    #[cold]
    fn add_site(&mut self, event: &Event<'_>, name: TextId, op_type: TextId) -> u32 {
        let Store { sites, texts, .. } = &mut self.gathered.store;
        let mut of_site = |wanted| {
            let found = event.resolved(&event.site().attributes).filter(|&(key, _)| key == wanted);
            found.filter_map(|(_, value)| Some(texts.intern(value.as_str()?))).collect::<Vec<_>>()
        };
        let (inputs, device) = (of_site(key::INPUT), of_site(key::DEVICE).pop());
        let shown_name = &texts[if name == TextId::default() { op_type } else { name }];
        let label = label::op(shown_name, &texts[op_type], inputs.iter().map(|&input| &texts[input]), &[]);
        sites.push(Site { name, op_type, device, inputs, label });
        sites.len() as u32 - 1
    }

    /// Keeps the attributes that a message has room for, and returns the device among them.
    fn add_facts(&mut self, span: &Span<'_>) -> Option<TextId> {
        let Gathered { facts, store: Store { texts, .. }, .. } = &mut self.gathered;
        let device_key = if span.kind() == EventKind::Transfer { key::TO } else { key::DEVICE };
        let mut device = None;
        for (key, value) in span.resolved(span.own_attributes()) {
            let mut add = |value| facts.push(Fact { key, value });
            match (key, value) {
                (_, Value::Text(text)) if key == device_key => device = Some(texts.intern(text)),
                (key::LABEL | key::DETAILS, value) => add(texts.intern(&value.to_string()).0.into()),
                (key::INPUT | key::FROM | key::METHOD | key::ALLOCATOR | key::MEMORY | key::ALLOCATION, value) => {
                    add(texts.intern(value.as_str().unwrap_or("")).0.into());
                }
                (key::SHAPE, Value::Ints(sizes)) => sizes.iter().for_each(|&size| add(size.max(-1))),
                (key::SHAPE, Value::Uints(sizes)) => sizes.iter().for_each(|&size| add(signed(size))),
                (key::ALLOCATION_ID | key::ALLOCATION_LINK, Value::Uint(id)) => add(id as i64),
                (key::BYTES, Value::Int(bytes)) => add(bytes),
                (
                    key::SCHEDULED..=key::KERNEL_END | key::BYTES | key::OUTPUT..=key::PERSISTENT_BYTES,
                    Value::Uint(n),
                ) => {
                    add(signed(n));
                }
                _ => {}
            }
        }
        device
    }

    #[inline]
    fn node(&mut self, span: &Span<'_>) -> Node {
        let (name, op_type) = self.names(span);
        let (thread, site) = (self.thread(span), self.site(span, name, op_type));
        let site_device = self.gathered.store.sites[site as usize].device;
        let first_fact = self.gathered.facts.len();
        let device = if span.flags().contains(crate::Flags::HAS_OPTIONS) {
            self.add_facts(span).or(site_device)
        } else {
            site_device
        };
        Node {
            start_ns: signed(span.start_ns()),
            end_ns: signed(span.end_ns()),
            facts: first_fact..self.gathered.facts.len(),
            name,
            op_type,
            device: device.unwrap_or(self.gathered.store.threads[thread as usize].device),
            thread,
            site,
            kind: span.kind(),
            has_own_device: device.is_some(),
            is_invalid: span.is_invalid(),
            is_unfinished: span.status() != Status::Complete,
        }
    }

    fn step(&mut self, span: &Span<'_>) {
        let Home::Part(part) = self.home(span) else { return };
        let Store { parts, texts, .. } = &mut self.gathered.store;
        let part = &mut parts[part];
        part.cover(span.recorded_ns().0, span.recorded_ns().1);
        (part.span_ns, part.is_open) = (Some((span.start_ns(), span.end_ns())), span.status() == Status::Open);
        part.failure = span.failure().map(|reason| texts.intern(reason));
    }

    #[inline]
    fn work(&mut self, span: &Span<'_>) {
        let (process, home, is_device_work) =
            (span.process().index, self.home(span), span.kind() == EventKind::DeviceWork);
        if span.kind() == EventKind::Annotation && !matches!(home, Home::Elsewhere) {
            let names = self.names(span);
            self.gathered.annotations.insert((process, span.id()), names);
        }
        let is_selected = self.matcher.as_ref().is_some_and(|(_, matcher)| matcher.allows(span));
        if !is_selected || matches!(home, Home::Elsewhere) && !is_device_work {
            return;
        }
        let (mut node, recorded_ns) = (self.node(span), span.recorded_ns().0);
        if let Some((name, key)) = plain_op(span).filter(|_| span.status() == Status::Complete && !span.is_invalid()) {
            self.known.ops.resize(self.known.ops.len().max(name + 1), None);
            self.known.ops[name] = Some((key, node.clone()));
        }
        let Gathered { facts, store: Store { parts, texts, sites, .. }, .. } = &mut self.gathered;
        match home {
            Home::Part(part) if !is_device_work => {
                parts[part].cover(recorded_ns, span.recorded_ns().1);
                parts[part].nodes.push(&node, &facts[node.facts.clone()], sites);
                facts.truncate(node.facts.start);
            }
            _ => {
                if is_device_work {
                    node.device = texts.intern(&label::stream_device(&texts[node.device], span.stream()));
                }
                let correlation = span.correlation().filter(|_| is_device_work);
                self.gathered.loose.push(Loose { process, home, recorded_ns, correlation, node });
            }
        }
    }

    fn launch(&mut self, point: &Point<'_>) {
        let Some(correlation) = point.correlation() else { return };
        let home = self.home(point);
        let annotation = point.annotation().map(|(id, tag)| (id, self.gathered.store.texts.intern(tag)));
        let launch = Launch { recorded_ns: point.recorded_ns().0, home, annotation };
        self.gathered.launches.entry((point.process().index, correlation)).or_default().push(launch);
    }

    fn release(&mut self, point: &Point<'_>) {
        if self.step_id.is_none_or(|wanted| wanted == point.step_state().id)
            && let Some(Value::Uint(link)) = point.attribute(key::ALLOCATION_LINK)
        {
            // An allocation is `Copy`, so it can be released twice.
            let at = signed(point.time_ns());
            let released = self.gathered.store.releases.entry((point.process().index, link as i64)).or_insert(at);
            *released = at.min(*released);
        }
    }
}

impl<P: FnMut(u64)> Sink for Gatherer<'_, P> {
    #[inline(always)]
    fn try_span(&mut self, span: &Span<'_>) -> bool {
        let (Store { parts, threads, sites, .. }, known) = (&mut self.gathered.store, &self.known);
        let is_elsewhere = self.step_id.is_some_and(|wanted| wanted != span.step_state().id);
        if span.kind() == EventKind::Region || span.kind() == EventKind::Activity && is_elsewhere {
            return true;
        }
        if self
            .matcher
            .as_ref()
            .is_some_and(|(process, matcher)| *process == span.process().index && matcher.allows_all)
            && let Some((name, key)) = plain_op(span)
            && let Some(Some((known_key, like))) = known.ops.get(name)
            && let (Some((serial, part)), Some((state, thread))) = (known.last_part, known.last_thread)
            && (*known_key, serial, state) == (key, span.step_state().serial, *span.thread_state())
        {
            let device = if like.has_own_device { like.device } else { threads[thread as usize].device };
            let (start_ns, end_ns) = (signed(span.start_ns()), signed(span.end_ns()));
            parts[part].cover(span.recorded_ns().0, span.recorded_ns().1);
            parts[part].nodes.push(&Node { start_ns, end_ns, thread, device, ..like.clone() }, &[], sites);
            return true;
        }
        false
    }

    #[inline(never)]
    fn span(&mut self, span: &Span<'_>) {
        self.enter_process(span);
        match span.kind() {
            EventKind::Activity | EventKind::Annotation | EventKind::Transfer | EventKind::DeviceWork => {
                self.work(span)
            }
            EventKind::Step => self.step(span),
            _ => {}
        }
    }

    fn point(&mut self, point: &Point<'_>) {
        self.enter_process(point);
        match point.kind() {
            EventKind::Launch => self.launch(point),
            EventKind::Release => self.release(point),
            _ => {}
        }
    }

    fn progress(&mut self, bytes: u64) {
        (self.progress)(bytes);
    }
}
