//! The gate: one word per category, and the only thing that a macro reads when it is off.
//!
//! The top three bits of a word are the highest level that anyone wants, so one comparison decides.
//! The low byte says who wants it, which saves the recording path a look at the registry.

mod refresh;

use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use crossbeam_utils::CachePadded;
use steptrace_format::memory::Word;
use steptrace_format::{Category, MAX_LEVEL};

use crate::{lifecycle, registry, thread};

/// False with the `off` feature.
pub const COMPILED_IN: bool = cfg!(not(feature = "off"));

const CATEGORIES: usize = Category::ALL.len();
const LEVEL_SHIFT: u32 = 29;
const RECORDER_LEVEL: u32 = 0b111;
const CUSTOM_SHIFT: u32 = 3;
const CUSTOM_LEVEL: u32 = 0b111 << CUSTOM_SHIFT;
const MUTING: u32 = 1 << 6;
const UNSETTLED: u32 = 1 << 7;
/// Open, so that the first event reads the environment.
const INITIAL: u32 = (MAX_LEVEL as u32) << LEVEL_SHIFT | UNSETTLED;

struct GateWord(AtomicU32);

static GATE: CachePadded<[GateWord; CATEGORIES]> =
    CachePadded::new([const { GateWord(AtomicU32::new(INITIAL)) }; CATEGORIES]);
/// For each level, how many steps have asked for it.
static LEASES: [AtomicU64; MAX_LEVEL as usize] = [const { AtomicU64::new(0) }; MAX_LEVEL as usize];

impl Word for GateWord {
    fn load(&self, order: Ordering) -> u64 {
        self.0.load(order).into()
    }
    fn store(&self, value: u64, order: Ordering) {
        self.0.store(value as u32, order);
    }
    fn fetch_add(&self, value: u64, order: Ordering) -> u64 {
        self.0.fetch_add(value as u32, order).into()
    }
    fn compare_and_set(&self, current: u64, new: u64, order: Ordering) -> bool {
        self.0.compare_exchange(current as u32, new as u32, order, Relaxed).is_ok()
    }
    fn fence(order: Ordering) {
        fence(order);
    }
}

/// Derives the gate again, after a change to the registry, the leases or the life cycle.
pub(crate) fn refresh() {
    refresh::refresh(&GATE, || {
        if !lifecycle::is_settled() {
            return [INITIAL.into(); CATEGORIES];
        }
        let wanted = registry::wanted();
        let leased = leased_level();
        let highest = |index: usize| wanted.recorder.0[index].max(wanted.custom.0[index]).max(leased);
        let anything = (0..CATEGORIES).any(|index| highest(index) > 0);
        std::array::from_fn(|index| {
            // A step's context is needed whenever anything is recorded.
            let level = highest(index).max((index == Category::Step as usize && anything).into());
            let word = u32::from(level) << LEVEL_SHIFT
                | u32::from(wanted.recorder.0[index])
                | u32::from(wanted.custom.0[index]) << CUSTOM_SHIFT
                | if wanted.muting { MUTING } else { 0 };
            word.into()
        })
    });
    #[cfg(feature = "tracing")]
    crate::tracing::follow_gate();
}

/// Opens the gate as at the start, in a forked child.
pub(crate) fn reset() {
    LEASES.iter().for_each(|count| count.store(0, Relaxed));
    GATE.iter().for_each(|word| word.0.store(INITIAL, Relaxed));
}

/// The highest level that a running step has asked for.
pub(crate) fn leased_level() -> u8 {
    LEASES.iter().rposition(|count| count.load(Relaxed) > 0).map_or(0, |index| index as u8 + 1)
}

/// Holds the gate open to a step's own level.
#[derive(Debug)]
pub(crate) struct Lease {
    count: &'static AtomicU64,
    generation: u32,
}

impl Lease {
    pub(crate) fn new(level: u8) -> Option<Self> {
        let count = LEASES.get(usize::from(level.checked_sub(1)?))?;
        count.fetch_add(1, Relaxed);
        refresh();
        Some(Self { count, generation: lifecycle::generation() })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.generation == lifecycle::generation() {
            self.count.fetch_sub(1, Relaxed);
            refresh();
        }
    }
}

/// Moves the branch that calls it out of the way of the code that runs when recording is off.
#[cold]
#[inline(always)]
pub fn cold() {}

/// How a thread's step changes what is recorded.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub(crate) struct Policy {
    /// Set in a word's low byte, to send the thread's events the long way.
    forced_bits: u8,
    /// Kept of a word's low byte. A step that is not sampled clears the recorder's level.
    kept_bits: u8,
    /// The file gets at least this level, in the categories that are on.
    raised: u8,
    /// Anonymous memory gets this level.
    captured: u8,
}

impl Policy {
    pub(crate) const GENERAL: Self = Self::new(None, 0);

    /// For a step with its own level, if it has one, and a level at which it is captured.
    #[inline]
    pub(crate) const fn new(level: Option<u8>, captured: u8) -> Self {
        let raised = if let Some(level) = level { level } else { 0 };
        Self {
            forced_bits: if raised > 1 || captured > 0 { MUTING as u8 } else { 0 },
            kept_bits: if matches!(level, Some(0)) { !RECORDER_LEVEL as u8 } else { u8::MAX },
            raised,
            captured,
        }
    }
}

/// A category's word, as one load found it.
#[derive(Clone, Copy, Debug)]
pub struct Gate(u32);

impl Gate {
    /// The one load.
    #[inline(always)]
    pub fn load(category: Category) -> Self {
        Self(if COMPILED_IN { GATE[category as usize].0.load(Relaxed) } else { 0 })
    }

    /// Whether anyone might want an event of this level.
    #[inline(always)]
    pub fn is_open(self, level: u8) -> bool {
        self.0 >= u32::from(level) << LEVEL_SHIFT
    }

    /// Whether the category goes to the files, in the steps that are sampled.
    #[inline]
    pub(crate) fn is_recorded(self) -> bool {
        self.0 & RECORDER_LEVEL != 0
    }

    /// Reads the environment if nobody has yet, and returns the word as it is then.
    #[inline]
    pub fn settled(self, category: Category) -> Self {
        if self.0 & UNSETTLED == 0 { self } else { Self::settle(category, true) }
    }

    #[cold]
    #[inline(never)]
    fn settle(category: Category, is_event: bool) -> Self {
        if !lifecycle::settle() {
            if is_event {
                lifecycle::count_dropped();
            }
            return Self(0);
        }
        // The thread that settled may not have refreshed the gate yet.
        refresh();
        Self::load(category)
    }

    /// Who wants this thread's next event of this category and level.
    #[inline(always)]
    pub fn route(self, category: Category, level: u8) -> Route {
        let policy = thread::policy();
        let low = (self.0 as u8 | policy.forced_bits) & policy.kept_bits;
        let sinks = if u32::from(low) <= RECORDER_LEVEL {
            u8::from(level <= low) * Route::FILE
        } else {
            cold();
            self.all_sinks(category, level, true)
        };
        Route::new(sinks, category, level)
    }

    /// Whether anyone wants such an event.
    #[inline(never)]
    pub fn wants(self, category: Category, level: u8) -> bool {
        self.all_sinks(category, level, false) != 0
    }

    #[inline(always)]
    fn rings(self, level: u8) -> u8 {
        let policy = thread::policy();
        let general = (self.0 & RECORDER_LEVEL) as u8 & policy.kept_bits;
        let recorded = level <= general || (level <= policy.raised && general != 0);
        (u8::from(recorded) * Route::FILE) | (u8::from(level <= policy.captured) * Route::CAPTURE)
    }

    #[inline(never)]
    fn all_sinks(self, category: Category, level: u8, is_event: bool) -> u8 {
        let gate = if self.0 & UNSETTLED == 0 { self } else { Self::settle(category, is_event) };
        let rings = gate.rings(level);
        let muting = gate.0 & MUTING != 0 && rings & Route::FILE != 0;
        let custom = u32::from(level) <= (gate.0 & CUSTOM_LEVEL) >> CUSTOM_SHIFT;
        rings | (u8::from(muting) * Route::UNLESS_MUTED) | (u8::from(custom) * Route::CUSTOM)
    }
}

/// Where an event goes. From the low byte up: its sinks, its category and its level.
#[derive(Clone, Copy, Debug)]
pub struct Route(u32);

impl Route {
    pub(crate) const FILE: u8 = 1;
    pub(crate) const CAPTURE: u8 = 2;
    pub(crate) const CUSTOM: u8 = 4;
    pub(crate) const UNLESS_MUTED: u8 = 8;

    #[inline(always)]
    fn new(sinks: u8, category: Category, level: u8) -> Self {
        Self(u32::from_le_bytes([sinks, category as u8, level, 0]))
    }

    /// Whether the event goes anywhere.
    #[inline(always)]
    pub fn is_on(self) -> bool {
        self.sinks() != 0
    }

    #[inline(always)]
    pub(crate) fn sinks(self) -> u8 {
        self.0 as u8
    }

    pub(crate) fn category(self) -> Category {
        Category::ALL.get(usize::from((self.0 >> 8) as u8)).copied().unwrap_or(Category::User)
    }

    pub(crate) fn level(self) -> u8 {
        (self.0 >> 16) as u8
    }
}
