//! Which processes are one run.

use std::collections::{HashMap, HashSet};

use super::family::Family;
use super::sets::Sets;
use super::{Life, group_by, jobs_by_ancestor};

/// Divides recordings into runs. They are one if they share an id. Lacking one, they are if they descend
/// from one another, lived at the same time under one parent, or were the ranks of one job.
///
/// An id that `record` made up joins those that have it, and does not keep them from other hosts' ranks.
pub(crate) fn runs(lives: &[Life<'_>]) -> Vec<Vec<usize>> {
    let (mut sets, all) = (Sets::new(lives.len()), 0..lives.len());
    group_by(all.clone(), |at| lives[at].who.run.as_ref()).iter().for_each(|run| sets.join_all(run));
    for started_together in group_by(all.clone(), |at| lives[at].who.made_up_run.as_ref()) {
        // A launcher's agent has only the made-up id, and its workers the launcher's.
        let ids: HashSet<_> = started_together.iter().filter_map(|&at| lives[at].who.given_run()).collect();
        if ids.len() == 1 {
            sets.join_all(&started_together);
        }
    }
    let unnamed: Vec<_> = all.clone().filter(|&at| lives[at].who.run.is_none()).collect();
    join_relatives(lives, &unnamed, &mut sets);
    join_siblings(lives, &unnamed, &mut sets);
    let unclaimed: Vec<_> = all.filter(|&at| lives[at].who.given_run().is_none()).collect();
    join_ranks(lives, &unclaimed, &mut sets);
    sets.into_groups()
}

fn join_relatives(lives: &[Life<'_>], members: &[usize], sets: &mut Sets) {
    let family = Family::new(lives, members.iter().copied());
    for &member in members {
        family.ancestors(member).chain([family.first_of_process(member)]).for_each(|other| sets.join(member, other));
    }
    // A server need not record for its forks to be one run.
    let server = |at: usize| lives[at].lineage().nth(1).filter(|_| lives[at].who.is_fork);
    group_by(members.iter().copied(), server).iter().for_each(|forks| sets.join_all(forks));
    group_by(members.iter().copied(), |at| lives[at].who.family).iter().for_each(|forks| sets.join_all(forks));
}

fn join_siblings(lives: &[Life<'_>], members: &[usize], sets: &mut Sets) {
    let parent = |at: usize| Some((lives[at].lineage().nth(1)?, &lives[at].who.rendezvous));
    for siblings in group_by(members.iter().copied(), parent) {
        let by_id: HashMap<_, _> = siblings.iter().map(|&at| (lives[at].who.lineage[0], at)).collect();
        let (mut longest_lived, mut by_rank) = (siblings[0], HashMap::new());
        for member in siblings {
            let life = &lives[member];
            if life.start_ns() <= lives[longest_lived].alive_until_ns() {
                sets.join(member, longest_lived);
            }
            if life.alive_until_ns() > lives[longest_lived].alive_until_ns() {
                longest_lived = member;
            }
            // One that is killed while it is idle has left no sign of how long it lived.
            life.who.live_siblings.iter().filter_map(|id| by_id.get(id)).for_each(|&other| sets.join(member, other));
            // A launcher that counts its restarts is no mere supervisor.
            let earlier = by_rank.insert(life.who.rank, member);
            earlier.filter(|&at| lives[at].who.restarts < life.who.restarts).inspect(|&at| sets.join(member, at));
        }
    }
}

/// Joins those that lived at the same time as distinct ranks of a job of one size.
fn join_ranks(lives: &[Life<'_>], members: &[usize], sets: &mut Sets) {
    let family = Family::new(lives, members.iter().copied());
    let job = |at: usize| {
        let who = lives[at].who;
        let is_own_rank = family.first_of_process(at) == at && family.source_of_rank(at).is_none();
        // Without a size, only a common parent suggests a job.
        let parent = if who.ranks.is_none() { Some(lives[at].lineage().nth(1)?) } else { None };
        (who.rank.is_some() && who.ranks != Some(1) && is_own_rank).then_some((who.ranks, &who.rendezvous, parent))
    };
    for candidates in group_by(members.iter().copied(), job) {
        let (mut together, mut ranks, mut alive_until_ns, mut gone_after_ns) = (Vec::new(), HashSet::new(), 0, 0);
        let mut close =
            |together: &[usize]| jobs_by_ancestor(lives, together).iter().for_each(|job| sets.join_all(job));
        for member in candidates {
            let life = &lives[member];
            let may_be_awaited = !ranks.contains(&life.who.rank) && life.start_ns() <= gone_after_ns;
            if life.start_ns() > alive_until_ns && !may_be_awaited {
                close(&std::mem::take(&mut together));
                (ranks, gone_after_ns) = (HashSet::new(), 0);
            }
            together.push(member);
            ranks.insert(life.who.rank);
            alive_until_ns = life.alive_until_ns().max(alive_until_ns);
            gone_after_ns = life.gone_after_ns().max(gone_after_ns);
        }
        close(&together);
    }
}
