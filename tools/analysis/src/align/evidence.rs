//! What transfers and collectives say about the order of events on different hosts.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use steptrace_decode::{Event, EventKind, Point, Process, Run, Selection, Sink, Span, Status};

use crate::join_keys::{ANY_SESSION, group_key, hash, session_key, transfer_key, waits_for_all};
use crate::repeats::{Occurrences, Repeats};

/// More sides than this are joined in several decodings, since every arrow must point forwards.
const MOST_SIDES: usize = 9 << 20;
/// Past this many parts in one decoding thread, collectives are sampled.
const MOST_PARTS: usize = 1 << 19;

/// At `at_ns` on the first host's clock, the second host's needs at least `least_ns` more correction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bound {
    pub(super) at_ns: u64,
    pub(super) least_ns: i64,
}

/// For each ordered pair of hosts, the bounds that a straight line can touch, in order of time.
pub(super) type Evidence = BTreeMap<(usize, usize), Vec<Bound>>;

/// Keeps the upper convex hull.
fn reduce(bounds: &mut Vec<Bound>) {
    bounds.sort_unstable();
    let mut hull: Vec<Bound> = Vec::new();
    for &next in bounds.iter() {
        while let [.., before, middle] = hull[..] {
            let from_before = |to: Bound| {
                ((to.at_ns - before.at_ns) as f64, (i128::from(to.least_ns) - i128::from(before.least_ns)) as f64)
            };
            let ((run, rise), (next_run, next_rise)) = (from_before(middle), from_before(next));
            if rise * next_run > next_rise * run {
                break;
            }
            hull.pop();
        }
        hull.push(next);
    }
    *bounds = hull;
}

#[derive(Default)]
struct Pairs(FxHashMap<(usize, usize), Vec<Bound>>);

impl Pairs {
    /// Notes that one moment, as a host and a time, came before another.
    fn precedes(&mut self, earlier: (u32, u64), later: (u32, u64)) {
        if earlier.0 != later.0 {
            let bounds = self.0.entry((earlier.0 as usize, later.0 as usize)).or_default();
            if bounds.len() == bounds.capacity() && bounds.len() >= 64 {
                reduce(bounds);
                bounds.reserve(bounds.len().max(48));
            }
            bounds.push(Bound { at_ns: earlier.1, least_ns: earlier.1.wrapping_sub(later.1) as i64 });
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Side {
    key: u64,
    session: u32,
    is_receive: bool,
    host: u32,
    /// 0 if a receive did not succeed, or if its partner would be a guess.
    at_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    key: u64,
    host: u32,
    process: u32,
    size: u64,
    start_ns: u64,
    end_ns: u64,
}

/// Spreads a key's bits, so that any of them can choose a sample.
fn mixed(key: u64) -> u64 {
    (key ^ key >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

struct Gatherer<'a> {
    hosts: &'a [u32],
    /// Which share of the transfers this decoding takes, and of how many.
    share: (u64, u64),
    room: &'a AtomicUsize,
    /// Gathered while it is not known which steps repeat.
    steps: Option<Occurrences>,
    repeats: &'a Repeats,
    sides: Vec<Side>,
    sides_seen: usize,
    parts: Vec<Part>,
    /// Collectives are kept if their mixed keys start with this many zeros.
    zeros: u32,
    waits_for_all: FxHashMap<u64, bool>,
}

impl Gatherer<'_> {
    fn see_step(&mut self, event: &Event<'_>) {
        self.steps.iter_mut().for_each(|steps| steps.see(event));
    }

    fn add_side(&mut self, event: &Event<'_>, at_ns: u64) {
        const CLAIM: usize = 4096;
        self.see_step(event);
        let Some(key) = event.transfer().map(|transfer| transfer_key(event, &transfer)) else { return };
        if (mixed(key) >> 32) % self.share.1 != self.share.0 {
            return;
        }
        self.sides_seen += 1;
        if self.share.1 == 1
            && self.sides.len().is_multiple_of(CLAIM)
            && self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(CLAIM)).is_err()
        {
            return;
        }
        let (is_receive, host) = (event.kind() == EventKind::Transfer, self.hosts[event.process().index()]);
        let (process, session) = (event.process().index() as u32, session_key(event));
        let is_sure = event.step_id().is_none_or(|id| !self.repeats.contains(process, id, session));
        self.sides.push(Side { key, session, is_receive, host, at_ns: if is_sure { at_ns } else { 0 } });
    }

    fn add_part(&mut self, span: &Span<'_>) {
        let Some(collective) = span.collective().filter(|_| self.share.0 == 0 && has_succeeded(span)) else { return };
        let name = hash(span.name());
        let step = span.step().map(|step| (step.id, step.session));
        let key = hash((group_key(span, &collective), collective.seq, name, step));
        if mixed(key).leading_zeros() < self.zeros
            || !*self.waits_for_all.entry(name).or_insert_with(|| waits_for_all(span.name()))
        {
            return;
        }
        let (process, size) = (span.process().index(), collective.size.unwrap_or(u64::MAX));
        let (start_ns, end_ns) = (span.start_ns(), span.end_ns());
        self.parts.push(Part { key, host: self.hosts[process], process: process as u32, size, start_ns, end_ns });
        if self.parts.len() >= MOST_PARTS {
            self.zeros += 1;
            self.parts.retain(|part| mixed(part.key).leading_zeros() >= self.zeros);
        }
    }
}

fn has_succeeded(span: &Span<'_>) -> bool {
    span.status() == Status::Complete && !span.is_invalid() && span.failure().is_none() && !span.is_cancelled()
}

impl Sink for Gatherer<'_> {
    #[inline]
    fn span(&mut self, span: &Span<'_>) {
        match span.kind() {
            EventKind::Transfer => self.add_side(span, if has_succeeded(span) { span.end_ns() } else { 0 }),
            EventKind::Collective => self.add_part(span),
            EventKind::Step => self.see_step(span),
            _ => {}
        }
    }

    #[inline]
    fn point(&mut self, point: &Point<'_>) {
        if point.kind() == EventKind::Sent {
            self.add_side(point, point.time_ns());
        }
    }
}

fn join_sides(mut sides: Vec<Side>, pairs: &mut Pairs) {
    sides.sort_unstable();
    for same_key in sides.chunk_by(|one, other| one.key == other.key) {
        let ignores_session = same_key.iter().any(|side| side.session == ANY_SESSION);
        for same_session in same_key.chunk_by(|one, other| ignores_session || one.session == other.session) {
            if let [one, other] = same_session
                && one.is_receive != other.is_receive
                && one.at_ns.min(other.at_ns) > 0
            {
                let (send, receive) = if one.is_receive { (other, one) } else { (one, other) };
                pairs.precedes((send.host, send.at_ns), (receive.host, receive.at_ns));
            }
        }
    }
}

/// Each host is compared with the collective's first, which keeps the number of pairs small.
fn join_parts(mut parts: Vec<Part>, pairs: &mut Pairs) {
    parts.sort_unstable();
    for call in parts.chunk_by(|one, other| one.key == other.key) {
        if call.len() as u64 > call[0].size || call.windows(2).any(|pair| pair[0].process == pair[1].process) {
            continue;
        }
        let narrowest = |parts: &[Part]| {
            let narrow =
                |(start_ns, end_ns): (u64, u64), part: &Part| (start_ns.max(part.start_ns), end_ns.min(part.end_ns));
            (parts[0].host, parts.iter().fold((0, u64::MAX), narrow))
        };
        let mut hosts = call.chunk_by(|one, other| one.host == other.host).map(narrowest);
        let Some((first, (first_start_ns, first_end_ns))) = hosts.next() else { continue };
        for (host, (start_ns, end_ns)) in hosts {
            pairs.precedes((first, first_start_ns), (host, end_ns));
            pairs.precedes((host, start_ns), (first, first_end_ns));
        }
    }
}

/// `hosts` has the host of each process.
pub(super) fn gather(run: &Run, hosts: &[u32]) -> Evidence {
    gather_within(run, hosts, MOST_SIDES)
}

fn gather_within(run: &Run, hosts: &[u32], most_sides: usize) -> Evidence {
    let (mut pairs, mut share, room) = (Pairs::default(), (0, 1), AtomicUsize::new(most_sides));
    // With nothing lost, a key that is unique on both sides is right however the steps repeat.
    let may_guess = |process: &Process| process.lost_events_during(0, u64::MAX);
    let has_sends = run.processes().iter().any(|process| process.may_have(EventKind::Sent));
    let (mut repeats, mut seeks_repeats) = (Repeats::default(), has_sends && run.processes().iter().any(may_guess));
    while share.0 < share.1 {
        let new = || Gatherer {
            hosts,
            share,
            room: &room,
            steps: seeks_repeats.then(Occurrences::default),
            repeats: &repeats,
            sides: Vec::new(),
            sides_seen: 0,
            parts: Vec::new(),
            zeros: 0,
            waits_for_all: FxHashMap::default(),
        };
        let mut gatherers = steptrace_decode::Context::default().decode_parallel(run, &Selection::default(), new).0;
        seeks_repeats = false;
        let found = Repeats::among(gatherers.iter_mut().filter_map(|gatherer| gatherer.steps.take()));
        if !found.is_empty() {
            repeats = found;
            room.store(most_sides, Relaxed);
            continue;
        }
        if gatherers.iter().any(|gatherer| gatherer.sides_seen > gatherer.sides.len()) {
            let seen: usize = gatherers.iter().map(|gatherer| gatherer.sides_seen).sum();
            share = (0, seen.div_ceil(most_sides).max(2) as u64);
            continue;
        }
        let (mut sides, mut parts) = (Vec::new(), Vec::new());
        for gatherer in gatherers {
            sides.extend(gatherer.sides);
            parts.extend(gatherer.parts);
        }
        join_sides(sides, &mut pairs);
        join_parts(parts, &mut pairs);
        share.0 += 1;
    }
    pairs.0.values_mut().for_each(reduce);
    pairs.0.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use steptrace_testkit::synthetic::{EventKind, Process, Site, key};

    use super::*;

    #[test]
    fn joining_in_several_decodings_gives_the_same_bounds() {
        let dir = tempfile::tempdir().unwrap();
        for (rank, host) in [(0, "a"), (1, "b")] {
            Process::new().run("job").rank(rank).host(host).write(dir.path(), |recording| {
                let mut thread = recording.thread("main");
                for id in 1..10_000 {
                    let (at_ns, join) =
                        (id * 1000, [(key::FROM, "a".into()), (key::TO, "b".into()), (key::ID, id.into())]);
                    match rank {
                        0 => thread.point(Site::new(EventKind::Sent, "x"), at_ns, &join),
                        _ => thread.span(Site::transfer("x"), at_ns..at_ns + 100 + id * id % 797, &join),
                    }
                }
            });
        }
        let run = steptrace_decode::Catalog::open([dir.path()]).unwrap().load_newest();
        let at_once = gather(&run, &[0, 1]);
        assert!(at_once[&(0, 1)].len() > 2);
        assert_eq!(gather_within(&run, &[0, 1], 5000), at_once);
    }
}
