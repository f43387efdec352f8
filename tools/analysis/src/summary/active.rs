//! For how long each category was active in each process, and how much communication was hidden.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use steptrace_decode::{Batch, Category, Flags, Process};

use super::Overlap;
use crate::coverage::{Coverage, Union};

const CATEGORIES: usize = Category::ALL.len();

/// When the spans were open that one thread has seen of a process.
pub(super) struct Share {
    categories: [Coverage; CATEGORIES],
    first_ns: u64,
    last_ns: u64,
}

impl Default for Share {
    fn default() -> Self {
        Self { categories: Default::default(), first_ns: u64::MAX, last_ns: 0 }
    }
}

impl Share {
    #[inline(never)]
    pub(super) fn add(&mut self, batch: &Batch<'_>) {
        let (categories, flags, start_ns, end_ns) =
            (batch.categories(), batch.flags(), batch.start_ns(), batch.end_ns());
        // Spans come as they end, so after this one the extent seldom moves.
        let counts = |at: &usize| start_ns[*at] < end_ns[*at] && !flags[*at].contains(Flags::START_CLIPPED);
        self.last_ns = self.last_ns.max((0..batch.len()).rfind(counts).map_or(0, |at| end_ns[at]));
        for at in 0..batch.len() {
            let (start, end, coverage) = (start_ns[at], end_ns[at], &mut self.categories[categories[at] as usize]);
            if (coverage.would_keep(start, end) || start < self.first_ns || end > self.last_ns) && counts(&at) {
                (self.first_ns, self.last_ns) = (self.first_ns.min(start), self.last_ns.max(end));
                coverage.add(start, end);
            }
        }
    }

    fn merge(&mut self, other: Self) {
        (self.first_ns, self.last_ns) = (self.first_ns.min(other.first_ns), self.last_ns.max(other.last_ns));
        self.categories.iter_mut().zip(other.categories).for_each(|(all, part)| all.merge(part));
    }
}

#[derive(Clone, Copy, Default)]
struct CategoryTime {
    active_ns: u64,
    /// How much of that lies within the time that shares are of.
    in_basis_ns: u64,
    is_estimate: bool,
}

/// Sums over the processes.
#[derive(Default)]
pub(super) struct Times {
    pub(super) wall_ns: u64,
    pub(super) overlap: Overlap,
    categories: [CategoryTime; CATEGORIES],
    /// What shares are of: the wall time, but in a process that samples, the time in its sampled steps.
    basis_ns: u64,
    is_sampled: bool,
}

impl Times {
    pub(super) fn sampled_ns(&self) -> Option<u64> {
        self.is_sampled.then_some(self.basis_ns)
    }

    /// A category's active time, its share, and whether they are estimates.
    pub(super) fn of(&self, category: Category) -> (u64, f64, bool) {
        let CategoryTime { active_ns, in_basis_ns, is_estimate } = self.categories[category as usize];
        (active_ns, in_basis_ns as f64 / self.basis_ns.max(1) as f64, is_estimate)
    }

    fn add_process(&mut self, wall_ns: u64, unions: &[Union; CATEGORIES], sampled: Option<&Union>) {
        let add = |sum: &mut u64, ns: u64| *sum = sum.saturating_add(ns);
        add(&mut self.wall_ns, wall_ns);
        add(&mut self.basis_ns, sampled.map_or(wall_ns, Union::length_ns));
        self.is_sampled |= sampled.is_some();
        for (sum, union) in self.categories.iter_mut().zip(unions) {
            add(&mut sum.active_ns, union.length_ns());
            add(&mut sum.in_basis_ns, sampled.map_or(union.length_ns(), |steps| steps.overlap_ns(union)));
            sum.is_estimate |= !union.is_exact;
        }
        let [compute, kernel, communication] =
            [Category::Compute, Category::Kernel, Category::Communication].map(|category| &unions[category as usize]);
        let (computation, sum) = (compute.with(kernel), &mut self.overlap);
        let overlap_ns = computation.overlap_ns(communication);
        add(&mut sum.communication_ns, communication.length_ns());
        add(&mut sum.computation_ns, computation.length_ns());
        add(&mut sum.overlap_ns, overlap_ns);
        add(&mut sum.exposed_ns, communication.length_ns() - overlap_ns);
        sum.estimated |= !(computation.is_exact && communication.is_exact);
    }
}

/// Joins the threads' shares of each process, and keeps only the lengths.
pub(super) struct ActiveTimes {
    /// By process, the time in its sampled steps.
    sampled: FxHashMap<usize, Union>,
    unfinished: Mutex<FxHashMap<usize, Share>>,
    times: Mutex<Times>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ActiveTimes {
    pub(super) fn new(sampled: FxHashMap<usize, Union>) -> Self {
        Self { sampled, unfinished: Mutex::default(), times: Mutex::default() }
    }

    pub(super) fn add_share(&self, process: &Process, mut share: Share) {
        // Sorting takes longest, and needs no lock.
        share.categories.iter_mut().for_each(Coverage::settle);
        lock(&self.unfinished).entry(process.index()).or_default().merge(share);
    }

    pub(super) fn finish_process(&self, process: &Process) {
        let Share { categories, first_ns, last_ns } =
            lock(&self.unfinished).remove(&process.index()).unwrap_or_default();
        let unions = categories.map(|coverage| coverage.finish().within(first_ns, last_ns));
        lock(&self.times).add_process(last_ns.saturating_sub(first_ns), &unions, self.sampled.get(&process.index()));
    }

    pub(super) fn into_times(self) -> Times {
        self.times.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
