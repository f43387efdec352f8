//! The collectors that exist, in one `ArcSwap`. The gate is derived from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use steptrace_format::syntax::glob_matches;
use steptrace_format::{handoff, key, names};

use crate::collector::Collector;
use crate::recording::Recording;
use crate::value::{Arg, encode_to_fit};
use crate::{Filter, gate, lifecycle, name, sys, thread};

/// A custom collector and what it wants.
pub(crate) struct Entry {
    pub(crate) collector: Box<dyn Collector>,
    pub(crate) filter: Filter,
    pub(crate) panicked: AtomicBool,
}

/// One version of the registry.
#[derive(Clone, Default)]
pub(crate) struct Registry {
    /// What the ring recorder wants, if it has started. It is called directly.
    recorder: Filter,
    /// The id of the recording that this filter belongs to.
    recording: u64,
    pub(crate) custom: Vec<Arc<Entry>>,
}

pub(crate) static REGISTRY: ArcSwapOption<Registry> = ArcSwapOption::const_empty();
/// Old versions that threads or open spans still hold. Keeping them here means that the recording
/// path never drops the last reference to a collector.
static RETIRED: ArcSwapOption<Vec<Arc<Registry>>> = ArcSwapOption::const_empty();
/// The globs that the ring recorder leaves out, one per line, as an id in the name table, or 0.
static MUTED: AtomicU64 = AtomicU64::new(0);

/// What the gate is derived from.
pub(crate) struct Wanted {
    pub(crate) recorder: Filter,
    pub(crate) custom: Filter,
    pub(crate) muting: bool,
}

pub(crate) fn wanted() -> Wanted {
    let mut wanted = Wanted { recorder: Filter::OFF, custom: Filter::OFF, muting: MUTED.load(Relaxed) != 0 };
    if let Some(registry) = &*REGISTRY.load() {
        if lifecycle::recording().is_some() {
            wanted.recorder = registry.recorder;
        }
        for entry in &registry.custom {
            wanted.custom.0.iter_mut().zip(entry.filter.0).for_each(|(level, other)| *level = other.max(*level));
        }
    }
    wanted
}

fn change(edit: impl Fn(&mut Registry)) {
    let old = REGISTRY.rcu(|current| {
        let mut registry = current.as_deref().cloned().unwrap_or_default();
        edit(&mut registry);
        Some(Arc::new(registry))
    });
    gate::refresh();
    thread::forget_registry();
    let mut retired = Vec::from_iter(old);
    let mut earlier = RETIRED.swap(None);
    loop {
        retired.extend(earlier.map(Arc::unwrap_or_clone).unwrap_or_default());
        retired.retain(|registry| Arc::strong_count(registry) > 1);
        earlier = RETIRED.swap(Some(Arc::new(std::mem::take(&mut retired))));
        if earlier.is_none() {
            return;
        }
    }
}

/// Adds a collector, which from now on gets the events that `filter` wants.
///
/// Any thread may do so at any time, whether or not `STEPTRACE` is set.
pub fn register(collector: impl Collector, filter: Filter) -> Registration {
    lifecycle::prepare_for_events();
    let entry = Arc::new(Entry { collector: Box::new(collector), filter, panicked: AtomicBool::new(false) });
    change(|registry| registry.custom.push(Arc::clone(&entry)));
    Registration(Arc::downgrade(&entry))
}

/// A registered collector. Dropping this leaves it registered.
pub struct Registration(std::sync::Weak<Entry>);

impl Registration {
    /// Removes the collector. It still gets the rest of the spans that it saw begin.
    ///
    /// It is dropped by this call, or by a later change of the registry if another thread or an open
    /// span still refers to it.
    pub fn remove(self) {
        change(|registry| registry.custom.retain(|entry| Arc::as_ptr(entry) != self.0.as_ptr()));
    }
}

impl std::fmt::Debug for Registration {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Registration").finish_non_exhaustive()
    }
}

/// Changes what the ring recorder keeps. It does nothing unless the process has a recording.
///
/// Spans that are open still end, whatever the new filter says.
pub fn set_filter(filter: Filter) {
    if lifecycle::settle() && lifecycle::recording().is_some() && filter != recorder_filter() {
        set_recorder_filter(filter);
    }
}

fn recorder_filter() -> Filter {
    REGISTRY.load().as_ref().map_or(Filter::OFF, |registry| registry.recorder)
}

/// What a recording keeps by now, also if it has yet to be opened.
pub(crate) fn filter_of(recording: &Recording) -> Filter {
    let registry = REGISTRY.load();
    registry.as_ref().filter(|it| it.recording == recording.id()).map_or(recording.settings().filter, |it| it.recorder)
}

/// Gives a recording its first filter. A thread that comes late undoes no later change.
pub(crate) fn start_filter(recording: &Recording, filter: Filter) {
    note(recording.started_ns(), Arg::new(key::FILTER, &filter.to_string()));
    change(|registry| {
        if registry.recording != recording.id() {
            (registry.recorder, registry.recording) = (filter, recording.id());
        }
    });
}

pub(crate) fn set_recorder_filter(filter: Filter) {
    note(sys::monotonic_ns(), Arg::new(key::FILTER, &filter.to_string()));
    change(|registry| registry.recorder = filter);
}

/// Has the ring recorder leave out the events whose names match one of `globs`, one per line.
pub(crate) fn set_muted(globs: &str) {
    note(sys::monotonic_ns(), Arg::new(key::MUTED, globs));
    handoff::publish(&MUTED, name::intern(globs).filter(|_| !globs.is_empty()).unwrap_or(0).into());
    gate::refresh();
}

/// The muted globs, one per line.
pub(crate) fn muted() -> &'static str {
    name::text_of(handoff::observe(&MUTED) as u32)
}

pub(crate) fn is_muted(event_name: &str) -> bool {
    muted().lines().any(|glob| glob_matches(glob, event_name))
}

/// Records a change of settings where wrapping cannot reach it.
fn note(at_ns: u64, change: Arg<'_>) {
    let _errno = sys::KeepErrno::new();
    let args = [Arg::uint(key::NOTED_AT, at_ns), change];
    name::NOTES.intern(names::NOTE, bytemuck::cast_slice(encode_to_fit(&args, &mut [0; 256])));
}
