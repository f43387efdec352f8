//! The part of a thread's record that only one call at a time may touch.
//!
//! Entering a step gives a **ticket**, by which the thread can leave its steps in any order. A span is **shared** if it
//! goes to more than the ring in the files, and its token then points into a table here.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::{ArcSwapOption, Cache};
use steptrace_format::layout::ThreadState;

use super::context::StepContext;
use super::cpu_time::CpuNotes;
use super::ring::{self, DESTINATIONS, IN_FILES, ThreadRing};
use crate::os;
use crate::runtime::collector::{Recipients, Registry};
use crate::runtime::process::PROCESS;
use crate::store::names;
use crate::store::recording::RingWriter;

const NO_STEP: (u64, StepContext) = (0, StepContext::NONE);

/// An open span that is in more than the file's ring.
#[derive(Clone, Default)]
pub(crate) struct SharedSpan {
    /// Its token in each destination, or 0.
    pub(crate) tokens: [u64; DESTINATIONS],
    pub(crate) recipients: Option<Recipients>,
}

#[repr(C)]
pub(crate) struct State {
    pub(crate) rings: [ThreadRing; DESTINATIONS],
    identity: ThreadState,
    step: StepContext,
    /// The ticket for leaving `step`, or 0 if the thread has entered none.
    ticket: u64,
    /// The earlier steps that it has not left, with their tickets, oldest first.
    outer: Vec<(u64, StepContext)>,
    last_ticket: u64,
    /// Each with its key, or with 0 if its place is free.
    shared: Vec<(u64, SharedSpan)>,
    free_shared: Vec<usize>,
    shared_count: u64,
    registry: Option<Cache<&'static ArcSwapOption<Registry>, Option<Arc<Registry>>>>,
    unique_ids: std::ops::Range<u64>,
    exit_hooked: bool,
    cpu_notes: CpuNotes,
}

impl State {
    pub(super) const fn new() -> Self {
        Self {
            rings: [ThreadRing::new(), ThreadRing::new()],
            identity: ThreadState { serial: 0, os_id: 0, name: 0, device: 0 },
            step: StepContext::NONE,
            ticket: 0,
            outer: Vec::new(),
            last_ticket: 0,
            shared: Vec::new(),
            free_shared: Vec::new(),
            shared_count: 0,
            registry: None,
            unique_ids: 0..0,
            exit_hooked: false,
            cpu_notes: CpuNotes::new(),
        }
    }

    /// Done before the thread first holds anything. The room made here lets a signal handler enter
    /// steps and record into several rings without allocating.
    #[inline]
    fn prepare(&mut self) {
        const ROOM: usize = 8;
        if !self.exit_hooked {
            let _host = os::Undisturbed::new();
            self.exit_hooked = true;
            super::hook_exit();
            self.outer.reserve(ROOM);
            self.shared.reserve(ROOM);
            self.free_shared.reserve(ROOM);
        }
    }

    /// The writer, in whichever step, after getting a ring if the thread has none there.
    #[inline]
    pub(crate) fn attached_writer(&mut self, destination: usize) -> Option<&mut RingWriter> {
        if self.rings[destination].writer().is_none() {
            self.attach(destination);
        }
        self.rings[destination].writer()
    }

    /// The writer, ready for an event of this thread in its step.
    #[inline]
    pub(crate) fn synced_writer(&mut self, destination: usize) -> Option<&mut RingWriter> {
        self.attached_writer(destination)?;
        self.rings[destination].sync(&self.identity, &self.step.state());
        self.rings[destination].writer()
    }

    #[cold]
    fn attach(&mut self, destination: usize) {
        let Some(recording) = ring::recording(destination).filter(|it| !it.is_refused()) else { return };
        let _host = os::Undisturbed::new();
        self.prepare();
        self.identify();
        super::number();
        self.rings[destination].attach(recording, self.identity);
        self.rings[destination].sync(&self.identity, &self.step.state());
        // It had no ring for a note when it entered its step.
        if destination == IN_FILES && self.ticket != 0 {
            self.cpu_notes = CpuNotes::new();
            self.note_cpu_time();
        }
    }

    /// Notes the thread's CPU time, if that is due and its step is recorded.
    #[inline(always)]
    pub(super) fn note_cpu_time(&mut self) {
        if !self.step.is_left_out()
            && let Some(writer) = self.rings[IN_FILES].writer()
        {
            self.cpu_notes.take_if_due(writer);
        }
    }

    /// The thread's identity, which it gets when it first needs one.
    pub(crate) fn identify(&mut self) -> ThreadState {
        if self.identity.serial == 0 {
            let _host = os::Undisturbed::new();
            self.identity.serial = PROCESS.kept.threads.fetch_add(1, Relaxed) % u32::MAX + 1;
            self.identity.os_id = os::thread_id();
            if self.identity.name == 0 {
                self.identity.name = os::with_thread_name(names::intern_dynamic).unwrap_or(0);
            }
        }
        self.identity
    }

    pub(crate) fn change_identity(&mut self, change: impl FnOnce(&mut ThreadState)) {
        change(&mut self.identity);
        self.rings.iter_mut().for_each(|ring| ring.sync(&self.identity, &self.step.state()));
    }

    #[inline]
    pub(crate) fn step(&self) -> StepContext {
        self.step
    }

    #[inline(always)]
    fn set_step(&mut self, (ticket, step): (u64, StepContext)) {
        (self.ticket, self.step) = (ticket, step);
        super::set_step_filter(step.filter());
        // No other ring has a hot path.
        self.rings[IN_FILES].compare(&self.identity, &step.state());
    }

    /// Puts the thread in a step, and returns the ticket for leaving it.
    #[inline(always)]
    pub(crate) fn enter(&mut self, step: StepContext) -> u64 {
        if self.ticket != 0 {
            self.keep_step_as_outer();
        }
        self.last_ticket += 1;
        self.set_step((self.last_ticket, step));
        self.last_ticket
    }

    #[inline(never)]
    fn keep_step_as_outer(&mut self) {
        self.prepare();
        self.outer.push((self.ticket, self.step));
    }

    /// Leaves a step, in any order. The thread is then in the latest step that it has not left.
    #[inline(always)]
    pub(crate) fn leave(&mut self, ticket: u64) {
        if ticket == self.ticket && self.outer.is_empty() {
            self.set_step(NO_STEP)
        } else {
            self.leave_one_of_many(ticket)
        }
    }

    #[inline(never)]
    fn leave_one_of_many(&mut self, ticket: u64) {
        if ticket == self.ticket {
            let outer = self.outer.pop();
            self.set_step(outer.unwrap_or(NO_STEP));
        } else if let Some(index) = self.outer.iter().rposition(|&(held, _)| held == ticket) {
            self.outer.remove(index);
        }
    }

    /// Returns the span's key, of 62 bits: a count that tells it from the earlier spans in its place, and that place.
    pub(crate) fn share(&mut self, span: SharedSpan) -> u64 {
        self.prepare();
        let index = self.free_shared.pop().unwrap_or(self.shared.len());
        self.shared_count = self.shared_count % ((1 << 30) - 1) + 1;
        let key = self.shared_count << 32 | index as u64;
        match self.shared.get_mut(index) {
            Some(free) => *free = (key, span),
            None => self.shared.push((key, span)),
        }
        key
    }

    pub(crate) fn is_shared(&self, key: u64) -> bool {
        self.shared.get(key as u32 as usize).is_some_and(|&(held, _)| held == key)
    }

    pub(crate) fn shared(&self, key: u64) -> Option<SharedSpan> {
        self.shared.get(key as u32 as usize).map(|(_, span)| span.clone())
    }

    pub(crate) fn take_shared(&mut self, key: u64) -> Option<SharedSpan> {
        let index = key as u32 as usize;
        let (_, span) = std::mem::take(self.shared.get_mut(index)?);
        self.free_shared.push(index);
        Some(span)
    }

    pub(crate) fn registry(&mut self) -> Option<Arc<Registry>> {
        self.prepare();
        self.registry.get_or_insert_with(|| Cache::new(&PROCESS.kept.registry)).load().clone()
    }

    pub(super) fn forget_registry(&mut self) {
        self.registry = None;
    }

    /// A number that is not 0 and that no other call in the process returns.
    pub(crate) fn unique_id(&mut self) -> u64 {
        const BATCH: u64 = 1024;
        self.unique_ids.next().unwrap_or_else(|| {
            let first = PROCESS.kept.unique_ids.fetch_add(BATCH, Relaxed) + 1;
            self.unique_ids = first + 1..first + BATCH;
            first
        })
    }

    /// Gives up all that the thread holds.
    pub(super) fn exit(&mut self) {
        self.rings.iter_mut().filter_map(ThreadRing::take_ring).for_each(|ring| ring.release());
        self.set_step(NO_STEP);
        (self.outer, self.registry, self.exit_hooked) = (Vec::new(), None, false);
        // A guard that is still alive must not find another span at its index.
        if self.free_shared.len() == self.shared.len() {
            (self.shared, self.free_shared) = (Vec::new(), Vec::new());
        }
    }

    pub(super) fn abandon_rings(&mut self) {
        self.rings.iter_mut().for_each(|ring| _ = ring.take_ring());
        self.outer.clear();
        self.set_step(NO_STEP);
        self.identity.serial = 0;
    }
}
