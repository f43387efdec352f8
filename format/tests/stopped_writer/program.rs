//! A seeded program that drives the protocol as the recorder does, and notes what it has promised.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use steptrace_format::attribute::Encoder;
use steptrace_format::layout::{RingHeader, SpanRef, StepState, ThreadState, mix};
use steptrace_format::memory::{cells, store_all};
use steptrace_format::names::{self, Table};
use steptrace_format::record::kind;
use steptrace_format::slot::{self, Saved};
use steptrace_format::writer::{Need, Writer};
use steptrace_format::{EventKind, key};

use crate::journal::{self, ANCHOR_WINDOW, JournaledWord, Mirrored, NAMES_WORDS, NamesFile, RingFile, journal_length};

pub const RECORDING: u64 = 7;
pub const STARTED: u64 = 1_000_000;
const MOST_ON_A_STACK: usize = 3;

/// The sizes of a program and of its rings.
#[derive(Clone, Copy)]
pub struct Shape {
    pub actions: usize,
    pub block_words: u64,
    pub slots: usize,
    /// For ordinary records, and for ends.
    pub most_blocks: [u64; 2],
    pub overwrite: bool,
}

impl Shape {
    /// Rings so small that a short program laps them many times.
    pub fn tiny(most_blocks: [u64; 2], overwrite: bool) -> Self {
        Self { actions: 250, block_words: 40, slots: MOST_ON_A_STACK, most_blocks, overwrite }
    }
}

/// A record, and when it was written.
#[derive(Clone, Debug)]
pub struct Written {
    /// The part of the journal that the call added.
    pub during: Range<usize>,
    pub ticks: u64,
    pub ring: usize,
    /// The sequence number of the ring's newest block after the call.
    pub block: u64,
}

/// An event, whose name is its index.
#[derive(Clone, Debug)]
pub struct Promise {
    pub is_span: bool,
    pub is_dropped: bool,
    pub step: Option<u64>,
    pub thread: u32,
    pub begin: Written,
    pub end: Option<Written>,
    /// The journal's length when it was detached.
    pub detached_at: Option<usize>,
}

struct Open {
    index: usize,
    ring: usize,
    position: u64,
    /// Its slot in the process, and its count of amendments.
    detached: Option<(usize, u32)>,
}

pub struct Program {
    pub promises: Vec<Promise>,
    block_words: u64,
    random: u64,
    clock: Rc<Cell<u64>>,
    writers: Vec<Writer<RingFile>>,
    /// Entries, then the index, then the two counters.
    table: Vec<JournaledWord>,
    names: NamesFile,
    slots: Vec<JournaledWord>,
    sites: [u32; 2],
    open: Vec<Open>,
}

fn encoded(encode: impl FnOnce(&mut Encoder<'_, Cell<u64>>) -> Option<()>) -> Vec<u64> {
    let mut words = [0; 8];
    let mut encoder = Encoder::new(cells(&mut words));
    encode(&mut encoder).unwrap();
    let used = encoder.used();
    words[..used].to_vec()
}

impl Program {
    pub fn run(seed: u64, shape: Shape) -> Vec<Promise> {
        let Shape { actions, block_words, slots, most_blocks, overwrite } = shape;
        let mut program = Self {
            promises: Vec::new(),
            block_words,
            random: seed,
            clock: Rc::new(Cell::new(STARTED)),
            writers: Vec::new(),
            table: (0..2 * NAMES_WORDS + 2).map(|_| JournaledWord::default()).collect(),
            names: NamesFile::new(),
            slots: journal::detached_slots(),
            sites: [0; 2],
            open: Vec::new(),
        };
        program.sites[0] = program.site(EventKind::Instant);
        program.table().start_mirror(0, &Mirrored(program.table(), &program.names)).unwrap();
        program.sites[1] = program.site(EventKind::Region);
        for number in 0..2 {
            let slots = slots as u64;
            let header =
                RingHeader { recording: RECORDING, number, block_words, slots, blocks: 2, ..Default::default() };
            let file = RingFile::create(header, most_blocks, Rc::clone(&program.clock));
            let thread = ThreadState { serial: number as u32 + 1, ..ThreadState::default() };
            program.writers.push(Writer::new(file, header, overwrite, thread));
        }
        (0..actions).for_each(|_| program.act());
        program.promises
    }

    fn below(&mut self, bound: usize) -> usize {
        self.random = mix(self.random, 0x5eed);
        (self.random >> 16) as usize % bound
    }

    fn table(&self) -> Table<'_, JournaledWord> {
        let (entries, rest) = self.table.split_at(NAMES_WORDS);
        Table { entries, index: &rest[2..], allotted: &rest[0], mirrored: &rest[1] }
    }

    fn intern(&self, kind: u8, bytes: &[u8]) -> u32 {
        self.table()
            .insert(names::header(kind, bytes), bytes, NAMES_WORDS, &Mirrored(self.table(), &self.names))
            .unwrap()
    }

    fn site(&self, kind: EventKind) -> u32 {
        self.intern(names::SITE, bytemuck::cast_slice(&encoded(|out| out.uint(key::KIND, kind as u64))))
    }

    fn written(&self, since: usize, ring: usize) -> Written {
        let block = (self.writers[ring].position() - 1) / self.block_words;
        Written { during: since..journal_length(), ticks: self.clock.get(), ring, block }
    }

    fn act(&mut self) {
        let pause = if self.below(16) == 0 { 2 * u64::from(ANCHOR_WINDOW) } else { 10 };
        self.clock.set(self.clock.get() + pause);
        let (ring, action) = (self.below(2), self.below(16));
        // The oldest span is seldom picked, so that it outlives several laps.
        let pick = (0..3).map(|_| self.below(self.open.len().max(1))).max().filter(|_| !self.open.is_empty());
        let on_stack = self.open.iter().filter(|open| open.ring == ring && open.detached.is_none()).count();
        match (action, pick) {
            (0..4, _) if on_stack < MOST_ON_A_STACK => self.event(ring, true, None),
            (4..7, Some(pick)) => {
                let open = self.open.remove(pick);
                self.end(open, ring);
            }
            (7..9, Some(pick)) => self.detach(pick),
            (9, Some(pick)) => self.amend(pick, ring),
            (12, Some(pick)) if self.open[pick].detached.is_none() => {
                let previous = self.open.remove(pick);
                self.event(previous.ring, true, Some(previous));
            }
            (10, _) => {
                let id = self.clock.get();
                self.writers[ring].set_step(StepState { id, serial: id, ..StepState::NONE });
            }
            (11, _) if on_stack == 0 => {
                let serial = self.writers[ring].thread().serial + 2;
                self.writers[ring].set_thread(ThreadState::default(), Need::Closing);
                self.writers[ring].set_thread(ThreadState { serial, ..ThreadState::default() }, Need::Ordinary);
            }
            _ => self.event(ring, false, None),
        }
    }

    /// `previous` ends on the same reading of the clock.
    fn event(&mut self, ring: usize, is_span: bool, previous: Option<Open>) {
        let (since, index, ticks) = (journal_length(), self.promises.len(), self.clock.get());
        let name = self.intern(names::TEXT, index.to_string().as_bytes());
        let attributes = encoded(|out| out.name(key::NAME, name).and(out.uint(key::ID, !(index as u64))));
        let (kind, site) = (if is_span { kind::BEGIN } else { kind::POINT }, self.sites[usize::from(is_span)]);
        let fill = |body: &[JournaledWord]| {
            store_all(body, 0, &attributes);
            (attributes.len() <= body.len()).then_some(attributes.len())
        };
        let mut position = None;
        if let Some(previous) = previous {
            position = self.writers[ring].try_switch(previous.position, site, ticks, fill);
            match position {
                Some(_) => self.promises[previous.index].end = Some(self.written(since, ring)),
                None => self.end(previous, ring),
            }
        }
        let writer = &mut self.writers[ring];
        let position = position
            .or_else(|| writer.try_event(kind, site, ticks, fill))
            .or_else(|| writer.event(kind, site, ticks, &attributes));
        let (step, thread) = (Some(writer.step().id).filter(|&id| id != 0), writer.thread().serial);
        let (is_dropped, begin) = (position.is_none(), self.written(since, ring));
        self.promises.push(Promise { is_span, is_dropped, step, thread, begin, end: None, detached_at: None });
        self.open.extend(position.filter(|_| is_span).map(|position| Open { index, ring, position, detached: None }));
    }

    fn end(&mut self, open: Open, other_ring: usize) {
        let (since, ticks) = (journal_length(), self.clock.get());
        let ring = if open.detached.is_some() { other_ring } else { open.ring };
        let writer = &mut self.writers[ring];
        match open.detached {
            None => writer.try_end(open.position, ticks).unwrap_or_else(|| writer.end(open.position, ticks)),
            Some((index, amendments)) => {
                let (slot, mut saved) = (&self.slots[index * slot::WORDS..], Saved::default());
                saved.load(slot);
                let ended = writer.try_late_end(slot, amendments, ticks);
                match ended.or_else(|| writer.late_end(saved.words(), amendments, ticks)) {
                    Some(()) => slot::release(slot),
                    None => slot::end_in_place(slot, ticks),
                }
            }
        }
        self.promises[open.index].end = Some(self.written(since, ring));
    }

    fn detach(&mut self, pick: usize) {
        let slots = || self.slots.chunks(slot::WORDS);
        let has_free_slot = slots().any(|slot| slot::copy(slot, 0).is_none());
        let open = &mut self.open[pick];
        if open.detached.is_none() && has_free_slot {
            self.promises[open.index].detached_at = Some(journal_length());
            let writer = &mut self.writers[open.ring];
            open.detached = writer.try_detach_latest(open.position, &self.slots).map(|()| (0, 0));
            if open.detached.is_none() {
                writer.detach(open.position, |saved| {
                    open.detached = slots().position(|slot| slot::claim(slot, saved)).map(|index| (index, 0));
                });
            }
            assert!(open.detached.is_some(), "an open span has a copy of its begin");
        }
    }

    fn amend(&mut self, pick: usize, other_ring: usize) {
        let (open, attributes) = (&mut self.open[pick], encoded(|out| out.uint(key::BYTES, 1)));
        let flags = if open.detached.is_some() { SpanRef::DETACHED } else { 0 };
        let span = self.writers[open.ring].span_ref(open.position, flags);
        match &mut open.detached {
            Some((_, count)) => {
                *count +=
                    u32::from(self.writers[other_ring].amend(span, *count + 1, &attributes, Need::Ordinary).is_some())
            }
            None => _ = self.writers[open.ring].amend(span, 0, &attributes, Need::Ordinary),
        }
    }
}
