//! The counts behind a process's report.

use rustc_hash::FxHashMap;
use steptrace_format::layout::{NAMES_FILE, ThreadState};
use steptrace_format::shortage::Shortage;

use crate::error::DamageLog;
use crate::process::Process;
use crate::report::{EventCounts, Gap, GapCause, LostForks, ProcessReport, ThreadReport};

#[derive(Default)]
pub(super) struct ThreadTally {
    pub(super) state: ThreadState,
    pub(super) events: u64,
    pub(super) exited: bool,
}

#[derive(Default)]
pub(super) struct Tally {
    /// Events that the rings took, by their headers.
    pub(super) taken: u64,
    /// Events found in blocks.
    pub(super) in_blocks: u64,
    /// Spans found only as copies, in slots or in late ends.
    pub(super) recovered: u64,
    /// Those of them that began after the last block that was read of their ring.
    pub(super) beyond_blocks: u64,
    /// The shortages of the rings that lack blocks, as a set.
    pub(super) overwritten_for: u64,
    pub(super) clock_reversals: u64,
    pub(super) last_ns: u64,
    /// Whether a thread was seen in a step that is left out.
    pub(super) has_left_out: bool,
    pub(super) threads: FxHashMap<u32, ThreadTally>,
    pub(super) gaps: Vec<Gap>,
    pub(super) damage: DamageLog,
}

impl Tally {
    /// Its counts, without the lists, which would grow for as long as a process is followed.
    pub(super) fn counts(&self) -> Self {
        let (threads, gaps, damage) = Default::default();
        Self { threads, gaps, damage, ..*self }
    }

    pub(super) fn merge(&mut self, mut other: Self) {
        self.taken = self.taken.saturating_add(other.taken);
        self.in_blocks = self.in_blocks.saturating_add(other.in_blocks);
        self.recovered += other.recovered;
        self.beyond_blocks += other.beyond_blocks;
        self.overwritten_for |= other.overwritten_for;
        self.has_left_out |= other.has_left_out;
        self.clock_reversals += other.clock_reversals;
        self.last_ns = self.last_ns.max(other.last_ns);
        for (serial, thread) in other.threads {
            let known = self.threads.entry(serial).or_insert(ThreadTally { events: 0, ..thread });
            if thread.events > known.events {
                known.state = thread.state;
            }
            (known.events, known.exited) = (known.events.saturating_add(thread.events), known.exited || thread.exited);
        }
        self.gaps.append(&mut other.gaps);
        self.damage.merge(&other.damage);
    }

    /// Such steps are no events, but they show that a thread was there, and until when the process lived.
    pub(super) fn see_left_out_steps(&mut self, process: &Process) {
        for slot in &process.left_out {
            let origin = slot.saved.origin();
            self.threads
                .entry(origin.thread.serial)
                .or_insert(ThreadTally { state: origin.thread, ..Default::default() });
            self.last_ns = self.last_ns.max(process.unix_ns(origin.anchor_ns.max(slot.ended_ns)));
            self.has_left_out = true;
        }
    }

    pub(super) fn into_report(mut self, process: &Process, nameless: u64) -> (ProcessReport, DamageLog) {
        let (description, start_ns) = (process.description(), process.started_ns());
        let ringless = description.header.dropped;
        if ringless > 0 {
            self.gaps.push(Gap { thread: None, start_ns, end_ns: 0, events: ringless, cause: GapCause::Dropped });
        }
        for gap in &mut self.gaps {
            gap.end_ns = if gap.cause == GapCause::Dropped { self.last_ns } else { gap.end_ns }.max(gap.start_ns);
        }
        self.gaps.sort_by_key(|gap| (gap.start_ns, gap.thread));
        if nameless > 0 {
            let problem = format_args!("{nameless} events use names that are missing here");
            self.damage.add(&description.path.join(NAMES_FILE), 0, problem);
        }
        let forks = description.header.forks;
        let elsewhere = ringless.saturating_add(forks.dropped).saturating_add(forks.refused_events);
        let dropped = process.rings.iter().fold(elsewhere, |sum, ring| sum.saturating_add(ring.header.dropped));
        let stopped = process.rings.iter().filter(|ring| ring.header.stopped_ns != 0);
        let dropped_for = stopped.fold(description.header.shortages, |set, ring| set | ring.header.shortage);
        let decoded = self.in_blocks.saturating_add(self.recovered);
        let taken = self.taken.saturating_add(self.beyond_blocks).max(decoded).saturating_add(forks.overwritten);
        let overwritten_for = self.overwritten_for | if forks.overwritten > 0 { Shortage::Forks.bit() } else { 0 };
        // A thread takes a few words of a ring, so a million of them must not each copy a long name.
        let name_bytes = 64 + (1 << 20) / self.threads.len().max(1);
        let name = |id| {
            let name = process.names.text(id).unwrap_or("");
            name[..name.floor_char_boundary(name_bytes)].to_owned()
        };
        let report = |(serial, thread): (u32, ThreadTally)| ThreadReport {
            serial,
            os_id: thread.state.os_id,
            name: name(thread.state.name),
            events: thread.events,
            exited: thread.exited,
        };
        let mut threads: Vec<_> = self.threads.into_iter().filter(|(serial, _)| *serial != 0).map(report).collect();
        threads.sort_unstable_by_key(|thread| thread.serial);
        let report = ProcessReport {
            index: process.index,
            events: EventCounts {
                written: taken.saturating_add(dropped),
                decoded,
                overwritten: taken - decoded,
                dropped,
            },
            overwritten_for: Shortage::all_in(overwritten_for).collect(),
            forks: LostForks { recycled: forks.recycled, refused: forks.refused },
            dropped_for: Shortage::all_in(dropped_for).collect(),
            threads,
            gaps: self.gaps,
            last_ns: self.last_ns,
            clock_reversals: self.clock_reversals,
            sampling: description.sampling.clone().or_else(|| self.has_left_out.then(|| "unknown".to_owned())),
        };
        (report, self.damage)
    }
}
