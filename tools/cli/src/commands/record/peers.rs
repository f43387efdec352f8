//! Telling a *peer*, which is the archive of another part of the same job, from the archive of an earlier run.
//!
//! Time cannot tell them apart, since one rank can end before another starts. Nor can the run's id alone: some launchers
//! give none, and others give the same one to every run.

use std::collections::BTreeSet;
use std::path::Path;

use steptrace_decode::{Catalog, Description, RunEntry, archive};

use super::program::variable;

/// The rank that a launcher gave to `record` itself. Its program can give its processes other ranks.
pub(super) fn launcher_rank() -> Option<u64> {
    const RANKS: [&str; 6] =
        ["STEPTRACE_RANK", "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];
    RANKS.into_iter().find_map(|name| variable(name)?.parse().ok())
}

/// Whether a launcher has started `record` again after a failure.
fn is_restarted() -> bool {
    let counts = ["TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"].into_iter();
    counts.filter_map(|name| variable(name)?.parse::<u64>().ok()).any(|count| count > 0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relation {
    /// Other ranks, hosts or programs of the job, or the attempt that failed before this one.
    Peer,
    /// An earlier run of the same ranks.
    SameRanks,
    Unrelated,
}

/// The processes in one archive.
pub(super) struct Job(Vec<Description>);

impl Job {
    /// What is no archive has none.
    pub(super) fn of(path: &Path) -> Self {
        let all = |catalog: Catalog| catalog.runs().iter().flat_map(RunEntry::processes).cloned().collect();
        Self(Catalog::open([path]).map(all).unwrap_or_default())
    }

    /// Whether the two have a value in common, or `None` if either has no value.
    fn shares<'a, T: Ord>(&'a self, other: &'a Self, value: impl Fn(&'a Description) -> Option<T>) -> Option<bool> {
        let [ours, theirs] = [self, other].map(|job| job.0.iter().filter_map(&value).collect::<BTreeSet<_>>());
        (!ours.is_empty() && !theirs.is_empty()).then(|| !ours.is_disjoint(&theirs))
    }

    /// What the archive at `path` is to this one.
    pub(super) fn relation_to(&self, path: &Path) -> Relation {
        let other = &Self::of(path);
        let has_ranks = |job: &Self| job.0.iter().any(|process| process.rank.is_some());
        let is_same_run = self.shares(other, |process| process.run.as_ref()) == Some(true);
        let is_same_size = self.shares(other, |process| process.ranks) != Some(false);
        let is_same_role = has_ranks(self) == has_ranks(other)
            && self.shares(other, |process| Some((&process.host, &process.program))) == Some(true);
        let is_same_launch = launcher_rank().zip(archive::writer_rank(path)).map(|(ours, theirs)| ours == theirs);
        let is_same_rank = [is_same_launch, self.shares(other, |process| process.rank)];
        match is_same_rank.into_iter().flatten().reduce(|one, other| one && other) {
            Some(_) if is_restarted() => Relation::Peer,
            Some(true) => Relation::SameRanks,
            Some(false) if is_same_size || is_same_run => Relation::Peer,
            None if is_same_run && (is_restarted() || !is_same_role) => Relation::Peer,
            _ => Relation::Unrelated,
        }
    }
}
