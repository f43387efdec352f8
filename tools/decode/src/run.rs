//! The processes of a run, and the decoding of them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use steptrace_format::reader::Image;

use crate::batch::{Row, RowId, RowTable};
use crate::clock::{self, ClockMap, Correction, WALL_STEP_NS};
use crate::description::Description;
use crate::error::{DamageLog, Error};
use crate::index::RunIndex;
use crate::process::Process;
use crate::report::{ProcessReport, Report};
use crate::selection::Selection;
use crate::source;

/// The recordings of a run, indexed. Each decoding streams them again, in little memory.
///
/// A process that is still running has been copied, so all decodings see the same events.
#[derive(Debug)]
pub struct Run {
    processes: Vec<Process>,
    pub(crate) rows: RowTable,
    pub(crate) index: RunIndex,
    damage: DamageLog,
}

/// Gives one mapping to the processes that read the same clocks.
fn share_timelines(processes: &mut [Process]) {
    // Containers can have their own monotonic clocks, and the wall clock can be set between runs.
    let mut hosts: HashMap<_, Vec<(u64, Vec<usize>)>> = HashMap::new();
    for (index, process) in processes.iter().enumerate() {
        let Description { host, boot_id, clock, .. } = process.description();
        let offset = process.anchors.iter().min_by_key(|anchor| anchor.monotonic_ns).map_or(0, clock::wall_offset);
        let groups = hosts.entry((host.clone(), boot_id.clone(), clock.clone())).or_default();
        match groups.iter_mut().rev().take(16).find(|(other, _)| other.abs_diff(offset) < WALL_STEP_NS) {
            Some((_, members)) => members.push(index),
            None => groups.push((offset, vec![index])),
        }
    }
    for (_, members) in hosts.into_values().flatten() {
        let anchors = members.iter().flat_map(|&index| std::mem::take(&mut processes[index].anchors)).collect();
        let clock_map = Arc::new(ClockMap::new(anchors));
        members.into_iter().for_each(|index| processes[index].clock_map = Arc::clone(&clock_map));
    }
}

impl Run {
    pub(crate) fn new(mut processes: Vec<Process>, damage: DamageLog) -> Self {
        for same_run in processes.chunk_by_mut(|one, other| one.run() == other.run()) {
            same_run.sort_by_key(|process| {
                let description = process.description();
                (process.attempt(), description.given_rank().unwrap_or(u64::MAX), description.helps.is_some())
            });
        }
        processes.iter_mut().enumerate().for_each(|(index, process)| process.index = index);
        share_timelines(&mut processes);
        Self { processes, rows: RowTable::default(), index: RunIndex::default(), damage }
    }

    /// Reads recordings that are in memory, as one run.
    ///
    /// # Errors
    ///
    /// If one has no description, or is of a later major version.
    pub fn from_images(images: impl IntoIterator<Item = Image>) -> Result<Self, Error> {
        let read = |image: Image| {
            let description = Description::parse(Path::new("(memory)"), &image.process, false)?;
            Ok(Process::new(description.run.clone().unwrap_or_default(), 0, source::from_image(description, image)))
        };
        Ok(Self::new(images.into_iter().map(read).collect::<Result<_, Error>>()?, DamageLog::default()))
    }

    /// The processes: by run, by attempt, by rank with helpers after its holder, and by start.
    pub fn processes(&self) -> &[Process] {
        &self.processes
    }

    pub(crate) fn into_processes(self) -> Vec<Process> {
        self.processes
    }

    /// Corrects the times of the process at `index` in all later decodings.
    pub fn set_correction(&mut self, index: usize, correction: Correction) {
        let process = &mut self.processes[index];
        if [process.correction, correction].iter().any(|either| either.offset_ns != 0 || either.drift != 0.0) {
            (self.index, process.answers) = Default::default();
        }
        process.correction = correction;
    }

    pub(crate) fn selected(&self, selection: &Selection) -> Vec<&Process> {
        let mut is_selected = vec![selection.processes.is_empty(); self.processes.len()];
        selection
            .processes
            .iter()
            .filter(|&&index| index < self.processes.len())
            .for_each(|&index| is_selected[index] = true);
        self.processes.iter().filter(|process| is_selected[process.index]).collect()
    }

    /// What the calls to [`BatchSink::progress`](crate::BatchSink::progress) add up to in one decoding.
    pub fn bytes(&self, selection: &Selection) -> u64 {
        let rings = self.selected(selection).into_iter().flat_map(|process| &process.rings);
        rings.flat_map(|ring| &ring.segments).map(|segment| segment.bytes).sum()
    }

    /// What the id of a row stands for.
    ///
    /// # Panics
    ///
    /// It can, if the id is from another `Run`.
    #[inline]
    pub fn row(&self, id: RowId) -> &Row {
        self.rows.get(id)
    }

    /// The rows that its scans have come upon so far, selected or not, in the order of their ids.
    pub fn rows(&self) -> impl Iterator<Item = (RowId, &Row)> {
        self.rows.iter()
    }

    pub(crate) fn report(&self, mut results: Vec<(ProcessReport, DamageLog)>) -> Report {
        results.sort_by_key(|(process, _)| process.index);
        let (mut report, mut damage) = (Report::default(), self.damage.clone());
        for (process, found) in results {
            damage.merge(&self.processes[process.index].damage);
            damage.merge(&found);
            report.events += process.events;
            report.forks += process.forks;
            report.processes.push(process);
        }
        damage.listed.sort();
        Report { damaged: damage.count, damage: damage.listed, ..report }
    }
}
