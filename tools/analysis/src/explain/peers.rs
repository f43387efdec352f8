//! What is slow in every step makes none of them stand out, so it is found by comparing *peers*: the ranks of a job,
//! the threads or streams of a process that run the same op, and the links between ranks.
//!
//! The ranks' time in no span is compared by itself. It can be waiting, which would make up for another rank's work.

use std::collections::{BTreeMap, BTreeSet};

use steptrace_decode::index::StepNumber;

use super::costs::{Cost, Costs};
use super::excess::{Excess, GAPS};
use super::graph::{LaneId, LaneKind, Role, Slice};
use super::limits::{HICCUP_NS, IN_A_ROW, SCHEDULER_NS};
use super::losses::{Judge, Loss, Sharing};
use super::model::{PartKind, Pattern};
use super::path::Stretch;
use super::patterns::{Cause, Strike};
use super::replay;
use super::series::{largest, median, quantile, sorted, spaced};
use super::waits::Item;

/// So many typical steps are compared, and so many peers say what an op should take.
const STEPS: usize = 48;
const PEERS: usize = 15;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Rank,
    Thread,
    Link,
    /// A rank's time in no span, of one kind.
    Gap,
}

struct Peer {
    lanes: Vec<LaneId>,
    /// A link's sender.
    from: Option<u32>,
    /// The one op by which a thread is compared, or the kind of gap.
    only: Option<Item>,
    /// The sum of its costs in each of the steps, if it has any.
    busy: Vec<Option<Cost>>,
}

impl Peer {
    fn has(&self, item: Item) -> bool {
        self.only.is_none_or(|only| only == item)
            && item.from == self.from
            && (self.from.is_some() || matches!(item.kind, PartKind::Op | PartKind::Input))
    }
}

/// A peer that is slower than the others.
struct Slower<'p> {
    peer: &'p Peer,
    /// Its ops that are, the largest first: by how much, their cost, and that of the others.
    items: Vec<(Item, f64, Cost, Cost)>,
}

impl<'a> Judge<'a, '_> {
    pub(super) fn always_slow(&self, known: &[Loss<'a>]) -> Vec<Loss<'a>> {
        let (inquiry, graph) = (self.inquiry, self.inquiry.graph);
        let places = spaced(&inquiry.usual_steps, STEPS);
        if inquiry.timing.steps.len() < 2 * IN_A_ROW || places.is_empty() {
            return Vec::new();
        }
        let steps: Vec<_> = places.iter().map(|&at| inquiry.timing.steps[at].number).collect();
        let (mut ranks, mut links, mut groups) = (Vec::new(), Vec::new(), Vec::new());
        let takes_part = |&process: &u32| steps.iter().any(|&step| !graph.openings_in(step, process).is_empty());
        let processes: Vec<_> = graph.process_numbers().filter(takes_part).collect();
        for &process in &processes {
            let lanes: Vec<_> = graph.lanes(process).collect();
            groups.extend(self.thread_groups(&lanes, &steps).into_iter().map(|peers| (Kind::Thread, peers)));
            if processes.len() > 1 {
                let costs = inquiry.costs_of(process, |item| item.kind != PartKind::Queue);
                links.extend(
                    costs
                        .items
                        .iter()
                        .filter(|item| item.from.is_some())
                        .map(|item| peer(&lanes, item.from, &costs, &steps)),
                );
                ranks.push(peer(&lanes, None, &costs, &steps));
            }
        }
        let mut found: Vec<Loss<'a>> = Vec::new();
        let gaps = |kind| processes.iter().filter_map(|&process| self.gap_peer(process, kind, &places)).collect();
        groups.extend(GAPS.into_iter().filter(|_| processes.len() > 1).map(|kind| (Kind::Gap, gaps(kind))));
        for (kind, peers) in [(Kind::Rank, ranks), (Kind::Link, links)].into_iter().chain(groups) {
            let mut by_op = BTreeMap::<_, Vec<_>>::new();
            for slower in self.slower(kind, &peers, &steps) {
                by_op.entry(slower.items[0].0.name).or_default().push(slower);
            }
            for loss in by_op.values().filter_map(|slower| self.steady_loss(kind, slower, &places)).collect::<Vec<_>>()
            {
                let is_same = |other: &Loss<'_>| {
                    other.lasts()
                        && other.processes.contains(&loss.culprit.blamed())
                        && (other.is_spread || Cause::of(&other.culprit) == Cause::of(&loss.culprit))
                };
                if !known.iter().chain(&found).any(is_same) {
                    found.push(loss);
                }
            }
        }
        found
    }

    /// The parts of a step's window in which the thread that opens it is in no span, before the step or within it.
    fn gaps(&self, lane: LaneId, kind: PartKind, at: usize) -> Vec<Slice<'a>> {
        let (graph, step) = (self.inquiry.graph, &self.inquiry.timing.steps[at]);
        let Some((_, opening)) = graph.openings_in(step.number, lane.process).iter().find(|own| own.0 == lane) else {
            return Vec::new();
        };
        let is_it = |slice: &Slice<'_>| match slice.span {
            Some(span) => kind == PartKind::Uncovered && span.role == Role::Step && span.step == opening.step,
            None => kind == PartKind::LateStart && slice.end_ns <= opening.start_ns,
        };
        let clipped = |slice: Slice<'a>| Slice { start_ns: slice.start_ns.max(step.window.start), ..slice };
        graph.slices(lane, step.window.clone()).filter(is_it).map(clipped).collect()
    }

    fn gap_peer(&self, process: u32, kind: PartKind, places: &[usize]) -> Option<Peer> {
        let (graph, steps) = (self.inquiry.graph, &self.inquiry.timing.steps);
        let &(lane, _) = places.iter().find_map(|&at| graph.openings_in(steps[at].number, process).first())?;
        let busy = |&at: &usize| {
            let hides_steps = kind == PartKind::LateStart && steps[at].unsampled > 0.0;
            (!hides_steps).then(|| Cost { ns: graph.own_ns(&self.gaps(lane, kind, at)), count: 0.0 })
        };
        Some(Peer {
            lanes: vec![lane],
            from: None,
            only: Some(Item::whole(kind)),
            busy: places.iter().map(busy).collect(),
        })
    }

    /// A process's threads and streams, grouped by the op that they spend most on. Threads of one name that follow
    /// one another are one worker.
    fn thread_groups(&self, lanes: &[LaneId], steps: &[StepNumber]) -> Vec<Vec<Peer>> {
        let graph = self.inquiry.graph;
        let is_worker = |&&id: &&LaneId| matches!(graph.lane(id).kind, LaneKind::Thread | LaneKind::Stream);
        let mut workers = BTreeMap::<_, Vec<(u64, Vec<LaneId>)>>::new();
        let mut lanes: Vec<_> = lanes
            .iter()
            .filter(is_worker)
            .filter_map(|&id| Some((graph.lane(id).spans.first()?.start_ns, id)))
            .collect();
        lanes.sort_unstable();
        for &(start_ns, id) in lanes.iter().filter(|_| lanes.len() > 1) {
            let (lane, end_ns) = (graph.lane(id), graph.lane(id).spans.last().map_or(0, |span| span.end_ns));
            let named = workers.entry(lane.name.clone()).or_default();
            match named.iter_mut().find(|worker| worker.0 <= start_ns) {
                Some(worker) => (worker.0, _) = (end_ns, worker.1.push(id)),
                None => named.push((end_ns, vec![id])),
            }
        }
        let mut groups = BTreeMap::<Item, Vec<Peer>>::new();
        for (_, lanes) in workers.into_values().flatten() {
            let mut costs = Costs::of(graph, &self.inquiry.baseline, &lanes, |item| item.kind == PartKind::Op);
            let usual_ns = |item: Item| costs.usual(item, self.inquiry.session).ns;
            if let Some(&item) = largest(&costs.items, |item| usual_ns(**item)).filter(|item| usual_ns(**item) > 0.0) {
                costs.rows.retain(|row| row.0 == item);
                groups.entry(item).or_default().push(Peer { only: Some(item), ..peer(&lanes, None, &costs, steps) });
            }
        }
        groups.into_values().collect()
    }

    /// The peers that are busier than the median one in three steps of four, and by more than a delay must be.
    fn slower<'p>(&self, kind: Kind, peers: &'p [Peer], steps: &[StepNumber]) -> Vec<Slower<'p>> {
        let inquiry = self.inquiry;
        let least_ns =
            inquiry.timing.least_ns().max(if matches!(kind, Kind::Link | Kind::Gap) { HICCUP_NS } else { 0.0 });
        let middle = |step: usize, of: fn(Cost) -> f64| median(peers.iter().filter_map(|peer| peer.busy[step]).map(of));
        let middles: Vec<_> = (0..steps.len())
            .map(|at| Cost { ns: middle(at, |cost| cost.ns), count: middle(at, |cost| cost.count) })
            .collect();
        let beyond = |peer: &Peer| {
            let both = || peer.busy.iter().zip(&middles).filter_map(|(own, middle)| Some(((*own)?, middle)));
            let extra = sorted(both().map(|(own, middle)| own.ns - middle.ns));
            // A thread that takes more of a pool's tasks is not slow, and neither is a link that carries more.
            let does_as_much =
                kind == Kind::Rank || median(both().map(|(own, middle)| own.count - middle.count)) <= 0.0;
            let is_steady = quantile(&extra, 0.25) > least_ns / 2.0 && 2 * extra.len() > steps.len().min(2 * IN_A_ROW);
            Some(quantile(&extra, 0.5)).filter(|&ns| ns > least_ns && is_steady && does_as_much)
        };
        let (slow, others): (Vec<_>, Vec<_>) =
            peers.iter().map(|peer| (peer, beyond(peer))).partition(|peer| peer.1.is_some());
        let usual_costs = |peer: &Peer| {
            if let Some(item) = peer.only.filter(|_| kind == Kind::Gap) {
                return [(item, Cost { ns: median(peer.busy.iter().flatten().map(|cost| cost.ns)), count: 0.0 })]
                    .into();
            }
            let costs = Costs::of(inquiry.graph, &inquiry.baseline, &peer.lanes, |item| peer.has(item));
            let usual = |&item: &Item| (Item { from: None, ..item }, costs.usual(item, inquiry.session));
            costs.items.iter().map(usual).collect::<BTreeMap<_, _>>()
        };
        let others: Vec<_> =
            spaced(&others, if slow.is_empty() { 0 } else { PEERS }).iter().map(|other| usual_costs(other.0)).collect();
        let describe = |(peer, beyond_ns): (&'p Peer, Option<f64>)| {
            let compare = |(item, cost): (Item, Cost)| {
                let theirs = || others.iter().map(|costs| costs.get(&item).copied().unwrap_or_default());
                let usual =
                    Cost { ns: median(theirs().map(|cost| cost.ns)), count: median(theirs().map(|cost| cost.count)) };
                (Item { from: peer.from, ..item }, cost.ns - usual.ns, cost, usual)
            };
            let mut items: Vec<_> = usual_costs(peer).into_iter().map(compare).filter(|item| item.1 > 0.0).collect();
            items.sort_by(|one, other| other.1.total_cmp(&one.1));
            // Stages can run ops of different names, so only what a peer has beyond the others in all is its excess.
            let scale = (beyond_ns? / items.iter().map(|item| item.1).sum::<f64>()).min(1.0);
            items.iter_mut().for_each(|item| item.1 *= scale);
            (!items.is_empty()).then_some(Slower { peer, items })
        };
        slow.into_iter().filter_map(describe).collect()
    }

    /// It is a loss if the steps would be shorter with these peers as fast as the others.
    fn steady_loss(&self, kind: Kind, slower: &[Slower<'_>], places: &[usize]) -> Option<Loss<'a>> {
        let (inquiry, graph, timing) = (self.inquiry, self.inquiry.graph, self.inquiry.timing);
        let worst = largest(slower, |slower| slower.items[0].1)?;
        let (item, ns, cost, usual) = worst.items[0];
        let mut cuts = Vec::new();
        for Slower { peer, items } in slower {
            let amounts: BTreeMap<_, _> = items.iter().map(|item| (item.0, (item.1, item.2.ns - item.1))).collect();
            let mut slices = BTreeMap::<_, Vec<Slice<'_>>>::new();
            for (slice, step) in peer.lanes.iter().flat_map(|&lane| graph.busy_slices(lane)) {
                let item = graph.item(&slice);
                amounts.contains_key(&item).then(|| slices.entry((item, step, slice.lane)).or_default().push(slice));
            }
            for &at in inquiry.examined.iter().filter(|_| kind == Kind::Gap) {
                slices.insert((item, timing.steps[at].number, peer.lanes[0]), self.gaps(peer.lanes[0], item.kind, at));
            }
            for ((item, ..), slices) in slices {
                // What is mostly excess varies with that, so it is cut down to its rest.
                let (ns, rest_ns) = amounts[&item];
                cuts.extend(replay::cuts(
                    graph,
                    &slices,
                    if ns > rest_ns { graph.own_ns(&slices) - rest_ns } else { ns },
                ));
            }
        }
        cuts.sort_by_key(|cut| cut.end_ns);
        let all_ns = worst.items.iter().map(|item| item.1).sum::<f64>();
        let gain = |at: usize| self.replay().gain_ns(&timing.steps[at], &cuts);
        let gains: Vec<_> = places.iter().map(|&at| (at, gain(at))).collect();
        let gain_ns = Some(median(gains.iter().map(|gain| gain.1))).filter(|&ns| ns > timing.least_ns())?;
        let example = gains.iter().find(|gain| gain.1 == gain_ns)?.0;

        let step = &timing.steps[example];
        let is_it = |part: &&Stretch<'_>| part.item == item && worst.peer.lanes.contains(&part.slice.lane);
        let on_path = largest(inquiry.path(step).iter().filter(is_it), |part| part.ns()).copied();
        // Off the path, time in no span is waiting.
        let lanes = worst.peer.lanes.iter().filter(|_| kind != Kind::Gap);
        let slices = lanes.flat_map(|&lane| graph.slices(lane, step.window.clone()));
        let guess = |slice| Stretch { slice, item, step: Some(step.number), is_inferred: true, is_guess: true };
        let longest =
            on_path.or_else(|| largest(slices.filter(|slice| graph.item(slice) == item).map(guess), Stretch::ns))?;
        // A link's time includes waking its receiver, and a scheduler can have habits.
        let was_held = || {
            inquiry.off_cpu_ns(longest.slice.lane, step.window.clone()).is_some_and(|off_ns| off_ns as f64 > ns / 2.0)
        };
        if matches!(kind, Kind::Link | Kind::Gap) && ns <= SCHEDULER_NS && was_held() {
            return None;
        }
        let blamed = |slower: &Slower<'_>| slower.peer.from.unwrap_or(slower.peer.lanes[0].process);
        let processes: Vec<_> = slower.iter().map(blamed).collect::<BTreeSet<_>>().into_iter().collect();
        let strike = |at: usize| match inquiry.examined.binary_search(&at) {
            Ok(_) => Strike { at, ns: gain(at) },
            Err(_) => Strike { at, ns: gain_ns },
        };
        let strikes: Vec<_> = (0..timing.steps.len()).map(strike).collect();
        Some(Loss {
            pattern: Pattern::Always,
            lost_ns: strikes.iter().map(|strike| self.share_of_run(strike.at, None, strike.ns)).sum(),
            culprit: Excess { longest, ns, cost, usual, waited_in: None, unseen: None },
            first_in: None,
            is_clear: true,
            sharing: (processes.len() > 1).then_some(Sharing::AtOnce),
            threads: if kind == Kind::Thread { slower.len() } else { 1 },
            is_spread: ns < all_ns / 2.0,
            strikes,
            example,
            processes,
        })
    }
}

fn peer(lanes: &[LaneId], from: Option<u32>, costs: &Costs, steps: &[StepNumber]) -> Peer {
    let mut peer = Peer { lanes: lanes.to_vec(), from, only: None, busy: Vec::new() };
    let mut busy = vec![None; steps.len()];
    for (_, step, cost) in costs.rows.iter().filter(|row| peer.has(row.0)) {
        if let Ok(at) = steps.binary_search(step) {
            let sum: Cost = busy[at].unwrap_or_default();
            busy[at] = Some(Cost { ns: sum.ns + cost.ns, count: sum.count + cost.count });
        }
    }
    peer.busy = busy;
    peer
}
