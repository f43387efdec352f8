//! All that the recorder keeps for the process, divided by what a fork does to it.
//!
//! A new piece of state goes in one of the three parts. `scripts/layers.py` lists the few other statics, with reasons.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use crossbeam_utils::CachePadded;
use steptrace_format::shortage::Shortage;
use steptrace_format::{MAX_LEVEL, handoff};

use crate::os::Published;
use crate::runtime::collector::Registry;
use crate::runtime::slow_steps::StepTimer;
use crate::store::family::Family;
use crate::store::family::ledger::Ledger;
use crate::store::recording::Recording;

/// The copy of the gate has room for more categories, since programs are built with its size.
pub(crate) const GATE_COPY_WORDS: usize = 32;

pub(crate) static PROCESS: Process = Process {
    kept: Kept {
        parent_recording: Published::new(),
        registry: ArcSwapOption::const_empty(),
        retired_registries: ArcSwapOption::const_empty(),
        muted: AtomicU64::new(0),
        after_gate_change: Published::new(),
        gate_copy: Published::new(),
        ledger: Published::new(),
        threads: AtomicU32::new(0),
        thread_numbers: AtomicU64::new(0),
        unique_ids: AtomicU64::new(0),
        steps: CachePadded::new(AtomicU64::new(0)),
    },
    reset: Reset {
        recording: Published::new(),
        is_settled: AtomicU64::new(0),
        starters: AtomicU64::new(0),
        early_drops: AtomicU64::new(0),
        memory_recording: Published::new(),
        traced_steps: AtomicU64::new(0),
        leases: [const { AtomicU64::new(0) }; MAX_LEVEL as usize],
        step_timer: Published::new(),
        panicked_step: AtomicU64::new(0),
        is_finished: AtomicU64::new(0),
    },
    shared_with_forks: Published::new(),
};

pub(crate) struct Process {
    pub(crate) kept: Kept,
    pub(crate) reset: Reset,
    /// Mapped before the first fork, so that each sees what the others write.
    pub(crate) shared_with_forks: Published<Family>,
}

/// What a forked child goes on with, in its own copy.
pub(crate) struct Kept {
    /// The recording of the nearest ancestor that had one, whose settings a child takes.
    pub(crate) parent_recording: Published<Recording>,
    pub(crate) registry: ArcSwapOption<Registry>,
    /// Old versions that threads or open spans still hold. Keeping them here means that the recording
    /// path never drops the last reference to a collector.
    pub(crate) retired_registries: ArcSwapOption<Vec<Arc<Registry>>>,
    /// The globs that the rings leave out, one per line, as an id in the name table, or 0.
    pub(crate) muted: AtomicU64,
    /// For an integration that caches what the gate says.
    pub(crate) after_gate_change: Published<fn()>,
    /// For code in another language, which cannot read the gate itself.
    pub(crate) gate_copy: Published<[AtomicU32; GATE_COPY_WORDS]>,
    pub(crate) ledger: Published<Ledger>,
    /// These four count what has been numbered.
    pub(crate) threads: AtomicU32,
    pub(crate) thread_numbers: AtomicU64,
    pub(crate) unique_ids: AtomicU64,
    pub(crate) steps: CachePadded<AtomicU64>,
}

/// What a forked child starts afresh.
pub(crate) struct Reset {
    /// The recording in files.
    pub(crate) recording: Published<Recording>,
    /// Whether the environment has been read, or a builder has taken its place.
    pub(crate) is_settled: AtomicU64,
    /// How many threads are trying to start the recording.
    pub(crate) starters: AtomicU64,
    /// Events that came while the recording was being started.
    pub(crate) early_drops: AtomicU64,
    /// The recording in anonymous memory, for traced steps.
    pub(crate) memory_recording: Published<Recording>,
    /// How many traced steps are running.
    pub(crate) traced_steps: AtomicU64,
    /// For each level, how many steps have asked for it.
    pub(crate) leases: [AtomicU64; MAX_LEVEL as usize],
    pub(crate) step_timer: Published<StepTimer>,
    /// The left-out step that keeps its slot because a panic ended it, or 0.
    pub(crate) panicked_step: AtomicU64,
    /// Whether the recording has been put away for the process's exit.
    pub(crate) is_finished: AtomicU64,
}

impl Process {
    /// Only stores to memory, since the child of a threaded program may do little else.
    pub(crate) fn reset_in_child(&self) {
        // With no `..` here, a new field does not compile until it is dealt with.
        let Reset {
            recording,
            is_settled,
            starters,
            early_drops,
            memory_recording,
            traced_steps,
            leases,
            step_timer,
            panicked_step,
            is_finished,
        } = &self.reset;
        // The child of a process that has settled on no recording has none either.
        if let Some(parent) = recording.get() {
            parent.abandon();
            self.kept.parent_recording.set(Some(parent));
            recording.set(None);
            is_settled.store(0, Relaxed);
        }
        memory_recording.set(None);
        step_timer.set(None);
        [starters, early_drops, traced_steps, panicked_step, is_finished]
            .into_iter()
            .chain(leases)
            .for_each(|word| word.store(0, Relaxed));
    }
}

/// The process's recording in files, if it has one.
#[inline]
pub(crate) fn recording() -> Option<&'static Recording> {
    PROCESS.reset.recording.get()
}

/// Says that the process has taken a step or joined a collective, which makes it the holder of its rank.
#[inline]
pub(crate) fn mark_took_part() {
    recording().inspect(|recording| recording.mark_took_part());
}

pub(crate) fn is_settled() -> bool {
    handoff::observe(&PROCESS.reset.is_settled) != 0
}

/// Counts events that no ring can count, or holds them until there is a recording.
#[cold]
pub(crate) fn count_dropped(events: u64) {
    PROCESS.reset.early_drops.fetch_add(events, Relaxed);
    if let Some(recording) = recording()
        && let events @ 1.. = PROCESS.reset.early_drops.swap(0, Relaxed)
    {
        recording.note_shortage(Shortage::Reentry);
        recording.count_dropped(events);
    }
}
