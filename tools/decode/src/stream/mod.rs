//! From blocks to events: pairing, clock conversion and loss accounting.
//!
//! Each ring has a [`RingDecoder`], which keeps its thread's stack. A span that leaves the stack, or
//! that was never on it, waits in the process's [`Pending`] table for the rest of its records.

mod open_span;
mod pace;
mod pending;
mod plan;
mod ring;
mod stack;
mod tally;

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use self::pace::Pace;
use self::pending::Pending;
use self::plan::Plan;
use self::ring::RingDecoder;
use self::tally::Tally;
use crate::error::DamageLog;
use crate::event::Sink;
use crate::process::Process;
use crate::report::ProcessReport;
use crate::selection::{Matcher, Selection};

/// How many open spans the stacks can hold in one decoding, and how many more can wait beside them.
/// Any others are passed on as clipped, which bounds the memory for a program that leaks its guards.
const MOST_OPEN_SPANS: usize = 200_000;

/// The decoding of one process, which several threads can share by taking a part of its rings each.
pub(crate) struct ProcessDecoder<'a> {
    process: &'a Process,
    matcher: Matcher<'a>,
    plan: Option<Plan<'a>>,
    pending: Mutex<Pending>,
    /// For how many more spans the rings' stacks can grow.
    stack_room: AtomicUsize,
    pace: Pace,
    tally: Mutex<Tally>,
    /// The rings of each part.
    parts: Vec<Vec<usize>>,
    parts_left: AtomicUsize,
}

/// A sink that panics ends the decoding anyway, so a poisoned lock needs no handling.
fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

impl<'a> ProcessDecoder<'a> {
    /// Divides the rings into `parts` of about equal size. Up to `at_once` processes are decoded together.
    pub(crate) fn new(process: &'a Process, selection: &'a Selection, parts: usize, at_once: usize) -> Self {
        let bytes = |ring: usize| process.rings[ring].segments.iter().map(|segment| segment.bytes).sum::<u64>();
        let mut rings: Vec<_> = (0..process.rings.len()).map(|ring| (bytes(ring), ring)).collect();
        rings.sort_unstable_by(|one, other| other.cmp(one));
        let mut loads = vec![(0, Vec::new()); parts];
        for (bytes, ring) in rings {
            if let Some((load, part)) = loads.iter_mut().min_by_key(|(load, _)| *load) {
                *load += bytes;
                part.push(ring);
            }
        }
        Self {
            process,
            matcher: Matcher::new(selection, process),
            plan: Plan::new(process, selection),
            pending: Mutex::new(Pending::new(process, MOST_OPEN_SPANS / at_once)),
            stack_room: AtomicUsize::new(MOST_OPEN_SPANS / at_once),
            pace: Pace::new(parts),
            tally: Mutex::default(),
            parts: loads.into_iter().map(|(_, part)| part).collect(),
            parts_left: AtomicUsize::new(parts),
        }
    }

    /// Decodes one part. The call that finishes the last one returns the results.
    pub(crate) fn decode_part(&self, part: usize, sink: &mut impl Sink) -> Option<(ProcessReport, DamageLog)> {
        let runner = self.pace.runner(part);
        let rings = self.parts[part].iter().map(|&ring| &self.process.rings[ring]);
        let mut decoders: Vec<_> = rings.clone().map(|ring| RingDecoder::new(self, ring)).collect();
        // Taking the rings' segments in order of time keeps few spans waiting for another ring.
        let mut schedule = Vec::new();
        for (decoder, ring) in rings.enumerate() {
            let mut latest = 0;
            for (index, segment) in ring.segments.iter().enumerate() {
                latest = segment.first_ns.max(latest);
                let is_skipped = self.plan.as_ref().is_some_and(|plan| plan.skips(self.parts[part][decoder], index));
                schedule.push((latest, decoder, segment, segment.outline.as_deref().filter(|_| is_skipped)));
            }
        }
        schedule.sort_by_key(|&(first_ns, ..)| first_ns);
        let (mut buffer, mut damage) = (Vec::new(), DamageLog::default());
        for (first_ns, decoder, segment, skipped) in schedule {
            runner.reach(first_ns, || lock(&self.pending).is_crowded());
            let (decoder, damage_before) = (&mut decoders[decoder], damage.count);
            match skipped {
                Some(outline) => decoder.skip(segment, outline, sink),
                None => {
                    self.process.store.read(segment, &mut buffer, &mut damage, &mut |block| decoder.block(block, sink))
                }
            }
            decoder.is_after_cut = segment.cut_at.is_some();
            decoder.has_unread_blocks |= damage.count > damage_before;
            sink.progress(segment.bytes);
            if sink.has_enough() {
                break;
            }
        }
        drop(runner);
        for decoder in decoders {
            let tally = decoder.finish(sink);
            lock(&self.tally).merge(tally);
        }
        lock(&self.tally).damage.merge(&damage);
        let results = (self.parts_left.fetch_sub(1, Ordering::AcqRel) == 1).then(|| self.finish(sink));
        sink.share_done(self.process, self.parts.len());
        results
    }

    fn finish(&self, sink: &mut impl Sink) -> (ProcessReport, DamageLog) {
        let mut tally = std::mem::take(&mut *lock(&self.tally));
        tally.last_ns = tally.last_ns.max(self.process.ended_ns().unwrap_or(0)).max(self.process.started_ns());
        tally.see_left_out_steps(self.process);
        std::mem::take(&mut *lock(&self.pending)).flush(self, &mut tally, sink);
        tally.into_report(self.process)
    }
}
