//! From suspects to findings: who is to blame for each, and what the run lost to it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;
use steptrace_decode::index::StepNumber;

use super::costs::Costs;
use super::excess::{Excess, Inquiry, overlap_ns};
use super::graph::{LaneId, Role, Slice, Span};
use super::limits::{ALIKE, HICCUP_NS, IN_A_ROW, LEAST_SHARE, MOST, SCHEDULER_NS};
use super::model::{PartKind, Pattern};
use super::patterns::{Cause, RunModel, Strike, Suspect};
use super::replay::{self, Cut, Replay};
use super::series::{largest, median, quantile, sorted};
use super::timing::Timed;
use super::waits::Item;

/// A cause that cost the run time.
pub(super) struct Loss<'a> {
    pub(super) pattern: Pattern,
    pub(super) strikes: Vec<Strike>,
    /// The step that it delayed most, or the chosen one, and the cause in it.
    pub(super) example: usize,
    pub(super) culprit: Excess<'a>,
    /// The step that the cause was in when it first struck.
    pub(super) first_in: Option<StepNumber>,
    pub(super) processes: Vec<u32>,
    /// How the processes share it, if none has most of it.
    pub(super) sharing: Option<Sharing>,
    pub(super) threads: usize,
    /// Other ops are slower too, and `culprit` is only the largest.
    pub(super) is_spread: bool,
    /// It is far enough beyond the run's noise that chance cannot have made it.
    pub(super) is_clear: bool,
    pub(super) lost_ns: f64,
}

impl Loss<'_> {
    pub(super) fn lasts(&self) -> bool {
        matches!(self.pattern, Pattern::Since | Pattern::Drift | Pattern::Always)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    AtOnce,
    InTurn,
}

pub(super) struct Judge<'a, 'b> {
    pub(super) inquiry: &'b Inquiry<'a>,
    pub(super) model: &'b RunModel<'a>,
    replay: OnceCell<Replay<'a>>,
    /// At each time when the number of open steps changes, that number and a step's share of the time so far.
    crowd: OnceCell<Vec<(u64, f64, f64)>>,
}

/// How much to take out of each item of a process in each step.
type Amounts = BTreeMap<(u32, Item, StepNumber), f64>;

impl<'a, 'b> Judge<'a, 'b> {
    pub(super) fn new(inquiry: &'b Inquiry<'a>, model: &'b RunModel<'a>) -> Self {
        Self { inquiry, model, replay: OnceCell::new(), crowd: OnceCell::new() }
    }

    pub(super) fn replay(&self) -> &Replay<'a> {
        let least_ns = (LEAST_SHARE * self.inquiry.timing.least_ns()) as u64;
        self.replay.get_or_init(|| Replay::new(self.inquiry.graph, least_ns))
    }

    /// The losses in the order of findings. `chosen` is the example of any that delayed it.
    pub(super) fn losses(&self, chosen: Option<usize>) -> Vec<Loss<'a>> {
        let mut suspects: Vec<_> = self.model.suspects.iter().collect();
        let size = |suspect: &Suspect| suspect.strikes.iter().map(|strike| strike.ns).sum::<f64>();
        suspects.sort_by(|one, other| size(other).total_cmp(&size(one)));
        let mut groups: Vec<Vec<&Suspect>> = Vec::new();
        for suspect in suspects {
            match groups.iter_mut().find(|group| self.is_part_of(suspect, group[0])) {
                Some(group) => group.push(suspect),
                None => groups.push(vec![suspect]),
            }
        }
        let mut losses: Vec<_> = groups.iter().filter_map(|group| self.loss(group, chosen)).collect();
        // What strikes unseen as a known cause recurs is taken to be that cause.
        let recurring = losses
            .iter()
            .filter(|loss| loss.culprit.unseen.is_none() && matches!(loss.pattern, Pattern::Periodic | Pattern::Since));
        let sizes: Vec<_> = recurring.flat_map(|loss| &loss.strikes).map(|strike| strike.ns).collect();
        let lasting = losses.iter().filter(|loss| loss.culprit.unseen.is_none() && loss.lasts());
        let slowed: BTreeSet<_> = lasting.flat_map(|loss| &loss.strikes).map(|strike| strike.at).collect();
        losses.retain(|loss| {
            let within = loss.strikes.iter().filter(|strike| slowed.contains(&strike.at)).count();
            let lasts_with_known = loss.lasts() && within as f64 >= MOST * loss.strikes.len() as f64;
            let size = median(loss.strikes.iter().map(|strike| strike.ns));
            let is_like =
                |&known: &f64| loss.pattern == Pattern::Periodic || (size - known).abs() < self.model.noise_ns / 2.0;
            loss.culprit.unseen.is_none() || !(lasts_with_known || sizes.iter().any(is_like))
        });
        let always = self.always_slow(&losses);
        losses.extend(always);
        // Over a short run, a busy scheduler can look like a change of level.
        let is_change = |loss: &Loss<'_>| matches!(loss.pattern, Pattern::Since | Pattern::Drift);
        losses.retain(|loss| loss.lost_ns > if is_change(loss) { SCHEDULER_NS } else { HICCUP_NS });
        // An op that has grown varies more, and moves the path about.
        let grown: Vec<_> = losses.iter().filter(|loss| loss.lasts()).map(|loss| loss.culprit.item()).collect();
        let is_any_spread = losses.iter().any(|loss| loss.lasts() && loss.is_spread);
        for loss in &mut losses {
            let window = self.inquiry.timing.steps[loss.example].window.clone();
            loss.culprit.longest = self.inquiry.graph.slowest_of_pool(loss.culprit.longest, window);
            loss.is_clear &= loss.lasts() || !grown.contains(&loss.culprit.item());
            // Any usual op can be a part of a process that is slow as a whole.
            loss.is_clear &=
                !(is_any_spread && loss.culprit.item().kind == PartKind::Op && loss.culprit.usual.ns > 0.0);
        }
        losses
    }

    /// The excesses of a step that belong to a cause, the largest first.
    fn excesses(&self, cause: Cause, at: usize) -> impl Iterator<Item = &'b Excess<'a>> {
        let is_claimed = move |excess: &Excess<'_>| {
            self.model.suspects.iter().any(|suspect| suspect.cause == Cause::of(excess) && suspect.strikes(at))
        };
        let belongs =
            move |excess: &&Excess<'_>| Cause::of(excess) == cause || cause == Cause::Spread && !is_claimed(excess);
        self.model.excesses(at).iter().filter(belongs)
    }

    fn worst(&self, suspect: &Suspect) -> Option<(Strike, &'b Excess<'a>)> {
        let is_examined = |strike: &&Strike| self.inquiry.examined.binary_search(&strike.at).is_ok();
        let known = suspect.strikes.iter().filter(is_examined);
        let known = known.filter_map(|strike| Some((*strike, self.excesses(suspect.cause, strike.at).next()?)));
        largest(known, |(strike, _)| strike.ns)
    }

    /// Whether `part` is another op of a process that was slow as a whole, as when it is throttled.
    fn is_part_of(&self, part: &Suspect, whole: &Suspect) -> bool {
        let Some(((strike, own), (_, other))) = self.worst(part).zip(self.worst(whole)) else { return false };
        let other = self.excesses(whole.cause, strike.at).next().unwrap_or(other);
        let is_struck = |strike: &&Strike| whole.strikes(strike.at);
        let slowdown = |excess: &Excess<'_>| excess.cost.ns / excess.usual.ns - 1.0;
        let is_usual_op = |excess: &Excess<'_>| excess.item().kind == PartKind::Op && excess.usual.ns > 0.0;
        part.cause != whole.cause
            && (whole.pattern != Pattern::Periodic
                || !matches!(part.pattern, Pattern::Once | Pattern::WarmUp)
                || whole.strikes.len() < IN_A_ROW)
            && [own, other].into_iter().all(is_usual_op)
            && own.process() == other.process()
            && (1.0 / ALIKE..ALIKE).contains(&(slowdown(own) / slowdown(other)))
            && part.strikes.iter().filter(is_struck).count() as f64 >= MOST * part.strikes.len() as f64
    }

    fn loss(&self, group: &[&Suspect], chosen: Option<usize>) -> Option<Loss<'a>> {
        let (Inquiry { timing, examined, .. }, lead) = (self.inquiry, group[0]);
        let mut sums = BTreeMap::<usize, f64>::new();
        group.iter().flat_map(|part| &part.strikes).for_each(|strike| *sums.entry(strike.at).or_default() += strike.ns);
        let strikes: Vec<_> = lead.strikes.iter().map(|strike| Strike { ns: sums[&strike.at], ..*strike }).collect();
        let top = |at: usize| self.excesses(lead.cause, at).next();
        let is_struck = |at: &usize| strikes.iter().any(|strike| strike.at == *at && strike.ns > timing.least_ns());
        // A step in which the cause struck far harder is the example of that finding alone.
        let is_harder = |at: usize| {
            let same = self.model.suspects.iter().filter(|other| other.cause == lead.cause);
            same.filter_map(|other| other.strike(at)).any(|strike| strike.ns > sums[&at])
        };
        let example = chosen.filter(|&at| is_struck(&at) && top(at).is_some() && !is_harder(at));
        let example = example.or(Some(self.worst(lead)?.0.at))?;
        let culprit = *top(example)?;
        let is_spread = group.len() > 1 || lead.cause == Cause::Spread;
        // What is mostly one cause has been judged as that.
        if (lead.cause, lead.pattern) == (Cause::Spread, Pattern::Since) && culprit.ns > MOST * sums[&example] {
            return None;
        }

        let is_cut = |item: Item| match is_spread {
            true => item.kind == PartKind::Op,
            false => Cause::Named(Item { from: None, ..item }) == lead.cause,
        };
        let costs: Vec<_> =
            self.inquiry.graph.process_numbers().map(|process| self.inquiry.costs_of(process, is_cut)).collect();
        let (mut amounts, mut shares, mut at_once) = (Amounts::new(), BTreeMap::<u32, f64>::new(), Vec::new());
        let own_strikes: Vec<_> = strikes.iter().filter(|strike| examined.binary_search(&strike.at).is_ok()).collect();
        for strike in &own_strikes {
            let all: Vec<_> = self.excesses(lead.cause, strike.at).collect();
            all.iter().for_each(|excess| *shares.entry(excess.blamed()).or_default() += excess.ns.max(0.0));
            // The level without the cause is not quite the usual cost, if the cause drifts or has struck before.
            let beyond_ns = if is_spread {
                0.0
            } else {
                strike.ns
                    - all
                        .iter()
                        .map(|excess| excess.ns)
                        .filter(|&ns| ns > 0.0 || all[0].ns <= timing.least_ns())
                        .sum::<f64>()
            };
            for (place, excess) in all.iter().enumerate() {
                let beyond_ns = if place == 0 { beyond_ns } else { 0.0 };
                let alike = self.add_amounts(&mut amounts, &costs, excess, is_spread, beyond_ns);
                at_once = if (strike.at, place) == (example, 0) { alike } else { at_once };
            }
        }
        let cuts = self.cuts(&amounts);

        let lost_ns = self.lost_ns(group, &culprit, &strikes, &cuts)?;

        let total_ns = shares.values().sum::<f64>();
        let has_most = shares.get(&culprit.blamed()).is_some_and(|&ns| ns >= MOST * total_ns);
        let mut processes: Vec<_> =
            shares.into_iter().filter(|share| share.1 >= culprit.ns / 2.0).map(|share| share.0).collect();
        processes.extend(at_once.iter().chain([&culprit.blamed()]));
        processes.sort_unstable();
        processes.dedup();
        let lasts = matches!(lead.pattern, Pattern::Since | Pattern::Drift);
        let steps = own_strikes.iter().filter(|_| lasts).filter_map(|strike| top(strike.at)?.longest.step);
        if self.grew_alone(&costs, steps.collect()) == Some(culprit.blamed()) {
            (processes, at_once) = (vec![culprit.blamed()], Vec::new());
        }
        let sharing = match at_once.len() {
            2.. => Some(Sharing::AtOnce),
            _ => (!has_most && processes.len() > 1).then_some(Sharing::InTurn),
        };
        let during = culprit.longest.slice.start_ns..=timing.steps[example].window.end;
        let is_alike = |cut: &&Cut| {
            cut.lane.process == culprit.process() && during.contains(&cut.end_ns) && cut.ns >= culprit.ns / 2.0
        };
        let mut lanes: Vec<_> = cuts.iter().filter(is_alike).map(|cut| cut.lane).collect();
        lanes.sort_unstable();
        lanes.dedup();
        // A lasting rise has a place, and what strikes most steps leaves too few to say what is usual.
        let is_plain = if lasts { sharing != Some(Sharing::InTurn) } else { 2 * strikes.len() <= timing.steps.len() };
        Some(Loss {
            pattern: lead.pattern,
            first_in: own_strikes
                .first()
                .filter(|first| first.at == strikes[0].at)
                .and_then(|first| top(first.at)?.longest.step),
            lost_ns,
            is_clear: is_plain && self.is_clear(lasts, culprit.ns, &timing.steps[example], lost_ns),
            threads: if timing.is_loop { lanes.len().max(1) } else { 1 },
            strikes,
            example,
            culprit,
            processes,
            sharing,
            is_spread,
        })
    }

    /// Whether chance cannot have made a cause that added `ns` to `step`.
    fn is_clear(&self, lasts: bool, ns: f64, step: &Timed, lost_ns: f64) -> bool {
        let (noise_ns, is_loop) = (self.model.noise_ns, self.inquiry.timing.is_loop);
        // A step that other causes have made long varies more than a typical one.
        let rest_ns = if is_loop { step.window_ns() - ns } else { 0.0 };
        let least_ns = if lasts { noise_ns } else { 2.0 * noise_ns.max(LEAST_SHARE * rest_ns) };
        ns > least_ns && (!is_loop || lost_ns > SCHEDULER_NS.max(2.0 * noise_ns))
    }

    /// The process whose costs rose more than twice as much as any other's. In one step, or on the path, the noise of the
    /// others can look like a share in a lasting cause. Over all its steps, that noise cancels.
    fn grew_alone(&self, costs: &[Costs], steps: BTreeSet<StepNumber>) -> Option<u32> {
        let mut rises = BTreeMap::<u32, f64>::new();
        for (process, costs) in (0..).zip(costs) {
            for &(item, step, cost) in costs.rows.iter().filter(|row| steps.contains(&row.1)) {
                let usual = costs.usual(item, self.inquiry.session_of(step));
                *rises.entry(item.from.unwrap_or(process)).or_default() += cost.ns - usual.ns;
            }
        }
        let (&first, &ns) = largest(&rises, |rise| *rise.1)?;
        rises.iter().all(|(&other, &other_ns)| other == first || other_ns < ns / 2.0).then_some(first)
    }

    /// What the run lost to the strikes, unless the steps were hardly longer for them.
    fn lost_ns(&self, group: &[&Suspect], culprit: &Excess<'_>, strikes: &[Strike], cuts: &[Cut]) -> Option<f64> {
        let (Inquiry { timing, examined, .. }, model, lead) = (self.inquiry, self.model, group[0]);
        let longer_ns = |step: &Timed| match culprit.unseen {
            Some(_) => timing.sure_excess_ns(step),
            // Steps that run side by side can be of any length.
            None if !timing.is_loop => f64::INFINITY,
            None => timing.excess_ns(step),
        };
        // Many small things answer only for what no one cause does.
        let is_rest = lead.cause == Cause::Spread;
        let claimed_ns = |at: usize| {
            let others = model.suspects.iter().filter(|other| is_rest && other.cause != Cause::Spread);
            others.filter_map(|other| other.strike(at)).map(|strike| strike.ns.max(0.0)).sum::<f64>()
        };
        // With the cause cut out of its path, a step is no shorter than a typical one.
        let by_path =
            |strike: &Strike| strike.ns.min(longer_ns(&timing.steps[strike.at]) - claimed_ns(strike.at)).max(0.0);
        let (effects, least_ns) = (sorted(strikes.iter().map(by_path)), timing.least_ns());
        let counts = match lead.pattern {
            Pattern::Since if is_rest => quantile(&effects, 0.5) > least_ns.max(model.noise_ns / 2.0),
            Pattern::Since => quantile(&effects, 0.5) > least_ns,
            Pattern::Drift => quantile(&effects, 0.9) > least_ns,
            _ if is_rest => MOST * quantile(&effects, 1.0) > model.noise_ns,
            // Among many causes and steps, a small one will just pass the noise by chance.
            _ => quantile(&effects, 1.0) > (2.0 * least_ns).min(model.noise_ns / MOST).max(MOST * model.noise_ns),
        };
        let can_replay = !culprit.longest.is_guess && culprit.item().kind != PartKind::Queue && !cuts.is_empty();
        let gain = |strike: &Strike| {
            let step = &timing.steps[strike.at];
            // Under a drift the typical step has some of the cause too, so it is no floor.
            let most_ns = if lead.pattern == Pattern::Drift { f64::INFINITY } else { longer_ns(step) };
            let replayed_ns = if can_replay { self.replay().gain_ns(step, cuts).min(most_ns) } else { 0.0 };
            // Another cause can have a path of its own, which only the replay knows. Waits that have no links hold it back.
            let is_other = |other: &&Suspect| group.iter().all(|own| own.cause != other.cause);
            let is_shared = model.suspects.iter().filter(is_other).any(|other| other.strikes(strike.at));
            let ns = if is_shared && replayed_ns > by_path(strike) / 2.0 {
                replayed_ns
            } else {
                replayed_ns.max(by_path(strike))
            };
            (model.stand_in(strike.at), (ns, strike.ns))
        };
        let is_examined = |at: usize| examined.binary_search(&at).is_ok();
        let gains: FxHashMap<_, _> =
            strikes.iter().filter(|strike| counts && is_examined(strike.at)).map(gain).collect();
        let lost = |strike: &Strike| {
            let known = gains.get(&model.stand_in(strike.at)).filter(|known| known.1 > 0.0);
            let ns = known.map_or_else(|| by_path(strike), |(gain_ns, of_ns)| gain_ns * strike.ns.max(0.0) / of_ns);
            // Work that runs behind catches up meanwhile, so that the next steps need not wait for it.
            let next = (strike.at + 1..timing.steps.len()).take_while(|&at| timing.is_loop && !lead.strikes(at));
            let shorter = next.map(|at| timing.typical_own_ns - timing.steps[at].own_ns());
            let ns = ns - shorter.take_while(|&ns| ns > least_ns).sum::<f64>().min(MOST * ns);
            let ns = (ns - timing.idle_saved_ns(&timing.steps[strike.at])).max(0.0);
            let top = self.excesses(lead.cause, strike.at).next().filter(|_| is_examined(strike.at));
            // A delay at the end of a step leaves the device idle at the start of the next.
            let last =
                if lead.strikes(strike.at + 1) { strike.at } else { (strike.at + 1).min(timing.steps.len() - 1) };
            let during = timing.steps[strike.at].window.start..timing.steps[last].window.end;
            let ns = top
                .filter(|_| timing.is_loop)
                .map_or(ns, |top| ns.min(self.device_idle_ns(top.longest.slice.lane, during)));
            self.share_of_run(strike.at, top.map(|excess| excess.longest.slice.end_ns), ns)
        };
        // A drift's line begins before the first step by as much as the device runs behind, and so has that already.
        let late_ns = if lead.pattern == Pattern::Drift { 0.0 } else { self.after_last_step_ns(culprit) };
        counts.then(|| strikes.iter().map(lost).sum::<f64>() + late_ns)
    }

    /// The excess of device work that is still to run when the last step ends. It delays no step, but the run's end.
    fn after_last_step_ns(&self, culprit: &Excess<'_>) -> f64 {
        let (Inquiry { graph, timing, .. }, lane) = (self.inquiry, culprit.longest.slice.lane);
        let (after, mut times) = (self.inquiry.after_last_step.clone(), BTreeMap::<StepNumber, f64>::new());
        for slice in graph.slices(lane, after.clone()).filter(|slice| graph.item(slice) == culprit.item()) {
            if let Some(step) = slice.span.and_then(|span| span.step) {
                *times.entry(step).or_default() += overlap_ns(&slice, after.clone());
            }
        }
        let excess_ns = |(step, ns): (StepNumber, f64)| {
            let (cost, usual) = self.inquiry.cost(lane.process, culprit.item(), step);
            ns.min(cost.ns - usual.ns)
        };
        times.into_iter().map(excess_ns).filter(|&ns| ns > timing.least_ns()).sum()
    }

    /// A device has to do its work in any case, so a faster host gains no more than the time for which the busiest
    /// stream does not compute.
    fn device_idle_ns(&self, host: LaneId, during: Range<u64>) -> f64 {
        let graph = self.inquiry.graph;
        let is_own = |span: &Span| {
            span.role == Role::Work
                && span.step.is_some_and(|step| self.inquiry.session_of(step) == self.inquiry.session)
        };
        let busy_ns = |(_, index, _)| {
            let slices =
                graph.slices(LaneId { index, ..host }, during.clone()).filter(|slice| slice.span.is_some_and(is_own));
            slices.map(|slice| overlap_ns(&slice, during.clone())).sum::<f64>()
        };
        let streams = graph.process(host).used_streams().filter(|_| graph.lane(host).thread.is_some());
        streams
            .map(busy_ns)
            .reduce(f64::max)
            .map_or(f64::INFINITY, |ns| during.end.saturating_sub(during.start) as f64 - ns)
    }

    /// Adds what to cut for one excess, in its own process and in those that were at least half as much slower in the
    /// same step. Returns who is to blame for those.
    fn add_amounts(
        &self,
        amounts: &mut Amounts,
        costs: &[Costs],
        excess: &Excess<'_>,
        is_spread: bool,
        beyond_ns: f64,
    ) -> Vec<u32> {
        let Some(step) = excess.longest.step else { return Vec::new() };
        let (session, mut blamed) = (self.inquiry.session_of(step), Vec::new());
        let extra = |costs: &Costs, item: Item| costs.get(item, step).ns - costs.usual(item, session).ns;
        let own_ns = excess.cost.ns - excess.usual.ns + beyond_ns;
        let openings = self.inquiry.graph.openings(step).iter().map(|(lane, _)| lane.process);
        for process in openings.chain([excess.process()]).collect::<BTreeSet<_>>() {
            let costs = &costs[process as usize];
            let items = costs.items.iter().filter(|item| !is_spread || **item == excess.item());
            // The cause is part of the usual cost only where that is above the culprit's without it.
            let beyond = |item: Item| {
                let above_ns = costs.usual(item, session).ns - (excess.usual.ns - beyond_ns);
                if process == excess.process() { beyond_ns } else { beyond_ns.min(above_ns.max(0.0)) }
            };
            for &item in items.filter(|&&item| own_ns > 0.0 && extra(costs, item) + beyond(item) >= own_ns / 2.0) {
                blamed.push(item.from.unwrap_or(process));
                // An op that usually does not run, or slowed far more, is another cause than a process that is slow as a whole.
                let slowdown = |item: Item| extra(costs, item) / costs.usual(item, session).ns;
                let is_alike =
                    |other: Item| costs.usual(other, session).ns > 0.0 && slowdown(other) < ALIKE * slowdown(item);
                let is_too = |other: &&Item| **other == item || is_spread && is_alike(**other);
                for &other in costs.items.iter().filter(is_too) {
                    amounts.insert((process, other, step), extra(costs, other) + beyond(item));
                }
            }
        }
        blamed.sort_unstable();
        blamed.dedup();
        blamed
    }

    /// The cuts, in order of time. The lane that spent longest in an item loses the amount, and others what they
    /// have beyond its rest.
    fn cuts(&self, amounts: &Amounts) -> Vec<Cut> {
        let graph = self.inquiry.graph;
        let mut processes: Vec<_> = amounts.keys().map(|key| key.0).collect();
        processes.dedup();
        let mut slices = BTreeMap::<_, BTreeMap<LaneId, Vec<Slice<'_>>>>::new();
        for lane in processes.into_iter().flat_map(|process| graph.lanes(process)) {
            for (slice, step) in graph.busy_slices(lane) {
                let key = (lane.process, graph.item(&slice), step);
                if amounts.get(&key).is_some_and(|&ns| ns > 0.0) {
                    slices.entry(key).or_default().entry(lane).or_default().push(slice);
                }
            }
        }
        let total = |slices: &Vec<Slice<'_>>| graph.own_ns(slices);
        let mut cuts = Vec::new();
        for (key, lanes) in slices {
            let rest_ns = (lanes.values().map(total).fold(0.0, f64::max) - amounts[&key]).max(0.0);
            cuts.extend(lanes.values().flat_map(|slices| replay::cuts(graph, slices, total(slices) - rest_ns)));
        }
        cuts.sort_by_key(|cut| cut.end_ns);
        cuts
    }

    /// What a delay of one step, which ended at `end_ns`, cost the run. Steps that are open at once share the time.
    pub(super) fn share_of_run(&self, at: usize, end_ns: Option<u64>, ns: f64) -> f64 {
        let timing = self.inquiry.timing;
        let step = &timing.steps[at];
        if timing.is_loop {
            return ns * step.weight;
        }
        let crowd = self.crowd.get_or_init(|| {
            let edges = timing
                .steps
                .iter()
                .flat_map(|step| [(step.window.start, step.weight), (step.window.end, -step.weight)]);
            let mut edges: Vec<_> = edges.collect();
            edges.sort_by_key(|edge| edge.0);
            let add = |last: &mut (u64, f64, f64), (ns, change): (u64, f64)| {
                *last = (ns, last.1 + change, last.2 + if last.1 > 0.0 { (ns - last.0) as f64 / last.1 } else { 0.0 });
                Some(*last)
            };
            edges.into_iter().scan((0, 0.0, 0.0), add).collect()
        });
        let so_far = |ns: u64| {
            let last = crowd[..crowd.partition_point(|edge| edge.0 <= ns)].last();
            last.map_or(0.0, |last| last.2 + (ns - last.0) as f64 / last.1.max(1.0))
        };
        let start_ns = end_ns.unwrap_or(step.window.end).saturating_sub(ns as u64).max(step.window.start);
        (so_far(start_ns.saturating_add(ns as u64).min(step.window.end)) - so_far(start_ns)) * step.weight
    }
}
