//! Durations in little memory: exact totals and extremes, and percentiles within 1%.

use serde::{Serialize, Serializer};

/// A bucket is at most 1/64 of its values wide, so its middle is within 0.8% of each.
const BUCKET_BITS: u32 = 6;
/// The counts grow by this many buckets, which is a cache line.
const GROWTH: usize = 16;

/// Some durations. It serializes as `count`, `total_ns`, `mean_ns`, `p50_ns`, `p99_ns` and `max_ns`.
#[derive(Clone, Debug)]
pub struct Distribution {
    /// The buckets from `first` on. Those outside are empty.
    counts: Box<[u32]>,
    first: usize,
    total_ns: u64,
    min_ns: u64,
    max_ns: u64,
    /// A bucket is here once for each time that its count wrapped.
    #[expect(clippy::box_collection, reason = "so that a cache line holds all of this, and a sum more")]
    carries: Option<Box<Vec<u16>>>,
}

impl Default for Distribution {
    fn default() -> Self {
        Self { counts: Box::default(), first: 0, total_ns: 0, min_ns: u64::MAX, max_ns: 0, carries: None }
    }
}

#[inline(always)]
fn bucket(ns: u64) -> usize {
    // A float's exponent and the first bits of its fraction are just such a bucket, and quick to get.
    let float = ((ns >> 1) as i64 as f64).to_bits() >> (f64::MANTISSA_DIGITS - 1 - BUCKET_BITS);
    let large = float.wrapping_sub((1023 + u64::from(BUCKET_BITS) - 2) << BUCKET_BITS);
    (if ns < 2 << BUCKET_BITS { ns } else { large }) as usize
}

fn middle(bucket: usize) -> u64 {
    let shift = (bucket >> BUCKET_BITS).saturating_sub(1);
    // Rounding puts the very longest durations in a bucket that starts at 2^64.
    ((bucket - (shift << BUCKET_BITS)) as u64).saturating_mul(1 << shift).saturating_add((1 << shift) / 2)
}

impl Distribution {
    /// Adds a duration. Returns by how many bytes the distribution grew.
    #[inline(always)]
    pub fn add(&mut self, ns: u64) -> usize {
        self.total_ns = self.total_ns.saturating_add(ns);
        (self.min_ns, self.max_ns) = (self.min_ns.min(ns), self.max_ns.max(ns));
        match self.counts.get_mut(bucket(ns).wrapping_sub(self.first)) {
            Some(count) if *count != u32::MAX => {
                *count += 1;
                0
            }
            _ => self.add_to_bucket(bucket(ns), 1),
        }
    }

    #[cold]
    fn add_to_bucket(&mut self, bucket: usize, added: u32) -> usize {
        let bytes_before = self.bytes();
        self.reach(bucket);
        let count = &mut self.counts[bucket - self.first];
        let has_wrapped;
        (*count, has_wrapped) = count.overflowing_add(added);
        if has_wrapped {
            self.carries.get_or_insert_default().push(bucket as u16);
        }
        self.bytes() - bytes_before
    }

    fn reach(&mut self, bucket: usize) {
        let line = bucket - bucket % GROWTH;
        if self.counts.is_empty() {
            self.first = line;
        }
        let (first, end) = (self.first.min(line), (self.first + self.counts.len()).max(line + GROWTH));
        if end - first > self.counts.len() {
            let mut counts = vec![0; end - first];
            counts[self.first - first..][..self.counts.len()].copy_from_slice(&self.counts);
            (self.counts, self.first) = (counts.into(), first);
        }
    }

    /// Adds other durations.
    pub fn merge(&mut self, other: &Self) {
        if other.counts.is_empty() {
            return;
        }
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        (self.min_ns, self.max_ns) = (self.min_ns.min(other.min_ns), self.max_ns.max(other.max_ns));
        other.carries().iter().for_each(|&bucket| self.carries.get_or_insert_default().push(bucket));
        [other.min_ns, other.max_ns].into_iter().for_each(|ns| self.reach(bucket(ns)));
        for (bucket, &count) in (other.first..).zip(&other.counts).filter(|&(_, &count)| count > 0) {
            self.add_to_bucket(bucket, count);
        }
    }

    /// The memory that it has allocated.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.counts)
    }

    fn carries(&self) -> &[u16] {
        self.carries.as_ref().map_or(&[], |carries| carries)
    }

    fn buckets(&self) -> impl Iterator<Item = (usize, u64)> {
        let carried = |bucket| self.carries().iter().filter(|&&carry| usize::from(carry) == bucket).count() as u64;
        (self.first..)
            .zip(&self.counts)
            .map(move |(bucket, &count)| (bucket, u64::from(count) + (carried(bucket) << 32)))
    }

    /// How many they are.
    pub fn count(&self) -> u64 {
        self.counts.iter().map(|&count| u64::from(count)).sum::<u64>() + ((self.carries().len() as u64) << 32)
    }

    /// Their sum.
    pub fn total_ns(&self) -> u64 {
        self.total_ns
    }

    /// Their mean, if there are any.
    pub fn mean_ns(&self) -> Option<u64> {
        self.total_ns.checked_div(self.count())
    }

    /// The longest, if there are any.
    pub fn max_ns(&self) -> Option<u64> {
        (!self.counts.is_empty()).then_some(self.max_ns)
    }

    /// The least duration that this percentage of the durations do not exceed.
    pub fn percentile_ns(&self, percent: u64) -> Option<u64> {
        let count = self.count();
        let (rank, mut seen) = ((count * percent).div_ceil(100).max(1), 0);
        let (bucket, _) = self.buckets().find(|(_, count)| {
            seen += count;
            seen >= rank
        })?;
        Some(if rank == count { self.max_ns } else { middle(bucket).clamp(self.min_ns, self.max_ns) })
    }
}

impl Serialize for Distribution {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map([
            ("count", Some(self.count())),
            ("total_ns", Some(self.total_ns)),
            ("mean_ns", self.mean_ns()),
            ("p50_ns", self.percentile_ns(50)),
            ("p99_ns", self.percentile_ns(99)),
            ("max_ns", self.max_ns()),
        ])
    }
}

#[cfg(test)]
mod tests {
    use steptrace_format::layout::mix;

    use super::*;

    #[test]
    fn every_percentile_is_within_one_percent_at_every_scale() {
        for bits in [3, 9, 20, 41, 64] {
            let mut durations: Vec<u64> = (1..5000).map(|n| mix(mix(bits, n), 0) >> (64 - bits) >> (n % 8)).collect();
            let mut halves = [Distribution::default(), Distribution::default()];
            durations.iter().enumerate().for_each(|(index, &ns)| _ = halves[index % 2].add(ns));
            let [mut all, other] = halves;
            all.merge(&other);
            durations.sort_unstable();
            assert_eq!((all.count(), all.max_ns()), (4999, durations.last().copied()));
            for percent in 1..=100 {
                let exact = durations[(4999 * percent as usize).div_ceil(100) - 1];
                assert!(all.percentile_ns(percent).unwrap().abs_diff(exact) <= exact / 100, "{bits} {percent}");
            }
        }
    }

    #[test]
    fn a_bucket_counts_past_32_bits() {
        let mut many = Distribution::default();
        many.add(10);
        many.add(5000);
        (0..33).for_each(|_| many.merge(&many.clone()));
        many.add(10);
        assert_eq!((many.count(), many.percentile_ns(50)), ((1 << 34) + 1, Some(10)));
    }

    #[test]
    fn nothing_has_no_statistics() {
        let empty = Distribution::default();
        assert_eq!([empty.mean_ns(), empty.max_ns(), empty.percentile_ns(50)], [None; 3]);
    }
}
