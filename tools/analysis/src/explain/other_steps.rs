//! Another session's steps between two steps of a loop, such as a validation between epochs.
//!
//! Each of them can be as long as usual and far under the noise, so they are one cause together. An op that was slow in
//! one of them stays a cause of its own.

use std::collections::BTreeSet;

use super::costs::Cost;
use super::excess::{Excess, GAPS, Inquiry};
use super::model::PartKind;
use super::path::Stretch;
use super::series::largest;
use super::timing::Timed;
use super::waits::Item;

/// What a path has of them.
struct OtherSteps<'a> {
    longest: Stretch<'a>,
    count: usize,
    /// Their time, with that in no span among them, and without the excess of slow ops.
    ns: f64,
    /// The rest of the path, which has the slow ops.
    rest: Vec<Stretch<'a>>,
}

impl<'a> Inquiry<'a> {
    fn other_steps(&self, step: &Timed, path: &[Stretch<'a>]) -> Option<OtherSteps<'a>> {
        let is_before_step = |part: &Stretch<'_>| {
            let openings = self.graph.openings_in(step.number, part.slice.lane.process);
            !openings.is_empty() && openings.iter().all(|(_, span)| part.slice.end_ns <= span.start_ns)
        };
        let is_other = |part: &Stretch<'_>| {
            self.timing.is_loop
                && part.step.is_some_and(|own| self.session_of(own) != self.session)
                && is_before_step(part)
        };
        let mut parts: Vec<_> = path.iter().copied().filter(is_other).collect();
        let longest = *largest(&parts, |part| part.ns())?;
        let first_ns = parts.iter().map(|part| part.slice.start_ns).min()?;
        let last_ns = parts.iter().map(|part| part.slice.end_ns).max()?;
        let count = parts.iter().map(|part| part.step).collect::<BTreeSet<_>>().len();

        let is_gap_within = |part: &Stretch<'_>| {
            GAPS.contains(&part.item.kind) && first_ns <= part.slice.start_ns && part.slice.end_ns <= last_ns
        };
        let mut ns = path.iter().filter(|part| is_gap_within(part)).map(Stretch::ns).sum::<f64>();
        let mut rest: Vec<_> = path.iter().copied().filter(|part| !is_gap_within(part) && !is_other(part)).collect();

        let key = |part: &Stretch<'_>| (part.step, part.slice.lane.process, part.item);
        parts.retain(|part| !is_gap_within(part));
        parts.sort_by_key(key);
        for same in parts.chunk_by(|one, next| key(one) == key(next)) {
            let ((own, process, item), on_path_ns) = (key(&same[0]), same.iter().map(Stretch::ns).sum::<f64>());
            let (cost, usual) = self.cost(process, item, own?);
            let excess_ns = (cost.ns - usual.ns).min(on_path_ns);
            ns += on_path_ns;
            if excess_ns > self.timing.least_ns() {
                ns -= excess_ns;
                rest.extend(same);
            }
        }
        Some(OtherSteps { longest, count, ns, rest })
    }

    /// Takes them out of the path, if they add enough to what a usual step has of them.
    pub(super) fn take_other_steps(&self, step: &Timed, path: &mut Vec<Stretch<'a>>) -> Option<Excess<'a>> {
        let OtherSteps { longest, count, ns, rest } = self.other_steps(step, path)?;
        let measure = || self.usual_on_path(|step, path| [self.other_steps(step, path).map_or(0.0, |found| found.ns)]);
        let usual_ns = self.usual_other_steps.get_or_init(measure)[0].max(self.excused_ns(step));
        (ns - usual_ns > self.timing.least_ns()).then(|| {
            *path = rest;
            Excess {
                longest: Stretch { item: Item::whole(PartKind::OtherSteps), ..longest },
                ns: ns - usual_ns,
                cost: Cost { ns, count: count as f64 },
                usual: Cost { ns: usual_ns, count: 0.0 },
                waited_in: None,
                unseen: None,
            }
        })
    }
}
