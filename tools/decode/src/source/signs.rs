//! What a recording's events tell of its process, where its header does not.

use steptrace_format::EventKind;
use steptrace_format::layout::{Anchor, BlockHeader};
use steptrace_format::record::{Records, kind};

use super::{Contents, Segment};
use crate::error::DamageLog;
use crate::names::Names;

/// The Unix time of a block's last event. `started` is the recording's first anchor.
pub(crate) fn last_event_ns(block: &[u64], started: Anchor) -> Option<u64> {
    /// No counter is faster, so this never makes an event seem later than it was.
    const LEAST_NS_A_TICK: f64 = 0.125;
    const ANCHOR_INTERVAL_NS: u64 = 1_000_000_000;
    let (mut anchor, mut ticks) = (BlockHeader::from_words(block)?.anchor, 0);
    for record in Records::new(block) {
        match record.head.kind() {
            kind::ANCHOR => (anchor, ticks) = (Anchor::from_words(record.body)?, 0),
            kind::BEGIN | kind::POINT | kind::END | kind::LATE_END => ticks = record.head.ticks().max(ticks),
            _ => {}
        }
    }
    let ns_a_tick = match anchor.ticks.checked_sub(started.ticks) {
        Some(passed @ 1..) => anchor.monotonic_ns.saturating_sub(started.monotonic_ns) as f64 / passed as f64,
        _ => LEAST_NS_A_TICK,
    };
    Some(anchor.unix_ns.saturating_add(((f64::from(ticks) * ns_a_tick) as u64).min(ANCHOR_INTERVAL_NS)))
}

impl Contents {
    /// Damage is left for the decoding to report.
    fn each_block(&self, segment: &Segment, mut each: impl FnMut(&[u64])) {
        self.store.read(segment, &mut Vec::new(), &mut DamageLog::default(), &mut |block| each(block.words));
    }

    /// The Unix time of its last event.
    #[cfg(feature = "archive")]
    pub(crate) fn last_event_ns(&self) -> Option<u64> {
        let mut last_ns = None;
        for segment in self.rings.iter().filter_map(|ring| ring.segments.last()) {
            self.each_block(segment, |block| {
                last_ns = last_ns.max(last_event_ns(block, self.description.header.started))
            });
        }
        last_ns
    }

    /// Whether the process began a step or a collective.
    pub(crate) fn has_step_or_collective(&self) -> bool {
        const KINDS: [EventKind; 2] = [EventKind::Step, EventKind::Collective];
        let names = Names::parse(&self.names);
        let has_site = KINDS.into_iter().any(|kind| names.has_site(kind));
        // A site is registered by its first event, but a fork also has its parent's.
        if !has_site || self.description.parent.is_none() {
            return has_site;
        }
        self.rings.iter().flat_map(|ring| &ring.segments).any(|segment| {
            let mut is_found = false;
            self.each_block(segment, |block| {
                let mut begins = Records::new(block).filter(|record| record.head.kind() == kind::BEGIN);
                is_found |= begins.any(|begin| KINDS.contains(&names.site(begin.head.subject()).kind));
            });
            is_found
        })
    }
}
