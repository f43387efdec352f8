//! Turning the ops, transfers and device work of batches into nodes.

use std::ops::Range;

use rustc_hash::FxHashMap;
use steptrace_format::layout::ThreadState;
use steptrace_format::{EventKind, key};

use super::label;
use super::packed::{PackedNodes, Piece};
use super::store::{Fact, Node, OUTSIDE, Release, Site, Store, TextId, Thread, signed};
use crate::batch::{Batch, BatchSink, Flags};
use crate::context::{Cancelled, Context};
use crate::event::{Event, Span};
use crate::index;
use crate::packed::{Record, Sorter};
use crate::process::Process;
use crate::record;
use crate::report::Report;
use crate::run::Run;
use crate::selection::{Matcher, Selection};
use crate::value::Value;

record! {
    /// What one step has. `failure` is one more than a text's id.
    pub(super) struct Tally { step, nodes, invalid, failure }
}

impl Record for Tally {
    fn absorb(&mut self, next: &Self) -> bool {
        if self.step == next.step {
            (self.nodes, self.invalid) = (self.nodes + next.nodes, self.invalid + next.invalid);
            self.failure = if self.failure == 0 { next.failure } else { self.failure };
        }
        self.step == next.step
    }
}

/// What has been looked up for the process that is being read.
struct Known<'a> {
    /// For nodes only: a filter must not hide the releases and the steps that they join.
    matcher: Matcher<'a>,
    /// By the index of a site, its place in the store.
    sites: Vec<Option<u32>>,
    threads: FxHashMap<[u32; 3], u32>,
}

/// Fills a [`Store`] from one scan.
pub(super) struct NodeCollector<'a> {
    run: &'a Run,
    steps: &'a index::Steps,
    filters: &'a Selection,
    /// That of the only occurrence to take.
    serial: Option<u64>,
    known: Option<Known<'a>>,
    /// By row, the name and the op type.
    names: Vec<Option<(TextId, TextId)>>,
    facts: Vec<Fact>,
    pieces: Sorter<Piece>,
    releases: Sorter<Release>,
    tallies: Sorter<Tally>,
    store: Store,
}

/// What one scan found.
pub(super) struct Collected {
    pub(super) store: Store,
    pub(super) tallies: Sorter<Tally>,
}

impl<'a> NodeCollector<'a> {
    pub(super) fn new(run: &'a Run, filters: &'a Selection, serial: Option<u64>, nodes: PackedNodes) -> Self {
        let ((known, names, facts, pieces, releases, tallies), store) = (Default::default(), Store::new(nodes));
        Self { run, steps: run.steps(), filters, serial, known, names, facts, pieces, releases, tallies, store }
    }

    pub(super) fn collect(mut self, context: &Context) -> Result<(Collected, Report), Cancelled> {
        let Selection { step, session, steps, processes, conditions, .. } = self.filters.clone();
        let report = context.scan(
            self.run,
            &Selection { step, session, steps, processes, conditions, ..Selection::default() },
            &mut self,
        )?;
        let store =
            Store { pieces: self.pieces.sorted().collect(), releases: self.releases.sorted().collect(), ..self.store };
        Ok((Collected { store, tallies: self.tallies }, report))
    }

    /// An event that gives only an id is not of an occurrence that began after it.
    fn is_of_occurrence(&self, event: &Event<'_>, step: Option<index::StepNumber>, serial: u64) -> bool {
        let has_begun =
            |found: &index::Occurrence| found.serial == Some(serial) && found.start_ns <= event.recorded_ns().0;
        let by_id = || step.is_some_and(|number| self.steps.get(number).occurrences.iter().any(has_begun));
        event.step().and_then(|step| step.serial).map_or_else(by_id, |own| own == serial)
    }

    /// The event's name and op type.
    #[inline(always)]
    fn names(&mut self, event: &Event<'_>) -> (TextId, TextId) {
        self.names.get(event.row().index()).copied().flatten().unwrap_or_else(|| self.add_names(event))
    }

    #[cold]
    fn add_names(&mut self, event: &Event<'_>) -> (TextId, TextId) {
        let (row, texts) = (event.row(), &mut self.store.texts);
        let names = (texts.intern(event.name()), texts.intern(event.op_type().unwrap_or("")));
        if self.run.row(row).name.is_some() {
            self.names.resize(self.names.len().max(row.index() + 1), None);
            self.names[row.index()] = Some(names);
        }
        names
    }

    fn thread(&mut self, known: &mut Known<'_>, event: &Event<'_>) -> u32 {
        let (ThreadState { serial, os_id, name, device }, process) = (*event.thread_state(), event.process());
        let Store { threads, texts, .. } = &mut self.store;
        *known.threads.entry([serial, name, device]).or_insert_with(|| {
            let device = texts.intern(process.names.text(device).unwrap_or(process.default_device()));
            threads.push(Thread {
                process: process.index,
                serial,
                os_id,
                name: texts.intern(event.thread().name),
                device,
            });
            threads.len() as u32 - 1
        })
    }

    #[cold]
    fn add_site(&mut self, event: &Event<'_>, name: TextId, op_type: TextId) -> u32 {
        let Store { sites, texts, .. } = &mut self.store;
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
        let (facts, texts) = (&mut self.facts, &mut self.store.texts);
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

    /// Its facts are left in `self.facts`.
    #[inline(always)]
    fn node(&mut self, known: &mut Known<'_>, span: &Span<'_>, thread: u32) -> Node {
        let (name, op_type) = self.names(span);
        let site = &mut known.sites[span.process().names.site_index(span.head().subject())];
        let site = *site.get_or_insert_with(|| self.add_site(span, name, op_type));
        self.facts.clear();
        let own_device = if span.flags().contains(Flags::HAS_OPTIONS) { self.add_facts(span) } else { None };
        let device = own_device.or(self.store.sites[site as usize].device);
        let mut node = Node {
            start_ns: signed(span.start_ns()),
            end_ns: signed(span.end_ns()),
            facts: 0..0,
            name,
            op_type,
            device: device.unwrap_or(self.store.threads[thread as usize].device),
            thread,
            site,
            kind: span.kind(),
            has_own_device: device.is_some(),
            is_invalid: span.is_invalid(),
            is_unfinished: span.flags().intersects(Flags::INCOMPLETE),
        };
        if node.kind == EventKind::DeviceWork {
            (node.name, node.device) = self.describe_device_work(span, node.device);
        }
        node
    }

    /// Returns its name and its stream's device. Its label is its only fact.
    fn describe_device_work(&mut self, work: &Span<'_>, device: TextId) -> (TextId, TextId) {
        let (texts, annotation) =
            (&mut self.store.texts, self.run.launch_of(work).and_then(|launch| launch.annotation));
        let op = annotation.map(|op| (op.name, op.op_type)).filter(|&op| op != ("", ""));
        // Work that was imported from a StepStats has its name and its label from there.
        let is_imported = work.process().description().imported_from.is_some();
        let (name, label) = match work.attribute(key::LABEL).filter(|_| is_imported) {
            Some(label) => (work.name().to_owned(), label.to_string()),
            None => label::device_work(work.name(), op, annotation.map(|op| op.tag)),
        };
        self.facts.clear();
        self.facts.push(Fact { key: key::LABEL, value: texts.intern(&label).0.into() });
        (texts.intern(&name), texts.intern(&label::stream_device(&texts[device], work.stream())))
    }

    fn release(&mut self, point: &Event<'_>) {
        if let Some(Value::Uint(link)) = point.attribute(key::ALLOCATION_LINK) {
            self.releases.push(Release { process: point.process().index as u64, link, at_ns: point.start_ns() });
        }
    }

    /// Takes events of one thread and one step.
    fn take(&mut self, known: &mut Known<'_>, batch: &Batch<'_>, events: Range<usize>, step: u64) {
        let (mut tally, mut piece) = (Tally { step, ..Tally::default() }, None);
        for event in events.map(|at| batch.event(at)) {
            match (event.kind(), event.as_span()) {
                (
                    EventKind::Activity | EventKind::Annotation | EventKind::Transfer | EventKind::DeviceWork,
                    Some(span),
                ) if known.matcher.allows(&event) => {
                    let cursor = piece.get_or_insert_with(|| {
                        let thread = self.thread(known, &event);
                        self.store.nodes.begin_piece(step, thread, signed(event.end_ns()))
                    });
                    let node = self.node(known, &span, cursor.thread());
                    self.store.nodes.push(cursor, &node, &self.facts, &self.store.sites);
                    (tally.nodes, tally.invalid) = (tally.nodes + 1, tally.invalid + u64::from(node.is_invalid));
                }
                (EventKind::Step, Some(span)) => {
                    tally.failure = span.failure().map_or(0, |reason| u64::from(self.store.texts.intern(reason).0) + 1);
                }
                (EventKind::Release, None) => self.release(&event),
                _ => {}
            }
        }
        if let Some(cursor) = piece {
            self.pieces.push(self.store.nodes.end_piece(cursor));
        }
        if tally.nodes + tally.failure > 0 {
            self.tallies.push(tally);
        }
    }
}

impl BatchSink for NodeCollector<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        let mut known = self.known.take().unwrap_or_else(|| Known {
            matcher: Matcher::new(self.filters, batch.process()),
            sites: vec![None; batch.process().names.sites().len()],
            threads: FxHashMap::default(),
        });
        self.steps.split(batch, |events, _, number| {
            let step = number.map_or(OUTSIDE, |number| number.index() as u64);
            let is_of = |serial| self.is_of_occurrence(&batch.event(events.start), number, serial);
            if self.serial.is_none_or(is_of) {
                self.take(&mut known, batch, events, step);
            }
        });
        self.known = Some(known);
    }

    fn leave_process(&mut self, _: &Process) {
        self.known = None;
    }
}
