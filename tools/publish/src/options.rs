//! What is collected: for one run, and for all the runs of a session.

use steptrace::Schedule;

/// How much of a step's timeline is collected. Each level adds to the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum TraceLevel {
    /// Nothing.
    #[default]
    None = 0,
    /// The ops.
    Software = 1,
    /// Also the work on devices' streams.
    Hardware = 2,
    /// Also the transfers.
    Full = 3,
}

impl TraceLevel {
    /// The level with this number in TensorFlow's `RunOptions`. Numbers above 3 count as 3.
    pub const fn from_number(number: u32) -> Self {
        match number {
            0 => Self::None,
            1 => Self::Software,
            2 => Self::Hardware,
            _ => Self::Full,
        }
    }
}

/// What the caller wants back from one run. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct RunOptions {
    trace: TraceLevel,
    pub(crate) partition_graphs: bool,
}

impl RunOptions {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns the step's timeline at this level.
    pub fn trace(self, trace: TraceLevel) -> Self {
        Self { trace, ..self }
    }

    /// Returns the graph of each device.
    pub fn output_partition_graphs(self, partition_graphs: bool) -> Self {
        Self { partition_graphs, ..self }
    }

    /// The level that [`Self::trace`] set.
    pub fn trace_level(&self) -> TraceLevel {
        self.trace
    }
}

/// Which of a graph's runs are collected without the caller asking. The default is none.
///
/// Each graph has its own execution count, from 0.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct SessionOptions {
    timeline_step: u64,
    schedule: Option<Schedule>,
    sample_costs: bool,
    build_cost_model: u64,
    build_cost_model_after: u64,
    pub(crate) level: u8,
    pub(crate) queue_capacity: usize,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl SessionOptions {
    /// The default.
    pub fn new() -> Self {
        Self {
            timeline_step: 0,
            schedule: None,
            sample_costs: false,
            build_cost_model: 0,
            build_cost_model_after: 0,
            level: steptrace_format::MAX_LEVEL,
            queue_capacity: 16,
        }
    }

    /// Publishes the steps whose execution count is a multiple of `period`. 0 publishes none.
    pub fn timeline_step(self, period: u64) -> Self {
        Self { timeline_step: period, ..self }
    }

    /// Publishes the steps whose execution count the schedule records.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule: Some(schedule), ..self }
    }

    /// Adds to [`Graph::cost_graph`](crate::Graph::cost_graph) the first 10 runs, then every 10th up
    /// to 100, every 100th up to 1,000, and every 1,000th from there on.
    pub fn sample_costs(self, sample_costs: bool) -> Self {
        Self { sample_costs, ..self }
    }

    /// Has every `period`th run return a cost graph. 0 has none do so.
    pub fn build_cost_model(self, period: u64) -> Self {
        Self { build_cost_model: period, ..self }
    }

    /// Leaves this many runs out before [`Self::build_cost_model`] starts to count.
    pub fn build_cost_model_after(self, runs: u64) -> Self {
        Self { build_cost_model_after: runs, ..self }
    }

    /// The finest level of the events in a collected step, from 1 to 4. The default is 4, and 1
    /// leaves out the cheap ops.
    pub fn level(self, level: u8) -> Self {
        Self { level, ..self }
    }

    /// How many steps can wait for each publisher before more are dropped. The default is 16, and the
    /// least is 1.
    pub fn queue_capacity(self, steps: usize) -> Self {
        Self { queue_capacity: steps.max(1), ..self }
    }

    /// Whether the step with this execution count goes to the publisher, whatever its run options.
    pub fn publishes(&self, count: u64) -> bool {
        self.timeline_step != 0 && count.is_multiple_of(self.timeline_step)
            || self.schedule.is_some_and(|schedule| schedule.records(count))
    }

    pub(crate) fn samples_costs(&self, count: u64) -> bool {
        self.sample_costs && count.is_multiple_of(10u64.pow(count.clamp(1, 1000).ilog10()))
    }

    pub(crate) fn returns_costs(&self, count: u64) -> bool {
        let counted = count.saturating_add(1).saturating_sub(self.build_cost_model_after);
        counted != 0 && counted.is_multiple_of(self.build_cost_model)
    }
}
