//! Which recordings belong together. It is a pure function of their descriptions and lifetimes.
//!
//! A *run* is what one launch, one allocation or one id covers. An *attempt* is one execution within a
//! run: it begins when the holder of a rank has ended, and another process takes that rank. A rank's
//! *holder* is the process that takes its steps. Its *helpers* only inherited the rank, as data loaders
//! and launchers' agents do.
//!
//! [`runs`] divides recordings into runs, and [`attempts`] divides one run. Both take the recordings in
//! order of their starts and name them by their places in that order. Both take near-linear time.

mod attempts;
mod family;
mod runs;
mod sets;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::hash::Hash;

pub(crate) use self::attempts::{Membership, attempts};
pub(crate) use self::runs::runs;
use crate::description::Description;

/// What is known of the end of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// It is running.
    NotYet,
    /// It exited when it was last seen.
    Exited,
    /// Its recording has no mark of its end, so it may have lived on for long after it was last seen.
    Unmarked,
}

/// A recording, and the time in which its process is known to have lived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Life<'a> {
    pub(crate) who: &'a Description,
    pub(crate) last_seen_ns: u64,
    pub(crate) end: End,
}

impl Life<'_> {
    /// How long a process that was killed may have waited for the other ranks in silence. torchrun
    /// waits as long for a rendezvous.
    const SILENCE_NS: u64 = 600_000_000_000;

    fn start_ns(&self) -> u64 {
        self.who.started_ns
    }

    /// It was surely alive before this time.
    fn alive_until_ns(&self) -> u64 {
        if self.end == End::NotYet { u64::MAX } else { self.last_seen_ns }
    }

    /// It is taken to be gone after this time.
    fn gone_after_ns(&self) -> u64 {
        self.alive_until_ns().saturating_add(if self.end == End::Unmarked { Self::SILENCE_NS } else { 0 })
    }

    /// Its own process, its parent, and so on up, under ids that no other host has.
    fn lineage(&self) -> impl Iterator<Item = (&str, u64)> {
        self.who.lineage.iter().map(|&id| (self.who.boot_id.as_str(), id))
    }
}

/// The members that have a key, grouped by it. The groups and their members keep their order.
fn group_by<K: Hash + Eq>(
    members: impl IntoIterator<Item = usize>,
    key: impl Fn(usize) -> Option<K>,
) -> Vec<Vec<usize>> {
    let (mut groups, mut places) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for (member, key) in members.into_iter().filter_map(|member| Some((member, key(member)?))) {
        let place = *places.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(member);
    }
    groups
}

/// Whether two of these were alive at once with one rank, which shows that they are of different jobs.
fn have_rivals(lives: &[Life<'_>], members: &[usize]) -> bool {
    let mut held_until = HashMap::new();
    members.iter().map(|&member| &lives[member]).any(|life| {
        let earlier = held_until.insert((life.who.rank, life.who.restarts), life.alive_until_ns());
        earlier.is_some_and(|until_ns| life.start_ns() < until_ns)
    })
}

/// Divides ranks into jobs: all are one, unless there are rivals among them. Then each job is what
/// descends from one ancestor without rivals.
fn jobs_by_ancestor(lives: &[Life<'_>], members: &[usize]) -> Vec<Vec<usize>> {
    if !have_rivals(lives, members) {
        return vec![members.to_vec()];
    }
    let mut below = HashMap::<_, Vec<usize>>::new();
    for &member in members {
        lives[member].lineage().skip(1).for_each(|ancestor| below.entry(ancestor).or_default().push(member));
    }
    below.retain(|_, descendants| !have_rivals(lives, descendants));
    let eldest = |member: usize| lives[member].lineage().skip(1).take_while(|id| below.contains_key(id)).last();
    group_by(members.iter().copied(), |member| Some(eldest(member).ok_or(member)))
}
