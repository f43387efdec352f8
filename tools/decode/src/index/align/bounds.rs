//! What transfers and collectives say about the order of events on different hosts.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::batch::Batch;
use crate::index::hash;
use crate::index::links::{CallSite, Links, has_succeeded, may_be_call, waits_for_all};

/// Past this many spans of collectives, they are sampled.
const MOST_SAMPLED: usize = 1 << 19;

/// At `at_ns` on the first host's clock, the second host's needs at least `least_ns` more correction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bound {
    pub(super) at_ns: u64,
    pub(super) least_ns: i64,
}

/// For each ordered pair of hosts, the bounds that a straight line can touch, in order of time.
pub(super) type Bounds = BTreeMap<(usize, usize), Vec<Bound>>;

#[derive(Default)]
pub(super) struct Evidence {
    pub(super) bounds: Bounds,
    /// For pairs of hosts, the correction with which their median collective ends on both at once.
    pub(super) hints: BTreeMap<(usize, usize), Bound>,
}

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

/// One member's span in a collective.
#[derive(Clone, Copy)]
struct Sampled {
    /// A hash of what all members agree on. Its leading zeros decide whether it stays.
    key: u64,
    caller: CallSite,
    end_ns: u64,
}

/// Some of the collectives that nobody leaves before all have come. Which ones depends only on the run.
#[derive(Default)]
pub(in crate::index) struct CallSample {
    spans: Vec<Sampled>,
    least_zeros: u32,
    /// By the hash of a name.
    waits_for_all: FxHashMap<u64, bool>,
}

impl CallSample {
    pub(in crate::index) fn see(&mut self, batch: &Batch<'_>) {
        let collectives = (0..batch.len()).filter(|&at| may_be_call(batch.kinds()[at]));
        for span in collectives.filter_map(|at| batch.span(at)).filter(has_succeeded) {
            // One kernel can serve several collectives, and its op type then says which this is.
            let collective = span.op_type().unwrap_or(span.name());
            let (Some(caller), name) = (CallSite::of(&span), hash(collective)) else { continue };
            let key = hash((caller.group, caller.seq, name, span.step().map(|step| (step.id, step.session))));
            if key.leading_zeros() >= self.least_zeros
                && *self.waits_for_all.entry(name).or_insert_with(|| waits_for_all(collective))
            {
                self.spans.push(Sampled { key, caller, end_ns: span.end_ns() });
            }
        }
        self.thin();
    }

    fn thin(&mut self) {
        while self.spans.len() > MOST_SAMPLED {
            self.least_zeros += 1;
            self.spans.retain(|span| span.key.leading_zeros() >= self.least_zeros);
        }
    }

    pub(in crate::index) fn merge(mut self, other: Self) -> Self {
        self.least_zeros = self.least_zeros.max(other.least_zeros);
        self.spans.extend(other.spans);
        self.spans.retain(|span| span.key.leading_zeros() >= self.least_zeros);
        self.thin();
        self
    }
}

/// `hosts` has the host of each process.
pub(super) fn find(links: &Links, sample: CallSample, hosts: &[u32]) -> Evidence {
    let (mut pairs, mut ends) = (Pairs::default(), BTreeMap::<_, Vec<_>>::new());
    for link in links.transfers().filter(|link| link.receive.has_succeeded && !link.rests_on_times) {
        let (send, receive) = (link.send, link.receive);
        pairs.precedes((hosts[send.process], send.start_ns), (hosts[receive.process], receive.end_ns));
    }
    let joined = sample.spans.into_iter().filter_map(|Sampled { key, caller, end_ns }| {
        Some(((links.call_at(&caller)?.id, key), hosts[caller.process], caller.start_ns, end_ns))
    });
    let mut spans: Vec<_> = joined.collect();
    spans.sort_unstable();
    for call in spans.chunk_by(|one, other| one.0 == other.0) {
        let narrowest = |spans: &[(_, u32, u64, u64)]| {
            let times = spans.iter().map(|&(_, _, start_ns, end_ns)| (start_ns, end_ns));
            (spans[0].1, times.fold((0, u64::MAX), |all, one| (all.0.max(one.0), all.1.min(one.1))))
        };
        // Each host is compared with the collective's first, which keeps the number of pairs small.
        let mut hosts = call.chunk_by(|one, other| one.1 == other.1).map(narrowest);
        let Some((first, (first_start_ns, first_end_ns))) = hosts.next() else { continue };
        for (host, (start_ns, end_ns)) in hosts {
            pairs.precedes((first, first_start_ns), (host, end_ns));
            pairs.precedes((host, start_ns), (first, first_end_ns));
            let at_once = Bound { at_ns: first_end_ns, least_ns: first_end_ns.wrapping_sub(end_ns) as i64 };
            ends.entry((first as usize, host as usize)).or_default().push(at_once);
        }
    }
    pairs.0.values_mut().for_each(reduce);
    let median = |mut all: Vec<Bound>| {
        let middle = all.len() / 2;
        *all.select_nth_unstable_by_key(middle, |one| (one.least_ns, one.at_ns)).1
    };
    let hints = ends.into_iter().map(|(hosts, all)| (hosts, median(all))).collect();
    Evidence { bounds: pairs.0.into_iter().collect(), hints }
}
