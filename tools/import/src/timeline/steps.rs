//! The steps of a part, and which of them an item is in.

use super::TextId;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub(crate) id: u64,
    pub(crate) session: TextId,
    pub(crate) track: u32,
    pub(crate) start_ns: i64,
    pub(crate) end_ns: i64,
    /// Whether it has turned out to be no step. Its span is then a region.
    pub(crate) is_void: bool,
}

/// Places in the table of steps.
#[derive(Debug, Default)]
pub(crate) struct StepIndex {
    by_start: Vec<usize>,
    /// And then by start.
    by_id: Vec<usize>,
}

impl StepIndex {
    pub(super) fn add(&mut self, at: usize) {
        self.by_start.push(at);
    }

    pub(super) fn sort(&mut self, steps: &[Step]) {
        self.by_start.sort_by_key(|&at| steps[at].start_ns);
        self.by_id.clone_from(&self.by_start);
        self.by_id.sort_by_key(|&at| steps[at].id);
    }

    pub(super) fn all(&self) -> &[usize] {
        &self.by_start
    }

    /// The latest step to have begun by `at_ns`, unless that has ended.
    pub(super) fn at(&self, steps: &[Step], at_ns: i64) -> Option<usize> {
        let begun = self.by_start.partition_point(|&at| steps[at].start_ns <= at_ns);
        self.by_start[..begun].last().copied().filter(|&at| at_ns < steps[at].end_ns)
    }

    /// The step with this id that is nearest to `at_ns`. Of those that are open then, one of `track` comes first.
    pub(super) fn with_id(&self, steps: &[Step], id: u64, track: u32, at_ns: i64) -> Option<usize> {
        /// So many threads can each open the step, and still find their own.
        const NEIGHBOURS: usize = 64;
        let begun = self.by_id.partition_point(|&at| (steps[at].id, steps[at].start_ns) <= (id, at_ns));
        let near = self.by_id[..self.by_id.len().min(begun + 1)].iter().rev().take(NEIGHBOURS).copied();
        let distance = |step: &Step| step.start_ns.saturating_sub(at_ns).max(at_ns.saturating_sub(step.end_ns)).max(0);
        near.filter(|&at| steps[at].id == id).min_by_key(|&at| (distance(&steps[at]), steps[at].track != track))
    }
}
