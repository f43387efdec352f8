//! Which files are one run, and which of their parts are one process.
//!
//! Files join the run before them, unless they would give it a rank twice or are of another job. A profiler that records
//! in cycles writes several files of one process, and those continue each other.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use steptrace_write::Process;

use super::Timeline;

/// The ranks of one job are not traced further apart than this.
const MOST_APART_NS: i64 = 3_600_000_000_000;
/// What a trace that names no host has in its place.
const UNKNOWN_HOST: &str = "unknown host";

/// What becomes one recording.
pub(super) struct Planned {
    pub(super) process: Process,
    pub(super) id: u64,
    /// In order of time.
    pub(super) parts: Vec<usize>,
}

#[derive(Default)]
struct Holder {
    parts: Vec<usize>,
    steps: BTreeSet<u64>,
}

#[derive(Default)]
struct Run {
    first_file: usize,
    last_ns: i64,
    ranks: Option<u64>,
    /// By rank. Those of one file can share a rank, as a server's forks do.
    holders: BTreeMap<u64, Holder>,
    others: Vec<usize>,
    /// The pids and starts of the others, by which a copy of a file is known.
    seen: BTreeSet<(u64, i64)>,
}

impl Timeline {
    /// The rank that no other process of its run can have. A process without a rank holds rank 0 if it takes steps.
    fn held_rank(&self, part: usize) -> Option<u64> {
        let part = &self.parts[part];
        part.who.rank.or((!part.steps.all().is_empty()).then_some(0)).filter(|_| !part.who.is_helper)
    }

    fn step_ids(&self, part: usize) -> impl Iterator<Item = u64> {
        self.parts[part].steps.all().iter().map(|&at| self.steps[at].id)
    }

    fn times_ns(&self, part: usize) -> (i64, i64) {
        self.unix_ns(part).unwrap_or_default()
    }

    fn fits(&self, run: &Run, part: usize) -> bool {
        let (who, (first_ns, _)) = (&self.parts[part].who, self.times_ns(part));
        let Some(rank) = self.held_rank(part) else { return !run.seen.contains(&(who.pid, first_ns)) };
        match run.holders.get(&rank).and_then(|holder| Some((holder, *holder.parts.last()?))) {
            Some((holder, last)) => {
                let known = &self.parts[last].who;
                (known.pid, &known.host, &known.program) == (who.pid, &who.host, &who.program)
                    && self.times_ns(last).1 <= first_ns
                    && !self.step_ids(part).any(|id| holder.steps.contains(&id))
            }
            None => run.ranks == who.ranks && first_ns.saturating_sub(run.last_ns) < MOST_APART_NS,
        }
    }

    fn join(&self, run: &mut Run, part: usize) {
        let (file, (first_ns, last_ns)) = (self.parts[part].file, self.times_ns(part));
        (run.last_ns, run.ranks) = (run.last_ns.max(last_ns), run.ranks.or(self.parts[part].who.ranks));
        let holder = self.held_rank(part).map(|rank| run.holders.entry(rank).or_default());
        match holder.filter(|holder| holder.parts.last().is_none_or(|&last| self.parts[last].file != file)) {
            Some(holder) => {
                holder.parts.push(part);
                holder.steps.extend(self.step_ids(part));
            }
            None => {
                run.others.push(part);
                run.seen.insert((self.parts[part].who.pid, first_ns));
            }
        }
    }

    /// The recordings to write, and the run of each part.
    pub(super) fn plan(&self) -> (Vec<Planned>, Vec<usize>) {
        let parts_of = |file: usize| self.files[file].parts.clone().filter(|&part| self.unix_ns(part).is_some());
        let start_of = |file: usize| parts_of(file).map(|part| self.times_ns(part).0).min();
        let mut files: Vec<_> = (0..self.files.len()).filter_map(|file| Some((start_of(file)?, file))).collect();
        files.sort_by_key(|&(start_ns, file)| (start_ns, &self.files[file].name));
        let mut runs = Vec::<Run>::new();
        for (start_ns, file) in files {
            let fitting = runs.iter().rposition(|run| parts_of(file).all(|part| self.fits(run, part)));
            let at = fitting.unwrap_or_else(|| {
                runs.push(Run { first_file: file, last_ns: start_ns, ..Run::default() });
                runs.len() - 1
            });
            parts_of(file).for_each(|part| self.join(&mut runs[at], part));
        }

        let (mut planned, mut run_of) = (Vec::new(), vec![0; self.parts.len()]);
        for (number, run) in runs.into_iter().enumerate() {
            // The same traces always get the same ids, and others get others.
            let id = FxBuildHasher.hash_one((&self.files[run.first_file].name, run.last_ns, number));
            let holders = run.holders.into_values().map(|holder| holder.parts);
            for (parts, place) in holders.chain(run.others.into_iter().map(|part| vec![part])).zip(0_u64..) {
                parts.iter().for_each(|&part| run_of[part] = number);
                let process = self.describe(parts[0]).run(&format!("{id:016x}"));
                planned.push(Planned { process, id: FxBuildHasher.hash_one((id, place)), parts });
            }
        }
        (planned, run_of)
    }

    fn describe(&self, part: usize) -> Process {
        let (who, file) = (&self.parts[part].who, &self.files[self.parts[part].file]);
        // All of a description must fit in its place.
        let short = |text: &'_ str| text[..text.floor_char_boundary(255)].to_owned();
        let host = short(who.host.as_deref().unwrap_or(UNKNOWN_HOST));
        let mut process = Process::new(&short(&who.program), &host).pid(who.pid).imported_from(&file.name);
        if who.host.is_none() && !file.whole.is_on_one_clock {
            // Nothing says that two files share a clock, so their collectives have to show it.
            process = process.boot_id(&format!("{} {}", self.parts[part].file, file.name));
        }
        process = who.rank.into_iter().fold(process, Process::rank);
        process = who.ranks.into_iter().fold(process, Process::ranks);
        process = who.sampling.iter().fold(process, |process, rule| process.sampling(&short(rule)));
        if who.is_helper { process.helper() } else { process }
    }
}
