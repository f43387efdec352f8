//! The union of intervals that come in any order, in bounded memory.
//!
//! It is exact while its list has room. Then it keeps only which of some evenly spaced sample points
//! are covered, and doubles their spacing as often as it must. Intervals that hold no point vanish
//! and so do such gaps, which leaves the estimate unbiased and makes most additions one comparison.

/// Samples per nanosecond have this many fractional bits.
const SCALE_BITS: u32 = 63;
const EXACT: u64 = 1 << SCALE_BITS;
/// Near the golden ratio, so that periodic work does not fall in step with the samples. It halves
/// without rounding, so each set of samples is a part of the one before.
const FINEST: u64 = 2531 << (SCALE_BITS - 12);
/// Sorting a list that keeps filling up would cost more than decoding does.
const EXACT_SORTS: u32 = 2;

/// A start and an end.
type Interval = (u64, u64);

#[derive(Clone, Debug)]
pub struct Coverage {
    /// Counted in samples.
    intervals: Vec<Interval>,
    scale: u64,
    capacity: usize,
    sorts: u32,
}

#[inline(always)]
fn sample(ns: u64, scale: u64) -> u64 {
    ((u128::from(ns) * u128::from(scale)) >> SCALE_BITS) as u64
}

/// Joins the sorted intervals that touch, and leaves out the empty ones.
fn join(intervals: &mut Vec<Interval>) {
    intervals.dedup_by(|next, kept| {
        let touches = next.0 <= kept.1;
        if touches {
            kept.1 = kept.1.max(next.1);
        }
        touches || next.0 == next.1
    });
}

fn normalize(intervals: &mut Vec<Interval>) {
    // The stable sort makes use of the runs that each thread's intervals form.
    intervals.sort_by_key(|interval| interval.0);
    join(intervals);
}

impl Coverage {
    /// An empty union, which keeps at most this many intervals.
    pub fn new(capacity: usize) -> Self {
        Self { intervals: Vec::new(), scale: EXACT, capacity, sorts: 0 }
    }

    #[inline(always)]
    pub fn add(&mut self, start_ns: u64, end_ns: u64) {
        // What is left of a sample after the start shows whether the interval reaches the next.
        let past_sample = start_ns.wrapping_mul(self.scale) % EXACT;
        if (end_ns - start_ns).checked_mul(self.scale).is_none_or(|length| length >= EXACT - past_sample) {
            self.insert(start_ns, end_ns);
        }
    }

    #[inline(never)]
    fn insert(&mut self, start_ns: u64, end_ns: u64) {
        let (mut start, mut end) = (sample(start_ns, self.scale), sample(end_ns, self.scale));
        while let Some(last) = self.intervals.pop_if(|last| start <= last.1 && last.0 <= end) {
            (start, end) = (start.min(last.0), end.max(last.1));
        }
        self.intervals.push((start, end));
        if self.intervals.len() >= self.capacity {
            self.make_room();
        }
    }

    #[cold]
    fn make_room(&mut self) {
        normalize(&mut self.intervals);
        self.sorts += 1;
        if self.sorts > EXACT_SORTS || self.intervals.len() > self.capacity / 2 {
            self.coarsen();
            while self.intervals.len() > self.capacity / 4 && self.scale.is_multiple_of(2) {
                self.coarsen();
            }
        }
    }

    /// The intervals must be sorted.
    fn coarsen(&mut self) {
        let factor;
        (factor, self.scale) = match self.scale {
            EXACT => (FINEST, FINEST),
            scale if scale.is_multiple_of(2) => (EXACT / 2, scale / 2),
            _ => return,
        };
        self.intervals
            .iter_mut()
            .for_each(|(start, end)| (*start, *end) = (sample(*start, factor), sample(*end, factor)));
        join(&mut self.intervals);
    }

    pub fn merge(&mut self, mut other: Self) {
        if other.scale < self.scale {
            std::mem::swap(self, &mut other);
        }
        normalize(&mut other.intervals);
        while other.scale > self.scale {
            other.coarsen();
        }
        self.intervals.append(&mut other.intervals);
        normalize(&mut self.intervals);
        while self.intervals.len() > self.capacity && self.scale.is_multiple_of(2) {
            self.coarsen();
        }
    }

    pub fn finish(mut self) -> Union {
        normalize(&mut self.intervals);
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
pub struct Union {
    intervals: Vec<Interval>,
    pub is_exact: bool,
}

impl Union {
    pub fn length_ns(&self) -> u64 {
        self.intervals.iter().map(|(start, end)| end - start).sum()
    }

    /// Its first start and last end.
    pub fn extent(&self) -> Option<Interval> {
        Some((self.intervals.first()?.0, self.intervals.last()?.1))
    }

    pub fn with(&self, other: &Self) -> Self {
        let mut intervals = [self.intervals.as_slice(), &other.intervals].concat();
        normalize(&mut intervals);
        Self { intervals, is_exact: self.is_exact && other.is_exact }
    }

    /// For how long both are covered.
    pub fn overlap_ns(&self, other: &Self) -> u64 {
        other.length_ns() - (self.with(other).length_ns() - self.length_ns())
    }
}

#[cfg(test)]
mod tests {
    use steptrace_format::layout::mix;

    use super::*;

    const NOW: u64 = 1_767_225_600_000_000_000;

    /// Splits the intervals between two unions of this capacity, and merges those.
    fn union(capacity: usize, intervals: impl Iterator<Item = Interval>) -> Union {
        let mut halves = [Coverage::new(capacity), Coverage::new(capacity)];
        for (index, (start, end)) in intervals.enumerate() {
            let half = &mut halves[index / 1000 % 3 % 2];
            half.add(NOW + start, NOW + end);
            assert!(half.intervals.len() < capacity);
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
        let (one, other) = (union(4096, random(1)), union(4096, random(2)));
        assert!(one.is_exact);
        assert_eq!(one.length_ns() as usize, covered(1).iter().filter(|&&is| is).count());
        let both = covered(1).into_iter().zip(covered(2)).filter(|&(one, other)| one && other).count();
        assert_eq!(one.overlap_ns(&other) as usize, both);
    }

    #[test]
    fn a_full_union_is_within_one_percent() {
        const COUNT: u64 = 300_000;
        type Shape = fn(u64) -> Interval;
        let shapes: [(&str, Shape, u64); 4] = [
            ("periodic", |n| (n * 1024, n * 1024 + 256), 256),
            ("sparse", |n| (n * 3_600_000, n * 3_600_000 + 100), 100),
            ("backwards and twice", |n| ((COUNT - n / 2) * 1000, (COUNT - n / 2) * 1000 + 600), 300),
            ("bursts a week apart", |n| (n % 3 * (1 << 49) + n * 50, n % 3 * (1 << 49) + n * 50 + 30), 30),
        ];
        for (shape, interval, each_ns) in shapes {
            let union = union(1 << 16, (0..COUNT).map(interval));
            assert!(!union.is_exact, "{shape}");
            assert!(union.length_ns().abs_diff(COUNT * each_ns) < COUNT * each_ns / 100, "{shape}");
        }
    }
}
