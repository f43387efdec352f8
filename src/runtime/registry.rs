//! Changes to who wants which events: the filter of the rings, the names that they **mute**, and the collectors.
//!
//! Each change swaps in a new version of the registry, and then derives the gate from it.

use std::sync::Arc;

use steptrace_format::syntax::glob_matches;
use steptrace_format::{handoff, key};

use crate::os;
use crate::runtime::collector::Registry;
use crate::runtime::process::PROCESS;
use crate::runtime::{gate, thread};
use crate::store::names;
use crate::store::recording::Recording;
use crate::store::settings::Filter;
use crate::store::value::{Arg, encode_to_fit};

pub(crate) fn change(edit: impl Fn(&mut Registry)) {
    let old = PROCESS.kept.registry.rcu(|current| {
        let mut registry = current.as_deref().cloned().unwrap_or_default();
        edit(&mut registry);
        Some(Arc::new(registry))
    });
    gate::refresh();
    thread::forget_registry();
    let (list, mut retired) = (&PROCESS.kept.retired_registries, Vec::from_iter(old));
    loop {
        retired.extend(list.swap(None).map(Arc::unwrap_or_clone).unwrap_or_default());
        retired.retain(|registry| Arc::strong_count(registry) > 1);
        // Another thread may have put a list there meanwhile, and that has to be joined to this one.
        match list.swap(Some(Arc::new(retired))) {
            Some(displaced) => retired = Arc::unwrap_or_clone(displaced),
            None => return,
        }
    }
}

pub(crate) fn recorder_filter() -> Filter {
    PROCESS.kept.registry.load().as_ref().map_or(Filter::OFF, |registry| registry.recorder)
}

/// What a recording keeps by now, also if it has yet to be opened.
pub(crate) fn filter_of(recording: &Recording) -> Filter {
    let registry = PROCESS.kept.registry.load();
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
    note(os::monotonic_ns(), Arg::new(key::FILTER, &filter.to_string()));
    change(|registry| registry.recorder = filter);
}

/// Has the ring recorder leave out the events whose names match one of `globs`, one per line.
pub(crate) fn set_muted(globs: &str) {
    note(os::monotonic_ns(), Arg::new(key::MUTED, globs));
    handoff::publish(&PROCESS.kept.muted, names::intern(globs).filter(|_| !globs.is_empty()).unwrap_or(0).into());
    gate::refresh();
}

/// The muted globs, one per line.
pub(crate) fn muted() -> &'static str {
    names::text_of(handoff::observe(&PROCESS.kept.muted) as u32)
}

pub(crate) fn is_muted(event_name: &str) -> bool {
    muted().lines().any(|glob| glob_matches(glob, event_name))
}

/// Records a change of settings, or a discarded step, where wrapping cannot reach it.
pub(crate) fn note(at_ns: u64, change: Arg<'_>) {
    let _host = os::Undisturbed::new();
    let args = [Arg::uint(key::NOTED_AT, at_ns), change];
    names::NOTES.intern(steptrace_format::names::NOTE, bytemuck::cast_slice(encode_to_fit(&args, &mut [0; 256])));
}
