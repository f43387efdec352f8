//! Whether the recording could have shown a cause. Where it could not, the cause is unknown.

use std::ops::Range;

use steptrace_decode::Selection;
use steptrace_decode::index::{MissingCause, share_a_clock};

use super::excess::Inquiry;
use super::graph::{LaneId, LaneKind, Slice};
use super::model::PartKind;
use super::path::Stretch;
use super::timing::Timed;

/// What is missing.
#[derive(Clone, Copy, Debug)]
pub(super) enum Unseen {
    Events {
        process: u32,
        cause: MissingCause,
    },
    /// A member of a collective has no part in it in any recording.
    Member,
    /// A collective's kernel does not say which collective it is.
    Unjoined,
    /// The members of a collective are on hosts whose clocks are not aligned.
    Clocks,
    Filtered,
}

impl Inquiry<'_> {
    /// For how long a lane's thread did not run, if the recording shows that.
    pub(super) fn off_cpu_ns(&self, lane: LaneId, during: Range<u64>) -> Option<u64> {
        self.run.processes()[lane.process as usize].off_cpu_ns(self.graph.lane(lane).thread?, during)
    }

    /// What is missing that could have been the cause of the time in `stretch`.
    pub(super) fn unseen(&self, stretch: &Stretch<'_>, step: &Timed) -> Option<Unseen> {
        let Slice { lane, start_ns, end_ns, span } = stretch.slice;
        // A gap that only touches the stretch hides little of it.
        let lost = |process: u32, thread: Option<u32>| {
            self.with_gaps.binary_search(&process).ok()?;
            let mut gaps = self.run.missing(process as usize, thread, start_ns..end_ns);
            // What is in no step is recorded whatever the sampling.
            let is_seen = span.map_or(step.unsampled == 0.0, |span| span.step.is_none() && process == lane.process);
            gaps.retain(|gap| gap.cause != MissingCause::NotSampled || !is_seen);
            let gap = gaps.iter().find(|gap| {
                gap.end_ns.min(end_ns).saturating_sub(gap.start_ns.max(start_ns)) > (end_ns - start_ns) / 2
            })?;
            Some(Unseen::Events { process, cause: gap.cause })
        };
        let filtered = (*self.selection != Selection::default()).then_some(Unseen::Filtered);
        match stretch.item.kind {
            PartKind::Collective => {
                let Some(call) = self.graph.call(lane, span?) else {
                    return (self.graph.lane(lane).kind == LaneKind::Stream).then_some(Unseen::Unjoined);
                };
                let (group, arrivals) = (self.run.links().group(call.group), self.graph.arrivals.get(&call)?);
                let has_all = self.graph.has_all_members(self.run, lane, span?);
                let mut present: Vec<_> = arrivals.iter().map(|arrival| arrival.lane.process).collect();
                present.sort_unstable();
                let mut absent = self.with_gaps.iter().filter(|process| present.binary_search(process).is_err());
                let is_member = |process: u32| {
                    group.size.is_none_or(|size| size > group.members.len() as u64)
                        || group.members.iter().any(|member| member.process == process as usize)
                };
                match absent.find_map(|&process| lost(process, None).filter(|_| is_member(process))) {
                    _ if has_all => {
                        let members = present.iter().map(|&process| &self.run.processes()[process as usize]);
                        (!share_a_clock(members)).then_some(Unseen::Clocks)
                    }
                    found => found.or(filtered).or(Some(Unseen::Member)),
                }
            }
            PartKind::Transfer if stretch.item.from.is_some() => None,
            PartKind::Transfer | PartKind::Wait => {
                self.with_gaps.iter().find_map(|&process| lost(process, None)).or(filtered)
            }
            PartKind::LateStart if step.unsampled > 0.0 => {
                Some(Unseen::Events { process: lane.process, cause: MissingCause::NotSampled })
            }
            PartKind::Uncovered | PartKind::LateStart => lost(lane.process, None).or(filtered),
            // Spans inside it may be lost.
            _ => lost(lane.process, Some(self.graph.lane(lane).thread?)),
        }
    }
}
