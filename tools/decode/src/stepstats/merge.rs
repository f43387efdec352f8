//! Merging timelines.

use super::label;
use super::proto::{DeviceStepStats, NodeExecStats, StepStats};

fn start_ns(node: &NodeExecStats) -> i64 {
    // TensorFlow times its transfers in microseconds only.
    if node.all_start_nanos == 0 { node.all_start_micros.saturating_mul(1000) } else { node.all_start_nanos }
}

impl StepStats {
    /// Adds the nodes of `others`. The result has one entry for each device, by name, with the nodes
    /// by start.
    pub fn merge_all(&mut self, others: impl IntoIterator<Item = Self>) {
        self.dev_stats.extend(others.into_iter().flat_map(|other| other.dev_stats));
        self.dev_stats.sort_by(|one, other| one.device.cmp(&other.device));
        self.dev_stats.dedup_by(|later, kept| {
            let is_same = later.device == kept.device;
            if is_same {
                kept.node_stats.append(&mut later.node_stats);
                kept.thread_names.append(&mut later.thread_names);
            }
            is_same
        });
        self.dev_stats.iter_mut().for_each(|device| device.node_stats.sort_by_key(start_ns));
    }
}

impl DeviceStepStats {
    /// Whether it is a stream of a device, which holds device work rather than ops.
    pub fn is_stream(&self) -> bool {
        label::is_stream_device(&self.device)
    }
}
