//! Finding each event's value for a key, and adding the event to its group.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use steptrace_decode::index::StepCodes;
use steptrace_decode::{Batch, BatchSink, Context, EventKind, Field, Process, Run, Selection, Stretch, Value, key};

use super::cells::{Cells, MOST_GROUPS, ValueId};
use super::key::{GroupKey, Kind};
use super::open_steps::{Opening, SeenSteps, Waiting};
use super::tokens::{RecentTexts, Texts, Token};
use crate::Result;
use crate::summary::active::lock;

/// For the groups of all the threads together, again for the events that wait, and again for the sum that a thread adds
/// its groups to when they are full.
const MOST_BYTES: usize = 64 << 20;

/// Where events get the field of their step from. A pass stops if its way is not enough, and the next takes a later one.
enum StepValues {
    /// Nowhere, since most fields are no step's.
    None,
    /// From the steps that the pass itself comes upon.
    Seen(Mutex<SeenSteps>),
    /// From a pass of their own.
    Read(StepCodes),
}

/// What the threads of a pass share.
pub(super) struct Grouping<'a> {
    run: &'a Run,
    context: &'a Context,
    kind: &'a Kind,
    field: Option<Field>,
    /// Filters can hide the spans of steps from the pass.
    is_filtered: bool,
    step_values: StepValues,
    lacks_step_values: AtomicBool,
    started_ns: u64,
    texts: Texts,
    sum: Mutex<Cells>,
    is_overfull: AtomicBool,
}

impl<'a> Grouping<'a> {
    pub(super) fn new(run: &'a Run, selection: &Selection, key: &'a GroupKey, context: &'a Context) -> Self {
        let (lacks_step_values, texts, sum, is_overfull) = Default::default();
        Self {
            run,
            context,
            kind: &key.kind,
            field: if let Kind::Field(name) = &key.kind { Some(Field::new(run, name)) } else { None },
            is_filtered: *selection != Selection::default(),
            step_values: StepValues::None,
            lacks_step_values,
            started_ns: run.processes().iter().map(Process::started_ns).min().unwrap_or(0),
            texts,
            sum,
            is_overfull,
        }
    }

    /// After a pass: whether it needs another, for which this then prepares.
    pub(super) fn must_retry(&mut self) -> Result<bool> {
        if !std::mem::take(self.lacks_step_values.get_mut()) {
            return Ok(false);
        }
        let encode = |_, value: Value<'_>| {
            let Token { tag, bits } = Token::of(value, |text| self.texts.token(text));
            [tag, bits]
        };
        self.step_values = match self.step_values {
            StepValues::None if !self.is_filtered => StepValues::Seen(Mutex::default()),
            _ => StepValues::Read(self.context.step_codes(self.run, self.field.as_slice(), encode)?.remove(0)),
        };
        Ok(true)
    }

    fn give_up_if(&self, is_lacking: bool) {
        if is_lacking {
            self.lacks_step_values.store(true, Relaxed);
        }
    }

    pub(super) fn texts(&self) -> &Texts {
        &self.texts
    }

    pub(super) fn adder(&self) -> Adder<'_> {
        let (cells, texts, values, waiting) = Default::default();
        Adder { shared: self, most_bytes: MOST_BYTES / self.context.threads(), cells, texts, values, waiting }
    }

    fn coarsen(&self, cells: &mut Cells) {
        if matches!(self.kind, Kind::Field(_) | Kind::Step) {
            cells.coarsen();
        }
    }

    /// Takes a thread's groups, and leaves it the scale of the sum.
    fn take(&self, cells: &mut Cells) {
        let mut sum = lock(&self.sum);
        if !self.is_overfull.load(Relaxed) {
            sum.merge(std::mem::take(cells));
            self.coarsen(&mut sum);
            cells.scale = sum.scale;
            self.is_overfull.store(sum.len() > MOST_GROUPS || sum.bytes > MOST_BYTES, Relaxed);
        }
    }

    fn is_overfull(&self) -> bool {
        self.is_overfull.load(Relaxed) || self.texts.is_overfull()
    }

    /// The groups of a pass, unless they are too many.
    pub(super) fn finish(&self, adders: &mut [Adder<'_>]) -> Option<Cells> {
        for Adder { cells, waiting, .. } in adders {
            if let StepValues::Seen(seen) = &self.step_values {
                self.give_up_if(!waiting.finish(cells, &lock(seen)));
            }
            self.take(cells);
        }
        (!self.is_overfull()).then(|| std::mem::take(&mut *lock(&self.sum)))
    }
}

/// One thread's share of the groups.
pub(super) struct Adder<'a> {
    shared: &'a Grouping<'a>,
    most_bytes: usize,
    cells: Cells,
    texts: RecentTexts,
    /// Those of the events of the current batch.
    values: Vec<ValueId>,
    waiting: Waiting,
}

impl Adder<'_> {
    fn text(&mut self, text: &str) -> Token {
        self.texts.token(&self.shared.texts, text)
    }

    #[inline(always)]
    fn token(&mut self, value: Value<'_>) -> Token {
        Token::of(value, |text| self.text(text))
    }

    #[inline(always)]
    fn set(&mut self, events: Range<usize>, value: Token) {
        self.values[events].fill(self.cells.id(value));
    }

    fn set_by_stretch(&mut self, batch: &Batch<'_>, value_of: impl Fn(&mut Self, &Stretch<'_>) -> Option<Token>) {
        for stretch in batch.stretches() {
            let value = value_of(self, &stretch).unwrap_or(Token::MISSING);
            self.set(stretch.events, value);
        }
    }

    fn set_by_time(&mut self, batch: &Batch<'_>, interval_ns: u64) {
        let mut current = (0..0, ValueId::UNKNOWN);
        for (value, start_ns) in self.values.iter_mut().zip(batch.start_ns()) {
            let ns = start_ns.saturating_sub(self.shared.started_ns);
            if !current.0.contains(&ns) {
                let from_ns = ns - ns % interval_ns;
                current = (from_ns..from_ns.saturating_add(interval_ns), self.cells.id(Token::unsigned(from_ns)));
            }
            *value = current.1;
        }
    }

    fn set_by_device(&mut self, batch: &Batch<'_>) {
        for stretch in batch.stretches() {
            let mut of_thread = None;
            for at in stretch.events {
                let mut find = || self.text(batch.event(at).device());
                let has_own = batch.keys()[at].contains(key::DEVICE);
                let device = if has_own { find() } else { *of_thread.get_or_insert_with(find) };
                self.set(at..at + 1, device);
            }
        }
    }

    /// Returns the events whose steps have not been seen yet.
    fn set_by_seen_steps(
        &mut self,
        batch: &Batch<'_>,
        field: &Field,
        seen: &Mutex<SeenSteps>,
    ) -> Vec<(Opening, Range<usize>)> {
        let (mut ended, mut others) = (Vec::new(), Vec::new());
        for Stretch { events, step, .. } in batch.stretches() {
            let opening = step.and_then(|step| Opening::of(batch.process().index(), &step));
            self.shared.give_up_if(step.is_some() && opening.is_none());
            // A step's own span ends after what it holds.
            match (opening, events.clone().rfind(|&at| batch.kinds()[at] == EventKind::Step)) {
                (Some(opening), Some(own)) => {
                    let value = field.of(&batch.event(own)).map_or(Token::MISSING, |value| self.token(value));
                    ended.push((opening, value));
                    self.set(events, value);
                }
                (Some(opening), None) => others.push((opening, events)),
                (None, _) => self.set(events, Token::MISSING),
            }
        }
        let mut seen = lock(seen);
        self.shared.give_up_if(!seen.add(&ended));
        others.retain(|(opening, events)| seen.value(opening).map(|value| self.set(events.clone(), value)).is_none());
        if self.waiting.is_due() {
            self.waiting.release(&mut self.cells, |opening| seen.value(opening));
        }
        others
    }

    /// Gives the events that have the field their own values. Returns whether a step's span is among them.
    #[inline(never)]
    fn set_own(&mut self, batch: &Batch<'_>, field: &Field, has_step_values: bool) -> bool {
        let (flags, keys, kinds, mut has_step) = (batch.flags(), batch.keys(), batch.kinds(), false);
        for first in (0..batch.len()).step_by(u64::BITS as usize) {
            // A branch on each event would be a guess.
            let is_wanted =
                |at: usize| field.may_be_in(flags[at], keys[at]) & !(has_step_values & (kinds[at] == EventKind::Step));
            let group = first..batch.len().min(first + u64::BITS as usize);
            let mut wanted = group.rfold(0u64, |bits, at| bits << 1 | u64::from(is_wanted(at)));
            while wanted != 0 {
                let at = first + wanted.trailing_zeros() as usize;
                if let Some(value) = field.of(&batch.event(at)) {
                    let token = self.token(value);
                    self.values[at] = self.cells.id(token);
                    has_step |= kinds[at] == EventKind::Step;
                }
                wanted &= wanted - 1;
            }
        }
        has_step
    }

    fn set_by_field(&mut self, batch: &Batch<'_>, field: &Field) {
        let (shared, mut unseen) = (self.shared, Vec::new());
        match &shared.step_values {
            StepValues::None => {
                let missing = self.cells.id(Token::MISSING);
                self.values.fill(missing);
                let has_step = self.set_own(batch, field, false);
                let is_lacking = |at: usize| self.values[at] == missing && batch.event(at).step_id().is_some();
                return shared.give_up_if(has_step || shared.is_filtered && (0..batch.len()).any(is_lacking));
            }
            StepValues::Seen(seen) => unseen = self.set_by_seen_steps(batch, field, seen),
            StepValues::Read(codes) => codes.split(shared.run, shared.context, batch, |events, code| {
                self.set(events, code.map_or(Token::MISSING, |[tag, bits]| Token { tag, bits }));
            }),
        }
        self.set_own(batch, field, true);
        for (opening, events) in unseen {
            for at in events.filter(|&at| self.values[at] == ValueId::UNKNOWN) {
                self.waiting.push(opening, batch.event(at), batch.self_ns()[at]);
            }
        }
        shared.give_up_if(self.waiting.bytes() > self.most_bytes);
    }
}

impl BatchSink for Adder<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        let (shared, all, process) = (self.shared, 0..batch.len(), batch.process().description());
        self.values.clear();
        self.values.resize(batch.len(), ValueId::UNKNOWN);
        match shared.kind {
            Kind::Field(_) => shared.field.iter().for_each(|field| self.set_by_field(batch, field)),
            &Kind::Time(interval_ns) => self.set_by_time(batch, interval_ns),
            Kind::Rank => self.set(all, process.rank.map_or(Token::MISSING, Token::unsigned)),
            Kind::Host => self.set(all, shared.texts.token(&process.host)),
            Kind::Process => self.set(all, shared.texts.token(&process.label())),
            Kind::Device => self.set_by_device(batch),
            Kind::Thread => self.set_by_stretch(batch, |adder, Stretch { thread, .. }| match thread.name {
                "" => Some(adder.text(&format!("thread {}", thread.os_id))),
                name => Some(adder.text(name)),
            }),
            Kind::Tid => self.set_by_stretch(batch, |_, of| Some(Token::unsigned(of.thread.os_id.into()))),
            Kind::Session => self.set_by_stretch(batch, |adder, of| Some(adder.text(of.step?.session?))),
            Kind::Step => self.set_by_stretch(batch, |_, of| Some(Token::unsigned(of.step?.id))),
        }
        self.cells.add(batch, &self.values);
        shared.coarsen(&mut self.cells);
        if self.cells.bytes > self.most_bytes {
            shared.take(&mut self.cells);
        }
    }

    fn has_enough(&self) -> bool {
        self.shared.lacks_step_values.load(Relaxed) || self.shared.is_overfull()
    }
}
