//! From the copy of a step's rings, and what remote workers sent, to its timeline.

use steptrace_decode::Run;
use steptrace_decode::stepstats::{RunMetadata, Step, StepStats, Steps};
use steptrace_format::reader::Image;

use crate::graph::Ops;
use crate::options::TraceLevel;

/// Decodes a step from `image` and lends it to `read`. It is `None` if nothing of it was captured.
pub(crate) fn with_step<R>(image: Option<Image>, id: u64, serial: u64, read: impl FnOnce(Option<Step<'_>>) -> R) -> R {
    let Some(run) = image.and_then(|image| Run::from_images([image]).ok()) else { return read(None) };
    read(Steps::decode_occurrence(&run, id, serial).iter().next())
}

/// A step's timeline, with how it went.
#[derive(Default)]
pub(crate) struct Timeline {
    pub(crate) stats: StepStats,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) failure: Option<String>,
    pub(crate) is_incomplete: bool,
}

impl Timeline {
    pub(crate) fn new(step: Option<&Step<'_>>, remote: Vec<RunMetadata>, ops: &Ops) -> Self {
        let mut timeline = step.map_or(Self { is_incomplete: true, ..Self::default() }, |step| Self {
            stats: step.step_stats(),
            start_ns: step.start_ns(),
            end_ns: step.end_ns(),
            failure: step.failure().map(str::to_owned),
            is_incomplete: step.is_incomplete(),
        });
        if !remote.is_empty() {
            timeline.stats.merge_all(remote.into_iter().filter_map(|metadata| labelled(metadata, ops)));
        }
        timeline
    }
}

/// A worker's timeline, with the detail text where a node of the graph has no label.
fn labelled(metadata: RunMetadata, ops: &Ops) -> Option<StepStats> {
    let mut stats = metadata.step_stats?;
    let theirs = metadata.partition_graphs.iter().flat_map(|graph| &graph.node);
    let theirs: std::collections::HashMap<_, _> = theirs.map(|node| (node.name.as_str(), node)).collect();
    for device in &mut stats.dev_stats {
        for node in device.node_stats.iter_mut().filter(|node| node.timeline_label.is_empty()) {
            let name = node.node_name.as_str();
            if let Some(op) = ops.find(&device.device, name).or_else(|| theirs.get(name).copied()) {
                node.timeline_label = node.detail_text(op);
            }
        }
    }
    Some(stats)
}

/// Leaves out what `level` does not include.
pub(crate) fn restrict(stats: &mut StepStats, level: TraceLevel) {
    if level < TraceLevel::Hardware {
        stats.dev_stats.retain(|device| !device.is_stream());
    }
    if level < TraceLevel::Full {
        for device in &mut stats.dev_stats {
            device.node_stats.retain(|node| !node.is_transfer());
            let threads: std::collections::HashSet<_> = device.node_stats.iter().map(|node| node.thread_id).collect();
            device.thread_names.retain(|id, _| threads.contains(id));
        }
        stats.dev_stats.retain(|device| !device.node_stats.is_empty());
    }
}
