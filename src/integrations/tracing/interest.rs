//! Which call sites `tracing` leaves on for the layer.
//!
//! `tracing` caches that answer, and a *renewal* has it ask again for every call site. That is done
//! when a filter changes, but a level that one step has asked for stays on afterwards.
//!
//! No thread waits for another's renewal. Each that needs one makes its own, and one whose answers
//! were outdated on the way starts again.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use steptrace_format::{Category, handoff};
use tracing_core::subscriber::NoSubscriber;
use tracing_core::{Dispatch, LevelFilter, Metadata, dispatcher};

use super::callsite::{category_of, level_of};
use super::recorder::Recorder;
use crate::runtime::gate::{self, COMPILED_IN, Gate};
use crate::runtime::lifecycle;
use crate::runtime::process::{self, PROCESS};

const CATEGORIES: [Category; 3] = [Category::User, Category::Compute, Category::Step];
const FILTERS: [LevelFilter; 4] = [LevelFilter::OFF, LevelFilter::INFO, LevelFilter::DEBUG, LevelFilter::TRACE];
const FINEST: u8 = FILTERS.len() as u8 - 1;

/// For each of `CATEGORIES`, the finest level that is wanted.
type Levels = [u8; CATEGORIES.len()];

static EVER_LEASED: AtomicU8 = AtomicU8::new(0);
static ANSWERS: AtomicU64 = AtomicU64::new(Answers::IS_CACHED);
/// How many renewals are under way, and in the high half the id of their process.
static RENEWALS: AtomicU64 = AtomicU64::new(0);

/// What the layer tells `tracing`. From the low byte up: the levels, `IS_CACHED`, and a count of changes.
#[derive(Clone, Copy, PartialEq)]
struct Answers(u64);

impl Answers {
    /// A whole renewal has given these answers.
    const IS_CACHED: u64 = 1 << 24;

    #[inline]
    fn load() -> Self {
        Self(ANSWERS.load(Relaxed))
    }

    #[inline]
    fn levels(self) -> Levels {
        let [user, compute, step, ..] = self.0.to_le_bytes();
        [user, compute, step]
    }

    #[inline]
    fn finest(self) -> u8 {
        self.levels().into_iter().fold(0, u8::max)
    }

    fn cached(self) -> Self {
        Self(self.0 | Self::IS_CACHED)
    }

    fn changed_to(self, [user, compute, step]: Levels) -> Self {
        Self(((self.0 >> 32) + 1) << 32 | u64::from(u32::from_le_bytes([user, compute, step, 0])))
    }

    fn replace_with(self, new: Self) {
        let _ = ANSWERS.compare_exchange(self.0, new.0, Relaxed, Relaxed);
    }

    /// Brings the answers up to date with the gate, and returns them.
    fn refresh() -> Option<Self> {
        loop {
            // One thread may change the gate while another starts to follow it, or sets or caches the answers.
            handoff::meet::<AtomicU64>();
            let (answers, levels) = (Self::load(), wanted_levels()?);
            if answers.levels() == levels {
                return Some(answers);
            }
            answers.replace_with(answers.changed_to(levels));
        }
    }
}

fn wanted_levels() -> Option<Levels> {
    if !process::is_settled() {
        return None;
    }
    let leased = gate::leased_level().min(FINEST);
    let leased = EVER_LEASED.fetch_max(leased, Relaxed).max(leased);
    Some(CATEGORIES.map(|category| {
        let gate = Gate::load(category);
        (leased + 1..=FINEST).rfind(|&level| gate.is_open(level)).unwrap_or(leased)
    }))
}

struct Renewal;

impl Renewal {
    /// Returns `None` in a child that was forked during a renewal, where another layer's lock can be stuck.
    fn begin() -> Option<Self> {
        let process = u64::from(std::process::id());
        let join = |renewals: u64| match renewals as u32 {
            0 => Some(process << 32 | 1),
            _ => (renewals >> 32 == process).then_some(renewals + 1),
        };
        RENEWALS.fetch_update(Relaxed, Relaxed, join).ok().map(|_| Self)
    }

    fn ask_call_sites(&self) {
        if !dispatcher::get_default(Dispatch::is::<Recorder>) {
            // While there is only one subscriber, `tracing` asks this thread's default in its place.
            // A second one makes it ask them all.
            drop(Dispatch::new(NoSubscriber::new()));
        }
        tracing_core::callsite::rebuild_interest_cache();
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        RENEWALS.fetch_sub(1, Relaxed);
    }
}

pub(super) fn start_following() {
    if COMPILED_IN {
        lifecycle::settle();
        PROCESS.kept.after_gate_change.set(Some(&(follow_gate as fn())));
        follow_gate();
    }
}

/// Switches `tracing`'s call sites as the gate now says.
fn follow_gate() {
    let Some(mut answers) = Answers::refresh().filter(|&answers| answers != answers.cached()) else { return };
    let Some(renewal) = Renewal::begin() else { return };
    loop {
        renewal.ask_call_sites();
        match Answers::refresh() {
            Some(newer) if newer.cached() != answers.cached() => answers = newer,
            _ => return answers.replace_with(answers.cached()),
        }
    }
}

/// The finest level of `tracing` that is wanted in any category.
pub(super) fn finest_filter() -> LevelFilter {
    FILTERS.get(usize::from(Answers::load().finest())).copied().unwrap_or(LevelFilter::TRACE)
}

/// Who wants an event also depends on its step, so the recorder asks the gate again.
#[inline]
pub(super) fn is_wanted(metadata: &Metadata<'_>) -> bool {
    let (answers, level) = (Answers::load(), level_of(metadata));
    let is_wanted_in =
        |category| CATEGORIES.into_iter().zip(answers.levels()).any(|own| own.0 == category && level <= own.1);
    // Looking for the category is the costly part, and it seldom matters.
    level <= answers.finest() && (CATEGORIES.into_iter().all(is_wanted_in) || is_wanted_in(category_of(metadata)))
}
