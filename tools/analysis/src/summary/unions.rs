//! For how long each category was active in each process, and how much communication was hidden.

use std::collections::hash_map::Entry;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use steptrace_decode::{Category, Process};

use crate::coverage::{Coverage, Union};

const CATEGORIES: usize = Category::ALL.len();

pub(super) type Coverages = [Coverage; CATEGORIES];

/// The length of a union in each process, summed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Covered {
    pub ns: u64,
    pub is_estimate: bool,
}

impl Covered {
    fn add(&mut self, ns: u64, is_exact: bool) {
        (self.ns, self.is_estimate) = (self.ns.saturating_add(ns), self.is_estimate || !is_exact);
    }
}

#[derive(Debug, Default)]
pub struct Times {
    /// From each process's first span to its last, summed.
    pub wall_ns: u64,
    pub categories: [Covered; CATEGORIES],
    /// `Compute` or `Kernel`.
    pub computation: Covered,
    /// Both that and `Communication`.
    pub overlap: Covered,
    /// What shares are of: the wall time, but in a process that samples, the time in its sampled steps.
    basis_ns: u64,
    /// How much of that each category was active.
    in_basis_ns: [u64; CATEGORIES],
    is_sampled: bool,
}

impl Times {
    /// The time that shares are of, if that is not the wall time.
    pub fn sampled_ns(&self) -> Option<u64> {
        self.is_sampled.then_some(self.basis_ns)
    }

    /// For which part of the recorded time the category was active.
    pub fn share(&self, category: Category) -> f64 {
        self.in_basis_ns[category as usize] as f64 / self.basis_ns.max(1) as f64
    }

    pub fn communication(&self) -> Covered {
        self.categories[Category::Communication as usize]
    }

    /// Communication with no computation beside it.
    pub fn exposed(&self) -> Covered {
        Covered { ns: self.communication().ns - self.overlap.ns, ..self.overlap }
    }
}

#[derive(Default)]
struct State {
    /// By process: how many shares have come, and their union.
    unfinished: FxHashMap<usize, (usize, Coverages)>,
    times: Times,
}

/// Joins the sinks' shares of each process, and keeps only the lengths.
pub(super) struct Unions {
    capacity: usize,
    /// By process, the time in its sampled steps.
    sampled: FxHashMap<usize, Union>,
    state: Mutex<State>,
}

impl Unions {
    pub(super) fn new(capacity: usize, sampled: FxHashMap<usize, Union>) -> Self {
        Self { capacity, sampled, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn new_share(&self) -> Coverages {
        std::array::from_fn(|_| Coverage::new(self.capacity))
    }

    pub(super) fn add_share(&self, process: &Process, shares: usize, share: Coverages) {
        let whole = {
            let mut state = self.state();
            let entry = match state.unfinished.entry(process.index()) {
                Entry::Vacant(entry) => entry.insert_entry((1, share)),
                Entry::Occupied(mut entry) => {
                    entry.get_mut().0 += 1;
                    entry.get_mut().1.iter_mut().zip(share).for_each(|(all, part)| all.merge(part));
                    entry
                }
            };
            (entry.get().0 == shares).then(|| entry.remove().1)
        };
        whole.into_iter().for_each(|whole| self.add_process(process, whole.map(Coverage::finish)));
    }

    fn add_process(&self, process: &Process, unions: [Union; CATEGORIES]) {
        let [compute, kernel, communication] =
            [Category::Compute, Category::Kernel, Category::Communication].map(|category| &unions[category as usize]);
        let computation = compute.with(kernel);
        let overlap_ns = computation.overlap_ns(communication);
        let extent = unions.iter().filter_map(Union::extent).reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)));
        let (wall_ns, sampled) = (extent.map_or(0, |(start, end)| end - start), self.sampled.get(&process.index()));
        let in_basis_ns =
            unions.each_ref().map(|union| sampled.map_or(union.length_ns(), |steps| steps.overlap_ns(union)));
        let times = &mut self.state().times;
        times.wall_ns = times.wall_ns.saturating_add(wall_ns);
        times.basis_ns = times.basis_ns.saturating_add(sampled.map_or(wall_ns, Union::length_ns));
        times.in_basis_ns.iter_mut().zip(in_basis_ns).for_each(|(sum, ns)| *sum = sum.saturating_add(ns));
        times.is_sampled |= sampled.is_some();
        times.categories.iter_mut().zip(&unions).for_each(|(sum, union)| sum.add(union.length_ns(), union.is_exact));
        times.computation.add(computation.length_ns(), computation.is_exact);
        times.overlap.add(overlap_ns, computation.is_exact && communication.is_exact);
    }

    pub(super) fn take(&self) -> Times {
        std::mem::take(&mut self.state().times)
    }
}
