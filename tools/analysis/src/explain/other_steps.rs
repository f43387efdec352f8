//! Another session's steps between two steps of a loop, such as a validation between epochs.
//!
//! Each of them can be as long as usual and far under the noise, so they are one cause together. What happens between
//! them is a part of that. Only what is far slower than its like stays a cause of its own.

use std::collections::BTreeSet;

use super::costs::Cost;
use super::excess::{Excess, GAPS, Inquiry};
use super::limits::SCHEDULER_NS;
use super::model::PartKind;
use super::path::Stretch;
use super::series::{largest, median};
use super::timing::Timed;
use super::waits::Item;

/// What a path has of them.
struct OtherSteps<'a> {
    longest: Stretch<'a>,
    count: usize,
    /// From the first to the last, without the excess of what is far slower than its like.
    ns: f64,
    /// The same without any excess.
    plain_ns: f64,
    /// The rest of the path, which has what is far slower.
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
        let others = || path.iter().copied().filter(is_other);
        let longest = largest(others(), Stretch::ns)?;
        let first_ns = others().map(|part| part.slice.start_ns).min()?;
        let last_ns = others().map(|part| part.slice.end_ns).max()?;
        let count = others().map(|part| part.step).collect::<BTreeSet<_>>().len();
        let is_within = |part: &Stretch<'_>| first_ns <= part.slice.start_ns && part.slice.end_ns <= last_ns;
        let (mut within, rest): (Vec<_>, Vec<_>) = path.iter().copied().partition(is_within);

        let mut found = OtherSteps { longest, count, ns: 0.0, plain_ns: 0.0, rest };
        let mut add = |parts: &[Stretch<'a>], excess_ns: f64| {
            let ns = parts.iter().map(Stretch::ns).sum::<f64>();
            let plain_ns = ns - excess_ns.clamp(0.0, ns);
            let stays = ns - plain_ns > self.timing.typical_ns.max(SCHEDULER_NS);
            found.plain_ns += plain_ns;
            found.ns += if stays { plain_ns } else { ns };
            found.rest.extend(parts.iter().filter(|_| stays));
        };
        let key = |part: &Stretch<'_>| {
            (
                part.item,
                part.step.filter(|_| is_other(part) && !GAPS.contains(&part.item.kind)),
                part.slice.lane.process,
            )
        };
        within.sort_by_key(key);
        for same in within.chunk_by(|one, next| key(one) == key(next)) {
            if let (item, Some(own), process) = key(&same[0]) {
                let (cost, usual) = self.cost(process, item, own);
                add(same, cost.ns - usual.ns);
            } else {
                // What has no cost in those steps is compared with its like here, if it has any.
                let usual_ns = if same.len() > 2 { median(same.iter().map(Stretch::ns)) } else { 0.0 };
                same.chunks(1).for_each(|part| add(part, part[0].ns() - usual_ns));
            }
        }
        Some(found)
    }

    /// Takes them out of the path, if even at their usual lengths they add enough to what a usual step has of them.
    pub(super) fn take_other_steps(&self, step: &Timed, path: &mut Vec<Stretch<'a>>) -> Option<Excess<'a>> {
        let OtherSteps { longest, count, ns, plain_ns, rest } = self.other_steps(step, path)?;
        let measure = || self.usual_on_path(|step, path| [self.other_steps(step, path).map_or(0.0, |found| found.ns)]);
        let usual_ns = self.usual_other_steps.get_or_init(measure)[0].max(self.excused_ns(step));
        (plain_ns - usual_ns > self.timing.least_ns()).then(|| {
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
