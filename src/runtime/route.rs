//! Where an event goes, once it has passed the gate. That also depends on the step that its thread is in.
//!
//! The gate starts open, so the process's first event comes here, and has the process settle.

use steptrace_format::Category;

use crate::runtime::gate::{self, Gate, StepFilter, cold, sink};
use crate::runtime::{lifecycle, process, thread};

/// Reads the environment if nobody has yet, and returns the category's word as it is then.
#[inline]
pub fn settled(gate: Gate, category: Category) -> Gate {
    if gate.is_unsettled() { settle(category, true) } else { gate }
}

#[cold]
#[inline(never)]
fn settle(category: Category, is_event: bool) -> Gate {
    if !lifecycle::settle() {
        process::count_dropped(is_event.into());
        return Gate::SHUT;
    }
    // The thread that settled may not have refreshed the gate yet.
    gate::refresh();
    Gate::load(category)
}

/// Whether anyone wants such an event.
#[inline(never)]
pub fn is_wanted(gate: Gate, category: Category, level: u8) -> bool {
    all_sinks(gate, category, level, false) != 0
}

#[inline(always)]
fn all_sinks(gate: Gate, category: Category, level: u8, is_event: bool) -> u8 {
    let gate = if gate.is_unsettled() { settle(category, is_event) } else { gate };
    gate.sinks(thread::step_filter(), level)
}

/// Where an event goes. From the low byte up: its sinks, its category and its level.
#[derive(Clone, Copy, Debug)]
pub struct Route(u32);

impl Route {
    const NOWHERE: Self = Self(0);
    /// To the files alone, which have no use for the category and the level.
    const TO_FILES: Self = Self(sink::FILES as u32);

    /// Who wants this thread's next event of this category and level.
    #[inline(always)]
    pub fn new(gate: Gate, category: Category, level: u8) -> Self {
        if let Some(route) = Self::if_plain(gate, thread::step_filter(), level) {
            return route;
        }
        cold();
        if gate.is_unwanted(thread::step_filter()) { Self::NOWHERE } else { Self::any(gate, category, level) }
    }

    #[inline(never)]
    fn any(gate: Gate, category: Category, level: u8) -> Self {
        Self(u32::from_le_bytes([all_sinks(gate, category, level, true), category as u8, level, 0]))
    }

    /// The route, if it plainly leads to the files and nowhere else.
    #[inline(always)]
    pub(crate) fn if_plain(gate: Gate, step: StepFilter, level: u8) -> Option<Self> {
        gate.is_plain(step, level).then_some(Self::TO_FILES)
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
