//! The collectives of a whole run: who joined, who was last, and who disagreed.

use rustc_hash::FxHashMap;
use steptrace_decode::index::sizes_may_differ;
use steptrace_decode::{Collective, Span};

use super::model::{CallForm, Mismatch};
use super::steps::{StepKey, step_key};
use crate::join_keys::{group_key, hash};

/// Past this many, each decoding thread forgets the older half of each group's calls.
const MOST_CALLS: usize = 100_000;

/// When the processes reached one collective.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Arrivals {
    pub(super) count: u32,
    sum_ns: u128,
    /// The time and the process.
    last: (u64, u32),
}

impl Arrivals {
    pub(super) fn one(at_ns: u64, process: u32) -> Self {
        Self { count: 1, sum_ns: at_ns.into(), last: (at_ns, process) }
    }

    pub(super) fn merge(self, other: Self) -> Self {
        Self { count: self.count + other.count, sum_ns: self.sum_ns + other.sum_ns, last: self.last.max(other.last) }
    }

    /// The last process, and how long after the others' mean it came.
    pub(super) fn latecomer(&self) -> Option<(u32, u64)> {
        let mean_ns = (self.sum_ns - u128::from(self.last.0)).checked_div(self.count.checked_sub(1)?.into())?;
        Some((self.last.1, self.last.0 - mean_ns as u64))
    }
}

#[derive(Clone, Copy)]
struct Form {
    name: u64,
    bytes: Option<u64>,
    size: Option<u64>,
    process: u32,
    processes: u32,
}

#[derive(Default)]
struct Call {
    arrivals: Arrivals,
    forms: Vec<Form>,
    step: Option<StepKey>,
    latest_process: Option<u32>,
    /// One process used this number twice, so the parts cannot be told apart.
    repeats: bool,
    is_unfinished: bool,
}

impl Call {
    fn add_form(&mut self, form: Form) {
        const MOST_FORMS: usize = 8;
        let agree = |one: Option<u64>, other: Option<u64>| one.zip(other).is_none_or(|(one, other)| one == other);
        let is_same =
            |known: &Form| known.name == form.name && agree(known.bytes, form.bytes) && agree(known.size, form.size);
        if let Some(known) = self.forms.iter_mut().find(|known| is_same(known)) {
            (known.bytes, known.size) = (known.bytes.or(form.bytes), known.size.or(form.size));
            (known.process, known.processes) = (known.process.min(form.process), known.processes + form.processes);
        } else if self.forms.len() < MOST_FORMS {
            self.forms.reserve_exact(1);
            self.forms.push(form);
        }
    }

    fn is_joined(&self) -> bool {
        let size = self.forms.iter().filter_map(|form| form.size).max();
        !self.repeats && size.is_none_or(|size| u64::from(self.arrivals.count) <= size)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Member {
    pub(super) rank: Option<u64>,
    /// The start and the number of its latest call.
    pub(super) latest: (u64, u64),
}

#[derive(Default)]
pub(super) struct Group {
    pub(super) name: String,
    pub(super) members: FxHashMap<u32, Member>,
    calls: FxHashMap<u64, Call>,
    forgotten_below: u64,
}

impl Group {
    fn add_member(&mut self, process: u32, member: Member) {
        let known = self.members.entry(process).or_insert(member);
        known.latest = known.latest.max(member.latest);
    }

    fn forget_below(&mut self, seq: u64) {
        self.forgotten_below = self.forgotten_below.max(seq);
        self.calls.retain(|&seq, _| seq >= self.forgotten_below);
    }
}

#[derive(Default)]
pub(super) struct Calls {
    pub(super) groups: FxHashMap<u64, Group>,
    names: FxHashMap<u64, String>,
    count: usize,
}

impl Calls {
    pub(super) fn add(&mut self, span: &Span<'_>, collective: &Collective<'_>, is_unfinished: bool) {
        let (process, name) = (span.process().index() as u32, hash(span.name()));
        self.names.entry(name).or_insert_with(|| span.name().to_owned());
        let group = self.groups.entry(group_key(span, collective));
        let group = group.or_insert_with(|| Group { name: collective.group.to_owned(), ..Group::default() });
        group.add_member(process, Member { rank: collective.rank, latest: (span.start_ns(), collective.seq) });
        if collective.seq < group.forgotten_below {
            return;
        }
        let call = group.calls.entry(collective.seq).or_insert_with(|| {
            self.count += 1;
            Call { step: span.step().map(|step| step_key(span, &step)), ..Call::default() }
        });
        call.repeats |= call.latest_process.replace(process) == Some(process);
        call.is_unfinished |= is_unfinished;
        call.arrivals = call.arrivals.merge(Arrivals::one(span.start_ns(), process));
        call.add_form(Form { name, bytes: span.bytes(), size: collective.size, process, processes: 1 });
        if self.count > MOST_CALLS {
            self.forget_older_half();
        }
    }

    fn forget_older_half(&mut self) {
        for group in self.groups.values_mut().filter(|group| !group.calls.is_empty()) {
            let mut seqs: Vec<_> = group.calls.keys().copied().collect();
            let middle = seqs.len() / 2;
            group.forget_below(*seqs.select_nth_unstable(middle).1);
        }
        self.count = MOST_CALLS / 2;
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.names.extend(other.names);
        for (key, theirs) in other.groups {
            let group = self.groups.entry(key).or_default();
            group.name = theirs.name;
            theirs.members.into_iter().for_each(|(process, member)| group.add_member(process, member));
            for (seq, part) in theirs.calls {
                let call = group.calls.entry(seq).or_default();
                call.repeats |= part.repeats || call.latest_process == part.latest_process;
                call.is_unfinished |= part.is_unfinished;
                (call.arrivals, call.step) = (call.arrivals.merge(part.arrivals), call.step.or(part.step));
                part.forms.into_iter().for_each(|form| call.add_form(form));
            }
            group.forget_below(theirs.forgotten_below);
        }
    }

    pub(super) fn mismatches(&self) -> Vec<Mismatch> {
        let disagrees = |call: &Call| {
            let first = &call.forms[0];
            call.forms.len() > 1
                && call.is_joined()
                && (call.is_unfinished
                    || call.forms.iter().any(|form| (form.name, form.size) != (first.name, first.size))
                    || !sizes_may_differ(&self.names[&first.name]))
        };
        let first_of = |group: &Group| {
            let all: Vec<_> = group.calls.iter().filter(|(_, call)| disagrees(call)).collect();
            let &(&seq, call) = all.iter().min_by_key(|(seq, _)| **seq)?;
            let describe = |form: &Form| CallForm {
                name: self.names[&form.name].clone(),
                bytes: form.bytes,
                size: form.size,
                process: form.process as usize,
                processes: form.processes,
            };
            let mut forms: Vec<_> = call.forms.iter().map(describe).collect();
            forms.sort_by_key(|form| (form.processes, form.process));
            let (step, later) = (call.step.map(|step| step.1), all.len() as u64 - 1);
            Some((call.arrivals.last, Mismatch { group: group.name.clone(), seq, step, forms, later }))
        };
        let mut found: Vec<_> = self.groups.values().filter_map(first_of).collect();
        found.sort_by_key(|(time, _)| *time);
        found.into_iter().map(|(_, mismatch)| mismatch).collect()
    }

    /// For each step of the session that has collectives: who kept the others waiting longest, and how long.
    pub(super) fn stragglers(&self, session: u64) -> Vec<(u32, u64)> {
        let mut late = FxHashMap::<(u64, u32), u64>::default();
        let calls = self.groups.values().flat_map(|group| group.calls.values());
        for call in calls.filter(|call| call.is_joined() && !call.is_unfinished) {
            if let Some(((_, id), (process, ns))) =
                call.step.filter(|step| step.0 == session).zip(call.arrivals.latecomer())
            {
                let total = late.entry((id, process)).or_default();
                *total = total.saturating_add(ns);
            }
        }
        let mut worst = FxHashMap::<u64, (u64, u32)>::default();
        for ((id, process), ns) in late {
            let worst = worst.entry(id).or_default();
            *worst = (ns, process).max(*worst);
        }
        worst.into_values().map(|(ns, process)| (process, ns)).collect()
    }
}
