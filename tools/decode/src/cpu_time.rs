//! For how long a thread did not run.
//!
//! A **note** pairs a moment with the CPU time that a thread had used by then. Between two notes the
//! thread's time off the processor is exact, but not where in that gap it lay. So an interval whose ends
//! fall between notes has only bounds, and has an answer only if they are close.

use std::ops::Range;

use steptrace_format::layout::{Anchor, BlockHeader, ThreadState};
use steptrace_format::record::{Records, kind};

use crate::error::DamageLog;
use crate::process::Process;
use crate::source::Segment;

/// The bounds may differ by one part in this many of the interval.
const PRECISION: u64 = 10;

#[derive(Clone, Copy)]
struct Note {
    at_ns: u64,
    cpu_ns: u64,
}

/// What the notes so far prove of an interval.
struct Bounds {
    during_ns: Range<u64>,
    latest: Option<Note>,
    least_off_ns: u64,
    least_on_ns: u64,
}

impl Bounds {
    fn add(&mut self, note: Note) -> Option<()> {
        let earlier = self.latest.replace(note)?;
        let gap_ns = note.at_ns.checked_sub(earlier.at_ns)?;
        let on_ns = note.cpu_ns.checked_sub(earlier.cpu_ns)?.min(gap_ns);
        let inside_ns = note.at_ns.min(self.during_ns.end).checked_sub(earlier.at_ns.max(self.during_ns.start))?;
        // All of either kind of time may have been in this part of the gap, and the rest is of the other.
        self.least_off_ns = self.least_off_ns.saturating_add(inside_ns.saturating_sub(on_ns));
        self.least_on_ns = self.least_on_ns.saturating_add(inside_ns.saturating_sub(gap_ns - on_ns));
        Some(())
    }

    fn off_ns(&self) -> Option<u64> {
        let length_ns = self.during_ns.end.checked_sub(self.during_ns.start)?;
        let doubt_ns = length_ns.checked_sub(self.least_off_ns.saturating_add(self.least_on_ns))?;
        (length_ns > 0 && doubt_ns <= length_ns / PRECISION).then_some(self.least_off_ns)
    }
}

impl Process {
    /// For how long the thread with this serial did not run between two times on the run's clock. It
    /// slept, blocked, was stopped or waited for a processor; these look alike.
    ///
    /// The answer is never too high, and at most a tenth of the interval too low. It is `None` if the
    /// recording cannot tell that closely. Threads note their CPU time where they enter and leave steps.
    pub fn off_cpu_ns(&self, thread: u32, during_ns: Range<u64>) -> Option<u64> {
        let mut bounds = Bounds { during_ns: during_ns.clone(), latest: None, least_off_ns: 0, least_on_ns: 0 };
        let may_have_thread = |segment: &&Segment| {
            segment.outline.as_ref().is_none_or(|outline| outline.threads.iter().any(|(own, _)| own.serial == thread))
        };
        let mut buffer = Vec::new();
        for ring in &self.rings {
            let begun_by = |ns| ring.segments.partition_point(|segment| self.unix_ns(segment.first_ns) <= ns);
            // The notes next to the interval can be one segment further out.
            let near = ring.segments.iter().take(begun_by(during_ns.end) + 1);
            for segment in near.skip(begun_by(during_ns.start).saturating_sub(2)).filter(may_have_thread) {
                // Damage is left for the decoding to report.
                self.store.read(segment, &mut buffer, &mut DamageLog::default(), &mut |block| {
                    self.each_note(block.words, thread, |note| _ = bounds.add(note));
                });
            }
        }
        bounds.off_ns()
    }

    fn each_note(&self, block: &[u64], wanted: u32, mut each: impl FnMut(Note)) -> Option<()> {
        let BlockHeader { mut anchor, mut thread, .. } = BlockHeader::from_words(block)?;
        for record in Records::new(block) {
            match record.head.kind() {
                kind::ANCHOR => anchor = Anchor::from_words(record.body)?,
                kind::THREAD => thread = ThreadState::from_words(record.body)?,
                kind::CPU_TIME if thread.serial == wanted => {
                    let ticks = anchor.ticks.wrapping_add_signed(record.head.ticks().into());
                    let at_ns = self.piece(anchor.ticks, anchor.monotonic_ns, ticks).first_ns();
                    each(Note { at_ns, cpu_ns: *record.body.first()? });
                }
                _ => {}
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn off_ns(during_ns: Range<u64>, notes: &[(u64, u64)]) -> Option<u64> {
        let mut bounds = Bounds { during_ns, latest: None, least_off_ns: 0, least_on_ns: 0 };
        notes.iter().for_each(|&(at_ns, cpu_ns)| _ = bounds.add(Note { at_ns, cpu_ns }));
        bounds.off_ns()
    }

    #[test]
    fn an_answer_is_given_only_where_the_notes_pin_it_down() {
        assert_eq!(off_ns(100..200, &[(0, 0), (100, 90), (150, 100), (200, 130), (300, 130)]), Some(60));
        // A thread that hardly ran, or hardly stopped, leaves no doubt about any part of the gap.
        assert_eq!(off_ns(100..200, &[(0, 0), (1000, 5)]), Some(95));
        assert_eq!(off_ns(100..200, &[(0, 0), (1000, 995)]), Some(0));
        assert_eq!(off_ns(100..200, &[(0, 0), (1000, 500)]), None);
        assert_eq!(off_ns(100..200, &[(100, 0), (195, 10)]), Some(85));
        assert_eq!(off_ns(100..200, &[(100, 0), (150, 10)]), None);
        assert_eq!(off_ns(100..200, &[(100, 50), (200, 10)]), None);
        assert_eq!(off_ns(100..200, &[]), None);
    }
}
