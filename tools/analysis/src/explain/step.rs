//! One step in full: its critical path, what took longer than usual, and how each rank spent it.

use std::collections::{BTreeMap, BTreeSet};

use steptrace_decode::Run;
use steptrace_decode::index::{Occurrence, StepNumber, share_a_clock};

use super::bound::{self, Occasion};
use super::costs::union_ns;
use super::excess::{Excess, Inquiry};
use super::graph::{Graph, Moment, Role, Slice};
use super::limits::HICCUP_NS;
use super::model::*;
use super::path::Stretch;
use super::series::{largest, median};
use super::timing::Timed;
use super::wording::{self, Caveats, MainWait};
use super::{Who, is_helper};

const MOST_DIFFERENCES: usize = 100;

/// The arrivals at a collective.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Late {
    /// That of all but the last.
    mean_ns: u64,
    last: Moment,
    first: Moment,
}

impl Graph {
    pub(super) fn part(&self, run: &Run, stretch: &Stretch<'_>) -> Part {
        let Stretch { slice, item, is_inferred, .. } = *stretch;
        let (lane, who) = (self.lane(slice.lane), |process: u32| Who::of(run, process as usize));
        let name = slice.span.filter(|span| span.role != Role::Step).map(|span| self.name(span.name).to_owned());
        Part {
            place: Place { kind: item.kind, name, who: who(slice.lane.process), from: item.from.map(who) },
            thread: lane.thread,
            thread_name: lane.name.clone(),
            during_ns: slice.start_ns..slice.end_ns,
            is_inferred,
        }
    }
}

impl<'a> Inquiry<'a> {
    pub(super) fn place(&self, stretch: &Stretch<'_>) -> Place {
        let place = self.graph.part(self.run, stretch).place;
        match stretch.step.filter(|_| place.kind == PartKind::OtherSteps) {
            Some(step) => Place { name: self.step_name(step).session, ..place },
            None => place,
        }
    }

    /// What a step is bound by, if it has device work.
    pub(super) fn bound(&self, timed: &Timed, subject: &str) -> Option<Bound> {
        let gap_ns = if timed.unsampled == 0.0 { timed.gap_ns as u64 } else { 0 };
        let occasion = |part: Occurrence| Occasion {
            process: part.process as u32,
            step: Some((timed.number, part.start_ns.saturating_sub(gap_ns)..part.end_ns)),
        };
        bound::find(
            self.run,
            self.graph,
            &self.step(timed.number).processes().map(occasion).collect::<Vec<_>>(),
            subject,
        )
    }

    pub(super) fn who(&self, process: u32) -> Who {
        Who::of(self.run, process as usize)
    }

    pub(super) fn step_name(&self, number: StepNumber) -> StepName {
        let step = self.step(number);
        StepName { id: step.id, session: step.session.name.clone() }
    }

    /// The critical path through a step's longest span.
    pub(super) fn own_path(&self, number: StepNumber) -> Vec<Stretch<'a>> {
        let step = self.step(number);
        let longest = step.longest();
        let ends = self.graph.ends_of(number).into_iter().filter(|end| end.lane.process as usize == longest.process);
        let end =
            ends.min_by_key(|end| (end.ns != longest.end_ns, self.graph.lane(end.lane).thread != Some(longest.thread)));
        let end = end.or_else(|| {
            let lane = self.graph.lanes(longest.process as u32).next()?;
            Some(Moment { ns: longest.end_ns, lane, step: Some(number) })
        });
        end.map(|end| self.graph.critical_path(longest.start_ns, Moment { ns: longest.end_ns, ..end }))
            .unwrap_or_default()
    }

    /// A wait of one process for another that fills most of a step. The path has only what ended it.
    fn main_wait(&self, number: StepNumber) -> Option<MainWait<'a>> {
        let (path, step) = (self.own_path(number), self.step(number));
        let wait = |pair: &[Stretch<'a>]| {
            let (awaited, Slice { lane, start_ns, .. }) = (pair[0].slice.lane.process, pair[1].slice);
            let before = self.graph.before(lane, start_ns);
            let span = before.span.filter(|span| matches!(span.role, Role::Wait | Role::Transfer | Role::Send))?;
            let ns = start_ns.saturating_sub(before.start_ns.max(step.longest().start_ns));
            (awaited != lane.process).then_some((ns, lane.process, awaited, span.name))
        };
        let (ns, process, awaited, name) = path.windows(2).filter_map(wait).max()?;
        let (who, awaited, name) = (self.who(process), self.who(awaited), self.graph.name(name));
        (ns > step.duration_ns() / 2).then_some(MainWait { who, awaited, name, ns })
    }

    fn parts(&self, number: StepNumber) -> Vec<Part> {
        let key = |part: &Stretch<'_>| (part.slice.lane, part.item, part.slice.span.map(|span| span.name));
        let part = |same: &[Stretch<'_>]| {
            let last = self.graph.part(self.run, &same[same.len() - 1]);
            Part { during_ns: same[0].slice.start_ns..last.during_ns.end, ..last }
        };
        self.own_path(number).chunk_by(|one, next| key(one) == key(next)).map(part).collect()
    }

    pub(super) fn difference(&self, excess: &Excess<'_>) -> Difference {
        let count = |count: f64| excess.item().name.map(|_| count as u64);
        let steps = (excess.item().kind == PartKind::OtherSteps).then_some(excess.cost.count as u64);
        let is_large = excess.longest.ns() > excess.ns / 2.0 && excess.ns > self.timing.least_ns();
        Difference {
            place: self.place(&excess.longest),
            added_ns: excess.ns as u64,
            duration_ns: excess.cost.ns as u64,
            typical_ns: excess.usual.ns as u64,
            count: count(excess.cost.count).or(steps),
            typical_count: count(excess.usual.count),
            meanwhile: self.graph.ran_instead(&excess.longest).map(str::to_owned),
            ended_with: is_large.then(|| self.graph.ended_with(&excess.longest)).flatten().map(str::to_owned),
        }
    }

    pub(super) fn rank_times(&self, number: StepNumber) -> Vec<RankTime> {
        let step = self.step(number);
        let is_rank = |process: usize| step.is_helpers() || !is_helper(&self.run.processes()[process]);
        let time = |process: u32, start_ns: u64, end_ns: u64| {
            let [mut compute, mut communication, mut input] = [const { Vec::new() }; 3];
            let clipped = |from_ns: u64, to_ns: u64| (from_ns.clamp(start_ns, end_ns), to_ns.clamp(start_ns, end_ns));
            for slice in self.graph.lanes(process).flat_map(|lane| self.graph.slices(lane, start_ns..end_ns)) {
                let is_device = self.graph.lane(slice.lane).thread.is_none();
                let Some(span) = slice.span.filter(|span| is_device || span.step == Some(number)) else { continue };
                match span.role {
                    Role::Work | Role::Inner | Role::Launch | Role::Copy => {
                        compute.push(clipped(slice.start_ns, slice.end_ns))
                    }
                    Role::Input => input.push(clipped(slice.start_ns, slice.end_ns)),
                    Role::Communication => communication.push(clipped(slice.start_ns, slice.end_ns)),
                    role if role.is_remote() => communication.push(clipped(span.start_ns, span.end_ns)),
                    _ => {}
                }
            }
            let union = |lists: &[&[(u64, u64)]]| {
                let mut all = lists.concat();
                all.sort_unstable();
                union_ns(all)
            };
            let (compute_ns, communication_ns) = (union(&[&compute]), union(&[&communication]));
            RankTime {
                who: self.who(process),
                duration_ns: end_ns - start_ns,
                compute_ns,
                communication_ns,
                overlap_ns: compute_ns - (union(&[&compute, &communication]) - communication_ns),
                input_ns: union(&[&input]),
                idle_ns: end_ns - start_ns - union(&[&compute, &communication, &input]),
            }
        };
        let ranks = step.processes().filter(|part| is_rank(part.process));
        ranks.map(|part| time(part.process as u32, part.start_ns, part.end_ns)).collect()
    }

    /// Who was late at each step's collectives. An all-reduce ends everywhere at once, so only arrivals show that.
    pub(super) fn stragglers(&self) -> BTreeMap<StepNumber, Straggler> {
        let mut steps = BTreeMap::<StepNumber, BTreeMap<u32, Vec<Late>>>::new();
        // Where a collective has kernels, the host only asks for it, and can do so long before.
        let is_kernel = |arrival: &Moment| self.graph.lane(arrival.lane).thread.is_none();
        let on_devices: BTreeSet<_> =
            self.graph.arrivals.values().flatten().filter(|at| is_kernel(at)).map(|at| at.step).collect();
        let calls = self.graph.arrivals.values().filter_map(|arrivals| arrivals.split_last());
        for (last, others) in calls.filter(|(last, _)| is_kernel(last) || !on_devices.contains(&last.step)) {
            let ahead_ns = others.iter().map(|other| u128::from(last.ns - other.ns)).sum::<u128>();
            if let Some((step, ns)) = last.step.zip(ahead_ns.checked_div(others.len() as u128)) {
                steps.entry(step).or_default().entry(last.lane.process).or_default().push(Late {
                    mean_ns: last.ns - ns as u64,
                    last: *last,
                    first: others[0],
                });
            }
        }
        let worst = |(step, late): (StepNumber, BTreeMap<u32, Vec<Late>>)| {
            let collectives = late.values().map(|times| times.len() as u64).sum();
            // One delay can make a rank late in several groups, and counts once.
            let total = |(process, mut times): (u32, Vec<Late>)| {
                times.sort_unstable();
                let latest = largest(&times, |late| (late.last.ns - late.first.ns) as f64).copied();
                (union_ns(times.iter().map(|late| (late.mean_ns, late.last.ns))), times.len() as u64, process, latest)
            };
            let (late_ns, times_last, process, latest) = late.into_iter().map(total).max()?;
            let Late { first, last, .. } = latest?;
            let call = self.graph.lane(last.lane).starting_at(last.ns).find(|span| span.role == Role::Collective);
            let latest = Arrival {
                name: call.map_or("", |span| self.graph.name(span.name)).to_owned(),
                first: self.who(first.lane.process),
                after_ns: last.ns - first.ns,
            };
            (late_ns > 0)
                .then(|| (step, Straggler { who: self.who(process), times_last, collectives, late_ns, latest }))
        };
        steps.into_iter().filter_map(worst).collect()
    }

    /// `finding` is there if a cause delayed it, and has its text if this step is its example.
    pub(super) fn explain_step(
        &self,
        timed: &Timed,
        noise_ns: f64,
        shortest_ns: u64,
        finding: Option<Option<String>>,
    ) -> StepExplanation {
        let (timing, number, step) = (self.timing, timed.number, self.step(timed.number));
        let is_alone = timing.steps.iter().all(|other| other.number == number);
        let excesses = if is_alone { Vec::new() } else { self.excesses(timed) };
        let longer = excesses.iter().take_while(|excess| excess.ns >= 1.0).take(MOST_DIFFERENCES);
        let verdict = match finding {
            Some(_) => Verdict::Slow,
            None if timed.is_open || timed.has_failed => Verdict::Unfinished,
            None if is_alone => Verdict::Alone,
            None if timed.own_ns() - timing.typical_own_ns > noise_ns && timed.duration_ns > timing.typical_ns => {
                Verdict::Unclear
            }
            None => Verdict::Normal,
        };
        let (path, ranks, during_ns) =
            (self.parts(number), self.rank_times(number), step.longest().start_ns..step.longest().end_ns);
        let processes = || step.processes().map(|part| &self.run.processes()[part.process]);
        let lost = processes().filter(|process| process.lost_events_during(during_ns.start, during_ns.end));
        let rank_count =
            |number| self.graph.openings(number).chunk_by(|one, next| one.0.process == next.0.process).count();
        let usual_count = median(self.usual_steps.iter().map(|&at| rank_count(timing.steps[at].number) as f64));
        let caveats = Caveats {
            is_open: timed.is_open,
            lost_events: lost.map(|process| self.who(process.index() as u32)).collect(),
            absent_processes: if timing.is_loop {
                (usual_count as usize).saturating_sub(rank_count(number))
            } else {
                0
            },
            is_first: !is_alone
                && timing.has_first_step
                && timing.steps.first().is_some_and(|first| first.number == number),
            shortest_ns,
            has_unaligned_hosts: !share_a_clock(processes()),
        };
        let failures = self.graph.processes.iter().flat_map(|process| &process.failures);
        let failure = failures.filter(|failure| failure.0 == number).min().map(|failure| failure.2.clone());
        let mut explained = StepExplanation {
            name: self.step_name(number),
            longest_in: self.who(step.longest().process as u32),
            typical_ns: (!is_alone).then_some(timing.typical_ns as u64),
            noise_ns: if is_alone { 0 } else { noise_ns.max(HICCUP_NS) as u64 },
            uncovered_ns: path
                .iter()
                .filter(|part| part.place.kind == PartKind::Uncovered)
                .map(Part::duration_ns)
                .sum(),
            is_incomplete: timed.is_open
                || timed.has_failed
                || !caveats.lost_events.is_empty()
                || caveats.absent_processes > 0,
            straggler: self.stragglers().remove(&number),
            differences: longer.map(|excess| self.difference(excess)).collect(),
            bound: self.bound(timed, &self.step_name(number).title()),
            notes: Vec::new(),
            text: String::new(),
            number,
            during_ns,
            verdict,
            failure,
            ranks,
            path,
        };
        explained.notes = wording::caveats(&explained, &caveats);
        explained.text = finding.flatten().unwrap_or_else(|| wording::step(&explained, self.main_wait(number)));
        explained
    }
}
