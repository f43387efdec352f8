//! Collectives on which the members of a group disagree.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use steptrace_decode::batch::{Batch, BatchSink, RowId, Split};
use steptrace_decode::index::{CallId, Group, GroupNumber, sizes_may_differ};
use steptrace_decode::{Context, EventKind, Run, Selection, Status};

use super::finding::{Cause, Details, Finding, Mismatch, Variant};
use super::wording;
use crate::Result;
use crate::explain::{Confidence, StepName, Who};

/// Of all groups together, about so many of the latest calls are compared.
const MOST_CALLS: u64 = 50_000;
const MOST_WAYS: usize = 8;

/// How a member called a collective.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Way {
    row: RowId,
    bytes: Option<u64>,
    size: Option<u64>,
}

#[derive(Default)]
struct Call {
    /// Each with its first process, and how many members called so.
    ways: Vec<(Way, usize, u32)>,
    step: Option<StepName>,
    last_arrival_ns: u64,
    is_unfinished: bool,
}

impl Call {
    fn merge(&mut self, other: Self) {
        for (way, process, count) in other.ways {
            match self.ways.iter().position(|known| known.0 == way) {
                Some(at) => self.ways[at] = (way, process.min(self.ways[at].1), count + self.ways[at].2),
                None if self.ways.len() < MOST_WAYS => self.ways.push((way, process, count)),
                None => {}
            }
        }
        self.step = self.step.take().max(other.step);
        self.last_arrival_ns = self.last_arrival_ns.max(other.last_arrival_ns);
        self.is_unfinished |= other.is_unfinished;
    }

    /// The ways that disagree, the rarest first. One that leaves out a size agrees with any.
    fn variants(&self, run: &Run) -> Vec<Variant> {
        let agree = |one: Option<u64>, other: Option<u64>| one.zip(other).is_none_or(|(one, other)| one == other);
        let (mut ways, mut variants) = (self.ways.clone(), Vec::<Variant>::new());
        ways.sort_by_key(|&(way, process, _)| (process, way.bytes, way.size, run.row(way.row)));
        for (Way { row, bytes, size }, process, processes) in ways {
            let name = run.row(row).name.as_deref().unwrap_or("");
            let may_differ = !self.is_unfinished && sizes_may_differ(name);
            let is_same = |known: &&mut Variant| {
                known.name == name && agree(known.size, size) && (may_differ || agree(known.bytes, bytes))
            };
            match variants.iter_mut().find(is_same) {
                Some(known) => {
                    (known.bytes, known.size, known.processes) =
                        (known.bytes.or(bytes), known.size.or(size), known.processes + processes)
                }
                None => variants.push(Variant {
                    name: name.to_owned(),
                    bytes,
                    size,
                    processes,
                    first: Who::of(run, process),
                }),
            }
        }
        variants.sort_by_key(|variant| variant.processes);
        variants
    }
}

struct Calls<'a> {
    run: &'a Run,
    /// The groups to compare, each from a number on.
    from_seq: &'a FxHashMap<GroupNumber, u64>,
    found: FxHashMap<CallId, Call>,
}

impl BatchSink for Calls<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        let collectives = (0..batch.len()).filter(|&at| batch.kinds()[at] == EventKind::Collective);
        for span in collectives.filter_map(|at| batch.span(at)) {
            let (Some(call), Some(collective)) = (self.run.links().call_of(&span), span.collective()) else { continue };
            if self.from_seq.get(&call.id.group).is_some_and(|&seq| call.id.seq >= seq) {
                let way = Way { row: span.row(), bytes: span.bytes(), size: collective.size };
                self.found.entry(call.id).or_default().merge(Call {
                    ways: vec![(way, batch.process().index(), 1)],
                    step: span.step().map(|step| StepName { id: step.id, session: step.session.map(str::to_owned) }),
                    last_arrival_ns: span.start_ns(),
                    is_unfinished: span.status() == Status::Open || span.failure().is_some(),
                });
            }
        }
    }
}

/// Members that made the very same calls have equal digests, and most groups need no closer look.
fn may_disagree(group: &Group<'_>) -> bool {
    !group.is_ambiguous && group.members.windows(2).any(|pair| pair[0].digest != pair[1].digest)
}

/// The first mismatch of each group, the earliest first.
pub(super) fn find(run: &Run, selection: &Selection, context: &Context) -> Result<Vec<Finding>> {
    let groups: Vec<_> = run.links().groups().filter(may_disagree).collect();
    let Some(each) = MOST_CALLS.checked_div(groups.len() as u64) else { return Ok(Vec::new()) };
    let from_seq = |group: &Group<'_>| {
        let last_seq = group.members.iter().map(|member| member.last_seq).max().unwrap_or(0);
        (group.number, last_seq.saturating_sub(each))
    };
    let from_seq = groups.iter().map(from_seq).collect();
    let new_sink = || Calls { run, from_seq: &from_seq, found: FxHashMap::default() };
    let mut calls = BTreeMap::<_, Call>::new();
    for (id, call) in
        context.scan_parallel(run, selection, Split::Batches, new_sink)?.0.into_iter().flat_map(|sink| sink.found)
    {
        calls.entry((id.group, id.seq)).or_default().merge(call);
    }
    let first_of = |group: &Group<'_>| {
        let mut all = calls.range((group.number, 0)..=(group.number, u64::MAX)).filter_map(|(&(_, seq), call)| {
            let variants = (call.ways.len() > 1).then(|| call.variants(run)).filter(|variants| variants.len() > 1)?;
            // A member that uses one number twice leaves it open which calls belong together.
            let parts = variants.iter().map(|variant| variant.processes as usize).sum::<usize>();
            (parts <= group.members.len()).then_some((seq, call, variants))
        });
        let (seq, call, calls) = all.next()?;
        let mismatch = Mismatch { group: group.name.to_owned(), seq, calls, later: all.count() as u64 };
        Some((call.last_arrival_ns, finding(mismatch, call.step.clone())))
    };
    let mut found: Vec<_> = groups.iter().filter_map(first_of).collect();
    found.sort_by_key(|(at_ns, _)| *at_ns);
    Ok(found.into_iter().map(|(_, finding)| finding).collect())
}

/// The rarest call is blamed, if there is one.
fn finding(mismatch: Mismatch, step: Option<StepName>) -> Finding {
    let (rarest, text) = (mismatch.calls[0].clone(), wording::mismatch(&mismatch, step.as_ref()));
    let is_rarest = rarest.processes < mismatch.calls[1].processes;
    let mut finding = Finding::new(Cause::Mismatch, Confidence::Shown, Details::Mismatch(mismatch));
    if is_rarest {
        finding.culprit = (&rarest.first).into();
    }
    (finding.name, finding.text) = (Some(rarest.name), text);
    finding.set_step(step);
    finding
}
