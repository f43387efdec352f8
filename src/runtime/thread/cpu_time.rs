//! Notes of a thread's CPU time, from which a reader tells whether the thread was running.
//!
//! A thread takes one where it enters or leaves a step. That is a system call, so it must be **due**.

use steptrace_format::Category;

use crate::os::{self, clock};
use crate::runtime::gate::{Gate, sink};
use crate::store::recording::RingWriter;

/// The call takes over a microsecond in some virtual machines, and must cost under a thousandth of the time.
const INTERVAL_NS: u64 = 2_000_000;
/// So many notes can follow a thread's last event: one as it leaves its step, and one as it enters the next.
/// More would overwrite the events of a thread that records nothing.
const MOST_IN_A_ROW: u8 = 2;

pub(super) struct CpuNotes {
    last_ticks: u64,
    interval_ticks: u64,
    /// The ring's position after the last note.
    position: u64,
    in_a_row: u8,
}

impl CpuNotes {
    pub(super) const fn new() -> Self {
        Self { last_ticks: 0, interval_ticks: 0, position: 0, in_a_row: 0 }
    }

    #[inline(always)]
    pub(super) fn take_if_due(&mut self, writer: &mut RingWriter) {
        let ticks = clock::now();
        if ticks.wrapping_sub(self.last_ticks) >= self.interval_ticks {
            self.take(writer, ticks);
        }
    }

    /// `ticks` were read first, since the kernel tends to switch threads as the call returns.
    #[cold]
    #[inline(never)]
    fn take(&mut self, writer: &mut RingWriter, ticks: u64) {
        (self.last_ticks, self.interval_ticks) = (ticks, clock::ns_to_ticks(INTERVAL_NS));
        self.in_a_row = if writer.position() == self.position { self.in_a_row.saturating_add(1) } else { 1 };
        let is_recording = Gate::load(Category::Step).sinks(super::step_filter(), 1) & sink::FILES != 0;
        if is_recording
            && self.in_a_row <= MOST_IN_A_ROW
            && let Some(cpu_ns) = os::thread_cpu_ns()
        {
            writer.note_cpu_time(ticks, cpu_ns);
            self.position = writer.position();
        }
    }
}
