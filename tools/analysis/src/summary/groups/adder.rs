//! Finding each event's value for a key, and adding the event to its group.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use steptrace_decode::index::StepCodes;
use steptrace_decode::{Batch, BatchSink, Context, EventKind, Field, Process, Run, Selection, Stretch, key};

use super::cells::{Cells, MOST_GROUPS};
use super::key::{GroupKey, Kind};
use super::tokens::{RecentTexts, Texts, Token};
use crate::Result;
use crate::summary::totals::has_more_than_times;

/// For the groups of all the threads together, and again for the sum that a thread adds its own to when they are full.
const GROUPS_BYTES: usize = 64 << 20;

/// What the threads of a pass share.
///
/// Most fields are no step's, and nothing tells that beforehand. So a pass begins without the steps' fields, and
/// stops if it finds that it needs them.
pub(super) struct Grouping<'a> {
    run: &'a Run,
    context: &'a Context,
    kind: &'a Kind,
    field: Option<Field>,
    step_fields: Option<StepCodes>,
    /// Whether a step has the field, or the filters could hide one that has.
    steps_may_have_it: AtomicBool,
    /// Whether an event in a step lacks it.
    is_lacking: AtomicBool,
    started_ns: u64,
    texts: Texts,
    sum: Mutex<Cells>,
    is_overfull: AtomicBool,
}

impl<'a> Grouping<'a> {
    pub(super) fn new(run: &'a Run, selection: &Selection, key: &'a GroupKey, context: &'a Context) -> Result<Self> {
        let field = if let Kind::Field(name) = &key.kind { Some(Field::new(run, name)) } else { None };
        let is_of_steps = field.as_ref().is_some_and(|field| field.is_declared_by_a_step(run));
        let (step_fields, is_lacking, texts, sum, is_overfull) = Default::default();
        let mut grouping = Self {
            run,
            context,
            kind: &key.kind,
            field,
            step_fields,
            steps_may_have_it: (*selection != Selection::default()).into(),
            is_lacking,
            started_ns: run.processes().iter().map(Process::started_ns).min().unwrap_or(0),
            texts,
            sum,
            is_overfull,
        };
        if is_of_steps {
            grouping.read_step_fields()?;
        }
        Ok(grouping)
    }

    pub(super) fn needs_step_fields(&self) -> bool {
        self.step_fields.is_none() && self.is_lacking.load(Relaxed) && self.steps_may_have_it.load(Relaxed)
    }

    pub(super) fn read_step_fields(&mut self) -> Result<()> {
        let mut codes = self.context.step_codes(self.run, self.field.as_slice(), |_, value| {
            let Token { tag, bits } = Token::of(value, |text| self.texts.token(text));
            [tag, bits]
        })?;
        self.step_fields = codes.pop();
        Ok(())
    }

    pub(super) fn texts(&self) -> &Texts {
        &self.texts
    }

    pub(super) fn adder(&self) -> Adder<'_> {
        let most_bytes = GROUPS_BYTES / self.context.threads();
        Adder { shared: self, cells: Cells::default(), most_bytes, texts: RecentTexts::default() }
    }

    fn coarsen(&self, cells: &mut Cells) {
        if matches!(self.kind, Kind::Field(_) | Kind::Step) {
            cells.coarsen();
        }
    }

    /// Takes a thread's groups, and leaves it the scale of the sum.
    fn take(&self, cells: &mut Cells) {
        let mut sum = self.sum.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.is_overfull.load(Relaxed) {
            sum.merge(std::mem::take(cells));
            self.coarsen(&mut sum);
            cells.scale = sum.scale;
            self.is_overfull.store(sum.totals.len() > MOST_GROUPS || sum.bytes > GROUPS_BYTES, Relaxed);
        }
    }

    fn is_overfull(&self) -> bool {
        self.is_overfull.load(Relaxed) || self.texts.is_overfull()
    }

    /// The groups of a pass, unless they are too many.
    pub(super) fn finish(&self, adders: &mut [Adder<'_>]) -> Option<Cells> {
        adders.iter_mut().for_each(|adder| self.take(&mut adder.cells));
        (!self.is_overfull()).then(|| std::mem::take(&mut *self.sum.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

/// One thread's share of the groups.
pub(super) struct Adder<'a> {
    shared: &'a Grouping<'a>,
    cells: Cells,
    most_bytes: usize,
    texts: RecentTexts,
}

impl Adder<'_> {
    fn text(&mut self, text: &str) -> Token {
        self.texts.token(&self.shared.texts, text)
    }

    /// `group_of` gets an event's index, and gives a token of the current scale.
    #[inline(always)]
    fn add(&mut self, batch: &Batch<'_>, events: Range<usize>, mut group_of: impl FnMut(&mut Self, usize) -> Token) {
        let end = events.end;
        let (rows, flags, keys) = (&batch.rows()[..end], &batch.flags()[..end], &batch.keys()[..end]);
        let (start_ns, end_ns, self_ns) = (&batch.start_ns()[..end], &batch.end_ns()[..end], &batch.self_ns()[..end]);
        for at in events {
            let token = group_of(self, at);
            let place = self.cells.place(rows[at], token);
            let totals = &mut self.cells.totals[place];
            self.cells.bytes += match has_more_than_times(flags[at], keys[at]) {
                true => totals.add(batch.event(at)),
                false => totals.add_times(end_ns[at] - start_ns[at], self_ns[at]),
            };
        }
    }

    fn add_alike(&mut self, batch: &Batch<'_>, events: Range<usize>, value: Token) {
        let group = self.cells.scale.group_of(value);
        self.add(batch, events, |_, _| group);
    }

    fn add_by_field(&mut self, batch: &Batch<'_>, events: Range<usize>, field: &Field, of_step: Token) {
        let (flags, keys, of_step) = (batch.flags(), batch.keys(), self.cells.scale.group_of(of_step));
        self.add(batch, events, |adder, at| {
            match field.may_be_in(flags[at], keys[at]).then(|| field.of(&batch.event(at))).flatten() {
                Some(value) => {
                    let token = Token::of(value, |text| adder.text(text));
                    adder.cells.scale.group_of(token)
                }
                None => of_step,
            }
        });
    }

    /// Notes what shows that the steps' fields are needed.
    fn watch(&self, batch: &Batch<'_>, field: &Field) {
        let Grouping { is_lacking, steps_may_have_it, .. } = self.shared;
        if !is_lacking.load(Relaxed)
            && batch.events().any(|event| event.step_id().is_some() && field.of(&event).is_none())
        {
            is_lacking.store(true, Relaxed);
        }
        // This fold has no branch, so it takes many events at a time.
        if batch.kinds().iter().fold(false, |found, &kind| found | (kind == EventKind::Step))
            && batch.events().any(|event| event.kind() == EventKind::Step && field.of(&event).is_some())
        {
            steps_may_have_it.store(true, Relaxed);
        }
    }

    fn add_by_time(&mut self, batch: &Batch<'_>, interval_ns: u64) {
        let (start_ns, origin_ns, mut current_ns) = (batch.start_ns(), self.shared.started_ns, 0);
        self.add(batch, 0..batch.len(), |_, at| {
            let ns = start_ns[at].saturating_sub(origin_ns);
            if ns.wrapping_sub(current_ns) >= interval_ns {
                current_ns = ns - ns % interval_ns;
            }
            Token::unsigned(current_ns)
        });
    }

    fn add_by_device(&mut self, batch: &Batch<'_>, events: Range<usize>) {
        let mut of_thread = None;
        self.add(batch, events, |adder, at| match batch.keys()[at].contains(key::DEVICE) {
            true => adder.text(batch.event(at).device()),
            false => *of_thread.get_or_insert_with(|| adder.text(batch.event(at).device())),
        });
    }

    fn add_by_stretch(&mut self, batch: &Batch<'_>, value_of: impl Fn(&mut Self, &Stretch<'_>) -> Option<Token>) {
        for stretch in batch.stretches() {
            let value = value_of(self, &stretch).unwrap_or(Token::MISSING);
            self.add_alike(batch, stretch.events, value);
        }
    }
}

impl BatchSink for Adder<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        let (shared, all, process) = (self.shared, 0..batch.len(), batch.process().description());
        match (shared.kind, &shared.field, &shared.step_fields) {
            (_, Some(field), Some(codes)) => codes.split(shared.run, shared.context, batch, |events, code| {
                self.add_by_field(batch, events, field, code.map_or(Token::MISSING, |[tag, bits]| Token { tag, bits }));
            }),
            (_, Some(field), None) => {
                self.watch(batch, field);
                self.add_by_field(batch, all, field, Token::MISSING);
            }
            (&Kind::Time(interval_ns), ..) => self.add_by_time(batch, interval_ns),
            (Kind::Rank, ..) => self.add_alike(batch, all, process.rank.map_or(Token::MISSING, Token::unsigned)),
            (Kind::Host, ..) => self.add_alike(batch, all, shared.texts.token(&process.host)),
            (Kind::Process, ..) => self.add_alike(batch, all, shared.texts.token(&process.label())),
            (Kind::Device, ..) => batch.stretches().for_each(|stretch| self.add_by_device(batch, stretch.events)),
            (Kind::Thread, ..) => self.add_by_stretch(batch, |adder, Stretch { thread, .. }| match thread.name {
                "" => Some(adder.text(&format!("thread {}", thread.os_id))),
                name => Some(adder.text(name)),
            }),
            (Kind::Tid, ..) => self.add_by_stretch(batch, |_, of| Some(Token::unsigned(of.thread.os_id.into()))),
            (Kind::Session, ..) => self.add_by_stretch(batch, |adder, of| Some(adder.text(of.step?.session?))),
            (Kind::Step | Kind::Field(_), ..) => self.add_by_stretch(batch, |_, of| Some(Token::unsigned(of.step?.id))),
        }
        shared.coarsen(&mut self.cells);
        if self.cells.bytes > self.most_bytes {
            shared.take(&mut self.cells);
        }
    }

    fn has_enough(&self) -> bool {
        self.shared.needs_step_fields() || self.shared.is_overfull()
    }
}
