//! Which steps stand for a side, and the time of each op in them.

use rustc_hash::FxHashMap;
use steptrace_decode::{EventKind, Process, Run, Selection, Sink, Span, Status};

use super::statistics::MOST_BATCHES;
use crate::steps::Step;
use steptrace_decode::Row as Key;

/// Gives each step of a session its slot: the sample that it is a part of.
pub(super) struct Plan<'a> {
    /// In the order of their starts.
    steps: &'a [Step<'a>],
    slots: Vec<Option<usize>>,
    /// The places of the steps whose ids are unique.
    places: FxHashMap<u64, usize>,
    end_ns: u64,
    pub(super) samples: usize,
    /// Whether only the first slot is compared, and the others show the spread.
    is_single: bool,
}

pub(super) fn is_whole(step: &Step<'_>) -> bool {
    !(step.is_open() || step.has_failed() || step.is_incomplete)
}

/// At most [`MOST_BATCHES`] of the items, evenly spaced.
fn spread<T: Copy>(items: &[T]) -> impl Iterator<Item = T> {
    let count = items.len().min(MOST_BATCHES);
    (0..count).map(move |index| items[index * items.len() / count])
}

impl<'a> Plan<'a> {
    fn new<'b>(steps: &'a [Step<'a>], samples: impl Iterator<Item = &'b [usize]>, is_single: bool) -> Self {
        let (mut slots, mut places, mut count) = (vec![None; steps.len()], FxHashMap::default(), 0);
        for sample in samples {
            sample.iter().for_each(|&place| slots[place] = Some(count));
            count += 1;
        }
        places.extend(steps.iter().zip(0..).filter(|(step, _)| !step.is_repeated).map(|(step, at)| (step.id, at)));
        let end_ns = steps.iter().flat_map(|step| step.parts).map(|part| part.end_ns).max().unwrap_or(0);
        Self { steps, slots, places, end_ns, samples: count, is_single }
    }

    /// Batches of `size` whole steps in a row. What is left over is the first steps, which warm up.
    pub(super) fn batches(steps: &'a [Step<'a>], size: usize) -> Self {
        let whole: Vec<_> = (0..steps.len()).filter(|&place| is_whole(&steps[place])).collect();
        Self::new(steps, spread(&whole.rchunks_exact(size).collect::<Vec<_>>()), false)
    }

    /// The step at `chosen`, and then others but for the one at `rival`.
    pub(super) fn single(steps: &'a [Step<'a>], chosen: usize, rival: Option<usize>) -> Self {
        let is_other = |&place: &usize| place != chosen && Some(place) != rival && is_whole(&steps[place]);
        let others: Vec<_> = (0..steps.len()).filter(is_other).collect();
        let places: Vec<_> = [chosen].into_iter().chain(spread(&others)).collect();
        Self::new(steps, places.chunks(1), true)
    }

    /// The mean of `value` over the steps of each slot.
    fn means(&self, value: impl Fn(&Step<'_>) -> f64) -> Vec<f64> {
        let mut sums = vec![(0.0, 0.0); self.samples];
        for (step, slot) in self.steps.iter().zip(&self.slots) {
            if let Some(slot) = *slot {
                sums[slot] = (sums[slot].0 + value(step), sums[slot].1 + 1.0);
            }
        }
        sums.into_iter().map(|(sum, count)| sum / count).collect()
    }

    pub(super) fn step_times(&self) -> Vec<f64> {
        self.means(|step| step.longest().duration_ns() as f64)
    }

    /// The place of the span's own step or, if it has none here, of the latest one to begin before it.
    fn place(&self, span: &Span<'_>, starts_ns: &[u64]) -> Option<usize> {
        let own = span.step().filter(|step| step.session == self.steps[0].session);
        match own.and_then(|step| self.places.get(&step.id)) {
            Some(&place) => Some(place),
            None if span.start_ns() > self.end_ns => None,
            None => starts_ns.partition_point(|&ns| ns <= span.start_ns()).checked_sub(1),
        }
    }
}

/// The ops to tell apart. The names of all others share the keys that have none.
pub(super) type Ops = FxHashMap<Key, usize>;

#[derive(Clone, Default)]
pub(super) struct Samples {
    /// By slot, the self time in one step of one process.
    pub(super) times_ns: Vec<f64>,
    /// In the run's whole steps, or in the one step.
    pub(super) calls: u64,
}

impl Samples {
    pub(super) fn zeros(slots: usize) -> Self {
        Self { times_ns: vec![0.0; slots], calls: 0 }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.times_ns.iter_mut().zip(&other.times_ns).for_each(|(sum, ns)| *sum += ns);
        self.calls += other.calls;
    }
}

struct Gatherer<'a> {
    plan: &'a Plan<'a>,
    starts_ns: &'a [u64],
    /// By step, what a nanosecond adds to its slot's mean, and whether its calls count.
    weights: &'a [(f64, bool)],
    ops: &'a Ops,
    /// By the indexes of a name and an op type in the current process, a kind and a category.
    known: FxHashMap<((u32, u32), u8, u8), Option<usize>>,
    samples: Vec<Samples>,
}

fn find(ops: &Ops, span: &Span<'_>) -> Option<usize> {
    let (name, op_type) = (Some(span.name().into()), span.op_type().map(Box::from));
    let key = Key { name, op_type, kind: span.kind(), category: span.category(), is_point: false };
    ops.get(&key).copied().or_else(|| ops.get(&Key { name: None, op_type: None, ..key }).copied())
}

impl Sink for Gatherer<'_> {
    fn span(&mut self, span: &Span<'_>) {
        if span.kind() == EventKind::Step || span.status() != Status::Complete {
            return;
        }
        let Some(place) = self.plan.place(span, self.starts_ns) else { return };
        let op = match span.indexes().map(|indexes| (indexes, span.kind() as u8, span.category() as u8)) {
            Some(tag) => *self.known.entry(tag).or_insert_with(|| find(self.ops, span)),
            None => find(self.ops, span),
        };
        let (Some(op), (weight, counts)) = (op, self.weights[place]) else { return };
        self.samples[op].calls += u64::from(counts);
        if let Some(slot) = self.plan.slots[place] {
            self.samples[op].times_ns[slot] += span.self_ns() as f64 * weight;
        }
    }

    fn share_done(&mut self, _: &Process, _: usize) {
        self.known.clear();
    }
}

/// The samples of each of `ops`, by its number.
pub(super) fn gather(run: &Run, selection: &Selection, plan: &Plan<'_>, ops: &Ops) -> Vec<Samples> {
    let size = plan.slots.iter().flatten().count() / plan.samples;
    let weight = |(step, slot): (&Step<'_>, &Option<usize>)| {
        (1.0 / (size * step.parts.len()) as f64, if plan.is_single { *slot == Some(0) } else { is_whole(step) })
    };
    let weights: Vec<_> = plan.steps.iter().zip(&plan.slots).map(weight).collect();
    let starts_ns: Vec<_> = plan.steps.iter().map(Step::start_ns).collect();
    let mut all = vec![Samples::zeros(plan.samples); ops.len()];
    let (starts_ns, weights) = (&starts_ns[..], &weights[..]);
    let new = || Gatherer { plan, starts_ns, weights, ops, known: FxHashMap::default(), samples: all.clone() };
    let (gatherers, _) = steptrace_decode::Context::default().decode_parallel(run, selection, new);
    for gatherer in gatherers {
        all.iter_mut().zip(&gatherer.samples).for_each(|(sum, part)| sum.add(part));
    }
    all
}
