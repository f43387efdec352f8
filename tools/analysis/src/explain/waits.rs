//! What each slice waited for. The critical path, the costs and the replay all ask here, so they agree.
//!
//! A slice is *released* by the last thing that it waited for. Only the time after that is its own.

use steptrace_decode::Run;
use steptrace_decode::index::{CallId, StepNumber};

use super::graph::{Graph, LaneId, LaneKind, Link, Moment, Role, Slice, Span};
use super::model::PartKind;

/// The spans that are searched for what held a thread, or for the message that woke it.
const NEARBY: usize = 64;

/// What a slice's own time is spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Item {
    pub(super) kind: PartKind,
    /// None for what is compared as a whole: a link, a queue, or time in no span.
    pub(super) name: Option<u32>,
    /// A transfer's sender.
    pub(super) from: Option<u32>,
}

impl Item {
    pub(super) const fn whole(kind: PartKind) -> Self {
        Self { kind, name: None, from: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Release {
    pub(super) by: Moment,
    /// No link says so.
    pub(super) is_inferred: bool,
}

impl Graph {
    pub(super) fn other_side(&self, lane: LaneId, span: &Span) -> Option<Moment> {
        self.process(lane).links(span).iter().find_map(|link| {
            let &Link::OtherSide { process, thread, ns } = link else { return None };
            let index = *self.processes.get(process as usize)?.threads.get(&thread)?;
            Some(Moment { ns, lane: LaneId { process, index }, step: span.step })
        })
    }

    pub(super) fn call(&self, lane: LaneId, span: &Span) -> Option<CallId> {
        self.process(lane).links(span).iter().find_map(|link| if let Link::Calls(id) = link { Some(*id) } else { None })
    }

    /// The arrivals at a collective before this part of it ended, in order.
    pub(super) fn arrivals_for(&self, lane: LaneId, span: &Span) -> &[Moment] {
        let all = self.call(lane, span).and_then(|call| self.arrivals.get(&call)).map_or(&[][..], Vec::as_slice);
        // On another host's clock, the arrival that ended it can seem to come just after that.
        let end_ns = span.end_ns.saturating_add(self.clock_error_ns.min((span.end_ns - span.start_ns) / 10));
        &all[..all.partition_point(|arrival| arrival.ns <= end_ns)]
    }

    /// The starts of the flows that a span follows, its launch, and the ends of other work that it waited for.
    pub(super) fn followed(&self, lane: LaneId, span: &Span) -> impl Iterator<Item = Moment> {
        let (process, step) = (self.process(lane), span.step);
        process.links(span).iter().filter_map(move |link| match *link {
            Link::Follows(cause) => process.causes.get(&cause).copied(),
            Link::After { lane: index, ns, .. } => Some(Moment { ns, lane: LaneId { index, ..lane }, step }),
            _ => None,
        })
    }

    /// The release of a span by one of the things that it follows.
    pub(super) fn released_by(&self, lane: LaneId, span: &Span, by: Moment) -> Release {
        let is_guess = |link: &Link| matches!(*link, Link::After { lane: index, is_inferred: true, .. } if by.lane == LaneId { index, ..lane });
        Release { by, is_inferred: self.process(lane).links(span).iter().any(is_guess) }
    }

    /// Whether the recording has each member's part in a collective.
    pub(super) fn has_all_members(&self, run: &Run, lane: LaneId, span: &Span) -> bool {
        self.call(lane, span).is_some_and(|call| {
            let (group, arrivals) = (run.links().group(call.group), self.arrivals.get(&call).map_or(0, Vec::len));
            arrivals as u64 >= group.size.unwrap_or(0).max(group.members.len() as u64)
        })
    }

    /// Since when a span could have run, and what made it ready if that is known.
    pub(super) fn ready(&self, lane: LaneId, span: &Span) -> Option<(u64, Option<Moment>)> {
        let links = self.process(lane).links(span);
        let given = links.iter().find_map(|link| if let Link::ReadyAt(ns) = link { Some(*ns) } else { None });
        let cause = self.followed(lane, span).filter(|cause| cause.ns <= span.start_ns).max();
        let ready_ns = given.or(cause.map(|cause| cause.ns)).filter(|_| span.role != Role::Wait)?;
        Some((ready_ns.min(span.start_ns), cause))
    }

    /// The last thing that a link says the slice needed. It can be from before the slice.
    pub(super) fn linked(&self, slice: &Slice<'_>) -> Option<Moment> {
        let (lane, span) = (slice.lane, slice.span?);
        let is_last = slice.end_ns >= span.end_ns;
        match span.role {
            Role::Transfer | Role::Send => self.other_side(lane, span).filter(|other| other.ns <= span.end_ns),
            Role::Collective if span.has_transfers => None,
            Role::Collective => self.arrivals_for(lane, span).last().copied(),
            // Input is the cause, whatever made it.
            Role::Input | Role::Step => None,
            // A flow that starts somewhere in a span is dated at that span's end, which can be after the wait's.
            Role::Wait => self.followed(lane, span).filter(|cause| is_last || cause.ns <= slice.end_ns).max(),
            _ => self.followed(lane, span).filter(|cause| cause.ns <= slice.end_ns).max(),
        }
    }

    pub(super) fn item(&self, slice: &Slice<'_>) -> Item {
        let Some(span) = slice.span else { return Item::whole(PartKind::Uncovered) };
        let kind = match span.role {
            Role::Work | Role::Inner | Role::Launch | Role::Copy | Role::Communication => PartKind::Op,
            Role::Input => PartKind::Input,
            Role::Wait if self.linked(slice).is_some() => PartKind::Wake,
            Role::Wait => PartKind::Wait,
            Role::Transfer | Role::Send => PartKind::Transfer,
            Role::Collective => PartKind::Collective,
            Role::Step => return Item::whole(PartKind::Uncovered),
        };
        let from = (span.role == Role::Transfer).then(|| self.other_side(slice.lane, span)).flatten();
        Item { kind, name: from.is_none().then_some(span.name), from: from.map(|send| send.lane.process) }
    }

    /// From when the slice's time is its own.
    pub(super) fn own_since(&self, slice: &Slice<'_>) -> u64 {
        let linked = self.linked(slice).map(|cause| cause.ns);
        let released_ns = linked.or_else(|| self.release(slice).map(|release| release.by.ns));
        released_ns.unwrap_or(0).clamp(slice.start_ns, slice.end_ns)
    }

    pub(super) fn own_ns(&self, slices: &[Slice<'_>]) -> f64 {
        slices.iter().map(|slice| (slice.end_ns - self.own_since(slice)) as f64).sum()
    }

    /// What released a slice that has a span, if it waited at all.
    pub(super) fn release(&self, slice: &Slice<'_>) -> Option<Release> {
        let span = slice.span?;
        if let Some(cause) = self.linked(slice) {
            let is_within = cause.ns > slice.start_ns && (cause.ns <= slice.end_ns || slice.end_ns >= span.end_ns);
            let by = Moment { ns: cause.ns.min(slice.end_ns), ..cause };
            return (is_within && cause.lane != slice.lane).then(|| self.released_by(slice.lane, span, by));
        }
        let by = self.last_to_end(slice, span.step).max(self.message_after(slice))?;
        Some(Release { by, is_inferred: true })
    }

    /// The send of a message that the thread took as soon as it woke, as an event loop does.
    fn message_after(&self, slice: &Slice<'_>) -> Option<Moment> {
        slice.span.filter(|span| span.role == Role::Wait)?;
        let spans = &self.lane(slice.lane).spans;
        let next = spans[spans.partition_point(|span| span.start_ns < slice.end_ns)..].iter().take(NEARBY);
        let receives = next.take_while(|span| !matches!(span.role, Role::Wait | Role::Step));
        let soon_ns = slice.end_ns.saturating_add((slice.end_ns - slice.start_ns) / 10);
        let receives = receives.filter(|span| span.role == Role::Transfer && span.start_ns <= soon_ns);
        let sends = receives.filter_map(|span| self.other_side(slice.lane, span));
        sends.filter(|send| send.ns > slice.start_ns && send.ns <= slice.end_ns).max()
    }

    /// What a slice without links may have waited for: the ends of its step's spans on the process's other lanes,
    /// the latest first, and for a wait also those of any device work.
    fn candidates(&self, slice: &Slice<'_>, step: Option<StepNumber>) -> [impl Iterator<Item = Moment>; 2] {
        let (process, own) = (self.process(slice.lane), slice.lane);
        let (role, kind) = (slice.span.map(|span| span.role), self.lane(own).kind);
        let since_ns = match (role, kind) {
            _ if process.lanes.len() == 1 => None,
            (Some(Role::Send | Role::Transfer | Role::Collective | Role::Input), _) | (_, LaneKind::Stream) => None,
            // A task runs its plain spans on threads.
            (Some(Role::Wait), _) | (_, LaneKind::Task(_)) => Some(slice.start_ns),
            // What ended early in a gap is not what the thread waited for.
            (None | Some(Role::Step), _) => Some(slice.start_ns.midpoint(slice.end_ns)),
            _ => None,
        };
        let of = |key: Option<StepNumber>, applies: bool| {
            let ends = since_ns.filter(|_| applies).map_or(&[][..], |ns| process.ends(key, ns..slice.end_ns));
            let others = ends.iter().rev().filter(move |end| end.2 != own.index);
            others.map(move |&(step, ns, index)| Moment { ns, lane: LaneId { index, ..own }, step })
        };
        [of(step, step.is_some()), of(None, role == Some(Role::Wait))]
    }

    pub(super) fn last_to_end(&self, slice: &Slice<'_>, step: Option<StepNumber>) -> Option<Moment> {
        self.candidates(slice, step).into_iter().filter_map(|mut ends| ends.next()).max()
    }

    /// The last end on each lane that the slice may have waited for.
    pub(super) fn all_to_end(&self, slice: &Slice<'_>, step: Option<StepNumber>) -> Vec<Moment> {
        let mut ends: Vec<_> = self.candidates(slice, step).into_iter().flatten().collect();
        ends.extend(self.message_after(slice));
        ends.sort_by_key(|end| (end.lane, std::cmp::Reverse(end.ns)));
        ends.dedup_by_key(|end| end.lane);
        ends
    }

    /// The lane that handed work to this one, if `gap` is where this one was idle before its first span of `step`.
    pub(super) fn handed_by(&self, gap: &Slice<'_>, step: Option<StepNumber>) -> Option<LaneId> {
        let lane = self.lane(gap.lane);
        if let LaneKind::Task(index) | LaneKind::Beside(index) = lane.kind {
            return Some(LaneId { index, ..gap.lane });
        }
        let is_first = self.before(gap.lane, gap.start_ns).span.is_none_or(|earlier| earlier.step != step);
        let openings = self.openings_in(step.filter(|_| !lane.opens_steps())?, gap.lane.process);
        let &(home, _) = openings.iter().find(|(_, opening)| opening.start_ns < gap.end_ns)?;
        // A task hands each of its polls to a thread.
        (is_first || matches!(self.lane(home).kind, LaneKind::Task(_))).then_some(home)
    }

    /// Until when the lane's earlier work kept a span waiting, if the path leads through that work. It does not lead
    /// through a crowd of other short tasks, since none of them is the cause.
    pub(super) fn held_until(&self, id: LaneId, span: &Span, ready_ns: u64) -> Option<u64> {
        let lane = self.lane(id);
        let earlier = |span: &Span| lane.spans.get(span.previous as usize).filter(|earlier| earlier.end_ns > ready_ns);
        let last = earlier(span)?;
        let holds_most = |other: &Span| other.end_ns - other.start_ns.max(ready_ns) > (span.start_ns - ready_ns) / 2;
        let is_in_order = lane.kind != LaneKind::Thread || lane.opens_steps();
        let is_sibling = (last.name, last.step) == (span.name, span.step);
        let mut holders = std::iter::successors(Some(last), |other| earlier(other)).take(NEARBY);
        (is_in_order || is_sibling || holders.any(holds_most)).then_some(last.end_ns)
    }
}
