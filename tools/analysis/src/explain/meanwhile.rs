//! Waiting is not a cause. Where no link says what a wait was for, this looks at what ran meanwhile, in any session,
//! thread or rank, and took longer than it usually does.

use std::collections::BTreeMap;
use std::ops::Range;

use super::costs::Cost;
use super::excess::{Excess, Inquiry, overlap_ns};
use super::graph::{Graph, LaneId, LaneKind, Role, Slice, Span};
use super::limits::{LEAST_SHARE, MOST};
use super::model::PartKind;
use super::path::Stretch;
use super::series::largest;

/// The slices of all work that took longer than usual, by their ends.
pub(super) struct Overruns<'a>(Vec<(Stretch<'a>, Cost, Cost)>);

impl<'a> Inquiry<'a> {
    fn find_overruns(&self) -> Overruns<'a> {
        let (graph, mut all) = (self.graph, Vec::new());
        for process in graph.process_numbers() {
            let costs = self.costs_of(process, |item| matches!(item.kind, PartKind::Op | PartKind::Input));
            for (slice, step) in graph.lanes(process).flat_map(|lane| graph.busy_slices(lane)) {
                let item = graph.item(&slice);
                let (cost, usual) = (costs.get(item, step), costs.usual(item, self.session_of(step)));
                if cost.ns - usual.ns > LEAST_SHARE * usual.ns.max(self.timing.least_ns() * LEAST_SHARE) {
                    all.push((
                        Stretch { slice, item, step: Some(step), is_inferred: true, is_guess: true },
                        cost,
                        usual,
                    ));
                }
            }
        }
        all.sort_by_key(|(stretch, ..)| stretch.slice.end_ns);
        Overruns(all)
    }

    /// What accounts for most of the excess of a wait, whose stretches on the path are `parts`.
    pub(super) fn ran_meanwhile(&self, wait: &Excess<'a>, parts: &[Stretch<'a>]) -> Vec<Excess<'a>> {
        let kind = wait.item().kind;
        // What a task awaits ends only when a thread is free to poll it.
        let is_awaited =
            kind == PartKind::Input && matches!(self.graph.lane(wait.longest.slice.lane).kind, LaneKind::Task(_));
        if !is_awaited && !matches!(kind, PartKind::Wait | PartKind::Queue | PartKind::Uncovered | PartKind::LateStart)
        {
            return Vec::new();
        }
        let Overruns(all) = self.overruns.get_or_init(|| self.find_overruns());
        let is_task = |other: &Stretch<'_>| matches!(self.graph.lane(other.slice.lane).kind, LaneKind::Task(_));
        let mut found = BTreeMap::<_, Excess<'a>>::new();
        for Stretch { slice: waited, .. } in parts {
            // What goes on long after the wait did not end it.
            let until_ns = waited.end_ns.saturating_add((waited.end_ns - waited.start_ns) / 10);
            let later = &all[all.partition_point(|(other, ..)| other.slice.end_ns <= waited.start_ns)..];
            for &(other, cost, usual) in later.iter().take_while(|(other, ..)| other.slice.end_ns <= until_ns) {
                let could_hold = match kind {
                    // More tasks than usual are what a queue wait already says.
                    PartKind::Queue => other.slice.lane == waited.lane && cost.count <= usual.count,
                    PartKind::Wait => other.item.kind == PartKind::Op || !is_task(&other),
                    PartKind::Input => {
                        let ends_with_it = other.slice.end_ns.abs_diff(waited.end_ns) <= until_ns - waited.end_ns;
                        other.slice.lane.process == waited.lane.process && !is_task(&other) && ends_with_it
                    }
                    _ => other.slice.lane.process == waited.lane.process,
                };
                if could_hold {
                    let new =
                        Excess { longest: other, ns: 0.0, cost, usual, waited_in: Some(wait.item()), unseen: None };
                    let known = found.entry((other.slice.lane.process, other.item, other.step)).or_insert(new);
                    known.ns =
                        (known.ns + overlap_ns(&other.slice, waited.start_ns..waited.end_ns)).min(cost.ns - usual.ns);
                    known.longest = if other.ns() > known.longest.ns() { other } else { known.longest };
                }
            }
        }
        // One item can have held it up over several steps of its own, as an engine's batches do a request.
        let found: Vec<_> = found.into_values().collect();
        let total = |steps: &[Excess<'_>]| steps.iter().map(|excess| excess.ns).sum::<f64>();
        let items = found.chunk_by(|one, other| (one.process(), one.item()) == (other.process(), other.item()));
        let best = largest(items, |steps| total(steps)).filter(|steps| total(steps) >= wait.ns / 2.0).unwrap_or(&[]);
        let scale = (wait.ns / total(best)).min(1.0);
        best.iter().map(|excess| Excess { ns: excess.ns * scale, ..*excess }).collect()
    }
}

impl Graph {
    /// What a thread ran for most of the time that an op was in its queue.
    pub(super) fn ran_instead(&self, queue: &Stretch<'_>) -> Option<&str> {
        let (Slice { lane, start_ns, end_ns, .. }, mut totals) = (queue.slice, BTreeMap::<u32, f64>::new());
        for slice in self.slices(lane, start_ns..end_ns).filter(|_| queue.item.kind == PartKind::Queue) {
            if let Some(span) = slice.span.filter(|span| span.end_ns <= end_ns) {
                *totals.entry(span.name).or_default() += overlap_ns(&slice, start_ns..end_ns);
            }
        }
        largest(totals, |total| total.1).filter(|total| total.1 > queue.ns() / 4.0).map(|(name, _)| self.name(name))
    }

    /// The stretch to blame for a slow op. In a pool the path can end with a thread that only took up the tasks which
    /// a slow one left.
    pub(super) fn slowest_of_pool<'a>(&'a self, stretch: Stretch<'a>, during: Range<u64>) -> Stretch<'a> {
        let (own, item) = (stretch.slice.lane, stretch.item);
        let Some(span) = stretch.slice.span.filter(|_| item.kind == PartKind::Op) else { return stretch };
        let is_thread = |lane: &LaneId| self.lane(*lane).kind == LaneKind::Thread;
        let others = self.lanes(own.process).filter(|other| *other != own && is_thread(other) && is_thread(&own));
        let slices = others.flat_map(|other| self.slices(other, during.clone()));
        let alike = slices.filter(|slice| self.item(slice) == item && self.step_of(slice) == stretch.step);
        let longest = largest(alike.map(|slice| Stretch { slice, is_guess: true, ..stretch }), Stretch::ns);
        longest.filter(|other| MOST * other.ns() > (span.end_ns - span.start_ns) as f64).unwrap_or(stretch)
    }

    /// What an op or a wait may have waited for with no link to say so, as in a join or at a lock.
    pub(super) fn ended_with(&self, stretch: &Stretch<'_>) -> Option<&str> {
        let Slice { lane, start_ns, end_ns, .. } = stretch.slice;
        let fits = |span: &&Span| {
            !matches!(span.role, Role::Wait | Role::Step)
                && (end_ns - (end_ns - start_ns) / 10..=end_ns).contains(&span.end_ns)
                && span.end_ns - span.start_ns.max(start_ns) > (end_ns - start_ns) / 2
                && match stretch.item.kind {
                    // An op waits only for work that began after it. A lock can have been taken before.
                    PartKind::Op => span.start_ns > start_ns && Some(span.name) != stretch.item.name,
                    kind => kind == PartKind::Wait,
                }
        };
        let others =
            self.lanes(lane.process).filter(|&other| other != lane && self.lane(lane).kind != LaneKind::Stream);
        let spans = others.flat_map(|other| &self.lane(other).spans).filter(fits);
        spans.min_by_key(|span| (span.end_ns - span.start_ns, span.name)).map(|span| self.name(span.name))
    }
}
