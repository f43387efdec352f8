//! One process of a run, indexed and ready to decode.

use std::ops::Range;
use std::sync::Arc;

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::key;
use steptrace_format::layout::{Anchor, SpanRef};
use steptrace_format::slot::Occupied;

use crate::clock::{ClockBreak, ClockMap, Correction, KNOT_SPACING_NS, Piece};
use crate::description::{Description, State};
use crate::error::DamageLog;
use crate::event::SpanId;
use crate::index::ProcessIndex;
use crate::names::{GraphNode, Names};
use crate::pairing::Round;
use crate::source::{Contents, RingIndex, Store};

/// A change of what a process records.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingsChange<'a> {
    /// When, in Unix nanoseconds.
    pub at_ns: u64,
    /// The new levels, as `STEPTRACE` spells them.
    pub filter: Option<&'a str>,
    /// The globs that are muted from then on, one per line.
    pub muted: Option<&'a str>,
}

/// One process's recording.
pub struct Process {
    pub(crate) index: usize,
    run: String,
    attempt: usize,
    /// The Unix times of the attempts that were read, if it also lived in others. Only those events decode.
    pub(crate) share_ns: Option<Range<u64>>,
    description: Description,
    default_device: String,
    pub(crate) names: Names,
    pub(crate) rings: Vec<RingIndex>,
    pub(crate) slots: Vec<Occupied>,
    /// The slots that hold no span, but a step that is left out.
    pub(crate) left_out: Vec<Occupied>,
    pub(crate) anchors: Vec<Anchor>,
    pub(crate) store: Box<dyn Store>,
    pub(crate) damage: DamageLog,
    pub(crate) clock_map: Arc<ClockMap>,
    pub(crate) correction: Correction,
    pub(crate) answers: ProcessIndex,
    /// If a [`Tail`](crate::Tail) has read it, and so it holds only what is new.
    pub(crate) round: Option<Box<Round>>,
    /// Where a ring lacks events, on the monotonic clock: ordered by start, with the latest end so far.
    losses: Vec<Range<u64>>,
}

fn losses(rings: &[RingIndex]) -> Vec<Range<u64>> {
    let mut losses = Vec::new();
    for ring in rings {
        let first = ring.segments.first().filter(|first| *first.sequences.start() != 1);
        losses.extend(first.map(|first| 0..first.first_ns));
        let broken = ring.segments.windows(2).filter(|pair| !pair[0].is_followed_by(&pair[1]));
        losses.extend(broken.map(|pair| pair[0].last_ns..pair[1].first_ns));
        if ring.header.stopped_ns != 0 {
            losses.push(ring.header.stopped_ns..u64::MAX);
        }
    }
    losses.sort_unstable_by_key(|loss| loss.start);
    losses.iter_mut().fold(0, |latest, loss| {
        loss.end = loss.end.max(latest);
        loss.end
    });
    losses
}

impl Process {
    pub(crate) fn new(run: String, attempt: usize, contents: Contents) -> Self {
        let Contents { description, names, rings, slots, mut anchors, store, damage, .. } = contents;
        let (left_out, slots) = slots.into_iter().partition(crate::left_out::is_in);
        let header = description.header;
        anchors.extend(
            [header.started, header.exited, header.copied]
                .iter()
                .filter(|anchor| anchor.monotonic_ns != 0 && anchor.unix_ns != 0),
        );
        let mut process = Self {
            index: 0,
            run,
            attempt,
            share_ns: None,
            default_device: format!(
                "/job:localhost/replica:0/task:{}/device:CPU:0",
                description.given_rank().unwrap_or(0)
            ),
            description,
            names: Names::parse(&names),
            losses: losses(&rings),
            rings,
            slots,
            left_out,
            anchors,
            store,
            damage,
            clock_map: Arc::default(),
            correction: Correction::default(),
            answers: ProcessIndex::default(),
            round: None,
        };
        if matches!(process.description.state, State::Running | State::Copied | State::Unknown) {
            process.drop_slots_that_are_ahead();
        }
        process
    }

    /// A ring's slots are copied after its blocks. A span that began in between would make, with those
    /// that are open at the end of the blocks, a stack that never was.
    fn drop_slots_that_are_ahead(&mut self) {
        let mut slots = std::mem::take(&mut self.slots);
        slots.retain(|slot| {
            let span = slot.saved.origin().span;
            let is_behind = |ring: &RingIndex| (1..=span.position).contains(&ring.end_position);
            span.flags & SpanRef::DETACHED != 0 || !self.ring(span.ring).is_some_and(is_behind)
        });
        self.slots = slots;
    }

    /// Its place in [`Run::processes`](crate::Run::processes).
    pub fn index(&self) -> usize {
        self.index
    }

    /// The id of its run.
    pub fn run(&self) -> &str {
        &self.run
    }

    /// Its attempt within its run, from 0. For one that survived into later attempts, it is the last of
    /// those that were read.
    pub fn attempt(&self) -> usize {
        self.attempt
    }

    /// Its run and its attempt. Steps, transfers and collectives join only where this is the same.
    pub fn execution(&self) -> (&str, usize) {
        (&self.run, self.attempt)
    }

    /// Who it was.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The device of activities whose threads set none.
    pub fn default_device(&self) -> &str {
        &self.default_device
    }

    /// The ops that it registered, in that order.
    pub fn graph(&self) -> impl Iterator<Item = GraphNode<'_>> {
        self.names.graph()
    }

    /// Whether it can have events of this kind. If not, there is no need to decode it to look for them.
    pub fn may_have(&self, kind: crate::EventKind) -> bool {
        self.names.has_site(kind)
    }

    /// When its recording started, on the run's clock.
    pub fn started_ns(&self) -> u64 {
        match self.description.header.started.monotonic_ns {
            0 => self
                .unix_ns(self.rings.iter().filter_map(|ring| Some(ring.segments.first()?.first_ns)).min().unwrap_or(0)),
            monotonic_ns => self.unix_ns(monotonic_ns),
        }
    }

    /// When it exited or was last seen running, on the run's clock. That is unknown if it died.
    pub fn ended_ns(&self) -> Option<u64> {
        let header = &self.description.header;
        let end = match self.description.state {
            State::Exited | State::Imported => header.exited,
            State::Running | State::Copied => header.copied,
            State::Died | State::Unknown => return None,
        };
        Some(if end.monotonic_ns == 0 { self.correction.apply(end.unix_ns) } else { self.unix_ns(end.monotonic_ns) })
    }

    /// The rate of its clock.
    pub fn ticks_per_second(&self) -> f64 {
        1e9 / self.clock_map.rate
    }

    /// What is added to its times to put them on the run's clock.
    pub fn correction(&self) -> Correction {
        self.correction
    }

    /// The first hundred breaks in its host's clocks while it ran.
    pub fn clock_breaks(&self) -> impl Iterator<Item = ClockBreak> {
        let corrected = |found: &ClockBreak| ClockBreak { at_ns: self.correction.apply(found.at_ns), ..*found };
        let earlier = self.clock_map.breaks.partition_point(|found| corrected(found).at_ns <= self.started_ns());
        let until_ns = self.ended_ns().map_or(u64::MAX, |ns| ns.saturating_add(KNOT_SPACING_NS));
        self.clock_map.breaks[earlier..]
            .iter()
            .map(corrected)
            .take_while(move |found| found.at_ns <= until_ns)
            .take(100)
    }

    /// Its first filter and each later change, in order.
    pub fn settings_changes(&self) -> Vec<SettingsChange<'_>> {
        let mut changes = Vec::new();
        for note in &self.names.notes {
            let find = |key| Attributes(note).find(|attribute| attribute.key == key).map(|attribute| attribute.value);
            let text = |key| self.names.resolve(find(key)?);
            // A forked child inherits its parent's notes.
            if let Some(Raw::Uint(at)) = find(key::NOTED_AT)
                && at >= self.description.header.started.monotonic_ns
                && find(key::DISCARDED).is_none()
            {
                changes.push(SettingsChange {
                    at_ns: self.unix_ns(at),
                    filter: text(key::FILTER),
                    muted: text(key::MUTED),
                });
            }
        }
        changes.sort_by_key(|change| change.at_ns);
        changes
    }

    /// Whether events from between these times may have been overwritten, or dropped by a full ring.
    /// A step for which this holds is incomplete.
    pub fn lost_events_during(&self, start_ns: u64, end_ns: u64) -> bool {
        let begun = self.losses.partition_point(|loss| loss.start == 0 || self.unix_ns(loss.start) <= end_ns);
        self.losses[..begun].last().is_some_and(|loss| loss.end == u64::MAX || self.unix_ns(loss.end) > start_ns)
    }

    /// The run's time of a reading of the monotonic clock.
    pub(crate) fn unix_ns(&self, monotonic_ns: u64) -> u64 {
        self.correction.apply(self.clock_map.unix_ns(monotonic_ns))
    }

    pub(crate) fn piece(&self, anchor_ticks: u64, anchor_ns: u64, ticks: u64) -> Piece {
        self.clock_map.piece(anchor_ticks, anchor_ns, ticks, &self.correction)
    }

    /// Whether it is in a round of a [`Tail`](crate::Tail) and runs on, so that its open spans will come again.
    pub fn has_later_rounds(&self) -> bool {
        self.round.as_ref().is_some_and(|round| !round.is_last())
    }

    /// Whether pairing comes upon the begin record of this span, sooner or later.
    pub(crate) fn has_begin_of(&self, span: SpanId) -> bool {
        match &self.round {
            Some(round) => round.has_begin_of(span),
            None => self.ring(span.ring).is_some_and(|ring| ring.holds(span.position)),
        }
    }

    pub(crate) fn ring(&self, number: u32) -> Option<&RingIndex> {
        self.rings.binary_search_by_key(&number.into(), |ring| ring.header.number).ok().map(|at| &self.rings[at])
    }
}

impl std::fmt::Debug for Process {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Process({})", self.description.label())
    }
}
