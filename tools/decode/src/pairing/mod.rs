//! From blocks to the times of events: pairing begins with ends, clock conversion and loss accounting.
//!
//! A process's segments are paired one at a time, in the order of their times. Each is a *turn*, and a last
//! turn passes on what is still open. Each ring has a [`RingPairing`], which keeps its thread's stack. A
//! span that leaves the stack, or that was never on it, waits in the [`Pending`] table for its other records.

mod open_span;
mod output;
mod pending;
mod plan;
mod ring;
mod rounds;
mod stack;
mod tally;

use std::ops::Range;
use std::path::PathBuf;

use steptrace_format::layout::{BlockHeader, Origin};

use self::output::Output;
use self::pending::Pending;
use self::plan::ReadPlan;
use self::ring::{Frames, RingPairing};
pub(crate) use self::rounds::Round;
use self::tally::Tally;
use crate::batch::Batch;
use crate::error::DamageLog;
use crate::process::Process;
use crate::report::ProcessReport;
use crate::selection::Selection;
use crate::source::Segment;
use crate::source::outline::{Outline, may_give_times};

/// How many open spans a process's stacks can hold, and how many more can wait beside them. Any others
/// are passed on as clipped, which bounds the memory for a program that leaks its guards.
const MOST_OPEN_SPANS: usize = 200_000;
/// Several processes are paired at once, so up to this many of a run share that room. It must not depend
/// on the number of threads.
const MOST_SHARERS: usize = 4;

/// The segment of a turn.
struct Scheduled<'a> {
    /// The index of its ring.
    ring: usize,
    segment: &'a Segment,
    /// What stands for it, if it has no part in any selected event.
    skipped: Option<&'a Outline>,
}

/// A process's turns, and which of them need not be read.
pub(crate) struct Schedule<'a> {
    segments: Vec<Scheduled<'a>>,
    plan: Option<ReadPlan<'a>>,
}

/// The blocks of a segment that has been read.
#[derive(Default)]
pub(crate) struct Blocks {
    /// Where each is in the batch's words, and at which byte of the file.
    places: Vec<(Range<usize>, u64)>,
    path: PathBuf,
    damage: DamageLog,
    may_have_given_times: bool,
}

impl<'a> Schedule<'a> {
    /// Taking the rings' segments in order of time keeps few spans waiting for another ring.
    fn new(process: &'a Process, plan: Option<ReadPlan<'a>>) -> Self {
        let mut timed = Vec::new();
        for (ring, found) in process.rings.iter().enumerate() {
            let mut latest_ns = 0;
            for (index, segment) in found.segments.iter().enumerate() {
                latest_ns = segment.first_ns.max(latest_ns);
                let is_skipped = plan.as_ref().is_some_and(|plan| plan.skips(ring, index));
                let skipped = segment.outline.as_deref().filter(|_| is_skipped);
                timed.push((latest_ns, Scheduled { ring, segment, skipped }));
            }
        }
        timed.sort_by_key(|&(ns, _)| ns);
        Self { segments: timed.into_iter().map(|(_, scheduled)| scheduled).collect(), plan }
    }

    pub(crate) fn turns(&self) -> usize {
        self.segments.len() + 1
    }

    /// Reads the words of a turn into `batch`. Returns how many of the run's bytes the turn counts for.
    pub(crate) fn read(&self, turn: usize, blocks: &mut Blocks, batch: &mut Batch<'_>) -> u64 {
        let Blocks { places, path, damage, may_have_given_times } = blocks;
        places.clear();
        (*damage, *may_have_given_times) = Default::default();
        let Some(&Scheduled { segment, skipped, .. }) = self.segments.get(turn) else { return 0 };
        if skipped.is_none() {
            let process = batch.process();
            process.store.read(segment, &mut batch.words, damage, &mut |block| {
                *may_have_given_times = *may_have_given_times
                    || may_give_times(block.words.get(BlockHeader::WORDS..).unwrap_or(&[]))
                        && crate::index::gives_times_that_nest(process, block.words);
                block.path.clone_into(path);
                let start = places.last().map_or(0, |(words, _)| words.end);
                places.push((start..start + block.words.len(), block.offset));
            });
        }
        segment.bytes
    }
}

/// What a process's rings have in common.
struct Shared {
    pending: Pending,
    /// For how many more spans the rings' stacks can grow.
    stack_room: usize,
    /// How many batches have been filled.
    batches: usize,
    frames: Frames,
}

/// What pairing carries from one turn of a process to the next.
pub(crate) struct Pairing<'a> {
    process: &'a Process,
    rings: Vec<RingPairing<'a>>,
    shared: Shared,
    tally: Tally,
    follows_given_times: bool,
}

impl<'a> Pairing<'a> {
    /// `processes` is how many the run has.
    pub(crate) fn new(
        process: &'a Process,
        selection: &Selection,
        step_ids: Option<&[u64]>,
        processes: usize,
    ) -> (Schedule<'a>, Self) {
        let room = MOST_OPEN_SPANS / processes.clamp(1, MOST_SHARERS);
        let mut pairing = Self {
            process,
            rings: process.rings.iter().map(|ring| RingPairing::new(process, ring)).collect(),
            shared: Shared {
                pending: Pending::new(process, room),
                stack_room: room,
                batches: 0,
                frames: Frames::default(),
            },
            tally: Tally::default(),
            follows_given_times: process.slots.iter().any(|slot| may_give_times(&slot.saved.words()[Origin::WORDS..])),
        };
        process.round.iter().for_each(|round| pairing.resume(round));
        (Schedule::new(process, ReadPlan::new(process, selection, step_ids)), pairing)
    }

    /// Fills `batch` with the events that a turn completes. Whenever it gets too large, `deliver` must empty it.
    pub(crate) fn pair(
        &mut self,
        schedule: &Schedule<'a>,
        turn: usize,
        blocks: &Blocks,
        batch: &mut Batch<'a>,
        deliver: &mut dyn FnMut(&mut Batch<'_>),
    ) {
        batch.words.truncate(blocks.places.last().map_or(0, |(words, _)| words.end));
        self.follows_given_times |= blocks.may_have_given_times;
        batch.follows_given_times = self.follows_given_times;
        let out = &mut Output::new(batch, deliver, &mut self.shared, schedule.plan.as_ref());
        match schedule.segments.get(turn) {
            Some(&Scheduled { ring, segment, skipped }) => {
                let ring = &mut self.rings[ring];
                skipped.into_iter().for_each(|outline| ring.skip(segment, outline, out));
                blocks
                    .places
                    .iter()
                    .for_each(|(words, offset)| ring.block(words.clone(), (&blocks.path, *offset), out));
                ring.is_after_cut = segment.cut_at.is_some();
                ring.has_unread_blocks |= blocks.damage.count > 0;
                self.tally.damage.merge(&blocks.damage);
            }
            None => {
                let (process, tally) = (self.process, &mut self.tally);
                let pause = process.round.as_ref().and_then(|round| round.pause(&mut self.rings, tally, out));
                self.rings.drain(..).for_each(|ring| tally.merge(ring.finish(out)));
                tally.last_ns = tally.last_ns.max(process.ended_ns().unwrap_or(0)).max(process.started_ns());
                tally.see_left_out_steps(process);
                let mut pending = std::mem::take(&mut out.shared.pending);
                pause.into_iter().for_each(|unclaimed_ns| pending.keep_open(process, unclaimed_ns));
                pending.flush(tally, out);
            }
        }
    }

    /// `nameless` is how many events used names that the table lacks.
    pub(crate) fn into_report(self, nameless: u64) -> (ProcessReport, DamageLog) {
        self.tally.into_report(self.process, nameless)
    }
}
