//! Which processes of a run are one attempt, and who holds each rank.
//!
//! A *taker* is a process that can begin an attempt by taking a rank. It stands for its other recordings
//! and for the descendants that inherit its rank. All who are not takers belong to the attempts in which
//! they lived.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use super::family::Family;
use super::{End, Life, group_by, have_rivals, jobs_by_ancestor};
use crate::description::{Role, State};

/// Where a recording belongs in its run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Membership {
    /// Several for one that survived a restart of others.
    pub(crate) attempts: RangeInclusive<usize>,
    pub(crate) role: Role,
}

/// Places each recording of a run. `took_part` says of each whether it has a step or a collective.
pub(crate) fn attempts(lives: &[Life<'_>], took_part: &[bool]) -> Vec<Membership> {
    // An importer has divided its traces into runs of one attempt, and has marked the helpers.
    if lives.iter().all(|life| life.who.state == State::Imported) {
        let role = |life: &Life<'_>| if life.who.header.took_part == 2 { Role::Helper } else { Role::Holder };
        return lives.iter().map(|life| Membership { attempts: 0..=0, role: role(life) }).collect();
    }
    let cast = Cast::new(lives, took_part);
    let takers = cast.takers();
    let mut history = AttemptHistory::new(&cast.lives, &takers);
    let (mut placed, mut held) = (std::mem::take(&mut history.takers), HashSet::new());
    for (&taker, attempts) in &placed {
        held.extend(attempts.clone().map(|attempt| (attempt, lives[taker].who.rank.unwrap_or(0))));
    }
    let mut roles: HashMap<_, _> = takers.iter().map(|&taker| (taker, Role::Holder)).collect();
    for head in cast.heads().filter(|head| takers.binary_search(head).is_err()) {
        let (life, mut attempts) = (&cast.lives[head], history.during(&cast.lives[head]));
        let last = *attempts.end();
        // A rank that has not come to its first step is still the one that the others wait for.
        let stands_in = !cast.is_agent[head] && !held.contains(&(last, life.who.rank.unwrap_or(0)));
        if stands_in && life.who.rank.is_some() {
            attempts = last..=last;
        }
        roles.insert(head, if stands_in { Role::Holder } else { Role::Helper });
        placed.insert(head, attempts);
    }
    let membership = |member: usize| {
        let (process, head) = (cast.process[member], cast.head[member]);
        let (of_head, lived) = (&placed[&head], history.during(&lives[member]));
        let within = |attempt: &usize| *attempt.clamp(of_head.start(), of_head.end());
        let is_ranked = lives[member].who.rank.is_some();
        let role = match process == head {
            _ if cast.took_part[process] => {
                if cast.helps_its_ancestor[process] {
                    Role::Helper
                } else {
                    Role::Holder
                }
            }
            true if cast.is_server[head] => Role::Holder,
            true if cast.family_took_part[head] => Role::Helper,
            true => roles[&head],
            false if is_ranked || cast.family_took_part[head] => Role::Helper,
            false => roles[&head],
        };
        let attempts = if process == head { of_head.clone() } else { within(lived.start())..=within(lived.end()) };
        Membership { attempts, role }
    };
    (0..lives.len()).map(membership).collect()
}

/// How the recordings of a run stand to each other. Each list has an item for each recording.
struct Cast<'a> {
    /// A head's life lasts as long as those that it stands for are known to be its own.
    lives: Vec<Life<'a>>,
    /// The first recording of its process.
    process: Vec<usize>,
    /// The eldest process that it follows into attempts, which may be its own.
    head: Vec<usize>,
    /// Of a process's first recording: whether any of them took part.
    took_part: Vec<bool>,
    /// Of a head: whether it or one that follows it took part.
    family_took_part: Vec<bool>,
    /// Whether it has its rank from an ancestor that took part.
    helps_its_ancestor: Vec<bool>,
    /// Whether it started a process that took part under a rank of its own.
    is_agent: Vec<bool>,
    /// Of a head: whether it is of no larger job, and its forks take part for it.
    is_server: Vec<bool>,
}

impl<'a> Cast<'a> {
    fn new(lives: &'a [Life<'a>], took_part: &[bool]) -> Self {
        let (family, all, no) = (Family::new(lives, 0..lives.len()), 0..lives.len(), vec![false; lives.len()]);
        let first_with_its_rank =
            |at| Some(family.first_of_process(at)).filter(|&first| lives[first].who.rank == lives[at].who.rank);
        let mut cast = Self {
            lives: lives.to_vec(),
            process: all.clone().map(|at| first_with_its_rank(at).unwrap_or(at)).collect(),
            head: all.clone().collect(),
            took_part: no.clone(),
            family_took_part: no.clone(),
            helps_its_ancestor: no.clone(),
            is_agent: no.clone(),
            is_server: no,
        };
        all.clone().for_each(|at| cast.took_part[cast.process[at]] |= took_part[at]);
        // An ancestor can start to record after its descendant, but it has the shorter lineage.
        let mut elders_first: Vec<_> = all.clone().collect();
        elders_first.sort_by_key(|&at| (cast.process[at] != at, lives[at].who.lineage.len()));
        let (mut is_placed, mut first_children) = (vec![false; lives.len()], HashMap::new());
        for at in elders_first {
            let (who, source) = (lives[at].who, family.source_of_rank(at).filter(|&source| is_placed[source]));
            let has_working_source =
                source.is_some_and(|source| cast.took_part[source] || cast.helps_its_ancestor[source]);
            cast.helps_its_ancestor[at] = who.rank.is_some() && has_working_source;
            // An idle process that runs a program under its own rank is a launcher's agent, and may restart it.
            let is_launched = !who.is_fork && cast.took_part[at] && !has_working_source;
            let parent = lives[at].lineage().nth(1);
            let server = who.family.map(|id| ("", id)).or(parent);
            let server = server.filter(|_| who.is_fork && (who.rank.is_none() || who.ranks == Some(1)));
            // Without a rank it may run one for each request. Only one that follows a death is a restart.
            let supervisor = parent.filter(|_| is_launched && who.rank.is_none() && source.is_some());
            let (head, is_own_life) = match (source.filter(|_| !is_launched), server.or(supervisor)) {
                _ if cast.process[at] != at => (cast.head[cast.process[at]], true),
                (Some(source), _) => (cast.head[source], false),
                (None, Some(elder)) => (*first_children.entry(elder).or_insert(at), true),
                (None, None) => (at, false),
            };
            if let Some(elder) = supervisor.filter(|_| lives[at].end == End::Unmarked) {
                first_children.remove(&elder);
            }
            if is_own_life && lives[at].alive_until_ns() > cast.lives[head].alive_until_ns() {
                cast.lives[head] = Life { who: lives[head].who, ..lives[at] };
            }
            if head == at && cast.took_part[at] {
                family.ancestors(at).for_each(|ancestor| cast.is_agent[ancestor] = true);
            }
            cast.is_server[head] |= server.is_some() && cast.took_part[at];
            cast.family_took_part[head] |= cast.took_part[at];
            (cast.head[at], is_placed[at]) = (head, true);
        }
        cast
    }

    fn heads(&self) -> impl Iterator<Item = usize> {
        (0..self.head.len()).filter(|&at| self.head[at] == at)
    }

    /// In order of their starts.
    fn takers(&self) -> Vec<usize> {
        let who = |at: usize| self.lives[at].who;
        let working: Vec<_> = self.heads().filter(|&at| self.family_took_part[at]).collect();
        let ranked = Presence::new(&self.lives, working.iter().copied().filter(|&at| who(at).rank.is_some()));
        let of_rank = group_by(working.iter().copied(), |at| Some(who(at).rank.unwrap_or(0)));
        let of_rank: HashMap<_, _> =
            of_rank.into_iter().map(|all| (who(all[0]).rank.unwrap_or(0), Presence::new(&self.lives, all))).collect();
        let programs: HashSet<_> = working.iter().map(|&at| &who(at).program).collect();
        let restarts: HashSet<_> = working.iter().map(|&at| (who(at).rank, who(at).restarts)).collect();
        let is_taker = |&at: &usize| {
            let life = &self.lives[at];
            // One without a rank counts as rank 0, unless a job with ranks runs beside it.
            if life.who.rank.is_none() && ranked.overlaps(life) {
                return false;
            }
            // An attempt can fail or hang before its first step.
            let was_cut_short = life.end != End::Exited && programs.contains(&life.who.program);
            let is_restart = life.who.restarts.is_some() && !restarts.contains(&(life.who.rank, life.who.restarts));
            let is_free = || of_rank.get(&life.who.rank.unwrap_or(0)).is_none_or(|holders| !holders.overlaps(life));
            self.family_took_part[at] || (was_cut_short || is_restart) && !self.is_agent[at] && is_free()
        };
        self.heads().filter(is_taker).collect()
    }
}

/// When any of some processes was alive: each start, with the latest end so far.
struct Presence(Vec<(u64, u64)>);

impl Presence {
    fn new(lives: &[Life<'_>], members: impl IntoIterator<Item = usize>) -> Self {
        let add = |until_ns: &mut u64, at: usize| {
            *until_ns = lives[at].alive_until_ns().max(*until_ns);
            Some((lives[at].start_ns(), *until_ns))
        };
        Self(members.into_iter().scan(0, add).collect())
    }

    fn overlaps(&self, life: &Life<'_>) -> bool {
        let begun = self.0.partition_point(|&(start_ns, _)| start_ns <= life.alive_until_ns());
        self.0[..begun].last().is_some_and(|&(_, until_ns)| life.start_ns() <= until_ns)
    }
}

/// The attempts of a run.
struct AttemptHistory {
    /// When each began, in order.
    starts_ns: Vec<u64>,
    takers: HashMap<usize, RangeInclusive<usize>>,
}

impl AttemptHistory {
    fn new(lives: &[Life<'_>], takers: &[usize]) -> Self {
        let jobs: Vec<_> = side_by_side(lives, takers).iter().map(|job| Succession::of(lives, job)).collect();
        let mut firsts: Vec<_> = jobs.iter().flat_map(|job| &job.firsts).copied().collect();
        firsts.sort_unstable();
        let mut takers = HashMap::new();
        for job in jobs {
            let number = |attempt: usize| firsts.partition_point(|&first| first < job.firsts[attempt]);
            takers.extend(
                job.takers.iter().map(|(at, attempts)| (*at, number(*attempts.start())..=number(*attempts.end()))),
            );
        }
        Self { starts_ns: firsts.iter().map(|&first| lives[first].start_ns()).collect(), takers }
    }

    fn during(&self, life: &Life<'_>) -> RangeInclusive<usize> {
        let at = |ns: u64| self.starts_ns.partition_point(|&start_ns| start_ns <= ns).saturating_sub(1);
        at(life.start_ns())..=at(life.alive_until_ns().max(life.start_ns()))
    }
}

/// Tells apart jobs that ran at the same time under one id, by their rendezvous or else by their launchers.
fn side_by_side(lives: &[Life<'_>], takers: &[usize]) -> Vec<Vec<usize>> {
    let is_ranked = takers.iter().all(|&at| lives[at].who.rank.is_some());
    if !is_ranked || !have_rivals(lives, takers) {
        return vec![takers.to_vec()];
    }
    let is_whole = |job: &Vec<usize>| {
        let ranks: HashSet<_> = job.iter().map(|&at| lives[at].who.rank).collect();
        lives[job[0]].who.ranks == Some(ranks.len() as u64)
    };
    let divide = |met: Vec<usize>| {
        Some(jobs_by_ancestor(lives, &met)).filter(|jobs| jobs.iter().all(is_whole)).unwrap_or(vec![met])
    };
    group_by(takers.iter().copied(), |at| Some(&lives[at].who.rendezvous)).into_iter().flat_map(divide).collect()
}

/// The attempts of one job.
struct Succession<'a> {
    lives: &'a [Life<'a>],
    /// The taker that began each attempt.
    firsts: Vec<usize>,
    takers: Vec<(usize, RangeInclusive<usize>)>,
}

/// Who holds a rank: usually one, but processes without a rank can be many.
struct Seat {
    /// Each with the attempt in which it came.
    holders: Vec<(usize, usize)>,
    longest_lived: usize,
}

impl<'a> Succession<'a> {
    /// The most time that a launcher takes to stop the other ranks, once it has begun to restart them.
    const LINGERING_NS: u64 = 60_000_000_000;

    fn of(lives: &'a [Life<'a>], takers: &[usize]) -> Self {
        let mut job = Self { lives, firsts: takers.first().copied().into_iter().collect(), takers: Vec::new() };
        let (mut seats, mut alive_until_ns) = (HashMap::<u64, Seat>::new(), 0);
        for &taker in takers {
            let (life, current) = (&lives[taker], job.firsts.len() - 1);
            let rank = life.who.rank.unwrap_or(0);
            let is_succeeded = |seat: &Seat| {
                let holder = &lives[seat.longest_lived];
                holder.alive_until_ns() < life.start_ns() || holder.who.restarts != life.who.restarts
            };
            let vacated = seats.get(&rank).is_some_and(is_succeeded).then(|| seats.remove(&rank)).flatten();
            let mut begins_attempt = match (life.who.ranks, lives[job.firsts[current]].who.ranks) {
                (Some(size), Some(earlier)) => size != earlier && alive_until_ns < life.start_ns(),
                _ => false,
            };
            for (holder, first) in vacated.into_iter().flat_map(|seat| seat.holders) {
                let is_same_launch = lives[holder].who.restarts == life.who.restarts;
                let last = job.last_attempt(first, |next| is_same_launch && Self::went_on(&lives[holder], next));
                begins_attempt |= last == current;
                job.takers.push((holder, first..=last));
            }
            job.firsts.extend(begins_attempt.then_some(taker));
            let seat = seats.entry(rank).or_insert(Seat { holders: Vec::new(), longest_lived: taker });
            seat.holders.push((taker, job.firsts.len() - 1));
            if life.alive_until_ns() > lives[seat.longest_lived].alive_until_ns() {
                seat.longest_lived = taker;
            }
            alive_until_ns = life.alive_until_ns().max(alive_until_ns);
        }
        for (holder, first) in seats.into_values().flat_map(|seat| seat.holders) {
            let last = job.last_attempt(first, |next| next.start_ns() <= lives[holder].alive_until_ns());
            job.takers.push((holder, first..=last));
        }
        job
    }

    /// The last attempt from `first` on that a holder lived into, going by the taker that began it.
    fn last_attempt(&self, first: usize, lived_into: impl Fn(&Life<'_>) -> bool) -> usize {
        first + self.firsts[first + 1..].partition_point(|&next| lived_into(&self.lives[next]))
    }

    /// Whether a holder that was replaced later had survived the start of `next`, and was not just slow
    /// to end with the rest of its attempt.
    fn went_on(holder: &Life<'_>, next: &Life<'_>) -> bool {
        let lifetime_ns = holder.last_seen_ns.saturating_sub(holder.start_ns());
        holder.last_seen_ns.saturating_sub(next.start_ns()) > (lifetime_ns / 4).min(Self::LINGERING_NS)
    }
}
