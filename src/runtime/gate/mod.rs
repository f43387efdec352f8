//! The gate: one word per category, and the only thing that a macro reads when it is off.
//!
//! The top three bits of a word are the highest level that anyone wants, so one comparison decides.
//! The low byte says who wants it, which saves the recording path a look at the registry.
//!
//! Those who want events are **sinks**. A step with a level of its own holds the gate open with a **lease**.

mod refresh;

use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use crossbeam_utils::CachePadded;
use steptrace_format::memory::Word;
use steptrace_format::{Category, MAX_LEVEL, handoff};

use crate::os;
use crate::runtime::process::{self, GATE_COPY_WORDS, PROCESS};
use crate::store::settings::Filter;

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

static GATE: CachePadded<[AtomicU32; CATEGORIES]> = CachePadded::new([const { AtomicU32::new(INITIAL) }; CATEGORIES]);

struct GateWord<'a>(&'a AtomicU32);

impl Word for GateWord<'_> {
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
    refresh::refresh(&GATE.each_ref().map(GateWord), derive);
    // One thread may change the gate while another sets the copy or the function, and then looks at the gate.
    handoff::meet::<AtomicU64>();
    if let Some(copy) = PROCESS.kept.gate_copy.get() {
        refresh::refresh(&copy.each_ref().map(GateWord), || {
            let words = derive();
            let widest = words.into_iter().fold(0, u64::max);
            std::array::from_fn(|index| words.get(index.wrapping_sub(1)).copied().unwrap_or(widest))
        });
    }
    PROCESS.kept.after_gate_change.get().inspect(|notify| notify());
}

fn derive() -> [u64; CATEGORIES] {
    if !process::is_settled() {
        return [INITIAL.into(); CATEGORIES];
    }
    let (mut recorder, mut custom) = (Filter::OFF.0, Filter::OFF.0);
    if let Some(registry) = &*PROCESS.kept.registry.load() {
        recorder = process::recording().map_or(recorder, |_| registry.recorder.0);
        for entry in &registry.custom {
            custom.iter_mut().zip(entry.filter.0).for_each(|(level, other)| *level = other.max(*level));
        }
    }
    let leased = leased_level();
    let highest = |index: usize| recorder[index].max(custom[index]).max(leased);
    let anything = (0..CATEGORIES).any(|index| highest(index) > 0);
    std::array::from_fn(|index| {
        // A step's context is needed whenever anything is recorded.
        let level = highest(index).max((index == Category::Step as usize && anything).into());
        let word = u32::from(level) << LEVEL_SHIFT
            | u32::from(recorder[index])
            | u32::from(custom[index]) << CUSTOM_SHIFT
            | if PROCESS.kept.muted.load(Relaxed) != 0 { MUTING } else { 0 };
        word.into()
    })
}

/// Opens the gate as at the start, in a forked child.
pub(crate) fn reset() {
    GATE.iter().chain(PROCESS.kept.gate_copy.get().into_iter().flatten()).for_each(|word| word.store(INITIAL, Relaxed));
}

/// A copy of the gate, for code in another language to test inline. It is open until it [follows](Self::follow).
///
/// Word `n + 1` is that of category `n`. Each of the others is as far open as any category.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct GateCopy([AtomicU32; GATE_COPY_WORDS]);

impl GateCopy {
    /// How many words it has.
    pub const WORDS: usize = GATE_COPY_WORDS;
    /// The bits below a word's level.
    pub const SHIFT: u32 = LEVEL_SHIFT;

    /// A copy that is open.
    pub const fn open() -> Self {
        Self([const { AtomicU32::new(INITIAL) }; GATE_COPY_WORDS])
    }

    /// Keeps this, the process's only copy, up to date from now on.
    #[inline]
    pub fn follow(&'static self) {
        if PROCESS.kept.gate_copy.get().is_none() {
            PROCESS.kept.gate_copy.set(Some(&self.0));
            refresh();
        }
    }
}

/// The highest level that a running step has asked for.
pub(crate) fn leased_level() -> u8 {
    PROCESS.reset.leases.iter().rposition(|count| count.load(Relaxed) > 0).map_or(0, |index| index as u8 + 1)
}

/// A level that is at least that of every running traced step, or 0 if none runs.
pub(crate) fn traced_level() -> u8 {
    if PROCESS.reset.traced_steps.load(Relaxed) == 0 { 0 } else { leased_level() }
}

/// Holds the gate open to a step's own level.
#[derive(Debug)]
pub(crate) struct Lease {
    count: &'static AtomicU64,
    generation: u32,
}

impl Lease {
    pub(crate) fn new(level: u8) -> Option<Self> {
        let count = PROCESS.reset.leases.get(usize::from(level.checked_sub(1)?))?;
        count.fetch_add(1, Relaxed);
        refresh();
        Some(Self { count, generation: os::generation() })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.generation == os::generation() {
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
pub(crate) struct StepFilter {
    /// How many levels can be [plain](Gate::is_plain): all, or none if the step changes where events go.
    plain_levels: u8,
    /// Kept of a word's low byte. A step that is not sampled clears the recorder's level.
    kept_bits: u8,
    /// The file gets at least this level, in the categories that are on.
    own_level: u8,
    /// Anonymous memory gets this level.
    traced_level: u8,
}

impl StepFilter {
    pub(crate) const GENERAL: Self = Self::new(None, 0);

    /// For a step with its own level, if it has one, and a level at which it is traced.
    #[inline]
    pub(crate) const fn new(level: Option<u8>, traced_level: u8) -> Self {
        let own_level = if let Some(level) = level { level } else { 0 };
        Self {
            plain_levels: if matches!(level, None | Some(1)) && traced_level == 0 { MAX_LEVEL } else { 0 },
            kept_bits: if matches!(level, Some(0)) { !RECORDER_LEVEL as u8 } else { u8::MAX },
            own_level,
            traced_level,
        }
    }
}

/// A category's word, as one load found it.
#[derive(Clone, Copy, Debug)]
pub struct Gate(u32);

impl Gate {
    pub(crate) const SHUT: Self = Self(0);

    /// The one load.
    #[inline(always)]
    pub fn load(category: Category) -> Self {
        Self(if COMPILED_IN { GATE[category as usize].load(Relaxed) } else { 0 })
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

    /// Whether the word was loaded before the process had settled, and says nothing yet.
    #[inline(always)]
    pub(crate) fn is_unsettled(self) -> bool {
        self.0 & UNSETTLED != 0
    }

    /// Whether an event of this level goes to the files and nowhere else, and nothing is muted.
    #[inline(always)]
    pub(crate) fn is_plain(self, step: StepFilter, level: u8) -> bool {
        // Any other bit of the low byte puts it too far above every level, so one comparison tests them all.
        const _: () = assert!(2 * MAX_LEVEL <= 1 << CUSTOM_SHIFT);
        (self.0 as u8).wrapping_sub(level) < step.plain_levels
    }

    /// Whether no level has a sink, as is usual in a step that is not sampled.
    #[inline(always)]
    pub(crate) fn is_unwanted(self, step: StepFilter) -> bool {
        self.0 as u8 & step.kept_bits | step.traced_level == 0
    }

    /// The set of sinks that want an event of this level.
    #[inline(always)]
    pub(crate) fn sinks(self, step: StepFilter, level: u8) -> u8 {
        let general = (self.0 & RECORDER_LEVEL) as u8 & step.kept_bits;
        let in_files = level <= general || (level <= step.own_level && general != 0);
        let custom = u32::from(level) <= (self.0 & CUSTOM_LEVEL) >> CUSTOM_SHIFT;
        (u8::from(in_files) * sink::FILES)
            | (u8::from(level <= step.traced_level) * sink::MEMORY)
            | (u8::from(custom) * sink::COLLECTORS)
            | (u8::from(in_files && self.0 & MUTING != 0) * sink::UNLESS_MUTED)
    }
}

/// The bits of a set of sinks.
pub(crate) mod sink {
    pub(crate) const FILES: u8 = 1;
    /// The recording in anonymous memory, for traced steps.
    pub(crate) const MEMORY: u8 = 2;
    pub(crate) const COLLECTORS: u8 = 4;
    /// The event's name decides whether it does go to the files.
    pub(crate) const UNLESS_MUTED: u8 = 8;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcuts_agree_with_the_sinks() {
        let levels = || 0..=MAX_LEVEL;
        let words = levels().flat_map(|recorder| levels().map(move |custom| recorder | custom << CUSTOM_SHIFT));
        let gates = words.flat_map(|word| [0, MUTING, UNSETTLED].map(|flag| Gate(u32::from(word) | flag)));
        let own_levels = || levels().map(Some).chain([None]);
        for gate in gates {
            for (own, traced) in own_levels().flat_map(|own| levels().map(move |traced| (own, traced))) {
                let step = StepFilter::new(own, traced);
                for level in 1..=MAX_LEVEL {
                    let (sinks, is_settled) = (gate.sinks(step, level), !gate.is_unsettled());
                    let is_plain = is_settled && sinks == sink::FILES;
                    assert!(is_plain || !gate.is_plain(step, level));
                    assert!(is_settled && sinks == 0 || !gate.is_unwanted(step));
                    if gate.0 <= RECORDER_LEVEL && traced == 0 && own <= Some(1) {
                        assert_eq!(gate.is_plain(step, level), is_plain);
                        assert!(own != Some(0) || gate.is_unwanted(step));
                    }
                }
            }
        }
    }
}
