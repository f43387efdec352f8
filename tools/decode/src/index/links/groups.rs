//! The groups that call collectives together, and their members.
//!
//! A *member* is a rank in a group. It is a process, or a thread if several threads of a process make the
//! same calls. A *call* is one collective: a group and a sequence number. A member that uses a number
//! again, or gives another size, has made the group again, and is in a new group from there on.
//!
//! A collective's kernels are a call of their own, in another group than the host's spans that asked for them.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_format::EventKind;

use super::{Links, sizes_may_differ};
use crate::event::Span;
use crate::index::hash;
use crate::packed::{Record, Sorter, Table};
use crate::record;
use crate::run::Run;

/// A member can join any of this many latest groups of a name.
const MOST_JOINABLE: usize = 64;
/// Past this, the gaps among a member's oldest sequence numbers are forgotten.
const MOST_RANGES: usize = 64;
/// Stands for a rank or a size that was not given.
const UNKNOWN: u64 = u64::MAX;

/// A group's place in [`Links::groups`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupNumber(u32);

impl GroupNumber {
    /// The place, from 0.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Names one collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId {
    /// Its group.
    pub group: GroupNumber,
    /// Its number in the group.
    pub seq: u64,
}

/// One member's part in a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The collective.
    pub id: CallId,
    /// The member's place in [`Group::members`].
    pub member: u32,
}

/// Those that call collectives together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group<'a> {
    /// Its place.
    pub number: GroupNumber,
    /// Its name.
    pub name: &'a str,
    /// The largest size that a member gave.
    pub size: Option<u64>,
    /// The group that had its name before.
    pub previous: Option<GroupNumber>,
    /// Whether it has more members than its size, as when several groups share a name.
    pub is_ambiguous: bool,
    /// Those that were seen to call, by rank.
    pub members: Vec<Member>,
}

/// A rank in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its place in [`Run::processes`].
    pub process: usize,
    /// Its rank in the group.
    pub rank: Option<u64>,
    /// The serial of the thread of its last call.
    pub thread: u32,
    /// The number of its first call.
    pub first_seq: u64,
    /// The number of its last call.
    pub last_seq: u64,
    /// When its first call began.
    pub first_ns: u64,
    /// When its last call began.
    pub last_ns: u64,
    /// Equal for members that made the same calls: in number, name, size and, where they must agree, bytes.
    pub digest: u64,
}

/// Who made a call, and when.
#[derive(Clone, Copy, Debug)]
pub(in crate::index) struct CallSite {
    /// A hash of the run, the attempt, the group's name, and whether a device made the call.
    pub(in crate::index) group: u64,
    pub(in crate::index) seq: u64,
    pub(in crate::index) process: usize,
    pub(in crate::index) start_ns: u64,
    rank: u64,
    size: u64,
    thread: u32,
}

impl CallSite {
    pub(in crate::index) fn of(span: &Span<'_>) -> Option<Self> {
        span.collective().map(|collective| Self {
            group: match (hash((span.process().execution(), collective.group)), span.kind()) {
                (group, EventKind::DeviceWork) => hash(group),
                (group, _) => group,
            },
            seq: collective.seq,
            process: span.process().index(),
            start_ns: span.start_ns(),
            rank: collective.rank.unwrap_or(UNKNOWN),
            size: collective.size.unwrap_or(UNKNOWN),
            thread: span.thread_serial(),
        })
    }
}

record! {
    /// Calls of one thread whose numbers count up by one.
    struct Streak { group, first_ns, process, rank, thread, size, first_seq, last_seq, last_ns, first_end_ns, last_end_ns, first_step_id, digest }
}

record! {
    struct PackedGroup { name, size, is_made_again, is_ambiguous, first_member }
}

record! {
    /// Its fields are in the order of a group's members.
    struct PackedMember { rank, process, thread, first_seq, last_seq, first_ns, last_ns, digest }
}

record! {
    /// Where a member's calls belong from a time on. `thread` is 0 unless the member is a thread.
    struct Membership { name, process, rank, thread, from_ns, group, member }
}

impl Record for Streak {}
impl Record for Membership {}

#[derive(Default)]
pub(super) struct StreakCollector {
    streaks: Sorter<Streak>,
    /// By group and thread.
    growing: FxHashMap<(u64, u32), Streak>,
    names: FxHashMap<u64, String>,
    /// By the hash of a collective's name.
    sizes_may_differ: FxHashMap<u64, bool>,
}

impl StreakCollector {
    pub(super) fn see(&mut self, span: &Span<'_>) {
        let Some(CallSite { group, seq, process, start_ns, rank, size, thread }) = CallSite::of(span) else { return };
        let name = hash(span.name());
        let may_differ = *self.sizes_may_differ.entry(name).or_insert_with(|| sizes_may_differ(span.name()));
        // Each rank's library picks its own kernel, so kernels need not agree.
        let digest = match span.kind() {
            EventKind::DeviceWork => 0,
            _ => hash((seq, name, size, span.bytes().filter(|_| !may_differ))),
        };
        if let Some(streak) = self.growing.get_mut(&(group, thread))
            && (streak.rank, streak.size, streak.last_seq.checked_add(1)) == (rank, size, Some(seq))
            && streak.last_ns <= start_ns
        {
            (streak.last_seq, streak.last_ns, streak.last_end_ns) = (seq, start_ns, span.end_ns());
            streak.digest = streak.digest.wrapping_add(digest);
            return;
        }
        self.names.entry(group).or_insert_with(|| span.collective().map_or("", |found| found.group).to_owned());
        let streak = Streak {
            group,
            first_ns: start_ns,
            process: process as u64,
            rank,
            thread: thread.into(),
            size,
            first_seq: seq,
            last_seq: seq,
            last_ns: start_ns,
            first_end_ns: span.end_ns(),
            last_end_ns: span.end_ns(),
            first_step_id: span.step_id().unwrap_or(UNKNOWN),
            digest,
        };
        self.growing.insert((group, thread), streak).into_iter().for_each(|ended| self.streaks.push(ended));
    }

    /// Streaks end with their batch, so that they are the same however the batches are shared out.
    pub(super) fn end_batch(&mut self) {
        self.growing.drain().for_each(|(_, streak)| self.streaks.push(streak));
    }
}

/// A process, a rank, and a thread or 0.
type MemberKey = (u64, u64, u64);

/// A group that members can still join.
struct Forming {
    size: u64,
    first_ns: u64,
    first_step_id: u64,
    members: FxHashMap<MemberKey, PackedMember>,
    ranks: FxHashSet<u64>,
}

/// What a member has done in its current group.
struct History {
    group: usize,
    size: u64,
    /// In the order in which they were used.
    seqs: Vec<RangeInclusive<u64>>,
}

impl History {
    fn is_continued_by(&self, streak: &Streak, may_have_lost: impl Fn() -> bool) -> bool {
        let is_used = |seqs: &RangeInclusive<u64>| streak.first_seq <= *seqs.end() && *seqs.start() <= streak.last_seq;
        let starts_over = streak.first_seq <= 1 && *self.seqs[0].start() > 1 && may_have_lost();
        let has_other_size = self.size != streak.size && self.size.max(streak.size) != UNKNOWN;
        !(self.seqs.iter().any(is_used) || starts_over || has_other_size)
    }

    fn add(&mut self, streak: &Streak) {
        self.size = self.size.min(streak.size);
        match self.seqs.last_mut().filter(|last| last.end().checked_add(1) == Some(streak.first_seq)) {
            Some(last) => *last = *last.start()..=streak.last_seq,
            None => self.seqs.push(streak.first_seq..=streak.last_seq),
        }
        if self.seqs.len() > MOST_RANGES {
            let second = self.seqs.remove(1);
            self.seqs[0] = *self.seqs[0].start().min(second.start())..=*self.seqs[0].end().max(second.end());
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Groups {
    groups: Table<PackedGroup>,
    members: Table<PackedMember>,
    memberships: Table<Membership>,
    names: FxHashMap<u64, String>,
}

/// The processes and ranks of which two threads were in one call at once.
fn threads_as_members(streaks: impl Iterator<Item = Streak>) -> FxHashSet<(u64, u64)> {
    let (mut latest, mut found) = (FxHashMap::default(), FxHashSet::default());
    for streak in streaks {
        if let Some(before) = latest.insert((streak.process, streak.rank), streak)
            && before.thread != streak.thread
            && (before.first_seq == streak.first_seq && streak.first_ns < before.first_end_ns
                || before.last_seq == streak.last_seq
                    && before.last_ns.max(streak.last_ns) < before.last_end_ns.min(streak.last_end_ns))
        {
            found.insert((streak.process, streak.rank));
        }
    }
    found
}

impl Groups {
    pub(super) fn form(collectors: Vec<StreakCollector>, run: &Run) -> Self {
        let (mut all, mut streaks, mut memberships) = (Self::default(), Sorter::default(), Sorter::default());
        for collector in collectors {
            streaks.append(collector.streaks);
            all.names.extend(collector.names);
        }
        let mut streaks = streaks.sorted().peekable();
        while let Some(&Streak { group: name, .. }) = streaks.peek() {
            let of_name = std::iter::from_fn(|| streaks.next_if(|next| next.group == name)).collect();
            all.form_under_one_name(run, name, of_name, &mut memberships);
        }
        Self { memberships: memberships.sorted().collect(), ..all }
    }

    /// The streaks are in order of time.
    fn form_under_one_name(
        &mut self,
        run: &Run,
        name: u64,
        streaks: Table<Streak>,
        memberships: &mut Sorter<Membership>,
    ) {
        let (by_thread, first_group) = (threads_as_members(streaks.iter()), self.groups.len());
        let (mut forming, mut histories) = (VecDeque::<Forming>::new(), FxHashMap::<MemberKey, History>::default());
        let mut first_ranks = FxHashMap::default();
        for streak in streaks.drain() {
            let Streak { process, rank, thread, size, first_seq, last_seq, first_ns, last_ns, first_step_id, .. } =
                streak;
            let key = (process, rank, if by_thread.contains(&(process, rank)) { thread } else { 0 });
            let (recorder, closed) = (&run.processes()[process as usize], self.groups.len());
            let current = histories.get(&key).filter(|history| history.group >= closed);
            if !current
                .is_some_and(|history| history.is_continued_by(&streak, || recorder.lost_events_during(0, first_ns)))
            {
                let is_alike = |group: &Forming| group.size == size && group.first_step_id == first_step_id;
                let is_free = |group: &Forming| rank == UNKNOWN || key.2 != 0 || !group.ranks.contains(&rank);
                let alike =
                    |from: usize| (from..forming.len()).find(|&at| is_alike(&forming[at]) && is_free(&forming[at]));
                let has_changed_rank = *first_ranks.entry((process, thread)).or_insert(rank) != rank;
                let place = match histories.get(&key) {
                    Some(history) => {
                        let next = (history.group + 1).saturating_sub(closed);
                        alike(next).or((next..forming.len()).find(|&at| is_free(&forming[at])))
                    }
                    // One that takes another's rank has made the group again, unless both were there from the start.
                    None => alike(0).or(forming.len().checked_sub(1).filter(|&last| {
                        is_free(&forming[last]) || !has_changed_rank && recorder.started_ns() <= forming[last].first_ns
                    })),
                };
                let place = place.unwrap_or_else(|| {
                    let (members, ranks) = Default::default();
                    forming.push_back(Forming { size, first_ns, first_step_id, members, ranks });
                    forming.len() - 1
                });
                let group = &mut forming[place];
                group.size = if size.max(group.size) == UNKNOWN { size.min(group.size) } else { size.max(group.size) };
                group.ranks.insert(rank);
                group
                    .members
                    .insert(key, PackedMember { rank, process, first_seq, first_ns, ..PackedMember::default() });
                histories.insert(key, History { group: closed + place, size, seqs: Vec::new() });
            }
            let Some(history) = histories.get_mut(&key) else { continue };
            history.add(&streak);
            let member = forming[history.group - closed].members.entry(key).or_default();
            member.digest = member.digest.wrapping_add(streak.digest);
            if member.last_ns <= last_ns {
                (member.thread, member.last_seq, member.last_ns) = (thread, last_seq, last_ns);
            }
            if forming.len() > MOST_JOINABLE {
                forming.pop_front().into_iter().for_each(|group| self.close(name, first_group, group, memberships));
            }
        }
        forming.into_iter().for_each(|group| self.close(name, first_group, group, memberships));
    }

    fn close(&mut self, name: u64, first_group: usize, forming: Forming, memberships: &mut Sorter<Membership>) {
        let (group, size, first_member) = (self.groups.len() as u64, forming.size, self.members.len() as u64);
        let mut members: Vec<_> = forming.members.into_iter().map(|((.., thread), member)| (member, thread)).collect();
        members.sort_unstable();
        let (is_made_again, is_ambiguous) = ((group > first_group as u64).into(), (members.len() as u64 > size).into());
        self.groups.push(PackedGroup { name, size, is_made_again, is_ambiguous, first_member });
        for ((packed, thread), member) in members.into_iter().zip(0..) {
            let PackedMember { process, rank, first_ns: from_ns, .. } = packed;
            self.members.push(packed);
            memberships.push(Membership { name, process, rank, thread, from_ns, group, member });
        }
    }
}

impl Links {
    /// The collective that a span is one member's part of. `None` if it is none, or if its group is ambiguous.
    pub fn call_of(&self, span: &Span<'_>) -> Option<Call> {
        self.call_at(&CallSite::of(span)?)
    }

    pub(in crate::index) fn call_at(&self, site: &CallSite) -> Option<Call> {
        let key = |found: &Membership| (found.name, found.process, found.rank, found.thread);
        let find = |thread: u32| {
            let wanted = (site.group, site.process as u64, site.rank, thread.into());
            let found =
                self.groups.memberships.last_before(|found| (key(found), found.from_ns) <= (wanted, site.start_ns));
            found.filter(|found| key(found) == wanted)
        };
        let Membership { group, member, .. } = find(0).or_else(|| find(site.thread))?;
        let call = Call { id: CallId { group: GroupNumber(group as u32), seq: site.seq }, member: member as u32 };
        (self.groups.groups.get(group as usize)?.is_ambiguous == 0).then_some(call)
    }

    /// One group. Panics if the number is not that of a group of this run.
    pub fn group(&self, number: GroupNumber) -> Group<'_> {
        let Groups { groups, members, names, .. } = &self.groups;
        let group = groups.get(number.index()).expect("the number of a group of this run");
        let end = groups.get(number.index() + 1).map_or(usize::MAX, |next| next.first_member as usize);
        let known = |value: u64| (value != UNKNOWN).then_some(value);
        let member = |PackedMember { rank, process, thread, first_seq, last_seq, first_ns, last_ns, digest }| Member {
            process: process as usize,
            rank: known(rank),
            thread: thread as u32,
            first_seq,
            last_seq,
            first_ns,
            last_ns,
            digest,
        };
        Group {
            number,
            name: &names[&group.name],
            size: known(group.size),
            previous: (group.is_made_again != 0).then(|| GroupNumber(number.0 - 1)),
            is_ambiguous: group.is_ambiguous != 0,
            members: members.range(group.first_member as usize..end).map(member).collect(),
        }
    }

    /// All groups. Those of one name are together, in the order in which they were made.
    pub fn groups(&self) -> impl DoubleEndedIterator<Item = Group<'_>> {
        (0..self.groups.groups.len()).map(|at| self.group(GroupNumber(at as u32)))
    }
}
