//! A loss as a finding, with all that shows what was different.

use steptrace_decode::index::{StepNumber, share_a_clock};

use super::excess::Inquiry;
use super::graph::{LaneKind, Role};
use super::losses::Loss;
use super::model::*;
use super::series::median;
use super::wording::{self, Story};

impl<'a> Inquiry<'a> {
    pub(super) fn slowdown(&self, loss: &Loss<'a>) -> Slowdown {
        let (Loss { culprit, strikes, .. }, timing) = (loss, self.timing);
        let (slice, lane) = (culprit.longest.slice, self.graph.lane(culprit.longest.slice.lane));
        let (delayed, difference) = (&timing.steps[loss.example], self.difference(culprit));
        let is_known = culprit.unseen.is_none();
        let cause = match culprit.item().kind {
            _ if !is_known => SlowCause::Unknown,
            PartKind::Op => SlowCause::SlowOp,
            PartKind::Queue => SlowCause::QueueWait,
            PartKind::Transfer => SlowCause::SlowTransfer,
            PartKind::Collective => SlowCause::SlowCollective,
            PartKind::Input => SlowCause::InputWait,
            PartKind::Wait | PartKind::Wake => SlowCause::Wait,
            PartKind::LateStart => SlowCause::LateStart,
            PartKind::OtherSteps => SlowCause::OtherSteps,
            PartKind::Uncovered => SlowCause::Uncovered,
        };
        let is_linked = match culprit.item().kind {
            PartKind::Transfer | PartKind::Collective if culprit.ns <= self.graph.clock_error_ns as f64 => false,
            PartKind::Transfer => culprit.item().from.is_some(),
            PartKind::Collective => self.graph.linked(&slice).is_some(),
            // A task's wait includes that for a thread, where others compete for those.
            // Sampling can hide those others.
            PartKind::Input => timing.is_loop && (delayed.unsampled == 0.0 || !matches!(lane.kind, LaneKind::Task(_))),
            kind => matches!(kind, PartKind::Op | PartKind::Queue | PartKind::OtherSteps),
        };
        let step = self.run.steps().get(delayed.number);
        let is_shown = is_known
            && is_linked
            && loss.is_clear
            && !(culprit.longest.is_guess || loss.is_spread || difference.ended_with.is_some())
            && share_a_clock(step.processes().map(|part| &self.run.processes()[part.process]));

        // Work that runs behind, as a device's does, is blamed on the step that asked for it.
        let own_session = |step: &StepNumber| self.session_of(*step) == self.session;
        let step = match loss.pattern {
            Pattern::Always => None,
            Pattern::Once | Pattern::Periodic => {
                Some(culprit.longest.step.filter(own_session).unwrap_or(delayed.number))
            }
            _ => Some(loss.first_in.filter(own_session).unwrap_or(timing.steps[strikes[0].at].number)),
        };
        let in_step = culprit.longest.step.map(|step| self.graph.openings_in(step, culprit.process()));
        let in_step = in_step.and_then(|openings| openings.iter().find(|(_, span)| span.start_ns <= slice.start_ns));
        let during = in_step.map_or(delayed.window.clone(), |(_, span)| span.start_ns..span.end_ns.max(slice.end_ns));

        // No one span or step stands for all of another session's.
        let own_span = slice.span.filter(|_| cause != SlowCause::OtherSteps);
        let span = own_span.filter(|span| is_known && span.role != Role::Step);
        let mut slowdown = Slowdown {
            cause,
            culprit: (is_known && loss.sharing.is_none()).then(|| self.who(culprit.blamed())),
            ranks: loss.processes.iter().filter(|_| is_known).map(|&process| self.who(process)).collect(),
            to: culprit.item().from.map(|_| self.who(culprit.process())),
            name: difference.place.name.clone(),
            pattern: loss.pattern,
            step: step.map(|step| self.step_name(step).id),
            steps: strikes.iter().map(|strike| timing.steps[strike.at].weight).sum::<f64>() as u64,
            delayed_step: Some(self.step_name(delayed.number)),
            culprit_step: own_span.and_then(|span| span.step).map(|step| self.step_name(step)),
            lost_ns: (loss.lost_ns.round() as u64).min(self.run_ns()),
            confidence: if is_shown { Confidence::Shown } else { Confidence::Likely },
            added_ns: difference.added_ns,
            duration_ns: difference.duration_ns,
            typical_ns: difference.typical_ns,
            thread_name: lane.name.clone().filter(|_| is_known),
            threads: loss.threads as u64,
            fields: span.map(|span| self.fields(slice.lane, span)).unwrap_or_default(),
            off_cpu_ns: self.off_cpu_ns(slice.lane, during.clone()).filter(|_| is_known),
            messages: self.messages(culprit.process(), &during),
            counters: self.counters(culprit.process(), &during),
            missing: culprit.unseen.map(|unseen| wording::unseen(unseen, |process| self.who(process))),
            lateness: (loss.pattern == Pattern::Always).then(|| self.lateness(culprit.blamed())),
            text: String::new(),
        };
        let starts: Vec<_> = strikes.iter().map(|strike| strike.at).collect();
        let period = starts.get(1).map(|second| second - starts[0]);
        let is_regular =
            |period: &usize| starts.len() > 2 && starts.windows(2).all(|pair| pair[1] - pair[0] == *period);
        let id = |at: usize| self.step_name(timing.steps[at].number).id;
        let last = starts[starts.len() - 1];
        let is_between_steps = slice.span.is_none_or(|span| span.step.is_none())
            && in_step.is_none_or(|(_, span)| span.end_ns <= slice.start_ns);
        // Other causes can have their share of the gap too.
        let is_in_gap = delayed.unsampled == 0.0 && delayed.began_after(slice.end_ns);
        let story = Story {
            difference: &difference,
            waited_in: culprit.waited_in.map(|item| item.name.map(|name| self.graph.name(name))),
            is_between_steps,
            late_ns: (is_between_steps || cause == SlowCause::OtherSteps)
                .then_some(difference.added_ns)
                .max(is_in_gap.then_some((delayed.gap_ns - timing.typical_gap_ns) as u64)),
            sharing: loss.sharing.filter(|_| is_known),
            is_spread: loss.is_spread,
            period: period.filter(is_regular).map(|_| id(starts[1]).abs_diff(id(starts[0]))),
            last: (last + 1 < timing.steps.len()).then(|| id(last)),
            step_ns: delayed.duration_ns as u64,
            typical_ns: timing.typical_ns as u64,
            total_ns: self.run_ns(),
        };
        slowdown.text = wording::slowdown(&slowdown, &story);
        slowdown
    }

    fn lateness(&self, process: u32) -> Lateness {
        let stragglers = self.stragglers();
        let of_step = |&at: &usize| stragglers.get(&self.timing.steps[at].number);
        let own = self.examined.iter().filter_map(of_step).filter(|straggler| straggler.who.index == process as usize);
        let late: Vec<_> = own.map(|straggler| straggler.late_ns as f64).collect();
        let steps = self.timing.steps.iter().map(|step| step.weight).sum::<f64>();
        Lateness {
            steps_last: (steps * late.len() as f64 / self.examined.len() as f64) as u64,
            late_ns: median(late) as u64,
        }
    }
}
