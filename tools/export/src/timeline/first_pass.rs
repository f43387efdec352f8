//! What a timeline must know of all its events before it can write an arrow, or a time in JSON.

use std::ops::RangeInclusive;

use steptrace_decode::{Batch, Cancelled, Context, Run, Selection};

use super::arrows::{LINK_KEYS, LinkEnds};

/// Returns the ends of the links, and the time that the timeline covers.
pub(super) fn first_pass(
    run: &Run,
    selection: &Selection,
    context: &Context,
) -> Result<(LinkEnds, RangeInclusive<u64>), Cancelled> {
    let (mut ends, mut first_ns, mut last_ns) = (LinkEnds::default(), u64::MAX, 0);
    let report = context.scan(run, selection, &mut |batch: &Batch<'_>| {
        first_ns = batch.start_ns().iter().copied().fold(first_ns, u64::min);
        last_ns = batch.end_ns().iter().copied().fold(last_ns, u64::max);
        let linked = batch.keys().iter().enumerate().filter(|(_, keys)| keys.intersects(LINK_KEYS));
        linked.for_each(|(at, _)| ends.count(run, &batch.event(at)));
    })?;
    // Gaps and marks lie within the lives of the processes. With a filter, only those among the events are shown.
    for process in report.processes.iter().filter(|_| *selection == Selection::default()) {
        (first_ns, last_ns) = (first_ns.min(run.processes()[process.index].started_ns()), last_ns.max(process.last_ns));
    }
    Ok((ends, first_ns..=last_ns))
}
