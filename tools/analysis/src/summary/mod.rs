//! Where the time went: statistics by name, by op type and by category.
//!
//! A name's *totals* are its spans added up. A category is *active* while one of its spans is open on any
//! thread of a process. Neither takes memory that grows with the number of spans.

mod active;
mod devices;
mod groups;
mod largest;
mod parts;
mod points;
mod sampled;
mod totals;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use steptrace_decode::{
    Batch, BatchSink, Category, Context, Process, ProcessReport, Report, Row, Run, Selection, Split,
};

use self::active::{ActiveTimes, Share};
pub use self::devices::DeviceTimes;
use self::devices::{DeviceShare, Devices};
pub use self::groups::{By, Group, GroupKey, GroupValue, GroupedSummary, MOST_EXACT_NUMBERS, MOST_GROUPS, summary_by};
pub use self::largest::MOST_NAMES;
use self::parts::Label;
pub use self::points::PointCount;
pub use self::totals::Totals;
use self::totals::TotalsByRow;
use crate::json::{self, Completeness};

/// For the totals of all the threads together.
const TOTALS_BYTES: usize = 96 << 20;

/// Where the time of the selected events went.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// How much of the run it rests on.
    #[serde(flatten)]
    pub completeness: Completeness,
    /// From each process's first span to its last, summed.
    pub wall_ns: u64,
    /// The time in sampled steps, if the run was sampled.
    pub sampled_ns: Option<u64>,
    /// How much of the communication is hidden.
    pub overlap: Overlap,
    /// How each device spent its time, by process and name.
    pub devices: Vec<DeviceTimes>,
    /// The longest active first.
    pub categories: Vec<CategoryTotals>,
    /// The most total time first.
    pub op_types: Vec<OpTypeTotals>,
    /// The most total time first. Past [`MOST_NAMES`], names share rows that have none.
    pub names: Vec<NameTotals>,
    /// The most frequent first.
    pub points: Vec<PointCount>,
    /// What decoding found besides the events.
    #[serde(skip)]
    pub report: Report,
}

/// The spans of one name. For steps, those of one session.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NameTotals {
    /// The name, with its op type, kind and category.
    #[serde(flatten, serialize_with = "row_keys")]
    pub row: Row,
    /// The name of the steps' session. JSON has the key only if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// Its spans.
    #[serde(flatten)]
    pub totals: Totals,
}

impl NameTotals {
    fn new(row: Row, label: Option<Label>, totals: Totals) -> Self {
        Self { row, session: label.map(|label| label.to_string()), totals }
    }
}

/// The spans of one op type.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OpTypeTotals {
    /// The op type.
    pub op_type: Box<str>,
    /// Its spans.
    #[serde(flatten)]
    pub totals: Totals,
}

/// The spans of one category.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CategoryTotals {
    /// The category.
    #[serde(serialize_with = "json::text")]
    pub category: Category,
    /// For how long it was active, summed over the processes.
    pub active_ns: u64,
    /// For which part of the wall time that is. In a process that samples, it is of the time in sampled steps.
    pub share: f64,
    /// Whether those two were measured at sample points.
    pub estimated: bool,
    /// Its spans.
    #[serde(flatten)]
    pub totals: Totals,
}

/// Communication beside computation, within each process, summed over the processes.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Overlap {
    /// For how long `communication` was active.
    pub communication_ns: u64,
    /// For how long `compute` or `kernel` was.
    pub computation_ns: u64,
    /// For how long both were.
    pub overlap_ns: u64,
    /// For how long there was only communication.
    pub exposed_ns: u64,
    /// Whether any of these was measured at sample points.
    pub estimated: bool,
}

pub(crate) fn row_keys<S: Serializer>(row: &Row, out: S) -> Result<S::Ok, S::Error> {
    let op_type = (!row.is_point).then_some(("op_type", row.op_type.as_deref()));
    let class = [("kind", Some(row.kind.as_str())), ("category", Some(row.category.as_str()))];
    out.collect_map([("name", row.name.as_deref())].into_iter().chain(op_type).chain(class))
}

/// What one thread adds up.
struct Adder<'a, F> {
    totals: TotalsByRow,
    share: Share,
    active: &'a ActiveTimes,
    on_devices: DeviceShare,
    devices: &'a Devices<'a>,
    also: F,
}

impl<F: BatchSink> BatchSink for Adder<'_, F> {
    fn batch(&mut self, batch: &Batch<'_>) {
        self.totals.add(batch);
        self.share.add(batch);
        self.on_devices.add(batch);
        self.also.batch(batch);
    }

    fn leave_process(&mut self, process: &Process) {
        self.active.add_share(process, std::mem::take(&mut self.share));
        self.devices.add_share(process, std::mem::take(&mut self.on_devices));
    }

    fn finish_process(&mut self, process: &Process, _: &ProcessReport) {
        self.active.finish_process(process);
        self.devices.finish_process(process);
    }

    fn has_enough(&self) -> bool {
        self.also.has_enough()
    }
}

/// Adds up the selected events.
///
/// # Errors
///
/// If the context is cancelled.
pub fn summary(run: &Run, selection: &Selection, context: &Context) -> crate::Result<Summary> {
    Ok(summary_with(run, selection, context, || |_: &Batch<'_>| {})?.0)
}

/// Does as [`summary`], and saves the caller a pass: each batch also goes to [`BatchSink::batch`] of a sink for each
/// thread, as with [`Split::Batches`].
///
/// # Errors
///
/// If the context is cancelled.
pub fn summary_with<S: BatchSink + Send>(
    run: &Run,
    selection: &Selection,
    context: &Context,
    new_sink: impl Fn() -> S,
) -> crate::Result<(Summary, Vec<S>)> {
    summarize(run, selection, context, Some(TOTALS_BYTES / context.threads()), new_sink, |totals, _| {
        Ok(match TotalsByRow::merge(run, totals.into_iter()) {
            Some(all) => largest::among(all),
            None => largest::by_scanning(run, selection, context)?,
        })
    })
}

/// One pass, after which `rows` gives the summary's rows. Without `most_bytes` for each thread's totals, the pass
/// leaves the adding to the sinks.
fn summarize<S: BatchSink + Send>(
    run: &Run,
    selection: &Selection,
    context: &Context,
    most_bytes: Option<usize>,
    new_sink: impl Fn() -> S,
    rows: impl FnOnce(Vec<TotalsByRow>, &mut [S]) -> crate::Result<Vec<(Row, Totals)>>,
) -> crate::Result<(Summary, Vec<S>)> {
    let active = ActiveTimes::new(sampled::steps(run, selection, context)?);
    let devices = Devices::new(run);
    let new_adder = || Adder {
        totals: most_bytes.map(TotalsByRow::new).unwrap_or_default(),
        share: Share::default(),
        active: &active,
        on_devices: DeviceShare::default(),
        devices: &devices,
        also: new_sink(),
    };
    let (adders, report) = context.scan_parallel(run, selection, Split::Batches, new_adder)?;
    let (totals, mut sinks): (_, Vec<_>) = adders.into_iter().map(|adder| (adder.totals, adder.also)).unzip();
    let (mut names, mut points) = (Vec::new(), Vec::new());
    for (row, totals) in rows(totals, &mut sinks)? {
        for (label, totals) in totals.divided() {
            match row.is_point {
                true => points.push(PointCount::new(row.clone(), label, totals)),
                false => names.push(NameTotals::new(row.clone(), label, totals)),
            }
        }
    }
    names.sort_by_cached_key(|of| Reverse(largest::weight(&of.totals)));
    points.sort_by_key(|of| Reverse(of.count));
    let times = active.into_times();
    let of_category = |(category, totals)| {
        let (active_ns, share, estimated) = times.of(category);
        CategoryTotals { category, active_ns, share, estimated, totals }
    };
    let mut categories: Vec<_> = grouped(&names, |row| Some(row.category)).map(of_category).collect();
    categories.sort_by_key(|category| Reverse(category.active_ns));
    let op_types = grouped(&names, |row| row.op_type.as_deref());
    let summary = Summary {
        completeness: Completeness::from(&report),
        wall_ns: times.wall_ns,
        sampled_ns: times.sampled_ns(),
        overlap: times.overlap,
        devices: devices.into_times(),
        categories,
        op_types: op_types.map(|(op_type, totals)| OpTypeTotals { op_type: op_type.into(), totals }).collect(),
        names,
        points,
        report,
    };
    Ok((summary, sinks))
}

/// The most total time first.
fn grouped<'a, G: Ord>(
    names: &'a [NameTotals],
    group_of: impl Fn(&'a Row) -> Option<G>,
) -> impl Iterator<Item = (G, Totals)> {
    let mut groups = BTreeMap::<G, Totals>::new();
    for NameTotals { row, totals, .. } in names {
        group_of(row).into_iter().for_each(|group| groups.entry(group).or_default().merge(totals));
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, totals)| Reverse(totals.durations.total_ns()));
    groups.into_iter()
}
