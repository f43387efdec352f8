//! The shape of a series, which has one value for each step: its ordinary level, and where that level shifts.

use std::ops::Range;

use super::limits::{APART_FACTOR, CHANCE, IN_A_ROW, LEAST_SHARE, NOISE_FACTOR};

pub(super) fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// The value that has this share of the others below it, rounded down. It is 0 if there are none.
pub(super) fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted.get((sorted.len().saturating_sub(1) as f64 * share) as usize).copied().unwrap_or(0.0)
}

pub(super) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by(last / 2, f64::total_cmp).1
}

/// The first of the items with the largest size.
pub(super) fn largest<T>(items: impl IntoIterator<Item = T>, size: impl Fn(&T) -> f64) -> Option<T> {
    items.into_iter().min_by(|one, other| size(other).total_cmp(&size(one)))
}

/// At most `count` of the items, evenly spaced.
pub(super) fn spaced<T: Copy>(items: &[T], count: usize) -> Vec<T> {
    let count = count.min(items.len());
    (0..count).map(|at| items[(2 * at + 1) * items.len() / (2 * count)]).collect()
}

/// The values that need no explanation.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ordinary {
    pub(super) median: f64,
    /// How far above the median they reach.
    pub(super) noise: f64,
}

impl Ordinary {
    /// Starts from the lowest values and takes in all within their noise, until no more come. So it holds when half
    /// of the values are high, which a percentile of all of them would not.
    pub(super) fn of(values: impl IntoIterator<Item = f64>, least_noise: f64) -> Self {
        let values = sorted(values);
        let mut count = (values.len() * 2).div_ceil(5).max(values.len().saturating_sub(1).min(3));
        loop {
            let median = quantile(&values[..count], 0.5);
            let noise = (NOISE_FACTOR * (quantile(&values[..count], 0.95) - median)).max(least_noise);
            let within = values.partition_point(|&value| value <= median + noise);
            if within <= count {
                // One of the highest few can stand apart from all below it, and yet be within their reach.
                let reach = |below: f64| (APART_FACTOR * (below - median)).max(least_noise);
                let mut highest = values[count.saturating_sub(1 + count / 20)..count].windows(2);
                let apart = highest.find(|pair| pair[1] - median > reach(pair[0]));
                return Self { median, noise: apart.map_or(noise, |pair| reach(pair[0]).min(noise)) };
            }
            count = within;
        }
    }

    /// Ends the noise at the first gap in the values. Those above it are of another kind, however many they are.
    pub(super) fn up_to_gap(self, values: &[f64], least_gap: f64) -> Self {
        let values = sorted(values.iter().copied().filter(|&value| self.holds(value)));
        let gap = (values.len() / 2..values.len()).find(|&at| is_apart(&values[..at], values[at], least_gap));
        Self { noise: gap.map_or(self.noise, |at| values[at - 1] + least_gap - self.median), ..self }
    }

    pub(super) fn holds(&self, value: f64) -> bool {
        value <= self.median + self.noise
    }
}

/// Whether a value is further above these sorted ones than chance would put it, given how closely their highest lie.
pub(super) fn is_apart(below: &[f64], value: f64, least_gap: f64) -> bool {
    let highest = &below[below.len().saturating_sub(2 * IN_A_ROW)..];
    let [floor, above @ .., top] = highest else { return false };
    // The chance of such a gap in a tail that thins out exponentially, at whatever rate.
    let chance = || {
        let spread = above.iter().chain([top]).map(|high| high - floor).sum::<f64>();
        (spread / (spread + value - top)).powi(highest.len() as i32 - 1)
    };
    value - top > least_gap && chance() < CHANCE
}

/// A stretch in which a series stays above its level.
#[derive(Clone, Debug)]
pub(super) struct Shift {
    pub(super) during: Range<usize>,
    /// The level without it.
    pub(super) base: f64,
    /// Its height at its first step, and what each further step adds. That is 0 for a sudden rise.
    height: f64,
    slope: f64,
}

impl Shift {
    pub(super) fn find(values: &[f64], least: f64) -> Option<Self> {
        Self::rise(values, least).or_else(|| Self::before_fall(values, least))
    }

    /// A high start that takes most of the series, and so would pass for its level. Read backwards, it is a sudden rise.
    fn before_fall(values: &[f64], least: f64) -> Option<Self> {
        let backwards: Vec<_> = values.iter().rev().copied().collect();
        let rise = Self::rise(&backwards, least).filter(|rise| !rise.is_gradual())?;
        let (count, after) = (values.len(), &backwards[..rise.during.start]);
        let is_lasting = 2 * rise.during.len() > count && after.len() >= count / 10;
        let is_from_start = count - rise.during.end < IN_A_ROW;
        (is_lasting && is_from_start && rise.height > Ordinary::of(after.iter().copied(), least).noise)
            .then(|| Self { during: 0..count - after.len(), ..rise })
    }

    /// The rise by more than `least` that fits best, if there is one. What is high from the start is none.
    fn rise(values: &[f64], least: f64) -> Option<Self> {
        let windows = || values.windows(IN_A_ROW).map(|window| window.iter().copied());
        let high = windows().map(|window| window.fold(f64::MAX, f64::min)).reduce(f64::max)?;
        let lowest = values.iter().copied().fold(f64::MAX, f64::min);
        let low = (high - lowest > least).then(|| windows().map(median).fold(f64::MAX, f64::min))?;
        let rough = Self::sudden(values, raised(values, low.midpoint(high)).0);
        let (during, chance) = raised(values, rough.base + rough.height / 2.0);
        if during.start < IN_A_ROW || during.len() < IN_A_ROW || chance > CHANCE {
            return None;
        }
        let sudden = Self::sudden(values, during.clone());
        // Before a drift that begins later, there is a level.
        let starts = std::iter::once(0).chain((IN_A_ROW..during.start).step_by(during.start.div_ceil(16)));
        let lines: Vec<_> = starts.map(|start| Self::gradual(values, start)).collect();
        let is_gradual = lines.iter().any(|line| line.slope > 0.0 && line.error(values) < sudden.error(values));
        let best = if is_gradual { Self::closest(lines, values, least) } else { sudden.widened(values, least) };
        (best.level(best.during.end - 1) - best.base > least).then_some(best)
    }

    fn sudden(values: &[f64], during: Range<usize>) -> Self {
        let base = Ordinary::of(values[..during.start].iter().chain(&values[during.end..]).copied(), 0.0).median;
        Self { height: median(values[during.clone()].iter().copied()) - base, slope: 0.0, base, during }
    }

    /// Takes in the steps beside it that are high too, if less so.
    fn widened(mut self, values: &[f64], least: f64) -> Self {
        let (before, after) = (&values[..self.during.start], &values[self.during.end..]);
        let outside = Ordinary::of(before.iter().chain(after).copied(), least);
        self.during.start -= before[1..].iter().rev().take_while(|&&value| !outside.holds(value)).count();
        self.during.end += after.iter().take_while(|&&value| !outside.holds(value)).count();
        self
    }

    /// The line from `start` on, through the medians of its first and last thirds.
    fn gradual(values: &[f64], start: usize) -> Self {
        let rest = &values[start..];
        let (third, mut slope) = (rest.len().div_ceil(3), 0.0);
        let level = |part: Range<usize>, slope: f64| median(part.map(|at| rest[at] - slope * at as f64));
        // Spikes pull the median of a rising part up, but not once the rise is taken out.
        for _ in 0..3 {
            let rise = level(rest.len() - third..rest.len(), slope) - level(0..third, slope);
            slope += rise / (rest.len() - third) as f64;
        }
        Self { during: start..values.len(), base: level(0..rest.len(), slope), height: 0.0, slope }
    }

    /// The line that fits best where it matters: its base is the run without the drift, and only the early steps show that.
    /// A step's noise grows with its length, so each counts by how short it is, and spikes count little.
    fn closest(lines: Vec<Self>, values: &[f64], least: f64) -> Self {
        let length = |at: usize| (least / LEAST_SHARE + lines[0].slope.max(0.0) * at as f64).max(1.0);
        let lengths: Vec<_> = (0..values.len()).map(length).collect();
        let lines: Vec<_> = lines.into_iter().map(|line| line.refined(values, &lengths)).collect();
        let reach = lines.iter().map(|line| line.reach(values, &lengths)).fold(f64::MAX, f64::min);
        let scored = lines.into_iter().map(|line| {
            let error = (0..values.len()).map(|at| line.miss(values, &lengths, at).min(reach)).sum::<f64>();
            (error, line)
        });
        // A later start has more freedom to fit the noise, so it must be better by more than one spike.
        let best = scored.reduce(|best, next| if next.0 < best.0 - reach { next } else { best });
        best.map(|(_, line)| line).expect("the line from the first step is always there")
    }

    fn miss(&self, values: &[f64], lengths: &[f64], at: usize) -> f64 {
        (values[at] - self.level(at)).abs() / lengths[at]
    }

    /// The miss beyond which a step is a spike.
    fn reach(&self, values: &[f64], lengths: &[f64]) -> f64 {
        let usual = median((0..values.len()).map(|at| self.miss(values, lengths, at)));
        (NOISE_FACTOR * usual).max(LEAST_SHARE / 2.0)
    }

    /// Weighted least squares, over the steps that are no spikes.
    fn refined(mut self, values: &[f64], lengths: &[f64]) -> Self {
        for _ in 0..4 {
            let reach = self.reach(values, lengths);
            let kept = (0..values.len()).filter(|&at| self.miss(values, lengths, at) <= reach);
            let point = |at: usize| (at.saturating_sub(self.during.start) as f64, values[at], lengths[at].powi(-2));
            let points: Vec<_> = kept.map(point).collect();
            let mean = |of: &dyn Fn(f64, f64) -> f64| {
                let sum = |of: &dyn Fn(f64, f64) -> f64| {
                    points.iter().map(|&(at, value, weight)| weight * of(at, value)).sum::<f64>()
                };
                sum(of) / sum(&|_, _| 1.0)
            };
            let (middle, level) = (mean(&|at, _| at), mean(&|_, value| value));
            let slope = mean(&|at, value| (at - middle) * (value - level)) / mean(&|at, _| (at - middle).powi(2));
            if slope > 0.0 {
                (self.base, self.slope) = (level - slope * middle, slope);
            }
        }
        self
    }

    fn error(&self, values: &[f64]) -> f64 {
        values.iter().enumerate().map(|(at, value)| (value - self.level(at)).abs()).sum()
    }

    pub(super) fn is_gradual(&self) -> bool {
        self.slope > 0.0
    }

    /// What the series is at a step, but for noise and spikes.
    pub(super) fn level(&self, at: usize) -> f64 {
        let rise = || self.height + self.slope * (at - self.during.start) as f64;
        self.base + if self.during.contains(&at) { rise() } else { 0.0 }
    }
}

/// The stretch in which values are most clearly above `line`, and how likely such a one is by chance.
fn raised(values: &[f64], line: f64) -> (Range<usize>, f64) {
    let (mut best, mut start, mut score) = ((0, 0..0), 0, 0);
    for (at, &value) in values.iter().enumerate() {
        score += if value > line { 1 } else { -2 };
        if score <= 0 {
            (start, score) = (at + 1, 0);
        } else if score > best.0 {
            best = (score, start..at + 1);
        }
    }
    let (score, during) = best;
    let elsewhere = values[..during.start].iter().chain(&values[during.end..]).filter(|&&value| value > line).count();
    let rate = (elsewhere + 1) as f64 / (values.len() - during.len() + 2) as f64;
    (during, rate.powi(score) * values.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 60 values with a jitter of up to 1.
    fn series(level: impl Fn(usize) -> f64) -> Vec<f64> {
        (0..60).map(|at| level(at) + (steptrace_format::layout::mix(1, at as u64) % 100) as f64 / 100.0).collect()
    }

    fn shape(level: impl Fn(usize) -> f64) -> Option<(Range<usize>, bool)> {
        Shift::find(&series(level), 2.0).map(|shift| (shift.during.clone(), shift.is_gradual()))
    }

    #[test]
    fn the_ordinary_level_holds_when_half_of_the_values_are_high() {
        let ordinary = Ordinary::of(series(|at| (at % 2 * 10) as f64), 0.0);
        assert!(ordinary.median < 1.0 && ordinary.holds(1.0) && !ordinary.holds(10.0), "{ordinary:?}");
    }

    #[test]
    fn the_noise_ends_at_a_gap_but_not_in_an_even_spread() {
        let ordinary = |values: Vec<f64>| Ordinary::of(values.iter().copied(), 2.0).up_to_gap(&values, 2.0);
        let kinds = ordinary(series(|at| [0.0, 1.5, 3.0, 4.5, 12.0][at % 5]));
        assert!(kinds.holds(5.5) && !kinds.holds(12.0), "{kinds:?}");
        assert!(ordinary(series(|at| (at * 3) as f64)).holds(180.0));
    }

    #[test]
    fn shifts_are_told_from_drifts_and_from_what_recurs() {
        let spike = |at| if at % 4 == 3 { 100.0 } else { 0.0 };
        assert_eq!(shape(|at| if at >= 9 { 4.0 } else { 0.0 }), Some((9..60, false)));
        assert_eq!(shape(|at| spike(at) + if (21..34).contains(&at) { 4.0 } else { 0.0 }), Some((21..34, false)));
        assert_eq!(shape(|at| at as f64 / 10.0), Some((0..60, true)));
        assert_eq!(shape(|at| spike(at) + at as f64), Some((0..60, true)));
        assert_eq!([shape(spike), shape(|_| 0.0), shape(|at| if at < 20 { 9.0 } else { 0.0 })], [None, None, None]);
    }
}
