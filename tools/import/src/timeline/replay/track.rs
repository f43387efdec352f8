//! Recording the items of one track, in order of their starts.

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::{Category, EventKind, key};
use steptrace_write::{Open, Recording, Site, SiteId, StepState, Thread, Value};

use super::stack::{Begun, NEVER, Stack};
use super::table::Table;
use crate::error::{Error, Result};
use crate::timeline::{Item, Launches, OPEN, Part, Placement, Role, StepTie, Target, Timeline, device_name};

/// How many spans a thread can have open at once.
pub(crate) const MOST_OPEN: usize = 1 << 18;
/// Attributes beyond this go into amendments, since a record has 255 words.
const RECORD_WORDS: usize = 200;

type Pairs<'a> = Vec<(u32, Value<'a>)>;

pub(super) struct TrackReplay<'a> {
    timeline: &'a Timeline,
    part: &'a Part,
    launches: &'a Launches,
    shift_ns: i64,
    recording: &'a Recording,
    table: &'a mut Table,
    thread: Thread<'a>,
    stack: Stack,
    step: StepState,
    launch_site: Option<SiteId>,
    /// Where the thread's latest call to the runtime has copied, if it has.
    copied_on: Option<Target>,
    /// The flows that end at the next span.
    flows: Vec<u64>,
}

fn words_of(value: &Value<'_>) -> usize {
    match value {
        Value::Inline(text) => 1 + text.len().div_ceil(8),
        Value::Ints(items) => 1 + items.len(),
        Value::Uints(items) => 1 + items.len(),
        _ => 2,
    }
}

type KeyedValues<'a> = [(u32, Value<'a>)];

/// Splits off the attributes that fit in one record.
fn one_record<'a, 'b>(attributes: &'a KeyedValues<'b>) -> (&'a KeyedValues<'b>, &'a KeyedValues<'b>) {
    let mut words = 0;
    let is_past = |(_, value): &(u32, Value<'_>)| {
        words += words_of(value);
        words > RECORD_WORDS
    };
    attributes.split_at(attributes.iter().position(is_past).unwrap_or(attributes.len()))
}

impl<'a> TrackReplay<'a> {
    pub(super) fn new(
        timeline: &'a Timeline,
        track: u32,
        shift_ns: i64,
        recording: &'a Recording,
        table: &'a mut Table,
    ) -> Self {
        let track = &timeline.tracks[track as usize];
        let (part, mut thread) = (&timeline.parts[track.part], recording.thread(&track.name));
        track.os_id.into_iter().for_each(|id| thread.set_os_id(id));
        let (launches, step) = (&timeline.files[part.file].whole.launches, StepState::NONE);
        let (stack, launch_site, copied_on, flows) = Default::default();
        Self {
            timeline,
            part,
            launches,
            shift_ns,
            recording,
            table,
            thread,
            stack,
            step,
            launch_site,
            copied_on,
            flows,
        }
    }

    fn time(&self, ns: i64) -> u64 {
        if ns == OPEN { NEVER } else { (ns + self.shift_ns) as u64 }
    }

    fn text(&mut self, id: u32) -> u32 {
        self.table.text(self.recording, &self.timeline.texts, id)
    }

    pub(super) fn finish(mut self) {
        self.stack.advance(&mut self.thread, NEVER - 1);
    }

    /// Enters the item's step, and returns that one's place in the table.
    fn enter_step(&mut self, item: &Item) -> Option<usize> {
        let steps = &self.timeline.steps;
        let around =
            self.stack.innermost().and_then(|begun| begun.step).filter(|&at| item.start_ns <= steps[at].end_ns);
        let place = match (item.role, item.step) {
            (Role::Step(at), _) => Some(at as usize),
            (_, StepTie::None) => None,
            (_, StepTie::ByTime) => around.or_else(|| self.part.steps.at(steps, item.start_ns)),
            (_, StepTie::Id(id)) => around
                .filter(|&at| steps[at].id == id)
                .or_else(|| self.part.steps.with_id(steps, id, item.track, item.start_ns)),
        };
        let state = match (place, item.step) {
            (Some(at), _) => {
                StepState { id: steps[at].id, serial: at as u64 + 1, session: self.text(steps[at].session), level: 0 }
            }
            (None, StepTie::Id(id)) => StepState { id, serial: StepState::BY_ID, ..StepState::NONE },
            (None, _) => StepState::NONE,
        };
        if std::mem::replace(&mut self.step, state) != state {
            self.thread.enter(state);
        }
        place
    }

    /// Says what a call to the runtime waited for. Returns whether it has launched work.
    fn describe_runtime_call(&mut self, item: &mut Item, correlation: u64, attributes: &mut Pairs<'_>) -> bool {
        let work = self.launches.work(correlation);
        let copied_on =
            std::mem::replace(&mut self.copied_on, work.filter(|work| work.is_copy).map(|work| work.target));
        if work.is_some_and(|work| work.blocks_host) {
            item.category = Category::Wait;
        }
        if item.category == Category::Wait {
            // Most traces do not say what a call waits for. But a copy is followed by a wait for its own stream.
            let after_copy = copied_on.filter(|_| matches!(item.role, Role::StreamWait(_)));
            let whole_device =
                || self.launches.work_before(correlation).map(|work| Target { stream: None, ..work.target });
            if let Some(Target { device, stream }) = work.map(|work| work.target).or(after_copy).or_else(whole_device) {
                attributes.push((key::DEVICE, Value::Name(self.recording.intern(&device_name(device)))));
                attributes.extend(stream.map(|stream| (key::STREAM, Value::Uint(stream.into()))));
            }
        }
        attributes.push((key::CORRELATION, correlation.into()));
        work.is_some_and(|work| work.is_on_device)
    }

    fn describe_collective(&mut self, item: &mut Item, at: usize, attributes: &mut Pairs<'_>) {
        let call = self.timeline.calls[at];
        if let Some(seq) = call.seq.filter(|_| call.group != 0) {
            attributes.extend([(key::GROUP, Value::Name(self.text(call.group))), (key::SEQ, seq.into())]);
            attributes.extend(call.rank.map(|rank| (key::RANK, rank.into())));
        } else if item.kind == EventKind::Collective {
            item.kind = EventKind::Region;
        }
        attributes.extend(
            [(key::SIZE, call.size), (key::BYTES, call.bytes)]
                .into_iter()
                .filter_map(|(key, value)| Some((key, value?.into()))),
        );
        if item.kind == EventKind::DeviceWork {
            item.op_type = call.op;
        }
    }

    fn begin(&mut self, site: SiteId, at_ns: u64, attributes: &[(u32, Value<'_>)]) -> Open {
        let (first, mut rest) = one_record(attributes);
        let span = self.thread.begin(site, at_ns, first);
        while !rest.is_empty() {
            let next;
            (next, rest) = one_record(rest);
            self.thread.amend(&span, next);
        }
        span
    }

    /// When device work is reported. A reader looks for its launch before that, and a device's clock can be behind.
    fn reported_ns(&mut self, start_ns: u64, words: &[u64]) -> u64 {
        let launch = Attributes(words).find_map(|found| match (found.key, found.value) {
            (key::CORRELATION, Raw::Uint(correlation)) => self.launches.call(correlation),
            _ => None,
        });
        launch.map_or(0, |launch| self.time(launch.at_ns)).max(start_ns).max(self.thread.now_ns())
    }

    pub(super) fn take(&mut self, mut item: Item, words: &[u64]) -> Result<()> {
        let (start_ns, end_ns) = (self.time(item.start_ns), self.time(item.end_ns));
        if let Role::FlowToOpen(id) = item.role {
            // A flow that ends just as a span does belongs to that span.
            self.stack.advance(&mut self.thread, start_ns - 1);
            self.stack.innermost().inspect(|begun| self.thread.amend(&begun.span, &[(key::FLOW_IN, id.into())]));
            return Ok(());
        } else if let Role::FlowToNext(id) = item.role {
            self.flows.push(id);
            return Ok(());
        }
        self.stack.advance(&mut self.thread, start_ns);
        if self.stack.len() >= MOST_OPEN {
            return Err(Error::new(format_args!(
                "a thread has more than {MOST_OPEN} spans open at once, which is the limit"
            )));
        }

        let (mut attributes, mut launched) = (Pairs::with_capacity(words.len() + 4), None);
        match item.role {
            Role::Frame => {
                let around = self.stack.innermost().map(|begun| begun.category);
                item.category =
                    around.filter(|found| matches!(found, Category::Input | Category::Wait)).unwrap_or(item.category);
            }
            Role::Step(at) if self.timeline.steps[at as usize].is_void => {
                (item.kind, item.category, item.role) = (EventKind::Region, Category::User, Role::Plain);
            }
            Role::Call(at) => self.describe_collective(&mut item, at as usize, &mut attributes),
            Role::RuntimeCall(id) | Role::StreamWait(id) => {
                launched = self.describe_runtime_call(&mut item, id, &mut attributes).then_some(id);
            }
            _ => {}
        }
        let is_given = end_ns != NEVER && (item.placement == Placement::Given || item.kind == EventKind::DeviceWork);
        if is_given {
            attributes.extend([(key::START, Value::Unix(start_ns)), (key::END, Value::Unix(end_ns))]);
        }
        if item.kind.is_span() {
            attributes.extend(self.flows.drain(..).map(|id| (key::FLOW_IN, id.into())));
        }
        let (recording, texts, shift_ns) = (self.recording, &self.timeline.texts, self.shift_ns);
        let site = match item.kind {
            EventKind::Step => recording.site(Site::new(EventKind::Step, "step")),
            _ => self.table.site(recording, texts, &item, &mut attributes),
        };
        attributes
            .extend(Attributes(words).filter_map(|found| self.table.attribute(recording, texts, shift_ns, found)));

        if !item.kind.is_span() {
            self.enter_step(&item);
            self.thread.point(site, start_ns, &attributes);
        } else if is_given || item.kind == EventKind::DeviceWork {
            let at_ns = if item.kind == EventKind::DeviceWork { self.reported_ns(start_ns, words) } else { start_ns };
            self.enter_step(&item);
            let span = self.begin(site, at_ns, &attributes);
            if is_given {
                self.thread.end(span, at_ns);
            }
        } else {
            self.measured(&item, site, &attributes);
        }
        if let Some(correlation) = launched {
            let site = *self.launch_site.get_or_insert_with(|| recording.site(Site::new(EventKind::Launch, "launch")));
            self.thread.point(site, start_ns, &[(key::CORRELATION, correlation.into())]);
        }
        Ok(())
    }

    /// Begins a span whose times are those of its own records.
    fn measured(&mut self, item: &Item, site: SiteId, attributes: &[(u32, Value<'_>)]) {
        let (start_ns, end_ns, is_step) =
            (self.time(item.start_ns), self.time(item.end_ns), item.kind == EventKind::Step);
        let detaches_itself = matches!(item.kind, EventKind::Transfer | EventKind::Sending | EventKind::Collective);
        let nests = item.placement == Placement::Nested && !detaches_itself;
        let nested_end_ns = nests.then(|| self.stack.make_room(&mut self.thread, start_ns, end_ns, is_step)).flatten();
        let step = self.enter_step(item);
        let mut span = self.begin(site, start_ns, attributes);
        if nested_end_ns.is_none() && !detaches_itself && item.placement != Placement::Crossed {
            span = self.thread.detach(span);
        }
        let step = if is_step { step } else { self.stack.innermost().and_then(|begun| begun.step) };
        let begun =
            Begun { span, start_ns, end_ns: nested_end_ns.unwrap_or(end_ns), category: item.category, step, is_step };
        if nested_end_ns.is_some() { self.stack.push(begun) } else { self.stack.push_other(begun) }
    }
}
