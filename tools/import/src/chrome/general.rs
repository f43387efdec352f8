//! What each phase of Chrome's format means, whoever wrote the trace.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};
use steptrace_format::attribute::Raw;
use steptrace_format::{Category, EventKind, key};

use super::Reader;
use super::event::Event;
use super::fields::{add_field, add_value};
use super::json::{Json, unescape};
use crate::error::{Error, Result};
use crate::timeline::{Item, OPEN, Placement, Role};

/// What the begins that wait for their ends may take together.
const MOST_WAITING_BYTES: usize = 128 << 20;
const WAITING_BYTES: usize = 256;
/// How far an end looks for its begin among those with its id.
const SEARCH_DEPTH: usize = 64;
const STRAY_ENDS: &str = "ends that have no begin are left out";

struct Begin {
    item: Item,
    attributes: Box<[u64]>,
    step: Option<u64>,
}

/// The halves of spans whose other halves have not come yet.
#[derive(Default)]
pub(super) struct Unended {
    /// By track.
    stacks: BTreeMap<u32, Vec<Begin>>,
    /// By a hash of their id.
    asynchronous: FxHashMap<u64, Vec<Begin>>,
    /// Each thread writes in its own order, so an end can come before its begin.
    early_ends: FxHashMap<u64, Vec<i64>>,
    bytes: usize,
}

impl Unended {
    fn take_room(&mut self, words: usize) -> Result<()> {
        self.bytes += WAITING_BYTES + words * 8;
        match self.bytes {
            ..=MOST_WAITING_BYTES => Ok(()),
            _ => Err(Error::new("the spans that have begun and not ended take more than 128 MiB, which is the limit")),
        }
    }
}

/// Takes the latest of the halves with this id that `fits`.
fn take_half<T>(halves: &mut FxHashMap<u64, Vec<T>>, id: u64, fits: impl Fn(&T) -> bool) -> Option<T> {
    let list = halves.get_mut(&id)?;
    let from_end = list.iter().rev().take(SEARCH_DEPTH).position(fits)?;
    let half = list.remove(list.len() - 1 - from_end);
    if list.is_empty() {
        halves.remove(&id);
    }
    Some(half)
}

pub(super) fn category_named(name: &[u8]) -> Option<Category> {
    Category::ALL.iter().copied().find(|category| category.as_str().as_bytes() == name)
}

/// The number in PyTorch's name for a step.
pub(super) fn profiler_step(name: &str) -> Option<u64> {
    name.strip_prefix("ProfilerStep#")?.parse().ok()
}

/// What the two halves of an asynchronous span, or the ends of a flow, have in common.
fn identity(event: &Event<'_>) -> u64 {
    let (both, scope) = (event.member("id2"), event.member("scope").bare());
    let (id, pid) = match (event.id, both.get("global")) {
        (id, _) if !id.is_absent() => (id, event.pid),
        (_, id) if !id.is_absent() => (id, Json::default()),
        _ => (both.get("local"), event.pid),
    };
    FxBuildHasher.hash_one((id.bare(), pid.bare(), scope, event.category.bare()))
}

impl Reader<'_> {
    /// The times of a complete event.
    #[inline]
    pub(super) fn times_ns(&mut self, event: &Event<'_>) -> Result<Range<i64>> {
        let start_ns = event.ts.time_ns("ts")?;
        if event.dur.is_absent() {
            return Ok(start_ns..OPEN);
        }
        let duration_ns = event.dur.time_ns("dur")?;
        if duration_ns < 0 {
            self.count("spans with a negative duration are taken to last no time");
        }
        Ok(start_ns..start_ns + duration_ns.max(0))
    }

    /// Begins the item of an event, with all its arguments.
    fn plain_item(&mut self, event: &Event<'_>, kind: EventKind, ns: Range<i64>) -> Result<Item> {
        let (track, category) = (self.track_of(event)?, category_named(event.category.bare()));
        let item = self.timeline.item(track, kind, category.unwrap_or(Category::User), &event.name.text(), ns);
        if category.is_none() && !event.category.bare().is_empty() {
            add_field(self.timeline, b"cat", event.category);
        }
        self.add_arguments(event);
        let flow = event.member("bind_id");
        for (member, key) in [("flow_in", key::FLOW_IN), ("flow_out", key::FLOW_OUT)] {
            if !flow.is_absent() && event.member(member).bool() == Some(true) {
                self.timeline.add(key, Raw::Uint(FxBuildHasher.hash_one(flow.bare())));
            }
        }
        Ok(item)
    }

    fn add_arguments(&mut self, event: &Event<'_>) {
        event.arguments.iter().for_each(|&(name, value)| add_field(self.timeline, name, value));
    }

    /// JAX and TensorFlow mark a step with an argument.
    fn step_of(event: &Event<'_>) -> Option<u64> {
        event.argument("step_num").uint().or_else(|| profiler_step(&event.name.text()))
    }

    fn push_span(&mut self, mut item: Item, step: Option<u64>) -> Result<()> {
        step.into_iter().for_each(|id| self.timeline.make_step(&mut item, id, 0));
        self.timeline.push(&item)
    }

    fn begin(&mut self, event: &Event<'_>, placement: Placement) -> Result<Begin> {
        let item = self.plain_item(event, EventKind::Region, event.ts.time_ns("ts")?..OPEN)?;
        let attributes = self.timeline.put_aside();
        self.unended.take_room(attributes.len())?;
        Ok(Begin { item: Item { placement, ..item }, attributes, step: Self::step_of(event) })
    }

    /// `end` adds its arguments.
    fn end(&mut self, begin: Begin, end_ns: i64, end: Option<&Event<'_>>) -> Result<()> {
        self.unended.bytes -= WAITING_BYTES + begin.attributes.len() * 8;
        self.timeline.resume(&begin.attributes);
        end.into_iter().for_each(|event| self.add_arguments(event));
        if end_ns < begin.item.start_ns {
            self.count("spans with a negative duration are taken to last no time");
        }
        self.push_span(Item { end_ns: end_ns.max(begin.item.start_ns), ..begin.item }, begin.step)
    }

    fn begin_asynchronous(&mut self, event: &Event<'_>) -> Result<()> {
        let (begin, id) = (self.begin(event, Placement::Detached)?, identity(event));
        let named = FxBuildHasher.hash_one((id, event.name.bare()));
        let Some(end_ns) = take_half(&mut self.unended.early_ends, named, |&ns| ns >= begin.item.start_ns) else {
            self.unended.asynchronous.entry(id).or_default().push(begin);
            return Ok(());
        };
        self.unended.bytes -= WAITING_BYTES;
        self.end(begin, end_ns, None)
    }

    fn end_asynchronous(&mut self, event: &Event<'_>) -> Result<()> {
        let (end_ns, id) = (event.ts.time_ns("ts")?, identity(event));
        let name = (!event.name.bare().is_empty()).then(|| self.timeline.name(&event.name.text()));
        let fits = |Begin { item, .. }: &Begin| item.start_ns <= end_ns && name.is_none_or(|name| name == item.name);
        if let Some(begin) = take_half(&mut self.unended.asynchronous, id, fits) {
            return self.end(begin, end_ns, Some(event));
        }
        self.unended.early_ends.entry(FxBuildHasher.hash_one((id, event.name.bare()))).or_default().push(end_ns);
        self.unended.take_room(0)
    }

    /// Each argument is a series of its own.
    fn counter(&mut self, event: &Event<'_>) -> Result<()> {
        let (track, at_ns, mut name) = (self.track_of(event)?, event.ts.time_ns("ts")?, event.name.text());
        if !event.id.is_absent() {
            name = format!("{name} {}", event.id.text()).into();
        }
        let name = &name[..name.floor_char_boundary(1024)];
        for &(series, value) in &event.arguments {
            let Some(number) = value.float() else {
                self.count("counters' values that are not numbers are left out");
                continue;
            };
            let name = if series == b"value" { name.to_owned() } else { format!("{name}.{}", unescape(series)) };
            let item = self.timeline.item(track, EventKind::Counter, Category::User, &name, at_ns..at_ns);
            if value.is_text() {
                self.timeline.add(key::VALUE, Raw::Float(number));
            } else {
                add_value(self.timeline, key::VALUE, value);
            }
            self.timeline.push(&item)?;
        }
        Ok(())
    }

    fn flow(&mut self, event: &Event<'_>, phase: u8) -> Result<()> {
        let (track, at_ns, id) = (self.track_of(event)?, event.ts.time_ns("ts")?, identity(event));
        let mut item =
            self.timeline.item(track, EventKind::Schedule, Category::ScheduleClosure, &event.name.text(), at_ns..at_ns);
        match phase {
            b's' => self.timeline.add(key::FLOW_OUT, Raw::Uint(id)),
            // Its end puts it before the spans that start with it.
            b'f' if event.binding.bare() != b"e" => {
                (item.role, item.start_ns, item.end_ns) = (Role::FlowToNext(id), at_ns, OPEN);
            }
            _ => item.role = Role::FlowToOpen(id),
        }
        self.timeline.push(&item)
    }

    pub(super) fn event(&mut self, event: &Event<'_>) -> Result<()> {
        match event.phase.bare() {
            b"X" => {
                let ns = self.times_ns(event)?;
                let item = self.plain_item(event, EventKind::Region, ns)?;
                self.push_span(item, Self::step_of(event))
            }
            b"B" => {
                let begin = self.begin(event, Placement::Nested)?;
                self.unended.stacks.entry(begin.item.track).or_default().push(begin);
                Ok(())
            }
            b"E" => {
                let (track, end_ns) = (self.track_of(event)?, event.ts.time_ns("ts")?);
                let begin = self.unended.stacks.get_mut(&track).and_then(Vec::pop);
                begin.is_none().then(|| self.count(STRAY_ENDS));
                begin.map_or(Ok(()), |begin| self.end(begin, end_ns, Some(event)))
            }
            b"b" | b"S" => self.begin_asynchronous(event),
            b"e" | b"F" => self.end_asynchronous(event),
            b"i" | b"I" | b"R" | b"n" | b"T" | b"p" => {
                let at_ns = event.ts.time_ns("ts")?;
                let item = self.plain_item(event, EventKind::Instant, at_ns..at_ns)?;
                self.timeline.push(&item)
            }
            b"C" => self.counter(event),
            &[phase @ (b's' | b't' | b'f')] => self.flow(event, phase),
            b"M" => {
                self.threads.describe(event);
                Ok(())
            }
            // Writers end with `{}` so that each real event can have a comma after it.
            b"" if event.ts.is_absent() && event.name.is_absent() => Ok(()),
            [_] => {
                self.count("samples, objects, memory dumps and events of unknown phases are left out");
                Ok(())
            }
            _ => Err(event.phase.refusal("ph", "one letter")),
        }
    }

    /// Adds the spans that have no end in the file.
    pub(super) fn leave_open(&mut self) -> Result<()> {
        let Unended { stacks, asynchronous, early_ends, .. } = &mut self.unended;
        let mut begins: Vec<_> = asynchronous.drain().flat_map(|(_, begins)| begins).collect();
        begins.extend(std::mem::take(stacks).into_values().flatten());
        let strays = early_ends.values().map(Vec::len).sum();
        (0..strays).for_each(|_| self.count(STRAY_ENDS));
        begins.into_iter().try_for_each(|begin| self.end(begin, OPEN, None))
    }
}
