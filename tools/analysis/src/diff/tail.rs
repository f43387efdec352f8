//! The slow steps of each side. The typical step ignores a few that are very slow, though they can be most of a run.

use serde::Serialize;
use steptrace_decode::Row;

use super::samples::Series;
use crate::distribution::Distribution;
use crate::json;

/// A step is slow if it takes this many times its side's median.
const SLOW: u64 = 2;
/// Slow steps are worth a mention if they move the mean step by this share of it.
const NOTABLE_SHARE: f64 = 0.05;
const MOST_OPS: usize = 3;

/// What all the whole steps took. These are plain figures, with no judgement of noise.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tail {
    /// The steps of A.
    pub a: StepTimes,
    /// The steps of B.
    pub b: StepTimes,
    /// Whether the slow steps of one side cost much more than those of the other.
    pub notable: bool,
    /// If so, the ops whose mean times changed most in that direction.
    pub ops: Vec<MeanChange>,
}

/// The whole steps of one side.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepTimes {
    /// Their durations.
    #[serde(flatten)]
    pub durations: Distribution,
    /// How many took over twice the median.
    pub slow_steps: u64,
    /// What those took beyond the median, in all.
    pub excess_ns: u64,
    /// The id of the slowest.
    #[serde(serialize_with = "json::text")]
    pub slowest: u64,
}

/// An op's mean self time in one step of one process. Its spans in other sessions' steps are left out.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MeanChange {
    /// The op.
    #[serde(flatten, serialize_with = "crate::summary::row_keys")]
    pub row: Row,
    /// In A.
    pub a_ns: u64,
    /// In B.
    pub b_ns: u64,
}

impl StepTimes {
    fn of(series: &Series<'_>) -> Self {
        let mut times = Self { durations: Distribution::default(), slow_steps: 0, excess_ns: 0, slowest: 0 };
        for step in series.whole_steps() {
            times.durations.add(step.duration_ns());
            if times.durations.max_ns() == Some(step.duration_ns()) {
                times.slowest = step.id;
            }
        }
        let median_ns = times.durations.percentile_ns(50).unwrap_or(0);
        for ns in series.whole_steps().map(|step| step.duration_ns()).filter(|&ns| ns > median_ns.saturating_mul(SLOW))
        {
            (times.slow_steps, times.excess_ns) =
                (times.slow_steps + 1, times.excess_ns.saturating_add(ns - median_ns));
        }
        times
    }

    /// The share of all their time that is the excess of slow steps.
    pub fn excess_share(&self) -> f64 {
        self.excess_ns as f64 / self.durations.total_ns().max(1) as f64
    }
}

impl Tail {
    pub(super) fn new(series: &[Series<'_>; 2], ops: impl Iterator<Item = MeanChange>) -> Self {
        let [a, b] = series.each_ref().map(StepTimes::of);
        let growth = b.excess_share() - a.excess_share();
        let notable = growth.abs() >= NOTABLE_SHARE;
        let change_ns = |op: &MeanChange| (op.b_ns as f64 - op.a_ns as f64) * growth.signum();
        let mut ops: Vec<_> = ops.filter(|op| notable && change_ns(op) > 0.0).collect();
        ops.sort_by(|one, other| change_ns(other).total_cmp(&change_ns(one)));
        let least_ns = ops.first().map_or(0.0, change_ns) / 10.0;
        Self { a, b, notable, ops: ops.into_iter().take(MOST_OPS).filter(|op| change_ns(op) >= least_ns).collect() }
    }
}
