//! Giving collectives the numbers by which the ranks' parts in them are joined.
//!
//! Most traces have no numbers, and older ones name no groups. But the members of a group make their calls in one order.
//! So the calls of one group in one step are joined by their order, if all members made the same calls and the times allow
//! it. Otherwise they stay unjoined: a wrong link would blame a rank that is not at fault.

use std::collections::BTreeMap;

use steptrace_decode::index::{sizes_may_differ, waits_for_all};

use super::{TextId, Timeline};

/// Times on a device are this uncertain.
const SLACK_NS: i64 = 50_000;
/// Without a group's name, only times show that ranks met. Their clocks may then be this far apart.
const MOST_OFFSET_NS: i64 = 10_000_000;

/// One rank's part in a collective.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Call {
    pub(crate) track: u32,
    pub(crate) start_ns: i64,
    pub(crate) end_ns: i64,
    /// When the host asked for it, if that is in the trace.
    pub(crate) issued_ns: Option<i64>,
    /// Such as `all_reduce`.
    pub(crate) op: TextId,
    /// 0 for a send or a receive, which only two ranks take part in.
    pub(crate) group: TextId,
    /// Whether `group` only stands for the stream or the library that the call went through.
    pub(crate) is_group_guessed: bool,
    pub(crate) seq: Option<u64>,
    pub(crate) size: Option<u64>,
    pub(crate) rank: Option<u64>,
    pub(crate) bytes: Option<u64>,
}

/// A part, and the places of its calls in their order.
type Members = BTreeMap<usize, Vec<usize>>;

impl Timeline {
    /// `run_of` gives the run of each part.
    pub(super) fn number_calls(&mut self, run_of: &[usize]) {
        let mut rounds = BTreeMap::<(usize, TextId, Option<u64>), Members>::new();
        for (at, call) in self.calls.iter().enumerate().filter(|(_, call)| call.group != 0 && call.seq.is_none()) {
            let (Some(issued_ns), part) = (call.issued_ns, self.tracks[call.track as usize].part) else { continue };
            let steps = &self.parts[part].steps;
            let step = steps.at(&self.steps, issued_ns).map(|step| self.steps[step].id);
            if step.is_some() || steps.all().is_empty() {
                rounds.entry((run_of[part], call.group, step)).or_default().entry(part).or_default().push(at);
            }
        }
        let mut counts = BTreeMap::new();
        for ((run, group, _), mut members) in rounds {
            members.values_mut().for_each(|calls| calls.sort_by_key(|&at| self.calls[at].issued_ns));
            if !self.have_met(&members) {
                continue;
            }
            let count: &mut u64 = counts.entry((run, group)).or_default();
            for (&part, calls) in &members {
                let whole_job = self.parts[part].who.ranks.filter(|&ranks| ranks == members.len() as u64);
                for (&at, seq) in calls.iter().zip(*count..) {
                    let call = &mut self.calls[at];
                    (call.seq, call.size) = (Some(seq), call.size.or(whole_job));
                }
            }
            *count += members.values().next().map_or(0, Vec::len) as u64;
        }
    }

    /// Whether the members' calls can be the same collectives.
    fn have_met(&self, members: &Members) -> bool {
        let origin_ns = |part: usize| self.files[self.parts[part].file].whole.origin_ns;
        let Some((&first_part, first)) = members.first_key_value() else { return false };
        let is_guessed = self.calls[first[0]].is_group_guessed;
        let has_met_first = |(&part, calls): (&usize, &Vec<usize>)| {
            // What can be added to this member's times, so that it is in each collective at once with the first.
            let limit_ns = i128::from(if is_guessed { MOST_OFFSET_NS } else { i64::MAX });
            let (mut least_ns, mut most_ns) = (-limit_ns, limit_ns);
            let apart_ns =
                |theirs: i64, own: i64| i128::from(theirs + origin_ns(first_part)) - i128::from(own + origin_ns(part));
            for (theirs, own) in first.iter().zip(calls).map(|(&one, &other)| (&self.calls[one], &self.calls[other])) {
                let op = self.texts.get(own.op);
                if theirs.op != own.op || theirs.bytes != own.bytes && !sizes_may_differ(op) {
                    return false;
                }
                if waits_for_all(op) {
                    least_ns = least_ns.max(apart_ns(theirs.start_ns, own.end_ns));
                    most_ns = most_ns.min(apart_ns(theirs.end_ns, own.start_ns));
                }
            }
            calls.len() == first.len() && least_ns <= most_ns + i128::from(SLACK_NS)
        };
        (members.len() > 1 || !is_guessed) && members.iter().all(has_met_first)
    }
}
