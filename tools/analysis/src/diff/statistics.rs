//! Telling a change from noise. docs/report.md describes the methods.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::distribution::Distribution;

/// The number of orders of two samples of this size still fits an `i128`.
pub(super) const MOST_BATCHES: usize = 64;
/// A change counts only if all of its interval is beyond this share of the time before.
const LEAST_CHANGE: f64 = 0.01;

/// Whether a change is real.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It takes longer in B.
    Slower,
    /// It takes less time in B.
    Faster,
    /// It takes no longer over all threads, but does on the busiest.
    Skewed,
    /// It ran only in B.
    Appeared,
    /// It ran only in A.
    Vanished,
    /// The change is within the noise.
    Noise,
    /// There are too few samples to tell.
    Unknown,
}

impl Verdict {
    /// Its name in the tool's output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Slower => "slower",
            Self::Faster => "faster",
            Self::Skewed => "skewed",
            Self::Appeared => "appeared",
            Self::Vanished => "vanished",
            Self::Noise => "noise",
            Self::Unknown => "unknown",
        }
    }
}

/// How a time differs between the two sides.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(into = "RoundedChange")]
#[non_exhaustive]
pub struct Change {
    /// The time in A.
    pub before_ns: f64,
    /// What B adds to it.
    pub added_ns: f64,
    /// The bounds of `added_ns`, if there are enough samples for any.
    pub interval_ns: Option<[f64; 2]>,
}

#[derive(Serialize)]
struct RoundedChange {
    a_ns: u64,
    b_ns: u64,
    change_ns: i64,
    change_low_ns: Option<i64>,
    change_high_ns: Option<i64>,
    change_percent: Option<f64>,
}

impl From<Change> for RoundedChange {
    fn from(change: Change) -> Self {
        let ([a_ns, b_ns], bound) =
            (change.rounded_ns(), |end: usize| change.interval_ns.map(|bounds| bounds[end].round() as i64));
        let (change_ns, change_percent) =
            (change.added_ns.round() as i64, change.percent().map(|percent| (percent * 100.0).round() / 100.0));
        Self { a_ns, b_ns, change_ns, change_low_ns: bound(0), change_high_ns: bound(1), change_percent }
    }
}

impl Change {
    /// The times in A and in B. One that is not nothing is at least 1.
    pub fn rounded_ns(&self) -> [u64; 2] {
        [self.before_ns, self.after_ns()].map(|ns| (ns.round() as u64).max((ns > 0.0).into()))
    }

    /// The time in B.
    pub fn after_ns(&self) -> f64 {
        (self.before_ns + self.added_ns).max(0.0)
    }

    /// What B adds, as a percentage of A.
    pub fn percent(&self) -> Option<f64> {
        (self.before_ns > 0.0).then(|| 100.0 * (self.added_ns / self.before_ns).max(-1.0))
    }

    pub(super) fn verdict(&self) -> Verdict {
        let least_ns = self.before_ns * LEAST_CHANGE;
        match self.interval_ns {
            None => Verdict::Unknown,
            Some([low_ns, _]) if low_ns > least_ns => Verdict::Slower,
            Some([_, high_ns]) if high_ns < -least_ns => Verdict::Faster,
            Some(_) => Verdict::Noise,
        }
    }

    fn scaled(self, by: f64) -> Self {
        let interval_ns = self.interval_ns.map(|bounds| bounds.map(|ns| ns * by));
        Self { before_ns: self.before_ns * by, added_ns: self.added_ns * by, interval_ns }
    }

    /// The bounds add up, since they all hold at once. A part without bounds can have changed by all its time.
    pub(super) fn sum<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let (mut sum, mut bounds, mut unknown_ns) = (Self::default(), [0.0; 2], 0.0);
        for part in parts {
            let [low_ns, high_ns] = part.interval_ns.unwrap_or([-part.before_ns, part.after_ns()]);
            (sum.before_ns, sum.added_ns) = (sum.before_ns + part.before_ns, sum.added_ns + part.added_ns);
            bounds = [bounds[0] + low_ns, bounds[1] + high_ns];
            unknown_ns += if part.interval_ns.is_none() { part.before_ns + part.after_ns() } else { 0.0 };
        }
        Self { interval_ns: (2.0 * unknown_ns < sum.before_ns + sum.after_ns()).then_some(bounds), ..sum }
    }
}

fn nth(values: &mut [f64], index: usize) -> f64 {
    *values.select_nth_unstable_by(index, f64::total_cmp).1
}

fn median(values: &mut [f64]) -> f64 {
    (nth(values, (values.len() - 1) / 2) + nth(values, values.len() / 2)) / 2.0
}

/// The largest value that Mann and Whitney's U does not exceed with a chance of at most `risk / 2`.
fn critical_value([n, m]: [usize; 2], risk: f64) -> Option<usize> {
    // The numbers of orders with each U are the coefficients of a Gaussian binomial.
    let mut orders = vec![0i128; n * m + 1];
    orders[0] = 1;
    for factor in 1..=n {
        (m + factor..orders.len()).rev().for_each(|u| orders[u] -= orders[u - m - factor]);
        (factor..orders.len()).for_each(|u| orders[u] += orders[u - factor]);
    }
    let (allowed, mut seen) = (orders.iter().sum::<i128>() as f64 * risk / 2.0, 0);
    let is_rare = |count: &&i128| {
        seen += **count;
        seen as f64 <= allowed
    };
    orders.iter().take_while(is_rare).count().checked_sub(1)
}

/// Makes comparisons, each of which takes noise for a change with a chance of at most `risk`.
pub(super) struct Judge {
    risk: f64,
    critical_values: FxHashMap<[usize; 2], Option<usize>>,
}

impl Judge {
    pub(super) fn new(risk: f64) -> Self {
        Self { risk, critical_values: FxHashMap::default() }
    }

    /// Compares two runs by the means of their batches of steps. Neither may be empty.
    pub(super) fn batches(&mut self, sides: [&[f64]; 2]) -> Change {
        // Of something rare, such as a checkpoint, ranks would see only the batches without it.
        let ran = sides.map(|side| side.iter().copied().filter(|&ns| ns > 0.0).collect::<Vec<_>>());
        if (0..2).all(|side| (1..=sides[side].len() / 2).contains(&ran[side].len())) {
            let share = (ran[0].len() + ran[1].len()) as f64 / (sides[0].len() + sides[1].len()) as f64;
            return self.shift([&ran[0], &ran[1]]).scaled(share);
        }
        self.shift(sides)
    }

    /// Hodges and Lehmann's estimate, with its exact interval.
    fn shift(&mut self, [before, after]: [&[f64]; 2]) -> Change {
        let mut differences: Vec<_> = before.iter().flat_map(|old| after.iter().map(move |new| new - old)).collect();
        let (sizes, last) = ([before.len(), after.len()], differences.len() - 1);
        let critical = *self.critical_values.entry(sizes).or_insert_with(|| critical_value(sizes, self.risk));
        let interval_ns = critical.map(|u| [u, last - u].map(|index| nth(&mut differences, index)));
        Change { before_ns: median(&mut before.to_vec()), added_ns: median(&mut differences), interval_ns }
    }

    /// Compares two steps. Each side has its step first, and then other steps of its run.
    pub(super) fn steps(&self, sides: [&[f64]; 2]) -> Change {
        const FEWEST_OTHERS: usize = 8;
        let reach = |side: &[f64]| {
            let mut others = side[1..].to_vec();
            let last = others.len().checked_sub(1).filter(|_| others.len() >= FEWEST_OTHERS)?;
            let [low, middle, high] = [last / 10, last / 2, last - last / 10].map(|index| nth(&mut others, index));
            // From the median to a decile, an exponential tail thins five times. Few steps give a rough decile.
            let lengths = -self.risk.ln() / 5f64.ln() * (1.0 + FEWEST_OTHERS as f64 / others.len() as f64);
            Some((high - middle).max(middle - low) * lengths)
        };
        let (before_ns, added_ns) = (sides[0][0], sides[1][0] - sides[0][0]);
        let noise_ns = sides.into_iter().filter_map(reach).reduce(f64::max);
        Change { before_ns, added_ns, interval_ns: noise_ns.map(|ns| [added_ns - ns, added_ns + ns]) }
    }

    /// Compares two total times, each of which is as uncertain as the median of its calls.
    pub(super) fn calls(&self, sides: [(f64, &Distribution); 2]) -> Change {
        let bounds = |(total_ns, calls): (f64, &Distribution)| {
            let Some(median_ns) = calls.percentile_ns(50).filter(|_| total_ns > 0.0) else { return Some([0.0; 2]) };
            // Hoeffding's bound on the share of the calls that are below the true median.
            let margin = (100.0 * ((4.0 / self.risk).ln() / (2.0 * calls.count() as f64)).sqrt()).ceil() as u64;
            let (low_ns, high_ns) =
                (calls.percentile_ns(49u64.checked_sub(margin)?)?, calls.percentile_ns(51 + margin)?);
            // A few long calls move the total and not the median, so the bounds take in both.
            let by_medians_ns = total_ns * median_ns as f64 / (calls.total_ns() as f64 / calls.count() as f64);
            let [low, high] = [low_ns, high_ns].map(|ns| ns.max(1) as f64 / median_ns.max(1) as f64);
            Some([total_ns.min(by_medians_ns * low), total_ns.max(by_medians_ns * high)])
        };
        let interval_ns = bounds(sides[0]).zip(bounds(sides[1])).map(|(old, new)| [new[0] - old[1], new[1] - old[0]]);
        Change { before_ns: sides[0].0, added_ns: sides[1].0 - sides[0].0, interval_ns }
    }
}

#[cfg(test)]
mod tests {
    use steptrace_format::layout::mix;

    use super::*;

    #[test]
    fn critical_values_agree_with_a_count_of_all_orders() {
        for (n, m) in [(3, 3), (5, 5), (4, 9), (9, 7)] {
            let u_of = |order: u32| (0..n + m).filter(|at| order >> at & 1 == 1).sum::<usize>() - n * (n - 1) / 2;
            let all: Vec<_> = (0..1u32 << (n + m)).filter(|order| order.count_ones() as usize == n).map(u_of).collect();
            for risk in [0.01, 0.05] {
                let is_rare =
                    |&u: &usize| all.iter().filter(|&&of| of <= u).count() as f64 <= all.len() as f64 * risk / 2.0;
                assert_eq!(critical_value([n, m], risk), (0..n * m).rfind(is_rare), "{n} {m} {risk}");
            }
        }
        // The normal approximation gives 1,636.2.
        assert!((1634..=1639).contains(&critical_value([MOST_BATCHES; 2], 0.05).unwrap()));
    }

    #[test]
    fn false_alarms_keep_to_the_risk_when_the_tail_has_no_mean() {
        const TRIALS: u64 = 3000;
        let pareto = |seed, count| (0..count).map(move |n| u64::MAX as f64 / mix(mix(mix(1, seed), n), 1) as f64);
        let mut judge = Judge::new(0.05);
        let is_alarm = |trial: &u64| {
            let [before, after] =
                [(2 * trial, 8), (2 * trial + 1, 20)].map(|(seed, n)| pareto(seed, n).collect::<Vec<_>>());
            judge.batches([&before, &after]).verdict() != Verdict::Noise
        };
        let share = (0..TRIALS).filter(is_alarm).count() as f64 / TRIALS as f64;
        assert!((0.02..0.06).contains(&share), "{share}");
    }
}
