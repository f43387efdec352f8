//! Which call sites `tracing` leaves on for the layer.
//!
//! `tracing` caches that answer, and renewing it takes a lock and visits every call site. So it is
//! renewed when a filter changes, but a level that one step has asked for stays on afterwards.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use steptrace_format::{Category, handoff};
use tracing_core::subscriber::NoSubscriber;
use tracing_core::{Dispatch, Interest, LevelFilter, Metadata};
use tracing_subscriber::layer::{Context, Filter};

use super::callsite::{category_of, level_of};
use crate::gate::{self, COMPILED_IN, Gate};
use crate::lifecycle;

const CATEGORIES: [Category; 3] = [Category::User, Category::Compute, Category::Step];
const FILTERS: [LevelFilter; 4] = [LevelFilter::OFF, LevelFilter::INFO, LevelFilter::DEBUG, LevelFilter::TRACE];
const FINEST: u8 = FILTERS.len() as u8 - 1;

static HAS_LAYER: AtomicBool = AtomicBool::new(false);
static EVER_LEASED: AtomicU8 = AtomicU8::new(0);
/// For each of `CATEGORIES`, the level that `tracing` has been told. Written under `RENEWING`.
static TOLD: [AtomicU8; CATEGORIES.len()] = [const { AtomicU8::new(0) }; CATEGORIES.len()];
/// The id of the process in which a thread renews the answers, or 0.
static RENEWING: AtomicU64 = AtomicU64::new(0);

struct Renewal;

impl Renewal {
    /// Returns `None` in a child that was forked during a renewal, where `tracing`'s lock can be stuck.
    fn begin() -> Option<Self> {
        let process = std::process::id().into();
        loop {
            match handoff::observe(&RENEWING) {
                0 if handoff::acquire_as(&RENEWING, process) => return Some(Self),
                holder if holder != 0 && holder != process => return None,
                _ => std::thread::sleep(std::time::Duration::from_micros(50)),
            }
        }
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        handoff::release(&RENEWING);
    }
}

pub(super) fn start_following() {
    if COMPILED_IN {
        lifecycle::settle();
        HAS_LAYER.store(true, Relaxed);
        follow_gate();
    }
}

fn told() -> [u8; CATEGORIES.len()] {
    TOLD.each_ref().map(|level| level.load(Relaxed))
}

/// The levels to tell `tracing`, if it has others.
fn news() -> Option<[u8; CATEGORIES.len()]> {
    // One thread may change the gate while another sets `HAS_LAYER` or `TOLD`.
    handoff::meet::<AtomicU64>();
    if !HAS_LAYER.load(Relaxed) || !lifecycle::is_settled() {
        return None;
    }
    let leased = gate::leased_level().min(FINEST);
    let leased = EVER_LEASED.fetch_max(leased, Relaxed).max(leased);
    let levels = CATEGORIES.map(|category| {
        let gate = Gate::load(category);
        (leased + 1..=FINEST).rfind(|&level| gate.is_open(level)).unwrap_or(leased)
    });
    (levels != told()).then_some(levels)
}

/// Switches `tracing`'s call sites as the gate now says. Call it after each change of the gate.
pub(crate) fn follow_gate() {
    let Some(_renewal) = news().and_then(|_| Renewal::begin()) else { return };
    while let Some(levels) = news() {
        TOLD.iter().zip(levels).for_each(|(told, level)| told.store(level, Relaxed));
        // While there is only one subscriber, `tracing` asks this thread's default in its place,
        // which is wrong if it is scoped to another thread. A second one makes it ask them all.
        drop(Dispatch::new(NoSubscriber::new()));
        tracing_core::callsite::rebuild_interest_cache();
    }
}

/// Who wants an event also depends on its step, so the recorder asks the gate again.
fn is_wanted(metadata: &Metadata<'_>) -> bool {
    let category = category_of(metadata);
    CATEGORIES.into_iter().zip(told()).any(|(other, level)| other == category && level_of(metadata) <= level)
}

/// The layer's own filter.
pub(super) struct Wanted;

impl<S> Filter<S> for Wanted {
    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_wanted(metadata) { Interest::always() } else { Interest::never() }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        FILTERS.get(usize::from(told().into_iter().max()?)).copied()
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        is_wanted(metadata)
    }
}
