//! The times of a ring's records, which never run backwards.

use steptrace_format::layout::Anchor;
use steptrace_format::record::Head;

use crate::clock::Piece;
use crate::process::Process;

/// Time that runs backwards by less is jitter between processors.
const REVERSAL_NS: u64 = 100_000;

pub(super) struct RingClock<'a> {
    process: &'a Process,
    pub(super) anchor: Anchor,
    piece: Piece,
    /// The time of the latest record, or 0 if what came before the next one is unknown.
    pub(super) now_ns: u64,
    /// How far a jump of the counter has put `now_ns` ahead of the anchors.
    jumped_to_ns: u64,
    pub(super) reversals: u64,
}

impl<'a> RingClock<'a> {
    pub(super) fn new(process: &'a Process) -> Self {
        Self { process, anchor: Anchor::default(), piece: Piece::default(), now_ns: 0, jumped_to_ns: 0, reversals: 0 }
    }

    pub(super) fn set_anchor(&mut self, anchor: Anchor) {
        (self.anchor, self.piece) = (anchor, Piece::default());
    }

    #[inline(always)]
    pub(super) fn ticks(&self, head: Head) -> u64 {
        self.anchor.ticks.wrapping_add_signed(head.ticks().into())
    }

    /// Moves on to the time of a record, and returns how much has passed.
    pub(super) fn advance(&mut self, head: Head) -> u64 {
        let ticks = self.ticks(head);
        let ns = self.piece.unix_ns(ticks).filter(|&ns| ns >= self.now_ns).unwrap_or_else(|| self.change_piece(ticks));
        ns - std::mem::replace(&mut self.now_ns, ns)
    }

    /// The current piece, for the ticks of records as they are.
    pub(super) fn piece(&self) -> Piece {
        self.piece.after(self.anchor.ticks)
    }

    #[cold]
    fn change_piece(&mut self, ticks: u64) -> u64 {
        let was_behind = self.piece.first_ns() != 0
            && self.piece.first_ns().saturating_add(REVERSAL_NS) < self.now_ns
            && self.piece.unix_ns(ticks).is_some();
        self.piece = self.process.piece(self.anchor.ticks, self.anchor.monotonic_ns, ticks);
        let ns = self.piece.first_ns();
        self.reversals += u64::from(!was_behind && ns.saturating_add(REVERSAL_NS) < self.now_ns);
        if self.now_ns == 0 {
            self.now_ns = ns;
        }
        ns.max(self.now_ns)
    }

    /// Records have no checksum, and one changed time would hold back all that follow it. So the ring's time
    /// goes back to a block's anchor if it is past that, and no jump of the counter explains why.
    pub(super) fn drop_impossible_time(&mut self, next: &Anchor) {
        let next_ns = self.process.unix_ns(next.monotonic_ns);
        let has_jumped = || {
            let by_counter = self.process.piece(self.anchor.ticks, self.anchor.monotonic_ns, next.ticks).first_ns();
            self.anchor.monotonic_ns <= next.monotonic_ns && by_counter.abs_diff(next_ns) > REVERSAL_NS
        };
        if self.now_ns <= next_ns.saturating_add(2 * REVERSAL_NS).max(self.jumped_to_ns) {
            return;
        }
        if has_jumped() {
            self.jumped_to_ns = self.now_ns;
        } else {
            self.now_ns = 0;
            self.reversals += 1;
        }
    }
}
