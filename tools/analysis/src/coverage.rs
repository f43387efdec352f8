//! The union of intervals that come in any order, in bounded memory.
//!
//! It is exact while the intervals have few enough different starts. Past that it keeps only which of some
//! evenly spaced *samples* they cover, and doubles the spacing as often as it must. Intervals that hold no
//! sample vanish and so do such gaps, which leaves the estimate unbiased and makes most additions one
//! comparison. The spacing depends only on the set of intervals, so their order and division do not matter.

/// So many intervals are kept exactly, and so many once they are counted in samples.
const MOST_EXACT: usize = 1 << 16;
const MOST_SAMPLED: usize = MOST_EXACT / 2;
/// Samples per nanosecond have this many fractional bits.
const SCALE_BITS: u32 = 63;
const EXACT: u64 = 1 << SCALE_BITS;
/// Near the golden ratio, so that periodic work does not fall in step with the samples. It halves
/// without rounding, so each set of samples is a part of the one before.
const FINEST: u64 = 2531 << (SCALE_BITS - 12);

/// A start and an end.
type Interval = (u64, u64);

#[derive(Clone, Debug)]
pub(crate) struct Coverage {
    /// Counted in samples.
    intervals: Vec<Interval>,
    scale: u64,
}

impl Default for Coverage {
    fn default() -> Self {
        Self { intervals: Vec::new(), scale: EXACT }
    }
}

#[inline(always)]
fn sample(ns: u64, scale: u64) -> u64 {
    ((u128::from(ns) * u128::from(scale)) >> SCALE_BITS) as u64
}

/// Sorts the intervals, and joins those that touch.
fn join(intervals: &mut Vec<Interval>) {
    // The stable sort makes use of the parts that are in order.
    intervals.sort_by_key(|interval| interval.0);
    intervals.dedup_by(|next, kept| {
        let touches = next.0 <= kept.1;
        if touches {
            kept.1 = kept.1.max(next.1);
        }
        touches
    });
}

impl Coverage {
    /// Whether an interval holds a sample.
    #[inline(always)]
    pub(crate) fn would_keep(&self, start_ns: u64, end_ns: u64) -> bool {
        // What is left of a sample after the start shows whether the interval reaches the next.
        let past_sample = start_ns.wrapping_mul(self.scale) % EXACT;
        (end_ns - start_ns).checked_mul(self.scale).is_none_or(|length| length >= EXACT - past_sample)
    }

    #[inline(never)]
    pub(crate) fn add(&mut self, start_ns: u64, end_ns: u64) {
        let (start, end) = (sample(start_ns, self.scale), sample(end_ns, self.scale));
        self.intervals.extend((start < end).then_some((start, end)));
        if self.intervals.len() >= MOST_EXACT + MOST_EXACT / 2 {
            self.settle();
        }
    }

    /// Sorts the intervals, and spaces the samples so that they fit. It joins none that start apart, since how
    /// many were left would then depend on which have come so far.
    #[cold]
    pub(crate) fn settle(&mut self) {
        self.intervals.sort_by_key(|interval| interval.0);
        self.keep_longest_of_each_start();
        while self.intervals.len() > if self.scale == EXACT { MOST_EXACT } else { MOST_SAMPLED } {
            self.coarsen();
            self.keep_longest_of_each_start();
        }
    }

    fn keep_longest_of_each_start(&mut self) {
        // Whether two starts are equal is a toss of a coin, so nothing here branches on it.
        let (mut kept, mut latest) = (0, (u64::MAX, 0));
        for at in 0..self.intervals.len() {
            let (start, end) = self.intervals[at];
            let is_same = start == latest.0;
            (kept, latest) = (kept + usize::from(!is_same), (start, end.max(latest.1 * u64::from(is_same))));
            self.intervals[kept - 1] = latest;
        }
        self.intervals.truncate(kept);
    }

    /// The scale stays even, since all of time has few samples long before it would not.
    fn coarsen(&mut self) {
        let factor;
        (factor, self.scale) = if self.scale == EXACT { (FINEST, FINEST) } else { (EXACT / 2, self.scale / 2) };
        let mut kept = 0;
        for at in 0..self.intervals.len() {
            let (start, end) = (sample(self.intervals[at].0, factor), sample(self.intervals[at].1, factor));
            self.intervals[kept] = (start, end);
            kept += usize::from(start < end);
        }
        self.intervals.truncate(kept);
    }

    pub(crate) fn merge(&mut self, mut other: Self) {
        if other.scale < self.scale {
            std::mem::swap(self, &mut other);
        }
        while other.scale > self.scale {
            other.coarsen();
        }
        self.intervals.append(&mut other.intervals);
        self.settle();
    }

    pub(crate) fn finish(mut self) -> Union {
        self.settle();
        join(&mut self.intervals);
        let is_exact = self.scale == EXACT;
        if !is_exact {
            // A sample stands for the time that is nearer to it than to any other.
            let ns = |sample: u64| {
                let ns = ((2 * u128::from(sample) + 1) << (SCALE_BITS - 1)) / u128::from(self.scale);
                ns.try_into().unwrap_or(u64::MAX)
            };
            self.intervals.iter_mut().for_each(|(start, end)| (*start, *end) = (ns(*start), ns(*end)));
        }
        Union { intervals: self.intervals, is_exact }
    }
}

/// Sorted intervals of nanoseconds that do not overlap.
pub(crate) struct Union {
    intervals: Vec<Interval>,
    pub(crate) is_exact: bool,
}

impl Union {
    pub(crate) fn length_ns(&self) -> u64 {
        self.intervals.iter().map(|(start, end)| end - start).sum()
    }

    /// Cuts off what an estimate has added outside the true first start and last end.
    pub(crate) fn within(mut self, first_ns: u64, last_ns: u64) -> Self {
        let cut = |ns: u64| ns.max(first_ns).min(last_ns);
        self.intervals.iter_mut().for_each(|(start, end)| (*start, *end) = (cut(*start), cut(*end)));
        self
    }

    pub(crate) fn with(&self, other: &Self) -> Self {
        let mut intervals = [self.intervals.as_slice(), &other.intervals].concat();
        join(&mut intervals);
        Self { intervals, is_exact: self.is_exact && other.is_exact }
    }

    /// For how long both are covered.
    pub(crate) fn overlap_ns(&self, other: &Self) -> u64 {
        other.length_ns() - (self.with(other).length_ns() - self.length_ns())
    }
}

#[cfg(test)]
mod tests {
    use steptrace_format::layout::mix;

    use super::*;

    const NOW: u64 = 1_767_225_600_000_000_000;

    /// Splits the intervals between two unions, and merges those.
    fn union(intervals: impl Iterator<Item = Interval>) -> Union {
        let mut halves = [Coverage::default(), Coverage::default()];
        for (index, (start, end)) in intervals.enumerate() {
            let half = &mut halves[index / 1000 % 3 % 2];
            half.add(NOW + start, NOW + end);
            assert!(half.intervals.len() < 2 * MOST_EXACT);
        }
        let [mut all, other] = halves;
        all.merge(other);
        all.finish()
    }

    #[test]
    fn a_union_with_room_is_exact() {
        let random = |seed| (0..3000).map(move |n| mix(mix(seed, n), 0)).map(|n| (n % 90_000, n % 90_000 + (n >> 58)));
        let covered = |seed| {
            let mut covered = vec![false; 100_000];
            random(seed).for_each(|(start, end)| covered[start as usize..end as usize].fill(true));
            covered
        };
        let (one, other) = (union(random(1)), union(random(2)));
        assert!(one.is_exact);
        assert_eq!(one.length_ns() as usize, covered(1).iter().filter(|&&is| is).count());
        let both = covered(1).into_iter().zip(covered(2)).filter(|&(one, other)| one && other).count();
        assert_eq!(one.overlap_ns(&other) as usize, both);
    }

    #[test]
    fn an_estimate_depends_on_neither_the_order_nor_the_division() {
        let interval = |n| Some(mix(mix(7, n), 0)).map(|n| (n % 900_000_000, n % 900_000_000 + (n >> 52))).unwrap();
        let mut whole = Coverage::default();
        (0..200_000).rev().map(interval).for_each(|(start, end)| whole.add(NOW + start, NOW + end));
        let divided = union((0..200_000).map(interval));
        assert!(!divided.is_exact && divided.intervals == whole.finish().intervals);
    }

    #[test]
    fn a_full_union_is_within_one_percent() {
        const COUNT: u64 = 300_000;
        type Shape = fn(u64) -> Interval;
        let shapes: [(&str, Shape, u64); 5] = [
            ("all at once", |n| (n * 10, COUNT * 1000 - n * 10), 1000),
            ("periodic", |n| (n * 1024, n * 1024 + 256), 256),
            ("sparse", |n| (n * 3_600_000, n * 3_600_000 + 100), 100),
            ("backwards and twice", |n| ((COUNT - n / 2) * 1000, (COUNT - n / 2) * 1000 + 600), 300),
            ("bursts a week apart", |n| (n % 3 * (1 << 49) + n * 50, n % 3 * (1 << 49) + n * 50 + 30), 30),
        ];
        for (shape, interval, each_ns) in shapes {
            let union = union((0..COUNT).map(interval));
            assert!(!union.is_exact, "{shape}");
            assert!(union.length_ns().abs_diff(COUNT * each_ns) < COUNT * each_ns / 100, "{shape}");
        }
    }
}
